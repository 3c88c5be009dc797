"""Draws from distributions. Wherever NumPy exports the C function, a kernel calls it.

It exports none of a `RandomState`'s own, so those here are the published methods, each named where it is used.
Before a patch relies on either kind, `needs_same_draws` compares it with the installed NumPy.
"""

import ctypes
import math
import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..guards.environment import requirement
from ..guards.failures import Fallback
from .arithmetic import libm_pow
from .c_calls import also_in_kernels, c_call, in_kernels
from .random_bits import (
    BITGEN,
    HAS_SPARE,
    SPARE,
    WORKING_SPACE,
    commit_random_state,
    masked_up_to,
    needs_bit_generators,
    random_fraction,
    random_state_of,
)  # fmt: skip

TRIAL_DRAWS = 24
SMALL_MEAN = 30.0


@cache
def numpy_function(name: str) -> int:
    """The address of a function of NumPy's C API for random numbers."""
    try:
        library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
        return int(ctypes.cast(library[name], ctypes.c_void_p).value or 0)
    except OSError as error:
        raise ImportError(str(error)) from None


@requirement
def needs_same_draws(method: str, ours: str, exported: str, *trials: tuple[float, ...]) -> str:
    """The function named `ours` draws what a method such as `RandomState.gamma` does, and leaves the same state."""
    if problem := needs_bit_generators.problem():  # type: ignore[attr-defined]
        return str(problem)
    first = [numpy_function(exported)] if exported else []
    family, _, name = method.partition(".")
    make = np.random.RandomState if family == "RandomState" else np.random.default_rng
    mine, theirs = make(1), make(1)
    state = random_state_of(mine)
    got = [globals()[ours](*first, state, *parameters) for parameters in trials for _ in range(TRIAL_DRAWS)]
    commit_random_state(mine, state)
    wanted = [getattr(theirs, name)(*parameters) for parameters in trials for _ in range(TRIAL_DRAWS)]
    agrees = (got, mine.random()) == (wanted, theirs.random())
    return "" if agrees else f"this NumPy's `{method}` draws other numbers"


@requirement
def needs_shared_binomials() -> str:
    """A `RandomState` draws large ones as the exported function does. A change may show in one draw of 10,000."""
    old, new = np.random.RandomState(np.random.MT19937(1)), np.random.Generator(np.random.MT19937(1))
    agrees = np.array_equal(old.binomial(400, 0.5, 100_000), new.binomial(400, 0.5, 100_000))
    return "" if agrees else "this NumPy has no entry point for `RandomState.binomial` with a large mean"


@also_in_kernels
def numpy_real(function: Any, state: Any, *parameters: Any) -> Any:
    return c_call(function, 0.0, (state[BITGEN],) + parameters)  # noqa: RUF005  (Numba cannot unpack into a tuple)


@also_in_kernels
def numpy_count(function: Any, state: Any, *parameters: Any) -> Any:
    return c_call(function, 0, (state[BITGEN],) + parameters)  # noqa: RUF005


@also_in_kernels
def numpy_uniform(function: Any, state: Any, low: Any, high: Any) -> Any:
    return c_call(function, 0.0, (state[BITGEN], low, high - low))


@also_in_kernels
def numpy_integers(function: Any, state: Any, low: Any, high: Any) -> Any:
    return low + c_call(function, 0, (state[BITGEN], 0, high - low - 1, 0, 0))


@also_in_kernels
def numpy_binomial(function: Any, state: Any, n: Any, p: Any) -> Any:
    return c_call(function, 0, (state[BITGEN], p, n, np.int64(state[WORKING_SPACE:].ctypes.data)))


def compiled_power(base: Any, exponent: Any) -> Any:
    return libm_pow(base, exponent)


@in_kernels(compiled_power)
def real_power(base: Any, exponent: Any) -> Any:
    return np.float64(base) ** exponent


@also_in_kernels
def take_spare(state: Any) -> Any:
    value = np.int64(state[SPARE]).view(np.float64)
    state[HAS_SPARE] = state[SPARE] = 0
    return value


