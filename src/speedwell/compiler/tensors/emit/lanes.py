"""Values with lanes, the scopes whose lanes they have, and the moving of values between scopes."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from speedwell.compiler.ir.nodes import For, Program, Var
from speedwell.compiler.ir.types import BOOL, INT, Scalar, Type
from speedwell.compiler.ir.walk import Names, assigned
from speedwell.compiler.tensors.emit.code import Code, Line
from speedwell.compiler.tensors.emit.plain import no_plain_form
from speedwell.compiler.tensors.emit.sizes import checked_by_use
from speedwell.compiler.tensors.nodes import TensorType, dtype_of, rank_of
from speedwell.compiler.tensors.passes.dependence import Facts, Plan, operations


@dataclass(frozen=True, eq=False)
class Scope:
    """A set of lanes: those of its parent times the trips of a loop, or those of its parent that meet a condition."""

    parent: "Scope | None"
    extents: tuple[str, ...]
    subset: str = ""
    """The name of its `Subset`. In plain code, the names of its lanes' positions along each of the parent's axes."""
    stems: tuple[str, ...] = ()
    """What the user calls the position along each axis."""

    @property
    def axes(self) -> frozenset[int]:
        return frozenset(range(self.depth))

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
    full: frozenset[int] = field(default=frozenset(), compare=False)
    """The lane axes along which it surely has every lane, and not one element for all."""
    optional: bool = field(default=False, compare=False)
    """It may be None, on a path that never reads it."""

    def __str__(self) -> str:
        return self.source

    @property
    def varies(self) -> bool:
        return self.scope is not ROOT

    @property
    def is_literal(self) -> bool:
        return bool(re.fullmatch(r"\(?-?\d[\d.e+-]*\)?", self.source))


@dataclass(frozen=True)
class Terms:
    """How the elements of a value were computed from those of two tensors that broadcast against each other."""

    kind: str
    first: str
    second: str
    first_result: str


@dataclass(frozen=True)
class Tabulated:
    """A value that varies with one index alone, as a row for each value of that."""

    distinct: str
    """The name of the index's `Distinct`."""
    rows: Lanes
    is_read: bool
    """Nothing has been computed from the rows yet."""


NOTHING = Lanes("None", optional=True)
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
    """The ways of writing one program."""

    kernels: bool = True
    """Use `pdist`, `cdist` or one matrix product for pairs of rows."""
    split: bool = True
    """Take the independent work out of a loop that has to stay."""
    kept: frozenset[Var] = frozenset()
    """The variables of the loops that stay loops."""
    plain: bool = False
    """Use no support code, and count on no original to fall back on."""
    small_chunks: bool = False
    """Cut a large loop into chunks whose values stay in the processor's cache."""
    by_lane: frozenset[Var] = frozenset()
    """The lists that have turned out to need a part for each lane."""


class OutOfOrder(Exception):
    """A list cannot take the items of all lanes where they are appended."""

    def __init__(self, items: Var) -> None:
        self.items = items


