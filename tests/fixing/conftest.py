import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# The real command line, with the proposer of handwritten.py in place of the compiler.
DRIVER = """
import dataclasses
from speedwell.cli import main
from speedwell.fixing import settings
read = settings.with_project_settings
settings.with_project_settings = lambda *given: dataclasses.replace(
    read(*given), proposers=("handwritten:propose",), patience=int(__import__("os").environ.get("PATIENCE", 60))
)
main(prog_name="speedwell")
"""

SLOW = """\
import numpy as np


def energy(values):
    "The sum of the squares."
    total = 0.0
    for value in values:
        total += value * value
    return total


def work(seed=0, rounds=40):
    values = np.random.default_rng(seed).random(200_000)
    return sum(energy(values + step) for step in range(rounds))
"""


class Project:
    slow = SLOW

    def __init__(self, root):
        self.folder, self.temporary = root / "my project", root / "tmp"
        self.folder.mkdir()
        self.temporary.mkdir()

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(textwrap.dedent(text))

    def script(self, ending="print(work())"):
        self.write("main.py", f"{SLOW}\n\n{textwrap.dedent(ending)}\n")

    def start(self, *words, stdin=subprocess.DEVNULL, **variables):
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        variables = {"PYTHONPATH": path, "TMPDIR": str(self.temporary), **variables}
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [sys.executable, *words], cwd=self.folder, env=os.environ | variables, text=True, **pipes
        )

    def python(self, *words, input=None, status=0, **variables):
        with self.start(*words, stdin=subprocess.PIPE, **variables) as process:
            out, err = process.communicate(input or "", timeout=240)
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(words, status, out, err)

    def start_speedwell(self, *words, **options):
        return self.start("-P", "-c", DRIVER, *words, **options)

    def speedwell(self, *words, **options):
        return self.python("-P", "-c", DRIVER, *words, **options)

    def fix(self, *words, **options):
        report = self.temporary.parent / "report.json"
        self.screen = self.speedwell("fix", "--json", str(report), *words, **options)
        return json.loads(report.read_text())

    def hits(self, *words):
        lines = self.python(*words, SPEEDWELL="report").stderr.splitlines()
        return sum(int(line.split()[2]) for line in lines if " hits, " in line)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