@also_in_kernels
def keep_spare(state: Any, value: Any) -> None:
    state[HAS_SPARE], state[SPARE] = 1, np.float64(value).view(np.int64)


@also_in_kernels
def polar_normal(state: Any) -> Any:
    """Marsaglia and Bray, "A convenient method for generating normal variables" (1964). A point gives two."""
    while not state[HAS_SPARE]:
        x, y = 2.0 * random_fraction(state) - 1.0, 2.0 * random_fraction(state) - 1.0
        square = x * x + y * y
        if 0.0 < square < 1.0:
            stretch = math.sqrt(-2.0 * math.log(square) / square)
            keep_spare(state, stretch * x)
            return stretch * y
    return take_spare(state)


@also_in_kernels
def inverse_exponential(state: Any) -> Any:
    return -math.log(1.0 - random_fraction(state))


@also_in_kernels
def circular_normal(state: Any) -> Any:
    """Box and Muller, "A note on the generation of random normal deviates" (1958), which is Python's `gauss`."""
    if state[HAS_SPARE]:
        return take_spare(state)
    angle = math.tau * random_fraction(state)
    radius = math.sqrt(2.0 * inverse_exponential(state))
    keep_spare(state, radius * math.sin(angle))
    return radius * math.cos(angle)


@also_in_kernels
def cubed_normal_gamma(state: Any, shape: Any) -> Any:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000), in their letters."""
    d = shape - 1.0 / 3.0
    c = 1.0 / math.sqrt(9.0 * d)
    while True:
        x = polar_normal(state)
        root = 1.0 + c * x
        if root > 0.0:
            v, square, u = root * root * root, x * x, random_fraction(state)
            if u < 1.0 - 0.0331 * square * square or math.log(u) < 0.5 * square + d * (1.0 - v + math.log(v)):
                return d * v


@also_in_kernels
def exponential_power_gamma(state: Any, shape: Any) -> Any:
    """A gamma variate to the power of its shape has the density exp(-z ** (1 / shape)), up to a factor.

    That is drawn by rejection from a flat top with an exponential tail, as in Devroye, Non-Uniform Random Variate
    Generation (1986), on the exponential power distribution.
    """
    corner = 1.0 - shape
    while True:
        place, allowance = random_fraction(state), inverse_exponential(state)
        if place > corner:
            beyond = -math.log((1.0 - place) / shape)
            place, allowance = corner + shape * beyond, allowance + beyond
        variate = real_power(place, 1.0 / shape)
        if variate <= allowance:
            return variate


@also_in_kernels
def legacy_standard_gamma(state: Any, shape: Any) -> Any:
    if shape > 1.0:
        return cubed_normal_gamma(state, shape)
    if shape == 1.0:
        return inverse_exponential(state)
    return exponential_power_gamma(state, shape) if shape else 0.0


@also_in_kernels
def legacy_randint(state: Any, low: Any, high: Any) -> Any:
    return low + masked_up_to(state, high - low - 1)


@also_in_kernels
def legacy_uniform(state: Any, low: Any, high: Any) -> Any:
    return low + (high - low) * random_fraction(state)


@also_in_kernels
def legacy_normal(state: Any, loc: Any, scale: Any) -> Any:
    return loc + scale * polar_normal(state)


@also_in_kernels
def legacy_lognormal(state: Any, mean: Any, sigma: Any) -> Any:
    return math.exp(legacy_normal(state, mean, sigma))


@also_in_kernels
def legacy_cauchy(state: Any) -> Any:
    return polar_normal(state) / polar_normal(state)


@also_in_kernels
def legacy_exponential(state: Any, scale: Any) -> Any:
    return scale * inverse_exponential(state)


@also_in_kernels
def legacy_weibull(state: Any, a: Any) -> Any:
    return real_power(inverse_exponential(state), 1.0 / a)


@also_in_kernels
def legacy_gamma(state: Any, shape: Any, scale: Any) -> Any:
    return scale * legacy_standard_gamma(state, shape)


@also_in_kernels
def legacy_chisquare(state: Any, df: Any) -> Any:
    return legacy_gamma(state, df / 2.0, 2.0)


@also_in_kernels
def legacy_student(state: Any, df: Any) -> Any:
    return math.sqrt(df / 2.0) * polar_normal(state) / math.sqrt(legacy_standard_gamma(state, df / 2.0))


@also_in_kernels
def legacy_beta(state: Any, a: Any, b: Any) -> Any:
    """One part's share of two: gammas, or for small shapes Jöhnk's (1964) powers, which must not underflow."""
    while max(a, b) <= 1.0:
        part, rest = real_power(random_fraction(state), 1.0 / a), real_power(random_fraction(state), 1.0 / b)
        if 0.0 < part + rest <= 1.0:
            return part / (part + rest)
    part, rest = legacy_standard_gamma(state, a), legacy_standard_gamma(state, b)
    return part / (part + rest)


@also_in_kernels
def legacy_geometric(function: Any, state: Any, p: Any) -> Any:
    """By inversion. From a chance of a third, it is drawn as NumPy's `function` draws it."""
    if p >= 1.0 / 3.0:
        return numpy_count(function, state, p)
    return math.ceil(math.log1p(-random_fraction(state)) / math.log(1.0 - p))


