"""Translates statements and whole functions."""

import ast
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from .assembler import (
    FRAME_HEADER,
    Unit,
    definitions_in,
    machine_int,
    returned_type,
    typed_words,
)
from .bets import Bets
from .calls import parameter_types
from .iterating import Looper
from .language import ABSENT, CATCHABLE, Slots, Value
from .layouts import Operand, in_registers, type_named

ROLE_ATTRIBUTES = {
    "inline": "alwaysinline", "outlined": "noinline", "cold": "cold noinline optsize", "kernel": "inlinehint",
    "native": "",
}  # fmt: skip


class Translator(Looper):
    def __init__(self, unit: Unit, role: str) -> None:
        super().__init__(unit, role)
        self.loops: list[tuple[str, str]] = []
        """Where `continue` and `break` go."""
        self.result: Any = Value
        self.resumptions: list[str] = []

    def symbol_of(self, function: Any) -> str:
        def write(symbol: str) -> None:
            try:
                Translator(self.unit, function.role).write_function(symbol, function)
            except (AssertionError, LookupError, ValueError) as error:
                error.add_note(f"while translating {function.__name__}")
                raise

        return self.unit.symbol(function, function.__name__, write)

    def write_function(self, symbol: str, function: Any) -> None:
        node, self.namespace = (
            definitions_in(function.__code__.co_filename)[function.__code__.co_firstlineno],
            function.__globals__,
        )
        given, self.result = parameter_types(function)
        self.title, parameters = function.__name__, self.parameters(given)
        self.frame_bytes = FRAME_HEADER * inspect.isgeneratorfunction(function)
        for name, parameter in zip(inspect.signature(function).parameters, parameters, strict=True):
            self.variables[name] = self.variable(parameter.of)
            if not self.frame_bytes:
                self.write(self.variables[name], self.at_site(lambda: parameter))  # noqa: B023
        for part in ast.walk(node) if self.role == "kernel" else ():
            if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load) and part.id not in self.variables:
                self.variables[part.id] = self.variable(Value)
        self.block(node.body)
        if self.result in (None, Value):
            self.statement(ast.Return(None, lineno=node.lineno))
        if self.frame_bytes:
            self.write_generator(symbol, given)
        elif self.role == "allocator":
            self.entry.append(f"%depth = add i64 0, {2**62 + 2**30}")
            hints = 'noinline nounwind allockind("alloc,zeroed") allocsize(0) "alloc-family"="cells"'
            self.define(f"internal noalias align 16 ptr {symbol}({typed_words(parameters)}) {hints}")
        else:
            self.check_depth_first()
            self.finish(symbol, parameters, in_registers(self.result), ROLE_ATTRIBUTES[self.role])

    def check_depth_first(self) -> None:
        if self.goes_deeper and self.role == "kernel":
            body, self.start = self.start, self.label()
            self.here, self.line = self.start, 0
            self.ask("check_depth", machine_int("%depth"))
            self.begin_trip()
            self.jump(body)

    def write_generator(self, symbol: str, given: Sequence[Any]) -> None:
        """The body runs from where it last stopped. The function itself only fills a frame with its arguments."""
        body, self.start = self.start, self.label()
        self.here = self.start
        cases = " ".join(f"i64 {at}, label %{label}" for at, label in enumerate(self.resumptions, 1))
        self.end(f"switch i64 %stage, label %{body} [{cases}]")
        self.check_depth_first()
        resumed = f'{symbol[:-1]}.resumed"'
        signature = [Operand(Value, ("%unused", "%unused.bits")), Operand(Slots, ("%frame",)), machine_int("%stage")]
        self.finish(resumed, signature, Value)

        maker = Translator(self.unit, "native")
        parameters, code = maker.parameters(given), machine_int(f"ptrtoint (ptr {resumed} to i64)")
        made = maker.ask("new_generator", code, machine_int(self.frame_bytes))
        frame, at = maker.converted(made, Slots).words[0], FRAME_HEADER
        for parameter in parameters:
            places = tuple(maker.offset(frame, at + 8 * number) for number in range(len(parameter.words)))
            maker.write(Operand(parameter.of, places), parameter)
            at += 8 * len(places)
        maker.give_back(made)
        maker.finish(symbol, parameters, Value, "alwaysinline")

    def block(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        self.line = node.lineno
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Expr(ast.Yield(value)):
                item = self.boxed(self.value(value) if value else self.constant(None))
                self.resumptions.append(self.label())
                self.ask("pause", Operand(Slots, ("%frame",)), machine_int(len(self.resumptions)))
                self.give_back(item)
                self.here = self.resumptions[-1]
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign([ast.Tuple() as several], ast.Tuple() as value):
                self.assign(several, self.evaluate(value))
            case ast.Assign(targets, value):
                found = self.value(value)
                for target in targets:
                    self.assign(target, found)
            case ast.AnnAssign(ast.Name(name), annotation, value) if value:
                of = type_named(ast.unparse(annotation), self.namespace)
                self.bind(name, self.converted(self.value(value), of))
            case ast.AugAssign(changed, operator, value):
                read, write = self.place(changed)
                write(self.binary(operator, read(), self.value(value), is_in_place=True))
            case ast.Return(value):
                found = self.value(value) if value else self.constant(ABSENT if self.frame_bytes else None)
                if self.role == "allocator":
                    self.end(f"ret ptr {self.converted(found, self.result).words[0]}")
                else:
                    self.give_back(self.converted(found, self.result))
            case ast.Raise(ast.Call(kind, [ast.Constant(str(reason)), *culprits])):
                self.fail(reason, *map(self.value, culprits), code=self.error_code(kind))
            case ast.Raise(None):
                self.jump(self.on_error())
            case ast.Break() | ast.Continue():
                self.jump(self.loops[-1][isinstance(node, ast.Break)])
            case _:
                self.compound(node)

    def error_code(self, kind: ast.expr) -> int:
        """0 for `Fallback`. A kernel numbers the errors that only it raises. `except Exception` catches all but 0."""
        meant = self.beyond_variables(ast.unparse(kind))
        return meant if type(meant) is int else CATCHABLE.index(meant) + 1 if meant in CATCHABLE else 0

    def compound(self, node: ast.stmt) -> None:
        after, otherwise = self.label(), self.label()
        match node:
            case ast.If(test, body, orelse):
                if (condition := self.test(test)) != "false":
                    self.leave_unless(condition, otherwise)
                    self.block(body)
                    self.jump(after)
                self.go_on_at(otherwise)
                self.block(orelse if condition != "true" else [])
            case ast.While(test, body, orelse) | ast.For(_, test, body, orelse):
                cursor, head = isinstance(node, ast.For) and self.trips(test), self.label()
                self.go_on_at(head)
                if isinstance(node, ast.For) and cursor:
                    self.assign(node.target, cursor(otherwise))
                else:
                    self.leave_unless(self.test(test), otherwise)
                    self.begin_trip()
                self.loops.append((head, after))
                self.block(body)
                self.loops.pop()
                self.jump(head)
                self.here = otherwise
                self.block(orelse)
            case ast.Try(body, handlers, orelse, []):  # the library's `except Fallback` catches everything
                self.handlers.append(otherwise)
                self.block(body)
                self.handlers.pop()
                self.block(orelse)
                self.jump(after)
                self.here = otherwise
                for handler in handlers:
                    kinds: Any = getattr(handler.type, "elts", [handler.type])
                    codes = sum(1 << code for code in map(self.error_code, kinds) if code)
                    codes = -1 if ast.unparse(kinds[0]) == "Exception" else codes
                    with self.when(self.ask("is_caught", machine_int(codes)).words[0] if codes else "true"):
                        self.block(handler.body)
                        self.jump(after)
                self.jump(self.on_error())
            case _:
                raise AssertionError(f"{ast.unparse(node)} is not in the language")
        self.go_on_at(after)


def translated(spec: Any, library: Mapping[Any, Any], bets: Bets | None) -> tuple[str, Unit]:
    """A module that C can call as `run(depth, ...)`, with the arguments of the library's `run`."""
    unit = Unit(spec, library, bets)
    writer = Translator(unit, "native")
    given, result = parameter_types(library["run"])
    parameters = typed_words([machine_int("%depth"), *writer.parameters(given)])
    whole = writer.get(f"call fastcc {returned_type(result)} {writer.symbol_of(library['run'])}({parameters})")
    writer.end(f"ret i64 {writer.get(f'extractvalue {returned_type(result)} {whole}, 0')}")
    writer.define(f"i64 @run({parameters})")
    return unit.text(), unit
