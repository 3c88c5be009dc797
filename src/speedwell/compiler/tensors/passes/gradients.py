"""Finds the results whose graph, once batched, could give other gradients than the loop's.

In the example, the loop's graph never holds the `loss` of a trip that is skipped. The batched graph holds every
trip's, and sends the skipped ones a zero. That zero turns into NaN at a slope that is not finite, and it is not None.
What is found here is checked on each call, by `runtime.tensors.graphs`.

Example: `origins_of`, given x=torch.rand(5, requires_grad=True)

    total = torch.zeros(())
    for i in range(len(x)):
        loss = x[i].exp()
        if loss < 2:
            total = total + loss
    return total

Result:

    Origins(possible={x}, has_slopes=True, has_stray_slopes=True, drops=True)
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import reduce

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Method
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Break,
    Const,
    Expr,
    For,
    If,
    Load,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import List, Opaque, Scalar
from speedwell.compiler.ir.walk import assigned, blocks, children, statements, variables
from speedwell.compiler.tensors.nodes import AS_LEAF, PICKED_FROM, Family, Op, has_grad, sample_of
from speedwell.compiler.tensors.passes.dependence import Facts, base_of, operations, used

_PIECES = Opaque("tensors")
_SAVE_NOTHING = frozenset(
    "add sub neg pos sum mean to clone contiguous detach transpose unsqueeze squeeze flatten".split()  # noqa: SIM905
)
_PICK_ELEMENTS = frozenset({"relu", "clamp", "clamp_min", "clamp_max", "where", "masked_fill", "topk", "sort"})
"""Their backward pass moves and masks the gradient, and multiplies it by nothing."""
_ONLY_MOVE = (Family.READ, Family.WRITE, Family.JOIN, Family.RESHAPE, Family.COLLECT, Family.HOLD, Family.PART)


@dataclass(frozen=True)
class Origins:
    """The sources of gradients that a value is computed from. For a list, those of any one item."""

    possible: frozenset[Var] = frozenset()
    certain: frozenset[Var] | None = frozenset()
    """In every trip in which it is a tensor. None, for an empty list or an unread value, stands for all."""
    may_be_number: bool = False
    doubted: frozenset[Var] = frozenset()
    """They may reach it only through trips that the loop leaves out."""
    has_slopes: bool = False
    """Its gradient is multiplied by values, which may be bad."""
    has_stray_slopes: bool = False
    """By those of a step that does not surely go into the result. Any other spoils the loop's gradient too."""
    drops: bool = False
    """Some trips compute a part of it that has those, and leave that out."""

    @property
    def uneven(self) -> frozenset[Var]:
        """Those that some trips may have, and others not."""
        if self.may_be_number:
            return self.possible
        return frozenset() if self.certain is None else self.possible - self.certain

    def either(self, other: "Origins") -> "Origins":
        known = [each.certain for each in (self, other) if each.certain is not None]
        return Origins(
            self.possible | other.possible,
            frozenset.intersection(*known) if known else None,
            self.may_be_number or other.may_be_number,
            self.doubted | other.doubted,
            self.has_slopes or other.has_slopes,
            self.has_stray_slopes or other.has_stray_slopes,
            self.drops or other.drops,
        )


_State = dict[Var, Origins]


def is_source(var: Var) -> bool:
    """Of an input: whether gradients can flow to it, or to something in it."""
    return has_grad(var.type) or var.type in (_PIECES, Opaque("layer"))


def makes_leaf(op: Op) -> bool:
    return op.formula == AS_LEAF


def _only_adds(op: Op) -> bool:
    return op.family in _ONLY_MOVE or op.name in _SAVE_NOTHING


def _keeps_zeros(op: Op) -> bool:
    """Whether a gradient of zero stays zero, whatever the operands hold."""
    if op.family == Family.MAP and op.name in ("mul", "truediv") and len(op.args) == 2 and not op.has_keywords:
        factors = op.args if op.name == "mul" else op.args[1:]
        return any(isinstance(each, Const) and 1e-4 <= abs(each.value) <= 1e4 for each in factors)  # even as float16
    return _only_adds(op) or op.name in _PICK_ELEMENTS


def saves_tensors(body: Block) -> bool:
    """Whether a backward pass uses up the loop's graph. One of sums and views alone can be used again."""
    tracked = (op for _, op in operations(body) if any(has_grad(arg.type) for arg in (op, *op.args)))
    return any(not _only_adds(op) for op in tracked if _operands(op))


