"""The function that a guard in the user's file calls, for a region that works on tensors."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from speedwell.compiler.ir.nodes import Block, For, Program, Return, Var, placeholder
from speedwell.compiler.ir.types import List, Opaque
from speedwell.compiler.ir.walk import Names, children, statements
from speedwell.compiler.passes.dead_code import pruned
from speedwell.compiler.stage.region import Staged
from speedwell.compiler.tensors.emit.code import Code
from speedwell.compiler.tensors.emit.control import walk
from speedwell.compiler.tensors.emit.lanes import Batch, Lanes, Options
from speedwell.compiler.tensors.emit.numbers import value_of
from speedwell.compiler.tensors.nodes import TensorType, has_grad
from speedwell.compiler.tensors.passes.arrays import arrays_as_tensors
from speedwell.compiler.tensors.passes.dependence import CannotBatch, Facts, overwritten_while_held
from speedwell.compiler.tensors.passes.distribute import distributed
from speedwell.compiler.tensors.passes.extremes import with_extreme_writes
from speedwell.compiler.tensors.passes.gradients import Origins, is_source, never_empty, origins_of, saves_tensors
from speedwell.compiler.tensors.passes.prepare import (
    Extend,
    checks_for_dead_ends,
    collect_rows,
    declared,
    is_effect,
    without_idle_branches,
)
from speedwell.compiler.tensors.passes.prints import with_printed_words
from speedwell.compiler.tensors.passes.scans import scanned
from speedwell.compiler.tensors.passes.stores import lists_as_tensors
from speedwell.compiler.tensors.passes.views import copied_view
from speedwell.compiler.variants import indented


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
    was_split: bool = False

    def function(self, name: str, parameters: tuple[str, ...]) -> str:
        return "\n".join([f"def {name}({', '.join(['module', *parameters])}):", *indented(list(self.lines))]) + "\n"


def emit_batched(staged: Staged, options: Options) -> Emitted:
    """Batches as many loops as it can. Raises `CannotBatch` if the region cannot even be written with its loops."""
    program = with_printed_words(arrays_as_tensors(without_idle_branches(staged.program)))
    body = declared(pruned(checks_for_dead_ends(program.body), is_effect))
    if overwritten_while_held(body):
        raise CannotBatch("it updates in place a tensor that something else holds too")
    names, origins = Names(program), _results_at_risk(program, body)
    if origins and not _results_at_risk(program, body, with_trips := never_empty(body, program)):
        program, origins = replace(program, guards=(*program.guards, *with_trips.values())), {}
    whole = collect_rows(lists_as_tensors(with_extreme_writes(body), names), names)
    program = replace(program, body=distributed(scanned(whole, names), names) if options.split else whole)
    reasons: dict[Var, str] = {}
    while True:
        code = Code(staged.taken)
        b = Batch(program, code, _device(staged, code), options)
        try:
            if origins:
                _separate_graph(b, body)
            emitted = _written(b, staged.program, reasons, origins)
        except CannotBatch as problem:
            if not b.batched:
                raise
            reasons[b.batched[0].var] = str(problem)
            options = replace(options, kept=options.kept | {b.batched[0].var})
            continue
        loops = [stmt for stmt in statements(body) if isinstance(stmt, For) and stmt.var in emitted.batched]
        if copied_view(body, loops, program.inputs, Facts(body)):
            raise CannotBatch("it hands back views of a tensor, which would become copies")
        return replace(emitted, was_split=program.body != whole)


def _device(staged: Staged, code: Code) -> str:
    known = [var.name for var in staged.program.inputs if var.type == Opaque("device of the inputs")]
    return known[0] if known else code.let("torch.get_default_device()", "device", shared=False)


def _results_at_risk(program: Program, body: Block, with_trips: Collection[Var] = ()) -> dict[Var, Origins]:
    """All that can have a graph, unless that is one tensor to which every trip's work goes."""
    written = Facts(body).written
    results = [*children(body[-1]), *(var for var in program.inputs if var in written)]
    tracked = [var for var in results if isinstance(var, Var) and has_grad(var.type)]
    found = {
        var: origins_of(var, body, program.inputs, with_trips)
        for var in tracked
        if var in written or var not in program.inputs
    }
    found = {var: origins for var, origins in found.items() if origins.possible}
    at_risk = (origins.drops or origins.doubted or isinstance(var.type, List) for var, origins in found.items())
    return found if len(found) > 1 or any(at_risk) else {}


