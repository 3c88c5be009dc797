"""What the user's own compiled code does where Numba promises nothing is not held against a rewrite. All else is."""

import numba
import numpy as np
import pytest

from speedwell.candidate import Grade
from speedwell.observe.checkpoint import Checkpoint
from speedwell.verify.perturb import AS_CAPTURED, PERTURBATIONS, Perturbation
from speedwell.verify.trial import Trial

NEGATED = Perturbation("negated", floats=lambda values, _: np.negative(values, out=values))


def root(x):
    return np.sqrt(x[0]) > 0


def judged(fastmath, perturbation, start=1.0):
    """A rewrite that is always wrong."""
    checkpoint = Checkpoint({"f": numba.njit(fastmath=fastmath)(root), "x": np.full(3, start)})
    trial = Trial(lambda values: {"result": values["f"](values["x"])}, checkpoint, perturbation)
    return trial.judge(lambda _: {"result": "wrong"}, Grade.ROUNDING)


@pytest.mark.parametrize("fastmath", [True, {"nnan"}])
def test_a_nan_made_under_fastmath_proves_nothing(fastmath):
    finding = judged(fastmath, NEGATED)
    assert not finding.wrong and "fastmath" in finding.undefined


@pytest.mark.parametrize(
    "given", [(False, NEGATED), ({"contract"}, NEGATED), (True, PERTURBATIONS[0]), (True, AS_CAPTURED, -1.0)]
)
def test_any_other_difference_counts(given):
    assert judged(*given).wrong
