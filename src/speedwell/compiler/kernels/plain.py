"""The form of a kernel that can stand in the user's own file: one ordinary function, which needs no support code."""

import ast
import builtins

from speedwell.compiler.analysis.decisions import Flow
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir.nodes import Program, Reduce
from speedwell.compiler.kernels.emit.entry import emit_plain
from speedwell.compiler.kernels.emit.kernels import CannotEmit
from speedwell.compiler.kernels.passes.pairwise_sums import is_tree
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.passes.simplify import simplify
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
    if _decides_on_last_bits(simplify(staged.program)):
        raise CannotEmit("it decides on what is left of a sum, which only NumPy's own order of additions gets right")
    optimiser = Optimiser(staged.program)
    programs = [optimiser.under(Schedule(plain=True, unrolled=unrolled)) for unrolled in (False, True)]
    forms = [(program, emit_plain(program, entry, staged.parameters, staged.taken)) for program in programs]
    program, code = min(forms, key=lambda form: form[1].count("\n"))
    if helpers := _helpers_in(code, program):
        raise CannotEmit(f"its kernel needs support code ({', '.join(f'`{name}`' for name in helpers)})")
    return program, code


def _decides_on_last_bits(program: Program) -> bool:
    """As `np.std(x) == 0` does. Tied data then sits right on the threshold, which is more than a caveat can cover."""
    flow, ranges = Flow(program), ranges_of(program)
    tests = [each for each in flow.decisions() if not each.only_checks]
    exact = (x for each in tests if getattr(each.operation, "op", "") in ("equal", "not_equal") for x in each.operands)
    at_risk = flow.upstream(exact) | flow.cancelling(flow.upstream(x for each in tests for x in each.operands))
    return any(isinstance(value, Reduce) and is_tree(value, ranges) for value in at_risk)


def _helpers_in(code: str, program: Program) -> list[str]:
    """What the code mentions beyond the libraries and its own names. The prologue is not copied, and so may."""
    rest = code.replace("\n".join(indented(program.prologue)), "    pass")
    nodes = [node for text in (code, rest) for node in ast.walk(ast.parse(text))]
    own = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return sorted({node.id for node in ast.walk(ast.parse(rest)) if isinstance(node, ast.Name)} - own - _AT_HAND)