def _separate_graph(b: Batch, body: Block) -> None:
    b.graph = b.code.let(f"SeparateGraph({'lasts=True' * (not saves_tensors(body))})", "graph", shared=False)
    for var in filter(is_source, b.program.inputs):
        b.values[var] = Lanes(b.code.let(f"{b.graph}.enter({var.name}, {var.name!r})", var.name, shared=False))


def _hand_back(b: Batch, origins: dict[Var, Origins]) -> None:
    results = []
    for var, found in origins.items():
        doubted = f", doubted={tuple(sorted(each.name for each in found.doubted))}" * bool(found.doubted)
        results.append(f"Handed({b.values[var]}{', drops=True' * found.drops}{doubted})")
        b.values[var] = Lanes(b.code.name(var.stem))
    b.code.line(f"[{', '.join(b.values[var].source for var in origins)}] = {b.graph}.leave({', '.join(results)})")


def _written(b: Batch, original: Program, reasons: dict[Var, str], origins: dict[Var, Origins]) -> Emitted:
    program, code = b.program, b.code
    *body, last = program.body
    assert isinstance(last, Return)
    for guard in program.guards:
        code.require(value_of(b, guard).source, "the sizes of the inputs no longer fit together")
    copies = _working_copies(b, original, last)
    walk(b, tuple(body))
    if origins:
        _hand_back(b, origins)
    commits = [f"{own}.copy_({b.values[var]})" for var, own in copies.items()]
    epilogue = "\n".join(program.epilogue)
    for position, (expr, was) in enumerate(zip(last.values, children(original.body[-1]), strict=True)):
        source = expr.name if isinstance(expr, Var) and expr in program.inputs else value_of(b, expr).source
        if isinstance(expr.type, List):
            source = code.let(f"{source}.tolist({'as_arrays=True' * (expr.type != was.type)})", "items")
        elif expr.type != was.type and expr not in program.inputs:
            source = code.let(f"{source}.numpy()", "array")
        epilogue = epilogue.replace(placeholder(position), source)
    loops = [stmt for stmt in statements(program.body) if isinstance(stmt, For)]
    batched = tuple(dict.fromkeys(loop.var for loop in b.done))
    return Emitted(
        (*program.prologue, *code.finished([*commits, epilogue])),
        batched,
        {loop.var: (b.refusals | reasons).get(loop.var, "") for loop in loops if loop.var not in batched},
        any(isinstance(stmt, Extend) and stmt.list.stem.endswith("_rows") for stmt in statements(program.body)),
        b.used_kernel,
    )


def _working_copies(b: Batch, original: Program, last: Return) -> dict[Var, str]:
    """The user's memory is written only at the very end, so that giving up halfway leaves it as it was.

    Gives the name of each tensor that is to be written.
    """
    tensors = [var for var in original.inputs if isinstance(var.type, TensorType)]
    copies = {}
    for var, was in zip(b.program.inputs, original.inputs, strict=True):
        if var not in b.facts.written:
            continue
        if not isinstance(var.type, TensorType) or (b.facts.sharing(var) - {var}) & set(last.values):
            raise CannotBatch(f"it stores to `{var.name}`, whose memory something else shares")
        own = var.name if var == was else b.code.let(f"torch.from_numpy({var.name})")
        names = ", ".join([own, *(other.name for other in tensors if other != var)])
        b.code.require(f"may_overwrite({names})", f"`{var.name}` is read-only or overlaps another tensor")
        source = f"{b.values[var] if var == was else own}.clone()"
        b.values[var], copies[var] = Lanes(b.code.let(source, f"new_{var.name}", shared=False)), own
    return copies
