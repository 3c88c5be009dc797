"""What `in_lanes` is spelled out as, run with NumPy's arrays for lanes, against the kernel as plain Python."""

import ast
import operator
import random

import numpy as np
import pytest

from speedwell.runtime.guards.failures import Fallback, require
from speedwell.runtime.kernels.lane_shorthand import in_lanes, spell_out_lanes

WIDTH, RUBBISH = 4, 10**6 + 3


class Lanes:
    """Has no truth value and no arithmetic, so that code which takes it for a number fails."""

    def __init__(self, values):
        self.values = list(values)

    def __bool__(self):
        raise TypeError("lanes have no truth value")

    __eq__ = __ne__ = lambda self, _: bool(self)
    __hash__ = None


def each(*operands):
    return zip(*(x.values if isinstance(x, Lanes) else [x] * WIDTH for x in operands), strict=True)


def places(index):
    is_run = not any(isinstance(at, Lanes) for at in index)
    return [(*at[:-1], at[-1] + lane * is_run) for lane, at in enumerate(each(*index))]


def store_lanes(mask, array, *operands):
    for taken, at, (value,) in zip(mask.values, places(operands[:-1]), each(operands[-1]), strict=True):
        if taken:
            array[at] = value


SUPPORT = {
    "np": np,
    "operator": operator,
    "require": require,
    "Fallback": Fallback,
    "in_lanes": in_lanes,
    "polled": lambda trips, work: trips,
    "poll": operator.index,
    "unset_lanes": lambda: RUBBISH,
    "first_lanes": lambda count, width: Lanes(lane < count for lane in range(width)),
    "counting_lanes": lambda mask, first: Lanes(range(first, first + WIDTH)),
    "any_lane": lambda mask: any(mask.values),
    "largest_in_lanes": lambda mask, x: max(value if taken else 0 for taken, value in each(mask, x)),
    "merged_lanes": lambda *operands: Lanes(x if taken else y for taken, x, y in each(*operands)),
    "lanewise": lambda mask, f, *given: Lanes(f(*xs) if taken else RUBBISH for taken, *xs in each(mask, *given)),
    "load_lanes": lambda mask, array, *index: Lanes(
        array[at] if taken else RUBBISH for taken, at in zip(mask.values, places(index), strict=True)
    ),
    "store_lanes": store_lanes,
}


