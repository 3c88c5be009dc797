"""Reads and writes of tensors. An index that walks in step with a loop becomes a slice, and any other a gather."""

from dataclasses import dataclass, field, replace

from speedwell.compiler.ir.nodes import Const, Dim, Var
from speedwell.compiler.ir.types import INT, Scalar
from speedwell.compiler.tensors.emit import searches, tables
from speedwell.compiler.tensors.emit.lanes import ROOT, Batch, Lanes, Walk, full_in_any, subscripted
from speedwell.compiler.tensors.emit.numbers import flat_lanes, value_of
from speedwell.compiler.tensors.nodes import PICKED_FROM, Op, Pick, TensorType, dtype_of, has_grad, picks_of, rank_of
from speedwell.compiler.tensors.passes.dependence import CannotBatch, base_of


@dataclass(frozen=True)
class _Index:
    axis: int
    """Among the base's own axes that the key leaves."""
    positions: Lanes
    result_axis: int | None = None
    """Where its axis goes, if it is many positions in each lane."""
    window: tuple[Walk, str] | None = None
    """If they are as many neighbours in each lane: where they start, and their number."""


@dataclass
class _Place:
    """A subscript, split into a key that is the same for all lanes and the indices that are not."""

    tensor: Var
    base: Lanes
    key: list[str] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    """The place in the key of each axis that it leaves."""
    indices: list[_Index] = field(default_factory=list)
    lengths: dict[int, Lanes] = field(default_factory=dict)
    rank: int = 0

    @property
    def listed(self) -> list[int]:
        return [index.result_axis for index in self.indices if index.result_axis is not None]


def _stretch(start: object, count: object, step: int) -> str:
    reach = f"{count}" if step == 1 else f"{count} * {step}"
    return (f":{reach}" if str(start) == "0" else f"{start}:{start} + {reach}") + f":{step}" * (step != 1)


def _is_whole(b: Batch, place: _Place, axis: int, start: str, count: str, step: int) -> bool:
    return (start, step) == ("0", 1) and count == value_of(b, Dim(place.tensor, axis)).source


def _span(b: Batch, start: Lanes, length: Lanes, step: int) -> Lanes:
    """The positions of a slice in each lane. Beyond a lane's own length they are 0."""
    b.let(start.source, hint="start")
    offsets = b.let(
        f"torch.arange({f'int({length}.max())' if length.varies else length}, device={b.device})", hint="offsets"
    )
    source = f"{start}[..., None] + {f'{step} * ' * (step != 1)}{offsets}"
    source = f"({source}) * ({offsets} < {length}[..., None])" if length.varies else source
    return Lanes(b.let(source, hint="positions"), b.scope, full=start.full)


def _place_of(b: Batch, op: Op, writing: bool) -> _Place:
    place = _Place(base_of(op), b.values[base_of(op)])
    picks = picks_of(op)
    place.rank = sum(kind != Pick.AT for kind, _ in picks)
    result_axis = 0
    for axis, (kind, exprs) in enumerate(picks):
        args = [b.lifted(value_of(b, expr)) for expr in exprs]
        b.indexed.add((op.args[0], axis, *exprs))
        key, index, length, window = ":", None, None, None
        if kind == Pick.ALL:
            length = place.base.lengths.get(axis - len(picks))
        elif kind == Pick.SPAN:
            assert isinstance(exprs[2], Const)
            length = args[1] if args[1].varies else None
            b.let(args[1].source, hint=f"{place.tensor.stem}_length")
            if args[0].varies or (writing and length):
                index = _span(b, b.laned(args[0], INT), args[1], exprs[2].value)
                window = (args[0].walk, args[1].source) if args[0].walk and not length and exprs[2].value == 1 else None
            elif length or not _is_whole(b, place, axis, args[0].source, args[1].source, exprs[2].value):
                key = _stretch(args[0], b.let(f"int({length}.max())") if length else args[1], exprs[2].value)
        elif args[0].varies or (kind == Pick.LISTED and writing and b.scope is not ROOT):
            index, length = b.laned(args[0], exprs[0].type), args[0].lengths.get(-1)
        else:
            key = args[0].source
        if index:
            place.indices.append(_Index(len(place.slots), index, None if kind == Pick.AT else result_axis, window))
        if index or kind != Pick.AT:
            place.slots.append(axis)
        if length:
            place.lengths[result_axis - place.rank] = b.lifted(length)
        place.key.append(key)
        result_axis += kind != Pick.AT
    return place


