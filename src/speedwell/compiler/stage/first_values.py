"""What some expressions are likely to be when the captured run first comes to the code in hand.

Only what leads to them is run, and a long loop only in part. So the values may steer a guess, and prove nothing.
"""

import copy
import math
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from speedwell.compiler.analysis.effects import writes, written_inputs
from speedwell.compiler.ir.interpreter import CheckFailed, Interpreter
from speedwell.compiler.ir.nodes import Call, Check, Expr, Program, Return, Stmt, Var
from speedwell.compiler.ir.walk import assigned, expressions, statements, variables
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.prologue import runtime_namespace

_STEPS_EACH, _MOST_COPIED = 1000, 5_000_000
_STEPS = 10_000


def first_values(s: Builder, wanted: Sequence[Expr]) -> list[Any]:
    """None for each that cannot be found."""
    earlier = [*s.preamble, *(stmt for part in list(s.lead_in) for stmt in part()), *s.block]
    needed = {var for expr in wanted for var in variables(expr)}
    kept = _leading_to(needed, earlier)
    values = {var.name: s.prologue.samples[var.name] for var in needed if var.name in s.prologue.samples}
    if any(map(writes, statements(kept))):
        values = copy.deepcopy({name: each for name, each in values.items() if _elements(each) <= _MOST_COPIED})

    def run(*block: Stmt) -> tuple[Any, ...]:
        return Interpreter(values, runtime_namespace(), _STEPS_EACH).run(block)

    def value_of(expr: Expr) -> Any:
        with suppress(Exception):
            return run(Return((expr,)))[0]

    with warnings.catch_warnings(action="ignore"):
        for stmt in kept:
            try:
                run(stmt, Return(()))
            except CheckFailed:
                break
            except Exception:  # The branch may be one that is not taken, with any index in it.
                continue
        return list(map(value_of, wanted))


def failing_doubt(program: Program, doubts: Collection[str]) -> str | None:
    """The reason for which the start of the captured run gives up, if it is one of these."""
    if not any(isinstance(stmt, Check) and stmt.reason in doubts for stmt in statements(program.body)):
        return None
    written = {var.name: program.samples[var.name] for var in written_inputs(program.body, program.inputs)}
    if sum(map(_elements, written.values())) > _MOST_COPIED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            Interpreter({**program.samples, **copy.deepcopy(written)}, runtime_namespace(), _STEPS).run(program.body)
    except CheckFailed as failure:
        return str(failure) if str(failure) in doubts else None
    except Exception:  # It ran out of steps, or met what only a kernel can run.
        return None
    return None


def _elements(value: object) -> int:
    """Of an array or a tensor, whose `size` is a method."""
    return math.prod(getattr(value, "shape", ()))


def _leading_to(needed: set[Var], block: Sequence[Stmt]) -> list[Stmt]:
    """Adds to `needed` all that those statements read. A call of compiled code keeps the checks before it."""
    kept: list[Stmt] = []
    is_checked = False
    for stmt in reversed(block):
        inner = list(statements([stmt]))
        if needed & {*assigned([stmt]), *(var for each in inner for var in writes(each))} or (
            is_checked and isinstance(stmt, Check)
        ):
            kept.append(stmt)
            needed.update(*map(variables, inner))
            is_checked |= any(isinstance(each, Call) and each.kind != "library" for each in expressions([stmt]))
    return kept[::-1]
