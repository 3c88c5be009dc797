"""Expressions on Python's numbers. In lanes a number is a tensor of float64, int64 or bool."""

from dataclasses import replace

from speedwell.compiler.ir.nodes import Alloc, Const, Dim, Expr, Length, Load, Map, Var
from speedwell.compiler.ir.primitives import PRIMITIVES, TRANSCENDENTAL
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Array, List
from speedwell.compiler.ir.walk import variables
from speedwell.compiler.tensors.emit import lists, tables
from speedwell.compiler.tensors.emit.lanes import NOTHING, ROOT, Batch, Lanes, Walk, full_in_any, literal
from speedwell.compiler.tensors.emit.sizes import first_size
from speedwell.compiler.tensors.nodes import dtype_of, rank_of
from speedwell.compiler.tensors.passes.dependence import CannotBatch

_OPERATORS = {
    **{name: PRIMITIVES[name].source for name in (
        "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "negative", "absolute", "square",
        "less", "less_equal", "greater", "greater_equal", "equal", "not_equal",
        "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
    )},
    **{f"{kind}_{name}": PRIMITIVES[name].source
       for kind in ("checked", "wrapping") for name in ("add", "subtract", "multiply")},
    "float_floor_divide": "{0} // {1}", "float_remainder": "{0} % {1}", "wrap": "{0} % {1}",
    "power": "{0} ** {1}", "math.pow": "{0} ** {1}",
}  # fmt: skip
_FUNCTIONS = {
    **TRANSCENDENTAL,
    **{f"math.{name}": name for name in (*TRANSCENDENTAL.values(), "erf", "erfc", "lgamma")},
    **{name: name for name in ("sqrt", "isnan", "isinf", "isfinite", "hypot", "copysign", "fmod", "gcd")},
}
"""What `math` and `torch` both call each."""
_PLAIN = {
    **_OPERATORS,
    **{op: f"math.{name}({{all}})" for op, name in _FUNCTIONS.items()},
    **{name: f"float(np.{name}({{0}}))" for name in ("floor", "ceil", "trunc", "rint")},
    **{name: PRIMITIVES[name].source for name in ("and", "or", "not", "select", "minimum", "maximum", "invert")},
    "pick": "({all},)[1 + {0}]", "exact_float": "float({0})", "checked_truncate": "int({0})",
    "checked_power": "{0} ** {1}",
}  # fmt: skip
_IN_LANES = {
    **_OPERATORS,
    "and": "{0} & {1}", "or": "{0} | {1}", "not": "~{0}", "invert": "~{0}",
    "exact_float": "whole_numbers({0}, 2**53).double()", "checked_truncate": "whole_numbers({0}, {1}).long()",
}  # fmt: skip
_ON_TENSORS = {
    **{op: f"torch.{name}({{all}})" for op, name in _FUNCTIONS.items()},
    **{name: f"torch.{name}({{all}})" for name in ("floor", "ceil", "trunc", "minimum", "maximum", "sign")},
    "rint": "torch.round({0})", "select": "torch.where({all})",
    "checked_power": "whole_numbers({0}.double() ** {1}, 2**53).long()",
}  # fmt: skip
"""These take no Python numbers."""
_UNITS = {"add": "0", "checked_add": "0", "or": "False", "and": "True", "multiply": "1"}


def value_of(b: Batch, expr: Expr, stem: str = "") -> Lanes:
    """In the scope where it was computed, which may be an outer one."""
    match expr:
        case Const(value):
            return Lanes(literal(value), small=expr.type == INT and abs(value) < 2**31)
        case Var():
            return b.values[expr]
        case Dim():
            return _size(b, expr)
        case Length(items):
            held = b.values[items]
            if held.varies or held == NOTHING:
                return extent_of(b, held, -rank_of(items.type))
            return Lanes(b.let(f"len({held})"), small=True)
        case Map():
            return _mapped(b, expr, stem)
        case Load():
            return _loaded(b, expr, stem)
        case Alloc(of=List() as of) if b.scope is ROOT:
            return lists.new(b, of, stem)
        case Alloc(of=of) if not isinstance(of, Array):
            return NOTHING
    raise CannotBatch("it calls a function that has no form for tensors")


def _size(b: Batch, size: Dim) -> Lanes:
    held, axis = b.values[size.array], size.axis - rank_of(size.array.type)
    first = first_size(size, b.facts)
    if first != size and not held.lengths and variables(first) <= b.values.keys():
        if not (found := value_of(b, first)).varies:
            return replace(found, small=True)
    if size.array in b.program.inputs:
        return Lanes(b.code.size(size.array.name if b.plain else held.source, size.axis), small=True)
    return extent_of(b, held, axis)


def extent_of(b: Batch, value: Lanes, axis: int) -> Lanes:
    if axis in value.lengths:
        return replace(value.lengths[axis], small=True)
    extent = tables.extent_of_terms(b, value, axis) or f"{value}.shape[{axis}]"
    return Lanes("0" if value == NOTHING else b.let(extent), small=True)


