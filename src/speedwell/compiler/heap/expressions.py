"""Rewrites the user's expressions in the kernel's language: names are resolved, and closures become functions."""

import ast
import dis
import enum
import itertools
import os
import types
from collections.abc import Callable, Sequence
from typing import Any

from speedwell.compiler.heap.draft import Known, Unsupported
from speedwell.compiler.heap.members import OF_CLASS, definer_of, is_users_class, is_users_function, path_of_class
from speedwell.compiler.heap.scopes import Scope, outside_name
from speedwell.runtime.guards.stamps import names_bound
from speedwell.runtime.heap.links import is_closure
from speedwell.runtime.native.expressions import SHARED, is_literal

_FOLDED = ast.Set | ast.Constant | ast.Tuple | ast.UnaryOp | ast.BinOp | ast.Subscript
_CONVERSIONS = {ord("s"): "builtin_str", ord("r"): "builtin_repr"}


def tuple_of(*items: ast.expr) -> ast.Tuple:
    return ast.Tuple(list(items))


def folded_members(node: ast.Set) -> list[ast.expr]:
    """One tuple of them if Python's compiler makes a constant of the display, and else nothing."""
    if not all(isinstance(part, _FOLDED) for part in ast.walk(node) if isinstance(part, ast.expr)):
        return []
    code = compile(f"_ in {ast.unparse(node)}", "", "eval")
    found: list[Any] = [tuple(sorted(each, key=repr)) for each in code.co_consts if type(each) is frozenset]
    trees: list[Any] = [ast.parse(ast.unparse(ast.Constant(each)), mode="eval") for each in found]
    parts = [tree.body for tree in trees]
    if any(step.opname == "BUILD_SET" for step in dis.get_instructions(code)):
        return []
    if not all(map(is_literal, parts)):
        raise Unsupported("a set of such constants is not supported", node)
    return parts