def _in_front(view: str, axes: list[int], depth: int = 0) -> str:
    if axes == list(range(len(axes))):
        return view
    return f"{view}.movedim({tuple(depth + axis for axis in axes)}, {tuple(range(depth, depth + len(axes)))})"


def _sliced(b: Batch, place: _Place, every_axis: bool = True) -> str | None:
    """A view with the lane axes in front, or those that it varies along, if each index is a walk of another loop."""
    walks = [(index.positions.walk, index.axis) for index in place.indices if index.positions.walk]
    by_depth: dict[int, tuple[Walk, int]] = {walk.scope.depth: (walk, axis) for walk, axis in walks if walk.step > 0}
    if place.base.varies or not place.indices or len(by_depth) != len(place.indices):
        return None
    key = list(place.key)
    for walk, axis in by_depth.values():
        slot, count = place.slots[axis], walk.scope.extents[-1]
        is_whole = _is_whole(b, place, slot, walk.start, count, walk.step)
        key[slot] = ":" if is_whole else _stretch(walk.start, count, walk.step)
    axes = [by_depth[depth][1] for depth in sorted(by_depth)]
    lanes = [":" if depth + 1 in by_depth else "None" for depth in range(b.scope.depth)]
    if not every_axis:
        return _in_front(subscripted(place.base, key), axes)
    if axes != list(range(len(axes))):
        return subscripted(_in_front(subscripted(place.base, key), axes), lanes)
    for depth in reversed(range(b.scope.depth)):
        if lanes[depth] == "None":
            earlier = lanes[:depth].count(":")
            key.insert(place.slots[earlier - 1] + 1 if earlier else 0, "None")
    return subscripted(place.base, key)


def _strided(b: Batch, place: _Place) -> str | None:
    """A view as well, for a read of windows that slide with the loops, or of a tensor that outer lanes have made."""
    base, scope = place.base, b.scope
    while scope is not base.scope and scope.parent and not scope.subset:
        scope = scope.parent
    walks = [index.window[0] if index.window else index.positions.walk for index in place.indices]
    moving = {walk.scope.depth: (walk, index) for walk, index in zip(walks, place.indices, strict=True) if walk}
    if scope is not base.scope or base.lengths or place.lengths or len(moving) != len(walks):
        return None
    if min(moving) <= scope.depth or any(walk.step <= 0 for walk, _ in moving.values()):
        return None
    key, windows, fronts = list(place.key), "", []
    own = list(range(scope.depth, scope.depth + len(place.slots)))
    last = own[-1]
    for walk, index in (moving[depth] for depth in sorted(moving)):
        count, axis = walk.scope.extents[-1], scope.depth + index.axis
        fronts.append(axis)
        if index.window:
            reach = b.let(f"({count} - 1) * {walk.step} + {index.window[1]}".replace(" * 1 +", " +"), hint="reach")
            key[place.slots[index.axis]] = _stretch(walk.start, reach, 1)
            windows += f".unfold({axis}, {index.window[1]}, {walk.step})"
            own[own.index(axis)] = (last := last + 1)
        else:
            key[place.slots[index.axis]] = _stretch(walk.start, count, walk.step)
            own.remove(axis)
    order = (*range(scope.depth), *fronts, *own)
    view = subscripted(base, scope.colons + key) + windows + f".permute{order}" * (order != tuple(sorted(order)))
    lanes = [":" if depth <= scope.depth or depth in moving else "None" for depth in range(1, b.scope.depth + 1)]
    return subscripted(view, lanes)


