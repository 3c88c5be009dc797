"""The function that a guard in the user's file calls: guards, kernels under the failure protocol, then results."""

from collections.abc import Sequence
from math import prod
from typing import cast

from speedwell.compiler.analysis.sizes import deepest_nest, ranges_of
from speedwell.compiler.ir.nodes import Const, Dim, Program, Return, Var, placeholder
from speedwell.compiler.kernels.emit.expressions import Printer
from speedwell.compiler.kernels.emit.kernels import Writer
from speedwell.compiler.kernels.emit.naming import with_identifiers
from speedwell.compiler.kernels.emit.python_calls import with_python_calls
from speedwell.compiler.kernels.emit.stencils import UNIT
from speedwell.compiler.kernels.emit.threads import THREAD_NAMES
from speedwell.compiler.kernels.emit.undo import with_undo
from speedwell.compiler.variants import indented

_PROMPT_TRIPS = 300_000_000


def emit_function(program: Program, name: str, parameters: Sequence[str], taken: frozenset[str]) -> str:
    """The kernels of one program, and the function `name` that runs it."""
    program, undoing = with_undo(program)
    program, python_calls = with_python_calls(program, name)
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
    lines = [*program.prologue, *guards, *_length_guard(program), *run, *epilogue.split("\n")]
    function = [f"def {name}({', '.join(['module', *parameters])}):", *indented(lines)]
    return "\n\n\n".join("\n".join(definition) for definition in (*writer.definitions, function)) + "\n"


def _length_guard(program: Program) -> list[str]:
    """A signal handler runs only once the kernel has ended, which a time limit may not wait for."""
    if any("has_signal_handlers()" in line for line in program.prologue):
        return []
    factors = deepest_nest(program.body, ranges_of(program))
    if factors is not None and all(isinstance(factor, Const) for factor in factors):
        if prod(cast(Const, factor).value for factor in factors) < _PROMPT_TRIPS:
            return []
    product = " * ".join(
        Printer().source(f) if type(f) in (Var, Const, Dim) else f"({Printer().source(f)})" for f in factors or ()
    )
    is_short = f"{product} < {_PROMPT_TRIPS:_} or " if product else ""
    return [f"require({is_short}not has_signal_handlers(), 'a signal handler would have to wait for a long loop')"]
