"""The memory of a profiled program over a long run. The program mostly sleeps, and between naps recurses at random.

python benchmarks/profile_memory.py [SECONDS]

It reads /proc, so it needs Linux.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """\
import os, random, sys, time

def left(depth):
    return random.choice((left, right))(depth - 1) if depth else time.sleep(0.003)

def right(depth):
    return random.choice((left, right))(depth - 1) if depth else sum(range(20_000))

def megabytes(process):
    with open(f"/proc/{process}/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

start = time.monotonic()
for tenth in range(1, 11):
    while time.monotonic() - start < float(sys.argv[1]) * tenth / 10:
        left(random.randrange(50))
    used = f"program {megabytes('self'):.2f} MB, speedwell {megabytes(os.getppid()):.2f} MB"
    print(f"{time.monotonic() - start:4.0f} s: {used}", file=sys.stderr)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "long.py").write_text(PROGRAM)
        command = [sys.executable, "-m", "speedwell", "profile", "long.py", *(sys.argv[1:] or ["600"])]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
