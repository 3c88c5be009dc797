"""Constants, conversions and calls. Every function tells whether it has raised, and every call passes that on."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .assembler import Assembler, Unit, machine_float, machine_int, returned_type, typed_words
from .language import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    NOT_IMPLEMENTED,
    TEXT,
    TUPLE,
    Slots,
    Static,
    Struct,
    Tagged,
    Value,
)
from .layouts import (
    Operand,
    in_registers,
    is_pointer,
    narrow_form,
    struct_layout,
    type_named,
    words_of,
)

THROUGH_C = 2 + (1 << 32)
"""`%depth` counts down what Python allows: frames in its low half, and in its high half calls that pass through C.
A call of the user's function by name takes one frame. Any other is charged this, which is no less than Python takes."""


def parameter_types(function: Any) -> tuple[list[Any], Any]:
    """And the type of its result. What has no annotation is a `Value`."""
    names = [*inspect.signature(function).parameters, "return"]
    *given, result = (type_named(function.__annotations__.get(name, Value), function.__globals__) for name in names)
    return given, Value if inspect.isgeneratorfunction(function) else result


def literal_text(value: Any) -> str:
    """Unlike `repr`, it spells an infinity as a number."""
    if type(value) is tuple:
        return f"({''.join(f'{literal_text(item)}, ' for item in value)})"
    return ast.unparse(ast.Constant(value))


def parts_in(whole: Operand) -> list[Operand]:
    """Of a tuple that is still in registers."""
    words = iter(whole.words)
    return [Operand(of, tuple(next(words) for _ in words_of(of))) for of in whole.of]


def joined_parts(parts: Sequence[Operand]) -> Operand:
    return Operand(tuple(part.of for part in parts), tuple(word for part in parts for word in part.words))


