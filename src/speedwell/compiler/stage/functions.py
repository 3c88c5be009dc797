"""Stages calls of the user's functions, by inlining them under a stamp of their source."""

import ast
import inspect
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from speedwell.candidate import Inlined
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import State, Target, labelled
from speedwell.compiler.stage.evaluate import Closure, as_jitted, evaluate, lifted, one_shot
from speedwell.compiler.stage.execute import execute
from speedwell.compiler.stage.frames import Frame
from speedwell.compiler.stage.guards import Expect, named, of_class
from speedwell.compiler.stage.outside import adopt, namespace_of
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    Dictionary,
    Method,
    NdArray,
    Number,
    Outside,
    Partial,
    Static,
    Tuple,
    Value,
)  # fmt: skip
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.guards.stamps import definition_of, function_digest, names_bound, walk_scope

Definition = ast.FunctionDef | ast.Lambda


def call(s: Builder, callee: Value, /, *args: Value, **keywords: Value) -> Value:
    return apply(s, operator.call, callee, *args, **keywords)


@rule(operator.call, raw=True)
def call_function(s: Builder, callee: Value, /, *args: Value, **keywords: Value) -> Value | None:
    match callee := callee.ready(s):
        case Static(FunctionType() as function) if function.__module__.startswith("speedwell."):
            return inline_prelude(s, function, *args, **keywords)
        case Static(function):
            return apply(s, function, *args, **keywords)
        case Method(receiver, name):
            return apply(s, f".{name}()", receiver, *args, **keywords)
        case Partial(function, first, given):
            return call(s, function, *first, *args, **(dict(given) | keywords))
        case Closure(node, outer, defaults, named_defaults):
            frame = replace(outer, parent=outer, loops=[], yields=None, captured=False)
            return _inline(s, frame, node, args, keywords, defaults.__getitem__, named_defaults.__getitem__)
        case Outside(name) if code := s.prologue.code_of(name):
            return _inline_outside(s, callee, code, args, keywords, jitted=False)
        case Outside(name) if callee.cls.__name__ == "CPUDispatcher":
            function = adopt(s, f"{name}.py_func", f"{name}_source")
            if not isinstance(function, Outside) or not (code := s.prologue.code_of(function.name)):
                return None
            try:
                s.prologue.guard_again(of_class(name, "numba.CPUDispatcher"), Expect("expect_jitted", (), named(name)))
            except Fallback:
                s.refuse(f"`{code.co_name}` is compiled for types that it names itself")
            return _inline_outside(s, function, code, args, keywords, jitted=True)
    return None


def _inline_outside(
    s: Builder, function: Outside, code: CodeType, args: tuple[Value, ...], keywords: dict[str, Value], jitted: bool
) -> Value:
    name = function.name
    node = definition_of(code)
    if not isinstance(node, Definition):
        s.refuse(f"the source of `{code.co_qualname}` cannot be read")
    stamp = f"{code.co_qualname}:{function_digest(node)}"
    s.inlined[Inlined(code.co_filename, code.co_qualname, code.co_firstlineno, stamp)] = None
    module = namespace_of(s, f"{name}.__globals__")
    frame = Frame(
        0, code.co_filename, frozenset(), module, function=function, free_names=code.co_freevars, jitted=jitted
    )
    frame.class_name = class_name_of(code.co_qualname)
    labels = [arg.arg for arg in (*node.args.posonlyargs, *node.args.args)]
    return _inline(
        s, frame, node, args, keywords,
        lambda at: adopt(s, f"{name}.__defaults__[{at}]", labels[at]),
        lambda key: adopt(s, f"{name}.__kwdefaults__[{key!r}]", key),
    )  # fmt: skip


def class_name_of(qualified_name: str) -> str:
    """The class whose private names code in this function sees."""
    parts = qualified_name.split(".")
    classes = [part for part, after in pairwise(parts) if "<locals>" not in (part, after)]
    return classes[-1] if classes else ""


def inline_prelude(s: Builder, function: Any, /, *args: Value, **keywords: Value) -> Value:
    """Inlines one of speedwell's own plain-Python definitions of a library function."""
    node = definition_of(function.__code__)
    assert isinstance(node, Definition)
    frame = Frame(0, "", frozenset(), None, function=function, jitted=s.jitted)
    return _inline(
        s, frame, node, args, keywords,
        lambda at: lifted(s, function.__defaults__[at]),
        lambda key: lifted(s, function.__kwdefaults__[key]),
    )  # fmt: skip


def arguments_for(function: Any, /, *args: Any, **keywords: Any) -> dict[str, Any] | None:
    """By name, or None if one of our definitions does not cover this way of calling the library's function."""
    try:
        return inspect.signature(function).bind(*args, **keywords).arguments
    except TypeError:
        return None


