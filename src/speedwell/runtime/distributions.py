"""NumPy's and Python's distributions, each taking the very draws that the original takes, in the same order.

`modern` chooses a `Generator`'s method over a `RandomState`'s.
"""

import math
from importlib import import_module
from typing import Any

from speedwell.runtime.arithmetic import libm_pow
from speedwell.runtime.dispatch import np
from speedwell.runtime.random_bits import GAUSS, HAS_GAUSS, drawing, random_fraction, random_long


def ziggurat_tables() -> Any:
    """NumPy keeps its tables in C, and Numba has a copy. Without one, a kernel that needs them declines."""
    try:
        return import_module("numba.np.random._constants")
    except ImportError:
        return None


ZIGGURAT = ziggurat_tables()


@drawing
def ziggurat_normal(state: Any) -> Any:
    while True:
        bits = np.int64(random_long(state))
        layer, size = bits & 0xFF, bits >> 9 & 0xFFFFFFFFFFFFF
        value = size * ZIGGURAT.wi_double[layer] * (1.0 - (bits >> 7 & 2))
        if size < np.int64(ZIGGURAT.ki_double[layer]):
            return value
        while layer == 0:
            beyond = -ZIGGURAT.ziggurat_nor_inv_r * math.log1p(-random_fraction(state))
            if -2 * math.log1p(-random_fraction(state)) > beyond * beyond:
                return (ZIGGURAT.ziggurat_nor_r + beyond) * (-1.0 if size >> 8 & 1 else 1.0)
        floor = ZIGGURAT.fi_double[layer]
        if (ZIGGURAT.fi_double[layer - 1] - floor) * random_fraction(state) + floor < math.exp(-0.5 * value * value):
            return value


@drawing
def ziggurat_exponential(state: Any) -> Any:
    while True:
        bits = np.int64(random_long(state) >> np.uint64(3))
        layer, size = bits & 0xFF, bits >> 8
        value = size * ZIGGURAT.we_double[layer]
        if size < np.int64(ZIGGURAT.ke_double[layer]):
            return value
        if layer == 0:
            return ZIGGURAT.ziggurat_exp_r - math.log1p(-random_fraction(state))
        floor = ZIGGURAT.fe_double[layer]
        if (ZIGGURAT.fe_double[layer - 1] - floor) * random_fraction(state) + floor < math.exp(-value):
            return value


@drawing
def cached_gauss(state: Any) -> Any:
    value = np.int64(state[GAUSS]).view(np.float64)
    state[HAS_GAUSS] = state[GAUSS] = 0
    return value


@drawing
def cache_gauss(state: Any, value: Any) -> None:
    state[HAS_GAUSS], state[GAUSS] = 1, np.float64(value).view(np.int64)


@drawing
def polar_normal(state: Any) -> Any:
    while not state[HAS_GAUSS]:
        x, y = 2.0 * random_fraction(state) - 1.0, 2.0 * random_fraction(state) - 1.0
        square = x * x + y * y
        if 0.0 < square < 1.0:
            factor = math.sqrt(-2.0 * math.log(square) / square)
            cache_gauss(state, factor * x)
            return factor * y
    return cached_gauss(state)


@drawing
def python_gauss(state: Any) -> Any:
    if state[HAS_GAUSS]:
        return cached_gauss(state)
    angle = random_fraction(state) * (2.0 * math.pi)
    radius = math.sqrt(-2.0 * math.log(1.0 - random_fraction(state)))
    cache_gauss(state, math.sin(angle) * radius)
    return math.cos(angle) * radius


@drawing
def inverse_exponential(state: Any) -> Any:
    return -math.log(1.0 - random_fraction(state))


