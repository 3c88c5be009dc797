"""Multiplies complex arrays in a loop with fused additions, where this NumPy does. A loop may amplify the difference.

NumPy promises neither way, so the grade stays at rounding. Its scalars never fuse, nor do its higher powers, nor Numba.

Example: `fuse_products`, given z=np.ones(9, complex)

    for step in range(5):
        z = z * z
    return z

Result:

      step = 0
      for step2 in range(0, 5, 1):
    -     z2 = [multiply(z3[k], z3[k]) for k < z.shape[0]]
    +     z2 = [fused_multiply(z3[k], z3[k]) for k < z.shape[0]]
          step3 = True
          step = step2
"""

from dataclasses import replace
from functools import cache

import numpy as np

from speedwell.compiler.ir.nodes import Assign, Build, Const, Expr, For, Load, Map, Program, Stmt, Var, While
from speedwell.compiler.ir.types import COMPLEX
from speedwell.compiler.ir.walk import map_blocks


def fuse_products(program: Program) -> Program:
    """The program has to be as it was staged, when each ufunc has a `Build` to itself."""

    def fused(stmt: Stmt, in_loop: bool) -> Stmt:
        match stmt:
            case Assign(target, Build(axes, Map("multiply" | "square" as op, args) as product)) if in_loop:
                if all(map(_is_complex_operand, args)) and numpy_fuses():
                    return Assign(target, Build(axes, replace(product, op=f"fused_{op}")))
        within = in_loop or isinstance(stmt, For | While)
        return map_blocks(stmt, lambda block: (fused(each, within) for each in block))

    if any("expect_jitted" in line for line in program.prologue):
        return program
    return replace(program, body=tuple(fused(stmt, False) for stmt in program.body))


def _is_complex_operand(operand: Expr) -> bool:
    """With a real factor, both ways give the same."""
    is_real = isinstance(operand, Const) and not complex(operand.value).imag
    return operand.type == COMPLEX and isinstance(operand, Load | Var | Const) and not is_real


@cache
def numpy_fuses() -> bool:
    """The last term of this square's real part is lost if the first product is rounded."""
    z = np.full(9, complex(1 + 2.0**-30, 1.0))
    return bool(((z * z).real == 2.0**-29 + 2.0**-60).all())
