"""Shares the work of windows that overlap: sums, extremes and ranks of a slice that moves or grows with a loop.

Before the loop, a table gets the result for every window of the usual width, or for every length of a growing one. A
window that an end clips is folded as before. Ranks are read from a window that is kept in order.

Example: `slide_windows`, given x=np.random.rand(400), w=30

    out = np.zeros(len(x))
    for i in range(w, len(x)):
        out[i] = x[i - w : i].max()
    return out

Result:

      guard greater_equal(w, 1)
      out = [0.0 for k < x.shape[0]]
    + x_terms = [select(and(less_equal(0, k2), less(k2, x.shape[0])), x[k2], 0.0) for k2 <
    +             maximum(subtract(x.shape[0], 1), 0)]
    + sliding_max = pure sliding_folds(MAXIMA, -inf, x_terms, w)
      for i in range(w, x.shape[0], 1):
    -     t1 = max(x[subtract(add(i, k3), w)] for k3 < w)
    +     t1 = sliding_max[subtract(i, w)]
          out[i] = t1
      return out
"""

from dataclasses import replace
from functools import cached_property

from speedwell.compiler.analysis.decisions import Flow
from speedwell.compiler.analysis.effects import breaks_out, reads
from speedwell.compiler.analysis.sizes import elements, estimate, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Applied, Support, operands
from speedwell.compiler.ir.linear import flat_position, linear, minus, plus, product
from speedwell.compiler.ir.nodes import (
    Assign,
    Axis,
    Block,
    Build,
    Call,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Pairwise,
    Program,
    Reduce,
    Reshape,
    Stmt,
    Var,
)  # fmt: skip
from speedwell.compiler.ir.types import INT, Array, Opaque
from speedwell.compiler.ir.walk import (
    assigned,
    children,
    expressions,
    map_blocks,
    map_children,
    map_operands,
    statements,
    subexpressions,
    variables,
)
from speedwell.compiler.kernels.passes.across_trips import (
    Facts,
    Known,
    LoopRewriter,
    Trip,
    each_loop,
    harmless,
    neutral,
    put_in,
    subject_of,
)
from speedwell.compiler.passes.simplify import folded, simplify
from speedwell.runtime.kernels import summation, windows

_FEWEST_TERMS, _FEWEST_TESTS, _LEAST_OVERLAP = 16, 64, 5
_KINDS = {"sum": "SUMS", "min": "MINIMA", "max": "MAXIMA", "any": "MAXIMA", "all": "MINIMA"}
_RANKS = {
    Support("value_of_rank"): "window_rank",
    Support("median_in_place"): "window_median",
    Support("quantile_in_place"): "window_quantile",
}
_RUN = Var("LONGEST_SLIDING_RUN", of=INT)
_ANOTHER_ORDER = "windows that overlap share their sums"


