"""What a heap kernel hands back, what its collector must keep, and how deep it may go."""

import re
import sys

import pytest
from harness import load
from heaps import HEADER, compiled, table_of

test_memory = table_of(
    """
class Node:
    def __init__(self, value, rest=None):
        self.value, self.rest = value, rest

SHARED = [1]
ROOT = Node(SHARED, Node((SHARED, "text")))
ROOT.unnamed = "stays"

def churn():
    for size in range(600):
        waste = [Node(str(size)), [None] * size, {size: (size,)}, 2**70 + size]

def sums(items):
    for item in items:
        held = [item, str(item)]
        churn()
        yield held

def case_what_was_taken_comes_back_as_itself():
    return ROOT, ROOT.rest.value, ROOT.value is ROOT.rest.value[0], ROOT.rest.value is ROOT.rest.value
def case_new_cycles():
    items = []
    pair = items, Node(items)
    items += pair, {0: pair}
    ROOT.rest.rest = pair[1].rest = ROOT
    return pair
def case_an_object_that_is_cut_loose_still_changes():
    loose, ROOT.rest = ROOT.rest, None
    loose.value[0].append(2)
def case_fields_keep_the_order_of_their_first_assignment():
    one, other = Node(1), Node(2)
    one.a, one.b, other.b, other.a, ROOT.b, ROOT.a = range(6)
    return one, other
def case_an_equal_value_of_another_type():
    SHARED[0], ROOT.rest.rest = True, 0.0
def case_a_long_chain_of_objects():
    for value in range(30000):
        ROOT.rest = Node(value, ROOT.rest)
def case_a_long_chain_of_tuples():
    path = None
    for step in range(3000):
        path = step, path
    return [path]
def case_collections_while_things_are_half_made():
    return [(Node([at], churn()), {str(at): [at], churn(): 3**50 + at}, [[at], churn()][0]) for at in range(3)]
def case_collections_while_a_generator_waits():
    return [(pair, churn()) for pair in zip(sums(range(3)), sums([2**80, 0.5, "x"]))]
def case_collections_during_a_sort():
    return sorted(([at % 3, str(at)] for at in range(9)), key=lambda row: (churn(), [row[0]])[1])
def case_collections_while_only_the_middle_of_a_row_is_held():
    queue = deque([at] for at in range(1000))
    for _ in range(990):
        queue.popleft()
    churn()
    queue.appendleft([-1])
    return queue
def case_collections_with_much_alive():
    table = {}
    for step in range(120000):
        table[step % 5003] = Node((step, str(step)), table.get(step % 5003 + 1) if step % 3 else None)
    return sum(node.value[0] + int((node.rest or node).value[1]) for node in table.values())
def case_a_copy_has_the_fields_that_no_code_names():
    return copy.copy(ROOT)
""",
    bets=True,
)

DEEP = """
class Link:
    __slots__ = ("rest",)
    def __init__(self, depth):
        self.rest = Link(depth - 1) if depth else None
    def __len__(self):
        return 1 if self.rest is None else 1 + len(self.rest)

def plain(depth):
    kept = [depth]
    return plain(depth - 1) + kept[0] if depth else 0
@functools.lru_cache(2)
def cached(depth):
    return cached(depth - 1) + 1 if depth else 0
def counted():
    counts = Counter()
    counts[0] = counts
    return counts + counts
def summed(depth):
    return sum(summed(each) for each in [depth - 1]) if depth else 1
def listed(depth):
    return [listed(each) for each in [depth - 1]][0] if depth else 1
def yielded(depth):
    yield from yielded(depth - 1) if depth else [1]
def keyed(depth):
    return max([depth - 1], key=keyed) if depth else 1
def wrapped(depth):
    items = [1]
    for _ in range(depth):
        items = (item for item in items)
    return list(items)
def chain(depth, kind):
    link = None
    for _ in range(depth):
        link, rest = Link(0) if kind is Link else [link], link
        if kind is Link:
            link.rest = rest
    return link

def run(how, depth):
    if how == "counted":
        return counted()
    match how:
        case "plain": return plain(depth)
        case "cached": return cached(depth)
        case "summed": return summed(depth)
        case "listed": return listed(depth)
        case "yielded": return list(yielded(depth))
        case "wrapped": return wrapped(depth)
        case "keyed": return keyed(depth)
        case "constructed": return Link(depth) is None
        case "measured": return len(chain(depth, Link))
        case "copied": return copy.deepcopy(chain(depth, Link)) is None
        case "compared": return chain(depth, list) == chain(depth, list)
        case "shown": return len(str(chain(depth, list)))
"""


@pytest.fixture(scope="module")
def deep():
    return compiled(load(DEEP, HEADER).run, ("plain", 3), bets=False)


@pytest.mark.parametrize("how", re.findall(r'case "(\w+)"', DEEP))
def test_it_gives_up_before_python_runs_out_of_frames(deep, how):
    outcomes = [deep.outcome(how, int(20 * 1.15**step)) for step in range(32)]
    assert outcomes[0] == "same"
    assert "recursion" in outcomes[-1]


def test_a_counter_that_holds_itself_does_not_overflow_the_stack(deep):
    assert "recursion" in deep.outcome("counted", 0)


def test_a_cache_is_charged_no_more_than_python_charges(deep):
    assert deep.outcome("cached", sys.getrecursionlimit() * 2 // 5) == "same"


def test_it_goes_as_deep_as_a_raised_limit_allows(deep):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**6)
    try:
        assert deep.outcome("plain", 300_000) == "same" or sys.platform != "linux"
        assert "recursion" in deep.outcome("plain", -1)
    finally:
        sys.setrecursionlimit(limit)
