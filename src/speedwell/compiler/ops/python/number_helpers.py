"""The rest of `math` and `cmath`, methods of numbers, and `statistics`, in plain Python."""

import cmath
import math
import statistics
from typing import Any

import numpy as np

from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.values import Number

_INEXACT = "a sum that the library takes exactly"


@defined_as(math.isqrt, on=Number)
def _integer_root(n: Any, /) -> Any:
    assert 0 <= n < 2**52
    assert n | 0 == n
    return int(math.sqrt(n))


@defined_as(math.lcm, among=Number)
def _least_multiple(a: Any, b: Any, /) -> Any:
    divisor = math.gcd(a, b)
    return abs(int(a) // divisor * int(b)) if divisor else 0


@defined_as(math.cbrt, on=Number, rounding="another version of cbrt")
def _cube_root(x: Any, /) -> Any:
    return float(np.cbrt(float(x)))


@defined_as(math.fsum, rounding=_INEXACT)
def _careful_sum(items: Any, /) -> Any:
    """Carries the rounding error along. It gives up where the terms cancel so far that this would not do."""
    total = lost = size = 0.0
    for item in items:
        term = float(item)
        rounded = total + term
        lost += (total - rounded) + term if abs(total) >= abs(term) else (term - rounded) + total
        total, size = rounded, size + abs(term)
    assert math.isfinite(size)
    assert abs(total + lost) >= size * 1e-12
    return total + lost


@defined_as(cmath.phase, on=Number)
def _phase(z: Any, /) -> Any:
    return math.atan2(complex(z).imag, complex(z).real)


@defined_as(cmath.polar, on=Number)
def _polar(z: Any, /) -> Any:
    return abs(complex(z)), _phase(z)


@defined_as(cmath.rect, among=Number)
def _from_polar(r: Any, phi: Any, /) -> Any:
    assert math.isfinite(r)
    return complex(float(r) * math.cos(phi), float(r) * math.sin(phi))


@defined_as(".is_integer()", on=Number)
def _is_whole(x: Any) -> Any:
    assert isinstance(x, float)
    return math.isfinite(x) and bool(x == np.floor(x))


def _bits(n: Any, ones_only: bool) -> Any:
    assert isinstance(n, int)
    rest, count = abs(n), 0
    while rest:
        rest, count = rest & (rest - 1) if ones_only else rest >> 1, count + 1
    return count


@defined_as(".bit_length()", on=Number)
def _bit_length(n: Any) -> Any:
    return _bits(n, False)


@defined_as(".bit_count()", on=Number)
def _bit_count(n: Any) -> Any:
    return _bits(n, True)


def _floats(data: Any) -> Any:
    """`statistics` gives its results in the type of the data, and these definitions are for floats."""
    items = list(data)
    for item in items:
        assert isinstance(item, float)
    return items


@defined_as(statistics.fmean, rounding=_INEXACT)
def _float_mean(data: Any) -> Any:
    items = list(data)
    return _careful_sum(items) / len(items)


@defined_as(statistics.mean, rounding=_INEXACT)
def _mean(data: Any) -> Any:
    items = _floats(data)
    return type(items[0])(_careful_sum(items) / len(items))


@defined_as(statistics.median)
def _median(data: Any) -> Any:
    items = sorted(data)
    middle = len(items) // 2
    return items[middle] if len(items) % 2 else (items[middle - 1] + items[middle]) / 2


def _deviation(data: Any, lost_freedom: int) -> Any:
    items = _floats(data)
    mean = sum(items) / len(items)
    squares = sum([(item - mean) ** 2 for item in items])
    assert squares > 1e-8 * len(items) * mean**2  # or the rounding of the mean would show
    return math.sqrt(float(squares) / (len(items) - lost_freedom))


@defined_as(statistics.stdev, rounding=_INEXACT)
def _sample_deviation(data: Any) -> Any:
    return _deviation(data, 1)


@defined_as(statistics.pstdev, rounding=_INEXACT)
def _population_deviation(data: Any) -> Any:
    return _deviation(data, 0)


@defined_as(math.factorial, on=Number)
def _factorial(n: Any) -> Any:
    assert n >= 0
    return math.prod(range(1, n + 1))


@defined_as(math.comb, among=Number)
def _combinations(n: Any, k: Any) -> Any:
    assert min(n, k) >= 0
    ways = int(k <= n)
    for chosen in range(min(k, n - k)):
        ways = ways * (int(n) - chosen) // (chosen + 1)
    return ways


@defined_as(math.isclose, among=Number)
def _numbers_are_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y = float(a), float(b)
    assert min(rel_tol, abs_tol) >= 0
    tolerance = max(float(rel_tol) * max(abs(x), abs(y)), float(abs_tol))
    return x == y or (math.isfinite(x) and math.isfinite(y) and abs(x - y) <= tolerance)


@defined_as(math.dist)
def _distance(p: Any, q: Any) -> Any:
    distance = 0.0
    for x, y in zip(p, q, strict=True):
        distance = math.hypot(distance, float(x) - float(y))
    return distance


@defined_as(math.modf, on=Number)
def _fraction_and_whole(x: Any, /) -> Any:
    assert math.isfinite(x)
    return math.fmod(x, 1.0), float(np.trunc(float(x)))
