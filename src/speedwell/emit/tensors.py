"""The function that a guard in the user's file calls, for a region that works on tensors."""

from dataclasses import dataclass, replace

from speedwell.emit.kernels import indented
from speedwell.ir.nodes import For, Program, Return, Var, placeholder
from speedwell.ir.types import List, Opaque
from speedwell.ir.walk import Names, statements
from speedwell.ops.torch.nodes import TensorType
from speedwell.passes.batch.code import Code
from speedwell.passes.batch.control import walk
from speedwell.passes.batch.dependence import overwritten_while_held
from speedwell.passes.batch.lanes import Batch, CannotBatch, Lanes, Options
from speedwell.passes.batch.numbers import value_of
from speedwell.passes.batch.prepare import Extend, checks_for_dead_ends, collect_rows, pruned, without_idle_branches
from speedwell.stage.region import Staged


@dataclass(frozen=True)
class Emitted:
    lines: tuple[str, ...]
    """The body of the entry function."""
    batched: tuple[Var, ...]
    """The variables of the loops that are gone, innermost first."""
    kept: dict[Var, str]
    """Why each of the others stays."""
    joins_once: bool
    used_kernel: bool

    def function(self, name: str, parameters: tuple[str, ...]) -> str:
        return "\n".join([f"def {name}({', '.join(['module', *parameters])}):", *indented(list(self.lines))]) + "\n"


def emit_batched(staged: Staged, options: Options) -> Emitted:
    """Batches as many loops as it can. Raises `CannotBatch` if the region cannot even be written with its loops."""
    program = without_idle_branches(staged.program)
    body = pruned(checks_for_dead_ends(program.body))
    if overwritten_while_held(body):
        raise CannotBatch("it updates in place a tensor that something else holds too")
    program = replace(program, body=collect_rows(body, Names(program)))
    reasons: dict[Var, str] = {}
    while True:
        code = Code(staged.taken)
        b = Batch(program, code, _device(program, code), options)
        try:
            return _written(b, reasons)
        except CannotBatch as problem:
            if not b.batched:
                raise
            reasons[b.batched[0].var] = str(problem)
            options = replace(options, kept=options.kept | {b.batched[0].var})


def _device(program: Program, code: Code) -> str:
    tensors = sorted((var for var in program.inputs if isinstance(var.type, TensorType)), key=lambda v: not v.type.rank)  # type: ignore[attr-defined]
    known = [var.name for var in program.inputs if var.type == Opaque("device") and var.name.startswith("device")]
    return (
        known[0]
        if known and tensors
        else code.let(f"{tensors[0].name}.device" if tensors else "torch.get_default_device()", "device", shared=False)
    )


def _written(b: Batch, reasons: dict[Var, str]) -> Emitted:
    program, code = b.program, b.code
    *body, last = program.body
    assert isinstance(last, Return)
    for guard in program.guards:
        code.require(value_of(b, guard).source, "the sizes of the inputs no longer fit together")
    copies = _working_copies(b, last)
    walk(b, tuple(body))
    epilogue = "\n".join(program.epilogue)
    for position, expr in enumerate(last.values):
        source = expr.name if isinstance(expr, Var) and expr in copies else value_of(b, expr).source
        if isinstance(expr.type, List):
            source = code.let(f"{source}.tolist()", "items")
        epilogue = epilogue.replace(placeholder(position), source)
    *handing, ending = epilogue.split("\n")
    commits = [f"{var.name}.copy_({copy})" for var, copy in copies.items()]
    lines = code.finished([*handing, *commits, ending])
    loops = [stmt for stmt in statements(program.body) if isinstance(stmt, For)]
    batched = tuple(dict.fromkeys(loop.var for loop in b.done))
    return Emitted(
        (*program.prologue, *lines),
        batched,
        {loop.var: (b.refusals | reasons).get(loop.var, "") for loop in loops if loop.var not in batched},
        any(isinstance(stmt, Extend) and stmt.list.stem.endswith("_rows") for stmt in statements(program.body)),
        b.used_kernel,
    )


def _working_copies(b: Batch, last: Return) -> dict[Var, str]:
    """The user's tensors are written only at the very end, so that giving up halfway leaves them as they were."""
    tensors = [var for var in b.program.inputs if isinstance(var.type, TensorType)]
    copies = {}
    for var in (var for var in b.program.inputs if var in b.facts.written):
        if var not in tensors or (b.facts.sharing(var) - {var}) & {v for v in last.values if isinstance(v, Var)}:
            raise CannotBatch(f"it stores to `{var.name}`, whose memory something else shares")
        names = ", ".join([var.name, *(other.name for other in tensors if other != var)])
        b.code.require(f"may_overwrite({names})", f"`{var.name}` is read-only or overlaps another tensor")
        copies[var] = b.code.let(f"{var.name}.clone()", f"new_{var.name}", shared=False)
        b.values[var] = Lanes(copies[var])
    return copies
