"""Rewrites of the IR that leave fewer things passing between trips.

Example: `collect_rows`, given x=torch.rand(5, 3)

    out = torch.zeros(0)
    for row in x:
        out = torch.cat((out, row))
    return out

Result:

      out = pure torch.zeros((0,))
      out2 = out
    + out_rows = alloc()
    + out_rows.extend(out2)
      for t1 in range(0, x.shape[0], 1):
          t2 = pure read(x, t1)
    -     out3 = pure torch.cat([out2, t2], -1)
    -     out2 = out3
    +     out_rows.extend(t2)
    + out2 = pure rows(out_rows)
      return out2
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Break,
    Check,
    Dim,
    Expr,
    For,
    If,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import BOOL, INT, List, Scalar
from speedwell.compiler.ir.walk import Names, assigned, blocks, children, map_blocks, rename, statements, variables
from speedwell.compiler.passes.dead_code import pruned
from speedwell.compiler.stage.exits import Exit, without_exits
from speedwell.compiler.tensors.nodes import ROWS, Family, Op, TensorType, moved_axis, rank_of
from speedwell.compiler.tensors.passes.dependence import Facts, Sequential, base_of, chain_of, operations, used, writes


@dataclass(frozen=True)
class Extend(Append):
    """Appends each row of a tensor."""


def _is_effect(stmt: Stmt) -> bool:
    if isinstance(stmt, Assign):
        return isinstance(stmt.value, Op) and stmt.value.family in (Family.WRITE, Family.POSITION)
    return not isinstance(stmt, If | For | Append)


def without_unused(block: Block, wanted: Iterable[Var] = ()) -> Block:
    """What is appended to a list shows under all its names.

    Example: `without_unused`, given x=torch.rand(5)

        total = torch.zeros(())
        for v in x:
            unused = v.exp()
            total = total + v
        return total

    Result:

          total = pure torch.zeros(())
        - t1 = alloc()
        - t2 = alloc()
          total2 = total
        - v = False
        - v2 = t1
        - unused = False
        - unused2 = t2
          for t3 in range(0, x.shape[0], 1):
        -     t4 = pure read(x, t3)
        -     unused3 = pure t4.exp()
              t5 = pure read(x, t3)
              total3 = pure total2 + t5
        -     t6 = pure read(x, t3)
        -     v = True
        -     v2 = t6
        -     unused = True
        -     unused2 = unused3
              total2 = total3
          return total2
    """
    facts = Facts(block)

    def changes(stmt: Stmt) -> set[Var]:
        if isinstance(stmt, Append):
            return {var for var in facts.sharing(stmt.list) if isinstance(var.type, List)}
        return {stmt.target} if isinstance(stmt, Assign) else set()

    return pruned(block, _is_effect, wanted, changes)


def is_index_check(stmt: Stmt) -> bool:
    return isinstance(stmt, Assign) and isinstance(stmt.value, Op) and stmt.value.family == Family.POSITION


def checks_for_dead_ends(block: Block) -> Block:
    """A branch that gives up becomes a check, which needs no lanes of its own.

    Example: `checks_for_dead_ends`, given x=torch.rand(5)

        for v in x:
            if v < 0:
                raise ValueError
        return x.sum()

    Result:

          t1 = pure t2 < 0
          t3 = pure plain_number(t1)
        - if t3:
        -     check False
        + check not(t3)
          t4 = pure read(x, t5)
          v = True
    """
    result: list[Stmt] = []
    for stmt in block:
        stmt = map_blocks(stmt, checks_for_dead_ends)
        match stmt:
            case If(condition, (*_, Check(make.FALSE, reason)), rest):
                result += [Check(make.negate(condition), reason), *rest]
            case If(condition, rest, (*_, Check(make.FALSE, reason))):
                result += [Check(condition, reason), *rest]
            case _:
                result.append(stmt)
    return tuple(result)


def without_idle_branches(program: Program) -> Program:
    """Drops a `break`, or a failed check, that the loop's bounds under a guard on the inputs never let happen.

    Example: `without_idle_branches`, given x=torch.rand(5), n=9

        for i in range(len(x)):
            if i >= n:
                break
            x[i] = 0

    Result:

        + guard greater_equal(n, x.shape[0])
          i = False
          i2 = 0
          for i3 in range(0, x.shape[0], 1):
              t1 = greater_equal(i3, n)
        -     if t1:
        -         i = True
        -         i2 = i3
        -         break
              t2 = effect write(x, i3, 0)
              i = True
    """
    ranges = Ranges(program.samples, program.guards)
    once = Facts(program.body).definitions

    def never_holds(condition: Expr) -> bool:
        match once.get(condition, condition) if isinstance(condition, Var) else condition:
            case Map("equal", (Var() as counter, Dim() as size)) if ranges.holds(
                make.below(counter, size), guarding=True
            ):
                return True
        return ranges.holds(make.negate(condition), guarding=True)

    def cannot_fail(stmt: Stmt, guarding: bool) -> bool:
        match stmt:
            case Check(condition):
                return ranges.holds(condition, guarding)
            case Assign(_, Op(family=Family.POSITION, name="bounded", args=(index, extent))):
                return ranges.holds(make.below(index, extent), guarding)
        return False

    def walked(block: Block, guarding: bool | None = None) -> Block:
        """A check is worth a guard in a loop, and not under a branch. Outside both, `guarding` is None."""
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Assign) and stmt.target in once and isinstance(stmt.target.type, Scalar):
                ranges.define(stmt.target, stmt.value)
            if isinstance(stmt, If) and breaks_out(stmt.then) and never_holds(stmt.condition):
                result += walked(stmt.otherwise, guarding)
                continue
            if cannot_fail(stmt, bool(guarding)):
                continue
            with ranges.scope():
                if isinstance(stmt, For):
                    ranges.learn_range(stmt.var, stmt.start, stmt.stop, stmt.step)
                result.append(
                    map_blocks(stmt, partial(walked, guarding=guarding is not False and not isinstance(stmt, If)))
                )
        return tuple(result)

    return replace(program, body=walked(program.body), guards=ranges.guards)


def _surely_assigns(block: Block, var: Var) -> bool:
    return any(
        (isinstance(stmt, Assign) and stmt.target == var)
        or (isinstance(stmt, If) and all(_surely_assigns(arm, var) for arm in blocks(stmt)))
        for stmt in block
    )


def declared(block: Block, outer: frozenset[Var] = frozenset()) -> Block:
    """A variable that outlives the loop or branch that first assigns it gets an unread value beforehand.

    Example: `declared`, given x=torch.rand(5)

        for i in range(len(x)):
            if x[i] > 0.5:
                return i
        return -1

    Result:

          done = False
        + t1 = alloc()
          for i in range(0, x.shape[0], 1):
              t2 = pure read(x, i)
    """
    result: list[Stmt] = []
    known = set(outer)
    for at, stmt in enumerate(block):
        own = [var for var in dict.fromkeys(assigned((stmt,))) if var not in known]
        later = used(block[at + 1 :]) | set(assigned(block[at + 1 :])) if blocks(stmt) else set()
        unsure = [var for var in own if var in later and not _surely_assigns((stmt,), var)]
        result += [Assign(var, Alloc((), of=var.type)) for var in unsure]
        known.update(unsure)
        result.append(map_blocks(stmt, lambda inner: declared(inner, frozenset(known))))
        known.update(var for var in own if var in later or not blocks(stmt))
    return tuple(result)


def rewritten(block: Block, change: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    return tuple(new for stmt in block for new in change(map_blocks(stmt, lambda inner: rewritten(inner, change))))


def _rows_of(of: TensorType) -> List:
    return List(replace(of, rank=of.rank - 1))


def _stack_of(rows: Var, of: TensorType) -> Op:
    return Op(ROWS, (rows,), family=Family.COLLECT, name="rows", of=of)


def _moved(tensor: Expr, axis: int, place: int) -> Op:
    axes = tuple(range(-rank_of(tensor.type), 0))
    return Op(moved_axis(axis, place), (tensor,), family=Family.ALONG, axes=axes, of=tensor.type)


def collect_rows(body: Block, names: Names) -> Block:
    """`x = cat((x, more))` in a loop copies all of `x` on every trip. This keeps the rows, and joins them once."""
    written = Facts(body).written

    def grown(loop: Stmt) -> Block:
        before: list[Stmt] = []
        after: list[Stmt] = []
        while isinstance(loop, For | While):
            outside = {s.target for s in statements(body) if isinstance(s, Assign) and s not in inside(loop)}
            carried = [var for var in dict.fromkeys(assigned(loop.body)) if var in outside]
            chains = ((var, *chain_of(var, loop.body)) for var in carried if isinstance(var.type, TensorType))
            found = [(var, chain) for var, chain, fold in chains if fold == "cat" and len(chain & outside) == 1]
            if not found:
                break
            var, chain = found[0]
            steps = [op for target, op in operations(loop.body) if target in chain]
            axes = {op.axes[0] for op in steps}
            if any(variables(op) & written for op in steps) or not isinstance(var.type, TensorType) or len(axes) > 1:
                break
            axis, first = axes.pop(), -var.type.rank
            rows = names.fresh(_rows_of(var.type), f"{var.stem}_rows")

            def extended(part: Expr, rows: Var = rows, axis: int = axis, first: int = first) -> Block:
                if axis == first:
                    return (Extend(rows, part),)
                return Assign(moved := names.fresh(part.type), _moved(part, axis, first)), Extend(rows, moved)

            def extending(stmt: Stmt, chain: set[Var] = chain) -> Block:
                if not isinstance(stmt, Assign) or stmt.target not in chain:
                    return (stmt,)
                return sum(map(extended, children(stmt.value)[1:]), ())

            loop = replace(loop, body=rewritten(loop.body, extending))
            before += [Assign(rows, Alloc((), of=rows.type)), *extended(var)]
            after.append(Assign(joined := var if axis == first else names.like(var), _stack_of(rows, var.type)))
            after += [] if joined == var else [Assign(var, _moved(joined, first, axis))]
        return (*before, loop, *after)

    def inside(loop: For | While) -> set[Stmt]:
        return {stmt for stmt in statements(loop.body) if isinstance(stmt, Assign)}

    def outermost_first(block: Block) -> Block:
        return tuple(map_blocks(new, outermost_first) for stmt in block for new in grown(stmt))

    return outermost_first(_flat_lists(body))


def _flat_lists(body: Block) -> Block:
    """A list that only ever goes to `cat` may as well hold the rows, so its items need not have one length."""
    joins = [op for _, op in operations(body) if op.family == Family.COLLECT]
    flat: dict[Var, Var] = {}
    for items in dict.fromkeys(base_of(op) for op in joins if op.name == "cat"):
        assert isinstance(items.type, List)
        of = items.type.element
        users = [s for s in statements(body) if items in variables(s) and not isinstance(s, Append)]
        by_rows = [op for op in joins if (op.args[0], op.name, op.axes) == (items, "cat", (-rank_of(of),))]
        if isinstance(of, TensorType) and len(users) == len(by_rows) and assigned(body).count(items) == 1:
            flat[items] = Var(items.name, of=_rows_of(of))

    def changed(stmt: Stmt) -> Block:
        match stmt:
            case Append(items, value) if items in flat.values():
                return (Extend(items, value),)
            case Assign(target, Op(family=Family.COLLECT, args=(Var() as rows,), of=TensorType() as of)):
                return (Assign(target, _stack_of(rows, of)) if rows in flat.values() else stmt,)
        return (stmt,)

    return rewritten(rename(body, flat), changed)


def _breaks_as(body: Block, steps: Block, names: Names) -> Block:
    """The body with these statements, and then a `continue`, for each `break`."""

    def changed(block: Block) -> Block:
        return tuple(
            new
            for stmt in block
            for new in (
                (*steps, Exit(0, 0))
                if isinstance(stmt, Break)
                else (map_blocks(stmt, changed) if isinstance(stmt, If) else stmt,)
            )
        )

    return without_exits(changed(body), 0, lambda: names.fresh(BOOL, "done"))


def without_break(loop: For, facts: Facts, names: Names) -> tuple[Assign, For, For]:
    """One loop that finds the trip that breaks, and one that runs up to there. Raises `Sequential`.

    Example: `without_break`, given x=torch.arange(5.0), out=torch.zeros(5)

        for i in range(len(x)):
            if x[i] > 2:
                break
            out[i] = 1

    Result:

        + last_trip = x.shape[0]
          for i in range(0, x.shape[0], 1):
              t1 = pure read(x, i)
          ...
              t2 = pure plain_number(t3)
              if t2:
        -         break
        +         last_trip = minimum(last_trip, i)
        + for i in range(0, last_trip, 1):
        +     t1 = pure read(x, i)
        +     t3 = pure t1 > 2
        +     t2 = pure plain_number(t3)
              t4 = effect write(out, i, 1)
    """
    last = names.fresh(INT, "last_trip")
    forward = loop.step > 0
    note = Assign(last, Map("minimum" if forward else "maximum", (last, loop.var), of=INT))
    end = max(at for at, stmt in enumerate(loop.body) if breaks_out((stmt,)))

    search = pruned(
        _breaks_as(loop.body[: end + 1], (note,), names), lambda s: isinstance(s, Break) or is_index_check(s), [last]
    )
    changing = set(assigned(loop.body)) - set(assigned(search))
    changing |= {stmt.list for stmt in statements(loop.body) if isinstance(stmt, Append)}
    changing |= {var for op in writes(loop.body) for var in facts.sharing(base_of(op))}
    if used(search) & changing or any(isinstance(stmt, Store) for stmt in statements(loop.body)):
        raise Sequential("it ends early, on a condition that depends on earlier trips")
    head = loop.body[end]
    is_first = isinstance(head, If) and head.then == (Break(),) and not head.otherwise
    if is_first and _only_checked_before(loop.body[:end]):
        return (
            Assign(last, loop.stop),
            replace(loop, body=search),
            replace(loop, stop=last, body=_without(loop.body, end)),
        )
    final = plus(loop.stop, -1 if forward else 1)
    rest = replace(loop, stop=plus(last, 1 if forward else -1), body=_breaks_as(loop.body, (), names))
    return Assign(last, final), replace(loop, body=search), rest


def _without(block: Block, at: int) -> Block:
    return block[:at] + block[at + 1 :]


def _only_checked_before(block: Block) -> bool:
    """Whether the trip that breaks has left no trace by then."""
    return all(isinstance(stmt, Check) or (isinstance(stmt, Assign) and not writes([stmt])) for stmt in block)
