"""Records the first region that each test hands to a proposer or to the stager, and ends the test there."""

import hashlib
import re
import sys
from pathlib import Path

import pytest
from answers import write_answer

sys.path.insert(0, "tests")

import harness

from speedwell.recipes import feeding, reuse

FOLDERS = ("tests/compiler", "tests/recipes")
_ASKS = re.compile(r"harness|comparing|programs\.(reuse|feeding)")


class Recorder:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, ""

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if _ASKS.search(item.path.read_text(encoding="utf-8"))]

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Without the file's name, so that a test can move."""
        self.name = re.sub(r"\W+", "_", item.name)[:80] + hashlib.sha1(item.name.encode()).hexdigest()[:6]

    def instead_of(self, propose):
        def record(*args, **options):
            write_answer(self.folder / f"{self.name}.txt", "", propose(*args, **options))
            pytest.skip("recorded")

        return record


recorder = Recorder(Path(sys.argv[1]))
harness.propose = harness.staged = recorder.instead_of(harness.propose)
feeding.propose, reuse.propose = recorder.instead_of(feeding.propose), recorder.instead_of(reuse.propose)
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *(sys.argv[2:] or FOLDERS)], [recorder]))
