"""The nodes of the IR.

Variables are named and mutable, but the stager assigns one more than once only where paths join, and then only as
the last thing on each path. A variable that is assigned once is used only later in the same block.
Indices are never negative and never out of range: a `Check` or a guard comes first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from speedwell.compiler.ir.formulas import Applied, Callee, Formula
from speedwell.compiler.ir.origins import Origins, Place
from speedwell.compiler.ir.types import INT, Array, List, Scalar, Type


class Expr:
    @property
    def type(self) -> Type:
        raise NotImplementedError

    @property
    def scalar(self) -> Scalar:
        """The type of this number, or of this array's elements."""
        found = self.type.element if isinstance(self.type, Array) else self.type
        assert isinstance(found, Scalar), self
        return found


@dataclass(frozen=True)
class Typed(Expr):
    """An expression that states its type."""

    of: Type = field(kw_only=True)

    @property
    def type(self) -> Type:
        return self.of


@dataclass(frozen=True, eq=False)
class Const(Typed):
    value: Any

    # By spelling, which tells 0.0 from -0.0 and makes NaN equal to itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.of == other.of and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True)
class Var(Typed):
    """An input's name is a Python identifier. Any other is `<the user's name, or nothing>.<number>`."""

    name: str

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def stem(self) -> str:
        return self.name.partition(".")[0]

    @property
    def number(self) -> int:
        return int(self.name.partition(".")[2] or 0)


@dataclass(frozen=True)
class Dim(Expr):
    array: Var
    axis: int

    @property
    def type(self) -> Type:
        return INT


@dataclass(frozen=True)
class Length(Expr):
    """A list's length now. Unlike a `Dim`, it changes."""

    list: Var

    @property
    def type(self) -> Type:
        return INT


@dataclass(frozen=True)
class Map(Typed):
    """A row of `ir.primitives` applied to scalars."""

    op: str
    args: tuple[Expr, ...]

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args))

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True)
class Load(Expr):
    array: Var
    index: tuple[Expr, ...]

    @property
    def type(self) -> Type:
        assert isinstance(self.array.type, Array | List)
        return self.array.type.element


@dataclass(frozen=True)
class Axis:
    """Binds `var` to each of 0 .. extent - 1, in no particular order."""

    var: Var
    extent: Expr


@dataclass(frozen=True)
class Build(Expr):
    """A new array whose elements are `body`. Element-wise operations, rolls, pads and gathers are all this."""

    axes: tuple[Axis, ...]
    body: Expr

    @property
    def type(self) -> Type:
        return Array(self.body.scalar, len(self.axes))


@dataclass(frozen=True)
class Pairwise:
    """NumPy's order of additions: see `runtime.kernels.summation`."""

    axes: int
    """How many of the sum's last axes make up the runs. The others are walked in order."""
    where: Expr
    """Which terms take part. The others are zero."""
    steps: tuple[Expr, ...] = ()
    """How far apart the terms lie along each of those axes, unless they are evenly spaced."""
    converted: bool = False
    """NumPy has to convert the terms to the sum's type."""


Order = Literal["any", "in turn", "in turn if it decides"] | Pairwise
"""In which order floats are added or multiplied. `in turn` is C order."""


@dataclass(frozen=True)
class Reduce(Expr):
    """Folds `body` over the axes with a row of `REDUCERS`. The `arg` ones give a position in C order."""

    op: str
    axes: tuple[Axis, ...]
    body: Expr
    order: Order = "any"

    @property
    def type(self) -> Type:
        return INT if self.op.startswith("arg") else self.body.type


@dataclass(frozen=True)
class Alloc(Typed):
    """A new array with unspecified contents, or with no shape, a new empty list."""

    shape: tuple[Expr, ...]
    large: bool = False
    """Likely to take megabytes."""


@dataclass(frozen=True)
class Stride:
    """Axis `axis` of a view walks one axis of its base from `start` by `step`."""

    axis: int
    start: Expr
    step: int


@dataclass(frozen=True)
class View(Typed):
    """Shares memory with `array`. `picks` has an item per axis of `array`. An axis that none names has extent 1."""

    array: Var
    picks: tuple[Expr | Stride, ...]
    shape: tuple[Expr, ...]


