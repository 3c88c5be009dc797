"""The function that a guard in the user's file calls, for a region that works on tensors."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Block, Const, Expr, For, If, Map, Program, Return, Var, placeholder
from speedwell.compiler.ir.types import List, Opaque, Scalar
from speedwell.compiler.ir.walk import Names, assigned, children, statements
from speedwell.compiler.passes.class_tags import spell_out_classes
from speedwell.compiler.stage.region import Staged
from speedwell.compiler.tensors.emit import lists, plain
from speedwell.compiler.tensors.emit.code import Code, Suite
from speedwell.compiler.tensors.emit.control import walk
from speedwell.compiler.tensors.emit.lanes import Batch, Lanes, Options, OutOfOrder
from speedwell.compiler.tensors.emit.numbers import value_of
from speedwell.compiler.tensors.emit.sizes import with_input_sizes
from speedwell.compiler.tensors.emit.tidy import DEFAULT_DEVICE, finished
from speedwell.compiler.tensors.nodes import TensorType, has_grad
from speedwell.compiler.tensors.passes.arrays import arrays_as_tensors
from speedwell.compiler.tensors.passes.dependence import CannotBatch, Facts, operations, overwritten_while_held
from speedwell.compiler.tensors.passes.distribute import distributed
from speedwell.compiler.tensors.passes.extremes import with_extreme_writes
from speedwell.compiler.tensors.passes.gradients import Origins, is_source, never_empty, origins_of, saves_tensors
from speedwell.compiler.tensors.passes.pairs import over_pairs
from speedwell.compiler.tensors.passes.prepare import (
    Extend,
    checks_for_dead_ends,
    collect_rows,
    declared,
    without_idle_branches,
    without_unused,
)
from speedwell.compiler.tensors.passes.prints import with_printed_words
from speedwell.compiler.tensors.passes.repeats import without_repeats
from speedwell.compiler.tensors.passes.scans import scanned
from speedwell.compiler.tensors.passes.stores import lists_as_tensors
from speedwell.compiler.tensors.passes.views import copied_view
from speedwell.compiler.variants import indented, settled

_GRADIENT_CHECK = (
    "lambda grad: torch._assert(grad.isfinite().all() and not grad.requires_grad, 'not a finite first derivative')"
)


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
    most_elements: int
    was_split: bool = False

    def function(self, name: str, parameters: tuple[str, ...]) -> str:
        return "\n".join([f"def {name}({', '.join(['module', *parameters])}):", *indented(list(self.lines))]) + "\n"


def emit_batched(staged: Staged, options: Options) -> Emitted:
    """Batches as many loops as it can. Raises `CannotBatch` if the region cannot even be written with its loops."""
    program = with_printed_words(arrays_as_tensors(without_idle_branches(with_input_sizes(staged.program))))
    program = program if options.plain else spell_out_classes(program)
    body = declared(without_unused(checks_for_dead_ends(program.body)))
    if overwritten_while_held(body):
        raise CannotBatch("it updates in place a tensor that something else holds too")
    body = without_repeats(body)
    names, origins = Names(program), _results_at_risk(program, body)
    if origins and not options.plain and not _results_at_risk(program, body, with_trips := never_empty(body, program)):
        program, origins = replace(program, guards=(*program.guards, *with_trips.values())), {}
    whole = collect_rows(lists_as_tensors(with_extreme_writes(body), names), names)
    numbers = {var.number for var in assigned(body)}
    places = {number: place for number, place in program.origins.places.items() if number in numbers}
    program = replace(program, origins=replace(program.origins, places=places))
    program = replace(program, body=distributed(scanned(whole, names), names) if options.split else whole)
    reasons: dict[Var, str] = {}
    while True:
        code = Code(staged.taken, plain.spelled) if options.plain else Code(staged.taken)
        b = Batch(over_pairs(program, options.kept), code, _device(staged), options)
        try:
            _require_guards(b)
            if options.plain:
                _check_gradients(b, body, origins)
            elif origins:
                _separate_graph(b, body)
            emitted = _written(b, staged, reasons, origins if b.graph else {})
        except OutOfOrder as problem:
            options = replace(options, by_lane=options.by_lane | {problem.items})
            continue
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


def _device(staged: Staged) -> str:
    known = [var.name for var in staged.program.inputs if var.type == Opaque("device of the inputs")]
    return known[0] if known else DEFAULT_DEVICE


def _require_guards(b: Batch) -> None:
    conditions = [_written_out(b, guard) for guard in b.program.guards if not _is_implied(b.program, guard)]
    for at in range(0, len(conditions), 2):
        b.code.require(" and ".join(conditions[at : at + 2]), "the sizes of the inputs no longer fit together")


def _is_implied(program: Program, guard: Expr) -> bool:
    """By the others: a count of batches is not negative."""
    match guard:
        case Map("greater_equal", (Map("floor_divide", (amount, divisor)), make.ZERO)):
            others = Ranges(program.samples, tuple(each for each in program.guards if each != guard))
            return others.holds(make.every([make.at_most(0, amount), make.below(0, divisor)]))
    return False


def _written_out(b: Batch, guard: Expr) -> str:
    """As one expression, with no lines in front."""
    with b.code.within(suite := Suite()):
        source = value_of(b, guard).source
    for value, name in reversed(suite.known.items()):
        source = re.sub(rf"\b{name}\b", f"({value})", source)
    return source


def _tracked_results(program: Program, body: Block, with_trips: Collection[Var]) -> dict[Var, Origins]:
    written = Facts(body).written
    results = [*children(body[-1]), *(var for var in program.inputs if var in written)]
    tracked = [var for var in results if isinstance(var, Var) and has_grad(var.type)]
    found = {
        var: origins_of(var, body, program.inputs, with_trips)
        for var in tracked
        if var in written or var not in program.inputs
    }
    return {var: origins for var, origins in found.items() if origins.possible}


def _results_at_risk(program: Program, body: Block, with_trips: Collection[Var] = ()) -> dict[Var, Origins]:
    """All that can have a graph, unless that is one tensor to which every trip's work goes."""
    found = _tracked_results(program, body, with_trips)
    at_risk = (origins.drops or origins.doubted or isinstance(var.type, List) for var, origins in found.items())
    return found if len(found) > 1 or any(at_risk) else {}


