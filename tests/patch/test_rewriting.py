"""Plain code in place of the user's lines: what it is called, what it asserts, and when the source rules it out."""

import ast
import runpy
import subprocess
import sys
import textwrap
from dataclasses import replace

import numpy as np
import pytest
from harness import Arrival, assert_same, load

from speedwell.candidate import Candidate, Grade, Inlined, Refusal, Rewrite
from speedwell.compiler.arrays.propose import propose_plain
from speedwell.observe.regions import blocks_of
from speedwell.patch.rewriting.premises import Premises
from speedwell.patch.rewriting.proposals import rewrites_of
from speedwell.patch.rewriting.splicing import rewritten
from speedwell.patch.source import Source

PROGRAM = """\
import math
import numpy as np

GAIN = 2.0


def soften(x):
    return GAIN * math.tanh(x)


def shape(values, floor):
    out = np.zeros(len(values))
    for i in range(len(values)):
        if values[i] > floor:
            out[i] = soften(values[i])
    return out
"""
VALUES = np.linspace(-1.0, 2.0, 9)


def rewrite(text, *arguments, lines=(0, 3), proposer=propose_plain, others=None, given=None):
    """The text with those statements of `shape` rewritten, and the candidate; or else the reason why not."""
    module = load(text, header="")
    block = next(block for block in blocks_of(module.__file__, text) if block.scope.name.endswith("shape"))
    region = block.run(*lines)
    inputs = dict(zip(("values", "floor", "out"), arguments or (VALUES, 0.0), strict=False))
    inputs |= given(module) if given else {}
    answer = proposer(region, [Arrival(vars(module), {name: inputs[name] for name in region.inputs})], "entry")
    if not isinstance(answer, Refusal):
        trees = {path: ast.parse(each) for path, each in {module.__file__: text, **(others or {})}.items()}
        answer = rewrites_of(answer, Premises(trees), vars(module))
    return answer.reason if isinstance(answer, Refusal) else (rewritten(text, answer[:1]), answer[0])


def agrees(text, *arguments, **options):
    new, candidate = rewrite(text, *arguments, **options)
    plain, fast = (load(each, header="").shape for each in (text, new))
    for size in (0, 1, 9):
        assert_same(plain(VALUES[:size], 0.5), fast(VALUES[:size], 0.5), rtol=1e-12)
    return new, candidate.rewrite


def test_each_assumption_is_proved_or_asserted():
    new, result = agrees(PROGRAM)
    assert "for i in" not in new and "speedwell" not in new and "_fast" not in new
    assert {"`GAIN` is a constant", "`soften` is always the same function"} <= set(result.proved)
    assert "type(floor) is float" in " ".join(result.checked) and "GAIN" not in " ".join(result.checked)
    for values, floor in [(VALUES.astype(np.float32), 0.0), (VALUES.tolist(), 0.0), (VALUES[None], 0.0), (VALUES, 1)]:
        with pytest.raises(AssertionError):
            load(new, header="").shape(values, floor)
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--ignore", "I", "-"]
    assert subprocess.run(ruff, input=new, text=True, capture_output=True).stdout == "All checks passed!\n"


@pytest.mark.parametrize(
    ("addition", "reason"),
    [
        ("def other():\n    math.tanh = abs", "`tanh` could be replaced"),
        ("from unittest import mock", "could be replaced"),
        ("def other():\n    global np\n    np = None", "`np` is assigned"),
        ("def other():\n    global range\n    range = None", "`range` is assigned"),
        ("import threading", "a thread or a handler"),
        ("def other():\n    np.seterr(all='raise')", "floating-point error raise"),
        (
            "def other():\n    try:\n        shape([], 0)\n    except Exception:\n        pass",
            "could catch a failed check",
        ),
        ("def other(f):\n    try:\n        list(map(f, [1], [2]))\n    except Exception:\n        pass", "could catch"),
        ("def other():\n    try:\n        shape([], 0)\n    finally:\n        return", "could catch"),
        ("def quietly():\n    try:\n        yield\n    except Exception:\n        pass", "could catch"),
        ("class Quiet:\n    def __exit__(self, *error):\n        return True", "could catch"),
        ("from multiprocessing import Process", "a thread or a handler"),
        ("locals().update({})", "could be replaced"),
        ("def other():\n    np.seterr('warn', 'raise')", "floating-point error raise"),
        ("if not GAIN:\n    from cmath import *", "is assigned"),
        ("if not GAIN:\n    from torch import range", "`range` is assigned"),
    ],
)
def test_what_the_source_does_not_rule_out_stops_it(addition, reason):
    assert reason in rewrite(f"{PROGRAM}\n{addition}\n")


