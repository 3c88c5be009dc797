"""Fills the kernel's tables of attributes: for each name, what it is in each class."""

import ast
import copy
import dataclasses
import enum
import functools
import types
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from speedwell.compiler.heap.draft import Draft, Unsupported
from speedwell.compiler.heap.functions import definition, plain_parameters, users_function
from speedwell.compiler.heap.generated import (
    compared_fields,
    declared_fields,
    from_text,
    generated_method,
    is_generated,
    outside_text,
    refusing,
    replacing,
)
from speedwell.compiler.heap.members import (
    NAMESPACES,
    OF_CLASS,
    REPLACING,
    attributes_stored_by,
    definer_of,
    is_frozen,
    is_users_class,
    is_users_function,
    member_of_class,
    path_of_class,
)
from speedwell.runtime.guards.stamps import definition_of
from speedwell.runtime.heap.links import is_closure
from speedwell.runtime.heap.python_layouts import is_memo, slot_names
from speedwell.runtime.native.operations import ARITHMETIC, COMPARISONS

_SHOWING = ("__repr__", "__str__", "__format__")
_CALLED_BY_PYTHON = (
    *(f"__{side}{name}__" for name in ARITHMETIC.values() for side in ("", "r", "i")),
    *(f"__{name}__" for name, _ in COMPARISONS.values()),
    "__neg__", "__pos__", "__abs__", "__invert__", "__index__", "__int__", "__float__", "__bool__", "__hash__",
    "__len__", "__contains__", "__getitem__", "__setitem__", "__delitem__", "__iter__", "__next__", "__reversed__",
    "__call__",
)  # fmt: skip
_COPYING_HOOKS = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__")

Table = dict[str, dict[type, str]]


def _is_hook(cls: type, name: str) -> bool:
    """What a named tuple or a dataclass generates copies the fields as they are."""
    member = getattr(cls, name, None)
    is_usual = is_generated(member) or getattr(member, "__module__", "") == "dataclasses"
    return is_users_class(definer_of(cls, name)) and not is_usual


