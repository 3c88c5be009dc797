import json
import subprocess
import sys
import textwrap

import pytest


class Folder:
    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def write(self, text, name="main.py"):
        self.text = textwrap.dedent(text).lstrip("\n")
        (self / name).write_text(self.text)

    def line(self, piece):
        """The number of the first line that holds `piece`."""
        return next(number for number, line in enumerate(self.text.splitlines(), 1) if piece in line)

    def speedwell(self, *words, status=0, input=""):
        command = [sys.executable, "-m", "speedwell", *words]
        run = subprocess.run(command, cwd=self.path, input=input, capture_output=True, text=True, timeout=200)
        assert run.returncode == status, run.stdout + run.stderr
        return run

    def profile(self, text, *options, status=0):
        self.write(text)
        self.screen = self.speedwell("profile", "--json", "p.json", *options, "main.py", status=status)
        return json.loads((self / "p.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
