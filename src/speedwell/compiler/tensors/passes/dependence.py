"""What passes from one trip of a loop to the next, and so whether the trips can run at once.

Example: `plan_of`, given x=torch.rand(5, 3)

    total, sums = torch.zeros(3), []
    for row in x:
        total = total + row
        sums.append(row.sum())
    return total, sums

Result:

    Plan(folds={total: 'sum'}, lists=[sums])
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import Linear, linear, minus, single
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Const,
    Dim,
    Expr,
    For,
    If,
    Map,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import List, Scalar
from speedwell.compiler.ir.walk import assigned, blocks, children, statements, subexpressions, variables
from speedwell.compiler.tensors.nodes import Family, Op, Pick, has_grad, picks_of, rank_of
from speedwell.compiler.tensors.passes.running_best import Contest, contest_for

_SCALAR_FOLDS = {
    "add": "sum", "checked_add": "sum", "wrapping_add": "sum", "subtract": "sum", "checked_subtract": "sum",
    "multiply": "prod", "or": "any", "and": "all", "maximum": "amax", "minimum": "amin",
}  # fmt: skip
_TENSOR_FOLDS = {"add": "sum", "sub": "sum", "mul": "prod", "maximum": "amax", "minimum": "amin"}


class Sequential(Exception):
    """The trips depend on each other, for this reason."""


@dataclass
class Plan:
    folds: dict[Var, str] = field(default_factory=dict)
    """Accumulators, each with the reduction that joins the lanes' shares."""
    latest: dict[Var, set[Var]] = field(default_factory=dict)
    """Variables that keep the value from the last trip to assign them, each with those that pass it along."""
    contests: list[Contest] = field(default_factory=list)
    """Running bests. Their prizes are among `latest`."""
    lists: list[Var] = field(default_factory=list)
    contested: list[Var] = field(default_factory=list)
    """Tensors in which two trips may store to one place."""


def operations(block: Iterable[Stmt]) -> Iterator[tuple[Var, Op]]:
    for stmt in statements(block):
        if isinstance(stmt, Assign) and isinstance(stmt.value, Op):
            yield stmt.target, stmt.value


def writes(block: Iterable[Stmt]) -> list[Op]:
    return [op for _, op in operations(block) if op.family == Family.WRITE]


def base_of(op: Op) -> Var:
    assert isinstance(op.args[0], Var)
    return op.args[0]


def used(block: Iterable[Stmt]) -> set[Var]:
    return {var for stmt in statements(block) for var in variables(stmt)}


class Facts:
    """What is known of a whole program: each variable's one definition, and which tensors may share memory."""

    def __init__(self, body: Block) -> None:
        values: dict[Var, list[Expr]] = defaultdict(list)
        self._groups: dict[Var, set[Var]] = {}
        for stmt in statements(body):
            if isinstance(stmt, Append | Store):
                self._unite(stmt.list if isinstance(stmt, Append) else stmt.array, [stmt.value])
            elif isinstance(stmt, Assign):
                values[stmt.target].append(value := stmt.value)
                if not isinstance(value, Op):
                    self._unite(stmt.target, [value] if isinstance(value, Var) else children(value)[:1])
                elif value.aliases:
                    self._unite(stmt.target, value.args[:1] if value.family != Family.OTHER else value.args)
        self.definitions = {var: found[0] for var, found in values.items() if len(found) == 1}
        self.targets = {base_of(op) for op in writes(body)}
        self.written = {var for base in self.targets for var in self.sharing(base)}
        self.finished_rows = _finished_rows(body)

    def _unite(self, var: Var, others: Iterable[Expr]) -> None:
        for other in others:
            if isinstance(other, Var) and not isinstance(var.type, Scalar) and not isinstance(other.type, Scalar):
                group = self.sharing(var) | self.sharing(other)
                self._groups |= dict.fromkeys(group, group)

    def sharing(self, var: Var) -> set[Var]:
        return self._groups.get(var, {var})

    def changed_by(self, block: Block) -> set[Var]:
        """The lists and tensors whose contents it may change."""
        lists = {
            s.list if isinstance(s, Append) else s.array for s in statements(block) if isinstance(s, Append | Store)
        }
        return {var for changed in (*lists, *map(base_of, writes(block))) for var in self.sharing(changed)}

    def form(self, expr: Expr) -> Linear:
        def leaf(atom: Expr) -> Linear:
            match self.definitions.get(atom, atom) if isinstance(atom, Var) else atom:
                case Map("checked_add" | "checked_subtract" | "checked_multiply" as op, args) as found:
                    return self.form(Map(op.removeprefix("checked_"), args, of=found.type))
                case Map("add" | "subtract" | "multiply") | Var() | Const() | Dim() as found if found != atom:
                    return self.form(found)
            return single(atom)

        return linear(expr, leaf)


