"""Random generators, and NumPy's distributions, with the very stream that the original draws."""

import inspect
import math
import operator
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Builtin, Library, Support, X, Y
from speedwell.compiler.ir.nodes import Call, Expr, Load, Store, Var
from speedwell.compiler.ir.types import FLOAT, INT, Array, Scalar
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import Index, Shape, allocate, broadcast, broadcast_shape, operand, shape_of
from speedwell.compiler.ops.core.elementwise import everywhere
from speedwell.compiler.ops.core.ufuncs import converted
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.loops import each
from speedwell.compiler.stage.outside import ADOPTERS, adopt, library_attribute
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import apply, attempt, rule, rules_for
from speedwell.compiler.stage.values import (
    NONE,
    Kind,
    Method,
    NdArray,
    Number,
    Outside,
    Range,
    Static,
    Tuple,
    Value,
    as_number,
    number,
)
from speedwell.runtime.kernels.distributions import SMALL_MEAN, needs_shared_binomials
from speedwell.runtime.kernels.random_bits import HAS_SPARE, SPARE

_STATE = Array(INT, 1)


@dataclass(frozen=True)
class RandomSource(Value):
    """A random generator, as the array that holds its state."""

    state: Var

    def describe(self) -> str:
        return "a random generator"


class PythonRandom(RandomSource):
    pass


class LegacyRandom(RandomSource):
    pass


class ModernRandom(RandomSource):
    pass


NUMPY_SOURCES = (LegacyRandom, ModernRandom)
_CLASSES: dict[type, type[RandomSource]] = {
    random.Random: PythonRandom,
    np.random.RandomState: LegacyRandom,
    np.random.Generator: ModernRandom,
}
_KNOWN_ANSWERS: dict[type[RandomSource], str] = {
    PythonRandom: "needs_known_python_draws()",
    LegacyRandom: "needs_known_legacy_choices()",
    ModernRandom: "needs_known_generator_choices()",
}


@dataclass
class Generators:
    """Those that the region draws from, by the prologue's names for them."""

    by_name: dict[str, RandomSource] = field(default_factory=dict)


def _guard_use(s: Builder) -> None:
    if s.jitted:
        s.refuse("@njit code draws from Numba's own random generator")
    s.prologue.run("needs_bit_generators()")


def _source_of(s: Builder, generator: Outside) -> RandomSource:
    """Copies the state in before the region, and back after it."""
    family, name = _CLASSES[generator.cls], generator.name
    _guard_use(s)
    known = s.notes(Generators).by_name
    if name not in known:
        if family is PythonRandom:
            s.prologue.require(f"list(vars({name})) == ['gauss_next']", f"a method of `{name}` was replaced")
            library_attribute(s, "random", "Random.random")
        if known:
            holders = ", ".join(f"bit_source_of({each})" for each in (*known, name))
            s.prologue.require(f"all_distinct({holders})", "two random generators share their state")
        state = s.prologue.input(f"mirrored_state_of({name})", f"{name}_state", _STATE, private=True)

        def commit(results: Results) -> None:
            results.commits.append(f"commit_mirrored_state({name}, {state.name})")

        s.finishers.append(commit)
        known[name] = family(state)
    return known[name]


@rule(getattr, on=Outside)
def _method(s: Builder, owner: Outside, key: Static) -> Value | None:
    if owner.cls is random.Random and hasattr(random.Random, key.value):
        if not isinstance(library_attribute(s, "random", f"Random.{key.value}"), Static):
            s.refuse(f"`random.Random.{key.value}` was replaced")
    return Method(_source_of(s, owner), key.value) if owner.cls in _CLASSES else None


