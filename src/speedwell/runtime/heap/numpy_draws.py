"""NumPy's `Generator` and `RandomState`. A kernel draws from the object itself, once it has saved its bytes."""

from typing import Annotated

import numpy as np

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    TEXT,
    Bytes,
    Struct,
    Value,
    Words,
    assembly,
    bits_of,
    bits_of_float,
    cold,
    float_in,
    has_method,
    inline,
    int32,
    is_within,
    likely,
    method_of,
    move_bytes,
    native,
    outlined,
    python,
    replaces,
    size_of,
    tag_of,
)
from .array_functions import array_of_zeros
from .array_objects import ask_numpy, let_numpy_change
from .arrays import (
    ArrayCell,
    as_array_if_simple,
    as_pythons,
    counterpart,
    element_at,
    is_any_number,
    is_line,
    kind_in,
    save_bytes,
    set_element_at,
)
from .cells import (
    ARRAY,
    LIST,
    NUMPY_FLOAT,
    NUMPY_GENERATOR,
    NUMPY_INT,
    RANDOM_STATE,
    RANGE,
    Cell,
    Py,
    TupleCell,
    has_tag_between,
    is_absent,
    is_of_users_class,
    is_tuple,
    real_in,
    row_of,
    value_of,
)
from .indexing import is_array_index
from .lending import (
    LENDING,
    call_method_named,
    drain_to,
    lend,
    new_reference,
    other_method,
    python_result,
)
from .lists import is_row
from .maths import c_log
from .memory import add_owner, allocate
from .numbers import is_finite, magnitude, square_root
from .numpy_api import entry_points, places_of_state
from .taking import empty_cell_for

DRAWING_METHODS = """ beta binomial chisquare choice dirichlet exponential gamma geometric gumbel hypergeometric
integers laplace logistic lognormal multinomial multivariate_normal negative_binomial normal pareto permutation permuted
poisson power rand randint randn random random_sample rayleigh standard_cauchy standard_exponential standard_gamma
standard_normal standard_t triangular uniform vonmises wald weibull zipf """.replace("\n", " ")
UNIFORM_LAW, NORMAL_LAW, EXPONENTIAL_LAW = range(3)
IS_LONG_WIDE = np.dtype(np.long).itemsize == 8
"""A `RandomState` gives C's longs."""


class BitSource(Struct):
    """NumPy's `bitgen_t`."""

    state: int
    next_words: Annotated[Words, 2]
    next_fraction: int


class SpareNormal(Struct):
    is_there: int32
    number: float


class DrawsCell(Cell):
    source: BitSource
    bits: Bytes
    bits_length: int
    spare: SpareNormal
    """Null for a `Generator`."""
    is_saved: int


@assembly("inttoptr i64 $0 to ptr", "call double $a(i64 $1) nounwind")
def call_for_fraction(code: int, state: int) -> float: ...


@assembly("inttoptr i64 $0 to ptr", "call double $a(ptr $1, double $2, double $3) nounwind")
def call_for_real(code: int, source: BitSource, first: float, second: float) -> float: ...


@assembly("inttoptr i64 $0 to ptr", "call i64 $a(ptr $1, i64 $2, i64 $3, i64 0, i64 0) nounwind")
def call_for_int(code: int, source: BitSource, first: int, second: int) -> int: ...


@outlined
def draws_cell_over(thing: Py) -> Value:
    """`ABSENT` if its bits come from elsewhere."""
    if (places := python_result(python(places_of_state), thing)) == python(None):
        return ABSENT
    made = DrawsCell(allocate(size_of(DrawsCell), False))
    move_bytes(Words(made) + 1, Words(places) + 4, 32)
    return value_of(RANDOM_STATE if made.spare else NUMPY_GENERATOR, made)


@native
def draws_cell_for(thing: Py) -> Value:
    is_generator = thing.type == python(np.random.Generator) or thing.type == python(np.random.RandomState)
    return made if is_generator and not is_absent(made := draws_cell_over(thing)) else empty_cell_for(thing)


@native
def seeded_generator(maker: Py, seed: Value) -> Value:
    if not is_array_index(seed):
        raise Fallback("a generator is seeded with {}", seed)
    size = LENDING.pool.size
    made = draws_cell_over(thing := python_result(maker, lend(seed, False)))
    if is_absent(made):
        raise Fallback("this NumPy's `RandomState` draws other numbers")
    add_owner(made)
    Cell(made).origin, DrawsCell(made).is_saved = new_reference(thing), 1
    drain_to(size)
    return made


@inline
@replaces("numpy.default_rng")
def numpy_default_rng(seed: Value) -> Value:
    return seeded_generator(python(np.random.default_rng), seed)


@inline
@replaces("numpy.RandomState")
def numpy_random_state(seed: Value) -> Value:
    return seeded_generator(python(np.random.RandomState), seed)


@inline
def source_to_draw_from(cell: DrawsCell) -> BitSource:
    if not likely(cell.is_saved != 0):
        save_generator(cell)
    return cell.source


