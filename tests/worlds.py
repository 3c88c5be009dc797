"""Seeded random programs that lean on the world around them, and the changes that it can undergo between calls."""

import builtins
import math
import random
import re
import sys
from unittest import mock

import numpy as np

HEADER = """\
import math
import random
from math import floor

import numpy as np

SCALE, LIMIT, MODE, VERBOSE, EXTRA = 0.75, 2, "fast", False, None
TABLE = np.array([0.1, 0.7, 0.3, 0.7, 0.2])
OPTIONS = {"gain": 1.5, "on": True}
count = 0


class Wall:
    stiffness = 2.0

    def __init__(self, place):
        self.place, self.hits = place, 0

    def push(self, x):
        return (self.place - x) * self.stiffness

    @property
    def half(self):
        return self.place / 2


def shape(x, power=2):
    return x * SCALE + power


def arguments():
    source = np.random.default_rng({seed})
    rows = source.normal(20, 3, (5, {width})).round(1)
    values, others = source.integers(-8, 9, 5) / 4, source.integers(-8, 9, 5) / 4
    return [rows, values, others, [0.5, 1.5, -2.0, 4.0, 0.25], [0] * 5, Wall(0.5), {spare}, [Wall(1.0), Wall(2.0)], 5]


def f(rows, a, b, items, slots, wall, spare, walls, n):
    global count
    x, k, state, history, vector, trail = 0.5, 0, [0.0], [], np.zeros(2), []
    best = state
"""

NUMBERS = [
    "x", "x", "i", "k", "0.25", "a[i]", "b[i - 1]", "items[i]", "SCALE", "LIMIT", "TABLE[i]", "OPTIONS['gain']",
    "wall.place", "wall.half", "wall.push(x)", "wall.stiffness", "walls[i % 2].place", "walls[i % 2].push(x)", "shape(x)",
    "shape(i, 3)", "math.floor(a[i])", "floor(b[i])", "math.fabs(x)", "math.pi", "np.abs(b[i])", "np.minimum(x, 1.0)",
    "abs(x)", "max(x, a[i])", "len(items)", "float(k)", "random.random()", "random.uniform(-1, 1)", "np.random.rand()",
    "state[0]", "count",
]  # fmt: skip
TESTS = [
    "i % 2", "k < LIMIT", "a[i] > 0", "a[i] == b[i]", "VERBOSE", "OPTIONS['on']", "MODE == 'fast'", "EXTRA is None",
    "spare is not None", "wall is None", "wall is spare", "walls[i % 2] is not None", "isinstance(wall, Wall)",
    "items is not None", "shape is not None", "np.std(rows[i]) == 0", "rows[i].var() > 0", "rows[i].mean() == rows[i, 0]",
    "np.sum(rows[i]) >= rows.shape[1] * rows[i, 0]", "rows.sum(axis=1).argmax() == i", "int(rows[i].sum()) % 2",
    "(rows[i] > rows[i].mean()).any()", "sum(rows[i]) > np.sum(rows[i])",
]  # fmt: skip


def _statement(rng, depth):
    value = f"{rng.choice(NUMBERS)} {rng.choice('+-*')} {rng.choice(NUMBERS)}"
    if depth and rng.random() < 0.4:
        lines = [f"if {rng.choice(['', '', 'not '])}{rng.choice(TESTS)}:", *_block(rng, depth - 1)]
        return lines + (["else:", *_block(rng, depth - 1)] if rng.random() < 0.3 else [])
    return rng.choice(
        [
            [f"x = float({value}) / 8"], [f"x = float({value}) / 8"], ["k += 1"], ["k += 1"], ["count += 1"],
            [f"a[i] = {value}"], [f"items[i] = float({value})"], ["slots[i] = k + 1"], ["wall.hits += 1"],
            ["walls[i % 2].hits += i"], [f"state = [float({value})]"], ["history.append(state)"], ["best = state"],
            ["state = []", "for j in range(1 + i % 3): state.append(x)"], ["history.append(state)"],
            ["vector = vector + x"], ["trail.append(vector)"], ["print('step', i, k)"],
        ]
    )  # fmt: skip


def _block(rng, depth, most=2):
    return [f"    {line}" for _ in range(rng.randint(most - 1, most)) for line in _statement(rng, depth)]


def world_program(seed):
    """The source of a module with `f` and `arguments`."""
    rng = random.Random(seed)
    header = HEADER.replace("{seed}", str(seed)).replace("{width}", str(rng.choice([3, 9, 20, 20, 131])))
    header = header.replace("{spare}", rng.choice(["None", "Wall(3.0)"]))
    results = ["x", "k", "history", "trail", *rng.sample(["state", "best", "vector"], rng.randrange(3))]
    lines = ["for i in range(n):", *_block(rng, 2, 4), f"return {', '.join(results)}"]
    return header + "".join(f"    {line}\n" for line in lines)


