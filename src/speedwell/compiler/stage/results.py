"""Hands a region's results back as the very kinds of object that the original would have left."""

import operator

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, placeholder
from speedwell.compiler.stage.builder import Builder, External, Slot
from speedwell.compiler.stage.control import read
from speedwell.compiler.stage.forms import Same, display, loosened, one_object
from speedwell.compiler.stage.identity import Listed, lists_in
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import UNSET, Cell, Dictionary, GrowingList, Maybe, Number, Static, Tuple, Value


class Results:
    def __init__(self, s: Builder) -> None:
        self.s = s
        self.values: list[Expr] = []
        self.lines: list[str] = []
        """They make objects and may fail, so they come before `commits`, which change the user's."""
        self.commits: list[str] = []
        self.blind: set[str] = set()
        """The commits that rest on nothing read from their target, and so undo no other thread's work."""
        self.updates_a_copy = False
        """Whether an output is a global or a shared variable that the region also read."""
        self.lists: list[Listed] = []
        """Each list that the epilogue makes, as often as it is mentioned."""
        self._made: dict[Value, str] = {}

    def leaf(self, expr: Expr) -> str:
        expr = self.s.let(expr)
        if expr not in self.values:
            self.values.append(expr)
        return placeholder(self.values.index(expr))

    def commit_blindly(self, line: str) -> None:
        self.commits.append(line)
        self.blind.add(line)

    def named(self, source: str, stem: str) -> str:
        name = unused_name(stem, self.s.prologue.taken)
        self.lines.append(f"{name} = {source}")
        return name

    def source(self, value: Value, label: str) -> str:
        """Python for the object that a value stands for."""
        s = self.s
        value = value.kept(s)
        value = s.adopted.originals.get(value, value)
        mutable = isinstance(value, Cell | GrowingList | Dictionary) or (isinstance(value, Tuple) and value.is_list)
        if isinstance(value, Tuple) and value.is_list:
            self.lists.append(value)
        if value not in self._made and (made := value.handed_back(self, label)):
            self._made[value] = self.named(made, _made_for(label))
        if value in self._made:
            return self._made[value]
        match read(s, value) if isinstance(value, Cell) else value:
            case Tuple(items, is_list, serial=serial):
                text: str | None = display([self.source(item, label) for item in items], is_list)
                text = one_object(self.leaf(serial), str(text)) if serial else text
            case Dictionary(keys, values):
                pairs = (f"{key!r}: {self.source(item, label)}" for key, item in zip(keys, values, strict=True))
                text = f"{{{', '.join(pairs)}}}"
            case Number(expr, kinds, tag) if {kind.borrowed for kind in kinds} == {True, False}:
                for code in sorted(kind.code for kind in kinds if kind.borrowed):
                    s.check(make.negate(make.equal(tag, code)), "a 0-D array is kept under another name")
                text = f"retyped({self.leaf(expr)}, {self.leaf(tag)})"
            case _:
                form = loosened(s, Same(value))
                self.lists += lists_in(form)
                text = form.source(iter([self.leaf(leaf) for leaf in form.leaves(s, value)]))
        if text is None:
            s.refuse(f"`{label}` holds {value.describe()} afterwards, which a kernel cannot hand back")
        if mutable:
            text = self._made[value] = self.named(text, _made_for(label))
        return text

    def assigned(self, value: Value, label: str) -> tuple[str, str | None]:
        """The source of what the region assigned, and the condition under which it did if there is one."""
        if isinstance(value, Maybe) and value.absent == UNSET:
            return self.source(value.value, label), self.leaf(value.present)
        return self.source(value, label), None


def _made_for(label: str) -> str:
    return label if label == "result" else f"new_{label}"


def new_serial(s: Builder) -> Value:
    """Numbers a new object. Only its fields pass through joins and lists, and this tells which are one object."""
    return count_up(s, ("objects made", "serial"))


def count_up(s: Builder, slot: Slot) -> Value:
    """How often the region has come here, this time included."""
    s.externals.setdefault(slot, External(lambda: Static(0)))
    s.state[slot] = count = apply(s, operator.add, read(s, slot), Static(1))
    return count
