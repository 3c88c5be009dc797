"""Kernels run from their cache without Numba."""

import os
import shutil
import subprocess
import sys
import textwrap

import numba
import numpy as np
import pytest
from harness import load

from speedwell import runtime
from speedwell.patch.support import support_for
from speedwell.runtime.kernels import kernel_cache
from speedwell.runtime.kernels.gates import GateProbes

KERNELS = """
STEP = 1

@njit(cache=True)
def stepped(count):
    return checked_add(count, STEP)

@njit(cache=True)
def results(values, count):
    if count < 0:
        raise Fallback("it is negative")
    return values * 2, [0.5], [values[:1]], stepped(count)

@njit(cache=True)
def endless(polling):
    budget = 0
    while polling:
        budget = spend_work(budget, 1, polling)

@numba_kernel
def shared(threads, count):
    numbers = np.zeros(count, np.int64)
    for at in among_threads(range(count), threads):
        numbers[at] = at
    return numbers.sum() if threads > 1 else -1

def call():
    return results(np.ones(1), 1)

def call_threads():
    return shared(usable_threads(), 100)

def call_endless():
    endless(POLLING)
"""
ANSWER = "(array([2.]), [0.5], [array([1.])], 2)"
INTERRUPT = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
fast.endless(0)
signal.setitimer(signal.ITIMER_REAL, 0.01)
try:
    fast.call_endless()
except KeyboardInterrupt:
    print("interrupted")
"""


def start(folder, program, **variables):
    text = f"import os, sys, numpy as np, fast\n{textwrap.dedent(program)}\nprint('numba' in sys.modules)"
    variables = os.environ | {"NUMBA_NUM_THREADS": "2", **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-c", text], cwd=folder, env=variables, text=True, **pipes)


def said(folder, program, **variables):
    """The lines that it prints, and last whether it imported Numba."""
    return start(folder, program, **variables).communicate(timeout=120)[0].splitlines()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    (folder / "fast.py").write_text(support_for(KERNELS) + KERNELS)
    assert said(folder, "print(fast.call(), fast.call_threads(), fast.endless(0))") == [f"{ANSWER} 4950 None", "True"]
    return folder


@pytest.fixture
def warm(filled, tmp_path):
    """Another path, other file times and other line numbers."""
    shutil.copytree(filled, folder := tmp_path / "copy", copy_function=shutil.copyfile)
    (folder / "fast.py").write_text("\n" + (filled / "fast.py").read_text())
    return folder


def test_no_module_for_kernels_imports_numba():
    modules = [name for name in runtime.modules() if ".kernels." in name]
    program = f"import sys, {', '.join(modules)}; print({{'numba', 'llvmlite'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_results_failures_threads_and_interrupts_need_no_numba(warm):
    program = """
print(fast.call(), fast.call_threads())
for count in (-1, 2**63 - 1):
    try:
        fast.results(np.ones(1), count)
    except fast.Fallback as error:
        print(error)
