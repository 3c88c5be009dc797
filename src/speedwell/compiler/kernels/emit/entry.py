"""The function that a guard in the user's file calls: guards, kernels under the failure protocol, then results."""

from collections.abc import Sequence

from speedwell.compiler.ir.nodes import Program, Return, placeholder
from speedwell.compiler.kernels.emit.expressions import Printer
from speedwell.compiler.kernels.emit.kernels import Writer
from speedwell.compiler.kernels.emit.naming import with_identifiers
from speedwell.compiler.kernels.emit.polls import with_polls
from speedwell.compiler.kernels.emit.python_calls import with_python_calls
from speedwell.compiler.kernels.emit.stencils import UNIT
from speedwell.compiler.kernels.emit.threads import THREAD_NAMES
from speedwell.compiler.kernels.emit.undo import with_undo
from speedwell.compiler.variants import indented


def emit_function(program: Program, name: str, parameters: Sequence[str], taken: frozenset[str]) -> str:
    """The kernels of one program, and the function `name` that runs it."""
    program, undoing = with_undo(program)
    program, python_calls = with_python_calls(with_polls(program), name)
    program = with_identifiers(program, {*taken, *THREAD_NAMES, UNIT.name})
    *body, last = program.body
    assert isinstance(last, Return)
    writer = Writer(program, name, python_calls)
    run = list(writer.in_python(tuple(body)))
    if undoing:
        run = [f"with {', '.join(undoing)}:", *indented(run)]
    guards = [f"require({text}, {f'{text} no longer holds'!r})" for text in map(Printer().source, program.guards)]
    epilogue = "\n".join(program.epilogue)
    for position, value in enumerate(last.values):
        epilogue = epilogue.replace(placeholder(position), Printer().source(value))
    lines = [*program.prologue, *guards, *run, *epilogue.split("\n")]
    function = [f"def {name}({', '.join(['module', *parameters])}):", *indented(lines)]
    return "\n\n\n".join("\n".join(definition) for definition in (*writer.definitions, function)) + "\n"