def _takes_a_rank(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.callee in _RANKS


class _WindowFacts(Facts):
    def __init__(self, program: Program, may_round: bool) -> None:
        super().__init__(program)
        self.may_round, self.has_rounded = may_round, False

    @cached_property
    def delicate(self) -> set[Expr]:
        """As in `relax`: what reaches a decision or a subtraction keeps its bits."""
        flow = Flow(self.program)
        return flow.deciding({}) | flow.cancelling(flow.sources)

    @cached_property
    def only_ranked(self) -> set[Expr]:
        """The copies that are made only to select from."""
        arrays = [children(expr)[0] for expr in expressions(self.program.body) if _takes_a_rank(expr)]
        return {array for array in arrays if array.scalar.is_float and arrays.count(array) == self.mentions[array]}


def slide_windows(program: Program, may_round: bool = True) -> Program:
    """Without `may_round`, it leaves out the sums that can be shared only in another order."""
    facts = in_loops = _WindowFacts(program, may_round)
    if (body := each_loop(program.body, lambda loop: _Slider(in_loops, loop))) != program.body:
        facts = _WindowFacts(replace(program, body=body), may_round)  # The new tables' terms may hold delicate sums.

    def along_axes(block: Block) -> tuple[Stmt, ...]:
        return tuple(each for stmt in block for each in _along_axis(facts, map_blocks(stmt, along_axes)))

    if (body := along_axes(body)) == program.body:
        return program
    reasons = {_ANOTHER_ORDER} if in_loops.has_rounded or facts.has_rounded else set()
    program = replace(program, body=body, rounding=program.rounding | reasons)
    if any(isinstance(expr, Call) and expr.callee == Support("sliding_sums") for expr in expressions(body)):
        program = replace(
            program,
            prologue=(*program.prologue, "needs_pairwise_sums()"),
            inputs=(*program.inputs, _RUN),
            samples={**program.samples, _RUN.name: windows.LONGEST_SLIDING_RUN},
        )
    return simplify(program)


def _along_axis(facts: _WindowFacts, stmt: Stmt) -> tuple[Stmt, ...]:
    """An axis of a whole-array operation serves as a loop, as in `sliding_window_view(x, w).max(axis=1)`."""
    before: list[Stmt] = []
    for axis in reversed(_axes_around_folds(stmt)):
        slider = _Slider(facts, For(axis.var, make.ZERO, axis.extent, 1, ()))
        stmt = slider.each_element(stmt, Known())
        before += slider.before
    return (*before, stmt)


def _axes_around_folds(stmt: Stmt) -> tuple[Axis, ...]:
    match stmt:
        case Assign(_, Build(axes)) | Fill(_, axes) if any(isinstance(part, Reduce) for part in subexpressions(stmt)):
            return axes
    return ()


def _as_fold(var: Var, value: Expr) -> tuple[str, Expr] | None:
    """If a trip that gives a variable this value adds a term to it, or lets a term beat it: which, and the term."""
    match value:
        case Map("add" | "wrapping_add", args) if var in args:
            return "sum", args[args[0] == var]
        case Map("select", (test, then, rest)) if rest == var and (step := _as_fold(var, then)):
            return step[0], make.select(test, step[1], neutral(step[0], var.scalar))
        case Map("select", (Map("less" | "greater" as op, sides), term, rest)) if rest == var and {*sides} == {
            term,
            var,
        }:
            return "max" if (op == "greater") == (sides[0] == term) else "min", term
        case Map("python_minimum" | "python_maximum" as op, (old, term)) if old == var:
            return op[7:10], term
        case Map("minimum" | "maximum" as op, args) if var in args and var.scalar.is_integer:
            return op[:3], args[args[0] == var]
    return None


def _factor_of(counter: Var, term: Expr) -> int:
    """In the first index that has it."""
    indices = (at for part in subexpressions(term) if isinstance(part, Load) for at in part.index)
    return next(filter(None, (linear(at).terms.get(counter, 0) for at in indices)), 0)


class _Slider(LoopRewriter):
    facts: _WindowFacts

    def __init__(self, facts: _WindowFacts, loop: For) -> None:
        super().__init__(facts, loop)
        self.tables: dict[object, Var] = {}
        self.ranked: dict[Expr, tuple[Expr, ...]] = {}
        self.lanes: tuple[Axis, ...] = ()
        """The other axes of the operation in hand, such as a table's columns. Each lane has a series of its own."""

    @cached_property
    def point(self) -> Var:
        return self.facts.names.fresh(INT, "k")

    def is_promising(self) -> bool:
        has_loops = any(isinstance(stmt, For) for stmt in statements(self.loop.body))
        has_folds = any(isinstance(expr, Reduce) or _takes_a_rank(expr) for expr in expressions(self.loop.body))
        is_long = trips(self.loop, self.facts.ranges) >= _LEAST_OVERLAP
        return (has_loops or has_folds) and is_long and not breaks_out(self.loop.body)

    def replacement(self, stmt: Stmt, known: Known, steps: list[Stmt]) -> Stmt | None:
        match stmt:
            case Assign(target, Call(Applied(Support() as callee), (array, *share)) as call) if array in self.ranked:
                args = (*self.ranked[array][:3], *share, *self.ranked[array][3:])
                return Assign(target, make.call(_RANKS[callee], *args, kind="effect", fails=False, of=call.of))
            case _ if not all(isinstance(each, If) for each in known.around):
                return stmt
            case Assign(target, Build((axis,), term)) if target in self.facts.only_ranked:
                return None if self.keep_in_order(target, axis, known.elements(term), known, steps) else stmt
            case Assign() | Fill() if _axes_around_folds(stmt) and self.is_regular(known):
                return self.each_element(stmt, known)
            case Assign(target, value) if not isinstance(value, Build) and self.is_regular(known):
                return map_operands(stmt, lambda expr: self.expression(expr, known))
            case For(step=1) if stmt.var in self.facts.carried and self.is_regular(known):
                return self.own_loop(stmt, known, steps)
        return stmt

    def is_regular(self, known: Known) -> bool:
        """A table is not worth making for the few trips that the data may pick."""
        tests = (known.expanded(each.condition) for each in known.around if isinstance(each, If))
        return all(self.is_fixed(test, self.loop.var) and not reads(test) for test in tests)

    def each_element(self, stmt: Stmt, known: Known) -> Stmt:
        lanes = [Axis(axis.var, known.expanded(axis.extent)) for axis in _axes_around_folds(stmt)]
        if not all(self.is_fixed(lane.extent) and not reads(lane.extent) for lane in lanes):
            return stmt
        self.lanes = tuple(lane for lane in lanes if lane.var != self.loop.var)
        if isinstance(stmt, Fill):
            stmt = replace(stmt, value=self.expression(stmt.value, known))
        elif isinstance(stmt, Assign) and isinstance(stmt.value, Build):
            stmt = Assign(stmt.target, replace(stmt.value, body=self.expression(stmt.value.body, known)))
        self.lanes = ()
        return stmt

    def lanes_of(self, expr: Expr) -> tuple[Axis, ...]:
        return tuple(lane for lane in self.lanes if lane.var in variables(expr))

    def expression(self, expr: Expr, known: Known) -> Expr:
        if not isinstance(expr, Reduce):
            return map_children(expr, lambda child: self.expression(child, known)) if isinstance(expr, Map) else expr
        fold = known.expanded(expr)
        assert isinstance(fold, Reduce)
        is_masked = isinstance(fold.order, Pairwise) and fold.order.where != make.TRUE
        if fold.op not in _KINDS or fold.scalar.is_complex or is_masked:
            return expr
        for axis in reversed(fold.axes):
            if found := self.looked_up(fold, axis, expr):
                return make.select(*found, expr)
        return expr

    def own_loop(self, loop: For, known: Known, steps: list[Stmt]) -> Stmt | None:
        """A loop that only adds up terms, or keeps their extremes, is as good as one fold for each."""
        carried = sorted(self.facts.carried[loop.var], key=lambda var: var.number)
        trip, changed = Trip().run(loop.body, set()), set(assigned(loop.body))
        if trip.effects or not carried or any(var not in trip.values or isinstance(var.type, Array) for var in carried):
            return loop
        (within := known.inside(loop)).forget(loop, self.facts.aliases)
        axis = Axis(self.facts.names.like(loop.var), known.expanded(minus(loop.stop, loop.start)))
        results: list[Stmt] = []
        undone = (list(self.before), dict(self.tables), self.facts.has_rounded)
        for var in carried:
            op, term = _as_fold(var, trip.values[var]) or ("", var)
            found = None
            if op and not variables(term) & changed and (var.scalar.is_float or var.type == INT):
                term = put_in(within.expanded(term), {loop.var: plus(axis.var, known.expanded(loop.start))})
                runs_back = _factor_of(axis.var, term) == -1 and (op == "sum" or var.type == INT)
                if runs_back:
                    term = put_in(term, {axis.var: minus(axis.extent, plus(axis.var, 1))})
                if op != "sum" and var.scalar.is_float:  # NaN beats nothing.
                    term = make.select(make.equal(term, term), term, neutral(op, var.scalar))
                is_fresh = op != "sum" or known.numbers.get(var) == make.const(0, var.scalar)
                fold = Reduce(op, (axis,), term, "in turn" if var.scalar.is_float else "any")
                found = self.looked_up(fold, axis, var, is_fresh and not runs_back)
            if not found:
                self.before, self.tables, self.facts.has_rounded = undone
                return loop
            step = f"python_{op}imum" if op != "sum" else "add" if var.scalar.is_float else "wrapping_add"
            is_usual, value = found
            results.append(Assign(var, value if op == "sum" and is_fresh else make.apply(step, var, value)))
        steps.append(If(is_usual, tuple(results), (loop,)))
        return None

    def looked_up(self, fold: Reduce, axis: Axis, name: Expr, is_whole: bool = True) -> tuple[Expr, Expr] | None:
        """When a table has the fold's value, and that value. `name` stands for the fold in the program.

        It `is_whole` unless the original adds in the other direction, or to a total that is not zero.
        """
        rest, is_sum = tuple(each for each in fold.axes if each != axis), fold.op == "sum" and fold.scalar.is_float
        term = Reduce(fold.op, rest, fold.body) if rest else fold.body
        if not (shifted := self.shifted(term, axis.var)):
            return None
        series, start = shifted
        if self.lanes_of(start) or self.lanes_of(axis.extent):
            return None
        grows = self.is_fixed(start) or (fold.order == "any" and self.is_fixed(plus(start, axis.extent)))
        keeps_order = not rest and is_whole and fold.order != "any" and grows != isinstance(fold.order, Pairwise)
        rounds = is_sum and not keeps_order
        if rounds and (not self.facts.may_round or name in self.facts.delicate):
            return None
        if not (width := axis.extent if grows else self.usual(axis.extent)):
            return None
        found = self.growing(fold, axis, series, start) if grows else self.sliding(fold, axis, width, series, start)
        self.facts.has_rounded |= bool(found) and rounds
        return (make.TRUE if width == axis.extent else make.equal(axis.extent, width), found) if found else None

    def shifted(self, term: Expr, along: Var) -> tuple[Expr, Expr] | None:
        """The terms as a part of a series that the loop does not change: its element at `point`, and the start."""
        indices = (at for part in subexpressions(term) if isinstance(part, Load) for at in part.index)
        starts = [minus(at, along) for at in indices if linear(at).terms.get(along) == 1]
        for start in dict.fromkeys([*starts[:1], make.ZERO, self.loop.var]):
            series = put_in(term, {along: minus(self.point, start)})
            is_placed = variables(start) <= variables(term) - {along} | {self.loop.var}
            if is_placed and self.is_fixed(series) and self.is_fixed(start, self.loop.var) and not reads(start):
                return series, start
        return None

    def usual(self, length: Expr) -> Expr | None:
        """The length of a window that no end clips."""

        def unclipped(expr: Expr) -> Expr:
            if isinstance(expr, Map) and expr.op in ("minimum", "maximum", "select"):
                moving = [arg for arg in expr.args[-2:] if not self.is_fixed(arg)]
                return unclipped(moving[-1]) if moving else expr
            return folded(map_children(expr, unclipped))

        caps = length.args[-2:] if isinstance(length, Map) and length.op in ("minimum", "select") else ()
        return next((width for width in (unclipped(length), *caps) if self.is_fixed(width) and not reads(width)), None)

    def bounds(self, *wanted: tuple[Expr, bool]) -> list[Expr]:
        """Each an upper one or not, over all trips. None is given unless all are known."""
        known = [bound for index, upper in wanted if (bound := self.limit(index, upper))]
        return known if len(known) == len(wanted) else []

    def terms(self, series: Expr, first: Expr, count: Expr, step: int = 1) -> Var:
        place = plus(first, self.point) if step > 0 else minus(first, self.point)
        lanes = tuple(Axis(lane.var, make.apply("maximum", lane.extent, 0)) for lane in self.lanes_of(series))
        axes = (*lanes, Axis(self.point, make.apply("maximum", count, 0)))
        made = self.table(Build(axes, harmless(put_in(series, {self.point: place}))), f"{subject_of(series)}_terms")
        # The lanes are laid end to end. Nobody asks for a window that reaches from one into the next.
        return self.table(Reshape(made, (product(axis.extent for axis in axes),)), made.stem) if lanes else made

    def table(self, value: Expr, stem: str) -> Var:
        if value not in self.tables:
            self.tables[value] = self.bind(value, stem, self.before)
        return self.tables[value]

    def folds(self, function: str, fold: Reduce, *args: Expr) -> Var:
        """A table from the runtime. Its functions for any fold take its kind, and the result for no terms."""
        formula = Support(function)(*operands(len(args)))
        if function.endswith("folds"):
            formula = Support(function)(Support(_KINDS[fold.op]), *operands(len(args) + 1))
            args = (neutral(fold.op, fold.scalar), *args)
        made = Call(formula, args, fails=False, of=Array(fold.scalar, 1))
        return self.table(made, f"{function.partition('_')[0]}_{fold.op}")

    def sliding(self, fold: Reduce, axis: Axis, width: Expr, series: Expr, start: Expr) -> Expr | None:
        ranges, longest = self.facts.ranges, [] if width == axis.extent else self.bounds((axis.extent, True))
        if not (ends := self.bounds((start, False), (start, True))):
            return None
        width = width if ranges.holds(make.at_most(0, width)) else make.apply("maximum", width, 0)
        size, count = estimate(width, ranges), plus(minus(ends[1], ends[0]), width)
        in_all = size * (elements(series, ranges) if isinstance(series, Reduce) else 1)
        overlap = trips(self.loop, ranges) * size / max(self.guess(count), 1)
        lanes = self.lanes_of(series)
        vectorises = fold.op in ("any", "all") or (lanes and lanes[-1] == self.lanes[-1] and in_all == size)
        if in_all < (_FEWEST_TESTS if vectorises else _FEWEST_TERMS) or overlap < _LEAST_OVERLAP:
            return None
        if longest:  # A width far beyond the series must cost nothing, since every window is then clipped.
            count = make.select(make.at_most(width, make.apply("maximum", *longest, 0)), count, make.ZERO)
        terms = self.terms(series, ends[0], count)
        if isinstance(fold.order, Pairwise) or (fold.op == "sum" and fold.order == "any" and fold.scalar.is_float):
            is_buffered = isinstance(fold.order, Pairwise) and fold.order.converted
            table = self.folds(
                "sliding_sums", fold, terms, width, make.const(summation.BUFFERED_TERMS) if is_buffered else _RUN
            )
        else:
            table = self.folds("sliding_folds", fold, terms, width)
        index = (*(lane.var for lane in lanes), minus(start, ends[0]))
        return Load(table, (flat_position(index, (*(lane.extent for lane in lanes), count)),))

    def growing(self, fold: Reduce, axis: Axis, series: Expr, start: Expr) -> Expr | None:
        """One of its ends stays. Sums that NumPy would add in pairs carry their rounding error along."""
        ends = [] if self.lanes_of(series) else self.bounds((axis.extent, True))
        if (
            not ends
            or self.is_fixed(axis.extent)
            or min(trips(self.loop, self.facts.ranges), self.guess(ends[0])) < 2 * _FEWEST_TERMS
        ):
            return None
        first, step = (start, 1) if self.is_fixed(start) else (plus(start, axis.extent, -1), -1)
        is_in_pairs = (
            fold.op == "sum" and fold.scalar.is_float and (not isinstance(fold.order, str) or fold.order == "any")
        )
        table = self.folds(
            "running_sums" if is_in_pairs else "running_folds", fold, self.terms(series, first, ends[0], step)
        )
        return Load(table, (make.apply("maximum", axis.extent, 0),))

    def guess(self, count: Expr) -> int:
        """How many terms a table had on the captured inputs. One whose size is unknown has one for each trip."""
        found = self.facts.ranges.sample(self.facts.ranges.normal(count))
        return trips(self.loop, self.facts.ranges) if found is None else int(found)

    def keep_in_order(self, copy: Var, axis: Axis, term: Expr, known: Known, steps: list[Stmt]) -> bool:
        """The distances from a centre, as in a median absolute deviation, are ranked from the same window."""
        centre: list[Expr] = []
        match term:
            case Map("absolute", (Map("subtract", sides),)) if term.scalar.is_float:
                centre = [side for side in sides if axis.var not in variables(side)][:1]
                term = sides[sides[0] in centre] if centre else term
        length = known.expanded(axis.extent)
        if not (shifted := self.shifted(known.expanded(term), axis.var)):
            return False
        series, start = shifted
        ends, width = self.bounds((start, False), (plus(start, length), True)), self.usual(length)
        if not ends or (width and estimate(width, self.facts.ranges) < _FEWEST_TERMS // 2):
            return False
        if self.guess(minus(ends[1], ends[0])) > _FEWEST_TERMS * trips(self.loop, self.facts.ranges):
            return False
        terms, key = self.terms(series, ends[0], minus(ends[1], ends[0])), (series, start, length)
        if key not in self.tables:
            made = make.call("ordered_window", terms, fails=False, of=Opaque("window"))
            self.tables[key] = self.bind(made, f"{subject_of(series)}_window", self.before)
        first = minus(start, ends[0])
        values = zip((first, plus(first, length), *centre), ("start", "stop", "centre"), strict=False)
        self.ranked[copy] = (self.tables[key], *(self.bind(value, stem, steps) for value, stem in values))
        return True
