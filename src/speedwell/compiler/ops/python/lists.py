"""Lists that a region makes. Each starts as a `Tuple`, and becomes a `Cell` or a `GrowingList` only on demand."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Formula, Method, X, Y
from speedwell.compiler.ir.linear import plus, times
from speedwell.compiler.ir.nodes import Alloc, Append, Call, Const, Expr, Length, Load, Store, Var
from speedwell.compiler.ir.types import List
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.core.indexing import sliced
from speedwell.compiler.ops.core.sequences import contents, has_items, item_at
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import NEW_LIST
from speedwell.compiler.stage.forms import COULD_MIX, MIX, ListForm, grow_lists, item_form, unite
from speedwell.compiler.stage.functions import call, inline_prelude
from speedwell.compiler.stage.identity import is_numbered, note_collected
from speedwell.compiler.stage.loops import each, indexed, integer, items_of
from speedwell.compiler.stage.results import new_serial
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    Cell,
    Choice,
    Form,
    GrowingList,
    Indexed,
    Range,
    Site,
    Slice,
    Static,
    Tuple,
    Value,
    as_number,
    parts_of,
)  # fmt: skip

LISTS = (Tuple, Cell, GrowingList)


def growing_list(s: Builder, site: Site) -> GrowingList:
    """An empty list, able to hold what earlier attempts found going into the lists of this site."""
    form = ListForm(s.demands.get(("grow", site)), frozenset({site}))
    for part in parts_of(form):
        if isinstance(part, Form):
            part.revive(s)
    columns = [s.bind(Alloc((), of=leaf)) for leaf in form.types()]
    s.controllers |= dict.fromkeys(columns, ("spell out", site))
    return GrowingList(form.item, tuple(columns), form.sites)


def _serial(s: Builder, site: Site) -> Expr | None:
    return index_of(s, new_serial(s)) if is_numbered(s, site) else None


def changeable(s: Builder, site: Site) -> Cell | GrowingList:
    if ("grow", site) in s.demands and ("spell out", site) not in s.demands:
        return replace(growing_list(s, site), serial=_serial(s, site))
    cell = Cell(next(s.identities), site, len(s.loops))
    s.state[cell] = Tuple((), True, frozenset({site}))
    return cell


@rule(NEW_LIST, list)
def new_list(s: Builder, iterable: Value | None = None) -> Value:
    site = s.site
    made = changeable(s, site)
    s.site = (site, "items")
    if isinstance(iterable, Tuple):
        iterable = Indexed(make.const(len(iterable.items)), lambda at, all=iterable.items: item_at(s, all, at), True)  # type: ignore[misc]
    if isinstance(iterable, Indexed) and iterable.unrolled:
        for item in items_of(s, iterable):
            append(s, made, item)
    elif iterable:
        each(s, iterable, lambda item: append(s, made, item), unroll_up_to=8)
    s.site = site
    found = contents(s, made)
    if not found or ("change", site) in s.demands:
        return made
    del s.state[made]
    s.sharing.made_in[identity := next(s.identities)] = tuple(s.loops)
    return replace(found, identity=identity, serial=_serial(s, site))


def _make_changeable(s: Builder, items: Tuple) -> NoReturn:
    s.demand(*(("change", site) for site in items.sites), otherwise=f"{items.describe()} cannot be changed here")


def _leaves(s: Builder, items: GrowingList, value: Value) -> list[Expr]:
    form = item_form(s, value := value.collected(s), items.sites)
    if items.item_form is None or unite(s, items.item_form, form) != items.item_form:
        grow_lists(s, items.sites, form)
    assert items.item_form
    leaves = items.item_form.leaves(s, value)
    note_collected(s, value, leaves)
    return leaves or [make.TRUE]


@rule(".append()", on=LISTS, raw=True)
def append(s: Builder, items: Tuple | Cell | GrowingList, value: Value) -> Value:
    value = value.kept(s)
    if isinstance(items, Tuple):
        _make_changeable(s, items)
    if isinstance(items, GrowingList):
        for column, leaf in zip(items.columns, _leaves(s, items, value), strict=True):
            s.emit(Append(column, leaf))
        return NONE
    if len(s.loops) > items.loop_depth and ("spell out", items.site) in s.demands:
        s.demand(("unroll", s.loops[-1]), otherwise="the length of a list depends on the data")
    if len(s.loops) > items.loop_depth:
        grow_lists(s, frozenset({items.site}), item_form(s, value.collected(s), frozenset({items.site})))
    return _edit(s, items, slice(2**62, None), (value,))


rule(".append()", on=GrowingList, among=Choice, raw=True)(append)


def _edit(s: Builder, cell: Cell, where: slice, values: tuple[Value, ...]) -> Value:
    found = contents(s, cell)
    assert found
    items = list(found.items)
    items[where] = values
    s.state[cell] = replace(found, items=tuple(items))
    return NONE


@rule(".extend()", on=LISTS)
def _extend(s: Builder, items: Value, more: Value) -> Value:
    each(s, more, lambda item: apply(s, ".append()", items, item), unroll_up_to=8)
    return NONE


@rule(operator.iadd, on=LISTS)
def _extend_in_place(s: Builder, items: Value, more: Value) -> Value | None:
    if isinstance(items, Tuple) and not items.is_list:
        return None
    _extend(s, items, more)
    return items


@rule(operator.imul, on=LISTS)
def _repeat_in_place(s: Builder, items: Value, count: Value) -> Value | None:
    return None if isinstance(items, Tuple) and not items.is_list else s.refuse("a list is repeated in place")


def _is_list(value: Value) -> bool:
    return isinstance(value, LISTS) and getattr(value, "is_list", True)


@rule(operator.add, among=GrowingList)
def _joined(s: Builder, left: Value, right: Value) -> Value | None:
    if not (_is_list(left) and _is_list(right)):
        return None
    made = changeable(s, site := s.site)
    for at, part in enumerate((left, right)):
        s.site = (site, at)
        _extend(s, made, part)
    return made


def _copies_in_a_row(items: Any, count: Any) -> Any:
    return [item for _ in range(count) for item in items]


@rule(operator.mul, among=LISTS)
def _repeated(s: Builder, left: Value, right: Value) -> Value | None:
    items, count = (left, right) if _is_list(left) else (right, left)
    if isinstance(items, GrowingList) and as_number(count):
        return inline_prelude(s, _copies_in_a_row, items, count)
    found = contents(s, items)
    if not found or not found.is_list or not as_number(count):
        return None
    copies, site = s.ranges.normal(index_of(s, count)), s.site
    if isinstance(copies, Const) and copies.value * len(found.items) <= 16:
        return new_list(s, Tuple(found.items * copies.value))
    made = changeable(s, site)
    s.site = (site, "items")
    each(s, Range(make.ZERO, copies, 1), lambda _: [append(s, made, item) for item in found.items])
    return made


def length_of(s: Builder, items: GrowingList) -> Expr:
    return s.bind(Length(items.columns[0]))


def _item(s: Builder, items: GrowingList, leaves: list[Expr]) -> Value:
    if items.item_form is None:
        s.give_up("an item is read from an empty list")
    return items.item_form.value(iter([s.bind(leaf) for leaf in leaves]))


def item_of(s: Builder, items: GrowingList, position: Expr) -> Value:
    return _item(s, items, [Load(column, (position,)) for column in items.columns])


rule(bool, on=GrowingList)(has_items)


@rule(len, on=GrowingList)
def _length(s: Builder, items: GrowingList) -> Value:
    return integer(length_of(s, items))


@rule(iter, on=GrowingList)
def _iterate(s: Builder, items: GrowingList) -> Value:
    length = length_of(s, items)

    def unchanged() -> None:
        s.check(make.equal(length_of(s, items), length), "a list changes length during a loop over it")

    def item(position: Expr) -> Value:
        unchanged()
        return item_of(s, items, position)

    return Indexed(length, item, finish=unchanged)


@rule(operator.getitem, on=GrowingList)
def _get(s: Builder, items: GrowingList, key: Value) -> Value:
    if isinstance(key, Slice):
        start, length, step = sliced(s, key, length_of(s, items))
        return new_list(s, Indexed(length, lambda at: item_of(s, items, plus(start, times(at, step)))))
    return item_of(s, items, position_in(s, index_of(s, key), length_of(s, items)))


@rule(operator.setitem, on=LISTS, raw=True)
def _set(s: Builder, items: Tuple | Cell | GrowingList, key: Value, value: Value) -> Value | None:
    value = value.kept(s)
    if isinstance(items, Tuple):
        _make_changeable(s, items)
    if isinstance(items, GrowingList):
        if isinstance(key, Slice):
            return store_slice(s, key, length_of(s, items), value, lambda at, item: _set(s, items, integer(at), item))
        position = position_in(s, index_of(s, key), length_of(s, items))
        for column, leaf in zip(items.columns, _leaves(s, items, value), strict=True):
            s.emit(Store(column, (position,), leaf))
        return NONE
    if isinstance(key, Slice):
        return _edit(s, items, s.static(key, "a slice of a short list"), tuple(items_of(s, value)))
    found = contents(s, items)
    assert found
    position = s.ranges.normal(position_in(s, index_of(s, key), make.const(len(found.items))))
    if not isinstance(position, Const) and as_number(value) and ("grow", items.site) not in s.demands:
        grow_lists(s, found.sites)
    at = s.fixed(position, "a position in a short list")
    return _edit(s, items, slice(at, at + 1), (value,))


def store_slice(s: Builder, key: Slice, length: Expr, value: Value, put: Callable[[Expr, Value], object]) -> Value:
    """`items[key] = value`, for as many items as it replaces."""
    start, count, step = sliced(s, key, length)
    site, values = s.site, indexed(s, new_list(s, value))
    s.check(make.equal(values.length, count), "assigning a slice changes the length of a list")
    s.site = (site, "stores")
    each(
        s,
        Indexed(count, integer),
        lambda at: put(plus(start, times(index_of(s, at), step)), values.item(index_of(s, at))),
    )
    return NONE


def _in_each_column(s: Builder, items: GrowingList, formula: Formula, *args: Expr) -> list[Var]:
    def item_type(column: Var) -> List:
        assert isinstance(column.type, List)
        return column.type

    return [s.bind(Call(formula, (column, *args), "effect", of=item_type(column).element)) for column in items.columns]


def _grow_if_it_varies(s: Builder, items: Cell, position: Expr) -> None:
    """Unrolling, which may fix the position, is tried first."""
    if s.ranges.sample(position) is None and ("grow", items.site) not in s.demands:
        s.demands[COULD_MIX] = None
        if MIX in s.demands:
            grow_lists(s, frozenset({items.site}))


@rule(".pop()", on=LISTS)
def _pop(s: Builder, items: Tuple | Cell | GrowingList, key: Value | None = None) -> Value:
    if isinstance(items, Tuple):
        _make_changeable(s, items)
    index = index_of(s, key) if key else make.const(-1)
    if isinstance(items, GrowingList):
        position = position_in(s, index, length_of(s, items))
        return _item(s, items, list(_in_each_column(s, items, Method("pop")(X, Y), position)))
    if len(s.loops) > items.loop_depth and ("spell out", items.site) not in s.demands:
        grow_lists(s, frozenset({items.site}))
    found = contents(s, items)
    assert found
    _grow_if_it_varies(s, items, index)
    at = s.fixed(position_in(s, index, make.const(len(found.items))), "a position in a short list")
    _edit(s, items, slice(at, at + 1), ())
    return found.items[int(at)]


@rule(operator.delitem)
def _delete(s: Builder, items: Value, key: Value) -> Value | None:
    if not (as_number(key) or isinstance(key, Slice)) or attempt(s, type, items) != Static(list):
        return None
    if not isinstance(key, Slice):
        return call(s, apply(s, getattr, items, Static("pop")), key)
    start, count, step = sliced(s, key, index_of(s, apply(s, len, items)))
    return inline_prelude(s, _delete_run, items, integer(start), integer(count)) if step == 1 else None


def _delete_run(items: Any, start: int, count: int) -> None:
    for at in range(start, len(items) - count):
        items[at] = items[at + count]
    for _ in range(count):
        items.pop()


@rule(".insert()", on=(Tuple, Cell))
def _insert(s: Builder, items: Tuple | Cell, key: Value, value: Value) -> Value:
    if isinstance(items, Tuple):
        _make_changeable(s, items)
    if len(s.loops) > items.loop_depth and ("spell out", items.site) not in s.demands:
        grow_lists(s, frozenset({items.site}))
    _grow_if_it_varies(s, items, index_of(s, key))
    at = s.static(key, "a position in a short list")
    return _edit(s, items, slice(at, at), (value,))


@rule(".copy()", on=LISTS)
def _copy(s: Builder, items: Value) -> Value | None:
    return new_list(s, items) if _is_list(items) else None