def _gathering(b: Batch, place: _Place, base: Lanes) -> tuple[str, list[str]]:
    """A view with the indexed axes in front, and indices for them that broadcast against each other."""
    source, lanes = flat_lanes(b, base) if base.varies else (base.source, None)
    indices = ([_Index(-1, lanes)] if lanes else []) + place.indices
    view = subscripted(source, [":"] * base.varies + place.key)
    view = b.let(_in_front(view, [index.axis for index in place.indices], base.varies))
    aligned = []
    for index in indices:
        own = [":" if axis == index.result_axis else "None" for axis in place.listed]
        aligned.append(b.let(subscripted(index.positions, [*b.scope.colons, *own])))
    return view, aligned


def _gathered(b: Batch, place: _Place, base: Lanes) -> str:
    view, indices = _gathering(b, place, base)
    source = f"rows_at({view}, {', '.join(indices)})"
    if place.listed == list(range(len(place.listed))):
        return source
    axes = tuple(range(-place.rank, len(place.listed) - place.rank))
    return f"{source}.movedim({axes}, {tuple(axis - place.rank for axis in place.listed)})"


def _from_own_row(b: Batch, op: Op, place: _Place) -> str | None:
    """For `x[i, k]`, where `i` counts the outermost loop. With gradients, `gather` would save the program's tensor."""
    if b.plain or place.base.varies or place.rank or len(place.indices) != 2 or has_grad(op.args[0].type):
        return None
    walk, key = place.indices[0].positions.walk, list(place.key)
    if not walk or walk.scope.parent is not ROOT or walk.step <= 0:
        return None
    slot, count = place.slots[0], walk.scope.extents[0]
    if not _is_whole(b, place, slot, walk.start, count, walk.step):
        key[slot] = _stretch(walk.start, count, walk.step)
    return f"in_each_row({subscripted(place.base, key)}, {place.indices[1].positions})"


def read(b: Batch, op: Op, stem: str) -> Lanes:
    if least := tables.read_of_least(b, op, value_of(b, op.args[2]) if searches.is_start(op) else None):
        return replace(b.here(least, stem), full=b.values[base_of(op)].full)
    place = _place_of(b, op, writing=False)
    base = place.base
    # A later store would show through a view, and spoil what the backward pass has saved.
    copy = ".clone()" * (b.scope is not ROOT and base_of(op) in b.facts.written)
    if not place.indices:
        source = subscripted(base, base.scope.colons + place.key) + copy
        found = Lanes(b.code.let(source, stem, shared=b.scope is not ROOT), base.scope, full=base.full)
        if not place.lengths:
            return found
        found = b.laned(found, op.type)
        return replace(found, source=b.trimmed(found.source, place.lengths), lengths=place.lengths)
    view = _sliced(b, place) or _strided(b, place)
    source = view + copy if view else _from_own_row(b, op, place) or _gathered(b, place, base)
    if b.graph and getattr(b.facts.definitions.get(base_of(op)), "detail", None) == PICKED_FROM:
        source = f"leaves_lanes_out({source})"
    inherited = {axis: length for axis, length in place.lengths.items() if base.lengths}
    found = Lanes(
        b.trimmed(source, inherited, stem), b.scope, place.lengths, full=full_in_any(i.positions for i in place.indices)
    )
    found = replace(found, full=found.full | base.full) if view else found
    if place.rank == 1 and Pick.LISTED in op.detail and not base.lengths:
        _note_unpacked(b, op, found)
    if base.varies or copy or len(place.indices) != 1 or place.listed or place.lengths:
        return found
    [index] = place.indices
    rows = b.let(_in_front(subscripted(base, place.key), [index.axis]))
    if not view:
        tables.note_rows(b, found, rows, Dim(place.tensor, place.slots[index.axis]), index.positions)
    return replace(found, row=(rows, index.positions)) if place.rank == 1 else found


