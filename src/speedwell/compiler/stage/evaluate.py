"""Stages expressions. Each operator and call is handed to the op table."""

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Const, Expr
from speedwell.compiler.ir.types import BOOL
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch
from speedwell.compiler.stage.frames import Frame, assign, look_up
from speedwell.compiler.stage.loops import each, items_of
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import (
    NONE,
    PY_BOOL,
    Dictionary,
    Number,
    Outside,
    Poison,
    Slice,
    Static,
    Stream,
    Tuple,
    Value,
    as_number,
    number,
)  # fmt: skip
from speedwell.runtime.guards.stamps import names_bound

NEW_LIST, FORMAT, JOIN_TEXT = "a list display", "a field of an f-string", "an f-string"

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.MatMult: "matmul", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip

_FOLDS_A_SEQUENCE = (Static(sum), Static(min), Static(max))


@dataclass(frozen=True, eq=False)
class Closure(Value):
    """A function or lambda that the region itself defines."""

    node: ast.FunctionDef | ast.Lambda
    frame: Frame
    defaults: tuple[Value, ...]
    keyword_defaults: dict[str, Value]

    def describe(self) -> str:
        return "a function"


def operator_of(node: ast.AST, in_place: bool = False) -> Any:
    return getattr(operator, f"__{'i' * in_place}{OPERATORS[type(node)]}__")


def locate(s: Builder, frame: Frame, node: ast.AST) -> None:
    s.site = (id(node), frame.caller)
    if frame.path and hasattr(node, "lineno"):
        s.path, s.line = frame.path, node.lineno
        blame(s, frame, node)


def blame(s: Builder, frame: Frame, node: ast.AST) -> None:
    """Makes it the construct that a refusal quotes, once its parts have been evaluated."""
    if frame.path and isinstance(node, ast.stmt | ast.expr) and hasattr(node, "col_offset"):
        s.node = node


def truth(s: Builder, value: Value) -> Expr:
    found = as_number(apply(s, bool, value))
    assert found
    return found.expr


def boolean(condition: Expr) -> Value:
    return Static(condition.value) if isinstance(condition, Const) else number(condition, PY_BOOL)


