"""Makes an array with one call of NumPy's where a loop or a row of stores only fills it or copies into it.

Example: `array_idioms`, given a=np.random.rand(20), n=3

    table = np.zeros((n, len(a)))
    for i in range(1, n):
        table[i] = table[i - 1] + a
    return table

Result:

      guard greater_equal(n, 0)
    - table = alloc(n, a.shape[0])
    - for i in range(0, n, 1) in any order:
    -     for j in range(0, a.shape[0], 1) in any order:
    -         table[i, j] = 0.0
    + table = pure np.zeros((n, a.shape[0]))
      for i2 in range(1, n, 1):
          for k in range(0, a.shape[0], 1) in any order:
"""

from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Method, Operand, Support, X, operands
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    Load,
    Program,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import BOOL, FLOAT, Scalar
from speedwell.compiler.ir.walk import assigned, expressions, map_blocks, variables


def array_idioms(program: Program) -> Program:
    ranges = ranges_of(program)

    def filled(array: Var, alloc: Alloc, rest: Block, in_loop: bool) -> tuple[Call, int] | None:
        """The call, and how many of the statements it stands for. A fill in a loop stays, for `polls` to count."""
        if len(alloc.shape) == 1 and isinstance(size := alloc.shape[0], Const) and 0 < size.value <= len(rest):
            stores = [stmt for stmt in rest[: size.value] if isinstance(stmt, Store)]
            if [(each.array, each.index) for each in stores] == [(array, (make.const(k),)) for k in range(size.value)]:
                if not any(array in variables(each.value) for each in stores):
                    formula = Library("numpy", "array")(operands(size.value), *_dtype(array))
                    return Call(formula, tuple(each.value for each in stores), fails=False, of=array.type), size.value
        stmt, index = rest[0], list[Expr]()
        for extent in alloc.shape if not in_loop else ():
            if not isinstance(stmt, For) or (stmt.start, stmt.step, len(stmt.body)) != (make.ZERO, 1, 1):
                return None
            if ranges.normal(stmt.stop) != ranges.normal(extent):
                return None
            index.append(stmt.var)
            [stmt] = stmt.body
        if not isinstance(stmt, Store) or (stmt.array, stmt.index) != (array, tuple(index)):
            return None
        match stmt.value:
            case Const() as value:
                return _full(alloc, value), 1
            case Load(source, at) if at == stmt.index and source in program.inputs and not alloc.large:
                if all(ranges.normal(Dim(source, axis)) == ranges.normal(n) for axis, n in enumerate(alloc.shape)):
                    return Call(Method("copy")(X), (source,), fails=False, of=array.type), 1
        return None

    def rewritten(block: Block, in_loop: bool) -> Block:
        result = [map_blocks(s, partial(rewritten, in_loop=in_loop or isinstance(s, For | While))) for s in block]
        for place in reversed(range(len(result))):
            match result[place]:
                case Assign(array, Alloc(shape) as alloc) if shape:
                    later = range(place + 1, len(result))
                    use = next((at for at in later if array in expressions([result[at]])), None)
                    if use and not {array, *variables(alloc)} & set(assigned(result[place + 1 : use])):
                        is_steady = use == place + 1 or not reads(alloc)
                        if is_steady and (found := filled(array, alloc, tuple(result[use:]), in_loop)):
                            result[use : use + found[1]] = [Assign(array, found[0])]
                            del result[place]
        return tuple(result)

    return replace(program, body=rewritten(program.body, False))


def numpy_type(of: Scalar) -> Library:
    return Library("numpy", "bool_" if of == BOOL else of.name)


def _dtype(array: Expr) -> list[Library]:
    """Unless it goes without saying."""
    return [] if array.scalar == FLOAT else [numpy_type(array.scalar)]


def _full(alloc: Alloc, value: Const) -> Call:
    rank = len(alloc.shape)
    shape = operands(rank) if rank > 1 else X
    if alloc.large:
        formula = Support("large_full")(shape, Operand(rank), numpy_type(alloc.scalar))
    elif value == make.const(0, alloc.scalar):
        formula = Library("numpy", "zeros")(shape, *_dtype(alloc))
    else:
        formula = Library("numpy", "full")(shape, Operand(rank), *_dtype(alloc))
    return Call(formula, (*alloc.shape, value), fails=False, of=alloc.type)
