"""What a Python value is while a region is being staged. All are immutable: what changes lives in `Builder.state`."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, cast

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus, times
from speedwell.compiler.ir.nodes import Dim, Expr, Load, Stride, Var
from speedwell.compiler.ir.types import BOOL, COMPLEX, FLOAT, INT, SCALAR_NAMES, Array, Scalar, Type

Staging = Any
"""The `Builder`, or the `Results`. Both hold values, so only subclasses further up can name them."""

Site = Hashable
"""A place in the source, with the chain of calls that led there."""

Demand = tuple[str, Site]
"""A choice that staging has to make differently, such as unrolling a loop. Staging starts over with it."""

TO_THE_BIT: Demand = ("round", "as NumPy does, by calling it")


class Value:
    def describe(self) -> str:
        return "an object"

    def kept(self, s: Staging) -> "Value":
        """The value to put in a variable or a container."""
        return self

    def ready(self, s: Staging) -> "Value":
        """The value to hand to an operation."""
        return self.kept(s)

    def collected(self, s: Staging) -> "Value":
        """The value to put in a list that grows, which holds no more of an item than its leaves."""
        return self.kept(s)

    def handed_back(self, results: Staging, label: str) -> str | None:
        """Python that makes the real object, for a value that `stage.results` does not know."""
        return None

    def form(self) -> "Form | None":
        """How a value that `stage.forms` does not know passes through a join. None if it cannot."""
        return None


class Form:
    """What the values that meet at a join have in common. See `stage.forms`."""

    def types(self) -> list[Type]:
        raise NotImplementedError

    def leaves(self, s: Staging, value: Any) -> list[Expr]:
        """Takes apart a value that this form covers."""
        raise NotImplementedError

    def value(self, leaves: Iterator[Expr]) -> Value:
        raise NotImplementedError

    def source(self, leaves: Iterator[str]) -> str | None:
        """Python that makes the real object from the leaves as a kernel returns them."""
        return None

    def revive(self, s: Staging) -> None:
        """An earlier attempt noted this form, and this one may not have met the objects that it names yet."""

    def union(self, s: Staging, other: "Form") -> "Form | None":
        """The form that covers both. Neither is a `Same`."""
        return None


@dataclass(frozen=True, eq=False)
class Static(Value):
    """An immutable object that is known now: a literal, a library function, or an input under a guard."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or type(self.value) is not type(other.value):
            return False
        by_spelling = isinstance(self.value, int | float | complex | str | np.generic | np.dtype)
        return repr(self.value) == repr(other.value) if by_spelling else self.value is other.value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def describe(self) -> str:
        name = getattr(self.value, "__name__", None)
        return f"`{name}`" if name else "None" if self.value is None else one(type(self.value).__name__)


NONE = Static(None)
UNSET = Static(object())
"""What a variable holds before the region assigns it."""


@dataclass(frozen=True)
class Kind:
    """The class of a number. A weak one is Python's own, and gives way to a NumPy operand's precision."""

    scalar: Scalar
    weak: bool = False
    zero_dimensional: bool = False
    """An array of rank 0, which computes as a NumPy scalar does."""
    borrowed: bool = False
    """Such an array of the user's. A kernel has only its value, so it cannot make that object again."""

    @property
    def code(self) -> int:
        """What `runtime.kernels.results.retyped` knows it by."""
        return int(self.scalar.dtype.num) * 4 + self.weak + 2 * self.zero_dimensional + self.borrowed

    def convert(self, value: Any) -> Any:
        number = self.scalar.dtype.type(value)
        return number.item() if self.weak else number

    @property
    def source(self) -> str:
        return type(self.convert(0)).__name__ if self.weak else f"np.{self.scalar.name}"


PY_BOOL, PY_INT, PY_FLOAT, PY_COMPLEX = (Kind(scalar, weak=True) for scalar in (BOOL, INT, FLOAT, COMPLEX))


def kind_of(value: object) -> Kind | None:
    if isinstance(value, np.generic):
        known = value.dtype.name in SCALAR_NAMES and type(value) is np.dtype(value.dtype.name).type
        return Kind(Scalar(value.dtype.name)) if known else None
    if type(value) is int:
        return PY_INT if -(2**63) <= value < 2**63 else None
    return {bool: PY_BOOL, float: PY_FLOAT, complex: PY_COMPLEX}.get(type(value))


