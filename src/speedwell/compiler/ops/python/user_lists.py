"""The lists and long tuples that the user's program made before the region.

One is read and stored into through columns (`populations`). Appending to a list that is never read collects a tail.
Any other change demands "rebuild", which copies it to a list of the region's own; and contents that are not all alike
demand "items", which spells them out.
"""

import collections
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from speedwell.compiler.analysis.effects import may_share
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus, times
from speedwell.compiler.ir.nodes import Expr, For, Load
from speedwell.compiler.ir.types import INT, List
from speedwell.compiler.ops.core import prelude
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.core.arrays import TO_ARRAY, as_array, scalar_type
from speedwell.compiler.ops.core.indexing import sliced
from speedwell.compiler.ops.python.deques import Deque
from speedwell.compiler.ops.python.lists import append, growing_list, new_list, store_slice
from speedwell.compiler.ops.python.objects import note_container
from speedwell.compiler.ops.python.user_columns import Leaves, cells_of, expect, store
from speedwell.compiler.ops.python.user_contents import (
    Member,
    Population,
    class_of,
    flat_position,
    give_way,
    inside,
    is_looked_into,
    root_member,
)  # fmt: skip
from speedwell.compiler.stage.builder import Builder, External
from speedwell.compiler.stage.control import read
from speedwell.compiler.stage.forms import ListForm, NumberForm, one_object
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.identity import is_numbered, lists_in
from speedwell.compiler.stage.loops import UNROLL_LIMIT, each, integer
from speedwell.compiler.stage.outside import ADOPTERS, adopt, outside
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    Cell,
    GrowingList,
    Indexed,
    Method,
    NdArray,
    Outside,
    Slice,
    Static,
    Tuple,
    Value,
)  # fmt: skip

CONTAINERS = (Outside, Member)
_CHANGING_METHODS = ("pop", "insert", "remove", "clear", "sort", "reverse")


@dataclass
class ListUses:
    """By the prologue's names for the user's lists."""

    first_use: dict[str, str] = field(default_factory=dict)
    """`read` or `append`."""
    tails: dict[str, GrowingList] = field(default_factory=dict)


def _site(identity: int) -> tuple[str, int]:
    return "the user's list", identity


def _rebuild(s: Builder, sequence: Value, problem: str) -> NoReturn:
    remedies = [("rebuild", sequence.identity)] if isinstance(sequence, Outside) else []
    s.demand(*remedies, otherwise=f"{sequence.describe()} {problem}")


def _note_use(s: Builder, items: Outside, use: str) -> None:
    if items.cls is list:
        note_container(s, items.name)
    if s.notes(ListUses).first_use.setdefault(items.name, use) != use:
        _rebuild(s, items, "is both read and appended to")


def sequence_of(s: Builder, value: Value) -> Member | None:
    if isinstance(value, Outside) and value.cls in (list, tuple, str):
        _note_use(s, value, "read")
        return root_member(value)
    return value if isinstance(value, Member) and class_of(s, value.population) in (list, tuple, str) else None


def _is_list(s: Builder, value: Value) -> bool:
    found = sequence_of(s, value)
    return found is not None and class_of(s, found.population) is list


def _walk(s: Builder, sequence: Member) -> Indexed:
    length, index = inside(s, sequence)
    items = sequence.population.child("items")
    return Indexed(length, lambda at: cells_of(s, items).read(s, index(at)))


def _for_sequences(*keys: Any) -> Callable[[Callable[..., Value | None]], Callable[..., Value | None]]:
    def register(stage: Callable[..., Value | None]) -> Callable[..., Value | None]:
        def with_member(s: Builder, value: Value, /, *args: Value) -> Value | None:
            found = sequence_of(s, value)
            return stage(s, found, *args) if found else None

        rule(*keys, on=CONTAINERS)(with_member)
        return stage

    return register


_for_sequences(iter)(_walk)
_for_sequences(len)(lambda s, sequence: integer(inside(s, sequence)[0]))
_for_sequences(bool)(lambda s, sequence: apply(s, bool, integer(inside(s, sequence)[0])))
_for_sequences(type)(lambda s, sequence: Static(class_of(s, sequence.population)))
_for_sequences(np.isscalar)(lambda s, sequence: Static(False))


@_for_sequences(operator.getitem)
def _item(s: Builder, sequence: Member, key: Value) -> Value | None:
    walk = _walk(s, sequence)
    if not isinstance(key, Slice):
        return walk.item(position_in(s, index_of(s, key), walk.length))
    if class_of(s, sequence.population) is str:
        return None
    if class_of(s, sequence.population) is tuple:
        return apply(s, operator.getitem, apply(s, tuple, sequence), key)
    start, length, step = sliced(s, key, walk.length)
    return new_list(s, Indexed(length, lambda at: walk.item(s.let(plus(start, times(at, step))))))


