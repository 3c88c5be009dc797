"""Tables that grow, lists of arrays, objects that change, enumerations and digits, as small whole programs."""

import pytest
from harness import check, interpreted, load, refusal
from programs import check_program, gives_up, loaded


def program(setup, body):
    """`body` is that of a loop which is too long to unroll."""
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    return f"{setup}\ndef f():\n    global ball, best\n    seen = []\n    for k in range(70):\n{lines}    return seen\n"


NESTED = "T = {(i, j): {'up': 0, 'down': 1.5} for i in range(3) for j in range(2)}"
TABLES = [
    ("T = {((0, 0), 1): 0.5}", "key = ((k % 3, k % 2), k % 2)\nT[key] = T.get(key, 0.0) + k"),
    ("T = {3: 0}", "if k % 9 not in T.keys(): T[k % 9] = 0\nT[k % 9] += 0.5"),
    ("T = {(1, 'a'): 0, (0, 'b'): 0}", "T[k % 2, 'ba'[k % 2]] += k"),
    ("T = {-4.0: 'low', 0.5: 'high', 4: 'high'}", "seen.append(T.get((k - 9) / 2, 'low') + T[4.0])"),
    ("T = {'a': 1, 'b': 2}\ndef g(x, a, b): return a * x + b", "seen.append(g(k, **T))"),
    ("", "table = {n: k for n in range(k % 3)}\nother = table.copy()\nother[k] = 0\nseen.append(len(table) + len(other))"),
    ("T = {'old': 1}", "T['new'] = T['old'] + k"),
    ("T = Counter('aab')", "T['abc'[k % 3]] += 1"),
    ("T = defaultdict(float, {(3, True): 1.0})", "T[k % 5, np.float64(k) > 9] += 1"),
    ("T = defaultdict(lambda: np.zeros(2))\nfirst = T[0]", "T[k % 3][k % 2] += 1 + T[0].max()"),
    ("T = defaultdict(list)\nfirst = T[0]", "T[k % 3].append(k)"),
    ("T = {(0, 0)}", "if (k % 7, 0) not in T: T.add((k % 7, 0))"),
    (NESTED, "way = np.random.choice(['up', 'down'])\nT[k % 3, k % 2][way] += max(T[0, 0].values()) / 9"),
    (NESTED, "row = T[k % 3, 0]\nrow['up'] += k % 2\nseen.append(max(row, key=row.get))"),
    ("T = [{0: 0.5, 2: 1.0} for _ in range(70)]", "if k % 3 in T[k]: T[k][k % 3] += T[0].get(k, 7)"),
    ("T = {s: {a: [(0.5, s)] * (a + 1) for a in range(2)} for s in range(9)}", "for p, to in T[k % 9][k % 2]: seen.append(p * to)"),
    ("T = {'W1': np.ones(2), 'W2': np.ones((2, 2))}", "for n in range(1, len(T) + 1): T['W' + str(n)] = T[f'W{n}'] / 2"),
]  # fmt: skip
SWARM = """
class Bee:
    def __init__(self):
        self.place, self.trail = np.random.rand(2), []
        self.best = self.place
bees = [Bee() for _ in range(70)]
"""
LISTS = [
    ("xs = [np.arange(3) * (k + 2j) for k in range(12)]", "seen.append(xs[k % 12][::-1].imag if k % 2 else xs[k % 12].real)\nif k > 5: break"),
    ("xs = [np.ones(2) for _ in range(12)]", "xs[k % 12] = xs[0] + 1\nseen.append(copy.deepcopy(xs)[1][0])"),
    ("xs = [np.ones(2)]\nfirst = xs[0]", "xs.append(xs[-1] * 0.5)"),
    ("xs = [np.ones(6)[::2] * k for k in range(12)]", "seen.append(xs[k % 12])\nxs[k % 5][0] += 1"),
    ("xs = [np.arange(6.0)[::2], np.arange(4.0)] * 6", "seen.append(xs[k % 2])"),
    ("xs = [np.random.rand(2) for _ in range(12)]", "seen.append(xs[k % 5])\nxs[k % 7] = xs[k % 3] + 1"),
    (SWARM, "bee = bees[k]\nbee.place = bee.place + bee.best\nif k % 2: bee.best = bee.place"),
    (SWARM, "bees[k % 9].trail.append(k)\nbees[0].trail.extend([0.5, k])"),
    ("X, groups = np.ones((70, 2)), {0: [], 1: []}", "groups[k % 2].append(X[k])"),
    ("xs = list(range(9))", "xs.extend([k] * 2)\ndel xs[k % 3 : k % 3 + 2]\nseen.append(sum(xs[: k % 3] * 2))"),
    ("", "rows = [None] * (k + 1)\nfor n in range(k + 1): rows[n] = n / 2\nseen.append(np.array(rows).sum())"),
    ("grid = [[0] * 9 for _ in range(9)]", "seen.append(copy.deepcopy(seen[-1] if k else grid))\nseen[-1][k % 9][0] += 1\nif k > 3: break"),
    ("recent = deque([1.0], maxlen=3)", "recent.append(k)\nseen.append(sum(recent))"),
    ("", "ways = [0, 1, 2, 3]\nways.remove(k % 4)\nways.insert(k % 2, 9)\nseen.append(ways)"),
    ("xs = [np.ones(2), np.zeros(2)]", "seen.append((copy.deepcopy(xs), copy.deepcopy([[k], [1]]), copy.copy((k, 1))))"),
]  # fmt: skip
BALL = """
class Thing(abc.ABC):
    def __init__(self, x):
        super().__init__()
        self.x = x
class Ball(Thing):
    def __init__(self, x):
        super().__init__(x)
        self.v, self.trail = 0, []
    def fall(self):
        self.v -= 0.5
        self.x += self.v
        self.trail.append(self.x)
    @property
    def height(self):
        return self.x
    @height.setter
    def height(self, x):
        self.x = max(x, 0)
    def __setitem__(self, at, x):
        self.v = at * x
    def __contains__(self, x):
        return x < self.x
ball, other = Ball(3.0), Ball(1.0)
"""
HEALTH = """
class Health(enum.Enum):
    WELL, ILL = 0.5, 2.0
class Cell(enum.IntEnum):
    EMPTY, TREE = 0, 1
people, forest, mode = [Health.WELL] * 70, np.zeros(70, int), Health.ILL
"""
OBJECTS = [
    (BALL, "seen.append(Ball(k))\nseen[k // 2].fall()"),
    (BALL, "if k % 3: seen.append(Ball(k))\nif k % 2: seen.append(seen[0])\nif k: seen[-1].fall()"),
    (BALL, "ball.fall()\nif ball.x < 0: ball = Ball(random.random())"),
    (BALL, "(ball if random.random() < 0.5 else other).fall()"),
    (BALL, "if not hasattr(ball, 'hits'): ball.hits = 0\nball.hits += getattr(ball, 'mass', 2) + hasattr(k, 'shape')"),
    (HEALTH, "if mode == Health.ILL and people[k // 2] != mode: people[k] = mode\nseen.append(people[k].value)"),
    (BALL, "ball.height = 9.5 - k\nball[2] = k in ball"),
    (BALL + "balls = [Ball(1.0) for _ in range(70)]", "balls.append(Ball(0.5))\nballs.remove(balls[-1 - k % 2 * 9])"),
    ("best = None", "if best == None or random.random() < 0.1: best = None if k % 2 else k"),
    ("", "hit = False if k % 3 else np.ones(2)\nif hit is not False: seen.append(hit)"),
    (HEALTH, "if forest[k // 2] == Cell.EMPTY: forest[k] = Cell.TREE"),
    ("", "x = k if k % 3 else k / 7 if k % 2 else np.float64(k) / 7\nseen.append(round(x, 2))"),
    ("", "found = np.float64(k) > 3 if k % 2 else k > 9\nseen.append((found is True, found is False))"),
]  # fmt: skip
DIGITS = [
    "[int(bit) for bit in format(k, '04b')], f'{k:b}'[-1], list(map(int, '{0:03d}'.format(k * k)))",
    "bin(k).count('1'), bin(k)[2:].zfill(5)[1], len(str(k * 7)), np.binary_repr(k, 8).count('0')",
    "int(''.join(str(bit % 2) for bit in range(k % 9 + 1)), 2), int(''.join(map(str, [k % 10, 1])))",
]


