"""Shuffles and choices, and the `random` module, which have no C entry point.

They are the published methods, in plain Python over a few primitive draws, and `as_published` guards that the installed
library still uses them. Shuffles are Durstenfeld's (CACM Algorithm 235, 1964), and weighted choices search the running
totals.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Support, X
from speedwell.compiler.ir.nodes import Call, Expr, Var
from speedwell.compiler.ir.types import FLOAT, INT, Array, Scalar
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.random.generators import (
    NUMPY_SOURCES,
    LegacyRandom,
    ModernRandom,
    PythonRandom,
    RandomSource,
    Sampler,
    as_published,
    draw,
)
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import materialised
from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import (
    NONE,
    PY_FLOAT,
    PY_INT,
    Cell,
    GrowingList,
    NdArray,
    Outside,
    Range,
    Static,
    Value,
    number,
    whole,
)

_NORMAL_RATIO = 4 * math.exp(-0.5) / math.sqrt(2.0)
_CHANCE_TOLERANCE = 1.4e-8
"""Just under what NumPy allows the sum of the chances to be off by."""


def _draw(s: Builder, source: RandomSource, function: str, of: Scalar, *args: Expr) -> Var:
    as_published(s, source)
    return draw(s, source, Sampler(function), of, *args)


@rule("._as_published()", on=NUMPY_SOURCES)
def _as_published(s: Builder, source: RandomSource) -> Value:
    as_published(s, source)
    return NONE


def _bounded(function: str, gap: int, s: Builder, source: RandomSource, bound: Value) -> Value:
    """An integer from 0 to `bound - gap`."""
    limit = index_of(s, bound)
    s.require(make.at_most(gap, limit), "a random choice has nothing to choose from")
    drawn = _draw(s, source, function, INT, limit)
    s.ranges.learn(make.every([make.at_most(0, drawn), make.at_most(drawn, make.apply("subtract", limit, gap))]))
    return number(drawn, PY_INT)


def _fraction(function: str, s: Builder, source: RandomSource) -> Value:
    return number(_draw(s, source, function, FLOAT), PY_FLOAT)


rule("._masked_up_to()", on=NUMPY_SOURCES)(partial(_bounded, "masked_up_to", 0))
rule("._randbelow()", on=PythonRandom)(partial(_bounded, "python_below", 1))
rule(".random()", on=PythonRandom)(partial(_fraction, "random_fraction"))
rule("._standard_gauss()", on=PythonRandom)(partial(_fraction, "circular_normal"))


@rule(".getrandbits()", on=PythonRandom)
def _bits(s: Builder, source: RandomSource, count: Value) -> Value:
    bits = index_of(s, count)
    s.require(make.every([make.at_most(0, bits), make.below(bits, 64)]), "an integer needs more than 64 bits")
    return number(_draw(s, source, "python_bits", INT, bits), PY_INT)


_holds_strings: Any = object()
"""A step of the definitions below that only a rule can take."""


@rule(_holds_strings)
def _all_strings(s: Builder, items: Value) -> Value:
    if isinstance(items, Outside) and items.cls is list:
        if s.prologue.ask(f"str in map(type, {items.name})", f"`{items.name}` holds other things"):
            s.demand(("items", items.identity), otherwise="a random choice is made among many strings")
    found = contents(s, items)
    return Static(bool(found and all(isinstance(each, Static) and type(each.value) is str for each in found.items)))


rule(np.str_, on=Static)(lambda s, word: Static(np.str_(word.value)))
rule(np.isscalar, on=(Range, Cell, GrowingList))(lambda s, sequence: Static(False))


@defined_as(".shuffle()", on=NUMPY_SOURCES)
def _shuffle(source: Any, x: Any) -> None:
    if isinstance(x, np.ndarray) and x.ndim > 1:
        x[...] = source.permutation(x)
        return
    for last in range(len(x) - 1, 0, -1):
        other = source._masked_up_to(last)
        x[last], x[other] = x[other], x[last]


@defined_as(".permutation()", on=NUMPY_SOURCES)
def _permutation(source: Any, x: Any) -> Any:
    order = np.arange(_count(x))
    _shuffle(source, order)
    return order if np.isscalar(x) else np.asarray(x)[order]


def _count(a: Any) -> Any:
    is_count = bool(np.isscalar(a))
    assert not is_count or a >= 0
    return len(range(a) if is_count else a)


def _first_above(totals: Any, wanted: Any, high: Any) -> Any:
    low = 0
    while low < high:
        middle = (low + high) // 2
        if wanted < totals[middle]:
            high = middle
        else:
            low = middle + 1
    return low


def _running_chances(count: Any, p: Any) -> Any:
    chances, totals, total = np.asarray(p, np.float64), np.empty(count), 0.0
    assert chances.shape == (count,)
    for at in range(count):
        assert chances[at] >= 0
        total += float(chances[at])
        totals[at] = total
    assert abs(total - 1.0) < _CHANCE_TOLERANCE or (np.asarray(p).dtype == np.float32 and abs(total - 1.0) < 3e-4)
    totals /= total
    return totals


def _weighted_positions(source: Any, count: Any, size: Any, p: Any) -> Any:
    totals = _running_chances(count, p)
    if size is None:
        return _first_above(totals, source.random(), count)
    positions = np.empty(size, np.int64)
    flat = positions.reshape(-1)
    for at in range(len(flat)):
        flat[at] = _first_above(totals, source.random(), count)
    return positions


def _distinct_weighted(source: Any, count: Any, size: Any, p: Any) -> Any:
    """In rounds. Each draws as many as are missing, among those that earlier rounds left, and drops the repeats."""
    totals, left = _running_chances(count, p), np.array(p, np.float64)
    assert 0 < size <= np.count_nonzero(left)
    positions, found = np.empty(size, np.int64), 0
    while True:
        for _ in range(size - found):
            drawn = _first_above(totals, source.random(), count)
            if left[drawn]:
                positions[found], left[drawn] = drawn, 0.0
                found += 1
        if found == size:
            return positions
        total = 0.0
        for at in range(count):
            total += float(left[at])
            totals[at] = total
        totals /= total


def _without_replacement(source: Any, count: Any, size: Any, p: Any, evenly: Any) -> Any:
    wanted: Any = 1 if size is None else size if np.isscalar(size) else math.prod(size)
    assert 0 < wanted <= count
    positions = evenly(source, count, wanted) if p is None else _distinct_weighted(source, count, wanted, p)
    return positions[0] if size is None else positions if np.isscalar(size) else positions.reshape(size)


def _head_of_a_shuffle(source: Any, count: Any, size: Any) -> Any:
    return source.permutation(count)[:size]


def _picked(a: Any, positions: Any) -> Any:
    if np.isscalar(a):
        return positions if isinstance(positions, np.ndarray) else int(positions)
    return np.str_(a[positions]) if _holds_strings(a) else np.asarray(a)[positions]


@defined_as(".choice()", on=LegacyRandom)
def _legacy_choice(source: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    source._as_published()
    count = _count(a)
    assert _holds_strings(a) or np.ndim(a) < 2
    if not replace:
        return _picked(a, _without_replacement(source, count, size, p, _head_of_a_shuffle))
    return _picked(a, source.randint(0, count, size) if p is None else _weighted_positions(source, count, size, p))


@defined_as(".choice()", on=ModernRandom)
def _modern_choice(source: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: Any = 0) -> Any:
    source._as_published()
    count = _count(a)
    assert axis == 0
    if not replace:
        return _picked(a, _without_replacement(source, count, size, p, _distinct_positions))
    return _picked(a, source.integers(0, count, size) if p is None else _weighted_positions(source, count, size, p))


def _shuffle_tail(source: Any, positions: Any, first: Any) -> None:
    for last in range(len(positions) - 1, first - 1, -1):
        other = source.integers(last + 1)
        positions[last], positions[other] = positions[other], positions[last]


def _distinct_positions(source: Any, count: Any, size: Any) -> Any:
    positions = np.empty(size, np.int64)
    if count > 10000 and size > count // 50:
        everything = np.arange(count)
        _shuffle_tail(source, everything, max(count - size, 1))
        positions[:] = everything[count - size :]
        return positions
    # Floyd's algorithm, from Bentley and Floyd, "A sample of brilliance" (1987).
    for at in range(size):
        drawn = source.integers(count - size + at + 1)
        positions[at] = count - size + at if (positions[:at] == drawn).any() else drawn
    _shuffle_tail(source, positions, 1)
    return positions


def _rows_for(size: Any, length: Any, dtype: Any) -> Any:
    return np.zeros((length,) if size is None else (size, length) if np.isscalar(size) else (*size, length), dtype)


@defined_as(".multinomial()", on=NUMPY_SOURCES)
def _multinomial(source: Any, n: Any, pvals: Any, size: Any = None) -> Any:
    """Each count is binomial, given those before it."""
    chances = np.asarray(pvals, np.float64)
    assert chances.ndim == 1
    assert 0 < len(chances) < 4000  # so that this sum is as good as NumPy's compensated one
    assert ((chances >= 0) & (chances <= 1)).all() and chances[:-1].sum() <= 1 + 5e-13
    assert np.ndim(n) == 0 and 0 <= n < 2**31
    counts = _rows_for(size, len(chances), np.int64)
    for row in counts.reshape(-1, len(chances)):
        left, rest = np.int64(len(range(n))), np.float64(1)
        for at in range(len(chances) - 1):
            row[at] = source._multinomial_share(left, chances[at] / rest)
            left, rest = left - row[at], rest - chances[at]
            if left <= 0:
                break
        row[-1] = max(left, 0)
    return counts


@defined_as(".dirichlet()", on=NUMPY_SOURCES)
def _dirichlet(source: Any, alpha: Any, size: Any = None) -> Any:
    """Gamma variates, as shares of their sum. A `Generator` has another way where all the shapes are small."""
    source._as_published()
    shapes = np.asarray(alpha, np.float64)
    assert shapes.ndim == 1
    assert shapes.min() > 0 and shapes.max() >= 0.1
    shares = _rows_for(size, len(shapes), np.float64)
    for row in shares.reshape(-1, len(shapes)):
        total = 0.0
        for at, shape in enumerate(shapes):
            row[at] = drawn = source.standard_gamma(shape)
            total += drawn
        row *= 1.0 / total
    return shares


@rule("._normal_factor()", on=NUMPY_SOURCES)
def _normal_factor(s: Builder, source: RandomSource, cov: NdArray) -> Value:
    """It has to be LAPACK's own decomposition, whose signs are arbitrary."""
    is_legacy = isinstance(source, LegacyRandom)
    s.prologue.run(f"needs_same_normal_vectors({is_legacy})")
    formula = Support("expect_array")(Support("normal_factor")(X, is_legacy), Library("numpy", "float64"), 2)
    return whole(s.bind(Call(formula, (materialised(s, cov),), "library", of=Array(FLOAT, 2))), cov.shape)


