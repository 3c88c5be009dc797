"""Translates expressions, and the targets that values are assigned to."""

import ast
import builtins
import itertools
from collections.abc import Callable, Sequence
from typing import Any, get_origin

from .assembler import Unit, machine_int
from .calls import joined_parts, parts_in
from .language import ABSENT, Items, Slots, Value
from .layouts import Operand, is_pointer, struct_layout, words_of
from .operations import Operator

OUTSIDE = "outside"
"""Its attributes are the kernel's `variables`: the program's globals, and its classes' own data."""
SHARED = "shared"
"""Its attributes are the contents of the boxes that the variables of those names hold."""
Place = tuple[Callable[[], Operand], Callable[[Operand], object]]
"""How to read a target, and how to assign it."""


class Evaluator(Operator):
    def __init__(self, unit: Unit, role: str) -> None:
        super().__init__(unit, role)
        self.variables: dict[str, Operand] = {}

    def each_of(self, clauses: Sequence[ast.comprehension], body: Callable[[], object]) -> None:
        raise NotImplementedError

    def special(self, name: str, arguments: list[Any]) -> Operand:
        raise NotImplementedError

    def meaning(self, node: ast.expr) -> Any:
        """What a name stands for if it is no variable, and else None."""
        if not isinstance(node, ast.Name) or node.id in self.variables:
            return None
        return self.beyond_variables(node.id)

    def beyond_variables(self, name: str) -> Any:
        scopes = [vars(self.unit.spec)] * (self.role == "kernel") + [self.namespace, vars(builtins)]
        return next((scope[name] for scope in scopes if name in scope), None)

    def value(self, node: ast.expr) -> Operand:
        found = self.evaluate(node)
        return self.boxed(found) if self.role == "kernel" else found

    def watched(self, node: ast.expr) -> Operand:
        """For an operand that is dispatched on. A variable does not remember what was bet on its value."""
        found = self.value(node)
        return self.at_site(lambda: found) if isinstance(node, ast.Name) else found

    def test(self, node: ast.expr) -> str:
        """Python asks each operand of `and` and `or` only once whether it is true."""
        if isinstance(node, ast.BoolOp):
            operands = [lambda each=each: Operand(bool, (self.test(each),)) for each in node.values]
            return self.chained(operands, isinstance(node.op, ast.Or)).words[0]
        return self.converted(self.evaluate(node), bool).words[0]

    def evaluate(self, node: ast.expr) -> Operand:
        match node:
            case ast.Constant(value):
                return self.constant(value)
            case ast.Name(name) if name not in self.variables:
                assert self.meaning(node) is not None, f"{name} is unknown in {self.title}"
                return self.constant(self.meaning(node))
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                return self.constant(-number)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self.place(node)[0]()
            case ast.NamedExpr(target, value):
                self.assign(target, found := self.value(value))
                return found
            case ast.BinOp(left, operator, right):
                return self.binary(operator, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return self.negated(Operand(bool, (self.test(operand),)))
            case ast.UnaryOp(operator, operand):
                return self.unary(operator, self.value(operand))
            case ast.BoolOp(operator, values):
                return self.chained([lambda each=each: self.value(each) for each in values], type(operator) is ast.Or)
            case ast.Compare(left, operators, others):
                operands = [self.value(left)]

                def link(operator: ast.cmpop, other: ast.expr) -> Operand:
                    operands.append(self.value(other))
                    return self.compared(operator, *operands[-2:])

                return self.chained(
                    [lambda pair=pair: link(*pair) for pair in zip(operators, others, strict=True)], False
                )
            case ast.IfExp(test, then, otherwise):
                self.leave_unless(self.test(test), second := self.label())
                first, self.here = (self.value(then), self.here), second
                return self.merged([first, (self.value(otherwise), self.here)])
            case ast.Tuple(items) if self.role == "kernel" and is_literal(node):
                return self.constant(ast.literal_eval(node))
            case ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
                return joined_parts([self.value(item) for item in items])
            case ast.Tuple(items):
                return self.ask("tuple", self.listed(items))
            case ast.Slice():
                return self.ask("new_slice", *self.bounds(node))
            case ast.Call():
                return self.called_node(node)
        return self.container(node)

    def container(self, node: ast.expr) -> Operand:
        match node:
            case ast.List(items):
                return self.listed(items)
            case ast.Dict(keys, values):
                made = self.ask("new_dict")
                for is_pair, run in itertools.groupby(zip(keys, values, strict=True), lambda part: bool(part[0])):
                    parts = ([self.value(each) for each in part if each] for part in run)
                    for part in list(parts) if is_pair else parts:
                        self.ask("set_item" if is_pair else "merge_into", made, *part)
                return made
            case ast.ListComp(item, clauses):
                made = self.ask("new_list", machine_int(0))
                self.each_of(clauses, lambda: self.ask("append", made, self.value(item)))
                return made
            case ast.DictComp(key_node, item, clauses):
                made = self.ask("new_dict")
                self.each_of(clauses, lambda: self.ask("set_item", made, self.value(key_node), self.value(item)))
                return made
        raise AssertionError(f"{ast.unparse(node)} is not in the language")

    def listed(self, items: Sequence[ast.expr]) -> Operand:
        made = self.ask("new_list", machine_int(len(items)))
        for item in items:
            if isinstance(item, ast.Starred):
                self.ask("extend", made, self.value(item.value))
            else:
                self.ask("append", made, self.value(item))
        return made

    def bounds(self, node: ast.Slice) -> list[Operand]:
        return [self.value(part) if part else self.constant(None) for part in (node.lower, node.upper, node.step)]

    def chained(self, operands: Sequence[Callable[..., Operand]], ends_if_true: bool) -> Operand:
        ends = []
        for operand in operands[:-1]:
            is_true = self.converted(found := operand(), bool).words[0]
            ends.append((found, self.label()))
            (self.leave_if if ends_if_true else self.leave_unless)(is_true, ends[-1][1])
        return self.merged([*ends, (operands[-1](), self.here)])

    def merged(self, ends: Sequence[tuple[Operand, str]]) -> Operand:
        """Each value comes from the end of its block."""
        if len(ends) == 1:
            return ends[0][0]
        kinds = [found.of for found, _ in ends]
        of = kinds[0] if len(set(kinds)) == 1 or Value not in kinds else Value
        result, after = self.variable(of, is_lasting=False), self.label()
        for found, self.here in ends:
            self.write(result, self.converted(found, of))
            self.go_on_at(after)
        return self.read(result)

    def called_node(self, node: ast.Call) -> Operand:
        callee = self.meaning(node.func)
        if getattr(callee, "role", "") == "special":
            return self.special(callee.__name__, node.args)
        if callee in (int, float, bool) or is_pointer(callee):
            return self.converted(self.evaluate(node.args[0]), callee)
        if any(isinstance(each, ast.Starred) for each in node.args):
            assert not node.keywords
            function = self.value(node.func) if callee is None else self.function_value(callee)
            arguments, self.goes_deeper = self.listed(node.args), True
            return self.at_site(lambda: self.ask("call_list", function, arguments))
        if isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", "") not in (OUTSIDE, SHARED):
            name, owner = node.func.attr, self.watched(node.func.value)
            held = self.held_function(owner, name)
            given, named = self.arguments(node)
            return self.at_site(lambda: self.call_method(owner, name, given, named, held))
        function = self.value(node.func) if callee is None else self.constant(None)
        given, named = self.arguments(node)
        if callee is not None:
            return self.at_site(lambda: self.call(self.unit.library.get(callee, callee), given, named))
        return self.at_site(lambda: self.call_value(function, given, named))

    def function_value(self, function: Any) -> Operand:
        return self.ask("new_function", self.adapter(function, False), self.constant(ABSENT), self.constant(None))

    def arguments(self, node: ast.Call) -> tuple[list[Operand], dict[str, Operand]]:
        return list(map(self.value, node.args)), {str(each.arg): self.value(each.value) for each in node.keywords}

    def defined(self, found: Operand, name: str) -> Operand:
        if self.role == "kernel":
            with self.when(self.has_tag(found, [ABSENT.tag]), is_rare=True):
                self.fail(f"`{name}` has no value yet")
        return found

    def place(self, node: ast.expr) -> Place:
        """Evaluates the target's operands, once."""
        match node:
            case ast.Name(name):
                return lambda: self.defined(self.read(self.variables[name]), name), lambda new: self.bind(name, new)
            case ast.Attribute(ast.Name(owner_name), name) if owner_name == OUTSIDE:
                slot = self.offset("@statics", list(self.unit.spec.variables).index(name), 16)
                return (
                    lambda: self.at_site(lambda: self.defined(self.load(Value, slot), name)),
                    lambda new: self.store(Value, slot, self.boxed(new)),
                )
            case ast.Attribute(ast.Name(owner_name), name) if owner_name == SHARED and self.role == "kernel":
                box = self.read(self.variables[name])
                return lambda: self.at_site(lambda: self.ask("from_box", box)), lambda new: self.ask(
                    "into_box", box, new
                )
            case ast.Attribute(inner, name):
                return self.attribute_place(
                    self.evaluate(inner) if isinstance(inner, ast.Call) else self.watched(inner), name
                )
            case ast.Subscript(inner, ast.Slice() as cut):
                operands = [self.value(inner), *self.bounds(cut)]
                return (
                    lambda: self.at_site(lambda: self.ask("get_slice", *operands)),
                    lambda new: self.at_site(lambda: self.ask("set_slice", *operands, new)),
                )
            case ast.Subscript(inner, key):
                return self.item_place(self.value(inner), self.value(key))
        raise AssertionError(f"{ast.unparse(node)} is no target")

    def attribute_place(self, owner: Operand, name: str) -> Place:
        if owner.of is Value:
            return (
                lambda: self.at_site(lambda: self.get_attribute(owner, name)),
                lambda new: self.set_attribute(owner, name, self.boxed(new)),
            )
        assert name in struct_layout(owner.of)[0], f"{owner.of} has no {name}, in {self.title}"
        of, address, kind = self.field(owner, name)
        return lambda: self.load(of, address, kind), lambda new: self.store(of, address, self.converted(new, of), kind)

    def item_place(self, owner: Operand, key: Operand) -> Place:
        if get_origin(owner.of) is not Items:
            return (
                lambda: self.at_site(lambda: self.ask("get_item", owner, key)),
                lambda new: self.at_site(lambda: self.ask("set_item", owner, key, new)),
            )
        index = self.converted(key, int)

        def store(new: Operand) -> None:
            of, address = self.element(owner, index)
            self.store(of, address, self.converted(new, of))
            self.keep_alive(owner, index)

        return lambda: self.load_element(owner, index), store

    def bind(self, name: str, value: Operand) -> None:
        if name not in self.variables:
            self.variables[name] = self.variable(value.of)
        variable = self.variables[name]
        is_exact = variable.of in (value.of, Value) or is_pointer(variable.of) or type(variable.of) is tuple
        assert is_exact or not words_of(value.of)[1:], f"{name} changes its type in {self.title}"
        self.write(variable, self.converted(value, variable.of))

    def assign(self, target: ast.expr, value: Operand) -> None:
        if not isinstance(target, ast.Tuple | ast.List):
            self.place(target)[1](value)
            return
        stars = [at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred)]
        if type(value.of) is tuple and len(value.of) == len(target.elts) and not stars:
            parts = parts_in(value)
        else:
            whole, count = self.at_site(lambda: self.boxed(value)), machine_int(len(target.elts))
            row = (
                self.ask("unpack_around", whole, count, machine_int(*stars))
                if stars
                else self.ask("unpack", whole, count)
            )
            assert row.of == Slots
            items = [self.load_element(row, machine_int(at)) for at in range(len(target.elts))]
            parts = [self.at_site(lambda item=item: item) for item in items]  # type: ignore[misc]
        for each, part in zip(target.elts, parts, strict=True):
            self.assign(each.value if isinstance(each, ast.Starred) else each, part)


def is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return isinstance(node.operand, ast.Constant) and type(node.operand.value) in (int, float)
    return isinstance(node, ast.Constant) or (isinstance(node, ast.Tuple) and all(map(is_literal, node.elts)))
