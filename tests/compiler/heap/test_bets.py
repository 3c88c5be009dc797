from pathlib import Path

from harness import load
from heaps import compiled

from speedwell.runtime.heap.running import LIBRARY
from speedwell.runtime.native import linking
from speedwell.runtime.native.bets import ANY_TAG, bets_spelled, joined_bets, spelled_bets


def test_bets_are_read_back_as_they_were_spelled():
    bets = joined_bets({("f", 0): 0b1000, ("f", 1): 0, ("f", 3): 0b111110, ("g", 1): 1 << 63}, {("f", 0): 0b10000})
    assert bets == {("f", 0): 0b11000, ("f", 3): ANY_TAG, ("g", 1): ANY_TAG}
    assert spelled_bets(bets) == ({"f": "a--.", "g": "-."}, ((3, 4),))
    assert bets_spelled(*spelled_bets(bets)) == bets


def test_a_lost_bet_is_widened_and_the_wider_kernel_is_cached(monkeypatch):
    double = compiled(load("def double(x):\n    return x + x\n", "").double, (2,))
    kernel = double.kernel
    double.check(1.5)
    assert kernel.lost_bets == 1
    kernel.patience = 0
    kernel.bet_again()
    double.check(1.5)
    assert kernel.lost_bets == 0

    monkeypatch.setattr(linking, "machine_code", lambda *_: b"afresh")
    assert linking.cached_kernel(type(kernel), LIBRARY, False, None)[3] == kernel.linked(False).bets
    path = Path(linking.cache_path(type(kernel), False))
    path.write_bytes(path.read_bytes()[:-9])
    assert linking.cached_kernel(type(kernel), LIBRARY, False, None)[0] == b"afresh"
