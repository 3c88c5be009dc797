"""Finds the values of which a program only wants the few least, so that the others need not be exact or in order."""

import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Block, Const, Dim, Expr, If, Map, Stmt, Var
from speedwell.compiler.ir.walk import statements, subexpressions
from speedwell.compiler.tensors.emit.lanes import Batch
from speedwell.compiler.tensors.nodes import Family, Op, Pick, dtype_of, rank_of
from speedwell.compiler.tensors.passes.dependence import base_of

_COMPARISONS = frozenset({"lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal"})


def readers(var: Var, block: Block) -> list[Stmt]:
    """The statements that use more than its shape."""

    def reads(stmt: Stmt) -> bool:
        parts = list(subexpressions(stmt))
        return parts.count(var) > sum(isinstance(part, Dim) and part.array == var for part in parts)

    return list(filter(reads, statements(block)))


def nearest_wanted(b: Batch, distances: Var) -> str | None:
    """How many of the least along the last axis are read, if nothing else of them or of their roots is."""
    if not rank_of(distances.type):
        return "1" if _only_competes(b, distances) else None
    tables, counts = [distances], set[str | None]()
    for table in tables:
        if table not in b.facts.definitions or table in b.facts.written:
            return None
        for stmt in readers(table, b.program.body):
            match stmt:
                case Assign(target, Var() | Op(family=Family.MAP, name="sqrt")):
                    tables.append(target)
                case Assign(_, Op(family=Family.ALONG, name="argmin" | "amin" | "min", axes=(-1,))):
                    counts.add("1")
                case Assign(_, Op(family=Family.ALONG, name="topk", axes=(-1,)) as op):
                    counts.add(_fewest(b, op))
                case Assign(target, Op(family=Family.ALONG, name="sort" | "argsort", axes=(-1,), args=(_,)) as op):
                    counts |= {None} if dict(op.detail).get("descending") else _starts_read(b, target)
                case Assign(_, Op(family=Family.READ, detail=(Pick.AT,), args=(_, at))) if least_of(b, at) in tables:
                    pass
                case _:
                    return None
    return counts.pop() if len(counts) == 1 else None


def _fewest(b: Batch, topk: Op) -> str | None:
    """Its `k`, if it takes the least, and as many in each lane."""
    options = dict(topk.detail)
    if options.get("largest", True) or not options.get("sorted", True) or len(topk.args) > 2:
        return None
    return str(options["k"]) if len(topk.args) == 1 else _known_limit(b, topk.args[1])


def _known_limit(b: Batch, count: Expr) -> str | None:
    """A constant or an input that is no less."""
    match b.facts.definitions.get(count, count) if isinstance(count, Var) else count:
        case Const(value):
            return str(value)
        case Var() as given if given in b.program.inputs:
            return b.values[given].source
        case Map("minimum", args):
            return next(filter(None, (_known_limit(b, arg) for arg in args)), None)
    return None


def _starts_read(b: Batch, ordered: Var) -> set[str | None]:
    """How far from its start each reader of a sorted vector goes. None is for one that may go anywhere."""
    found: set[str | None] = set()
    for stmt in readers(ordered, b.program.body):
        match stmt:
            case Assign(target, Op(family=Family.PART)):
                found |= _starts_read(b, target)
            case Assign(_, Op() as op) if is_start(op):
                found.add(_known_limit(b, op.args[2]))
            case _:
                found.add(None)
    return found


def is_start(op: Op) -> bool:
    """Whether it reads `x[:k]` of a vector."""
    return op.family == Family.READ and op.detail == (Pick.SPAN,) and op.args[1::2] == (make.ZERO, make.ONE)


def least_of(b: Batch, index: Expr) -> Var | None:
    """The tensor whose `argmin` this is, if that has one axis and never changes."""
    made = b.facts.definitions.get(index) if isinstance(index, Var) else None
    if isinstance(made, Op) and made.name == "argmin":
        tensor = base_of(made)
        is_steady = tensor in b.facts.definitions and tensor not in b.facts.written
        return tensor if is_steady and rank_of(tensor.type) == 1 else None
    if isinstance(made, Op) and made.family in (Family.ITEM, Family.POSITION):
        return least_of(b, made.args[0])
    return least_of(b, made) if isinstance(made, Var) else None


def _spread_of(var: Var, block: Block) -> tuple[list[Var], list[Stmt]]:
    """The variables that hold it or its root, and the other statements that read those."""
    holders, others = [var], list[Stmt]()
    for holder in holders:
        for stmt in readers(holder, block):
            match stmt:
                case Assign(target, Var() | Op(family=Family.ITEM | Family.HOLD) | Op(family=Family.MAP, name="sqrt")):
                    holders += [target] * (target not in holders)
                case _:
                    others += [stmt] * (stmt not in others)
    return holders, others


def _only_competes(b: Batch, distance: Var) -> bool:
    """Whether every trip of the innermost loop holds it against a running least, and does nothing else with it."""
    if b.scope not in b.plans or len((plan := b.plans[b.scope]).contests) != 1:
        return False
    [contest], body = plan.contests, b.batched[-1].body
    holders, others = _spread_of(distance, body)
    if contest.largest or contest.best not in holders:
        return False
    if not all(dtype_of(var.type) in (dtype_of(distance.type), torch.float64) for var in holders):
        return False
    if set(holders) & {*plan.latest, *plan.folds} - set(contest.prizes):
        return False
    match others:
        case [Assign(test, Op(name=name) | Map(name))] if name in _COMPARISONS:
            tests, deciding = _spread_of(test, body)
            branches = [stmt for stmt in statements(body) if isinstance(stmt, If)]
            return deciding == branches and len(branches) == 1 and branches[0].condition in tests
    return False
