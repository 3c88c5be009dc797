"""A proposer with a few fixed rewrites, so that these tests need neither the compiler nor Numba.

It takes a loop of the form `for v in ARRAY: TOTAL += v * v`, with or without `TOTAL = 0.0` before and `return TOTAL`
after. The variable REWRITES picks the versions on offer.
"""

import ast
import os
import re

from speedwell.candidate import Candidate, Grade, Refusal

LOOP = re.compile(r"(?:(\w+) = 0\.0\n)?for (\w+) in (\w+):\n    (\w+) \+= \2 \* \2(?:\nreturn \4)?")
RIGHT = "np.cumsum(np.append(start, values * values))[-1]"
VERSIONS = {
    "right": (Grade.IDENTICAL, RIGHT),
    "rounding": (Grade.ROUNDING, "start + (values * values).sum()"),
    "wrong": (Grade.ROUNDING, "start + (values * abs(values)).sum()"),
    "picky": (Grade.IDENTICAL, RIGHT),
    "crash": (Grade.IDENTICAL, "__import__('ctypes').string_at(0)"),
    "hang": (Grade.IDENTICAL, "sum(iter(int, 1))"),
    "slow": (Grade.IDENTICAL, f"[{RIGHT} for _ in range(200)][0]"),
}


def propose(region, entries, entry):
    match = LOOP.fullmatch("\n".join(map(ast.unparse, region.body)))
    if not match or not set(region.outputs) <= {match[4]}:
        return Refusal(region.path, region.first_line, "it is not a sum of squares")
    fresh, _, array, total = match.groups()

    def read(name):
        return name if name in region.inputs else f"module[{name!r}]"

    def version(label):
        grade, expression = VERSIONS[label]
        # The first call and the thirtieth are the ones that get captured.
        picky = "    if 1 <= values[0] < 29:\n        raise Fallback('too picky')\n" * bool(fresh and label == "picky")
        code = (
            f"def {entry}({', '.join(['module', *region.inputs])}):\n"
            f"    values, start = {read(array)}, {'0.0' if fresh else read(total)}\n"
            "    if type(values) is not np.ndarray or values.dtype != float or values.ndim != 1 or not len(values):\n"
            "        raise Fallback('not a vector of floats')\n"
            f"{picky}    return ({expression},)\n"
        )
        return Candidate(region, entry, code, label, "The loop is one NumPy expression.", grade)

    return [version(label) for label in os.environ.get("REWRITES", "right").split()]
