import random

import pytest

from speedwell.verify import timing
from speedwell.verify.timing import race, speedup


def noisy(seconds, rng):
    return lambda: seconds * rng.lognormvariate(0, 0.1)


def test_equals_rarely_have_a_winner_and_a_fifth_is_found():
    rng = random.Random(0)

    def winners(other):
        trials = (race([noisy(1, rng), noisy(other, rng)], 60, range(3, 15)) for _ in range(200))
        return sum(speedup(*times).is_clear for times in trials)

    assert winners(1.0) <= 20
    assert winners(0.8) >= 195


def test_rivals_take_turns_and_stop_when_settled():
    order = []
    timers = [lambda name=name: order.append(name) or 1.0 for name in "ab"]
    race(timers, 60, range(2, 50), settled=lambda times: len(times[0]) == 3)
    assert "".join(order) == "abbaab"


@pytest.mark.parametrize(("queued", "seconds"), [(None, 5.0), (2, 3.0), (9, 5.0)])
def test_the_stopwatch_leaves_out_the_wait_for_a_core(monkeypatch, tmp_path, queued, seconds):
    """A wait just outside the timed span can exceed it, and is then ignored."""
    monkeypatch.setattr(timing, "_SCHEDULER", report := tmp_path / "schedstat")
    monkeypatch.setattr(timing, "_now", iter([10.0, 15.0]).__next__)
    if queued:
        report.write_text("7 1000000000 3\n")
    watch = timing.Stopwatch()
    if queued:
        report.write_text(f"8 {1 + queued}000000000 4\n")
    assert watch.read() == seconds
