"""Seeded random programs, as source and arguments: whole-array code, and scalar loops."""

import random
import warnings

import numpy as np

DTYPES = ["float64"] * 4 + ["float32", "int64", "int32", "uint8", "bool", "complex128"]


def random_array(rng, shape, dtype):
    """In C or Fortran order, strided or reversed; sometimes with NaN and infinity."""
    layout = rng.choice(["c", "c", "c", "fortran", "strided", "reversed"])
    full = tuple(extent * (2 if layout == "strided" else 1) for extent in shape)
    source = np.random.default_rng(rng.randrange(2**32))
    # Quarters add up exactly in any order, so rounding cannot flip a comparison or an argmax.
    values = source.integers(-12, 13, full) / (4 if "int" not in dtype else 1)
    if dtype == "complex128":
        values = values + 1j * source.integers(-4, 5, full)
    if dtype.startswith("float") and values.size and rng.random() < 0.15:
        values.flat[rng.randrange(values.size)] = rng.choice([np.nan, np.inf, -np.inf])
    array = (
        (values > 0)
        if dtype == "bool"
        else values.astype("int64").astype(dtype)
        if "int" in dtype
        else values.astype(dtype)
    )
    if layout == "fortran":
        return np.asfortranarray(array)
    step = {"c": 1, "strided": 2, "reversed": -1}[layout]
    return array if step == 1 else array[(slice(None, None, step),) * len(shape)]


def _array_line(rng, names, target):
    a, b, c = (rng.choice(names[-4:] if rng.random() < 0.7 else names) for _ in range(3))
    axis, other = rng.choice([0, -1, 1, -2]), rng.choice([0, -1])
    number = rng.choice(["2", "0.5", "-1", "3", "x", "n", "np.float32(1.5)", "True"])
    operand = rng.choice([b, b, number])
    piece, twin = rng.choice(
        [("1:", ":-1"), ("::-1", ":"), ("::2", "::2"), ("1:-1", "2:"), (":n", "-n:"), ("n::-1", ":n + 1"), ("0", "-1")]
    )
    lead = rng.choice(["", "", "..., ", ":, "])
    fold = rng.choice(["sum", "max", "min", "any", "all", "argmax", "argmin", "prod"])
    where = rng.choice(["", f"axis={axis}", f"axis={axis}, keepdims=True", "axis=(0, -1)"])
    mode = rng.choice(["constant", "edge", "wrap", "reflect", "symmetric"])
    values = [
        f"{a} {rng.choice('+-*')} {operand}", f"{operand} {rng.choice('+-*')} {a}", f"{a} {rng.choice(['<', '>=', '=='])} {operand}",
        f"{a} {rng.choice(['/ 4', '// 2', '% 3', '** 2', '>> 1', '& 5'])}", f"{a} {rng.choice(['//', '%', '|', '^'])} {b}",
        f"np.{rng.choice(['abs', 'negative', 'floor', 'sign', 'square', 'isnan', 'logical_not', 'conj'])}({a})",
        f"np.{rng.choice(['minimum', 'maximum', 'logical_and', 'fmax'])}({a}, {operand})",
        f"np.where({a} > 0, {b}, {rng.choice([c, number])})", f"np.clip({a}, 0, 2)",
        f"{a}[{lead}{piece}]", f"{a}[{lead}{piece}] - {b}[{lead}{twin}]", f"{a}[:, None] * {b}", f"{a}.T", f"{a}.copy()",
        f"np.roll({a}, {rng.choice(['1', '-1', '2', 'n', '-7'])}, axis={axis})", f"np.flip({a}, {other})",
        f"np.pad({a}, {rng.choice(['1', '(2, 1)'])}, mode={mode!r})", f"np.diff({a}, axis={axis})",
        f"{a}.{fold}({where})", f"{a} - {b}.{fold}(axis={other}, keepdims=True)", f"{a}[{b} > 0].sum()", f"{a}[{b} > 0]",
        f"{a}.reshape(-1)", f"{a}.flatten()", f"{a}.reshape({a}.shape[::-1])", f"{a}.astype(np.{rng.choice(['float32', 'float64', 'bool_'])})",
        f"np.concatenate([{a}, {b}], axis={other})", f"np.stack([{a}, {b}], axis={other})", f"np.tile({a}, 2)",
        f"np.repeat({a}, 2, axis={other})", f"{a}[{lead}picks]", f"{a}[picks, picks]", f"np.add.outer({a}[0], {b}[-1])",
        f"{a} @ {b}.T", f"np.zeros_like({a})",
    ]  # fmt: skip
    stores = [
        f"{a} {rng.choice('+-*')}= {operand}", f"{a}[{lead}{piece}] = {b}[{lead}{twin}]", f"{a}[{lead}{piece}] = {number}",
        f"{a}[{lead}{piece}] += {a}[{lead}{twin}]", f"{a}[{b} > 0] = {number}", f"{a}[picks] += {number}",
        f"{a}[picks] = {b}[picks[::-1]]", f"np.add({a}, {b}, out={c})", f"{a}[...] = {a}.T",
        f"m = {a} > 0; {b}[m] = {b}[m] * 2 + {c}[m]", f"{a}[1:-1] = {a}[:-2] + {a}[2:]",
        f"for _ in range(n): {a} = {a} + np.roll({a}, 1, axis={other})", f"for _ in range(n): {a}, {b} = {b} - {a}, {a}",
        f"for i in range(len({a})): {a}[i] = {a}[i - 1] + {b}[i]", f"if x > {a}.sum(): {a} = {b}",
    ]  # fmt: skip
    return rng.choice(stores) if rng.random() < 0.3 else f"{target} = {rng.choice(values)}"


