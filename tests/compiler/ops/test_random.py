"""Each draw gives the library's own numbers and types, and leaves the generator in the library's own state."""

import heapq
import random

import numpy as np
import pytest
from harness import GAVE_UP, assert_same, interpreted, load, refusal, runnable, staged

from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.patch.edits import Edit, apply_edits
from speedwell.patch.requirements import unmet_requirements
from speedwell.patch.support import support_for
from speedwell.patch.support_folder import release, support_edits
from speedwell.runtime.kernels import distributions, known_answers, random_bits

HEADER = "import random\nimport numpy as np\n"
SHARED = [
    "random()", "random(3)", "uniform(-1, 2.5)", "uniform(size=(2, 2))", "standard_normal()", "normal(1, 0.5)",
    "normal(a, scale=2.0)", "normal(0, a, size=(2, 3))", "lognormal(0.1, 0.3)", "exponential(2.0)",
    "standard_exponential(2)", "gamma(0.4, 2)", "standard_gamma(1.0)", "chisquare(7)", "beta(0.5, 0.7)", "beta(2, 5)",
    "standard_t(4)", "standard_cauchy()", "weibull(1.5)", "laplace(1, 2)", "triangular(0, 1, 4)", "geometric(0.1)",
    "geometric(0.6)", "poisson(3.5)", "poisson(a * 80)", "binomial(10, 0.3)", "binomial(0, 0.3)", "binomial(900, 0.8)",
    "permutation(5)", "permutation(a)", "choice(7)", "choice(a)", "choice([-1, 1], size=3)", "choice(3, p=a)",
    "choice(a, size=(2, 2), p=[0.1, 0.0, 0.9])", "choice(9, 4, replace=False)",
    "choice(3, 2, False, a)", "choice(a, (1, 3), False, [0.9, 0.05, 0.05])", "choice(5, replace=False)",
    "choice([at for at, chance in enumerate(a) if chance > rng.random() / 3])", "choice(list({3: 0, 5: 1}))",
    "multinomial(1, a)", "multinomial(500, [0.5, 0, 0.5, 0], 2)", "dirichlet(a)", "dirichlet([1, 2], (2, 1))",
    "rayleigh()", "pareto(2.0)", "logistic()", "gumbel(1, 2)", "vonmises(0, 1)", "negative_binomial(3, 0.5)",
    "binomial(n / 2, 0.5)", "binomial(a[1] * 9, 0.5)",
]  # fmt: skip
LEGACY = ["rand()", "rand(2, 2)", "randn()", "randn(3)", "randint(10)", "randint(-5, 2**40)", "randint(0, 7, 3)"]
LEGACY += ["randint(n / 2)", "randint(0.5, a[1] * 9, 2)", "randint(4, dtype=int)", "random_integers(3)"]
MODERN = ["integers(10)", "integers(-5, 2**40)", "integers(0, 7, 3)", "integers(1, 6, endpoint=True)", "integers(1)"]
PYTHON = [
    "random()", "uniform(1, 3.5)", "randint(-3, 3)", "randrange(2**40)", "randrange(2, 30, 3)", "choice([1, 2.5, 3])",
    "choice(a)", "choice('abc')", "gauss(1, 2)", "normalvariate(0, 2)", "lognormvariate(0, 1)", "expovariate(0.5)",
    "getrandbits(45)", "sample(range(8), 3)", "sample(range(40), 5)", "choices((1, 2, 3), k=2)",
    "choices(range(3), weights=a, k=2)",
]  # fmt: skip
CHANCES = np.array([0.2, 0.5, 0.3])


def state_of(generator):
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state(False) if isinstance(generator, np.random.RandomState) else generator.bit_generator.state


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
    assert_same(*map(state_of, generators))
    assert generators[0].random() == generators[1].random()


@pytest.mark.parametrize(
    ("maker", "call"),
    [(np.random.RandomState, call) for call in SHARED + LEGACY]
    + [(np.random.default_rng, call) for call in SHARED + MODERN]
    + [(random.Random, call) for call in PYTHON],
)
@pytest.mark.filterwarnings("ignore:This function is deprecated")
def test_draws(maker, call):
    if "multinomial" in call and known_answers.needs_known_multinomials.problem(maker is np.random.RandomState):
        pytest.skip("this NumPy draws them in another way")
    module = load(f"def f(rng, a, n):\n    return [rng.{call} for _ in range(n)]", HEADER)
    compare(module.f, lambda: maker(5), CHANCES, 21)


