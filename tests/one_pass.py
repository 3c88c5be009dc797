"""Tests one pass in its place: staged on large inputs, so that it fires, and interpreted on small ones."""

import textwrap

from harness import GAVE_UP, agrees, expected, fresh, interpreted, load, staged

from speedwell.compiler.ir import checker
from speedwell.compiler.kernels.passes.pipeline import Schedule, passes


def function_of(parameters, body):
    return load(f"def f({parameters}):\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n").f


def fires(step, function, large, *small):
    """Whether the pass changes the program. If so, that agrees with the function after it and after all the passes."""
    result = staged(function, *fresh(large))
    before = program = result.program
    after = None
    for each in passes(Schedule(exact=True)):
        before, program = program if after is None else before, each(program)
        if each is step:
            if program.body == before.body:
                return False
            after = program
    for version in (after, program):
        checker.check(version)

        def run(*given, version=version):
            return interpreted(version, result.parameters, function, given)

        ran = []
        for args in small:
            try:
                expected(function, args)
            except (ArithmeticError, LookupError, ValueError, UnboundLocalError):
                assert run(*fresh(args)) is GAVE_UP
            else:
                ran.append(agrees(function, run, args, may_give_up=True))
        assert any(ran) or interpreted(before, result.parameters, function, fresh(small[0])) is GAVE_UP
    return True
