"""Runs the examples in the passes' docstrings. As a command, it writes what each gives now into its docstring.

An example names a function of the compiler, the inputs, and the body of a function in plain Python:

    Example: `hoist`, given a=np.random.rand(9), w=2.0

        for i in range(len(a)):
            a[i] += w * w

    Result:

        ...

The whole back end runs on that body, and the named function is watched where the back end calls it. The result is
the first change that it makes, as a diff of the printed IR. For an analysis it is the first thing that it finds.
"""

import dataclasses
import difflib
import importlib
import io
import re
import sys
import textwrap
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).with_name("tensors"))]

import harness

import speedwell.compiler
from speedwell.candidate import Refusal
from speedwell.compiler.ir import checker
from speedwell.compiler.ir.nodes import Program, Stmt, Var
from speedwell.compiler.ir.printer import show
from speedwell.compiler.kernels.passes.pipeline import Schedule, passes
from speedwell.runtime.kernels import summation
from speedwell.runtime.kernels.compiling import Jitted

COMPILER = Path(speedwell.compiler.__file__).parent
FILES = sorted(path for path in COMPILER.glob("**/passes/*.py") if path.stem != "__init__")
EXAMPLE = re.compile(
    r"^(?P<margin> *)Example: `(?P<name>\w+)`, given (?P<inputs>.+)\n\n"
    r"(?P<body>(?:(?P=margin)    .*\n)+)\n"
    r"(?P=margin)Result:\n(?P<result>(?:\n(?:(?P=margin)    .*\n)+)?)",
    re.MULTILINE,
)
_SCHEDULES = (
    Schedule(lookahead=True, threads=True),
    Schedule(tiny=True),
    Schedule(recompute=False),
    Schedule(plain=True),
)
_VARIABLE = re.compile(r"(?<![\w.])([A-Za-z_]\w*)?\.\d+\b")
_CONTEXT, _WIDTH = 2, 110


def module_of(path):
    return importlib.import_module(".".join(["speedwell.compiler", *path.relative_to(COMPILER).with_suffix("").parts]))


def is_for_tensors(path):
    return path.is_relative_to(COMPILER / "tensors")


def written_result(example):
    return textwrap.dedent(example["result"]).strip("\n")


def run(path, example):
    """What the example gives now. Fails if the function does nothing, or if the code no longer means the same."""
    watched, seen = _function_named(path, example["name"]), []

    def spy(*args, **options):
        result = watched(*args, **options)
        after = result[0] if isinstance(result, tuple) and result and isinstance(result[0], Program) else result
        if after and _printed(after) != _printed(args[0]):
            seen.append((args[0], after))
        return result

    if is_for_tensors(path):
        importlib.import_module("speedwell.compiler.tensors.candidates")
    with ExitStack() as patches:
        for module in _modules("speedwell.compiler."):
            if vars(module).get(example["name"]) is watched:
                patches.enter_context(mock.patch.object(module, example["name"], spy))
        (_batch if is_for_tensors(path) else _optimise)(example, seen)
    before, after = seen[0]
    text = _plainly_named(_diff(before, after) if _is_code(after) else _printed(after))
    return "\n".join(textwrap.fill(line, _WIDTH, subsequent_indent=line[0] + " " * 13) for line in text.split("\n"))


def _function_named(path, name):
    """A file that is a part of a pass may name that pass."""
    neighbours = (each for each in (path, *FILES) if each.parent == path.parent)
    found = [getattr(module_of(each), name) for each in neighbours if f"\ndef {name}(" in each.read_text()]
    assert found, f"no file in {path.parent} defines `{name}`"
    return found[0]


def _loaded(example, load):
    np.random.seed(0)
    inputs = load(f"inputs = dict({example['inputs']})").inputs
    body = textwrap.indent(textwrap.dedent(example["body"]), "    ")
    return load(f"def example({', '.join(inputs)}):\n{body}").example, list(inputs.values())


def _optimise(example, seen):
    function, args = _loaded(example, harness.load)
    staged = harness.staged(function, *harness.fresh(args))
    for schedule in _SCHEDULES:
        program = staged.program
        for step in passes(schedule):
            program = step(program)
            if seen:
                return _compare(function, args, program, staged.parameters)
    raise AssertionError(f"`{example['name']}` changes nothing in its example")


