"""NumPy arrays that a loop over tensors fills, element by element, become tensors until the region ends."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from speedwell.ir.nodes import Alloc, Assign, Block, Build, Const, Expr, Load, Map, Program, Stmt, Store, Var
from speedwell.ir.types import Array, Opaque
from speedwell.ir.walk import Names, blocks, map_children, map_operands, rename, statements
from speedwell.ops.torch.nodes import Family, Op, Pick, TensorType, dtype_of, rank_of
from speedwell.passes.batch.dependence import Facts
from speedwell.passes.batch.lanes import literal
from speedwell.passes.batch.prepare import rewritten


def _as_tensor(of: Array, rank: int) -> TensorType:
    return TensorType(dtype_of(of), rank, sample=torch.zeros((1,) * rank, dtype=dtype_of(of)))


def _is_filled(value: Expr) -> bool:
    return isinstance(value, Alloc) or (isinstance(value, Build) and isinstance(value.body, Const))


def _increments(block: Block, definitions: Mapping[Var, Expr]) -> Iterator[tuple[Stmt, Expr]]:
    """Each `a[i] += x`, with its `x`."""

    def spelled_out(expr: Expr) -> Expr:
        found = definitions.get(expr, expr) if isinstance(expr, Var) else expr
        return map_children(found, spelled_out) if isinstance(found, Map) else expr

    loads: dict[Expr, Load] = {}
    for stmt in block:
        if isinstance(stmt, Assign) and isinstance(stmt.value, Load):
            loads[stmt.target] = stmt.value
        total = definitions.get(stmt.value) if isinstance(stmt, Store) and isinstance(stmt.value, Var) else None
        if isinstance(stmt, Store) and isinstance(total, Map) and total.op in ("add", "wrapping_add", "checked_add"):
            earlier = loads.get(total.args[0])
            same = earlier and list(map(spelled_out, earlier.index)) == list(map(spelled_out, stmt.index))
            if earlier and same and earlier.array == stmt.array:
                yield stmt, total.args[1]
        if any(isinstance(inner, Store) for inner in statements([stmt])):
            loads.clear()
        for inner in blocks(stmt):
            yield from _increments(inner, definitions)


def arrays_as_tensors(program: Program) -> Program:
    names, every = Names(program), list(statements(program.body))
    made = {s.target for s in every if isinstance(s, Assign) and _is_filled(s.value)}
    stored = {s.array for s in every if isinstance(s, Store)} & set(program.inputs)
    tensors = {
        var: Var(var.name, of=_as_tensor(var.type, var.type.rank))
        for var in made | stored
        if isinstance(var.type, Array)
    }

    increments = dict(_increments(program.body, Facts(program.body).definitions))

    def changed(stmt: Stmt) -> Block:
        before: list[Stmt] = []

        def bound(op: Op) -> Var:
            before.append(Assign(var := names.fresh(op.type), op))
            return var

        def reading(expr: Expr) -> Expr:
            expr = map_children(expr, reading) if not isinstance(expr, Build) else expr
            if not isinstance(expr, Load) or expr.array not in tensors:
                return expr
            of, picks = _as_tensor(expr.array.type, 0), (Pick.AT,) * len(expr.index)  # type: ignore[arg-type]
            element = bound(
                Op("read", (expr.array, *expr.index), family=Family.READ, detail=picks, aliases=True, of=of)
            )
            return bound(Op("plain_number({0})", (element,), family=Family.ITEM, of=expr.type))

        match stmt:
            case Assign(target, value) if target in tensors and _is_filled(value):
                shape = tuple(axis.extent for axis in value.axes) if isinstance(value, Build) else value.shape  # type: ignore[attr-defined]
                fill = literal(value.body.value) if isinstance(value, Build) else 0  # type: ignore[attr-defined]
                sizes = "".join(f"{{{at}}}, " for at in range(len(shape)))
                source = f"torch.full(({sizes}), {fill}, dtype={dtype_of(target.type)})"
                stmt = Assign(target, Op(source, tuple(map(reading, shape)), of=tensors[target].type))
            case Store(array, index, value) if array in tensors:
                amount = increments.get(stmt)
                args = (array, *map(reading, index), reading(amount or value))
                picks = (Pick.AT,) * rank_of(array.type)
                op = Op(
                    "write",
                    args,
                    "effect",
                    family=Family.WRITE,
                    name="add" if amount else "set",
                    detail=picks,
                    of=Opaque(""),
                )
                stmt = Assign(names.fresh(op.type), op)
            case _:
                stmt = map_operands(stmt, reading)
        return (*before, stmt)

    return replace(
        program,
        body=rename(rewritten(program.body, changed), tensors),
        inputs=tuple(tensors.get(v, v) for v in program.inputs),
    )
