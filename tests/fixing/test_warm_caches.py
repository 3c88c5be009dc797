"""Compiled kernels follow their code from the race to the project."""

from types import SimpleNamespace

from speedwell.fixing.warm_caches import caches_for, lend_raced_kernels, write_bytecode, write_caches
from speedwell.patch.edits import Edit


def module(path, text, *kernels):
    (path.parent / "__pycache__").mkdir(parents=True)
    path.write_text(text)
    for name in kernels:
        (path.parent / "__pycache__" / name).write_text(name)
    return path


def test_the_project_gets_the_kernels_of_the_winner_and_of_the_whole_run(tmp_path):
    scratch, project = tmp_path / "scratch", tmp_path / "project"
    winner = SimpleNamespace(entry="step_3", code="def step_3(): fast\n")
    module(scratch / "run-1/won/won.py", f"import np\n{winner.code}", "step.raced.kernel", "won.Heap.1.kernel")
    module(scratch / "run-1/lost/lost.py", "def step_3(): slow\n", "step.lost.kernel")
    module(scratch / "dropped/0/main_fast.py", "def other_9(): wrong\n", "other.dropped.kernel")
    stand_in = module(scratch / "kept/0/main_fast.py", "def step_3(): laid out\n", "main_fast.Heap.2.kernel")
    helper = module(scratch / "kept/support_0/_speedwell/v1/kernels/undo_log.py", "undo\n", "undo_page.3.kernel")
    lend_raced_kernels([winner], [str(stand_in)], scratch)
    (project / "support").mkdir(parents=True)
    edits = [Edit(project / "main_fast.py", None, stand_in.read_bytes()), Edit(project / "old_fast.py", b"old", None)]
    write_caches(caches_for([*edits, Edit(project / "support/undo_log.py", None, helper.read_bytes())], scratch))
    assert {path.relative_to(project).as_posix() for path in project.rglob("*.kernel")} == {
        "__pycache__/step.raced.kernel",
        "__pycache__/main_fast.Heap.2.kernel",
        "support/__pycache__/undo_page.3.kernel",
    }


def test_added_modules_get_bytecode_and_the_users_own_files_none(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("sys.pycache_prefix", None)
    edits = [Edit(tmp_path / "main.py", b"", b"x = 1\n"), Edit(tmp_path / "main_fast.py", None, b"y = 2\n")]
    for edit in edits:
        edit.path.write_bytes(edit.after)
    write_bytecode(edits)
    assert [path.name.partition(".")[0] for path in tmp_path.rglob("*.pyc")] == ["main_fast"]