def condition(s: Builder, frame: Frame, node: ast.expr) -> Expr:
    """Only the truth of an expression, which spares joining operands of different types."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return make.negate(condition(s, frame, operand))
        case ast.BoolOp(op, [first, *others]):
            rest = others[0] if len(others) == 1 else ast.BoolOp(op, others)
            arms = [lambda: boolean(condition(s, frame, rest)), lambda: Static(isinstance(op, ast.Or))]
            test = condition(s, frame, first)
            locate(s, frame, others[0])
            return truth(s, branch(s, test, *(arms if isinstance(op, ast.And) else arms[::-1])))
    return _decision(s, frame, evaluate(s, frame, node))


def _decision(s: Builder, frame: Frame, value: Value) -> Expr:
    test = truth(s, value)
    if s.loops and frame.path:
        s.decisions.append(test)
    return test


def make_closure(s: Builder, frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Closure:
    frame.captured = True
    defaults = tuple(evaluate(s, frame, default).kept(s) for default in node.args.defaults)
    named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return Closure(node, frame, defaults, {arg.arg: evaluate(s, frame, d).kept(s) for arg, d in named if d})


def evaluate(s: Builder, frame: Frame, node: ast.expr) -> Value:
    def operate(key: Any, *operands: ast.expr | Value) -> Value:
        values = [part if isinstance(part, Value) else evaluate(s, frame, part) for part in operands]
        locate(s, frame, node)
        return apply(s, key, *values)

    locate(s, frame, node)
    match node:
        case ast.Constant(literal):
            return Static(literal)
        case ast.Name(name):
            value = look_up(s, frame, frame.mangled(name))
            return as_jitted(value) if frame.jitted else value
        case ast.NamedExpr(ast.Name(name), source):
            value = evaluate(s, frame, source).kept(s)
            assign(s, frame, name, value)
            return value
        case ast.BinOp(left, op, right):
            return operate(operator_of(op), left, right)
        case ast.UnaryOp(ast.Not()):
            return boolean(condition(s, frame, node))
        case ast.UnaryOp(op, operand):
            return operate(operator_of(op), operand)
        case ast.BoolOp(op, operands):
            return _short_circuit(s, frame, isinstance(op, ast.And), operands)
        case ast.Compare(left):
            return _compare(s, frame, node, evaluate(s, frame, left))
        case ast.IfExp(test, body, orelse):
            chosen = condition(s, frame, test)
            locate(s, frame, node)
            return branch(s, chosen, lambda: evaluate(s, frame, body), lambda: evaluate(s, frame, orelse))
        case ast.Attribute(owner, name):
            return operate(getattr, owner, Static(frame.mangled(name)))
        case ast.Subscript(container, key):
            return operate(operator.getitem, container, key)
        case ast.Slice(lower, upper, step):
            return Slice(*(evaluate(s, frame, part) if part else NONE for part in (lower, upper, step)))
        case ast.Tuple(items):
            return Tuple(tuple(item.kept(s) for item in _spread(s, frame, items)))
        case ast.List(items):
            return operate(NEW_LIST, Tuple(tuple(item.kept(s) for item in _spread(s, frame, items))))
        case ast.Set(items):
            return operate(set, Tuple(tuple(item.kept(s) for item in _spread(s, frame, items))))
        case ast.SetComp() | ast.DictComp():
            return operate(set if isinstance(node, ast.SetComp) else dict, _generator(s, frame, node))
        case ast.Dict(keys, values):
            pairs: list[Value] = []
            for name_of_entry, entry in zip(keys, values, strict=True):
                if name_of_entry:
                    pairs.append(evaluate(s, frame, ast.Tuple([name_of_entry, entry])))
                else:
                    pairs += items_of(s, operate(operator.call, operate(getattr, entry, Static("items"))))
            return operate(dict, Tuple(tuple(pairs)))
        case ast.Lambda():
            return make_closure(s, frame, node)
        case ast.GeneratorExp():
            return _generator(s, frame, node)
        case ast.ListComp():
            return operate(list, _generator(s, frame, node))
        case ast.JoinedStr(parts):
            return operate(JOIN_TEXT, *parts)
        case ast.FormattedValue(shown, conversion, spec):
            return operate(FORMAT, shown, Static(conversion), spec or Static(""))
        case ast.Yield(item) if frame.yields:
            frame.yields(evaluate(s, frame, item) if item else NONE)
            return NONE
        case ast.YieldFrom(source) if frame.yields:
            iterable = evaluate(s, frame, source)
            locate(s, frame, node)
            each(s, iterable, frame.yields)
            return Poison("it uses the value of `yield from`")
        case ast.Call():
            return _call(s, frame, node)
    s.refuse("this kind of expression has no compiled form")


def as_jitted(value: Value) -> Value:
    """In `@njit` code a number has one type, and leaves as a Python number."""
    if isinstance(value, Number):
        scalar = value.expr.scalar
        return number(value.expr, replace(PY_BOOL, scalar=scalar, weak=scalar == BOOL or scalar.dtype.char in "lqdD"))
    return value


def _spread(s: Builder, frame: Frame, nodes: Sequence[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        starred = isinstance(node, ast.Starred)
        value = evaluate(s, frame, node.value if isinstance(node, ast.Starred) else node)
        values += items_of(s, value) if starred else [value]
    return values


def _call(s: Builder, frame: Frame, node: ast.Call) -> Value:
    callee = evaluate(s, frame, node.func)
    match node.args:
        case [ast.ListComp() as source] if callee in _FOLDS_A_SEQUENCE and not node.keywords:
            args: list[Value] = [_generator(s, frame, source)]
        case _:
            args = _spread(s, frame, node.args)
    keywords: dict[str, Value] = {}
    for keyword in node.keywords:
        value = evaluate(s, frame, keyword.value)
        if keyword.arg:
            more = {keyword.arg: value}
        elif isinstance(entries := value.ready(s), Dictionary):
            more = dict(zip(entries.keys, entries.values, strict=True))
        elif isinstance(entries, Outside) and entries.cls is dict:
            names = items_of(s, entries)
            more = {s.static(name, "a keyword"): apply(s, operator.getitem, entries, name) for name in names}
        else:
            s.refuse(f"`**` is used on {value.describe()}")
        if more.keys() & keywords.keys():
            s.give_up("a keyword is given twice")
        keywords |= more
    locate(s, frame, node)
    return apply(s, operator.call, callee, *args, **keywords)


def _short_circuit(s: Builder, frame: Frame, is_and: bool, operands: list[ast.expr]) -> Value:
    first = evaluate(s, frame, operands[0])
    if len(operands) == 1:
        return first
    arms = [lambda: _short_circuit(s, frame, is_and, operands[1:]), lambda: first]
    return branch(s, _decision(s, frame, first), *(arms if is_and else arms[::-1]))


def _compare(s: Builder, frame: Frame, node: ast.Compare, left: Value, at: int = 0) -> Value:
    ops, right = node.ops[at:], evaluate(s, frame, node.comparators[at])
    blame(s, frame, node)
    match ops[0]:
        case ast.Is() | ast.IsNot():
            result = apply(s, operator.is_, left, right)
        case ast.In() | ast.NotIn():
            result = apply(s, operator.contains, right, left)
        case _:
            result = apply(s, operator_of(ops[0]), left, right)
    if isinstance(ops[0], ast.IsNot | ast.NotIn):
        result = boolean(make.negate(truth(s, result)))
    if len(ops) == 1:
        return result
    return branch(s, truth(s, result), lambda: _compare(s, frame, node, right, at + 1), lambda: result)


def unpack(s: Builder, frame: Frame, target: ast.expr, value: Value) -> None:
    """Assigns to any target."""
    match target:
        case ast.Name(name):
            assign(s, frame, frame.mangled(name), value)
        case ast.Attribute(owner, name):
            holder = evaluate(s, frame, owner)
            blame(s, frame, target)
            apply(s, setattr, holder, Static(frame.mangled(name)), value.kept(s))
        case ast.Subscript(container, key):
            place = evaluate(s, frame, container), evaluate(s, frame, key)
            blame(s, frame, target)
            apply(s, operator.setitem, *place, value)
        case ast.Tuple(targets) | ast.List(targets):
            for inner, item in zip(targets, _share_out(s, targets, value), strict=True):
                unpack(s, frame, inner.value if isinstance(inner, ast.Starred) else inner, item)


def _share_out(s: Builder, targets: list[ast.expr], value: Value) -> list[Value]:
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    items = items_of(s, value, expected=len(targets) if star is None else None)
    if star is not None and len(items) >= len(targets) - 1:
        end = len(items) - (len(targets) - star - 1)
        items[star:end] = [apply(s, NEW_LIST, Tuple(tuple(items[star:end])))]
    if len(items) != len(targets):
        s.give_up("the wrong number of values is unpacked")
    return items


def _generator(s: Builder, outer: Frame, node: ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp) -> Stream:
    outer.captured |= isinstance(node, ast.GeneratorExp)
    names = frozenset(names_bound([clause.target for clause in node.generators]))
    first = evaluate(s, outer, node.generators[0].iter).kept(s)

    def run(consume: Callable[[Value], None]) -> None:
        frame = replace(outer, identity=next(s.identities), local_names=names, parent=outer)

        def clauses(at: int) -> None:
            if at == len(node.generators):
                made = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
                return consume(evaluate(s, frame, made))
            clause = node.generators[at]

            def filtered(tests: list[ast.expr]) -> None:
                if not tests:
                    return clauses(at + 1)
                passed = condition(s, frame, tests[0])
                s.site = s.innermost_filter = (id(tests[0]), "filter", frame.caller)
                branch(s, passed, lambda: filtered(tests[1:]), lambda: None)
                return None

            def trip(item: Value) -> None:
                unpack(s, frame, clause.target, item)
                filtered(clause.ifs)

            iterable = evaluate(s, frame, clause.iter) if at else first
            locate(s, frame, clause)
            blame(s, frame, clause.iter)
            return each(s, iterable, trip, unroll_up_to=8)

        clauses(0)
        for name in names:
            s.state.pop((frame.identity, name), None)

    return one_shot(s, run)


def one_shot(s: Builder, run: Callable[[Callable[[Value], None]], None]) -> Stream:
    """A generator, which a second loop would find empty."""
    use = single_use(s)

    def once(consume: Callable[[Value], None]) -> None:
        use()
        run(consume)

    return Stream(once)


def single_use(s: Builder) -> Callable[[], None]:
    """Gives what an iterator calls when a loop over it starts."""
    slot, depth = ("iterator", next(s.identities)), len(s.loops)

    def use() -> None:
        if slot in s.state or len(s.loops) > depth:
            s.refuse("an iterator is used by more than one loop")
        s.state[slot] = NONE

    return use


def lifted(s: Builder, value: Any) -> Value:
    """The value for a Python object that staging has computed."""
    if type(value) in (tuple, list):
        items = Tuple(tuple(lifted(s, item) for item in value))
        return apply(s, NEW_LIST, items) if isinstance(value, list) else items
    if isinstance(value, slice):
        return Slice(Static(value.start), Static(value.stop), Static(value.step))
    return Static(value)
