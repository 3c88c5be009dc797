"""A `collections.deque` that a region makes, as a list."""

import collections
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import INT, Type
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import TO_ARRAY
from speedwell.compiler.ops.python.lists import growing_list
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import ListForm
from speedwell.compiler.stage.functions import defined_as, inline_prelude
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import NONE, Form, GrowingList, Slice, Value


@dataclass(frozen=True)
class Deque(Value):
    items: GrowingList
    limit: Expr
    """-1 if there is none."""

    def describe(self) -> str:
        return "a deque"

    def form(self) -> Form:
        return DequeForm(ListForm(self.items.item_form, self.items.sites))


@dataclass(frozen=True)
class DequeForm(Form):
    items: ListForm

    def types(self) -> list[Type]:
        return [*self.items.types(), INT]

    def leaves(self, s: Builder, value: Deque) -> list[Expr]:
        return [*value.items.columns, value.limit]

    def value(self, leaves: Iterator[Expr]) -> Value:
        return Deque(cast(GrowingList, self.items.value(leaves)), next(leaves))

    def source(self, leaves: Iterator[str]) -> str | None:
        items, limit = self.items.source(leaves), next(leaves)
        return items and f"collections.deque({items}, {limit} if {limit} >= 0 else None)"

    def union(self, s: Builder, other: Form) -> Form | None:
        return DequeForm(cast(ListForm, self.items.union(s, other.items))) if isinstance(other, DequeForm) else None


@rule(collections.deque)
def _deque(s: Builder, iterable: Value | None = None, maxlen: Value = NONE) -> Value:
    limit = make.const(-1) if maxlen == NONE else index_of(s, maxlen)
    s.require(make.at_most(-1 if maxlen == NONE else 0, limit), "a deque's length is negative")
    made = Deque(growing_list(s, s.site), limit)
    if iterable:
        inline_prelude(s, _extend, made, iterable)
    return made


def _as_for_a_list(key: Any, s: Builder, queue: Deque, /, *args: Value) -> Value | None:
    return None if args and isinstance(args[0], Slice) else apply(s, key, queue.items, *args)


for _key in (len, bool, iter, operator.getitem, operator.setitem, operator.contains, TO_ARRAY, ".pop()", ".clear()"):
    rule(_key, on=Deque)(partial(_as_for_a_list, _key))
rule("._items", on=Deque)(lambda s, queue: queue.items)
rule("._limit", on=Deque)(lambda s, queue: integer(queue.limit))


@defined_as(".append()", on=Deque)
def _append(queue: Any, item: Any) -> None:
    queue._items.append(item)
    if 0 <= queue._limit < len(queue._items):
        queue._items.pop(0)


@defined_as(".appendleft()", on=Deque)
def _append_left(queue: Any, item: Any) -> None:
    queue._items.insert(0, item)
    if 0 <= queue._limit < len(queue._items):
        queue._items.pop()


@defined_as(".extend()", on=Deque)
def _extend(queue: Any, items: Any) -> None:
    for item in items:
        _append(queue, item)


@defined_as(".popleft()", on=Deque)
def _pop_left(queue: Any) -> Any:
    return queue._items.pop(0)
