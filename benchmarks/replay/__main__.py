"""Shows how a change alters the code that the proposers emit. Nothing is compiled or timed.

    python benchmarks/replay                   # the working tree against HEAD
    python benchmarks/replay main~3            # against another commit
    python benchmarks/replay --cases core      # the tests' regions, and only these folders of cases

The regions are the first one that each test proposes, and each function and outermost loop that the cases run.
A commit is recorded once, by its own copy of this tool, in build/replay. The exit status is 1 if anything differs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RECORDS = ROOT / "build" / "replay"


def record(root: Path, folders: list[str], into: Path) -> None:
    tools, cases = root / "benchmarks" / "replay", root / "benchmarks" / "cases"
    paths = os.pathsep.join(map(str, (root / "src", tools)))
    variables = {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        commands = [[tools / "from_tests.py", scratch]]
        for folder in folders:
            commands += [[tools / "from_case.py", scratch, toml.parent] for toml in (cases / folder).rglob("case.toml")]

        def run(command: list[Path | str]) -> None:
            done = subprocess.run(
                [sys.executable, *command], cwd=root, env=os.environ | variables, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{command[0]} {command[-1]} failed:\n{(done.stdout + done.stderr)[-2000:]}")

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run, commands))
        shutil.rmtree(into, ignore_errors=True)
        shutil.copytree(scratch, into)


def recorded(revision: str, folders: list[str]) -> Path:
    commit = subprocess.check_output(["git", "rev-parse", "--short", revision], cwd=ROOT, text=True).strip()
    into = RECORDS / "-".join([commit, *folders]).replace("/", "_")
    if not into.exists():
        with tempfile.TemporaryDirectory() as checkout:
            archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=checkout, check=True)
            record(Path(checkout), folders, into)
    return into


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("revision", nargs="?", default="HEAD")
    parser.add_argument("--cases", nargs="*", default=["."], metavar="FOLDER", help="under benchmarks/cases")
    options = parser.parse_args()
    before, after = recorded(options.revision, options.cases), RECORDS / "working"
    record(ROOT, options.cases, after)
    status = subprocess.run(["git", "diff", "--no-index", "--patch-with-stat", before, after]).returncode
    regions = sum(path.read_text(encoding="utf-8").count("\n## ") for path in after.iterdir())
    print(f"{regions} answers of proposers: {'some differ' if status else 'all the same'}.")
    return status


if __name__ == "__main__":
    sys.exit(main())
