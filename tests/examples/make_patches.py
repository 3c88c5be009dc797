"""Writes the patch beside each program in this folder, or into another folder if one is given."""

import contextlib
import io
import os
import pkgutil
import re
import sys
from dataclasses import dataclass
from pathlib import Path

os.environ["NUMBA_NUM_THREADS"] = "2"  # with one, no threaded candidate is proposed

from speedwell.candidate import Candidate, Entry, Refusal
from speedwell.fixing.child.examination import CapturedEntry, ProbedOverlay
from speedwell.fixing.child.hot_regions import Offer
from speedwell.fixing.settings import BATCHER, FEEDING, KERNELS, REUSE
from speedwell.observe.capture import Probes
from speedwell.observe.loaders import LoaderWatch
from speedwell.observe.regions import blocks_of
from speedwell.observe.trip_regions import trips_of
from speedwell.patch.assemble import patch_file
from speedwell.patch.edits import Edit, unified_diff
from speedwell.patch.support_folder import release
from speedwell.recipes.feeding import LoaderEntry
from speedwell.recipes.reuse import RepeatedEntry

FOLDER = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Example:
    first_line: int
    last_line: int
    proposer: str = KERNELS
    label: str = "compiled"
    in_batches: bool = False


EXAMPLES = {
    "scalar_loop": Example(2, 6),
    "small_arrays": Example(5, 8),
    "stencil": Example(5, 5, label="threaded"),
    "lists_and_objects": Example(7, 13),
    "random_draws": Example(5, 9),
    "prints": Example(2, 6),
    "batches": Example(6, 6, in_batches=True),
    "pandas_rows": Example(5, 9),
    "scipy_callback": Example(11, 15, label="threaded"),
    "module_level": Example(4, 9),
    "cached_setup": Example(5, 6, REUSE, "remembered"),
    "tensor_loop": Example(5, 9, BATCHER, "batched"),
    "data_loader": Example(17, 17, FEEDING, "indexed"),
}


def captured(path: str, text: str, example: Example) -> tuple[Offer, list[Entry]]:
    """Runs the program with a probe before the region, as the second run of `fix` does."""
    ((block, indices),) = [
        (block, [at for at, node in enumerate(block.body) if example.first_line <= node.lineno <= example.last_line])
        for block in blocks_of(path, text)
        if any(node.lineno == example.first_line for node in block.body)
    ]
    start, stop = indices[0], indices[-1] + 1
    probes = Probes([(block, start)], 2**30, [(block, start)] * example.in_batches)
    loaders = LoaderWatch(probes.store) if example.proposer == FEEDING else None
    with contextlib.redirect_stdout(io.StringIO()):
        exec(ProbedOverlay({path: text}, probed=[probes]).code_for(path), {"__name__": "__main__", "__file__": path})
    probes.close()
    if loaders:
        loaders.close()
        region = block.expression(block.body[start].value.func)
        feeds = [feed for site in loaders.sites.values() for feed in site.feeds.values()]
        entries = [LoaderEntry(CapturedEntry(feed.checkpoint, region), feed.loader, feed.passes) for feed in feeds]
    elif example.in_batches:
        region, [group] = trips_of(block, start), probes.trips[block.body[start]].groups.values()
        entries = [CapturedEntry(group.checkpoints[-1], region)]
    else:
        region, point = block.run(start, stop), probes.points[block.body[start]]
        entries = [CapturedEntry(each, region) for group in point.groups.values() for each in group.checkpoints]
        if example.proposer == REUSE:
            entries = [RepeatedEntry(entry, point.glimpses, point.count) for entry in entries]
    return Offer(block, start, stop, region, {}), entries


def candidate_for(path: str, text: str, example: Example) -> Candidate:
    offer, entries = captured(path, text, example)
    answer = pkgutil.resolve_name(example.proposer)(offer.region, entries, offer.entry)
    if isinstance(answer, Refusal):
        sys.exit(f"{answer.path}:{answer.line}: refused: {answer.reason}")
    by_label = {candidate.label: candidate for candidate in answer}
    if example.label not in by_label:
        sys.exit(f"{path}: no candidate is labelled {example.label!r}, only {list(by_label)}")
    return by_label[example.label]


def steady(fast_text: str) -> str:
    """Without the digests, which change with the support code."""
    return re.sub(r"digest \w+", "digest ...", fast_text, count=1).replace(release(), "v00000000")


def patch_for(name: str) -> bytes:
    path = FOLDER / f"{name}.py"
    text = path.read_text(encoding="utf-8")
    patched = patch_file(str(path), text, [candidate_for(str(path), text, EXAMPLES[name])], "__main__")
    guard = Edit(path, text.encode(), patched.text.encode())
    module = Edit(Path(patched.fast_path), None, steady(patched.fast_text).encode())
    return unified_diff([guard, module], FOLDER)


if __name__ == "__main__":
    for name in EXAMPLES:
        Path(sys.argv[1] if sys.argv[1:] else FOLDER, f"{name}.patch").write_bytes(patch_for(name))
