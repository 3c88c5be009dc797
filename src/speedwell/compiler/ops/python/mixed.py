"""Values whose type depends on the path taken. An operation is staged once for each option, and the results meet.

The rules here are for the operations whose results could not meet, such as iterators and bound methods.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import TO_ARRAY, as_array
from speedwell.compiler.ops.python.instances import own_class
from speedwell.compiler.ops.python.strings import is_word
from speedwell.compiler.ops.python.user_contents import Member, class_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch_on
from speedwell.compiler.stage.functions import call, call_function
from speedwell.compiler.stage.loops import indexed, integer
from speedwell.compiler.stage.outside import member_kind, outside
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import Choice, Either, Indexed, Outside, Own, Partial, Static, Value

_METHOD_CALL = "a call of a method"


def _for_each_option(s: Builder, value: Either, stage: Callable[[Value], Value]) -> Value:
    return branch_on(s, value.tag, [partial(stage, option) for option in value.options])


@rule(iter, on=Either)
def _iterate(s: Builder, value: Either) -> Value:
    def length_now() -> Expr:
        return index_of(s, _for_each_option(s, value, lambda option: integer(indexed(s, option).length)))

    def unchanged() -> None:
        s.check(make.equal(length_now(), length), "a list changes length during a loop over it")

    def item(position: Expr) -> Value:
        unchanged()
        return _for_each_option(s, value, lambda option: item_of(indexed(s, option), position))

    def item_of(walk: Indexed, position: Expr) -> Value:
        s.check(make.below(position, walk.length), "an index is out of range")
        return walk.item(position)

    length = length_now()
    return Indexed(length, item, finish=unchanged)


def _over_iterators(key: Any, s: Builder, /, *args: Value, **keywords: Value) -> Value:
    return apply(s, key, *(_iterate(s, arg) if isinstance(arg, Either) else arg for arg in args), **keywords)


for _key in (enumerate, zip, reversed):
    rule(_key, among=Either)(partial(_over_iterators, _key))


@rule(operator.call, among=Either)
def _call(s: Builder, callee: Value, /, *args: Value, **keywords: Value) -> Value | None:
    """A function is inlined once, and its body tells the options apart where it has to."""
    return None if isinstance(callee, Either) else call_function(s, callee, *args, **keywords)


@rule(operator.call, among=Choice)
def _call_with_words(s: Builder, callee: Value, /, *args: Value, **keywords: Value) -> Value | None:
    """The same goes for a string that varies, such as the name of an action."""
    choices = [arg for arg in (*args, *keywords.values()) if isinstance(arg, Choice)]
    return (
        _call(s, callee, *args, **keywords) if not isinstance(callee, Choice) and all(map(is_word, choices)) else None
    )


def _is_method(s: Builder, owner: Value, name: str) -> bool:
    if isinstance(owner, Choice | Either):
        return any(_is_method(s, option, name) for option in owner.options)
    if isinstance(owner, Member) and class_of(s, owner.population) is Own:
        owner = outside(s, f"{owner.population.name}[0]", owner.population.label)
    if cls := own_class(owner):
        return member_kind(s, cls, name) == "function"
    return any(callable(getattr(cls, name, None)) for cls in (list, dict, np.ndarray))


@rule(getattr, on=Either)
@rule(getattr, on=Choice)
def _method(s: Builder, owner: Either | Choice, name: Static) -> Value | None:
    """The method is looked up only when it is called."""
    if isinstance(owner, Choice) and not all(isinstance(option, Outside) for option in owner.options):
        return None
    return Partial(Static(_METHOD_CALL), (owner, name)) if _is_method(s, owner, name.value) else None


@rule(_METHOD_CALL)
def _call_method(s: Builder, owner: Value, name: Static, /, *args: Value, **keywords: Value) -> Value:
    return call(s, apply(s, getattr, owner, name), *args, **keywords)


@rule(TO_ARRAY, on=Either)
def _to_array(s: Builder, value: Either, dtype: Value) -> Value:
    return _for_each_option(s, value, lambda option: as_array(s, option, dtype))
