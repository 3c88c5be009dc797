"""Values with lanes, the scopes whose lanes they have, and the moving of values between scopes."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from speedwell.compiler.ir.nodes import For, Program, Var
from speedwell.compiler.ir.types import Type
from speedwell.compiler.ir.walk import Names
from speedwell.compiler.tensors.emit.code import Code
from speedwell.compiler.tensors.nodes import dtype_of, rank_of
from speedwell.compiler.tensors.passes.dependence import Facts


@dataclass(frozen=True, eq=False)
class Scope:
    """A set of lanes: those of its parent times the trips of a loop, or those of its parent that meet a condition."""

    parent: "Scope | None"
    extents: tuple[str, ...]
    subset: str = ""

    @property
    def depth(self) -> int:
        return len(self.extents)

    @property
    def shape(self) -> str:
        return f"({''.join(f'{extent}, ' for extent in self.extents)})"

    @property
    def colons(self) -> list[str]:
        return [":"] * self.depth


ROOT = Scope(None, ())


@dataclass(frozen=True)
class Walk:
    """An integer that is `start + step * trip`, which can index by slicing."""

    scope: Scope
    start: str
    step: int


@dataclass(frozen=True)
class Lanes:
    """A value in each lane of a scope. In `ROOT` it is the plain value, which then serves for all lanes anywhere."""

    source: str
    scope: Scope = ROOT
    lengths: Mapping[int, "Lanes"] = field(default_factory=dict)
    """For each axis that is padded, counted from the end."""
    walk: Walk | None = None
    small: bool = False
    """An integer far from overflowing."""
    loose: bool = False
    """Some lanes may hold a Python number, which has no shape to keep."""
    writable: bool = False
    row: "tuple[str, Lanes] | None" = None
    """A matrix, and which of its rows this is."""
    pair: "tuple[str, Lanes, Lanes] | None" = None
    """An element-wise operation on two rows that gave this."""

    def __str__(self) -> str:
        return self.source

    @property
    def varies(self) -> bool:
        return self.scope is not ROOT


NOTHING = Lanes("None")
"""A value that nothing will read, or a list in lanes that is still empty."""


def literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return f"({value!r})" if repr(value).startswith("-") else repr(value)


def subscripted(source: object, key: list[str]) -> str:
    while key and key[-1] == ":":
        key = key[:-1]
    return f"{source}[{', '.join(key)}]" if key else str(source)


@dataclass(frozen=True)
class Options:
    """The choices that only a race can make."""

    kernels: bool = True
    """Use `pdist`, `cdist` or one matrix product for pairs of rows."""
    split: bool = True
    """Take the independent work out of a loop that has to stay."""
    kept: frozenset[Var] = frozenset()
    """The variables of the loops that stay loops."""


class Batch:
    """The state of one walk over a program."""

    def __init__(self, program: Program, code: Code, device: str, options: Options) -> None:
        self.program, self.code, self.device, self.options = program, code, device, options
        self.facts = Facts(program.body)
        self.names = Names(program)
        self.graph = ""
        """The name of the `SeparateGraph`, if the results need one."""
        self.values: dict[Var, Lanes] = {var: Lanes(var.name, small=True) for var in program.inputs}
        self.scope = ROOT
        self.batched: list[For] = []
        """The batched loops around what is being written."""
        self.repeating = 0
        """How many real loops are around it."""
        self.claims: dict[Var, str] = {}
        """For each contested tensor that several statements store to, the tensor of who stored where."""
        self.contested: dict[Var, int] = {}
        """Tensors in which two lanes may store to one place, and how many real loops are around those lanes."""
        self.copied: set[Var] = set()
        """Tensors of which lanes hold a copy where the original holds the tensor itself."""
        self.indexed: set[tuple[object, ...]] = set()
        """The indices that every lane of this scope is known to have used."""
        self.done: list[For] = []
        self.refusals: dict[Var, str] = {}
        self.chunked: set[Var] = set()
        self.scopes: dict[Scope, int] = {}
        """A number for each scope that claims places."""
        self.used_kernel = False

    def let(self, source: str, stem: str = "") -> str:
        return self.code.let(source, stem)

    def here(self, source: str, stem: str = "", lengths: Mapping[int, Lanes] | None = None) -> Lanes:
        return Lanes(self.let(source, stem), self.scope, lengths or {})

    @contextmanager
    def entered(self, scope: Scope) -> Iterator[None]:
        outer, self.scope, indexed = self.scope, scope, set(self.indexed)
        try:
            yield
        finally:
            self.scope, self.indexed = outer, indexed

    def lifted(self, value: Lanes, scope: Scope | None = None) -> Lanes:
        """A value of an outer scope, in the lanes of this one."""
        scope = scope or self.scope
        if value.scope in (ROOT, scope):
            return value
        assert scope.parent, "a value has outlived its lanes"
        value = self.lifted(value, scope.parent)
        lengths = {axis: self.lifted(length, scope) for axis, length in value.lengths.items()}
        if not scope.subset:
            source = self.let(subscripted(value, [*scope.parent.colons, "None"]))
            return replace(value, source=source, scope=scope, lengths=lengths, writable=False)
        source = self.trimmed(f"{scope.subset}.take({value})", lengths)
        return replace(value, source=source, scope=scope, lengths=lengths, walk=None, writable=False)

    def trimmed(self, source: str, lengths: Mapping[int, Lanes], stem: str = "") -> str:
        for axis, length in lengths.items():
            source = f"trimmed({source}, {axis}, {length})"
        return self.let(source, stem)

    def laned(self, value: Lanes, of: Type) -> Lanes:
        """A tensor with the lane axes of this scope, even if the value is the same in all lanes."""
        if value.varies or value == NOTHING:
            return self.lifted(value)
        rank = f", {rank_of(of)}" * bool(rank_of(of))
        source = f"spread({value}, {self.scope.depth}, {dtype_of(of)}, {self.device}{rank})"
        return Lanes(self.let(source), self.scope, small=value.small, loose=value.loose)

    def aligned(self, value: Lanes, rank: int, wanted: int) -> str:
        """With as many axes of its own as it takes to broadcast against a tensor of the wanted rank."""
        if not value.varies or rank >= wanted:
            return value.source
        return self.let(subscripted(value, [*value.scope.colons, *["None"] * (wanted - rank)]))

    def in_use(self, lengths: Mapping[int, Lanes], rank: int) -> str:
        return self.let(f"in_use({lengths_source(lengths)}, {rank})", "used")

    def padded(self, value: Lanes, rank: int, fill: object) -> str:
        if not value.lengths:
            return value.source
        return self.let(f"padded({value}, {self.in_use(value.lengths, rank)}, {literal(fill)})")

    def require(self, condition: Lanes, reason: str) -> None:
        self.code.require(f"{self.lifted(condition)}.all()" if condition.varies else condition.source, reason)


def lengths_source(lengths: Mapping[int, Lanes]) -> str:
    return f"{{{', '.join(f'{axis}: {length}' for axis, length in sorted(lengths.items()))}}}"