@pytest.mark.parametrize(("setup", "body"), [*TABLES, *LISTS, *OBJECTS, *(("", f"seen.append(({d}))") for d in DIGITS)])
def test_a_program_leaves_what_python_would(setup, body):
    check_program(program(setup, body))


@pytest.mark.parametrize(("setup", "body"), [LISTS[3], OBJECTS[1]])
def test_in_a_kernel(setup, body):
    check_program(program(setup, body), numba=True)


@pytest.mark.parametrize("start", ["[]", "[0]"])
def test_a_list_that_is_read_and_grows_is_accepted_again(start):
    check_program(program(f"times = {start}", "times.append(times[-1] + 0.5 if times else 0)"), calls=2)


def test_a_part_of_an_array_in_a_list_is_still_a_view():
    result = check_program(
        source := program("xs = [np.arange(8.0)[::2] for _ in range(12)]", "seen.append(xs[k % 3][:0:-2])")
    )
    module = loaded(source)
    for k, view in enumerate(interpreted(result.program, result.parameters, module.f, ())[:3]):
        view[:] = -1
        assert module.xs[k].tolist() == [0, -1, 4, -1]


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("T = {0.5: 1}", "seen.append(T.get(k * math.inf))"),
        ("T = [{0: 0.5} for _ in range(70)]", "T[k][k % 2] = 1.0"),
        ("", "seen.append([digit == '1' for digit in format(5 - k, 'b')])"),
        ("", "seen.append(int(''.join([str(k), str(k)])))"),
    ],
)
def test_what_is_left_to_python(setup, body):
    assert gives_up(program(setup, body))


