"""Does away with flags whose value is known where they are tested.

Example: `settle_flags`, given x=2.0

    for step in range(20):
        y = x * x
        x = y - step
    return y

Result:

      x2 = x
    - y = False
      y2 = 0.0
      for step in range(0, 20, 1):
          y3 = multiply(x2, x2)
          x3 = subtract(y3, float64(step))
    -     y = True
          y2 = y3
          x2 = x3
    - check y
      return y2
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Break,
    Check,
    Const,
    Expr,
    For,
    If,
    Map,
    Program,
    Return,
    Stmt,
    Var,
    While,
)
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import assigned, expressions, map_blocks, map_operands, substitute
from speedwell.compiler.passes.dead_code import without_dead_code

_FEW_TRIPS = 9

Known = dict[Var, tuple[Expr, frozenset[Expr]]]
"""The value of each flag or tag, and the loops' conditions for making a trip on which that rests."""


def settle_flags(program: Program) -> Program:
    """A check of a flag that every trip sets goes, if need be for a guard that the loop makes a trip."""
    return _settled(program, may_guard=True)


def settle_flags_without_guards(program: Program) -> Program:
    """The same for code that has no original to fall back on.

    Example: `settle_flags_without_guards`, given a=np.random.rand(9), n=4

        for step in range(20):
            y = a[0] * step
        for step in range(n):
            z = y * step
        return z

    Result:

          guard greater_equal(a.shape[0], 1)
        - y = False
          y2 = 0.0
          for step in range(0, 20, 1):
              t1 = a[0]
              y3 = multiply(t1, float64(step))
        -     y = True
              y2 = y3
          z = False
          z2 = 0.0
          for step2 in range(0, n, 1):
        -     check y
              z3 = multiply(y2, float64(step2))
              z = True
    """
    return _settled(program, may_guard=False)


def _settled(program: Program, may_guard: bool) -> Program:
    ranges, counts = ranges_of(program), Counter(assigned(program.body))

    def after_loop(loop: For | While, known: Known) -> Known:
        steady, breaks = _untouched_by(loop, known), list[Known]()
        if isinstance(loop, For):
            ended = after(loop.body, steady, breaks)
            ran = reduce(_in_both, breaks, ended)
            runs = make.below(loop.start, loop.stop) if loop.step > 0 else make.below(loop.stop, loop.start)
            if ranges.holds(runs):
                return ran
            if may_guard and ranges.is_input(runs) and ranges.sample(runs):
                return {flag: (value, needs | {runs}) for flag, (value, needs) in ran.items()} | steady
        return steady

    def after(block: Block, known: Known, breaks: list[Known]) -> Known:
        for stmt in block:
            match stmt:
                case Assign(target, value) if target.type in (BOOL, INT) and counts[target] > 1:
                    fact = known.get(value) if isinstance(value, Var) else (value, frozenset[Expr]())
                    known = _untouched_by(stmt, known)
                    if fact and isinstance(fact[0], Const):
                        known[target] = fact
                case If(_, then, otherwise):
                    known = _in_both(after(then, known, breaks), after(otherwise, known, breaks))
                case For() | While():
                    known = after_loop(stmt, known)
                case Break():
                    breaks.append(known)
        return known

    def pruned(block: Block, known: Known, is_outermost: bool) -> Iterator[Stmt]:
        for stmt in block:
            match stmt:
                case Check(Map("not", (Var() as flag,)) | (Var() as flag)) if flag in known:
                    value, needs = known[flag]
                    if (value == make.TRUE) == (stmt.condition == flag) and (is_outermost or not needs):
                        if all(ranges.holds(each, guarding=True) for each in sorted(needs, key=repr)):
                            continue
                case Return(values):
                    facts = {var: known[var] for var in values if isinstance(var, Var) and var in known}
                    sure = {var: value for var, (value, needs) in facts.items() if all(map(ranges.holds, needs))}
                    stmt = map_operands(stmt, partial(substitute, values=sure))
            yield map_blocks(stmt, partial(pruned, known=_untouched_by(stmt, known), is_outermost=False))
            known = after((stmt,), known, [])

    body = tuple(pruned(program.body, {}, True))
    return program if body == program.body else without_dead_code(replace(program, body=body, guards=ranges.guards))


