"""Where only a few of a sorted array are read, at its ends or by their ranks, finds those and leaves the rest unsorted.

NumPy's default `argsort` leaves ties in an order of its own, so it is still called if those few have any.

Example: `sort_ends_only`, given x=np.random.rand(900)

    total = 0.0
    for i in range(9):
        total += np.sort(np.abs(x - x[i]))[3]
    return total

Result:

          t1 = x[i]
          t2 = [absolute(subtract(x[k], t1)) for k < x.shape[0]]
    -     t3 = library expect_array(np.sort(t2), np.float64, 1)
    +     t3 = pure sorted_at_ends(t2, 4, 0)
          check equal(t3.shape[0], x.shape[0])
          t4 = t3[3]
"""

from collections.abc import Iterator
from dataclasses import replace

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.analysis.sizes import estimate
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Applied, Constant, Library, Method, Support, X
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Build,
    Call,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Stride,
    Var,
    View,
)  # fmt: skip
from speedwell.compiler.ir.types import BOOL, INT, Array
from speedwell.compiler.ir.walk import assigned, blocks, children, expressions, map_blocks, map_expressions, variables
from speedwell.compiler.kernels.passes.across_trips import Facts, bound_of, span_of

Spans = dict[Var, tuple[Expr, Expr]]

_SMALLEST_SHARE = 12
"""One in so many may be wanted, before a full sort is as quick."""
_ALONG = Var("along", of=INT)
"""Stands for a position in a view."""
_MOST_RANKS = 4
_TIES = Support("has_ties")


def sort_ends_only(program: Program) -> Program:
    facts = Facts(program)

    def selected(block: Block) -> Block:
        result = [map_blocks(stmt, selected) for stmt in block]
        for at in reversed(range(len(result))):
            stmt = result[at]
            if isinstance(stmt, Assign) and isinstance(stmt.value, Call) and (kind := _kind_of_sort(stmt.value)):
                result[at:] = _selection(facts, stmt.target, stmt.value, kind, result[:at], tuple(result[at + 1 :]))
        return tuple(result)

    return replace(program, body=selected(program.body))


def _kind_of_sort(call: Call) -> str | None:
    """Of real numbers along their last axis: `values`, a `stable` order, or `any` order."""
    match call.formula, call.args:
        case Applied(Support("stable_order")), _:
            return "stable"
        case Applied(Support("sorted_copy")), _:
            return "values"
        case Applied(Support("expect_array"), (Applied(callee, (first,), keywords), *_)), (Var(of=Array() as of),):
            options = {name: value.value if isinstance(value, Constant) else value for name, value in keywords}
            is_stable = options.pop("kind", None) in ("stable", "mergesort")
            is_last = options.pop("axis", -1) in (-1, of.rank - 1)
            if (
                first == X
                and is_last
                and not options
                and of.rank <= 2
                and not of.element.is_complex
                and of.element != BOOL
            ):
                if callee in (Library("numpy", "argsort"), Method("argsort")):
                    return "stable" if is_stable else "any"
                return "values" if callee == Library("numpy", "sort") else None
    return None


def _reads_of(array: Var, node: Expr | Stmt, spans: Spans) -> Iterator[tuple[Expr, Spans]]:
    """Each position that is read along the last axis, and the spans of the counters around it."""
    if isinstance(node, Build | Reduce | Fill):
        spans = spans | {axis.var: (make.ZERO, minus(axis.extent, 1)) for axis in node.axes}
    if isinstance(node, Load) and node.array == array:
        yield node.index[-1], spans
    if isinstance(node, View) and node.array == array:
        pick = node.picks[-1]
        if isinstance(pick, Stride):
            spans = spans | {_ALONG: (make.ZERO, minus(node.shape[pick.axis], 1))}
        yield plus(pick.start, times(_ALONG, pick.step)) if isinstance(pick, Stride) else pick, spans
    for child in children(node):
        yield from _reads_of(array, child, spans)
    for stmt in (stmt for block in blocks(node) for stmt in block) if isinstance(node, Stmt) else ():
        yield from _reads_of(array, stmt, spans | {node.var: span_of(node)} if isinstance(node, For) else spans)


