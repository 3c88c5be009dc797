"""Whatever staging took from the captured objects is under a guard."""

import builtins
import contextlib
import functools
import math
import random
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from fuzzing import Stdout
from harness import GAVE_UP, interpreted, load, refusal, staged

import speedwell


def fast(function, *args):
    result = staged(function, *args)
    return lambda *given: interpreted(result.program, result.parameters, function, given or args)


def summing(term, header=""):
    return load(
        f"import random, sys, os\n{header}\ndef f(n, thing=None):\n    total = 0.0\n    for i in range(n):\n        total += {term}\n    return total"
    ).f


class Wall:
    pass


@pytest.mark.parametrize("thing", [Wall(), Wall, [1, 2], {"a": 1}, {1}, summing, np.random.default_rng(0), range(3)])
def test_an_object_that_is_only_compared_with_none(thing):
    run = fast(summing("thing is None"), 3, thing)
    assert run() == 0 and run(3, None) is GAVE_UP


def test_items_that_become_none():
    run = fast(summing("thing[i] is None"), 2, [Wall(), Wall()])
    assert run() == 0 and run(2, [None, None]) is GAVE_UP
    assert fast(summing("thing[i] is None"), 2, [None, None])() == 2


def test_the_class_of_items():
    function = summing("isinstance(thing[i], Ball)", "class Ball: pass")
    ball = function.__globals__["Ball"]
    run = fast(function, 2, [ball(), ball()])
    assert run() == 2 and run(2, [Wall(), Wall()]) is GAVE_UP


def wrapped(function):
    return functools.wraps(function)(lambda *args: 0.5)


@pytest.mark.parametrize(
    ("term", "owner", "name", "stand_in"),
    [
        ("random.uniform(0, 1)", random, "uniform", mock.Mock(return_value=0.5)),
        ("thing.uniform(0, 1)", random.Random, "uniform", wrapped(random.Random.uniform)),
        ("np.random.rand()", np, "random", mock.Mock()),
        ("math.sin(i)", math, "sin", math.cos),
        ("math.sin(i)", math, "sin", wrapped(math.sin)),
        ("np.exp(i)", np, "exp", np.vectorize(math.exp)),
        ("math.pi", math, "pi", 3.0),
        ("round(i / 3)", builtins, "round", math.ceil),
    ],
)
@pytest.mark.parametrize("warm", [False, True])
def test_a_replaced_library_function(term, owner, name, stand_in, warm, monkeypatch):
    run = fast(summing(term), 3, random.Random(0))
    if not warm:  # as in a process whose first call comes after the replacement
        speedwell.runtime.guards.library_objects._ORIGINALS.clear()
    with mock.patch.object(owner, name, stand_in):
        assert run() is GAVE_UP
    assert run() is not GAVE_UP


@pytest.mark.parametrize(("module", "cls"), [("random", random.Random), ("np.random", np.random.RandomState)])
def test_a_draw_that_was_pointed_at_another_generator(module, cls):
    run = fast(summing(f"{module}.uniform(0, 1)"), 1, None)
    with mock.patch.object(eval(module), "uniform", cls(1).uniform):
        assert run() == cls(1).uniform(0, 1)


def test_a_function_that_was_imported_from_a_library_after_it_was_replaced():
    function = summing("sin(i)", "from math import sin")
    run = fast(function, 3, None)
    with mock.patch("math.sin", wrapped(math.sin)):
        function.__globals__["sin"] = math.sin
        assert run() is GAVE_UP


def test_print_and_its_stream_get_the_calls_that_the_original_makes():
    function = summing("print('step', i, sep='-', flush=i == 1) or 0")
    run = fast(function, 3, None)
    with mock.patch("builtins.print", wrapped(print)):
        assert run() is GAVE_UP
    with contextlib.redirect_stdout(Stdout()) as wanted:
        function(3)
    with contextlib.redirect_stdout(Stdout()) as written:
        run()
    assert written == wanted


@pytest.mark.parametrize(
    ("term", "header"),
    [("int(sys.argv[1])", ""), ("float(argv[1])", "from sys import argv"), ("int(os.environ.get('STEPS', 1))", "")],
)
def test_a_number_from_the_command_line_may_vary(term, header, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program.py", "2"])
    run = fast(summing(term, header), 3, None)
    sys.argv[1] = "5"
    monkeypatch.setenv("STEPS", "5")
    assert run() == 15


def test_a_word_from_the_command_line_is_guarded(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program.py", "up"])
    run = fast(summing("1 if sys.argv[1] == 'up' else -1"), 3, None)
    assert run() == 3
    sys.argv[1] = "down"
    assert run() is GAVE_UP


def test_only_the_conversions_see_captured_objects():
    """Any other rule has to `ask`, which guards the answer. Before adding a file, see `Prologue.example`."""
    root = Path(speedwell.__file__).parent
    seeing = {
        path.stem for path in root.rglob("*.py") if re.search(r"prologue\.(example|_namespace)\b", path.read_text())
    }
    assert seeing == {
        "outside", "objects", "instances", "user_contents", "user_lists", "user_records", "columns", "rows",
        "series", "output",
    }  # fmt: skip


CLAMPED = """
class Clamp:
    def __set__(self, owner, value):
        vars(owner)["x"] = min(value, 2)
class Gauge:
    x = Clamp()
    def __init__(self, x):
        self.x = x
"""


@pytest.mark.parametrize(
    ("term", "header"),
    [
        ("Gauge(i).x", CLAMPED),
        ("setattr(given, 'x', i) or given.x", CLAMPED + "given = Gauge(0)"),
        ("Point(i).y", "class Point:\n    __slots__ = ('x',)\n    def __init__(self, y): self.y = y"),
        ("getattr(given, 'lambda')", "import argparse\ngiven = argparse.Namespace(**{'lambda': 1})"),
        (
            "Base() + Derived()",
            "class Base:\n    def __init__(self): pass\n    def __add__(self, other): return 1\nclass Derived(Base):\n    def __radd__(self, other): return 2",
        ),
    ],
)
def test_what_runs_unseen_code_is_refused(term, header):
    assert refusal(summing(term, header), 5, None).reason


@pytest.mark.parametrize(
    "header",
    [
        "__name__ = 'wave'\n@dataclass\nclass Point:\n    x: int\n    def __post_init__(self): self.x = min(self.x, 2)",
        "@dataclass\nclass Base:\n    x: int\nclass Point(Base):\n    def __post_init__(self): self.x = 0",
    ],
)
def test_post_init_runs_where_python_runs_it(header, monkeypatch):
    monkeypatch.setitem(sys.modules, "wave", load("", header=""))  # a user's own module with a standard name
    function = summing("Point(i).x", f"from dataclasses import dataclass\n{header}")
    assert fast(function, 5, None)() == function(5)


def test_objects_that_share_their_attributes():
    function = summing("setattr(thing[0], 'x', i) or thing[1].x")
    one, other = pair = Wall(), Wall()
    one.x = other.x = 0
    run = fast(function, 3, pair)
    other.__dict__ = one.__dict__
    assert run() is GAVE_UP