"""
    failures = ["it is negative", "an integer needs more than 64 bits"]
    assert said(warm, program + INTERRUPT) == [f"{ANSWER} 4950", *failures, "interrupted", "False"]


@pytest.mark.parametrize("before", ["", "import numba"])
def test_the_programs_own_numba_works_beside_it(warm, before):
    program = f"""
        {before}
        early = fast.call(), fast.call_threads()
        import numba
        own = numba.njit(lambda values: values[:1])(early[0][0])
        print(*early, own, fast.call_threads(), numba.get_num_threads())
        numba.set_num_threads(1)
        print(fast.call(), fast.call_threads(), "dispatcher" in vars(fast.results))
    """
    assert said(warm, program) == [f"{ANSWER} 4950 [2.] 4950 2", f"{ANSWER} -1 False", "True"]


@pytest.mark.parametrize("before", ["", "import numba"])
def test_a_forked_child_loads_and_runs_kernels(warm, before):
    program = f"""
        {before}
        print(fast.call_threads(), flush=True)
        if not os.fork():
            print(fast.call(), fast.usable_threads(), "numba" in sys.modules, flush=True)
            os._exit(0)
        os.wait()
    """
    assert said(warm, program, PYTHONWARNINGS="ignore") == ["4950", f"{ANSWER} 1 {bool(before)}", str(bool(before))]


def test_support_code_and_module_under_other_names(warm):
    shutil.copytree(os.path.dirname(runtime.__file__), warm / "support", ignore=shutil.ignore_patterns("heap"))
    (copied := warm / "support/kernels/arithmetic.py").write_text("# A header.\n" + copied.read_text())
    (warm / "other.py").write_text((warm / "fast.py").read_text().replace("speedwell.runtime", "support"))
    program = """
        import other
        for module in (fast, other):
            try:
                module.results(np.ones(1), -1)
            except module.Fallback:
                print(module.call())
    """
    assert said(warm, program) == [ANSWER, ANSWER, "False"]


def test_two_processes_at_once_mend_a_damaged_file(warm):
    [path] = warm.glob("__pycache__/results.*")
    path.write_bytes(path.read_bytes()[:-100])
    for process in [start(warm, "print(fast.call())") for _ in range(2)]:
        assert process.communicate(timeout=120)[0].splitlines()[0] == ANSWER
    assert said(warm, "print(fast.call())") == [ANSWER, "False"]
    assert list(warm.glob("__pycache__/results.*")) == [path]


def test_a_warm_cache_does_not_override_numbas_switch(warm):
    lines = said(warm, "try: fast.call()\nexcept fast.Fallback: pass", NUMBA_DISABLE_JIT="1")
    assert lines == ["speedwell: NUMBA_DISABLE_JIT is set, so the original code runs.", "True"]


def loaded(code):
    return load(support_for(code) + code, header="")


def path_of(code):
    return os.path.basename(kernel_cache.kernel_path(loaded(code).results, []))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("STEP = 1", "STEP = 1.0"),
        ("values * 2", "values + 2"),
        ("[0.5]", "[-0.5]"),
        ("checked_add", "checked_subtract"),
        ("cache=True)\ndef stepped", "cache=True, fastmath=True)\ndef stepped"),
    ],
)
def test_whatever_a_kernel_reaches_is_in_its_key(old, new):
    assert path_of(KERNELS) == path_of(KERNELS.replace("total += at", "total -= at"))
    assert path_of(KERNELS) != path_of(KERNELS.replace(old, new))


def test_a_gate_admits_no_argument_of_another_type():
    square, frozen = np.ones((2, 2)), np.ones((2, 2))
    frozen.flags.writeable = False
    arrays = [square, square.T, np.ones((2, 4))[:, ::2], frozen, square[0], np.array(1.0), square.astype(np.int64)]
    values = [*arrays, square.astype(np.float32), 1, 1.0, True, None, np.float32(1), (1,), (1, 1), (1.0, 1), (square,)]
    kernel = loaded("@njit\ndef accepts(value):\n    return True").accepts
    kernel.dispatcher.compile(signature := (numba.int64,))
    data = kernel_cache.saved_kernel(kernel.dispatcher.overloads[signature])
    for value in values:
        gate = kernel_cache.loaded_kernel(data, GateProbes((value,)), lambda *_: "passed on")
        others = [(other,) for other in values if other is not value]
        assert {gate(*arguments) for arguments in [*others, (), (value, value)]} == {"passed on"}
    assert len({repr(GateProbes((value,)).types) for value in values}) == len(values)


def test_each_type_gets_its_own_machine_code_and_a_list_gets_numba():
    kernel = loaded("@njit\ndef second(values):\n    return values[1]").second
    values = [np.arange(4), np.arange(4.0)[::2], (3, 4)]
    assert [kernel(each) for each in values] == [1, 2, 4]
    gate = kernel.__call__
    assert [kernel(each) for each in values] == [1, 2, 4] and kernel.__call__ is gate is not kernel.dispatcher
    with pytest.warns(numba.NumbaPendingDeprecationWarning):
        assert kernel([5, 6]) == 6 and kernel.__call__ is kernel.dispatcher


@pytest.mark.parametrize("broken", ["can_write_in", "saved_kernel", "LinkedCode", "kernel_fingerprint"])
def test_whatever_goes_wrong_leaves_the_kernel_to_numba(broken, monkeypatch):
    monkeypatch.setattr(kernel_cache, broken, lambda *_: broken != "can_write_in" and {}["anything"])
    kernel = loaded(f"@njit(cache=True)\ndef {broken}(value):\n    return value + 1").__dict__[broken]
    assert kernel(1) == 2 and kernel.__call__ is kernel.dispatcher
