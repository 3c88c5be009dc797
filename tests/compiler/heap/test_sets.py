"""Sets in heap kernels. Whatever shows their order is compared with Python's."""

import random

import pytest
from harness import load
from heaps import HEADER, cases_in, compiled, suite

SAME = """
@dataclass(frozen=True)
class Point:
    x: int
    y: int

class Node:
    def __init__(self, name):
        self.name, self.near = name, set()

class Clash:
    def __init__(self, n):
        self.n = n
    def __hash__(self):
        return self.n % 3
    def __eq__(self, other):
        return self.n == other.n

Colour = enum.Enum("Colour", "RED GREEN BLUE")
WORDS = {"pear", "fig", "plum", "lime", "quince", "\\u03c0"}
GAPS = set(range(0, 400, 8))
GAPS -= set(range(0, 400, 40))
NODES = [Node(n) for n in range(20)]
KNOWN = set(NODES[:9])
FROZEN = {frozenset({1, 2}): "a", frozenset(): "b"}

def case_displays():
    a, b = 8, 0
    return list({a, b}), list({16, 8, 0, 24, 32}), list({a, *[16, 0], 24, *{32, 40}}), list({"x", "y", "z"}), {8, 0}

def case_constant_in_loop():
    return [x for x in {64, 8, 0, 16, -1}], [x in {1, "a", (2, 3)} for x in (1.0, "a", (2, 3), None)]

def case_comprehension():
    return list({x * x % 97 * 8 for x in range(60) if x % 3}), list({(x, y) for x in "ab" for y in range(4)})

def case_constructors():
    sources = ["hello", range(50, 0, -3), {3: 1, 11: 2, 19: 3}, {3: 1, 11: 2}.keys(), deque([9, 1]), Counter("abca")]
    return [list(set(each)) + list(frozenset(each)) for each in sources], set(), frozenset(), set(x for x in (8, 0))

def case_equal_numbers_are_one_member():
    return list(set([1.0, 1, True, 2, 2.0, -1, -2, 2**70, 0.5, None, -0.0, 0])), list({1.0, 7} & {1})

def case_errors():
    found = []
    try:
        {1}.remove(2)
    except KeyError:
        found.append("remove")
    try:
        set().pop()
    except KeyError:
        found.append("pop")
    return found

def case_comparisons():
    sets = [set(), {1}, {1, 2}, frozenset({1, 2}), {2, 3}]
    return [(a == b, a != b, a < b, a <= b, a > b, a >= b, bool(a), a == [1]) for a in sets for b in sets]

def case_frozensets_as_keys():
    table = {frozenset(pair): sum(pair) for pair in itertools.combinations(range(5), 2)}
    groups = set(table)
    groups.discard({0, 1})
    return table[frozenset([3, 1])], list(groups), {1, 2} in groups, FROZEN[frozenset([2, 1])], hash(frozenset("ab"))

def case_in_place_keeps_identity():
    a = b = {1, 2}
    c = d = frozenset(a)
    a |= {3}
    c |= {3}
    return a is b, b, c, d

def case_shown():
    print({8, 0, 3}, set(), frozenset({1}), frozenset(), [{"a"}], {Point(1, 2)})
    return f"{WORDS}", str(GAPS), repr({(1, 2)})

def case_taken():
    return list(WORDS), list(GAPS), sorted(WORDS), max(GAPS), sum(GAPS), "\\u03c0" in WORDS, [n.name for n in KNOWN]

def case_changed():
    GAPS.add(40)
    WORDS.discard("fig")
    KNOWN.add(NODES[15])
    return GAPS.pop(), GAPS, WORDS

def case_users_hashes():
    clashes = {Clash(n) for n in range(12)}
    clashes.remove(Clash(4))
    return [c.n for c in clashes], {Point(x % 3, x % 2) for x in range(9)}, [c.name for c in {c for c in Colour}]

def case_new_objects():
    nodes = [Node(n) for n in range(30)]
    for at, node in enumerate(nodes):
        node.near |= {nodes[at - 1], nodes[at // 2]}
    return sum(other.name for node in nodes for other in node.near), nodes

def case_copies():
    nested = [GAPS, {(1, 2), (3, 4)}, GAPS]
    deep = copy.deepcopy(nested)
    return list(copy.copy(GAPS)), list(GAPS.copy()), list(deep[0]), deep[0] is deep[2]

def case_as_a_factory():
    near = defaultdict(set)
    for n in range(40):
        near[n % 3].add(n * 8)
    return [list(each) for each in near.values()], isinstance(near[0], set), list(map(set, ["ab"]))

def case_keys():
    one, other = dict.fromkeys(range(0, 80, 8)), dict.fromkeys(range(0, 80, 16))
    return list(one.keys() & other.keys()), list(one.keys() & {8, 0}), list(GAPS & one.keys())

def case_keys_of_a_dict_from_a_set():
    return dict.fromkeys(GAPS, 0), [*WORDS], list(zip(GAPS, WORDS)), next(iter(GAPS))

def case_many_at_once():
    groups = [set(range(n, 200, n)) for n in (8, 4, 6)]
    joined = functools.reduce(set.union, groups)
    return set.intersection(*groups), set.union(*groups), set().union(*groups), joined

def case_how_far_an_iterator_is_read():
    one, other, third, fourth = [iter([1, 2, 3, 4]) for _ in range(4)]
    found = {1}.issubset(one), {1}.issuperset(other), {3}.isdisjoint(third), {1, 2}.intersection(fourth)
    return found, list(one), list(other), list(third), list(fourth)

def case_search():
    seen, queue = {(0, 0)}, deque([(0, 0)])
    while queue:
        x, y = queue.popleft()
        for step in (x + 1, y), (x, y + 1), (x - 1, y):
            if step not in seen and abs(step[0]) + step[1] < 30:
                seen.add(step)
                queue.append(step)
    return list(seen)

def case_large():
    members = set()
    for n in range(90_000):
        members.add(n * n)
    return list(members)
"""

