"""What a `Call` does with its operands. Calling a callee builds a formula, and `X`, `Y`, `Z` stand for the operands.

    Support("key_position")(X, (Y,))                key_position(x, (y,))
    Library("torch", "tensor")(X, dtype=dtype)      torch.tensor(x, dtype=torch.int64)
    ITEM(Method("nonzero")(X), EVERY, 0)            x.nonzero()[:, 0]

`interpreter.result_of` runs a formula, and `printer.call_source` writes it as Python.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


class Formula:
    pass


class Callee:
    name: str

    def __call__(self, /, *arguments: object, **keywords: object) -> "Applied":
        named = tuple((keyword, _formula(value)) for keyword, value in keywords.items())
        return Applied(self, tuple(map(_formula, arguments)), named)


@dataclass(frozen=True)
class Support(Callee, Formula):
    """A function of `speedwell.runtime`, which the patch carries."""

    name: str


@dataclass(frozen=True)
class Builtin(Callee, Formula):
    name: str


@dataclass(frozen=True)
class Library(Callee, Formula):
    module: str
    name: str


@dataclass(frozen=True)
class Method(Callee):
    """Of the first argument."""

    name: str


@dataclass(frozen=True)
class Attribute(Callee):
    """Of the only argument."""

    name: str


@dataclass(frozen=True)
class Operator(Callee):
    """By its name in `operator`, without underscores."""

    name: str


@dataclass(frozen=True)
class Operand(Callee, Formula):
    """One of the call's `args`. It may be the callee, as a layer of a network is."""

    position: int
    name = ""


@dataclass(frozen=True, eq=False)
class Constant(Formula):
    """A number, a string, None, a dtype of PyTorch's or the like: its `repr` is Python for it."""

    value: Any

    # By spelling, which tells 1 from 1.0 and from True.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True)
class Items(Formula):
    """A tuple or a list."""

    items: tuple[Formula, ...]
    is_list: bool = False


@dataclass(frozen=True)
class Applied(Formula):
    callee: Callee
    arguments: tuple[Formula, ...]
    keywords: tuple[tuple[str, Formula], ...] = ()


@dataclass(frozen=True)
class Intrinsic(Formula):
    """An operation on all the operands that is no one call in Python. Only its back end's emitter can write it."""

    name: str


X, Y, Z = Operand(0), Operand(1), Operand(2)
ITEM = Operator("getitem")
"""A subscript of the first argument. The others make up the key."""
EVERY = Constant(slice(None))
"""The `:` in a subscript."""


def operands(count: int, first: int = 0) -> tuple[Operand, ...]:
    return tuple(map(Operand, range(first, first + count)))


def _formula(value: object) -> Formula:
    if isinstance(value, tuple | list):
        return Items(tuple(map(_formula, value)), isinstance(value, list))
    return value if isinstance(value, Formula) else Constant(value)


def callees(formula: Formula) -> Iterator[Callee]:
    """Those of the nested calls too."""
    if isinstance(formula, Applied):
        yield formula.callee
        for part in (*formula.arguments, *(value for _, value in formula.keywords)):
            yield from callees(part)
    elif isinstance(formula, Items):
        for part in formula.items:
            yield from callees(part)
