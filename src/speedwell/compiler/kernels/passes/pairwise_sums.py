"""The part of `scalarise` that spells out a sum in NumPy's order. `runtime.kernels.summation` does the adding.

Filling the buffer vectorises, and so does NumPy's order. Elements and squared differences are read where they lie.

Example: `scalarise`, given a=np.random.rand(200)

    return (a * 2).sum() < 100

Result:

    - t1 = sum(multiply(a[k], 2.0) for k < a.shape[0])
    + total = 0.0
    + terms = alloc(a.shape[0])
    + for k2 in range(0, a.shape[0], 1) in any order:
    +     terms[k2] = multiply(a[k2], 2.0)
    + total = pure plus_runs(total, terms, 0, a.shape[0], LONGEST_RUN)
    + t2 = total
    + t1 = t2
      t3 = less(t1, 100.0)
      return t3
"""

from dataclasses import replace

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import LARGE_ARRAY, elements
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Support, X, Y, operands
from speedwell.compiler.ir.linear import flat_position, minus, plus, product, times
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Call,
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
    Store,
    Var,
)  # fmt: skip
from speedwell.compiler.ir.types import INT, Array, Scalar
from speedwell.compiler.ir.walk import expressions, subexpressions, substitute, variables
from speedwell.compiler.kernels.passes.scopes import LoopWriter, Scope
from speedwell.runtime.kernels import summation

_LONGEST_RUN = Var("LONGEST_RUN", of=INT)
"""An input, and no constant of the kernel, since Numba's cache outlives an upgrade of NumPy."""
_BUFFERED = make.const(summation.BUFFERED_TERMS)


def longest_run(order: Pairwise) -> Expr:
    return _BUFFERED if order.converted else _LONGEST_RUN


def _term_count(fold: Reduce) -> Expr:
    return product(axis.extent for axis in fold.axes)


def _lanes(of: Scalar) -> Expr:
    return make.const(4 if of.is_complex else 8)


def _is_short(fold: Reduce) -> Expr:
    """NumPy adds so few terms in turn."""
    return make.below(_term_count(fold), _lanes(fold.scalar))


def is_tree(fold: Reduce, ranges: Ranges) -> bool:
    """Whether the order may be any other than one term after the other."""
    return isinstance(fold.order, Pairwise) and (fold.order.axes < len(fold.axes) or not ranges.holds(_is_short(fold)))


def _call(function: str, *args: Expr, of: Scalar) -> Call:
    return make.call(function, *args, fails=False, of=of)


