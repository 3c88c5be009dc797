"""Two ways of doing less than the loop does.

A sum over a broadcast of products or of squared differences goes to one function, which need not build the broadcast.
And where many lanes read the same few rows, work on those rows alone is done once for each, and then gathered.

Both write their lines beside the usual ones. Whichever nothing reads is dropped when the code is tidied.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch

from speedwell.compiler.ir.formulas import Applied, Items, Support
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import Assign, Check, Expr, If, Var
from speedwell.compiler.ir.printer import call_source
from speedwell.compiler.ir.types import List, Scalar, Type
from speedwell.compiler.ir.walk import assigned
from speedwell.compiler.tensors.emit.lanes import ROOT, Batch, Lanes, Scope, Tabulated, Terms
from speedwell.compiler.tensors.emit.searches import least_of, nearest_wanted, readers
from speedwell.compiler.tensors.nodes import Family, Op, Pick, TensorType, dtype_of, has_grad, rank_of, sample_of
from speedwell.compiler.tensors.passes.dependence import base_of

_LEAST_REPEATS = 3
"""Lanes for each row, for a table to pay."""
_LEAST_WORK = 16
"""Elements for each lane in the first operation on a row."""
_ROW_BY_ROW = (Family.MAP, Family.ALONG, Family.ROWS, Family.CONTRACT, Family.RESHAPE, Family.OTHER)
_LEAST = {"amin": "{0}", "argmin": "{1}", "min": "({0}, {1})"}
_STEPS = frozenset({"round", "floor", "ceil", "trunc", "frac", "sign", "sgn", "floordiv", "mod", "remainder", "fmod"})
_SHARE_AT_TIES = frozenset({"amax", "amin", "maximum", "minimum", "median"})
"""Equal elements share their gradient."""


def _elements(expr: Expr) -> int:
    return torch.numel(expr.type.sample) if isinstance(expr.type, TensorType) else 1


def note_terms(b: Batch, op: Op, args: list[Lanes], sources: list[str], found: Lanes) -> None:
    """After an element-wise operation. The `sources` are its operands, converted and aligned."""
    if b.plain or found.lengths or op.has_keywords or not dtype_of(op.type).is_floating_point:
        return
    if b.graph and has_grad(op.type):  # only element-wise steps can spare the lanes that are left out
        return
    arguments = op.formula.arguments if isinstance(op.formula, Applied) else ()
    is_binary = len(args) == len(arguments) == 2
    if op.name == "sqrt" and (search := b.searches.get(args[0].source)) and search.kind == "squares":
        b.searches[found.source] = replace(search, kind="root of squares")
    if op.name == "pow" and len(arguments) == 2 and isinstance(op.args[0].type, TensorType):
        is_square = getattr(op.args[1] if is_binary else arguments[1], "value", None) == 2
    else:
        is_square = op.name == "square" or (op.name == "mul" and is_binary and sources[0] == sources[1])
    if is_square and (terms := _terms_of(b, args[0], "difference")):
        b.terms[found.source] = replace(terms, kind="squared difference")
    elif op.name in ("sub", "mul") and is_binary and _is_table(b, op, args):
        kind = "product" if op.name == "mul" else "difference"
        b.terms[found.source] = Terms(kind, sources[0], sources[1], found.source)


def note_contraction(b: Batch, op: Op, args: list[Lanes], found: Lanes) -> None:
    """A sum of it over the trips is the same product with one more axis to contract."""
    if all(b.scope.depth - 1 in arg.full and not arg.lengths for arg in args) and not b.plain:
        equation = "...z" + op.detail.replace(",", ",...z").replace("->", "->...")
        b.contractions[found.source] = Terms(equation, args[0].source, args[1].source, found.source)


def _is_table(b: Batch, op: Op, args: list[Lanes]) -> bool:
    """Whether each operand may lack an axis that the other has."""
    if not all(isinstance(given.type, TensorType) and not arg.loose for arg, given in zip(args, op.args, strict=True)):
        return False
    if not all(
        arg.varies or dtype_of(given.type) == dtype_of(op.type) for arg, given in zip(args, op.args, strict=True)
    ):
        return False

    def lacks_one(arg: Lanes, given: Expr) -> bool:
        made = b.facts.definitions.get(given) if isinstance(given, Var) else None
        is_stretched = isinstance(made, Op) and made.name in ("repeat", "expand", "expand_as")
        return is_stretched or _elements(given) < torch.numel(op.type.sample) or not arg.full >= b.scope.axes  # type: ignore[attr-defined]

    return all(map(lacks_one, args, op.args))


def _is_current(b: Batch, terms: Terms) -> bool:
    """If an operand has changed since, the code has forgotten their first result."""
    return any(terms.first_result in suite.known.values() for suite in b.code.suites)


def _terms_of(b: Batch, value: Lanes, kind: str) -> Terms | None:
    terms = b.terms.get(value.source)
    return terms if terms and terms.kind == kind and _is_current(b, terms) else None


def summed_over_trips(b: Batch, share: Lanes, of: Type) -> str | None:
    """The sum along the last lane axis."""
    if share.scope.depth - 1 not in share.full or dtype_of(of) not in (torch.float32, torch.float64):
        return None
    if share.source in b.scattered:
        return b.scattered[share.source]
    if share.scope.depth == 1 and (table := b.tabulated.get(share.source)) and not table.is_read:
        return f"{table.distinct}.total({table.rows})"
    if (terms := b.contractions.get(share.source)) and _is_current(b, terms):
        return f"torch.einsum({terms.kind!r}, {terms.first}, {terms.second})"
    if not (terms := _terms_of(b, share, "product")):
        return None
    for factor, other in ((terms.first, terms.second), (terms.second, terms.first)):
        if share.scope.depth == 1 and (table := b.tabulated.get(factor)) and not table.is_read:
            return f"{table.distinct}.summed_products({table.rows}, {other})"
    return f"summed_products({terms.first}, {terms.second}, {-1 - rank_of(of)})"


def reduced(b: Batch, op: Op, x: Lanes, target: Var) -> str | None:
    """A sum, a norm or the least."""
    options = {name: value for name, value in op.detail or () if (name, value) != ("keepdim", False)}
    if len(op.args) != 1:
        return None
    if (op.name, options) == ("sum", {}) and (terms := _terms_of(b, x, "product")):
        return (
            None
            if _reaches_a_decision(b, target)
            else f"summed_products({terms.first}, {terms.second}, {', '.join(map(str, op.axes))})"
        )
    if op.axes != (-1,):
        return None
    if op.name in _LEAST and not options and (found := _nearest(b, x)):
        return _LEAST[op.name].format(*found)
    is_norm = (op.name, options) == ("norm", {"ord": 2})
    terms = _terms_of(b, x, "difference" if is_norm else "squared difference")
    if not terms or not (is_norm or (op.name, options) == ("sum", {})):
        return None
    count = nearest_wanted(b, target)
    any_order = dtype_of(op.type) == torch.float32 and not _reaches_a_decision(b, target)
    limit = f", nearest={count}" if count else ", any_order=True" * any_order
    if is_norm and not limit:
        return None
    function = "euclidean_distances" if is_norm else "squared_distances"
    name = b.let(f"{function}({terms.first}, {terms.second}{limit})")
    if count == "1" and not has_grad(op.type):
        b.searches[name] = replace(terms, kind="norm" if is_norm else "squares")
    return name


def _nearest(b: Batch, table: Lanes) -> list[str] | None:
    """Names for its least and for where that is, which do without the table."""
    if not (search := b.searches.get(table.source)) or not _is_current(b, search):
        return None
    return b.code.unpack(f"nearest_rows({search.first}, {search.second}, {search.kind!r})", ("least", "nearest"))


def read_of_least(b: Batch, op: Op, length: Lanes | None) -> str | None:
    """For `d[d.argmin()]`, and for a slice of this length from the start of something sorted."""
    table = b.values[base_of(op)]
    if table.scope is not b.scope or base_of(op) in b.facts.written:
        return None
    if length and not length.varies and (terms := b.sorted.get(table.source)) and _is_current(b, terms):
        return terms.kind.format(length)
    is_least = op.detail == (Pick.AT,) and least_of(b, op.args[1]) == base_of(op)
    return found[0] if is_least and (found := _nearest(b, table)) else None


def _reaches_a_decision(b: Batch, var: Var) -> bool:
    """Whether anything but a smooth function is computed from it. A matrix product could break a tie there."""
    reached = [var]
    for each in reached:
        if not isinstance(each.type, TensorType | Scalar | List) or not dtype_of(each.type).is_floating_point:
            return True
        for stmt in readers(each, b.program.body):
            name = getattr(getattr(stmt, "value", None), "name", "")
            if isinstance(stmt, If | Check) or name in _STEPS or (name in _SHARE_AT_TIES and has_grad(each.type)):
                return True
            changed = b.facts.changed_by((stmt,)) or set(assigned((stmt,)))
            reached += changed.difference(reached)
    return False


def repeated(b: Batch, op: Op, args: list[Lanes], target: Var) -> str | None:
    """For a `repeat` that only spells out what element-wise operations would broadcast."""
    if op.name != "repeat" or b.plain or op.has_keywords or args[0].lengths or any(arg.varies for arg in args[1:]):
        return None
    users = [stmt.value if isinstance(stmt, Assign) else None for stmt in readers(target, b.program.body)]
    if not all(isinstance(each, Op) and each.family == Family.MAP and not each.aliases for each in users):
        return None
    assert isinstance(op.formula, Applied)
    tensor, *counts = op.formula.arguments
    formula = Support("repeat_of")(tensor, *(counts[0].items if isinstance(counts[0], Items) else counts))
    return call_source(formula, b.aligned(args[0], rank_of(op.args[0].type), rank_of(op.type)), *args[1:])


def note_sorted(b: Batch, op: Op, x: Lanes, found: Lanes) -> None:
    options = dict(op.detail or ())
    if op.name in ("sort", "argsort") and op.axes == (-1,) and len(op.args) == 1 and not b.plain:
        call = f"sorted_start({x}, {{}}{''.join(f', {name}={value!r}' for name, value in options.items())})"
        b.sorted[found.source] = Terms(call + "[1]" * (op.name == "argsort"), x.source, "", found.source)


def note_part(b: Batch, whole: Lanes, part: Lanes, position: int) -> None:
    if terms := b.sorted.get(whole.source):
        b.sorted[part.source] = replace(terms, kind=f"{terms.kind}[{position}]")


def extent_of_terms(b: Batch, value: Lanes, axis: int) -> str | None:
    """Without a look at the value, which may then never be computed."""
    if (terms := b.sorted.get(value.source)) and _is_current(b, terms):
        return f"{terms.first}.shape[{axis}]"
    if (terms := b.terms.get(value.source)) and _is_current(b, terms):
        return f"broadcast_extent({terms.first}, {terms.second}, {axis})"
    return None


def note_rows(b: Batch, found: Lanes, source: str, extent: Expr, index: Lanes) -> None:
    """After each lane has read one row of a tensor that nothing stores to."""
    samples = dict(b.program.samples)
    trips = [sample_of(minus(loop.stop, loop.start), b.facts.definitions, samples) // loop.step for loop in b.batched]
    if len(trips) == b.scope.depth and not b.scope.subset:
        trips = [trips[axis] for axis in index.full]
    if b.plain or math.prod(trips) < _LEAST_REPEATS * sample_of(extent, b.facts.definitions, samples):
        return
    name = b.let(f"Distinct({index}, len({source}))", hint="distinct")
    scope = b.distinct.setdefault(name, Scope(ROOT, (f"{name}.count",), stems=("row",)))
    rows = Lanes(b.let(f"{name}.rows_of({source})", hint="rows"), scope, full=scope.axes)
    b.tabulated[found.source] = Tabulated(name, rows, is_read=True)


def once_for_each_row(
    b: Batch, op: Op, args: list[Lanes], target: Var, rule: Callable[[list[Lanes]], Lanes]
) -> Lanes | None:
    """For an operation whose operands vary with one index alone. The `rule` does it in the present scope."""
    varying = [arg for arg in args if arg.varies]
    tables = [b.tabulated[arg.source] for arg in varying if arg.source in b.tabulated]
    if len(tables) < len(varying) or len({table.distinct for table in tables}) > 1:
        return None
    if op.family not in _ROW_BY_ROW or not isinstance(op.type, TensorType) or any(arg.loose for arg in args):
        return None
    is_read = all(table.is_read for table in tables)
    if is_read and max(map(_elements, (target, *op.args))) < _LEAST_WORK:
        return None
    with b.entered(tables[0].rows.scope):
        rows = rule([b.tabulated[arg.source].rows if arg.varies else arg for arg in args])
    name, full = tables[0].distinct, varying[0].full
    found = replace(b.here(f"{name}.by_lane({rows})", target.stem), full=full)
    b.tabulated[found.source] = Tabulated(name, rows, is_read=False)
    which = Lanes(f"{name}.which", b.scope, full=full)
    return replace(found, row=(rows.source, which)) if op.type.rank == 1 else found