@defined_as(".multivariate_normal()", on=NUMPY_SOURCES, rounding="BLAS adds up in its own way")
def _normal_vectors(source: Any, mean: Any, cov: Any, size: Any = None) -> Any:
    centre, spread = np.asarray(mean, np.float64), np.asarray(cov, np.float64)
    assert centre.ndim == 1 and spread.ndim == 2
    assert 0 < len(centre) == len(spread) == spread.shape[1]
    points, factor = _rows_for(size, len(centre), np.float64), source._normal_factor(spread)
    for row in points.reshape(-1, len(centre)):
        row[:] = source.standard_normal(len(centre)) @ factor + centre
    return points


@defined_as(".random_integers()", on=LegacyRandom)
def _closed_integers(source: Any, low: Any, high: Any = None, size: Any = None) -> Any:
    first, last = (1, low) if high is None else (low, high)
    return np.int64(source.randint(first, int(last) + 1, size))


@defined_as(".uniform()", on=PythonRandom)
def _uniform(source: Any, a: Any, b: Any) -> Any:
    return a + (b - a) * source.random()


@defined_as(".randrange()", on=PythonRandom)
def _from_range(source: Any, start: Any, stop: Any = None, step: Any = 1) -> Any:
    assert stop is not None or step == 1
    return source.choice(range(start) if stop is None else range(start, stop, step))


