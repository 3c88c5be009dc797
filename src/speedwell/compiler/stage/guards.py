"""What a fast path assumes about the objects that it reads. Guards of one kind share a line of the prologue."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

FIELD_CHECKS = ("expect_fields", "expect_parts")
_SAFE_ON_ANYTHING = {
    "expect_type", "expect_small_ints", "expect_arrays", "expect_class", "expect_tensors", "expect_jitted",
    "expect_methods", "expect_members", "expect_fields", "expect_parts", "expect_settable",
}  # fmt: skip
"""They run none of the user's code, whatever they are given."""


@dataclass(frozen=True)
class Equals:
    """`source` gives this literal, or this truth."""

    source: str
    value: object
    otherwise: str = field(compare=False)
    """What has happened when it does not."""

    @property
    def line(self) -> str:
        if isinstance(self.value, bool):
            condition = self.source if self.value else f"not ({self.source})"
        else:
            condition = f"{self.source} {'is' if self.value is None else '=='} {self.value!r}"
        return f"require({condition}, {self.otherwise!r})"


@dataclass(frozen=True)
class Expect:
    """A call of one of the `expect_` functions of the support code."""

    check: str
    settings: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    """The arguments that calls with the same settings may pool."""

    @property
    def line(self) -> str:
        return f"{self.check}({', '.join(self.settings + self.subjects)})"


@dataclass(frozen=True)
class Binding:
    """Gives names to values. Several have one `owner`, whose globals or plain attributes they are."""

    names: tuple[str, ...]
    sources: tuple[str, ...]
    owner: str = ""

    @property
    def line(self) -> str:
        keys = [source.removeprefix(f"{self.owner}[")[:-1] for source in self.sources if source.endswith("]")]
        values = (
            f"globals_of({self.owner}, {', '.join(keys)})" if len(keys) > 3 and self.owner else ", ".join(self.sources)
        )
        return f"{', '.join(self.names)} = {values}"


@dataclass(frozen=True)
class Action:
    """Any other statement."""

    line: str


Guard = Equals | Expect
Step = Guard | Binding | Action


def named(source: str) -> tuple[str]:
    """A subject, with the name by which a check calls it when it fails."""
    return ("_".join(re.findall(r"\w+", source)) + f"={source}",)


def of_class(name: str, lineage: str) -> Expect:
    """The object's class is this one of a library's, or else derives from these, as `lineage` spells it."""
    builtin = lineage.removeprefix("builtins.")
    if builtin in ("dict", "frozenset", "list", "set", "str", "tuple", "type"):
        return Expect("expect_type", (builtin,), named(name))
    return Expect("expect_class", (repr(lineage),), named(name))


def pooled(steps: Sequence[Step]) -> list[Step]:
    """The same steps in fewer lines. Of two that join, one moves past nothing that it rests on or that rests on it."""
    result: list[Step] = []
    for step in steps:
        for at, earlier in reversed(list(enumerate(result))):
            if not (both := _joined(earlier, step)):
                continue
            if not any(_rests_on(step, each) for each in result[at + 1 :]):
                result[at] = both
                break
            if isinstance(earlier, Expect) and not any(_rests_on(each, earlier) for each in result[at + 1 :]):
                result[at:] = [*result[at + 1 :], both]
                break
        else:
            if result and (both := _side_by_side(result[-1], step)):
                result[-1] = both
            else:
                result.insert(0 if isinstance(step, Binding) and step.owner == "module" else len(result), step)
    return result


def _side_by_side(earlier: Step, later: Step) -> Binding | None:
    """Neighbours that each take a part of one object: `start, stop = trips.start, trips.stop`."""
    if not (isinstance(earlier, Binding) and isinstance(later, Binding)) or earlier.owner or later.owner:
        return None
    wholes = {re.sub(r"(\.\w+|\[\d+\])$", "", source) for source in earlier.sources + later.sources}
    is_alike = len(wholes) == 1 and wholes.pop().isidentifier()
    return Binding(earlier.names + later.names, earlier.sources + later.sources) if is_alike else None


def _joined(earlier: Step, later: Step) -> Step | None:
    match earlier, later:
        case Expect(), Expect() if (earlier.check, earlier.settings) == (later.check, later.settings):
            subjects = tuple(dict.fromkeys(earlier.subjects + later.subjects))
            keywords = [each.partition("=")[0] for each in subjects]
            return replace(earlier, subjects=subjects) if len(set(keywords)) == len(keywords) else None
        case Binding(), Binding() if earlier.owner and earlier.owner == later.owner:
            return Binding(earlier.names + later.names, earlier.sources + later.sources, earlier.owner)
    return None


def _rests_on(step: Step, earlier: Step) -> bool:
    """Whether the earlier one makes a value that the step uses, or is what makes it safe to look into one."""
    if isinstance(earlier, Binding):
        return not _names_in(step).isdisjoint(earlier.names)
    if isinstance(step, Binding) and step.owner:
        return isinstance(earlier, Expect) and earlier.check in FIELD_CHECKS and earlier.settings == (step.owner,)
    if isinstance(earlier, Action):
        return not _names_in(step).isdisjoint(re.findall(r"\w+", earlier.line.partition(" = ")[0]))
    if isinstance(step, Expect) and step.check in _SAFE_ON_ANYTHING and "[" not in step.line:
        return False
    return not _names_in(step).isdisjoint(_names_in(earlier))


def _names_in(step: Step) -> set[str]:
    """Of the user's values."""
    text = ", ".join(step.settings + step.subjects) if isinstance(step, Expect) else step.line
    return set(re.findall(r"(?<![\w.])[^\W\d]\w*(?![\w(])", re.sub(r"'[^']*'", "", text))) - {"module", "np", "torch"}
