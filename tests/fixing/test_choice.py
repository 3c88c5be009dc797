"""Which regions are asked about, in what order, and which of them end up in the patch. The profiles are made up."""

from dataclasses import replace

import pytest

from speedwell.candidate import Candidate, Grade, Refusal
from speedwell.fixing.child.hot_regions import first_offers, recursion_in
from speedwell.fixing.child.search import Search
from speedwell.fixing.events import Examined, Usage, Verified
from speedwell.fixing.heat import Heat
from speedwell.fixing.plans import (
    Pick,
    best_plan,
    first_picks,
    let_down_by,
    safer_plans,
    with_shorter_code,
    without_idle_numba,
)
from speedwell.observe.regions import blocks_of
from speedwell.observe.sampler import Profile, Stack, StackFrame

TEXT = """\
def step(x):
    return x * x + 1
def train(data):
    for epoch in range(9):
        total = zeros(3)
        for x in data:
            total += step(x)
        log(total)
        print(spread(total))
        total.backward()
    return total
train(load())
"""
ARRIVALS = {2: 900_000, 4: 1, 7: 900_000, 12: 1}


def stack(seconds, *places, library=""):
    frames = (StackFrame("p.py", name, line, 14, line, 15) for name, line in [("<module>", 12), *places])
    return Stack(tuple(frames), library, library, "running", "main", seconds)


def explore(stacks, speedup):
    """`speedup` takes a region's lines, and gives its gain or the line that is refused."""
    heat = Heat(Profile(tuple(stacks), {}, frozenset()))
    offers = [offer for block in blocks_of("p.py", TEXT) for offer in first_offers(block, heat)]
    search = Search(heat, offers, lambda offer: ARRIVALS.get(offer.region.first_line, 9))
    asked, examined = [], []
    while offer := search.next():
        region = offer.region
        asked.append(lines := (region.first_line, region.last_line))
        answer = speedup(lines, region.kind)
        if isinstance(answer, float):
            verified = Verified(Candidate(region, offer.entry, "", "", "", Grade.IDENTICAL), answer, 0, 1, 1, 8)
            verdict = {"passed": (verified,)}
        else:
            at = next((i for i, node in enumerate(region.body) if node.lineno <= answer <= node.end_lineno), 0)
            verdict = {"refusal": Refusal("p.py", answer, "no", at)}
        examined.append(Examined(region, offer.cover, offer.block.depth, 1, **verdict))
        search.record(offer, examined[-1])
    plan = best_plan(first_picks(examined, heat), heat)
    return asked, sorted(
        (p.examined.region.first_line, p.examined.region.last_line, p.examined.region.kind) for p in plan
    )


LOOP = [stack(6, ("train", 7), ("step", 2)), stack(4, ("train", 7))]


def test_the_innermost_region_that_covers_all_and_is_entered_rarely_comes_first_with_its_allocation():
    assert explore(LOOP, lambda *_: 100.0) == ([(5, 7)], [(5, 7, "run")])


def test_the_runs_and_expressions_around_a_refusal_are_covered():
    def compiler(lines, kind):
        refused = [line for line in (8, 9, 12) if lines[0] <= line <= lines[1] and (kind, line) != ("expression", 9)]
        return refused[0] if refused else 100.0

    stacks = [*LOOP, stack(0.2, ("train", 8)), stack(0.2, ("train", 9))]
    assert explore(stacks, compiler)[1] == [(5, 7, "run"), (9, 9, "expression")]


def test_a_weak_outer_gain_gives_way_to_a_strong_inner_one():
    assert explore(LOOP, lambda lines, _: 50.0 if lines == (2, 2) else 1.3)[1] == [(2, 2, "tail")]


def test_a_helper_whose_calls_are_brief_gives_way_to_the_loop_of_one_of_its_callers():
    stacks = [stack(3, ("train", 7), ("step", 2)), stack(3, ("step", 2))]

    def compiler(lines, kind):
        return {(2, 2): 4.0, (5, 7): 100.0}.get(lines, lines[0])

    assert explore(stacks, compiler)[1] == [(2, 2, "tail"), (5, 7, "run")]


