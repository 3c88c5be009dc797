"""From a region and its captured entries to a candidate in plain NumPy."""

import ast
import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from speedwell.candidate import AS_CAPTURED, Candidate, Entry, Grade, Refusal, Region
from speedwell.compiler.analysis.decisions import inexact_operation
from speedwell.compiler.arrays.classes import with_classes, without_list_conversions
from speedwell.compiler.arrays.empty_loops import ODD_SIZE, with_fewer_checks
from speedwell.compiler.arrays.lanes import Lanes
from speedwell.compiler.arrays.lowering import cannot_spell
from speedwell.compiler.arrays.nests import CannotBatch
from speedwell.compiler.arrays.printer import Printer
from speedwell.compiler.arrays.script import Line
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Call, Expr, For, Map, Program, Reduce, Return, Var, While, placeholder
from speedwell.compiler.ir.types import Array, List, Scalar
from speedwell.compiler.ir.walk import assigned, expressions, statements
from speedwell.compiler.kernels.propose import stage_variants
from speedwell.compiler.passes.caveats import possible_flips_in
from speedwell.compiler.passes.simplify import simplify
from speedwell.compiler.stage.builder import Unsupported
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.stage.region import Staged
from speedwell.compiler.variants import emit_variants, exits_in, indented, inlined_in, refusal_for
from speedwell.runtime.guards.stamps import names_bound

_LARGE_COPY = 200
_MOST_STATEMENTS = 400
_MOST_PLAIN_LINES = 30
_MAY_WARN = ("floor_divide", "remainder", "wrap")
_REORDERED = "sums in another order"