GIVES_UP = {
    "case_grows_in_a_loop": "a set changes its size during a loop over it",
    "case_unhashable": "a list is not hashable",
    "case_set_in_a_set": "a set is not hashable",
    "case_nan": "a NaN is used as a key",
    "case_taken_nan": "a set holds a NaN",
    "case_list_operand": "this operator is not supported with a set and a list",
    "case_frozen_add": "`add` is not supported with a frozenset",
    "case_changed_member": "a member has changed since it went into its set",
}
FAILING = """
def case_grows_in_a_loop():
    for n in GAPS:
        GAPS.add(n + 1)

def case_unhashable():
    return [1] in WORDS

def case_set_in_a_set():
    GAPS.add({1})

def case_nan():
    return {math.nan}

ODD = {math.nan}

def case_taken_nan():
    ODD.add(1)

def case_list_operand():
    return GAPS | [1]

def case_frozen_add():
    frozenset().add(1)

def case_changed_member():
    members = {(clash := Clash(1)), Node(0)}
    clash.n = 2
    return members
"""


@pytest.fixture(scope="module")
def outcome():
    return suite(SAME + FAILING, bets=False)


@pytest.mark.parametrize("name", cases_in(SAME))
def test_it_does_what_python_does(outcome, name):
    assert outcome(name) == "same"


@pytest.mark.parametrize("name", GIVES_UP)
def test_it_gives_up_with_the_reason(outcome, name):
    assert GIVES_UP[name] in outcome(name)


STEPS = [
    "a.add(item)", "a.add(item)", "a.discard(item)", "seen.append(a.pop() if a else 0)", "a.clear()",
    "a |= b", "a &= b", "a -= b", "a ^= b", "a = a | b", "a = a & b", "a = a - b", "a = a ^ b",
    "a.update(other)", "a.update(other, b)", "a.intersection_update(other)", "a.difference_update(other)",
    "a.symmetric_difference_update(other)", "a = a.union(other, b)", "a = a.intersection(other)",
    "a = a.intersection(other, b)", "a = a.difference(other)", "a = a.difference(other, b)",
    "a = a.symmetric_difference(other)", "a = a.copy()", "a = set(other)", "a = {x for x in other}", "a = {*b, item}",
    "seen.append(list(frozenset(other) | a))", "seen.append(hash(frozenset(a)))",
    "seen.append((a.isdisjoint(other), a.issubset(other), a.issuperset(other), a <= b, a == b, item in a))",
    "seen.append(list(dict.fromkeys(other).keys() & a))",
]  # fmt: skip
SHUFFLE = """
def shuffle(sets, script):
    seen = []
    for step, first, second, item, other in script:
        a, b = sets[first], sets[second]
        other = b if other is None else other
{}
        sets[first] = a
        seen.append(list(a))
    return seen
""".format("\n".join(f"        if step == {at}:\n            {step}" for at, step in enumerate(STEPS)))


def random_script(draw, length):
    most = draw.choice([6, 30, 300])
    shapes = draw.sample([lambda n: n, lambda n: n * 64, lambda n: -n << 40, str, lambda n: (n, 1), lambda n: n / 4], 2)

    def item():
        return draw.choice(shapes)(draw.randrange(most))

    def other():
        kind = draw.choice([None, None, list, set, frozenset, dict.fromkeys])
        return kind and kind([item() for _ in range(draw.randrange(draw.choice([3, most])))])

    return [(draw.randrange(len(STEPS)), draw.randrange(3), draw.randrange(3), item(), other()) for _ in range(length)]


def test_random_operations_leave_the_order_that_python_does():
    """The kernel and Python take turns on one group of sets, and Python alone works on another."""
    module, draw = load(SHUFFLE, HEADER), random.Random(0)
    kernel = compiled(module.shuffle, ([set(), set(), set()], random_script(draw, 5)), bets=False).kernel
    for _ in range(100):
        ours, pythons, script = [set(), set(), set()], [set(), set(), set()], random_script(draw, 160)
        for start in range(0, 160, 20):
            part = script[start : start + 20]
            got = module.shuffle(ours, part) if start % 60 == 40 else kernel(vars(module), ours, part)[0]
            assert repr(got) == repr(module.shuffle(pythons, part))
            assert repr(ours) == repr(pythons)


HANDED_BACK = """
class Node:
    pass

def grow(old, count):
    nodes = [Node() for _ in range(count)]
    old.update(nodes[::2])
    return nodes, {(node, 1) for node in nodes}, {frozenset(nodes[:3]): 1}
"""


def test_python_finds_the_members_that_hash_by_an_address_that_was_not_known_yet():
    module = load(HANDED_BACK, HEADER)
    old = {first := module.Node()}
    nodes, pairs, table = compiled(module.grow, (old, 3), bets=False).kernel(vars(module), old, 50)[0]
    assert [node in old for node in [first, *nodes]] == [True, *[True, False] * 25]
    assert all((node, 1) in pairs for node in nodes)
    assert table[frozenset(nodes[:3])] == 1
