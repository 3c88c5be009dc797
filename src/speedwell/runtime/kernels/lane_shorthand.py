"""Spells out `in_lanes`. What it gives is shorthand still, with the other words around a loop over strips of trips.

A variable that differs among the lanes holds a vector. A branch on one runs each arm that some lane takes, under a
mask, and a loop goes on until its last lane has left it. No statement runs without a lane that would have run it.

    if x > 0.0:             _v1 = lanewise(_v0, operator.gt, x, 0.0)
        x = np.sqrt(x)      _v2 = merged_lanes(_v0, _v1, False)
                            if any_lane(_v2):
                                x = merged_lanes(_v2, lanewise(_v2, np.sqrt, x), x)
"""

import ast
import copy
import itertools
import operator
from dataclasses import dataclass, replace
from typing import Any

from .lane_operations import lanewise, part_in_lanes
from .lane_values import (
    any_lane,
    counting_lanes,
    first_lanes,
    largest_in_lanes,
    load_lanes,
    merged_lanes,
    store_lanes,
    unset_lanes,
)
from .loop_shorthand import added_in_turn, leaves_early, names_needed, names_read, names_stored

__all__ = [
    "any_lane", "counting_lanes", "first_lanes", "lanewise", "largest_in_lanes", "load_lanes", "merged_lanes",
    "operator", "part_in_lanes", "store_lanes", "unset_lanes",
]  # fmt: skip

OPERATOR_FUNCTIONS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
    ast.USub: "neg", ast.Invert: "invert", ast.Not: "not_",
}  # fmt: skip
MAKING_ARRAYS = frozenset({"np.empty", "np.zeros", "np.ones", "np.full", "large_array", "large_full", "reused_array"})

LANE_STRIPS = """\
{start}, {stop} = {limits}
for {strip} in {trips}:
    {first} = {start} + {width} * {strip}
    {mask} = first_lanes({stop} - {first}, {width})
    {counter} = counting_lanes({mask}, {first})"""

COUNTING_BY_HAND = """\
{coming}, {stop} = {limits}
while {coming} {before} {stop}:
    {counter} = {coming}
    {coming} += {step}"""


def in_lanes(trips: range, width: int) -> range:
    """No trip of this loop needs another, and so many run side by side in vector registers. Each keeps its bits."""
    return trips


def spell_out_lanes(definition: ast.FunctionDef) -> ast.FunctionDef:
    numbers = itertools.count()

    class Finder(ast.NodeTransformer):
        def visit_For(self, node: ast.For) -> Any:
            if "in_lanes" not in names_read(node.iter):
                return self.generic_visit(node)
            try:
                return LaneSpeller(next(numbers)).strips(copy.deepcopy(node))
            except NotImplementedError:  # The word is only advice.
                word = words_around(node.iter)["in_lanes"]
                word.func, word.args = ast.Name("range"), words_around(word)["range"].args
                return node

    return ast.parse(ast.unparse(Finder().visit(definition))).body[0]  # type: ignore[return-value]


in_lanes.spell_out = spell_out_lanes  # type: ignore[attr-defined]


@dataclass(frozen=True)
class LaneScope:
    mask: str
    """The variable that tells which lanes run the code in hand."""
    waiting: frozenset[str] = frozenset()
    """The variables that other lanes will read when they go on, so that an assignment must leave those lanes alone."""
    after_break: frozenset[str] = frozenset()
    is_whole_loop: bool = False
    """All the lanes that are still in the loop around are here."""
    may_be_empty: bool = False


def words_around(trips: ast.expr) -> dict[str, ast.Call]:
    """From the outside in, down to the `range`."""
    assert isinstance(trips, ast.Call)
    name = ast.unparse(trips.func)
    return {name: trips} | ({} if name == "range" else words_around(trips.args[0]))


def limits_of(span: ast.Call) -> list[str]:
    return ([*["0"] * (len(span.args) == 1), *map(ast.unparse, span.args), "1"])[:3]


