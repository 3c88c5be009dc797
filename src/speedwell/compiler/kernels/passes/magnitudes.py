"""Compares a complex number's magnitude by its square, unless that is close. `abs` itself is a slow library call.

Example: `compare_magnitudes`, given z=0.5j

    return abs(z) < 2

Result:

    - check isfinite(absolute(z))
    - t1 = less(absolute(z), 2.0)
    + check less(compare_abs(z, inf), 0.0)
    + t1 = less(compare_abs(z, 2.0), 0.0)
      return t1
"""

import math
from dataclasses import replace

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, Map, Program
from speedwell.compiler.ir.types import COMPLEX, FLOAT
from speedwell.compiler.ir.walk import map_children, map_expressions

_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}


def compare_magnitudes(program: Program) -> Program:
    return replace(program, body=map_expressions(program.body, _by_squares))


def _by_squares(expr: Expr) -> Expr:
    match expr := map_children(expr, _by_squares):
        case Map(test, (Map("absolute", (number,)), limit)) if test in _MIRRORED and number.type == COMPLEX:
            return _compared(test, number, limit)
        case Map(test, (limit, Map("absolute", (number,)))) if test in _MIRRORED and number.type == COMPLEX:
            return _compared(_MIRRORED[test], number, limit)
        case Map("isfinite", (Map("absolute", (number,)),)) if number.type == COMPLEX:
            return _compared("less", number, make.const(math.inf, FLOAT))
    return expr


def _compared(test: str, number: Expr, limit: Expr) -> Expr:
    return make.apply(test, make.apply("compare_abs", number, limit), make.const(0, FLOAT))
