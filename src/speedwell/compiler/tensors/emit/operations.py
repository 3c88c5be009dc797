"""One rule for each family of operations on tensors."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from speedwell.compiler.ir.formulas import Applied, Formula, Library, Method, Support
from speedwell.compiler.ir.nodes import Expr, Var
from speedwell.compiler.ir.printer import call_source
from speedwell.compiler.ir.types import INT, Opaque, Scalar
from speedwell.compiler.ir.walk import variables
from speedwell.compiler.tensors.emit import lists, subscripts, tables
from speedwell.compiler.tensors.emit.lanes import NOTHING, ROOT, Batch, Lanes, full_in_any, lengths_source
from speedwell.compiler.tensors.emit.numbers import extent_of, value_of
from speedwell.compiler.tensors.nodes import Family, Op, TensorType, dtype_of, has_grad, rank_of
from speedwell.compiler.tensors.passes.dependence import CannotBatch, base_of, operations
from speedwell.compiler.tensors.passes.gradients import makes_leaf
from speedwell.compiler.tensors.passes.pairs import is_over_pairs

_LINEAR = frozenset({"add", "sub", "neg", "to", "detach", "clone", "contiguous", "relu", "clamp", "clamp_min"})
"""They turn a gradient of zero into zero whatever their operands hold, so padding cannot spoil a gradient."""
_BROADCAST = (Family.MAP, Family.JOIN, Family.CONTRACT, Family.ROWS)
_AS_METHODS = {Support("plain_number"): "item", Support("without_graph"): "detach"}
"""What these do to a tensor. They leave a Python number as it is."""
_MASKED = frozenset({"where", "masked_fill"})
_PADDING = {
    **dict.fromkeys(("sum", "mean", "nansum", "any", "count_nonzero", "norm", "cumsum", "normalize"), 0.0),
    **dict.fromkeys(("prod", "all", "cumprod"), 1.0),
    **dict.fromkeys(("amax", "max", "argmax", "logsumexp", "softmax", "log_softmax"), -math.inf),
    **dict.fromkeys(("amin", "min", "argmin"), math.inf),
}
"""What to pad with so that the padding makes no difference."""
_KEEP_LENGTH = frozenset({"softmax", "log_softmax", "cumsum", "cumprod", "normalize"})
_IN_ANY_PLACE = frozenset({"sum", "mean", "nansum", "any", "all", "count_nonzero", "norm", "amax", "amin", "logsumexp"})
_NEED_ONE = frozenset({"amax", "max", "argmax", "amin", "min", "argmin"})


def operation(b: Batch, op: Op, target: Var) -> Lanes:
    stem = target.stem
    match op.family:
        case Family.READ:
            return subscripts.read(b, op, stem)
        case Family.WRITE:
            subscripts.write(b, op)
            return NOTHING
        case Family.POSITION:
            return subscripts.position(b, op, target)
        case Family.COLLECT:
            return _collected(b, op, stem)
        case Family.PAIRS:
            return _pairs(b, op)
        case Family.PART:
            whole, made = b.values[base_of(op)], b.facts.definitions[base_of(op)]
            assert isinstance(made, Op)
            parts = b.code.unpack(whole.source, [""] * len(made.sample))
            found = replace(whole, source=b.let(parts[op.detail], stem))
            tables.note_part(b, whole, found, op.detail)
            return found
    args = [b.lifted(value_of(b, arg)) for arg in op.args]
    if op.family == Family.HOLD and op.name == "number":
        found = (
            args[0] if not args[0].varies else replace(b.here(f"{args[0]}.to({dtype_of(op.type)})"), full=args[0].full)
        )
        return replace(found, source=b.aligned(found, 0, rank_of(op.type)), loose=True)
    if op.family == Family.MAP and (unit := {"add": "0", "mul": "1"}.get(op.name)) and len(args) == 2:
        for at in (0, 1):
            same = (dtype_of(op.args[1 - at].type), rank_of(op.args[1 - at].type)) == (
                dtype_of(op.type),
                rank_of(op.type),
            )
            tensor = isinstance(op.args[1 - at].type, TensorType) and not op.has_keywords
            if args[at] == Lanes(unit, loose=True) and same and tensor and b.scope is not ROOT:
                return args[1 - at]
    if any(arg.varies for arg in args):
        rule = partial(_by_family, b, op, target)
        has_own_table = op.callee == Support("unit_length") and args[0].row
        found = (not has_own_table and tables.once_for_each_row(b, op, args, target, rule)) or rule(args)
    else:
        shared = (b.scope is not ROOT and target not in b.facts.written) or isinstance(op.type, Scalar)
        found = Lanes(b.code.let(_called(b, op, args, args), stem, shared), loose=any(arg.loose for arg in args))
        found = _of_expected_kind(b, op, found)
    if op.name in ("amax", "amin") and has_grad(op.type) and not b.plain:  # `max()` gives a NaN another gradient
        b.code.require(f"not {found}.isnan().any()", f"`{op.name[1:]}` gets a NaN")
    if b.graph and makes_leaf(op):
        return Lanes(b.code.let(f"{b.graph}.enter({found}, {target.name!r})", stem, shared=False))
    return found


def _of_expected_kind(b: Batch, op: Op, found: Lanes) -> Lanes:
    if op.name == "layer" and isinstance(op.type, TensorType) and not _keeps_its_kind(op):
        source = f"expect_tensor({found}, {op.type.dtype}, {found.scope.depth + op.type.rank})"
        return replace(found, source=b.let(source))
    return found


def _by_family(b: Batch, op: Op, target: Var, args: list[Lanes]) -> Lanes:
    found = _of_expected_kind(b, op, _RULES[op.family](b, op, args, target))
    if op.family == Family.FILL or found.scope is not b.scope:
        return found
    is_broadcast = op.family in _BROADCAST and not op.name.endswith(("_as", "_like"))
    return replace(found, full=full_in_any(args if is_broadcast else args[:1]))


def _keeps_its_kind(layer: Op) -> bool:
    """Whether the dtype and rank of what it gives cannot depend on a setting that no guard reads."""
    kinds = {(dtype_of(of), rank_of(of)) for of in (layer.args[0].type, layer.type) if isinstance(of, TensorType)}
    return layer.family == Family.ALONG or (layer.family == Family.ROWS and bool(layer.axes) and len(kinds) == 1)


def _called(b: Batch, op: Op, args: list[Lanes], sources: Sequence[object]) -> str:
    if op.callee in _AS_METHODS and (args[0].varies or b.is_tensor(args[0], op.args[0].type)):
        return f"{sources[0]}.{_AS_METHODS[op.callee]}()"
    return call_source(op.formula, *sources)


def _pairs(b: Batch, op: Op) -> Lanes:
    size = value_of(b, op.args[0]).source
    i, j = b.code.unpack(whole := b.let(f"all_pairs({size}, {b.device})"), "ij")
    b.triangles[frozenset((i, j))] = size, i, j
    b.values[op.args[1]] = Lanes(b.code.size(i, 0), small=True)  # type: ignore[index]
    return Lanes(whole)


def _common_lengths(b: Batch, op: Op, args: list[Lanes]) -> dict[int, Lanes]:
    lengths: dict[int, Lanes] = {}
    for arg in args:
        for axis, length in arg.lengths.items():
            if lengths.setdefault(axis, length).source != length.source:
                b.require(b.here(f"{lengths[axis]} == {length}"), "tensors of different lengths meet")
    for arg, given in zip(args, op.args, strict=True):
        for axis, length in lengths.items():
            if axis not in arg.lengths and rank_of(given.type) >= -axis:
                extent = extent_of(b, arg, axis)
                b.code.require(f"{extent} == 1 or ({length} == {extent}).all()", "tensors of different lengths meet")
    return lengths


def _map(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    rank, dtype = rank_of(op.type), op.detail or dtype_of(op.type)
    lengths = _common_lengths(b, op, args)
    sources, tensors = list[str](), list[int]()
    for arg, given in zip(args, op.args, strict=True):
        source = b.aligned(arg, rank_of(given.type), rank)
        if arg.varies or (isinstance(given.type, TensorType) and not arg.loose):
            own = dtype_of(given.type)
            is_mask = op.name.startswith("logical_") or (own == torch.bool and op.name in _MASKED)
            counts_more = arg.varies or given.type != op.type
            if own != dtype and len(args) > 1 and not is_mask and not op.name.endswith("_like") and counts_more:
                source = b.let(f"{source}.to({dtype})")
            may_fail = not dtype.is_floating_point and op.name in ("floordiv", "mod", "pow", "remainder", "div")
            if lengths and (may_fail or (has_grad(op.type) and op.name not in _LINEAR)):
                source = b.let(f"padded({source}, {b.in_use(lengths, rank)}, 1)")
            tensors.append(len(sources))
        sources.append(source)
    ranks = {rank_of(op.args[at].type) for at in tensors}
    operands = list(sources)
    grows = any(not args[at].full >= b.scope.axes for at in tensors)
    if rank and len(tensors) > 1 and ((b.scope.depth > 1 and grows) or len(ranks - {0}) > 1 or rank > 1):
        sources[tensors[0]] = f"within_memory({', '.join(sources[at] for at in tensors)})"
    found = b.here(_called(b, op, args, sources), target.stem, lengths)
    tables.note_terms(b, op, args, operands, found)
    _note_unpacked(b, op, args, found)
    rows = len(args) == 2 and not op.has_keywords and all(arg.row for arg in args)
    pair = (op.name, args[0], args[1]) if rows and {dtype_of(arg.type) for arg in op.args} == {dtype} else None
    return replace(
        found, pair=pair, loose=all(arg.loose or not arg.varies for arg in args) and any(a.loose for a in args)
    )


def _note_unpacked(b: Batch, op: Op, args: list[Lanes], found: Lanes) -> None:
    """What is done to the elements that a mask has picked can be done where they were."""
    vectors = [at for at, given in enumerate(op.args) if rank_of(given.type)]
    if len(vectors) != 1 or not dtype_of(op.args[vectors[0]].type).is_floating_point:
        return
    has_other_slopes = any(has_grad(given.type) for given in op.args if not rank_of(given.type))
    if len(parts := b.unpacked.get(args[vectors[0]].source, ())) == 2 and (op.name in _LINEAR or not has_other_slopes):
        whole = b.here(b.padded_anywhere(args[vectors[0]], 1, 1))
        given = [whole if at in vectors else arg for at, arg in enumerate(args)]
        b.unpacked[found.source] = parts[0], _map(b, op, given, b.names.fresh(op.type))


def _by_kernel(b: Batch, kernel: str, first: Lanes, second: Lanes, op: Op, stem: str) -> Lanes | None:
    """For pairs of rows that a loop inside a loop has picked, or a loop over pairs."""
    nested = (len(b.batched) > 1 or _is_sparse(b)) and dtype_of(op.type) in (torch.float32, torch.float64)
    if not (b.options.kernels and nested and first.row and second.row):
        return None
    (left, i), (right, j) = ((matrix, b.lifted(index).source) for matrix, index in (first.row, second.row))
    if kernel == "pair_distances" and left == right and (triangle := b.triangles.get(frozenset((i, j)))):
        size, i, j = triangle
        names = [left, *(var.name for var in b.program.inputs if b.values[var].source == left)]
        is_whole = any(size == f"len({name})" for name in names)
        source = f"all_pair_distances({left}{f'[:{size}]' * (not is_whole)}, {i}, {j})"
    elif b.plain:
        return None
    else:
        source = f"{kernel}({left}, {i}, {right}, {j})"
    b.used_kernel = True
    return b.here(source, stem)


def _is_sparse(b: Batch) -> bool:
    """Whether the lanes are some of a nest's trips, picked out onto one axis."""
    return any(is_over_pairs(loop, b.facts) for loop in b.batched) or (bool(b.scope.subset) and len(b.batched) > 1)