class Batch:
    """The state of one walk over a program."""

    def __init__(self, program: Program, code: Code, device: str, options: Options) -> None:
        self.program, self.code, self.device, self.options = program, code, device, options
        self.facts = Facts(program.body)
        self.names = Names(program)
        self.plain = options.plain
        self.has_numbers = any(op.name == "number" for _, op in operations(program.body))
        """Whether a variable for a tensor ever holds a Python number."""
        self.every_source_is_used = False
        """Whether the results have a gradient for all that they could have one for, whichever arms are taken."""
        self.needless_checks = checked_by_use(program.body, self.facts) if options.plain else set()
        self.assigned = set(assigned(program.body))
        self.trip_checks: dict[Scope, Line] = {}
        self.triangles: dict[frozenset[str], tuple[str, str, str]] = {}
        """For the two lists of all pairs of some things: the number of things, and the lists in order."""
        self.concatenations: dict[str, str] = {}
        """The parts of a list in lanes, by the list's name."""
        self.lone_items: dict[str, Lanes] = {}
        """The one item of a list in lanes, by the list's name."""
        self.filled_at_once: dict[Var, int] = {}
        """The lists that take the items of all lanes in one step, and how many real loops are around those lanes."""
        self.trip_limits: dict[str, str] = {}
        """For the numbers of some of a loop's trips, how many trips it has."""
        self.zeros: set[tuple[str, object]] = set()
        """The name and the dtype of each tensor that is one zero, and stays so."""
        self.unpacked: dict[str, tuple[Lanes, ...]] = {}
        """For the places where a mask is true, the mask. For a vector's elements there, the mask and the vector."""
        self.scattered: dict[str, str] = {}
        """For numbers that only some lanes have and that are zero elsewhere, their sums along the second lane axis."""
        self.terms: dict[str, Terms] = {}
        self.contractions: dict[str, Terms] = {}
        """Their `kind` is the equation of their sum over the last lane axis."""
        self.sorted: dict[str, Terms] = {}
        """Their `kind` is the call that gives their start, with a gap for its length."""
        self.plans: dict[Scope, Plan] = {}
        """For the scopes in which each lane has all the trips of its loop."""
        self.choices: dict[tuple[str, str], Lanes] = {}
        """For a value that a condition has chosen, and that condition: the value in the lanes where it holds."""
        self.searches: dict[str, Terms] = {}
        """The tables of distances of which only the least is wanted. Their `kind` is the measure."""
        self.tabulated: dict[str, Tabulated] = {}
        self.distinct: dict[str, Scope] = {}
        """By the names of values, and of each `Distinct`."""
        self.most_elements = 0
        """Roughly how many the largest batched loop makes."""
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
        self.chunk_starts: set[Var] = set()
        self.scopes: dict[Scope, int] = {}
        """A number for each scope that claims places."""
        self.used_kernel = False

    def let(self, source: str, stem: str = "", hint: str = "") -> str:
        return self.code.let(source, stem, hint=hint)

    def stem_of(self, var: Var) -> str:
        """What to call a variable. Beside the user's may go a second one, which says what class its value has."""
        others = (other for other in self.assigned if other.stem == var.stem and other.number == var.number - 1)
        main = next((other.type for other in others if var.stem and other.type != var.type), None)
        if main and var.type in (BOOL, INT):
            return f"{var.stem}_is_tensor" if var.type == BOOL else f"{var.stem}_class"
        return var.stem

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
        found = self._one_level_in(value := self.lifted(value, scope.parent), scope)
        if parts := self.unpacked.get(value.source):
            self.unpacked[found.source] = tuple(self.lifted(part, scope) for part in parts)
        return found

    def _one_level_in(self, value: Lanes, scope: Scope) -> Lanes:
        assert scope.parent
        lengths = {axis: self.lifted(length, scope) for axis, length in value.lengths.items()}
        if not scope.subset:
            source = self.let(subscripted(value, [*scope.parent.colons, "None"]))
            return replace(value, source=source, scope=scope, lengths=lengths, writable=False)
        source = self.trimmed(self._taken(value, scope), lengths)
        full = scope.axes if self.plain or value.full >= scope.parent.axes else frozenset()
        return replace(value, source=source, scope=scope, lengths=lengths, walk=None, writable=False, full=full)

    def _taken(self, value: Lanes, scope: Scope) -> str:
        if not self.plain and value.walk and (value.walk.start, value.walk.step) == ("0", 1):
            loop = value.walk.scope
            name = self.let(f"{scope.subset}.trips({loop.depth - 1})", hint=loop.stems[-1])
            self.trip_limits[name] = loop.extents[-1]
            return name
        if not self.plain:
            return f"{scope.subset}.take({value})"
        if value.walk:
            trip = scope.subset.split(", ")[value.walk.scope.depth - 1]
            return f"{value.walk.start} + {value.walk.step} * {trip}".removeprefix("0 + ").removeprefix("1 * ")
        self.require_present(value)
        return f"{self.everywhere(value)}[{scope.subset}]"

    def narrowed(self, condition: Lanes) -> Scope:
        """The lanes of this scope in which it holds."""
        if not self.plain:
            subset = self.let(f"Subset({condition}, {self.scope.shape})", "lanes")
            return Scope(self.scope, (f"{subset}.count",), subset, ("lane",))
        positions = self.code.unpack(f"{self.everywhere(condition, 0)}.nonzero(as_tuple=True)", self.scope.stems)
        return Scope(self.scope, (self.code.size(positions[0], 0),), ", ".join(positions), ("lane",))

    def everywhere(self, value: Lanes, rank: int | None = None) -> str:
        """With an element for each lane of its scope."""
        if value.full >= value.scope.axes:
            return value.source
        if rank is None:
            return self.let(f"every_lane({value}, {value.scope.shape})")
        return f"{value}.expand({', '.join([*value.scope.extents, *['-1'] * rank])})"

    def require_present(self, *values: Lanes) -> None:
        if self.plain and any(value.optional for value in values):
            raise no_plain_form("a variable has a value in some trips only")

    def is_tensor(self, value: Lanes, of: Type) -> bool:
        """Whether it is sure to be one."""
        return isinstance(of, TensorType) and not (value.loose or value.optional or self.has_numbers)

    def trimmed(self, source: str, lengths: Mapping[int, Lanes], stem: str = "") -> str:
        for axis, length in lengths.items():
            source = f"trimmed({source}, {axis}, {length})"
        return self.let(source, stem)

    def laned(self, value: Lanes, of: Type) -> Lanes:
        """A tensor with the lane axes of this scope, even if the value is the same in all lanes."""
        if value.varies or value == NOTHING:
            return self.lifted(value)
        self.require_present(value)
        depth, rank = self.scope.depth, rank_of(of)
        if self.is_tensor(value, of):
            source = subscripted(value, ["None"] * depth)
        elif self.plain and (value.is_literal or isinstance(of, Scalar)):
            source = f"torch.full({(1,) * (depth + rank)}, {value}, dtype={dtype_of(of)}, device={self.device})"
        else:
            source = f"spread({value}, {depth}, {dtype_of(of)}, {self.device}{f', {rank}' * bool(rank)})"
        return Lanes(self.let(source), self.scope, small=value.small, loose=value.loose, optional=value.optional)

    def aligned(self, value: Lanes, rank: int, wanted: int) -> str:
        """With as many axes of its own as it takes to broadcast against a tensor of the wanted rank."""
        if not value.varies or rank >= wanted:
            return value.source
        return self.let(subscripted(value, [*value.scope.colons, *["None"] * (wanted - rank)]))

    def in_use(self, lengths: Mapping[int, Lanes], rank: int) -> str:
        return self.let(f"in_use({lengths_source(lengths)}, {rank})", hint="used")

    def padded(self, value: Lanes, rank: int, fill: object) -> str:
        if not value.lengths:
            return value.source
        return self.let(f"padded({value}, {self.in_use(value.lengths, rank)}, {literal(fill)})")

    def padded_anywhere(self, value: Lanes, rank: int, fill: object) -> str:
        """For an operation that minds neither where the elements are nor where the padding is."""
        if len(parts := self.unpacked.get(value.source, ())) < 2:
            return self.padded(value, rank, fill)
        return self.let(f"padded({parts[1]}, {parts[0]}, {literal(fill)})")

    def require_room(self, sizes: list[str]) -> None:
        if not self.plain:
            self.code.line(f"require_room({' * '.join(sizes)})")

    def require(self, condition: Lanes, reason: str) -> None:
        self.code.require(f"{self.lifted(condition)}.all()" if condition.varies else condition.source, reason)


def lengths_source(lengths: Mapping[int, Lanes]) -> str:
    return f"{{{', '.join(f'{axis}: {length}' for axis, length in sorted(lengths.items()))}}}"


def full_in_any(values: Iterable[Lanes]) -> frozenset[int]:
    """For a result that all these have been broadcast into."""
    return frozenset().union(*(value.full for value in values))