@drawing
def random_gamma(state: Any, shape: Any, modern: Any) -> Any:
    while 0.0 < shape <= 1.0:
        u = random_fraction(state) if shape < 1.0 else 0.0
        v = ziggurat_exponential(state) if modern else inverse_exponential(state)
        if shape == 1.0:
            return v
        y = 0.0 if u <= 1.0 - shape else -math.log((1.0 - u) / shape)
        x = libm_pow(u if u <= 1.0 - shape else 1.0 - shape + shape * y, 1.0 / shape)
        if x <= v + y:
            return x
    b = shape - 1.0 / 3.0
    while shape:
        x = ziggurat_normal(state) if modern else polar_normal(state)
        v = 1.0 + 1.0 / math.sqrt(9.0 * b) * x
        if v > 0.0:
            v, u = v * v * v, random_fraction(state)
            if u < 1.0 - 0.0331 * (x * x) * (x * x) or math.log(u) < 0.5 * x * x + b * (1.0 - v + math.log(v)):
                return b * v
    return 0.0


@drawing
def random_beta(state: Any, a: Any, b: Any, modern: Any) -> Any:
    """For parameters large enough that no power underflows."""
    while a <= 1.0 and b <= 1.0:
        x, y = libm_pow(random_fraction(state), 1.0 / a), libm_pow(random_fraction(state), 1.0 / b)
        if 0.0 < x + y <= 1.0:
            return x / (x + y)
    x, y = random_gamma(state, a, modern), random_gamma(state, b, modern)
    return x / (x + y)


@drawing
def random_student(state: Any, freedom: Any, modern: Any) -> Any:
    normal = ziggurat_normal(state) if modern else polar_normal(state)
    return math.sqrt(freedom / 2) * normal / math.sqrt(random_gamma(state, freedom / 2, modern))


@drawing
def random_laplace(state: Any, centre: Any, scale: Any) -> Any:
    while True:
        u = random_fraction(state)
        if u > 0.0:
            return centre - scale * math.log(2.0 - u - u) if u >= 0.5 else centre + scale * math.log(u + u)


@drawing
def random_triangular(state: Any, left: Any, mode: Any, right: Any) -> Any:
    u, base = random_fraction(state), right - left
    if u <= (mode - left) / base:
        return left + math.sqrt(u * ((mode - left) * base))
    return right - math.sqrt((1.0 - u) * ((right - mode) * base))


@drawing
def random_geometric(state: Any, chance: Any, modern: Any) -> Any:
    if chance < 1.0 / 3.0:
        if modern:
            return math.ceil(-ziggurat_exponential(state) / math.log1p(-chance))
        return math.ceil(math.log1p(-random_fraction(state)) / math.log(1.0 - chance))
    u, count, total, term = random_fraction(state), 1, chance, chance
    while u > total:
        term *= 1.0 - chance
        total, count = total + term, count + 1
    return count


STIRLING_SERIES = (
    -1.39243221690590e00, 1.796443723688307e-01, -2.955065359477124e-02, 6.410256410256410e-03, -1.917526917526918e-03,
    8.417508417508418e-04, -5.952380952380952e-04, 7.936507936507937e-04, -2.777777777777778e-03, 8.333333333333333e-02,
)  # fmt: skip


@drawing
def log_factorial(count: Any) -> Any:
    """With NumPy's rounding, which decides the draws at the edge of rejection."""
    if count < 2:
        return 0.0
    x, series = max(count + 1.0, 7.0), 0.0
    for coefficient in STIRLING_SERIES:
        series = series * ((1.0 / x) * (1.0 / x)) + coefficient
    value = series / x + 0.5 * 1.8378770664093453 + (x - 0.5) * math.log(x) - x
    for factor in range(6, count, -1):
        value -= math.log(factor)
    return value


