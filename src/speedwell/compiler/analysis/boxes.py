"""The box of an array's indices that a store can reach, as seen from an earlier and earlier point in the program."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import linear, minus, plus, times
from speedwell.compiler.ir.nodes import Alloc, Assign, Call, Const, Dim, Expr, For, Map, Stmt, Stride, Var, View, While
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import INT, Array, Scalar
from speedwell.compiler.ir.walk import assigned, map_children, subexpressions, variables

Span = tuple[Expr, Expr]
"""The lowest and the highest index. Either may be out of range, since no check has been passed yet."""

_NODE_LIMIT = 80


@dataclass(frozen=True)
class Box:
    array: Var
    spans: tuple[Span | None, ...]
    """For each axis. None if it could be anywhere along it."""

    @staticmethod
    def whole(array: Var) -> "Box":
        assert isinstance(array.type, Array)
        return Box(array, (None,) * array.type.rank)

    @property
    def bounds(self) -> list[Span]:
        return [span or (make.ZERO, minus(Dim(self.array, axis), 1)) for axis, span in enumerate(self.spans)]

    def mapped(self, change: Callable[[Expr, Expr], Span | None]) -> "Box":
        """What reads memory or may fail means something only where it stands, so such a span is lost."""
        plain = (span and (_unchecked(span[0]), _unchecked(span[1])) for span in self.spans)
        return Box(self.array, tuple(change(*span) if span and all(map(_can_move, span)) else None for span in plain))


def box_before(stmt: Stmt, box: Box) -> Box | None:
    """The same elements, in terms of the variables before a statement. None if the array has no name there."""
    changed = set(assigned([stmt]))

    def earlier(expr: Expr) -> Expr | None:
        if not variables(expr) & changed:
            return expr
        match stmt:
            case Assign(target, View() | Alloc() as made):
                return _rewritten(expr, lambda e: made.shape[e.axis] if type(e) is Dim and e.array == target else e)
            case Assign(target, value) if isinstance(value, Var) or isinstance(target.type, Scalar):
                return _rewritten(expr, lambda e: value if e == target else e)
        return None

    def span(low: Expr, high: Expr) -> Span | None:
        first, last = earlier(low), earlier(high)
        return (first, last) if first and last else None

    moved = box.mapped(span)
    match stmt:
        case _ if box.array not in changed:
            return moved.mapped(lambda *same: same)
        case Assign(_, Var() as source):
            return Box(source, moved.spans)
        case Assign(_, View() as view):
            return Box(view.array, tuple(_in_base(view, pick, moved) for pick in view.picks))
    return None


def box_over(loop: For | While, box: Box) -> Box | None:
    """What all trips reach, given what one reaches from its start."""
    changed = set(assigned(loop.body))
    known: dict[Expr, Span] = {}
    if isinstance(loop, For) and loop.var not in changed:
        known[loop.var] = (loop.start, minus(loop.stop, 1)) if loop.step > 0 else (plus(loop.stop, 1), loop.start)

    def span(low: Expr, high: Expr) -> Span | None:
        first, last = (_extremes(end, known, set(assigned([loop]))) for end in (low, high))
        return (first[0], last[1]) if first and last else None

    return None if box.array in changed else box.mapped(span)


def _in_base(view: View, pick: Expr | Stride, box: Box) -> Span:
    if not isinstance(pick, Stride):
        return pick, pick
    ends = box.spans[pick.axis] or (make.ZERO, minus(view.shape[pick.axis], 1))
    first, last = (plus(pick.start, times(end, pick.step)) for end in ends)
    return (first, last) if pick.step > 0 else (last, first)


def _extremes(expr: Expr, known: dict[Expr, Span], changing: set[Var]) -> Span | None:
    form = linear(expr)
    low = high = make.lift(form.constant)
    for atom, factor in form.terms.items():
        if not (span := _extremes_of_atom(atom, known, changing)):
            return None
        least, most = span if factor > 0 else span[::-1]
        low, high = plus(low, times(least, factor)), plus(high, times(most, factor))
    return low, high


def _extremes_of_atom(atom: Expr, known: dict[Expr, Span], changing: set[Var]) -> Span | None:
    if not variables(atom) & changing:
        return atom, atom
    if not isinstance(atom, Map) or atom.op not in ("floor_divide", "maximum", "minimum", "multiply", "select"):
        return known.get(atom)
    left, right = (_extremes(arg, known, changing) for arg in atom.args[-2:])
    if not left or not right or (atom.op == "floor_divide" and right[0] != right[1]):
        return None
    by_constant = atom.op == "floor_divide" and isinstance(right[0], Const) and right[0].value > 0
    if by_constant or atom.op in ("maximum", "minimum"):
        return make.apply(atom.op, left[0], right[0]), make.apply(atom.op, left[1], right[1])
    ends = [*left, *right] if atom.op == "select" else [make.apply(atom.op, *pair) for pair in product(left, right)]
    least, most = (reduce(partial(make.apply, op), dict.fromkeys(ends)) for op in ("minimum", "maximum"))
    return least, most


def _rewritten(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    return new if (new := change(expr)) is not expr else map_children(expr, lambda child: _rewritten(child, change))


def _unchecked(expr: Expr) -> Expr:
    """The store is reached only if no check fails."""
    expr = map_children(expr, _unchecked)
    if isinstance(expr, Map) and expr.op in ("checked_add", "checked_subtract", "checked_multiply"):
        return Map(expr.op.removeprefix("checked_"), expr.args, of=INT)
    return expr


def _can_move(expr: Expr) -> bool:
    parts = subexpressions(expr)
    fails = any(isinstance(part, Call) or (isinstance(part, Map) and PRIMITIVES[part.op].fails) for part in parts)
    return len(parts) < _NODE_LIMIT and not fails and not reads(expr)
