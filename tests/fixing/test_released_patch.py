"""tests/released has a program, and the patch that speedwell 0.1.0 wrote for it. Neither is ever regenerated."""

import shutil
import subprocess
from pathlib import Path

import pytest

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def patched(project):
    shutil.copy(RELEASED / "program.py", project.folder)
    subprocess.run(["git", "apply", RELEASED / "speedwell.patch"], cwd=project.folder, check=True)
    return project


def test_it_is_checked_and_undone(patched):
    program = patched / "program.py"
    assert "1 found, none stale" in patched.speedwell("check").stdout
    program.write_text(program.read_text().replace("3.7", "3.6"))
    assert "the helper grow" in patched.speedwell("check", status=1).stdout
    patched.speedwell("undo")
    assert program.read_text() == (RELEASED / "program.py").read_text().replace("3.7", "3.6")
    assert not (patched / "program_fast.py").exists()


def test_it_is_replaced_once_it_is_stale(patched):
    program = patched / "program.py"
    program.write_text(program.read_text().replace("3.7", "3.6"))
    patched.python("-m", "speedwell", "fix", "--apply", "--ignore-startup", "program.py")
    assert "none stale" in patched.speedwell("check").stdout
    assert program.read_text().count("import program_fast") == 1 and patched.hits("program.py")


def test_check_reports_its_tie_to_one_numpy(patched):
    with (patched / "program_fast.py").open("a") as file:
        file.write("def draws():\n    require(np.__version__.split('.')[:2] == ['1', '26'], 'another NumPy')\n")
    assert "made for NumPy 1.26" in patched.speedwell("check", status=1).stdout
    assert "none stale" in patched.speedwell("check", "--source-only").stdout
