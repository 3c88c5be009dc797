"""Attributes and methods of a `Value`: a branch for each tag that has the name, from the kernel's tables."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .assembler import machine_int
from .calls import Caller
from .language import ABSENT, FIRST_CLASS, NONE, Slots, Value
from .layouts import Operand

Arm = Callable[[Operand], Operand]


class Dispatcher(Caller):
    def by_tag(self, owner: Operand, arms: Mapping[int, Arm], otherwise: Arm) -> Operand:
        result, after = self.variable(Value, is_lasting=False), self.label()
        for tag, arm in arms.items():
            if owner.tags is None or tag in owner.tags:
                with self.when(self.has_tag(owner, [tag])):
                    self.write(result, self.boxed(arm(self.tag(tag, owner.words[1]))))
                    self.jump(after)
        if owner.tags is None or not set(owner.tags) <= set(arms):
            self.write(result, self.boxed(otherwise(owner)))
            self.jump(after)
        self.here = after
        return self.read(result)

    def places_of(self, name: str) -> dict[int, Operand]:
        """By tag: which field this is."""
        found = self.unit.spec.fields.items()
        return {tag: machine_int(fields.index(name)) for tag, fields in found if name in fields}

    def get_attribute(self, owner: Operand, name: str, may_lack: bool = False) -> Operand:
        """An object's own field comes before what its class has. No class has both a field and a property."""
        spec, places = self.unit.spec, self.places_of(name)
        getters, methods = spec.getters.get(name, {}), spec.methods.get(name, {})

        def from_class(tag: int, owner: Operand) -> Operand:
            if tag in getters:
                return self.boxed(self.call(getters[tag], [owner]))
            if tag in methods:
                return self.ask("new_function", self.adapter(methods[tag], True), owner, self.constant(name))
            return lacking(owner)

        def lacking(owner: Operand) -> Operand:
            with self.coldly():
                return self.ask("other_attribute", owner, self.constant(name), self.constant(may_lack))

        def arm(owner: Operand) -> Operand:
            assert owner.tags
            if (tag := owner.tags[0]) not in places:
                return from_class(tag, owner)
            with self.coldly(False):
                found = self.kept(self.ask("field_of", owner, places[tag]))
            is_shadowing = tag in getters or tag in methods
            with self.when(self.has_tag(self.read(found), [ABSENT.tag]), is_rare=not is_shadowing):
                if is_shadowing or may_lack:
                    self.write(found, from_class(tag, owner))
                else:
                    self.fail(f"an object has no `{name}` yet")
            return self.read(found)

        arms: dict[int, Arm] = dict.fromkeys([*places, *getters, *methods], arm)
        if may_lack and not hasattr(None, name):
            arms[NONE] = lambda _: self.constant(ABSENT)
        return self.by_tag(owner, arms, lacking)

    def set_attribute(self, owner: Operand, name: str, value: Operand) -> None:
        spec = self.unit.spec

        def refuse(owner: Operand) -> Operand:
            self.fail(f"`{name}` cannot be assigned in a kernel on {{}}", owner)
            return owner

        places = {tag: at for tag, at in self.places_of(name).items() if tag not in spec.frozen}
        setters = spec.setters.get(name, {})

        def arm(owner: Operand) -> Operand:
            assert owner.tags
            if (tag := owner.tags[0]) in setters:
                return self.call(setters[tag], [owner, value])
            return self.ask("set_field", owner, places[tag], value)

        self.by_tag(owner, dict.fromkeys([*places, *setters], arm), refuse)

    def holders_of(self, name: str) -> list[int]:
        return [*self.places_of(name), *self.unit.spec.getters.get(name, ())]

    def held_function(self, owner: Operand, name: str) -> Operand:
        """A variable for what `call_method` calls if the attribute is data. That is read before the arguments are."""
        held = self.variable(Value, is_lasting=False)
        if tags := self.holders_of(name):
            with self.when(self.has_tag(owner, tags)):
                self.write(held, self.get_attribute(owner, name))
        return held

    def call_method(
        self, owner: Operand, name: str, given: list[Operand], named: dict[str, Operand], held: Operand | None = None
    ) -> Operand:
        methods = self.unit.spec.methods.get(name, {})

        def arm(owner: Operand) -> Operand:
            assert owner.tags
            method = methods[owner.tags[0]]
            is_native = owner.tags[0] >= FIRST_CLASS or takes_arguments(method, [owner, *given], named)
            return self.call(method, [owner, *given], named) if is_native else other(owner)

        def other(owner: Operand) -> Operand:
            if self.role != "kernel":
                self.fail(f"`{name}` is not supported with {{}}", owner)
                return owner
            with self.coldly():
                return self.ask("other_method", owner, self.constant(name), self.tuple_of(given), self.pairs(named))

        arms: dict[int, Arm] = dict.fromkeys(methods, arm)
        if held:
            arms |= dict.fromkeys(self.holders_of(name), lambda _: self.call_value(self.read(held), given, named))
        return self.by_tag(owner, arms, other)

    def pairs(self, named: Mapping[str, Operand]) -> Operand:
        return self.tuple_of([self.tuple_of([self.constant(name), value]) for name, value in named.items()])

    def call_value(self, callee: Operand, given: Sequence[Operand], named: Mapping[str, Operand]) -> Operand:
        if named:
            self.fail("keywords are not supported in a call of a function that a variable holds")
        self.goes_deeper = True
        row = self.fill(self.room(f"[{2 * len(given)} x i64]"), given)
        return self.ask("call_row", callee, row, machine_int(len(given)))

    def adapter(self, function: Any, is_bound: bool) -> Operand:
        """See `code_of`."""

        def write(symbol: str) -> None:
            type(self)(self.unit, "adapter").write_adapter(symbol, function, is_bound)

        return machine_int(f"ptrtoint (ptr {self.unit.symbol((function, is_bound), function.__name__, write)} to i64)")

    def write_adapter(self, symbol: str, function: Any, is_bound: bool) -> None:
        first, row, count = parameters = self.parameters([Value, Slots, int])
        listed = list(inspect.signature(function).parameters.values())
        plain = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in listed)
        least = sum(each.default is each.empty for each in listed[:plain])
        if all(each.default is not each.empty for each in listed if each.kind is each.KEYWORD_ONLY):
            takes_more = any(each.kind is each.VAR_POSITIONAL for each in listed)
            most = 2**31 if takes_more else plain - is_bound
            beyond_least = self.get(f"sub i64 {count.words[0]}, {least - is_bound}")
            with self.when(self.get(f"icmp ule i64 {beyond_least}, {most - least + is_bound}")):
                arguments = [first] * is_bound
                for at, each in enumerate(listed[is_bound:]):
                    if each.kind is each.VAR_POSITIONAL:
                        arguments.append(self.ask("rest_of_row", row, machine_int(at), count))
                        continue
                    argument = self.kept(
                        self.boxed(self.constant(None if each.default is each.empty else each.default))
                    )
                    if each.kind is not each.KEYWORD_ONLY:
                        with self.when(self.get(f"icmp slt i64 {at}, {count.words[0]}")):
                            self.write(argument, self.load(Value, self.offset(row.words[0], at, 16)))
                    arguments.append(self.read(argument)._replace(tags=None))
                self.give_back(self.boxed(self.call_with(function, arguments)))
        self.fail("a function is called with arguments that it does not take in a kernel")
        self.finish(symbol, parameters, Value)


def takes_arguments(function: Any, given: Sequence[object], named: Mapping[str, object]) -> bool:
    try:
        inspect.signature(function).bind(*given, **named)
    except TypeError:
        return False
    return True
