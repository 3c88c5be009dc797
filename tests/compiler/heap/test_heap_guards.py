"""A heap kernel is compiled once. Whatever changes between two calls, it does what Python does or gives up."""

import math
import sys
import types
from collections import UserList
from unittest import mock

import pytest
from harness import Arrival, load, region_of
from heaps import HEADER, compiled

from speedwell.compiler.heap.propose import gather

SOURCE = """
RATE = 2

class Base:
    bonus, best = 1, None
    def score(self):
        return self.size * RATE + self.bonus
    @staticmethod
    def fixed():
        return 3
    @property
    def twice(self):
        return 2 * self.size

class Item(Base):
    def __init__(self, size=1):
        self.size = size

class Slotted:
    __slots__ = ("used", "spare")

def scaled(number, by=2, *, plus=1):
    return number * by + plus

def total(items, slotted):
    Base.best = max(items, key=lambda item: item.score())
    found = sum(scaled(item.score()) + item.fixed() + item.twice for item in [*items, Item()] if item)
    return math.sqrt(abs(found)), copy.copy(slotted), items[0] == items[1]
"""


@pytest.fixture(scope="module")
def program():
    module = load(SOURCE, HEADER)
    return module, compiled(module.total, arguments(module), bets=False)


def arguments(module):
    return [module.Item(2), module.Item(5)], module.Slotted()


def patched(path, value):
    def change(module, args):
        *steps, name = path.split(".")
        owner = module
        for step in steps:
            owner = getattr(owner, step)
        return mock.patch.object(owner, name, value, create=True)

    return change


class Replaced:
    """For what `mock` cannot put back."""

    def __init__(self, owner, name, value):
        self.owner, self.name, self.value, self.old = owner, name, value, getattr(owner, name)

    def __enter__(self):
        setattr(self.owner, self.name, self.value)

    def __exit__(self, *_):
        setattr(self.owner, self.name, self.old)


FOLLOWED = {
    "a global": patched("RATE", 0.5),
    "a class's data": patched("Base.bonus", 2**70),
    "a class's data that was None": patched("Base.best", "something"),
    "a method that it never names": patched("Item.unused", len),
    "a field's type": lambda module, args: Replaced(args[0][0], "size", 1.5),
    "a field that it never names": lambda module, args: mock.patch.object(args[0][0], "colour", "red", create=True),
    "a slot that was empty": lambda module, args: mock.patch.object(args[1], "spare", [1], create=True),
}
NOTICED = {
    "a function": patched("scaled", lambda number: 0),
    "a built-in": patched("abs", lambda number: 4),
    "a library's function": lambda module, args: mock.patch.object(math, "sqrt", math.cbrt),
    "a module": patched("math", types.SimpleNamespace(sqrt=abs)),
    "a method": patched("Base.score", lambda self: 1),
    "an override": patched("Item.score", lambda self: 1),
    "data in a subclass": patched("Item.bonus", 9),
    "a new operator": patched("Base.__eq__", lambda self, other: True),
    "a new truth": patched("Item.__len__", lambda self: 0),
    "a hook": patched(
        "Item.__getattribute__", lambda self, name: 1 if name == "size" else object.__getattribute__(self, name)
    ),
    "a field that becomes a property": patched("Item.size", property(lambda self: 4, lambda self, size: None)),
    "a default": lambda module, args: Replaced(module.scaled, "__defaults__", (5,)),
    "a constructor's default": lambda module, args: Replaced(module.Item.__init__, "__defaults__", (5,)),
    "a keyword's default": lambda module, args: mock.patch.dict(module.scaled.__kwdefaults__, plus=9),
    "a method's code": lambda module, args: Replaced(module.Base.score, "__code__", (lambda self: 7).__code__),
    "a static method's code": lambda module, args: Replaced(module.Base.fixed, "__code__", (lambda: 7).__code__),
    "a property's code": lambda module, args: Replaced(module.Base.twice.fget, "__code__", (lambda self: 7).__code__),
    "an object's own method": lambda module, args: mock.patch.object(args[0][0], "score", lambda: 50),
    "an object's own data": lambda module, args: mock.patch.object(args[0][0], "bonus", 50),
    "an object's class": lambda module, args: Replaced(args[0][0], "__class__", type("Other", (module.Item,), {})),
}


@pytest.mark.parametrize("name", [*FOLLOWED, *NOTICED])
def test_a_change_between_calls(program, name):
    module, kernel = program
    kernel.check(*(args := arguments(module)))
    with (FOLLOWED | NOTICED)[name](module, args):
        assert (kernel.outcome(*args) == "same") == (name in FOLLOWED)
    kernel.check(*args)


def test_a_container_that_is_not_pythons_own(program):
    module, kernel = program
    items, slotted = arguments(module)
    for kind in (UserList, type("Longer", (list,), {})):
        assert "not supported" in kernel.outcome(kind(items), slotted)


def test_it_leaks_no_references(program):
    module, kernel = program
    items, slotted = arguments(module)
    things = [items, *items, slotted, module.Item, module.Slotted]
    counts = []
    for _ in range(3):
        kernel.kernel(vars(module), items, slotted)
        with pytest.raises(Exception, match="Python raises an error"):
            kernel.kernel(vars(module), [*items, None], slotted)
        counts.append(list(map(sys.getrefcount, things)))
    assert counts[1] == counts[2]


def test_an_installed_library_is_not_taken_in():
    module = load("import tqdm\n\ndef show(n):\n    tqdm.tqdm.format_sizeof(n)\n    return tqdm.trange(n)\n", "")
    draft = gather(region_of(module.show), [Arrival(vars(module), {"n": 3})]).draft
    assert not draft.inlined and not draft.classes
    assert [each.problem.reason for each in draft.exits.values()] == [
        "`tqdm.format_sizeof` is not supported",
        "`tqdm.trange` is not supported",
    ]
