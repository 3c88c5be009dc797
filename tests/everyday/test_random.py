"""Each draw gives the library's own numbers and types, and leaves the generator in the library's own state."""

import random

import numpy as np
import pytest
from harness import GAVE_UP, assert_same, interpreted, load, refusal, runnable, staged

from speedwell.emit.entry import emit_function
from speedwell.passes.pipeline import Optimiser, Schedule
from speedwell.runtime import distributions, random_bits

HEADER = "import random\nimport numpy as np\n"
SHARED = [
    "random()", "random(3)", "uniform(-1, 2.5)", "uniform(size=(2, 2))", "standard_normal()", "normal(1, 0.5)",
    "normal(a, scale=2.0)", "normal(0, a, size=(2, 3))", "lognormal(0.1, 0.3)", "exponential(2.0)",
    "standard_exponential(2)", "gamma(0.4, 2)", "standard_gamma(1.0)", "chisquare(7)", "beta(0.5, 0.7)", "beta(2, 5)",
    "standard_t(4)", "standard_cauchy()", "weibull(1.5)", "laplace(1, 2)", "triangular(0, 1, 4)", "geometric(0.1)",
    "geometric(0.6)", "poisson(3.5)", "poisson(a * 80)", "binomial(10, 0.3)", "binomial(0, 0.3)", "binomial(900, 0.8)",
    "permutation(5)", "permutation(a)", "choice(7)", "choice(a)", "choice([-1, 1], size=3)", "choice(3, p=a)",
    "choice(a, size=(2, 2), p=[0.1, 0.0, 0.9])", "choice(9, 4, replace=False)",
]  # fmt: skip
LEGACY = ["rand()", "rand(2, 2)", "randn()", "randn(3)", "randint(10)", "randint(-5, 2**40)", "randint(0, 7, 3)"]
MODERN = ["integers(10)", "integers(-5, 2**40)", "integers(0, 7, 3)", "integers(1, 6, endpoint=True)", "integers(1)"]
PYTHON = [
    "random()", "uniform(1, 3.5)", "randint(-3, 3)", "randrange(2**40)", "randrange(2, 30, 3)", "choice([1, 2.5, 3])",
    "choice(a)", "choice('abc')", "gauss(1, 2)", "normalvariate(0, 2)", "lognormvariate(0, 1)", "expovariate(0.5)",
    "getrandbits(45)", "sample(range(8), 3)", "sample(range(40), 5)", "choices((1, 2, 3), k=2)",
    "choices(range(3), weights=a, k=2)",
]  # fmt: skip
CHANCES = np.array([0.2, 0.5, 0.3])


def compare(function, make_generator, *args, numba=False):
    result = staged(function, make_generator(), *args)
    program = Optimiser(result.program).under(Schedule(threads=True))
    generators = make_generator(), make_generator()
    if numba:
        got = runnable(emit_function(program, "entry", result.parameters, result.taken), function)(generators[0], *args)
    else:
        got = interpreted(program, result.parameters, function, (generators[0], *args))
    assert got is not GAVE_UP
    assert_same(function(generators[1], *args), got)
    assert_same(*map(random_bits.random_state_of, generators))
    assert generators[0].random() == generators[1].random()


@pytest.mark.parametrize(
    ("maker", "call"),
    [(np.random.RandomState, call) for call in SHARED + LEGACY]
    + [(np.random.default_rng, call) for call in SHARED + MODERN]
    + [(random.Random, call) for call in PYTHON],
)
def test_draws(maker, call):
    module = load(f"def f(rng, a, n):\n    return [rng.{call} for _ in range(n)]", HEADER)
    compare(module.f, lambda: maker(5), CHANCES, 21)


