"""Probes count while the program runs, and are gone when its functions are replayed."""

from speedwell.fixing.child.examination import ProbedOverlay
from speedwell.observe.capture import Probes, remove_probes
from speedwell.observe.regions import blocks_of

TEXT = """\
def scaler(factor):
    def scaled(x):
        return factor * x
    return scaled
double = scaler(2)
double(1), double(2)
"""


def test_a_function_gets_its_own_code_back_and_keeps_its_closure(tmp_path):
    path = tmp_path / "p.py"
    path.write_text(TEXT)
    [block] = [each for each in blocks_of(str(path), TEXT) if each.scope.name.endswith("scaled")]
    probes, probed, plain = Probes([(block, 0)], 2**20), {}, {}
    exec(ProbedOverlay({str(path): TEXT}, probed=[probes]).code_for(str(path)), probed)
    exec(compile(TEXT, str(path), "exec"), plain)
    assert probes.points[block.body[0]].count == 2 and probed["double"].__code__ != plain["double"].__code__
    remove_probes({str(path): TEXT})
    assert probed["double"].__code__ == plain["double"].__code__ and probed["double"](4) == 8
