"""A seeded generator of loops over tensors. `python random_loops.py FIRST LAST` tries a range of seeds."""

import random
import sys
import textwrap

import torch
from comparing import Fast, load, proposed

PARAMETERS = "x, y, w, labels, lengths"


def arguments(seed, rows):
    """Every third set has few distinct values, so that there are ties and zeros."""
    generator = torch.Generator().manual_seed(seed)
    floats = [torch.randn(rows, 4, generator=generator, dtype=torch.float64) for _ in "xy"]
    floats.append(torch.randn(4, 4, generator=generator, dtype=torch.float64))
    if seed % 3 == 2:
        floats = [each.round() for each in floats]
    integers = torch.randint(4, (rows,), generator=generator), torch.randint(1, 5, (rows,), generator=generator)
    return [*(each.requires_grad_() for each in floats), *integers]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows, self.columns, self.scalars, self.names = [], [], [], 0

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def row(self):
        return self.random.choice(self.rows)

    def column(self):
        return self.pick(*self.columns * 3, "0", "-1", f"labels[{self.row()}]", f"int(labels[{self.row()}])")

    def vector(self, depth):
        plain = (f"x[{self.row()}]", f"y[{self.row()}]", f"y[{self.row()} - 1]", f"w[:, {self.column()}]")
        if depth <= 0:
            return self.pick(*plain)
        inner = lambda: self.vector(depth - 1)  # noqa: E731
        return self.pick(
            *plain,
            lambda: f"({inner()} {self.pick('+', '-', '*')} {inner()})",
            lambda: f"({inner()} * {self.scalar(depth - 1)})",
            lambda: f"torch.{self.pick('tanh', 'sigmoid', 'relu', 'abs')}({inner()})",
            lambda: f"{inner()}.{self.pick('softmax', 'cumsum', 'flip')}(0)",
            lambda: f"(w @ {inner()})",
        )

    def scalar(self, depth):
        element = f"{self.pick('x', 'y')}[{self.row()}, {self.column()}]"
        if depth <= 0:
            return self.pick(element, *self.scalars)
        inner, vector = lambda: self.scalar(depth - 1), lambda: self.vector(depth - 1)
        reduced = f".{self.pick('sum', 'mean', 'max', 'min', 'norm')}()"
        return self.pick(
            *self.scalars,
            lambda: vector() + reduced,
            lambda: f"{vector()}[:lengths[{self.row()}]]{reduced}",
            lambda: f"{vector()}[{vector()} > 0].sum()",
            lambda: f"x[labels == labels[{self.row()}]]{reduced}",
            lambda: f"torch.dot({vector()}, {vector()})",
            lambda: f"torch.norm(x[{self.row()}] - {self.pick('x', 'y')}[{self.row()}])",
            lambda: f"({inner()} {self.pick('+', '-', '*')} {inner()})",
            lambda: f"{self.pick('max', 'min')}({inner()}, {self.pick(inner, '0.0', '1')})",
            lambda: f"({inner()} if {self.condition(depth - 1)} else {self.pick(inner, '0.5')})",
            lambda: f"({element} / (1 + {self.row()}))",
            lambda: f"({inner()} * {element}.item())",
            lambda: f"(({element}).sqrt() if {element} > 0 else {inner()})",
        )

    def condition(self, depth):
        return self.pick(
            lambda: f"{self.scalar(depth)} {self.pick('>', '<=')} {self.pick('0.1', '0.7', '-0.3')}",
            lambda: f"labels[{self.row()}] {self.pick('==', '!=', '<')} labels[{self.row()}]",
            lambda: f"{self.row()} % 3 == 1",
            lambda: f"{self.row()} != {self.row()} or lengths[{self.row()}] > 2",
        )

    def block(self, depth):
        known = len(self.scalars)
        lines = [self.statement(depth) for _ in range(self.random.randint(1, 3))]
        del self.scalars[known:]
        return textwrap.indent("\n".join(lines), "    ")

    def loop(self, depth):
        self.names += 1
        name, group, bounds = f"i{self.names}", self.rows, "len(x)"
        if self.rows:
            outer = self.row()
            rows = [(self.rows, text) for text in ("len(x)", outer, f"{outer} + 1, len(x)", "len(x) - 1, -1, -2")]
            group, bounds = self.pick(*rows, (self.columns, "4"), (self.columns, f"lengths[{outer}]"))
        group.append(name)
        text = f"for {name} in range({bounds}):\n{self.block(depth - 1)}"
        group.pop()
        return text

    def temporary(self):
        self.names += 1
        text = f"t{self.names} = {self.scalar(2)}"
        self.scalars.append(f"t{self.names}")
        return text

    def statement(self, depth):
        simple = (
            self.temporary,
            lambda: f"total = total {self.pick('+', '-')} {self.scalar(2)}",
            lambda: f"total += {self.scalar(1)}",
            lambda: f"vector = vector + {self.vector(1)}",
            lambda: f"table[{self.row()}, {self.column()}] {self.pick('=', '+=')} {self.scalar(1)}",
            lambda: f"sums[labels[{self.row()}]] += {self.vector(1)}",
            lambda: f"items.append({self.vector(1)})",
            lambda: f"last = {self.vector(1)} * 2",
            lambda: f"if {self.condition(1)}:\n    {self.pick('continue', 'continue', 'break')}",
            "count += 1",
        )
        nested = (
            lambda: self.loop(depth),
            lambda: f"if {self.condition(1)}:\n{self.block(depth - 1)}",
            lambda: f"if {self.condition(1)}:\n{self.block(depth - 1)}\nelse:\n{self.block(depth - 1)}",
        )
        return self.pick(*simple, *nested * 3 * (depth > 0))


def source(seed):
    start = (
        "total, count, items, last = x.new_zeros(()), 0, [w[1] * 1], w[0] * 1\n"
        "vector, table, sums = x.new_zeros(4), x.new_zeros(len(x), 4), x.new_zeros(4, 4)\n"
    )
    body = f"{start}{Writer(seed).loop(3)}\nreturn total, count, torch.stack(items), last, vector, table, sums\n"
    return f"def loops({PARAMETERS}):\n{textwrap.indent(body, '    ')}"


def agreements(seed):
    """On how many of three inputs the batched code ran. Wherever it ran, it matched the loops."""
    function = load(source(seed)).loops
    result = proposed(function, *arguments(0, 6))
    paths = [Fast(candidate, function) for candidate in result] if isinstance(result, list) else []
    try:
        return min((sum(path.agrees(*arguments(at, 5 + at)) for at in range(3)) for path in paths), default=0)
    except AssertionError as error:
        raise AssertionError(f"{error}\n{source(seed)}") from None


if __name__ == "__main__":
    agreed = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            agreed += agreements(seed) > 0
        except AssertionError as difference:
            print(f"seed {seed} differs:", str(difference).partition("\n")[0])
    print(agreed, "were batched and agreed")
