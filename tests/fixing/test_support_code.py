"""The support code, and a project's copy of it."""

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from speedwell.candidate import Candidate, Grade
from speedwell.observe.regions import blocks_of
from speedwell.patch import assemble, support_folder
from speedwell.patch.edits import Edit, apply_edits
from speedwell.patch.support import OWN, modules_behind, own_modules, pieces_of, support_for
from speedwell.patch.support_folder import release, support_edits

MODULE = "def answer():\n    return 'original'\n\n\nprint(answer())\n"


def patch(project, name, loaded_as="__main__", using="require(True, '')"):
    """Gives `answer` a fast path, by which a run shows that the support code was found."""
    project.write(name, MODULE)
    path = project / name
    region = next(block for block in blocks_of(str(path), MODULE) if block.scope.name == "answer").run(0, 1)
    code = f"def answer_2(module):\n    {using}\n    return ('fast',)\n"
    patched = assemble.patch_file(
        str(path), MODULE, [Candidate(region, "answer_2", code, "", "a change", Grade.IDENTICAL)], loaded_as
    )
    edits = [Edit(Path(patched.fast_path), None, patched.fast_text.encode())]
    apply_edits([*edits, *support_edits(edits), Edit(path, MODULE.encode(), patched.text.encode())])


def files_in(project):
    found = (path.relative_to(project.folder) for path in project.folder.rglob("*") if path.is_file())
    return {path.as_posix() for path in found if "__pycache__" not in path.parts}


def test_no_name_means_two_things():
    """Generated code mentions a name without its module."""
    meanings = defaultdict(set)
    for piece in (piece for module in own_modules() for piece in pieces_of(module)):
        for name in piece.defines - {"__all__"}:
            meanings[name].add(piece.text.partition(".")[0] if piece.text.startswith("import ") else piece.text)
    assert {name: texts for name, texts in meanings.items() if len(texts) > 1} == {}
    assert not meanings.keys() & {"SOURCE", "STAMPS", "INLINED", "FAST_PATHS"}


@pytest.mark.parametrize(
    ("code", "libraries"),
    [
        ("HeapKernel, fast_path, in_batches, trips_over, unknown_path", set()),
        ("NumpyKernel, fast_path", {"numpy"}),
        ("class Cell:\n    packed: int\n    sizes = [lane_numbers for lane_numbers in ()]", set()),
        ("def f():\n    return lambda: [packed for _ in ()]", {"torch"}),
    ],
)
def test_a_patch_imports_only_the_libraries_that_it_needs(code, libraries):
    lines = [line for line in support_for(code, "support").splitlines() if "import " in line]
    modules = modules_behind([line.split()[1][8:] for line in lines if line.startswith("from support.")], OWN)
    lines += [piece.text for module in modules for piece in pieces_of(module) if piece.is_import]
    imported = {line.split()[1].partition(".")[0] for line in lines if line}
    assert imported - sys.stdlib_module_names - {"support"} == libraries


def test_all_support_code_loads_without_numba_or_speedwell(tmp_path):
    shutil.copytree(OWN, tmp_path / "support", ignore=shutil.ignore_patterns("__*"))
    modules = [name for name in own_modules() if not name.startswith(("tensors", "recipes.feeding"))]
    kernel = "@njit(cache=True)\ndef kernel():\n    pass\n"
    kernel += "for _ in 1, 2:\n    try: kernel()\n    except Fallback: print('original')\n"
    block = "import sys\nsys.modules['numba'] = sys.modules['llvmlite'] = sys.modules['speedwell'] = None\n"
    block += "".join(f"import support.{name}\n" for name in modules)
    (tmp_path / "all.py").write_text(block + support_for(kernel, "support") + kernel)
    run = subprocess.run([sys.executable, tmp_path / "all.py"], capture_output=True, text=True)
    assert run.stdout == "original\n" * 2 and run.stderr.count("Numba is not installed") == 1, run.stderr


