"""Gives each assignment in straight-line code a variable of its own, which lets later passes treat it as a value.

Example: `split_versions`, given a=np.random.rand(9)

    return a[:3].max()

Result:

      guard greater_equal(a.shape[0], 3)
    - highest = -inf
    - highest = nan_maximum(-inf, a[0])
    - highest = nan_maximum(highest, a[1])
    - highest = nan_maximum(highest, a[2])
    - return highest
    + highest2 = -inf
    + highest3 = nan_maximum(-inf, a[0])
    + highest4 = nan_maximum(highest3, a[1])
    + highest5 = nan_maximum(highest4, a[2])
    + return highest5
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir.nodes import Assign, Block, Expr, Program, Stmt, Var
from speedwell.compiler.ir.types import Scalar
from speedwell.compiler.ir.walk import Names, assigned, expressions, map_blocks, map_expressions, substitute


def split_versions(program: Program) -> Program:
    names, counts, liveness = Names(program), Counter(assigned(program.body)), Liveness(program.body)
    mentions = Counter(expr for expr in expressions(program.body) if isinstance(expr, Var))

    def split(block: Block) -> Block:
        here = Counter(
            stmt.target for stmt in block if isinstance(stmt, Assign) and isinstance(stmt.target.type, Scalar)
        )
        repeated = [var for var, count in here.items() if 1 < count == counts[var]]
        used = Counter(expr for expr in expressions(block) if isinstance(expr, Var)) if repeated else Counter()
        local = {var for var in repeated if used[var] == mentions[var] and var not in liveness.before(block[0])}
        latest: dict[Var, Expr] = {}
        result: list[Stmt] = []
        for stmt in (map_blocks(stmt, split) for stmt in block):
            [stmt] = map_expressions([stmt], lambda expr: substitute(expr, latest)) if latest else [stmt]
            if isinstance(stmt, Assign) and stmt.target in local:
                latest[stmt.target] = version = names.like(stmt.target)
                stmt = Assign(version, stmt.value)
            result.append(stmt)
        return tuple(result)

    return replace(program, body=split(program.body))
