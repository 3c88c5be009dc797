"""Compares many random programs, compiled, with the originals. The tests run the first few of the same seeds.

python benchmarks/fuzz.py worlds 0 2000 [--interpret]
"""

import argparse
import sys
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fuzzing import KINDS, LEAST_SHARE, outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--interpret", action="store_true", help="run the optimised IR instead of Numba's code")
    options = parser.parse_args()
    tally: Counter[str] = Counter()
    for seed in range(options.first, options.end):
        try:
            tally[outcome(options.kind, seed, not options.interpret)[:70]] += 1
        except Exception as error:
            tally["DIFFERENT"] += 1
            detail = error if isinstance(error, AssertionError) else traceback.format_exc(limit=-3)
            print(f"seed {seed}: {detail}", flush=True)
    for result, count in tally.most_common():
        print(f"{count:6} {result}")
    return int("DIFFERENT" in tally or tally["same"] < LEAST_SHARE * tally.total())


if __name__ == "__main__":
    sys.exit(main())
