"""What the search leaves out or puts off, so that nothing is compiled in vain. The profiles are made up."""

from dataclasses import replace

import pytest

from speedwell.candidate import Candidate, Grade, Lines, Refusal
from speedwell.fixing.child.hot_regions import Offer
from speedwell.fixing.child.search import PutOff, Search
from speedwell.fixing.events import TOO_SMALL, Examined, Verified
from speedwell.fixing.heat import Heat
from speedwell.observe.regions import blocks_of
from speedwell.observe.sampler import Profile, Stack, StackFrame
from speedwell.observe.trip_regions import trips_of

[BLOCK, *_] = blocks_of("p.py", "data = load()\nfor row in data:\n    step(row)\nreport()\nclose()\n")


def heat_of(seconds_by_line):
    frames = {line: (StackFrame("p.py", "<module>", line, 0, line, 1),) for line in seconds_by_line}
    stacks = [Stack(frames[line], "", "", "running", "main", seconds) for line, seconds in seconds_by_line.items()]
    return Heat(Profile(tuple(stacks), {}, frozenset()))


def offer_of(heat, start, stop, region=None):
    region = region or BLOCK.run(start, stop)
    return Offer(BLOCK, start, stop, region, heat.region(BLOCK, region))


def candidate_for(offer, lines=1, **facts):
    return Candidate(offer.region, "", "x\n" * lines, "", "", Grade.IDENTICAL, **facts)


def passing(offer, speedup, **facts):
    verified = Verified(candidate_for(offer), speedup, 0, 1, 1, 8, **facts)
    return Examined(offer.region, offer.cover, 0, 1, (verified,))


def loop_with_set_up(seconds):
    heat = heat_of({1: seconds, 3: 10.0})
    whole, batches = offer_of(heat, 0, 2), offer_of(heat, 1, 2, trips_of(BLOCK, 1))
    search = Search(heat, [whole, batches], lambda _: 1)
    assert search.next() is whole
    return search, whole, batches


@pytest.mark.parametrize(
    ("set_up", "entering", "comes_again"), [(0.05, 0.0, False), (0.5, 0.0, True), (0.05, 0.8, True)]
)
def test_a_loop_that_prints_is_compiled_whole_only_if_that_could_beat_its_batches(set_up, entering, comes_again):
    search, whole, batches = loop_with_set_up(set_up)
    with pytest.raises(PutOff):
        search.objection(whole, [candidate_for(whole, prints=True)])
    assert search.next() is batches
    search.record(batches, passing(batches, 100.0, entering=entering))
    assert search.next() is (whole if comes_again else None)


def test_the_whole_loop_has_its_turn_if_its_batches_are_refused():
    search, whole, batches = loop_with_set_up(0.05)
    candidate = candidate_for(whole, fails_late=True, exits=(Lines("p.py", 3, 3),))
    with pytest.raises(PutOff):
        search.objection(whole, [candidate])
    search.record(search.next(), replace(passing(batches, 1.0), passed=(), refusal=Refusal("p.py", 2, "no")))
    assert search.next() is whole and not search.objection(whole, [candidate])


def test_a_loop_that_fails_only_where_the_original_would_needs_no_batches():
    search, whole, _ = loop_with_set_up(0.05)
    assert not search.objection(whole, [candidate_for(whole, fails_late=True)])


@pytest.mark.parametrize(("lines", "objection"), [(10, ""), (60, TOO_SMALL)])
def test_a_region_that_could_never_pay_for_its_lines_is_not_compiled(lines, objection):
    heat = heat_of({3: 10.0, 4: 0.1})
    loop, small = offer_of(heat, 1, 2), offer_of(heat, 2, 3)
    search = Search(heat, [loop, small], lambda _: 1)
    search.record(search.next(), passing(loop, 10.0))
    assert search.objection(search.next(), [candidate_for(small, lines)]) == objection


@pytest.mark.parametrize(("calls", "tries"), [(1, 2), (100_000, 4)])
def test_much_the_same_code_gets_two_tries_unless_entering_it_may_be_the_cost(calls, tries):
    heat = heat_of({1: 0.001, 3: 10.0, 4: 0.001, 5: 0.001})
    search = Search(heat, [offer_of(heat, *span) for span in [(1, 2), (0, 2), (0, 3), (0, 4)]], lambda _: calls)
    asked = []
    while offer := search.next():
        asked.append(offer)
        search.record(offer, passing(offer, 1.3))
    assert len(asked) == tries