def _compare(function, args, program, parameters):
    """The interpreter runs what the pass left, with the support code as plain Python, and Python runs the example."""
    checker.check(program)
    with _without_numba():
        rtol = 1e-12 if program.rounding or program.reordered else 0.0
        harness.agrees(function, lambda *given: harness.interpreted(program, parameters, function, given), args, rtol)


@contextmanager
def _without_numba():
    """`tree_sum` exists only as machine code. It adds in NumPy's order, so NumPy stands in."""

    def plain(namespace):
        return {name: each.py_func for name, each in namespace.items() if isinstance(each, Jitted)}

    namespace = dict(harness.runtime_namespace())
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(harness, "runtime_namespace", lambda: namespace | plain(namespace)))
        for module in _modules("speedwell.runtime.kernels."):
            patches.enter_context(mock.patch.dict(vars(module), plain(vars(module))))
        patches.enter_context(
            mock.patch.object(summation, "tree_sum", lambda n, terms, at, *_: terms[at : at + n].sum())
        )
        yield


def _modules(prefix):
    return [module for name, module in list(sys.modules.items()) if name.startswith(prefix)]


def _batch(example, seen):
    """The IR of tensors has no interpreter, so the emitted code stands in. A finding may lead to a refusal."""
    import comparing
    import torch

    torch.manual_seed(0)
    function, args = _loaded(example, comparing.load)
    candidates = comparing.proposed(function, *args)
    assert seen, f"`{example['name']}` changes and finds nothing in its example"
    if isinstance(candidates, Refusal):
        assert not _is_code(seen[0][1]), candidates.reason
        return
    assert candidates
    for fast in (comparing.Fast(each, function) for each in candidates):
        with redirect_stdout(io.StringIO()):
            assert fast.agrees(*args), fast.reason
        assert _output(fast, comparing.copied(args)) == _output(function, comparing.copied(args))


def _output(function, args):
    with redirect_stdout(io.StringIO()) as output:
        function(*args)
    return output.getvalue()


def _is_code(value):
    return isinstance(value, Program | Stmt) or (isinstance(value, tuple) and all(isinstance(s, Stmt) for s in value))


def _printed(value):
    if isinstance(value, Program):
        return show(value)
    if _is_code(value):
        return show(Program((), (), (), value if isinstance(value, tuple) else (value,), (), {}))
    return _finding(value)


def _finding(value):
    """Like `repr`, with variables by name, sets in order, and no empty fields."""
    match value:
        case Var(name):
            return name
        case dict():
            return "{" + ", ".join(f"{_finding(key)}: {_finding(item)}" for key, item in value.items()) + "}"
        case set() | frozenset():
            return "{" + ", ".join(sorted(map(_finding, value))) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(_finding, value)) + "]"
        case _ if dataclasses.is_dataclass(value):
            parts = (f"{name}={_finding(part)}" for name, part in vars(value).items() if part)
            return f"{type(value).__name__}({', '.join(parts)})"
    return repr(value)


def _diff(before, after):
    sides = ([line.partition("  # ")[0] for line in _printed(each).split("\n")] for each in (before, after))
    lines = list(difflib.unified_diff(*sides, n=_CONTEXT, lineterm=""))[3:]
    return "\n".join("  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}".rstrip() for line in lines)


def _plainly_named(text):
    """Numbers the variables afresh, so that a change to another pass seldom changes this example."""
    names, counts = {}, Counter(set(re.findall(r"\b[A-Za-z_]\w*\b(?![.(]\d)", _VARIABLE.sub("", text))))

    def renamed(found):
        if found[0] not in names:
            stem = found[1] or "t"
            counts[stem] += 1
            names[found[0]] = stem if found[1] and counts[stem] == 1 else f"{stem}{counts[stem]}"
        return names[found[0]]

    return _VARIABLE.sub(renamed, text)


def rewrite(path):
    def current(example):
        result = textwrap.indent(run(path, example), example["margin"] + "    ")
        return f"{example.string[example.start() : example.start('result')]}\n{result}\n"

    if (text := EXAMPLE.sub(current, path.read_text())) != path.read_text():
        path.write_text(text)
        print(f"rewrote {path}")


if __name__ == "__main__":
    for each in [Path(name).resolve() for name in sys.argv[1:]] or FILES:
        rewrite(each)
