"""Every pass has an example in its docstring, and does what that says. `pass_examples.py` describes the format."""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))

from pass_examples import COMPILER, EXAMPLE, FILES, is_for_tensors, run, written_result

from speedwell.compiler.kernels.passes import hoist, pipeline

NO_PASSES = {"caveats", "pipeline", "schedules", "scopes", "usual_sizes", "writing"}
NO_PASSES |= {"across_trips", "element_trips", "fresh_starts", "lane_timing", "vectorising"}
"""The files that order the passes, serve them, or report on them."""
HELPERS = {"as_loops", "pruned", "rewritten", "with_longest_run", "with_writes"}
"""From IR to IR, but only as a step of other passes."""


def label(path):
    return str(path.relative_to(COMPILER).with_suffix(""))


def examples_in(path):
    return list(EXAMPLE.finditer(path.read_text()))


@pytest.mark.parametrize(
    ("path", "example"),
    [pytest.param(path, each, id=f"{label(path)}:{each['name']}") for path in FILES for each in examples_in(path)],
)
def test_a_pass_does_what_its_example_shows(path, example):
    if is_for_tensors(path):
        pytest.importorskip("torch")
    hint = "if the change is meant, `python tests/compiler/pass_examples.py` rewrites the examples"
    assert run(path, example) == written_result(example), hint


@pytest.mark.parametrize("path", [path for path in FILES if path.stem not in NO_PASSES], ids=label)
def test_every_pass_has_an_example(path):
    text, tree = path.read_text(), ast.parse(path.read_text())
    assert EXAMPLE.search(f"{ast.get_docstring(tree)}\n"), "the file does not open with an example"
    assert text.count("Example:") == len(examples_in(path)), "an example is not in the format"
    rewrites = {
        node.name
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
        if ast.unparse(node.returns) in ("Program", "Block")
    }
    assert not rewrites - HELPERS - {each["name"] for each in examples_in(path)}


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (lambda program: program, "changes nothing"),
        (lambda program: replace(program, body=program.body[-1:]), "arguments"),
    ],
    ids=["idle", "wrong"],
)
def test_an_example_catches_a_broken_pass(monkeypatch, broken, complaint):
    for module in (hoist, pipeline):
        monkeypatch.setattr(module, "hoist", broken)
    path = Path(hoist.__file__)
    with pytest.raises(AssertionError, match=complaint):
        run(path, examples_in(path)[0])
