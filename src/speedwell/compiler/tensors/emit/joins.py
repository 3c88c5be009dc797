"""Where paths or trips meet: the values that they leave in one variable become one value."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from speedwell.compiler.ir.nodes import Var
from speedwell.compiler.ir.types import BOOL, INT, List, Scalar, Type
from speedwell.compiler.tensors.emit import lists, merges, tables
from speedwell.compiler.tensors.emit.lanes import NOTHING, ROOT, Batch, Lanes, Scope
from speedwell.compiler.tensors.emit.numbers import extent_of
from speedwell.compiler.tensors.emit.operations import concatenated, rows_from
from speedwell.compiler.tensors.nodes import dtype_of, has_grad, rank_of
from speedwell.compiler.tensors.passes.dependence import CannotBatch
from speedwell.compiler.tensors.passes.running_best import Contest

UNITS = {"sum": "0", "prod": "1", "any": "False", "all": "True"}
_COMBINED = {"sum": "{0} + {1}", "prod": "{0} * {1}", "any": "{0} | {1}", "all": "{0} & {1}"}


@dataclass(frozen=True)
class Layout:
    """How a variable is held that real Python control flow assigns more than once."""

    varies: bool
    padded: frozenset[int] = frozenset()
    optional: bool = False

    @staticmethod
    def of(*values: Lanes) -> "Layout":
        padded = frozenset(axis for value in values for axis in value.lengths)
        return Layout(any(value.varies for value in values), padded, any(value.optional for value in values))

    def __or__(self, other: "Layout") -> "Layout":
        return Layout(self.varies or other.varies, self.padded | other.padded, self.optional or other.optional)

    def names(self, b: Batch, var: Var, loose: bool) -> Lanes:
        stem = f"{var.stem}_length" if var.stem else "length"
        lengths = {axis: Lanes(b.code.name(hint=stem), b.scope) for axis in sorted(self.padded)}
        name = b.code.name(b.stem_of(var))
        return Lanes(name, b.scope if self.varies else ROOT, lengths, loose=loose, optional=self.optional)


def with_lengths(b: Batch, value: Lanes, of: Type, axes: frozenset[int]) -> Lanes:
    """In lanes, and with a length for each of these axes."""
    value = b.laned(value, of)

    def extent(axis: int) -> Lanes:
        if value.optional and value != NOTHING:
            return Lanes(b.let(f"0 if {value} is None else {value}.shape[{axis}]"))
        return extent_of(b, value, axis)

    return replace(
        value, lengths={axis: value.lengths.get(axis) or b.laned(extent(axis), INT) for axis in sorted(axes)}
    )


def commit(b: Batch, joints: dict[Var, Lanes]) -> None:
    """Gives these Python variables the present values, all at once."""
    moves = []
    for var, joint in joints.items():
        value = b.values.get(var, NOTHING)
        value = with_lengths(b, value, var.type, frozenset(joint.lengths)) if joint.varies else value
        moves += [(joint, value), *((joint.lengths[axis], value.lengths[axis]) for axis in joint.lengths)]
    targets = {target.source for target, _ in moves}
    moves = [(target, value) for target, value in moves if target.source != value.source]
    sources = [b.code.let(v.source, shared=False) if v.source in targets else v.source for _, v in moves]
    for (target, _), source in zip(moves, sources, strict=True):
        b.code.line(f"{target} = {source}")


def padded_axes(var: Var, *values: Lanes) -> frozenset[int]:
    """Lanes that took different paths may have appended different numbers of items."""
    return Layout.of(*values).padded | ({-rank_of(var.type)} if isinstance(var.type, List) else frozenset())


def merged(b: Batch, var: Var, first: Lanes, second: Lanes, merge: Callable[[Lanes, Lanes, Type], Lanes]) -> Lanes:
    """Two values that have the same padded axes, merged along with their lengths."""
    lengths = {axis: b.here(merge(first.lengths[axis], second.lengths[axis], INT).source) for axis in first.lengths}
    found = merge(first, second, var.type)
    loose, small = first.loose or second.loose, first.small and second.small
    source = b.trimmed(found.source, lengths, var.stem)
    return Lanes(source, b.scope, lengths, loose=loose, small=small, full=found.full, optional=found.optional)


def chosen(b: Batch, var: Var, condition: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    if var.type == BOOL and {then.source, otherwise.source} & {"True", "False"}:
        for known, other, test in ((then, otherwise, f"{condition}"), (otherwise, then, f"~{condition}")):
            if other.source in ("True", "False") and known.source == "True":
                return b.here(test if other.source == "False" else "True") if other != known else known
            if known.source in ("True", "False") and other.varies:
                return b.here(
                    f"{test} | {b.lifted(other)}"
                    if known.source == "True"
                    else f"~({test}) & {b.lifted(other)}".replace("~(~", "(")
                )
    axes = padded_axes(var, then, otherwise)
    first, second = (with_lengths(b, value, var.type, axes) if axes else value for value in (then, otherwise))
    found = merged(b, var, first, second, lambda one, other, of: merges.choice(b, condition, one, other, of))
    if not (axes or then.optional or then.loose or otherwise.loose):
        b.choices[found.source, condition.source] = then
    return found


def _where_set(b: Batch, value: Lanes, flags: Lanes) -> Lanes:
    """For what is only read in the lanes that are flagged."""
    is_current = any(value.source in suite.known.values() for suite in b.code.suites)
    return b.choices.get((value.source, flags.source), value) if is_current else value


def overlaid(b: Batch, var: Var, subset: Scope, old: Lanes, new: Lanes) -> Lanes:
    old = with_lengths(b, old, var.type, frozenset(new.lengths)) if new.lengths else old
    found = merged(b, var, old, new, lambda one, other, of: merges.overlay(b, subset, one, other, of))
    if old.source == "0" and b.scope.depth == 2 and not (b.plain or new.optional or rank_of(var.type)):
        b.scattered[found.source] = f"{subset.subset}.row_sums({new})"
    return found


def _own(b: Batch, var: Var, source: str, stem: str = "") -> str:
    """Outside all lanes a tensor may be handed back or written to, so an equal one cannot serve for it."""
    return b.code.let(source, stem, shared=b.scope is not ROOT or isinstance(var.type, Scalar))


def _settled(b: Batch, var: Var, source: str, stem: str = "") -> Lanes:
    """The value once its last lane axis is gone."""
    return Lanes(_own(b, var, source + ".item()" * (b.scope is ROOT and isinstance(var.type, Scalar)), stem), b.scope)


def folded(b: Batch, var: Var, fold: str, share: Lanes, trips: Scope) -> Lanes:
    """An accumulator after the loop. Each lane's share started from nothing, or from the value before."""
    before = b.lifted(b.values[var])
    if share.lengths or before.lengths:
        raise CannotBatch("it adds up tensors whose lengths differ from trip to trip")
    if fold in ("any", "all") and not share.varies:
        total = share
    elif fold == "sum" and var.type == INT and share.source == "1":
        total = Lanes(trips.extents[-1], small=True)
    else:
        with b.entered(trips):
            share = b.laned(share, var.type)
        source = b.everywhere(share, rank_of(var.type)) if fold in ("sum", "prod") else share.source
        if var.type == INT and fold == "prod":
            raise CannotBatch("a product of integers may need more than 64 bits")
        if var.type == INT and fold == "sum" and not share.small:
            source = f"small_integers({source})"
        narrow = fold in ("sum", "prod") and not dtype_of(var.type).is_floating_point and var.type != INT
        source = f"{source}.{fold}({b.scope.depth}{f', dtype={dtype_of(var.type)}' * narrow})"
        if fold == "sum" and (shorter := tables.summed_over_trips(b, share, var.type)):
            source = b.everywhere(Lanes(shorter, b.scope, full=share.full), rank_of(var.type))
        total = replace(
            _settled(b, var, source), full=b.scope.axes & (trips.axes if fold in ("sum", "prod") else share.full)
        )
    from_nothing = before.source.removesuffix(".0") == UNITS.get(fold) and (before.loose or var.type in (BOOL, INT))
    from_nothing |= fold == "sum" and not share.loose and (before.source, dtype_of(var.type)) in b.zeros
    if fold not in UNITS or from_nothing or before == NOTHING:
        return replace(total, source=b.let(total.source, var.stem), loose=share.loose)
    if total.source in ("True", "False"):
        return before if total.source == UNITS[fold] else total
    scope = b.scope if total.varies or before.varies else ROOT
    source = _own(b, var, _COMBINED[fold].format(before, total), var.stem)
    return Lanes(source, scope, loose=share.loose and before.loose, full=total.full)