@dataclass(frozen=True)
class Number(Value):
    """A number of one of several kinds, as `total` is after `total = 0` and a loop of `total += x[i]`.

    `expr` has a type that holds them all, and `tag` is the code of the one it is. Unless the class can be
    observed, nothing reads the tag and it is dropped.
    """

    expr: Expr
    kinds: frozenset[Kind]
    tag: Expr

    @property
    def kind(self) -> Kind | None:
        return next(iter(self.kinds)) if len(self.kinds) == 1 else None

    def describe(self) -> str:
        return "a number"


def number(expr: Expr, kind: Kind | None = None) -> Number:
    """A NumPy scalar, unless `kind` says otherwise."""
    kind = kind or Kind(expr.scalar)
    return Number(expr, frozenset({kind}), make.const(kind.code))


def as_number(value: Value) -> Number | None:
    if isinstance(value, Static) and (kind := kind_of(value.value)):
        return number(make.const(value.value, kind.scalar), kind)
    return value if isinstance(value, Number) else None


@dataclass(frozen=True)
class NdArray(Value):
    """A view of the IR array `base`, as in `ir.nodes.View`. Making one emits nothing."""

    base: Var
    picks: tuple[Expr | Stride, ...]
    shape: tuple[Expr, ...]
    base_shape: tuple[Expr, ...]

    @property
    def scalar(self) -> Scalar:
        return self.base.scalar

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the slowest in memory to the fastest."""
        walked = iter([pick.axis for pick in self.picks if isinstance(pick, Stride)])
        named = {pick.axis for pick in self.picks if isinstance(pick, Stride)}
        return tuple(next(walked) if axis in named else axis for axis in range(self.rank))

    def position(self, index: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(plus(p.start, times(index[p.axis], p.step)) if isinstance(p, Stride) else p for p in self.picks)

    def at(self, index: tuple[Expr, ...]) -> Expr:
        return Load(self.base, self.position(index))

    def transposed(self, axes: tuple[int, ...]) -> "NdArray":
        picks = (Stride(axes.index(p.axis), p.start, p.step) if isinstance(p, Stride) else p for p in self.picks)
        return NdArray(self.base, tuple(picks), tuple(self.shape[axis] for axis in axes), self.base_shape)

    def describe(self) -> str:
        return f"a {self.rank}-D {self.scalar.name} array"


def whole(base: Var, shape: tuple[Expr, ...] | None = None, order: tuple[int, ...] | None = None) -> NdArray:
    """All of `base`, which has `shape`. With `order`, axis `k` of the base is axis `order[k]` of the result."""
    assert isinstance(base.type, Array)
    axes = range(base.type.rank)
    shape = tuple(Dim(base, axis) for axis in axes) if shape is None else shape
    array = NdArray(base, tuple(Stride(axis, make.ZERO, 1) for axis in axes), shape, shape)
    return array if order is None else array.transposed(tuple(map(order.index, axes)))


@dataclass(frozen=True)
class Tuple(Value):
    """A tuple, or a list that nothing changes. A change demands that the `sites` make a `Cell` instead."""

    items: tuple[Value, ...]
    is_list: bool = False
    sites: frozenset[Site] = frozenset()
    identity: int = 0
    """Tells lists with equal items apart. It is 0 for one that has passed through a join, or another list."""
    serial: Expr | None = None
    """See `stage.identity`."""

    @property
    def numbered(self) -> bool:
        return self.serial is not None

    def describe(self) -> str:
        return "a list" if self.is_list else "a tuple"


@dataclass(frozen=True)
class Cell(Value):
    """A list that changes, but whose length is always known. Its items are the `Tuple` at `state[cell]`."""

    identity: int
    site: Site
    loop_depth: int = 0

    def describe(self) -> str:
        return "a list"


@dataclass(frozen=True)
class GrowingList(Value):
    """A list whose length is known only when it runs: one IR list for each leaf of its items' form."""

    item_form: Form | None
    """None while nothing is known to go in."""
    columns: tuple[Var, ...]
    sites: frozenset[Site]
    serial: Expr | None = None

    @property
    def numbered(self) -> bool:
        return self.serial is not None

    def describe(self) -> str:
        return "a list"


@dataclass(frozen=True)
class Dictionary(Value):
    """A dict with known keys, which nothing changes."""

    keys: tuple[Any, ...]
    values: tuple[Value, ...]

    def describe(self) -> str:
        return "a dict"