CALLER = """\
def loss(batch):
    for row in batch:
        total += row
    return total
def train(seed):
    rng = default_rng(seed)
    table = zeros(9)
    for epoch in range(9):
        table[epoch] = loss(rng.random(9))
        spread(table)
    return table
train(1)
"""


@pytest.mark.parametrize(
    ("outside", "asked", "chosen"),
    [(0.01, [(2, 4)], (2, 4)), (0.06, [(2, 4), (7, 11)], (7, 11)), (5, [(2, 4), (7, 11)], (7, 11))],
)
def test_the_slow_function_comes_first_and_its_caller_only_for_a_quarter_more(monkeypatch, outside, asked, chosen):
    """The caller's region takes in the array that it fills, and not the random generator."""
    monkeypatch.setitem(globals(), "TEXT", CALLER)
    monkeypatch.setitem(globals(), "ARRIVALS", {7: 1})
    stacks = [stack(10, ("train", 9), ("loss", 3)), stack(outside / 2, ("train", 9)), stack(outside / 2, ("train", 10))]
    got = explore(stacks, lambda lines, _: 100.0 if lines in [(2, 4), (7, 11)] else lines[0])
    assert [lines for lines in got[0] if lines in [(2, 4), (7, 11)]] == asked and got[1] == [(*chosen, "tail")]


def test_a_nest_of_loops_is_taken_from_its_top(monkeypatch):
    text = (
        "def train(rows):\n    for row in rows:\n        for x in row:\n            step(x)\n" + "\n" * 7 + "train(1)\n"
    )
    monkeypatch.setitem(globals(), "TEXT", text)
    monkeypatch.setitem(globals(), "ARRIVALS", {2: 1, 3: 50, 4: 900_000, 12: 1})
    assert explore([stack(10, ("train", 4))], lambda *_: 100.0)[0] == [(2, 4)]


@pytest.mark.parametrize(("seconds", "lines", "kept"), [(0.02, 1, 1), (0.1, 10, 2), (0.1, 100, 1), (0.4, 999, 2)])
def test_a_small_region_has_to_pay_for_its_lines(seconds, lines, kept):
    heat = Heat(Profile((stack(10.0, ("train", 7)), stack(seconds, ("step", 2))), {}, frozenset()))
    blocks = {block.scope.name: block for block in reversed(blocks_of("p.py", TEXT))}
    picks = []
    for number, name in enumerate(["train", "step"]):
        region = blocks[name].run(0, 1)
        verified = Verified(Candidate(region, "", "x\n" * lines, "", "", Grade.IDENTICAL), 10.0, 0, 1, 1, 8)
        picks.append(Pick(Examined(region, {number: 1}, 0, 1), verified))
    assert len(best_plan(picks, heat)) == kept


def test_numpy_wins_within_a_quarter_and_shorter_code_within_less():
    heat = Heat(Profile((stack(10.0, ("train", 7)), stack(1.0, ("train", 8))), {}, frozenset()))
    region = next(first_offers(blocks_of("p.py", TEXT)[0], heat)).region

    def chosen(needs, speedup):
        rivals = [("long" * 9, ("numba",), 100.0), ("short", needs, speedup)]
        passed = [
            Verified(Candidate(region, "", c, "", "", Grade.IDENTICAL, needs=n), s, 0, 1, 1, 8) for c, n, s in rivals
        ]
        plan = with_shorter_code((Pick(Examined(region, {0: 1}, 0, 1, tuple(passed)), passed[0]),), heat)
        return without_idle_numba(plan, heat)[0].verified.candidate.code[:5]

    assert [chosen((), 30.0), chosen((), 15.0)] == ["short", "longl"]
    assert [chosen(("numba",), 70.0), chosen(("numba",), 30.0)] == ["short", "longl"]