def latest(b: Batch, var: Var, value: Lanes, assigned: Lanes, trips: Scope, winners: str = "") -> Lanes:
    """What the last trip to assign a variable left in it. `winners` names those trips, if they are known."""
    if value.lengths or isinstance(var.type, List):
        raise CannotBatch(f"the last trip's `{var.stem}` is used afterwards")
    if var in b.facts.written:
        raise CannotBatch(f"the last trip's `{var.stem}` is stored to")
    is_last = assigned.source == "True" and not winners
    if is_last and value.scope is not trips:
        return value
    with b.entered(trips):
        value, flags = b.laned(_where_set(b, value, assigned), var.type), b.laned(assigned, BOOL)
    if is_last:
        last = f"{value}.select({b.scope.depth}, -1)"
        last = f"leaves_lanes_out({last})" if b.graph and has_grad(var.type) else last
        return _settled(b, var, last + ".clone()" * (not isinstance(var.type, Scalar)), var.stem)
    winners = winners or b.let(f"last_lanes({flags}, {trips.shape})", hint="last")
    found, ever = Lanes(_own(b, var, f"{winners}.take({value})"), b.scope), b.here(f"{winners}.exist")
    if b.scope is ROOT:
        last = f"{found}{'.item()' * isinstance(var.type, Scalar)} if {ever} else {b.values[var]}"
        return replace(b.here(last, var.stem), optional=b.values[var].optional)
    return chosen(b, var, ever, replace(found, loose=value.loose, optional=value.optional), b.values[var])


