"""Which sizes are the same, and which indices PyTorch checks by itself."""

from dataclasses import replace

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Block, Dim, Expr, Program, Stmt, Var
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import blocks, map_children, map_expressions, statements, variables
from speedwell.compiler.tensors.nodes import Family, Op, Pick, TensorType, picks_of, rank_of
from speedwell.compiler.tensors.passes.dependence import Facts, base_of

_KEEP_SHAPE = frozenset({"softmax", "log_softmax", "cumsum", "cumprod", "normalize", "to"})


def first_size(size: Dim, facts: Facts) -> Expr:
    """The same size, traced back to an input or to the call that set it, as far as that is certain."""
    found = _one_step_back(size.array, size.axis, facts)
    if found is None or any(var.number and var not in facts.definitions for var in variables(found)):
        return size
    return first_size(found, facts) if isinstance(found, Dim) else found


def with_input_sizes(program: Program) -> Program:
    """Sizes that are those of inputs say so, which lets a guard settle conditions on them."""
    facts = Facts(program.body)

    def traced(expr: Expr) -> Expr:
        if isinstance(expr, Dim) and variables(first := first_size(expr, facts)) <= set(program.inputs):
            return first
        return map_children(expr, traced)

    return replace(program, body=map_expressions(program.body, traced))


def _one_step_back(tensor: Var, axis: int, facts: Facts) -> Expr | None:
    op = facts.definitions.get(tensor)
    if isinstance(op, Op) and op.family == Family.PART:
        op = facts.definitions.get(base_of(op))
    if not isinstance(op, Op) or not op.args:
        return None
    rank, given = (
        rank_of(tensor.type),
        [arg for arg in op.args if isinstance(arg, Var) and isinstance(arg.type, TensorType | Array)],
    )
    match op.family:
        case Family.PAIRS:
            return op.args[1]
        case Family.FILL:
            return op.args[axis]
        case Family.JOIN if op.name == "stack" and op.axes == (axis - rank,):
            return make.const(len(op.args))
        case Family.ALONG if op.name == "unsqueeze" and op.axes == (axis - rank,):
            return make.ONE
        case Family.MAP if len(given) == 1 and rank_of(given[0].type) == rank:
            return Dim(given[0], axis)
        case Family.ALONG if op.name in _KEEP_SHAPE or axis < rank_of(op.args[0].type) + min(op.axes, default=-99):
            return Dim(base_of(op), axis)
        case Family.ROWS if op.axes and not axis and op.detail == 1:
            return Dim(base_of(op), 0)
    return None


def checked_by_use(body: Block, facts: Facts) -> set[Var]:
    """The checks of an index that a subscript repeats at once, and whose results serve nothing but such subscripts."""

    def uses(stmt: Stmt, index: Expr, extent: Expr) -> bool:
        op = stmt.value if isinstance(stmt, Assign) else None
        if not isinstance(op, Op) or op.family not in (Family.READ, Family.WRITE):
            return False
        axes = [axis for axis, pick in enumerate(picks_of(op)) if pick == (Pick.AT, (index,))]
        sizes = {first_size(Dim(base_of(op), axis), facts) for axis in axes}
        mentions = (
            sum(bool(variables(arg) & variables(index)) for arg in op.args) if isinstance(index, Var) else len(axes)
        )
        return sizes == {first_size(extent, facts) if isinstance(extent, Dim) else extent} and mentions == len(axes)

    found = set()
    for block in (body, *(inner for stmt in statements(body) for inner in blocks(stmt))):
        for at, stmt in enumerate(block):
            if isinstance(stmt, Assign) and isinstance(op := stmt.value, Op) and op.family == Family.POSITION:
                index, extent = stmt.target if op.name == "wrap" else op.args[0], op.args[1]
                readers = [each for each in statements(body) if stmt.target in variables(each)]
                is_repeated = not breaks_out(block) and any(uses(later, index, extent) for later in block[at + 1 :])
                if is_repeated and all(uses(each, stmt.target, extent) for each in readers):
                    found.add(stmt.target)
    return found
