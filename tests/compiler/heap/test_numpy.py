"""NumPy's values in heap kernels. Each line of a table is tried on many operands, in one kernel for all lines."""

import copy
import itertools
import random
import warnings

import numpy as np
import pytest
from harness import Arrival, load, region_of
from heaps import HEADER, cases_in, compiled, suite

from speedwell.compiler.heap.propose import gather
from speedwell.patch.support import support_for
from speedwell.runtime.guards.failures import Fallback
from speedwell.verify.facts import difference, facts_of

RANDOM = np.random.default_rng(0)
NUMBERS = [
    True, 0, 2, -7, 2**62 + 1, 0.5, -0.0, 1e308, np.True_, np.False_, np.int64(0), np.int64(3), np.int64(-(2**63)),
    np.float64(0.0), np.float64(-2.675), np.float64(1.7), np.float64(1e-300), np.float64("inf"), np.float64("nan"),
]  # fmt: skip
GRID = RANDOM.normal(size=(3, 3))
ARRAYS = [
    np.array(0.3), np.array(4), np.array([1.5]), np.zeros(0), RANDOM.normal(size=3), RANDOM.random(3),
    np.array([0.0, -0.0, 0.0]), np.array([1e308, np.inf, np.nan]), np.array([3, 0, -2]), np.array([2**62, 2**62, 1]),
    np.array([True, False, True]), np.array([1, 200, 3], np.uint8), RANDOM.random(6)[::-2], RANDOM.random(6)[::2],
    GRID, GRID.T, GRID[:, :1], RANDOM.integers(9, size=(2, 3)), RANDOM.random((2, 2, 3)), RANDOM.random(37),
    RANDOM.random(300), RANDOM.random((40, 3)), RANDOM.random(600),
]  # fmt: skip
ROWS = [[1.5, 2, True], (1, 0, 2), [], [np.array([1, 2, 3]), RANDOM.random(3)], [[1, 2, 3], [4, 5, 6]]]
OPERANDS = [*NUMBERS, *ARRAYS, *ROWS]
KEYS = [
    "0", "-1", "3", "np.argmax([0, 1])", "True", "None", "()", "1, 2", "np.sum([-1]), 0", "0, 5", "1, 1, 1", ":", "1:",
    "::-2", "2:1", ":, 1", "0, 0:2", ":, None", "..., 0", "[0, 0]", "np.array([True, False, True])", "1.0",
]  # fmt: skip
KEY_MAKER = f"""
class Pick:
    def __getitem__(self, key):
        return key
def key(number):
    return [{", ".join(f"Pick()[{each}]" for each in KEYS)}][number]
"""

OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "@"]
OF_TWO = [
    *(f"return a {each} b" for each in (*OPERATORS, "<", "<=", "==", "!=", ">", ">=")),
    *(f"a {each}= b; return a" for each in ("+", "-", "*", "/", "//", "**", "&", "@")),
    *(f"return np.{each}(a, b)" for each in ("dot", "cross", "maximum", "arctan2", "hypot", "array_equal")),
    "return np.clip(a, b, 3)", "return np.clip(a, 0, b)", "return min(a, b)", "return b in a",
]  # fmt: skip
OF_ONE = [
    *(f"return {each}a" for each in ("-", "+", "~", "not ")),
    *(f"return {each}(a)" for each in ("abs", "int", "float", "round", "len", "list", "sum", "str", "repr")),
    *(f"return math.{each}(a)" for each in ("floor", "ceil", "sqrt", "log", "isnan")),
    *(f"return np.{each}(a)" for each in """
        abs sqrt exp log sin cos tanh floor sign square isnan sum mean max min argmax argmin any all array asarray
        zeros_like linalg.norm flatnonzero where float64 round std cumsum ravel transpose atleast_1d add.reduce
    """.split()),  # noqa: SIM905
    *(f"return np.asarray(a).{each}" for each in """
        shape size ndim T dtype copy() tolist() sum() sum(axis=0) mean() max() argmin() any() item() astype(int)
        reshape(-1)
    """.split()),  # noqa: SIM905
    "return round(a, 2)", "return np.round(a, 1)", "return np.mean(a, axis=0)", "return np.array(a, float)",
    "return np.array(a, dtype=int)", "return np.array(a, dtype=np.float32)", "return [a, a], copy.deepcopy([a, a])",
    "return copy.copy(a)", "return f'{a}', '%s' % (a,)", "return type(a).__name__, isinstance(a, (float, np.ndarray))",
    "return [each for each in reversed(a)]", "x, y, z = a; return z, x", "return np.asarray(a) is a",
    "return np.multiply(a, 2, out=a)", "return np.add(a, a, a)", "np.asarray(a).sort()", "np.fill_diagonal(a, 7)",
    "return a == None", "return np.float32(1.5) * a", "return list(map(np.tanh, [a]))",
]  # fmt: skip
OF_NUMBER = [
    "return a == a and {a: 1, 3: 2, 1.7: 3, 0: 4}", "return [5, 6, 7, 8][a], 'abcd'[:a]", "return f'{a:8.3f}'",
    "return abs(a) < 9 and ([[0]] * a, np.zeros(a), np.ones((2, a), int), list(range(a)))",
]  # fmt: skip
WITH_KEY = [f"b = key(b); {each}" for each in (
    "return a[b]", "a[b] = 2", "a[b] = 2.5", "a[b] = np.True_", "a[b] += 1", "a[b] = [1, 2, 3]", "a[b] = a[::-1][b]",
    "c = a.copy(); d = c[b]; d *= 2; return d, c", "a[1:] = a[:-1]; return a[b]", "a[b] = 5; a[::-1] += 1; 1 / 0",
)]  # fmt: skip
DRAWS = [
    "random()", "random(3)", "random((2, 2))", "random(900)", "uniform()", "uniform(-1, 2.5, 3)", "uniform(2, 1)",
    "uniform([0, 1], 3)", "normal()", "normal(1, 0.3, size=3)", "normal(0, -1)", "standard_normal(2)",
    "exponential(2.0)", "exponential(size=2)", "choice(5)", "choice(1)", "choice(0)", "choice([1, 2.5])",
    "choice(range(4))", "choice(['up', 'down'])", "choice(np.arange(4), p=[0.1, 0, 0.6, 0.3])", "choice(2, p=[0.5, 0.6])",
    "choice(9, 3, replace=False)", "choice(np.eye(2))", "permutation(5)", "poisson(3.5)", "binomial(9, 0.3)",
    "rand()", "rand(2, 3)", "randn()", "randn(3)", "randint(7)", "randint(-3, 4, size=5)", "randint(2**40)",
    "randint(3, 3)", "integers(7)", "integers(-3, 4, 5)", "integers(1)", "integers(1, 6, endpoint=True)",
]  # fmt: skip
WITH_GENERATOR = [
    *(f"return [a.{each} for _ in range(21)]" for each in DRAWS),
    "c = list(range(9)); a.shuffle(c); return c", "c = np.arange(9); a.shuffle(c); return c",
    "a.normal(); a.integers(5); return 1 / 0", "a.normal(); a.randint(5); return 1 / 0",
]  # fmt: skip
LINES = [*OF_TWO, *OF_ONE, *OF_NUMBER, *WITH_KEY, *WITH_GENERATOR]


@pytest.fixture(scope="module")
def table():
    functions = "".join(f"def line_{at}(a, b):\n    {line}\n" for at, line in enumerate(LINES))
    listed = ", ".join(f"line_{at}" for at in range(len(LINES)))
    source = f"{KEY_MAKER}{functions}lines = [{listed}]\ndef chosen(line, a, b):\n    return line(a, b)\n"
    module = load(source, f"{HEADER}import numpy as np\n")
    return module, compiled(module.chosen, (module.lines, GRID, 0), bets=False).kernel


def twin_of(operand):
    """A view stays a view, with the same strides."""
    if isinstance(operand, np.ndarray) and operand.base is not None:
        base = operand.base.copy()
        return np.ndarray(
            operand.shape, operand.dtype, base, operand.ctypes.data - operand.base.ctypes.data, operand.strides
        )
    return copy.deepcopy(operand)


def after_call(call, operands):
    """Whether it raised or warned, and the facts of its result and of its operands."""
    operands = list(map(twin_of, operands))
    try:
        result, error = call(*operands), None
    except Exception as raised:
        result, error = None, raised
    later = [each.normal(size=3) if hasattr(each, "normal") else each for each in operands]
    return error, facts_of([result, later])


def check_line(table, line, cases):
    """The kernel gives up, having changed nothing, just where Python raises or warns."""
    module, kernel = table
    function, problems = module.lines[LINES.index(line)], []
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        for operands in cases:
            shown.clear()
            error, expected = after_call(function, operands)
            if is_troubled := bool(error or shown):
                _, expected = after_call(lambda *_: None, operands)
            shown.clear()
            reason, got = after_call(lambda *given: kernel(vars(module), function, *given)[0], operands)
            assert not shown and type(reason) in (Fallback, type(None))
            if problem := (bool(reason) != is_troubled and f"{reason} for {error}") or difference(expected, got):
                problems.append(f"{operands}: {problem}")
    assert not problems, "\n".join([line, *problems[:4]])


def is_numpys(operand):
    return isinstance(operand, np.ndarray | np.generic)


@pytest.mark.parametrize("line", OF_TWO)
def test_two_operands(table, line):
    pairs = [pair for pair in itertools.product(OPERANDS, repeat=2) if any(map(is_numpys, pair))]
    check_line(table, line, random.Random(line).sample(pairs, 300))


