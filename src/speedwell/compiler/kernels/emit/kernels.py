"""Prints statements. A program is one kernel, with a further function for each callback."""

import re
from collections.abc import Iterable, Iterator

from speedwell.compiler.analysis.effects import Aliases, is_memory, may_fail, reads
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir import make
from speedwell.compiler.ir.callbacks import POINT, VALUE, Callback, callback_of
from speedwell.compiler.ir.formulas import Applied, Method
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Break,
    Call,
    Check,
    Const,
    Dim,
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
)
from speedwell.compiler.ir.origins import Place
from speedwell.compiler.ir.types import FLOAT, Array, Scalar
from speedwell.compiler.ir.walk import assigned, blocks, expressions, statements, variables
from speedwell.compiler.kernels.emit.expressions import NATIVE, listed, opposite, source
from speedwell.compiler.kernels.emit.naming import with_identifiers
from speedwell.compiler.kernels.emit.polls import with_polls
from speedwell.compiler.kernels.emit.python_calls import with_python_calls
from speedwell.compiler.kernels.emit.wording import (
    with_named_sizes,
    with_nested_calls,
    with_sums_from_zero,
    with_usual_sizes,
    with_wraps_marked,
    words_about,
)
from speedwell.compiler.stage.forms import display
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.variants import INDENT, indented

_AUGMENTED = {"add": "+=", "subtract": "-=", "multiply": "*=", "divide": "/=", "bitwise_and": "&=", "bitwise_or": "|="}
_PACKED_WIDTH = 108
"""Of a line of several assignments, without its comment."""


class CannotEmit(Exception):
    pass


def in_shorthand(program: Program, prefix: str) -> tuple[Program, list[list[str]]]:
    """The program with the words that say how it should run, and the lines of the Python functions that it calls."""
    program, python_calls = with_python_calls(with_wraps_marked(with_polls(program)), prefix)
    return with_sums_from_zero(with_usual_sizes(program)), python_calls


def _mentioned(block: Iterable[Stmt]) -> list[Var]:
    return list(dict.fromkeys(expr for expr in expressions(block) if isinstance(expr, Var)))


def _is_idle(stmt: Stmt) -> bool:
    if isinstance(stmt, If):
        return all(map(_is_idle, stmt.then + stmt.otherwise)) and not may_fail(stmt)
    return isinstance(stmt, Assign) and stmt.target == stmt.value


def _without_idle_arms(branch: If) -> If:
    then, otherwise = (tuple(stmt for stmt in arm if not _is_idle(stmt)) for arm in blocks(branch))
    return If(branch.condition, then, otherwise) if then else If(opposite(branch.condition), otherwise)


