"""`random.Random`: a Mersenne Twister, and the everyday draws, each of which uses its bits as Python's does."""

import random
from typing import Annotated, Any

from ..guards.failures import Fallback
from ..native.language import (
    TEXT,
    Uint32s,
    Value,
    bits_needed,
    bits_of,
    inline,
    is_within,
    likely,
    method_of,
    native,
    outlined,
    python,
    replaces,
    size_of,
    tag_of,
)
from .cells import DEQUE, RANDOM, RANGE, Cell, ListCell, Py, has_tag_between, value_of
from .cpython import PyFloat, PyObject_Call
from .lending import LENDING, adopt, drain_to, item_in, lend, pooled, simple_value
from .making import check_range, new_list, push, steps_in
from .maths import c_cos, c_log, c_sin, math_exp
from .memory import allocate
from .numbers import is_finite, square_root
from .sorting import bisection_right

TWISTER_LENGTH, TWISTER_SHIFT = 624, 397


class RandomCell(Cell):
    position: int
    spare: Value
    """The second of a pair of normal draws, or None."""
    is_used: int
    key: Annotated[Uint32s, TWISTER_LENGTH]
    tempered: Annotated[Uint32s, TWISTER_LENGTH]


@native
def load_random_state(cell: RandomCell, state: Py) -> None:
    """From what `getstate` gives."""
    for at in range(TWISTER_LENGTH):
        cell.key[at] = bits_of(simple_value(item_in(item_in(state, 1), at)))
    cell.position = bits_of(simple_value(item_in(item_in(state, 1), TWISTER_LENGTH)))
    cell.spare = adopt(item_in(state, 2))
    temper(cell)


@native
def random_state_in(cell: RandomCell) -> Value:
    words = [cell.key[at] for at in range(TWISTER_LENGTH)]
    push(words, cell.position)
    return 3, tuple(words), cell.spare


@inline
def twist(cell: RandomCell, at: int, following: int, far: int) -> None:
    joined = cell.key[at] & 0x8000_0000 | cell.key[following] & 0x7FFF_FFFF
    cell.key[at] = cell.key[far] ^ joined >> 1 ^ -(joined & 1) & 0x9908_B0DF


@outlined
def temper(cell: RandomCell) -> None:
    for at in range(TWISTER_LENGTH):
        word = cell.key[at] ^ cell.key[at] >> 11
        word ^= word << 7 & 0x9D2C_5680
        word ^= word << 15 & 0xEFC6_0000
        cell.tempered[at] = word ^ word >> 18


@outlined
def refill(cell: RandomCell) -> None:
    for at in range(TWISTER_LENGTH - TWISTER_SHIFT):
        twist(cell, at, at + 1, at + TWISTER_SHIFT)
    for at in range(TWISTER_LENGTH - TWISTER_SHIFT, TWISTER_LENGTH - 1):
        twist(cell, at, at + 1, at + TWISTER_SHIFT - TWISTER_LENGTH)
    twist(cell, TWISTER_LENGTH - 1, 0, TWISTER_SHIFT - 1)
    temper(cell)
    cell.position = 0


@inline
def next_word(cell: RandomCell) -> int:
    if not likely(cell.position < TWISTER_LENGTH):
        refill(cell)
    cell.position, cell.is_used = cell.position + 1, 1
    return cell.tempered[cell.position - 1]


@inline
@method_of(RANDOM, name="random")
def draw_fraction(cell: RandomCell, /) -> float:
    return float(next_word(cell) >> 5 << 26 | next_word(cell) >> 6) * (1.0 / 9007199254740992.0)


@inline
def draw_bits(cell: RandomCell, count: int, /) -> int:
    """From 1 to 63 of them."""
    return next_word(cell) >> 32 - count if count <= 32 else next_word(cell) | next_word(cell) >> 64 - count << 32


@inline
@method_of(RANDOM, name="getrandbits")
def draw_any_bits(cell: RandomCell, count: int, /) -> Value:
    if likely(is_within(count - 1, 63)):
        return draw_bits(cell, count)
    if count < 0:
        raise ValueError("a count is negative")
    total: Value = 0
    for shift in range(0, count, 32):
        part: Value = draw_bits(cell, 32 if count - shift > 32 else count - shift)
        total |= part << shift
    return total


@native
def draw_below(cell: RandomCell, limit: int) -> int:
    while (number := draw_bits(cell, bits_needed(limit))) >= limit:
        pass
    return number


@inline
@method_of(RANDOM, name="randrange")
def draw_from_range(cell: RandomCell, /, start: int, stop: Value = None, step: int = 1) -> int:
    first, end = (0, start) if stop is None else (start, int(stop))
    check_range(first, end, step)
    if stop is None and step != 1:
        raise Fallback("`randrange` has a step and no stop")
    if not (count := steps_in(first, end, step)):
        raise ValueError("a draw is from an empty range")
    return first + step * draw_below(cell, count)


@inline
@method_of(RANDOM, name="randint")
def draw_int(cell: RandomCell, /, a: int, b: int) -> int:
    check_range(a, b, 1)
    return draw_from_range(cell, a, b + 1)


@inline
@method_of(RANDOM, name="uniform")
def draw_uniform(cell: RandomCell, /, a: Value, b: Value) -> Value:
    return a + (b - a) * draw_fraction(cell)


