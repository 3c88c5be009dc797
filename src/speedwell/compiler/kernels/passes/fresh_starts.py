"""Tells `free_trips` which variables and buffers each trip of a loop could start afresh."""

from functools import reduce

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Break, Const, Expr, For, If, Map, Stmt, Store, Var, While
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import blocks, map_children, statements, substitute, variables
from speedwell.compiler.passes.simplify import folded

Flags = dict[Var, Expr] | None
"""What is known of the flags on all the paths that have not set some variable yet. None if there is no such path."""


def is_set_first(var: Var, trip: Block) -> bool:
    """Whether every path sets it before reading it. A `return` from within a loop leaves that for a flag to tell."""
    is_read = False

    def after(block: Block, flags: Flags, breaks: list[Flags]) -> Flags:
        nonlocal is_read
        for stmt in block:
            if flags is None:
                break
            is_read |= var in variables(stmt)
            match stmt:
                case Assign(target) if target == var:
                    flags = None
                case Assign(target, value) if target.type == BOOL:
                    known = substitute(value, flags)
                    flags = {flag: each for flag, each in flags.items() if flag != target}
                    flags |= {target: known} if isinstance(known, Const) else {}
                case If(condition, then, otherwise):
                    test = _worked_out(substitute(condition, flags))
                    arms = [arm for arm, never in ((then, make.FALSE), (otherwise, make.TRUE)) if test != never]
                    flags = reduce(_on_both, [after(arm, flags, breaks) for arm in arms])
                case For(body=body) | While(body):
                    exits: list[Flags] = []
                    while (wider := _on_both(flags, after(body, flags, exits))) != flags:
                        flags = wider
                    flags = reduce(_on_both, exits, flags if isinstance(stmt, For) else None)
                case Break():
                    breaks.append(flags)
                    flags = None
        return flags

    after(trip, {}, [])
    return not is_read


def _on_both(one: Flags, other: Flags) -> Flags:
    if one is None or other is None:
        return other if one is None else one
    return {flag: value for flag, value in one.items() if other.get(flag) == value}


def _worked_out(test: Expr) -> Expr:
    return folded(map_children(test, _worked_out))


def is_filled_first(array: Var, alloc: Alloc, trip: Block, ranges: Ranges) -> bool:
    """Whether the first thing that happens to it, in the innermost block with all its uses, is to be filled."""
    first, *others = (stmt for stmt in trip if _uses(stmt, array))
    if not others and len(holding := [block for block in blocks(first) if any(_uses(s, array) for s in block)]) == 1:
        return array not in variables(first) and is_filled_first(array, alloc, holding[0], ranges)
    counters = []
    for extent in alloc.shape:
        if not isinstance(first, For) or (first.start, first.step) != (make.ZERO, 1) or array in variables(first):
            return False
        steps = [
            stmt for stmt in first.body if _uses(stmt, array) or any(isinstance(s, Break) for s in statements([stmt]))
        ]
        if len(steps) != 1 or ranges.normal(first.stop) != ranges.normal(extent):
            return False
        counters.append(first.var)
        [first] = steps
    return (
        isinstance(first, Store)
        and (first.array, first.index) == (array, tuple(counters))
        and array not in reads(first)
    )


def _uses(stmt: Stmt, array: Var) -> bool:
    return any(array in variables(each) for each in statements([stmt]))


def addition_of(count: Var, trip: Block, carried: set[Var]) -> str | None:
    """The operation that adds up what each trip adds to this integer, if that is all that trips do with it."""
    steps = [stmt for stmt in statements(trip) if isinstance(stmt, Assign)]
    family, additions = {count}, set[str]()
    while more := {stmt.target for stmt in steps if variables(stmt) & family} - family:
        family |= more

    def is_kept(value: Expr) -> bool:
        """It is the count, and perhaps something more."""
        match value:
            case Map("select", (condition, one, other)):
                return variables(condition).isdisjoint(family) and is_kept(one) and is_kept(other)
            case Map(op, (left, right)) if op.rpartition("_")[2] in ("add", "subtract"):
                additions.add("wrapping_add" if op.startswith("wrapping") else "checked_add")
                left, right = (right, left) if op.endswith("add") and variables(right) & family else (left, right)
                return is_kept(left) and variables(right).isdisjoint(family)
        return value in family

    others = (stmt for stmt in statements(trip) if not isinstance(stmt, Assign))
    if count.type != INT or family & carried != {count} or any(variables(stmt) & family for stmt in others):
        return None
    is_only_added_to = all(is_kept(stmt.value) for stmt in steps if stmt.target in family)
    return additions.pop() if is_only_added_to and len(additions) == 1 else None
