"""A loop as a region of the kind `trips`: a batch of its trips, from the top of its body."""

import ast
from dataclasses import replace
from typing import Any

from speedwell.candidate import AHEAD, ENDED, Region
from speedwell.observe.liveness import Names, names_captured, names_read
from speedwell.observe.regions import Block, first_line
from speedwell.runtime.guards.stamps import names_bound, walk_scope

Loop = ast.For | ast.While
_TRIP = "_trip"


def trips_of(block: Block, index: int) -> Region | None:
    """None unless the statement is a loop that has room for the guard."""
    loop = block.body[index]
    if not isinstance(loop, Loop) or loop.orelse or not _has_room(block, loop):
        return None
    scope, bound = block.scope, frozenset(names_bound([loop]))
    outputs = bound & (scope.liveness.after[loop.body[-1]] | scope.always_live)
    may_end = isinstance(loop, ast.While) or any(isinstance(jump, ast.Break) for jump in jumps_of(loop))
    whole = block.region("trips", [loop], outputs)
    return replace(
        whole,
        body=_batch(loop, may_end),
        inputs=(AHEAD, *sorted(names_in_trips(block, loop) & scope.local_names)),
        outputs=(*[ENDED] * may_end, *whole.outputs),
        local_names=whole.local_names | {AHEAD, ENDED, _TRIP},
        # A function that a trip in Python defined is one from outside to the next batch.
        shared_names=whole.shared_names | (scope.local_names & names_captured([loop])),
    )


def is_endless(region: Region) -> bool:
    """Whether it is of a `while` loop, whose trips have no items."""
    return _TRIP in names_bound(region.body)


def names_in_trips(block: Block, loop: Loop) -> Names:
    """Those whose value at the top of the body matters to the trips from there on."""
    scope = block.scope
    inside = [*loop.body, loop.test] if isinstance(loop, ast.While) else loop.body
    mentioned = names_read(inside) | names_bound(inside)
    targets = names_bound([loop.target]) if isinstance(loop, ast.For) else set()
    return scope.with_instance((scope.liveness.before[loop.body[0]] | scope.always_live) & mentioned - targets)


def jumps_of(node: ast.AST, is_outermost: bool = True) -> list[ast.stmt]:
    """The `break` and `continue` statements that belong to a loop."""
    if isinstance(node, ast.Break | ast.Continue):
        return [node]
    is_inner_loop = isinstance(node, Loop | ast.AsyncFor) and not is_outermost
    parts: Any = getattr(node, "orelse", ()) if is_inner_loop else ast.iter_child_nodes(node)
    return [jump for part in parts for jump in jumps_of(part, False)]


def _has_room(block: Block, loop: Loop) -> bool:
    first = loop.body[0]
    if block.lines[first.lineno - 1].encode()[: first.col_offset].strip() or first_line(first) == loop.lineno:
        return False
    if block.lines[first_line(first) - 2].rstrip().endswith("\\"):
        return False
    if any(getattr(part, "name", "") == "*" for part in walk_scope([loop])):  # a replay is a function
        return False
    if any(isinstance(part, ast.Global | ast.Nonlocal | ast.ClassDef) for part in walk_scope([loop])):
        return False
    if any(isinstance(part, ast.AsyncFor | ast.AsyncWith) for part in walk_scope([loop])):
        return False
    if any(getattr(part, "id", "") in (AHEAD, ENDED, _TRIP) for part in ast.walk(block.scope.node)):
        return False
    if isinstance(loop, ast.While):
        return True
    # The fast path assigns the first item again, which only plain names cannot tell.
    is_plain = all(isinstance(part, ast.Name | ast.Tuple | ast.List | ast.Store) for part in ast.walk(loop.target))
    return is_plain and not isinstance(loop.iter, ast.Tuple | ast.NamedExpr | ast.Yield | ast.YieldFrom)


def _batch(loop: Loop, may_end: bool) -> tuple[ast.stmt, ...]:
    """Statements that run the trips that lie ahead. Python has made a `while` loop's first test already."""
    lines = [f"for {_TRIP} in {AHEAD}:", f"    if {ENDED} and not ...: break"]
    if may_end:
        lines = [f"{ENDED} = 0", *lines, f"    {ENDED} += 1", "else:", f"    {ENDED} = 0"]
    statements: Any = ast.parse("\n".join(lines)).body
    for node in (part for statement in statements for part in ast.walk(statement)):
        ast.copy_location(node, loop)
    batch = statements[-1]
    if isinstance(loop, ast.For):
        batch.target = loop.target
        del batch.body[0]
    else:
        batch.body[0].test.values[1].operand = loop.test
    batch.body += loop.body
    return tuple(statements)