@pytest.mark.parametrize(
    ("maker", "bounded"), [(np.random.RandomState, "randint"), (np.random.default_rng, "integers")]
)
def test_long_streams_reach_the_rare_paths(maker, bounded):
    calls = [
        "standard_normal(n)", "standard_gamma(a * 4, (n, 3))", "beta(a, 0.9, (n, 3))", "geometric(a, (n, 3))",
        "poisson(10.0, n)", "binomial(70, a + 0.2, (n, 3))", "binomial(800, 0.3, n)",
        *(f"{bounded}(0, {end}, n)" for end in (3 * 2**30, 2**32, 3 * 2**60)),
    ]  # fmt: skip
    module = load(f"def f(rng, a, n):\n    return {', '.join(f'rng.{call}' for call in calls)}")
    compare(module.f, lambda: maker(1), CHANCES, 60_000, numba=True)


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


def test_the_hidden_generator_is_seeded_and_a_draw_of_one_element_is_a_condition(same):
    module = load("""
        def f(n):
            np.random.seed(n)
            level = 0.0
            for _ in range(n):
                if np.random.uniform(0, 1, 1) < 0.5:
                    level += np.random.ranf()
            return level
    """)
    same(module.f, 9)


def test_giving_up_leaves_the_generator_alone():
    module = load("def f(rng, scales):\n    return [rng.normal(0, scale) for scale in scales]")
    result, rng = staged(module.f, np.random.default_rng(0), CHANCES), np.random.default_rng(0)
    assert interpreted(result.program, result.parameters, module.f, (rng, np.array([1.0, -1.0]))) is GAVE_UP
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("bits", random_bits.BIT_GENERATORS)
@pytest.mark.parametrize("family", [np.random.Generator, np.random.RandomState])
def test_each_of_numpys_bit_generators_serves(family, bits):
    module = load("def f(rng, n):\n    return [rng.normal() + rng.choice(5) for _ in range(n)]")
    compare(module.f, lambda: family(getattr(np.random, bits)(1)), 5)


def test_other_bit_generators_are_refused():
    module = load("def f(rng, n):\n    return [rng.random() for _ in range(n)]")
    assert "Homemade" in refusal(module.f, np.random.Generator(type("Homemade", (np.random.PCG64,), {})(1)), 4).reason


def test_generators_made_in_one_trip_do_not_share_their_copies():
    module = load("""
        def f(rng, n):
            total = 0.0
            for seed in range(n):
                first, second = np.random.default_rng(seed), np.random.default_rng(seed + 9)
                total += first.random() - 2 * second.random() + 3 * rng.random() + first.normal()
            return total
    """)
    before = len(random_bits.BIT_COPIES)
    compare(module.f, lambda: np.random.default_rng(0), 200, numba=True)
    assert len(random_bits.BIT_COPIES) < before + 12


def runs_fast(source, *args):
    """Stages now, and gives a function that tells whether the fast path runs under the libraries as they are then."""
    function = load(source, HEADER).f
    result = staged(function, *args)
    return lambda: interpreted(result.program, result.parameters, function, args) is not GAVE_UP


@pytest.fixture
def upgrade(monkeypatch):
    """Changes a library as another release would, in a process that has not checked it yet."""

    def forget():
        for module in (distributions, known_answers):
            for name in (name for name in vars(module) if name.startswith("needs_")):
                getattr(module, name).problem.cache_clear()

    def change(*target):
        monkeypatch.setattr(*target)
        forget()

    yield change
    monkeypatch.undo()
    forget()


def test_another_version_number_alone_changes_nothing(upgrade):
    is_fast = runs_fast("def f(rng, n):\n    return [rng.normal() for _ in range(n)]", np.random.default_rng(0), 3)
    upgrade(np, "__version__", "2.99.0")
    assert is_fast()


def test_a_numpy_whose_method_draws_otherwise_is_noticed(upgrade, capsys, tmp_path):
    class Changed(np.random.Generator):
        def normal(self, loc, scale):
            return np.nextafter(super().normal(loc, scale), 0)

    rng, source = np.random.default_rng(0), "def f(rng, n):\n    return [rng.{}() for _ in range(n)]"
    normals, uniforms = (runs_fast(source.format(method), rng, 3) for method in ("normal", "uniform"))
    upgrade(np.random, "default_rng", lambda seed: Changed(np.random.PCG64(seed)))
    assert (normals(), normals(), uniforms()) == (False, False, True)
    problem = "this NumPy's `Generator.normal` draws other numbers"
    assert capsys.readouterr().err.count(problem) == 1
    result = staged(load(source.format("uniform")).f, rng, 3)
    upgrade(Changed, "uniform", Changed.normal)
    code = emit_function(Optimiser(result.program).under(Schedule()), "entry", result.parameters, result.taken)
    edits = [Edit(tmp_path / "fast.py", None, (support_for(code, f"_speedwell.{release()}") + code).encode())]
    apply_edits([*edits, *support_edits(edits)])
    assert unmet_requirements(tmp_path / "fast.py") == [problem.replace("normal", "uniform")]


