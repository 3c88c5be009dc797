"""Runs a function's body through the compiler, and compares each stage with the function itself."""

import ast
import copy
import importlib.util
import itertools
import linecache
import os
import sys
import tempfile
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedwell.candidate import Refusal, Region
from speedwell.compiler.ir import checker
from speedwell.compiler.ir.interpreter import CheckFailed, Interpreter
from speedwell.compiler.ir.nodes import placeholder
from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes.pipeline import Schedule, passes
from speedwell.compiler.kernels.passes.schedules import rounding_reasons
from speedwell.compiler.kernels.propose import propose as propose_kernels
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.region import stage
from speedwell.patch.support import support_for
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.guards.stamps import definition_of, names_bound
from speedwell.runtime.kernels.shorthand import longhand

GAVE_UP = object()
_FOLDER = tempfile.TemporaryDirectory()
_NUMBERS = itertools.count()


def load(source, header="import math\nimport numpy as np\n"):
    """A module with this text, in a file of its own so that its functions have source."""
    path = Path(_FOLDER.name, f"sample_{os.getpid()}_{next(_NUMBERS)}.py")
    path.write_text(header + textwrap.dedent(source))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def region_of(function):
    code = function.__code__
    node = definition_of(code)
    parameters = code.co_varnames[: code.co_argcount]
    shared = {name for part in node.body if type(part).__name__ == "Global" for name in part.names}
    names = frozenset({*parameters, *names_bound(node.body)} - shared)
    return Region(
        code.co_filename,
        code.co_qualname,
        "tail",
        node.lineno,
        node.end_lineno,
        0,
        tuple(node.body),
        parameters,
        (),
        names,
    )


@dataclass
class Arrival:
    globals: dict
    inputs: dict

    def restore(self):
        return self.inputs


def propose(function, *args, proposer=propose_kernels):
    region = region_of(function)
    return proposer(region, [Arrival(function.__globals__, dict(zip(region.inputs, args, strict=True)))], "entry")


def refusal(function, *args):
    result = propose(function, *args)
    assert isinstance(result, Refusal), "it was compiled"
    return result


def staged(function, *args):
    region = region_of(function)
    return stage(region, function.__globals__, dict(zip(region.inputs, args, strict=True)))


def interpreted(program, parameters, function, args):
    results = interpreted_results(program, parameters, function.__globals__, args)
    return results if results is GAVE_UP else results[0]


def interpreted_results(program, parameters, module, args):
    namespace = {**runtime_namespace(), "module": module, **dict(zip(parameters, args, strict=True))}
    saved = []
    try:
        exec("\n".join(program.prologue), namespace)
        given = (namespace[var.name] for var in program.inputs if var.name not in program.private)
        saved = [(each, each.copy()) for each in given if type(each) is np.ndarray and each.flags.writeable]
        interpreter = Interpreter({var.name: namespace[var.name] for var in program.inputs}, namespace)
        if not all(map(interpreter.evaluate, program.guards)):
            return GAVE_UP
        values = interpreter.run(program.body)
    except (Fallback, CheckFailed):
        for array, contents in saved:
            array[...] = contents
        return GAVE_UP
    text = "\n".join(program.epilogue).replace("return ", "_returned = ")
    for position, value in enumerate(values):
        is_input = any(value is namespace[var.name] for var in program.inputs)
        namespace[f"_value{position}"] = value if is_input and type(value) is np.ndarray else _as_from_a_kernel(value)
        text = text.replace(placeholder(position), f"_value{position}")
    exec(text, namespace)
    return namespace["_returned"]


def _as_from_a_kernel(value):
    if isinstance(value, list):
        return list(map(_as_from_a_kernel, value))
    return value.item() if isinstance(value, np.generic) else value.view() if type(value) is np.ndarray else value


def executed(code):
    """The namespace in which `code` has run beside all the support code. Its kernels have source, but no cache."""
    name = f"<kernels {next(_NUMBERS)}>"
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
    exec(compile(code, name, "exec"), namespace := dict(runtime_namespace()))
    return namespace


