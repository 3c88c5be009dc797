"""The assumptions at the top of a fast path. Each takes several values by name, and declines if one does not fit."""

import ast
import functools
import sys
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from .concurrency import has_other_threads, has_signal_handlers
from .failures import Fallback
from .inputs import errors_are_quiet, is_plain_attribute, is_settable, names_its_types
from .library_objects import kind_of_member, lineage, not_replaced
from .stamps import same_code, unguarded_source


def globals_of(module: dict[str, Any], *names: str) -> list[Any]:
    return [module[name] for name in names]


def assume(*conditions: object) -> None:
    if not all(conditions):
        caller, place = sys._getframe(1), list(map(bool, conditions)).index(False)
        raise Fallback(f"{_assumption_at(caller.f_code, caller.f_lineno, place)} no longer holds")


@functools.cache
def _assumption_at(code: CodeType, line: int, place: int) -> str:
    nodes = ast.walk(unguarded_source(code.co_filename).tree)
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.lineno == line and node.args[place:])
    return next((f"`{ast.unparse(call.args[place])}`" for call in calls), "an assumption about sizes")


def expect_quiet_errors() -> None:
    if not errors_are_quiet():
        raise Fallback("NumPy is set to raise on floating-point errors")


def expect_type(cls: type, /, **values: object) -> None:
    for name, value in values.items():
        if type(value) is not cls:
            raise Fallback(f"`{name}` is no longer a {'np.' * issubclass(cls, np.generic)}{cls.__name__}")


def expect_small_ints(**values: object) -> None:
    for name, value in values.items():
        if type(value) is not int or not -(2**31) < value < 2**31:
            raise Fallback(f"`{name}` is no longer a small int")


def expect_arrays(dtype: type, rank: int, /, **arrays: Any) -> None:
    """In C order, and small enough that no index arithmetic overflows."""
    for name, array in arrays.items():
        is_alike = type(array) is np.ndarray and array.dtype == dtype and array.ndim == rank
        if not (is_alike and array.size < 2**31 and array.flags.c_contiguous):
            raise Fallback(f"the dtype, rank or layout of `{name}` has changed")


def expect_class(wanted: str, /, **values: Any) -> None:
    """A library's class, or as `own(...)` one of the user's that derives from these."""
    for name, value in values.items():
        if lineage(type(value)) != wanted:  # type: ignore[arg-type]
            raise Fallback(f"`{name}` is another kind of object")


def expect_members(cls: type, /, **kinds: str) -> None:
    for name, kind in kinds.items():
        if kind_of_member(cls, name) != kind:
            raise Fallback(f"a class has another `{name}`")


def expect_fields(owner: object, *names: str) -> None:
    """Reading them runs no code."""
    for name in names:
        if not is_plain_attribute(owner, name):
            raise Fallback(f"`.{name}` is computed by code")


def expect_settable(owner: object, *names: str) -> None:
    for name in names:
        if not is_settable(owner, name):
            raise Fallback(f"assigning `{name}` runs code")


def expect_methods(owner: object, /, **methods: Any) -> None:
    for name, method in methods.items():
        if type(method) is not MethodType or method.__self__ is not owner:
            raise Fallback(f"`{name}` is no longer a method of the same object")


def expect_code(function: Any, stamp: str, module: dict[str, Any] | None = None) -> None:
    """The source that the fast path has taken in, and if given, the globals that it runs with."""
    if type(function) is not FunctionType or not same_code(function, stamp):
        raise Fallback(f"`{stamp.rpartition(':')[0]}` was edited or replaced")
    if module is not None and function.__globals__ is not module:
        raise Fallback("a function has other globals")


def expect_jitted(**functions: Any) -> None:
    for name, function in functions.items():
        expect_class("numba.CPUDispatcher", **{name: function})
        if names_its_types(function):
            raise Fallback(f"`{name}` is compiled in another way")


def expect_imports(module: dict[str, Any], /, **origins: str) -> None:
    """An origin is `numpy`, or `numpy:zeros` for a name in a module."""
    for name, origin in origins.items():
        library, _, member = origin.partition(":")
        if module[name] is not (getattr(sys.modules[library], member) if member else sys.modules[library]):
            raise Fallback(f"`{name}` has changed")


def expect_original(*library_and_members: str) -> None:
    """No mock or wrapper stands in for one of them."""
    if not not_replaced(*library_and_members):
        raise Fallback(f"something in `{library_and_members[0]}` was replaced")


def expect_builtins(module: dict[str, Any], *names: str) -> None:
    if not module.keys().isdisjoint(names):
        raise Fallback("a global now hides a builtin")
    expect_original("builtins", *names)


def expect_alone(danger: str) -> None:
    if has_other_threads():
        raise Fallback(f"another thread {danger}")
    if has_signal_handlers():
        raise Fallback(f"a signal handler {danger}")
