"""Turns the jumps that staging emits for `return`, `continue` and `break` into nested ifs, breaks and flags."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Block, Break, Check, Const, For, If, Stmt, Var, While
from speedwell.compiler.ir.walk import map_blocks, statements


@dataclass(frozen=True)
class Exit(Stmt):
    """A jump to the end of a block. It never outlives staging."""

    label: int
    edge: int


def with_copies(block: Iterable[Stmt], label: int, copies: list[list[Stmt]]) -> Block:
    """Puts before each jump to `label` the statements for its edge."""
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Exit) and stmt.label == label:
            result += [*copies[stmt.edge], stmt]
        else:
            result.append(map_blocks(stmt, lambda inner: with_copies(inner, label, copies)))
    return tuple(result)


def _never_ends(block: Block) -> bool:
    match block[-1] if block else None:
        case Exit() | Break():
            return True
        case Check(condition):
            return condition == make.FALSE
        case If(_, then, otherwise):
            return _never_ends(then) and _never_ends(otherwise)
    return False


def _is_copy(stmt: Stmt) -> bool:
    return isinstance(stmt, Exit) or (isinstance(stmt, Assign) and isinstance(stmt.value, Var | Const))


def without_exits(block: Block, label: int, new_flag: Callable[[], Var]) -> Block:
    flags: list[Var] = []

    def flag() -> Var:
        if not flags:
            flags.append(new_flag())
        return flags[0]

    def jumps(stmt: Stmt) -> bool:
        return any(isinstance(inner, Exit) and inner.label == label for inner in statements([stmt]))

    def in_loop(body: Block, flagged: bool) -> Block:
        result: list[Stmt] = []
        for stmt in body:
            if not jumps(stmt):
                result.append(stmt)
            elif isinstance(stmt, Exit):
                result += [Assign(flag(), make.TRUE), Break()] if flagged else [Break()]
            elif isinstance(stmt, If):
                result.append(map_blocks(stmt, lambda arm: in_loop(arm, flagged)))
            else:
                result += [map_blocks(stmt, lambda inner: in_loop(inner, True)), If(flag(), (Break(),))]
        return tuple(result)

    def skipping(body: Block, flagged: bool) -> Block:
        """`flagged` says that something after this block needs to know of a jump."""
        for position, stmt in enumerate(body):
            if not jumps(stmt):
                continue
            before, rest = body[:position], body[position + 1 :]
            if isinstance(stmt, Exit):
                return (*before, Assign(flag(), make.TRUE)) if flagged else before
            if isinstance(stmt, If) and _never_ends(stmt.then):
                arms = skipping(stmt.then, flagged), skipping(stmt.otherwise + rest, flagged)
                return (*before, If(stmt.condition, *arms))
            if isinstance(stmt, If) and rest and all(map(_is_copy, rest)):
                # Repeating a few copies in both arms is cheaper than a flag.
                arms = (stmt.then + rest, stmt.otherwise + rest * (not _never_ends(stmt.otherwise)))
                return (*before, If(stmt.condition, skipping(arms[0], flagged), skipping(arms[1], flagged)))
            needed = flagged or bool(rest)
            change = in_loop if isinstance(stmt, For | While) else skipping
            done = map_blocks(stmt, lambda inner: change(inner, needed))  # noqa: B023
            return (*before, done, If(make.negate(flag()), skipping(rest, flagged))) if rest else (*before, done)
        return body

    result = skipping(block, False)
    return (*(Assign(var, make.FALSE) for var in flags), *result)