def test_small_binomials_outlive_a_change_to_the_large_ones(upgrade):
    class Changed(np.random.Generator):
        __module__ = np.random.Generator.__module__

        def binomial(self, *args):
            return super().binomial(*args) + 1

    rng, source = np.random.RandomState(0), "def f(rng, n):\n    return [rng.binomial({}, 0.9) for _ in range(3)]"
    small, unknown = (runs_fast(source.format(n), rng, 200) for n in (60, "n"))
    upgrade(np.random, "Generator", Changed)
    staged_since = [runs_fast(source.format("n"), rng, n)() for n in (200, 400)]
    assert (small(), unknown(), *staged_since) == (True, False, True, False)


def test_a_python_that_samples_otherwise_is_noticed(upgrade):
    is_fast = runs_fast("def f(rng, n):\n    return [rng.sample(range(9), 2) for _ in range(n)]", random.Random(0), 3)
    assert is_fast()
    sample = random.Random.sample
    upgrade(random.Random, "sample", lambda *args: sample(*args)[::-1])
    assert not is_fast()


def test_a_python_with_other_heaps_is_noticed(upgrade):
    assert not known_answers.needs_known_heaps.problem()
    upgrade(heapq, "heappush", lambda heap, item: (heap.append(item), heap.sort()))
    assert "heapq" in known_answers.needs_known_heaps.problem()


@pytest.mark.parametrize(("count", "size"), [(21, 5), (22, 5), (85, 21), (86, 21), (277, 22), (278, 22)])
def test_samples_on_both_sides_of_pythons_change_of_method(count, size):
    compare(load("def f(rng, n, k):\n    return rng.sample(range(n), k)").f, lambda: random.Random(1), count, size)


@pytest.mark.parametrize(("count", "size"), [(10000, 201), (10001, 200), (10001, 201)])
def test_choices_on_both_sides_of_numpys_change_of_method(count, size):
    module = load("def f(rng, n, k):\n    return rng.choice(n, k, replace=False)")
    compare(module.f, lambda: np.random.default_rng(1), count, size)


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


@pytest.mark.parametrize("maker", [np.random.RandomState, np.random.default_rng])
def test_normal_vectors(maker):
    function = load("""
        def f(rng, cov, n):
            return [rng.multivariate_normal([1, at], cov + at, 2) for at in range(n)], rng.random()
    """).f
    cov = np.array([[2.0, -0.6], [-0.6, 1.0]])
    result = staged(function, maker(1), cov, 3)

    def run(cov):
        return interpreted(result.program, result.parameters, function, (maker(1), cov, 3))

    assert_same(function(maker(1), cov, 3), run(cov), rtol=1e-12)
    assert run(-cov) is GAVE_UP


def legacy_on(kind):
    return lambda seed: np.random.RandomState(kind(seed))


@pytest.mark.parametrize(
    ("make", "is_quick"),
    [
        (random.Random, True), (np.random.RandomState, True), (np.random.default_rng, True),
        (legacy_on(np.random.PCG64DXSM), True), (legacy_on(np.random.Philox), False),
    ],
)  # fmt: skip
def test_a_state_that_is_used_again_follows_its_generator(make, is_quick):
    def draw(generator):
        if isinstance(generator, random.Random):
            return generator.gauss(0, 1)
        return generator.normal(), generator.integers(9, dtype="i4") if hasattr(generator, "integers") else 0

    ours, theirs = make(3), make(3)
    for trip in range(700):
        state = random_bits.mirrored_state_of(ours)
        drawn = random_bits.random_fraction(state)
        if trip % 5 == 0:  # as when a kernel calls a function that has a fast path
            assert random_bits.random_fraction(random_bits.mirrored_state_of(ours)) == drawn
        if trip % 3:
            random_bits.commit_mirrored_state(ours, state)
            assert drawn == theirs.random()
        del state
        assert draw(ours) == draw(theirs)
    assert bool(random_bits.MIRRORS[id(ours)].pairs) == is_quick
