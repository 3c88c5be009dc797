"""The user's own lists, dicts and objects are read, changed and handed back as the original would."""

import numpy as np
import pytest
from harness import agrees, check, load, refusal

CLASSES = """
import bisect, heapq, math
from collections import Counter, defaultdict, deque, namedtuple
import numpy as np

Point = namedtuple("Point", "x y")

class Body:
    pull = 2
    def __init__(self, x):
        self.x, self.v, self.kind, self.spot, self.at = x, 0, "ab"[x > 1], np.array([x, 1.0]), (x, 1)
    def move(self, dt):
        self.x += self.v * dt
    @property
    def energy(self):
        return self.pull * self.v**2

class Spring:
    def __init__(self, a, b):
        self.a, self.b = a, b

def bodies(n=11):
    return [Body(0.3 * k) for k in range(n)]

def chain():
    made = bodies()
    return made, [Spring(a, b) for a, b in zip(made, made[1:])]
"""
NUMBERS, GRID, RAGGED = "[0.5, 2.0, -1.0, 4.0]", "[[1.0, 2.0, 3.0], [4.0, 5.0, 7.0]]", "[[1, 2], [], [0], [2, 1, 0]]"
CASES = [
    (NUMBERS, "return sum(x * x for x in a), a[-1], len(a), max(a), 2.0 in a, a.index(4.0), a[1:3], a"),
    (NUMBERS, "for i in range(1, len(a)):\n a[i] += a[i - 1]"),
    (NUMBERS, "return np.mean(a), np.array(a) * 2, a + [1.0], a.copy(), np.ones(4) * a"),
    (NUMBERS, "a[:] = [x / 2 for x in a]"),
    (NUMBERS, "b = [0.0 for _ in a]\nfor k in range(3):\n b[:] = [x + y for x, y in zip(a, b)]\n b[k:k + 2] = a[:2]\nreturn b"),
    (NUMBERS, "d = dict(low=a[0], high=a[3])\nreturn [d['high'] - d['low'] * x for x in a]"),
    (NUMBERS, "for i in range(5):\n a.append(a[-1] + a[-2])\nreturn a"),
    (NUMBERS, "a.sort(reverse=True)\na.insert(1, 9.0)\na.remove(2.0)\na.reverse()\nreturn a.pop()"),
    (NUMBERS, "return sorted(a), sorted(range(len(a)), key=lambda i: abs(a[i] - 3)), bisect.bisect(a, 1.0)"),
    (NUMBERS, "h = []\nfor i, x in enumerate(a):\n heapq.heappush(h, (x, i))\nreturn heapq.heappop(h), h"),
    ("[0] * 5", "for i in range(3):\n a[i] += 0.5 * np.float64(i)"),
    ("[1, 2.5, True]", "return [x * 2 for x in a]"),
    ("[]", "for i in range(4):\n a.append((i, i / 2))\na += [(9, 0.5)]"),
    ("[None, 'x']", "for i in range(4):\n a.append(np.ones(2) * i)"),
    (f"({NUMBERS}, {NUMBERS})",
     "u, v = a\nfor _ in range(3):\n for i in range(4):\n  v[i] = u[i - 1] + 1\n u, v = v, u\nreturn u"),
    (GRID, "for i in range(len(a)):\n for j in range(len(a[0])):\n  a[i][j] *= i + j\nreturn a[1], np.array(a)"),
    (GRID, "for i in range(3):\n a[0], a[1] = a[1], a[0]\n a[0][i] = -1.0"),
    (GRID, "for _ in range(3):\n a = [[x + 1 for x in row] for row in a]\nreturn a"),
    ("[[0.0] * 2] * 3", "for row in a:\n row[0] += 1"),
    (RAGGED, "return [sum(len(a[j]) for j in row) for row in a], max(a, key=len)"),
    ("('kitten', 'sitting')", "u, v = a\nreturn [u[i] != v[j] for i in range(len(u)) for j in range(len(v))]"),
    ("tuple(range(20))", "return sum(a[i] * i for i in range(len(a)))"),
    ("[(k, k / 2, 'ab'[k % 2]) for k in range(12)]", "return [x * y for x, y, tag in a if tag == 'a']"),
    ("[(k, k / 2) for k in range(12)]", "for i, (x, y) in enumerate(a):\n a[i] = (y, x)"),
    ("Point(1, 2.5)", "x, y = a\nreturn [x * k + y * a[0] + len(a) for k in range(12)]"),
    ("[Point(k, 2.0) for k in range(12)]", "return sum(p.x * p[1] for p in a) + sum(x - y for x, y in a)"),
    ("[np.arange(k + 1.0) for k in range(12)]", "for row in a:\n row -= row.mean()"),
    ("[np.ones((2, 3)), np.ones(3), 2]", "for _ in range(3):\n a[1] = a[1] * a[2] + a[0][0]"),
    ("[math.sin, math.cos]", "return [f(k) for f in a for k in range(20)]"),
    ("bodies()",
     "for p in a:\n for q in a:\n  if p is not q and p != q:\n   p.v += q.x - p.x\nfor p in a:\n p.move(0.1)"),
    ("bodies()", "for p in a:\n p.spot += p.x\n p.at = (p.at[0] + 1, 2)\n if p.kind == 'a':\n  p.kind = 'c'"),
    ("bodies()", "return min(a, key=lambda p: abs(p.x - 1)), [p for p in a if p.x > 2], sum(p.energy for p in a)"),
    ("bodies()", "a.sort(key=lambda p: -p.x)\na.pop().x = 5.0\na[0].x = 7.0"),
    ("bodies(3)", "for p in a:\n p.fresh = p.x * 2"),
    ("bodies()", "for p in a[2:]:\n old = p.spot\n p.spot = old * 2\n old += 1\n p.spot[0] = old[1]"),
    ("{(1, 2), (3, 4)}", "return [(i, i + 1) in a for i in range(5)]"),
    ("{}", "for i in range(40):\n a[i % 23, -i // 30] = a.get((i % 23, -1), 0) + i / 2\nreturn a"),
    ("Counter()", "for i in range(40):\n a['xyz'[i % 3]] += 1"),
    (RAGGED, "by = defaultdict(list)\nfor i, row in enumerate(a):\n for j in row:\n  by[j].append(i)\nreturn by"),
    (NUMBERS, "d = dict()\nfor x in a:\n if int(x) % 2 not in d:\n  d[int(x) % 2] = 0\n d[int(x) % 2] += x\nreturn d"),
    (RAGGED, "c = Counter(j for row in a for j in row)\nreturn c, c[9], max(c, key=c.get), list(c.items())"),
    (RAGGED, "seen, todo = set([3]), deque([3])\nwhile todo:\n for j in a[todo.popleft()]:\n  if j not in seen:\n"
             "   seen.add(j)\n   todo.append(j)\nreturn seen, sorted(seen)"),
    (NUMBERS, "last = deque(maxlen=2)\nfor x in a:\n last.append(x)\nreturn last, sum(last), np.mean(last)"),
    (NUMBERS, "best = a\nfor i in range(len(a)):\n if a[i] > 1:\n  best = a[:i]\nreturn sum(best), i in {1, 3}"),
    ("chain()", "for p in a[0]:\n p.v = 1.0\nfor s in a[1]:\n s.a.v += s.b.x\n s.b.v -= s.a.v"),
    ("[{'x': k, 'w': 0.5, 'name': object} for k in range(12)]", "for r in a:\n r['w'] *= r['x'] + r.get('y', 1)"),
    ("{k * k: k / 2 for k in range(12)}",
     "for k in range(50):\n if k in a:\n  a[k] += a.get(k + 3, 0.0)\nreturn sum(a.values())"),
    ("{(k, -k): [k] * k for k in range(12)}", "return [sum(a[i, j]) for (i, j), row in a.items()], len(a)"),
    ("{'u': 1.5, 'v': 2}", "for key, value in a.items():\n a[key] = value * a.get('w', 3) + len(a) + ('u' in a)"),
    (NUMBERS, "return [{'at': i, 'x': x, 'tag': 'up' if x > 0 else 'down'} for i, x in enumerate(a)]"),
    ("[]", "for i in range(20):\n a.append(dict(step=i, loss=i / 2))"),
    ("[{'step': -1}]", "for i in range(20):\n row = {'step': i}\n row['loss'] = i / 2\n a.append(row)"),
    (NUMBERS, "best = {'gain': 0.0, 'at': None}\nfor i, x in enumerate(a):\n if x > best['gain']:\n"
              "  best = {'gain': x, 'at': i}\nreturn best"),
    (NUMBERS, "d = {'n': 0, 'sum': 0}\nfor x in a:\n d['n'] += 1\n d['sum'] += x\nreturn d, {**d, 'n': 1}, d.copy()"),
    (NUMBERS, "d = {'up': 0, 'down': 0}\nfor x in a:\n d['up' if x > 0 else 'down'] += 1\nreturn d"),
    (NUMBERS, "out, d = [], {'x': 0.0}\nfor x in a:\n d['x'] = x\n out.append(d.copy())\nreturn out"),
    (RAGGED, "return Counter(j for row in a for j in row).most_common(2)"),
    (NUMBERS, "import copy\nfrom math import sqrt as root\nb = copy.deepcopy(a)\ndel a[1]\nt = root(b[0])\ndel b\nreturn t"),
    (GRID, "import copy\nb = copy.deepcopy(a)\nfor row in b:\n row[0] += 1\nreturn b"),
    (RAGGED, "def flat():\n for row in a:\n  yield from row\nreturn sum(flat())"),
]  # fmt: skip