def _check_gradients(b: Batch, body: Block, at_risk: dict[Var, Origins]) -> None:
    """Plain code cannot keep its graph apart. It can only stop where a trip that the loop leaves out may show."""
    branching = [stmt for stmt in body if any(isinstance(each, If) for each in statements((stmt,)))]
    running = [loop.var for loop in branching if isinstance(loop, For) and len(branching) == 1]
    results = _tracked_results(b.program, body, running).values()
    b.every_source_is_used = not any(found.uneven or found.doubted for found in results)
    if len(at_risk) > 1 or any(isinstance(var.type, List) for var in at_risk):
        raise CannotBatch("it hands back several tensors with gradients, which a batch would give one graph to share")
    for found in at_risk.values():
        if found.doubted:
            name = min(var.stem for var in found.doubted)
            raise CannotBatch(f"the gradient of `{name}` can be None in the loop, and would be zero in a batch")
        for var in (var for var in b.program.inputs if var in found.possible):
            if not isinstance(var.type, TensorType):
                raise CannotBatch(f"a trip that it leaves out could put NaN into the gradients of `{var.name}`")
            b.values[var] = copy = Lanes(b.code.let(f"{var.name}.clone()", f"checked_{var.name}", shared=False))
            with b.code.within(b.code.open(f"if {copy}.requires_grad:")):
                b.code.line(f"{copy}.register_hook({_GRADIENT_CHECK})")


def _separate_graph(b: Batch, body: Block) -> None:
    b.graph = b.code.let(f"SeparateGraph({'lasts=True' * (not saves_tensors(body))})", "graph", shared=False)
    for var in filter(is_source, b.program.inputs):
        b.values[var] = Lanes(b.code.let(f"{b.graph}.enter({var.name}, {var.name!r})", var.name, shared=False))


def _hand_back(b: Batch, origins: dict[Var, Origins]) -> None:
    results = []
    for var, found in origins.items():
        doubted = f", doubted={tuple(sorted(each.name for each in found.doubted))}" * bool(found.doubted)
        results.append(f"Handed({b.values[var]}{', drops=True' * found.drops}{doubted})")
        b.values[var] = Lanes(b.code.name(var.stem, "result"))
    b.code.place = None
    b.code.line(f"[{', '.join(b.values[var].source for var in origins)}] = {b.graph}.leave({', '.join(results)})")


def _written(b: Batch, staged: Staged, reasons: dict[Var, str], origins: dict[Var, Origins]) -> Emitted:
    program, code = b.program, b.code
    *body, last = program.body
    assert isinstance(last, Return)
    copies = _working_copies(b, staged.program, last)
    walk(b, tuple(body))
    if origins:
        _hand_back(b, origins)
    code.place = None
    epilogue = _epilogue(b, staged.program, last)
    for var, own in copies.items():
        code.line(f"{own}.copy_({b.values[var]})")
    code.line(epilogue)
    lines = finished(code, () if b.plain else [var.name for var in program.inputs], with_places=not b.plain)
    loops = [stmt for stmt in statements(program.body) if isinstance(stmt, For)]
    batched = tuple(dict.fromkeys(loop.var for loop in b.done))
    return Emitted(
        (*program.prologue, *lines),
        batched,
        {loop.var: (b.refusals | reasons).get(loop.var, "") for loop in loops if loop.var not in batched},
        any(isinstance(stmt, Extend) and stmt.list.stem.endswith("_rows") for stmt in statements(program.body)),
        b.used_kernel,
        b.most_elements,
    )


def _epilogue(b: Batch, original: Program, last: Return) -> str:
    text = "\n".join(b.program.epilogue)
    for name in set(re.findall(r"^new_(\w+) = \0\d+\0$", text, re.MULTILINE)):
        text = re.sub(rf"(?<![\w.'])(new_{name})(?![\w'])", b.code.name(name), text)
    for position, (expr, was) in enumerate(zip(last.values, children(original.body[-1]), strict=True)):
        source = expr.name if isinstance(expr, Var) and expr in b.program.inputs else value_of(b, expr).source
        if isinstance(expr.type, List):
            source = b.let(lists.handed_back(b, source, as_arrays=expr.type != was.type))
        elif expr.type != was.type and not isinstance(expr.type, Scalar) and expr not in b.program.inputs:
            source = b.let(f"{source}.numpy()")
        text = text.replace(placeholder(position), source)
    text = settled(re.sub(r"surely_tensor\((\w+), True\)", r"\1", text))
    if not b.plain:
        return text
    if all(isinstance(op.args[0], Const) for _, op in operations(b.program.body) if op.name == "number"):
        # A value that no lane has touched is still the number that the original has.
        text = re.sub(r"surely_tensor\((\w+), (\w+)\)", r"surely_tensor(\1, \2 or not torch.is_tensor(\1))", text)
    return plain.spelled(b.code, text)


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
