"""Writes the functions that the user did not: constructors, and what dataclasses and their like generate."""

import ast
import dataclasses
import enum
from collections.abc import Iterable
from typing import Any

from speedwell.compiler.heap.draft import Draft, Unsupported
from speedwell.compiler.heap.members import definer_of, enrol, is_users_class, member_of_class, path_of_class
from speedwell.runtime.guards.stamps import definition_of
from speedwell.runtime.heap.links import is_closure, is_simple_default

_ORDER = {"__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">=", "__eq__": "=="}
_FROM_ONE_ORDER = {
    **dict.fromkeys(["_ge_from_lt", "_gt_from_le", "_le_from_gt", "_lt_from_ge"], "not found"),
    **dict.fromkeys(["_gt_from_lt", "_lt_from_gt"], "not found and self != other"),
    **dict.fromkeys(["_le_from_lt", "_ge_from_gt"], "found or self == other"),
    **dict.fromkeys(["_ge_from_le", "_le_from_ge"], "not found or self == other"),
    **dict.fromkeys(["_lt_from_le", "_gt_from_ge"], "found and self != other"),
}
"""By the name of the function that `functools.total_ordering` puts in."""
_IN_CONSTRUCTORS = ("new_instance", "fields_in", "set_field", "is_absent", "as_it_is", "outside", "ABSENT", "_made")


def from_text(draft: Draft, key: object, title: str, parameters: str, *lines: str) -> str:
    """The name of a function that is in the kernel's language already."""

    def write(name: str) -> Any:
        function = ast.parse("\n    ".join([f"@kernel\ndef {name}({parameters}):", *lines])).body[0]
        draft.uses.update(node.id for node in ast.walk(function) if isinstance(node, ast.Name))
        draft.attributes.update(
            node.attr
            for node in ast.walk(function)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "outside"
        )
        return function

    return draft.function(key, title, write)


def refusing(draft: Draft, cls: type, name: str) -> str:
    reason = f"`{cls.__name__}.{name}` is not supported".encode("ascii", "replace").decode()
    return from_text(draft, (cls, name), f"{cls.__name__}.{name}", "*arguments", f"raise Fallback({reason!r})")


def outside_text(draft: Draft, path: str) -> str:
    return ast.unparse(draft.variable(path))


def declared_fields(cls: type) -> list[str]:
    """They are its first fields, in this order."""
    if issubclass(cls, tuple):
        return list(getattr(cls, "_fields", ()))
    return [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []


def is_generated(member: Any) -> bool:
    function = getattr(member, "__wrapped__", member)
    return getattr(getattr(function, "__code__", None), "co_filename", "") == "<string>"


def constructor(draft: Draft, cls: type) -> str:
    tag = enrol(draft, cls)
    if issubclass(cls, enum.Enum):
        members = _tuple_text(outside_text(draft, f"{draft.classes[cls]}.{member.name}") for member in cls)
        found = f"first_of(member for member in {members} if member._value_ == value)"
        return from_text(draft, cls, cls.__name__, "value, /", f"return unless_absent({found})")
    if getattr(cls, "__abstractmethods__", None) or not (cls.__new__ is object.__new__ or is_generated(cls.__new__)):
        raise Unsupported(f"the class `{cls.__name__}` is abstract, or defines `__new__`")
    initialiser = member_of_class(cls, "__init__")
    made = f"new_instance({tag}, fields_in({tag}))"
    if issubclass(cls, tuple):
        if initialiser is not object.__init__:
            raise Unsupported(f"the named tuple `{cls.__name__}` defines `__init__`")
        return _filling(draft, cls, made, _tuple_fields(draft, cls))
    if is_generated(initialiser):
        return _filling(draft, cls, made, _dataclass_fields(draft, cls))
    if not is_users_class(definer_of(cls, "__init__")):
        return from_text(draft, cls, cls.__name__, "", f"return {made}")
    source = definition_of(initialiser.__code__) if hasattr(initialiser, "__code__") else None
    if source is None or not source.args.args or source.args.posonlyargs or is_closure(initialiser):
        raise Unsupported(f"`{cls.__name__}.__init__` is no plain method")
    return _initialising(draft, cls, made, source.args, initialiser)


def _initialising(draft: Draft, cls: type, made: str, old: ast.arguments, initialiser: Any) -> str:
    """It has the parameters of `__init__`, and passes them on."""
    values = dict(
        zip([each.arg for each in reversed(old.args)], reversed(initialiser.__defaults__ or ()), strict=False)
    )
    values |= initialiser.__kwdefaults__ or {}

    def spelled(name: str) -> str:
        if name not in values:
            return name
        is_written_in = is_simple_default(values[name]) and values[name] == values[name]
        return f"{name}={ast.unparse(ast.Constant(values[name])) if is_written_in else 'ABSENT'}"

    own, *plain = (each.arg for each in old.args)
    rest, named = [f"*{old.vararg.arg}"] if old.vararg else [], [each.arg for each in old.kwonlyargs]
    if rest and (named or values):
        raise Unsupported(f"`{cls.__name__}.__init__` has both `*` and defaults")
    parameters = [*map(spelled, plain), *(rest or ["*"] * bool(named)), *map(spelled, named)]
    passed = [*(f"as_it_is({name})" if name in values else name for name in plain), *rest]
    passed += [f"{name}=as_it_is({name})" for name in named]
    lines = [f"{own} = {made}", f"if {own}.__init__({', '.join(passed)}) is not None:"]
    lines += ['    raise Fallback("`__init__` returns a value")', f"return {own}"]
    return from_text(draft, cls, cls.__name__, ", ".join(parameters), *lines)


def _tuple_fields(draft: Draft, cls: Any) -> list[tuple[str, str, str]]:
    """For each: its name, how it is a parameter, and its default."""
    count, path = len(cls._fields) - len(cls.__new__.__defaults__ or ()), f"{draft.classes[cls]}.__new__.__defaults__"
    return [
        (name, "plain", outside_text(draft, f"{path}.{at - count}") if at >= count else "")
        for at, name in enumerate(cls._fields)
    ]


def _dataclass_fields(draft: Draft, cls: Any) -> list[tuple[str, str, str]]:
    definer: Any = definer_of(cls, "__init__")
    if any(each._field_type.name == "_FIELD_INITVAR" for each in definer.__dataclass_fields__.values()):
        raise Unsupported(f"the class `{cls.__name__}` has an `InitVar`")
    found = []
    for each in dataclasses.fields(definer):
        path = f"{path_of_class(draft, definer)}.__dataclass_fields__.{each.name}"
        if each.default_factory is not dataclasses.MISSING:
            default = f"{outside_text(draft, f'{path}.default_factory')}()"
        else:
            is_stored = each.default is not dataclasses.MISSING and (each.init or "__slots__" in vars(definer))
            default = outside_text(draft, f"{path}.default") if is_stored else ""
        found.append((each.name, "none" if not each.init else "keyword" if each.kw_only is True else "plain", default))
    return found


def _filling(draft: Draft, cls: type, made: str, fields: list[tuple[str, str, str]]) -> str:
    places = declared_fields(cls)
    for name, *_ in fields:
        member = type(member_of_class(cls, name))
        is_managed = hasattr(member, "__set__") and member.__name__ not in ("member_descriptor", "_tuplegetter")
        if name not in places or name in _IN_CONSTRUCTORS or is_managed:
            raise Unsupported(f"a field of `{cls.__name__}` has a name that a kernel cannot use, or is a property")
    draft.attributes.update(places)
    plain, named = (
        [name + "=ABSENT" * bool(default) for name, how, default in fields if how == kind]
        for kind in ("plain", "keyword")
    )
    lines = [f"_made = {made}"]
    for name, how, default in fields:
        value = (
            default if how == "none" else f"{default} if is_absent(as_it_is({name})) else {name}" if default else name
        )
        lines += [f"set_field(_made, {places.index(name)}, {value})"] * bool(value)
    lines += ["_made.__post_init__()"] * hasattr(definer_of(cls, "__init__"), "__post_init__")
    return from_text(
        draft, cls, cls.__name__, ", ".join([*plain, *["*"] * bool(named), *named]), *lines, "return _made"
    )


def _tuple_text(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def compared_fields(definer: Any, owner: str) -> str:
    return _tuple_text(f"{owner}.{each.name}" for each in dataclasses.fields(definer) if each.compare)


def replacing(draft: Draft, cls: Any, name: str) -> str:
    """For `_replace` and `dataclasses.replace`."""
    is_tuple = issubclass(cls, tuple)
    names = list(cls._fields) if is_tuple else [each.name for each in dataclasses.fields(cls) if each.init]
    if (made := constructor(draft, cls)) in names or "_self" in names or set(names) & set(_IN_CONSTRUCTORS):
        raise Unsupported("a field has a name that a kernel cannot use")
    given = (f"{each}=_self.{each} if is_absent(as_it_is({each})) else {each}" for each in names)
    parameters = ", ".join(["_self", "/", *["*"] * bool(names), *(f"{each}=ABSENT" for each in names)])
    return from_text(draft, (cls, name), f"{cls.__name__}.replace", parameters, f"return {made}({', '.join(given)})")


def generated_method(draft: Draft, cls: type, name: str) -> str | None:
    """For one that a library has put in the class."""
    definer: Any = definer_of(cls, name)
    member, key, title = vars(definer)[name], (cls, name), f"{cls.__name__}.{name}"
    if getattr(member, "__module__", "") == "functools" and (rule := _FROM_ONE_ORDER.get(member.__code__.co_name)):
        lines = [
            f"found = self.__{member.__code__.co_name[-2:]}__(other)",
            f"return found if found is NotImplemented else {rule}",
        ]
        return from_text(draft, key, title, "self, other", *lines)
    if definer is enum.Enum:
        texts = {"__hash__": "value_hash(self._name_)", "__str__": f"{cls.__name__ + '.'!r} + self._name_"}
        texts["__repr__"] = f"{'<' + cls.__name__ + '.'!r} + self._name_ + ': ' + builtin_repr(self._value_) + '>'"
        return from_text(draft, key, title, "self", f"return {texts[name]}") if name in texts else None
    if name == "__repr__" and (
        is_generated(member) or getattr(member, "__globals__", {}).get("__name__") == "collections"
    ):
        is_tuple = issubclass(cls, tuple)
        shown = declared_fields(cls) if is_tuple else [each.name for each in dataclasses.fields(definer) if each.repr]
        parts = _tuple_text(f"{each + '='!r} + builtin_repr(self.{each})" for each in shown)
        text = f"{(cls.__name__ if is_tuple else cls.__qualname__) + '('!r} + text_join(', ', {parts}) + ')'"
        return from_text(draft, key, title, "self", f"return {text}")
    if name == "_replace" and getattr(member, "__globals__", {}).get("__name__") == "collections":
        return replacing(draft, cls, name)
    if not is_generated(member) or not dataclasses.is_dataclass(definer):
        return None
    if name in _ORDER:
        test = f"{compared_fields(definer, 'self')} {_ORDER[name]} {compared_fields(definer, 'other')}"
        return from_text(
            draft, key, title, "self, other", f"return {test} if tag_of(self) == tag_of(other) else NotImplemented"
        )
    if name == "__hash__":
        hashed = (each for each in dataclasses.fields(definer) if (each.compare if each.hash is None else each.hash))
        return from_text(
            draft, key, title, "self", f"return value_hash({_tuple_text(f'self.{each.name}' for each in hashed)})"
        )
    return None
