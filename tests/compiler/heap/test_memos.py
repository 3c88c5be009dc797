"""Functions with an `lru_cache`. The harness compares each cache's contents, order and counts with Python's."""

import functools
import random

import pytest
from harness import load
from heaps import HEADER, cases_in, compiled, suite

SAME = """
CALLS = []

@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

@functools.lru_cache(maxsize=8)
def steps(n):
    CALLS.append(n)
    return 0 if n == 1 else 1 + steps(n // 2 if n % 2 == 0 else 3 * n + 1)

@functools.lru_cache
def paths(rows, columns=3):
    return 1 if rows == 0 or columns == 0 else paths(rows - 1, columns) + paths(rows, columns - 1)

@functools.cache
def shown(value):
    CALLS.append(value)
    return [value]

@functools.lru_cache(None, typed=True)
def typed(a, b):
    return a * b

@functools.lru_cache(0)
def never_kept(n):
    return n

@functools.cache
def inverse(n):
    return 1 / n

@functools.cache
def tour(here, left):
    return min([abs(here - there) + tour(there, left - {there}) for there in left], default=0)

@functools.cache
def joined(*parts):
    return len(CALLS), parts

@functools.cache
def again(a, b):
    CALLS.append(a)
    return 0 if len(CALLS) % 3 == 0 else 1 + again(a, b)

factorial = functools.cache(math.factorial)

class Grid:
    def __init__(self, size):
        self.size = size
    @functools.lru_cache(maxsize=None)
    def ways(self, n):
        return 1 if n <= 0 else sum(self.ways(n - step) for step in range(1, self.size))
    @staticmethod
    @functools.cache
    def square(n):
        return n * n
    @classmethod
    @functools.cache
    def named(cls, n):
        return n + 1
    @property
    @functools.cache
    def area(self):
        return self.size**2

GRID = Grid(4)
fib(10), steps(7), paths(2, columns=2), shown("warm"), shown(2**70), shown("\\u03c0"), typed(1, 2), GRID.ways(5)

def case_from_the_top():
    return fib(80), fib(150)

def case_bounded():
    return [steps(n) for n in range(1, 60)]

def case_only_hits_change_the_order():
    return steps(7), steps(22)

def case_beside_keys_with_keywords():
    return paths(12, 12), paths(2), paths(2, 3)

def case_keys():
    return [shown(x) for x in (1, 1.0, True, "warm", (1,), None, 2**70, 2.0**70, "\\u03c0", "a")]

def case_ints_at_the_edges_of_what_is_packed():
    for count, width in (1, 61), (2, 30), (3, 20), (4, 15), (5, 12), (6, 10):
        edge = 1 << width - 1
        for beyond in edge, -edge - 1, 1.0:
            joined.cache_clear()
            for n in 0, 1, -1, edge - 1, -edge, beyond, 1, edge - 1, -edge:
                CALLS.append((joined(*[n] * count), joined(*[n] * (count - 1), 1)))
    joined.cache_clear()
    return [joined(*[n] * count) for n in (2047, -2048, 0, 2047) for count in range(1, 6)]

def case_called_again_before_it_has_answered():
    return again(1, 2), again(1, 2), again(0, 0)

def case_an_answer_is_one_object():
    shown("warm").append(1)
    return shown("warm") is shown("warm"), shown("warm")

def case_typed():
    return typed(1, 2), typed(1.0, 2), typed(1, 2.0), typed(True, 2), typed(1.0, 2)

def case_of_no_size():
    return never_kept(1), never_kept(1)

def case_an_error_is_a_miss():
    try:
        return inverse(2), inverse(0)
    except ZeroDivisionError:
        return inverse(2)

def case_cleared():
    fib.cache_clear()
    steps.cache_clear()
    return fib(5)

def case_frozensets():
    return tour(0, frozenset({3, 9, 17, 4, 25}))

def case_as_a_value():
    return list(map(fib, range(20))), max(range(1, 30), key=steps), factorial(5)

def case_methods():
    return GRID.ways(30), Grid(3).ways(10), GRID.square(3), Grid.square(3), GRID.named(1), GRID.area, GRID.area

def case_made_inside():
    @functools.lru_cache(2)
    def noted(n):
        CALLS.append(n)
    for n in (1, 2, 1, 3, 2, 1):
        noted(n)
    noted.cache_clear()
    noted(1)
"""

GIVES_UP = {
    "case_unhashable": "a list is not hashable",
    "case_keywords": "keywords are not supported",
    "case_statistics": "`cache_info` is not supported",
    "case_fails_late": "a dict is not hashable",
}
FAILING = """
def case_unhashable():
    return shown([])

def case_keywords():
    return paths(1, columns=1)

def case_statistics():
    return fib.cache_info()

def case_fails_late():
    fib(30), steps(27)
    return shown({})
"""


@pytest.fixture(scope="module")
def outcome():
    return suite(SAME + FAILING, bets=False)


@pytest.mark.parametrize("name", cases_in(SAME))
def test_it_leaves_what_python_does(outcome, name):
    assert outcome(name) == "same"


@pytest.mark.parametrize("name", GIVES_UP)
def test_it_gives_up_with_the_reason(outcome, name):
    assert GIVES_UP[name] in outcome(name)


ASKING = """
WORKED_OUT = []

def plain(*key):
    WORKED_OUT.append(key)
    return len(WORKED_OUT) + (cached(key[0] // 2) if key[0] else 0)

cached = functools.cache(plain)

def ask(keys):
    return [cached(*key) for key in keys]
"""


def test_python_goes_on_with_a_cache_as_if_it_had_made_the_calls_itself():
    ours, pythons, draw = load(ASKING, HEADER), load(ASKING, HEADER), random.Random(0)
    kernel = compiled(ours.ask, ([(1,)],)).kernel
    for most, is_typed in (None, False), (1, False), (5, False), (5, True), (40, False):
        for module in (ours, pythons):
            module.cached = functools.lru_cache(most, is_typed)(module.plain)
        for turn in range(12):
            keys = [(draw.choice([int, float])(draw.randrange(12)), 0)[: draw.randint(1, 2)] for _ in range(9)]
            assert (kernel(vars(ours), keys)[0] if turn % 3 else ours.ask(keys)) == pythons.ask(keys)
            assert ours.cached.cache_info() == pythons.cached.cache_info()
    assert ours.WORKED_OUT == pythons.WORKED_OUT
