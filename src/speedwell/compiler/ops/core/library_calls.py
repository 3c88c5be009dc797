"""Library functions that have no rule, or whose rule declines. The kernel has Python make those that only compute."""

import inspect
import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from speedwell.compiler.ir import formulas, make
from speedwell.compiler.ir.formulas import Attribute, Builtin, Callee, Constant, Formula, Items, Library, Operand
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ops.core.arithmetic import by_kind
from speedwell.compiler.ops.core.arrays import TO_ARRAY
from speedwell.compiler.ops.core.library_results import class_of, received
from speedwell.compiler.ops.core.library_trials import Argument, LibraryObject, keeps_a_list, trials_of
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.pure_functions import FOLD, listed, loaded
from speedwell.compiler.pure_packages import effect_of_arguments, effect_of_name, is_pure_class, is_pure_package
from speedwell.compiler.stage.builder import Builder, Diverged, Unsupported
from speedwell.compiler.stage.evaluate import lifted
from speedwell.compiler.stage.forms import materialised
from speedwell.compiler.stage.loops import indexed
from speedwell.compiler.stage.outside import public_path
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    Maybe,
    Method,
    NdArray,
    Number,
    Slice,
    Static,
    Value,
    as_number,
    kind_of,
)

AS_LIBRARY_OBJECT = "use as a library's object"
"""Its rules give a `LibraryObject` for a value that is one."""
_FOLDED = [function for module, _, name in listed(FOLD) for _, function in loaded(module, name)]
_MOST_MIXTURES = 8


@rule(OTHER_FUNCTION)
def _fold(s: Builder, function: Static, /, *args: Value) -> Value | None:
    callee = function.value
    of_text = isinstance(getattr(callee, "__self__", None), str)
    if not all(isinstance(arg, Static) for arg in args) or not (of_text or any(callee is each for each in _FOLDED)):
        return None
    try:
        return lifted(s, callee(*(s.static(arg, "an argument") for arg in args)))
    except (ArithmeticError, TypeError, ValueError) as error:
        s.give_up(f"the code raises {type(error).__name__}")


@dataclass(frozen=True)
class Target:
    """What is called."""

    name: str
    callee: Callee
    function: Any = None
    """The real one, for its signature."""
    owner: Formula | None = None
    """Of a method, unless that is the first argument."""
    takes_arrays: bool = True
    """It makes an array of any list of numbers anyway, and does not go by how deep lists are nested."""


def _path_of(s: Builder, thing: Any) -> tuple[str, list[str]] | None:
    """The pure package that offers it, and the attributes that lead from there to it."""
    for module, path, *_ in filter(None, (public_path(thing), s.adopted.library_paths.get(id(thing)))):
        module, names = module.partition("._")[0], path.split(".")
        if is_pure_package(module) and hasattr(sys.modules[module], names[0]):
            return module, names
    # A bound method is a new object each time.
    owner = getattr(thing, "__self__", None) if inspect.isroutine(thing) else None
    if owner is not None and (found := _path_of(s, owner)):
        return found[0], [*found[1], thing.__name__]
    return None


def _spelled(module: str, names: list[str]) -> Formula:
    return reduce(lambda owner, name: Attribute(name)(owner), names[1:], Library(module, names[0]))  # type: ignore[arg-type,return-value]


def _target_of(s: Builder, key: Any, args: tuple[Value, ...]) -> Target | None:
    if isinstance(key, str):
        name, is_method = key[1:-2], key.startswith(".") and key.endswith("()")
        if is_method and args and isinstance(args[0], NdArray) and hasattr(np.ndarray, name):
            return Target(name, formulas.Method(name), getattr(np.ndarray, name))
        return None
    if not (path := _path_of(s, key)):
        return None
    module, (*owners, name) = path
    if owners:
        owner = reduce(getattr, owners, sys.modules[module])
        is_known = isinstance(owner, np.ufunc) or is_pure_class(owner if isinstance(owner, type) else type(owner))
        return Target(name, formulas.Method(name), key, _spelled(module, owners)) if is_known else None
    takes_arrays = module.startswith(("numpy", "scipy")) and name not in ("block", "bmat", "block_array")
    return Target(name, Library(module, name), key, takes_arrays=takes_arrays)