def _loaded(b: Batch, load: Load, stem: str) -> Lanes:
    """An element of one of the user's NumPy arrays, or an item of a list."""
    held, index = b.values[load.array], [b.lifted(value_of(b, position)) for position in load.index]
    is_list = isinstance(load.array.type, List)
    if not held.varies and not any(position.varies for position in index):
        key = ", ".join(map(str, index))
        return Lanes(b.let(f"{held}[{key}]" if is_list else f"{held}.item({key})", stem))
    if (
        not is_list
        and not held.varies
        and len(index) == b.scope.depth == 1
        and load.array in b.program.inputs
        and (walk := index[0].walk)
        and walk.step == 1
    ):
        stretch = (":" if walk.start == "0" else f"{walk.start}:{walk.start} + ") + b.scope.extents[0]
        source = f"torch.tensor({held}[{stretch}], device={b.device})"
        return replace(b.here(source, stem), full=b.scope.axes)
    indices = [b.laned(position, INT).source for position in index]
    if len(held.lengths) > (-rank_of(load.array.type) in held.lengths):
        raise CannotBatch("a list holds tensors of different lengths")
    if held.varies:
        source, lanes = flat_lanes(b, held)
        indices.insert(0, lanes.source)
    else:
        source = b.let(lists.stacked(b, load.array) if is_list else f"array_as_tensor({held}).to({b.device})")
    return replace(b.here(f"rows_at({source}, {', '.join(indices)})", stem), full=full_in_any(index))


def flat_lanes(b: Batch, value: Lanes) -> tuple[str, Lanes]:
    """The value with one lane axis, and for each lane of this scope, its place along that."""
    depth = value.scope.depth
    numbers = Lanes(b.let(f"lane_numbers({value}.shape[:{depth}], {b.device})"), value.scope)
    return b.let(f"{value}.flatten(0, {depth - 1})") if depth > 1 else value.source, b.lifted(numbers)


def _walk_of(b: Batch, op: str, args: list[Lanes]) -> Walk | None:
    op = op.removeprefix("checked_")
    if op not in ("add", "subtract", "multiply") or sum(arg.varies for arg in args) != 1:
        return None
    moving, fixed = args if args[0].varies else args[::-1]
    if not moving.walk or (op == "subtract" and fixed is args[0]):
        return None
    if op == "multiply":
        factor = int(fixed.source) if fixed.source.isdigit() else 0
        start = "0" if moving.walk.start == "0" else f"({moving.walk.start}) * {factor}"
        return Walk(moving.walk.scope, start, moving.walk.step * factor) if factor else None
    start = f"{moving.walk.start} {'+' if op == 'add' else '-'} {fixed}".removeprefix("0 + ")
    return replace(moving.walk, start=start)


def _mapped(b: Batch, expr: Map, stem: str) -> Lanes:
    op, of = expr.op, expr.scalar
    args = [b.lifted(value_of(b, arg)) for arg in expr.args]
    sources = [arg.source for arg in args]
    if _UNITS.get(op) in sources and (of != FLOAT or args[0].loose or args[1].loose):
        return args[sources[0] == _UNITS[op]]
    if op in ("or", "and") and str(op == "or") in sources:
        return Lanes(str(op == "or"))
    if op in ("equal", "less_equal", "greater_equal") and sources[0] == sources[1]:
        if not expr.args[0].scalar.is_inexact:
            return Lanes("True")
    small = of == INT and all(arg.small for arg in args) and not op.endswith(("multiply", "power", "shift"))
    if not any(arg.varies for arg in args):
        return Lanes(b.let(_plain(expr, sources), stem), small=small)
    walk = _walk_of(b, op, args) if of == INT else None
    if op == "cast" or (op == "exact_float" and args[0].small):
        return replace(b.here(f"{args[0]}.to({dtype_of(of)})", stem), full=args[0].full)
    if op == "pick":
        chosen = b.laned(args[-1], of).source
        for at, option in enumerate(args[1:-1]):
            chosen = b.let(f"torch.where({b.laned(args[0], INT)} == {at}, {b.laned(option, of)}, {chosen})")
        return b.here(chosen)
    if op.startswith("checked_") and op != "checked_truncate":
        sources = [f"small_integers({arg})" if arg.varies and not arg.small else arg.source for arg in args]
    if op in ("minimum", "maximum") and of == INT and not all(arg.varies for arg in args):
        tensor, bound = sorted(args, key=lambda arg: not arg.varies)
        source = f"{tensor}.clamp({'max' if op == 'minimum' else 'min'}={bound})"
        return replace(b.here(source, stem), small=small, full=tensor.full)
    if op in _ON_TENSORS:
        sources = [b.laned(arg, given.type).source for arg, given in zip(args, expr.args, strict=True)]
    elif op not in _IN_LANES:
        raise CannotBatch(f"`{op}` of numbers has no form for tensors")
    source = (_ON_TENSORS.get(op) or _IN_LANES[op]).format(*sources, all=", ".join(sources))
    small |= bool(walk) and all(arg.small for arg in args)
    return replace(b.here(source, stem), walk=walk, small=small, full=full_in_any(args))


def _plain(expr: Map, sources: list[str]) -> str:
    of = expr.scalar
    python = {BOOL: "bool", INT: "int", FLOAT: "float"}
    if expr.op == "cast":
        return f"{python[of]}({sources[0]})" if of in python else f"np.{of.name}({sources[0]}).item()"
    if expr.op not in _PLAIN or of.is_complex:
        raise CannotBatch(f"it computes `{expr.op}` on NumPy's {of.name}")
    source = _PLAIN[expr.op].format(*sources, all=", ".join(sources))
    return source if of in python else f"np.{of.name}({source}).item()"
