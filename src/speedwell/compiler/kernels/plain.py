"""The form of a kernel that can stand in the user's own file: one ordinary function, which needs no support code."""

import ast
import builtins

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.emit.entry import emit_plain
from speedwell.compiler.kernels.emit.kernels import CannotEmit
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.stage.region import Staged
from speedwell.compiler.variants import indented

_AT_HAND = frozenset({"np", "math", "njit", "require", "assume", "module", *dir(builtins)})


def plain_form(staged: Staged, entry: str) -> tuple[Program, str]:
    """The optimised program and its code. Raises `Unsupported` or `CannotEmit` with what stands in the way."""
    for problem in staged.side_exits.values():
        if not isinstance(problem.node, ast.Raise | ast.Assert):
            raise problem  # With no original to leave that branch to, it would stop a program that works.
    if staged.first_print:
        raise CannotEmit("it prints, which compiled code would do in another format")
    optimiser = Optimiser(staged.program)
    programs = [optimiser.under(Schedule(plain=True, unrolled=unrolled)) for unrolled in (False, True)]
    forms = [(program, emit_plain(program, entry, staged.parameters, staged.taken)) for program in programs]
    program, code = min(forms, key=lambda form: form[1].count("\n"))
    if helpers := _helpers_in(code, program):
        raise CannotEmit(f"its kernel needs support code ({', '.join(f'`{name}`' for name in helpers)})")
    return program, code


def _helpers_in(code: str, program: Program) -> list[str]:
    """What the code mentions beyond the libraries and its own names. The prologue is not copied, and so may."""
    rest = code.replace("\n".join(indented(program.prologue)), "    pass")
    nodes = [node for text in (code, rest) for node in ast.walk(ast.parse(text))]
    own = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return sorted({node.id for node in ast.walk(ast.parse(rest)) if isinstance(node, ast.Name)} - own - _AT_HAND)