def _note_unpacked(b: Batch, op: Op, found: Lanes) -> None:
    """After a read of the elements of a vector that are at some positions."""
    picks = picks_of(op)
    [positions] = [args[0] for kind, args in picks if kind == Pick.LISTED]
    if len(mask := b.unpacked.get(b.lifted(value_of(b, positions)).source, ())) == 1:
        others = (arg for kind, args in picks if kind != Pick.LISTED for arg in args)
        kinds = tuple(Pick.ALL if kind == Pick.LISTED else kind for kind in op.detail)
        whole = read(b, replace(op, args=(op.args[0], *others), detail=kinds), "")
        b.unpacked[found.source] = *mask, b.laned(whole, op.type)


def write(b: Batch, op: Op) -> None:
    target, given = base_of(op), op.args[-1]
    place, value = _place_of(b, op, writing=True), b.lifted(value_of(b, given))
    if b.scope is ROOT and op.name not in ("set", "add"):
        b.code.line(_updated(f"{place.base}[{', '.join(place.key) or '...'}]", op.name, value.source))
    elif b.scope is ROOT:
        b.code.line(f"{place.base}[{', '.join(place.key) or '...'}] {'+=' if op.name == 'add' else '='} {value}")
    else:
        if (place.base.varies and not place.base.writable) or b.facts.sharing(target) & b.copied:
            raise CannotBatch("it stores to a tensor that something else holds too")
        _write_in_lanes(b, op, place, value)
    b.code.forget(*(b.values[var].source for var in b.facts.sharing(target) if var in b.values))


def _updated(view: str, kind: str, value: str) -> str:
    if kind in ("amax", "amin"):
        return f"keep_extreme({view}, {value}, {kind!r})"
    return f"{view}.{'add_' if kind == 'add' else 'copy_'}({value})"


def _write_in_lanes(b: Batch, op: Op, place: _Place, value: Lanes) -> None:
    target, of = base_of(op), op.args[-1].type
    dtype = dtype_of(target.type)
    if b.contested.get(target, b.repeating) < b.repeating and target not in b.claims:
        raise CannotBatch("different trips may store to one place")
    for axis in {*value.lengths, *place.lengths}:
        if axis in value.lengths and axis in place.lengths:
            b.require(b.here(f"{value.lengths[axis]} == {place.lengths[axis]}"), "a value does not fit its place")
        elif axis in value.lengths or axis + place.rank not in place.listed:
            raise CannotBatch("it stores tensors whose lengths differ from trip to trip")
    given, value = value, b.laned(value, of)
    if isinstance(of, Scalar) and not dtype.is_floating_point and dtype_of(of) != dtype and of.name != "bool":
        b.require(b.here(f"{value}.to({dtype}) == {value}"), "a number does not fit its tensor")
    source = b.aligned(value, rank_of(of), place.rank) + f".to({dtype})" * (dtype_of(of) != dtype)
    if len(place.indices) == b.scope.depth and target not in b.claims and (view := _sliced(b, place)):
        b.code.line(_updated(view, op.name, source))
        return
    if (
        op.name == "add"
        and dtype.is_floating_point
        and not place.lengths
        and target not in b.claims
        and (view := _sliced(b, place, every_axis=False))
    ):
        shared = b.scope.axes - {
            index.positions.walk.scope.depth - 1 for index in place.indices if index.positions.walk
        }
        terms = b.everywhere(replace(value, source=b.let(source)), place.rank)
        b.code.line(f"{view}.add_({terms}.sum({min(shared) if len(shared) == 1 else sorted(shared)}))")
        return
    if place.base.scope is b.scope and not place.indices:
        view = subscripted(place.base, b.scope.colons + place.key)
        b.code.line(_updated(view, op.name, source))
        return
    if not place.indices and not place.base.varies:
        # Every lane aims at the same place, which an axis of extent 1 lets an index say.
        place.key, place.base = [":", *place.key], Lanes(b.let(f"{place.base}[None]"))
        place.indices.append(_Index(0, b.laned(Lanes("0"), INT)))
        if target in b.claims:
            raise CannotBatch("different trips store to one place")
    valid = f", {b.in_use(place.lengths, place.rank)}" if place.lengths else ""
    if place.listed != list(range(len(place.listed))):
        if valid:
            raise CannotBatch("it stores tensors whose lengths differ from trip to trip")
        axes = tuple(range(-place.rank, len(place.listed) - place.rank))
        source += f".movedim({tuple(axis - place.rank for axis in place.listed)}, {axes})"
    elif valid:
        lengths = {axis + place.rank - len(place.listed): length for axis, length in place.lengths.items()}
        valid = f", {b.in_use(lengths, len(place.listed))}"
    repeats = target in b.contested or Pick.LISTED in op.detail
    mode = op.name if op.name != "set" else "ordered" if repeats else "distinct"
    if target in b.claims:
        _claim(b, place, replace(place.base, source=b.claims[target], lengths={}), valid)
    view, indices = _gathering(b, place, place.base)
    if b.plain and mode in ("add", "distinct") and not valid:
        first = Lanes(indices[0], b.scope, full=full_in_any(index.positions for index in place.indices))
        source = f"{place.base}.new_tensor({given})" if given.is_literal and dtype_of(of) == dtype else source
        points = ", ".join([b.everywhere(first, len(place.listed)), *indices[1:]])
        b.code.line(f"{view}.index_put_(({points},), {source}{', accumulate=True' * (mode == 'add')})")
    else:
        b.code.line(f"store_at({view}, ({', '.join(indices)},), {source}, {b.scope.shape}, {mode!r}{valid})")


