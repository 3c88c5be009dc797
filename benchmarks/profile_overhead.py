"""How much each profiler slows call-heavy code. The program times itself, so start-up is left out.

python benchmarks/profile_overhead.py [ROUNDS [CALLS]]

py-spy takes part if it is installed.
"""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from speedwell.verify.timing import race, speedup

PROGRAM = """\
import builtins, time
profile = getattr(builtins, "profile", lambda function: function)

@profile
def add(a, b):
    return a + b

@profile
def fibonacci(n):
    return n if n < 2 else add(fibonacci(n - 1), fibonacci(n - 2))

def work(calls):
    start = time.perf_counter()
    for _ in range(calls):
        fibonacci(20)
    return (time.perf_counter() - start) / calls

work(10)
print("seconds", work(int(__import__("sys").argv[1])))
"""
PYTHON = [sys.executable]
CALLS = sys.argv[2] if sys.argv[2:] else "600"
# The slow profilers get fewer calls.
RIVALS = {
    "none": [*PYTHON, "calls.py", CALLS],
    "speedwell": [*PYTHON, "-m", "speedwell", "profile", "calls.py", CALLS],
    "cProfile": [*PYTHON, "-m", "cProfile", "-o", "out", "calls.py", "40"],
    "line_profiler": [*PYTHON, "-m", "kernprof", "-l", "calls.py", "10"],
}
if spy := shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy"):
    RIVALS["py-spy"] = [spy, "record", "-o", "out", "--", *RIVALS["none"]]


def timer(command: list[str], folder: str):
    def seconds() -> float:
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if not (found := re.search(r"^seconds (\S+)", run.stdout, re.MULTILINE)):
            sys.exit(f"{command} failed:\n{run.stderr}")
        return float(found[1])

    return seconds


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if sys.argv[1:] else 6
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "calls.py").write_text(PROGRAM)
        times = race([timer(command, folder) for command in RIVALS.values()], 0, range(rounds, rounds))
    print(f"Python {sys.version.split()[0]}, {rounds} rounds: slow-down as the median, and the 95% interval")
    for name, own in list(zip(RIVALS, times, strict=True))[1:]:
        ratio, median = speedup(own, times[0]), statistics.median(a / b for a, b in zip(own, times[0], strict=True))
        print(f"{name:14} {median:5.2f}x  ({ratio.low:.2f} to {ratio.high:.2f})")
