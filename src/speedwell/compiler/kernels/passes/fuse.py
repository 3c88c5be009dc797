"""Computes an array's elements where they are read, so that the array is never made.

That is legal if nothing that the array reads changes before its last use. It pays unless much is computed twice.

Example: `fuse`, given a=np.random.rand(200)

    doubled = a * 2
    return doubled[1:] + doubled[:-1]

Result:

      guard greater_equal(a.shape[0], 1)
    - doubled = [multiply(a[k], 2.0) for k < a.shape[0]]
    - t1 = [add(doubled[add(k2, 1)], doubled[k2]) for k2 < subtract(a.shape[0], 1)]
    + t1 = [add(multiply(a[add(k2, 1)], 2.0), multiply(a[k2], 2.0)) for k2 < subtract(a.shape[0], 1)]
      return t1
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases, reads
from speedwell.compiler.analysis.elements import KnownElements
from speedwell.compiler.analysis.sizes import cost, elements, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import (
    Assign,
    Axis,
    Block,
    Build,
    Expr,
    Fill,
    For,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Var,
    While,
)  # fmt: skip
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    children,
    expressions,
    map_blocks,
    map_children,
    map_expressions,
    rename,
    statements,
    subexpressions,
    substitute,
    variables,
)  # fmt: skip
from speedwell.compiler.kernels.passes.scalarise import folds_outer_axis
from speedwell.compiler.passes.simplify import folded

_TREE_LIMIT = 1500
_ANY_AXIS = Var("axis", of=INT)
_REGISTER_ELEMENTS = 16
_WORTH_A_NAME = 12
_NEUTRAL = {"add": -0.0, "subtract": 0, "multiply": 1, "wrapping_add": 0, "wrapping_subtract": 0}
"""The second operand that leaves each first one as it is, -0.0 included."""


def fuse_without_repeats(program: Program) -> Program:
    """Fuses only what costs next to nothing to compute again.

    Example: `fuse_without_repeats`, given a=np.random.rand(9)

        doubled = a * 2
        return doubled + 1

    Result:

        - doubled = [multiply(a[k], 2.0) for k < a.shape[0]]
        - t1 = [add(doubled[k2], 1.0) for k2 < a.shape[0]]
        + t1 = [add(multiply(a[k2], 2.0), 1.0) for k2 < a.shape[0]]
          return t1
    """
    return fuse(program, recompute=3)


def fuse(program: Program, recompute: int = 24) -> Program:
    """`recompute` is how much extra work per element, in additions, is worth sparing an array."""
    program = replace(program, body=_Rebuilder(program).block(program.body))
    return replace(program, body=_Fuser(program, recompute).block(program.body))


class _Rebuilder:
    """Turns `t = [...]; t[part] = v` into one new array, which can then be fused like any other."""

    def __init__(self, program: Program) -> None:
        self.ranges, self.names, self.aliases = ranges_of(program), Names(program), Aliases(program.body)
        self.counts = Counter(assigned(program.body))

    def block(self, block: Block) -> Block:
        result = [map_blocks(stmt, self.block) for stmt in block]
        untouched: dict[Var, Build] = {}
        known = KnownElements(self.aliases, self.counts)
        for position in range(len(result)):
            stmt = result[position]
            if (
                isinstance(stmt, Fill)
                and stmt.array in untouched
                and (new := self.rebuilt(untouched[stmt.array], stmt, known))
            ):
                target = self.names.like(stmt.array)
                result[position + 1 :] = rename(result[position + 1 :], {stmt.array: target})
                result[position] = stmt = Assign(target, new)
            for expr in expressions([stmt]):
                # Element-wise readers are about to be fused, and so do not keep it alive.
                if isinstance(expr, Var) and not (isinstance(stmt, Assign) and isinstance(stmt.value, Build)):
                    untouched.pop(expr, None)
            if isinstance(stmt, Assign) and isinstance(stmt.value, Build) and self.counts[stmt.target] <= 1:
                untouched[stmt.target] = stmt.value
            known.step_over(stmt)
        return tuple(result)

    def rebuilt(self, old: Build, fill: Fill, known: KnownElements) -> Build | None:
        if fill.scatter or elements(fill, self.ranges) * 2 < elements(old, self.ranges):
            return None
        axes = tuple(Axis(self.names.like(axis.var), axis.extent) for axis in old.axes)
        extents = {axis.var: axis.extent for axis in fill.axes}
        places: dict[Var, Expr] = {axis.var: make.ZERO for axis in fill.axes if axis.extent == make.ONE}
        inside = []
        for axis, index in zip(axes, fill.index, strict=True):
            walkers = [var for var in extents if var in variables(index)]
            if len(walkers) != 1 or walkers[0] in variables(offset := minus(index, walkers[0])):
                return None
            if sum(walkers[0] in variables(each) for each in fill.index) > 1:
                return None
            places[walkers[0]] = place = minus(axis.var, offset)
            if offset != make.ZERO or self.ranges.normal(extents[walkers[0]]) != self.ranges.normal(axis.extent):
                inside += [make.at_most(0, place), make.below(place, extents[walkers[0]])]
        if len(places) != len(extents):
            return None
        condition = make.every([*inside, substitute(fill.where, places)])
        before = Load(fill.array, tuple(axis.var for axis in axes))
        match known.formula(fill.value):
            # With the old element in both arms, a row of such updates would double in size with each.
            case Map(op, (own, change)) if own == Load(fill.array, fill.index) and op in _NEUTRAL and inside:
                if not own.scalar.is_complex:
                    change = make.select(condition, substitute(change, places), make.const(_NEUTRAL[op], own.scalar))
                    return Build(axes, make.apply(op, before, change))
        return Build(axes, make.select(condition, substitute(fill.value, places), before))


class _Fuser:
    def __init__(self, program: Program, recompute: int) -> None:
        self.recompute = recompute
        self.ranges, self.aliases = ranges_of(program), Aliases(program.body)
        self.counts = Counter(assigned(program.body))
        self.mentions = Counter(expr for expr in expressions(program.body) if isinstance(expr, Var))

    def block(self, block: Block) -> Block:
        builds = {
            stmt.target: stmt.value for stmt in block if isinstance(stmt, Assign) and isinstance(stmt.value, Build)
        }
        local = Counter(expr for expr in expressions(block) if isinstance(expr, Var)) if builds else Counter()
        pointwise = self.read_pointwise(block, builds)
        # From the end, so that each array sees its readers as they will finally be.
        rest: list[Stmt] = []
        for stmt in reversed([map_blocks(stmt, self.block) for stmt in block]):
            if isinstance(stmt, Assign) and stmt.target in builds and local[stmt.target] == self.mentions[stmt.target]:
                array, build = stmt.target, builds[stmt.target]
                users = [at for at, later in enumerate(rest) if _reads(later, array)]
                if (
                    users
                    and self.is_legal(array, build, rest[: users[-1] + 1])
                    and not self.strands_operands(build, pointwise, rest[: users[-1]])
                    and self.pays(array, builds, pointwise, [rest[at] for at in users])
                ):
                    for at in users:
                        [rest[at]] = map_expressions([rest[at]], _Inliner(array, build))
                    continue
            rest.insert(0, stmt)
        return tuple(rest)

    def is_legal(self, array: Var, build: Build, span: list[Stmt]) -> bool:
        parts = [expr for stmt in span if _reads(stmt, array) for expr in expressions([stmt])]
        loads = sum(isinstance(expr, Load) and expr.array == array for expr in parts)
        if loads != sum(isinstance(expr, Var) and expr == array for expr in parts) or self.counts[array] > 1:
            return False
        # A statement without blocks reads before it writes or assigns.
        between = span if blocks(span[-1]) else span[:-1]
        changed = self.aliases.changed_by(between)
        return not (changed & (reads(build) | {array}) or set(assigned(between)) & variables(build))

    def upstream(self, build: Build, builds: dict[Var, Build]) -> int:
        """The cost of an element, with that of the arrays that only it reads."""
        own = [array for array in reads(build) if array in builds and self.mentions[array] == 1]
        return cost(build.body, self.ranges) + sum(self.upstream(builds[array], builds) - 1 for array in own)

    def read_pointwise(self, block: Block, builds: dict[Var, Build]) -> dict[Var, Build]:
        """The arrays that are wanted only here, and at one offset. They need no memory unless a stencil reads them."""
        loads = defaultdict(list)
        for expr in expressions(block) if builds else ():
            if isinstance(expr, Load) and expr.array in builds:
                loads[expr.array].append(expr)
        return {a: builds[a] for a, own in loads.items() if len(own) == self.mentions[a] and self.offsets(own) == 1}

    def offsets(self, loads: list[Load]) -> int:
        """At how many different places they read, apart from the names of their axes."""
        axes = {var: _ANY_AXIS for load in loads for var in variables(load) if var.number and not self.counts[var]}
        return len({tuple(substitute(at, axes) for at in load.index) for load in loads})

    def stage_cost(self, build: Build, pointwise: dict[Var, Build]) -> int:
        """Of an element, with all that leads to it since the stencil before."""
        stage = [build, *_leading_to(build, pointwise).values()]
        return 1 + sum(cost(each.body, self.ranges) - len(reads(each) & pointwise.keys()) for each in stage)

    def strands_operands(self, build: Build, pointwise: dict[Var, Build], between: list[Stmt]) -> bool:
        """Whether arrays that lead only to it could not follow it past these statements, and be stored instead."""
        if not (changed := self.aliases.changed_by(between)):
            return False
        stage, size = _leading_to(build, pointwise), elements(build, self.ranges)
        uses = Counter(expr for each in (build, *stage.values()) for expr in subexpressions(each) if expr in stage)
        own = (each for array, each in stage.items() if uses[array] == self.mentions[array])
        stranded = sum(elements(each, self.ranges) for each in own if reads(each) & changed)
        return stranded > size > _REGISTER_ELEMENTS

    def pays(self, array: Var, builds: dict[Var, Build], pointwise: dict[Var, Build], users: list[Stmt]) -> bool:
        build = builds[array]
        if folds_outer_axis(build, self.ranges):
            return False
        loads = [expr for expr in expressions(users) if isinstance(expr, Load) and expr.array == array]
        size = sum(1 for _ in subexpressions(build.body))
        if len(loads) > 1 and len(loads) * size + sum(1 for _ in expressions(users)) > _TREE_LIMIT:
            return False
        made = max(elements(build, self.ranges), 1)
        repeats = sum(count for user in users for count in self.evaluations(user, array)) / made
        each = self.upstream(build, builds)
        if made <= _REGISTER_ELEMENTS and (repeats > 1 or _picks(build)):
            return each <= 1 and not _picks(build)
        if any(isinstance(expr, Reduce) for expr in subexpressions(build.body)):
            return repeats <= 1 and len(loads) == 1
        if repeats > 1 and (offsets := min(self.offsets(loads), repeats)) > 1:
            # Otherwise its operands would have to be stored, and they are more.
            if (offsets - 1) * (self.stage_cost(build, pointwise) - 2) > self.recompute:
                return False
        elif len(users) > 1 and array.stem and all(self.are_alike(build, user) for user in users):
            # `merge` will run them all in one loop, where the element is a variable with the user's name.
            if self.stage_cost(build, pointwise) >= _WORTH_A_NAME:
                return False
        return (repeats - 1) * (each - 1) <= self.recompute

    def are_alike(self, build: Build, user: Stmt) -> bool:
        sweep = user.value if isinstance(user, Assign) else user
        if not isinstance(sweep, Build | Fill):
            return False
        mine, theirs = ([self.ranges.normal(axis.extent) for axis in each.axes] for each in (build, sweep))
        return mine == theirs

    def evaluations(self, node: Stmt | Expr, array: Var, seen: set[Expr] | None = None) -> Iterator[int]:
        """How often each distinct read of the array runs."""
        seen = set() if seen is None else seen
        if isinstance(node, Expr) and array not in variables(node):
            return
        if isinstance(node, Load) and node.array == array and node not in seen:
            seen.add(node)
            yield 1
        times = elements(node, self.ranges) if isinstance(node, Build | Reduce | Fill) else 1
        for child in children(node):
            yield from (times * count for count in self.evaluations(child, array, seen))
        if isinstance(node, Stmt):
            times = trips(node, self.ranges) if isinstance(node, For | While) else 1
            for inner in (inner for block in blocks(node) for inner in block):
                yield from (times * count for count in self.evaluations(inner, array, seen))


def _reads(stmt: Stmt, array: Var) -> bool:
    return any(array in variables(inner) for inner in statements([stmt]))


def _leading_to(build: Build, among: dict[Var, Build]) -> dict[Var, Build]:
    found, pending = dict[Var, Build](), [build]
    while pending:
        new = {array: among[array] for array in reads(pending.pop()) if array in among and array not in found}
        found |= new
        pending += new.values()
    return found


def _picks(build: Build) -> bool:
    """A literal such as `np.array([a, b])`, which is cheap only once its loop is unrolled."""
    return isinstance(build.body, Map) and build.body.op == "pick"


class _Inliner:
    def __init__(self, array: Var, build: Build) -> None:
        self.array, self.build = array, build

    def __call__(self, expr: Expr) -> Expr:
        if self.array not in variables(expr):
            return expr
        expr = map_children(expr, self)
        if isinstance(expr, Load) and expr.array == self.array:
            return self.at(
                self.build.body, {axis.var: at for axis, at in zip(self.build.axes, expr.index, strict=True)}
            )
        return expr

    def at(self, expr: Expr, index: dict[Var, Expr]) -> Expr:
        if isinstance(expr, Var):
            return index.get(expr, expr)
        return folded(map_children(expr, lambda child: self.at(child, index)))
