"""Forms: what the values that meet at a join, or in a list, have in common.

The rest of each value is its leaves, which live in IR variables. Widening a form until it covers every path round a
loop is how types reach their fixed point.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Alloc, Const, Dim, Expr, Stride, Var, View
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Array, List, Scalar, Type
from speedwell.compiler.stage.builder import Builder, Restart
from speedwell.compiler.stage.values import (
    NONE,
    UNSET,
    Cell,
    Choice,
    Demand,
    Either,
    Form,
    GrowingList,
    Kind,
    Maybe,
    NdArray,
    Number,
    Outside,
    Poison,
    Site,
    Static,
    Tuple,
    Value,
    as_number,
    parts_of,
    whole,
)  # fmt: skip

OBJECTS_MADE = "_objects"
MIX: Demand = ("mix", "values that have no form in common become an `Either`")
COULD_MIX: Demand = ("note", "such values have met")
_MIX_LIMIT = 6


def one_object(serial: str, source: str) -> str:
    """Python that gives the same object wherever it comes with the same serial number."""
    return f"{OBJECTS_MADE}.setdefault({serial}, {source})"


@dataclass(frozen=True)
class Same(Form):
    """One value on every path."""

    only: Value

    def types(self) -> list[Type]:
        return []

    def leaves(self, s: Builder, value: Value) -> list[Expr]:
        return []

    def value(self, leaves: Iterator[Expr]) -> Value:
        return self.only

    def source(self, leaves: Iterator[str]) -> str | None:
        match self.only:
            case Outside(name):
                return name
            case Static(None | str() | int() as literal):
                return repr(literal)
        return None


@dataclass(frozen=True)
class NumberForm(Form):
    kinds: frozenset[Kind]

    @property
    def storage(self) -> Scalar:
        return Scalar(np.result_type(*(kind.scalar.name for kind in self.kinds)).name)

    def types(self) -> list[Type]:
        return [self.storage] if len(self.kinds) == 1 else [self.storage, INT]

    def leaves(self, s: Builder, value: Value) -> list[Expr]:
        found = as_number(value)
        assert found
        return [widened(found.expr, self.storage), found.tag][: len(self.kinds)]

    def value(self, leaves: Iterator[Expr]) -> Value:
        expr = next(leaves)
        tag = next(leaves) if len(self.kinds) > 1 else make.const(next(iter(self.kinds)).code)
        return Number(expr, self.kinds, tag)

    def source(self, leaves: Iterator[str]) -> str | None:
        parts = [next(leaves) for _ in self.types()]
        if any(kind.borrowed for kind in self.kinds):
            return None
        if len(self.kinds) > 1:
            return f"retyped({', '.join(parts)})"
        [kind] = self.kinds
        text = f"{kind.source}({parts[0]})"
        return f"np.array({text})" if kind.zero_dimensional else text

    def union(self, s: Builder, other: Form) -> Form | None:
        if not isinstance(other, NumberForm):
            return None
        both = NumberForm(self.kinds | other.kinds)
        lossy = both.storage.is_inexact and any(kind.scalar.name == "uint64" for kind in both.kinds)
        return None if lossy else both


def widened(expr: Expr, storage: Scalar) -> Expr:
    """A conversion that loses nothing."""
    if expr.type == INT and storage.is_inexact:
        expr = make.apply("exact_float", expr, of=FLOAT)
    return make.cast(expr, storage)


def is_contiguous(s: Builder, array: NdArray) -> bool:
    """Whether it is certain to lie in one piece, in C order."""
    assert isinstance(array.base.type, Array)
    started = False
    for pick, extent in zip(array.picks, array.base_shape, strict=True):
        if isinstance(pick, Stride):
            partial = s.ranges.normal(array.shape[pick.axis]) != s.ranges.normal(extent)
            if pick.step != 1 or (started and partial):
                return False
            started = True
        elif started:
            return False
    return array.base.type.contiguous and array.order == tuple(range(array.rank))


def materialised(s: Builder, array: NdArray) -> Var:
    """An IR array that is this very view."""
    shape = tuple(map(s.ranges.normal, array.shape))
    if array.picks == whole(array.base).picks and shape == tuple(map(s.ranges.normal, array.base_shape)):
        return array.base
    walked = {pick.axis for pick in array.picks if isinstance(pick, Stride)}
    if any(extent != make.ONE for axis, extent in enumerate(shape) if axis not in walked):
        s.refuse("a broadcast view is kept")
    return s.bind(View(array.base, array.picks, shape, of=Array(array.scalar, array.rank, is_contiguous(s, array))))


@dataclass(frozen=True)
class ArrayForm(Form):
    type: Array
    order: tuple[int, ...]
    shape: tuple[Expr | None, ...]
    """In memory order. None where it varies."""

    def types(self) -> list[Type]:
        return [self.type]

    def leaves(self, s: Builder, value: NdArray) -> list[Expr]:
        return [materialised(s, value.transposed(self.order))]

    def value(self, leaves: Iterator[Expr]) -> Value:
        base = next(leaves)
        assert isinstance(base, Var)
        return whole(base, tuple(extent or Dim(base, axis) for axis, extent in enumerate(self.shape)), self.order)

    def source(self, leaves: Iterator[str]) -> str:
        back = tuple(map(self.order.index, range(self.type.rank)))
        return next(leaves) + ("" if back == tuple(sorted(back)) else f".transpose{back}")

    def union(self, s: Builder, other: Form) -> Form | None:
        if not isinstance(other, ArrayForm) or (self.type.element, self.order) != (other.type.element, other.order):
            return None
        pairs = zip(self.shape, other.shape, strict=True)
        shape = tuple(a if a and b and s.ranges.normal(a) == s.ranges.normal(b) else None for a, b in pairs)
        return ArrayForm(
            replace(self.type, contiguous=self.type.contiguous and other.type.contiguous), self.order, shape
        )


@dataclass(frozen=True)
class TupleForm(Form):
    items: tuple[Form, ...]
    is_list: bool = False
    sites: frozenset[Site] = frozenset()
    numbered: bool = field(default=False, kw_only=True)

    def types(self) -> list[Type]:
        return [leaf for item in self.items for leaf in item.types()] + [INT] * self.numbered

    def leaves(self, s: Builder, value: Any) -> list[Expr]:
        leaves = [leaf for form, item in zip(self.items, value.items, strict=True) for leaf in form.leaves(s, item)]
        return [*leaves, value.serial] if self.numbered else leaves

    def value(self, leaves: Iterator[Expr]) -> Value:
        items = tuple(item.value(leaves) for item in self.items)
        return Tuple(items, self.is_list, self.sites, serial=next(leaves) if self.numbered else None)

    def source(self, leaves: Iterator[str]) -> str | None:
        parts = [item.source(leaves) for item in self.items]
        text = display([str(part) for part in parts], self.is_list)
        text = one_object(next(leaves), text) if self.numbered else text
        return None if None in parts else text

    def union(self, s: Builder, other: Form) -> Form | None:
        if type(other) is not TupleForm or (len(self.items), self.is_list) != (len(other.items), other.is_list):
            return None
        return self.merged(s, other)

    def merged(self, s: Builder, other: "TupleForm") -> Form:
        items = tuple(unite(s, a, b) for a, b in zip(self.items, other.items, strict=True))
        return replace(self, items=items, sites=self.sites | other.sites, numbered=self.numbered and other.numbered)


def display(parts: list[str], is_list: bool = False) -> str:
    return f"[{', '.join(parts)}]" if is_list else f"({', '.join(parts)}{',' * (len(parts) == 1)})"


@dataclass(frozen=True)
class ListForm(Form):
    item: Form | None
    sites: frozenset[Site]
    numbered: bool = False

    def column_types(self) -> list[Type]:
        # Items without leaves still need counting.
        return [List(leaf) for leaf in (self.item and self.item.types()) or [BOOL]]

    def types(self) -> list[Type]:
        return self.column_types() + [INT] * self.numbered

    def leaves(self, s: Builder, value: Value) -> list[Expr]:
        if not isinstance(value, GrowingList) or value.item_form != self.item:
            s.refuse("lists with different kinds of items meet here")
        return [*value.columns, value.serial] if self.numbered and value.serial else list(value.columns)

    def value(self, leaves: Iterator[Expr]) -> Value:
        columns = [next(leaves) for _ in self.column_types()]
        serial = next(leaves) if self.numbered else None
        return GrowingList(self.item, tuple(each for each in columns if isinstance(each, Var)), self.sites, serial)

    def source(self, leaves: Iterator[str]) -> str | None:
        text = self._contents([next(leaves) for _ in self.column_types()])
        serial = next(leaves) if self.numbered else None
        return one_object(serial, text) if serial and text else text

    def _contents(self, columns: list[str]) -> str | None:
        if self.item is None:
            return "[]"
        if isinstance(self.item, NumberForm) and len(self.item.kinds) == 1:
            [kind] = self.item.kinds
            if not kind.zero_dimensional:
                return columns[0] if kind.weak else f"list(np.array({columns[0]}, {kind.source}))"
        if not (item := self.item.source(f"_row[{at}]" for at in range(len(columns)))):
            return None
        return f"[{item} for _row in zip({', '.join(columns)})]"

    def union(self, s: Builder, other: Form) -> Form | None:
        if not isinstance(other, ListForm):
            return None
        both = unite(s, self.item, other.item) if self.item and other.item else self.item or other.item
        if self.item != other.item:
            _widen_lists(s, self.sites | other.sites, both)
        return ListForm(both, self.sites | other.sites, self.numbered and other.numbered)


def grow_lists(s: Builder, sites: frozenset[Site], item: Form | None = None) -> NoReturn:
    """Starts over, with the lists made at these sites able to grow and to hold such items."""
    _widen_lists(s, sites, item)
    s.refuse("a list holds items of different kinds, or its length depends on the data")


def _widen_lists(s: Builder, sites: frozenset[Site], item: Form | None) -> None:
    wanted: dict[tuple[str, Site], Form | None] = {}
    for site in sites:
        known = s.demands.get(("grow", site))
        wanted["grow", site] = unite(s, known, item) if known and item else known or item
    for part in parts_of(tuple(wanted.values())):
        # Once noted, a clash between items would outlive its remedy.
        if isinstance(part, Poison) and not s.demands.keys() >= set(part.remedies):
            part.kept(s)
    if any(demand not in s.demands or s.demands[demand] != form for demand, form in wanted.items()):
        s.demands |= wanted
        raise Restart


@dataclass(frozen=True)
class MaybeForm(Form):
    inner: Form
    absent: Static

    def types(self) -> list[Type]:
        return [BOOL, *self.inner.types()]

    def leaves(self, s: Builder, value: Value) -> list[Expr]:
        if value == self.absent:
            return [make.FALSE, *(_placeholder(s, leaf) for leaf in self.inner.types())]
        if isinstance(value, Maybe) and value.absent == self.absent:
            return [value.present, *self.inner.leaves(s, value.value)]
        return [make.TRUE, *self.inner.leaves(s, value)]

    def value(self, leaves: Iterator[Expr]) -> Value:
        present = next(leaves)
        return Maybe(self.inner.value(leaves), present, self.absent)

    def source(self, leaves: Iterator[str]) -> str | None:
        present, inner = next(leaves), self.inner.source(leaves)
        return inner and f"({inner} if {present} else None)"


def _placeholder(s: Builder, leaf: Type) -> Expr:
    if isinstance(leaf, Scalar):
        return make.const(0, leaf)
    return s.bind(Alloc((make.ZERO,) * leaf.rank if isinstance(leaf, Array) else (), of=leaf))


@dataclass(frozen=True)
class ChoiceForm(Form):
    options: tuple[Value, ...]

    def types(self) -> list[Type]:
        return [INT]

    def leaves(self, s: Builder, value: Value) -> list[Expr]:
        if isinstance(value, Choice):
            return [make.apply("pick", value.tag, *map(self.options.index, value.options))]
        return [make.const(self.options.index(value))]

    def value(self, leaves: Iterator[Expr]) -> Value:
        return Choice(self.options, next(leaves))

    def source(self, leaves: Iterator[str]) -> str | None:
        parts = [Same(option).source(leaves) for option in self.options]
        return None if None in parts else f"{display([str(part) for part in parts])}[{next(leaves)}]"

    def union(self, s: Builder, other: Form) -> Form | None:
        return ChoiceForm(tuple(dict.fromkeys(self.options + other.options))) if isinstance(other, ChoiceForm) else None


@dataclass(frozen=True)
class EitherForm(Form):
    """Its leaves are a tag, and then those of every option. No two options have a union."""

    options: tuple[Form, ...]

    def types(self) -> list[Type]:
        return [INT, *(leaf for option in self.options for leaf in option.types())]

    def _position(self, s: Builder, form: Form) -> int | None:
        return next((at for at, option in enumerate(self.options) if option.union(s, form)), None)

    def leaves(self, s: Builder, value: Value) -> list[Expr]:
        parts, tag = (value.options, value.tag) if isinstance(value, Either) else ((value,), make.ZERO)
        held = {self._position(s, _opened(s, Same(part))): part for part in parts}
        positions = [at for at in held if at is not None]
        if len(positions) < len(parts):
            s.refuse(f"{value.describe()} meets values of other types")
        leaves = [tag if positions == list(range(len(parts))) else make.apply("pick", tag, *positions)]
        for at, option in enumerate(self.options):
            leaves += option.leaves(s, held[at]) if at in held else [_placeholder(s, leaf) for leaf in option.types()]
        return leaves

    def value(self, leaves: Iterator[Expr]) -> Value:
        tag = next(leaves)
        return Either(tuple(option.value(leaves) for option in self.options), tag)

    def source(self, leaves: Iterator[str]) -> str | None:
        tag = next(leaves)
        *others, last = parts = [option.source(leaves) for option in self.options]
        tests = "".join(f"{part} if {tag} == {at} else " for at, part in enumerate(others))
        return None if None in parts else f"({tests}{last})"

    def union(self, s: Builder, other: Form) -> Form | None:
        options = list(self.options)
        for form in other.options if isinstance(other, EitherForm) else (other,):
            if (at := self._position(s, form)) is not None:
                options[at] = unite(s, options[at], form)
            elif _can_mix(form):
                options.append(form)
            else:
                return None
        return loosened(s, EitherForm(tuple(options))) if len(options) <= _MIX_LIMIT else None


def _can_mix(form: Form) -> bool:
    """The leaves of an option that is not the one held need stand-ins, which only these types have."""
    return not isinstance(form, Same) and all(isinstance(leaf, Scalar | Array | List) for leaf in form.types())


def _opened(s: Builder, form: Form) -> Form:
    """One level of a `Same`, made general."""
    if not isinstance(form, Same):
        return form
    value = form.only
    if found := as_number(value):
        return NumberForm(found.kinds)
    match value:
        case NdArray():
            stored = value.transposed(value.order)
            return ArrayForm(Array(value.scalar, value.rank, is_contiguous(s, stored)), value.order, stored.shape)
        case Tuple(items, is_list, sites):
            return TupleForm(tuple(map(Same, items)), is_list, sites, numbered=value.numbered)
        case GrowingList(item, _, sites):
            return ListForm(item, sites, value.numbered)
        case Maybe(inner, _, absent):
            return MaybeForm(Same(inner), absent)
        case Choice(options):
            return ChoiceForm(options)
        case Either(options):
            return EitherForm(tuple(_opened(s, Same(option)) for option in options))
        case Static() | Outside() if value not in (NONE, UNSET):
            return ChoiceForm((value,))
    return value.form() or form


def loosened(s: Builder, form: Form) -> Form:
    """A form that mentions no variable, so that it still holds outside the block that made its value."""
    if isinstance(form, Same) and isinstance(form.only, Static | Outside | Cell | Poison) and not as_number(form.only):
        return form
    match form := _opened(s, form):
        case ArrayForm(shape=shape):
            extents = (extent and s.ranges.normal(extent) for extent in shape)
            return replace(form, shape=tuple(e if e and s.ranges.is_input(e) else None for e in extents))
        case TupleForm(items):
            return replace(form, items=tuple(loosened(s, item) for item in items))
        case MaybeForm(inner):
            return replace(form, inner=loosened(s, inner))
        case EitherForm(options):
            return EitherForm(tuple(loosened(s, option) for option in options))
        case Same(value):
            return Same(Poison(f"{value.describe()} is kept from one trip of a loop to another"))
    return form


def _has_outside(form: Form) -> bool:
    held = form.options if isinstance(form, ChoiceForm) else (form.only,) if isinstance(form, Same) else ()
    return any(isinstance(value, Outside) for value in held)


def item_form(s: Builder, value: Value, sites: frozenset[Site]) -> Form:
    """The form for a list that holds this value. It mentions nothing that a restart would lose."""

    def portable(form: Form) -> Form:
        match form:
            case ArrayForm(shape=shape):
                return replace(form, shape=tuple(extent if isinstance(extent, Const) else None for extent in shape))
            case TupleForm(items):
                return replace(form, items=tuple(map(portable, items)))
            case MaybeForm(inner):
                return replace(form, inner=portable(inner))
            case EitherForm(options):
                return EitherForm(tuple(map(portable, options)))
            case Same(Outside() as held) | ChoiceForm((Outside() as held, *_)) if MIX in s.demands and held.cls is list:
                s.demand(("items", held.identity), otherwise=f"{value.describe()} goes into a list that grows")
            case Same(Cell(site=site)):
                grow_lists(s, frozenset({site}))
            case Same(Outside() | Poison()) | ChoiceForm() if form.source(iter("_")) is None or _has_outside(form):
                s.demands[COULD_MIX] = None
                spelled_out = (("spell out", site) for site in sites)
                s.demand(*spelled_out, otherwise=f"{value.describe()} goes into a list that grows")
        return form

    return portable(loosened(s, Same(value)))


def _list_sites(form: Form) -> frozenset[Site] | None:
    match form:
        case TupleForm(is_list=True, sites=sites) | ListForm(sites=sites):
            return sites
        case Same(Cell(site=site)):
            return frozenset({site})
    return None


def _is_flat_list(s: Builder, held: Outside) -> bool:
    """A copy of a nested list would still hold the user's rows, which cannot meet rows made here."""
    nested = f"list in map(type, {held.name}[:1])"
    return held.cls is list and not s.prologue.ask(nested, f"`{held.name}` holds other things")