@rule(operator.setitem, on=CONTAINERS)
def _set_item(s: Builder, owner: Value, key: Value, value: Value) -> Value | None:
    sequence = sequence_of(s, owner)
    if not sequence or not _is_list(s, sequence):
        return None
    length, index = inside(s, sequence)

    def put(at: Expr, item: Value) -> None:
        if not store(s, sequence.population.child("items"), index(at), item):
            _rebuild(s, owner, f"cannot take {item.describe()} as an item")

    if not isinstance(key, Slice):
        put(position_in(s, index_of(s, key), length), value)
        return NONE
    return store_slice(s, key, length, value, put)


@_for_sequences(TO_ARRAY)
def _to_array(s: Builder, sequence: Member, dtype: Value) -> Value | None:
    if class_of(s, sequence.population) is str:
        return None
    length, index = inside(s, sequence)
    cells = cells_of(s, sequence.population.child("items"))
    if isinstance(cells, Leaves) and isinstance(cells.form, NumberForm) and len(cells.columns) == 1:
        [column] = cells.columns
        if dtype == NONE or np.can_cast(column.scalar.name, scalar_type(s, dtype).name):
            s.require(make.below(0, length), "an empty list is made into an array")
            first = index(make.ZERO)
            found = s.build((length,), lambda at: Load(column, (*first[:-1], plus(first[-1], at[0]))))
            return as_array(s, found, dtype)
    walk = _walk(s, sequence)

    def row(at: Expr) -> Value:
        item = walk.item(at)
        s.site = (s.site, "row")
        return as_array(s, item, dtype) if isinstance(item, Member) else item

    return as_array(s, _own_copy(s, Indexed(length, row), "array"), dtype)


def _own_copy(s: Builder, value: Value, purpose: object) -> Value:
    site, s.site = s.site, (s.site, "copy", purpose)
    copy = new_list(s, value)
    s.site = site
    return copy


def _search(definition: Any, s: Builder, sequence: Member, wanted: Value) -> Value | None:
    is_text = class_of(s, sequence.population) is str
    return None if is_text else inline_prelude(s, definition, sequence, wanted)


def _on_copies(key: Any, s: Builder, /, *args: Value) -> Value | None:
    """What makes a new list anyway works on copies."""
    if not any(_is_list(s, arg) for arg in args) or any(isinstance(arg, NdArray) for arg in args):
        return None
    return attempt(s, key, *(_own_copy(s, arg, at) if _is_list(s, arg) else arg for at, arg in enumerate(args)))


for _key in (operator.add, operator.mul, ".copy()"):
    rule(_key, among=CONTAINERS)(partial(_on_copies, _key))
for _key, _definition in (
    (operator.contains, prelude._contains),
    (".index()", prelude._index),
    (".count()", prelude._count),
):
    _for_sequences(_key)(partial(_search, _definition))


@rule(getattr, on=CONTAINERS)
def _method(s: Builder, owner: Value, key: Static) -> Value | None:
    cls = owner.cls if isinstance(owner, Outside) else class_of(s, cast(Member, owner).population)
    if cls is list and key.value in _CHANGING_METHODS:
        _rebuild(s, owner, f"is changed by `.{key.value}`")
    return Method(owner, key.value) if cls in (list, tuple) and hasattr(cls, key.value) else None


def _tail(s: Builder, items: Value) -> GrowingList | None:
    if not isinstance(items, Outside) or items.cls is not list:
        return None
    _note_use(s, items, "append")
    tails = s.notes(ListUses).tails
    if items.name not in tails:
        with s.at_start():
            tail = tails[items.name] = growing_list(s, _site(items.identity))

        def commit(results: Results) -> None:
            results.commit_blindly(f"{items.name}.extend({results.source(tail, items.name)})")

        s.finishers.append(commit)
    return tails[items.name]


def _tail_of_rows(s: Builder, rows: Population) -> GrowingList:
    """What is appended to any of these lists, each item with the position of its list."""
    tails = s.notes(ListUses).tails
    if rows.name not in tails:
        with s.at_start():
            tail = tails[rows.name] = growing_list(s, ("the user's rows", rows))

        def commit(results: Results) -> None:
            if is_looked_into(s, rows):
                give_way(s, rows, "is read, and grows inside its container")
            results.commit_blindly(f"append_to_each({rows.name}, {results.source(tail, rows.name)})")

        s.finishers.append(commit)
    return tails[rows.name]


def _on_tail(key: Any, s: Builder, items: Value, value: Value) -> Value | None:
    if isinstance(items, Member) and _is_list(s, items):
        additions, position = _tail_of_rows(s, items.population), integer(s.let(flat_position(s, items)))
        more = Tuple((value.kept(s),)) if key == ".append()" else value
        each(s, more, lambda item: append(s, additions, Tuple((position, item.collected(s)))), unroll_up_to=8)
    elif tail := _tail(s, items):
        apply(s, key, tail, value)
    else:
        return None
    return items if key is operator.iadd else NONE


