"""Packages, workers, test suites and settings."""

import pytest

from speedwell.errors import UserError
from speedwell.fixing.settings import Settings, with_project_settings


def test_a_package_with_relative_imports_and_data(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/core.py", project.slow)
    project.write("seed.txt", "3")
    project.write("pkg/__main__.py", "from .core import work\nprint(work(int(open('seed.txt').read())))\n")
    expected = project.python("-m", "pkg").stdout
    project.fix("--apply", "-m", "pkg")
    assert "from . import core_fast" in (project / "pkg/core.py").read_text()
    assert project.python("-m", "pkg").stdout == expected and project.hits("-m", "pkg") == 40
    project.python(
        "-c",
        "import inspect, pickle, sys; from pkg.core import energy\n"
        "assert pickle.loads(pickle.dumps(energy)) is energy and energy.__doc__ == 'The sum of the squares.'\n"
        "assert str(inspect.signature(energy)) == '(values)' and 'speedwell' not in sys.modules",
    )


def test_a_library_in_a_src_layout_is_sped_up_from_its_tests(project):
    project.write("src/lib/__init__.py", project.slow)
    project.write("pyproject.toml", "[tool.pytest.ini_options]\npythonpath = ['src']\n")
    project.write("test_lib.py", "import lib\ndef test_work():\n    assert lib.work(rounds=80) > 0\n")
    report = project.fix("--apply", "-m", "pytest", "-q", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert [change["path"] for change in report["changes"]] == ["src/lib/__init__.py"]
    assert project.hits("-m", "pytest", "-q") == 80


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_work_done_in_a_pool(project, method):
    project.script(f"""
        import multiprocessing
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.map(work, [1, 2]))
    """)
    assert [change["function"] for change in project.fix("main.py")["changes"]] == ["energy"]


def test_a_loop_at_module_level_twice_in_one_process_and_imported(project):
    project.write(
        "main.py",
        """\
        import numpy as np
        data = np.linspace(0, 1, 4_000_000)
        total = 0.0
        for x in data:
            total += x * x
        print(total)
        """,
    )
    expected = project.python("main.py").stdout
    project.fix("--apply", "main.py")
    twice = "import runpy\nfor _ in 1, 2: runpy.run_path('main.py', run_name='__main__')"
    assert project.hits("-c", twice) == 2
    assert project.python("-c", "import main; print(main.x)").stdout == expected + "1.0\n"


def test_skip_in_pyproject(project):
    project.script("print(work(rounds=8))")
    project.write("pyproject.toml", "[tool.speedwell]\nskip = ['energy']\n")
    assert not project.fix("main.py")["changes"]


@pytest.mark.parametrize(
    ("pattern", "selected"),
    [
        ("smooth", True),
        ("Grid", True),
        ("Grid.smo*", True),
        ("grids.py", True),
        ("src/", True),
        ("src/*.py:smooth", True),
        ("other.py:smooth", False),
        ("moot", False),
        ("home", False),
    ],
)
def test_only_and_skip_patterns(pattern, selected):
    place = "/home/src/grids.py", "Grid.smooth"
    assert Settings(only=(pattern,)).selects(*place) is selected
    assert Settings(skip=(pattern,)).selects(*place) is not selected


@pytest.mark.parametrize("line", ["skip = 'energy'", "fast = true", "exact = 1", "only = ["])
def test_bad_settings_name_the_file(tmp_path, line):
    (tmp_path / "pyproject.toml").write_text(f"[tool.speedwell]\n{line}\n")
    with pytest.raises(UserError, match=r"pyproject\.toml"):
        with_project_settings(Settings(), tmp_path)


def test_probes_leave_the_docstring_and_future_imports_first(project):
    heading = '"""A title."""\nfrom __future__ import annotations\n'
    project.write("main.py", f"{heading}{project.slow}\nprint(__doc__.upper(), work())\n")
    assert project.fix("main.py")["changes"]


def test_a_program_that_fails_only_the_second_time_is_mentioned(project):
    project.script("""
        import os
        open(os.path.join(os.environ["TMPDIR"], "lock"), "x").close()
        print(work(rounds=8))
    """)
    assert "The second run failed" in project.fix("main.py")["notes"][0]
