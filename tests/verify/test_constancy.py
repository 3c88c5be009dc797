"""Advice to make a call only once must not be given for one that does more than give a result."""

import logging
import random
import time

import numpy as np
import pytest

from speedwell.observe.checkpoint import Checkpoint
from speedwell.verify.constancy import only_gives_one_result

CALLS = {
    "a draw that comes out the same": (False, lambda log, path: np.random.choice([3, 3])),
    "a rare event": (False, lambda log, path: random.random() < 1e-9),
    "a generator with no seed": (False, lambda log, path: np.random.default_rng().random() < 1e-9),
    "the clock": (False, lambda log, path: time.time() > 0),
    "a change to an argument": (False, lambda log, path: log.append(1)),
    "printing": (False, lambda log, path: print("step")),
    "logging": (False, lambda log, path: logging.getLogger("steps").error("step")),
    "writing a file": (False, lambda log, path: path.write_text("text")),
    "reading a file": (True, lambda log, path: time.sleep(0) or path.read_text()),
}


@pytest.mark.parametrize("name", CALLS)
def test_only_a_call_with_no_effect_can_be_made_once(name, tmp_path):
    expected, function = CALLS[name]
    (path := tmp_path / "data").write_text("text")
    checkpoints = [Checkpoint({"log": []}) for _ in range(2)]
    assert only_gives_one_result(lambda values: {"result": function(values["log"], path)}, checkpoints) is expected