@pytest.mark.parametrize("line", OF_ONE)
def test_one_operand(table, line):
    check_line(table, line, [(each, None) for each in OPERANDS if "np." in line or is_numpys(each)])


@pytest.mark.parametrize("line", OF_NUMBER)
def test_numbers(table, line):
    check_line(table, line, [(each, None) for each in NUMBERS if is_numpys(each)])


@pytest.mark.parametrize("line", WITH_KEY)
def test_subscripts(table, line):
    check_line(table, line, itertools.product(ARRAYS, range(len(KEYS))))


@pytest.mark.parametrize("line", WITH_GENERATOR)
def test_draws(table, line):
    generators = [np.random.RandomState(1), np.random.default_rng(2), np.random.Generator(np.random.Philox(3))]
    check_line(table, line, [(each, None) for each in generators])


PROGRAMS = """
import numpy as np
import numpy.fft

rng = np.random.default_rng(5)
np.random.seed(5)
positions = rng.random((6, 2))
frozen = np.arange(3.0)
frozen.flags.writeable = False
large = np.zeros((300, 300))

class Particle:
    def __init__(self, position):
        self.position, self.velocity = position, np.zeros(2)

particles = [Particle(row) for row in positions]

def case_views_of_one_array_move_it():
    for _ in range(20):
        for one in particles:
            for other in particles:
                if other is not one:
                    gap = other.position - one.position
                    one.velocity += 0.01 * gap / (np.linalg.norm(gap) ** 3 + 0.1)
            one.position += one.velocity
    return positions.sum(), particles[0].position, positions[1:, ::-1]

def case_a_table_is_learned():
    table, state = defaultdict(lambda: np.zeros(3)), (0, 0)
    for _ in range(500):
        action = np.random.randint(3) if np.random.rand() < 0.3 else np.argmax(table[state])
        following = (np.clip(state[0] + action - 1, 0, 4), action)
        table[state][action] += 0.1 * (np.random.normal(following[0]) + 0.9 * np.max(table[following]) - table[state][action])
        state = following
    return dict(table)

def case_arrays_outlive_collections():
    kept = deque(maxlen=50)
    for number in range(30_000):
        made = np.linspace(0, number, 9) if number % 7 == 0 else np.ones(9) * number
        kept.append(made[2:].reshape(7, 1) if number % 5 == 0 else made[::-2])
    return list(kept)

def case_generators_are_made_and_seeded():
    np.random.seed(11)
    own = np.random.default_rng(3)
    return own.random(), own, np.random.RandomState(4).randn(), np.random.choice(particles), np.random.rand()

def case_a_bad_index_is_caught():
    try:
        return positions[2, 7]
    except IndexError:
        return np.mean(deque([1.5, 2], 5)), frozen[1:]

def case_gives_up_after_many_writes():
    for number in range(9000):
        large[number % 300, number % 7] += rng.normal() + np.random.randn()
        particles[number % 6].position[0] = positions[0, 1] = number
    return large[0, 0] / 0

def case_gives_up_at_a_read_only_array():
    positions[0] = 0
    frozen[1:][0] = 5

def case_gives_up_at_a_change_of_shape():
    positions.resize(12)

def case_large_arrays_are_combined():
    return (large + 1) * large.T, large.T + large, np.fft.fft(frozen), np.linalg.det(np.eye(2))

def case_gives_up_where_numpy_would_reuse_an_operand():
    return large.T * 2 + large

def case_gives_up_at_a_namesake():
    return [each(frozen - 1) for each in namesakes]

def case_gives_up_without_a_seed():
    np.random.seed(None)

namesakes = [np.sum, np.ma.sum, np.emath.sqrt]
"""


@pytest.fixture(scope="module")
def outcome_of_case():
    return suite(PROGRAMS)


@pytest.mark.parametrize("name", cases_in(PROGRAMS))
def test_programs(outcome_of_case, name):
    outcome = outcome_of_case(name)
    assert (outcome != "same") == ("gives_up" in name), outcome


def test_the_error_mode_counts(table):
    module, kernel = table
    divide = module.lines[LINES.index("return a / b")]
    with np.errstate(divide="ignore"):
        assert kernel(vars(module), divide, np.float64(1), 0)[0] == np.inf
    with np.errstate(under="raise"), pytest.raises(Fallback, match="underflow"):
        kernel(vars(module), divide, np.float64(1e-300), 1e300)


def test_only_a_patch_that_meets_numpy_carries_it():
    function = load("def total(items):\n    return sum(items.copy())").total
    region = region_of(function)
    for items, has_numpy in (([1.0], False), ([np.float64(1)], True)):
        code = gather(region, [Arrival(function.__globals__, {"items": items})]).code("entry", region, {})
        assert ("heap.numpy_" in support_for(code)) == has_numpy
