"""What a fast path assumes about the objects that it reads. Each guard prints as one line of the prologue."""

from dataclasses import dataclass, replace


class Guard:
    @property
    def condition(self) -> str:
        raise NotImplementedError

    @property
    def reason(self) -> str:
        """What has happened when the condition is false."""
        raise NotImplementedError

    @property
    def line(self) -> str:
        return f"require({self.condition}, {self.reason!r})"

    def joined(self, later: "Guard") -> "Guard | None":
        """One guard that says both, and can stand where this one does."""
        return self if later == self else None


@dataclass(frozen=True)
class Equals(Guard):
    """`source` gives this literal, or this truth."""

    source: str
    value: object
    otherwise: str

    @property
    def condition(self) -> str:
        if isinstance(self.value, bool):
            return self.source if self.value else f"not ({self.source})"
        return f"{self.source} == {self.value!r}"

    @property
    def reason(self) -> str:
        return self.otherwise

    def joined(self, later: Guard) -> Guard | None:
        return self if later.condition == self.condition else None


@dataclass(frozen=True)
class OfClass(Guard):
    """The object's class is this one of a library's, or else derives from these, as `lineage` spells it."""

    name: str
    lineage: str
    label: str

    @property
    def condition(self) -> str:
        builtin = self.lineage.removeprefix("builtins.")
        if builtin in ("dict", "frozenset", "list", "set", "str", "tuple", "type"):
            return f"type({self.name}) is {builtin}"
        return f"lineage(type({self.name})) == {self.lineage!r}"

    @property
    def reason(self) -> str:
        return f"`{self.label}` is another kind of object"

    def joined(self, later: Guard) -> Guard | None:
        if isinstance(later, SameCode) and later.name == self.name:
            return later
        return self if later.condition == self.condition else None


@dataclass(frozen=True)
class SameCode(Guard):
    """The object is a plain function, whose source has this stamp."""

    name: str
    stamp: str

    @property
    def condition(self) -> str:
        return f"same_function({self.name}, {self.stamp!r})"

    @property
    def reason(self) -> str:
        return f"`{self.stamp.rpartition(':')[0]}` was edited or replaced"


@dataclass(frozen=True)
class NotHidden(Guard):
    """These names still mean the builtins, to code with this global namespace."""

    namespace: str
    names: tuple[str, ...]

    @property
    def condition(self) -> str:
        return f"{self.namespace}.keys().isdisjoint({self.names!r})"

    @property
    def reason(self) -> str:
        return "a global now hides a builtin"

    def joined(self, later: Guard) -> Guard | None:
        if isinstance(later, NotHidden) and later.namespace == self.namespace:
            return replace(self, names=tuple(dict.fromkeys(self.names + later.names)))
        return None


@dataclass(frozen=True)
class NotReplaced(Guard):
    """A library's module still has its own objects under these names."""

    module: str
    members: tuple[str, ...]

    @property
    def condition(self) -> str:
        return f"not_replaced({', '.join(map(repr, (self.module, *self.members)))})"

    @property
    def reason(self) -> str:
        return f"something in `{self.module}` was replaced"

    def joined(self, later: Guard) -> Guard | None:
        if isinstance(later, NotReplaced) and later.module == self.module:
            return replace(self, members=tuple(dict.fromkeys(self.members + later.members)))
        return None
