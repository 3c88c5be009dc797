"""Prints statements. What needs Python stays in the calling function, and each run between becomes a kernel."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import cast

from speedwell.compiler.analysis.effects import breaks_out, is_host, may_share, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir import make
from speedwell.compiler.ir.callbacks import POINT, VALUE, Callback, callback_of
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Break,
    Call,
    Check,
    Const,
    Expr,
    For,
    If,
    Length,
    Load,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)  # fmt: skip
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Array, List, Scalar
from speedwell.compiler.ir.walk import assigned, children, expressions, statements, subexpressions, variables
from speedwell.compiler.kernels.emit.expressions import NATIVE, Printer, dtype_source
from speedwell.compiler.kernels.emit.stencils import UNIT, with_hidden_offsets
from speedwell.compiler.kernels.emit.threads import END_TRIP, FIRST_TRIP, threaded_driver
from speedwell.compiler.variants import INDENT, indented

_SHARED_LIST = "a list is used on both sides of a library call"
_DECORATOR = '@njit(cache=True, error_model="numpy"{})'
_AUGMENTED = {"add": "+=", "subtract": "-=", "multiply": "*=", "divide": "/="}
_SAME_IN_PYTHON = COMPARISONS | {
    "add",
    "subtract",
    "multiply",
    "floor_divide",
    "minimum",
    "maximum",
    "select",
    "and",
    "or",
    "not",
}


class CannotEmit(Exception):
    pass


def _mentioned(block: Iterable[Stmt]) -> list[Var]:
    return list(dict.fromkeys(expr for expr in expressions(block) if isinstance(expr, Var)))


def _is_plain(node: Stmt) -> bool:
    """Bookkeeping on sizes and references, which Python does just as a kernel would."""
    if any(isinstance(stmt, For | While) or writes(stmt) for stmt in statements([node])):
        return False
    return all(map(is_plain_part, expressions([node])))


def is_plain_part(expr: Expr) -> bool:
    if isinstance(expr, Map):
        return expr.op in _SAME_IN_PYTHON and expr.args[-1].type in (INT, BOOL)
    return not isinstance(expr, Load | Call)


@dataclass
class Writer:
    program: Program
    prefix: str
    definitions: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.liveness = Liveness(self.program.body)
        self.count = self.python_loops = 0

    def new_name(self, kind: str) -> str:
        self.count += 1
        return f"{self.prefix}_{kind}" + (f"_{self.count}" if self.count > 1 else "")

    def in_python(self, block: Block) -> Iterator[str]:
        def needs_python(stmt: Stmt) -> bool:
            return any(map(is_host, statements([stmt]))) or breaks_out([stmt])

        for hosted, group in groupby(block, needs_python):
            run = tuple(group)
            if not hosted and not all(map(_is_plain, run)):
                yield self.kernel_call(run)
                continue
            for stmt in run:
                self.python_loops += isinstance(stmt, For | While)
                yield from self.statement(stmt, Printer(), python=True)
                self.python_loops -= isinstance(stmt, For | While)

    def define(self, name: str, parameters: list[Var], lines: Iterable[str], options: str = "") -> None:
        head = f"def {name}({', '.join(var.name for var in parameters)}):"
        self.definitions.append([_DECORATOR.format(options), head, *indented(lines)])

    def call(self, name: str, parameters: list[Var]) -> str:
        """A call from Python, where a narrow number that an earlier kernel returned has become a wide one."""

        def argument(var: Var) -> str:
            if isinstance(var.type, List):
                # Inside a loop, a copy for each trip would take quadratic time.
                if self.python_loops or not isinstance(var.type.element, Scalar):
                    raise CannotEmit(_SHARED_LIST)
                return f"np.array({var.name}, {dtype_source(var.type.element)})"
            is_narrow = isinstance(var.type, Scalar) and var.type not in NATIVE and var not in self.program.inputs
            return f"{dtype_source(var.scalar)}({var.name})" if is_narrow else var.name

        return f"{name}({', '.join(map(argument, parameters))})"

    def operand(self, expr: Expr, printer: Printer, python: bool) -> str:
        """A condition or a loop bound. If Python would compute it differently, a kernel does."""
        if not python or all(map(is_plain_part, subexpressions(expr))):
            return printer.source(expr)
        name, parameters = self.new_name("test"), sorted(variables(expr), key=lambda var: var.name)
        self.define(name, parameters, [f"return {Printer().source(expr)}"])
        return self.call(name, parameters)

    def kernel_call(self, run: Block) -> str:
        name = self.new_name("kernel")
        changed = list(dict.fromkeys(assigned(run)))
        parameters = [var for var in dict.fromkeys(_mentioned(run) + changed) if var in self.liveness.before(run[0])]
        tails = self.only_appended([var for var in parameters if isinstance(var.type, List)], run)
        parameters = [var for var in parameters if var not in tails]
        results = [var.name for var in changed if var in self.liveness.after(run[-1])]
        returned = ", ".join([*results, *(var.name for var in tails)])
        body = self.block((*(Assign(var, Alloc((), of=var.type)) for var in tails), *run), Printer())
        self.define(name, parameters, [*body, *([f"return {returned}"] if returned else [])])
        targets = ", ".join([*results, *(f"{var.name}[len({var.name}):]" for var in tails)])
        return (f"{targets} = " if targets else "") + self.call(name, parameters)

    def only_appended(self, lists: list[Var], run: Block) -> list[Var]:
        """Python holds these lists. A kernel may give more items for one, or read a copy of it, but not both."""
        mentions = Counter(expressions(run))
        appends = Counter(stmt.list for stmt in statements(run) if isinstance(stmt, Append))
        readings = Counter(children(expr)[0] for expr in expressions(run) if isinstance(expr, Load | Length))
        for var in lists:
            is_nested = isinstance(cast(List, var.type).element, List)
            has_other_name = len(may_share(self.program.body, {var}) & set(lists)) > 1
            if (
                is_nested
                or has_other_name
                or var in assigned(run)
                or mentions[var] not in (appends[var], readings[var])
            ):
                raise CannotEmit(_SHARED_LIST)
        return [var for var in lists if appends[var]]

    def block(self, block: Block, printer: Printer, python: bool = False) -> list[str]:
        return list(self.in_python(block)) if python else [line for s in block for line in self.statement(s, printer)]

    def statement(self, stmt: Stmt, printer: Printer, python: bool = False) -> Iterator[str]:
        match stmt:
            case Assign(target, value):
                yield _assignment(target, value, printer)
            case Store(array, index, value):
                yield _assignment(Load(array, index), value, printer)
            case Append(items, value):
                yield f"{items.name}.append({printer.source(value)})"
            case Break():
                yield "break"
            case Check(condition, reason) if condition == make.FALSE:
                yield f"raise Fallback({reason!r})"
            case Check(condition, reason):
                yield f"if {printer.source(make.negate(condition))}:"
                yield f"{INDENT}raise Fallback({reason!r})"
            case If(condition, then, otherwise):
                yield f"if {self.operand(condition, printer, python)}:"
                yield from indented(self.block(then, printer, python))
                lines = self.block(otherwise, printer, python)
                if len(otherwise) == 1 and isinstance(otherwise[0], If) and lines[0].startswith("if "):
                    yield from (f"el{lines[0]}", *lines[1:])
                elif lines:
                    yield from ("else:", *indented(lines))
            case While() if callback := callback_of(stmt):
                yield from self.called_back(stmt, callback, python)
            case While(body):
                test = body[0] if body and not python else None
                headed = isinstance(test, If) and (test.then, test.otherwise) == ((Break(),), ())
                goes_on = make.negate(test.condition) if headed and isinstance(test, If) else make.TRUE
                yield f"while {printer.source(goes_on)}:"
                yield from indented(self.block(body[headed:], Printer(), python))
            case For(threads=None):
                yield from self.loop(stmt, python)
            case For():
                yield from self.outlined(stmt)

    def loop(self, loop: For, python: bool = False) -> Iterator[str]:
        bounds = [loop.start, loop.stop, make.const(loop.step)]
        needed = bounds[(loop.start, loop.step) == (make.ZERO, 1) : 3 - (loop.step == 1)]
        yield f"for {loop.var.name} in range({', '.join(self.operand(bound, Printer(), python) for bound in needed)}):"
        innermost = not any(isinstance(stmt, For | While) for stmt in statements(loop.body))
        sums = any(isinstance(expr, Map) and expr.op == "unordered_add" for expr in expressions(loop.body))
        plain_start = isinstance(loop.start, Const) and loop.start.value >= 0 and loop.step == 1
        vectorised = Printer(frozenset(assigned([loop])), loop.var if plain_start else None)
        yield from indented(
            self.block(loop.body, vectorised if innermost and (loop.any_order or sums) else Printer(), python)
        )

    def called_back(self, loop: While, callback: Callback, python: bool) -> Iterator[str]:
        """The body becomes a function that a library calls. Numbers that outlive a trip pass through cells."""
        live = self.liveness.between_trips(loop)
        carried = [var for var in dict.fromkeys(assigned(callback.body)) if var in live]
        if python or not all(isinstance(var.type, Scalar) for var in carried):
            raise CannotEmit("a function that SciPy calls needs Python, or keeps an array for its next call")
        name, work = self.new_name("callback"), callback.work
        point = Var(f"{name}_point", of=FLOAT)
        cells = {var: Var(f"{name}_{var.name}", of=Array(var.scalar, 1)) for var in carried}
        loads = tuple(Assign(var, Load(cell, (make.ZERO,))) for var, cell in cells.items())
        stores = tuple(Store(cell, (make.ZERO,), var) for var, cell in cells.items())
        read = [var for var in _mentioned(callback.body) if var in live and var not in cells]
        shared = list(dict.fromkeys([work, *read, *cells.values()]))
        trip = (Store(work, (make.const(POINT),), point), *loads, *callback.body, *stores)
        self.define(name, [point, *shared], [*self.block(trip, Printer()), f"return {work.name}[{VALUE}]"])
        made = tuple(Assign(cell, Alloc((make.ONE,), of=cell.type)) for cell in cells.values())
        yield from self.block((*made, *stores), Printer())
        arguments, captured = Printer().listed(callback.arguments), Printer().listed(shared)
        yield f"with_callback({callback.caller}, ({arguments},), {name}, ({captured},))"
        yield from self.block(loads, Printer())

    def outlined(self, loop: For) -> Iterator[str]:
        """An independent loop becomes a function of a range of trips, which each thread can call for its share."""
        assert loop.threads
        part = self.new_name("part")
        shared = [var for var in _mentioned(loop.body) if var in self.liveness.between_trips(loop)]
        trips = with_hidden_offsets(replace(loop, start=FIRST_TRIP, stop=END_TRIP, threads=None))
        heading = ["arguments_do_not_overlap()", *[f"{UNIT.name} = hidden_one()"] * (UNIT in _mentioned([trips]))]
        self.define(part, [FIRST_TRIP, END_TRIP, *shared], [*heading, *self.statement(trips, Printer())])
        arguments = Printer().listed([loop.start, loop.stop, *shared])
        if loop.threads == make.ONE:
            yield f"{part}({arguments})"
            return
        self.definitions.append(threaded_driver(part, loop, [var.name for var in shared]))
        yield f"thread_share = {Printer().source(loop.threads)}"
        yield from ("if thread_share == 1:", f"{INDENT}{part}({arguments})", "else:")
        yield f"{INDENT}{part}_threads(thread_share, {arguments})"


def _assignment(target: Expr, value: Expr, printer: Printer) -> str:
    if isinstance(value, Map) and value.op in _AUGMENTED and value.args[0] == target and value.type in NATIVE:
        return f"{printer.source(target)} {_AUGMENTED[value.op]} {printer.source(value.args[1])}"
    return f"{printer.source(target)} = {printer.source(value)}"