@inline
@method_of(RANDOM, name="choice")
def draw_item(cell: RandomCell, /, seq: Value) -> Value:
    if not (count := len(seq)):
        raise IndexError("a draw is from an empty sequence")
    return seq[draw_below(cell, count)]


@native
@method_of(RANDOM, name="shuffle")
def draw_order(cell: RandomCell, /, x: Value) -> None:
    for at in range(len(x) - 1, 0, -1):
        other = draw_below(cell, at + 1)
        x[at], x[other] = x[other], x[at]


@native
@method_of(RANDOM, name="sample")
def draw_sample(cell: RandomCell, /, population: Value, k: int) -> Value:
    """From a small population the chosen are taken out. From a large one, a repeat is drawn again."""
    if not (has_tag_between(population, TEXT, DEQUE) or tag_of(population) == RANGE):
        raise Fallback("`sample` is not supported with {}", population)
    if not 0 <= k <= (count := len(population)):
        raise ValueError("a sample is larger than its population")
    chosen = new_list(k)
    if count <= 21 + (1 << (bits_needed(3 * k - 1) + 1 & ~1) if k > 5 else 0):
        rest = ListCell(list(population)).items
        for last in range(count - 1, count - 1 - k, -1):
            push(chosen, rest[at := draw_below(cell, last + 1)])
            rest[at] = rest[last]
        return chosen
    seen = new_list(k)
    while len(chosen) < k:
        if (at := draw_below(cell, count)) not in seen:
            push(seen, at)
            push(chosen, population[at])
    return chosen


@native
@method_of(RANDOM, name="choices")
def draw_items(
    cell: RandomCell, /, population: Value, weights: Value = None, *, cum_weights: Value = None, k: int = 1
) -> Value:
    count = len(population)
    if weights is None and cum_weights is None:
        return [population[int(draw_fraction(cell) * float(count))] for _ in range(k)]
    if weights is not None:
        if cum_weights is not None:
            raise Fallback("`choices` is given two kinds of weights")
        cum_weights = new_list(count)
        for weight in weights:
            push(cum_weights, cum_weights[-1] + weight if cum_weights else weight)
    if len(cum_weights) != count:
        raise ValueError("`choices` is given another number of weights")
    total = cum_weights[-1] + 0.0
    if not is_finite(float(total)) or total <= 0.0:
        raise ValueError("the weights of `choices` have no positive sum")
    return [population[bisection_right(cum_weights, draw_fraction(cell) * total, 0, count - 1)] for _ in range(k)]


@native
@method_of(RANDOM, name="gauss")
def draw_gauss(cell: RandomCell, /, mu: Value = 0.0, sigma: Value = 1.0) -> Value:
    """By the method of Box and Muller."""
    normal, cell.spare, cell.is_used = cell.spare, None, 1
    if normal is None:
        angle = draw_fraction(cell) * 6.283185307179586
        radius = square_root(-2.0 * c_log(1.0 - draw_fraction(cell)))
        normal, cell.spare = c_cos(angle) * radius, c_sin(angle) * radius
    return mu + normal * sigma


@native
@method_of(RANDOM, name="normalvariate")
def draw_normal(cell: RandomCell, /, mu: Value = 0.0, sigma: Value = 1.0) -> Value:
    """By the ratio of uniforms of Kinderman and Monahan."""
    while True:
        across, up = draw_fraction(cell) - 0.5, 1.0 - draw_fraction(cell)
        normal = PyFloat(python(vars(random)["NV_MAGICCONST"])).number * across / up
        if normal * normal / 4.0 <= -c_log(up):
            return mu + normal * sigma


@inline
@method_of(RANDOM, name="lognormvariate")
def draw_lognormal(cell: RandomCell, /, mu: Value, sigma: Value) -> float:
    return math_exp(draw_normal(cell, mu, sigma))


@inline
@method_of(RANDOM, name="expovariate")
def draw_exponential(cell: RandomCell, /, lambd: Value) -> Value:
    return -c_log(1.0 - draw_fraction(cell)) / lambd


def drawn_in_python(state: Any, name: str, arguments: Any) -> Any:
    generator = random.Random(0)
    generator.setstate(state)
    return getattr(generator, name)(*arguments), generator.getstate()


@native
def draw_through_python(generator: Value, name: Value, arguments: Value) -> Value:
    """It takes some 40 µs."""
    if tag_of(generator) != RANDOM:
        raise Fallback("a random generator has attributes of its own")
    size, cell = LENDING.pool.size, RandomCell(generator)
    given = lend((random_state_in(cell), name, arguments), False)
    answer = pooled(PyObject_Call(python(drawn_in_python), given, Py(0)))
    load_random_state(cell, item_in(answer, 1))
    found, cell.is_used = adopt(item_in(answer, 0)), 1
    drain_to(size)
    return found


@inline
@method_of(RANDOM, name="seed")
def draw_from_seed(cell: RandomCell, /, a: Value) -> None:
    if a is None:
        raise Fallback("a generator is seeded by the clock")
    draw_through_python(value_of(RANDOM, cell), "seed", (a,))


@native
@replaces("random.Random")
def new_random(x: Value) -> Value:
    cell = RandomCell(allocate(size_of(RandomCell)))
    cell.spare = None
    draw_from_seed(cell, x)
    return value_of(RANDOM, cell)