def _shifted(op: Op, lengths: dict[int, Lanes]) -> dict[int, Lanes]:
    """Where the padded axes are afterwards."""
    result = op.sample[0].ndim if isinstance(op.type, Opaque) else rank_of(op.type)
    gained = result - rank_of(op.args[0].type)
    if op.name == "transpose":
        swap = {op.axes[0]: op.axes[1], op.axes[1]: op.axes[0]}
        return {swap.get(axis, axis): length for axis, length in lengths.items()}
    if op.name == "unsqueeze":
        return {axis - (axis <= op.axes[0]): length for axis, length in lengths.items()}
    if gained >= 0 or op.name == "flatten":
        return {axis - gained * (axis < min(op.axes, default=0)): length for axis, length in lengths.items()}
    return {axis + sum(gone > axis for gone in op.axes): length for axis, length in lengths.items()}


def _along(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    x, rank, stem = b.laned(args[0], op.args[0].type), rank_of(op.args[0].type), target.stem
    options = dict(op.detail or ())
    touched = {axis: length for axis, length in x.lengths.items() if axis in op.axes}
    if op.name in ("topk", "sort", "argsort") and (touched or any(arg.varies for arg in args[1:])):
        return _ranked(b, op, x, args[1:], target)
    if any(arg.varies for arg in args[1:]):
        return _any(b, op, args, target)
    if x.pair and (x.pair[0], op.name, options) in (("sub", "norm", {"ord": 2}), ("mul", "sum", {})):
        kernel = "pair_distances" if op.name == "norm" else "pair_products"
        if (_is_sparse(b) or op.name == "norm" or b.scope.depth > 1) and not rank_of(op.type):
            if found := _by_kernel(b, kernel, x.pair[1], x.pair[2], op, stem):
                return found
    if source := tables.reduced(b, op, x, target):
        return b.here(source, stem)
    if op.name in ("transpose", "unsqueeze", "to") or not x.lengths:
        found = b.here(call_source(op.formula, x, *args[1:]), stem, _shifted(op, dict(x.lengths)))
        tables.note_sorted(b, op, x, found)
        if x.row and op.callee == Support("unit_length") and not b.plain:
            return replace(found, row=(b.let(call_source(op.formula, f"finite_rows({x.row[0]})", *args[1:])), x.row[1]))
        return found
    if not touched:
        matters = has_grad(op.type) or isinstance(op.type, Opaque) or not dtype_of(op.args[0].type).is_floating_point
        source = b.padded(x, rank, 0) if matters else x.source
        return b.here(call_source(op.formula, source, *args[1:]), stem, _shifted(op, dict(x.lengths)))
    if op.name not in _PADDING or options.get("ord", options.get("p", 1)) <= 0 or len(args) > 1:
        return _any(b, op, args, target)
    if op.name in _NEED_ONE:
        for length in touched.values():
            b.require(b.here(f"{length} > 0"), "the best of nothing is wanted")
    left = {axis: length for axis, length in x.lengths.items() if axis not in touched or op.name in _KEEP_LENGTH}
    formula = _as_sum(op.formula) if op.name == "mean" else op.formula
    fill = _PADDING[op.name] > 0 if dtype_of(op.args[0].type) == torch.bool else _PADDING[op.name]
    source = call_source(formula, (b.padded_anywhere if op.name in _IN_ANY_PLACE else b.padded)(x, rank, fill))
    if op.name == "mean":
        count = b.here(" * ".join(extent_of(b, x, axis).source for axis in op.axes))
        # A lane with nothing in it gives NaN, as it did. The gradient of that ends in the padding.
        source = f"{source} / {b.aligned(count, 0, rank_of(op.type))}"
    return b.here(source, stem, _shifted(op, left))


def _as_sum(mean: Formula) -> Formula:
    assert isinstance(mean, Applied) and isinstance(mean.callee, Library | Method)
    return replace(mean, callee=replace(mean.callee, name="sum"))


def _ranked(b: Batch, op: Op, x: Lanes, rest: list[Lanes], target: Var) -> Lanes:
    [axis], rank, options = op.axes, rank_of(op.args[0].type), dict(op.detail or ())
    length = extent_of(b, x, axis)
    k = length if op.name != "topk" else rest[0] if rest else Lanes(str(options["k"]))
    largest = options.get("largest", True) if op.name == "topk" else options.get("descending", False)
    if len(rest) > 1 or not options.get("sorted", True):
        raise CannotBatch(f"`{op.name}` gets options that differ from trip to trip")
    parts = {each.detail for _, each in operations(b.program.body) if each.args[:1] == (target,)}
    pad = b.padded_anywhere if op.name != "argsort" and parts == {0} else b.padded
    values = pad(x, rank, -math.inf if largest else math.inf)
    source = f"ragged_topk({values}, {b.laned(k, INT)}, {length}, {axis}, {largest})" + "[1]" * (op.name == "argsort")
    lengths = {other: n for other, n in x.lengths.items() if other != axis} | ({axis: k} if k.varies else {})
    return b.here(source, "", lengths)


def _rows(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    count, rank = op.detail, rank_of(op.args[0].type)
    given = [b.laned(arg, each.type) for arg, each in zip(args[:count], op.args, strict=False)]
    ranks = [rank_of(each.type) for each in op.args[:count]]
    lengths = [{axis + own: n for axis, n in arg.lengths.items()} for arg, own in zip(given, ranks, strict=True)]
    allowed = set(range(rank)) if op.name == "elementwise" else {0} if op.axes else set()
    if any(arg.varies for arg in args[count:]) or any(set(x) - allowed or set(x) != set(lengths[0]) for x in lengths):
        return _any(b, op, args, target)
    for axis, length in lengths[0].items():
        for other in (each[axis] for each in lengths[1:] if each[axis].source != length.source):
            b.require(b.here(f"{length} == {other}"), "tensors of different lengths meet")
    sources = [replace(arg, source=b.padded(arg, own, 0)) for arg, own in zip(given, ranks, strict=True)]
    kept = {axis - rank_of(op.type): length for axis, length in lengths[0].items()}
    if b.plain:
        last = b.scope.depth - 1 + bool(op.axes)
        whole = [b.let(b.everywhere(arg, own)) for arg, own in zip(sources, ranks, strict=True)]
        called = b.let(
            call_source(op.formula, *(each + f".flatten(0, {last})" * bool(last) for each in whole), *args[count:])
        )
        return b.here(called + f".unflatten(0, {whole[0]}.shape[:{last + 1}])" * bool(last), target.stem, kept)
    names = [b.code.parameter(at) for at in range(count)]
    function = f"lambda {', '.join(names)}: {call_source(op.formula, *names, *args[count:])}"
    function = re.sub(r"^lambda (\w+): (\w+)\(\1\)$", r"\2", function)
    listed = ", ".join(map(str, sources))
    return b.here(f"as_rows({function}, {b.scope.depth}, {bool(op.axes)}, {listed})", target.stem, kept)


def _join(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    parts = [b.laned(arg, given.type) for arg, given in zip(args, op.args, strict=True)]
    if not any(part.lengths for part in parts):
        whole = (b.everywhere(part, rank_of(given.type)) for part, given in zip(parts, op.args, strict=True))
        return b.here(call_source(op.formula, *whole), target.stem)
    first = -rank_of(op.type)
    if op.name == "cat" and op.axes == (first,):
        return concatenated(b, parts, first)
    if op.name == "cat" and all(set(part.lengths) <= set(op.axes) for part in parts):
        return _swapped(
            b, concatenated(b, [_swapped(b, part, first, *op.axes) for part in parts], first), first, *op.axes
        )
    return _any(b, op, args, target)


def _swapped(b: Batch, value: Lanes, one: int, other: int) -> Lanes:
    lengths = {{one: other, other: one}.get(axis, axis): length for axis, length in value.lengths.items()}
    return b.here(f"{value}.transpose({one}, {other})", "", lengths)


def concatenated(b: Batch, parts: list[Lanes], axis: int) -> Lanes:
    """The rows of each, one after the other. `axis` is their first."""
    parts = [b.lifted(part) for part in parts if part != NOTHING] or [NOTHING]
    if len(parts) == 1:
        return parts[0]
    if any(set(part.lengths) - {axis} for part in parts):
        raise CannotBatch("a list holds tensors of different lengths")
    if all(part.varies and not part.lengths and not part.optional for part in parts):
        whole = [b.concatenations.get(part.source) or b.everywhere(part, -axis) for part in parts]
        found = replace(b.here(f"torch.cat([{', '.join(whole)}], {axis})"), full=b.scope.axes)
        b.concatenations[found.source] = ", ".join(whole)
        return found
    listed = ", ".join(f"({part}, {part.lengths.get(axis)})" for part in parts)
    found = rows_from(b, f"lanes_joined({b.scope.shape}, {listed})", axis, any(part.lengths for part in parts))
    return replace(found, optional=all(part.optional for part in parts))


def rows_from(b: Batch, source: str, axis: int, ragged: bool) -> Lanes:
    if not ragged:
        return b.here(f"{source}[0]")
    rows, counts = b.code.unpack(source, ("rows", "counts"))
    return Lanes(rows, b.scope, {axis: Lanes(counts, b.scope)})


def _contract(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    left, right = args
    operands, result = op.detail.split("->")
    letters = operands.split(",")
    if not result and (found := (_is_sparse(b) and _by_kernel(b, "pair_products", left, right, op, target.stem))):
        return found
    lengths = {
        result.index(own[axis]) - len(result): length
        for arg, own in zip(args, letters, strict=True)
        for axis, length in arg.lengths.items()
        if own[axis] in result
    }
    first, second = (b.padded(arg, len(own), 0) for arg, own in zip(args, letters, strict=True))
    if not right.varies:
        return b.here(f"{first} @ {second}", target.stem, lengths)
    if not result:
        return b.here(f"lane_dot({first}, {second})", target.stem)
    if len(result) > 1 or b.scope.depth > 1:
        sides = zip((first, second), letters, strict=True)
        sizes = [f"{side}.shape[{own.index(x) - len(own)}]" for side, own in sides for x in own if x in result]
        b.require_room([*b.scope.extents, *sizes])
    equation = f"{'...' * left.varies}{letters[0]},...{letters[1]}->...{result}"
    found = b.here(f"torch.einsum({equation!r}, {first}, {second})", target.stem, lengths)
    tables.note_contraction(b, op, args, found)
    return found


def _reshape(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    x, *extents = args
    if (
        x.lengths
        and extents
        and all(extent.source in ("1", "(-1)") for extent in extents)
        and rank_of(op.args[0].type) == 1
    ):
        key = [":" if extent.source != "1" else "None" for extent in extents]
        if key.count(":") == 1:
            return b.here(f"{x}[..., {', '.join(key)}]", target.stem, {key.index(":") - len(key): x.lengths[-1]})
    if x.lengths or any(extent.varies for extent in extents):
        raise CannotBatch("it reshapes tensors whose lengths differ from trip to trip")
    return b.here(f"{x}.reshape((*{x}.shape[:{b.scope.depth}], {', '.join(map(str, extents))}))", target.stem)


def _places(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    mask = b.padded(args[0], 1, 0)
    counts = Lanes(b.let(f"{mask}.sum(-1)", hint="counts"), b.scope)
    positions = b.let(f"true_places({mask}, {counts})", hint="positions")
    if not (b.plain or args[0].lengths):
        own = mask if _stays_as_it_is(b, op.args[0]) else b.let(f"{mask}.clone()", hint="mask")
        b.unpacked[positions] = (Lanes(own, b.scope, full=args[0].full),)
    return Lanes(positions, b.scope, {-1: counts})


def _stays_as_it_is(b: Batch, value: Expr) -> bool:
    """Until the backward pass: nothing stores to it, and only the region has it."""
    if not isinstance(value, Var) or value in b.facts.written or value in variables(b.program.body[-1]):
        return False
    return value not in b.program.inputs and b.facts.sharing(value) == {value}


def _item(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    given, dtype = op.args[0].type, dtype_of(op.type)
    # A number stays what it was when its tensor changes, even if the backward pass has saved it.
    copy = f".to({dtype})" if dtype_of(given) != dtype else ".clone()" * dtype.is_floating_point
    return b.here(args[0].source + ".detach()" * has_grad(given) + copy, target.stem)


def _hold(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    return b.here(args[0].source + f".to({dtype_of(op.type)})" * (dtype_of(op.args[0].type) != dtype_of(op.type)))


def _fill(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    rank = rank_of(op.type)
    if any(arg.varies for arg in args[rank:]):
        return _any(b, op, args, target)
    lengths = {axis - rank: size for axis, size in enumerate(args[:rank]) if size.varies}
    for length in lengths.values():
        b.require(b.here(f"{length} >= 0"), "a size is negative")
    sizes = [b.let(f"int({size}.max())") if size.varies else size.source for size in args]
    b.require_room(sizes[:rank])
    longest = b.laned(Lanes(b.code.let(call_source(op.formula, *sizes), target.stem, shared=False)), op.type)
    return replace(longest, lengths=lengths)


def _any(b: Batch, op: Op, args: list[Lanes], target: Var) -> Lanes:
    """Leaves it to `torch.vmap`."""
    varying = [at for at, arg in enumerate(args) if arg.varies]
    if any(isinstance(op.args[at].type, Scalar) for at in varying):
        name = op.name or (op.callee.name if op.callee else "")
        raise CannotBatch(f"`{name}` gets a number that differs from trip to trip")
    if source := tables.repeated(b, op, args, target):
        return b.here(source, target.stem)
    names = {at: b.code.parameter(position) for position, at in enumerate(varying)}
    body = call_source(op.formula, *(names.get(at, arg) for at, arg in enumerate(args)))
    function = f"lambda {', '.join(names.values())}: {body}"
    if not any(arg.lengths for arg in args):
        given = (b.everywhere(args[at]) if b.plain else args[at].source for at in varying)
        return b.here(f"each_lane({function}, {b.scope.depth}, {', '.join(given)})", target.stem)
    if isinstance(op.type, Opaque):
        raise CannotBatch(f"`{op.name}` gets tensors whose lengths differ from trip to trip")
    listed = ", ".join(f"({args[at]}, {lengths_source(args[at].lengths)})" for at in varying)
    return b.here(f"each_length({function}, {b.scope.shape}, {listed})", target.stem)


def _collected(b: Batch, op: Op, stem: str) -> Lanes:
    items = b.values[base_of(op)]
    detach = ".detach()" * (has_grad(op.args[0].type) and not has_grad(op.type))
    if items == NOTHING:
        raise CannotBatch("an empty list is joined")
    if not items.varies:
        source = lists.joined(b, base_of(op), op.axes[0]) if op.name == "cat" else lists.stacked(b, base_of(op))
        return Lanes(b.code.let(source + detach, stem, shared=False))
    items, first = b.lifted(items), -rank_of(op.args[0].type)
    if first in items.lengths and op.name != "rows":
        b.require(b.here(f"{items.lengths[first]} > 0"), "an empty list is joined")
    if op.name != "cat":
        return replace(items, source=b.let(items.source + detach, stem))
    if items.lengths:
        raise CannotBatch("it joins lists whose lengths differ from trip to trip")
    [axis] = op.axes
    return b.here(f"{items}.movedim({first}, {axis - 1}).flatten({axis - 1}, {axis}){detach}", stem)


_RULES: dict[Family, Callable[[Batch, Op, list[Lanes], Var], Lanes]] = {
    Family.MAP: _map,
    Family.ALONG: _along,
    Family.ROWS: _rows,
    Family.JOIN: _join,
    Family.CONTRACT: _contract,
    Family.RESHAPE: _reshape,
    Family.PLACES: _places,
    Family.ITEM: _item,
    Family.HOLD: _hold,
    Family.FILL: _fill,
    Family.OTHER: _any,
}
