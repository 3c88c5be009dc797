import numpy as np
import pytest

from speedwell.verify.facts import Tolerance, difference, facts_of
from speedwell.verify.output import Output, output_difference


def printed(text, errors="", status=0, **files):
    return Output(status, text, errors, files)


@pytest.mark.parametrize(
    ("originals", "patched", "tolerance", "same"),
    [
        (["x 1.0000000000001"], "x 1.0000000000002", None, False),
        (["x 1.0000000000001"], "x 1.0000000000002", Tolerance(), True),
        (["x 1.000001"], "x 1.000002", Tolerance(), False),
        (["x 1.000001"], "x 1.000002", Tolerance(precision=4), True),
        (["n 100000000000000"], "n 100000000000001", Tolerance(), False),
        (["n 3"], "n 3.0", Tolerance(), False),
        (["a\nb"], "a", Tolerance(), False),
        (["loss 0.5 in 1.2s", "loss 0.5 in 13.0s"], "loss 0.5 in 0.1s", None, True),
        (["loss 0.5 in 1.2s", "loss 0.5 in 13.0s"], "loss 0.6 in 0.1s", None, False),
        (["2024-01-01 10:59:59 go"], "2024-01-01 11:00:03 go", None, True),
        (["start\n1\n2", "start\n3"], "start\n4\n5\n6", None, True),
        (["start\n1\n2", "start\n3"], "begin\n4", None, False),
    ],
)
def test_printed_text(originals, patched, tolerance, same):
    assert (output_difference(list(map(printed, originals)), printed(patched), tolerance) is None) is same


def test_status_and_logs_count_but_warnings_do_not():
    original = [printed("", "a.py:3: RuntimeWarning: overflow\n  x = y * y\nINFO loss 1\n")]
    assert output_difference(original, printed("", "INFO loss 1\n")) is None
    assert "loss 2" in output_difference(original, printed("", "INFO loss 2\n"))
    assert "exit status" in output_difference(original, printed("", "INFO loss 1\n", status=3))


def test_arrays_in_files_are_compared_as_numbers(tmp_path):
    def saved(name, value):
        np.savez(tmp_path / name, a=np.array([1.0, value]))
        return Output(0, "", "", {"result.npz": tmp_path / f"{name}.npz"})

    original = [saved("original", 2.0)]
    assert output_difference(original, saved("near", 2 + 1e-15), Tolerance()) is None
    assert "result.npz" in output_difference(original, saved("near", 2 + 1e-15))
    assert "2.0 became 2.1" in output_difference(original, saved("far", 2.1), Tolerance())
    assert "only one of the runs wrote" in output_difference(original, printed(""))


def test_a_difference_inside_dicts_is_placed_by_their_keys():
    def facts(last):
        return facts_of({"model": {"bias": np.array([1.0, last])}, "epoch": 3}, "state")

    assert difference(facts(2.0), facts(2.5)) == "state['model']['bias'][1]: 2.0 became 2.5"