@pytest.mark.parametrize("maker", [np.random.RandomState, np.random.default_rng])
def test_long_streams_reach_the_rare_paths(maker):
    modern = maker is np.random.default_rng
    normal = distributions.ziggurat_normal if modern else distributions.polar_normal
    exponential = distributions.ziggurat_exponential if modern else distributions.inverse_exponential
    bounded = random_bits.scaled_up_to if modern else random_bits.masked_up_to
    laws = [
        ("standard_normal", (), normal),
        ("standard_exponential", (), exponential),
        ("standard_gamma", (0.3,), lambda state: distributions.random_gamma(state, 0.3, modern)),
        ("standard_gamma", (1.2,), lambda state: distributions.random_gamma(state, 1.2, modern)),
        ("poisson", (10.0,), lambda state: distributions.random_poisson(state, 10.0)),
        ("binomial", (70, 0.45), lambda state: distributions.random_binomial(state, 70, 0.45, modern)),
        ("binomial", (800, 0.3), lambda state: distributions.random_binomial(state, 800, 0.3, modern)),
        *(
            ("integers" if modern else "randint", (0, n), lambda state, n=n: bounded(state, n - 1))
            for n in (3 * 2**30, 2**32, 3 * 2**60)
        ),
    ]
    for name, parameters, one in laws:
        state = random_bits.random_state_of(maker(1))
        assert [one(state) for _ in range(60_000)] == getattr(maker(1), name)(*parameters, size=60_000).tolist(), name


@pytest.mark.parametrize("maker", [np.random.RandomState, np.random.default_rng, random.Random])
def test_shuffles(maker):
    module = load("""
        def f(rng, n):
            order, items = np.arange(n), list(range(n))
            rng.shuffle(order)
            rng.shuffle(items)
            return order, items
    """)
    compare(module.f, lambda: maker(2), 12)


def test_a_generator_on_a_twister_in_a_kernel():
    module = load("""
        def f(rng, n):
            grid = np.arange(12.0).reshape(4, 3)
            rng.shuffle(grid)
            return sum(rng.normal() * rng.integers(9) for _ in range(n)), grid, rng.choice(20000, 500, replace=False)
    """)
    compare(module.f, lambda: np.random.Generator(np.random.MT19937(3)), 1000, numba=True)


def test_the_shared_generators_keep_their_cached_gaussians():
    module = load(
        """
        from random import gauss
        def f(n):
            return [np.random.randn() + gauss(0, 1) + random.random() for _ in range(n)]
        """,
        HEADER,
    )
    result = staged(module.f, 5)

    def story(run):
        np.random.seed(1), random.seed(1)
        return [(np.random.randn(), random.gauss(0, 1), run(n)) for n in (4, 5, 3)]

    assert story(module.f) == story(lambda n: interpreted(result.program, result.parameters, module.f, [n]))


def test_seeding_inside_the_region():
    module = load("""
        def f(rng, n):
            total = 0.0
            for seed in range(n):
                rng.seed(seed)
                own = np.random.default_rng(seed + 1)
                total += rng.rand() + own.normal()
            return total
    """)
    compare(module.f, lambda: np.random.RandomState(0), 3)


def test_giving_up_leaves_the_generator_alone():
    module = load("def f(rng, scales):\n    return [rng.normal(0, scale) for scale in scales]")
    result, rng = staged(module.f, np.random.default_rng(0), CHANCES), np.random.default_rng(0)
    assert interpreted(result.program, result.parameters, module.f, (rng, np.array([1.0, -1.0]))) is GAVE_UP
    assert rng.random() == np.random.default_rng(0).random()


def test_other_bit_generators_are_refused():
    module = load("def f(rng, n):\n    return [rng.random() for _ in range(n)]")
    assert "Philox" in refusal(module.f, np.random.Generator(np.random.Philox(1)), 4).reason


def test_a_drawn_word_is_a_key_even_where_other_words_are_not():
    module = load("""
        STEPS = {"left": -1, "right": 2}
        def f(rng, n):
            place = 0
            for _ in range(n):
                move = rng.choice(["stay", "left", "right"], p=[0.2, 0.5, 0.3])
                if move != "stay":
                    place += STEPS[move]
            return place
    """)
    compare(module.f, lambda: np.random.RandomState(0), 30)
