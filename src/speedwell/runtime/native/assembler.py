"""Writes LLVM's text: one module, and the blocks, variables and memory accesses of each function in it."""

import ast
import functools
import linecache
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args

from .bets import Bets
from .language import Struct, Value
from .layouts import (
    Operand,
    in_registers,
    is_in_place,
    narrow_form,
    stride_of,
    struct_layout,
    words_of,
)

FRAME_HEADER = 32
"""The bytes of a generator before its variables. See `GeneratorCell`."""


@functools.lru_cache(64)
def definitions_in(path: str) -> dict[int, ast.FunctionDef]:
    """By their first lines."""
    tree = ast.parse("".join(linecache.getlines(path)))
    scopes: list[Any] = [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]
    found = (node for scope in scopes for node in scope.body if isinstance(node, ast.FunctionDef))
    return {min([node.lineno, *(each.lineno for each in node.decorator_list)]): node for node in found}


class Unit:
    """A module. `spec` is the kernel's class, and `library` has the functions that give `Value`s their meaning.

    Without `bets`, it records.
    """

    def __init__(self, spec: Any, library: Mapping[Any, Any], bets: Bets | None) -> None:
        self.spec, self.library, self.bets = spec, library, bets
        self.lines: dict[str, None] = {}
        self.symbols: dict[object, str] = {}
        self.pending: list[Callable[[], None]] = []
        self.metadata = {'!{!"branch_weights", i32 1, i32 4000}': 0, '!{!"memory"}': 1}
        self.python_objects: list[tuple[str, str]] = []
        """Each as the name of a module, and an expression."""
        self.sites: list[tuple[str, int]] = []
        """Where a tag is recorded: a kernel's function, and a number within it."""
        self.statics: dict[object, int] = {}
        self.static_bytes = 16 * len(spec.variables)

    def symbol(self, key: object, name: str, write: Callable[[str], None]) -> str:
        """The name of something that is written once, later."""
        if key not in self.symbols:
            symbol = self.symbols[key] = f'@"{name.encode("ascii", "replace").decode()}.{len(self.symbols)}"'
            self.pending.append(lambda: write(symbol))
        return self.symbols[key]

    def static(self, key: object, size: int) -> str:
        if key not in self.statics:
            self.statics[key] = self.static_bytes
            self.static_bytes += size
        return f"getelementptr (i8, ptr @statics, i64 {self.statics[key]})"

    def literal(self, text: str) -> str:
        """A `TextCell`. The empty one is an empty `TupleCell` too, though not the same one."""
        data = text.encode("latin-1", "replace")
        padded = "".join(f"\\{each:02x}" for each in data + bytes(8 - len(data) % 8))
        row = f"[{len(padded) // 3} x i8]"
        cell = f'{{i64, i64, i64, {row}}} {{i64 0, i64 {len(data)}, i64 0, {row} c"{padded}"}}'
        return self.symbol(text, "text", lambda name: self.add(f"{name} = internal global {cell}, align 16"))

    def access(self, kind: str) -> str:
        """Tells LLVM that accesses of different kinds are to different memory."""
        node = self.metadata.setdefault(f'!{{!"{kind}", !1, i64 0}}', len(self.metadata))
        return f", !tbaa !{self.metadata.setdefault(f'!{{!{node}, !{node}, i64 0}}', len(self.metadata))}" * bool(kind)

    def add(self, text: str) -> None:
        self.lines[text] = None

    def text(self) -> str:
        while self.pending:
            self.pending.pop()()
        return "\n".join([
            f"@statics = internal global [{self.static_bytes} x i8] zeroinitializer, align 16",
            f"@static_words = internal constant i64 {self.static_bytes // 8}",
            f"@python_objects = global [{len(self.python_objects) + 1} x i64] zeroinitializer",
            f"@tags_seen = global [{len(self.sites) + 1} x i64] zeroinitializer",
            "@no_items = internal global [2 x i64] zeroinitializer, align 16",
            *self.lines,
            *(f"!{number} = {node}" for node, number in self.metadata.items()),
        ])  # fmt: skip


def machine_int(number: object) -> Operand:
    return Operand(int, (str(number),))


def machine_float(number: float) -> Operand:
    return Operand(float, (f"0x{struct.pack('>d', number).hex()}",))


def typed_words(operands: Sequence[Operand]) -> str:
    return ", ".join(
        f"{of} {word}" for each in operands for of, word in zip(words_of(each.of), each.words, strict=True)
    )


def returned_type(of: Any) -> str:
    """A function gives its words, and then whether it has raised instead."""
    return "{" + ", ".join([*words_of(of), "i1"]) + "}"