def test_scripts_share_the_modules_that_they_need_until_the_last_is_undone(project):
    patch(project, "first.py")
    few = files_in(project)
    assert not any("/kernels/" in name or "/heap/" in name or "inputs" in name for name in few)
    copy = project / f"_speedwell/{release()}/guards/stamps.py"
    assert copy.read_text().endswith((OWN / "guards/stamps.py").read_text()) and "@generated" in copy.read_text()
    patch(project, "second.py", using="all_distinct()")
    assert [project.python(name).stdout for name in ("first.py", "second.py")] == ["fast\n"] * 2
    project.speedwell("undo", "second.py")
    assert files_in(project) == {*few, "second.py"} and project.python("first.py").stdout == "fast\n"
    project.speedwell("undo")
    assert files_in(project) == {"first.py", "second.py"} and not (project / "_speedwell").exists()


@pytest.mark.parametrize("packages", [[], ["scripts"], ["lib"], ["scripts", "lib"]])
def test_folders_on_one_path_may_have_different_modules(project, packages):
    for name in packages:
        project.write(f"{name}/__init__.py", "")
    patch(project, "scripts/main.py")
    patch(project, "lib/helper.py", "helper", "all_distinct()")
    program = "import sys; sys.path.append('scripts'); import main; sys.path.append('lib'); import helper"
    assert project.python("-c", program).stdout == "fast\nfast\n"
    assert project.python("-c", "import lib.helper").stdout == "fast\n"


def test_a_package_has_one_folder_which_works_from_a_wheel_and_a_script(project):
    for name in ("pkg/__init__.py", "pkg/inner/__init__.py"):
        project.write(name, "")
    patch(project, "pkg/outer.py", "pkg.outer")
    patch(project, "pkg/inner/deep.py", "pkg.inner.deep", "all_distinct()")
    assert [path.relative_to(project.folder) for path in project.folder.rglob("_speedwell")] == [Path("pkg/_speedwell")]
    assert project.python("pkg/inner/deep.py").stdout == "fast\n"
    project.write("setup.py", "from setuptools import *\nsetup(name='pkg', packages=find_packages())\n")
    project.python("setup.py", "--quiet", "build_py", "--build-lib", "site-packages")
    program = "import sys; sys.path[0] = 'site-packages'; import pkg.outer, pkg.inner.deep"
    assert project.python("-c", program).stdout == "fast\nfast\n"


def test_patches_of_two_releases_live_side_by_side(project, monkeypatch):
    with monkeypatch.context() as earlier:
        for module in (assemble, support_folder):
            earlier.setattr(module, "release", lambda: "v0ld")
        patch(project, "first.py", using="all_distinct()")
    old = files_in(project)
    patch(project, "second.py")
    assert project.python("-c", "import first, second").stdout == "fast\nfast\n"
    assert "2 found, none stale" in project.speedwell("check").stdout
    project.speedwell("undo", "second.py")
    assert files_in(project) == {*old, "second.py"}


def test_check_names_support_code_that_is_edited_or_missing_and_undo_keeps_the_edit(project):
    patch(project, "main.py")
    copy = project / f"_speedwell/{release()}/guards/stamps.py"
    copy.write_text(copy.read_text() + "# mine\n")
    assert "guards/stamps.py was edited" in project.speedwell("check", status=1).stdout
    copy.with_name("dispatch.py").unlink()
    assert "guards/dispatch.py is missing" in project.speedwell("check", status=1).stdout
    project.speedwell("undo")
    assert files_in(project) == {"main.py", copy.relative_to(project.folder).as_posix()}


def test_a_checkout_with_other_line_endings_and_a_file_of_the_users(project):
    patch(project, "main.py")
    for name in files_in(project):
        (project / name).write_bytes((project / name).read_bytes().replace(b"\n", b"\r\n"))
    project.write("_speedwell/notes.py", "")
    assert project.python("main.py").stdout == "fast\n" and "none stale" in project.speedwell("check").stdout
    project.speedwell("undo")
    assert files_in(project) == {"main.py", "_speedwell/notes.py"}