@pytest.mark.parametrize(
    ("addition", "check"),
    [
        ("def other():\n    global GAIN\n    GAIN = 3", "type(GAIN) is float"),
        ("def other():\n    global soften\n    soften = abs", "soften.__code__.co_qualname == 'soften'"),
        ("try:\n    int('x')\nexcept ValueError:\n    pass", "type(floor) is float"),
        ("signal = dummy = 1", "type(floor) is float"),
    ],
)
def test_what_can_be_checked_in_a_line_does_not(addition, check):
    assert check in " ".join(agrees(f"{PROGRAM}\n{addition}\n")[1].checked)


def test_one_name_from_two_libraries_is_not_proved():
    text = PROGRAM.replace("math.tanh", "tanh").replace("import math", "from math import tanh")
    agrees(text)
    assert "`tanh` is assigned" in rewrite(text + "if not GAIN:\n    from cmath import tanh\n")


@pytest.mark.parametrize(
    ("helper", "outcome"),
    [
        ("def soften(x):\n    return x * x", "is always the same function"),
        ("def soften(x):\n    return x * x\nif not __name__:\n    def soften(x):\n        return x", "no short check"),
        ("def pick(f):\n    return f\n@pick\ndef soften(x):\n    return x * x", "co_qualname == 'soften'"),
        ("from math import tanh as soften\nif not __name__:\n    soften = abs", "`soften` is assigned"),
    ],
)
def test_an_import_is_followed_into_the_users_file(helper, outcome):
    other = load(helper, header="")
    text = f"import numpy as np\nfrom {other.__name__} import soften\n" + PROGRAM[PROGRAM.index("def shape") :]
    answer = rewrite(text, others={other.__file__: helper})
    assert outcome in (answer if isinstance(answer, str) else str(answer[1].rewrite))


def test_a_name_does_not_tell_a_helper_from_a_librarys_function():
    text = PROGRAM.replace("floor):", "floor, f=soften):").replace("= soften(", "= f(")
    agrees(text, given=lambda module: {"f": module.soften})
    assert "no short check" in rewrite(text + "lambda: np.lib.soften\n", given=lambda module: {"f": module.soften})


def test_an_object_has_to_be_of_one_of_the_users_classes():
    text = PROGRAM.replace("> floor", "> floor.level") + "class Limit:\n    level = 0.5\nclass Rows(Limit, list): ...\n"
    new, _ = rewrite(text, given=lambda module: {"floor": module.Limit()})
    fast = load(new, header="")
    assert_same(load(PROGRAM, header="").shape(VALUES, 0.5), fast.shape(VALUES, fast.Limit()), rtol=1e-12)
    with pytest.raises(AssertionError):
        fast.shape(VALUES, fast.Rows())


def test_a_variable_of_an_outer_function_hides_a_global_too():
    head, function = PROGRAM.split("def shape")
    text = f"{head}def outer(NAME):\n{textwrap.indent('def shape' + function, '    ')}    return shape\n"
    text += "shape = outer(5.0)\n"
    assert "hides the global `GAIN`" in rewrite(text.replace("NAME", "GAIN"))
    assert "builtins.type(" in agrees(text.replace("NAME", "type"))[0]


@pytest.mark.parametrize(("old", "new"), [("floor", "type"), ("out", "type"), ("out", "float"), ("floor", "module")])
def test_a_variable_may_have_the_name_of_a_builtin(old, new):
    agrees(PROGRAM.replace(old, new), lines=(0, 2), given=lambda module: {new: 0.0})


def proposing(*lines):
    def propose(region, entries, entry):
        code = "\n    ".join([f"def entry(module, {', '.join(region.inputs)}):", *lines])
        return [Candidate(region, entry, code, "", "", Grade.IDENTICAL)]

    return propose


def test_no_variable_changes_before_its_old_value_is_read():
    text = "def shape(values, floor, out):\n    if values:\n        out, floor = floor, 1\n    return out, floor\n"
    proposer = proposing("return (1 if values else floor, floor if values else out)")
    assert "only sometimes" in rewrite(text, 1, 2, 3, lines=(0, 1), proposer=proposer)
    text = "def shape(values, floor):\n    out = abs(floor) + 1\n    return out, floor\n"
    proposer = proposing("floor = abs(floor)", "return (floor + 1,)")
    assert "would assign `floor`" in rewrite(text, lines=(0, 1), proposer=proposer)


