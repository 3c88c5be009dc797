"""Says in words which class a result has, where the stager has a tag: 49 for Python's float, 48 for NumPy's.

Example: `spell_out_classes`, given a=np.random.rand(9)

    total = 0.0
    for x in a:
        total += x
    return total

Result:

      total = 0.0
    - total2 = 49
    + total_is_float64 = False
      for t1 in range(0, a.shape[0], 1):
          x = a[t1]
          total3 = add(total, x)
          total = total3
    -     total2 = 48
    - return total, total2
    +     total_is_float64 = True
    + return total, total_is_float64
"""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Const, Expr, For, Program, Stmt, Var
from speedwell.compiler.ir.types import BOOL
from speedwell.compiler.ir.walk import children, map_blocks, map_operands, statements, substitute, variables
from speedwell.runtime.kernels.results import retyped

_RETYPED = re.compile(r"retyped\((\0(\d+)\0), (\0(\d+)\0)\)")


def spell_out_classes(program: Program) -> Program:
    """Only for a tag that nothing but the epilogue reads, and that has at most two values."""
    for call in dict.fromkeys(found[0] for line in program.epilogue for found in _RETYPED.finditer(line)):
        program = _spelled(program, call) or program
    return program


def _spelled(program: Program, call: str) -> Program | None:
    [(value, value_at, mark, tag_at)] = _RETYPED.findall(call)
    *body, last = program.body
    number, tag = (children(last)[int(at)] for at in (value_at, tag_at))
    steps = [stmt for stmt in statements(body) if isinstance(stmt, Assign)]
    family = {tag}
    for _ in steps:
        if not (more := {stmt.value for stmt in steps if stmt.target in family} - family):
            break
        family |= more
    codes = sorted(each.value for each in family if isinstance(each, Const))
    tags = {var for var in family if isinstance(var, Var) and var not in program.inputs}
    readers = [
        stmt for stmt in statements(body) if variables(stmt) & tags or (isinstance(stmt, For) and stmt.var in tags)
    ]
    is_private = all(isinstance(stmt, Assign) and stmt.target in tags for stmt in readers)
    text = "\n".join(program.epilogue)
    is_private &= text.count(mark) == text.count(call) and sum(map(children(last).count, tags)) <= 1
    if not is_private or len(codes) + len(tags) < len(family) or len(codes) > 2 or number.scalar.is_complex:
        return None
    if any(isinstance(retyped(0, code), np.ndarray) for code in codes):
        return None
    first, *other = (type(retyped(0, code)) for code in codes)
    spelling = f"{_name_of(first)}({value})"
    spelling = f"({spelling} if {mark} else {_name_of(other[0])}({value}))" if other else spelling
    flags: dict[Var, Expr] = {
        var: Var(f"{var.stem or 'result'}_is_{first.__name__}.{var.number}", of=BOOL) for var in tags
    }

    def as_flag(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Assign) and isinstance(flag := flags.get(stmt.target), Var):
            is_first = make.const(stmt.value == make.const(codes[0]), BOOL)
            return Assign(flag, substitute(stmt.value, flags) if stmt.value in flags else is_first)
        return map_blocks(stmt, lambda block: map(as_flag, block))

    ending = map_operands(last, partial(substitute, values=flags if other else dict.fromkeys(tags, make.ZERO)))
    epilogue = tuple(line.replace(call, spelling) for line in program.epilogue)
    return replace(program, body=(*map(as_flag, body), ending), epilogue=epilogue)


def _name_of(cls: type) -> str:
    return f"np.{cls.__name__}" if issubclass(cls, np.generic) else cls.__name__
