"""Compares many random programs, compiled, with NumPy and Python. The tests run the first few of the same seeds.

python benchmarks/fuzz.py arrays 0 2000 [--interpret]
"""

import argparse
import sys
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from generators import array_program, scalar_program
from harness import fresh, outcome

from speedwell.passes.pipeline import Schedule


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["arrays", "scalars"])
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--interpret", action="store_true", help="run the optimised IR instead of Numba's code")
    options = parser.parse_args()
    tally: Counter[str] = Counter()
    for seed in range(options.first, options.end):
        source, args = array_program(seed, fresh) if options.kind == "arrays" else scalar_program(seed)
        try:
            tally[
                outcome(source, args, not options.interpret, Schedule(tiny=seed % 3 == 0, recompute=seed % 5 > 0))[:70]
            ] += 1
        except Exception:
            tally["DIFFERENT"] += 1
            print(f"seed {seed}\n{source}{traceback.format_exc(limit=-2)[-700:]}", flush=True)
    for result, count in tally.most_common():
        print(f"{count:6} {result}")
    return int("DIFFERENT" in tally)


if __name__ == "__main__":
    sys.exit(main())
