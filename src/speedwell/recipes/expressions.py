"""The purity analysis of names, attributes, subscripts and operators. It runs none of the user's code."""

import ast
import builtins
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from speedwell.observe.program import is_users
from speedwell.recipes.library import FORM_ATTRIBUTES
from speedwell.recipes.reads import (
    ATOM,
    BORROWED,
    Function,
    Group,
    Impure,
    Made,
    Outside,
    Ownership,
    Reads,
    Value,
    spoken,
    why_not_plain,
)
from speedwell.runtime.guards.library_objects import library_member
from speedwell.runtime.recipes.purity import family_of, has_no_hook

Names = dict[str, Value]
_MOST_UNROLLED = 32


@dataclass
class Activation:
    path: str
    globals: dict[str, Any]
    globals_path: str
    names: Names
    local_names: frozenset[str] = frozenset()
    function: Outside | None = None
    returned: list[Value] = field(default_factory=list)


class Evaluator(ABC):
    def __init__(self, module: dict[str, Any], assigned: frozenset[str] = frozenset()) -> None:
        """`assigned` are the variables that the code assigns, which a function that it calls must not read."""
        self.module, self.assigned = module, assigned
        self.reads = Reads()

    @abstractmethod
    def call(self, callee: Value, arguments: Sequence[Value], options: dict[str, Value]) -> Value: ...

    @abstractmethod
    def evaluate(self, node: ast.expr, frame: Activation) -> Value: ...

    def data(self, value: Value) -> Made:
        """Use a value as plain data, and so depend on all its contents."""
        match value:
            case Made():
                self.reads.computes_with_index |= value.is_index
                return Made(value.ownership, value.family)
            case Group(items):
                return self.container(items)
            case Outside() if value.trail is not None or not why_not_plain(value.value):
                return self.reads.read(value)
        raise Impure("it uses a function, a class or a module as data")

    def container(self, items: Sequence[Value]) -> Made:
        return Made(Ownership(any([self.data(item).ownership for item in items])))

    def part_of(self, value: Value) -> Made:
        """An item, a slice or a view."""
        whole = self.data(value)
        if whole.family in ("atom", "array", "handle"):
            return whole
        return BORROWED if whole.ownership or self.reads.stores_borrowed else Made()

    def joined(self, values: Sequence[Value]) -> Value:
        first = values[0]
        if all(_same(first, other) for other in values[1:]):
            return first
        groups = [value for value in values if isinstance(value, Group)]
        if len(groups) == len(values) and len({(len(group.items), group.keys) for group in groups}) == 1:
            columns = zip(*(group.items for group in groups), strict=True)
            return Group(tuple(map(self.joined, columns)), groups[0].keys)
        made = [self.data(value) for value in values]
        families = {each.family for each in made}
        if len(families) > 1:
            families -= {"atom"} if families == {"atom", "array"} else set()
        return Made(max(each.ownership for each in made), families.pop() if len(families) == 1 else "other")

    def computed(self, template: str, operands: Sequence[Value], work: Callable[..., Any]) -> Outside | None:
        """An operation on flags, numbers or text from outside, which a guard can repeat."""
        known = [each for each in operands if isinstance(each, Outside) and family_of(each.value) == "atom"]
        if len(known) < len(operands) or sum(len(each.path) for each in known) > 400:
            return None
        try:
            value = work(*(each.value for each in known))
        except Exception:
            return None
        for each in known:
            self.data(each)
        return Outside(value, template.format(*(each.path for each in known))) if family_of(value) == "atom" else None

    def operated(self, build: Callable[..., ast.expr], operands: Sequence[Value]) -> Outside | None:
        names = [f"operand{number}" for number in range(len(operands))]
        text = ast.unparse(build(*map(ast.Name, names)))
        template = text.replace("{", "{{").replace("}", "}}")
        for number, name in reversed(list(enumerate(names))):
            template = template.replace(name, f"{{{number}}}")
        return self.computed(f"({template})", operands, eval(f"lambda {', '.join(names)}: {text}"))

    def arithmetic(self, operator: ast.operator, left: Value, right: Value) -> Value:
        could_be_huge = isinstance(operator, ast.Pow | ast.LShift | ast.Mult)
        if not could_be_huge and (known := self.operated(lambda a, b: ast.BinOp(a, operator, b), [left, right])):
            return known
        families = {self.data(left).family, self.data(right).family}
        if families == {"atom"}:
            return ATOM
        if families <= {"atom", "array"}:
            return Made(family="array")
        joins = isinstance(operator, ast.Add | ast.Mult | ast.BitOr)  # as lists and dicts do, without copying items
        return self.container([left, right]) if joins else Made()

    def compared(self, node: ast.Compare, operands: list[Value]) -> Value:
        first, second = operands[:2]
        if any(isinstance(operator, ast.Is | ast.IsNot) for operator in node.ops):
            if len(operands) > 2 or not (isinstance(second, Outside) and second.path in ("None", "True", "False")):
                raise Impure("it compares objects by identity")
            if isinstance(first, Outside) and family_of(first.value) != "atom":
                self.reads.require(f"{first.path} is not {second.path}", first.path)
                return constant(isinstance(node.ops[0], ast.IsNot))
        if known := self.operated(lambda left, *rest: ast.Compare(left, node.ops, list(rest)), operands):
            return known
        if isinstance(first, Outside) and isinstance(second, Outside) and isinstance(node.ops[0], ast.In | ast.NotIn):
            is_collection = type(second.value) in (list, tuple, set, frozenset, dict)
            if len(operands) == 2 and is_collection and family_of(first.value) == "atom":
                self.container(operands)
                word = "in" if isinstance(node.ops[0], ast.In) else "not in"
                return Outside((first.value in second.value) == (word == "in"), f"({first.path} {word} {second.path})")
        self.container(operands)
        return Made()

    def truth(self, value: Value) -> Outside | None:
        """The value of a condition, if it is known before the code runs."""
        if isinstance(value, Function):
            return constant(True)
        if not isinstance(value, Outside):
            self.data(value)
            return None
        if family_of(value.value) == "atom":
            self.data(value)
            return value
        kind = type(value.value)
        if kind in (list, tuple, dict, set) or not (hasattr(kind, "__bool__") or hasattr(kind, "__len__")):
            if value.trail is not None:
                self.reads.require(f"plain_truth({value.path}) is {bool(value.value)}", value.path)
            return constant(bool(value.value))
        self.data(value)
        return None

    def name(self, name: str, frame: Activation) -> Value:
        if name in frame.names:
            return frame.names[name]
        function = frame.function
        if function and name in self.assigned and name not in frame.local_names:
            raise Impure(f"a function that it calls reads `{name}`, which it assigns")
        if function and name in (free := function.value.__code__.co_freevars):
            path = f"{function.path}.__closure__[{free.index(name)}].cell_contents"
            return self.reached(function.value.__closure__[free.index(name)].cell_contents, path, (path,))
        if name not in frame.local_names and name in frame.globals:
            return self.reached(frame.globals[name], f"{frame.globals_path}[{name!r}]", (name,))
        if name in frame.local_names or not hasattr(builtins, name):
            raise Impure(f"`{name}` has no value")
        self.reads.require(f"{name!r} not in {frame.globals_path}", name)
        self._not_replaced("builtins", name)
        return Outside(getattr(builtins, name), f"library_object('builtins', {name!r})")

    def _not_replaced(self, module: str, name: str) -> None:
        self.reads.require(f"not_replaced({module!r}, {library_member(module, name)!r})", f"{module}.{name}")

    def reached(self, value: Any, path: str, trail: tuple[str, ...] | None) -> Outside:
        if not _is_library(value):
            return Outside(value, path, trail)
        library = f"library_object({value.__name__!r})"
        if trail is not None:
            self.reads.require(f"{path} is {library}", path)
        return Outside(value, library)

    def attribute(self, owner: Value, name: str) -> Value:
        if name.startswith("__"):
            raise Impure(f"it uses the private attribute `{name}`")
        if isinstance(owner, Function):
            raise Impure("it uses an attribute of a function")
        if isinstance(owner, Outside):
            return self._outside_attribute(owner, name)
        if name in FORM_ATTRIBUTES or (name == "name" and isinstance(owner, Made) and owner.family == "handle"):
            return ATOM
        if name in ("grad", "base", "ctypes", "flags", "is_leaf", "grad_fn", "requires_grad"):
            raise Impure(f"it uses `.{name}`, which is not part of an array's contents")
        return self.part_of(owner)

    def _outside_attribute(self, owner: Outside, name: str) -> Value:
        value, path = owner.value, f"{owner.path}.{name}"
        trail = None if owner.trail is None else (*owner.trail, name)
        if _is_library(value):
            if not hasattr(value, name):
                raise Impure(f"{value.__name__} has no `{name}`")
            # A library's constants stay as they are, but `sys.argv` and `os.environ` do not.
            is_fixed = callable(member := getattr(value, name)) or value.__name__ in ("math", "numpy", "torch")
            if is_fixed or _is_library(member):
                self._not_replaced(value.__name__, name)
            return self.reached(member, path, None if is_fixed or _is_library(member) else (path,))
        if family_of(value) in ("array", "table") and name in FORM_ATTRIBUTES and hasattr(value, name):
            return self.form_of(owner, getattr(value, name), path)
        if not why_not_plain(value):
            return self.attribute(self.data(owner), name)
        member = inspect.getattr_static(value, name, None)
        if isinstance(member, property) and not isinstance(value, type):
            self.reads.require(f"type(type({owner.path}).{name}) is property", path)
            return self.call(Outside(member.fget, f"type({owner.path}).{name}.fget", trail), [owner], {})
        is_method = isinstance(member, FunctionType | staticmethod | classmethod)
        if not isinstance(value, ModuleType) and not is_method:
            if not has_no_hook(value, name):
                raise Impure(f"reading `{spoken(path)}` runs code that cannot be followed")
            self.reads.require(f"has_no_hook({owner.path}, {name!r})", path)
        if not hasattr(value, name):
            raise Impure(f"`{spoken(path)}` has no value")
        if isinstance(found := getattr(value, name), MethodType) and found.__self__ is value:
            self.reads.require(f"{path}.__self__ is {owner.path}", path)
            return Function(Outside(found.__func__, f"{path}.__func__", ()), (owner,))
        return self.reached(found, path, trail)

    def form_of(self, owner: Outside, value: Any, path: str) -> Outside:
        """An array's shape or type can be read without depending on its contents."""
        self.reads.require(f"family_of({owner.path}) == {family_of(owner.value)!r}", owner.path)
        return Outside(value, path, (*(owner.trail or ()), "shape"))

    def special_method(self, owner: Outside, name: str) -> Function:
        if not isinstance(method := getattr(type(owner.value), name, None), FunctionType):
            raise Impure(
                f"it uses `{spoken(owner.path)}`, a {type(owner.value).__name__}, which is not known to be pure"
            )
        return Function(Outside(method, f"type({owner.path}).{name}", ()), (owner,))

    def subscript(self, owner: Value, key: Value) -> Value:
        is_index = isinstance(key, Made) and key.is_index
        if isinstance(owner, Group) and isinstance(key, Outside) and key.trail is None and key.path == repr(key.value):
            places = owner.keys or range(len(owner.items))
            if key.value in places and not self.reads.changes_own_data:
                return owner.items[list(places).index(key.value)]
        if isinstance(owner, Outside):
            if owner.trail is None and any(owner.value is grid for grid in (np.mgrid, np.ogrid, np.r_, np.c_)):
                self.data(key)
                return Made()
            if kind := _library_dataset(owner.value):
                return self._dataset_item(owner, kind, key)
            if item := self._known_item(owner, key):
                return item
            if isinstance(getattr(type(owner.value), "__getitem__", None), FunctionType) and why_not_plain(owner.value):
                return self.call(self.special_method(owner, "__getitem__"), [key], {})
            is_row = isinstance(key, Group) and key.items and isinstance(key.items[0], Made) and key.items[0].is_index
            family = family_of(owner.value)
            if (is_index and type(owner.value) is list) or (family == "array" and (is_index or is_row)):
                return self.row(owner, key)
        if not is_index:
            self.data(key)
        return self.part_of(owner)

    def _dataset_item(self, dataset: Outside, kind: str, key: Value) -> Value:
        path = f"type({dataset.path}).__getitem__"
        self.reads.require(f"{path} is library_object('torch.utils.data', {kind!r}).__getitem__", path)
        if kind == "Subset":
            position = self.subscript(self.attribute(dataset, "indices"), key)
            return self.subscript(self.attribute(dataset, "dataset"), position)
        if kind == "TensorDataset":
            tensors = self.unrolled(self.attribute(dataset, "tensors"), always=True) or []
            return Group(tuple(self.subscript(tensor, key) for tensor in tensors))
        self.container([key, self.attribute(dataset, "cumulative_sizes")])
        parts = self.unrolled(self.attribute(dataset, "datasets"), always=True) or []
        return self.joined([self.subscript(part, ATOM) for part in parts])

    def row(self, owner: Outside, key: Value) -> Made:
        source = self.reads.read(owner, "by_row")
        if isinstance(key, Group):
            self.container(key.items[1:])
        if source.family != "array":
            return BORROWED
        return Made(Ownership.BORROWED, "array", row_of="" if isinstance(key, Group) else owner.path)

    def _known_item(self, owner: Outside, key: Value) -> Outside | None:
        """One setting out of several, or one extent of a shape."""
        is_shape = (owner.trail or ())[-1:] == ("shape",) and isinstance(owner.value, tuple)
        if not (is_shape or type(owner.value) in (dict, list, tuple)) or not isinstance(key, Outside):
            return None
        try:
            item = owner.value[key.value] if type(key.value) in (int, str) else None
        except (LookupError, TypeError):
            return None
        if item is None or owner.trail is None:
            return None
        if not is_shape:
            self.reads.require(f"type({owner.path}) is {type(owner.value).__name__}", owner.path)
        self.data(key)
        trail = (*owner.trail, repr(key.value)) if key.trail is None else (*owner.trail, "?")
        return self.reached(item, f"{owner.path}[{key.path}]", trail)

    def unrolled(self, iterable: Value, always: bool = False) -> list[Value] | None:
        """The items of a short sequence that is no plain data, such as a list of transforms."""
        if isinstance(iterable, Group):
            return list(iterable.items) if iterable.keys is None else None
        if not (isinstance(iterable, Outside) and type(items := iterable.value) in (list, tuple)):
            return None
        if not always and (len(items) > _MOST_UNROLLED or not why_not_plain(items)):
            return None
        path = iterable.path
        self.reads.require(f"type({path}) is {type(items).__name__} and len({path}) == {len(items)}", path)
        return [
            self.reached(item, f"{path}[{at}]", (*(iterable.trail or ()), str(at))) for at, item in enumerate(items)
        ]


def constant(value: object) -> Outside:
    return Outside(value, "..." if value is ... else f"float('{value}')" if value == float("inf") else repr(value))


def _same(first: Value, second: Value) -> bool:
    if isinstance(first, Outside) and isinstance(second, Outside):
        return first.path == second.path
    if isinstance(first, Group) and isinstance(second, Group):
        return first.keys == second.keys and same_values(first.items, second.items)
    return first == second


def same_values(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return len(first) == len(second) and all(map(_same, first, second))


def _is_library(value: object) -> bool:
    return isinstance(value, ModuleType) and not is_users(value)


def _library_dataset(value: object) -> str:
    """The name of the dataset of PyTorch's whose `__getitem__` it has, if any."""
    data, method = sys.modules.get("torch.utils.data"), getattr(type(value), "__getitem__", None)
    kinds = ("TensorDataset", "Subset", "ConcatDataset") if data else ()
    return next((kind for kind in kinds if method is getattr(data, kind).__getitem__), "")
