import pytest

from speedwell.runtime.guards.dispatch import PathRecord, fast_path, unknown_path
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.kernels.compiling import njit


def test_a_path_that_keeps_falling_back_rests_but_recovers(monkeypatch):
    monkeypatch.setattr(PathRecord, "admits", lambda *_: True)
    tried = []

    @fast_path("stamp")
    def entry(module, suits):
        tried.append(module)
        if not suits:
            raise Fallback("not this one")
        return (1,)

    assert not any(entry(False) for _ in range(10_000))
    assert len(tried) < 50 and tried[0] is globals()
    assert [entry(True) for _ in range(20_000)][-5_000:] == [(1,)] * 5_000


def test_a_kernel_with_nowhere_to_cache_still_runs():
    exec("def double(x):\n    return 2 * x", namespace := {})
    assert njit(cache=True)(namespace["double"])(4) == 8


def test_a_guard_newer_than_the_imported_module_runs_the_original():
    assert unknown_path("train_29")(1, 2) is None
    with pytest.raises(AttributeError):
        unknown_path("__path__")