def test_backward_is_charged_to_the_code_that_built_the_graph():
    backward = stack(20, ("train", 10), library="torch._tensor.Tensor.backward")
    update = stack(1, ("train", 8), library="torch.optim.optimizer.step")
    assert Heat(Profile((*LOOP, backward, update), {}, frozenset())).seconds == [18, 12, 0, 1]


def test_recursion_is_refused_from_the_samples_alone():
    heat = Heat(Profile((stack(1.0, ("train", 7), ("step", 2), ("step", 2)),), {}, frozenset()))
    offers = {o.region.first_line: o for block in blocks_of("p.py", TEXT) for o in first_offers(block, heat)}
    assert recursion_in(offers[4], heat) == Refusal("p.py", 2, "`step` is recursive", 0, (2, 14, 2, 15))
    plain = Heat(Profile((stack(1.0, ("train", 7), ("step", 2)),), {}, frozenset()))
    assert recursion_in(offers[4], plain) is None


def test_numba_is_not_loaded_for_a_small_gain_beside_a_rewrite_without_it():
    def needs_kept(kernel_seconds):
        stacks = [stack(9.0, ("train", 7)), stack(kernel_seconds, ("train", 9)), stack(1.0, ("train", 8))]
        heat = Heat(Profile(tuple(stacks), {}, frozenset()))
        region = next(first_offers(blocks_of("p.py", TEXT)[0], heat)).region
        plan = []
        for number, needs in enumerate([(), ("numba",)]):
            verified = Verified(Candidate(region, "", "", "", "", Grade.IDENTICAL, needs=needs), 50.0, 0, 1, 1, 8)
            plan.append(Pick(Examined(region, {number: 1}, 0, 1), verified))
        return [pick.verified.candidate.needs for pick in without_idle_numba(tuple(plan), heat)]

    assert needs_kept(0.1) == [()]
    assert needs_kept(0.8) == [(), ("numba",)]


def test_fallbacks_count_against_a_fast_path_only_if_they_cost_time():
    heat = Heat(Profile(tuple(LOOP), {}, frozenset()))
    region = next(first_offers(blocks_of("p.py", TEXT)[0], heat)).region
    verified = Verified(Candidate(region, "train_4", "", "", "", Grade.IDENTICAL), 100.0, 0, 1, 1, 8)
    plan = (Pick(Examined(region, {0: 1, 1: 1}, 0, 4, (verified,)), verified),)

    def reasons(hits, fallbacks, saved):
        usage = [Usage("other_9", 0, 7, "no"), Usage("train_4", hits, fallbacks, "`name` has changed")]
        return [each.refusal.reason for each in let_down_by(plan, usage, heat, saved).values() if not each.passed]

    assert reasons(2, 2, saved=5.0) == ["its fast path turned away 2 of 4 calls (`name` has changed)"]
    assert reasons(2, 2, saved=9.8) == []  # they were tiny calls
    assert reasons(999, 1, saved=5.0) == []  # something else is slow
    assert reasons(4, 0, saved=5.0) == []


def test_a_kernel_of_the_other_kind_stands_in_for_one_that_failed_the_whole_run():
    heat = Heat(Profile((stack(5.0, ("train", 7)),), {}, frozenset()))
    offer = next(offer for block in blocks_of("p.py", TEXT) for offer in first_offers(block, heat))
    candidate = Candidate(offer.region, offer.entry, "", "", "", Grade.IDENTICAL)
    kinds = [("llvmlite", 30), ("llvmlite", 25), ("numba", 20)]
    passed = tuple(Verified(replace(candidate, needs=(need,)), gain, 0, 1, 1, 8) for need, gain in kinds)
    examined = [Examined(offer.region, offer.cover, 0, 1, passed=passed)]
    plans = safer_plans(best_plan(first_picks(examined, heat), heat), examined, heat)
    assert [[pick.verified for pick in plan] for plan in plans] == [[passed[2]]]
