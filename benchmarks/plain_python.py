"""Judges cases, runs the originals under PyPy, and prints the manual's table for plain Python.

python benchmarks/plain_python.py PYPY CASES...

Memory is the peak of the process. The ratio leaves out what the patch adds on a tiny input, which is its start-up.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import judge
from table import times


def measured(python, folder, *arguments):
    """What it printed, or None if it failed; its seconds; and its peak in megabytes."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out:
        child = subprocess.Popen([python, *arguments], cwd=folder, stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        out.seek(0)
        return None if status else out.read(), time.perf_counter() - start, usage.ru_maxrss / 1024


def row_for(case, scratch, pypy):
    """The table's cells, and how far ahead of PyPy the patch is when warm and as a whole process."""
    spec = tomllib.loads((case / "case.toml").read_text())
    row = judge.judge(case, scratch, use_expert=False, timed=True, flags=[])
    if row.verdict != "patched":
        return [row.case, row.verdict], None
    before, after, command = scratch / "before", scratch / "after", ["program.py", *spec["time"]]
    _, seconds, original = measured(sys.executable, before, *command)
    patched = measured(sys.executable, after, *command)[2]
    small = ["program.py", *spec["check"][0]]
    start_up = measured(sys.executable, after, *small)[2] - measured(sys.executable, before, *small)[2]
    memory = f"{original:.0f} MB | {patched:.0f} MB | {(patched - start_up) / original:.1f}x"
    printed, whole, _ = measured(pypy, before, *command)
    if printed is None:
        return [row.case, times(row.warm), "cannot run it", times(row.whole), "", memory], None
    warm = judge.warm_seconds(before, spec["time"]) / float(measured(pypy, before, "-c", judge.WARM, *spec["time"])[0])
    cells = [row.case, times(row.warm), times(warm), times(row.whole), times(seconds / whole), memory]
    return cells, (row.warm / warm, row.whole / (seconds / whole))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pypy")
    parser.add_argument("paths", nargs="+", type=Path)
    options, leads = parser.parse_args(), []
    print("| case | warm | PyPy | whole | PyPy | memory | patched | ratio |\n| --- |" + " ---: |" * 7)
    for case in (found.parent.resolve() for path in options.paths for found in sorted(path.rglob("case.toml"))):
        with tempfile.TemporaryDirectory() as scratch:
            cells, lead = row_for(case, Path(scratch), options.pypy)
        leads += [lead] * bool(lead)
        print(f"| {' | '.join(cells)} |", flush=True)
    for name, ratios in zip(("warm", "whole"), zip(*leads, strict=True), strict=False):
        print(f"{name}: {statistics.geometric_mean(ratios):.1f}x ahead of PyPy on {len(ratios)} cases")


if __name__ == "__main__":
    main()
