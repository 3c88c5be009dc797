"""Index arithmetic in a normal form: a constant plus integer multiples of atoms."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce

from speedwell.compiler.ir.make import ONE, apply, lift
from speedwell.compiler.ir.nodes import Const, Expr, Map
from speedwell.compiler.ir.types import INT


@lru_cache(maxsize=4096)
def _spelling(atom: Expr) -> str:
    return repr(atom)


@dataclass(frozen=True)
class Linear:
    terms: Mapping[Expr, int]
    constant: int = 0

    def __add__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Linear({atom: factor for atom, factor in terms.items() if factor}, self.constant + other.constant)

    def __sub__(self, other: "Linear | int") -> "Linear":
        return self + other * -1

    def __mul__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear({atom: own * other for atom, own in self.terms.items() if other}, self.constant * other)
        total = self * other.constant + Linear(other.terms) * self.constant
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                total += Linear({Map("multiply", tuple(sorted((left, right), key=_spelling)), of=INT): a * b})
        return total

    def expr(self) -> Expr:
        """Equal forms give equal expressions."""
        ordered = sorted(self.terms.items(), key=lambda term: (term[1] < 0, _spelling(term[0])))
        leads = not ordered or ordered[0][1] < 0
        total = lift(self.constant if leads else 0)
        for atom, factor in ordered:
            total = apply("add" if factor > 0 else "subtract", total, apply("multiply", abs(factor), atom))
        return total if leads else apply("add" if self.constant > 0 else "subtract", total, abs(self.constant))


def single(atom: Expr) -> Linear:
    return Linear({atom: 1})


def linear(expr: Expr | int, leaf: Callable[[Expr], Linear] = single) -> Linear:
    """`leaf` gives the form of whatever is no sum, difference or product."""
    match expr:
        case int():
            return Linear({}, expr)
        case Const():
            return Linear({}, int(expr.value))
        case Map("add", (left, right)) if expr.type == INT:
            return linear(left, leaf) + linear(right, leaf)
        case Map("subtract", (left, right)) if expr.type == INT:
            return linear(left, leaf) - linear(right, leaf)
        case Map("multiply", (left, right)) if expr.type == INT:
            first, second = linear(left, leaf), linear(right, leaf)
            if len(first.terms) * len(second.terms) <= 4:
                return first * second
            return single(expr)
    return leaf(expr)


def plus(*parts: Expr | int) -> Expr:
    return sum(map(linear, parts), Linear({})).expr()


def minus(left: Expr | int, right: Expr | int) -> Expr:
    return (linear(left) - linear(right)).expr()


def times(left: Expr | int, right: Expr | int) -> Expr:
    return (linear(left) * linear(right)).expr()


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(times, factors, ONE)


def flat_position(index: Iterable[Expr], shape: Iterable[Expr]) -> Expr:
    """Where an index comes in C order."""
    position = lift(0)
    for at, extent in zip(index, shape, strict=True):
        position = plus(times(position, extent), at)
    return position
