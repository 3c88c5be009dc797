import tracemalloc

import numpy as np
import pytest

from speedwell.candidate import Grade
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.copies import copy_to_keep
from speedwell.verify.perturb import PERTURBATIONS
from speedwell.verify.trial import Trial


def test_a_large_array_is_verified_without_a_second_one_in_memory():
    def double(values):
        values["x"] *= 2
        return {}

    def spoil(values):
        double(values)
        values["x"][1, -2] = 7
        return {}

    x = np.ones((2, 3_000_000))
    tracemalloc.start()
    try:
        checkpoint = Checkpoint({"x": x})
        trial = Trial(double, checkpoint, PERTURBATIONS[0])
        assert not trial.judge(double, Grade.IDENTICAL).wrong
        assert "x[1, 2999998]" in trial.judge(spoil, Grade.ROUNDING).wrong
        checkpoint.restore()
        assert tracemalloc.get_traced_memory()[1] < 0.75 * x.nbytes
    finally:
        tracemalloc.stop()
    assert (x == 1).all()


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (2, 1, 0)])
def test_a_copy_on_disk_has_the_same_values(axes):
    x = np.arange(3 * 1100 * 1300).reshape(3, 1100, 1300).transpose(axes)[:, ::-1]
    assert np.array_equal(copy := copy_to_keep(x), x) and not copy.flags.owndata


@pytest.mark.parametrize("perturbation", PERTURBATIONS, ids=lambda each: each.name)
def test_no_variation_breaks_a_sparse_matrix(perturbation):
    matrix = pytest.importorskip("scipy.sparse").csr_array(np.triu(np.ones((30, 30))))
    before = matrix.copy()
    perturbation.apply(Checkpoint({"matrix": matrix}))
    assert matrix.shape == before.shape and len(matrix.data) == before.nnz
    assert np.array_equal(matrix.indptr, before.indptr) and np.array_equal(matrix.indices, before.indices)