def _used(names, text):
    """Those that `f` mentions, if there are any."""
    body = text.partition("def f(")[2].partition("\n")[2]
    return [name for name in names if re.search(rf"\b{re.escape(name)}\b", body)] or list(names)


def _positions(module, text):
    code = module["f"].__code__
    names = code.co_varnames[: code.co_argcount]
    return [names.index(name) for name in _used(names, text)]


def rebind_global(rng, module, args, text, stack):
    others = {
        "SCALE": [0.5, 2, np.float32(0.5)], "LIMIT": [4, 1.5, True], "MODE": ["slow", None], "VERBOSE": [True, 1],
        "EXTRA": [0.0, object()], "TABLE": [np.arange(5), [0.5] * 5], "count": [7, 0.5], "floor": [math.ceil, np.floor],
        "OPTIONS": [{"gain": 2, "on": False}, {}], "shape": [lambda x, power=1: x - power, None],
        "helper": [max, lambda u, v: u], "abs": [lambda x: -x], "len": [lambda x: 3], "Wall": [int, type("Wall", (), {})],
    }  # fmt: skip
    name = rng.choice(_used(others, text))
    module[name] = rng.choice(others[name])


def replace_library_attribute(rng, module, args, text, stack):
    body = text.partition("def f(")[2]
    paths = re.findall(r"\b(?:np\.random|np|math|random)\.(?!random\.)\w+", body)
    paths += [f"builtins.{name}" for name in ("print", "abs", "round") if re.search(rf"(?<![.\w]){name}\(", body)]
    owner, _, name = rng.choice(paths or ["math.pi"]).rpartition(".")
    owner = {"np": np, "np.random": np.random, "math": math, "random": random, "builtins": builtins}[owner]
    real = getattr(owner, name)

    def stand_in(*given, **named):
        if sys._getframe(1).f_globals is module:  # the libraries and the test need the real one
            module.setdefault("mock_calls", []).append(name)
        return real(*given, **named)

    if not isinstance(real, type | np.ufunc) or name not in ("float32", "float64", "bool_", "add"):
        stack.enter_context(mock.patch.object(owner, name, stand_in if callable(real) else 3.0))


def swap_none(rng, module, args, text, stack):
    at = rng.choice(_positions(module, text))
    if type(args[at]) is list and rng.random() < 0.5:
        args[at][:] = [None] * len(args[at])
    else:
        args[at] = module["Wall"](4.0) if args[at] is None else None


def swap_subclass(rng, module, args, text, stack):
    at = rng.choice(_positions(module, text))
    old = args[at]
    if type(old) is np.ndarray:
        args[at] = old.view(type("Zeros", (np.ndarray,), {"__getitem__": lambda self, key: np.asarray(self)[key] == 0}))
    elif type(old) in (int, float):
        args[at] = type("Odd", (type(old),), {"__add__": lambda self, other: 1, "__mul__": lambda self, other: 1})(old)
    elif type(old) is list and rng.random() < 0.5:
        args[at] = type("Short", (list,), {"__len__": lambda self: 1, "__getitem__": lambda self, key: 0.5})(old)
    elif "Wall" in module:
        name, member = rng.choice(
            [("push", lambda self, x: x), ("half", 9.0), ("stiffness", property(lambda self: self.place)), ("other", 1)]
        )
        walls = [each for each in (old if type(old) is list else [args[5]]) if hasattr(each, "push")]
        subclass, way = type("Soft", (module["Wall"],), {name: member}), rng.randrange(3)
        for wall in walls[rng.randrange(2) * (len(walls) > 1) :]:
            if way == 0:
                wall.__class__ = subclass
            elif way == 1:
                setattr(type(wall), name, member)
            else:
                vars(wall)[name] = abs if name == "push" else 7.0


def alias(rng, module, args, text, stack):
    places = [(args, at) for at in range(len(args))] + [(module, "TABLE")] * ("TABLE" in module)
    places += [
        (each, at) for each in args if type(each) is list for at in range(len(each)) if hasattr(each[at], "push")
    ]

    def nature(place):
        thing = place[0][place[1]]
        return type(thing), getattr(thing, "shape", None)

    pairs = [(a, b) for a in places for b in places if a is not b and nature(a) == nature(b)]
    if pairs:
        (owner, key), (other, other_key) = rng.choice(pairs)
        owner[key] = other[other_key]


def tie_data(rng, module, args, text, stack):
    """Tenths do not add up exactly, so only NumPy's own order of additions gives NumPy's decisions."""
    for array in (each for each in args if type(each) is np.ndarray and each.dtype.kind == "f" and each.size):
        if array.ndim == 2 and "Wall" in module:
            first = array[0].copy()
            for row in array:
                row[:] = row[0] if rng.random() < 0.6 else rng.sample(list(first), len(first))
        else:
            array[...] = array.flat[rng.randrange(array.size)]


CHANGES = [rebind_global, replace_library_attribute, swap_none, swap_subclass, alias, tie_data]