def _claim(b: Batch, place: _Place, claims: Lanes, valid: str) -> None:
    if valid:
        raise CannotBatch("different trips may store to one place")
    first = b.scopes.setdefault(b.scope, len(b.scopes)) << 32
    mine = b.here(f"lane_numbers({b.scope.shape}, {b.device}) + {first}")
    view, indices = _gathering(b, place, claims)
    aligned = b.aligned(mine, 0, place.rank)
    b.code.line(f"require_unclaimed(rows_at({view}, {', '.join(indices)}), {aligned})")
    b.code.line(f"store_at({view}, ({', '.join(indices)},), {aligned}, {b.scope.shape}, 'ordered')")
    b.code.forget(claims.source)


def position(b: Batch, op: Op, target: Var) -> Lanes:
    index, extent = (b.lifted(value_of(b, arg)) for arg in op.args)
    if (searched := searches.least_of(b, op.args[0])) and op.args[1] == Dim(searched, 0):
        return replace(index, small=True)
    if (
        op.name == "bounded"
        and index.walk
        and (index.walk.start, index.walk.step) == ("0", 1)
        and (index.walk.scope.extents[-1] == extent.source)
    ):
        return index
    if op.name == "bounded" and index.walk and index.walk.step > 0 and not extent.varies:
        last = f"{index.walk.start} + ({index.walk.scope.extents[-1]} - 1) * {index.walk.step}"
        plain = index.walk.start == "0" and index.walk.step == 1
        b.code.require(
            f"{index.walk.scope.extents[-1]} <= {extent}" if plain else f"{last} < {extent}", "an index is out of range"
        )
        return index
    if (limit := b.trip_limits.get(index.source)) and not extent.varies:
        b.code.require(f"{limit} <= {extent} or ({index} < {extent}).all()", "an index is out of range")
        return index
    rank = op.type.rank if isinstance(op.type, TensorType) else 0
    given, size = b.padded(index, rank, 0), b.aligned(extent, 0, rank)
    if not b.plain:
        b.code.checks.add(name := b.let(f"in_range({given}, {size})", target.stem))
    elif target in b.needless_checks and not extent.varies:
        name = b.code.suites[-1].known[f"checked {given}, {size}"] = given
    else:
        fits = f"(-{size} <= {given}) & ({given} < {size})"
        if not b.code.known(f"checked {given}, {size}"):
            b.code.require(
                f"({fits}).all()" if index.varies or extent.varies or rank else fits, "an index is out of range"
            )
        name = b.let(f"{given} % {size}", target.stem)
    return Lanes(name, b.scope if index.varies or extent.varies else ROOT, index.lengths, small=True, full=index.full)
