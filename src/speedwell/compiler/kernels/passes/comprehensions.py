"""Makes an array of a list that one loop fills with a formula and that is then only read, such as a slice of a list.

It can then be fused into its readers, like any other array.

Example: `lists_as_arrays`, given a=np.random.rand(30)

    squares = [value * value for value in a]
    return squares[3]

Result:

    - squares = alloc()
    - for t1 in range(0, a.shape[0], 1):
    -     value = a[t1]
    -     t2 = multiply(value, value)
    -     squares.append(t2)
    - t3 = len(squares)
    - check less(3, t3)
    - t4 = squares[3]
    + guard greater_equal(a.shape[0], 4)
    + count = a.shape[0]
    + squares2 = [multiply(a[k], a[k]) for k < count]
    + t4 = squares2[3]
      return t4
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import is_memory
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Axis,
    Block,
    Build,
    Dim,
    Expr,
    For,
    Length,
    Load,
    Program,
    Reduce,
    Stmt,
    Var,
)  # fmt: skip
from speedwell.compiler.ir.types import INT, Array, List, Scalar
from speedwell.compiler.ir.walk import assigned, children, expressions, map_blocks, map_children, map_expressions
from speedwell.compiler.kernels.passes.across_trips import Facts, Trip, put_in
from speedwell.compiler.kernels.passes.checks import remove_checks
from speedwell.compiler.passes.simplify import simplify


def lists_as_arrays(program: Program) -> Program:
    """What is known of one list's length can remove the checks that stood in the way of the next."""
    facts = Facts(program)
    while (body := _converted(facts, program.body)) != program.body:
        facts = Facts(program := simplify(remove_checks(simplify(replace(program, body=body)))))
    return program


def _converted(facts: Facts, block: Block) -> Block:
    result = [map_blocks(stmt, lambda inner: _converted(facts, inner)) for stmt in block]
    for at in reversed(range(len(result))):
        if isinstance(loop := result[at], For) and (items := _items(facts, loop, result[:at], result[at + 1 :])):
            result[at:] = _built(facts, loop, items, result[at + 1 :])
    return tuple(result)


def _items(facts: Facts, loop: For, earlier: list[Stmt], later: list[Stmt]) -> dict[Var, Expr]:
    """What a trip appends to each list, if that is all it does, and if each starts empty and is later only read."""
    appends = [stmt for stmt in loop.body if isinstance(stmt, Append) and not is_memory(stmt.value)]
    steps = [stmt for stmt in loop.body if isinstance(stmt, Assign) and not is_memory(stmt.target)]
    if loop.step != 1 or not appends or len(appends) + len(steps) != len(loop.body) or facts.carried.get(loop.var):
        return {}
    trip, lists = Trip().run(tuple(steps), set()), [stmt.list for stmt in appends]
    if trip.effects or len(set(assigned(steps))) < len(steps) or any(isinstance(e, Reduce) for e in expressions(steps)):
        return {}
    made = {stmt.target for stmt in earlier if isinstance(stmt, Assign) and isinstance(stmt.value, Alloc)}
    read = Counter(children(expr)[0] for expr in expressions(later) if isinstance(expr, Load | Length))
    mentions = Counter(expr for expr in expressions((*earlier, loop, *later)) if isinstance(expr, Var))
    if not all(each in made and facts.assignments[each] == 1 and mentions[each] == read[each] + 1 for each in lists):
        return {}
    return {stmt.list: put_in(stmt.value, trip.values) for stmt in appends}


def _built(facts: Facts, loop: For, items: dict[Var, Expr], later: list[Stmt]) -> list[Stmt]:
    count, arrays = facts.names.fresh(INT, "count"), dict[Var, Var]()
    built: list[Stmt] = [Assign(count, make.apply("maximum", minus(loop.stop, loop.start), 0))]
    for old, item in items.items():
        assert isinstance(old.type, List) and isinstance(old.type.element, Scalar)
        axis = Axis(facts.names.fresh(INT, "k"), count)
        arrays[old] = facts.names.fresh(Array(old.type.element, 1), old.stem)
        built.append(Assign(arrays[old], Build((axis,), put_in(item, {loop.var: plus(loop.start, axis.var)}))))

    def reading(expr: Expr) -> Expr:
        if isinstance(expr, Length) and expr.list in arrays:
            return Dim(arrays[expr.list], 0)
        return arrays.get(expr, expr) if isinstance(expr, Var) else map_children(expr, reading)

    return [*built, *map_expressions(later, reading)]
