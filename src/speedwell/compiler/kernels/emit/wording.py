"""The last steps before a kernel is printed. What they give is meant for the printer, and is no longer well-formed IR.

A *word* is a call that `runtime/kernels/shorthand.py` spells out. One about a loop is the first thing in its body.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.effects import Aliases, breaks_out, is_memory, reads, writes
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Applied, Builtin, Items, Support, operands
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Call,
    Dim,
    Expr,
    For,
    Map,
    Program,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.types import FLOAT, INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    expressions,
    map_blocks,
    map_children,
    map_expressions,
    map_operands,
    subexpressions,
    substitute,
)
from speedwell.compiler.kernels.passes.peel import may_vectorise
from speedwell.compiler.kernels.passes.usual_sizes import small_arrays, usual_sizes

LOOP_WORDS = ("between_wraps", "polled")
_AXES = ("planes", "rows", "columns")


def word(name: str, *args: Expr, hidden: tuple[Expr, ...] = (), **keywords: tuple[Expr, ...]) -> Stmt:
    """Its long form also reads what is `hidden`."""
    given, lists = list(args), {}
    for keyword, items in keywords.items():
        lists[keyword] = operands(len(items), len(given))
        given += items
    formula = Support(name)(*operands(len(args)), **lists)
    return Assign(Var(".0", of=INT), Call(formula, (*given, *hidden), "effect", fails=False, of=INT))


def words_about(loop: For) -> tuple[dict[str, tuple[Expr, ...]], Block]:
    """The arguments of each, and the rest of the body."""
    found = {}
    for stmt in loop.body:
        match stmt:
            case Assign(_, Call(Applied(Support(name)), args)) if name in LOOP_WORDS:
                found[name] = args
    return found, loop.body[len(found) :]


def with_wraps_marked(program: Program) -> Program:
    """Marks the long loops that would vectorise, but for indices that wrap around."""
    ranges = ranges_of(program)

    def marked(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and may_vectorise(stmt, ranges) and not breaks_out(stmt.body):
            wraps = (expr for expr in expressions(stmt.body) if isinstance(expr, Map) and expr.op == "wrap")
            if any(ranges.form(wrap.args[0]).terms.get(stmt.var, 0) > 0 for wrap in wraps):
                return replace(stmt, body=(word("between_wraps"), *stmt.body))
        return map_blocks(stmt, lambda block: map(marked, block))

    return replace(program, body=tuple(map(marked, program.body)))


def with_usual_sizes(program: Program) -> Program:
    if not (sizes := usual_sizes(program)):
        return program
    arrays = tuple(small_arrays(program, next(iter(sizes))))
    tests = (make.equal(size, value) for size, value in sizes.items())
    hint = word("tuned_for", *tests, in_registers=arrays) if arrays else word("tuned_for", *tests)
    place = next(at for at, stmt in enumerate(program.body) if blocks(stmt))
    return replace(program, body=(*program.body[:place], hint, *program.body[place:]))


def with_named_sizes(program: Program) -> Program:
    """`n_rows, n_columns = u.shape`, for an input whose extents come up several times."""
    *body, last = program.body
    uses = Counter(expr for expr in expressions(body) if isinstance(expr, Dim) and expr.array in program.inputs)
    names, sizes = Names(program), dict[Expr, Var]()
    for array in program.inputs:
        own = sorted((size for size in uses if size.array == array), key=lambda size: size.axis)
        if isinstance(array.type, Array) and sum(uses[size] for size in own) > 1:
            rank, is_first = array.type.rank, not any(var.stem[2:] in _AXES for var in sizes.values())
            for size in own:
                axis = _AXES[size.axis - rank] if rank - size.axis <= len(_AXES) else f"axis_{size.axis}"
                stem = f"n_{axis}" if is_first else f"{array.name}_{axis}"
                sizes[size] = names.fresh(INT, f"n_{array.name}" if own == [Dim(array, 0)] else stem)

    def named(expr: Expr) -> Expr:
        return sizes.get(expr, expr) if isinstance(expr, Dim) else map_children(expr, named)

    start = (Assign(var, size) for size, var in sizes.items())
    return replace(program, body=(*start, *map_expressions(body, named), last))


def with_nested_calls(program: Program) -> Program:
    """A call whose result has no name goes into the next statement, if things then still happen in the same order."""
    counts, mentions, aliases = (
        Counter(assigned(program.body)),
        Counter(expressions(program.body)),
        Aliases(program.body),
    )

    def fits(call: Assign, stmt: Stmt) -> bool:
        parts, var = subexpressions(stmt), call.target
        if var.stem or counts[var] != 1 or mentions[var] != 1 or var not in parts:
            return False
        if isinstance(stmt, Append) and stmt.value == var:
            return not writes(call)
        if isinstance(stmt, Assign) and isinstance(stmt.value, Call) and isinstance(stmt.value.formula, Items):
            return stmt.value.args == (var,)
        is_lazy = any(isinstance(part, Map) and part.op in ("select", "and", "or") for part in parts)
        is_simple = isinstance(stmt, Assign | Store | Append) and not any(isinstance(part, Call) for part in parts)
        return is_simple and not (is_lazy or is_memory(var) or aliases.changed_by([call]) & reads(stmt))

    def nested(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in (map_blocks(stmt, nested) for stmt in block):
            match result[-1:]:
                case [Assign(target, Call() | Alloc() as value) as call] if fits(call, stmt):
                    result[-1] = map_operands(stmt, partial(substitute, values={target: value}))
                case _:
                    result.append(stmt)
        return tuple(result)

    return replace(program, body=nested(program.body))


def with_sums_from_zero(program: Program) -> Program:
    """Writes `0.0 + a + b` as `sum((a, b))`. The zero has to stay, since it turns a sum of -0.0 into 0.0."""

    def spelled(expr: Expr) -> Expr:
        terms: list[Expr] = []
        rest = expr
        while isinstance(rest, Map) and rest.op == "add" and rest.type == FLOAT:
            rest, last = rest.args
            terms.insert(0, last)
        if rest != make.const(0, FLOAT) or len(terms) < 2:
            return map_children(expr, spelled)
        return Call(Builtin("sum")(operands(len(terms))), tuple(map(spelled, terms)), fails=False, of=FLOAT)

    return replace(program, body=map_expressions(program.body, spelled))
