"""What a tensor is while a region is being staged, and how an operation on it gets its type from PyTorch itself."""

import contextlib
import warnings
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar

import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import ITEM, Formula, Method, Support, X
from speedwell.compiler.ir.interpreter import result_of
from speedwell.compiler.ir.nodes import Const, Dim, Expr, Map, Var
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Opaque, Type
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import NumberForm
from speedwell.compiler.stage.prologue import RUNTIME_FOLDERS, runtime_namespace
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import Form, Number, Tuple, Value, as_number
from speedwell.compiler.tensors.nodes import AS_LEAF, READ, Family, Op, Pick, TensorType, has_grad, sample_of

RUNTIME_FOLDERS.append("tensors")

Function = TypeVar("Function", bound=Callable[..., Any])
_ACTIVE = ContextVar("staging tensors", default=False)


@dataclass
class TensorNotes:
    operations: dict[Expr, Op] = field(default_factory=dict)
    """What defines each variable, in the order of staging."""
    device: str = ""
    """Python for the device of the first tensor, on which new ones are made."""
    no_grad: bool = False
    """Inside `torch.no_grad()`."""
    last_write: Var | None = None
    last_update: Value | None = None
    """The tensor that an operator such as `+=` last changed in place."""

    def first_device(self, source: str) -> str:
        self.device = self.device or source
        return self.device