def never_empty(body: Block, program: Program) -> dict[Var, Expr]:
    """The loops that have trips on the captured inputs, each with a condition on the inputs that keeps it so."""
    facts, found = Facts(body), {}
    for loop in (stmt for stmt in statements(body) if isinstance(stmt, For)):
        first, last = (facts.form(end).expr() for end in (loop.start, loop.stop)[:: 1 if loop.step > 0 else -1])
        condition = make.below(first, last)
        if variables(condition) <= set(program.inputs) - facts.written and sample_of(condition, {}, program.samples):
            found[loop.var] = condition
    return found


def origins_of(result: Var, body: Block, inputs: Iterable[Var], with_trips: Collection[Var] = ()) -> Origins:
    """`body` still has the loops as they were written. Those whose variables are in `with_trips` are never empty."""
    sources = {var: Origins(frozenset({var}), frozenset({var})) for var in inputs if is_source(var)}
    walk = _Walk(body, result, with_trips)
    found = (walk.forward(body, sources, []) or {}).get(result, Origins())
    if isinstance(result.type, List):
        return replace(found, drops=found.has_slopes)
    return found


def _operands(value: Expr) -> list[Var]:
    """Those from which its gradient history continues."""
    if isinstance(value, Var | Load):
        return [value if isinstance(value, Var) else value.array]
    if not isinstance(value, Op) or not (has_grad(value.type) or isinstance(value.type, Opaque)):
        return []
    if value.name == "detach" or value.name.endswith("_like") or value.family == Family.FILL or makes_leaf(value):
        return []
    args = value.args[:1] if value.name.endswith("_as") else value.args
    return [arg for arg in args if isinstance(arg, Var) and not isinstance(arg.type, Scalar)]


def _picks_one(value: Expr) -> bool:
    """Whether the loop takes single items of a list here, and has nothing to do with the others."""
    return isinstance(value, Load) or (isinstance(value, Op) and value.detail == PICKED_FROM)


def _takes_numbers(op: Op) -> bool:
    """As Python's operators do. A call of PyTorch has made sure that it gets tensors."""
    is_call = isinstance(op.callee, Library | Method) and op.name not in ("to", "clone")
    return op.family in (Family.READ, Family.COLLECT) or (op.family == Family.MAP and not is_call)


def _computed(op: Op, given: list[Origins]) -> Origins:
    whole = reduce(Origins.either, given)
    whole = replace(whole, has_slopes=whole.has_slopes or (bool(whole.possible) and not _keeps_zeros(op)))
    tensors = [each for each in given if not (each.may_be_number and _takes_numbers(op))]
    if not tensors:
        return whole
    certain = frozenset().union(*(each.certain or () for each in tensors))
    return replace(whole, certain=certain, may_be_number=False, doubted=whole.doubted - certain)


def _met(*states: _State | None) -> _State | None:
    """Where paths meet. None is a path that does not get there."""
    arriving = [state for state in states if state is not None]
    result: _State = {}
    for state in arriving:
        for var, found in state.items():
            result[var] = found if result.get(var, found) is found else result[var].either(found)
    return result if arriving else None


