"""Removes checks, but so that an empty input still passes.

`x[(i + 1) % n]` in a loop becomes a guard `n >= 1`. A fast path that declines `n == 0` loses nothing, but a rewrite
would stop there. So a least size that only the loop needs is asked for only if the loop runs.
"""

from dataclasses import replace

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Check, Expr, For, If, Program, Stmt
from speedwell.compiler.ir.types import FLOAT
from speedwell.compiler.ir.walk import variables
from speedwell.compiler.kernels.passes.checks import remove_checks

ODD_SIZE = "a size is out of the ordinary"


def with_fewer_checks(program: Program) -> Program:
    strict = remove_checks(program)
    loops = [stmt for stmt in strict.body if isinstance(stmt, For)]
    if len(loops) != 1:
        return strict
    [loop] = loops
    skipping = remove_checks(replace(program, body=tuple(s for s in program.body if not isinstance(s, For))))
    guards = [guard for guard in strict.guards if guard not in skipping.guards and _is_least_size(guard, program)]
    checks = [
        s
        for s in strict.body
        if isinstance(s, Check) and s not in skipping.body and _is_least_size(s.condition, program)
    ]

    def rest(of: Program) -> list[Stmt]:
        return [stmt for stmt in of.body if stmt is not loop and not (isinstance(stmt, Check) and stmt in strict.body)]

    if not (guards or checks) or rest(strict) != rest(skipping):
        return strict
    runs = make.below(loop.start, loop.stop) if loop.step > 0 else make.below(loop.stop, loop.start)
    guarded = If(runs, (*(Check(guard, ODD_SIZE) for guard in guards), *checks, loop))
    body = tuple(guarded if stmt is loop else stmt for stmt in strict.body if stmt not in checks)
    kept = dict.fromkeys((*skipping.guards, *(guard for guard in strict.guards if guard not in guards)))
    return replace(strict, guards=tuple(kept), body=body)


def _is_least_size(condition: Expr, program: Program) -> bool:
    found = variables(condition)
    return len(found) == 1 and found <= set(program.inputs) and found.pop().type != FLOAT
