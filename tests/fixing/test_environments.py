"""A patch in another environment than the one that it was made in."""

from dataclasses import replace

import numpy as np
import pytest
from harness import load, propose

from speedwell.patch.assemble import patch_file
from speedwell.patch.edits import Edit, apply_edits
from speedwell.patch.support import support_for
from speedwell.patch.support_folder import support_edits

SIMULATION = """\
import numpy as np
def count(totals, steps):
    for step in range(steps):
        totals[step % 3] += 1
        steps = steps * 3 // 3
    return totals * 1
"""
CALL = "import numpy as np; totals = np.zeros(3); [sim.count(totals, 10) for _ in range(3)]; print(totals.sum())"


@pytest.fixture
def patched(project):
    function = load(SIMULATION, header="").count
    candidate = propose(function, np.zeros(3), 10)[0]
    region = replace(candidate.region, first_line=3, first_column=4)
    patch = patch_file(str(project / "pkg/sim.py"), SIMULATION, [replace(candidate, region=region)], "pkg.sim")
    project.write("pkg/sim.py", patch.text)
    edits = [Edit(project / "pkg/sim_fast.py", None, patch.fast_text.encode())]
    apply_edits([*edits, *support_edits(edits)])
    return project


@pytest.mark.parametrize(
    ("variables", "prepare", "reason"),
    [
        ({"NUMBA_DISABLE_JIT": "1"}, "", "NUMBA_DISABLE_JIT is set"),
        ({}, "import numba; numba.__version__ = '0.61.2'; ", "Numba 0.61.2 is older than 0.62"),
        ({}, "import sys; sys.modules['llvmlite'] = None; ", "Numba does not load"),
    ],
)
def test_one_warning_and_the_original_result(patched, variables, prepare, reason):
    run = patched.python("-c", f"{prepare}from pkg import sim; {CALL}", **variables)
    assert run.stdout == "30.0\n" and run.stderr.count("speedwell:") == 1 and reason in run.stderr
    check = patched.python("-c", f"{prepare}from speedwell.cli import main; main()", "check", status=1, **variables)
    assert "sim_fast.py cannot run here" in check.stdout and reason in check.stdout


def test_a_module_under_a_second_name_and_a_damaged_cache(patched):
    as_script = "-c", f"import sys; sys.path[0] = 'pkg'; import sim; {CALL}"
    assert patched.hits("-c", f"from pkg import sim; {CALL}") == 3
    assert patched.hits(*as_script) == 3
    [path] = patched.folder.rglob("*.kernel")
    path.write_bytes(b"damaged")
    assert patched.hits(*as_script) == 3 and path.read_bytes() != b"damaged"


def test_starting_threads_leaves_the_program_its_settings(project):
    pytest.importorskip("torch")
    project.write("fast.py", support_for("usable_threads"))
    program = """
import multiprocessing, torch, fast
torch.set_num_threads(1)
torch.get_num_threads()
fast.usable_threads()
import numba
fast.usable_threads()
multiprocessing.set_start_method("spawn")
print(torch.get_num_threads())
"""
    assert project.python("-c", program, NUMBA_NUM_THREADS="3").stdout == "1\n"