def propose(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    """A fast path, which changes nothing if it declines."""
    return _propose(region, entries, entry, is_plain=False) if region.kind != "trips" else []


def propose_plain(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    """Code that needs only NumPy, to take the place of the user's lines. A check that fails stops the program."""
    return _propose(region, entries, entry, is_plain=True) if region.kind in ("run", "tail") else []


@dataclass(frozen=True)
class _Printed:
    staged: Staged
    lines: list[str]
    loops: int
    rounding: set[str]
    reordered: set[Var]
    fails_late: bool

    def function(self, name: str) -> str:
        header = f"def {name}({', '.join(['module', *self.staged.parameters])}):"
        return "\n".join([header, *indented([*self.staged.program.prologue, *self.lines])]) + "\n"


def _propose(region: Region, entries: Sequence[Entry], entry: str, is_plain: bool) -> list[Candidate] | Refusal:
    try:
        variants = stage_variants(region, entries)
        if not all(_has_only_numbers(staged.program) for staged in variants):
            return []
        if is_plain and len(variants) > 1:
            raise CannotBatch("it runs with several kinds of input")
        printed = [_print(region, staged, is_plain) for staged in variants]
    except (Unsupported, CannotBatch) as problem:
        return refusal_for(region, problem)
    rounding = set[str]().union(*(each.rounding for each in printed))
    reordered = sorted({array.stem or "a list" for each in printed for array in each.reordered})
    flips = possible_flips_in((staged.program for staged in variants), partial(_inexact, sums=bool(reordered)))
    note = f"The additions to `{'`, `'.join(reordered)}` are made in another order, which later code may decide on."
    loops = printed[0].loops
    candidate = Candidate(
        region,
        entry,
        emit_variants(entry, variants[0].parameters, [each.function for each in printed]),
        "numpy",
        f"replaced {loops} loop{'s' * (loops != 1)} with NumPy operations on whole arrays",
        Grade.ROUNDING if rounding else Grade.IDENTICAL,
        assumptions=(AS_CAPTURED, *sorted(rounding)),
        caveats=(*variants[0].caveats, *flips, *([note] if reordered else [])),
        copies_inputs=variants[0].copied_items > _LARGE_COPY,
        inlined=inlined_in(variants),
        exits=exits_in(variants),
        fails_late=printed[0].fails_late,
    )
    return [candidate]


def _has_only_numbers(program: Program) -> bool:
    types = [var.type for var in (*program.inputs, *assigned(program.body))]
    is_known = all(type(of) in (Scalar, List) or (type(of) is Array and of.rank) for of in types)
    return is_known and not any(isinstance(var.type, List) for var in program.inputs)


def _inexact(expr: Expr, sums: bool = False) -> str | None:
    """With `sums`, any addition may be one that is reordered."""
    match expr:
        case Reduce("sum" | "prod") if expr.type.holds_floats:
            return _REORDERED
        case Map("add" | "subtract") if sums and expr.type.holds_floats:
            return _REORDERED
        case Map(op) if op.startswith("math."):
            return f"another version of {op.removeprefix('math.')}"
    return inexact_operation(expr)


def _print(region: Region, staged: Staged, is_plain: bool) -> _Printed:
    program, steps = staged.program, list(statements(staged.program.body))
    if staged.first_print:
        raise CannotBatch("it prints")
    if not any(isinstance(stmt, For) for stmt in steps):
        raise CannotBatch("it has no `for` loop to batch")
    if program.must_be_brief or len(steps) > _MOST_STATEMENTS:
        raise CannotBatch("a signal handler may be waiting for it" if program.must_be_brief else "it is too long")
    for stmt in steps:
        if isinstance(stmt, Assign) and isinstance(stmt.value, Call):
            raise cannot_spell(stmt.value)
        if isinstance(stmt, While) and not any(isinstance(each, For) for each in statements(stmt.body)):
            raise cannot_spell(stmt)
    program = simplify(with_fewer_checks(simplify(program)))
    rounding = {*program.rounding, *filter(None, map(_inexact, expressions(program.body)))}
    program = with_classes(program)
    printer = Printer(program, region.path, comments=not is_plain)
    *body, last = program.body
    assert isinstance(last, Return)
    epilogue, printer.of_numpy_numbers = without_list_conversions(program, printer.tables)
    for guard in program.guards:
        top = Lanes(printer.context, printer.script.lines)
        top.require(top.value(guard).text, ODD_SIZE)
    printer.block(tuple(body), printer.script.lines)
    if not printer.nests:
        raise CannotBatch("it has no `for` loop to batch")
    results = [printer.result(value) for value in last.values]
    taken = {*staged.taken, *(region.local_names - names_bound(region.body) if is_plain else ())}
    finished, names = printer.script.finish(results, taken)
    lines = [text for _, text in finished]
    opening = list(takewhile(lambda line: line.startswith("require(") and ODD_SIZE in line, lines[:-1]))
    lines = lines[len(opening) :]
    if any(expr.type.holds_floats or getattr(expr, "op", "") in _MAY_WARN for expr in expressions(program.body)):
        lines = ["with np.errstate(all='ignore'):", *indented(lines)]
    if not is_plain and _may_fail_after_writing(finished):
        lines = _all_or_nothing(lines, printer, taken)
    lines = [*opening, *lines]
    for position, name in enumerate(names):
        if re.fullmatch(r"\(-?[\d.]+\)|\((True|False)\)|len\(\w+\)", name):  # it has that class already
            cls = type(make.const(0, last.values[position].scalar).value).__name__
            epilogue = re.sub(rf"(?<![\w.]){cls}\({placeholder(position)}\)", name, epilogue)
        epilogue = epilogue.replace(placeholder(position), name)
    lines += ast.unparse(ast.parse(epilogue)).split("\n")
    if is_plain:
        _refuse_unless_plain(lines, staged)
    loops = sum(isinstance(stmt, For) for stmt in statements(printer.nests))
    fails_late = any(text.startswith(" ") and "require(" in text for _, text in finished)
    rounding |= {_REORDERED} if printer.reordered else set()
    return _Printed(staged, lines, loops, rounding, printer.reordered, fails_late)


def _may_fail_after_writing(finished: list[tuple[Line, str]]) -> bool:
    """No, if the stores to the user's arrays come last and outside any loop."""
    first = next((at for at, (line, _) in enumerate(finished) if line.writes == "given"), len(finished))
    is_last = all(line.writes for line, _ in finished[first:])
    return not is_last or any(line.writes_given_in_a_loop for line, _ in finished)


def _all_or_nothing(lines: list[str], printer: Printer, taken: set[str]) -> list[str]:
    program = printer.program
    written = printer.analyses.aliases.changed_by(program.body)
    arrays = [var.name for var in program.inputs if var in written and var.name not in program.private]
    used = taken | set(re.findall(r"\w+", "\n".join(lines)))
    copies = {array: unused_name(f"{array}_before", used) for array in arrays}
    saving = [f"{copy} = {array}.copy()" for array, copy in copies.items()]
    restoring = [f"{array}[...] = {copy}" for array, copy in copies.items()]
    return [*saving, "try:", *indented(lines), "except Exception:", *indented([*restoring, "raise"])]


def _refuse_unless_plain(lines: list[str], staged: Staged) -> None:
    tree = ast.parse("\n".join(lines))
    mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    own = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if mentioned - own - staged.taken - {"np", "require", *vars(builtins)}:
        raise CannotBatch("its results need support code to be handed back")
    if len(lines) > _MOST_PLAIN_LINES:
        raise CannotBatch(f"in NumPy it takes {len(lines)} lines, too many for a rewrite")
