"""Which names are read later, and which surely have a value, at each statement of a function or module."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_

from speedwell.runtime.guards.stamps import COMPREHENSION_NODES, FUNCTION_NODES, names_bound, walk_scope

Names = frozenset[str]
NO_NAMES: Names = frozenset()
_CONSUMERS = frozenset({"sum", "min", "max", "any", "all", "list", "tuple", "set", "dict", "sorted"})


def names_read(nodes: Iterable[ast.AST | None]) -> Names:
    """The names that this code reads from the scope where it stands, now or when its functions are called."""
    names: set[str] = set()
    for node in nodes:
        match node:
            case None | ast.Name(ctx=ast.Store()):
                pass
            case ast.Name(name):
                names.add(name)
            case ast.AugAssign(ast.Name(name), _, value):
                names |= {name} | names_read([value])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                body = node.body if isinstance(node.body, list) else [node.body]
                outer = declared(body, ast.Global) | declared(body, ast.Nonlocal)
                names |= (names_read(body) - names_bound([node.args, *body])) | outer
                names |= names_read([node.args, getattr(node, "returns", None), *getattr(node, "decorator_list", ())])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = names_bound([clause.target for clause in node.generators])
                names |= (names_read(ast.iter_child_nodes(node)) - own) | names_read([node.generators[0].iter])
            case _:
                names |= names_read(ast.iter_child_nodes(node))
    return frozenset(names)


def declared(body: Sequence[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> Names:
    return frozenset(name for node in walk_scope(body) if isinstance(node, kind) for name in node.names)


def names_captured(nodes: Iterable[ast.AST], skip: Sequence[ast.AST] = ()) -> Names:
    """The names that functions, classes and lazy generators in this code may read at any later time."""
    names: set[str] = set()
    for node in nodes:
        match node:
            case _ if any(node is skipped for skipped in skip):
                pass
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as consumed]) if name in _CONSUMERS:
                names |= names_captured([*ast.iter_child_nodes(consumed), *node.keywords], skip)
            case _ if isinstance(node, (*FUNCTION_NODES, ast.ClassDef, ast.GeneratorExp)):
                names |= names_read([node])
            case _:
                names |= names_captured(ast.iter_child_nodes(node), skip)
    return frozenset(names)


def _surely_bound(node: ast.AST | None) -> Names:
    """What a simple statement or a target always assigns. A `:=` may be skipped, so it does not count."""
    if node is None or (isinstance(node, ast.AnnAssign) and node.value is None):
        return NO_NAMES
    walruses = {part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr)}
    return NO_NAMES if isinstance(node, COMPREHENSION_NODES) else frozenset(names_bound([node]) - walruses)


class NamesAt(Mapping[ast.stmt, Names]):
    """A set of names for each statement, kept as bits: a script can have thousands of both."""

    def __init__(self, numbers: dict[str, int]) -> None:
        self._numbers = numbers
        self.bits: dict[ast.stmt, int] = {}

    def encode(self, names: Iterable[str]) -> int:
        return sum(1 << self._numbers.setdefault(name, len(self._numbers)) for name in set(names))

    def decode(self, bits: int) -> Names:
        return frozenset(name for name, bit in zip(self._numbers, f"{bits:b}"[::-1], strict=False) if bit == "1")

    def __getitem__(self, node: ast.stmt) -> Names:
        return self.decode(self.bits[node])

    def __iter__(self) -> Iterator[ast.stmt]:
        return iter(self.bits)

    def __len__(self) -> int:
        return len(self.bits)


@dataclass(frozen=True)
class _Exits:
    """What is live at each place that control can jump to."""

    broken: int = 0
    continued: int = 0
    raised: int = 0


class Liveness:
    """The names that may be read before they are assigned again, before and after each statement of `body`."""

    def __init__(self, body: Sequence[ast.stmt], at_end: Names = NO_NAMES) -> None:
        numbers: dict[str, int] = {}
        self.before, self.after = NamesAt(numbers), NamesAt(numbers)
        self.at_start = self.before.decode(self._block(body, self.before.encode(at_end), _Exits()))

    def _read(self, *nodes: ast.AST | None) -> int:
        return self.before.encode(names_read(nodes))

    def _without(self, live: int, node: ast.AST | None) -> int:
        return live & ~self.before.encode(_surely_bound(node))

    def _block(self, body: Sequence[ast.stmt], live: int, exits: _Exits) -> int:
        for node in reversed(body):
            self.after.bits[node] = live | exits.raised
            live = self.before.bits[node] = self._statement(node, live, exits) | exits.raised
        return live

    def _statement(self, node: ast.stmt, live: int, exits: _Exits) -> int:
        match node:
            case ast.If(test, body, orelse):
                return self._read(test) | self._block(body, live, exits) | self._block(orelse, live, exits)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node, live, exits)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                swallowed = replace(exits, raised=exits.raised | live)
                return self._read(*items) | self._block(body, live, swallowed)
            case ast.Try() | ast.TryStar():
                cleanup = self._block(node.finalbody, live | exits.broken | exits.continued, exits)
                exits = replace(exits, raised=exits.raised | (cleanup if node.finalbody else 0))
                live = cleanup if node.finalbody else live
                handlers = (self._read(each.type) | self._block(each.body, live, exits) for each in node.handlers)
                handled = reduce(or_, handlers, 0)
                live = self._block(node.orelse, live, exits)
                return self._block(node.body, live, replace(exits, raised=exits.raised | handled))
            case ast.Match(subject, cases):
                heads = self._read(subject, *(part for case in cases for part in (case.pattern, case.guard)))
                return reduce(or_, (self._block(case.body, live, exits) for case in cases), heads | live)
            case ast.Break():
                return exits.broken
            case ast.Continue():
                return exits.continued
            case ast.Return() | ast.Raise():
                return self._read(node)
        return self._without(live, node) | self._read(node)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, live: int, exits: _Exits) -> int:
        head, target = (node.test, None) if isinstance(node, ast.While) else (node.iter, node.target)
        top = self._block(node.orelse, live, exits) | self._read(target or head)
        while True:
            trip = self._without(self._block(node.body, top, replace(exits, broken=live, continued=top)), target)
            if not trip & ~top:
                return top | self._read(head)
            top |= trip


def surely_assigned(body: Sequence[ast.stmt], known: Names) -> NamesAt:
    """The names that have a value on every way to each statement, given those that have one at the start."""
    deleted = {node.id for node in walk_scope(body) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del)}
    deleted |= {node.name for node in walk_scope(body) if isinstance(node, ast.ExceptHandler) and node.name}
    found = NamesAt({})
    never_deleted = ~found.encode(deleted)

    def bound(node: ast.AST | None) -> int:
        return found.encode(_surely_bound(node))

    def block(statements: Sequence[ast.stmt], names: int) -> int:
        for node in statements:
            found.bits[node] = names & never_deleted
            names = statement(node, names)
        return names

    def either(names: int, branches: Sequence[Sequence[ast.stmt]]) -> int:
        ends = [(block(branch, names), branch) for branch in branches]
        jumps = ast.Return | ast.Raise | ast.Break | ast.Continue
        reached = [end for end, branch in ends if not (branch and isinstance(branch[-1], jumps))]
        return reduce(and_, reached) if reached else names

    def statement(node: ast.stmt, names: int) -> int:
        match node:
            case ast.If():
                return either(names, [node.body, node.orelse])
            case ast.For() | ast.AsyncFor() | ast.While():
                block(node.body, names | bound(getattr(node, "target", None)))
                block(node.orelse, names)
                return names
            case ast.With(items) | ast.AsyncWith(items):
                names = reduce(or_, (bound(item.optional_vars) for item in items), names)
                end = block(node.body, names)
                swallows = any(word in ast.unparse(item).lower() for item in items for word in ("suppress", "raises"))
                return names if swallows else end
            case ast.Try() | ast.TryStar():
                end = either(names, [node.body + node.orelse, *(handler.body for handler in node.handlers)])
                return end | block(node.finalbody, names)
            case ast.Match():
                return either(names, [[], *(case.body for case in node.cases)])
        return names | bound(node)

    block(body, found.encode(known))
    return found