@dataclass(frozen=True)
class Reshape(Expr):
    """Shares memory with a contiguous `array`."""

    array: Var
    shape: tuple[Expr, ...]

    @property
    def type(self) -> Type:
        return Array(self.array.scalar, len(self.shape))


@dataclass(frozen=True)
class Part(Reshape):
    """The real or the imaginary parts of a complex `array` of this shape, in its memory."""

    name: Literal["real", "imag"]

    @property
    def type(self) -> Type:
        return Array(Scalar("float32" if self.array.scalar.name == "complex64" else "float64"), len(self.shape), False)


CallKind = Literal["pure", "effect", "library"]


@dataclass(frozen=True)
class Call(Typed):
    """A formula of `ir.formulas` whose operands are `args`. It is always the whole value of an `Assign`.

    pure     Runs in a kernel, and an array that it gives is new.
    effect   Also changes its arguments: a random draw, a shuffle, a pop.
    library  Pure, but the kernel has Python make it. It gets read-only arrays.
    """

    formula: Formula
    args: tuple[Expr, ...]
    kind: CallKind = "pure"
    fails: bool = True

    @property
    def callee(self) -> Callee | None:
        """The outermost one."""
        return self.formula.callee if isinstance(self.formula, Applied) else None

    @property
    def has_keywords(self) -> bool:
        return isinstance(self.formula, Applied) and bool(self.formula.keywords)


class Stmt:
    pass


Block = tuple[Stmt, ...]


@dataclass(frozen=True)
class Assign(Stmt):
    target: Var
    value: Expr


@dataclass(frozen=True)
class Store(Stmt):
    array: Var
    index: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True)
class Fill(Stmt):
    """A store at each point of the axes for which `where` holds. As in NumPy, all is read before any is written.

    Points are distinct unless `scatter` is set, and then the last in C order wins.
    """

    array: Var
    axes: tuple[Axis, ...]
    index: tuple[Expr, ...]
    value: Expr
    where: Expr
    scatter: bool = False


@dataclass(frozen=True)
class Append(Stmt):
    list: Var
    value: Expr


@dataclass(frozen=True)
class For(Stmt):
    var: Var
    start: Expr
    stop: Expr
    step: int
    body: Block
    any_order: bool = False
    """The trips may run in any order, though not always at once: they may share a reduction."""
    threads: Expr | None = None
    """If set, the trips are independent, and are split among this many threads."""
    lanes: int = 0
    """If set, the trips are independent, and this many run side by side in vector registers."""


@dataclass(frozen=True)
class While(Stmt):
    """Repeats until a `Break`."""

    body: Block


@dataclass(frozen=True)
class If(Stmt):
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Break(Stmt):
    pass


@dataclass(frozen=True)
class Check(Stmt):
    """Unless the condition holds the fast path gives up, and the original runs and raises by itself."""

    condition: Expr
    reason: str


@dataclass(frozen=True)
class Return(Stmt):
    """The last statement of a program."""

    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Program:
    """A staged region: Python that fetches and guards the inputs, the IR, and Python that hands results back."""

    prologue: tuple[str, ...]
    inputs: tuple[Var, ...]
    guards: tuple[Expr, ...]
    """Conditions on the inputs' sizes and integer values, tested before the body runs."""
    body: Block
    epilogue: tuple[str, ...]
    """Mentions the returned values by `placeholder`."""
    samples: Mapping[str, Any] = field(compare=False, repr=False)
    """The inputs' captured values. They may steer choices; only a guard may rely on them."""
    private: frozenset[str] = frozenset()
    """The inputs that the prologue made, which nobody else can see."""
    small: frozenset[str] = frozenset()
    """The integer inputs that the prologue holds below 2**31, as it does every input array's size."""
    rounding: frozenset[str] = frozenset()
    """The reasons known so far for which the last bits may differ from the original's."""
    sum_steps: frozenset[Var] = frozenset()
    """The additions that Python's `sum` makes, or Numba's. Their order is not the user's choice."""
    reordered: frozenset[Place] = frozenset()
    """The lines at which those are now made in another order."""
    must_be_brief: bool = False
    """Beside a signal handler, it has to give up if it runs for long."""
    undone_if_interrupted: bool = False
    origins: Origins = field(default_factory=Origins, compare=False, repr=False)


def placeholder(position: int) -> str:
    return f"\0{position}\0"
