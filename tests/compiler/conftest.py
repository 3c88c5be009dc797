import pytest
from harness import agrees, fresh, interpreted, staged

from speedwell.compiler.ir import checker
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule


@pytest.fixture
def same():
    """Compares only the optimised program with the function, which is quicker than `harness.check`, and gives it."""

    def compare(function, *args):
        result = staged(function, *fresh(args))
        program = Optimiser(result.program).under(Schedule())
        checker.check(program)
        agrees(function, lambda *given: interpreted(program, result.parameters, function, given), args)
        return program

    return compare
