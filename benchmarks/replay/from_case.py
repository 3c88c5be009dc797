"""Runs one case on its first `check` arguments, which are small, and records what the proposers make of it."""

import ast
import contextlib
import os
import pkgutil
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from answers import write_answer

from speedwell.fixing.child.examination import CapturedEntry, ProbedOverlay
from speedwell.fixing.settings import FEEDING, PROPOSERS, REUSE
from speedwell.observe.capture import Probes
from speedwell.observe.regions import Block, blocks_of
from speedwell.recipes.reuse import RepeatedEntry


def spans(block: Block) -> list[tuple[int, int]]:
    """A function's whole body, and each of its outermost loops."""
    is_compiled = any("jit" in ast.unparse(each) for each in getattr(block.scope.node, "decorator_list", ()))
    if block.body is not block.scope.node.body or is_compiled:
        return []
    loops = [(at, at + 1) for at, node in enumerate(block.body) if isinstance(node, ast.For | ast.While)]
    whole = [(int(bool(ast.get_docstring(block.scope.node))), len(block.body))] * (block.scope.name != "<module>")
    return [span for span in dict.fromkeys(whole + loops) if span[0] < span[1] and block.run(*span)]


def record(case: Path, output: Path) -> None:
    texts = {str(path): path.read_text(encoding="utf-8") for path in sorted(Path.cwd().glob("*.py"))}
    wanted = [(block, span) for path, text in texts.items() for block in blocks_of(path, text) for span in spans(block)]
    probes = Probes(list(dict.fromkeys((block, start) for block, (start, _) in wanted)), 2**31)
    overlay = ProbedOverlay(texts, probed=[probes])
    overlay.install()
    arguments = tomllib.loads((case / "case.toml").read_text())
    sys.argv, sys.path[0] = ["program.py", *[*arguments.get("check", []), arguments["fix"]][0]], os.getcwd()
    with contextlib.suppress(Exception, SystemExit):  # some of these arguments are meant to make it fail
        exec(overlay.code_for(path := os.path.abspath("program.py")), {"__name__": "__main__", "__file__": path})
    probes.close()
    for block, (start, stop) in wanted:
        point, region = probes.points[block.body[start]], block.run(start, stop)
        entries = [CapturedEntry(each, region) for group in point.groups.values() for each in group.checkpoints]
        repeated = [RepeatedEntry(entry, point.glimpses, point.count) for entry in entries]
        for name in (name for name in PROPOSERS if name != FEEDING and entries):
            answer = pkgutil.resolve_name(name)(region, repeated if name == REUSE else entries, "entry")
            place = f"{os.path.basename(region.path)}:{region.first_line}-{region.last_line}"
            write_answer(output, f"{place}, proposer {PROPOSERS.index(name)}", answer)


if __name__ == "__main__":
    folder, case = Path(sys.argv[1]), Path(sys.argv[2])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(case, Path(scratch, "case"), ignore=shutil.ignore_patterns("expert.py")))
        record(case, folder / f"{case.name}.txt")
