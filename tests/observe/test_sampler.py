import sys
import threading
import time
from types import SimpleNamespace

import pytest

from speedwell.observe import sampler


@pytest.mark.parametrize(("other_threads", "patience"), [(0, 2e-6), (1, 1e-3)])
def test_it_asks_for_the_gil_at_once_unless_another_thread_works(monkeypatch, other_threads, patience):
    """If it were patient, a call that lets go of the GIL would get the samples of the code around it."""
    waking, enough = [], threading.Event()

    def sleep(seconds):
        waking.append(sys.getswitchinterval())
        if len(waking) == 3:
            enough.set()
        time.sleep(seconds)

    frames = dict.fromkeys([threading.get_ident(), *range(other_threads)], sys._getframe())
    monkeypatch.setattr(sys, "_current_frames", lambda: frames)
    monkeypatch.setattr(sampler, "time", SimpleNamespace(**vars(time) | {"sleep": sleep}))
    (tool := sampler.Sampler()).start(journal := SimpleNamespace(write=lambda profile: None))
    enough.wait(60)
    tool.finish(journal)
    assert waking[1:3] == pytest.approx([patience] * 2, abs=1.1e-6)


def test_a_generator_that_has_yielded_is_no_stack_and_its_time_is_kept(monkeypatch):
    monkeypatch.setattr(sampler, "user_path", lambda path: path if path == __file__ else None)
    monkeypatch.setattr(sampler.Sampler, "_sample", lambda self, main: None)
    profiles, numbers = [], (number for number in range(3))
    (tool := sampler.Sampler()).start(journal := SimpleNamespace(write=profiles.append))
    next(numbers)
    tool._record(numbers.gi_frame, True, 1.0)
    tool._record(sys._getframe(), True, 2.0)
    tool.finish(journal)
    assert [stack.seconds for stack in profiles[0].stacks] == [3.0]
