"""Numba's decorators, as kernels and their helpers use them. None imports Numba before it has to compile."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from ..guards.concurrency import signals_held
from .kernel_cache import linked_kernel
from .numba_on_demand import numba
from .shorthand import spelled_out


class Jitted:
    """Stands for Numba's dispatcher, to which it leaves the calls that `kernel_cache.py` cannot serve.

    Without Numba a call declines, since plain Python would fail amid its writes.
    """

    # With the callee in a slot, a call passes through no Python.
    __slots__ = ("__call__", "__dict__", "__weakref__")

    def __init__(self, function: Any, options: dict[str, Any], is_shorthand: bool = False) -> None:
        self.py_func, self.targetoptions, self.is_shorthand = function, options, is_shorthand
        self.__name__, self.__module__ = function.__name__, function.__module__
        self.__call__ = self.first_call

    def first_call(self, *arguments: Any) -> Any:
        """For arguments of new types."""
        self.__call__ = callee = self._compile_for_args(arguments)
        return callee(*arguments)

    def _compile_for_args(self, arguments: tuple[Any, ...]) -> Any:
        """It has the name of Numba's own method, by which a profile tells start-up from work."""
        with signals_held():
            linked = linked_kernel(self, arguments, otherwise=self.__call__)
            if not linked and self.targetoptions.get("cache"):
                with contextlib.suppress(RuntimeError):  # Numba has no folder for its own cache either.
                    self.dispatcher.enable_caching()
            return linked or self.dispatcher

    @functools.cached_property
    def dispatcher(self) -> Any:
        return self._dispatcher_with()

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """For calls from a kernel. Python must never call this one, which is spared compiling a wrapper for that."""
        self._for_kernels = self._dispatcher_with(no_cpython_wrapper=True)  # A type does not keep it alive.
        return numba.typeof(self._for_kernels)

    def _dispatcher_with(self, **options: Any) -> Any:
        function = self.py_func
        if self.is_shorthand and numba:
            function = spelled_out(function, njit)
        if self.targetoptions.get("cache"):
            # What Numba caches refers to its module by name, so each name that it is imported under has its own files.
            function.__qualname__ = f"{function.__module__}.{function.__name__}"
        compiled: Any = numba.njit(**{**self.targetoptions, "cache": False}, no_cfunc_wrapper=True, **options)(function)
        compiled.compile = signals_held()(compiled.compile)
        return compiled


def njit(function: Any = None, **options: Any) -> Callable[..., Any]:
    if function is None:
        return lambda function: njit(function, **options)
    return Jitted(function, options)


def numba_kernel(function: Any) -> Callable[..., Any]:
    """Compiles a function that is written in the shorthand of `shorthand.py`."""
    return Jitted(function, {"cache": True, "error_model": "numpy"}, is_shorthand=True)


class intrinsic:
    """Stands for `numba.extending.intrinsic` of a definition."""

    def __init__(self, definition: Any) -> None:
        self.__name__, self.__module__ = definition.__name__, definition.__module__
        numba.once_imported(lambda: setattr(self, "registered", numba.extending.intrinsic(definition)))

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError(f"only a kernel can call `{self.__name__}`")

    @property
    def _numba_type_(self) -> Any:
        return numba.core.registry.cpu_target.typing_context.resolve_value_type(vars(self)["registered"])
