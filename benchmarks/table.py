"""Prints the table of docs/performance.md from the JSON files of the judge and of the peers.

python benchmarks/table.py JUDGE.json PEERS.json
"""

import json
import sys
from pathlib import Path


def times(ratio):
    return "" if ratio is None else f"{ratio:.1f}x" if ratio < 20 else f"{ratio:.0f}x"


def main():
    rows, peers = (json.loads(Path(path).read_text()) for path in sys.argv[1:3])
    print("| case | warm | expert | `numba.njit` | `torch.compile` | whole | `fix` takes |")
    print("| --- |" + " ---: |" * 6)
    for row in rows:
        peer, result = peers.get(row["case"], ("", ""))
        cells = [
            row["case"],
            times(row["warm"]) if row["verdict"] == "patched" else row["verdict"],
            times(row["expert"]),
            *(result if peer == name else "" for name in ("numba.njit", "torch.compile")),
            times(row["whole"]),
            f"{row['fix_s']:.0f} s",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
