"""What statements read and write, and which arrays may be the same memory."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

from speedwell.compiler.ir.abreast_calls import IN_TURN, PAIRWISE
from speedwell.compiler.ir.nodes import (
    Append,
    Assign,
    Block,
    Break,
    Call,
    Check,
    Expr,
    Fill,
    For,
    If,
    Length,
    Load,
    Map,
    Reshape,
    Return,
    Stmt,
    Store,
    Var,
    View,
    While,
)  # fmt: skip
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import List, Opaque, Scalar
from speedwell.compiler.ir.walk import assigned, statements, subexpressions, variables

Partners = dict[Var, frozenset[Var]]
"""What each variable may share memory with, at one place."""


def is_memory(expr: Expr) -> bool:
    return not isinstance(expr.type, Scalar)


def reads(node: Expr | Stmt) -> set[Var]:
    """The arrays and lists whose contents an expression, or a statement's own expressions, depend on."""
    found: set[Var] = set()
    for expr in subexpressions(node):
        if isinstance(expr, Load | Length):
            found.add(expr.array if isinstance(expr, Load) else expr.list)
        elif isinstance(expr, Call):
            found.update(arg for arg in expr.args if isinstance(arg, Var) and is_memory(arg))
    return found


def writes(stmt: Stmt) -> set[Var]:
    """What a statement itself changes the contents of."""
    match stmt:
        case Store(array) | Fill(array) | Append(array):
            return {array}
        case Assign(_, Call(_, (Var() as sums, *_)) as call) if call.callee in (IN_TURN, PAIRWISE):
            return {sums}
        case Assign(_, Call(_, args, "effect")):
            return {arg for arg in args if isinstance(arg, Var) and is_memory(arg)}
    return set()


def is_host(stmt: Stmt) -> bool:
    return isinstance(stmt, Assign) and isinstance(stmt.value, Call) and stmt.value.kind == "library"


def may_fail(stmt: Stmt) -> bool:
    return isinstance(stmt, Check) or any(
        (isinstance(expr, Call) and expr.fails) or (isinstance(expr, Map) and PRIMITIVES[expr.op].fails)
        for expr in subexpressions(stmt)
    )


def breaks_out(block: Iterable[Stmt]) -> bool:
    """Whether it holds a `break` that belongs to a loop around it."""
    return any(isinstance(s, Break) or (isinstance(s, If) and breaks_out(s.then + s.otherwise)) for s in block)


def influenced(sources: Iterable[Var], block: Block) -> set[Var]:
    """These variables, and all whose values they may change, by a condition or a loop's length too."""
    found, size = set(sources), -1
    while size != len(found):
        size = len(found)
        for stmt in statements(block):
            if variables(stmt) & found:
                found.update(assigned((stmt,)))
    return found


class Aliases:
    """Follows which variables may share memory, statement by statement, so that `a, b = b, a` keeps the two apart.

    A list counts as sharing memory with the arrays and lists in it.
    """

    def __init__(self, block: Block) -> None:
        self._when_written: dict[Var, set[Var]] = defaultdict(set)
        self._when_returned: dict[Var, set[Var]] = defaultdict(set)
        self._ever: dict[Var, set[Var]] = defaultdict(set)
        self._follow(block, {}, [])

    def changed_by(self, block: Iterable[Stmt]) -> set[Var]:
        """Every variable whose contents these statements may change."""
        written = {var for stmt in statements(block) for var in writes(stmt)}
        return written.union(*(self._when_written[var] for var in written))

    def returned_with(self, var: Var) -> set[Var]:
        return self._when_returned[var]

    def ever_with(self, var: Var) -> set[Var]:
        """Every other variable that a buffer of this one can ever get to, or come from."""
        found, pending = {var}, [var]
        while pending:
            pending += (new := self._ever[pending.pop()] - found)
            found |= new
        return found - {var}

    def _follow(self, block: Block, before: Partners, broken: list[Partners]) -> Partners:
        now = dict(before)

        def partners(var: Var) -> frozenset[Var]:
            return now.get(var, frozenset())

        def link(left: set[Var], right: set[Var]) -> None:
            for ones, others in ((left, right), (right, left)):
                for one in ones:
                    now[one] = partners(one) | (new := others - {one})
                    self._ever[one] |= new

        for stmt in block:
            for var in writes(stmt):
                self._when_written[var] |= partners(var)
            match stmt:
                case Assign(target, value) if is_memory(target):
                    shared = {var for source in memory_behind(value) for var in (source, *partners(source))}
                    for other in now.pop(target, ()):
                        now[other] -= {target}
                    link({target}, shared)
                case Append(items, Var() as value) | Store(items, _, Var() as value) if is_memory(value):
                    link({items, *partners(items)}, {value, *partners(value)})
                case If(_, then, otherwise):
                    now = _joined(self._follow(then, now, broken), self._follow(otherwise, now, broken))
                case For(body=body) | While(body):
                    exits: list[Partners] = []
                    while (after := _joined(now, self._follow(body, now, exits))) != now:
                        now = after
                    now = reduce(_joined, exits, now)
                case Break():
                    broken.append(dict(now))
                case Return(values):
                    for value in (value for value in values if isinstance(value, Var)):
                        self._when_returned[value] |= partners(value)
        return now


def _joined(first: Partners, second: Partners) -> Partners:
    grown = ((var, others) for var, others in second.items() if others and others is not first.get(var))
    return first | {var: others.union(first.get(var, ())) for var, others in grown}


def memory_behind(value: Expr) -> list[Var]:
    """What a new value may share memory with."""
    match value:
        case Var():
            return [value]
        case View(array) | Reshape(array) | Load(array):
            return [array]
        case Call(_, args, "effect") | Call(_, args, "library", of=Opaque(parts=())):
            return [arg for arg in args if isinstance(arg, Var) and is_memory(arg)]
    return []


def written_inputs(block: Block, inputs: Iterable[Var]) -> set[Var]:
    """Changing a list leaves the arrays in it as they are."""
    stores = [s for s in statements(block) if not all(isinstance(var.type, List) for var in writes(s))]
    return Aliases(block).changed_by(stores) & set(inputs)


def may_share(block: Block, arrays: set[Var]) -> set[Var]:
    aliases = Aliases(block)
    return arrays.union(*map(aliases.ever_with, arrays))


def changes_after(block: Block, copy: Var, source: Var) -> bool:
    """Whether anyone could tell that `copy` was copied from `source`, and is no view of it."""
    aliases, ordered = Aliases(block), list(statements(block))
    family = {copy, *aliases.ever_with(copy)}
    uses = [at for at, stmt in enumerate(ordered) if family & {*subexpressions(stmt)}]
    made = [at for at, stmt in enumerate(ordered) if isinstance(stmt, Assign) and stmt.target == copy]
    if not uses or not made:
        return False
    kept = any(isinstance(stmt, Assign) and isinstance(stmt.value, Var) for stmt in map(ordered.__getitem__, uses))
    if kept or isinstance(ordered[uses[-1]], Return | Append) or copy in aliases.changed_by(block):
        return True
    return source in aliases.changed_by(ordered[made[0] : uses[-1]])


def fails_after_writing(block: Block, arrays: set[Var]) -> bool:
    """Whether the program may give up once it has changed one of these."""
    aliases, written = Aliases(block), False
    for stmt in statements(block):
        if isinstance(stmt, For | While):
            written |= bool(aliases.changed_by(stmt.body) & arrays)
        if written and may_fail(stmt):
            return True
        written |= bool(writes(stmt) and aliases.changed_by([stmt]) & arrays)
    return False