@drawing
def random_poisson(state: Any, mean: Any) -> Any:
    if mean < 10.0:
        count, limit, product = 0, math.exp(-mean), random_fraction(state) if mean else 0.0
        while product > limit:
            count, product = count + 1, product * random_fraction(state)
        return count
    # Hörmann's transformed rejection.
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    while True:
        u, v = random_fraction(state) - 0.5, random_fraction(state)
        margin = 0.5 - abs(u)
        count = math.floor((2 * a / margin + b) * u + mean + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        if count >= 0 and not (margin < 0.013 and v > margin):
            height = math.log(v) + math.log(1.1239 + 1.1328 / (b - 3.4)) - math.log(a / (margin * margin) + b)
            if height <= -mean + count * math.log(mean) - log_factorial(count):
                return count


@drawing
def binomial_by_inversion(state: Any, n: Any, p: Any, modern: Any) -> Any:
    q = 1.0 - p
    none, bound = math.exp(n * (math.log1p(-p) if modern else math.log(q))), n * p + 10.0 * math.sqrt(n * p * q + 1)
    count, chance, u = 0, none, random_fraction(state)
    while u > chance:
        count += 1
        if count > min(n, bound):
            count, chance, u = 0, none, random_fraction(state)
        else:
            u, chance = u - chance, ((n - count + 1) * p * chance) / (count * q)
    return count


@drawing
def stirling_error(x: Any) -> Any:
    square = x * x
    return (13680.0 - (462.0 - (132.0 - (99.0 - 140.0 / square) / square) / square) / square) / x / 166320.0


@drawing
def under_binomial(v: Any, count: Any, mode: Any, n: Any, p: Any) -> Any:
    """Whether `v` is at most the chance of `count` over that of the mode."""
    q, gap = 1.0 - p, abs(count - mode)
    variance = n * p * q
    if not 20 < gap < variance / 2.0 - 1:
        odds, ratio = p / q, 1.0
        for step in range(min(mode, count) + 1, max(mode, count) + 1):
            factor = odds * (n + 1) / step - odds
            ratio = ratio * factor if mode < count else ratio / factor
        return v <= ratio
    slack = (gap / variance) * ((gap * (gap / 3.0 + 0.625) + 0.16666666666666666) / variance + 0.5)
    normal, height = -gap * gap / (2 * variance), math.log(v)
    if not normal - slack <= height <= normal + slack:
        return height < normal - slack
    x, f, z, w = count + 1.0, mode + 1.0, n + 1.0 - mode, n - count + 1.0
    bound = (mode + 0.5) * math.log(f / x) + (n - mode + 0.5) * math.log(z / w)
    bound += (count - mode) * math.log(w * p / (x * q))
    return height <= bound + stirling_error(f) + stirling_error(z) + stirling_error(x) + stirling_error(w)


@drawing
def binomial_by_rejection(state: Any, n: Any, p: Any) -> Any:
    """Kachitvichyanukul and Schmeiser's BTPE: a triangle, two parallelograms and two exponential tails."""
    q, peak = 1.0 - p, n * p + p
    mode, triangle = math.floor(peak), math.floor(2.195 * math.sqrt(n * p * q) - 4.6 * q) + 0.5
    middle, c = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    left, right = middle - triangle, middle + triangle
    left_rate, right_rate = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    left_rate, right_rate = left_rate * (1.0 + left_rate / 2.0), right_rate * (1.0 + right_rate / 2.0)
    body = triangle * (1.0 + 2.0 * c)
    with_left = body + c / left_rate
    while True:
        u, v = random_fraction(state) * (with_left + c / right_rate), random_fraction(state)
        if u <= triangle:
            return math.floor(middle - triangle * v + u)
        if u <= body:
            x = left + (u - triangle) / c
            count, v = math.floor(x), v * c + 1.0 - abs(mode - x + 0.5) / triangle
        elif v == 0.0:
            continue
        elif u <= with_left:
            count, v = math.floor(left + math.log(v) / left_rate), v * (u - body) * left_rate
        else:
            count, v = math.floor(right - math.log(v) / right_rate), v * (u - with_left) * right_rate
        if v <= 1.0 and 0 <= count <= n and under_binomial(v, count, mode, n, p):
            return count


@drawing
def random_binomial(state: Any, n: Any, p: Any, modern: Any) -> Any:
    if modern and (n == 0 or p == 0.0):
        return 0
    rare = p if p <= 0.5 else 1.0 - p
    count = binomial_by_inversion(state, n, rare, modern) if rare * n <= 30.0 else binomial_by_rejection(state, n, rare)
    return count if p <= 0.5 else n - count
