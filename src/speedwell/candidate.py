"""What the stages of `fix` hand to each other: regions go in, and candidates or refusals come out."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, Protocol

AS_CAPTURED = "the inputs have the types and ranks that were captured"
"""The assumption that a prologue spells out."""
RegionKind = Literal["run", "tail", "expression", "trips"]
AHEAD, ENDED = "_trips_ahead", "_loop_ended"
"""The input of a batch of trips that says which they are, and the output that says whether the loop is over."""


@dataclass(frozen=True)
class Region:
    """Code that a fast path can stand in for. With `call` for `<name>_fast.<entry>(<inputs>)`:

    run         if _fast := call: <outputs> = _fast, else the original statements.
                Nothing inside leaves it by `return`, `break`, `continue` or `yield`.
    tail        The statements up to a function's end, or up to a `return`; a whole body is one.
                if _fast := call: return _fast[0], and then the original statements.
    expression  (call or [<the original>])[0]. `body` is a single `return <the original>`.
    trips       At the top of a loop's body: if _fast := call: <outputs> = _fast; continue.
                `body` runs the trips that lie `AHEAD`, and is otherwise like a run.
    """

    path: str
    scope: str
    """The qualified name of the enclosing function, or `<module>`."""
    kind: RegionKind
    first_line: int
    last_line: int
    first_column: int
    body: tuple[ast.stmt, ...] = field(compare=False)
    inputs: tuple[str, ...]
    """The scope's local and free variables whose earlier value may be read, or may survive as an output.
    One that is unbound arrives as `runtime.guards.dispatch.UNBOUND`. Empty at module level, where all are globals."""
    outputs: tuple[str, ...]
    """The names that a run may assign and later code may read."""
    local_names: frozenset[str] = field(compare=False, default=frozenset())
    """All local and free variables of the scope. Any other name is a global or a builtin."""
    shared_names: frozenset[str] = field(compare=False, default=frozenset())
    """The local names that a function defined outside the region closes over."""
    outlives_interrupts: bool = field(compare=False, default=False)
    """Whether the program may go on after Ctrl-C, and look at what has been done so far."""

    @property
    def gives_a_value(self) -> bool:
        """As opposed to assigning its outputs."""
        return self.kind in ("tail", "expression")


class Entry(Protocol):
    """One captured arrival at a region."""

    @property
    def globals(self) -> dict[str, Any]:
        """The namespace of the region's module."""

    def restore(self) -> dict[str, Any]:
        """Put all that the region can reach back as it was on arrival, and give the values of its inputs."""


@dataclass(frozen=True)
class DetailedEntry:
    """An entry with more that was observed, for the one proposer that knows the subclass."""

    entry: Entry

    @property
    def globals(self) -> dict[str, Any]:
        return self.entry.globals

    def restore(self) -> dict[str, Any]:
        return self.entry.restore()


class Grade(Enum):
    IDENTICAL = "identical"
    ROUNDING = "rounding"


@dataclass(frozen=True)
class Inlined:
    """A user's function that a candidate has copied into its kernels, so that `speedwell check` can watch it."""

    path: str
    qualname: str
    first_line: int
    stamp: str


@dataclass(frozen=True)
class Lines:
    path: str
    first: int
    last: int


Span = tuple[int, int, int, int]
"""A first line and column, and a last line and column, as `ast` counts them."""


@dataclass(frozen=True)
class Rewrite:
    """Plain code that takes the place of a region's statements, or of a `span` near it."""

    code: str
    span: Span | None = None
    imports: tuple[str, ...] = ()
    definitions: str = ""
    """They go at the top level, above the region."""
    checked: tuple[str, ...] = ()
    """The conditions of its `assert`s."""
    proved: tuple[str, ...] = ()

    @property
    def added_lines(self) -> int:
        blank = 2 * bool(self.definitions)
        return len(self.code.splitlines()) + len(self.imports) + len(self.definitions.splitlines()) + blank


@dataclass(frozen=True)
class Candidate:
    """One way to make a region faster.

    `code` defines `def <entry>(module, <inputs>)`, where `module` is the user's global namespace, and any
    kernels that it needs, all named `<entry>_...`. The entry gives a tuple: the outputs of a run (`(None,)`
    if there are none), or `(value,)`. To decline it raises `Fallback(reason)`. Whatever
    it raises, it first leaves everything as it found it, and the original then runs. The code has no imports:
    it mentions names from `speedwell.runtime`, which the fast module imports.
    """

    region: Region
    entry: str
    code: str
    label: str
    """Tells a region's candidates apart: `fused`, `threaded`."""
    change: str
    """What changed, in a sentence for the user."""
    grade: Grade
    assumptions: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """Packages that the code imports and the program may not have: `numba`."""
    callbacks: tuple[str, ...] = ()
    """For one that stands in for a solver: the places, among its arguments, of the functions that are compiled."""
    caveats: tuple[str, ...] = ()
    """What the user should know before merging it."""
    inlined: tuple[Inlined, ...] = ()
    misses: float = 0.0
    """For one that remembers results: the share of calls that still run the original, which a replay does not show."""
    copies_inputs: bool = False
    """Whether each call first copies many items out of the user's containers."""
    exits: tuple[Lines, ...] = ()
    """The branches and handlers that it leaves to the original. They may do anything, so no replay may reach them."""
    declines_effects: bool = False
    """Whether it finds out only as it runs that a call needs the original, which may then do anything."""
    prints: bool = False
    fails_late: bool = False
    """Whether it may decline from inside a loop."""
    rewrite: Rewrite | None = None
    """For `fix --rewrite`. If that replaces statements, `code` only defines the global names that they use."""

    @property
    def is_awaited(self) -> bool:
        """Whether somebody would miss what a long call has done so far."""
        return self.prints or self.region.outlives_interrupts


@dataclass(frozen=True)
class Refusal:
    """Why a region is left alone. The place may be inside a helper that the region calls."""

    path: str
    line: int
    reason: str
    statement: int | None = None
    """The position in `Region.body` of the statement that led there, so that the runs around it can be tried."""
    span: Span | None = None
    """The expression or statement at fault, if it is not the region as a whole."""


Proposer = Callable[[Region, Sequence[Entry], str], list[Candidate] | Refusal]
"""Takes a region, its captured entries and the name for the entry function. Quick: it compiles no kernel."""