def winner(b: Batch, contest: Contest, key: Lanes, entered: Lanes, trips: Scope) -> str:
    """The lanes whose trips are the last to replace the best."""
    with b.entered(trips):
        key, entered = b.laned(_where_set(b, key, entered), contest.best.type), b.laned(entered, BOOL)
        return b.let(f"best_lanes({key}, {entered}, {trips.shape}, {contest.largest}, {contest.first_wins})", "winners")


def extended(b: Batch, items: Var, rows: Lanes, trips: Scope) -> None:
    """Adds to a list what each lane has appended, in order."""
    if rows == NOTHING:
        return
    axis = -rank_of(items.type)
    padded = {other: length for other, length in rows.lengths.items() if other != axis}
    if padded and b.scope is not ROOT:
        raise CannotBatch("a list holds tensors of different lengths")
    count = rows.lengths.get(axis)
    if b.plain and rows.optional and b.scope is ROOT:
        with b.code.within(b.code.open(f"if {rows} is not None:")):
            return extended(b, items, replace(rows, optional=False), trips)
    joined = _chained(b, rows, axis, trips)
    lengths = {
        other: b.here(f"for_each_row({length}, {rows}, {count}, {trips.shape})") for other, length in padded.items()
    }
    add_rows(b, items, replace(joined, lengths={**joined.lengths, **lengths}))


def _chained(b: Batch, rows: Lanes, axis: int, trips: Scope) -> Lanes:
    """The rows of all trips, one after the other."""
    count, depth = rows.lengths.get(axis), b.scope.depth
    if rows.optional or rows.scope is not trips or (count and not (b.plain and b.scope is ROOT)):
        found = rows_from(b, f"chained({rows}, {count}, {trips.shape})", axis, bool(count) and b.scope is not ROOT)
        return replace(found, optional=rows.optional)
    if count:
        used = f"torch.arange({rows}.shape[1], device={b.device}) < {b.everywhere(count, 0)}[:, None]"
        return b.here(f"{b.everywhere(rows, -axis)}[{used}]")
    if item := b.lone_items.get(rows.source):
        return replace(b.here(b.everywhere(item, -axis - 1)), full=b.scope.axes)
    return replace(b.here(f"{b.everywhere(rows, -axis)}.flatten({depth}, {depth + 1})"), full=b.scope.axes)


def add_rows(b: Batch, items: Var, rows: Lanes) -> None:
    held = b.values[items]
    if b.scope is ROOT:
        lists.extend(b, items, rows)
        return
    if any(var != items and var.type == items.type and var in b.values for var in b.facts.sharing(items)):
        raise CannotBatch("it appends to a list that has two names")
    b.values[items] = concatenated(b, [held, rows], -rank_of(items.type))
