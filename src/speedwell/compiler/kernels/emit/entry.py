"""The function that a guard in the user's file calls: guards, kernels under the failure protocol, then results."""

import re
from collections.abc import Sequence

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Program, placeholder
from speedwell.compiler.ir.walk import children
from speedwell.compiler.kernels.emit.expressions import source
from speedwell.compiler.kernels.emit.kernels import Writer, in_shorthand
from speedwell.compiler.kernels.emit.undo import with_undo
from speedwell.compiler.variants import indented


def emit_function(program: Program, name: str, parameters: Sequence[str], taken: frozenset[str]) -> str:
    """The kernels of one program, and the function `name` that runs it."""
    program, undoing = with_undo(program)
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


def guard_lines(program: Program) -> list[str]:
    """The assumptions about sizes, less those that the prologue has made sure of."""
    bound = (re.match(r"(\w+) = (len|common_length)\(", line) for line in program.prologue)
    lengths = {found[1] for found in bound if found}
    facts = [
        make.at_most(0 if var.name in lengths else -(2**31), var) for var in program.inputs if var.name in program.small
    ]
    facts += [make.at_most(var, 2**31) for var in program.inputs if var.name in program.small]
    known = Ranges(program.samples, tuple(facts))
    conditions = [source(guard) for guard in program.guards if not known.holds(guard)]
    return [f"assume({', '.join(conditions)})"] * bool(conditions)


def joined(definitions: list[list[str]]) -> str:
    return "\n\n\n".join(map("\n".join, definitions)) + "\n"


def _entry(program: Program, name: str, parameters: Sequence[str], run: list[str]) -> list[str]:
    epilogue = "\n".join(program.epilogue)
    for position, value in enumerate(children(program.body[-1])):
        epilogue = epilogue.replace(placeholder(position), source(value))
    lines = [*program.prologue, *guard_lines(program), *run, *epilogue.split("\n")]
    return [f"def {name}({', '.join(['module', *parameters])}):", *indented(lines)]