def common_form(s: Builder, values: Sequence[Value]) -> Form:
    form: Form = Same(values[0])
    for value in values[1:]:
        form = unite(s, form, Same(value))
    return form


def unite(s: Builder, first: Form, second: Form) -> Form:
    if first == second:
        return first
    for form in (first, second):
        if isinstance(form, Same) and isinstance(form.only, Poison):
            return form
    first, second = _opened(s, first), _opened(s, second)
    for absent in (UNSET, NONE):
        parts = [f.inner if isinstance(f, MaybeForm) and f.absent == absent else f for f in (first, second)]
        present = [part for part in parts if part != Same(absent)]
        if not present:
            return Same(absent)
        if present != [first, second]:
            # What only one path defines has to pass through variables even if it never varies.
            return MaybeForm(loosened(s, present[0] if len(present) == 1 else unite(s, *present)), absent)
    if both := first.union(s, second) or second.union(s, first):
        return both
    for one, other in ((first, second), (second, first)):
        # An earlier attempt may have noted this form before its lists were told to grow.
        outdated = isinstance(one, TupleForm) and one.sites and all(("grow", site) in s.demands for site in one.sites)
        if (
            outdated
            and isinstance(other, ListForm)
            and not any(("spell out", site) in s.demands for site in other.sites)
        ):
            return other
    if (left := _list_sites(first)) and (right := _list_sites(second)):
        return Same(Poison("lists of different lengths meet here", tuple(("grow", site) for site in left | right)))
    s.demands[COULD_MIX] = None
    if remedies := _adoptions(s, first, second) or _adoptions(s, second, first):
        return Same(Poison("a list from outside meets one made here", remedies))
    if MIX in s.demands:
        if _can_mix(first) and not isinstance(first, EitherForm) and (both := EitherForm((first,)).union(s, second)):
            return both
        for form in (first, second):
            if isinstance(form, Same) and isinstance(form.only, Cell):
                return Same(Poison("a list that changes meets another type", (("grow", form.only.site),)))
    return Same(Poison("it holds values of different types or ranks, depending on the path taken"))


def _adoptions(s: Builder, theirs: Form, ours: Form) -> tuple[Demand, ...]:
    """What would give a list of the user's the form of one made here."""
    held = theirs.options[0] if isinstance(theirs, ChoiceForm) else None
    if not isinstance(held, Outside) or not _list_sites(ours) or not _is_flat_list(s, held):
        return ()
    if isinstance(ours, TupleForm) and ours.items:
        if s.prologue.ask(f"len({held.name}) == {len(ours.items)}", f"the length of `{held.name}` has changed"):
            return (("items", held.identity),)
    return () if MIX in s.demands else (("rebuild", held.identity),)