@contextlib.contextmanager
def staging_tensors() -> Iterator[None]:
    token = _ACTIVE.set(True)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def when_active(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba has no use for tensors, so its staging must go on as if these rules did not exist."""

    @wraps(function)
    def gated(*args: Any, **keywords: Any) -> Any:
        return function(*args, **keywords) if _ACTIVE.get() else None

    return gated


def tensor_rule(*keys: Hashable, **when: Any) -> Callable[[Function], Function]:
    def register(stage: Function) -> Function:
        rule(*keys, **when)(when_active(stage))
        return stage

    return register


@dataclass(frozen=True)
class Span:
    start: Expr
    length: Expr
    step: int = 1
    sample: int = field(default=1, compare=False)
    """A plausible length."""


@dataclass(frozen=True)
class Listed:
    positions: Var


Picks = tuple[Expr | Span | Listed | None, ...]


@dataclass(frozen=True)
class Tensor(Value):
    """A view of `base`, with None for an axis taken whole. It is read anew at each use, so it sees every write."""

    base: Var
    picks: Picks = ()
    real: Expr = make.TRUE
    """Where this is false the original holds a Python number, as `total` does until a tensor is added to it."""
    extents: tuple[Expr, ...] = field(default=(), compare=False)
    """The shape of `base`, if it is known in terms of other sizes."""

    @property
    def stored(self) -> TensorType:
        assert isinstance(self.base.type, TensorType)
        return self.base.type

    @property
    def all_picks(self) -> Picks:
        return self.picks + (None,) * (self.stored.rank - len(self.picks))

    @property
    def shape(self) -> tuple[Expr, ...]:
        extents = self.extents or tuple(Dim(self.base, axis) for axis in range(self.stored.rank))
        return tuple(
            pick.length if isinstance(pick, Span) else Dim(pick.positions, 0) if pick else extents[axis]
            for axis, pick in enumerate(self.all_picks)
            if not isinstance(pick, Expr)
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.stored.dtype

    def describe(self) -> str:
        return f"a {self.rank}-D tensor"

    def form(self) -> Form:
        of = replace(self.stored, rank=self.rank, owned=self.stored.owned and not self.picks)
        return TensorForm(replace(of, sample=_viewed(self, lambda _: 1)), self.real != make.TRUE)


@dataclass(frozen=True)
class Fields(Tuple):
    """A named tuple, such as `max` gives."""

    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Handle(Value):
    """Something that is only handed to PyTorch, such as a device."""

    var: Var


@dataclass(frozen=True)
class TensorForm(Form):
    type: TensorType
    mixed: bool

    def types(self) -> list[Type]:
        return [self.type, BOOL][: 1 + self.mixed]

    def leaves(self, s: Builder, value: Value) -> list[Expr]:
        if isinstance(value, Tensor):
            return [materialised(s, value), value.real][: 1 + self.mixed]
        found = as_number(value)
        assert found
        return [s.bind(Op(X, (found.expr,), family=Family.HOLD, name="number", of=self.type)), make.FALSE]

    def value(self, leaves: Iterator[Expr]) -> Value:
        base = next(leaves)
        assert isinstance(base, Var)
        return Tensor(base, (), next(leaves) if self.mixed else make.TRUE)

    def source(self, leaves: Iterator[str]) -> str:
        tensor = next(leaves)
        return f"surely_tensor({tensor}, {next(leaves)})" if self.mixed else tensor

    def union(self, s: Builder, other: Form) -> Form | None:
        mine = self.type
        if isinstance(other, NumberForm):
            holds = (BOOL, INT, FLOAT)[: 3 if mine.dtype.is_floating_point else 2 if mine.dtype == torch.int64 else 1]
            return replace(self, mixed=True) if all(k.weak and k.scalar in holds for k in other.kinds) else None
        if not isinstance(other, TensorForm) or (mine.dtype, mine.rank) != (other.type.dtype, other.type.rank):
            return None
        sample = max(mine.sample, other.type.sample, key=torch.numel)
        both = replace(mine, grad=mine.grad or other.type.grad, owned=mine.owned and other.type.owned, sample=sample)
        return TensorForm(both, self.mixed or other.mixed)


def sample(s: Builder, expr: Expr) -> Any:
    return sample_of(
        expr, ChainMap[Any, Any](s.notes(TensorNotes).operations, s.ranges.definitions), s.prologue.samples
    )


def _viewed(tensor: Tensor, value_of: Callable[[Expr], Any]) -> Any:
    """A sample of the view. Whatever the indices are, it is never empty."""
    found = tensor.stored.sample
    if not found.numel():
        found = found.new_zeros([max(1, extent) for extent in found.shape])
    for axis, pick in reversed(list(enumerate(tensor.picks))):
        extent = found.shape[axis]
        if isinstance(pick, Expr):
            found = found.select(axis, value_of(pick) % extent)
        elif isinstance(pick, Span):
            length = pick.length.value if isinstance(pick.length, Const) else max(1, pick.sample)
            found = found.index_select(axis, torch.arange(max(0, length), device=found.device) % extent)
        elif pick:
            found = found.index_select(axis, pick.positions.type.sample % extent)  # type: ignore[attr-defined]
    return found


def bind(s: Builder, op: Op) -> Var:
    var = s.bind(op := replace(op, place=(s.path, s.line)))
    s.notes(TensorNotes).operations[var] = op
    return var


def definition(s: Builder, tensor: Value) -> Op | None:
    found = s.notes(TensorNotes).operations
    return found.get(tensor.base) if isinstance(tensor, Tensor) and not tensor.picks else None


def recipe(s: Builder, expr: Expr, since: set[Var]) -> Hashable:
    """Equal for two expressions that were computed in the same way. Notes in `since` what it looked through."""
    found = s.notes(TensorNotes).operations.get(expr) or s.ranges.definitions.get(expr, expr)  # type: ignore[call-overload]
    if isinstance(found, Op) and found.family in (Family.READ, Family.ITEM, Family.POSITION):
        since.add(expr)  # type: ignore[arg-type]
        return found.formula, found.detail, tuple(recipe(s, arg, since) for arg in found.args)
    return (found.op, tuple(recipe(s, arg, since) for arg in found.args)) if isinstance(found, Map) else expr


def encoded(tensor: Tensor) -> tuple[tuple[Expr, ...], tuple[Pick, ...]]:
    """The operands and the `detail` of a read or a write of this view."""
    args: list[Expr] = [tensor.base]
    kinds = []
    for pick in tensor.all_picks:
        if isinstance(pick, Span):
            kinds.append(Pick.SPAN)
            args += [pick.start, pick.length, make.const(pick.step)]
        elif pick:
            kinds.append(Pick.AT if isinstance(pick, Expr) else Pick.LISTED)
            args.append(pick if isinstance(pick, Expr) else pick.positions)
        else:
            kinds.append(Pick.ALL)
    return tuple(args), tuple(kinds)


def materialised(s: Builder, tensor: Tensor) -> Var:
    if not any(tensor.picks):
        return tensor.base
    args, kinds = encoded(tensor)
    copies = Pick.LISTED in kinds
    of = replace(tensor.stored, rank=tensor.rank, owned=copies, sample=_viewed(tensor, lambda expr: sample(s, expr)))
    return bind(s, Op(READ, args, family=Family.READ, detail=kinds, aliases=not copies, of=of))


def surely(s: Builder, tensor: Tensor) -> Tensor:
    """The tensor, where a Python number would not do."""
    s.check(tensor.real, "a number is used as a tensor")
    return replace(tensor, real=make.TRUE)


def records_gradients(s: Builder) -> bool:
    if not torch.is_grad_enabled():
        s.prologue.require("not torch.is_grad_enabled()", "gradients are now recorded")
    return torch.is_grad_enabled() and not s.notes(TensorNotes).no_grad


def detached(s: Builder, tensor: Tensor) -> Tensor:
    if not tensor.stored.grad:
        return tensor
    of = replace(tensor.stored, grad=False, owned=False)
    op = Op(Support("without_graph")(X), (tensor.base,), family=Family.MAP, name="detach", aliases=True, of=of)
    return replace(tensor, base=bind(s, op), extents=Tensor(tensor.base, extents=tensor.extents).shape)


def operand(s: Builder, value: Value) -> Expr:
    if isinstance(value, Tensor):
        return materialised(s, detached(s, value) if s.notes(TensorNotes).no_grad else value)
    if isinstance(value, Handle):
        return value.var
    found = as_number(value)
    if not isinstance(found, Number) or found.expr.scalar.is_complex:
        s.refuse(f"{value.describe()} is handed to PyTorch")
    return found.expr


def _ask(s: Builder, formula: Formula, samples: list[Any]) -> Any:
    """What PyTorch gives. Made-up integers may be out of range, so zeros get a second try."""
    tensors = [each for each in samples if isinstance(each, torch.Tensor)]
    before = torch.get_rng_state(), [each._version for each in tensors if not each.is_inference()]
    tame = [x * 0 if isinstance(x, torch.Tensor) and x.dtype == torch.int64 else x for x in samples]
    for given in (samples, tame):
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                result = result_of(formula, given, runtime_namespace())
        except Exception as error:
            problem = str(error).partition("\n")[0]
            continue
        if not torch.equal(before[0], torch.get_rng_state()):
            torch.set_rng_state(before[0])
            s.refuse("it draws random numbers, which come in another order when drawn at once")
        if before[1] != [each._version for each in tensors if not each.is_inference()]:
            s.refuse("a call changes its arguments")
        return result
    s.refuse(f"PyTorch turns down a trial of this operation: {problem}")


def operate(s: Builder, formula: Formula, values: Sequence[Value | Expr], family: Family, **fields: Any) -> Value:
    """Stages a pure operation. The values are the formula's operands. `grad` overrides what they imply."""
    args = tuple(value if isinstance(value, Expr) else operand(s, value) for value in values)
    samples = fields.pop("samples", None) or [sample(s, arg) for arg in args]
    result = _ask(s, formula, samples)
    grad = fields.pop("grad", any(has_grad(arg.type) for arg in args))
    grad |= ("all gradients", None) in s.demands and not s.notes(TensorNotes).no_grad

    def type_of(found: Any, shared: bool) -> TensorType:
        if not isinstance(found, torch.Tensor) or found.layout != torch.strided or found.is_complex():
            s.refuse(f"a call gives a {type(found).__name__} that is no plain tensor of real numbers")
        return TensorType(found.dtype, found.ndim, grad and found.is_floating_point(), not shared, found)

    def is_shared(found: Any) -> bool:
        given = [each for each in (found, *samples) if isinstance(each, torch.Tensor) and each.layout == torch.strided]
        homes = [each.untyped_storage().data_ptr() for each in given]
        return bool(fields.get("aliases")) or (bool(homes) and homes[0] != 0 and homes[0] in homes[1:])

    if not isinstance(result, tuple | list):
        fields["aliases"] = shared = is_shared(result)
        return Tensor(bind(s, Op(formula, args, family=family, of=type_of(result, shared), **fields)))
    fields["aliases"] = shared = any(map(is_shared, result))
    whole = bind(s, Op(formula, args, family=family, of=Opaque("results"), sample=result, **fields))
    parts = (
        Op(ITEM(X, at), (whole,), family=Family.PART, detail=at, aliases=shared, of=type_of(part, shared))
        for at, part in enumerate(result)
    )
    items = tuple(Tensor(bind(s, part)) for part in parts)
    return Fields(items, names=getattr(type(result), "__match_args__", ()))


def tensor_from(s: Builder, formula: Formula, values: Sequence[Value | Expr], family: Family, **fields: Any) -> Tensor:
    result = operate(s, formula, values, family, **fields)
    assert isinstance(result, Tensor)
    return result


def as_leaf(s: Builder, tensor: Tensor) -> Tensor:
    """A new tensor with `requires_grad=True`, as is often written for the start of a sum."""
    if s.loops:
        s.refuse("each trip makes a tensor that collects gradients of its own")
    return tensor_from(s, AS_LEAF, [tensor], Family.OTHER, grad=True, aliases=True)


def converted(s: Builder, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor_from(s, Method("to")(X, dtype), [tensor], Family.MAP, name="to")


def device_of(s: Builder) -> Handle:
    """Where the first tensor that the region reads lives. A guard keeps the others there too."""
    return Handle(
        s.prologue.input(
            s.notes(TensorNotes).first_device("torch.get_default_device()"), "device", Opaque("device of the inputs")
        )
    )
