"""Random nests of loops. Whatever is batched has to do just what Python does, or decline and change nothing."""

import random

import numpy as np
import pytest
from harness import GAVE_UP, assert_same, expected, fresh, load, propose, runnable

from speedwell.candidate import Grade
from speedwell.compiler.arrays import printer
from speedwell.compiler.arrays.propose import propose as propose_numpy


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.written = self.pick(["y", "y", "y", "x"]), self.pick(["q", "q", "q", "p"])

    def index(self, counters):
        i = self.pick(counters)
        return self.pick([i] * 8 + [f"{i} + 1", f"{i} - 1", f"k[{i}]", f"n - 1 - {i}", "0", f"({i} + 2) % n"])

    def whole(self, counters):
        i = self.pick(counters)
        return self.pick([i, f"k[{i}]", f"int(k[{i}]) * {i}", "2", f"{i} // 2", f"int(x[{i}] * 3)"])

    def number(self, counters, names, depth=2):
        if depth == 0 or self.random.random() < 0.3:
            a, b = self.index(counters), self.index(counters)
            return self.pick([f"x[{a}]", f"x[{a}]", f"p[{a}, {b}]", f"float(x[{a}])", "0.5", f"p[{a}].max()", self.whole(counters), *names])  # fmt: skip
        a, b = (self.number(counters, names, depth - 1) for _ in "ab")
        choice = f"({a} if {self.condition(counters, names)} else {b})"
        return self.pick([f"({a} + {b})", f"({a} * {b})", f"({a} - {b})", f"({a} / {b})", f"max({a}, {b})", f"math.sqrt(abs({a}))", choice])  # fmt: skip

    def condition(self, counters, names):
        i, j, a = self.pick(counters), self.pick(counters), self.number(counters, names, 0)
        return self.pick([f"{a} > 0.2", f"{a} < x[{i}]", f"{i} > {j}", f"{i} % 2", f"{i} > 1 and x[{i} - 2] > 0", f"k[{i}] == 1 or {a} < 0"])  # fmt: skip

    def block(self, counters, names, depth):
        names, lines = list(names), []
        for _ in range(self.pick([1, 1, 2, 2, 3])):
            value, a, b, i = self.number(counters, names), self.index(counters), self.index(counters), counters[0]
            vector, matrix = self.written
            kind = self.pick(["plain"] * 4 + ["name"] + ["if", "if", "for", "for"] * (depth > 0))
            if kind == "name":
                lines.append(f"t{depth} = {value}")
                names.append(f"t{depth}")
            elif kind == "if":
                lines += [f"if {self.condition(counters, names)}:", *self.block(counters, names, depth - 1)]
                lines += ["else:", *self.block(counters, names, depth - 1)] * self.pick([0, 1])
            elif kind == "for":
                span = self.pick(["n", "n", "1, n - 1", f"{i} + 1, n", i, f"max(0, {i} - 1), min(n, {i} + 2)", "n - 1, 0, -2"])  # fmt: skip
                lines += [f"u = {self.pick(['0.0', value])}", f"for j{depth} in range({span}):"]
                lines += self.block([*counters, f"j{depth}"], names, depth - 1)
                lines += [f"    u = u * 0.5 + {self.number([*counters, f'j{depth}'], names, 1)}"]
                names.append("u")
            else:
                own, sign = f"{counters[0]}, {counters[-1]}", self.pick(["=", "=", "+=", "-="])
                lines += self.pick([
                    f"{vector}[{a}] {sign} {value}", f"{vector}[{i}] {sign} {value}", f"{matrix}[{own}] {sign} {value}",
                    f"{matrix}[{a}, {b}] {sign} {value}", f"{matrix}[{a}] {sign} p[{b}] * 2", f"s += {value}",
                    f"c += {self.whole(counters)}", f"out.append({value})", f"last = {value}", f"h[k[{a}]] += 1",
                    f"best = min(best, {value})", f"v = {value}\nif v >= top:\n    top, at = v, {counters[-1]}",
                    f"q[{own}] = y[{a}]", f"flags[{a}] = True", f"if flags[{i}]:\n    flags[{i}] = False\n    y[{i}] = 1",
                ]).split("\n")  # fmt: skip
        return [f"    {line}" for line in lines]

    def program(self):
        span = self.pick(["n", "n", "1, n - 1", "0, n, 2", "n - 1, -1, -1"])
        lines = ["s, c, out, last, best, top, at = 0, 0, [], -1.0, 0.3, 0.0, -1", f"for i in range({span}):"]
        lines += [*self.block(["i"], [], 2), "return s, c, out, last, best, top, at"]
        return "def f(n, x, y, p, q, k, h, flags):\n" + "".join(f"    {line}\n" for line in lines)


def arguments(rng, n, seed, odd=False):
    """Some seeds get narrow types, or matrices in Fortran's order."""
    x, y, p, q = (rng.normal(size=(n + 1,) * rank) for rank in (1, 1, 2, 2))
    if odd:
        x[rng.integers(0, n + 1, 3)] = rng.choice([np.nan, 0.0, 0.5, np.inf], 3)
    k = rng.integers(-odd, n or 1, n + 1)
    if seed % 4 == 1:
        x, q, k = x.astype(np.float32), q.astype(np.float32), k.astype(np.int16)
    if seed % 4 == 2:
        y, p, q = (y * 9).astype(np.int32), p.T, q.T
    return n, x, y, p, q, k, np.zeros(n + 1, np.int32), rng.random(n + 1) < 0.5


def compare(seed):
    """How many calls the batched code answered."""
    source, rng = Writer(seed).program(), np.random.default_rng(seed)
    function, answered = load(source).f, 0
    candidates = propose(function, *arguments(rng, 12, seed), proposer=propose_numpy)
    for candidate in candidates if isinstance(candidates, list) else ():
        run = runnable(candidate.code, function, standalone=False)
        for args in (
            *(arguments(rng, n, seed) for n in (0, 1, 2, 3, 12)),
            *(arguments(rng, 6, seed, odd=True) for _ in range(3)),
        ):
            try:
                if (got := run(*(theirs := fresh(args)))) is GAVE_UP:
                    assert_same(list(args), theirs)
                else:
                    assert_same(expected(function, args), (got, theirs), 1e-12 * (candidate.grade is Grade.ROUNDING))
                    answered += 1
            except Exception as error:
                error.add_note(f"seed {seed}, n = {args[0]}\n{source}\n{candidate.code}")
                raise
    return answered


@pytest.mark.parametrize(("first", "block"), [(0, printer._BLOCK), (30, 4)])
def test_random_loops(first, block, monkeypatch):
    monkeypatch.setattr(printer, "_BLOCK", block)
    assert sum(map(compare, range(first, first + 30))) > 45