@also_in_kernels
def legacy_binomial(function: Any, state: Any, n: Any, p: Any) -> Any:
    """For a small mean, BINV of Kachitvichyanukul and Schmeiser, "Binomial random variate generation" (1988)."""
    rare = min(p, 1.0 - p)
    if n * rare > SMALL_MEAN:
        return numpy_binomial(function, state, n, p)
    common = 1.0 - rare
    # A search that rounding lets run ten standard deviations out starts over.
    furthest = min(n, int(n * rare + 10.0 * math.sqrt(n * rare * common + 1.0)))
    while True:
        left, chance = random_fraction(state), math.exp(n * math.log(common))
        for count in range(furthest + 1):
            if left <= chance:
                return count if p <= 0.5 else n - count
            left, chance = left - chance, (n - count) * rare * chance / ((count + 1) * common)


@also_in_kernels
def legacy_rayleigh(state: Any, scale: Any) -> Any:
    return scale * math.sqrt(-2.0 * math.log1p(-random_fraction(state)))


@also_in_kernels
def legacy_pareto(state: Any, a: Any) -> Any:
    return math.exp(inverse_exponential(state) / a) - 1.0


@also_in_kernels
def legacy_negative_binomial(poisson: Any, state: Any, n: Any, p: Any) -> Any:
    """A Poisson count whose mean is a gamma variate."""
    return numpy_count(poisson, state, legacy_gamma(state, n, (1.0 - p) / p))


def normal_factor(cov: Any, is_legacy: bool) -> Any:
    """What turns rows of independent normal variates into rows with this covariance. Most loops keep one."""
    return remembered_factor(cov.tobytes(), len(cov), is_legacy).copy()


@lru_cache(64)
def remembered_factor(entries: bytes, count: int, is_legacy: bool) -> Any:
    cov = np.frombuffer(entries).reshape(count, count)
    left, values, right = np.linalg.svd(cov)
    if not (abs((right.T * values) @ right - cov) < 0.5e-8 * (1 + abs(cov))).all():
        raise Fallback("a covariance matrix may not be positive semidefinite")
    return np.sqrt(values)[:, None] * (right if is_legacy else left.T)


@requirement
def needs_same_normal_vectors(is_legacy: bool) -> str:
    make, cov = (
        np.random.RandomState if is_legacy else np.random.default_rng,
        np.eye(3) + np.outer([1, 2, 3], [1, 2, 3]),
    )
    ours = make(1).standard_normal((4, 3)) @ normal_factor(cov, is_legacy)
    agrees = np.allclose(ours, make(1).multivariate_normal(np.zeros(3), cov, 4), 1e-12, 1e-12)
    return "" if agrees else "this NumPy's `multivariate_normal` draws other numbers"
