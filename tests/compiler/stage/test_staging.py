"""Control flow, helpers, objects and guards."""

import types

import numpy as np
import pytest
from harness import GAVE_UP, agrees, check, load, propose, refusal

from speedwell.candidate import Grade

X = np.random.default_rng(1).random(12)

SPELLINGS = {
    "plain": "def f(x, k):\n s = 0\n for i in range(len(x)):\n  s += np.sqrt(x[i]) * k\n return s",
    "renamed": "def f(données, len_):\n min = 0\n for _ in range(len(données)):\n  min += np.sqrt(données[_]) * len_\n return min",
    "aliased": "from numpy import sqrt as root\ndef f(x, k):\n s = 0\n for v in x:\n  s = s + root(v) * k\n return s",
    "starred": "from numpy import *\ndef f(x, k):\n return sum([sqrt(v) * k for v in x])",
    "helper": "def g(v, k=1):\n return np.sqrt(v) * k\ndef f(x, k):\n return sum(g(v, k=k) for _, v in enumerate(x))",
    "lambda": "def f(x, k):\n g = lambda v: np.sqrt(v) * k\n return sum(map(g, x))",
    "method": "class C:\n def __call__(self, v):\n  return np.sqrt(v)\nc = C()\ndef f(x, k):\n return sum(c(v) * k for v in x)",
    "generator": "def g(x):\n for v in x:\n  yield np.sqrt(v)\ndef f(x, k):\n s = 0\n for v in g(x):\n  s += v * k\n return s",
    "while": "def f(x, k):\n s = i = 0\n while i < x.size:\n  s += np.sqrt(x[i]) * k\n  i += 1\n return s",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_spelling_does_not_matter(spelling):
    function = load(SPELLINGS[spelling]).f
    check(function, X, 2.0, numba=False)
    assert propose(function, X, 2.0)[0].needs == ("numba",)


@pytest.mark.parametrize(
    "source",
    [
        "best = None\nfor i, v in enumerate(x):\n if best is None or v > best[1]:\n  best = i, v\nreturn best",
        "for v in x:\n if v > 0.9:\n  last = v\nreturn last",
        "total = 0\nfor i in range(n):\n total = total + x * i\nreturn total",
        "rows = [[0] * n for _ in range(n)]\nfor i in range(1, n):\n rows[i][i - 1] = rows[i - 1][0] + x[i]\nreturn rows",
        "stack = [(0, 1.0)]\nout = []\nwhile stack:\n d, w = stack.pop()\n out.append(w)\n if d < n:\n  stack += [(d + 1, w / 2)] * 2\nreturn out",
        "state = 'up'\nfor v in x:\n state = 'down' if state == 'up' and v > 0.5 else 'up'\nreturn state",
        "import_ = itertools.product((-1, 0, 1), repeat=2)\nreturn [x[a] * b for a, b in import_ if (a, b) != (0, 0)]",
        "return sum(x[i] * x[j] for i, j in itertools.combinations(range(n), 2)), min(range(n), key=lambda i: x[i])",
        "y = x.reshape(3, 4)\nfor axis in range(y.ndim):\n at = [slice(None)] * y.ndim\n at[axis] = slice(1, None)\n y = y[tuple(at)] * 2\nreturn y",
        "y = x.reshape(3, 4)\nreturn sum([np.roll(y, 1, a) for a in range(n - 2)]), np.zeros(tuple([n + a for a in range(n - 2)]))",
        "a, *rest = x[:3]\nscale = {'a': 2, 'b': 0.5}\nreturn a * scale['a' if n > 2 else 'b'], rest, 0 < a < 1 < n",
        "try:\n r = n / (n - 1)\nexcept ZeroDivisionError:\n r = 0\nwith np.errstate(all='ignore'):\n return r / x",
        "b = [[] for _ in range(n)]\nfor i, v in enumerate(x):\n b[i % 3].append(v)\nreturn b",
        "z = 0\nfor i in range(n):\n z = z * z + 1j * x[i] + z.imag\nreturn z.real, abs(z)",
        "state = [0.0, 1.0]\nfor v in x:\n state = [state[1], state[0] + v]\n state[0] *= 2\nreturn state",
        "return np.array([[i * j for j in range(n)] for i in range(n)]), np.array([x[:2] * i for i in range(n)])",
    ],
)
def test_python_as_people_write_it(source):
    body = "".join(f" {line}\n" for line in source.split("\n"))
    check(load(f"import itertools\ndef f(x, n):\n{body}").f, X, 4)


def test_a_loop_with_no_trips_keeps_the_starting_type():
    function = load(SPELLINGS["plain"]).f
    run = check(function, X, 2.0)
    assert type(run(X[:0], 2.0)) is int and type(run(X, 2.0)) is np.float64


def test_a_failure_midway_restores_what_was_written():
    function = load("def f(a, at):\n for i in at:\n  a[i] += 1").f
    run = check(function, np.zeros(3), np.array([0, -1]))
    assert not agrees(function, run, (np.zeros(3), np.array([0, 1, 3])), may_give_up=True)


def test_a_python_int_never_wraps():
    run = check(load("def f(n):\n p = 1\n for i in range(1, n):\n  p *= i\n return p").f, 5)
    assert run(21) == 2432902008176640000 and run(22) is GAVE_UP


MODEL = """
    GRAVITY = 2.0
    class Body:
        def __init__(self):
            self.time, self.speed = 0, np.zeros(3)
        @property
        def drag(self):
            return self.time * 0.1
        def force(self, v):
            return GRAVITY - self.drag * v
    class Heavy(Body):
        def force(self, v):
            return super().force(v) * 2
    def f(body, steps):
        for _ in range(steps):
            body.speed += body.force(body.speed)
            body.time += 0.5
"""


def test_objects_and_globals_are_read_on_each_call_and_written_back():
    module = load(MODEL)
    run = check(module.f, module.Body(), 3)
    module.GRAVITY = 5.0
    assert agrees(module.f, run, (module.Body(), 4))
    assert run(module.Heavy(), 4) is GAVE_UP
    patched = module.Body()
    patched.force = types.MethodType(lambda self, v: v, patched)
    assert run(patched, 4) is GAVE_UP
    check(module.f, module.Heavy(), 3, numba=False)


def test_njit_helpers_keep_numbas_rules():
    module = load("""
        from numba import njit
        @njit
        def ratio(a, b):
            total = 0
            for i in range(len(a)):
                total += a[i] / b
            return total
        def f(a, b):
            return ratio(a, b)
    """)
    run = check(module.f, X, np.float64(2))
    assert type(run(X, np.float64(2))) is float and run(X, np.float64(0)) is GAVE_UP
    assert "promotion" in refusal(module.f, X.astype("f"), 2.0).reason


def test_nothing_runs_where_numpy_would_raise():
    run = check(load("def f(x):\n return 1 / (x - x)").f, X)
    with np.errstate(divide="raise"):
        assert run(X) is GAVE_UP


def test_a_refusal_names_the_line_and_the_statement():
    module = load("def g(v):\n return open('x')\ndef f(x):\n y = x\n for v in y:\n  g(v)")
    found = refusal(module.f, X)
    assert (found.line, found.statement) == (4, 1) and "open" in found.reason


def test_an_unsupported_branch_is_refused_only_if_the_run_takes_it():
    function = load("def f(x, limit):\n for v in x:\n  if v > limit:\n   open('x')\n return limit").f
    assert "open" in refusal(function, X, 0.5).reason
    assert check(function, X, 2.0)(X, 0.5) is GAVE_UP


def test_a_used_up_iterator_is_refused():
    function = load("def f(x):\n pairs = zip(x, x)\n return sum(a for a, _ in pairs) + sum(b for _, b in pairs)").f
    assert "iterator" in refusal(function, X).reason


def test_an_identical_candidate_is_offered_where_there_can_be_one():
    function = load("def f(x):\n s = 0.1\n for v in x:\n  s = math.sin(s ** 2 + v)\n return s").f
    assert {candidate.grade for candidate in propose(function, X)} == {Grade.ROUNDING, Grade.IDENTICAL}


def test_bound_methods_are_not_mistaken_for_each_other():
    methods = "".join(f" def m{k}(self, v):\n  return v + {k}\n" for k in range(12))
    calls = " + ".join(f"self.m{k}(v)" for k in range(12))
    module = load(f"class A:\n{methods}class B(A):\n def f(self, x):\n  return sum({calls} for v in x)")
    check(module.B.f, module.B(), X, numba=False)


def test_super_with_its_class_named():
    source = (
        "class A:\n def g(self, v):\n  return v * 2\nclass B(A):\n def g(self, v):\n  return super(B, self).g(v) + 1"
    )
    module = load(f"{source}\ndef f(b, x):\n return sum(b.g(v) for v in x)")
    check(module.f, module.B(), X, numba=False)


def test_small_powers_of_complex_numbers_are_multiplied_out():
    function = load("def f(z):\n return z**3 + z**7, [complex(v) ** 4 for v in z]").f
    assert "** (" not in check(function, X + 1j * X[::-1]).code


def test_the_last_chunk_may_be_short_though_the_captured_one_was_full():
    body = "[x[i : i + size].dot(y[i : i + size]) for i in range(0, len(x), size)]"
    function = load(f"def f(x, y, size):\n return {body}").f
    assert agrees(function, check(function, X, X + 1, 4), [X, X + 1, 5])
