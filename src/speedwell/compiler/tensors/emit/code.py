"""Python as it is being written: one operation to a line, under provisional names."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from speedwell.compiler.ir.origins import Place
from speedwell.compiler.stage.prologue import unused_name


@dataclass(eq=False)
class Line:
    text: str
    place: Place | None
    """The user's line that it stands for."""


@dataclass
class Suite:
    """The lines under one heading, and the values that they have named."""

    heading: Line | None = None
    lines: list["Line | Suite"] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)

    def all_lines(self) -> Iterator[Line]:
        for line in self.lines:
            yield from filter(None, [line.heading, *line.all_lines()]) if isinstance(line, Suite) else [line]

    def flattened(self, indent: str = "") -> Iterator[Line]:
        for line in self.lines or [Line("pass", None)]:
            first = line.heading if isinstance(line, Suite) else line
            assert first
            yield from (Line(indent + text, first.place) for text in first.text.split("\n"))
            if isinstance(line, Suite):
                yield from line.flattened(indent + "    ")


def is_provisional(name: str) -> bool:
    return bool(re.fullmatch(r"_t\d+", name))


class Code:
    def __init__(self, taken: Iterable[str], spelled: Callable[["Code", str], str] = lambda _, text: text) -> None:
        self.taken, self._spelled = set(taken), spelled
        self.suites = [Suite()]
        self.place: Place | None = None
        self.stems: dict[str, str] = {}
        """What the user calls a value. Such a value keeps a line of its own."""
        self.hints: dict[str, str] = {}
        """What to call another value, if it needs a name."""
        self.accumulators: frozenset[str] = frozenset()
        """The user's names that stand for each lane's own terms of a sum here, and not for the sum."""
        self.checks: set[str] = set()
        """Names whose line must stay even if nothing reads them."""
        self._sizes: set[str] = set()
        self._count = 0
        self._parameters: list[str] = []

    def name(self, stem: str = "", hint: str = "") -> str:
        self._count += 1
        return self._called(f"_t{self._count}", stem, hint)

    def _called(self, name: str, stem: str, hint: str) -> str:
        if stem in self.accumulators:
            stem, hint = "", f"{stem}_terms"
        for table, word in ((self.stems, stem), (self.hints, hint)):
            if word and is_provisional(name):
                table.setdefault(name, word)
        return name

    def parameter(self, position: int) -> str:
        """A name for a lambda or a comprehension to use."""
        while len(self._parameters) <= position:
            self._parameters.append(unused_name("uvwxyz"[len(self._parameters) % 6], self.taken))
        return self._parameters[position]

    def line(self, text: str) -> Line:
        line = Line(self._spelled(self, text), self.place)
        self.suites[-1].lines.append(line)
        return line

    def size(self, tensor: str, axis: int) -> str:
        """Of a tensor whose name is assigned once. It is as clear as a name would be, so it gets none."""
        self._sizes.add(source := f"{tensor}.shape[{axis}]" if axis else f"len({tensor})")
        return source

    def let(self, source: str, stem: str = "", shared: bool = True, hint: str = "") -> str:
        """A name for the value. Unless it is to be an object of its own, an earlier line may serve."""
        source = self._spelled(self, source)
        if shared and (re.fullmatch(r"[\w.]+", source) or source in self._sizes):
            return self._called(source, stem, hint)
        if shared and (earlier := self.known(source)):
            return self._called(earlier, stem, hint)
        name = self.name(stem, hint)
        self.line(f"{name} = {source}")
        if shared:
            self.suites[-1].known[source] = name
        return name

    def unpack(self, source: str, hints: Iterable[str]) -> list[str]:
        """A name for each item of a tuple."""
        if not (names := self.known(f"*{source}")):
            names = self.suites[-1].known[f"*{source}"] = ", ".join(self.name(hint=hint) for hint in hints)
            self.line(f"({names},) = {source}")
        return names.split(", ")

    def known(self, source: str) -> str | None:
        return next((suite.known[source] for suite in self.suites if source in suite.known), None)

    def require(self, condition: str, reason: str) -> None:
        if condition != "True" and self.known(f"require {condition}") is None:
            self.suites[-1].known[f"require {condition}"] = ""
            self.line(f"require({condition}, {reason!r})")

    def forget(self, *changed: str) -> None:
        """Drops what was computed from objects that change, or from anything if none is named."""
        stale = set(changed)
        for suite in self.suites:
            for source, names in list(suite.known.items()):
                if not changed or stale & set(re.findall(r"\w+", source)):
                    stale.update(names.split(", "))
                    del suite.known[source]

    def open(self, heading: str) -> Suite:
        self.suites[-1].lines.append(suite := Suite(Line(heading, self.place)))
        return suite

    @contextmanager
    def within(self, suite: Suite) -> Iterator[None]:
        self.suites.append(suite)
        try:
            yield
        finally:
            self.suites.pop()