def in_simpler_terms(node: ast.expr) -> ast.expr:
    """With two operands at a time, and with what Numba and LLVM do about constant ones."""
    match node:
        case ast.Compare(left, [first, *rest], [middle, *others]) if rest:
            return ast.IfExp(
                ast.Compare(left, [first], [middle]), ast.Compare(middle, rest, others), ast.Constant(False)
            )
        case ast.BoolOp(op, [first, *rest]):
            later = ast.BoolOp(op, rest) if rest[1:] else rest[0]
            arms = (later, ast.Constant(False)) if isinstance(op, ast.And) else (ast.Constant(True), later)
            return ast.IfExp(first, *arms)
        case ast.Call(ast.Name("min" | "max") as name, [*earlier, last]) if earlier[1:]:
            return ast.Call(name, [ast.Call(name, earlier, []), last], [])
        case ast.Call(ast.Name("sum"), [ast.Tuple(terms)]):
            return added_in_turn(terms)
        case ast.BinOp(left, ast.Pow(), ast.Constant(int(2))):
            return ast.BinOp(left, ast.Mult(), left)
        case ast.BinOp(left, ast.FloorDiv(), ast.Constant(int(divisor))) if divisor.bit_count() == 1:
            return ast.BinOp(left, ast.RShift(), ast.Constant(divisor.bit_length() - 1))
        case ast.BinOp(left, ast.Mod(), ast.Constant(int(divisor))) if divisor.bit_count() == 1:
            return ast.BinOp(left, ast.BitAnd(), ast.Constant(divisor - 1))
    return node


