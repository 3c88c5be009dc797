"""Stages statements."""

import ast
import operator
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from speedwell.candidate import Lines
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Var
from speedwell.compiler.ir.types import BOOL
from speedwell.compiler.stage.builder import Builder, Diverged, Restart, Unsupported
from speedwell.compiler.stage.control import Target, branch, branch_on, jump, labelled, loop
from speedwell.compiler.stage.evaluate import condition, evaluate, locate, make_closure, operator_of, unpack
from speedwell.compiler.stage.frames import Frame, assign, look_up, slot_of
from speedwell.compiler.stage.loops import UNROLL_LIMIT, for_each
from speedwell.compiler.stage.outside import adopt
from speedwell.compiler.stage.rules import ENTER, apply
from speedwell.compiler.stage.values import NONE, Choice, Poison, Static, Value


def execute(s: Builder, frame: Frame, body: Sequence[ast.stmt]) -> None:
    for node in body:
        locate(s, frame, node)
        try:
            _statement(s, frame, node)
        except Unsupported as problem:
            problem.rest = _lines(frame, node, body[-1]) if frame.path else problem.rest
            raise


def _lines(frame: Frame, first: ast.stmt | ast.excepthandler, last: ast.stmt | ast.excepthandler) -> Lines:
    return Lines(frame.path, first.lineno, getattr(last, "end_lineno", None) or last.lineno)


def _statement(s: Builder, frame: Frame, node: ast.stmt) -> None:
    match node:
        case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
            pass
        case ast.Expr(source):
            evaluate(s, frame, source)
        case ast.Assign(targets, source):
            value = evaluate(s, frame, source)
            for target in targets:
                unpack(s, frame, target, value := value.kept(s) if len(targets) > 1 else value)
        case ast.AnnAssign(target, _, ast.expr() as source):
            unpack(s, frame, target, evaluate(s, frame, source))
        case ast.AugAssign():
            _update(s, frame, node)
        case ast.If(test, body, orelse):
            chosen = condition(s, frame, test)
            locate(s, frame, node)
            branch(s, chosen, lambda: _arm(s, frame, body), lambda: _arm(s, frame, orelse))
        case ast.For() | ast.While() if node.orelse:
            labelled(s, lambda out: _loop(s, frame, node, out))
        case ast.For() | ast.While():
            _loop(s, frame, node, None)
        case ast.Continue() | ast.Break():
            jump(s, frame.loops[-1][isinstance(node, ast.Break)])
        case ast.Return(result) if frame.returns:
            jump(s, frame.returns, evaluate(s, frame, result) if result else NONE)
        case ast.Return():
            s.give_up("the function returns from inside the loop")
        case ast.Raise():
            s.give_up("the code raises an exception")
        case ast.Assert(test):
            s.check(condition(s, frame, test), "an assertion fails")
        case ast.Try(body, handlers, orelse, finalbody) if not (finalbody and _may_jump(node)):
            # Whatever would raise makes the fast path give up instead, and the original runs the handler.
            s.handlers |= {_lines(frame, handler, handler): None for handler in handlers}
            outer, s.in_try = s.in_try, s.in_try or bool(handlers)
            try:
                execute(s, frame, body)
            finally:
                s.in_try = outer
            execute(s, frame, [*orelse, *finalbody])
        case ast.With(items, body) if not any(item.optional_vars for item in items):
            inner = [ast.With(items[1:], body, lineno=node.lineno)] if items[1:] else body
            apply(s, ENTER, evaluate(s, frame, items[0].context_expr), Static(lambda: execute(s, frame, inner)))
        case ast.Delete(targets):
            for target in targets:
                _delete(s, frame, target)
        case ast.Import(aliases):
            for alias in aliases:
                package, module = alias.name.partition(".")[0], _imported(s, alias.name)
                assign(s, frame, alias.asname or package, module if alias.asname else _imported(s, package))
        case ast.ImportFrom(str() as home, aliases, 0) if aliases[0].name != "*":
            for alias in aliases:
                assign(s, frame, alias.asname or alias.name, apply(s, getattr, _imported(s, home), Static(alias.name)))
        case ast.FunctionDef(name, decorator_list=[]):
            assign(s, frame, name, make_closure(s, frame, node))
        case _:
            s.refuse("this kind of statement has no compiled form")


