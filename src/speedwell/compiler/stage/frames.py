"""Scopes: which slot a name means in the code being staged."""

import builtins
from dataclasses import dataclass, field
from typing import Any

from speedwell.compiler.stage.builder import Builder, External, Slot
from speedwell.compiler.stage.control import Target, read
from speedwell.compiler.stage.outside import adopt, global_slot
from speedwell.compiler.stage.values import UNSET, Outside, Site, Static, Value


@dataclass
class Frame:
    identity: int
    path: str
    """Empty for speedwell's own prelude, whose problems are reported at the user's line."""
    local_names: frozenset[str]
    module: Outside | None
    """The global namespace."""
    caller: Site = ()
    parent: "Frame | None" = None
    """The frame in which a lambda, a nested function or a comprehension was written."""
    function: Any = None
    """The `Outside` function whose closure holds the free variables, or the prelude's real one."""
    free_names: tuple[str, ...] = ()
    class_name: str = ""
    jitted: bool = False
    captured: bool = False
    """Something made here may read its variables after it returns."""
    first_argument: Value | None = None
    returns: Target | None = None
    yields: Any = None
    loops: list[tuple[Target, Target]] = field(default_factory=list)

    def mangled(self, name: str) -> str:
        private = self.class_name and name.startswith("__") and not name.endswith("__")
        return f"_{self.class_name.lstrip('_')}{name}" if private else name


def slot_of(s: Builder, frame: Frame, name: str) -> Slot:
    while name not in frame.local_names and frame.parent:
        frame = frame.parent
    if name in frame.local_names:
        return frame.identity, name
    if name in frame.free_names:
        if name in s.assigned_shared_names:
            s.refuse(f"`{name}` is assigned here and read by a function defined outside", fatal=True)
        source = f"{frame.function.name}.__closure__[{frame.free_names.index(name)}]"
        slot = ("closure", frame.function.name, name)
        s.externals.setdefault(slot, External(lambda: adopt(s, f"{source}.cell_contents", name)))
        return slot
    assert frame.module
    return global_slot(s, frame.module, name, frozen=frame.jitted)


def look_up(s: Builder, frame: Frame, name: str) -> Value:
    scope = frame
    while name not in scope.local_names and scope.parent:
        scope = scope.parent
    if name not in scope.local_names and scope.module is None:
        return Static((vars(builtins) | scope.function.__globals__)[name])
    value = read(s, slot_of(s, frame, name))
    if value == UNSET:
        s.give_up(f"`{name}` has no value")
    return value


def assign(s: Builder, frame: Frame, name: str, value: Value) -> None:
    slot = slot_of(s, frame, name)
    if isinstance(slot, tuple) and slot[0] == "closure":
        s.refuse(f"it assigns `{name}`, which belongs to an enclosing function")
    s.state[slot] = value = value.kept(s)
    if frame.path:
        s.name(value, name)
