"""Looks through what a call can reach for the classes and functions that the kernel will meet."""

import collections
import contextlib
import types
from collections.abc import Iterable
from typing import Any

from speedwell.compiler.heap.classes import Tables
from speedwell.compiler.heap.draft import Draft, Unsupported
from speedwell.compiler.heap.functions import users_function
from speedwell.compiler.heap.generated import constructor, from_text, outside_text
from speedwell.compiler.heap.library import OPERATORS, library, only_computes
from speedwell.compiler.heap.members import (
    NAMESPACES,
    enrol,
    is_users_class,
    is_users_function,
    path_of_class,
)
from speedwell.compiler.heap.numpy_rules import NUMPY_BASE, changes_only_arrays, has_quiet_loop, is_numpys
from speedwell.runtime.guards.failures import package_of
from speedwell.runtime.heap.cells import RANDOM
from speedwell.runtime.heap.lending import CHANGING_TYPES
from speedwell.runtime.heap.links import description_of, is_closure, is_numpys_own, is_simple_default
from speedwell.runtime.heap.python_layouts import ANY_MEMO, is_memo, parts_of_memo, slot_names
from speedwell.runtime.heap.taking import contents_of_cell

_PLAIN = frozenset({int, float, bool, str, type(None), complex, bytes, range})
_FOR_OTHER_BACK_ENDS = ("torch", "pandas")


class NotForTheHeap(Exception):
    """The region works on another library's objects."""


def survey(draft: Draft, tables: Tables, inputs: Iterable[Any]) -> None:
    waiting = [*inputs, *(draft.at(path) for path in list(draft.variables) if path not in draft.only_tested)]
    met: dict[int, object] = {}
    while waiting:
        thing = waiting.pop()
        if type(thing) not in _PLAIN and id(thing) not in met:
            met[id(thing)] = thing
            with contextlib.suppress(Unsupported):
                parts = _parts_of(draft, tables, thing)
                waiting += () if _PLAIN.issuperset(map(type, parts)) else parts
    if "builtin_type" in draft.uses:
        for cls in filter(is_users_class, list(draft.classes)):
            with contextlib.suppress(Unsupported):
                _make_callable(draft, cls)


def _parts_of(draft: Draft, tables: Tables, thing: Any) -> list[Any]:
    kind = type(thing)
    if kind in (set, frozenset):
        draft.uses.add("new_set")
    if kind in (list, tuple, set, frozenset, collections.deque):
        return list(thing)
    if kind is collections.Counter:
        draft.uses.add("collections_counter")
    if kind in (dict, collections.defaultdict, collections.OrderedDict, collections.Counter):
        return [] if "__builtins__" in thing else [*thing, *thing.values(), getattr(thing, "default_factory", None)]
    if kind is types.CellType:
        return [contents_of_cell(thing)]
    if package_of(kind.__module__) in _FOR_OTHER_BACK_ENDS:
        raise NotForTheHeap
    if is_numpys(thing):
        draft.uses.add(NUMPY_BASE)
        return _make_numpys_callable(draft, thing) if callable(thing) and is_numpys_own(thing) else []
    if (is_users_class(kind) or kind in NAMESPACES) and not isinstance(thing, type):
        enrol(draft, kind)
        slots = {name: getattr(thing, name) for name in slot_names(kind) if hasattr(thing, name)}
        own = getattr(thing, "__dict__", {}) | slots
        tables.seen[kind].update(dict.fromkeys(own))
        return list(thing) if isinstance(thing, tuple) else [own[name] for name in own.keys() & draft.attributes]
    return _make_callable(draft, thing) if callable(thing) else []


def _make_callable(draft: Draft, thing: Any) -> list[Any]:
    """Gives what it holds."""
    description = description_of(thing, draft.module, draft.attributes)
    if is_memo(thing):
        draft.callables[ANY_MEMO] = "remembered", True
        return [parts_of_memo(thing)]
    if is_users_class(thing):
        draft.callables[thing] = constructor(draft, thing), False
    elif type(thing) is types.MethodType and is_users_function(function := thing.__func__):
        if not is_closure(function) and not isinstance(thing.__self__, type):
            definer = next((base for base in type(thing.__self__).__mro__ if function in vars(base).values()), None)
            if definer and vars(definer).get(thing.__name__) is function:
                name = users_function(draft, function, f"{path_of_class(draft, definer)}.{thing.__name__}")
                draft.attributes.add(thing.__name__)
                draft.callables[f"bound {description_of(function, draft.module, ())}"] = name, True
        return [thing.__self__]
    elif is_users_function(thing):
        path = "" if is_closure(thing) else draft.home(thing.__globals__) + thing.__code__.co_qualname
        defaults = [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        if path and not all(map(is_simple_default, defaults)) and draft.at(path) is not thing:
            return []
        draft.callables[description] = users_function(draft, thing, path), is_closure(thing)
        return [*(thing.__closure__ or ()), *defaults]
    elif native := library().functions.get(description):
        draft.callables[description] = native.__name__, False
        draft.uses.add(native.__name__)
    elif description.startswith("random.Random.") and (method := library().methods.get(thing.__name__, {}).get(RANDOM)):
        draft.callables[description] = method.__name__, True
    elif (tag := CHANGING_TYPES.get(type(getattr(thing, "__self__", None)))) and tag in library().methods.get(
        thing.__name__, ()
    ):
        draft.callables[description] = library().methods[thing.__name__][tag].__name__, True
        return [thing.__self__]
    elif description in OPERATORS:
        text = f"return left {OPERATORS[description]} right"
        draft.callables[description] = from_text(draft, description, description, "left, right, /", text), False
    elif only_computes(description) and (description.count(".") == 1 or type(thing) is types.MethodDescriptorType):
        path = draft.link(description.replace(".", ":", 1)).path
        text = f"return through_python({outside_text(draft, path)}, arguments)"
        draft.callables[description] = from_text(draft, description, description, "*arguments", text), False
    return []


def _make_numpys_callable(draft: Draft, thing: Any) -> list[Any]:
    description = description_of(thing, draft.module, ())
    if description in library().functions:
        return _make_callable(draft, thing)
    if changes_only_arrays(thing) and draft.at(path := description.replace(".", ":")) is thing:
        draft.link(path)
        held = outside_text(draft, path)
        is_unary = has_quiet_loop(thing) and thing.nin == 1
        parameters, caller = ("arguments, /", "call_ufunc") if is_unary else ("*arguments", "through_numpy")
        name = from_text(draft, description, description, parameters, f"return {caller}({held}, arguments)")
        draft.callables[description] = name, False
    return []
