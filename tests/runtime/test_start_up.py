"""Kernels run from their cache without Numba."""

import subprocess
import sys

from speedwell import runtime


def test_no_module_for_kernels_imports_numba():
    modules = [name for name in runtime.modules() if ".kernels." in name]
    program = f"import sys, {', '.join(modules)}; print({{'numba', 'llvmlite'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