def in_longhand(code):
    """The code with its kernels spelled out, as plain Python."""
    parts = [
        longhand(node) if "numba_kernel" in map(ast.unparse, node.decorator_list) else ast.unparse(node)
        for node in ast.parse(code).body
    ]
    return "\n".join(
        ["_unsigned = _int64 = int\narguments_do_not_overlap = hidden_one = spend_work = lambda *_: 1", *parts]
    )


def runnable(code, function, standalone=True):
    """The entry in `code`, as a function of the arguments that gives the result or GAVE_UP.

    Unless it is `standalone`, it shares support code that is compiled already.
    """
    entry = (
        load(support_for(code) + code.replace("cache=True", "cache=False"), header="").entry
        if standalone
        else executed(code)["entry"]
    )

    def run(*args):
        try:
            return entry(function.__globals__, *args)[0]
        except Exception as error:
            if type(error).__name__ != "Fallback":
                raise
            return GAVE_UP

    run.code, run.entry = code, entry
    return run


def assert_same(want, got, rtol=0.0, path="result"):
    assert type(want) is type(got), f"{path}: {type(want).__name__} became {type(got).__name__}"
    if isinstance(want, list | tuple | dict):
        assert len(want) == len(got), f"{path}: {len(want)} items became {len(got)}"
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_same(want[key], got[key], rtol, f"{path}[{key!r}]")
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        want, got = np.asarray(want), np.asarray(got)
        assert (want.dtype, want.shape) == (got.dtype, got.shape), (
            f"{path}: {want.dtype}{want.shape} became {got.dtype}{got.shape}"
        )
        if want.dtype.kind in "fc" and rtol:
            tolerance = max(rtol, 2e-5) if want.dtype.char in "fF" else rtol
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale, err_msg=path)
        else:
            np.testing.assert_array_equal(got, want, err_msg=path)
    elif hasattr(want, "__dict__") and not callable(want):
        assert_same(vars(want), vars(got), rtol, path)
    else:
        assert want == got or callable(want), f"{path}: {want!r} became {got!r}"


def fresh(args):
    """Copies that keep each array's strides, and which arrays share memory."""
    memo = {}
    for arg in args:
        if isinstance(arg, np.ndarray) and isinstance(arg.base, np.ndarray) and arg.size:
            base = copy.deepcopy(arg.base, memo)
            offset = arg.ctypes.data - arg.base.ctypes.data
            memo.setdefault(id(arg), np.ndarray(arg.shape, arg.dtype, base.ravel("K"), offset, arg.strides))
    return copy.deepcopy(list(args), memo)


def expected(function, args):
    mine = fresh(args)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*mine), mine


def agrees(function, run, args, rtol=1e-12, may_give_up=False):
    """Whether the fast path ran. If it did it matched the function, and if not it changed nothing."""
    theirs = fresh(args)
    got = run(*theirs)
    if got is GAVE_UP:
        assert may_give_up, "the fast path gave up"
        assert_same(list(args), theirs, path="arguments after giving up")
        return False
    want, mine = expected(function, args)
    assert_same(want, got, rtol)
    assert_same(mine, theirs, rtol, "arguments")
    return True


def check(function, *args, schedule=Schedule(), numba=True, rtol=1e-12):  # noqa: B008
    """Compares the IR after every pass, and then the emitted code, which it gives back."""
    result = staged(function, *fresh(args))
    program, previous = result.program, None
    for step in (lambda same: same, *passes(schedule)):
        program = step(program)
        if program.body != previous:
            checker.check(program)
            try:
                agrees(function, lambda *given: interpreted(program, result.parameters, function, given), args, rtol)  # noqa: B023
            except AssertionError as error:
                raise AssertionError(f"after {getattr(step, '__name__', 'fuse')}: {error}") from None
        previous = program.body
    code = emit_function(program, "entry", result.parameters, result.taken)
    if not numba:
        return code
    run = runnable(code, function)
    agrees(function, run, args, rtol if rounding_reasons(program) else 0.0)
    return run