@rule(OTHER_FUNCTION)
def library_call(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    target = _target_of(s, function.value, args)
    return through_python(s, target, args, keywords) if target else None


@rule(operator.call, on=(Static, Method), raw=True)
def _rule_or_library(s: Builder, callee: Static | Method, /, *args: Value, **keywords: Value) -> Value | None:
    """Where a rule finds only midway that it does not cover the arguments, staging starts over without it."""
    key, args = (callee.value, args) if isinstance(callee, Static) else (f".{callee.name}()", (callee.receiver, *args))
    if not s.in_users_code or s.jitted or not (target := _target_of(s, key, args)):
        return None
    demand = "library", (s.site, tuple(arg.describe() for arg in (*args, *keywords.values())))
    if demand in s.demands:
        return through_python(s, target, args, keywords)
    before = s.path, s.line, s.site, dict(s.state)
    try:
        return apply(s, key, *args, **keywords)
    except (Unsupported, Diverged) as problem:
        after = s.path, s.line, s.site, s.state
        s.path, s.line, s.site, s.state = before
        is_possible = False
        with suppress(Unsupported, Diverged), s.nested():
            is_possible = not getattr(problem, "fatal", False) and bool(through_python(s, target, args, keywords))
        if is_possible:
            s.demand(demand, otherwise="")
        s.path, s.line, s.site, s.state = after
        raise


def through_python(s: Builder, target: Target, args: Sequence[Value], keywords: dict[str, Value]) -> Value:
    """A call that the kernel has Python make."""
    name, site = target.name, s.site
    if s.jitted:
        s.refuse(f"@njit code calls Numba's own `{name}`, which may differ from NumPy's")
    effect = effect_of_name(name, isinstance(target.callee, formulas.Method))
    if effect := effect or effect_of_arguments(target.function, tuple(args), keywords, _is_off):
        s.refuse(f"`{name}` {effect}")
    if isinstance(target.function, np.ufunc) and len(args) > target.function.nin:
        s.refuse(f"`{name}` changes an argument")
    mixed = list(dict.fromkeys(each for arg in (*args, *keywords.values()) for each in _mixed_numbers(s, arg)))
    if prod(len(each.kinds) for each in mixed) > _MOST_MIXTURES:
        s.refuse(f"the types of the numbers that `{name}` gets depend on the path taken")

    def stage(narrowed: Sequence[Number], kinds: object) -> Value:
        s.site, given = site, _Arguments(s, target, dict(zip(mixed, narrowed, strict=True)))
        positional = [*filter(None, [target.owner]), *map(given.formula, args)]
        formula = target.callee(*positional, **{key: given.formula(value) for key, value in keywords.items()})
        s.site, exprs = site, tuple(_expr_of(s, each) for each in given.operands)
        trials = trials_of(s, formula, given.operands, exprs)
        if trials.problem:
            s.refuse(f"`{name}` {trials.problem}")
        result = received(s, name, formula, given.operands, exprs, trials)
        if given.has_lists and isinstance(result, LibraryObject) and keeps_a_list(formula, trials, given.for_lists):
            s.refuse(f"`{name}` keeps a list that it gets, and a kernel can give it only a copy")
        if args and isinstance(args[0], Number) and isinstance(result, NdArray):
            if any(kind.borrowed for kind in args[0].kinds):
                s.refuse(f"`{name}` may give a view of a 0-D array")
        return result

    return by_kind(s, mixed, lambda kinds: kinds, stage)


def _is_off(value: Value) -> bool:
    return isinstance(value, Static) and (value.value is None or value.value is False)


def _mixed_numbers(s: Builder, value: Value) -> list[Number]:
    """Those in it whose class depends on the path taken."""
    if found := contents(s, value):
        return [each for item in found.items for each in _mixed_numbers(s, item)]
    value = value.value if isinstance(value, Maybe) else value
    return [value] if isinstance(value, Number) and not value.kind else []


def _expr_of(s: Builder, operand: Argument) -> Expr:
    if isinstance(operand, NdArray):
        return materialised(s, operand)
    return operand.expr if isinstance(operand, Number) else operand.handle


@dataclass
class _Arguments:
    """Each array, each object and each number that is not known yet becomes an operand."""

    s: Builder
    target: Target
    narrowed: dict[Number, Number]
    operands: list[Argument] = field(default_factory=list)
    has_lists: bool = False
    for_lists: set[int] = field(default_factory=set)
    """The operands that the call gets as arrays, where the program gives lists."""

    def operand(self, value: Argument) -> Operand:
        self.operands.append(value)
        return Operand(len(self.operands) - 1)

    def formula(self, value: Value) -> Formula:
        s, value = self.s, value.ready(self.s)
        if found := contents(s, value):
            self.has_lists |= found.is_list
            return Items(tuple(map(self.formula, found.items)), found.is_list)
        match value:
            case NdArray():
                return self.operand(value)
            case Number() if kind := (value := self.narrowed.get(value, value)).kind:
                converted = class_of(kind)(self.operand(value))
                return Library("numpy", "array")(converted) if kind.zero_dimensional else converted
            case Slice(start, stop, step):
                return Builtin("slice")(*map(self.formula, (start, stop, step)))
            case Static(known) if constant := self._constant(known):
                return constant
        if isinstance(thing := attempt(s, AS_LIBRARY_OBJECT, value), LibraryObject):
            return Attribute("thing")(self.operand(thing))
        if isinstance(array := attempt(s, TO_ARRAY, value, NONE), NdArray) and (items := self._list(value, array)):
            self.has_lists = True
            return items
        s.lacks_rule(value.describe())

    def _list(self, value: Value, array: NdArray) -> Formula | None:
        """A list that the kernel has made an array of. Some functions tell a list of rows from an array."""
        if self.target.takes_arrays:
            self.for_lists.add(len(self.operands))
            return self.operand(array) if array.rank == 1 else Builtin("list")(self.operand(array))
        with self.s.nested():
            item = as_number(indexed(self.s, value).item(make.ZERO))
        if not item or not item.kind or item.kind.zero_dimensional or item.kind.scalar != array.scalar:
            return None
        return (formulas.Method("tolist") if item.kind.weak else Builtin("list"))(self.operand(array))

    def _constant(self, known: Any) -> Formula | None:
        if known is None or known is Ellipsis or type(known) in (bool, int, float, str):
            return Constant(known)
        if kind := kind_of(known):
            plain = np.asarray(known).item()
            return class_of(kind)(repr(plain) if kind.scalar.is_complex else plain)
        if isinstance(known, np.dtype) or known in (bool, int, float, complex):
            return Constant(np.dtype(known).name) if np.dtype(known).isnative else None
        path = _path_of(self.s, known)
        return _spelled(*path) if path and not effect_of_name(path[1][-1], is_method=False) else None
