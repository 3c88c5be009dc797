"""The lists outside all lanes. With support code each is a `BlockList`, and in plain code a list of Python's.

A plain list of tensors that is only ever stacked holds blocks of items, so that no batch is taken apart.
"""

from speedwell.compiler.ir.nodes import Append, Assign, Var
from speedwell.compiler.ir.types import List, Scalar
from speedwell.compiler.ir.walk import statements, variables
from speedwell.compiler.tensors.emit.lanes import Batch, Lanes, lengths_source
from speedwell.compiler.tensors.emit.plain import no_plain_form
from speedwell.compiler.tensors.nodes import Family, Op, dtype_of


def _of_numbers(items: Var) -> bool:
    return isinstance(items.type, List) and isinstance(items.type.element, Scalar)


def _in_blocks(b: Batch, items: Var) -> bool:
    def only_stacks(stmt: object) -> bool:
        op = stmt.value if isinstance(stmt, Assign) else None
        return isinstance(stmt, Append) or (isinstance(op, Op) and op.family == Family.COLLECT and op.name != "cat")

    is_alone = all(var == items or not isinstance(var.type, List) for var in b.facts.sharing(items))
    users = (stmt for stmt in statements(b.program.body) if items in variables(stmt))
    return b.plain and is_alone and not _of_numbers(items) and all(map(only_stacks, users))


def new(b: Batch, of: List, stem: str) -> Lanes:
    item, depth = of.element, 0
    while isinstance(item, List):
        item, depth = item.element, depth + 1
    if b.plain and depth:
        raise no_plain_form("it fills a list of lists")
    nesting = f", depth={depth}" * bool(depth)
    source = f"BlockList({dtype_of(of)}, {b.device}, of_numbers={isinstance(item, Scalar)}{nesting})"
    return Lanes(b.code.let("[]" if b.plain else source, stem, shared=False, hint="items"))


def append(b: Batch, items: Var, item: Lanes) -> None:
    if b.plain and item.loose:
        raise no_plain_form("a list holds both numbers and tensors")
    b.code.line(f"{b.values[items]}.append({item}{'[None]' * _in_blocks(b, items)})")
    b.code.forget(b.values[items].source)


def extend(b: Batch, items: Var, rows: Lanes) -> None:
    held = b.values[items]
    if not b.plain:
        b.code.line(f"{held}.extend({rows}{f', {lengths_source(rows.lengths)}' if rows.lengths else ''})")
    elif rows.lengths:
        raise no_plain_form("a list holds tensors of different lengths")
    elif _in_blocks(b, items):
        b.code.line(f"{held}.append({rows})")
    else:
        row = b.code.parameter(0)
        each = f"{rows}.tolist()" if _of_numbers(items) else f"[{row}.clone() for {row} in {rows}]"
        b.code.line(f"{held}.extend({each})")
    b.code.forget(held.source)


def stacked(b: Batch, items: Var) -> str:
    held = b.values[items]
    if not b.plain:
        return f"{held}.stack()"
    if _of_numbers(items):
        return f"torch.tensor({held}, dtype={dtype_of(items.type)}, device={b.device})"
    return f"torch.{'cat' if _in_blocks(b, items) else 'stack'}({held})"


def joined(b: Batch, items: Var, axis: int) -> str:
    return f"torch.cat({b.values[items]}, {axis})" if b.plain else f"{b.values[items]}.cat({axis})"


def handed_back(b: Batch, held: str, as_arrays: bool) -> str:
    if not b.plain:
        return f"{held}.tolist({'as_arrays=True' * as_arrays})"
    return "[{0}.numpy() for {0} in {1}]".format(b.code.parameter(0), held) if as_arrays else held