class Caller(Assembler):
    def __init__(self, unit: Unit, role: str) -> None:
        super().__init__(unit)
        self.role, self.title = role, ""
        self.line = 0
        self.namespace: dict[str, Any] = {}
        self.handlers = [self.label()]
        """Where an error goes. The first leaves the function."""
        self.exit, self.returns = self.label(), list[tuple[tuple[str, ...], str]]()
        """Where the function ends, and for each way there its result's words, whether it raised, and its block."""
        self.error_blocks: dict[tuple[int, str], str] = {}
        self.extra_depth = 0
        self.is_cold = self.goes_deeper = False

    def symbol_of(self, function: Any) -> str:
        raise NotImplementedError

    def on_error(self) -> str:
        """In the user's code, by way of a block that notes the line."""
        if self.role != "kernel" or not self.line:
            return self.handlers[-1]
        if (key := (self.line, self.handlers[-1])) not in self.error_blocks:
            earlier, self.here, line, self.line = self.here, self.label(), self.line, 0
            self.error_blocks[key] = self.here
            self.ask("note_line", machine_int(line - self.unit.spec.main.__code__.co_firstlineno))
            self.jump(self.handlers[-1])
            self.here, self.line = earlier, line
        return self.error_blocks[key]

    def fail(self, reason: str, *culprits: Operand, code: int = 0) -> None:
        self.ask("note_failure", machine_int(code), self.constant(reason), *culprits)
        self.jump(self.on_error())

    @contextmanager
    def coldly(self, is_cold: bool = True) -> Iterator[None]:
        """Nothing is inlined here."""
        earlier, self.is_cold = self.is_cold, is_cold
        yield
        self.is_cold = earlier

    def tag(self, tag: int, bits: object) -> Operand:
        return Operand(Value, (str(tag), str(bits)), (tag,))

    def python_object(self, source: str) -> Operand:
        home = self.namespace["__name__"] if self.role != "kernel" and self.namespace else ""
        if (key := ("" if home == self.unit.spec.__module__ else home, source)) not in self.unit.python_objects:
            self.unit.python_objects.append(key)
        address = self.offset("@python_objects", self.unit.python_objects.index(key), 8)
        return self.load(self.unit.library["Py"], address, "python object")

    def constant(self, value: Any) -> Operand:
        if type(value) is bool:
            return Operand(bool, (str(value).lower(),))
        if type(value) is int and -(2**63) <= value < 2 ** (63 if self.role == "kernel" else 64):
            return machine_int(value - (value >= 2**63) * 2**64)
        if type(value) is float:
            return machine_float(value)
        if value is None or value is NotImplemented:
            return self.tag(NONE if value is None else NOT_IMPLEMENTED, 0)
        if type(value) is Tagged:
            return self.tag(*value)
        if type(value) is Static:
            return Operand(value.of, (self.unit.static(value, struct_layout(value.of)[1]),))
        if type(value) is str and max(value, default="") < "\u0100":
            return self.tag(TEXT, f"ptrtoint (ptr {self.unit.literal(value)} to i64)")
        if value == ():
            return self.tag(TUPLE, "ptrtoint (ptr @no_items to i64)")
        assert type(value) in (int, str, bytes, complex, tuple, type(...)), f"{value!r} is no constant"
        slot = self.unit.static(repr(value), 16)
        with self.when(self.has_tag(self.load(Value, slot), [0]), is_rare=True), self.coldly():
            self.store(Value, slot, self.ask("adopt", self.python_object(literal_text(value))))
        found = self.load(Value, slot)
        return self.tag(TUPLE, found.words[1]) if type(value) is tuple else found

    def boxed(self, operand: Operand) -> Operand:
        if operand.of is None:
            return self.constant(None)
        if type(operand.of) is tuple:
            return self.tuple_of(parts_in(operand))
        if operand.of is bool:
            return self.tag(BOOL, self.get(f"zext i1 {operand.words[0]} to i64"))
        if operand.of is float:
            return self.tag(FLOAT, self.get(f"bitcast double {operand.words[0]} to i64"))
        assert operand.of in (int, Value), f"{operand.of} has no tag"
        return operand if operand.of is Value else self.tag(INT, operand.words[0])

    def tuple_of(self, items: Sequence[Operand]) -> Operand:
        if not items:
            return self.constant(())
        items = list(map(self.boxed, items))
        holds_cells = str(self.role != "kernel").lower()  # the library may change a tuple that it has made
        for item in items:
            holds_cells = self.get(f"or i1 {holds_cells}, {self.get(f'icmp uge i64 {item.words[0]}, {TEXT}')}")
        made = self.ask("new_tuple", machine_int(len(items)), Operand(bool, (holds_cells,)))
        self.fill(self.field(self.converted(made, self.unit.library["TupleCell"]), "items")[1], items)
        return self.tag(TUPLE, made.words[1])

    def fill(self, row: str, items: Sequence[Operand]) -> Operand:
        for at, item in enumerate(items):
            self.store(Value, self.offset(row, at, 16), self.boxed(item))
        return Operand(Slots, (row,))

    def converted(self, operand: Operand, to: Any) -> Operand:
        """From a `Value` to a number there is a check, and to a pointer there is none."""
        of, to = operand.of, in_registers(to)
        if of == to:
            return operand
        if to is Value:
            return self.boxed(operand)
        if type(to) is tuple:
            return joined_parts([self.converted(*pair) for pair in zip(parts_in(operand), to, strict=True)])
        if to is None:
            return Operand(None, ())
        if type(of) is tuple:
            return self.converted(self.boxed(operand), to)
        word = operand.words[-1]
        if is_pointer(to):
            return Operand(to, (word if is_pointer(of) else self.get(f"inttoptr i64 {word} to ptr"),))
        if of is Value:
            return self.ask(f"to_{to.__name__}", operand)
        instructions = {
            (int, bool): f"icmp ne i64 {word}, 0",
            (float, bool): f"fcmp une double {word}, 0.0",
            (Struct, bool): f"icmp ne ptr {word}, null",
            (bool, int): f"zext i1 {word} to i64",
            (int, float): f"sitofp i64 {word} to double",
            (float, int): f"fptosi double {word} to i64",
        }
        return Operand(to, (self.get(instructions[Struct if is_pointer(of) else of, to]),))

    def ask(self, name: str, *arguments: Operand) -> Operand:
        return self.call(self.unit.library[name], arguments)

    def call(self, function: Any, given: Sequence[Operand], named: Mapping[str, Operand] | None = None) -> Operand:
        """Binds the arguments as Python does."""
        signature = inspect.signature(function)
        try:
            bound = signature.bind(*given, **(named or {})).arguments
        except TypeError:
            assert self.role == "kernel" or function.role == "kernel", f"a wrong call of {function.__name__}"
            self.fail("a function is called with arguments that it does not take in a kernel")
            return self.constant(None)
        return self.call_with(function, [
            self.tuple_of(bound.get(name, ())) if each.kind is each.VAR_POSITIONAL
            else bound.get(name) or self.constant(each.default)
            for name, each in signature.parameters.items()
        ])  # fmt: skip

    def extended(self, function: Any) -> Any:
        """The first of its `extensions`. From within one of those, the next, and last of all the function itself."""
        chain = [*(table[function] for table in self.unit.spec.extensions if function in table), function]
        names = [each.__name__ for each in chain[:-1]]
        return chain[names.index(self.title) + 1 if self.title in names else 0]

    def call_with(self, function: Any, arguments: Sequence[Operand]) -> Operand:
        is_generic = self.role == "kernel" or function in self.unit.library["generic"]
        function = self.extended(function)
        given, result = parameter_types(function)
        arguments = [self.converted(*pair) for pair in zip(arguments, given, strict=True)]
        if function.role == "assembly":
            return self.assembled(function, [word for each in arguments for word in each.words], result)
        if function.role == "c":
            return self.called_in_c(function, arguments, given, result)
        symbol = self.symbol_of(function)
        if function.role == "allocator":
            return Operand(result, (self.get(f"call ptr {symbol}({typed_words(arguments)})"),))
        is_direct = function.role == "kernel" and self.role in ("kernel", "adapter")
        cost = 1 if is_direct else 0 if function.role == "inline" else THROUGH_C
        cost += getattr(function, "frames", 2) - 2
        self.goes_deeper |= function.role == "kernel"
        if function.role == "kernel" and self.role != "kernel":  # it may come back here by way of the library alone
            self.ask("check_depth", machine_int("%depth"))
        return self.called(symbol, arguments, result, cost, "noinline" * (self.is_cold and is_generic))

    def called(self, symbol: str, arguments: Sequence[Operand], result: Any, cost: int, hint: str = "") -> Operand:
        depth = machine_int(self.get(f"sub i64 %depth, {cost + self.extra_depth}"))
        shape = returned_type(result)
        whole = self.get(f"call fastcc {shape} {symbol}({typed_words([depth, *arguments])}) {hint}")
        *words, has_raised = (self.get(f"extractvalue {shape} {whole}, {at}") for at in range(shape.count(",") + 1))
        self.leave_if(has_raised, self.on_error(), is_rare=True)
        return Operand(in_registers(result), tuple(words))

    def assembled(self, function: Any, words: list[str], result: Any) -> Operand:
        """With no lines, the result is the arguments."""
        known = dict(zip("0123456789", words, strict=False))
        self.unit.add(function.declares)
        for letter, line in zip("abcdefgh", function.lines, strict=False):
            text = re.sub(r"\$(\w)", lambda found: known[found[1]], line)
            if text.startswith(("call void", "store")):
                self.do(text)
            else:
                words.append(known.setdefault(letter, self.get(text)))
        return Operand(result, tuple(words[len(words) - len(words_of(result)) :]))

    def called_in_c(self, function: Any, arguments: Sequence[Operand], given: Sequence[Any], result: Any) -> Operand:
        """The symbol is the function's name, less a leading `c_`."""
        kinds = [(narrow_form(of) or words_of(of) or ["void"])[0] for of in (*given, result)]
        words = (
            f"{kind} " + (self.get(f"trunc i64 {each.words[0]} to {kind}") if narrow_form(of) else each.words[0])
            for kind, each, of in zip(kinds, arguments, given, strict=False)
        )
        callee = f"{kinds[-1]} @{function.__name__.removeprefix('c_')}"
        self.unit.add(f"declare {callee}({', '.join(kinds[:-1])}) {function.attributes}")
        if result is None:
            self.do(f"call {callee}({', '.join(words)})")
            return Operand(None, ())
        word = self.get(f"call {callee}({', '.join(words)})")
        narrow = narrow_form(result)
        return Operand(in_registers(result), (self.get(f"{narrow[1]} {narrow[0]} {word} to i64") if narrow else word,))

    def give_back(self, result: Operand) -> None:
        self.returns.append(((*result.words, "false"), self.here))
        self.jump(self.exit)

    def parameters(self, types: Sequence[Any]) -> list[Operand]:
        return [Operand(in_registers(of), tuple(self.name() for _ in words_of(of))) for of in types]

    def finish(self, symbol: str, parameters: Sequence[Operand], result: Any, attributes: str = "") -> None:
        """The words meet one by one. LLVM could not see through whole results that meet, once they are inlined."""
        kinds, shape, whole = [*words_of(result), "i1"], returned_type(result), "undef"
        self.here = self.handlers[0]
        self.returns.append(((*["undef"] * len(words_of(result)), "true"), self.here))
        self.go_on_at(self.exit)
        ways = [[f"[{word}, %{label}]" for word in words] for words, label in self.returns]
        met = [self.get(f"phi {of} {', '.join(way)}") for of, *way in zip(kinds, *ways, strict=True)]
        for at, (of, word) in enumerate(zip(kinds, met, strict=True)):
            whole = self.get(f"insertvalue {shape} {whole}, {of} {word}, {at}")
        self.end(f"ret {shape} {whole}")
        listed = typed_words([machine_int("%depth"), *parameters])
        self.define(f"internal fastcc {shape} {symbol}({listed}) nounwind {attributes}")