def _selection(facts: Facts, result: Var, sort: Call, kind: str, earlier: list[Stmt], later: Block) -> Block:
    ranges, unchanged, [values] = facts.ranges, (Assign(result, sort), *later), sort.args
    assert isinstance(values, Var) and isinstance(values.type, Array)
    if facts.assignments[result] > 1:
        return unchanged
    made = [stmt.value for stmt in earlier if isinstance(stmt, Assign) and stmt.target == values]
    size = made[-1].axes[-1].extent if made and isinstance(made[-1], Build) else Dim(values, values.type.rank - 1)
    positions = [found for stmt in later for found in _reads_of(result, stmt, {})]
    others = (each for each in expressions(later) if isinstance(each, Dim) or _tests_ties(each, result))
    if len(positions) + sum(result in variables(each) for each in others) != [*expressions(later)].count(result):
        return unchanged

    def guess(count: Expr) -> int:
        is_clipped = isinstance(count, Map) and count.op == "minimum"
        return min(map(guess, children(count))) if is_clipped else estimate(count, ranges)

    counts, unknown = [make.ZERO, make.ZERO], {result, *assigned(later)}
    for position, spans in positions:
        spans = {var: (ranges.normal(low), ranges.normal(high)) for var, (low, high) in spans.items()}
        low, high = (bound_of(ranges.normal(position), spans, upper) for upper in (False, True))
        options = [(0, plus(high, 1)), (1, ranges.normal(minus(size, low)))] if low and high else []
        usable = [(end, count) for end, count in options if not (variables(count) & unknown or reads(count))]
        end, count = min(usable, key=lambda option: guess(option[1]), default=(0, None))
        if not count or guess(count) * _SMALLEST_SHARE > guess(size):
            return _by_rank(facts, result, sort, later) or unchanged
        counts[end] = count if counts[end] in (make.ZERO, count) else make.apply("maximum", counts[end], count)
    if kind == "any" or any(_tests_ties(each, result) for each in expressions(later)):
        counts = [count if count == make.ZERO else plus(count, 1) for count in counts]
    function = "sorted_at_ends" if kind == "values" else "order_at_ends"
    ends = make.call(function, values, *counts, fails=False, of=sort.of)
    if kind != "any":
        shortened = map_expressions(
            later,
            lambda e: replace(e, args=(*e.args[:2], *counts)) if isinstance(e, Call) and _tests_ties(e, result) else e,
        )
        return (Assign(result, ends), *shortened)
    few, whole, tied = facts.names.like(result), facts.names.like(result), facts.names.fresh(BOOL, "tied")
    return (
        Assign(few, ends),
        Assign(tied, make.call(_TIES.name, values, few, *counts, fails=False, of=BOOL)),
        If(tied, (Assign(whole, sort), Assign(result, whole)), (Assign(result, few),)),
        *later,
    )


def _by_rank(facts: Facts, result: Var, sort: Call, later: Block) -> Block:
    """A few values from anywhere in the order are selected one by one."""
    [values] = sort.args

    def is_read(stmt: Stmt) -> bool:
        return isinstance(stmt, Assign) and isinstance(stmt.value, Load) and stmt.value.array == result

    def selected(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Assign) and is_read(stmt):
            rank = children(stmt.value)[1]
            return Assign(stmt.target, make.call("value_of_rank", values, rank, fails=False, of=result.scalar))
        return map_blocks(stmt, lambda arm: map(selected, arm)) if isinstance(stmt, If) else stmt

    if sort.callee != Support("sorted_copy") or facts.mentions[result] > _MOST_RANKS:
        return ()
    changed = tuple(map(selected, later))
    return () if result in expressions(changed) or values in facts.aliases.changed_by(later) else changed


def _tests_ties(expr: Expr, order: Var) -> bool:
    return isinstance(expr, Call) and expr.callee == _TIES and expr.args[1] == order