@dataclass
class Tables:
    draft: Draft
    seen: dict[type, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """The attributes of the objects that were captured."""
    methods: Table = field(default_factory=lambda: defaultdict(dict))
    getters: Table = field(default_factory=lambda: defaultdict(dict))
    setters: Table = field(default_factory=lambda: defaultdict(dict))
    done: set[tuple[type, str]] = field(default_factory=set)

    @property
    def copies(self) -> bool:
        return not self.draft.uses.isdisjoint({"copy_copy", "copy_deepcopy"})

    def catch_up(self) -> None:
        draft = self.draft
        shows = not draft.uses.isdisjoint({"builtin_print", "builtin_str", "builtin_repr", "builtin_format"})
        for cls in list(draft.classes):
            if self.copies and not issubclass(cls, enum.Enum):
                draft.attributes.update(self.seen[cls], attributes_stored_by(cls), slot_names(cls))
            for name in (*sorted(draft.attributes), *_CALLED_BY_PYTHON, *_SHOWING * shows):
                if (cls, name) not in self.done:
                    self.done.add((cls, name))
                    try:
                        self.add(cls, name)
                    except Unsupported:
                        self.refuse(cls, name)

    def refuse(self, cls: type, name: str) -> None:
        table = self.methods if callable(member_of_class(cls, name)) or name.startswith("__") else self.getters
        table[name][cls] = refusing(self.draft, cls, name)
        self.setters[name][cls] = table[name][cls]

    def add(self, cls: type, name: str) -> None:
        draft, definer, member = self.draft, definer_of(cls, name), member_of_class(cls, name)
        key, title = (cls, name), f"{cls.__name__}.{name}"
        is_field = type(member).__name__ in ("member_descriptor", "_tuplegetter")
        if name.startswith(OF_CLASS):
            self.add_of_class(cls, name)
        elif name == REPLACING:
            if dataclasses.is_dataclass(cls):
                self.methods[name][cls] = replacing(draft, cls, name)
        elif name == "__ne__" and definer is object and definer_of(cls, "__eq__") is not object:
            lines = ["found = self.__eq__(other)", "return found if found is NotImplemented else not found"]
            self.methods[name][cls] = from_text(draft, key, title, "self, other", *lines)
        elif issubclass(cls, enum.Enum) and name in ("name", "value") and definer is enum.Enum:
            self.getters[name][cls] = from_text(draft, key, title, "self", f"return self._{name}_")
        elif definer is tuple and name in ("index", "count"):
            self.methods[name][cls] = f"sequence_{name}"
        elif definer in (None, object, tuple) or (name == "__hash__" and member in (None, object.__hash__)) or is_field:
            pass
        elif (
            not is_users_class(definer)
            or (type(member) is types.FunctionType and not is_users_function(member))
            or is_generated(member)
        ):
            if name != "__format__" or definer is not enum.Enum:
                self.methods[name][cls] = generated_method(draft, cls, name) or refusing(draft, cls, name)
        else:
            assert definer
            self.add_users(cls, name, member, f"{path_of_class(draft, definer)}.{name}")
        if name in ("__next__", "__getitem__") and is_users_class(definer):
            draft.learned.add(("caught", StopIteration if name == "__next__" else IndexError))
        if name == "__lt__" and (sort_key := self.sort_key(cls)):
            self.methods["__sort_key__"][cls] = sort_key

    def add_of_class(self, cls: type, key: str) -> None:
        """For `type(self).name`."""
        draft, name = self.draft, key.removeprefix(OF_CLASS)
        definer, member, title = definer_of(cls, name), member_of_class(cls, name), f"{cls.__name__}.{name}"
        if not definer or not is_users_class(definer) or isinstance(cls, enum.EnumType):
            return
        path = f"{path_of_class(draft, definer)}.{name}"
        if type(member) in (staticmethod, classmethod):
            self.add_users(cls, key, member, path)
        elif not hasattr(type(member), "__get__"):
            self.add_users(cls, key, member, path)
            if definer is cls:
                draft.learned.update([("assigned", path)] * is_users_class(member))
                line = f"{outside_text(draft, path)} = value"
                self.setters[key][cls] = from_text(draft, (cls, key, "set"), f"set_{title}", "self, value", line)

    def add_users(self, cls: type, name: str, member: Any, path: str) -> None:
        draft, key, title = self.draft, (cls, name), f"{cls.__name__}.{name}"
        function = member.__func__ if type(member) in (staticmethod, classmethod) else member
        if type(member) is property and is_memo(member.fget) and not member.fset:
            call = f"return {outside_text(draft, f'{path}.fget')}(self)"
            self.getters[name][cls] = from_text(draft, key, title, "self", call)
            self.setters[name][cls] = refusing(draft, cls, name)
        elif type(member) is property:
            self.getters[name][cls] = self.plain(member.fget, f"{path}.fget")
            self.setters[name][cls] = (
                self.plain(member.fset, f"{path}.fset") if member.fset else refusing(draft, cls, name)
            )
        elif type(member) is functools.cached_property and member.attrname == name:
            draft.stored.add(name)
            lines = [f"self.{name} = value = {self.plain(member.func, f'{path}.func')}(self)", "return value"]
            self.getters[name][cls] = from_text(draft, key, f"{title}.cached", "self", *lines)
        elif type(member) is classmethod and is_users_function(function) and not is_closure(function):
            self.methods[name][cls] = users_function(draft, function, f"{path}.__func__", cls, ignores_first=True)
        elif is_users_function(function) and not is_closure(function):
            self.methods[name][cls] = users_function(draft, function, path, ignores_first=function is not member)
        elif type(member) is types.FunctionType or is_memo(member):
            call = f"return {outside_text(draft, path)}(self, *arguments)"
            self.methods[name][cls] = from_text(draft, key, title, "self, /, *arguments", call)
        elif is_memo(function) and not name.startswith("__"):
            first = f"{outside_text(draft, path_of_class(draft, cls))}, " * (type(member) is classmethod)
            callee = outside_text(draft, path + ".__func__" * bool(first))
            self.methods[name][cls] = from_text(
                draft, key, title, "self, /, *arguments", f"return {callee}({first}*arguments)"
            )
        elif hasattr(type(member), "__get__") or name.startswith("__"):
            raise Unsupported("it is a descriptor")
        else:
            self.getters[name][cls] = from_text(
                draft, path, title, "self", f"return class_datum({outside_text(draft, path)})"
            )

    def plain(self, function: Any, path: str) -> str:
        if not is_users_function(function) or is_closure(function):
            raise Unsupported("it is no plain function")
        return users_function(self.draft, function, path)

    def sort_key(self, cls: type) -> str | None:
        """If its `<` only compares the same thing of both objects, the order is as consistent as that thing's."""
        member = member_of_class(cls, "__lt__")
        if is_generated(member):
            fields = compared_fields(definer_of(cls, "__lt__"), "self")
            is_plain = not any(is_users_function(member_of_class(cls, name)) for name in ("__eq__",))
            return (
                from_text(self.draft, (cls, "key"), f"{cls.__name__}.sort_key", "self", f"return {fields}")
                if is_plain
                else None
            )
        source = definition_of(member.__code__) if is_users_function(member) and not is_closure(member) else None
        match source:
            case ast.FunctionDef(
                _, ast.arguments([], [one, other]), [*before, ast.Return(ast.Compare(left, [ast.Lt()], [right]))]
            ) if len(before) == (ast.get_docstring(source) is not None):
                mirrored = copy.deepcopy(left)
                for node in ast.walk(mirrored):
                    if isinstance(node, ast.Call | ast.NamedExpr) or getattr(node, "id", "") == other.arg:
                        return None
                    if isinstance(node, ast.Name) and node.id == one.arg:
                        node.id = other.arg
                if ast.dump(mirrored) == ast.dump(right):
                    key = definition(
                        f"{cls.__name__}_sort_key",
                        plain_parameters(one.arg),
                        [ast.copy_location(ast.Return(left), left)],
                    )
                    return users_function(self.draft, member, "", node=ast.copy_location(key, source))
        return None

    def fields_of(self, cls: type) -> list[str]:
        if issubclass(cls, tuple):
            return declared_fields(cls)
        own = [*declared_fields(cls), *self.seen[cls], *attributes_stored_by(cls)]
        own += [
            name
            for name in sorted(self.draft.attributes)
            if type(member_of_class(cls, name)) is types.MemberDescriptorType
        ]
        own += sorted(name for name in self.draft.stored if not name.startswith(OF_CLASS))

        def is_field(name: str) -> bool:
            member = type(member_of_class(cls, name))
            return member is types.MemberDescriptorType or (bool(cls.__dictoffset__) and not hasattr(member, "__set__"))

        others = {
            name
            for other in self.draft.classes
            for name in (*self.seen[other], *attributes_stored_by(other), *declared_fields(other))
        }
        its_own = {*self.seen[cls], *attributes_stored_by(cls), *declared_fields(cls)}
        wanted = [name for name in own if name in self.draft.attributes and is_field(name)]
        wanted = [name for name in wanted if name in its_own or name not in others or hasattr(cls, name)]
        return list(dict.fromkeys([*declared_fields(cls), *wanted]))

    def groups(self) -> dict[str, list[type]]:
        classes = self.draft.classes
        return {
            "named_tuples": [cls for cls in classes if issubclass(cls, tuple)],
            "unhashable": [cls for cls in classes if cls.__hash__ is None],
            "own_equality": [
                cls
                for cls in classes
                if any(is_users_function(member_of_class(cls, name)) for name in ("__hash__", "__eq__"))
            ],
            "ordered_by_fields": [
                cls
                for cls in classes
                if definer_of(cls, "__lt__") is definer_of(cls, "__eq__")
                and all(is_generated(member_of_class(cls, name)) for name in ("__lt__", "__eq__"))
            ],
            "frozen": list(filter(is_frozen, classes)),
            "enumerations": [cls for cls in classes if issubclass(cls, enum.Enum)],
            "uncopyable": [
                cls
                for cls in classes
                if self.copies and (cls in NAMESPACES or any(_is_hook(cls, name) for name in _COPYING_HOOKS))
            ],
        }

    def check_inheritance(self) -> None:
        for cls in self.draft.classes:
            for owner, name in self.draft.supers:
                if owner in cls.__mro__ and definer_of(cls, name, owner) is not definer_of(owner, name, owner):
                    raise Unsupported(f"`super().{name}` in `{owner.__name__}` depends on the object's class")
            for base in self.draft.classes:
                reflected = (f"__r{name}__" for name in ARITHMETIC.values())
                if issubclass(cls, base) and any(
                    definer_of(cls, name) is not definer_of(base, name) for name in reflected
                ):
                    raise Unsupported(f"`{cls.__name__}` has its own reflected operators, which come before its base's")
