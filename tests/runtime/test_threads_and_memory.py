"""When threads rest, and that freed arrays are kept."""

import os
import platform
import subprocess
import sys

import numba
import numpy as np
import pytest
from harness import executed

from speedwell.runtime.kernels import threads

WHO_RUNS = """
from numba import get_thread_id

@numba_kernel
def who_runs(owners, count):
    for i in among_threads(range(len(owners)), count):
        owners[i] = get_thread_id()
"""


@pytest.mark.skipif(not threads.HAS_THREAD_CLOCK, reason="threads never rest")
@pytest.mark.parametrize(("overdrawn", "later"), [(False, 2), (True, 1)])
def test_threads_rest_once_they_have_lost_time(overdrawn, later, monkeypatch):
    if threads.usable_threads() < 2:
        pytest.skip("there is one core")
    monkeypatch.setattr(threads, "GREATEST_BALANCE" if overdrawn else "LEAST_BALANCE", -(10**12))
    monkeypatch.setattr(threads, "LONGEST_REST", 10**12)
    who_runs, owners = executed(WHO_RUNS)["who_runs"], np.full(9, -1)
    for expected in (2, later):
        who_runs(owners, 2)
        assert owners.min() >= 0 and len(set(owners)) <= expected
    assert len(set(owners)) == later or numba.threading_layer() == "tbb"  # whose threads take each other's shares


FAULTS = """
import resource
from speedwell.runtime.kernels.arrays import keep_freed_memory
keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(0).ru_minflt
    arrays = [bytearray(4 << 20) for _ in range(8)]
    del arrays
print(resource.getrusage(0).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is a setting of glibc's")
def test_freed_memory_is_kept_unless_the_user_has_tuned_the_allocator():
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    settings = plain, plain | {"MALLOC_TRIM_THRESHOLD_": "0"}
    kept, tuned = (int(subprocess.check_output([sys.executable, "-c", FAULTS], env=each)) for each in settings)
    assert 10 * kept < tuned


def test_a_threaded_loop_may_read_many_variables():
    names = [f"x{k}" for k in range(32)]
    loop = f"for i in among_threads(range(len(a)), count if len(a) > 1 else 1):\n  a[i] = {' + '.join(names)}"
    kernel = executed(f"@numba_kernel\ndef f(a, count, {', '.join(names)}):\n {loop}\n")["f"]
    kernel(a := np.zeros(5), threads.usable_threads(), *range(32))
    assert (a == sum(range(32))).all()
