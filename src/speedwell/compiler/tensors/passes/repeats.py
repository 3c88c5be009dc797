"""Computes once what a block computes twice. A step whose twin goes into the result is then not one that is left out.

Example: `without_repeats`, given x=torch.rand(5, 3)

    total = torch.zeros(())
    for i in range(len(x)):
        total = total + x[i].norm() * max(1 - x[i].norm(), 0.0)
    return total

Result:

          t1 = pure torch.linalg.vector_norm(t2, ord=2, dim=-1)
          t3 = pure read(x, i)
    -     t4 = pure torch.linalg.vector_norm(t3, ord=2, dim=-1)
    -     t5 = pure 1 - t4
    +     t5 = pure 1 - t1
          t6 = pure 0.0 > t5
          t7 = pure plain_number(t6)
"""

from speedwell.compiler.ir.nodes import Assign, Block, Const, Dim, Expr, For, Map, Stmt, Var
from speedwell.compiler.ir.types import List
from speedwell.compiler.ir.walk import assigned, map_blocks, rename, statements, subexpressions, substitute, variables
from speedwell.compiler.tensors.nodes import Family, Op, TensorType
from speedwell.compiler.tensors.passes.dependence import Facts
from speedwell.compiler.tensors.passes.gradients import makes_leaf


def without_repeats(body: Block) -> Block:
    """Only within one block, for a step that moves out of an arm would be done in trips that do not take it."""
    facts, handed_back = Facts(body), variables(body[-1])
    changing = facts.written | (set(assigned(body)) - facts.definitions.keys()) - _counters(body)
    equals: dict[Var, Expr] = {}
    merged: dict[Var, Var] = {}

    def is_steady(stmt: Assign) -> bool:
        value, names = stmt.value, {stmt.target, *variables(stmt.value)}
        computes = isinstance(value, Op) and value.family != Family.WRITE and not makes_leaf(value)
        is_fixed = changing.isdisjoint(names) and not any(isinstance(var.type, List) for var in names)
        return is_fixed and (computes or isinstance(value, Var) or _is_on_numbers(value))

    def is_only_read(var: Var) -> bool:
        return isinstance(var.type, TensorType) and facts.sharing(var) == {var} and var not in handed_back

    def walked(block: Block) -> Block:
        first_of: dict[object, Var] = {}
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Assign) and is_steady(stmt):
                target, value = stmt.target, substitute(stmt.value, equals)
                # The text tells 0.0 from -0.0.
                first = value if isinstance(value, Var) else first_of.setdefault((repr(value), target.type), target)
                equals[target] = first
                if first != target and not isinstance(value, Var) and is_only_read(first) and is_only_read(target):
                    merged[target] = first
                    continue
            result.append(map_blocks(stmt, walked))
        return tuple(result)

    return rename(walked(body), merged)


def _counters(body: Block) -> set[Var]:
    return {stmt.var for stmt in statements(body) if isinstance(stmt, For)} - {
        stmt.target for stmt in statements(body) if isinstance(stmt, Assign)
    }


def _is_on_numbers(value: Expr) -> bool:
    return all(isinstance(part, Map | Var | Const | Dim) for part in subexpressions(value))
