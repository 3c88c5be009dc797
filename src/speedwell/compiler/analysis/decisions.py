"""Which floats can reach a decision, where a change in the last bit becomes another branch, index or integer.

Values are followed through variables, arrays and lists without regard to the order of statements, so whatever
one trip of a loop leaves for the next is covered. An array or a list counts as one value.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from speedwell.compiler.analysis.effects import is_memory
from speedwell.compiler.ir.formulas import callees
from speedwell.compiler.ir.nodes import (
    Append,
    Assign,
    Build,
    Call,
    Check,
    Const,
    Expr,
    Fill,
    Load,
    Map,
    Program,
    Reduce,
    Reshape,
    Stmt,
    Store,
    Var,
    View,
)  # fmt: skip
from speedwell.compiler.ir.origins import Place
from speedwell.compiler.ir.primitives import COMPARISONS, PRIMITIVES
from speedwell.compiler.ir.types import BOOL, Array, List
from speedwell.compiler.ir.walk import children, statements, subexpressions, variables

_STEPS = {"floor", "ceil", "trunc", "rint", "sign", "fmod", "float_floor_divide", "float_remainder"}
"""These give floats, and yet jump."""
_STEPPING_CALLS = {
    "round_decimal", "unique", "union1d", "intersect1d", "setdiff1d", "setxor1d", "rankdata", "mode",
    "spearmanr", "kendalltau", "around", "round", "fix", "modf", "divmod", "unwrap",
}  # fmt: skip
_OF_RANGE = {"isnan", "isinf", "isfinite"}
_ENDING_AT_ONE = {"acos", "acosh", "arccos", "arccosh", "arcsin", "arctanh", "asin", "atanh"}
_ENDING_AT_ZERO = {"log", "log10", "log2", "sqrt"}
"""Beyond the end of its domain, a function gives NaN or raises."""

Reason = Callable[[Expr], str | None]
"""Tells why an operation may round differently wherever it stands."""


def _floats(exprs: Iterable[Expr]) -> list[Expr]:
    return [expr for expr in exprs if not isinstance(expr, Const) and expr.type.holds_floats]


def _calls_any(call: Call, names: set[str]) -> bool:
    return any(callee.name in names for callee in callees(call.formula))


def _decided_by(expr: Expr) -> list[Expr]:
    """The floats on which this very operation's result depends by steps."""
    match expr:
        case Map("copysign", (_, sign)):
            return _floats([sign])
        case Map(op, args) if op in _STEPS or not (expr.scalar.is_inexact or op in _OF_RANGE):
            return _floats(args)
        case Reduce("argmin" | "argmax", _, body):
            return _floats([body])
        case Call() if _calls_any(expr, _OF_RANGE):
            return []
        case Call(_, args) if not expr.type.holds_floats or _calls_any(expr, _STEPPING_CALLS):
            return _floats(args)
    return []


def _shares_memory(stmt: Stmt) -> list[tuple[Expr, Expr]]:
    match stmt:
        case Assign(target, (Var() as other) | View(other) | Reshape(other) | Load(other)) if is_memory(target):
            return [(target, other)]
        case Assign(target, Call(_, args, "effect")) if is_memory(target):
            return [(target, arg) for arg in args if isinstance(arg.type, Array | List)]
        case Store(items, _, value) | Append(items, value) if is_memory(value):
            return [(items, value)]
    return []


@dataclass(frozen=True)
class Decision:
    statement: Stmt
    operation: Expr
    operands: list[Expr]
    only_checks: bool
    """It settles nothing but whether the fast path gives up, as it must where the original raises."""