@dataclass(frozen=True)
class Slice(Value):
    start: Value
    stop: Value
    step: Value

    def describe(self) -> str:
        return "a slice"


class Own:
    """Stands for any class that is no library's. What it holds has to be asked of the prologue."""


@dataclass(frozen=True)
class Outside(Value):
    """An object of the user's program. `name` is the prologue's variable for it, and a guard holds it to its class."""

    name: str
    cls: type = field(compare=False)
    """A library's class, or `Own`."""
    bases: tuple[type, ...] = field(compare=False)
    """The libraries' classes that it is an instance of."""
    identity: int = field(compare=False)
    """Names the object in a demand."""
    description: str = field(compare=False)

    def is_a(self, classes: type | tuple[type, ...]) -> bool:
        return any(issubclass(base, classes) for base in self.bases)

    def describe(self) -> str:
        return self.description


@dataclass(frozen=True)
class Method(Value):
    """`receiver.name`, for a method that `ops` defines."""

    receiver: Value
    name: str

    def describe(self) -> str:
        return f"`.{self.name}` of {self.receiver.describe()}"


@dataclass(frozen=True)
class Partial(Value):
    """A function with its first arguments given: a bound method of the user's, or `functools.partial`."""

    function: Value
    args: tuple[Value, ...]
    keywords: tuple[tuple[str, Value], ...] = ()

    def describe(self) -> str:
        return self.function.describe()


@dataclass(frozen=True)
class Maybe(Value):
    """`value` where `present` holds, and otherwise `absent`, which is `NONE` or `UNSET`."""

    value: Value
    present: Expr
    absent: Static

    def describe(self) -> str:
        return self.value.describe() + " or None" * (self.absent == NONE)

    def ready(self, s: Staging) -> Value:
        s.check(self.present, "a value is None" if self.absent == NONE else "a variable has no value yet")
        return self.value.ready(s)


@dataclass(frozen=True)
class Choice(Value):
    """Option number `tag`, of values that cannot be numbers in a kernel: strings and functions."""

    options: tuple[Value, ...]
    tag: Expr

    def describe(self) -> str:
        return " or ".join(list(dict.fromkeys(option.describe() for option in self.options))[:3])


@dataclass(frozen=True)
class Either(Value):
    """Option number `tag`, of values that have no form in common, such as `0` and an array. The others mean nothing."""

    options: tuple[Value, ...]
    tag: Expr

    def describe(self) -> str:
        return " or ".join(dict.fromkeys(option.describe() for option in self.options))


@dataclass(frozen=True)
class Poison(Value):
    """What paths with irreconcilable values leave in a variable. Only reading it is a problem."""

    reason: str
    remedies: tuple[Demand, ...] = ()

    def describe(self) -> str:
        return "a value whose type varies"

    def kept(self, s: Staging) -> Value:
        return cast(Value, s.demand(*self.remedies, otherwise=self.reason))


@dataclass(frozen=True, eq=False)
class Indexed(Value):
    """Something to iterate over whose length is known when the loop starts."""

    length: Expr
    item: Callable[[Expr], Value]
    unrolled: bool = False
    """Its items differ in nature, or are few, so each gets its own copy of the loop's body."""
    start: Callable[[], None] = lambda: None
    """Refuses a second loop over what the first has used up."""
    finish: Callable[[], None] = lambda: None
    """Checks that the loop did not change the length."""

    def describe(self) -> str:
        return "an iterator"


@dataclass(frozen=True, eq=False)
class Stream(Value):
    """A generator. Given a loop's body, it stages the loop."""

    run: Callable[[Callable[[Value], None]], None]

    def describe(self) -> str:
        return "a generator"


@dataclass(frozen=True)
class Range(Value):
    start: Expr
    stop: Expr
    step: int

    def describe(self) -> str:
        return "a range"


def parts_of(thing: object) -> Iterator[Value | Form]:
    """A value or a form, and those that it holds, at any depth."""
    if isinstance(thing, Value | Form):
        yield thing
        thing = tuple(getattr(thing, each.name) for each in fields(thing)) if is_dataclass(thing) else ()
    for part in thing if type(thing) is tuple else ():
        yield from parts_of(part)


def one(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeio' else 'a'} {noun}"
