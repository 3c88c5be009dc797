import ast
import importlib
import itertools
import sys
import textwrap
import types
from pathlib import Path

import pytest

from speedwell.candidate import Refusal
from speedwell.observe.regions import blocks_of
from speedwell.patch.assemble import patch_file
from speedwell.patch.edits import Edit, apply_edits
from speedwell.patch.support_folder import support_edits
from speedwell.recipes import feeding, reuse

NUMBERS = itertools.count()
sys.path.append(str(Path(__file__).parent))


class Entry:
    def __init__(self, namespace, values):
        self.globals, self.values = namespace, values

    def restore(self):
        return dict(self.values)


class Programs:
    """Loads a module twice: as it is written, and with the patch that a recipe proposes for it."""

    def __init__(self, folder):
        self.folder = folder

    def load(self, text):
        name = f"recipe_program_{next(NUMBERS)}"
        path = self.folder / f"{name}.py"
        path.write_text(text)
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        exec(compile(text, str(path), "exec"), vars(module))
        return module

    def patched(self, plain, text, answer):
        if isinstance(answer, Refusal):
            return answer
        patch = patch_file(plain.__file__, text, answer, "__main__")
        edits = [Edit(Path(patch.fast_path), None, patch.fast_text.encode())]
        apply_edits([*edits, *support_edits(edits)])
        importlib.invalidate_caches()
        module = self.load(patch.text)
        module.fast, module.candidate = sys.modules[Path(patch.fast_path).stem], answer[0]
        return module

    def feeding(self, text, *arguments):
        """`text` defines `make`, which ends by returning `DataLoader(...)`."""
        plain = self.load(text := textwrap.dedent(text))
        block = next(block for block in blocks_of(plain.__file__, text) if block.scope.name == "make")
        entry = feeding.LoaderEntry(Entry(vars(plain), {}), plain.make(*arguments), 9)
        return plain, self.patched(
            plain, text, feeding.propose(block.expression(block.body[-1].value.func), [entry], "make_1")
        )

    def reuse(self, text, *arguments):
        """`text` defines `step`. All but its last statement is the set-up, and `example()` gives its arguments."""
        plain = self.load(text := textwrap.dedent(text))
        block = next(block for block in blocks_of(plain.__file__, text) if block.scope.name == "step")
        region = block.run(0, len(block.body) - 1)
        names = [node.arg for node in ast.walk(block.scope.node.args) if isinstance(node, ast.arg)]
        values = dict(zip(names, arguments or plain.example(), strict=True))
        entry = reuse.RepeatedEntry(Entry(vars(plain), {name: values[name] for name in region.inputs}), [{}] * 9, 9)
        return plain, self.patched(plain, text, reuse.propose(region, [entry], "step_1"))


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield Programs(tmp_path)
    for name in [name for name in sys.modules if name.startswith("_speedwell")]:
        del sys.modules[name]
