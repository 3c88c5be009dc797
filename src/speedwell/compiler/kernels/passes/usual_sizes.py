"""The tiny sizes for which a kernel is compiled once more, and the arrays that then need no memory."""

from collections import Counter
from itertools import takewhile

from speedwell.compiler.analysis.loops import accesses
from speedwell.compiler.analysis.sizes import ranges_of, trips
from speedwell.compiler.ir.formulas import Applied, Library, Method
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Call, Dim, Expr, For, Program, Var, While
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import assigned, blocks, expressions
from speedwell.compiler.kernels.passes.registers import TINY_EXTENT

_OFTEN = 1000
"""How often a loop has to start for its length to be worth a second copy of the kernel."""


def usual_sizes(program: Program) -> dict[Expr, int]:
    """The inputs' tiny extents over which the kernel loops again and again, with their captured values."""
    ranges, found = ranges_of(program), dict[Expr, int]()

    def visit(block: Block, starts: int) -> None:
        for stmt in block:
            if isinstance(stmt, For) and starts >= _OFTEN and isinstance(stmt.stop, Dim | Var):
                if ranges.is_input(stmt.stop) and 2 <= (size := ranges.sample(stmt.stop)) <= TINY_EXTENT:
                    found[stmt.stop] = size
            for inner in blocks(stmt):
                visit(inner, starts * (trips(stmt, ranges) if isinstance(stmt, For | While) else 1))

    visit(program.body, 1)
    return found


def small_arrays(program: Program, size: Expr) -> list[Var]:
    """Those of this length that are made before the first loop, and after that are only indexed or returned."""
    ranges, counts, touched = ranges_of(program), Counter(assigned(program.body)), accesses(program.body)
    mentions, found = Counter(expressions(program.body[:-1])), []
    for stmt in takewhile(lambda each: not blocks(each), program.body):
        match stmt:
            case Assign(array, Call(Applied(Method("copy")), (Var() as source,))):
                length: Expr = Dim(source, 0)
            case Assign(array, Alloc((length,)) | Call(Applied(Library("numpy", "zeros" | "full")), (length, _))):
                pass
            case _:
                continue
        is_alone = counts[array] == 1 and len(list(filter(None, touched[array]))) == mentions[array]
        if is_alone and array.type == Array(array.scalar, 1) and ranges.normal(length) == ranges.normal(size):
            found.append(array)
    return found