class Writer:
    def __init__(self, program: Program, prefix: str, taken: Iterable[str], decorator: str = "@numba_kernel") -> None:
        unnamed = with_nested_calls(with_named_sizes(program))
        self.program, self.prefix, self.decorator = with_identifiers(unnamed, taken), prefix, decorator
        self.liveness, self.aliases = Liveness(self.program.body), Aliases(self.program.body)
        self.definitions: list[list[str]] = []
        places = program.origins.places
        self.places = {
            id(stmt): places.get(var.number)
            for before, stmt in zip(statements(unnamed.body), statements(self.program.body), strict=True)
            if isinstance(before, Assign | For)
            if (var := before.var if isinstance(before, For) else before.target).stem or isinstance(before, For)
        }
        self.has_one_file = len({place.path for place in places.values()}) <= 1
        self.latest: Place | None = None
        self.depth = 0

    def in_python(self) -> list[str]:
        """Defines the kernel, and gives the line that calls it."""
        *block, last = self.program.body
        if not block:
            return []
        parameters = [var for var in self.program.inputs if var in self.liveness.before(block[0])]
        parameters = [var for var in parameters if var in _mentioned(block) or var in assigned(block)]
        results = listed(dict.fromkeys(var for var in _mentioned([last]) if var in assigned(block)))
        lines = self.block(tuple(block))
        if results:
            is_last = lines and lines[-1].startswith(f"{results} = ")
            lines.append(f"return {lines.pop().removeprefix(f'{results} = ') if is_last else results}")
        self.define(f"{self.prefix}_kernel", parameters, lines)
        return [(f"{results} = " if results else "") + f"{self.prefix}_kernel({listed(parameters)})"]

    def define(self, name: str, parameters: list[Var], lines: Iterable[str]) -> None:
        self.definitions.append([self.decorator, f"def {name}({listed(parameters)}):", *indented(lines)])

    def block(self, block: Block) -> list[str]:
        rows: list[list[Stmt]] = []
        self.depth += 1
        for stmt in (stmt for stmt in block if not _is_idle(stmt)):
            if rows and self.can_share_a_line(rows[-1], stmt):
                rows[-1].append(stmt)
            else:
                rows.append([stmt])
        lines = [line for row in rows for line in self.statement(*row)]
        self.depth -= 1
        return lines

    def can_share_a_line(self, row: list[Stmt], stmt: Stmt) -> bool:
        """Assignments that belong together, and of which none needs another."""
        if (kind := self.kind_of(stmt)) is None or kind != self.kind_of(row[0]):
            return False
        needs_one = variables(stmt) & set(assigned(row)) or reads(stmt) & self.aliases.changed_by(row)
        repeats = set(assigned([stmt])) & set(assigned(row))
        return (
            not (needs_one or repeats) and len(_assignments([*row, stmt])) + len(INDENT) * self.depth <= _PACKED_WIDTH
        )

    def kind_of(self, stmt: Stmt) -> object:
        """Equal for assignments that belong together."""
        place = self.places.get(id(stmt))
        match stmt:
            case Assign(target, Dim(array)):
                is_alone = target.name == f"n_{array.name}"
                return "lengths" if is_alone else ("sizes of", array)
            case Assign(_, Call(Applied(Method("copy")))):
                return "copies"
            case Assign(Var(of=Scalar("int64")), Map("wrap" | "remainder")):
                return "indices"
            case Assign(_, value) if isinstance(value, Const | Var | Alloc) or (isinstance(value, Load) and not place):
                return "starting values"
            case Assign(target, value) if not (isinstance(value, Call) or may_fail(stmt) or _is_update(target, value)):
                family = re.fullmatch(r"(\w+)_\d+", target.name)
                return family[1] if family else place
            case Store(array, _, Const() | Var() | Load() as value):
                return "stores in", array
        return None

    def comment(self, stmt: Stmt) -> str:
        """Points to the user's line, unless the latest comment did."""
        if (place := self.places.get(id(stmt))) in (None, self.latest):
            return ""
        self.latest = place
        return f"  # line {place.line}" if place and self.has_one_file else f"  # {place}"

    def statement(self, stmt: Stmt, *more: Stmt) -> Iterator[str]:
        match stmt:
            case Assign(Var("_"), value) if not more:
                yield source(value)
            case Assign() | Store():
                yield _assignments([stmt, *more]) + self.comment(stmt)
            case Append(items, value):
                yield f"{items.name}.append({source(value)})"
            case Break():
                yield "break"
            case Check(condition, reason) if condition == make.FALSE and self.decorator == "@numba_kernel":
                yield f"raise Fallback({reason!r})"
            case Check(condition, reason):
                yield f"require({source(condition)}, {reason!r})"
            case If():
                yield from self.branches(stmt)
            case While() if callback := callback_of(stmt):
                yield from self.called_back(stmt, callback)
            case While(body):
                test = body[0] if body else None
                headed = isinstance(test, If) and (test.then, test.otherwise) == ((Break(),), ())
                goes_on = opposite(test.condition) if headed and isinstance(test, If) else make.TRUE
                yield from (f"while {source(goes_on)}:", *indented(self.block(body[headed:])))
            case For():
                yield from self.loop(stmt)

    def branches(self, branch: If, keyword: str = "if") -> Iterator[str]:
        branch = _without_idle_arms(branch)
        condition, (then, otherwise) = branch.condition, blocks(branch)
        match then, otherwise:
            case (If() as only,), () if not (inner := _without_idle_arms(only)).otherwise:
                yield from self.branches(If(make.every([condition, inner.condition]), inner.then), keyword)
                return
            case (Assign(target, one),), (Assign(same, other),) if target == same and keyword == "if":
                if not (is_memory(target) or target.name == "_"):
                    yield _assignments([Assign(target, make.select(condition, one, other))]) + self.comment(then[0])
                    return
        yield from (f"{keyword} {source(condition)}:", *indented(self.block(then)))
        if len(otherwise) == 1 and isinstance(otherwise[0], If):
            yield from self.branches(otherwise[0], "elif")
        elif otherwise:
            yield from ("else:", *indented(self.block(otherwise)))

    def loop(self, loop: For) -> Iterator[str]:
        bounds = [loop.start, loop.stop, make.const(loop.step)]
        span = f"range({listed(bounds[(loop.start, loop.step) == (make.ZERO, 1) : 3 - (loop.step == 1)])})"
        words, body = words_about(loop)
        if "between_wraps" in words:
            span = f"between_wraps({span})"
        if loop.lanes:
            span = f"in_lanes({span}, {loop.lanes})"
        if loop.threads:
            span = (
                f"independent({span})" if loop.threads == make.ONE else f"among_threads({span}, {source(loop.threads)})"
            )
        if work := words.get("polled"):
            span = f"polled({span}, work={source(work[0])})"
        yield f"for {loop.var.name} in {span}:{self.comment(loop)}"
        yield from indented(self.block(body))

    def called_back(self, loop: While, callback: Callback) -> Iterator[str]:
        """The body becomes a function that a library calls. Numbers that outlive a trip pass through cells."""
        live = self.liveness.between_trips(loop)
        changing = assigned(stmt for stmt in statements(callback.body) if not blocks(stmt) and not _is_idle(stmt))
        carried = [var for var in dict.fromkeys(changing) if var in live]
        if not all(isinstance(var.type, Scalar) for var in carried):
            raise CannotEmit("a function that SciPy calls keeps an array for its next call")
        taken, work = {var.name for var in (*self.program.inputs, *assigned(self.program.body))}, callback.work
        point = Var(unused_name("point", taken), of=FLOAT)
        cells = {var: Var(unused_name(f"{var.name}_cell", taken), of=Array(var.scalar, 1)) for var in carried}
        loads = tuple(Assign(var, Load(cell, (make.ZERO,))) for var, cell in cells.items())
        stores = tuple(Store(cell, (make.ZERO,), var) for var, cell in cells.items())
        read = [var for var in _mentioned(callback.body) if var in live and var not in cells]
        shared = list(dict.fromkeys([work, *read, *cells.values()]))
        lines = self.block((Store(work, (make.const(POINT),), point), *loads, *callback.body, *stores))
        name = f"{self.prefix}_callback" + f"_{len(self.definitions) + 1}" * bool(self.definitions)
        self.define(name, [point, *shared], [*lines, f"return {work.name}[{VALUE}]"])
        made = tuple(Assign(cell, Alloc((make.ONE,), of=cell.type)) for cell in cells.values())
        yield from self.block((*made, *stores))
        captured = display([var.name for var in shared])
        yield f"with_callback({callback.caller}, ({listed(callback.arguments)}), {name}, {captured})"
        yield from self.block(loads)


def _is_update(target: Expr, value: Expr) -> bool:
    """Numba computes with narrow integers in a wider type, which only a store narrows again."""
    keeps_its_type = value.type in NATIVE or (
        isinstance(target, Load) and isinstance(target.array.type, Array) and value.scalar.is_integer
    )
    return isinstance(value, Map) and value.op in _AUGMENTED and value.args[0] == target and keeps_its_type


def _assignments(row: list[Stmt]) -> str:
    targets, values = list[Expr](), list[Expr]()
    for stmt in row:
        assert isinstance(stmt, Assign | Store)
        targets.append(stmt.target if isinstance(stmt, Assign) else Load(stmt.array, stmt.index))
        values.append(stmt.value)
    match values:
        case [Map(op, args) as value] if _is_update(targets[0], value):
            return f"{source(targets[0])} {_AUGMENTED[op]} {source(args[1])}"
        case [Dim(Var(of=Array(rank=rank)) as array), _, *_] if values == [Dim(array, axis) for axis in range(rank)]:
            return f"{listed(targets)} = {array.name}.shape"
    return f"{listed(targets)} = {listed(values)}"
