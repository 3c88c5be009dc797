"""Saves what a program overwrites in the user's arrays, if it can give up afterwards.

Each store's box of indices is taken out of one loop after another, for as long as it stays about as large as what
is written. A box that gets to the start is copied by Python, and the kernel logs any other where it got stuck.

    for step in range(first, stop):            with restored_on_failure(*parts_of(history, [(first, stop - 1)])):
        history[step] = x                          ...
        lattice[i, j] *= -1                            log_element(log, lattice, (i, j))
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from speedwell.compiler.analysis.boxes import Box, Span, box_before, box_over
from speedwell.compiler.analysis.effects import Aliases, fails_after_writing, writes
from speedwell.compiler.analysis.sizes import estimate, ranges_of, work
from speedwell.compiler.ir import make
from speedwell.compiler.ir.callbacks import callback_of
from speedwell.compiler.ir.formulas import Support, X, Y, operands
from speedwell.compiler.ir.linear import linear, minus, plus
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    Load,
    Map,
    Program,
    Reshape,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import BOOL, INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    blocks,
    map_blocks,
    map_children,
    map_expressions,
    statements,
    subexpressions,
)
from speedwell.compiler.kernels.emit.expressions import listed

UNDO_LOG = Var("log_page", of=INT)
"""No input has this name, since the support code does."""

_QUICKLY_COPIED = 1 << 15
"""In bytes. It takes about a microsecond."""
_CACHED = 1 << 20
"""Up to this size, a call that makes an addition for each byte loses more to a log than to a copy."""
_SHORT_AXIS = 16
_SAME_IN_PYTHON = COMPARISONS | {
    "add", "subtract", "multiply", "floor_divide", "remainder", "minimum", "maximum", "select", "and", "or", "not",
}  # fmt: skip


@dataclass(frozen=True)
class _Write:
    inputs: frozenset[Var]
    """The user's arrays that it may change."""
    box: Box
    place: tuple[Stmt, Box] | None
    """The best statement so far before which to log it, and its box there."""


def with_undo(program: Program) -> tuple[Program, list[str]]:
    """The program with its logging, and the context managers under which it has to run."""
    # Statements are told apart by identity, so none may stand in two places.
    planner = _Planner(program := replace(program, body=map_expressions(program.body, lambda same: same)))
    if not (program.undone_if_interrupted or fails_after_writing(program.body, set(planner.visible))):
        return program, []
    planner.plan()
    copies = [planner.copy_of(array) for array in planner.visible if array in planner.whole or planner.parts[array]]
    managers = [f"restored_on_failure({', '.join(copies)})"] if copies else []
    logged = [write for write in planner.logged if not write.inputs <= planner.whole]
    if not logged:
        return program, managers
    arrays = [array for array in planner.visible if any(array in write.inputs for write in logged)]
    program = replace(program, inputs=(*program.inputs, UNDO_LOG), body=_with_logging(program, logged))
    return program, [*managers, f"logged_for_undoing({listed(arrays)}) as {UNDO_LOG.name}"]


