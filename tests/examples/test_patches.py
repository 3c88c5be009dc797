import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent


def patches_in(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.patch")}


def test_the_example_patches_are_current(tmp_path):
    pytest.importorskip("torch")
    # In a process of its own, which fixes the number of threads before Numba is imported.
    subprocess.run([sys.executable, "-B", FOLDER / "make_patches.py", tmp_path], check=True)
    made, kept = patches_in(tmp_path), patches_in(FOLDER)
    assert made.keys() == kept.keys()
    for name in made:
        assert made[name] == kept[name], f"{name}: run `python tests/examples/make_patches.py`, and read the diff"


def test_every_fast_module_passes_ruffs_default_rules(tmp_path):
    for patch in FOLDER.glob("*.patch"):
        lines = patch.read_text().partition("--- /dev/null")[2].splitlines(keepends=True)[3:]
        (tmp_path / f"{patch.stem}_fast.py").write_text("".join(line[1:] for line in lines))
    ruff = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", tmp_path], capture_output=True, text=True
    )
    assert ruff.stdout == "All checks passed!\n"