@outlined
def save_generator(cell: DrawsCell) -> None:
    save_bytes(cell.bits, cell.bits_length)
    if cell.spare:
        save_bytes(Bytes(cell.spare), size_of(SpareNormal))
    cell.is_saved = 1


@native
def draws_lend(value: Value, is_to_show: bool) -> Py:
    if not has_tag_between(value, NUMPY_GENERATOR, RANDOM_STATE):
        return lend(value, is_to_show)
    source_to_draw_from(value)
    return Cell(value).origin


@cold
def draws_method(owner: Value, name: Value, arguments: Value, keywords: Value) -> Value:
    if has_tag_between(owner, NUMPY_GENERATOR, RANDOM_STATE) and " " + name + " " in DRAWING_METHODS:
        return let_numpy_change(python(call_method_named), (owner, name, *arguments), keywords)
    return other_method(owner, name, arguments, keywords)


@inline
def next_numpy_fraction(cell: DrawsCell) -> float:
    source = source_to_draw_from(cell)
    return call_for_fraction(source.next_fraction, source.state)


@native
def next_polar_normal(cell: DrawsCell) -> float:
    """By the method of Marsaglia and Bray, in which a point gives two."""
    spare = cell.spare
    while not spare.is_there:
        x, y = 2.0 * next_numpy_fraction(cell) - 1.0, 2.0 * next_numpy_fraction(cell) - 1.0
        if 0.0 < (square := x * x + y * y) < 1.0:
            stretch = square_root(-2.0 * c_log(square) / square)
            spare.is_there, spare.number = 1, stretch * x
            return stretch * y
    number, spare.is_there, spare.number = spare.number, 0, 0.0
    return number


@inline
def next_real(cell: DrawsCell, law: int, start: float, scale: float) -> float:
    source, points = source_to_draw_from(cell), entry_points()
    if law == UNIFORM_LAW:
        return call_for_real(points.uniform, source, start, scale)
    if law == NORMAL_LAW:
        return (
            start + scale * next_polar_normal(cell)
            if cell.spare
            else call_for_real(points.normal, source, start, scale)
        )
    if cell.spare:
        return scale * -c_log(1.0 - next_numpy_fraction(cell))
    return call_for_real(points.exponential, source, scale, 0.0)


@native
def real_draws(cell: DrawsCell, law: int, first: Value, second: Value, size: Value) -> Value:
    """`ABSENT` unless it is an everyday case."""
    if not is_any_number(first) or not is_any_number(second):
        return ABSENT
    start, scale = real_in(as_pythons(first)), real_in(as_pythons(second))
    scale = scale - start if law == UNIFORM_LAW else scale
    if not is_finite(start + scale) or bits_of_float(scale) < 0:
        return ABSENT
    if size is None:
        return next_real(cell, law, start, scale)
    made = array_of_zeros(size, NUMPY_FLOAT)
    for at in range(0 if is_absent(made) else ArrayCell(made).size):
        set_element_at(made, at, next_real(cell, law, start, scale))
    return made


@inline
def drawn_or_asked(found: Value, arguments: Value) -> Value:
    return ask_numpy(python(call_method_named), arguments) if is_absent(found) else found


@inline
@method_of(NUMPY_GENERATOR, RANDOM_STATE, name="random")
def numpy_draw_fraction(owner: Value, /, size: Value = None) -> Value:
    if size is None:
        return next_numpy_fraction(owner)
    return drawn_or_asked(real_draws(owner, UNIFORM_LAW, 0.0, 1.0, size), (owner, "random", size))


@inline
@method_of(RANDOM_STATE, name="rand")
def numpy_draw_rand(owner: Value, /, *shape: Value) -> Value:
    return numpy_draw_fraction(owner, shape if TupleCell(shape).length else None)


@native
@method_of(NUMPY_GENERATOR, RANDOM_STATE, name="uniform")
def numpy_draw_uniform(owner: Value, /, low: Value = 0.0, high: Value = 1.0, size: Value = None) -> Value:
    return drawn_or_asked(real_draws(owner, UNIFORM_LAW, low, high, size), (owner, "uniform", low, high, size))


@native
@method_of(NUMPY_GENERATOR, RANDOM_STATE, name="normal")
def numpy_draw_normal(owner: Value, /, loc: Value = 0.0, scale: Value = 1.0, size: Value = None) -> Value:
    return drawn_or_asked(real_draws(owner, NORMAL_LAW, loc, scale, size), (owner, "normal", loc, scale, size))


@native
@method_of(NUMPY_GENERATOR, RANDOM_STATE, name="standard_normal")
def numpy_draw_standard_normal(owner: Value, /, size: Value = None) -> Value:
    """To add a negative zero changes no number."""
    return drawn_or_asked(real_draws(owner, NORMAL_LAW, -0.0, 1.0, size), (owner, "standard_normal", size))


@inline
@method_of(RANDOM_STATE, name="randn")
def numpy_draw_randn(owner: Value, /, *shape: Value) -> Value:
    return numpy_draw_standard_normal(owner, shape if TupleCell(shape).length else None)


