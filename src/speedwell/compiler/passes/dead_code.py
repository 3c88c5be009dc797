"""Drops the statements that no effect and no result depends on.

Example: `without_dead_code`, given a=np.random.rand(9)

    unused = np.zeros(1)
    unused[0] = a[0]
    return a[0]

Result:

    - unused = [0.0 for k < 1]
      check less(0, a.shape[0])
      t1 = a[0]
    - unused[0] = t1
      check less(0, a.shape[0])
    - t2 = t1
      return t1
"""

from collections.abc import Callable, Iterable, Set
from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases, is_host, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir.nodes import (
    Append,
    Assign,
    Block,
    Break,
    Call,
    Check,
    Const,
    Map,
    Program,
    Return,
    Stmt,
    Var,
    While,
)
from speedwell.compiler.ir.walk import blocks, map_blocks, statements, subexpressions, variables


def without_dead_code(
    program: Program, overwritten_copies: bool = False, made_earlier: Set[Var] = frozenset()
) -> Program:
    """With `overwritten_copies`, a copy of a variable or a constant goes too if no path reads that very copy.

    `made_earlier` has the results of calls that need not stay for the sake of failing, since the same call came before.
    """
    body = program.body
    if overwritten_copies:
        liveness = Liveness(body)
        body = _only(body, lambda stmt: not _is_copy(stmt) or bool(_target(stmt) & liveness.after(stmt)))
    aliases = Aliases(body)

    def changes(stmt: Stmt) -> set[Var]:
        return _target(stmt) | aliases.changed_by([stmt]) if writes(stmt) else _target(stmt)

    def matters(stmt: Stmt) -> bool:
        return _matters(stmt) and not (isinstance(stmt, Assign) and stmt.target in made_earlier)

    return replace(program, body=pruned(body, matters, program.inputs, changes))


def _is_copy(stmt: Stmt) -> bool:
    return isinstance(stmt, Assign) and isinstance(stmt.value, Const | Var)


def _matters(stmt: Stmt) -> bool:
    # What could raise in the original has to stay, whether or not its value is used.
    raises = is_host(stmt) or any(isinstance(e, Map) and e.op == "checked_truncate" for e in subexpressions(stmt))
    has_effect = isinstance(stmt, Assign) and isinstance(stmt.value, Call) and stmt.value.kind == "effect"
    return raises or has_effect or isinstance(stmt, Check | Return | Break | While)


def _target(stmt: Stmt) -> set[Var]:
    return {stmt.target} if isinstance(stmt, Assign) else {stmt.list} if isinstance(stmt, Append) else set()


def pruned(
    body: Block,
    matters: Callable[[Stmt], bool],
    wanted: Iterable[Var] = (),
    changes: Callable[[Stmt], set[Var]] = _target,
) -> Block:
    """Keeps what `matters`, what `changes` a variable that is wanted or still read, and what holds those."""
    needed, kept = set(wanted), set[int]()
    waiting = [(stmt, matters(stmt), changes(stmt)) for stmt in statements(body)][::-1]
    size = -1
    while size != len(waiting):
        size = len(waiting)
        for stmt, stays, changed in waiting:
            if stays or changed & needed or any(id(each) in kept for block in blocks(stmt) for each in block):
                kept.add(id(stmt))
                needed |= variables(stmt)
        waiting = [each for each in waiting if id(each[0]) not in kept]
    return _only(body, lambda stmt: id(stmt) in kept)


def _only(block: Block, stays: Callable[[Stmt], bool]) -> Block:
    return tuple(map_blocks(stmt, lambda inner: _only(inner, stays)) for stmt in block if stays(stmt))
