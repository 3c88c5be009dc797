"""Chooses identifiers. Variables that are never needed at the same time share the name that the user gave them."""

from collections import defaultdict
from dataclasses import replace

from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir.nodes import Assign, Block, For, Program, Var
from speedwell.compiler.ir.types import Array, List
from speedwell.compiler.ir.walk import assigned, map_blocks, rename, statements
from speedwell.compiler.stage.prologue import unused_name


def with_identifiers(program: Program, taken: set[str]) -> Program:
    liveness = Liveness(program.body)
    clashes: dict[Var, set[Var]] = defaultdict(set)
    copies: list[tuple[Var, Var]] = []
    for stmt in statements(program.body):
        if isinstance(stmt, Assign):
            clashes[stmt.target] |= liveness.after(stmt) - {stmt.value}
            if isinstance(stmt.value, Var) and stmt.value not in program.inputs:
                copies.append((stmt.target, stmt.value))
        elif isinstance(stmt, For):
            clashes[stmt.var] |= liveness.between_trips(stmt) | set(assigned(stmt.body))
    groups = {var: [var] for var in assigned(program.body)}

    def unite(first: Var, second: Var) -> bool:
        left, right = groups[first], groups[second]
        if left is not right:
            if first.type != second.type or any(b in clashes[a] or a in clashes[b] for a in left for b in right):
                return False
            left += right
            groups.update(dict.fromkeys(right, left))
        return True

    for target, source in copies:
        if not (target.stem and source.stem and target.stem != source.stem):
            unite(target, source)
    by_stem: dict[str, list[Var]] = defaultdict(list)
    for var in groups:
        if var.stem and not any(unite(other, var) for other in by_stem[var.stem]):
            by_stem[var.stem].append(var)
    loops = {stmt.var for stmt in statements(program.body) if isinstance(stmt, For)}
    names: dict[Var, Var] = {}
    for var, group in groups.items():
        if var not in names:
            plain = (
                "k"
                if var in loops
                else "temporary"
                if isinstance(var.type, Array)
                else "items"
                if isinstance(var.type, List)
                else "t"
            )
            stem = next((member.stem for member in group if member.stem), plain)
            names |= dict.fromkeys(group, Var(unused_name(stem, taken), of=var.type))

    def without_idle_copies(block: Block) -> Block:
        return tuple(
            map_blocks(s, without_idle_copies) for s in block if not (isinstance(s, Assign) and s.target == s.value)
        )

    return replace(program, body=without_idle_copies(rename(program.body, names)))
