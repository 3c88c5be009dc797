"""Prints statements. A program is one kernel, with a further function for each callback and each independent loop."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir import make
from speedwell.compiler.ir.callbacks import POINT, VALUE, Callback, callback_of
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Break,
    Check,
    Const,
    Expr,
    For,
    If,
    Load,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)  # fmt: skip
from speedwell.compiler.ir.types import FLOAT, Array, Scalar
from speedwell.compiler.ir.walk import assigned, expressions, statements
from speedwell.compiler.kernels.emit.expressions import NATIVE, Printer
from speedwell.compiler.kernels.emit.stencils import UNIT, with_hidden_offsets
from speedwell.compiler.kernels.emit.threads import END_TRIP, FIRST_TRIP, threaded_driver
from speedwell.compiler.variants import INDENT, indented

_AUGMENTED = {"add": "+=", "subtract": "-=", "multiply": "*=", "divide": "/="}


class CannotEmit(Exception):
    pass


def _mentioned(block: Iterable[Stmt]) -> list[Var]:
    return list(dict.fromkeys(expr for expr in expressions(block) if isinstance(expr, Var)))


@dataclass
class Writer:
    program: Program
    prefix: str
    definitions: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.liveness = Liveness(self.program.body)
        self.count = 0

    def new_name(self, kind: str) -> str:
        self.count += 1
        return f"{self.prefix}_{kind}" + (f"_{self.count}" if self.count > 1 else "")

    def in_python(self, block: Block) -> Iterator[str]:
        """The call of the kernel that runs these statements."""
        if not block:
            return
        name, changed = self.new_name("kernel"), list(dict.fromkeys(assigned(block)))
        live = self.liveness.before(block[0])
        parameters = [var for var in dict.fromkeys(_mentioned(block) + changed) if var in live]
        results = ", ".join(var.name for var in changed if var in self.liveness.after(block[-1]))
        self.define(name, parameters, [*self.block(block, Printer()), *([f"return {results}"] if results else [])])
        yield (f"{results} = " if results else "") + f"{name}({Printer().listed(parameters)})"

    def define(self, name: str, parameters: list[Var], lines: Iterable[str]) -> None:
        head = f"def {name}({', '.join(var.name for var in parameters)}):"
        self.definitions.append(["@numba_kernel", head, *indented(lines)])

    def block(self, block: Block, printer: Printer) -> list[str]:
        return [line for stmt in block for line in self.statement(stmt, printer)]

    def statement(self, stmt: Stmt, printer: Printer) -> Iterator[str]:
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
                yield f"if {printer.source(condition)}:"
                yield from indented(self.block(then, printer))
                lines = self.block(otherwise, printer)
                if len(otherwise) == 1 and isinstance(otherwise[0], If) and lines[0].startswith("if "):
                    yield from (f"el{lines[0]}", *lines[1:])
                elif lines:
                    yield from ("else:", *indented(lines))
            case While() if callback := callback_of(stmt):
                yield from self.called_back(stmt, callback)
            case While(body):
                test = body[0] if body else None
                headed = isinstance(test, If) and (test.then, test.otherwise) == ((Break(),), ())
                goes_on = make.negate(test.condition) if headed and isinstance(test, If) else make.TRUE
                yield f"while {printer.source(goes_on)}:"
                yield from indented(self.block(body[headed:], Printer()))
            case For(threads=None):
                yield from self.loop(stmt, printer.moving)
            case For():
                yield from self.outlined(stmt)

    def loop(self, loop: For, outer: frozenset[Var]) -> Iterator[str]:
        bounds = [loop.start, loop.stop, make.const(loop.step)]
        needed = bounds[(loop.start, loop.step) == (make.ZERO, 1) : 3 - (loop.step == 1)]
        yield f"for {loop.var.name} in range({Printer().listed(needed)}):"
        innermost = not any(isinstance(stmt, For | While) for stmt in statements(loop.body))
        sums = any(isinstance(expr, Map) and expr.op == "unordered_add" for expr in expressions(loop.body))
        plain_start = isinstance(loop.start, Const) and loop.start.value >= 0 and loop.step == 1
        hides_signs = loop.any_order or sums or isinstance(loop.start, Var)  # as in a strip of a long loop
        moving = outer | {loop.var} if isinstance(loop.start, Var) else outer
        if innermost and hides_signs:
            moving |= frozenset(assigned([loop]))
        yield from indented(self.block(loop.body, Printer(moving, loop.var if plain_start else None)))

    def called_back(self, loop: While, callback: Callback) -> Iterator[str]:
        """The body becomes a function that a library calls. Numbers that outlive a trip pass through cells."""
        live = self.liveness.between_trips(loop)
        carried = [var for var in dict.fromkeys(assigned(callback.body)) if var in live]
        if not all(isinstance(var.type, Scalar) for var in carried):
            raise CannotEmit("a function that SciPy calls keeps an array for its next call")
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