def _finished_rows(body: Block) -> set[Var]:
    """The lists that go into another list once each time they are made, and never change afterwards."""
    homes: dict[Expr, object] = {}
    collected: dict[Var, bool] = {}

    def walk(block: Block, loop: object) -> None:
        for stmt in block:
            if isinstance(stmt, Assign):
                homes[stmt.target] = loop if isinstance(stmt.value, Alloc) and stmt.target not in homes else None
            if isinstance(stmt, Append | Store):
                if (changed := children(stmt)[0]) in collected:
                    collected[changed] = False
                if isinstance(row := stmt.value, Var) and isinstance(row.type, List):
                    collected[row] = row not in collected and homes.get(row) is loop
            for inner in blocks(stmt):
                walk(inner, loop if isinstance(stmt, If) else stmt)

    walk(body, body)
    return {row for row, is_finished in collected.items() if is_finished}


def _fold_of(value: Expr, chain: set[Var]) -> str | None:
    """The reduction of which this is a step, taking one running value and one fresh one."""
    if isinstance(value, Const) and type(value.value) is bool:
        return "any" if value.value else "all"
    if isinstance(value, Op) and value.family == Family.JOIN and value.name == "cat":
        return "cat" if value.args[0] in chain and not chain & set(value.args[1:]) else None
    if isinstance(value, Op) and value.family == Family.MAP and len(value.args) == 2 and not value.has_keywords:
        name, fold = value.name, _TENSOR_FOLDS.get(value.name)
        if fold in ("amax", "amin") and has_grad(value.type):
            return None  # tied values would share the gradient differently
    elif isinstance(value, Map):
        name, fold = value.op, _SCALAR_FOLDS.get(value.op)
    else:
        return None
    if not fold:
        return None
    left, right = value.args
    for running, fresh in [(left, right)] + [(right, left)] * ("sub" not in name):
        inner = _fold_of(running, chain) if isinstance(running, Map) else None
        if (running in chain or inner == fold) and not variables(fresh) & chain:
            return fold
    return None


def chain_of(accumulator: Var, body: Block) -> tuple[set[Var], str | None]:
    """The variables that hold its running value, and the one reduction that they serve, if that is all they do."""
    chain, size = {accumulator}, 0
    while size != len(chain):
        size = len(chain)
        chain |= {s.target for s in statements(body) if isinstance(s, Assign) and variables(s.value) & chain}
    folds = set()
    for stmt in statements(body):
        if isinstance(stmt, Assign) and stmt.target in chain:
            if stmt.value not in chain and not isinstance(stmt.value, Alloc):
                folds.add(_fold_of(stmt.value, chain))
        elif variables(stmt) & chain:
            return chain, None
    return chain, folds.pop() if len(folds) == 1 else None


def _copies_of(var: Var, body: Block) -> set[Var]:
    chain, size = {var}, 0
    while size != len(chain):
        size = len(chain)
        chain |= {s.target for s in statements(body) if isinstance(s, Assign) and s.value in chain}
    return chain


def _called(var: Var) -> str:
    return f"`{var.stem}`" if var.stem else "a value"


def plan_of(loop: For, facts: Facts, outer: Iterable[Var]) -> Plan:
    """`outer` has the variables that exist when the loop starts. Raises `Sequential`."""
    plan, outer, body = Plan(), set(outer), loop.body
    if breaks_out(body):
        raise Sequential("it ends early, on a condition that depends on earlier trips")
    inner = dict.fromkeys(assigned(body))
    carried = [var for var in inner if var in outer]
    changing = facts.written | (inner.keys() - facts.definitions.keys())
    steady = {var: value for var, value in facts.definitions.items() if not variables(value) & changing}
    for var in carried:
        if var not in plan.latest and (contest := contest_for(var, body, carried, steady)):
            plan.contests.append(contest)
            plan.latest |= {prize: _copies_of(prize, body) for prize in contest.prizes}
    for var in [var for var in carried if var not in plan.latest]:
        chain, fold = chain_of(var, body)
        readers = (stmt for stmt in statements(body) if variables(stmt) & chain)
        only_copied = all(isinstance(stmt, Assign) and stmt.value in chain for stmt in readers)
        if len(chain & set(carried)) > 1 or (fold in (None, "cat") and not only_copied):
            raise Sequential(f"each trip needs {_called(var)} from the one before")
        if fold:
            plan.folds[var] = fold
        else:
            plan.latest[var] = chain
    for stmt in statements(body):
        if isinstance(stmt, Store) and stmt.array not in inner:
            raise Sequential(f"it assigns items of {_called(stmt.array)}")
        if isinstance(stmt, Append) and (stmt.list in carried or stmt.list not in inner):
            if stmt.list not in plan.lists:
                plan.lists.append(stmt.list)
    for items in plan.lists:
        others = (s for s in statements(body) if not isinstance(s, Append) or s.list != items)
        if items in carried or any(
            items.type == var.type and var in facts.sharing(items) for var in {v for s in others for v in variables(s)}
        ):
            raise Sequential(f"it reads {_called(items)} while appending to it")
    for base in dict.fromkeys(map(base_of, writes(body))):
        made = facts.definitions.get(base)
        is_own = base in inner and isinstance(made, Op) and not made.aliases
        if not is_own and _is_contested(base, loop, facts, {*inner, loop.var}):
            plan.contested.append(base)
    return plan