for _key in (".append()", ".extend()", operator.iadd):
    rule(_key, on=CONTAINERS, raw=_key == ".append()")(partial(_on_tail, _key))


@rule(operator.imul, on=CONTAINERS)
def _repeat_in_place(s: Builder, items: Value, count: Value) -> Value | None:
    return s.refuse("a list is repeated in place") if _is_list(s, items) else None


def refuse_if_kept(s: Builder, results: Results, copy: GrowingList, name: str) -> None:
    """Once it has passed through a join, a copy would come back as a new object."""
    aliases = may_share((*s.preamble, *s.block), set(copy.columns)) - set(copy.columns)
    if any(isinstance(value.type, List) and value in aliases for value in results.values):
        s.refuse(f"`{name}` is changed, and kept under another name")


def _serial(s: Builder, items: Outside) -> Expr | None:
    """Where a list of this site comes back, the epilogue has to know whether it is the user's own."""
    s.sharing.repeated.add(site := _site(items.identity))
    if not is_numbered(s, site):
        return None
    serial = -next(s.identities)
    s.finishers.append(lambda results: results.lines.insert(0, one_object(str(serial), items.name)))
    return make.const(serial)


def _rebuilt(s: Builder, items: Outside) -> GrowingList:
    """A copy of a list or a deque, whose contents the epilogue puts back."""
    with s.at_start():
        made, walk = growing_list(s, _site(items.identity)), _walk(s, root_member(items))
        expect(s, population := root_member(items).population.child("items"), made.item_form)
        if s.prologue.example(items.name) or ("form", population) in s.demands:
            with s.nested() as body:
                append(s, made, walk.item(position := s.names.fresh(INT)))
            s.emit(For(position, make.ZERO, walk.length, 1, tuple(body)))
        else:
            s.prologue.require(f"not {items.name}", f"`{items.name}` is no longer empty")

    def commit(results: Results) -> None:
        results.lists += lists_in(made.item_form)
        source = ListForm(made.item_form, made.sites).source(map(results.leaf, made.columns))
        if source is None:
            s.refuse(f"`{items.name}` holds something afterwards that a kernel cannot hand back")
        name, now = items.name, results.named(source, f"{items.name}_now")
        results.commits += [f"{name}[:] = {now}"] if items.cls is list else [f"{name}.clear()", f"{name}.extend({now})"]

    s.finishers.append(commit)
    return made


def _spelled_out(s: Builder, items: Outside, label: str) -> Value:
    name, site = items.name, _site(items.identity)
    count = s.prologue.ask(f"len({name})", f"the length of `{label}` has changed")
    if count > UNROLL_LIMIT:
        s.refuse(f"`{label}` is too long to spell out")
    parts = tuple(adopt(s, f"{name}[{at}]", f"{label}[{at}]") for at in range(count))
    found = Tuple(parts, True, frozenset({site}), next(s.identities))
    if ("change", site) not in s.demands:
        return replace(found, serial=_serial(s, items))
    cell = Cell(found.identity, site)

    def keeps_its_length(results: Results) -> None:
        """The next call would find it longer than the guard allows."""
        if count and len(cast(Tuple, read(s, cell)).items) > count:
            s.demand(("grow", site), otherwise=f"`{label}` grows on every call, by items that a kernel cannot collect")

    s.finishers.append(keeps_its_length)
    s.externals[cell] = External(lambda: found, f"{name}[:]")
    s.starting_value(cell)
    return cell


def _adopt_list(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if type(sample) is not list:
        return None
    items, site = outside(s, name, label), _site(id(sample))
    spelled = ("items", id(sample)) in s.demands
    if ("spell out", site) in s.demands or (spelled and ("grow", site) not in s.demands):
        value = _spelled_out(s, items, label)
    elif spelled or ("rebuild", id(sample)) in s.demands:
        value = replace(_rebuilt(s, items), serial=_serial(s, items))
    else:
        return None
    note_container(s, name)
    s.adopted.originals[value] = items
    return value


def _adopt_deque(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if type(sample) is not collections.deque or ("rebuild", id(sample)) not in s.demands:
        return None
    original, limit = outside(s, name, label), adopt(s, f"{name}.maxlen", f"{label}_maxlen")
    queue = Deque(_rebuilt(s, original), make.const(-1) if limit == NONE else index_of(s, limit))
    s.finishers.append(lambda results: refuse_if_kept(s, results, queue.items, name))
    note_container(s, name)
    s.adopted.originals[queue] = original
    return queue


def _first_use_of_deque(s: Builder, queue: Outside, /, *args: Value) -> None:
    if queue.cls is collections.deque:
        _rebuild(s, queue, "cannot be used here")


rule(getattr, len, bool, iter, operator.getitem, operator.contains, TO_ARRAY, on=Outside)(_first_use_of_deque)
ADOPTERS.extend([_adopt_list, _adopt_deque])
