"""Sorts points into cells before a loop, each trip of which would look through them all for a few.

The few are those with a label, in an interval or a box, or near a place. They are found in their old order, and
whatever the cells do not settle is tested as before, so every bit stays.

Example: `group_masks`, given x=np.random.rand(400), labels=np.arange(400) % 20

    out = np.zeros(20)
    for label in range(20):
        out[label] = x[labels == label].sum()
    return out

Result:

      guard equal(x.shape[0], labels.shape[0])
      out = [0.0 for k < 20]
    + labels_cells = pure into_cells((labels,), 0, 19)
      for label in range(0, 20, 1):
    -     t1 = [equal(labels[k2], label) for k2 < x.shape[0]]
    -     t2 = [x[k3] for k3 < x.shape[0]]
    -     t3 = [t1[k4] for k4 < x.shape[0]]
    -     t4 = [t3[k5] for k5 < x.shape[0]]
    -     t5 = pure true_positions(t4)
    -     t6 = [t5[k6] for k6 < t5.shape[0]]
    -     t7 = [t2[t6[k7]] for k7 < t5.shape[0]]
    -     t8 = sum(t7[k8] for k8 < t5.shape[0])
    +     members = pure positions_within(labels_cells, (label,), (label,))
    +     t7 = [x[members[k7]] for k7 < members.shape[0]]
    +     t8 = sum(t7[k8] for k8 < members.shape[0])
          out[label] = t8
      return out
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.analysis.sizes import estimate, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Formula, Support, X, operands
from speedwell.compiler.ir.linear import product
from speedwell.compiler.ir.nodes import (
    Assign,
    Axis,
    Build,
    Call,
    Check,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Pairwise,
    Program,
    Reduce,
    Stmt,
    Var,
)  # fmt: skip
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Array, Opaque
from speedwell.compiler.ir.walk import (
    assigned,
    expressions,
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
    conjuncts,
    each_loop,
    harmless,
    neutral,
    put_in,
    subject_of,
)
from speedwell.compiler.passes.simplify import simplify

_FEWEST_POINTS, _MOST_KEYS = 100, 3
_FEWEST_GATHERS, _FEWEST_COUNTS = 12, 48
"""Sorting into cells takes as long as about ten searches that collect their points, or fifty that vectorise."""
_POSITIONS = Array(INT, 1)
_TRUE_POSITIONS = Support("true_positions")
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}


def group_masks(program: Program, by_distance: bool = False) -> Program:
    """Whether tests of a distance pay depends on how many points are near, which only a race can tell."""
    facts = Facts(program)
    body = each_loop(program.body, lambda loop: _Grouper(facts, loop, by_distance))
    return program if body == program.body else simplify(replace(program, body=body, guards=facts.ranges.guards))


@dataclass(frozen=True)
class _End:
    """The lowest or the highest key that may pass: the one operand, or what a function of the runtime makes of them."""

    operands: tuple[Expr, ...]
    function: str = ""
    settles: Expr | None = None
    """The test that this end makes needless."""


Box = dict[Expr, tuple[_End, _End]]
"""By key, which is a value of each point that the loop does not change."""


def _gaps(size: Expr, limit: Expr, has: Callable[[Expr], bool]) -> list[tuple[Expr, Expr]] | None:
    """Unless `size` may be negative: values that lie within a radius of zero, give or take rounding, if it is small."""
    root = (
        make.apply("absolute", *limit.args)
        if isinstance(limit, Map) and limit.op == "square"
        else make.apply("sqrt", limit)
    )
    match size:
        case Map("absolute" | "hypot", gaps) if gaps[0].scalar.is_float:
            return [(gap, limit) for gap in gaps]
        case Map("square", (gap,)) | Map("power" | "math.pow", (gap, Const(value=2))) if gap.scalar.is_float:
            return [(gap, root)]
        case Map("multiply", (gap, same)) if gap == same and gap.scalar.is_float:
            return [(gap, root)]
        case Map("sqrt", (square,)) | Map("power" | "math.pow", (square, Const(value=0.5))):
            return _gaps(square, make.apply("square", limit), has)
        case Map("add", (left, right)):
            first, second = _gaps(left, limit, has), _gaps(right, limit, has)
            return None if first is None or second is None else first + second
        case Reduce("sum", (axis,), term) if (found := _gaps(term, limit, has)) is not None:
            axes = [make.const(at) for at in range(_MOST_KEYS) if has(make.below(at, axis.extent))]
            return [(put_in(gap, {axis.var: at}), radius) for at in axes for gap, radius in found]
    return None


def _unravelled(position: Expr, axes: tuple[Axis, ...]) -> dict[Var, Expr]:
    index = {}
    for at, axis in enumerate(axes):
        part = make.apply("floor_divide", position, product(later.extent for later in axes[at + 1 :]))
        index[axis.var] = make.apply("remainder", part, axis.extent) if at else part
    return index


def _changes_if(var: Var, value: Expr, when: Expr = make.TRUE) -> Iterator[Expr]:
    """The conditions on which a variable gets a new value."""
    if isinstance(value, Map) and value.op == "select":
        test, then, otherwise = value.args
        yield from _changes_if(var, then, make.every([when, test]))
        yield from _changes_if(var, otherwise, make.every([when, make.negate(test)]))
    elif value != var:
        yield when


def _is_whole_array(stmt: Stmt) -> bool:
    return isinstance(stmt, Fill) or any(isinstance(part, Build | Reduce) for part in subexpressions(stmt))


def _collects(node: Expr | Stmt) -> bool:
    match node:
        case Fill(where=mask) | Reduce(order=Pairwise(where=mask)):
            return mask != make.TRUE
    return isinstance(node, Call) and node.callee == _TRUE_POSITIONS


def _cannot_fail(stmt: Stmt) -> bool:
    """The check before the root of a sum of squares."""
    match stmt:
        case Check(Map("not", (Map("less", (size, Const(value=0))),))):
            return _gaps(size, size, lambda _: False) is not None
    return False


class _Grouper(LoopRewriter):
    def __init__(self, facts: Facts, loop: For, by_distance: bool) -> None:
        super().__init__(facts, loop)
        self.by_distance = by_distance
        self.cells: dict[object, Var] = {}
        self.found: set[Var] = set()
        self.point: list[Var] = []
        """Names for the axes, so that equal masks are equal expressions."""

    @cached_property
    def gathers(self) -> bool:
        return any(map(_collects, statements(self.loop.body))) or any(map(_collects, expressions(self.loop.body)))

    def is_promising(self) -> bool:
        searches = (stmt for stmt in statements(self.loop.body) if isinstance(stmt, For) or _is_whole_array(stmt))
        inside = (stmt for stmt in statements(searches) if not isinstance(stmt, Check))
        parts = {part for stmt in inside for part in subexpressions(stmt) if isinstance(part, Map)}
        tests = [part.op for part in parts if part.op in COMPARISONS]
        return len(tests) > (not self.by_distance) or "equal" in tests or "not_equal" in tests

    def replacement(self, stmt: Stmt, known: Known, steps: list[Stmt]) -> Stmt:
        match stmt:
            case Assign(target, Call(args=(Var() as mask,)) as call) if call.callee == _TRUE_POSITIONS:
                build = known.arrays.get(mask)
                if isinstance(build, Build) and (members := self.members(build.axes, build.body, known, steps)):
                    axis = self.over(members, ())[0]
                    return Assign(target, Build((axis,), Load(members, (axis.var,))))  # The user may change this one.
            case Assign(target, Reduce() as fold):
                stmt = Assign(target, self.fold(fold, known, steps))
            case Fill(array, axes, index, value, where, False) if members := self.members(axes, where, known, steps):
                axis, at = self.over(members, axes)
                value, *position = (put_in(known.elements(part), at) for part in (value, *index))
                return Fill(array, (axis,), tuple(position), value, make.TRUE)
            case For(step=1) if stmt.var in self.facts.carried:
                return self.shortened(stmt, known, steps)
        return map_operands(stmt, lambda expr: self.sparse(expr, known)) if self.found else stmt

    def sparse(self, expr: Expr, known: Known) -> Expr:
        """An array that is read at the members is computed there, after which nothing may need the rest of it."""
        expr = map_children(expr, lambda child: self.sparse(child, known))
        if isinstance(expr, Load) and any(reads(known.elements(at)) & self.found for at in expr.index):
            return known.elements(expr)
        return expr

    def over(self, members: Var, axes: tuple[Axis, ...]) -> tuple[Axis, dict[Var, Expr]]:
        axis = Axis(self.facts.names.fresh(INT, "k"), Dim(members, 0))
        return axis, _unravelled(Load(members, (axis.var,)), axes)

    def fold(self, fold: Reduce, known: Known, steps: list[Stmt]) -> Expr:
        term, order = known.elements(fold.body), fold.order
        match fold.op, term:
            case ("any", mask) | ("sum", Map("cast", (mask,))) if mask.type == BOOL and not fold.scalar.is_inexact:
                members = self.members(fold.axes, mask, known, steps)
                return make.cast(Dim(members, 0), fold.scalar) if members else fold
            case op, Map("select", (mask, term, rest)) if not op.startswith("arg") and rest == neutral(op, rest.scalar):
                # Zeros that NumPy really adds keep their places in its order.
                is_left_out = not isinstance(order, Pairwise) or known.elements(order.where) == mask
                if (
                    is_left_out
                    and not term.scalar.is_complex
                    and (members := self.members(fold.axes, mask, known, steps))
                ):
                    axis, at = self.over(members, fold.axes)
                    order = Pairwise(1, make.TRUE, (), order.converted) if isinstance(order, Pairwise) else order
                    return Reduce(op, (axis,), put_in(term, at), order)
        return fold

    def shortened(self, loop: For, known: Known, steps: list[Stmt]) -> Stmt:
        """The user's own search, if a trip that fails some tests does nothing."""
        if not self.is_worth_it((Axis(loop.var, loop.stop),), known) or loop.var in self.facts.carried[loop.var]:
            return loop
        changed, written = set(assigned(loop.body)), self.facts.aliases.changed_by(loop.body)
        trip = Trip().run(loop.body, written)
        occasions = [when for stmt, when in trip.effects if not _cannot_fail(stmt)]
        for var in self.facts.carried[loop.var]:
            value = trip.values.get(var, var)
            occasions += [make.TRUE] if isinstance(var.type, Array) else _changes_if(var, value)
        (within := known.inside(loop)).forget(loop, self.facts.aliases)
        needed = [conjuncts(within.elements(when)) for when in occasions] or [[]]
        tests = [test for test in needed[0] if all(test in others for others in needed)]
        tests = [test for test in tests if not (variables(test) & changed or reads(test) & written)]
        ranges = self.ranges(tests, {loop.var}, within)
        first, end = (self.limit(known.expanded(at), at is loop.stop, known.around) for at in (loop.start, loop.stop))
        if not (ranges and first and end and self.facts.ranges.holds(make.at_most(0, first))):
            return loop
        if variables(loop) & changed or reads(loop):
            return loop
        members = self.search((Axis(loop.var, end),), ranges, known, steps)[0]
        count = self.facts.names.fresh(INT, "k")
        reached = [make.at_most(loop.start, loop.var)] * (loop.start != make.ZERO)
        reached += [make.below(loop.var, loop.stop)] * (known.expanded(loop.stop) != end)
        body = (Assign(loop.var, Load(members, (count,))), If(make.every(reached), loop.body))
        return For(count, make.ZERO, Dim(members, 0), 1, body)

    def is_worth_it(self, axes: tuple[Axis, ...], known: Known) -> bool:
        searches = prod(trips(each, self.facts.ranges) for each in (self.loop, *known.around) if isinstance(each, For))
        points = prod(estimate(axis.extent, self.facts.ranges) for axis in axes)
        return (
            searches >= (_FEWEST_GATHERS if self.by_distance or self.gathers else _FEWEST_COUNTS)
            and points >= _FEWEST_POINTS
        )

    def members(self, axes: tuple[Axis, ...], mask: Expr, known: Known, steps: list[Stmt]) -> Var | None:
        """Where in C order the mask is true, if cells help to find that out."""
        extents = [known.expanded(axis.extent) for axis in axes]
        if mask == make.TRUE or not all(self.is_fixed(each) and not reads(each) for each in extents):
            return None
        self.point += [self.facts.names.fresh(INT, "i") for _ in axes[len(self.point) :]]
        mask = put_in(known.elements(mask), {axis.var: var for axis, var in zip(axes, self.point, strict=False)})
        axes = tuple(map(Axis, self.point, map(self.facts.ranges.normal, extents)))
        if (whole := Build(axes, mask)) not in known.results:
            ranges = self.ranges(conjuncts(mask), {axis.var for axis in axes}, known)
            if not ranges or not self.is_worth_it(axes, known):
                return None
            members, settled = self.search(axes, ranges, known, steps)
            if rest := [test for test in conjuncts(mask) if test not in settled]:
                axis, at = self.over(members, axes)
                passes = self.bind(Build((axis,), put_in(make.every(rest), at)), "passes", steps)
                kept = make.call("positions_that_pass", members, passes, fails=False, of=_POSITIONS)
                members = self.bind(kept, "members", steps)
            known.results[whole] = members
            self.found.add(members)
        return known.results[whole]

    def ranges(self, tests: list[Expr], point: set[Var], known: Known) -> Box:
        """The keys that these tests hold between two ends, of which one at least moves with the loop."""
        lows: dict[Expr, _End] = {}
        highs: dict[Expr, _End] = {}

        def key_of(side: Expr, other: Expr) -> Expr | None:
            if variables(other) & point or not variables(side) & point or side.scalar.is_complex or side.type == BOOL:
                return None
            key = known.expanded(side)
            return key if self.is_fixed(key, *point) and reads(key) else None

        for test in (test for test in tests if isinstance(test, Map)):
            op, args = (_MIRRORED[test.op], test.args[::-1]) if test.op in _MIRRORED else (test.op, test.args)
            if op not in ("equal", "less", "less_equal"):
                continue
            for (side, end), ends, step in ((args, highs, "just_below"), (args[::-1], lows, "just_above")):
                if (key := key_of(side, end)) and op == "equal":
                    lows[key] = highs[key] = _End((end,), "", test)
                elif key and op == "less":
                    ends.setdefault(key, _End((end,), step, test) if end.scalar.is_float else _End((end,)))
                elif key:
                    ends.setdefault(key, _End((end,), "", test))
            if self.by_distance and op != "equal" and args[0].scalar.is_float and not variables(args[1]) & point:
                has = partial(self.facts.ranges.holds, guarding=True)
                for gap, radius in _gaps(args[0], make.cast(args[1], FLOAT), has) or ():
                    sides = gap.args if isinstance(gap, Map) and gap.op == "subtract" else ()
                    for side, centre in zip(sides, sides[::-1], strict=True):
                        if key := key_of(side, centre):
                            key, around = make.cast(key, FLOAT), (make.cast(centre, FLOAT), radius)
                            lows[key], highs[key] = _End(around, "reach_down"), _End(around, "reach_up")

        def moves(key: Expr) -> bool:
            return not all(self.is_fixed(known.expanded(part)) for part in lows[key].operands + highs[key].operands)

        return {
            key: (lows[key], highs[key]) for key in [key for key in lows if key in highs and moves(key)][:_MOST_KEYS]
        }

    def search(
        self, axes: tuple[Axis, ...], ranges: Box, known: Known, steps: list[Stmt]
    ) -> tuple[Var, list[Expr | None]]:
        """The points in these ranges, and the tests that they need not take."""
        types = {key.scalar for key in ranges}
        of = FLOAT if len(types) > 1 else types.pop()
        counted = tuple(Axis(axis.var, make.apply("maximum", axis.extent, 0)) for axis in axes)
        keys = tuple(Build(counted, harmless(make.cast(key, of))) for key in ranges)
        first, (low, high) = next(iter(ranges.items()))
        reach = self.reach(low, high, known) if of == INT else ()
        if (keys, reach) not in self.cells:
            if isinstance(first, Map) and first.op == "cast" and first.type == INT and first.args[0].scalar.is_integer:
                first = first.args[0] if first.args[0].scalar.name != "uint64" else first
            if len(keys) == 1 and isinstance(first, Load) and self.is_whole(first, axes):
                arrays = [first.array]
            else:
                arrays = [self.bind(key, f"{subject_of(key)}_keys", self.before) for key in keys]
            sorting = Support("into_cells")(operands(len(keys)), *operands(len(reach), len(keys)))
            made = Call(sorting, (*arrays, *reach), fails=False, of=Opaque("cells"))
            self.cells[keys, reach] = self.bind(made, f"{subject_of(first)}_cells", self.before)
        args: list[Expr] = [self.cells[keys, reach]]

        def spelled(end: _End) -> Formula:
            given = operands(len(end.operands), len(args))
            args.extend(make.cast(harmless(part), of) for part in end.operands)
            return Support(end.function)(*given) if end.function else given[0]

        formula = Support("positions_within")(
            X, *(tuple(map(spelled, ends)) for ends in zip(*ranges.values(), strict=True))
        )
        if (found := Call(formula, tuple(args), fails=False, of=_POSITIONS)) not in known.results:
            known.results[found] = self.bind(found, "members", steps)
        return known.results[found], [end.settles for key, ends in ranges.items() if key.scalar == of for end in ends]

    def reach(self, low: _End, high: _End, known: Known) -> tuple[Expr, ...]:
        """The least and the greatest integer that any trip asks for, if both are known."""
        least = self.limit(known.expanded(low.operands[0]), False, known.around)
        greatest = self.limit(known.expanded(high.operands[0]), True, known.around)
        return (least, greatest) if least and greatest else ()

    def is_whole(self, load: Load, axes: tuple[Axis, ...]) -> bool:
        """Whether these are all the elements of an array, in order."""
        shape = [self.facts.ranges.normal(Dim(load.array, at)) for at in range(len(load.index))]
        same_shape = isinstance(load.array.type, Array) and shape == [axis.extent for axis in axes]
        return same_shape and load.index == tuple(axis.var for axis in axes)
