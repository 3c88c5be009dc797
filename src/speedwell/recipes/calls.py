"""The purity analysis of calls. A user's function is followed, and a library's is looked up, both by identity."""

import ast
import functools
import inspect
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from speedwell.candidate import Inlined
from speedwell.observe.program import user_path
from speedwell.recipes import library
from speedwell.recipes.expressions import Activation, Evaluator, Names, constant
from speedwell.recipes.reads import (
    ATOM,
    BORROWED,
    Function,
    Group,
    Impure,
    Made,
    Outside,
    Ownership,
    Value,
    spoken,
    why_not_plain,
)
from speedwell.runtime.guards.stamps import definition_of, names_bound, stamp_of
from speedwell.runtime.recipes.purity import family_of, is_library_type

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
HANDLE = Made(family="handle")
_MOST_DEPTH = 12


class Caller(Evaluator):
    may_seed = False
    _depth = 0

    @abstractmethod
    def run_body(self, definition: Definition, frame: Activation) -> Value: ...

    def call(self, callee: Value, arguments: Sequence[Value], options: dict[str, Value]) -> Value:
        if isinstance(callee, Function):
            if isinstance(callee.callee, Outside):
                return self.call(callee.callee, [*callee.bound, *arguments], options)
            names = self._parameters(callee.callee, callee.bound, arguments, options)
            frame = replace(callee.frame, names=callee.frame.names | names, returned=[])
            return self._enter(callee.callee, frame)
        if not isinstance(callee, Outside):
            raise Impure("it calls something that is known only when it runs")
        function, path = callee.value, callee.path
        if known := library.callee_of(function):
            if callee.trail is not None:
                self.reads.require(f"{path} is library_object({known.module!r}, {known.name!r})", path)
            return self._library_call(callee, known, arguments, options)
        if isinstance(function, FunctionType):
            return self._follow(callee, arguments, options)
        if isinstance(function, MethodType):
            owner = Outside(function.__self__, f"{path}.__self__", (callee.trail or ())[:-1])
            return self.call(Outside(function.__func__, f"{path}.__func__", ()), [owner, *arguments], options)
        if type(function) is functools.partial:
            self.reads.require(f"type({path}) is library_object('functools', 'partial')", path)
            self.reads.require(f"list({path}.keywords) == {list(function.keywords)}", path)
            given = self.unrolled(Outside(function.args, f"{path}.args", (path,)), always=True) or []
            named = {name: Outside(v, f"{path}.keywords[{name!r}]", (path,)) for name, v in function.keywords.items()}
            return self.call(Outside(function.func, f"{path}.func", ()), [*given, *arguments], {**named, **options})
        if is_library_type(function, "numba.core.registry", "CPUDispatcher"):
            return self._follow(Outside(function.py_func, f"{path}.py_func", ()), arguments, options)
        if isinstance(function, type) or not isinstance(getattr(type(function), "__call__", None), FunctionType):  # noqa: B004
            raise _unknown(callee)
        return self.call(self.special_method(callee, "__call__"), arguments, options)

    def method(self, owner: Value, name: str, arguments: Sequence[Value], options: dict[str, Value]) -> Value:
        if isinstance(owner, Outside):
            family = family_of(owner.value)
            if family == "array" and name in library.FORM_METHODS and callable(getattr(owner.value, name, None)):
                shape = self.form_of(owner, owner.value.shape, f"{owner.path}.shape")
                axis = [*arguments, *options.values()]
                return self.subscript(shape, axis[0]) if axis else self.data(shape)
            if name == "SerializeToString" and is_library_type(owner.value, "onnx", "ModelProto"):
                return Outside(owner.value.SerializeToString(), f"{owner.path}.{name}()", (owner.path,))
            if family == "other" and why_not_plain(owner.value):
                return self.call(self.attribute(owner, name), arguments, options)
        _refuse_writing(options)
        receiver = self.data(owner)
        if receiver.family == "handle":
            return self._handle_method(owner, name, arguments, options)
        given = [self._argument(each) for each in (*arguments, *options.values())]
        if receiver.family == "generator" and name in library.DRAWING_METHODS:
            return self._result("view" if name in ("choice", "permutation") else "array", given)
        if name in library.CHANGING_METHODS and not (receiver.family == "array" and name == "add"):
            self.change(receiver, self.container(given))
            return receiver if name.endswith("_") else self.part_of(self.container([receiver, *given]))
        effect = library.effect_of_method(name)
        if effect is None:
            raise Impure(f"it calls `.{name}()`, which is not known to be pure")
        if receiver.family == "array":
            if name in ("copy", "tolist") or (name == "astype" and len(given) == 1):
                return Made(family="other" if name == "tolist" else "array")
            if effect == "view":
                return receiver
        return self._result(effect, [receiver, *given])

    def change(self, target: Value, stored: Value) -> None:
        """An assignment to an item, or anything else that changes `target` in place."""
        changed = self.data(target)
        if changed.ownership is Ownership.BORROWED:
            raise Impure("it may change data that it did not make")
        self.reads.changes_own_data = True
        if self.data(stored).ownership and changed.family != "array":
            self.reads.stores_borrowed = True

    def _argument(self, value: Value) -> Made:
        """A library function may call a function that it is given, with any part of its other arguments."""
        if isinstance(value, Group):
            return self.container([self._argument(item) for item in value.items])
        if isinstance(value, Outside) and (known := library.callee_of(value.value)) and known.effect != "change":
            self.call(value, [BORROWED], {})
            return ATOM
        if isinstance(value, Function) or (isinstance(value, Outside) and callable(value.value)):
            return self.data(self.call(value, [BORROWED], {}))
        return self.data(value)

    def _result(self, effect: str, given: Sequence[Made]) -> Made:
        if effect in ("array", "atom", "new"):
            return Made(family="other" if effect == "new" else effect)
        parts = [self.part_of(each) for each in given]
        if effect == "collect":
            return self.container(parts)
        families = {part.family for part in parts} - {"atom"}
        ownership = max([part.ownership for part in parts], default=Ownership.OWN)
        return Made(ownership, "array" if families == {"array"} else "other")

    def _library_call(
        self, callee: Outside, known: library.Callee, arguments: Sequence[Value], options: dict[str, Value]
    ) -> Value:
        if isinstance(callee.value, np.ufunc) and len(arguments) > callee.value.nin:
            raise Impure(f"it gives `{known.name}` an array to write to")
        _refuse_writing(named := _by_name(callee.value, arguments) | options)
        if known.effect == "array" and "copy" in named and getattr(named["copy"], "path", "") != "True":
            raise Impure("it passes `copy=`, and so may work on the argument itself")
        first = next(iter([*arguments, *options.values()]), None)
        if known.effect == "seed" and not self.may_seed:
            raise Impure("it uses a global random generator")
        if isinstance(first, Made) and first.is_index and (answer := self._about_index(known, first, arguments[1:])):
            return answer
        if known.effect == "generator":
            if not (isinstance(first, Outside) and type(first.value) is int):
                raise Impure("it makes a random generator without a fixed seed")
            self.data(first)
            self.reads.require(f"type({first.path}) is int", first.path)
            return Made(family="generator")
        if callee.value is len and isinstance(first, Outside):
            if family_of(first.value) in ("array", "table") and first.value.ndim:
                return self.subscript(self.form_of(first, first.value.shape, f"{first.path}.shape"), constant(0))
            if type(first.value) in (list, tuple, dict) and first.trail is not None:
                self.reads.require(f"type({first.path}) is {type(first.value).__name__}", first.path)
                return Outside(len(first.value), f"len({first.path})", (*first.trail, "shape"))
            if why_not_plain(first.value):
                return self.call(self.special_method(first, "__len__"), [], {})
        if known.effect == "atom" and not options:
            template = f"{callee.path}({', '.join(['{}'] * len(arguments))})"
            if "{" not in callee.path and (value := self.computed(template, arguments, callee.value)):
                return value
        if known.effect in ("file", "model"):
            self._watch(first, "file_identity" if known.effect == "file" else "model_identity")
        given = [self._argument(each) for each in (*arguments, *options.values())]
        if known.effect == "change":
            self.change(given[0], ATOM)
        if known.effect in ("model", "handle"):
            return HANDLE
        return Made() if known.effect in ("file", "seed", "mode", "change") else self._result(known.effect, given)

    def _about_index(self, known: library.Callee, index: Made, others: Sequence[Value]) -> Value | None:
        """Datasets often convert their index in case it is a tensor. The loader then checks that it is an `int`."""
        self.data(index)
        if known.name == "is_tensor":
            return constant(False)
        if known.name == "isinstance" and isinstance(kind := others[0], Outside) and kind.trail is None:
            return constant(isinstance(0, kind.value))
        return index if known.name == "int" and not others else None

    def _watch(self, source: Value | None, identity: str) -> None:
        if isinstance(source, Outside) and family_of(source.value) == "atom":
            self.reads.files[f"{identity}({source.path})"] = source
        elif source != HANDLE:
            raise Impure("it loads a file or a model that is not known beforehand")

    def _handle_method(self, owner: Value, name: str, arguments: Sequence[Value], options: dict[str, Value]) -> Value:
        self.container([*arguments, *options.values()])
        if name in library.HANDLE_LOADERS:
            self._watch(next(iter([*arguments, *options.values()]), None), "model_identity")
            if name == "read_model" and len(arguments) + len(options) > 1:
                self._watch([*arguments, *options.values()][1], "file_identity")
        elif name in library.HANDLE_BUILDERS:
            self.change(owner, ATOM)
        elif name not in library.HANDLE_QUERIES:
            raise Impure(f"it calls `.{name}()` on an object of an inference library")
        return HANDLE

    def _follow(self, callee: Outside, arguments: Sequence[Value], options: dict[str, Value]) -> Value:
        function, path = callee.value, callee.path
        code = function.__code__
        if not (filename := user_path(code.co_filename)) or not (definition := definition_of(code)):
            raise _unknown(callee)
        stamp = stamp_of(function)
        self.reads.require(f"same_function({path}, {stamp!r})", code.co_qualname)
        self.reads.followed[Inlined(filename, code.co_qualname, code.co_firstlineno, stamp)] = None
        globals_path = f"{path}.__globals__"
        if function.__globals__ is self.module:
            self.reads.require(f"{globals_path} is module", code.co_qualname)
            globals_path = "module"
        defaults = [
            Outside(v, f"{path}.__defaults__[{at}]", (path,)) for at, v in enumerate(function.__defaults__ or ())
        ]
        for name, value in (function.__kwdefaults__ or {}).items():
            options = {name: Outside(value, f"{path}.__kwdefaults__[{name!r}]", (path,)), **options}
        names = self._parameters(definition, defaults, arguments, options)
        local_names = frozenset(names_bound(list(ast.iter_child_nodes(definition))))
        return self._enter(
            definition, Activation(filename, function.__globals__, globals_path, names, local_names, callee)
        )

    def _enter(self, definition: Definition, frame: Activation) -> Value:
        if self._depth >= _MOST_DEPTH:
            raise Impure("it is recursive")
        self._depth += 1
        try:
            return self.run_body(definition, frame)
        finally:
            self._depth -= 1

    @staticmethod
    def _parameters(
        definition: Definition, defaults: Sequence[Value], arguments: Sequence[Value], options: dict[str, Value]
    ) -> Names:
        declared = definition.args
        positional = [parameter.arg for parameter in declared.posonlyargs + declared.args]
        every = positional + [parameter.arg for parameter in declared.kwonlyargs]
        names: Names = dict(zip(reversed(positional), reversed(defaults), strict=False))
        names |= dict(zip(positional, arguments, strict=False))
        names |= {name: value for name, value in options.items() if name in every}
        if len(names) < len(every):
            raise Impure("it calls a function with arguments that cannot be matched to its parameters")
        if declared.vararg:
            names[declared.vararg.arg] = Group(tuple(arguments[len(positional) :]))
        if declared.kwarg:
            rest = {name: value for name, value in options.items() if name not in every}
            names[declared.kwarg.arg] = Group(tuple(rest.values()), tuple(rest))
        return names


def _by_name(function: Any, arguments: Sequence[Value]) -> dict[str, Value]:
    """As far as the library tells the names of its parameters."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return dict(zip(names, arguments, strict=False))


def _refuse_writing(options: dict[str, Value]) -> None:
    for name, value in options.items():
        is_off = isinstance(value, Outside) and value.path in ("False", "None")
        if (name == "out" or name.startswith(library.WRITING_OPTIONS)) and not is_off:
            raise Impure(f"it passes `{name}=`, which writes to an argument")


def _unknown(callee: Outside) -> Impure:
    name = getattr(callee.value, "__qualname__", None) or spoken(callee.path)
    return Impure(f"it calls `{name.removeprefix('_VariableFunctionsClass.')}`, which is not known to be pure")