def compiled(argument, body):
    module = load(f"def f(a):\n {body.replace(chr(10), chr(10) + ' ')}\n", CLASSES)
    return module.f, eval(argument, vars(module))


@pytest.mark.parametrize(("argument", "body"), CASES)
def test_containers(argument, body, same):
    same(*compiled(argument, body))


def test_a_kernel_serves_other_lists_and_declines_unlike_ones():
    function, grid = compiled(GRID, "for row in a:\n for j in range(len(row)):\n  row[j] = 1 / row[j]")
    run = check(function, grid)
    assert agrees(function, run, [[[2.0] * 5 for _ in range(7)]])
    for unlike in ([[1.0], [1.0, 2.0]], [[1.0, 2]], [[1.0, 0.0]], [[2.0]] * 2, [[np.float64(1)]]):
        assert not agrees(function, run, [unlike], may_give_up=True)


def test_objects_and_dicts_in_a_kernel():
    body = "for p in a[0]:\n p.x += a[1].get(int(p.x), 0.5)\n a[2].append(p)\nreturn sorted(p.x for p in a[0])"
    check(*compiled("bodies(), {0: 4.0, 2: 1.0}, []", body))


def test_results_are_the_very_objects():
    function, bodies = compiled("bodies()", "return a, max(a, key=lambda p: p.x)")
    same, best = check(function, bodies)(bodies)
    assert same is bodies
    assert best is bodies[-1]


@pytest.mark.parametrize("maker", ["{'x': x}", "Spring(x, 1)"])
def test_an_object_that_is_collected_twice_is_one_object(maker):
    body = f"out = []\nfor x in a:\n if x > 0:\n  last = {maker}\n out.append(last)\nreturn out, last"
    function, numbers = compiled("[0.5, -1.0, 0.5, -2.0]", body)
    out, last = check(function, numbers)(numbers)
    assert [[one is other for other in out] for one in (out[0], last)] == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_a_dict_that_changes_after_it_is_collected_is_never_copied():
    body = "out, d = [], {'x': 0.0}\nfor x in a:\n d['x'] = x\n out.append(d)\nreturn out"
    function, numbers = compiled("[0.5 * k for k in range(70)]", body)
    assert refusal(function, numbers).line


@pytest.mark.parametrize(
    ("argument", "body", "reason"),
    [
        ("[1.0, None] * 40", "return sum(x for x in a if x)", "different types"),
        ("[2**70, 1]", "return sum(x for x in a)", "64 bits"),
    ],
)
def test_refusals(argument, body, reason):
    assert reason in refusal(*compiled(argument, body)).reason