@pytest.mark.parametrize(
    ("setup", "body", "reason"),
    [
        (SWARM, "bees[k].trail.append(len(bees[0].trail))", "grows inside"),
        (SWARM, "bees[k].best += 1\nseen.append(bees[k].place[0])", "overlap"),
        ("", "row = [k]\nseen.append(copy.deepcopy([row, row]))", "deepcopy"),
        ("", "rows = [list(range(k))] * 20\nseen.append(len(copy.deepcopy(rows)))", "twice"),
        ("rows = [[k] for k in range(70)]", "rows[k] = rows[0]\nseen.append(len(copy.deepcopy(rows)))", "twice"),
        ("xs = list(np.eye(70))", "xs[k] = xs[0]\nseen.append(len(copy.deepcopy(xs)))", "twice"),
        ("T = {'a': 1}\ndef g(a): return a", "seen.append(g(a=k, **T))", "given twice"),
        ("z = np.array(2.0)", "seen.append(z)", "cannot hand back"),
        ("z = np.array(2.0)", "z.reshape(1)[0] = k", "0-D array"),
        ("z = np.array(2.0)", "np.atleast_1d(np.asarray(z))[0] = k", "0-D array"),
        ("z = np.array(2)", "seen.append(len([1, 2] * z))", "0-D array"),
    ],
)
def test_what_is_refused(setup, body, reason):
    assert reason in refusal(loaded(program(setup, body)).f).reason


@pytest.mark.parametrize(
    "body",
    [
        "return z, np.asarray(z), np.array(z), z.copy(), z.astype(float)",
        "x = z\n for k in range(70): x = x / 2 if k % 2 else x\n return x",
        "m = M\n for k in range(70): m = m * M if v[k] > 1 else m\n return m",
        "m = M * 2\n return m, [m for _ in v]",
    ],
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_an_unusual_array_stays_one_object_and_a_copy_is_another(body):
    check_program(f"z, M, v = np.array(2.0), np.matrix(np.eye(2)), np.ones(70)\ndef f():\n {body}")


def test_the_users_array_of_rank_zero_is_not_handed_back_as_a_copy():
    assert gives_up("z, v = np.array(2.0), np.ones(70)\ndef f():\n x = z\n for e in v: x = max(x, e)\n return x")


def test_a_helper_is_inlined_once_for_a_string_that_varies():
    setup = "def step(way):\n    return random.random() * 1234.5 if way != 'stay' else 0.0"
    result = check_program(program(setup, "seen.append(step(np.random.choice(['up', 'down', 'stay'])))"))
    assert repr(result.program.body).count("1234.5") == 1


def test_a_string_that_a_loop_builds_is_refused():
    source = "def f():\n    text = ''\n    for _ in range(99): text += random.choice('HT')\n    return text"
    assert "string is built" in refusal(loaded(source).f).reason


def test_a_loop_that_would_index_an_empty_list_has_no_trips():
    module = load("""
        def weighted(a, weights):
            total = a[0]
            for k in range(1, len(weights) + 1):
                total += weights[k - 1] * a[k]
            return total
        def f(a):
            return weighted(a, [])
    """)
    check(module.f, module.np.arange(3.0), numba=False)