class _Planner:
    def __init__(self, program: Program) -> None:
        self.program, self.aliases, self.ranges = program, Aliases(program.body), ranges_of(program)
        written = self.aliases.changed_by(program.body)
        arrays = [var for var in program.inputs if isinstance(var.type, Array) and var.name not in program.private]
        self.visible = [var for var in arrays if var in written]
        self.whole = {var for var in self.visible if program.samples[var.name].nbytes <= _QUICKLY_COPIED}
        self.parts: dict[Var, list[list[Span]]] = defaultdict(list)
        self.logged: list[_Write] = []
        self.sources: dict[Var, list[Expr]] = defaultdict(list)
        for stmt in statements(program.body):
            if isinstance(stmt, Assign):
                self.sources[stmt.target].append(stmt.value)

    def plan(self) -> None:
        for write in self.at_start_of(self.program.body, sealed=False):
            box = write.box.mapped(lambda low, high: (_for_python(low), _for_python(high)))
            ends = [end for span in box.bounds for end in span]
            if not all(_is_same_in_python(part) for end in ends for part in subexpressions(end)):
                self.settle(write)
            elif all(self.is_most_of(Dim(box.array, axis), span) for axis, span in enumerate(box.bounds)):
                self.whole.add(box.array)
            else:
                _add_part(self.parts[box.array], box.bounds)

    def is_most_of(self, extent: Expr, span: Span) -> bool:
        is_short = isinstance(span[0], Const) and isinstance(span[1], Const) and self.is_short(extent)
        return is_short or not (self.ranges.form(span[0]).terms or self.ranges.form(minus(extent, span[1])).terms)

    def is_short(self, extent: Expr) -> bool:
        return estimate(extent, self.ranges) <= _SHORT_AXIS

    def copy_of(self, array: Var) -> str:
        if array in self.whole:
            return array.name
        boxes = (", ".join(f"({listed(span)})" for span in part) for part in self.parts[array])
        return f"*parts_of({array.name}, {', '.join(f'[{box}]' for box in boxes)})"

    def at_start_of(self, block: Block, sealed: bool) -> list[_Write]:
        """The writes that get this far. Nothing is logged in `sealed` code, which threads or a library may run."""
        found: list[_Write] = []
        for stmt in reversed(block):
            found = [moved for write in found for moved in self.moved(write, box_before(stmt, write.box), sealed)]
            found += self.made_by(stmt, sealed)
        return found

    def made_by(self, stmt: Stmt, sealed: bool) -> Iterator[_Write]:
        for array in sorted(writes(stmt), key=lambda var: var.name):
            inputs = frozenset(self.aliases.changed_by([stmt]).intersection(self.visible))
            if inputs <= self.whole or not self.aliases.ever_with(array).union([array]) & inputs:
                continue
            if not self.is_the_users(array):
                self.whole |= inputs
                continue
            box = Box(array, tuple((at, at) for at in stmt.index)) if isinstance(stmt, Store) else Box.whole(array)
            yield _Write(inputs, box, None if sealed else (stmt, box))
        if not isinstance(stmt, For | While):
            yield from (write for block in blocks(stmt) for write in self.at_start_of(block, sealed))
            return
        inside = sealed or bool(stmt.threads if isinstance(stmt, For) else callback_of(stmt))
        for write in self.at_start_of(stmt.body, inside):
            for moved in self.moved(write, box_over(stmt, write.box), inside):
                yield moved if sealed else replace(moved, place=(stmt, moved.box))

    def moved(self, write: _Write, box: Box | None, sealed: bool) -> Iterator[_Write]:
        """The write with this box, unless a long axis has been lost on the way."""
        if box is not None:
            spans = write.box.spans if box.array == write.box.array else [True] * len(box.spans)
            lost = [axis for axis, span in enumerate(box.spans) if spans[axis] and not span]
            if sealed or all(self.is_short(Dim(box.array, axis)) for axis in lost):
                yield replace(write, box=box)
                return
        self.settle(write)

    def settle(self, write: _Write) -> None:
        size = sum(self.program.samples[array.name].nbytes for array in write.inputs)
        if write.place and size > min(work(self.program.body, self.ranges), _CACHED):
            self.logged.append(write)
        else:
            self.whole |= write.inputs

    def is_the_users(self, array: Var) -> bool:
        """The log goes by address, and must not hold one in a kernel's own array, which is freed."""
        found, pending = {array}, [array]
        while pending:
            var = pending.pop()
            if not isinstance(var.type, Array) or not (self.sources[var] or var in self.visible):
                return False
            for value in self.sources[var]:
                if not isinstance(source := value.array if isinstance(value, View | Reshape) else value, Var):
                    return False
                pending += {source} - found
                found.add(source)
        return True


def _add_part(parts: list[list[Span]], new: list[Span]) -> None:
    """Boxes that are only a few elements apart become one."""
    for at, old in enumerate(parts):
        gaps = [[linear(a) - linear(b) for a, b in zip(*pair, strict=True)] for pair in zip(new, old, strict=True)]
        if not any(gap.terms or abs(gap.constant) > _SHORT_AXIS for pair in gaps for gap in pair):
            parts[at] = [
                (plus(low, min(below.constant, 0)), plus(high, max(above.constant, 0)))
                for (low, high), (below, above) in zip(old, gaps, strict=True)
            ]
            return
    parts.append(new)


def _is_same_in_python(expr: Expr) -> bool:
    if isinstance(expr, Map):
        return expr.op in _SAME_IN_PYTHON and expr.args[-1].type in (INT, BOOL)
    return not isinstance(expr, Load | Call)


def _for_python(expr: Expr) -> Expr:
    """A division by zero is never reached, and must not raise here."""
    expr = map_children(expr, _for_python)
    if isinstance(expr, Map) and expr.op in ("wrap", "remainder", "floor_divide") and expr.type == INT:
        value, by = expr.args
        return make.apply(expr.op.replace("wrap", "remainder"), value, make.select(make.equal(by, 0), 1, by))
    return expr


def _checked(expr: Expr) -> Expr:
    """The last trip of a loop may never come, so nothing says that its index fits 64 bits."""
    expr = map_children(expr, _checked)
    if isinstance(expr, Map) and expr.op in ("add", "subtract", "multiply") and expr.type == INT:
        return Map(f"checked_{expr.op}", expr.args, of=INT)
    return expr


def _with_logging(program: Program, logged: list[_Write]) -> Block:
    names = Names(program)
    boxes: dict[int, dict[Box, None]] = defaultdict(dict)
    for stmt, box in filter(None, (write.place for write in logged)):
        boxes[id(stmt)][box] = None

    def logging(stmt: Stmt, box: Box) -> Stmt:
        rank = len(box.spans)
        if isinstance(stmt, Store):
            formula, ends = Support("log_element")(X, Y, operands(rank, 2)), stmt.index
        else:
            formula = Support("log_box")(X, Y, operands(rank, 2), operands(rank, 2 + rank))
            ends = tuple(_checked(span[side]) for side in (0, 1) for span in box.bounds)
        return Assign(names.fresh(INT, "logged"), Call(formula, (UNDO_LOG, box.array, *ends), "effect", of=INT))

    def rewritten(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            yield from (logging(stmt, box) for box in boxes[id(stmt)])
            yield map_blocks(stmt, rewritten)

    return tuple(rewritten(program.body))
