"""Refreshes the listings in walkthrough.md, each of which follows a `<!-- name -->`. A test fails if one is stale."""

import re
import runpy
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speedwell.compiler.ir.printer import show
from speedwell.compiler.kernels.passes.pipeline import Schedule, passes
from speedwell.compiler.kernels.propose import propose
from speedwell.compiler.stage.region import stage
from speedwell.observe.regions import blocks_of
from speedwell.patch.assemble import patch_file

PAGE = Path(__file__).with_name("walkthrough.md")
LISTING = re.compile(r"(<!-- (\w+) -->\n```\w*\n)(.*?)(?=^```)", re.DOTALL | re.MULTILINE)


@dataclass
class Arrival:
    globals: dict[str, Any]

    def restore(self) -> dict[str, Any]:
        return {"frames": np.ones((100, 500)), "weights": np.ones(100)}


def listings(path: Path) -> dict[str, str]:
    """The program, its IR after staging and after the first run of each pass, and its patch."""
    text, arrival = path.read_text(), Arrival(runpy.run_path(str(path)))
    block = next(block for block in blocks_of(str(path), text) if block.scope.name == "background")
    region = block.run(0, len(block.body))
    program = stage(region, arrival.globals, arrival.restore()).program
    found = {"program": text, "staged": show(program)}
    for step in passes(Schedule()):
        program = step(program)
        found.setdefault(step.__name__, show(program))
    candidate = propose(region, [arrival], f"background_{region.first_line}")[0]
    guarded = patch_file(str(path), text, [candidate], "__main__").text.splitlines()
    return found | {"emitted": candidate.code, "guard": "\n".join([*guarded[:8], "    ..."])}


def page() -> str:
    text = PAGE.read_text()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.py")
        path.write_text(LISTING.search(text)[3])
        found = listings(path)
    return LISTING.sub(lambda listing: f"{listing[1]}{found[listing[2]].rstrip()}\n", text)


if __name__ == "__main__":
    PAGE.write_text(page())