@defined_as(".randint()", on=PythonRandom)
def _integer(source: Any, a: Any, b: Any) -> Any:
    return source.choice(range(a, b + 1))


@defined_as(".choice()", on=PythonRandom)
def _choice(source: Any, seq: Any) -> Any:
    return seq[source._randbelow(len(seq))]


@defined_as(".shuffle()", on=PythonRandom)
def _python_shuffle(source: Any, x: Any) -> None:
    for last in range(len(x) - 1, 0, -1):
        other = source._randbelow(last + 1)
        x[last], x[other] = x[other], x[last]


@defined_as(".sample()", on=PythonRandom)
def _sample(source: Any, population: Any, k: Any) -> Any:
    count, wanted = len(population), len(range(k))
    assert not isinstance(population, (np.ndarray, dict))
    assert 0 <= k <= count
    positions = np.empty(wanted, np.int64)
    # A partial shuffle up to the size at which Python changes over to drawing again on a repeat.
    if count <= 21 + (4 ** math.ceil(math.log(wanted * 3, 4)) if wanted > 5 else 0):
        pool = np.arange(count)
        for at in range(wanted):
            drawn = source._randbelow(count - at)
            positions[at] = pool[drawn]
            pool[drawn] = pool[count - at - 1]
    else:
        for at in range(wanted):
            drawn = source._randbelow(count)
            while (positions[:at] == drawn).any():
                drawn = source._randbelow(count)
            positions[at] = drawn
    return [population[int(position)] for position in positions]


@defined_as(".choices()", on=PythonRandom)
def _choices(source: Any, population: Any, weights: Any = None, *, k: Any = 1) -> Any:
    count = len(population)
    if weights is None:
        return [population[math.floor(source.random() * count)] for _ in range(k)]
    assert len(weights) == count
    totals, total = np.empty(count), 0
    for at, weight in enumerate(weights):
        assert np.asarray([weight]).dtype in (np.float64, np.int64)
        total += weight
        assert abs(total) < 2**53
        totals[at] = total
    assert total > 0
    return [population[_first_above(totals, source.random() * total, count - 1)] for _ in range(k)]


@defined_as(".gauss()", on=PythonRandom)
def _gauss(source: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + source._standard_gauss() * sigma


@defined_as(".normalvariate()", on=PythonRandom)
def _normal(source: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    """Kinderman and Monahan's ratio of uniforms (1977)."""
    while True:
        across, height = source.random(), 1.0 - source.random()
        ratio = _NORMAL_RATIO * (across - 0.5) / height
        if ratio * ratio / 4.0 <= -math.log(height):
            return mu + ratio * sigma


@defined_as(".lognormvariate()", on=PythonRandom)
def _log_normal(source: Any, mu: Any, sigma: Any) -> Any:
    return math.exp(source.normalvariate(mu, sigma))


@defined_as(".expovariate()", on=PythonRandom)
def _exponential(source: Any, lambd: Any) -> Any:
    return -math.log(1.0 - source.random()) / lambd