class Flow:
    """The graph of what each float is computed from."""

    def __init__(self, program: Program) -> None:
        self.statements = list(statements(program.body))
        self.sources: dict[Expr, dict[Expr, None]] = defaultdict(dict)
        self.users: dict[Var, list[Stmt]] = defaultdict(list)
        for stmt in self.statements:
            for var in variables(stmt):
                self.users[var].append(stmt)
            for value, parts in self._links(stmt):
                if value.type.holds_floats:
                    self.sources[value].update(dict.fromkeys(_floats(parts)))

    @staticmethod
    def _links(stmt: Stmt) -> Iterator[tuple[Expr, Iterable[Expr]]]:
        for expr in subexpressions(stmt):
            if isinstance(expr, Map | Load | Build | Reduce | Call):
                yield expr, children(expr)
            if isinstance(expr, Call) and expr.kind == "effect":
                yield from ((arg, expr.args) for arg in expr.args if isinstance(arg.type, Array | List))
        if isinstance(stmt, Assign | Store | Fill | Append):
            yield stmt.target if isinstance(stmt, Assign) else children(stmt)[0], [stmt.value]
        for one, other in _shares_memory(stmt):
            yield from ((one, [other]), (other, [one]))

    def upstream(self, values: Iterable[Expr]) -> set[Expr]:
        """These values, and all that they are computed from."""
        found = set(values)
        pending = list(found)
        while pending:
            new = [source for source in self.sources.get(pending.pop(), ()) if source not in found]
            found.update(new)
            pending += new
        return found

    def decisions(self) -> Iterator[Decision]:
        checked = self._only_checked()
        for stmt in self.statements:
            only_checks = isinstance(stmt, Check) or (isinstance(stmt, Assign) and stmt.target in checked)
            for expr in dict.fromkeys(subexpressions(stmt)):
                if (operands := _decided_by(expr)) and not self._is_harmless(stmt, expr):
                    raises = only_checks and isinstance(expr, Map) and expr.op in ("less", "greater")
                    is_near = raises and (not tests_sign(expr) or self._is_difference(operands[0], set()))
                    yield Decision(stmt, expr, operands, only_checks and not is_near)
                elif isinstance(expr, Map) and expr.op in _OF_RANGE and (edges := self._near_edges(expr.args[0])):
                    yield Decision(stmt, expr, edges, False)

    def _near_edges(self, value: Expr) -> list[Expr]:
        """What went into this value and may lie at the very end of a function's domain, as a cosine does at 1."""
        calls = [(each.op.rpartition(".")[2], each.args[0]) for each in self.upstream([value]) if isinstance(each, Map)]
        near = (
            x for op, x in calls if op in _ENDING_AT_ONE or (op in _ENDING_AT_ZERO and self._is_difference(x, set()))
        )
        return sorted(_floats(near), key=repr)

    def _is_difference(self, value: Expr, seen: set[Expr]) -> bool:
        """Or a sum or a multiple of one, which rounding can take below zero."""
        scales = isinstance(value, Map) and value.op in ("multiply", "divide") and value.args[0] != value.args[1]
        if value in seen or (isinstance(value, Map) and value.op not in ("add", "subtract", "cast") and not scales):
            return False
        seen.add(value)
        is_one = isinstance(value, Map) and value.op == "subtract"
        return is_one or any(self._is_difference(source, seen) for source in self.sources.get(value, ()))

    def _only_checked(self) -> set[Var]:
        found: set[Var] = set()
        for stmt in reversed(self.statements):
            if isinstance(stmt, Assign) and stmt.target.type == BOOL:
                users = self.users[stmt.target]
                if all(isinstance(u, Check) or (isinstance(u, Assign) and u.target in found) for u in users):
                    found.add(stmt.target)
        return found

    def _is_harmless(self, stmt: Stmt, operation: Expr) -> bool:
        """A call whose result nobody reads, or a comparison that only picks one of its operands, as in `max(a, b)`."""
        name: Expr = operation
        users = [stmt]
        if isinstance(stmt, Assign) and stmt.value == operation:
            name, users = stmt.target, self.users[stmt.target]
        if isinstance(operation, Call):
            return not users and not any(
                isinstance(arg.type, Array) and arg.scalar.is_inexact for arg in operation.args
            )
        if not isinstance(operation, Map) or operation.op not in COMPARISONS:
            return False
        parts = [part for user in users for part in subexpressions(user)]
        picks = [part for part in parts if isinstance(part, Map) and part.op == "select" and part.args[0] == name]
        return len(picks) == parts.count(name) and all({*pick.args[1:]} == {*operation.args} for pick in picks)

    def cancelling(self, among: Iterable[Expr]) -> set[Expr]:
        """What goes into these values' subtractions, after which rounding may be all that is left."""
        differences = (value for value in among if isinstance(value, Map) and value.op == "subtract")
        return self.upstream(operand for difference in differences for operand in _floats(difference.args))

    def deciding(self, needs: Mapping[Expr, list[Expr]]) -> set[Expr]:
        """Every value whose last bit can change a decision. `needs` has other operands for some operations."""
        operands: list[Expr] = []
        signs: list[Expr] = []
        for decision in self.decisions():
            of_sign = decision.only_checks and tests_sign(decision.operation)
            (signs if of_sign else operands).extend(needs.get(decision.operation, decision.operands))
        return self.upstream(operands) | self.cancelling(self.upstream(signs))


def tests_sign(operation: Expr) -> bool:
    """As a square root does, of what is never negative unless it is a difference."""
    match operation:
        case Map("less", (_, Const(value=0))):
            return True
    return False


@dataclass(frozen=True, order=True)
class Flip:
    """A decision that may come out differently in a kernel."""

    place: Place
    source: Place
    reason: str


def inexact_operation(expr: Expr) -> str | None:
    """Why a scalar operation may differ from the one that it stands for."""
    if not isinstance(expr, Map) or PRIMITIVES[expr.op].exact:
        return None
    return "sums in another order" if expr.op == "unordered_add" else f"another version of {expr.op.rpartition('.')[2]}"


def possible_flips(program: Program, reason_of: Reason) -> list[Flip]:
    """In a staged program, each line that decides on a value which no kernel can compute to the last bit."""
    flow, origins = Flow(program), program.origins
    rounded: dict[Expr, tuple[Place, str]] = {}
    for stmt in flow.statements:
        if isinstance(stmt, Assign) and (place := origins.places.get(stmt.target.number)):
            for expr in _floats(subexpressions(stmt)):
                if reason := _reason_of_line(expr, origins.rounding.get(place, ())) or reason_of(expr):
                    rounded.setdefault(expr, (place, reason))
    results: dict[Expr, list[Expr]] = defaultdict(list)
    for value, sources in flow.sources.items():
        for source in sources:
            results[source].append(value)
    reached = list(rounded)
    for value in reached:
        for result in results[value]:
            if result not in rounded:
                rounded[result] = rounded[value]
                reached.append(result)
    flips: dict[Place, Flip] = {}
    for decision in flow.decisions():
        for operand in decision.operands:
            if operand in rounded and not decision.only_checks:
                place = _place_of(decision.statement, program) or rounded[operand][0]
                flips.setdefault(place, Flip(place, *rounded[operand]))
    return sorted(flips.values())


def _reason_of_line(expr: Expr, of_its_line: Iterable[str]) -> str | None:
    computes = isinstance(expr, Map | Reduce) or (isinstance(expr, Call) and expr.kind != "library")
    return min(of_its_line, default=None) if computes else None


def _place_of(stmt: Stmt, program: Program) -> Place | None:
    """A statement that assigns nothing belongs with the latest of its operands."""
    named = [stmt.target] if isinstance(stmt, Assign) else []
    candidates = (*named, *sorted(variables(stmt), key=lambda var: -var.number))
    return next(filter(None, (program.origins.places.get(var.number) for var in candidates)), None)
