"""Brings the user's objects into a region, each under a guard that it is still the same kind of thing."""

import builtins
import keyword
import re
import sys
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from speedwell.compiler.ir.types import INT, SCALAR_NAMES, Array, Scalar
from speedwell.compiler.stage.builder import Builder, External, Slot
from speedwell.compiler.stage.guards import named, of_class
from speedwell.compiler.stage.prologue import is_library_file, users_code
from speedwell.compiler.stage.values import (
    PY_INT,
    UNSET,
    NdArray,
    Outside,
    Own,
    Static,
    Tuple,
    Value,
    kind_of,
    number,
    one,
    whole,
)
from speedwell.runtime.guards.dispatch import UNBOUND
from speedwell.runtime.guards.library_objects import library_bases, library_member, lineage

TUPLE_LIMIT = 32
_LIBRARY_HOMES = ("builtins", "math", "cmath", "numpy", "numpy.random", "numpy.linalg", "random", "operator", "numba")

ADOPTERS: list[Callable[[Builder, str, Any, str], Value | None]] = []
"""For `ops` to claim objects of other types. Each gets the prologue's name for the object, the object and a label."""


def library_path(sample: Any) -> tuple[str, str] | None:
    """The module and the name under which a library offers this function or class."""
    name = getattr(sample, "__name__", None)
    if not callable(sample) or not isinstance(name, str) or users_code(sample):
        return None
    for home in (*_LIBRARY_HOMES, "scipy.special", getattr(sample, "__module__", None)):
        module = sys.modules.get(home or "")
        if module and _is_library(module) and vars(module).get(name) is sample:
            return module.__name__, name
    return None


def public_path(sample: Any) -> tuple[str, str] | None:
    """The same, without the private modules in which SciPy defines its functions."""
    path = library_path(sample)
    return path and (path[0].partition("._")[0], path[1])


def _is_library(module: ModuleType) -> bool:
    return module.__name__ != "__main__" and is_library_file(getattr(module, "__file__", None) or "<built-in>")


def library_attribute(s: Builder, module: str, path: str) -> Value:
    """What a library's module has under a name, which may be dotted. Programs and their tests replace such things."""
    sample = attrgetter(path)(sys.modules[module])
    if users_code(getattr(sample, "__func__", sample)):
        return adopt(s, f"sys.modules[{module!r}].{path}", path)
    s.prologue.expect("expect_original", (repr(module),), (repr(library_member(module, path)),))
    return _from_library(s, module, path, sample)


def _from_library(s: Builder, module: str, path: str, sample: Any) -> Value:
    s.adopted.library_paths.setdefault(id(sample), (module, path, sample))
    return Static(sample)


def outside(s: Builder, name: str, label: str) -> Outside:
    """The object that the prologue calls `name`, under a guard on its class."""
    sample = s.prologue.example(name)
    cls: Any = type(sample)
    bases = library_bases(cls)
    s.prologue.guard(of_class(name, lineage(cls)))
    is_named = isinstance(sample, FunctionType | MethodType | type)
    description = f"`{sample.__qualname__}`" if is_named else one(cls.__name__)
    return Outside(name, cls if bases[0] is cls else Own, tuple(bases), id(sample), description)


def member_kind(s: Builder, cls: str, name: str) -> str:
    """What the class that `cls` spells holds under a name: `function`, `property`, `NoneType` and so on."""
    kind = str(s.prologue.example(f"kind_of_member({cls}, {name!r})"))
    is_word = name.isidentifier() and not keyword.iskeyword(name)
    s.prologue.expect("expect_members", (cls,), (f"{name}={kind!r}" if is_word else f"**{ {name: kind} }",))
    return kind