class Assembler:
    """One function. A variable is an `Operand` whose words are addresses."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.count = 0
        self.entry: list[str] = []
        self.blocks: dict[str, list[str]] = {}
        self.frame_bytes = 0
        """For a generator, how much of its frame is taken."""
        self.start = self.here = self.label()

    def label(self) -> str:
        self.blocks[name := f"b{len(self.blocks)}"] = []
        return name

    def name(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def do(self, instruction: str) -> None:
        self.blocks[self.here].append(instruction)

    def get(self, instruction: str) -> str:
        self.do(f"{(name := self.name())} = {instruction}")
        return name

    def end(self, instruction: str) -> None:
        """What is written next is never reached, unless `here` is set first."""
        self.do(instruction)
        self.here = self.label()

    def jump(self, target: str) -> None:
        self.end(f"br label %{target}")

    def go_on_at(self, target: str) -> None:
        self.do(f"br label %{target}")
        self.here = target

    def leave_if(self, condition: str, target: str, is_rare: bool = False) -> None:
        following = self.label()
        self.do(f"br i1 {condition}, label %{target}, label %{following}{', !prof !0' * is_rare}")
        self.here = following

    def leave_unless(self, condition: str, target: str) -> None:
        self.leave_if(self.get(f"xor i1 {condition}, true"), target)

    @contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        self.leave_if(condition, inside := self.label(), is_rare)
        after, self.here = self.here, inside
        yield
        self.go_on_at(after)

    def has_tag(self, value: Operand, tags: Sequence[int]) -> str:
        found = "false"
        for tag in tags:
            found = self.get(f"or i1 {found}, {self.get(f'icmp eq i64 {value.words[0]}, {tag}')}")
        return found

    def room(self, of: str) -> str:
        self.entry.append(f"{(name := self.name())} = alloca {of}, align 8")
        return name

    def variable(self, of: Any, is_lasting: bool = True) -> Operand:
        """A lasting one starts as zeroes, and keeps its value over a `yield`."""
        places = []
        for word in words_of(of):
            if is_lasting and self.frame_bytes:
                places.append(self.name())
                self.entry.append(f"{places[-1]} = getelementptr i8, ptr %frame, i64 {self.frame_bytes}")
                self.frame_bytes += 8
            else:
                places.append(self.room(word))
                self.entry += [f"store {word} zeroinitializer, ptr {places[-1]}"] * is_lasting
        return Operand(of, tuple(places))

    def read(self, variable: Operand) -> Operand:
        places = zip(words_of(variable.of), variable.words, strict=True)
        return variable._replace(words=tuple(self.get(f"load {of}, ptr {place}") for of, place in places))

    def write(self, variable: Operand, value: Operand) -> None:
        for of, place, word in zip(words_of(variable.of), variable.words, value.words, strict=True):
            self.do(f"store {of} {word}, ptr {place}")

    def kept(self, value: Operand) -> Operand:
        self.write(variable := self.variable(value.of), value)
        return variable._replace(tags=value.tags)

    def offset(self, address: str, count: object, stride: int = 1) -> str:
        return self.get(f"getelementptr inbounds [{stride} x i8], ptr {address}, i64 {count}")

    def load(self, of: Any, address: str, kind: str = "") -> Operand:
        """In memory a tag has 32 bits, which leaves 32 for the order of an object's fields."""
        access = self.unit.access
        if is_in_place(of):
            return Operand(in_registers(of), (address,))
        if of is Value:
            tag = self.get(f"zext i32 {self.get(f'load i32, ptr {address}' + access('tag'))} to i64")
            return Operand(Value, (tag, self.get(f"load i64, ptr {self.offset(address, 8)}{access('bits')}")))
        if narrow := narrow_form(of):
            word = self.get(f"load {narrow[0]}, ptr {address}{access(kind)}")
            return machine_int(self.get(f"{narrow[1]} {narrow[0]} {word} to i64"))
        return Operand(of, (self.get(f"load {words_of(of)[0]}, ptr {address}{access(kind)}"),))

    def store(self, of: Any, address: str, value: Operand, kind: str = "") -> None:
        access, word = self.unit.access, value.words[0]
        if of is Value:
            self.do(f"store i32 {self.get(f'trunc i64 {word} to i32')}, ptr {address}{access('tag')}")
            self.do(f"store i64 {value.words[1]}, ptr {self.offset(address, 8)}{access('bits')}")
        elif narrow := narrow_form(of):
            self.do(f"store {narrow[0]} {self.get(f'trunc i64 {word} to {narrow[0]}')}, ptr {address}{access(kind)}")
        else:
            self.do(f"store {words_of(of)[0]} {word}, ptr {address}{access(kind)}")

    def field(self, owner: Operand, name: str) -> tuple[Any, str, str]:
        """Its type, its address and its kind of access. `NAME_is_also` gives a field the kind of another."""
        offset, of, declarer = struct_layout(owner.of)[0][name]
        return of, self.offset(owner.words[0], offset), getattr(owner.of, f"{name}_is_also", f"{declarer}.{name}")

    def element(self, row: Operand, index: Operand) -> tuple[Any, str]:
        return get_args(row.of)[0], self.offset(row.words[0], index.words[0], stride_of(row.of))

    def keep_alive(self, row: Operand, index: Operand) -> None:
        """The collector knows only pointers into a cell, and LLVM might keep just `row - 3` for `row[i - 3]`."""
        with self.when(self.get(f"xor i1 {self.get(f'call i1 @llvm.is.constant.i64(i64 {index.words[0]})')}, true")):
            self.do(f'call void asm sideeffect "", "r"(ptr {row.words[0]}) nounwind memory(inaccessiblemem: write)')

    def load_element(self, row: Operand, index: Operand) -> Operand:
        of, address = self.element(row, index)
        is_struct = isinstance(of, type) and issubclass(of, Struct)
        found = Operand(of, (address,)) if is_struct else self.load(of, address)
        self.keep_alive(row, index)
        return found

    def define(self, heading: str) -> None:
        lines = [f"define {heading} {{", "entry:", *self.entry, f"br label %{self.start}"]
        for label, block in self.blocks.items():
            is_ended = block and block[-1].startswith(("br ", "ret ", "switch "))
            lines += [f"{label}:", *block, *["unreachable"] * (not is_ended)]
        self.unit.add("\n".join([*lines, "}"]))
