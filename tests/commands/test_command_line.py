"""What every command shares: a quick start, and colour only where it is wanted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from rich.text import Text

from speedwell.report.terminal import rendered

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("variables", "coloured"),
    [({"FORCE_COLOR": "1"}, True), ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False), ({}, False)],
)
def test_colour_is_for_terminals_that_want_it(variables, coloured, monkeypatch, capsys):
    for name in ("FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"TERM": "xterm", **variables}.items():
        monkeypatch.setenv(name, value)
    assert ("\x1b[32m" in rendered([Text("faster", style="green")])) is coloured


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "speedwell", "--help"]
    imported = {
        line.split()[-1] for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "click" in imported and not imported & {"numpy", "numba", "torch", "jinja2"}


@pytest.mark.parametrize("name", ["trace_adagrad", "multigrid", "hashing_net", "minibatch_mlp", "segmenter"])
def test_an_examples_patch_applies_and_the_hook_accepts_it(name, tmp_path):
    for path in (ROOT / "examples" / name).glob("*.*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    subprocess.run(["git", "apply", "speedwell.patch"], cwd=tmp_path, check=True)
    hook = re.search(r"entry: (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())[1].split()
    checked = subprocess.run([sys.executable, "-m", *hook], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.search(r"[1-9]\d* found, none stale", checked.stdout)