@native
@method_of(NUMPY_GENERATOR, RANDOM_STATE, name="exponential")
def numpy_draw_exponential(owner: Value, /, scale: Value = 1.0, size: Value = None) -> Value:
    return drawn_or_asked(real_draws(owner, EXPONENTIAL_LAW, 0.0, scale, size), (owner, "exponential", scale, size))


@inline
def next_masked(cell: DrawsCell, largest: int) -> int:
    return call_for_int(entry_points().interval, source_to_draw_from(cell), largest, 0)


@inline
def next_below(cell: DrawsCell, limit: int) -> int:
    if cell.spare:
        return next_masked(cell, limit - 1)
    return call_for_int(entry_points().bounded, source_to_draw_from(cell), 0, limit - 1)


@native
def whole_draws(cell: DrawsCell, low: Value, high: Value, size: Value) -> Value:
    """`ABSENT` unless it is an everyday case."""
    low, high = (0, low) if high is None else (low, high)
    first, count = bits_of(low), bits_of(high) - bits_of(low)
    if not is_array_index(low) or not is_array_index(high) or not is_within(first + (1 << 29) | count - 1, 1 << 30):
        return ABSENT
    if size is None:
        return first + next_below(cell, count)
    made = array_of_zeros(size, NUMPY_INT if IS_LONG_WIDE or not cell.spare else 0)
    for at in range(0 if is_absent(made) else ArrayCell(made).size):
        set_element_at(made, at, first + next_below(cell, count))
    return made


@native
@method_of(RANDOM_STATE, name="randint")
def numpy_draw_randint(owner: Value, /, low: Value, high: Value = None, size: Value = None) -> Value:
    return drawn_or_asked(whole_draws(owner, low, high, size), (owner, "randint", low, high, size))


@native
@method_of(NUMPY_GENERATOR, name="integers")
def numpy_draw_integers(owner: Value, /, low: Value, high: Value = None, size: Value = None) -> Value:
    found = whole_draws(owner, low, high, size)
    return counterpart(found) if is_array_index(found) else drawn_or_asked(found, (owner, "integers", low, high, size))


@native
def position_by_chances(cell: DrawsCell, chances: Value, count: int) -> int:
    """-1, and no draw, unless NumPy is sure to accept them."""
    line = as_array_if_simple(chances)
    if not is_line(line) or kind_in(line) != NUMPY_FLOAT or ArrayCell(line).rank != 1 or ArrayCell(line).size != count:
        return -1
    total = 0.0
    for at in range(count):
        total += float_in(element_at(line, at)) if float_in(element_at(line, at)) >= 0.0 else 2.0
    if not magnitude(total - 1.0) < 1e-8:
        return -1
    fraction, so_far = next_numpy_fraction(cell), 0.0
    for at in range(count):
        so_far += float_in(element_at(line, at))
        if so_far / total > fraction:
            break
    return at


@native
def options_in(population: Value) -> Value:
    """What NumPy's array of it would give item by item, though a string is still Python's. Or else None."""
    options = as_array_if_simple(list(population) if tag_of(population) == RANGE else population)
    if not is_row(options):
        return options if tag_of(options) == ARRAY and ArrayCell(options).rank == 1 else None
    items, count = row_of(options)
    for at in range(count):
        is_object = (
            is_of_users_class(items[at]) and not is_tuple(items[at]) and not has_method(items[at], "__getitem__")
        )
        if not (tag_of(items[at]) == TEXT if tag_of(items[0]) == TEXT else is_object):
            return None
    return options


@native
@method_of(NUMPY_GENERATOR, RANDOM_STATE, name="choice")
def numpy_draw_choice(owner: Value, /, a: Value, size: Value = None, replace: Value = True, p: Value = None) -> Value:
    options = options_in(a)
    count = bits_of(a) if is_array_index(a) else 0 if options is None else len(options)
    if size is None and replace is True and is_within(count - 1, 1 << 30):
        if (at := next_below(owner, count) if p is None else position_by_chances(owner, p, count)) >= 0:
            found = at if options is None else options[at]
            return ask_numpy(python(as_numpy_text), (found,)) if tag_of(found) == TEXT else found
    return ask_numpy(python(call_method_named), (owner, "choice", a, size, replace, p))


def as_numpy_text(text: str) -> object:
    return np.array([text])[0]


@native
@method_of(NUMPY_GENERATOR, RANDOM_STATE, name="shuffle")
def numpy_draw_order(owner: Value, /, x: Value) -> None:
    if tag_of(x) == ARRAY:
        let_numpy_change(python(call_method_named), (owner, "shuffle", x))
    elif tag_of(x) != LIST:
        raise Fallback("`shuffle` is not supported with {}", x)
    for at in range(len(x) - 1 if tag_of(x) == LIST else 0, 0, -1):
        other = next_masked(owner, at)
        x[at], x[other] = x[other], x[at]


@native
@method_of(RANDOM_STATE, name="seed")
def numpy_draw_from_seed(owner: Value, /, seed: Value) -> None:
    if not is_array_index(seed):
        raise Fallback("a generator is seeded with {}", seed)
    ask_numpy(python(call_method_named), (owner, "seed", seed))


DRAW_EXTENSIONS = {empty_cell_for: draws_cell_for, lend: draws_lend, other_method: draws_method}