def adopt(s: Builder, source: str, label: str) -> Value:
    """The value of `source` when the region starts. `label` is what the user calls it."""
    prologue = s.prologue
    sample, changed = prologue.example(source), f"`{label}` has changed"
    if sample is UNBOUND:
        prologue.require(f"{source} is UNBOUND", changed)
        return UNSET
    if sample is None or sample is Ellipsis:
        prologue.require(f"{source} is {sample!r}", changed)
        return Static(sample)
    if kind := kind_of(sample):
        var = prologue.input(source, label, kind.scalar)
        if kind != PY_INT:
            prologue.expect("expect_type", (kind.source,), named(var.name))
        if kind.scalar == INT and -(2**27) < sample < 2**27 and ("may grow", var.name) not in s.demands:
            prologue.small.add(var.name)
            if kind == PY_INT:
                prologue.expect("expect_small_ints", (), named(var.name))
            else:
                prologue.require(f"-2**31 < {var.name} < 2**31", f"`{label}` is no longer small")
        elif kind == PY_INT:
            prologue.require(f"type({var.name}) is int and abs({var.name}) < 2**63", f"`{label}` is no longer an int")
        return number(var, kind)
    if type(sample) is int or (type(sample) is str and ("letters", sample) not in s.demands):
        prologue.require(f"same_constant({source}, {sample!r})", changed)
        return Static(sample)
    if isinstance(sample, np.dtype) and sample.name in SCALAR_NAMES and sample.isnative:
        prologue.require(f"same_constant({source}, np.dtype({sample.name!r}))", changed)
        return Static(sample)
    if isinstance(sample, ModuleType) and _is_library(sample):
        _guard_import(s, source, sample.__name__, changed)
        return Static(sample)
    if path := library_path(sample):
        _guard_import(s, source, ":".join(path), changed)
        return library_attribute(s, *path)
    # Of a method or a jitted function. It never changes, so it needs no name of its own.
    is_inner_function = type(sample) is FunctionType and re.fullmatch(r"\w+\.(__func__|py_func)", source)
    name = source if is_inner_function else prologue.bind(source, label)
    sample = prologue.example(name)  # `self.method` is a new object each time, and only this one keeps its id
    if type(sample) is tuple and len(sample) <= TUPLE_LIMIT and not _is_table(s, sample):
        prologue.require(f"type({name}) is tuple and len({name}) == {len(sample)}", changed)
        return Tuple(tuple(adopt(s, f"{name}[{at}]", f"{label}[{at}]") for at in range(len(sample))))
    # One object reached by two routes is one value, so that a write by either is seen by both.
    known = s.adopted.by_identity
    if id(sample) in known and (type(sample) is not np.ndarray or ("alias", id(sample)) in s.demands):
        if name != known[id(sample)][0]:
            prologue.require(f"{name} is {known[id(sample)][0]}", f"`{label}` is no longer the same object")
        return known[id(sample)][1]
    if type(sample) is np.ndarray and sample.ndim and not sample.dtype.names:
        value: Value = _adopt_array(s, name, sample, label)
    else:
        claims = (adopter(s, name, sample, label) for adopter in ADOPTERS)
        value = next((claim for claim in claims if claim), None) or outside(s, name, label)
    known[id(sample)] = name, value
    return value


def _guard_import(s: Builder, source: str, origin: str, changed: str) -> None:
    library, _, member = origin.partition(":")
    if imported := re.fullmatch(r"(module|namespace\w*)\['(\w+)'\]", source):
        s.prologue.expect("expect_imports", (imported[1],), (f"{imported[2]}={origin!r}",))
    else:
        s.prologue.require(f"{source} is sys.modules[{library!r}]" + f".{member}" * bool(member), changed)


def _is_table(s: Builder, sample: tuple[Any, ...]) -> bool:
    return len(sample) > 8 and ("items", id(sample)) not in s.demands


def _adopt_array(s: Builder, name: str, sample: Any, label: str) -> NdArray:
    if sample.dtype.name not in SCALAR_NAMES or not sample.dtype.isnative:
        s.refuse(f"`{label}` is a {sample.ndim}-D array of {sample.dtype}")
    order = tuple(range(sample.ndim))
    if not sample.flags.c_contiguous:
        order = tuple(sorted(order, key=lambda axis: -abs(sample.strides[axis])))
    stored = name if order == tuple(sorted(order)) else f"{name}.transpose{order}"
    of = Array(Scalar(sample.dtype.name), sample.ndim, bool(sample.transpose(order).flags.c_contiguous))
    var = s.prologue.input(stored, f"{label}_stored", of)
    if of.contiguous:
        s.prologue.expect("expect_arrays", (f"np.{of.element.name}", str(of.rank)), named(var.name))
    else:
        changed = f"the dtype, rank or layout of `{label}` has changed"
        s.prologue.require(f"is_strided({var.name}, np.{of.element.name}, {of.rank})", changed)
    array = whole(var, order=order)
    s.adopted.originals[array] = Outside(name, np.ndarray, (np.ndarray,), id(sample), "an array")
    return array


def namespace_of(s: Builder, source: str) -> Outside:
    """A module's dict. It is one value by whatever route it is reached, a call of `vars` included."""
    identity, known = id(s.prologue.example(source)), s.adopted.by_identity
    if identity not in known:
        name = s.prologue.bind(source, "namespace")
        known[identity] = name, Outside(name, dict, (dict,), identity, "a dict")
    elif source != known[identity][0] and not s.prologue.knows_globals(source):
        s.prologue.require(f"{source} is {known[identity][0]}", "a function has other globals")
    namespace = known[identity][1]
    assert isinstance(namespace, Outside)
    return namespace


def global_slot(s: Builder, module: Outside, name: str, frozen: bool = False) -> Slot:
    """`frozen` is for `@njit` code, which keeps the value that a global had when it was compiled."""
    source = f"{module.name}[{name!r}]"

    def load() -> Value:
        if name in (names := s.prologue.example(module.name)):
            if frozen and not callable(names[name]) and not isinstance(names[name], ModuleType):
                s.prologue.require(f"never_changed({module.name}, {name!r})", f"`{name}` changed under @njit code")
            return adopt(s, source, name)
        if hasattr(builtins, name) and s.prologue.passes("expect_builtins", (module.name,), (repr(name),)):
            return _from_library(s, "builtins", name, getattr(builtins, name))
        s.prologue.require(f"{name!r} not in {module.name}", f"there is now a global `{name}`")
        return library_attribute(s, "builtins", name) if hasattr(builtins, name) else UNSET

    slot = ("global", module.name, name)
    s.externals.setdefault(slot, External(load, source))
    return slot