def test_two_kernels_in_a_file_get_two_names():
    text = '_ = """\n\n# """\ndef shape(x):\n    x += 1\n    x *= 3\n    return x\n'
    block = next(block for block in blocks_of("p.py", text) if block.scope.name == "shape")
    candidates = []
    for at, result in enumerate(["x + 1", "x * 3"]):
        plain = Rewrite("x = kernel(x)\n", definitions=f"def kernel(x):\n    return {result}\n")
        candidates.append(Candidate(block.run(at, at + 1), "entry", "", "", "", Grade.IDENTICAL, rewrite=plain))
    assert load(rewritten(text, candidates), header="").shape(1) == 6


def test_it_uses_the_files_own_imports_and_gets_round_hidden_builtins():
    assert "np." not in agrees(PROGRAM.replace("numpy as np", "numpy").replace("np.", "numpy."))[0]
    new, _ = agrees(PROGRAM.replace("import numpy as np", "from numpy import *\ntype = np = 3").replace("np.", ""))
    assert "builtins.type(" in new and "import numpy as np_" in new


def test_its_own_variables_leave_the_users_alone():
    with_a_total = proposing("total = floor * 2", "out = total + 1", "return (out,)")
    text = (
        "def shape(values, floor):\n    total = 7\n    out = floor * 2 + 1 + 0 * len(values)\n    return out, total\n"
    )
    assert "new_total" in agrees(text, lines=(1, 2), proposer=with_a_total)[0]


def test_a_branch_that_the_run_did_not_take_is_never_dropped():
    text = PROGRAM.replace("        if values", "        if values[i] > 9:\n            open('log')\n        if values")
    assert "would be lost" in rewrite(text)
    new, _ = agrees(text.replace("open('log')", "raise ValueError('too large')"))
    with pytest.raises(AssertionError):
        load(new, header="").shape(10 * VALUES, 0.0)


@pytest.mark.parametrize(
    "data",
    [PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"), PROGRAM.replace("    ", "\t").encode(), PROGRAM.encode()[:-1]],
)
def test_a_file_keeps_its_own_style(tmp_path, data):
    (path := tmp_path / "program.py").write_bytes(data)
    source = Source.read(path)
    path.write_bytes(after := replace(source, text=rewritten(source.text, [rewrite(PROGRAM)[1]])).data)
    assert_same(load(PROGRAM, header="").shape(VALUES, 0.0), runpy.run_path(str(path))["shape"](VALUES, 0.0), 1e-12)
    assert after.startswith(data[: data.index(b"def shape")])
    assert (after.count(b"\r\n") == after.count(b"\n")) == (b"\r" in data) and (b"\n    " in after) != (b"\t" in data)


LOADER = """\
class Table:
    def __getitem__(self, row): return {item}
loader = DataLoader(Table(), num_workers=2{options})
for batch in loader:
    total = 0.0
    total += batch
    {statement}
"""


@pytest.mark.parametrize(
    ("options", "statement", "reason"),
    [
        ("", "pass", ""),
        (", persistent_workers=True", "pass", "depends on settings"),
        (", collate_fn=chosen", "pass", "depends on settings"),
        (", shuffle=True", "pairs = zip(loader, loader)", "draw a pass's order"),
        ("", "loader.dataset.rows[0] = 0", "line 7 may change it"),
        ("", "rows.mul_(2)", "line 7 may change it"),
        ("", "rows *= 2", "line 7 may change it"),
        ("", "class Other:\n        def __getitem__(self, row): ...", "could be a `Other`"),
    ],
)
def test_workers_go_only_if_nothing_could_tell(options, statement, reason):
    check_loader(LOADER.format(options=options, statement=statement, item="len(row)"), reason)


@pytest.mark.parametrize(
    ("item", "statement", "reason"),
    [
        ("row * total", "pass", "workers see `total`"),
        ("self.f(row)", "class Base:\n        def __init__(self, f): self.f = f", "calls `self.f`"),
        ("f(row)", "f = abs", "calls `f`"),
    ],
)
def test_workers_stay_if_an_item_could_be_made_in_another_way(item, statement, reason):
    check_loader(LOADER.format(options="", statement=statement, item=item), reason)


def check_loader(text, reason):
    block = blocks_of("p.py", text)[0]
    helper = Inlined("p.py", "Table.__getitem__", 2, "")
    region = block.expression(block.body[1].value.func)
    pure = Candidate(region, "entry", "", "", "", Grade.IDENTICAL, inlined=(helper,))
    answer = rewrites_of([pure], Premises({"p.py": ast.parse(text)}), ())
    assert reason in answer.reason if reason else rewritten(text, answer) == text.replace("workers=2", "workers=0")
