import random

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