class TreeSum:
    def __init__(self, lowering: LoopWriter, fold: Reduce) -> None:
        assert isinstance(fold.order, Pairwise)
        self.lowering, self.names, self.ranges = lowering, lowering.names, lowering.ranges
        self.fold, self.order, self.of = fold, fold.order, fold.scalar
        self.total = self.names.fresh(self.of, "total")
        size = product(axis.extent for axis in fold.axes[-self.order.axes :])
        self.fits_buffer = isinstance(size, Const) and size.value <= summation.BUFFERED_TERMS
        self.run = _BUFFERED if self.fits_buffer else longest_run(self.order)

    def value(self, scope: Scope) -> Expr:
        walked, inner = self.fold.axes[: -self.order.axes], self.fold.axes[-self.order.axes :]

        def add_runs(around: Scope, at: dict[Var, Expr]) -> None:
            runs = substitute(replace(self.fold, axes=inner), at)
            assert isinstance(runs, Reduce)
            self.add(runs, around)

        scope.block.append(Assign(self.total, make.const(0, self.of)))
        self.lowering.nest(walked, scope, False, add_runs)
        scope.block.append(Assign(result := self.names.fresh(self.of), self.total))
        return result

    def add(self, runs: Reduce, scope: Scope) -> None:
        """Where there are likely to be few terms, they get a loop of their own, which needs no buffer."""
        if elements(runs, self.ranges) >= 8:
            return self.add_many(runs, scope)
        few, many = scope.inner(), scope.inner()
        in_turn = self.lowering.reduction(replace(runs, order="in turn"), few)
        few.block.append(Assign(self.total, make.apply("add", self.total, in_turn)))
        if self.ranges.holds(_is_short(runs)):
            return scope.block.extend(few.block)
        self.add_many(runs, many)
        return scope.block.append(If(_is_short(runs), tuple(few.block), tuple(many.block)))

    def add_many(self, runs: Reduce, scope: Scope) -> None:
        assert isinstance(runs.order, Pairwise)
        count, steps = _term_count(runs), () if self.fits_buffer else runs.order.steps
        if runs.order.where != make.TRUE:
            terms, count = self.selected(runs, runs.order.where, scope)
            added = _call("plus_runs", self.total, terms, make.ZERO, count, self.run, of=self.of)
        elif steps:
            gathered = Support("plus_gathered")(X, Y, operands(len(steps), 4), *operands(2, 2))
            args = (self.total, self.buffered(runs, scope), self.run, _LONGEST_RUN, *steps)
            added = Call(gathered, args, fails=False, of=self.of)
        elif lying := self.in_place(runs, scope):
            added = _call("plus_runs", self.total, *lying[:2], count, self.run, *lying[2:], of=self.of)
        elif elements(runs, self.ranges) >= LARGE_ARRAY:
            added = _call("plus_pieces", self.total, self.sums_of_pieces(runs, scope), self.run, of=self.of)
        else:
            added = _call("plus_runs", self.total, self.buffered(runs, scope), make.ZERO, count, self.run, of=self.of)
        scope.block.append(Assign(self.total, added))

    def buffer(self, stem: str, shape: tuple[Expr, ...], scope: Scope, large: bool = False) -> Var:
        array = self.names.fresh(Array(self.of, len(shape)), stem)
        scope.block.append(Assign(array, Alloc(shape, large, of=array.type)))
        return array

    def buffered(self, runs: Reduce, scope: Scope) -> Var:
        shape, index = tuple(axis.extent for axis in runs.axes), tuple(axis.var for axis in runs.axes)
        terms = self.buffer("terms", shape, scope, elements(runs, self.ranges) >= LARGE_ARRAY)
        self.lowering.fill(Fill(terms, runs.axes, index, runs.body, make.TRUE), scope)
        return terms

    def in_place(self, runs: Reduce, scope: Scope) -> tuple[Expr, ...] | None:
        """The operands of `tree_sum`, if the terms need no buffer: elements of an array, or squared differences."""
        term = runs.body
        if not (isinstance(term, Map) and term.op == "square" and self.of.is_float):
            return self.in_one_piece(term, runs)
        [gap] = term.args
        sides = gap.args if isinstance(gap, Map) and gap.op == "subtract" else (gap, make.const(0, self.of))
        for one, other in (sides, sides[::-1]):
            if first := self.in_one_piece(one, runs):
                if variables(other).isdisjoint(axis.var for axis in runs.axes):
                    return (*first, self.lowering.root(other, scope))
                if second := self.in_one_piece(other, runs):
                    return (*first, *second)
        return None

    def in_one_piece(self, term: Expr, runs: Reduce) -> tuple[Var, Expr] | None:
        """The array in which these values lie side by side, and the position of the first."""
        own = [axis.var for axis in runs.axes]
        if not (isinstance(term, Load) and isinstance(term.array.type, Array) and term.array.type.contiguous):
            return None
        position = flat_position(term.index, (Dim(term.array, axis) for axis in range(len(term.index))))
        start = self.ranges.normal(minus(position, flat_position(own, (axis.extent for axis in runs.axes))))
        is_plain = not any(isinstance(part, Load | Reduce) for part in subexpressions(start))
        return (term.array, start) if is_plain and variables(start).isdisjoint(own) else None

    def selected(self, runs: Reduce, where: Expr, scope: Scope) -> tuple[Var, Var]:
        """The terms that take part, and their number. One that is left out is overwritten, which needs no branch."""
        terms = self.buffer("terms", (_term_count(runs),), scope, elements(runs, self.ranges) >= LARGE_ARRAY)
        term = runs.body
        term = term.args[1] if isinstance(term, Map) and (term.op, term.args[0]) == ("select", where) else term
        scope.block.append(Assign(count := self.names.fresh(INT, "count"), make.ZERO))

        def collect(inner: Scope, at: dict[Var, Expr]) -> None:
            taken, value = (self.lowering.root(substitute(part, at), inner) for part in (where, term))
            inner.block += [Store(terms, (count,), value), Assign(count, plus(count, make.cast(taken, INT)))]

        self.lowering.nest(runs.axes, scope, False, collect)
        return terms, count

    def sums_of_pieces(self, runs: Reduce, scope: Scope) -> Var:
        """A large sum is taken in pieces that stay in the cache, and that threads can share."""
        count, (*outer, last) = _term_count(runs), runs.axes
        pieces, piece, first, stop, row = (
            self.names.fresh(INT, s) for s in ("pieces", "piece", "first", "stop", "row")
        )
        scope.block.append(Assign(pieces, _call("piece_count", count, self.run, of=INT)))
        sums, in_piece, column = self.buffer("sums", (pieces,), scope), scope.inner(piece), self.names.like(last.var)
        for bound, at in ((first, piece), (stop, plus(piece, 1))):
            in_piece.block.append(
                Assign(bound, _call("piece_start", at, pieces, count, self.run, _lanes(self.of), of=INT))
            )
        terms, in_row = self.buffer("terms", (_BUFFERED,), in_piece), in_piece.inner(row) if outer else in_piece
        index: dict[Var, Expr] = {last.var: column}
        rest: Expr = row
        for axis in reversed(outer):
            index[axis.var] = rest if axis is outer[0] else make.apply("remainder", rest, axis.extent)
            rest = make.apply("floor_divide", rest, axis.extent)
        before, in_column = times(row, last.extent) if outer else make.ZERO, in_row.inner(column)
        term = self.lowering.root(substitute(runs.body, index), in_column)
        in_column.block.append(Store(terms, (minus(plus(before, column), first),), term))
        span = make.apply("maximum", minus(first, before), 0), make.apply("minimum", minus(stop, before), last.extent)
        in_row.block.append(For(column, *span, 1, tuple(in_column.block), any_order=True))
        if outer:
            top, bottom = (make.apply("floor_divide", at, last.extent) for at in (first, minus(stop, 1)))
            in_piece.block.append(For(row, top, plus(bottom, 1), 1, tuple(in_row.block)))
        added = _call("plus_runs", make.const(0, self.of), terms, make.ZERO, minus(stop, first), _BUFFERED, of=self.of)
        in_piece.block += [Assign(part := self.names.fresh(self.of), added), Store(sums, (piece,), part)]
        scope.block.append(For(piece, make.ZERO, pieces, 1, tuple(in_piece.block)))
        return sums


def with_longest_run(program: Program) -> Program:
    """Gives a program what its calls of `runtime.kernels.summation` rely on."""
    called = {expr.callee for expr in expressions(program.body) if isinstance(expr, Call)}
    in_numpy_order = map(Support, ("plus_runs", "plus_gathered", "pairwise_sums_abreast"))
    if _LONGEST_RUN in program.inputs or called.isdisjoint(in_numpy_order):
        return program
    return replace(
        program,
        prologue=(*program.prologue, "needs_pairwise_sums()"),
        inputs=(*program.inputs, _LONGEST_RUN),
        samples={**program.samples, _LONGEST_RUN.name: summation.LONGEST_RUN},
    )