class Kernels:
    """Random ones, on small integers. A variable is read only where every path has set it."""

    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0

    def number(self, known, depth=2):
        if not depth or self.rng.random() < 0.25:
            return self.rng.choice([*known, *known, "n", str(self.rng.randrange(9))])
        x, y = self.number(known, depth - 1), self.number(known, depth - 1)
        forms = [f"({x} + {y})", f"({x} * {y} % 11)", f"({x} // 2)", f"({x} % 4)", f"min({x}, {y}, 7)", f"a[{x} % 20]"]
        forms += ["a[i + 1]", "own[n]", f"own[{x} % 5]", f"(a[{x}] if {x} < 20 else {y})", "(a[99] if i < 0 else 1)"]
        return self.rng.choice([*forms, f"({x} if {self.test(known, depth - 1)} else {y})"])

    def test(self, known, depth=1):
        x, y, z = (self.number(known, depth) for _ in range(3))
        return self.rng.choice([f"{x} < {y}", f"{x} % 3 == 0", f"{x} <= {y} < {z}", f"({x} < 3 or not {y} > {z})"])

    def block(self, known, depth, in_loop):
        """Its lines, and the variables that are set at its end."""
        lines, known = [], list(known)
        for _ in range(self.rng.randint(1, 4)):
            kind = self.rng.choice(
                ["set"] * 4 + ["store", "swap", "check"] + ["if", "if", "for", "while"] * bool(depth)
            )
            name, mine = self.rng.choice("pqrs"), [each for each in known if each in "pqrs"]
            self.count += 1
            if kind == "set":
                lines.append(f"{name} {self.rng.choice(['=', '+='][: 1 + (name in known)])} {self.number(known)}")
                known.append(name)
            elif kind == "store":
                target = self.rng.choice(["out[1, i]", f"out[{self.number(known)} % 3, i]", "own[n]", "own[i % 5]"])
                lines.append(f"{target} += {self.number(known)}")
            elif kind == "swap" and len(set(mine)) > 1:
                lines.append("{0}, {1} = {1}, {0}".format(*self.rng.sample(sorted(set(mine)), 2)))
            elif kind == "check":
                lines.append(f"require({self.number(known)} != 21, 'it is 21')")
            elif kind == "if":
                lines.append(f"if {self.test(known)}:")
                arms = [self.block(known, depth - 1, in_loop) for _ in range(2)]
                leaves = [in_loop and self.rng.random() < 0.3 for _ in arms]
                lines += [f"    {line}" for line in arms[0][0] + ["break"] * leaves[0]]
                lines += ["else:", *(f"    {line}" for line in arms[1][0] + ["break"] * leaves[1])]
                going_on = [set(arm[1]) for arm, left in zip(arms, leaves, strict=True) if not left]
                if not going_on:
                    break
                known = sorted(set.intersection(*going_on))
            elif kind in ("for", "while"):
                counter, limit = f"k{self.count}", f"{self.number(known, 1)} % 4"
                span = self.rng.choice(["range(3)", f"range({limit})", f"polled(range(4, {limit}, -1), work={limit})"])
                lines += [f"for {counter} in {span}:"] if kind == "for" else [f"{counter} = 0"]
                lines += [f"while {counter} < 3 and {self.test(known)}:", f"    {counter} += 1"] * (kind == "while")
                lines += [f"    {line}" for line in self.block([*known, counter], depth - 1, True)[0]]
                known += [counter] * (kind == "while")
        return lines or ["poll(1)"], known

    def text(self):
        lines, known = self.block(["i"], 3, False)
        body = ["own = np.zeros(5, np.int64)", *lines, f"out[0, i] += {' + 3 * '.join(known)} + own[2]"]
        head = f"def kernel(a, out, n):\n    for i in in_lanes(range(1, 11), {WIDTH}):\n"
        return head + "".join(f"        {line}\n" for line in body)


def outcome(text, a):
    exec(text, namespace := dict(SUPPORT))
    try:
        namespace["kernel"](a, out := np.zeros((3, 11), np.int64), 2)
    except Fallback:
        return None
    return out.tolist()


def agrees(seed):
    text, a = Kernels(seed).text(), np.random.default_rng(seed).integers(0, 9, 20)
    spelled = ast.unparse(spell_out_lanes(ast.parse(text).body[0]))
    assert "first_lanes" in spelled, text
    assert outcome(spelled, a) == outcome(text, a), text


@pytest.mark.parametrize("first", range(0, 40, 20))
def test_random_kernels(first):
    for seed in range(first, first + 20):
        agrees(seed)


@pytest.mark.parametrize(
    "body",
    [
        "row = a[:2].copy(); row[0] = i; out[0, i] = row[0]",
        "row = np.full(2, i); out[0, i] = row[1]",
        "row = np.zeros(2, np.int64); row[0] = i; out[0, i] = np.sum(row)",
        "out[0, i] = (1, 2)[i % 2]",
    ],
)
def test_what_it_does_not_know_runs_one_by_one(body):
    text = f"def kernel(a, out, n):\n    for i in polled(in_lanes(range(1, 11), {WIDTH}), work=3):\n        {body}"
    spelled = ast.unparse(spell_out_lanes(ast.parse(text).body[0]))
    assert "lanes" not in spelled
    assert outcome(spelled, np.arange(20)) == outcome(text, np.arange(20))


@pytest.mark.parametrize(
    "steps",
    [
        "k = i % 3; if n > 1:; _k = 1; else:; _k = 2; out[0, i] = a[k]",
        "k = 1; if n > 5:; _k = i; else:; _out[0, i] = a[k]",
    ],
)
def test_an_index_that_varies_on_other_paths_only(steps):
    body = "".join(f"        {line.strip().replace('_', '    ')}\n" for line in steps.split(";"))
    text = f"def kernel(a, out, n):\n    for i in in_lanes(range(1, 11), {WIDTH}):\n{body}"
    spelled = ast.unparse(spell_out_lanes(ast.parse(text).body[0]))
    assert outcome(spelled, np.arange(20)) == outcome(text, np.arange(20))
