"""Turns a scatter to the positions of a mask into a store at each point where it holds, which needs no positions.

What is stored has to be gathered at the same positions, so `a[a > 0] = 1 / a[a > 0]` and `image[mask] = colour` both
qualify. So does a scatter whose indices only count, as those of a diagonal do.

Example: `store_under_masks`, given a=np.random.rand(9)

    a[a > 0.5] = 1 / a[a > 0.5]

Result:

    - t1 = [greater(a[k], 0.5) for k < a.shape[0]]
      t2 = [a[k2] for k2 < a.shape[0]]
    - t3 = [t1[k3] for k3 < a.shape[0]]
      t4 = [divide(1.0, t2[k4]) for k4 < a.shape[0]]
      t5 = [greater(a[k5], 0.5) for k5 < a.shape[0]]
    - t6 = [t3[k6] for k6 < a.shape[0]]
    - t7 = pure true_positions(t6)
    - t8 = [t7[k7] for k7 < t7.shape[0]]
    - t9 = [t4[t8[k8]] for k8 < t7.shape[0]]
      t10 = [t5[k9] for k9 < a.shape[0]]
    - t11 = pure true_positions(t10)
    - t12 = [t11[k10] for k10 < t11.shape[0]]
    - check equal(t7.shape[0], t11.shape[0])
    - a[t12[k11]] = t9[k11] for k11 < t11.shape[0] where True
    + a[t13] = t4[t13] for t13 < a.shape[0] where t10[t13]
      return
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from speedwell.compiler.analysis.effects import Aliases, reads
from speedwell.compiler.analysis.elements import KnownElements
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Applied, Support
from speedwell.compiler.ir.nodes import (
    Assign,
    Axis,
    Block,
    Call,
    Check,
    Dim,
    Expr,
    Fill,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Var,
)
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, map_children, statements, variables
from speedwell.compiler.ops.core.indexing import unravelled
from speedwell.compiler.passes.dead_code import without_dead_code


def store_under_masks(program: Program) -> Program:
    if not any(isinstance(stmt, Fill) and stmt.scatter for stmt in statements(program.body)):
        return program
    needed: set[Var] = set()
    while True:
        rewriter = _Rewriter(program, needed)
        result = without_dead_code(replace(program, body=tuple(rewriter.block(program.body))))
        # Positions that are found anyway are the shorter way, and a check on them may be what keeps a load in range.
        if not (alive := rewriter.spared & set(assigned(result.body))):
            return result
        needed |= alive


@dataclass(frozen=True)
class _Mask:
    array: Var
    shape: tuple[Expr, ...]


_Masks = dict[Var, _Mask]
"""By the array of their positions."""


@dataclass(frozen=True)
class _Points:
    """Some expressions, at each point of the axes for which `where` holds."""

    axes: tuple[Axis, ...]
    where: Expr
    parts: tuple[Expr, ...]
    spared: frozenset[Var] = frozenset()
    """The positions that they were written in."""


class _Rewriter:
    def __init__(self, program: Program, needed: set[Var]) -> None:
        self.names, self.ranges, self.aliases = Names(program), ranges_of(program), Aliases(program.body)
        self.counts, self.needed, self.spared = Counter(assigned(program.body)), needed, set[Var]()

    def block(self, block: Block) -> Iterator[Stmt]:
        known, masks = KnownElements(self.aliases, self.counts), _Masks()
        for stmt in block:
            match stmt:
                case Fill(scatter=True):
                    yield self.plain(stmt, known, masks) or stmt
                case Check(condition) if self.is_certain(condition, known, masks):
                    pass
                case _:
                    yield map_blocks(stmt, self.block)
            changed = known.step_over(stmt)
            masks = {found: mask for found, mask in masks.items() if not changed & {found, mask.array}}
            match stmt:
                case Assign(found, Call(Applied(Support("true_positions")), (Var() as mask,))) if mask in known.builds:
                    if self.counts[found] == 1:
                        masks[found] = _Mask(mask, tuple(axis.extent for axis in known.builds[mask].axes))

    def plain(self, fill: Fill, known: KnownElements, masks: _Masks) -> Fill | None:
        points = self.points(fill.axes, fill.index, known, masks, fill.value)
        if not points or points.spared & self.needed or fill.where != make.TRUE:
            return None
        *index, value = points.parts
        own = {axis.var for axis in points.axes}
        moving = [self.ranges.form(at) for at in index if variables(at) & own]
        walkers = [next(iter(form.terms)) for form in moving if len(form.terms) == 1]
        if not own <= set(walkers) or any(map(reads, index)):
            return None
        self.spared |= points.spared
        axes = sorted(points.axes, key=lambda axis: walkers.index(axis.var))
        return Fill(fill.array, tuple(axes), tuple(index), value, points.where)

    def is_certain(self, condition: Expr, known: KnownElements, masks: _Masks) -> bool:
        match condition:
            case Map("equal", (Dim(one), Dim(other))) if one in masks and other in masks:
                return self.are_equal(masks[one], masks[other], known)
            case Reduce("all", axes, body) if points := self.points(axes, (body,), known, masks):
                [test] = points.parts
                return self.hold(
                    test.args if isinstance(test, Map) and test.op == "bitwise_and" else (test,), points.axes
                )
        return False

    def hold(self, tests: tuple[Expr, ...], axes: tuple[Axis, ...]) -> bool:
        with self.ranges.scope():
            for axis in axes:
                self.ranges.learn_range(axis.var, make.ZERO, axis.extent, 1)
            return all(map(self.ranges.holds, tests))

    def are_equal(self, one: _Mask, other: _Mask, known: KnownElements) -> bool:
        index = tuple(self.names.fresh(INT) for _ in one.shape)
        if list(map(self.ranges.normal, one.shape)) != list(map(self.ranges.normal, other.shape)):
            return False
        return len({known.seen_through(Load(mask.array, index), lambda a: not a.stem) for mask in (one, other)}) == 1

    def points(
        self,
        axes: tuple[Axis, ...],
        index: tuple[Expr, ...],
        known: KnownElements,
        masks: _Masks,
        *more: Expr,
    ) -> _Points | None:
        """The index and `more`, with the axes of a mask in place of one that runs through its positions."""

        def positions_in(axes: tuple[Axis, ...]) -> list[tuple[Axis, Var]]:
            return [(a, a.extent.array) for a in axes if isinstance(a.extent, Dim) and a.extent.array in masks]

        def is_gathered(array: Var) -> bool:
            return bool(positions_in(known.builds[array].axes))

        if len(picks := positions_in(axes)) != 1:
            counted = (known.seen_through(at, lambda array: array.scalar == INT) for at in index)
            return _Points(axes, make.TRUE, (*(self.unwrapped(at, axes) for at in counted), *more))
        [(picked, found)] = picks
        mask = masks[found]
        whole = tuple(Axis(self.names.fresh(INT), extent) for extent in mask.shape)
        parts = [known.seen_through(part, is_gathered) for part in (*index, *more)]
        used = {found}.union(*(reads(part) & set(masks) for part in parts))
        coordinates = {
            self.ranges.normal(at): axis.var
            for each in used
            if self.are_equal(mask, masks[each], known)
            for at, axis in zip(unravelled(Load(each, (picked.var,)), mask.shape), whole, strict=True)
        }

        def placed(expr: Expr) -> Expr:
            if picked.var not in variables(expr):
                return expr
            return (expr.type == INT and coordinates.get(self.ranges.normal(expr))) or map_children(expr, placed)

        axes = (*whole, *(axis for axis in axes if axis is not picked))
        parts = [self.unwrapped(placed(part), axes) for part in parts]
        if any(picked.var in variables(part) for part in parts):
            return None
        return _Points(axes, Load(mask.array, tuple(axis.var for axis in whole)), tuple(parts), frozenset(used))

    def unwrapped(self, expr: Expr, axes: tuple[Axis, ...]) -> Expr:
        match expr := map_children(expr, lambda child: self.unwrapped(child, axes)):
            case Map("wrap", (at, extent)) if self.hold((make.at_most(0, at), make.below(at, extent)), axes):
                return at
        return expr