class LaneSpeller:
    def __init__(self, number: int) -> None:
        self.prefix, self.temporaries, self.depth = "_v" + f"{number}_" * bool(number), 0, 0
        self.lines: list[str] = []
        self.varying: set[str] = set()
        self.own_arrays: set[str] = set()
        """Those that each trip makes for itself. They get a last axis for the lanes."""
        self.known: dict[str, tuple[str, set[str]]] = {}
        """For the source of an expression, the variable that has its value, and the names that it reads."""
        self.diverges = False
        """Some lanes may leave the loop in hand before others."""
        self.at_breaks: set[str] = set()
        """The variables that vary where that loop may end."""

    def fresh(self) -> str:
        self.temporaries += 1
        return f"{self.prefix}{self.temporaries}"

    def write(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def bound(self, value: str) -> str:
        self.write(f"{(name := self.fresh())} = {value}")
        return name

    def strips(self, loop: ast.For) -> list[ast.stmt]:
        words, self.counter = words_around(loop.iter), ast.unparse(loop.target)
        start, stop, strip, self.first, mask = (self.fresh() for _ in range(5))
        self.width, limits = ast.literal_eval(words["in_lanes"].args[1]), ", ".join(limits_of(words["range"])[:2])
        words["in_lanes"].func = ast.Name("range")
        words["in_lanes"].args = [ast.Name(f"({stop} - {start} + {self.width - 1}) // {self.width}")]
        for work in words["polled"].keywords if "polled" in words else ():
            work.value = ast.BinOp(ast.Constant(self.width), ast.Mult(), work.value)
        names = {"start": start, "stop": stop, "strip": strip, "first": self.first, "mask": mask}
        known = {"counter": self.counter, "width": self.width, "limits": limits, "trips": ast.unparse(loop.iter)}
        self.lines, self.varying, self.depth = [LANE_STRIPS.format(**names, **known)], {self.counter}, 1
        self.assigned = names_stored(*loop.body)
        for name in sorted(self.assigned & names_read(*loop.body)):
            self.write(f"{name} = unset_lanes()")
        self.block(loop.body, LaneScope(mask), set())
        return ast.parse("\n".join(self.lines)).body

    def block(self, block: list[ast.stmt], scope: LaneScope, later: set[str]) -> None:
        """`later` has the variables that may be read after it."""
        depth, needed = self.depth, [later]
        for node in reversed(block[1:]):
            needed.append(names_needed([node], needed[-1], set(scope.after_break)))
        for node in block:
            self.statement(node, scope, needed.pop())
            if needed and leaves_early([node]) and not scope.is_whole_loop:
                self.write(f"if any_lane({scope.mask}):")
                self.write("    pass")
                self.depth += 1
        self.depth = depth

    def nested(self, heading: str, block: list[ast.stmt], scope: LaneScope, later: set[str]) -> None:
        """A block that may not run. Afterwards a variable is varying if it was so either before or at its end."""
        varying, known = set(self.varying), dict(self.known)
        self.write(heading)
        self.depth += 1
        self.write("pass")
        self.block(block, scope, later)
        self.depth -= 1
        self.varying |= varying
        self.known = {text: found for text, found in known.items() if self.known.get(text) == found}

    def forget(self, *nodes: ast.AST) -> None:
        """The values that these may change. Any array may share its memory with another."""
        inside = [each for node in nodes for each in ast.walk(node)]
        stores = any(isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store) for each in inside)
        changed = names_stored(*nodes)
        self.known = {
            text: found for text, found in self.known.items() if not (found[1] & changed or (stores and "[" in text))
        }

    def statement(self, node: ast.stmt, scope: LaneScope, later: set[str]) -> None:
        match node:
            case ast.AugAssign(target, op, value):
                self.assign([target], [ast.BinOp(ast.parse(ast.unparse(target), mode="eval").body, op, value)], scope)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                self.assign(targets, values, scope)
            case ast.Assign([ast.Tuple(targets)], ast.Attribute(_, "shape") as shape):
                self.assign(targets, [ast.Subscript(shape, ast.Constant(at)) for at in range(len(targets))], scope)
            case ast.Assign([target], value):
                self.assign([target], [value], scope)
            case ast.Expr(ast.Call(ast.Name("require"), [test, reason])) if self.varies(test, scope):
                failing = f"merged_lanes({scope.mask}, merged_lanes({self.mask_of(test, scope)}, False, True), False)"
                self.write(f"require(not any_lane({failing}), {ast.unparse(reason)})")
            case ast.Expr(ast.Call(ast.Name("poll" | "count_work" as name), [work])) if self.varies(work, scope):
                self.write(f"{name}(largest_in_lanes({scope.mask}, {self.value(work, scope)}))")
            case ast.Expr(value):
                self.write(self.value(value, scope))
            case ast.Break() if not scope.is_whole_loop:
                self.diverges = True
                self.write(f"{scope.mask} = merged_lanes({scope.mask}, False, False)")
            case ast.Break() | ast.Raise():
                self.at_breaks |= self.varying
                self.write(ast.unparse(node))
            case ast.If():
                self.branches(node, scope, later)
            case ast.While(test, body):
                head = [] if isinstance(test, ast.Constant) else [ast.If(test, [], [ast.Break()])]
                self.loop("while True:", ast.While(ast.Constant(True), [*head, *body], []), scope, later)
            case ast.For():
                self.counted_loop(node, scope, later)
            case _:
                raise NotImplementedError(f"`{ast.unparse(node)}` cannot run in lanes")

    def assign(self, targets: list[ast.expr], values: list[ast.expr], scope: LaneScope) -> None:
        is_array = list(map(self.is_own_array, values))
        varies = [self.varies(value, scope) and not array for value, array in zip(values, is_array, strict=True)]
        texts = [
            self.array(value) if array else self.value(value, scope)
            for value, array in zip(values, is_array, strict=True)
        ]
        texts = list(map(self.bound, texts)) if texts[1:] and not any(map(self.makes_array, values)) else texts
        for target, text, array, is_varying in zip(targets, texts, is_array, varies, strict=True):
            if isinstance(target, ast.Subscript):
                self.write(f"store_lanes({scope.mask}, {self.element(target, scope)}, {text})")
            elif (name := ast.unparse(target)) in scope.waiting:
                if array:
                    raise NotImplementedError(f"the lanes would need two arrays for `{name}`")
                self.write(f"{name} = merged_lanes({scope.mask}, {text}, {name})")
                self.varying.add(name)
            else:
                self.write(f"{name} = {text}")
                self.varying = self.varying | {name} if is_varying or array else self.varying - {name}
                self.own_arrays |= {name} if array else set()
            self.forget(target)

    def makes_array(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and ast.unparse(node.func) in MAKING_ARRAYS

    def is_own_array(self, node: ast.expr) -> bool:
        return self.makes_array(node) or (isinstance(node, ast.Name) and node.id in self.own_arrays)

    def array(self, node: ast.expr) -> str:
        if isinstance(node := copy.deepcopy(node), ast.Call):
            if any(self.varies(operand, LaneScope("")) for operand in node.args):
                raise NotImplementedError(f"`{ast.unparse(node)}` differs among the lanes")
            shape = node.args[0].elts if isinstance(node.args[0], ast.Tuple) else node.args[:1]
            node.args[0] = ast.Tuple([*shape, ast.Constant(self.width)])
        return ast.unparse(node)

    def branches(self, node: ast.If, scope: LaneScope, later: set[str]) -> None:
        if not self.varies(node.test, scope):
            self.nested(f"if {ast.unparse(node.test)}:", node.body, scope, later)
            self.nested("else:", node.orelse, scope, later)
            return
        taken = self.mask_of(node.test, scope)
        masks = [self.bound(taken), self.bound(f"merged_lanes({taken}, False, {scope.mask})")]
        resumed = [names_needed(node.orelse, later, set(scope.after_break)), later]
        staying = []
        for arm, mask, waiting in zip((node.body, node.orelse), masks, resumed, strict=True):
            leaves = any(isinstance(last, ast.Break) for last in arm[-1:])
            self.diverges |= leaves
            staying += [mask] * (not leaves)
            if steps := arm[: len(arm) - leaves]:
                inner = LaneScope(mask, scope.waiting | waiting, scope.after_break)
                self.nested(f"if any_lane({mask}):", steps, inner, set(scope.after_break) if leaves else later)
        if leaves_early([node]):
            one, other = [*staying, *[f"merged_lanes({taken}, False, False)"] * (not staying), "False"][:2]
            self.write(f"{scope.mask} = merged_lanes({one}, True, {other})")
            if scope.is_whole_loop:
                self.at_breaks |= self.varying
                self.write(f"if not any_lane({scope.mask}): break")

    def counted_loop(self, node: ast.For, scope: LaneScope, later: set[str]) -> None:
        words, counter = words_around(node.iter), ast.unparse(node.target)
        if not self.varies(node.iter, scope):
            self.varying.discard(counter)
            self.loop(f"for {counter} in {ast.unparse(node.iter)}:", node, scope, later)
            return
        *limits, step = limits_of(words["range"])
        known = {"counter": counter, "limits": ", ".join(limits), "step": step, "before": "<" if int(step) > 0 else ">"}
        start, loop = ast.parse(COUNTING_BY_HAND.format(coming=self.fresh(), stop=self.fresh(), **known)).body
        polls = [f"poll({ast.unparse(work.value)})" for work in words.get("polled", words["range"]).keywords]
        assert isinstance(loop, ast.While)
        loop.body += [*node.body, *ast.parse("".join(polls)).body]
        self.block([start, loop], scope, later)

    def loop(self, heading: str, node: ast.For | ast.While, scope: LaneScope, later: set[str]) -> None:
        """It is written again until the variables that vary at its end are taken to vary at its start."""
        inner = LaneScope(self.bound(scope.mask), scope.waiting, frozenset(later), is_whole_loop=True)
        between = later | names_needed([node], later, later)
        self.forget(node)
        count, temporaries, known, varying = len(self.lines), self.temporaries, self.known, None
        outer, self.diverges, self.at_breaks = (self.diverges, self.at_breaks), False, set()
        while varying != self.varying or (self.diverges and not later <= inner.waiting):
            del self.lines[count:]
            inner = replace(inner, waiting=scope.waiting | later) if self.diverges else inner
            varying, self.known, self.temporaries = set(self.varying), dict(known), temporaries
            self.nested(heading, node.body, inner, between)
        self.varying |= self.at_breaks
        self.diverges, self.at_breaks = outer

    def varies(self, node: ast.AST, scope: LaneScope) -> bool:
        """Where there may be no lane at all, so does whatever could fail."""
        match node:
            case ast.Name(name):
                return name in self.varying
            case ast.Subscript(ast.Attribute(_, "shape")) | ast.Call(ast.Name("len")):
                return False
            case ast.Subscript() | ast.Call(ast.Name()) if scope.may_be_empty:
                return True
        return any(self.varies(child, scope) for child in ast.iter_child_nodes(node))

    def mask_of(self, test: ast.expr, scope: LaneScope) -> str:
        return self.bound(f"merged_lanes({scope.mask}, {self.value(test, scope)}, False)")

    def value(self, node: ast.expr, scope: LaneScope) -> str:
        """Its source, once any lines that it needs are written."""
        text = ast.unparse(node)
        if self.is_own_array(node):
            raise NotImplementedError(f"`{text}` is an array in each lane")
        if isinstance(node, ast.Name) or not self.varies(node, scope):
            return text
        if text not in self.known:
            name = self.bound(self.operation(in_simpler_terms(node), scope))
            self.known[text] = name, names_read(node)
        return self.known[text][0]

    def operation(self, node: ast.expr, scope: LaneScope) -> str:
        match node:
            case ast.IfExp(test, then, otherwise):
                taken = self.mask_of(test, scope)
                others = self.bound(f"merged_lanes({taken}, False, {scope.mask})")
                return f"merged_lanes({taken}, {self.arm(then, taken)}, {self.arm(otherwise, others)})"
            case ast.Subscript():
                return f"load_lanes({scope.mask}, {self.element(node, scope)})"
            case ast.Attribute(number, "real" | "imag" as part):
                return f"part_in_lanes({scope.mask}, {self.value(number, scope)}, {part == 'imag'})"
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                function, operands = f"operator.{OPERATOR_FUNCTIONS[type(op)]}", [left, right]
            case ast.UnaryOp(sign, operand):
                function, operands = f"operator.{OPERATOR_FUNCTIONS[type(sign)]}", [operand]
            case ast.Call(callee, operands, []):
                function = ast.unparse(callee)
            case _:
                raise NotImplementedError(f"`{ast.unparse(node)}` cannot run in lanes")
        return f"lanewise({scope.mask}, {function}, {', '.join(self.value(each, scope) for each in operands)})"

    def arm(self, node: ast.expr, mask: str) -> str:
        known = dict(self.known)
        text = self.value(node, LaneScope(mask, may_be_empty=True))
        self.known = known
        return text

    def element(self, node: ast.Subscript, scope: LaneScope) -> str:
        """The array and the indices. If none of those is in lanes, they are the first lane's, and the rest follow."""
        array, index = ast.unparse(node.value), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        is_known = isinstance(node.value, ast.Name) and array not in self.assigned - self.own_arrays
        if not is_known or any(isinstance(at, ast.Slice) for at in index):
            raise NotImplementedError(f"`{ast.unparse(node)}` is no element of an array that the lanes know")
        is_row = not any(self.varies(at, scope) for at in index[:-1])
        if array not in self.own_arrays and is_row and (first := self.in_first_lane(index[-1], scope)):
            return ", ".join([array, *map(ast.unparse, index[:-1]), first])
        texts, is_steady = [self.value(at, scope) for at in index], is_row and not self.varies(index[-1], scope)
        if array in self.own_arrays:
            texts.append("0" if is_steady else f"counting_lanes({scope.mask}, 0)")
        elif all(isinstance(at, ast.Name) or not self.varies(at, scope) for at in index):
            # A variable that may vary holds a plain number on the paths where it does not.
            texts[-1] = f"merged_lanes({scope.mask}, {texts[-1]}, 0)"
        return ", ".join([array, *texts])

    def in_first_lane(self, index: ast.expr, scope: LaneScope) -> str | None:
        """Of an index that goes up by one from lane to lane."""
        match index:
            case ast.Name(self.counter):
                return self.first
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right) if not self.varies(right, scope):
                first = self.in_first_lane(left, scope)
                return first and ast.unparse(ast.BinOp(ast.Name(first), op, right))
            case ast.BinOp(left, ast.Add(), right) if not self.varies(left, scope):
                return self.in_first_lane(ast.BinOp(right, ast.Add(), left), scope)
        return None