class Expressions:
    """Each method gives a new tree, and leaves the user's alone."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.frame, self.draft, self.call = scope, scope.frame, scope.frame.draft, scope.frame.call

    def lowered_call(self, node: ast.Call) -> ast.expr:
        raise NotImplementedError

    def closure(self, node: ast.Lambda | ast.FunctionDef | ast.GeneratorExp) -> ast.expr:
        raise NotImplementedError

    def lower(self, node: ast.expr) -> ast.expr:
        return self.as_value(self.resolve(node))

    def as_value(self, found: ast.expr | Known) -> ast.expr:
        if not isinstance(found, Known):
            return found
        if found.thing is NotImplemented:
            return self.frame.mention("NotImplemented")
        self.draft.only_tested.discard(found.path)
        return self.draft.variable(found.path)

    def each(self, nodes: Sequence[ast.expr]) -> list[ast.expr]:
        return list(map(self.lower, nodes))

    def resolve(self, node: ast.expr, is_store: bool = False) -> ast.expr | Known:
        try:
            if isinstance(node, ast.Name):
                return self.scope.resolve(node.id, is_store)
            if isinstance(node, ast.Attribute):
                return self.attribute(self.resolve(node.value), self.frame.mangled(node.attr), is_store)
            return self.other(node)
        except Unsupported as problem:
            problem.node = problem.node or node
            raise

    def attribute(self, owner: ast.expr | Known, name: str, is_store: bool = False) -> ast.expr | Known:
        if isinstance(owner, Known) and isinstance(owner.thing, types.ModuleType):
            if name not in vars(owner.thing) and not is_store:
                raise Unsupported(f"`{owner.thing.__name__}.{name}` is computed when it is read")
            return outside_name(self.frame, self.draft.home(vars(owner.thing)) + name, is_store)
        if isinstance(owner, Known) and isinstance(owner.thing, type) and name != "__name__":
            return self.class_attribute(owner, name, is_store)
        if isinstance(owner, Known) and type(owner.thing).__name__ == "ufunc" and not is_store:
            return outside_name(self.frame, f"{owner.path}.{name}", False)
        if name == "__class__" and not is_store:
            return self.call("builtin_type", self.as_value(owner))
        if name == "__dict__" or (name.startswith("__") and not name.endswith("__")):
            raise Unsupported(f"`{name}` is not supported")
        self.draft.attributes.add(name)
        match owner:
            case ast.Call(ast.Name("builtin_type"), [thing]) if not name.startswith("__"):
                self.draft.attributes.add(OF_CLASS + name)
                return ast.Attribute(thing, OF_CLASS + name)
        if is_store and getattr(owner, "id", None) != self.frame.first_parameter:
            self.draft.stored.add(name)
        return ast.Attribute(self.as_value(owner), name)

    def class_attribute(self, owner: Known, name: str, is_store: bool) -> ast.expr | Known:
        cls, definer = owner.thing, definer_of(owner.thing, name)
        if not is_users_class(cls):
            if is_store:
                raise Unsupported("a library's class is changed")
            return outside_name(self.frame, f"{owner.path}.{name}", False)
        self.draft.attributes.add(name)
        if isinstance(cls, enum.EnumType) and name in cls.__members__ and not is_store:
            return self.draft.variable(f"{owner.path}.{name}")
        if definer is None or not is_users_class(definer) or (is_store and definer is not cls):
            raise Unsupported(f"`{cls.__name__}` has no `{name}` of its own")
        member = vars(definer)[name]
        function = member.__func__ if type(member) in (staticmethod, classmethod) else member
        if is_users_function(function) and not is_closure(function) and not is_store:
            return Known(f"{owner.path}.{name}", getattr(cls, name))
        if hasattr(type(member), "__get__") and (is_store or not callable(member) or type(member) is classmethod):
            raise Unsupported(f"`{cls.__name__}.{name}` is no plain value")
        path = f"{path_of_class(self.draft, definer)}.{name}"
        return (
            outside_name(self.frame, path, is_store)
            if is_store or is_users_class(member)
            else self.draft.variable(path)
        )

    def other(self, node: ast.expr) -> ast.expr:
        lower = self.lower
        match node:
            case ast.Constant(value):
                return ast.Constant(value)
            case ast.BinOp(left, operator, right):
                return ast.BinOp(lower(left), operator, lower(right))
            case ast.UnaryOp(operator, operand):
                return ast.UnaryOp(operator, lower(operand))
            case ast.BoolOp(operator, values):
                return ast.BoolOp(operator, self.each(values))
            case ast.Compare(left, [ast.In() | ast.NotIn() as test], [ast.Set() as right]) if folded_members(right):
                return ast.Compare(lower(left), [test], [self.call("constant_set", *folded_members(right))])
            case ast.Compare(left, [ast.In() | ast.NotIn() as test], [right]):
                item, owner = lower(left), self.only_read(right)
                if isinstance(owner, ast.Tuple) and not isinstance(right, ast.Tuple | ast.List):
                    raise Unsupported("`in` with an enumeration differs between releases of Python")
                return ast.Compare(item, [test], [owner])
            case ast.Compare(left, tests, others):
                return ast.Compare(lower(left), tests, self.each(others))
            case ast.IfExp(test, then, otherwise):
                return ast.IfExp(lower(test), lower(then), lower(otherwise))
            case ast.Subscript(owner, key):
                return ast.Subscript(lower(owner), lower(key))
            case ast.Slice(start, stop, step):
                return ast.Slice(*(part and lower(part) for part in (start, stop, step)))
            case ast.Starred(inner):
                return ast.Starred(lower(inner))
            case ast.Tuple(items):
                return ast.Tuple(self.each(items))
            case ast.List(items):
                return ast.List(self.each(items))
            case ast.Set():
                return self.set_display(node)
            case ast.SetComp(item, clauses):
                members = self.generator(ast.GeneratorExp(item, clauses))
                return self.call("fold", self.frame.mention("with_member"), self.call("new_set"), members)
            case ast.Dict(keys, values):
                return ast.Dict([key and lower(key) for key in keys], self.each(values))
            case ast.NamedExpr(target, value):
                return self.named(self.target(target), lower(value))
            case ast.JoinedStr(parts):
                pieces = list(map(self.piece_of_text, parts))
                return pieces[0] if len(pieces) == 1 else self.call("text_join", ast.Constant(""), tuple_of(*pieces))
            case ast.ListComp(item, clauses):
                return ast.ListComp(*self.comprehension(clauses, lambda inner: [inner.lower(item)]))
            case ast.DictComp(key, item, clauses):
                return ast.DictComp(*self.comprehension(clauses, lambda inner: inner.each([key, item])))
            case ast.Lambda() | ast.GeneratorExp():
                return self.closure(node)
            case ast.Call():
                return self.lowered_call(node)
        raise Unsupported(f"`{type(node).__name__.lower().removesuffix('from')}` is not supported as a value", node)

    def only_read(self, node: ast.expr) -> ast.expr:
        """For what is only looped over or searched. A list of constants need not be made each time."""
        if isinstance(node, ast.List):
            node = ast.copy_location(ast.Tuple(node.elts), node) if all(map(is_literal, node.elts)) else node
        if isinstance(node, ast.Set) and (constants := folded_members(node)):
            return self.call("constant_set", *constants, ast.Constant(os.path.basename(self.frame.path)))
        found = self.resolve(node)
        if isinstance(found, Known) and isinstance(found.thing, enum.EnumType):
            members: Any = found.thing
            return tuple_of(*(self.draft.variable(f"{found.path}.{member.name}") for member in members))
        return self.as_value(found)

    def set_display(self, node: ast.Set) -> ast.expr:
        """Python copies three or more constants from a frozenset, which gives another order than adding them."""
        made = self.call("new_set")
        if len(node.elts) > 2 and folded_members(node):
            return self.call("with_members", made, self.only_read(node))
        for is_starred, run in itertools.groupby(node.elts, lambda item: isinstance(item, ast.Starred)):
            parts: list[Any] = self.each(list(run))
            for items in [part.value for part in parts] if is_starred else [tuple_of(*parts)]:
                made = self.call("with_members", made, items)
        return made

    def named(self, target: ast.expr, value: ast.expr) -> ast.expr:
        match target:
            case ast.Name():
                return ast.NamedExpr(target, value)
            case ast.Attribute(ast.Name(owner), name) if owner == SHARED:
                return self.call("into_box", ast.Name(name), value)
        raise Unsupported("`:=` assigns a global that a function uses")

    def target(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Tuple(items) | ast.List(items):
                return ast.Tuple(list(map(self.target, items)))
            case ast.Starred(inner):
                return ast.Starred(self.target(inner))
        found = self.resolve(node, is_store=True)
        assert not isinstance(found, Known)
        return found

    def piece_of_text(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.FormattedValue):
            return self.lower(node)
        if node.conversion == ord("a"):
            raise Unsupported("`!a` is not supported")
        value = self.lower(node.value)
        value = self.call(_CONVERSIONS[node.conversion], value) if node.conversion in _CONVERSIONS else value
        return self.call("builtin_format", value, *self.each([node.format_spec] if node.format_spec else []))

    def comprehension(
        self, clauses: Sequence[ast.comprehension], items: Callable[["Expressions"], list[ast.expr]]
    ) -> list[Any]:
        """The items and then the clauses. Its variables get names of their own in the function around it."""
        if any(clause.is_async for clause in clauses):
            raise Unsupported("`async for` is not supported")
        scope = Scope(self.frame, self.scope, is_comprehension=True)
        variables = scope.declare(clauses[0], sorted(names_bound([clause.target for clause in clauses])))
        inner = type(self)(scope)
        lowered = [
            ast.comprehension(ast.Name(each.name), tuple_of(self.call("new_box")), [], 0)
            for each in variables
            if each.is_boxed
        ]
        for clause in clauses:
            source = (self if clause is clauses[0] else inner).only_read(clause.iter)
            lowered.append(ast.comprehension(inner.target(clause.target), source, inner.each(clause.ifs), 0))
        return [*items(inner), lowered]

    def generator(self, node: ast.GeneratorExp) -> ast.GeneratorExp:
        """For `fold`."""
        return ast.GeneratorExp(*self.comprehension(node.generators, lambda inner: [inner.lower(node.elt)]))
