"""The function that a guard in the user's file calls: guards, kernels under the failure protocol, then results."""

from collections.abc import Sequence

from speedwell.analysis.effects import fails_after_writing, written_inputs
from speedwell.emit.expressions import Printer
from speedwell.emit.kernels import Writer, indented
from speedwell.emit.naming import with_identifiers
from speedwell.emit.stencils import UNIT
from speedwell.emit.threads import THREAD_NAMES
from speedwell.ir.nodes import Program, Return, placeholder
from speedwell.ir.types import Array, Opaque


def emit_function(program: Program, name: str, parameters: Sequence[str], taken: frozenset[str]) -> str:
    """The kernels of one program, and the function `name` that runs it."""
    program = with_identifiers(program, {*taken, *THREAD_NAMES, UNIT.name})
    *body, last = program.body
    assert isinstance(last, Return)
    writer = Writer(program, name)
    run = list(writer.in_python(tuple(body)))
    written = written_inputs(program.body, program.inputs)
    visible = [
        v
        for v in program.inputs
        if v in written and v.name not in program.private and isinstance(v.type, Array | Opaque)
    ]
    if fails_after_writing(program.body, set(visible)):
        run = [f"with restored_on_failure({Printer().listed(visible)}):", *indented(run)]
    guards = [f"require({text}, {f'{text} no longer holds'!r})" for text in map(Printer().source, program.guards)]
    epilogue = "\n".join(program.epilogue)
    for position, value in enumerate(last.values):
        epilogue = epilogue.replace(placeholder(position), Printer().source(value))
    lines = [*program.prologue, *guards, *run, *epilogue.split("\n")]
    function = [f"def {name}({', '.join(['module', *parameters])}):", *indented(lines)]
    return "\n\n\n".join("\n".join(definition) for definition in (*writer.definitions, function)) + "\n"


def emit_variants(name: str, parameters: Sequence[str], variants: Sequence[str]) -> str:
    """An entry that tries each variant in turn. One that declines has changed nothing."""
    arguments = ", ".join(["module", *parameters])
    lines = []
    for variant in variants[:-1]:
        lines += ["try:", *indented([f"return {variant}({arguments})"]), "except Fallback:", *indented([])]
    lines.append(f"return {variants[-1]}({arguments})")
    return "\n".join([f"def {name}({arguments}):", *indented(lines)]) + "\n"
