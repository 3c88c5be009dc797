"""Shows that code is pure, and finds all that it reads.

It walks the syntax with the captured objects at hand, so it knows which function each call reaches. A branch that
has effects is allowed if a flag from outside keeps the code out of it, and that flag becomes a guard:

    if self.noise:                       require(not self.noise)
        x = x + torch.randn(x.shape)
"""

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from speedwell.recipes.calls import Caller, Definition
from speedwell.recipes.expressions import Activation, Names, constant, same_values
from speedwell.recipes.library import callee_of
from speedwell.recipes.reads import ATOM, Function, Group, Impure, Made, Outside, Ownership, Value, spoken
from speedwell.runtime.recipes.purity import family_of

Branch = Callable[[Activation], Value | None]
"""Gives None if control never comes out at its end."""

_MOST_TRIPS = 8


class Analysis(Caller):
    """Its methods raise `Impure`. What they read, and the guards that they rely on, gather in `reads`."""

    _jumps: list[Names] | None = None

    @contextlib.contextmanager
    def _at(self, node: ast.stmt | ast.expr, frame: Activation) -> Iterator[None]:
        try:
            yield
        except Impure as reason:
            if not reason.path:
                reason.path, reason.line = frame.path, node.lineno
            raise

    def run_body(self, definition: Definition, frame: Activation) -> Value:
        if isinstance(definition, ast.Lambda):
            return self.evaluate(definition.body, frame)
        if isinstance(definition, ast.AsyncFunctionDef):
            raise Impure("it calls a coroutine")
        ends = self.block(definition.body, frame)
        return self.joined(frame.returned + [constant(None)] * bool(ends or not frame.returned))

    def block(self, body: Sequence[ast.stmt], frame: Activation) -> Value | None:
        for number, node in enumerate(body):
            with self._at(node, frame):
                # What follows an early return is a branch too, which a flag may keep the code out of.
                if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return):
                    rest = ast.If(node.test, node.body, [*node.orelse, *body[number + 1 :]])
                    return ATOM if self._statement(rest, frame) else None
                if not self._statement(node, frame):
                    return None
        return ATOM

    def _statement(self, node: ast.stmt, frame: Activation) -> bool:
        """Whether control can reach the next statement."""
        match node:
            case ast.Assign(targets, value):
                result = self.evaluate(value, frame)
                for target in targets:
                    self._assign(target, result, frame)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self.evaluate(value, frame), frame)
            case ast.AugAssign(target, operator, value):
                self._update(target, operator, self.evaluate(value, frame), frame)
            case ast.Expr(value):
                self.evaluate(value, frame)
            case ast.If(test, body, orelse):
                branches: list[Branch] = [lambda f: self.block(body, f), lambda f: self.block(orelse, f)]
                return self._choose(self.evaluate(test, frame), branches, frame) is not None
            case ast.For(target, iterable, body, orelse):
                self._for(target, self.evaluate(iterable, frame), lambda f: self.block(body, f), frame)
                self._choose(ATOM, [lambda f: self.block(orelse, f), lambda _: ATOM], frame)
            case ast.While(test, body, []):
                self._loop(lambda f: self.data(self.evaluate(test, f)) and self.block(body, f), frame)
            case ast.With(items, body) if all(self._is_mode(item, frame) for item in items):
                return self.block(body, frame) is not None
            case ast.Assert(test, message):
                self.reads.makes_checks = True
                self.truth(self.evaluate(test, frame))
                self.evaluate(message or ast.copy_location(ast.Constant(None), test), frame)
            case ast.FunctionDef(name, decorator_list=[]):
                frame.names[name] = self._local_function(node, frame)
            case ast.Return(value):
                frame.returned.append(self.evaluate(value, frame) if value else constant(None))
                return False
            case ast.Raise(error, None) if error:
                self.reads.makes_checks = True
                self.evaluate(error, frame)
                return False
            case ast.Break() | ast.Continue() if self._jumps is not None:
                self._jumps.append(dict(frame.names))
                return False
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise Impure(f"it has a `{ast.unparse(node).split()[0].rstrip(':')}` statement")
        return True

    def _is_mode(self, item: ast.withitem, frame: Activation) -> bool:
        """Whether a context manager only sets one of a library's switches, and sets it back."""
        if not isinstance(item.context_expr, ast.Call) or item.optional_vars:
            return False
        callee = self.evaluate(item.context_expr.func, frame)
        known = callee_of(callee.value) if isinstance(callee, Outside) else None
        return bool(known and known.effect == "mode" and self.evaluate(item.context_expr, frame))

    def _local_function(self, definition: ast.FunctionDef | ast.Lambda, frame: Activation) -> Function:
        return Function(definition, tuple(self.evaluate(each, frame) for each in definition.args.defaults), frame)

    def _assign(self, target: ast.expr, value: Value, frame: Activation) -> None:
        match target:
            case ast.Name(name):
                frame.names[name] = value
            case ast.Tuple(parts) | ast.List(parts):
                items = None if any(isinstance(part, ast.Starred) for part in parts) else self._items(value)
                if items is None or len(items) != len(parts):
                    items = [self.part_of(value)] * len(parts)
                for part, item in zip(parts, items, strict=True):
                    self._assign(part, item, frame)
            case ast.Starred(inner):
                self._assign(inner, self.container([value]), frame)
            case ast.Subscript(owner, key):
                changed = self.evaluate(owner, frame)
                self.data(self.evaluate(key, frame))
                self._store(changed, value, target)
            case ast.Attribute(owner, name):
                changed = self.evaluate(owner, frame)
                if not isinstance(changed, Made) or changed.family != "handle" or "profil" in name or "path" in name:
                    raise Impure(f"it assigns `{ast.unparse(target)}`")
                self._store(changed, value, target)

    def _items(self, value: Value) -> list[Value] | None:
        if isinstance(value, Outside) and (value.trail or ())[-1:] == ("shape",) and isinstance(value.value, tuple):
            self.reads.require(f"len({value.path}) == {len(value.value)}", value.path)
            return [self.subscript(value, constant(axis)) for axis in range(len(value.value))]
        return self.unrolled(value)

    def _store(self, changed: Value, value: Value, target: ast.expr) -> None:
        if isinstance(changed, Outside):
            raise Impure(f"it changes `{ast.unparse(target)}`")
        self.change(changed, value)

    def _update(self, target: ast.expr, operator: ast.operator, value: Value, frame: Activation) -> None:
        """`+=` rebinds a number, but changes an array or a list in place."""
        old = self.evaluate(target, frame)
        new = self.arithmetic(operator, old, value)
        if (made := self.data(old)).family != "atom":
            self._store(old, self.part_of(value) if made.family == "other" else ATOM, target)
            new = made if made.family == "array" else self.joined([made, self.data(new)])
        self._assign(target, new, frame)

    def _choose(self, condition: Value, branches: Sequence[Branch], frame: Activation) -> Value | None:
        """`branches` are for a true condition and for a false one."""
        known = self.truth(condition)
        order = list(branches)[:: -1 if known and not known.value else 1]
        before, ends = frame.names, []
        for branch in order[:1] if known and known.path == repr(known.value) else order:
            frame.names = dict(before)
            reads, returned = self.reads.fork(), len(frame.returned)
            try:
                if (result := branch(frame)) is not None:
                    ends.append((result, frame.names))
            except Impure:
                if not known or branch is order[0]:
                    raise
                self.reads = reads
                del frame.returned[returned:]
                flag = f"{'' if known.value else 'not '}{known.path}"
                self.reads.require(flag, known.path)
                self.reads.flags[spoken(flag)] = None
        frame.names = self._merged([names for _, names in ends]) if ends else before
        return self.joined([result for result, _ in ends]) if ends else None

    def _merged(self, ways: Sequence[Names]) -> Names:
        every = dict.fromkeys(name for names in ways for name in names)
        return {name: self.joined([names[name] for names in ways if name in names]) for name in every}

    def _for(self, target: ast.expr, iterable: Value, body: Branch, frame: Activation) -> None:
        def trip(item: Callable[[], Value]) -> Branch:
            def run(inner: Activation) -> Value | None:
                self._assign(target, item(), inner)
                return body(inner)

            return run

        items = self.unrolled(iterable) if isinstance(iterable, Outside) else None
        if items is None:
            return self._loop(trip(lambda: self.part_of(iterable)), frame)
        outer, self._jumps = self._jumps, None
        for item in items:
            trip(lambda item=item: item)(frame)  # type: ignore[misc]
        self._jumps = outer

    def _loop(self, body: Branch, frame: Activation) -> None:
        """Go round until nothing new is learnt. There may be no trip at all."""
        outer = self._jumps
        try:
            for _ in range(_MOST_TRIPS):
                before, state = dict(frame.names), (self.reads.stores_borrowed, self.reads.changes_own_data)
                jumps = self._jumps = []
                ends = [frame.names] if body(frame) is None else [dict(frame.names)]
                frame.names = self._merged([before, *ends, *jumps])
                unchanged = same_values(list(before.values()), list(frame.names.values()))
                if unchanged and state == (self.reads.stores_borrowed, self.reads.changes_own_data):
                    return
        finally:
            self._jumps = outer
        raise Impure("the values in its loop do not settle")

    def evaluate(self, node: ast.expr, frame: Activation) -> Value:
        with self._at(node, frame):
            return self._expression(node, frame)

    def _expression(self, node: ast.expr, frame: Activation) -> Value:
        def each(nodes: Sequence[ast.expr | None]) -> list[Value]:
            return [self.evaluate(part, frame) for part in nodes if part]

        match node:
            case ast.Constant(value):
                return constant(value)
            case ast.Name(name):
                return self.name(name, frame)
            case ast.Attribute(owner, name):
                return self.attribute(self.evaluate(owner, frame), name)
            case ast.Subscript(ast.Attribute(table, "iloc" | "iat") as indexer, key):
                source, position = each([table, key])
                first = position.items[0] if isinstance(position, Group) and position.items else position
                is_row = isinstance(first, Made) and first.is_index
                if is_row and isinstance(source, Outside) and family_of(source.value) == "table":
                    return self.row(source, position)
                return self.subscript(self.attribute(source, indexer.attr), position)
            case ast.Subscript(owner, key):
                return self.subscript(*each([owner, key]))
            case ast.Slice(lower, upper, step):
                self.container(each([lower, upper, step]))
                return ATOM
            case ast.BinOp(left, operator, right):
                return self.arithmetic(operator, *each([left, right]))
            case ast.UnaryOp(sign, inner):
                operand = self.evaluate(inner, frame)
                if isinstance(sign, ast.Not):
                    operand = self.truth(operand) or ATOM
                if isinstance(inner, ast.Constant) and isinstance(sign, ast.USub):
                    return constant(ast.literal_eval(node))
                known = self.operated(lambda a: ast.UnaryOp(sign, a), [operand])
                return known or (
                    self.data(operand) if isinstance(sign, ast.UAdd) else Made(family=self.data(operand).family)
                )
            case ast.Compare(left, _, others):
                return self.compared(node, each([left, *others]))
            case ast.BoolOp(operator, [head, *rest]):
                return self._short_circuit(operator, self.evaluate(head, frame), rest, frame)
            case ast.IfExp(test, body, orelse):
                branches: list[Branch] = [lambda f: self.evaluate(body, f), lambda f: self.evaluate(orelse, f)]
                return self._choose(self.evaluate(test, frame), branches, frame) or ATOM
            case ast.Call():
                return self._call(node, frame)
            case ast.Tuple(parts) if not any(isinstance(part, ast.Starred) for part in parts):
                return Group(tuple(each(parts)))
            case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
                return self.container(each(parts))
            case ast.Starred(inner):
                return self.part_of(self.evaluate(inner, frame))
            case ast.Dict(keys, values):
                labels = [key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
                if values and len(set(labels)) == len(values):
                    return Group(tuple(each(values)), tuple(labels))
                return self.container(each([*keys, *values]))
            case ast.ListComp(item, loops) | ast.SetComp(item, loops) | ast.GeneratorExp(item, loops):
                return self._comprehension([item], loops, frame)
            case ast.DictComp(key, item, loops):
                return self._comprehension([key, item], loops, frame)
            case ast.JoinedStr(parts):
                pieces = each(parts)
                template = "''.join([" + ", ".join(["{}"] * len(pieces)) + "])"
                return self.computed(template, pieces, lambda *texts: "".join(texts)) or self._text(pieces)
            case ast.FormattedValue(inner, conversion, specification):
                pieces = each([inner, specification])
                template = f"format({', '.join(['{}'] * len(pieces))})"
                return (self.computed(template, pieces, format) if conversion < 0 else None) or self._text(pieces)
            case ast.Lambda():
                return self._local_function(node, frame)
        raise Impure(f"it has a `{ast.unparse(node)[:40]}`, which is not analysed")

    def _text(self, pieces: Sequence[Value]) -> Made:
        self.container(pieces)
        return ATOM

    def _short_circuit(self, operator: ast.boolop, head: Value, rest: list[ast.expr], frame: Activation) -> Value:
        if not rest:
            return head
        later: list[Value] = []

        def go_on(inner: Activation) -> Value:
            later.append(self._short_circuit(operator, self.evaluate(rest[0], inner), rest[1:], inner))
            return ATOM

        known = self.truth(head)
        self._choose(head, [go_on, lambda _: ATOM][:: 1 if isinstance(operator, ast.And) else -1], frame)
        if not later:  # a guard keeps it from going on, so its truth is settled
            return head
        if known and known.path == repr(known.value):
            return later[0]
        return self.operated(lambda *both: ast.BoolOp(operator, list(both)), [head, later[0]]) or self.joined(
            [head, later[0]]
        )

    def _call(self, node: ast.Call, frame: Activation) -> Value:
        arguments: list[Value] = []
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                spread = self.evaluate(argument.value, frame)
                arguments += self.unrolled(spread) or [self.part_of(spread)]
                if not isinstance(spread, Group) and not self._calls_library(node, frame):
                    raise Impure("it spreads arguments of unknown number over a function's parameters")
            else:
                arguments.append(self.evaluate(argument, frame))
        options: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, frame)
            if keyword.arg:
                options[keyword.arg] = value
            elif isinstance(value, Group) and value.keys is not None and not self.reads.changes_own_data:
                options |= dict(zip(value.keys, value.items, strict=True))
            else:
                raise Impure("it passes options that are known only when it runs")
        if isinstance(node.func, ast.Attribute):
            return self.method(self.evaluate(node.func.value, frame), node.func.attr, arguments, options)
        return self.call(self.evaluate(node.func, frame), arguments, options)

    def _calls_library(self, node: ast.Call, frame: Activation) -> bool:
        callee = self.evaluate(node.func, frame)
        return isinstance(callee, Made) or (isinstance(callee, Outside) and callee_of(callee.value) is not None)

    def _comprehension(self, items: list[ast.expr], loops: list[ast.comprehension], frame: Activation) -> Value:
        made: list[Value] = []

        def nest(depth: int) -> Branch:
            def run(inner: Activation) -> Value:
                for condition in loops[depth - 1].ifs if depth else ():
                    self.truth(self.evaluate(condition, inner))
                if depth == len(loops):
                    made.extend(self.data(self.evaluate(item, inner)) for item in items)
                else:
                    self._for(loops[depth].target, self.evaluate(loops[depth].iter, inner), nest(depth + 1), inner)
                return ATOM

            return run

        nest(0)(replace(frame, names=dict(frame.names)))
        return self.container(made)

    def is_own(self, value: Value) -> bool:
        """Whether no part of a result can be a part of what was read."""
        return self.data(value).ownership is Ownership.OWN and not self.reads.stores_borrowed