def _untouched_by(stmt: Stmt, known: Known) -> Known:
    changed = set(assigned([stmt]))
    return {flag: fact for flag, fact in known.items() if flag not in changed}


def _in_both(one: Known, other: Known) -> Known:
    shared = (flag for flag in one if flag in other and one[flag][0] == other[flag][0])
    return {flag: (one[flag][0], one[flag][1] | other[flag][1]) for flag in shared}


def copy_in_branches(program: Program) -> Program:
    """Moves the copies that a `continue` skips into the branches that do not skip them, which then need no flag.

    Example: `copy_in_branches`, given a=np.random.rand(9)

        kept = 0.0
        for x in a:
            if x > 0.5:
                if x > 0.9:
                    continue
                double = 2 * x
                kept += double
        return kept

    Result:

          kept = 49
          for t1 in range(0, a.shape[0], 1):
        -     done = False
              x = a[t1]
              t2 = greater(x, 0.5)
          ...
                  t3 = greater(x, 0.9)
                  if t3:
        -             done = True
                  else:
                      double = multiply(2.0, x)
          ...
                      kept2 = kept3
                      kept4 = 48
        +             kept5 = kept2
        +             kept = kept4
              else:
                  kept2 = kept5
                  kept4 = kept
        -     if not(done):
                  kept5 = kept2
                  kept = kept4
    """

    def followed_by(block: Block, flag: Var, skipped: If) -> Block:
        """The flag is false at the start of the block."""
        if flag not in assigned(block):
            return (*block, *skipped.then)
        if flag not in assigned(block[:-1]) and isinstance(block[-1], If):
            return (*block[:-1], map_blocks(block[-1], lambda arm: followed_by(arm, flag, skipped)))
        return block if block[-1] == Assign(flag, make.TRUE) else (*block, skipped)

    def moved(block: Block) -> Block:
        block = tuple(map_blocks(stmt, moved) for stmt in block)
        match block[-1:]:
            case (If(Map("not", (Var() as flag,)), copies, ()) as skipped,) if Assign(flag, make.FALSE) in block:
                if all(isinstance(stmt, Assign) and isinstance(stmt.value, Var | Const) for stmt in copies):
                    start = block.index(Assign(flag, make.FALSE)) + 1
                    return (*block[:start], *followed_by(block[start:-1], flag, skipped))
        return block

    body = moved(program.body)
    return program if body == program.body else without_dead_code(replace(program, body=body))


def check_at_once(program: Program) -> Program:
    """Where short loops only gather whether all is well for a check, each trip makes its own.

    Example: `check_at_once`, given a=np.random.rand(9), n=200

        assert np.isfinite(a[:3]).all()
        for step in range(n):
            a[0] *= 0.5

    Result:

          guard greater_equal(a.shape[0], 3)
        - all_true = True
          for k in range(0, 3, 1) in any order:
        -     all_true = bitwise_and(all_true, isfinite(a[k]))
        - check all_true
        +     check isfinite(a[k])
          for step in range(0, n, 1):
              t1 = a[0]
    """
    mentions, counts = Counter(expressions(program.body)), Counter(assigned(program.body))

    def checking(stmt: Stmt, check: Check) -> Stmt:
        match stmt:
            case Assign(flag, Map("bitwise_and", (same, condition))) if flag == same == check.condition:
                return replace(check, condition=condition)
            case For(_, Const(), Const(value=stop)) if stop <= _FEW_TRIPS:
                return map_blocks(stmt, lambda body: (checking(each, check) for each in body))
        return stmt

    def rewritten(block: Block) -> Block:
        block = tuple(map_blocks(stmt, rewritten) for stmt in block)
        for check in [stmt for stmt in block if isinstance(stmt, Check)]:
            if isinstance(flag := check.condition, Var) and mentions[flag] == counts[flag] == 2:
                start, end = (block.index(s) if s in block else -1 for s in (Assign(flag, make.TRUE), check))
                between = tuple(checking(stmt, check) for stmt in block[start + 1 : end])
                if 0 <= start < end and between != block[start + 1 : end] and not breaks_out(between):
                    block = (*block[:start], *between, *block[end + 1 :])
        return block

    return replace(program, body=rewritten(program.body))