def _adopt_method(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    """As in `draw = rng.random`."""
    if not inspect.isroutine(sample) or type(getattr(sample, "__self__", None)) not in _CLASSES:
        return None
    s.prologue.require(f"{name} == {name}.__self__.{sample.__name__}", f"`{label}` has changed")
    return apply(s, getattr, adopt(s, f"{name}.__self__", f"{label}_generator"), Static(sample.__name__))


ADOPTERS.append(_adopt_method)


def _on_shared_generator(module: str, name: str, s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
    """`np.random.rand` and `random.random` are methods of one hidden generator each."""
    generator = adopt(s, f"{module}.{name}.__self__", f"{module}_generator")
    assert isinstance(generator, Outside)
    return attempt(s, f".{name}()", _source_of(s, generator), *args, **keywords) if rules_for(f".{name}()") else None


for _module, _spelling in ((random, "random"), (np.random, "np.random")):
    for _name in _module.__all__:
        if getattr(getattr(_module, _name), "__self__", None) is _module.random.__self__:
            rule(getattr(_module, _name))(partial(_on_shared_generator, _spelling, _name))


def _on_numpys_own(method: str, s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
    """For the functions that call a method of the hidden generator, without being one."""
    generator = adopt(s, "np.random.random.__self__", "np.random_generator")
    assert isinstance(generator, Outside)
    return attempt(s, f".{method}()", _source_of(s, generator), *args, **keywords)


rule(np.random.ranf, np.random.sample)(partial(_on_numpys_own, "random_sample"))
rule(np.random.seed)(partial(_on_numpys_own, "seed"))


def _new_generator(family: type[RandomSource], maker: Library, s: Builder, seed: Value) -> Value:
    """Seeding is rare and intricate, so it stays in Python."""
    _guard_use(s)
    state = Support("random_state_of")(maker(Builtin("int")(X)))
    return family(s.bind(Call(state, (index_of(s, seed, "a seed"),), "library", of=_STATE)))


_LEGACY_MAKER, _PYTHON_MAKER = Library("numpy.random", "RandomState"), Library("random", "Random")
rule(np.random.default_rng)(partial(_new_generator, ModernRandom, Library("numpy.random", "default_rng")))
rule(np.random.RandomState)(partial(_new_generator, LegacyRandom, _LEGACY_MAKER))
rule(random.Random)(partial(_new_generator, PythonRandom, _PYTHON_MAKER))


@rule(".seed()", on=(LegacyRandom, PythonRandom))
def _seed(s: Builder, source: RandomSource, seed: Value) -> Value:
    maker = _PYTHON_MAKER if isinstance(source, PythonRandom) else _LEGACY_MAKER
    arguments = source.state, index_of(s, seed, "a seed")
    formula = Support("moved_to")(Library("numpy", "copy")(X), maker(Builtin("int")(Y)))
    moved = s.bind(Call(formula, arguments, "library", of=_STATE))
    # A library call counts as pure. These stores are what keeps it between the draws around it.
    for at in (HAS_SPARE, SPARE):
        s.emit(Store(source.state, (make.const(at),), Load(moved, (make.const(at),))))
    return NONE


def as_published(s: Builder, source: RandomSource) -> None:
    """Guards the shuffles and choices of NumPy's generators, and every draw of Python's."""
    s.prologue.run(_KNOWN_ANSWERS[type(source)])


@dataclass(frozen=True)
class Sampler:
    """A function of the runtime, which gets a state and then the parameters."""

    function: str
    exported: str = ""
    """A C function of NumPy's, whose address it gets before those."""


def draw(s: Builder, source: RandomSource, sampler: Sampler, of: Scalar, *parameters: Expr) -> Var:
    _guard_use(s)
    args: tuple[Expr, ...] = (source.state, *parameters)
    if sampler.exported:
        args = (s.prologue.input(f"numpy_function({sampler.exported!r})", sampler.exported, INT), *args)
    return s.bind(make.call(sampler.function, *args, kind="effect", fails=False, of=of))


def each_index(s: Builder, shape: Shape, body: Callable[[Index], object], order: tuple[int, ...] | None = None) -> None:
    """A nest of loops whose trips keep their order. `order` lists the axes from the outermost."""
    site, axes = s.site, order or tuple(range(len(shape)))

    def nest(chosen: dict[int, Expr]) -> None:
        s.site = (site, "axis", len(chosen))
        if len(chosen) == len(shape):
            body(tuple(chosen[axis] for axis in range(len(shape))))
            return
        axis = axes[len(chosen)]
        each(s, Range(make.ZERO, shape[axis], 1), lambda at: nest(chosen | {axis: index_of(s, at)}))

    nest({})
    s.site = site


@dataclass(frozen=True)
class Domain:
    """The values of a parameter for which NumPy neither raises nor takes a special path."""

    low: float = -math.inf
    high: float = math.inf
    of: Scalar = FLOAT

    def holds(self, value: Expr) -> Expr:
        if (self.low, self.high) == (-math.inf, math.inf):
            return make.TRUE
        low, high = make.const(self.low, self.of), make.const(self.high, self.of)
        inside = [make.at_most(low, value), make.at_most(value, high)]
        # NumPy takes -0.0 for negative.
        unsigned = [make.negate(make.apply("signbit", value))] if self.of == FLOAT and self.low == 0 else []
        return make.every(inside + unsigned)


@dataclass(frozen=True)
class Distribution:
    """A method, and how it is drawn for a `RandomState` and for a `Generator`, where each has it."""

    method: str
    legacy: Sampler | None
    modern: Sampler | None
    parameters: Mapping[str, Domain] = field(default_factory=dict)
    trials: tuple[tuple[float, ...], ...] = ((),)
    """Parameters that between them reach each way of drawing."""
    defaults: Mapping[str, float] = field(default_factory=dict)
    of: Scalar = FLOAT
    consistent: Callable[..., Expr] = lambda *parameters: make.TRUE

    def sampler(self, s: Builder, source: RandomSource) -> Sampler:
        """With a guard that it gives what the installed NumPy's method gives."""
        family, found = ("RandomState", self.legacy) if isinstance(source, LegacyRandom) else ("Generator", self.modern)
        assert found
        s.prologue.run(f"needs_same_draws{(f'{family}.{self.method}', found.function, found.exported, *self.trials)}")
        return found


def _real(name: str) -> Sampler:
    return Sampler("numpy_real", f"random_{name}")


def _count(name: str) -> Sampler:
    return Sampler("numpy_count", f"random_{name}")


def _is_triangle(left: Expr, mode: Expr, right: Expr) -> Expr:
    return make.every([make.at_most(left, mode), make.at_most(mode, right), make.below(left, right)])


_ANY, _FINITE, _SCALE, _POSITIVE = Domain(), Domain(-1e300, 1e300), Domain(0), Domain(1e-300)
_CHANCE, _SHAPE, _WHOLE = Domain(0, 1), Domain(0, 1e300), Domain(-(2**62) + 1, 2**62 - 1, INT)
_FREEDOM = {"df": Domain(1e-300, 1e300)}, ((0.7,), (5.0,))
_PLACED = {"loc": _ANY, "scale": _SCALE}, ((0.3, 1.7),), {"loc": 0.0, "scale": 1.0}
_SPREAD = {"low": _FINITE, "high": _FINITE}, ((0.3, 1.7),), {"low": 0.0, "high": 1.0}
_ENDS = {"low": _WHOLE, "high": _WHOLE}, ((4, 5), (-3, 8), (0, 3 * 2**30), (0, 2**32), (1, 3 * 2**60))
_FRACTION = Sampler("random_fraction")

DISTRIBUTIONS = (
    Distribution("random", _FRACTION, _FRACTION),
    Distribution("random_sample", _FRACTION, None),
    Distribution("uniform", Sampler("legacy_uniform"), None, *_SPREAD),
    Distribution("uniform", None, Sampler("numpy_uniform", "random_uniform"), *_SPREAD, consistent=make.at_most),
    Distribution("standard_normal", Sampler("polar_normal"), _real("standard_normal")),
    Distribution("normal", Sampler("legacy_normal"), _real("normal"), *_PLACED),
    Distribution(
        "lognormal", Sampler("legacy_lognormal"), _real("lognormal"),
        {"mean": Domain(-200, 200), "sigma": Domain(0, 20)}, ((0.3, 1.7),), {"mean": 0.0, "sigma": 1.0},
    ),
    Distribution("standard_exponential", Sampler("inverse_exponential"), _real("standard_exponential")),
    Distribution(
        "exponential", Sampler("legacy_exponential"), _real("exponential"),
        {"scale": _SCALE}, ((1.7,),), {"scale": 1.0},
    ),
    Distribution(
        "standard_gamma", Sampler("legacy_standard_gamma"), _real("standard_gamma"),
        {"shape": _SHAPE}, ((0.0,), (0.4,), (1.0,), (1.2,)),
    ),
    Distribution(
        "gamma", Sampler("legacy_gamma"), _real("gamma"),
        {"shape": _SHAPE, "scale": _SCALE}, ((0.0, 1.0), (0.4, 1.7), (1.0, 0.3), (1.2, 1.7)), {"scale": 1.0},
    ),
    Distribution("chisquare", Sampler("legacy_chisquare"), _real("chisquare"), *_FREEDOM),
    Distribution(
        "beta", Sampler("legacy_beta"), _real("beta"),
        dict.fromkeys("ab", Domain(0.06, 1e300)), ((0.3, 1.0), (0.5, 1.7)),
    ),
    Distribution("standard_t", Sampler("legacy_student"), _real("standard_t"), *_FREEDOM),
    Distribution("standard_cauchy", Sampler("legacy_cauchy"), _real("standard_cauchy")),
    Distribution("weibull", Sampler("legacy_weibull"), _real("weibull"), {"a": _POSITIVE}, ((1.7,),)),
    Distribution("laplace", _real("laplace"), _real("laplace"), *_PLACED),
    Distribution("logistic", _real("logistic"), _real("logistic"), *_PLACED),
    Distribution("gumbel", _real("gumbel"), _real("gumbel"), *_PLACED),
    Distribution(
        "rayleigh", Sampler("legacy_rayleigh"), _real("rayleigh"),
        {"scale": _SCALE}, ((1.7,),), {"scale": 1.0},
    ),
    Distribution("pareto", Sampler("legacy_pareto"), _real("pareto"), {"a": Domain(0.1)}, ((1.7,),)),
    Distribution(
        "vonmises", _real("vonmises"), _real("vonmises"),
        {"mu": _FINITE, "kappa": Domain(0, 1e5)}, ((0.3, 0.0), (0.3, 1e-6), (-4.0, 1.7), (0.3, 1e5)),
    ),
    Distribution(
        "negative_binomial", Sampler("legacy_negative_binomial", "random_poisson"), _count("negative_binomial"),
        {"n": Domain(1e-6, 1e6), "p": Domain(1e-6, 1)}, ((0.4, 0.3), (3.0, 0.5), (30.0, 0.1)), of=INT,
    ),
    Distribution(
        "triangular", _real("triangular"), _real("triangular"),
        dict.fromkeys(("left", "mode", "right"), _FINITE), ((0.3, 1.0, 1.7),), consistent=_is_triangle,
    ),
    Distribution(
        "geometric", Sampler("legacy_geometric", "random_geometric"), _count("geometric"),
        {"p": Domain(1e-12, 1)}, ((0.33,), (0.34,), (1.0,)), of=INT,
    ),
    Distribution(
        "poisson", _count("poisson"), _count("poisson"),
        {"lam": Domain(0, 1e15)}, ((0.0,), (9.9,), (10.0,)), {"lam": 1.0}, INT,
    ),
    Distribution(
        "binomial", Sampler("legacy_binomial", "random_binomial"), Sampler("numpy_binomial", "random_binomial"),
        {"n": Domain(0, 2**31, INT), "p": _CHANCE}, ((0, 0.3), (5, 0.0), (9, 0.8), (60, 0.5), (61, 0.5)), of=INT,
    ),
)  # fmt: skip

_RANDINT = Distribution("randint", Sampler("legacy_randint"), None, *_ENDS, {}, INT, make.below)
_INTEGERS = Distribution(
    "integers", None, Sampler("numpy_integers", "random_bounded_uint64"), *_ENDS, {}, INT, make.below
)


def _parameter(s: Builder, value: Value, domain: Domain, among_numbers: bool) -> NdArray | Expr:
    found, reason = operand(s, value), "a parameter of a random draw is out of range"
    if isinstance(found, NdArray):
        if not np.can_cast(found.scalar.name, domain.of.name):
            s.refuse(f"a parameter of a random draw is {found.describe()}")
        s.check(everywhere(s, found, lambda item: domain.holds(make.cast(item, domain.of))), reason)
        return found
    if found.expr.scalar.is_complex:
        s.refuse("a parameter of a random draw is complex")
    if domain.of == INT and found.expr.scalar.is_float and among_numbers:  # NumPy cuts off the fraction.
        s.check(make.at_most(make.const(max(domain.low, 0), FLOAT), make.cast(found.expr, FLOAT)), reason)
        found = number(s.let(converted(found.expr, INT)))
    expr = index_of(s, found, "a count") if domain.of == INT else s.let(make.cast(found.expr, FLOAT))
    s.require(domain.holds(expr), reason)
    return expr


def _guard_large_binomial(s: Builder, n: Expr, p: Expr) -> None:
    """From NumPy 2.5 on, the exported function no longer draws these as a `RandomState` does."""
    if s.ranges.holds(make.at_most(n, int(2 * SMALL_MEAN))):
        return
    if not (problem := needs_shared_binomials.problem()):  # type: ignore[attr-defined]
        s.prologue.run("needs_shared_binomials()")
        return
    rare = make.apply("minimum", p, make.apply("subtract", make.const(1, FLOAT), p))
    s.check(make.at_most(make.apply("multiply", make.cast(n, FLOAT), rare), make.const(SMALL_MEAN, FLOAT)), problem)


def _sample(
    s: Builder, source: RandomSource, law: Distribution, values: list[Value], size: Value, weak: bool = True
) -> Value:
    domains, sampler = law.parameters.values(), law.sampler(s, source)
    among_numbers = all(map(as_number, values))
    given = [_parameter(s, value, domain, among_numbers) for value, domain in zip(values, domains, strict=True)]
    shapes = [each.shape for each in given if isinstance(each, NdArray)]
    shape = shape_of(s, size) if size != NONE else broadcast_shape(s, shapes) if shapes else ()
    if (size != NONE and not shape) or any(len(each) > len(shape) for each in shapes):
        s.refuse("the size of a random draw has too few axes")
    for extent in shape:
        s.require(make.at_most(0, extent), "an extent is negative")
    spread = [broadcast(s, each, shape) if isinstance(each, NdArray) else each for each in given]

    def checked(at: Index) -> list[Expr]:
        parts = zip(spread, domains, strict=True)
        args = [s.let(make.cast(each.at(at), to.of)) if isinstance(each, NdArray) else each for each, to in parts]
        s.require(law.consistent(*args), "the parameters of a random draw are in the wrong order")
        if sampler.function == "legacy_binomial":
            _guard_large_binomial(s, *args)
        return args

    # Single numbers are checked even if nothing is drawn.
    same = None if shapes else checked(())
    if not shape:
        return number(draw(s, source, sampler, law.of, *same or ()), Kind(law.of, weak))
    made = allocate(s, shape, law.of)

    def one(at: Index) -> None:
        s.emit(Store(made.base, at, draw(s, source, sampler, law.of, *checked(at) if same is None else same)))

    each_index(s, shape, one)
    return made


def _distribution(law: Distribution, s: Builder, source: RandomSource, /, *args: Value, **named: Value) -> Value | None:
    names = [*law.parameters, "size"]
    given = dict(zip(names, args, strict=False))
    if len(args) > len(names) or set(named) - set(names[len(args) :]):
        return None
    given = {name: Static(value) for name, value in law.defaults.items()} | given | named
    if not set(law.parameters) <= set(given):
        return None
    return _sample(s, source, law, [given[name] for name in law.parameters], given.get("size", NONE))


for _law in DISTRIBUTIONS:
    _families = (LegacyRandom,) * bool(_law.legacy) + (ModernRandom,) * bool(_law.modern)
    rule(f".{_law.method}()", on=_families)(partial(_distribution, _law))


def _with_extents(method: str, s: Builder, source: RandomSource, /, *extents: Value) -> Value:
    return apply(s, method, source, Tuple(extents) if extents else NONE)


rule(".rand()", on=LegacyRandom)(partial(_with_extents, ".random()"))
rule(".randn()", on=LegacyRandom)(partial(_with_extents, ".standard_normal()"))


def _integers(law: Distribution, s: Builder, source: RandomSource, ends: tuple[Value, Value], size: Value) -> Value:
    found = _sample(s, source, law, list(ends), size, weak=law is _RANDINT)
    if not isinstance(found, NdArray):
        low, high, drawn = (index_of(s, apply(s, int, value)) for value in (*ends, found))
        s.ranges.learn(make.every([make.at_most(low, drawn), make.below(drawn, high)]))
    return found


def _is_default_dtype(s: Builder, dtype: Value | None) -> bool:
    return dtype is None or np.dtype(s.static(dtype, "a dtype")) == np.int64


@rule(".randint()", on=LegacyRandom)
def _legacy_integers(
    s: Builder, source: RandomSource, low: Value, high: Value = NONE, size: Value = NONE, dtype: Value | None = None
) -> Value | None:
    is_typed_scalar = dtype not in (None, Static(int)) and size == NONE
    if not _is_default_dtype(s, dtype) or is_typed_scalar or np.dtype("long") != np.int64:
        return None
    return _integers(_RANDINT, s, source, (Static(0), low) if high == NONE else (low, high), size)


@rule("._multinomial_share()", on=NUMPY_SOURCES)
def _multinomial_share(s: Builder, source: RandomSource, n: Value, p: Number) -> Value:
    """Both families draw these with the exported function, which takes a chance that rounding has put past 1."""
    count, chance = index_of(s, n), s.let(p.expr)
    s.prologue.run(f"needs_known_multinomials({isinstance(source, LegacyRandom)})")
    if isinstance(source, LegacyRandom):
        _guard_large_binomial(s, count, chance)
    return number(draw(s, source, Sampler("numpy_binomial", "random_binomial"), INT, count, chance))


@rule(".integers()", on=ModernRandom)
def _modern_integers(
    s: Builder,
    source: RandomSource,
    low: Value,
    high: Value = NONE,
    size: Value = NONE,
    dtype: Value | None = None,
    endpoint: Value | None = None,
) -> Value | None:
    if not _is_default_dtype(s, dtype) or (dtype and size == NONE):
        return None
    low, high = (Static(0), low) if high == NONE else (low, high)
    if endpoint and s.static(endpoint, "endpoint"):
        high = apply(s, operator.add, number(index_of(s, high), Kind(INT, weak=True)), Static(1))
    return _integers(_INTEGERS, s, source, (low, high), size)