def _arm(s: Builder, frame: Frame, body: Sequence[ast.stmt]) -> None:
    """Notes what became of an arm of the user's `if`, so that the next attempt can leave it to the original."""
    if not body or not frame.path:
        return execute(s, frame, body)
    leave, arms = ("leave", (id(body[0]), frame.caller)), s.arms
    if leave in s.demands:
        raise s.demands[leave]
    try:
        execute(s, frame, body)
    except Unsupported as problem:
        arms.refused.setdefault(leave, replace(problem, fatal=False))
        raise
    except Restart:
        arms.demanding = arms.demanding or (leave, _lines(frame, body[0], body[-1]))
        raise
    except Diverged:
        arms.staged.add(leave)
        raise
    arms.staged.add(leave)
    return None


def _may_jump(node: ast.stmt) -> bool:
    jumps = ast.Return | ast.Break | ast.Continue | ast.Yield | ast.YieldFrom
    return any(isinstance(part, jumps) for part in ast.walk(node))


def _imported(s: Builder, name: str) -> Value:
    """A module that is loaded already, so that importing it runs nothing."""
    if name not in sys.modules:
        s.refuse(f"it imports `{name}`")
    return adopt(s, f"sys.modules[{name!r}]", name)


def _delete(s: Builder, frame: Frame, target: ast.expr) -> None:
    match target:
        case ast.Name(name) if name in frame.local_names:
            look_up(s, frame, name)
            s.state[slot_of(s, frame, name)] = Poison(f"`{name}` is deleted")
        case ast.Subscript(container, key):
            apply(s, operator.delitem, evaluate(s, frame, container), evaluate(s, frame, key))
        case _:
            s.refuse(f"it deletes `{ast.unparse(target)[:40]}`")


def _update(s: Builder, frame: Frame, node: ast.AugAssign) -> None:
    def combined(current: Value) -> Value:
        operand = evaluate(s, frame, node.value)
        locate(s, frame, node)
        return apply(s, operator_of(node.op, in_place=True), current, operand)

    match node.target:
        case ast.Subscript(owner, position):
            container, key = evaluate(s, frame, owner).kept(s), evaluate(s, frame, position).kept(s)

            def at(key: Value) -> Value:
                return apply(s, operator.setitem, container, key, combined(apply(s, operator.getitem, container, key)))

            # One branch for each key, in which the entry is both read and written, keeps a counter a plain sum.
            branch_on(s, key.tag, [partial(at, each) for each in key.options]) if isinstance(key, Choice) else at(key)
        case ast.Attribute(owner, name):
            container, key = evaluate(s, frame, owner), Static(frame.mangled(name))
            apply(s, setattr, container, key, combined(apply(s, getattr, container, key)))
        case target:
            unpack(s, frame, target, combined(evaluate(s, frame, target)))


def _loop(s: Builder, frame: Frame, node: ast.For | ast.While, beyond_else: Target | None) -> None:
    def body(onward: Target, out: Target) -> None:
        frame.loops.append((onward, beyond_else or out))
        try:
            execute(s, frame, node.body)
        finally:
            frame.loops.pop()

    if isinstance(node, ast.For):

        def for_trip(item: Value, onward: Target, out: Target) -> None:
            unpack(s, frame, node.target, item)
            body(onward, out)

        iterable = evaluate(s, frame, node.iter)
        locate(s, frame, node)
        for_each(s, iterable, for_trip)
    else:
        test = node.test

        def while_trip(_: Var | None, onward: Target, out: Target, decided: bool = False) -> None:
            goes_on = condition(s, frame, test)
            if decided:
                goes_on = make.const(s.fixed(goes_on, "the length of a loop that has to be unrolled"), BOOL)
            branch(s, goes_on, lambda: None, lambda: jump(s, out))
            body(onward, out)

        def spelled_out(out: Target) -> None:
            unrolled = s.demands.get(("unroll", site))
            for _ in range(UNROLL_LIMIT if unrolled else 1):
                labelled(s, lambda onward: while_trip(None, onward, out, decided=bool(unrolled)))
            if unrolled:
                s.refuse(unrolled)
            s.site = site
            loop(s, None, while_trip)

        locate(s, frame, node)
        site = s.site
        if ("peel", site) in s.demands or ("unroll", site) in s.demands:
            labelled(s, spelled_out)
        else:
            loop(s, None, while_trip)
    execute(s, frame, node.orelse)
