"""Checkpoints and facts of sets, caches, and structures that are deep or large."""

import functools
import gc
import sys
from dataclasses import dataclass

import pytest

from speedwell.observe.checkpoint import NAMED_OF_ONE_CLASS, Checkpoint
from speedwell.verify.facts import Tolerance, difference, facts_of
from speedwell.verify.outcome import outcome_of

MANY = NAMED_OF_ONE_CLASS + 50


class Node:
    def __init__(self, value, following=None):
        self.value, self.following = value, following


@dataclass(slots=True, eq=False)
class Slotted:
    value: object


class Named(Node):
    def __hash__(self):
        return hash(self.value)


def linked(count, last=0, link=Node):
    head = link(last, None)
    for value in range(count):
        head = link(value, head)
    return head


def changes(checkpoint, first, second, tolerance=None):
    one, other = (
        outcome_of(lambda values, call=call: {"result": call(**values)}, checkpoint, checkpoint.restore())
        for call in (first, second)
    )
    assert not one.error and not other.error
    return difference(one.facts, other.facts, tolerance)


def test_a_set_goes_back_with_its_order_its_gaps_and_its_next_pop():
    def made():
        members = set(range(0, 800, 8))
        members -= set(range(0, 800, 48))
        members.pop()
        return members

    def used(members):
        members.update(range(0, 200, 24))
        return [members.pop() for _ in range(5)], list(members)

    checkpoint, expected = Checkpoint({"members": made()}), used(made())
    for spoil in (used, set.clear, lambda members: members.update(range(5000))):
        spoil(checkpoint.restore()["members"])
        assert used(checkpoint.restore()["members"]) == expected


def test_a_restored_set_holds_one_reference_to_each_member():
    members = {node := Node(1)}
    checkpoint = Checkpoint({"members": members})
    before = sys.getrefcount(node)
    members.clear()
    checkpoint.restore()
    gc.collect()
    assert node in members and sys.getrefcount(node) == before


def test_keys_and_members_are_followed_and_found_again():
    key, member = Named(1), Node(2)
    table = {key: "here"}
    checkpoint = Checkpoint({"table": table, "members": {member}})
    key.value = member.value = 99
    checkpoint.restore()
    assert (key.value, member.value, table[key]) == (1, 2, "here")


@pytest.mark.parametrize("most", [None, 3])
def test_a_cache_goes_back_and_is_compared(most):
    worked_out = []

    @functools.lru_cache(most)
    def boxed(n):
        worked_out.append(n)
        return [n]

    for n in (1, 2, 3, 1):
        boxed(n)
    checkpoint = Checkpoint({"boxed": boxed})
    boxed(1).append(0), boxed(4), boxed(5)
    checkpoint.restore()
    assert boxed.cache_info() == (1, 3, most, 3) and worked_out == [1, 2, 3]
    assert [boxed(4), boxed(1), boxed(3), boxed(2)] == [[4], [1], [3], [2]]
    assert worked_out == [1, 2, 3, 4, *[2] * bool(most)]
    assert not changes(checkpoint, lambda boxed: boxed(7), lambda boxed: boxed(7))
    assert "the cache of boxed" in changes(checkpoint, lambda boxed: boxed(1) and 0, lambda boxed: 0)


def test_another_order_of_a_set_is_a_difference():
    assert difference(facts_of(set([0, 8])), facts_of(set([8, 0])))
    checkpoint = Checkpoint({"members": set()})
    assert changes(checkpoint, lambda members: members.update([0, 8]), lambda members: members.update([8, 0]))


def test_an_order_that_rests_on_new_addresses_is_no_difference():
    def graph(members, last=0):
        nodes = [Node(0, set()) for _ in range(40)]
        for at, node in enumerate(nodes):
            node.following |= {nodes[at - 1], nodes[at // 2], (nodes[at - 7], 1)}
        members.update(nodes[last::2], map(Node, range(9)))
        kept.append(nodes)
        return nodes

    kept, checkpoint = [], Checkpoint({"members": set()})
    assert not changes(checkpoint, graph, graph)
    assert changes(checkpoint, graph, functools.partial(graph, last=1))


@pytest.mark.parametrize("link", [Node, lambda *both: both, lambda *both: list(both), lambda a, b: {a: b}])
def test_the_far_end_of_a_long_chain_counts(link):
    first, same, other = (facts_of(linked(100_000 if link is Node else 3000, last, link)) for last in (0, 0, 1))
    assert not difference(first, same) and difference(first, other)


def test_a_value_is_swapped_at_the_far_end_of_a_chain_of_tuples():
    checkpoint = Checkpoint({"chain": linked(5000, "old", lambda *both: both)})
    chain = checkpoint.restore(lambda value: "new" if value == "old" else value)["chain"]
    while chain[1]:
        chain = chain[1]
    assert chain == ("new", None)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (Node, lambda node: setattr(node, "value", -1)),
        (Node, lambda node: setattr(node, "more", 0)),
        (Slotted, lambda node: setattr(node, "value", -1)),
        (Slotted, lambda node: delattr(node, "value")),
        (lambda n: [n], list.pop),
        (lambda n: {n: 0, "a": 0}, lambda table: table.update(a=0.0)),
        (lambda n: (n, [{Node(n): 0}]), lambda pair: setattr(next(iter(pair[1][0])), "value", -1)),
    ],
)
def test_an_object_in_a_crowd_is_compared_and_put_back(make, change):
    things = list(map(make, range(MANY)))
    before, checkpoint = facts_of(things), Checkpoint({"things": things})
    assert checkpoint.crowds
    assert changes(checkpoint, lambda things: None, lambda things: change(things[-1]) and None)
    checkpoint.restore()
    assert not difference(before, facts_of(things))


def test_values_in_a_crowd_are_swapped():
    things = [each for n in range(MANY) for each in (Node(1.0), Slotted(1.0), [1.0], {n: 1.0})]
    Checkpoint({"things": things}).restore(lambda value: 2.0 if type(value) is float else value)
    assert [things[-4].value, things[-3].value, *things[-2], *things[-1].values()] == [2.0] * 4


def test_sharing_counts_in_bulk():
    rows = [[] for _ in range(30_000)]
    assert difference(facts_of([*rows, rows[-1]]), facts_of([*rows, rows[-2]]))


def test_a_float_in_bulk_is_held_to_the_scale_of_its_own_list():
    def bodies(small, beside_large):
        return facts_of([*[[1e20, 1.0] for _ in range(25_000)], [1e20, beside_large], [small]])

    assert not difference(bodies(1.0, 1.0), bodies(1.0 + 1e-13, 2.0), Tolerance())
    assert difference(bodies(1.0, 1.0), bodies(1.001, 1.0), Tolerance())
