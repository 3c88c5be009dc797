"""The manual says what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from speedwell import cli

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), ROOT / "benchmarks" / "cases" / "README.md"]


@pytest.mark.parametrize("name", ["supported", "walkthrough"])
def test_a_generated_page_is_current(name):
    # In a process of its own, because other tests load rules for optional libraries.
    code = f"import make_{name}; print(make_{name}.page(), end='')"
    page = subprocess.run([sys.executable, "-B", "-c", code], cwd=DOCS, capture_output=True, text=True, check=True)
    assert page.stdout == (DOCS / f"{name}.md").read_text(), f"run `python docs/make_{name}.py`"


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_flag_is_on_its_commands_page(name):
    page = {"undo": "fix", "check": "fix", "show": "profile"}.get(name, name)
    flags = {flag for each in cli.main.get_command(click.Context(cli.main), name).params for flag in each.opts}
    documented = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", (DOCS / f"{page}.md").read_text())
    assert {flag for flag in flags if flag.startswith("-")} <= set(documented)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_what_a_page_points_to_exists(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"(?s)```.*?```", "", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    source = ROOT / "src" / "speedwell"
    for path in re.findall(r"(?<![\w./-])(?<!-m pytest )(?:\w+/)+\w+\.py\b", text):  # those tests are a user's
        assert any((base / path).exists() for base in (ROOT, source, source / "compiler")), path


def test_the_readmes_speed_ups_are_those_of_the_performance_page():
    def speed_ups(page):
        return set(re.findall(r"\b\d+(?:\.\d+)?x\b", page.read_text()))

    assert set() < speed_ups(ROOT / "README.md") <= speed_ups(DOCS / "performance.md")
