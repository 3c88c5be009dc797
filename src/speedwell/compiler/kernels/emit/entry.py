"""The function that a guard in the user's file calls: guards, kernels under the failure protocol, then results."""

from collections.abc import Sequence

from speedwell.compiler.ir.nodes import Program, placeholder
from speedwell.compiler.ir.walk import children
from speedwell.compiler.kernels.emit.assumptions import guard_lines
from speedwell.compiler.kernels.emit.expressions import source
from speedwell.compiler.kernels.emit.kernels import Writer, in_shorthand
from speedwell.compiler.kernels.emit.memory import with_memory_kept, with_packed_inputs, with_pages_present
from speedwell.compiler.kernels.emit.undo import with_undo
from speedwell.compiler.variants import indented, settled


def emit_function(program: Program, name: str, parameters: Sequence[str], taken: frozenset[str]) -> str:
    """The kernels of one program, and the function `name` that runs it."""
    program, undoing = with_undo(with_memory_kept(with_pages_present(with_packed_inputs(program))))
    program, python_calls = in_shorthand(program, name)
    writer = Writer(program, name, taken)
    run = writer.in_python()
    if undoing:
        run = [f"with {', '.join(undoing)}:", *indented(run)]
    return joined([*python_calls, *writer.definitions, _entry(writer.program, name, parameters, run)])


def emit_plain(program: Program, name: str, parameters: Sequence[str], taken: frozenset[str]) -> str:
    """The same with an ordinary function of Numba's, which neither polls nor undoes anything."""
    writer = Writer(program, name, taken, '@njit(cache=True, error_model="numpy")')
    run = writer.in_python()
    return joined([*writer.definitions, _entry(writer.program, name, parameters, run)])


def joined(definitions: list[list[str]]) -> str:
    return "\n\n\n".join(map("\n".join, definitions)) + "\n"


def _entry(program: Program, name: str, parameters: Sequence[str], run: list[str]) -> list[str]:
    epilogue = "\n".join(program.epilogue)
    for position, value in enumerate(children(program.body[-1])):
        epilogue = epilogue.replace(placeholder(position), source(value))
    lines = [*program.prologue, *guard_lines(program), *run, *settled(epilogue).split("\n")]
    return [f"def {name}({', '.join(['module', *parameters])}):", *indented(lines)]
