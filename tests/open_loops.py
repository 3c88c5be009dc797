"""Seeded random loops with opaque calls, prints, raises and handlers at random places."""

import random

HEADER = '''\
import contextlib
import csv
import io
import itertools
import logging
import sys

from tqdm import tqdm

SEEN, GAIN, TRIPS, count = [], 0.5, 40, 0
QUIET = logging.getLogger("quiet")


class Wall:
    def __init__(self):
        self.place, self.hits = 0.25, 0


def note(*values):
    """No kernel can call it. It sees the objects as they are now, and how much has been printed."""
    SEEN.append([eval("repr")([round(float(each), 6) for each in np.ravel(value)]) for value in values])
    SEEN.append(len(sys.stdout.getvalue()))


def same(value):
    return eval("value")


def meddle(way, a, items, wall):
    global GAIN
    exec(["a[1] += 1", "items.append(0.5)", "wall.place += 1", "random.random()", "np.random.rand()", "wall.hits = 0.5",
          "items[0] = 2.0", "a[:] = a[::-1]"][way])
    GAIN = 1 - GAIN / 2


@contextlib.contextmanager
def bracket():
    SEEN.append("in")
    try:
        yield
    finally:
        SEEN.append("out")


def helper(i, x, k, a, items, wall):
    global count
    big = 1
{helper}
    return x, k


def main():
    global count
    a, items, wall = np.arange(5) / 4, [0.5, 1.5, -2.0, 4.0, 0.25], Wall()
    last = None
    x, k, big, i, history, vector, rows = {start}, 0, 1, 0, [], np.zeros(2), np.zeros((60, 2))
    out, text, bar = io.StringIO(), io.StringIO(), tqdm(file=io.StringIO())
    table, values = csv.writer(text), [at / 8 for at in range(TRIPS)]
    SEEN.append([a, items, vars(wall), history, rows])
    try:
{loop}
    finally:
        SEEN.append([count, out.getvalue(), text.getvalue(), bar.n{watched}])
    return x, k, big, i, vector, last
'''

LOOPS = [
    "for i in range(TRIPS):", "for i in range(TRIPS):", "for i in range(TRIPS, 0, -1):", "for i in range(3, TRIPS, 2):",
    "for i, v in enumerate(values, 2):", "for v, i in zip(np.array(values), range(99)):",
    "for i in list(range(TRIPS)):",
    "for i in tqdm(range(TRIPS), file=io.StringIO()):", "for i, v in enumerate(tqdm(values, file=io.StringIO())):",
    "while i < TRIPS:", "while random.random() < 0.98 and i < TRIPS:", "while True:", "for i in itertools.count():",
]  # fmt: skip
NUMBERS = [
    "x", "x", "i", "k", "0.25", "a[i % 5]", "items[i % 5]", "GAIN", "wall.place", "count", "len(items)",
    "random.random()", "np.random.rand()",
]  # fmt: skip
RARELY = [
    "i % 7 == 0", "i % 7 == 3", "i % 11 == 5", "i == 20", "i > 30", "random.random() < 0.1", "k % 9 == 8", "x > 1.5",
    "i % 5 == 4 and k % 2",
]  # fmt: skip
OPAQUE = [
    ["note(i, x, a, items, wall.hits, count)"], ["note(i, k)"], ["meddle({way}, a, items, wall)"],
    ["meddle({way}, a, items, wall)"], ["x = same(x) + 1"], ["k = float(same(k))"],
    ["x = np.float32(same(x))"],
    ["with bracket():", "    x += 1", "    a[0] -= 1"],
]  # fmt: skip
RISKY = [
    "x += 1 / (i % 6)", "x = math.sqrt(i % 9 - 1) / 4", "x += items[i % 7] / 8", "a[i % 6] += 1",
    "assert i % 8, 'eight'", "if i % 10 == 9: raise KeyError(i)",
]  # fmt: skip


class _Writer:
    def __init__(self, rng, in_main):
        self.rng, self.in_main = rng, in_main

    def block(self, depth, most=2):
        return [
            f"    {line}" for _ in range(self.rng.randint(max(1, most - 2), most)) for line in self.statement(depth)
        ]

    def statement(self, depth):
        rng, kind = self.rng, self.rng.random()
        if kind < 0.17:
            opaque = [f"    {line.format(way=rng.randrange(8))}" for line in rng.choice(OPAQUE)]
            return [f"if {rng.choice(RARELY)}:", *self.block(0, 1), *opaque]
        if kind < 0.21:
            jumps = ["break", "continue", "continue", "return x, k"] if self.in_main else ["return x, k"]
            return [f"if {rng.choice(RARELY[1:])}: {rng.choice([*jumps, 'raise KeyError(k)'])}"]
        if depth and kind < 0.33:
            caught = rng.choice(["Exception", "Exception", "Exception", "(ValueError, IndexError)"])
            risky = [*self.block(depth - 1, 1), f"    {rng.choice(RISKY)}", *self.block(0, 1)]
            lines = ["try:", *risky, f"except {caught}:", "    note(i, x, a)", *self.block(0, 1)]
            return lines + ([rng.choice(["else:", "finally:"]), "    k += 1"] if rng.random() < 0.3 else [])
        if depth and kind < 0.41:
            return [f"for j{depth} in range({rng.choice(['2', 'i % 3'])}):", *self.block(depth - 1)]
        if depth and kind < 0.5:
            return [f"if {rng.choice(['i % 2', 'x > 0', 'k < 5'])}:", *self.block(depth - 1), "else:", *self.block(0)]
        value = f"{rng.choice(NUMBERS)} {rng.choice('+-*')} {rng.choice(NUMBERS)}"
        lines = [
            f"x = float({value}) / 64", f"x = float({value}) / 64", "k += 1", "k += 1", "count += 1", "wall.hits += 1",
            f"a[i % 5] = ({value}) / 64", f"items[i % 5] = float({value}) / 64", "print('step', i, k)",
            "big = big * 7 + 1", "QUIET.debug('at %d', i)", "sys.stdout.write('%d,' % i)",
        ]  # fmt: skip
        own = [
            "last = k + 0.5", "history.append(x)",
            "vector = vector + x", "rows[i] = vector", "x, k = helper(i, x, k, a, items, wall)",
            "x, k = helper(i, x, k, a, items, wall)", "out.write(f'{i} {x:.6f};')", "print(k, file=out)",
            "bar.update()", "table.writerow([i, k, 'a b'])",
        ]  # fmt: skip
        return [rng.choice(lines + own * self.in_main)]


def open_loop_program(seed):
    rng = random.Random(seed)
    head = rng.choice(LOOPS)
    first = ["    i += 1"] * head.startswith("while") + ["    x += v / 8"] * (" v" in head)
    first += ["    if i > TRIPS: break"] * (head in ("while True:", "for i in itertools.count():"))
    loop = [f"{head}  # this loop", *first, *_Writer(rng, True).block(2, 5)]
    return HEADER.format(
        helper="\n".join(_Writer(rng, False).block(1, 3)),
        start=rng.choice(["0", "0.5", "0.5"]),
        loop="\n".join(f"        {line}" for line in loop),
        watched=rng.choice(["", ", x, k, i"]),
    )