def array_program(seed, copy):
    """Each line is kept only if NumPy runs it. `copy` copies arguments with their strides and overlaps."""
    rng = random.Random(seed)
    shape = tuple(rng.choice([0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 14, 17]) for _ in range(rng.choice([1, 2, 2, 3])))
    dtype = rng.choice(DTYPES)
    arrays = [random_array(rng, shape, dtype if rng.random() < 0.7 else rng.choice(DTYPES)) for _ in range(2)]
    arrays.append(arrays[0] if rng.random() < 0.1 else random_array(rng, shape[rng.randrange(len(shape)) :], dtype))
    picks = np.array([rng.randrange(-shape[0], shape[0] or 1) for _ in range(rng.randrange(5))], dtype=np.int64)
    args = (*arrays, picks, rng.choice([0.25, -2.0]), rng.randrange(4))
    lines, names = [], ["a", "b", "c"]
    for _ in range(60):
        line = _array_line(rng, names, target := f"t{len(names)}")
        scope = {"np": np, **dict(zip(("a", "b", "c", "picks", "x", "n"), copy(args), strict=True))}
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", np.exceptions.ComplexWarning)
                exec("\n".join([*lines, line]), scope)
        except Exception:
            continue
        if np.size(scope.get(target)) < 5000:
            lines.append(line)
            names += [target] * (target in scope)
        if len(lines) == 3 + seed % 6:
            break
    body = "".join(f"    {line}\n" for line in lines)
    return f"def f(a, b, c, picks, x, n):\n{body}    return {', '.join(rng.sample(names[-3:], 2))}\n", args


class _ScalarWriter:
    def __init__(self, rng):
        self.rng = rng

    def number(self, depth, counters):
        rng = self.rng
        if depth == 0 or rng.random() < 0.2:
            index = rng.choice([*counters, "0", "-1", "k % 5", *(f"{name} - 1" for name in counters)])
            return rng.choice(
                ["p", "q", "k", "n", "x", "2", "0.5", "-3", f"a[{index}]", f"b[{index}]", "len(out)", *counters]
            )
        left, right = self.number(depth - 1, counters), self.number(depth - 1, counters)
        return rng.choice(
            [
                f"({left} + {right})", f"({left} - {right})", f"({left} * {right})", f"({left} / 4)", f"({left} // 3)",
                f"({left} % 7)", f"min({left}, {right})", f"max({left}, {right})", f"abs({left})", f"int({left})",
                f"float({left})", f"round({left})", f"helper({left}, {right})", f"({left} or {right})",
                f"({left} if {self.test(0, counters)} else {right})", f"sum({left} + z for z in range(n) if z != 1)",
            ]
        )  # fmt: skip

    def test(self, depth, counters):
        rng = self.rng
        one = (
            f"{self.number(depth, counters)} {rng.choice(['<', '<=', '>', '==', '!='])} {self.number(depth, counters)}"
        )
        more = [f"not {one}", f"{one} {rng.choice(['and', 'or'])} {self.test(0, counters)}"] if depth else []
        return rng.choice([one, *more])

    def block(self, depth, counters, in_loop):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, counters, in_loop)]

    def statement(self, depth, counters, in_loop):
        rng, value = self.rng, self.number(2, counters)
        counter, index = f"i{len(counters)}", rng.choice([*counters, "0", "k % 5"])

        def nested(head, names=counters, looping=in_loop):
            return [head, *(f"    {line}" for line in self.block(depth - 1, names, looping))]

        kind = rng.random()
        if depth and kind < 0.25:
            bounds = rng.choice(["n", "1, 5", "4, -1, -2", f"{index}, 5", "3"])
            loop = nested(f"for {counter} in range({bounds}):", [*counters, counter], True)
            return loop + (nested("else:") if rng.random() < 0.15 else [])
        if depth and kind < 0.32:
            head, *body = nested(f"while {counter} < 4 and {self.test(0, counters)}:", [*counters, counter], True)
            return [f"{counter} = 0", head, f"    {counter} += 1", *body]
        if depth and kind < 0.55:
            return nested(f"if {self.test(1, counters)}:") + (nested("else:") if rng.random() < 0.5 else [])
        exits = ["break", "continue"] * in_loop + ["return p, k"]
        return [
            rng.choice(
                [
                    f"p = {value}", f"q += {value}", "p, q = q, p", "k += 1", f"k = int({value}) % 9", f"a[{index}] = {value}",
                    f"a[{index}] += {value}", f"out.append({value})", f"last = {value}", f"if {self.test(1, counters)}: {rng.choice(exits)}",
                ]
            ).replace("return p, k", "return p, q, k, out, last")
        ]  # fmt: skip


def scalar_program(seed):
    rng = random.Random(seed)
    writer = _ScalarWriter(rng)
    lines = [
        "for i0 in range(5):",
        *(f"    {line}" for line in writer.block(2, ["i0"], True)),
        *writer.block(2, [], False),
    ]
    source = (
        "def helper(u, v):\n    for step in range(3):\n        if u > v:\n            return u - step\n        u += 1\n    return v\n"
        f"def f(a, b, x, n):\n    p, q, k, out, last = {rng.choice(['0', '1.5', 'x'])}, 0, 0, [], None\n"
        + "".join(f"    {line}\n" for line in lines)
        + "    return p, q, k, out, last\n"
    )
    arrays = (np.array([rng.randrange(-8, 9) for _ in range(5)]) for _ in range(2))
    kinds = [rng.choice(["float64", "float64", "int64", "float32", "int16"]) for _ in range(2)]
    return source, (*map(np.ndarray.astype, arrays, kinds), rng.choice([0.25, 3]), rng.randrange(5))
