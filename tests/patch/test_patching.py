import errno
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from speedwell.candidate import Candidate, Grade, Inlined
from speedwell.errors import UserError
from speedwell.observe.regions import blocks_of, expressions_in
from speedwell.patch.assemble import patch_file
from speedwell.patch.edits import Edit, apply_edits, unified_diff
from speedwell.patch.installed import health_of, removal_of
from speedwell.patch.source import Source
from speedwell.patch.support_folder import support_edits
from speedwell.runtime.guards.stamps import same_code, stamp_of

PROGRAM = '''\
"""Größen."""
import math


def helper(x):
    return x + 1


def main(größe):
    total = 0
    for i in range(größe):
# a stray comment

        part = helper(i) * len("""a
        b""")
        total += part
    print("é", math.floor(total * 1.0), end=" ")
    return total


result = main(3)'''


def patched(folder, data=None, kinds=("run",), name="my program.py"):
    """Each fast path gives a wrong value on purpose, so that a test can tell which code ran."""
    path = folder / name
    path.write_bytes(data or PROGRAM.encode())
    source = Source.read(path)
    block = next(block for block in blocks_of(str(path), source.text) if block.scope.name == "main")
    call = next(expressions_in(next(expressions_in(block.body[2]))))
    regions = {"run": block.run(1, 2), "expression": block.expression(call), "tail": block.run(3, 4)}
    stamp = stamp_of(runpy.run_path(str(path))["helper"])
    candidates = []
    for kind in kinds:
        code = (
            f"def {kind}(module, {', '.join(regions[kind].inputs)}):\n"
            f"    if not same_code(module['helper'], {stamp!r}):\n        raise Fallback('helper')\n"
            f"    return ({kind!r} if {kind!r} == 'tail' else -1,)\n"
        )
        inlined = (Inlined(str(path), "helper", 5, stamp),)
        candidates.append(Candidate(regions[kind], kind, code, "x", 'Two\nlines """', Grade.IDENTICAL, inlined=inlined))
    patch = patch_file(str(path), source.text, candidates, "__main__")
    edits = [
        Edit(Path(patch.fast_path), None, patch.fast_text.encode()),
        Edit(path, source.data, replace(source, text=patch.text).data),
    ]
    return path, edits + support_edits(edits)


@pytest.fixture
def execute(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda path: runpy.run_path(str(path))["result"]
    for name in [name for name in sys.modules if name.startswith(("my_program_fast", "_speedwell"))]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "data",
    [
        PROGRAM.encode(),
        PROGRAM.replace("\n", "\r\n").encode() + b"\r\n",
        PROGRAM.encode("utf-8-sig"),
        PROGRAM.replace("    ", "\t").encode(),
        PROGRAM.replace("    ", "  ").replace("import math\n", "import math\r\n\f\n").encode(),
        ("# coding: latin-1\n" + PROGRAM).encode("latin-1"),
        PROGRAM.replace("import math", "import math\n_fast = my_fast = 1").encode(),
    ],
    ids=["plain", "crlf", "bom", "tabs", "mixed", "latin-1", "taken names"],
)
def test_source_as_people_save_it(tmp_path, execute, capsys, monkeypatch, data):
    path, edits = patched(tmp_path, data, ("run", "expression", "tail"))
    expected = execute(path)
    (tmp_path / "p.patch").write_bytes(unified_diff(edits, tmp_path))
    subprocess.run(["git", "apply", "p.patch"], cwd=tmp_path, check=True, capture_output=True)
    assert path.read_bytes() == edits[1].after
    assert len(set(data.splitlines(True)) - set(path.read_bytes().splitlines(True))) == 4
    capsys.readouterr()
    assert execute(path) == "tail" and capsys.readouterr() == ("é -1 ", "")

    monkeypatch.setenv("SPEEDWELL", "off")
    del sys.modules["my_program_fast"]
    assert execute(path) == expected

    apply_edits(removal_of(path))
    assert path.read_bytes() == data and not edits[0].path.exists()


@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ("total += part", "total += part  # why\n\n", False),
        ("def main", "# moved down\ndef main", False),
        ("main(3)", "main(4)", False),
        ('"é"', '"sum"', False),
        ("    return x + 1", '    "Documented."\n    return x + 1', False),
        ("total += part", "total += 2 * part", True),
        ("x + 1", "x + 2", True),
        ("    return total", "    return total + 0 * part", True),
        ("    return total", "    return total + 0 * eval('i')", True),
        ("    return total", "    return total or table.query('x > @part')", True),
        ("    return total", "    return total or table.query('x > @total')", False),
        ("    return total", "    return total or breakpoint()", True),
        ("def helper", "def peek():\n    return sys._getframe(1).f_locals\ndef helper", True),
        ("    total = 0", "    total = 0\n    len = lambda text: 5", True),
    ],
)
def test_an_edit_always_takes_effect(tmp_path, execute, capsys, old, new, stale):
    path, edits = patched(tmp_path)
    apply_edits(edits)
    assert execute(path) == -1
    path.write_text(path.read_text().replace(old, new))
    assert (execute(path) != -1) is stale
    assert [bool(health.problem) for health in health_of(path)] == [stale]
    apply_edits(removal_of(path))
    assert path.read_text().split() == PROGRAM.replace(old, new).split()


def test_a_file_of_the_users_with_our_name_is_left_alone(tmp_path):
    (tmp_path / "solver_fast.py").write_text("mine = 1\n")
    assert patched(tmp_path, name="solver.py")[1][0].path.name == "solver_fast_.py"


def test_undo_loses_no_edit_to_a_guard_or_a_fast_module(tmp_path):
    path, edits = patched(tmp_path)
    apply_edits(edits)
    edits[0].path.write_bytes(edits[0].after + b"# mine\n")
    assert [edit.path for edit in removal_of(path)] == [path]
    path.write_text(path.read_text().replace("= _fast\n", "= _fast\n        print('fast')\n"))
    assert [health.problem for health in health_of(path)] == ["its guard was edited"]
    with pytest.raises(UserError, match="edited by hand"):
        removal_of(path)


def test_applying_is_all_or_nothing(tmp_path, monkeypatch):
    path, edits = patched(tmp_path)
    with monkeypatch.context() as disk:
        room = iter([None, None])

        def fsync(_):
            if next(room, "full"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        disk.setattr(os, "fsync", fsync)
        with pytest.raises(UserError, match="No space left"):
            apply_edits(edits)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == PROGRAM
    path.write_text(PROGRAM + "\n# meanwhile")
    with pytest.raises(UserError, match="changed while"):
        apply_edits(edits)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_left_whole(tmp_path):
    path, edits = patched(tmp_path)
    tmp_path.chmod(0o555)
    with pytest.raises(UserError, match="No file was changed"):
        apply_edits(edits)
    tmp_path.chmod(0o755)
    assert path.read_text() == PROGRAM


def test_stamps_tell_lambdas_on_one_line_apart():
    first, second, outer = (lambda x: x + 1), (lambda x: x + 2), (lambda: lambda x: x + 1)
    assert same_code(first, stamp_of(first)) and not same_code(second, stamp_of(first))
    assert stamp_of(outer()).partition(":")[2] == stamp_of(first).partition(":")[2] != stamp_of(outer).partition(":")[2]
    assert not same_code(abs, stamp_of(first))


def test_a_stamp_is_the_same_in_every_python():
    def sample(x, *, width=3):
        return [f"{x!r:>{width}} é" for _ in range(2)], None

    assert stamp_of(sample).endswith(":d88eb236cd07e4d7")
