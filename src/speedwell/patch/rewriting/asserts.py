"""Writes the checks of a rewrite as a few `assert`s."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, takewhile

from speedwell.patch.layout import laid_out
from speedwell.patch.rewriting.checks import Checks
from speedwell.patch.rewriting.names import Renamer, assigned_in, identifiers

_SIZE = r"(len\(\w+\)|\w+\.shape\[\d+\])"


def with_asserts(body: list[ast.stmt], checks: Checks) -> Iterator[ast.stmt]:
    """A check with no message is on the inputs. Those further on keep theirs."""
    is_prologue = True
    for node in [*body, None]:
        call = node.value if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
        if call and checks.take(call):
            continue
        yield from ast.parse("\n".join(f"assert {condition}" for condition in checks.flush())).body
        if call and (function := ast.unparse(call.func)) in ("assume", *["require"] * is_prologue):
            yield from map(ast.Assert, call.args if function == "assume" else call.args[:1])
        elif node:
            is_prologue &= _is_alias(node)
            yield node


def chained(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Among neighbouring checks, `a.shape[0] == b.shape[0]` and the like become `len(a) == len(b) == len(c)`."""
    for is_check, nodes in groupby(body, lambda node: isinstance(node, ast.Assert)):
        if not is_check:
            yield from nodes
            continue
        chains: list[list[str]] = []
        for node in nodes:
            test = re.sub(r"(?<![\w.])(\w+)\.shape\[0\]", r"len(\1)", ast.unparse(node).removeprefix("assert "))
            terms = test.split(" == ") if re.fullmatch(f"{_SIZE} == {_SIZE}", test) else [test]
            if len(terms) > 1 and (chain := next((each for each in chains if set(terms) & set(each)), None)):
                chain += [term for term in terms if term not in chain]
            else:
                chains.append(terms)
        yield from ast.parse("\n".join(f"assert {' == '.join(chain)}" for chain in chains)).body


def joined_asserts(body: Iterable[ast.stmt], width: int) -> list[ast.stmt]:
    joined: list[ast.stmt] = []
    for node in body:
        last = joined[-1] if joined else None
        if isinstance(last, ast.Assert) and isinstance(node, ast.Assert):
            tests = [part for each in (last.test, node.test) for part in _conjuncts(each)]
            if "\n" not in laid_out(ast.unparse(both := ast.Assert(ast.BoolOp(ast.And(), tests))), width):
                joined[-1] = both
                continue
        joined.append(node)
    return joined


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


class Asserter(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(ast.Name("require"), [condition, reason]):
                if isinstance(reason, ast.Constant):
                    reason.value = re.sub(r"^\S+:\d+: ", "", str(reason.value))
                return ast.copy_location(ast.Assert(condition, reason), node)
        return node


def _is_alias(node: ast.stmt) -> bool:
    """Whether it only gives names to attributes, or to items at fixed places."""
    parts = ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Tuple, ast.expr_context
    if not isinstance(node, ast.Assign) or not all(isinstance(part, parts) for part in ast.walk(node.value)):
        return False
    targets = _parts(node.targets[0])
    return len(targets) == len(_parts(node.value)) and all(isinstance(each, ast.Name) for each in targets)


def _parts(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) and len(node.elts) > 1 else [node]


def without_aliases(body: list[ast.stmt], outputs: Collection[str]) -> list[ast.stmt]:
    """An attribute that the opening lines name only for their checks, or a device, is spelled out instead."""
    opening = list(takewhile(lambda node: isinstance(node, ast.Assert) or _is_alias(node), body[:-1]))
    rest, kept = body[len(opening) :], []
    needed = set(outputs).union(*map(identifiers, rest))
    assigned, spelled = set(assigned_in(rest)), dict[str, str]()
    for node in opening:
        node = Renamer(spelled).visit(node)
        if not isinstance(node, ast.Assign):
            kept.append(node)
            continue
        left: dict[str, str] = {}
        for target, value in zip(_parts(node.targets[0]), _parts(node.value), strict=True):
            name, source = ast.unparse(target), ast.unparse(value)
            is_device = source.endswith(".device") and assigned.isdisjoint({name, *re.findall(r"\w+", source)})
            (spelled if name not in needed or (is_device and name not in outputs) else left)[name] = source
        kept += ast.parse(f"{', '.join(left)} = {', '.join(left.values())}" * bool(left)).body
    return ast.parse("\n".join(ast.unparse(node) for node in [*kept, *map(Renamer(spelled).visit, rest)])).body