def defined_as(*keys: Any, first: tuple[Any, ...] = (), rounding: str = "", **when: Any) -> Callable[[Any], Any]:
    """Makes a plain Python function the rule for these library functions. It gets `first` before their arguments."""

    def register(function: Any) -> Any:
        def stage(s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
            args = (*map(Static, first), *args)
            if arguments_for(function, *args, **keywords) is None:
                return None
            s.rounding.update({rounding} - {""})
            return inline_prelude(s, function, *args, **keywords)

        rule(*keys, **when)(stage)
        return function

    return register


def _arguments(
    s: Builder,
    spec: ast.arguments,
    args: tuple[Value, ...],
    keywords: dict[str, Value],
    default: Callable[[int], Value],
    keyword_default: Callable[[str], Value],
) -> dict[str, Value]:
    positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    bound = dict(zip(positional, args, strict=False))
    rest = dict(keywords)
    for name in (arg.arg for arg in (*spec.args, *spec.kwonlyargs)):
        if name in rest and name not in bound:
            bound[name] = rest.pop(name)
    for at in range(-len(spec.defaults), 0):
        if positional[at] not in bound:
            bound[positional[at]] = default(at)
    for arg, has_default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True):
        if has_default and arg.arg not in bound:
            bound[arg.arg] = keyword_default(arg.arg)
    complete = len(bound) == len(positional) + len(spec.kwonlyargs)
    if not complete or (len(args) > len(positional) and not spec.vararg) or (rest and not spec.kwarg):
        s.give_up("a function gets the wrong arguments")
    if spec.vararg:
        bound[spec.vararg.arg] = Tuple(args[len(positional) :])
    if spec.kwarg:
        bound[spec.kwarg.arg] = Dictionary(tuple(rest), tuple(rest.values()))
    return bound


def _inline(
    s: Builder,
    frame: Frame,
    node: Definition,
    args: tuple[Value, ...],
    keywords: dict[str, Value],
    default: Callable[[int], Value],
    keyword_default: Callable[[str], Value],
) -> Value:
    if frame.path and sum(active is node for active, _ in s.calls) > (2 if frame.parent else 0):
        s.refuse(f"`{getattr(node, 'name', 'lambda')}` is recursive", fatal=True)
    args, keywords = tuple(arg.kept(s) for arg in args), {name: value.kept(s) for name, value in keywords.items()}
    bound = _arguments(s, node.args, args, keywords, default, keyword_default)
    parts = list(walk_scope(node.body if isinstance(node.body, list) else [node.body]))
    shared = {name for part in parts if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names}
    own = names_bound(node.body if isinstance(node.body, list) else [node.body]) - shared
    frame.local_names = frozenset(map(frame.mangled, own | set(bound)))
    frame.identity, frame.caller, frame.first_argument = next(s.identities), s.site, args[0] if args else None
    if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts):
        frame.captured = True
        return one_shot(s, partial(_run_generator, s, frame, node, bound))
    return _run(s, frame, node, bound)


def _run_generator(
    s: Builder, frame: Frame, node: Definition, bound: dict[str, Value], consume: Callable[[Value], None]
) -> None:
    calls = s.calls

    def resume(item: Value) -> None:
        inner, s.calls = s.calls, calls
        try:
            consume(item)
        finally:
            s.calls = inner

    frame.yields = resume
    _run(s, frame, node, bound)


def _is_data(value: Value) -> bool:
    return isinstance(value, Number | NdArray | Static) or (
        isinstance(value, Tuple) and all(map(_is_data, value.items))
    )


def _run(s: Builder, frame: Frame, node: Definition, bound: dict[str, Value]) -> Value:
    def body(returns: Target) -> Value:
        frame.returns = returns
        for name, value in bound.items():
            s.state[frame.identity, frame.mangled(name)] = value
            if frame.path:
                s.name(value, name)
        if isinstance(node, ast.Lambda):
            return evaluate(s, frame, node.body)
        execute(s, frame, node.body)
        return NONE

    def drop_locals(state: State) -> None:
        if not frame.captured or all(_is_data(value) for slot, value in state.items() if slot == ("result", "")):
            for name in frame.local_names:
                state.pop((frame.identity, name), None)

    if frame.jitted:
        _refuse_narrow_types(s, node, list(bound.values()))
    place, calls = (s.path, s.line, s.node, s.site), s.calls
    s.calls = [*calls, (node, frame)]
    try:
        result = labelled(s, body, drop_locals).kept(s)
    finally:
        s.calls = calls
    s.path, s.line, s.node, s.site = place
    return _leaving_numba(result) if frame.jitted else result


def _leaving_numba(value: Value) -> Value:
    if isinstance(value, Tuple):
        return replace(value, items=tuple(map(_leaving_numba, value.items)))
    return as_jitted(value)


def _refuse_narrow_types(s: Builder, node: Definition, values: list[Value]) -> None:
    """Numba and NumPy agree on the types of results only for 64-bit numbers."""
    for value in values:
        scalar = (
            value.scalar if isinstance(value, NdArray) else value.expr.scalar if isinstance(value, Number) else None
        )
        if scalar and scalar.name not in ("bool", "int64", "float64", "complex128"):
            s.refuse(f"`{getattr(node, 'name', 'lambda')}` is @njit code on {scalar.name}, whose promotion differs")
