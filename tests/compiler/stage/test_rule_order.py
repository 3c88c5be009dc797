from pathlib import Path

import pytest

from speedwell.compiler import ops
from speedwell.compiler.stage.rules import load_rules


def test_every_module_of_rules_has_a_place_in_the_order():
    listed = {(folder, module) for folder, modules in ops.ORDER.items() for module in modules.split()}
    assert listed == {(path.parent.name, path.stem) for path in Path(ops.__file__).parent.glob("*/[!_]*.py")}


def test_every_module_of_tensor_rules_has_a_place_in_the_order():
    pytest.importorskip("torch")
    from speedwell.compiler.tensors import ops

    assert set(ops.ORDER.split()) == {path.stem for path in Path(ops.__file__).parent.glob("[!_]*.py")}


def test_an_import_cannot_change_the_order(tmp_path, monkeypatch):
    (tmp_path / "some_rules").mkdir()
    (tmp_path / "some_rules" / "first.py").write_text("import some_rules.second")
    (tmp_path / "some_rules" / "second.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="listed after it"):
        load_rules("some_rules", ["first", "second"])
