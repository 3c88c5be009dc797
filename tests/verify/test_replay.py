from speedwell.observe.checkpoint import MISSING
from speedwell.observe.regions import blocks_of
from speedwell.verify.replay import RESULT, original_call

TEXT = """\
class Base:
    def force(self):
        return 10
class Body(Base):
    def __init__(self):
        self.__mass = 2
    def force(this, pulls):
        global CALLS
        for pull in pulls:
            CALLS += 1
            last: int = super().force() * this.__mass + pull
        return last
CALLS = 0
"""


def test_a_region_of_a_method_replays_as_it_ran_in_its_class():
    exec(TEXT, namespace := {})
    block = next(block for block in blocks_of("p.py", TEXT) if block.scope.name == "Body.force")
    loop, tail = (original_call(block.run(start, start + 1), namespace, "this") for start in (1, 2))
    body = namespace["Body"]()
    assert loop({"this": body, "pulls": []}) == {"CALLS": 0, "last": MISSING}
    assert loop({"this": body, "pulls": [1, 3]}) == {"CALLS": 2, "last": 23}
    assert tail({"last": 5}) == {RESULT: 5}
