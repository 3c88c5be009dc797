"""Files that nest as deeply, or run as long, as generated code does."""

import tracemalloc

from speedwell.observe.regions import blocks_of

DEEP = "def lookup(k):\n    if k == 0:\n        return 0\n"
DEEP += "".join(f"    elif k == {k}:\n        return {k}\n" for k in range(1, 400))
DEEP += f"def series(x):\n    return {' + '.join(['x'] * 2500)}\n"


def test_every_command_copes_with_deep_syntax(project):
    project.script(f"""{DEEP}
import sys
hot = 0
for step in range(800):
    hot += lookup(step % 400) + {" + ".join(["step"] * 900)}
print(work(), hot, series(1), sys.getrecursionlimit())
""")
    before, expected = (project / "main.py").read_text(), project.python("main.py").stdout
    assert project.fix("--apply", "--only", "energy", "main.py")["changes"]
    patched = project.python("main.py", SPEEDWELL="report")
    assert patched.stdout == expected and "40 hits" in patched.stderr
    assert "none stale" in project.speedwell("check").stdout
    project.speedwell("undo")
    assert (project / "main.py").read_text() == before
    assert project.speedwell("profile", "main.py").stdout.startswith(expected)


def test_what_python_cannot_compile_is_refused(project):
    project.write("main.py", f"x = 1\nprint({' + '.join(['x'] * 200_000)})")
    assert "nests too deeply" in project.speedwell("fix", "main.py", status=1).stderr


def test_the_analysis_of_a_long_script_does_not_grow_with_its_square():
    [block] = blocks_of(
        "p.py", "".join(f"v{k} = {k}\n" for k in range(1500)) + "print(" + "".join(f"v{k}, " for k in range(1500)) + ")"
    )
    tracemalloc.start()
    try:
        assert len(block.scope.assigned[block.body[-1]]) == len(block.scope.liveness.before[block.body[-1]]) - 1 == 1500
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