def is_independent(loop: For, facts: Facts, outer: Iterable[Var]) -> bool:
    try:
        plan_of(loop, facts, outer)
    except Sequential:
        return False
    return True


def trip_of(loop: For) -> Expr:
    """How many trips came before the present one."""
    distance = minus(loop.var, loop.start) if loop.step > 0 else minus(loop.start, loop.var)
    return make.apply("floor_divide", distance, abs(loop.step))


def _is_contested(base: Var, loop: For, facts: Facts, varying: set[Var]) -> bool:
    problem = Sequential(f"a trip may read what another has stored in {_called(base)}")
    group = {var for var in facts.sharing(base) if var == base or var not in varying}
    accesses: list[Op] = []
    for stmt in statements(loop.body):
        parts = list(subexpressions(stmt))
        sizes = sum(isinstance(part, Dim) and part.array in group for part in parts)
        mentions = sum(part in group for part in parts if isinstance(part, Var)) - sizes
        op = stmt.value if isinstance(stmt, Assign) and isinstance(stmt.value, Op) else None
        if op and op.family in (Family.READ, Family.WRITE) and op.args[0] == base and mentions == 1:
            accesses.append(op)
        elif mentions:
            raise problem
    if base in varying:
        raise problem
    if any(
        _keeps_apart([picks_of(op)[axis] for op in accesses], loop, facts, varying)
        for axis in range(rank_of(base.type))
    ):
        return False
    modes = {op.name if op.family == Family.WRITE else "read" for op in accesses}
    if len(modes) > 1 or "read" in modes:
        raise problem
    return modes == {"set"}


def _keeps_apart(picks: list[tuple[Pick, tuple[Expr, ...]]], loop: For, facts: Facts, varying: set[Var]) -> bool:
    """Whether, along one axis, each trip stays within a stretch of its own."""
    if any(kind not in (Pick.AT, Pick.SPAN) for kind, _ in picks):
        return False
    starts = [facts.form(args[0]) for _, args in picks]
    stride = abs(starts[0].terms.get(loop.var, 0) * loop.step)
    if any(start.terms != starts[0].terms for start in starts):
        return False
    if any(atom != loop.var and variables(atom) & varying for atom in starts[0].terms):
        return False
    ends = []
    for start, (kind, args) in zip(starts, picks, strict=True):
        reach = facts.form(args[1]) * facts.form(args[2]).constant if kind == Pick.SPAN else Linear({}, 1)
        if reach.terms:
            return False
        ends.append(start.constant + reach.constant)
    return max(ends) - min(start.constant for start in starts) <= stride


def overwritten_while_held(body: Block) -> Op | None:
    """An update that was staged as making a new tensor, though another variable or a list may hold the old one."""
    origins: dict[Var, frozenset[Var]] = {}
    holders: dict[Var, set[str]] = defaultdict(set)

    def walk(block: Block) -> Op | None:
        for stmt in block:
            for inner in blocks(stmt) * (1 + isinstance(stmt, For | While)):
                before = dict(origins)
                if found := walk(inner):
                    return found
                origins.update({var: origins[var] | held for var, held in before.items()})
            if isinstance(stmt, Append) and isinstance(stmt.value, Var):
                for origin in origins.get(stmt.value, ()):
                    holders[origin] |= {"a list", "its variable"}
            elif isinstance(stmt, Assign) and isinstance(stmt.value, Var):
                origins[stmt.target] = origins.get(stmt.value, frozenset())
                for origin in origins[stmt.target] if stmt.target.stem else ():
                    holders[origin].add(stmt.target.stem)
            elif isinstance(stmt, Assign) and isinstance(op := stmt.value, Op):
                sources = origins.get(op.args[0], ()) if op.args and isinstance(op.args[0], Var) else ()
                if op.consumes and any(len(holders[origin]) > 1 for origin in sources):
                    return op
                if op.aliases and op.family != Family.READ:
                    for origin in sources:
                        holders[origin] |= {"a view", "its variable"}
                origins[stmt.target] = frozenset() if op.name == "number" else frozenset({stmt.target})
                holders[stmt.target] = set()
        return None

    return walk(body)


class CannotBatch(Exception):
    """Something cannot be done in lanes, so a loop around it has to stay a loop."""
