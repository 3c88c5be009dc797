"""A seeded generator of loops that compute values with gradients and leave some out, and of bad data for them.

`python dropping_loops.py FIRST LAST` tries a range of seeds.
"""

import collections
import math
import sys
import textwrap

import random_loops
import torch
from comparing import Fast, assert_same, load, proposed, second_derivatives

RESULTS = {
    "total": "total", "vector": "vector", "table": "table", "sums": "sums", "items": "items", "last": "last",
    "losses": "losses", "best": "best, prize", "kept": "kept", "count": "count",
}  # fmt: skip
"""What is handed back for each variable that the loop changes."""


def arguments(seed, rows):
    """Those of `random_loops`, two parameters that few trips use, and data. Three sets in five have bad values."""
    x, y, w, labels, lengths = random_loops.arguments(seed, rows)
    generator = torch.Generator().manual_seed(seed)
    rare, rarer, data = (torch.randn(*shape, generator=generator).double() for shape in ((4,), (4,), (rows, 4)))
    row, column = int(torch.randint(rows, (), generator=generator)), seed % 4
    with torch.no_grad():
        if seed % 5 == 1:
            data[row, column] = math.nan
        elif seed % 5 == 3:
            (x, y)[seed % 2][row] = (math.nan, math.inf)[seed // 2 % 2]
        elif seed % 5 == 4:
            x[row], data[row] = 0, 0
    return [x, y, w, labels, lengths, rare.requires_grad_(), rarer.requires_grad_(), data]


class Writer(random_loops.Writer):
    def vector(self, depth):
        own = self.pick(f"data[{self.row()}]", f"(data[{self.row()}] * {self.pick('rare', 'rarer')})")
        return self.pick(own, *[lambda: super(Writer, self).vector(depth)] * 3)

    def scalar(self, depth):
        usual = lambda: super(Writer, self).scalar(depth)  # noqa: E731
        if depth <= 0:
            return self.pick(usual, usual, usual, f"data[{self.row()}, 0]")
        vector, inner = lambda: self.vector(depth - 1), lambda: self.scalar(depth - 1)
        return self.pick(
            *[usual] * 4,
            lambda: f"(({vector()} - {vector()}) ** 2).sum()",
            lambda: f"(({vector()} - {vector()}) ** 2).sum().sqrt()",
            lambda: f"torch.relu({vector()}.sum() - 1)",
            lambda: f"({inner()} if labels[{self.row()}] else {vector()} @ {self.pick('rare', 'rarer')})",
            lambda: f"{self.pick('max', 'min')}((v * {vector()}).abs().sum().sqrt() for v in {self.pick('x', 'data')})",
        )

    def condition(self, depth):
        if not self.scalars:
            return super().condition(depth)
        value = self.pick(*self.scalars)
        return self.pick(
            f"{value} {self.pick('==', '!=')} {value}",
            f"{self.pick('', 'not ')}math.isfinite(float({value}))",
            f"{value} {self.pick('>', '<')} {self.pick('0', '0.7')}",
            lambda: super(Writer, self).condition(depth),
        )

    def statement(self, depth):
        def tested():
            text, value = self.temporary(), self.scalars[-1]
            use = self.pick(f"total = total + {value}", f"losses.append({value} * 2)", f"kept = {value} * 2")
            leave = self.pick("continue", "continue", "break")
            return text + self.pick(
                f"\nif {self.condition(1)}:\n    {use}", f"\nif {self.condition(1)}:\n    {leave}\n{use}"
            )

        def contest():
            text, value = self.temporary(), self.scalars[-1]
            return f"{text}\nif {value} < best:\n    best, prize = {value} * 1, {self.vector(1)} * 2".replace(
                "* 1,", ","
            )

        return self.pick(
            tested,
            tested,
            contest,
            lambda: f"losses.append({self.scalar(1)} * 2)",
            *[lambda: super(Writer, self).statement(depth)] * 3,
        )


def source(seed):
    writer = Writer(seed)
    loop = writer.loop(2)
    start = (
        "total, count, items, losses, last, kept = x.new_zeros(()), 0, [], [], x.new_zeros(4), x.new_zeros(())\n"
        "vector, table, sums = x.new_zeros(4), x.new_zeros(len(x), 4), x.new_zeros(4, 4)\n"
        "best, prize = x.new_full((), 9.0), x.new_zeros(4)\n"
    )
    changed = [text for name, text in RESULTS.items() if name in loop] or ["total"]
    results = writer.pick(", ".join(changed), writer.pick(*changed))
    body = f"{start}{loop}\nreturn {results}\n"
    return f"def loops({random_loops.PARAMETERS}, rare, rarer, data):\n{textwrap.indent(body, '    ')}"


def trial(seed, declines=None):
    """Whether the batched code ran, on each of ten inputs. Wherever it ran, it matched the loops."""
    function = load(source(seed)).loops
    result = proposed(function, *arguments(0, 6))
    declines = collections.Counter() if declines is None else declines
    if not isinstance(result, list):
        declines[f"refused: {result.reason}"] += 1
        return [False] * 10
    ran = [False] * 10
    for path in (Fast(candidate, function) for candidate in result):
        for at in range(10):
            try:
                ran[at] |= (agreed := path.agrees(*arguments(at, 4 + at % 3)))
                if agreed and at == 0:
                    given = arguments(at, 4)
                    assert_same(second_derivatives(function, given), second_derivatives(path, given))
            except AssertionError as error:
                raise AssertionError(f"on input {at}: {error}\n{source(seed)}") from None
            declines.update([] if agreed else [path.reason])
    return ran


if __name__ == "__main__":
    torch.set_num_threads(1)
    runs, declines = [], collections.Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            runs.append(trial(seed, declines))
        except AssertionError as difference:
            print(f"seed {seed} differs:", str(difference).partition("\n")[0], flush=True)
    print(sum(map(any, runs)), "of", len(runs), "were batched and agreed, on", sum(map(sum, runs)), "inputs")
    print(*(f"{count:6} {reason}" for reason, count in declines.most_common(15)), sep="\n")