class _Walk:
    """Backwards to find which values surely end up in one result, and then forwards to follow the others."""

    def __init__(self, body: Block, result: Var, with_trips: Collection[Var]) -> None:
        self.facts, self.with_trips = Facts(body), with_trips
        self.everything = frozenset({result, *used(body), *assigned(body)})
        loops = (stmt for stmt in statements(body) if isinstance(stmt, For | While))
        self.in_loops = {id(stmt) for loop in loops for stmt in statements(loop.body)}
        self.kept_after: dict[int, frozenset[Var]] = {}
        self.kept_between_trips: dict[int, frozenset[Var]] = {}
        self.backward(body, frozenset() if isinstance(result.type, List) else frozenset({result}), frozenset())

    def backward(self, block: Block, kept: frozenset[Var], on_break: frozenset[Var]) -> frozenset[Var]:
        for stmt in reversed(block):
            self.kept_after[id(stmt)] = kept & self.kept_after.get(id(stmt), kept)
            match stmt:
                case Assign(_, Op(family=Family.WRITE) as op):
                    kept = kept.union(_operands(op.args[-1])) if base_of(op) in kept else kept
                case Assign(target, value) if target in kept:
                    kept = (kept - {target}).union(() if _picks_one(value) else _operands(value))
                case Append(items, value) if items in kept:
                    kept = kept.union(_operands(value))
                case Store(items):
                    kept -= self.facts.sharing(items)
                case If():
                    kept = frozenset.intersection(*(self.backward(arm, kept, on_break) for arm in blocks(stmt)))
                case For() | While():
                    head, before = kept if isinstance(stmt, For) else self.everything, None
                    while head != before:
                        head, before = head & self.backward(stmt.body, head, kept), head
                    has_trips = isinstance(stmt, For) and stmt.var in self.with_trips
                    kept = self.backward(stmt.body, head, kept) if has_trips else head
                    head |= kept - {*assigned(stmt.body), *self.facts.changed_by(stmt.body)}
                    self.kept_between_trips[id(stmt)] = head & self.kept_between_trips.get(id(stmt), head)
                case Break():
                    kept = on_break
        return kept

    def forward(self, block: Block, start: _State, breaks: list[_State]) -> _State | None:
        state: _State | None = dict(start)
        for stmt in block:
            if state is None:
                break
            kept = self.kept_after[id(stmt)]
            match stmt:
                case If():
                    state = _doubting(_met(*(self.forward(arm, state, breaks) for arm in blocks(stmt))), kept)
                case For() | While():
                    state = _doubting(self._trips(stmt, state), kept)
                case Break():
                    breaks.append(state)
                    return None
                case _:
                    for var, found in self._changes(stmt, state).items():
                        if var not in kept and found.has_slopes:
                            found = self._left_out(stmt, found)
                        state |= _doubting({var: found}, kept) or {}
        return state

    def _left_out(self, stmt: Stmt, found: Origins) -> Origins:
        """For what a statement gives, where that may not go into the result."""
        op = stmt.value if isinstance(stmt, Assign) else None
        is_stray = found.has_stray_slopes or (isinstance(op, Op) and not _keeps_zeros(op))
        return replace(found, has_stray_slopes=is_stray, drops=found.drops or (is_stray and id(stmt) in self.in_loops))

    def _trips(self, loop: For | While, head: _State) -> _State | None:
        while True:
            breaks: list[_State] = []
            end = self.forward(loop.body, head, breaks)
            again = _doubting(_met(head, end), self.kept_between_trips[id(loop)])
            if again is None or again == head:
                return _met(end if isinstance(loop, For) and loop.var in self.with_trips else head, *breaks)
            head = again

    def _changes(self, stmt: Stmt, state: _State) -> _State:
        def origins(value: Expr) -> list[Origins]:
            return [state.get(var, Origins()) for var in _operands(value)] or [Origins()]

        match stmt:
            case Assign(_, Op(family=Family.WRITE) as op):
                [value], base = origins(op.args[-1]), base_of(op)
                value = replace(value, may_be_number=False, certain=value.possible - value.uneven)
                shown = self._added(base, replace(value, certain=None), state)
                return shown | {base: _computed(op, [*origins(base), value])}
            case Append() | Store():
                items = children(stmt)[0]
                assert isinstance(items, Var)
                return self._added(items, origins(stmt.value)[0], state)
            case Assign(target, Alloc()):
                return {target: Origins(certain=None)}
            case Assign(target, Op() as op) if makes_leaf(op):
                return {target: Origins(frozenset({target}), frozenset({target}))}
            case Assign(target, Op(name="number")):
                return {target: Origins(certain=None, may_be_number=True)}
            case Assign(target, Op() as op) if not _picks_one(op):
                found = _computed(op, origins(op))
                if pieces := {var for var in variables(op) if var.type == _PIECES} & found.possible:
                    # Each has a graph of its own, and the loop never meets those that it skips.
                    return {target: Origins(frozenset(pieces), doubted=frozenset(pieces))}
                return {target: found}
            case Assign(target, value) if not isinstance(target.type, Scalar):
                return {target: origins(value)[0]}
        return {}

    def _added(self, holder: Var, value: Origins, state: _State) -> _State:
        """What goes into a list or a tensor shows under all its names."""
        names = (
            var for var in self.facts.sharing(holder) if isinstance(var.type, List) == isinstance(holder.type, List)
        )
        return {var: state.get(var, Origins()).either(value) for var in names if var in state or var == holder}


def _doubting(state: _State | None, kept: frozenset[Var]) -> _State | None:
    """If the trips that have a source are the very ones that are left out, the result does not have it."""
    if state is None:
        return None
    return {
        var: found
        if var in kept or found.uneven <= found.doubted
        else replace(found, doubted=found.doubted | found.uneven)
        for var, found in state.items()
    }
