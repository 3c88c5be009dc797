import subprocess

import pytest

from speedwell.patch.edits import Edit, unified_diff

LAYOUTS = [
    ("", ["m.py"]),
    ("app", ["app/m.py"]),
    ("app", ["main.py", "app/m.py"]),
    ("app", ["app/m.py", "zoo.py"]),
    ("src/app", ["src/app/m.py"]),
    ("a", ["a/m.py"]),
    ("b/x", ["x/m.py"]),
    ("my app", ["my app/é\tm.py"]),
]


@pytest.mark.parametrize("in_repository", [True, False])
@pytest.mark.parametrize("is_first_patch", [True, False])
@pytest.mark.parametrize(("folder", "names"), LAYOUTS)
def test_git_apply_works_from_the_folder_where_fix_ran(tmp_path, folder, names, is_first_patch, in_repository):
    if in_repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    here, edits = tmp_path / folder, []
    for path in (here / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        edits += [
            Edit(path.with_suffix(".fast"), None if is_first_patch else b"1\n", b"2\n"),
            Edit(path, b"3\n", b"4\n"),
        ]
    for edit in edits:
        if edit.before:
            edit.path.write_bytes(edit.before)
    (here / "speedwell.patch").write_bytes(unified_diff(edits, here))
    subprocess.run(["git", "apply", "speedwell.patch"], cwd=here, check=True)
    assert [edit.path.read_bytes() for edit in edits] == [edit.after for edit in edits]
