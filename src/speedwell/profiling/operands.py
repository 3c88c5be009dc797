"""Looks at the values that a line reads, from inside the program's process, without running any of its code."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from types import FrameType, ModuleType
from typing import Any, Literal

from speedwell.observe.program import is_users

Kind = Literal["array", "tensor", "table", "list", "kernel", "network", "loader", "tvm", "other"]
MOST_GRAPH_NODES = 20_000
_CLASSES: dict[tuple[str, str], Kind] = {
    ("numpy", "ndarray"): "array",
    ("torch", "Tensor"): "tensor",
    ("pandas", "DataFrame"): "table",
    ("pandas", "Series"): "table",
    ("builtins", "list"): "list",
    ("numba.core.dispatcher", "Dispatcher"): "kernel",
    ("torch.nn", "Module"): "network",
    ("torch.utils.data", "DataLoader"): "loader",
}


@dataclass(frozen=True)
class Operand:
    """What a name held, over all the times that one line was looked at."""

    kind: Kind
    whole: bool
    """False if the line only indexes it or iterates over it."""
    identity: int | None
    """None once it has been seen to change."""
    first_size: int = 0
    size: int = 0
    """The most elements. For a loader, the rows of a batch; for a kernel, its array arguments."""
    records_graph: bool = False
    evaluating: bool = False

    def then(self, later: "Operand") -> "Operand":
        return replace(
            later if self.kind == "other" else self,
            identity=self.identity if self.identity == later.identity else None,
            size=max(self.size, later.size),
        )


@contextlib.contextmanager
def variables_of(frame: FrameType) -> Iterator[Mapping[str, Any]]:
    variables = frame.f_locals
    try:
        yield variables
    finally:
        code = frame.f_code
        if sys.version_info < (3, 13) and code.co_flags & 1:
            # That was a snapshot, which the frame keeps. It would hold the program's objects past their time.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                variables.pop(name, None)


def look_up(name: str, *namespaces: Mapping[str, Any]) -> Any:
    """The value of a dotted name, or None. Only stored attributes are followed, never a property."""
    root, *attributes = name.split(".")
    value = next((namespace[root] for namespace in namespaces if root in namespace), None)
    for attribute in attributes:
        try:
            stored = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return None
        # A network keeps its layers and parameters apart.
        tables = (stored, stored.get("_modules"), stored.get("_parameters"), stored.get("_buffers"))
        value = next((table[attribute] for table in tables if isinstance(table, dict) and attribute in table), None)
    return value


def kind_of(value: object) -> Kind:
    for (module, name), kind in _CLASSES.items():
        if issubclass(type(value), getattr(sys.modules.get(module), "__dict__", {}).get(name, ())):
            return kind
    return "tvm" if str(type(value).__module__).startswith("tvm") else "other"


def operand_of(value: Any, whole: bool) -> Operand:
    kind = kind_of(value)
    # A new object often gets the address of the one before.
    by_value = type(value) in (int, float, str) or issubclass(type(value), PurePath)
    is_number = issubclass(type(value), getattr(sys.modules.get("numpy"), "number", ()))
    operand = Operand(kind, whole, hash(value) if by_value or is_number else id(value))
    size, records_graph, evaluating = 0, False, False
    match kind:
        case "array" | "table":
            size = int(value.size)
        case "list":
            size = list.__len__(value)
        case "tensor":
            size, records_graph = value.numel(), value.requires_grad
        case "network":
            records_graph = any(parameter.requires_grad for parameter in value.parameters())
            evaluating = not value.training
        case "loader":
            size = value.batch_size or 0
        case "kernel":
            size = sum(type(argument).__name__ == "Array" for argument in next(iter(value.signatures), ()))
    records_graph = records_graph and sys.modules["torch"].is_grad_enabled()
    return replace(operand, first_size=size, size=size, records_graph=records_graph, evaluating=evaluating)


def graph_nodes(tensor: Any) -> int:
    """How many steps `backward()` would take, up to `MOST_GRAPH_NODES`."""
    seen: set[object] = set()
    pending = [tensor.grad_fn]
    while pending and len(seen) < MOST_GRAPH_NODES:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return len(seen)


def library_name(name: str, namespace: Mapping[str, Any]) -> str:
    """What a library calls the function that the user calls `name`: `numpy.roll` for `np.roll`. Else empty."""
    root, _, rest = name.partition(".")
    namespaces = namespace, vars(sys.modules["builtins"])
    owner = look_up(root, *namespaces)
    if isinstance(owner, ModuleType):
        return "" if is_users(owner) else f"{owner.__name__}.{rest}"
    if rest or not callable(owner):
        return ""
    module, function = getattr(owner, "__module__", None), getattr(owner, "__name__", None)
    if not (isinstance(module, str) and isinstance(function, str)) or is_users(sys.modules.get(module)):
        return ""
    public = [part for part in module.split(".") if not part.startswith("_") and part != "builtins"]
    return ".".join([*public, function])
