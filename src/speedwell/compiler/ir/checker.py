"""Finds malformed IR. The tests run it after staging and after every pass."""

from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Break,
    Build,
    Call,
    Check,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Program,
    Reduce,
    Reshape,
    Return,
    Stmt,
    Store,
    Var,
    View,
    While,
)  # fmt: skip
from speedwell.compiler.ir.primitives import PRIMITIVES, REDUCERS
from speedwell.compiler.ir.printer import show, show_expression
from speedwell.compiler.ir.types import BOOL, INT, Array, List, Scalar, Type
from speedwell.compiler.ir.walk import assigned, blocks, children, subexpressions, variables


class MalformedProgram(Exception):
    pass


def check(program: Program) -> None:
    try:
        _require(bool(program.body) and isinstance(program.body[-1], Return), "it does not end in a return")
        targets = assigned(program.body)
        _require(not set(targets) & set(program.inputs), "an input is assigned")
        _require(len({var.name for var in targets}) == len(set(targets)), "a variable has two types")
        for guard in program.guards:
            _require(variables(guard) <= set(program.inputs), "a guard reads more than the inputs")
        _block(program.body, set(program.inputs), in_loop=False)
    except MalformedProgram as error:
        raise MalformedProgram(f"{error}, in:\n{show(program)}") from None


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise MalformedProgram(problem)


def _accepts(slot: Type, value: Type) -> bool:
    if isinstance(slot, Array) and isinstance(value, Array):
        return (slot.element, slot.rank) == (value.element, value.rank) and (value.contiguous or not slot.contiguous)
    return slot == value


def _index(array: Var, index: tuple[Expr, ...]) -> None:
    _require(isinstance(array.type, Array | List), f"{array.name} cannot be indexed")
    rank = array.type.rank if isinstance(array.type, Array) else 1
    _require(len(index) == rank and all(at.type == INT for at in index), f"a wrong index into {array.name}")


def _expression(expr: Expr) -> None:
    match expr:
        case Load(array, index):
            _index(array, index)
        case Map(op, args):
            _require(op in PRIMITIVES, f"{op} is no primitive")
            alike = args[1:] if op in ("select", "pick") else args[:1] if op in ("power", "compare_abs") else args
            fitting = all(isinstance(arg.type, Scalar) for arg in args) and len({arg.type for arg in alike}) == 1
            _require(fitting, f"the operands of {show_expression(expr)} differ in type")
        case Reduce(op):
            _require(op in REDUCERS, f"{op} is no reduction")
    for child in children(expr):
        _require(not isinstance(child, Build | Alloc | View | Reshape | Call), "an array or a call is nested")


def _statement(stmt: Stmt, in_loop: bool) -> None:
    match stmt:
        case Assign(target, value):
            _require(_accepts(target.type, value.type), f"{target.name} is {target.type}, and gets {value.type}")
        case Store(array, index, value) | Fill(array, _, index, value):
            _index(array, index)
            _require(_accepts(Load(array, index).type, value.type), f"{array.name} cannot hold {value.type}")
        case Append(items, value):
            _require(isinstance(items.type, List) and _accepts(items.type.element, value.type), "a wrong append")
        case If(condition) | Check(condition):
            _require(condition.type == BOOL, f"{show_expression(condition)} is no truth value")
        case For(var, start, stop, step):
            _require(var.type == start.type == stop.type == INT and step != 0, f"the range of {var.name} is wrong")
        case Break():
            _require(in_loop, "a break is outside any loop")


def _block(block: Block, defined: set[Var], in_loop: bool) -> None:
    for stmt in block:
        missing = sorted(var.name for var in variables(stmt) - defined)
        _require(not missing, f"{missing} is read before any assignment")
        for expr in subexpressions(stmt):
            _expression(expr)
        _statement(stmt, in_loop)
        if isinstance(stmt, Assign | For):
            defined.add(stmt.target if isinstance(stmt, Assign) else stmt.var)
        for inner in blocks(stmt):
            _block(inner, defined, in_loop or isinstance(stmt, For | While))
