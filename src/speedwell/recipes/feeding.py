"""Replaces `DataLoader`, where a loader is built, by one that fetches whole batches from a pure dataset."""

import ast
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from speedwell.candidate import Candidate, DetailedEntry, Entry, Grade, Refusal, Region
from speedwell.recipes.purity import Analysis
from speedwell.recipes.reads import ATOM, Group, Impure, Made, Outside, Ownership, Reads, Value
from speedwell.runtime.recipes.purity import family_of

FEW_PASSES = 4


@dataclass(frozen=True)
class LoaderEntry(DetailedEntry):
    """An arrival at the `DataLoader` in `DataLoader(...)`, with the loader that the call went on to build."""

    loader: Any
    passes: int


@dataclass(frozen=True)
class _Plan:
    reads: Reads
    layout: object
    """As `runtime.recipes.feeding_tables.DatasetReads` has it."""


def propose(region: Region, entries: Sequence[Entry], name: str) -> list[Candidate] | Refusal:
    plans: dict[str, _Plan] = {}
    refusals = []
    loaders = [entry for entry in entries if isinstance(entry, LoaderEntry)]
    for entry in loaders:
        entry.restore()
        try:
            plan = _plan(entry.loader, entry.globals)
            plans[_guard_body(plan)] = plan
        except Impure as reason:
            why = f"the loader must fetch item by item, because {reason}"
            refusals.append(Refusal(reason.path or region.path, reason.line or region.first_line, why))
    if not plans:
        return refusals[0] if refusals else []

    guards = [f"{name}_dataset_{number + 1}" for number in range(len(plans))]
    code = "".join(
        f"def {guard}(module, loader, dataset):\n{textwrap.indent(body, '    ')}\n\n\n"
        for guard, body in zip(guards, plans, strict=True)
    )
    code += (
        f"def {name}({', '.join(['module', *region.inputs])}):\n"
        f"    require({_callee_path(region)} is DataLoader, 'this is no longer a DataLoader')\n"
        f"    return (quick_loaders(module, {', '.join(guards)}),)\n"
    )
    indexed = all(plan.layout is not None for plan in plans.values())
    change = (
        "Each batch is fetched with one indexing operation per column"
        if indexed
        else "The dataset's items are computed once, and batches are taken from them while their sources stay the same"
    )
    has_workers = any(entry.loader.num_workers for entry in loaders)
    change += ", and no worker is started." if has_workers else "."
    # Storing the items takes a whole pass, without the help of any workers.
    longest = max(loaders, key=lambda entry: entry.passes)
    is_warm = not indexed and longest.passes > FEW_PASSES
    misses = max(1, longest.loader.num_workers) / longest.passes if is_warm else 0.0
    flags = [f"`{flag}`" for plan in plans.values() for flag in plan.reads.flags]
    assumptions = [f"{', '.join(dict.fromkeys(flags))}; otherwise the ordinary loader runs."] if flags else []
    return [
        Candidate(
            region,
            name,
            code,
            "indexed" if indexed else "stored",
            change + " The sampler, the order and the random stream are the loader's own.",
            Grade.IDENTICAL,
            tuple(assumptions),
            inlined=tuple(dict.fromkeys(helper for plan in plans.values() for helper in plan.reads.followed)),
            misses=misses,
        )
    ]


def _callee_path(region: Region) -> str:
    root, dot, rest = ast.unparse(region.body[0]).removeprefix("return ").partition(".")
    return (root if root in region.inputs else f"module[{root!r}]") + dot + rest


def _plan(loader: Any, module: dict[str, Any]) -> _Plan:
    data = sys.modules["torch.utils.data"]
    dataset = loader.dataset
    while type(dataset) is data.Subset:
        dataset = dataset.dataset
    if loader.batch_sampler is None or isinstance(dataset, data.IterableDataset) or hasattr(dataset, "__getitems__"):
        raise Impure("its dataset makes its own batches, or is a stream")
    analysis = Analysis(module)
    item = analysis.subscript(Outside(dataset, "dataset", ("dataset",)), Made(family="atom", is_index=True))
    layout = None if analysis.reads.changes_own_data or analysis.reads.makes_checks else _layout(item, analysis.reads)
    if layout is None:
        _read_item(item, analysis)

    if loader.collate_fn is data.default_collate:
        analysis.reads.require("loader.collate_fn is default_collate", "collate_fn")
    else:
        layout = None
        batch = analysis.call(_option(loader, "collate_fn"), [Made(Ownership.HOLDS_BORROWED)], {})
        if not analysis.is_own(batch):
            raise Impure("its `collate_fn` may hand over parts of the items themselves, which the loop could change")
    if loader.num_workers and loader.worker_init_fn is not None:
        analysis.may_seed = True
        analysis.call(_option(loader, "worker_init_fn"), [ATOM], {})
    else:
        analysis.reads.require("not loader.num_workers or loader.worker_init_fn is None", "worker_init_fn")
    return _Plan(analysis.reads, layout)


def _option(loader: Any, name: str) -> Outside:
    return Outside(getattr(loader, name), f"loader.{name}", ("loader", name))


def _read_item(item: Value, analysis: Analysis) -> None:
    """An index that is only handed back collates alike, whatever its type."""
    for part in item.items if isinstance(item, Group) else [item]:
        if not (isinstance(part, Made) and part.is_index):
            analysis.data(part)


def _layout(item: Value, reads: Reads) -> object:
    """None unless the item is nothing but rows of arrays."""
    if isinstance(item, Group):
        parts = [_layout(part, reads) for part in item.items]
        if not parts or None in parts:
            return None
        return parts if item.keys is None else dict(zip(item.keys, parts, strict=True))
    if not isinstance(item, Made) or any(family_of(source.value) != "array" for source in reads.by_row.values()):
        return None
    return -1 if item.is_index else list(reads.by_row).index(item.row_of) if item.row_of else None


def _guard_body(plan: _Plan) -> str:
    reads = plan.reads
    options = f", layout={plan.layout!r}" if plan.layout is not None else ""
    options += ", computes_with_index=True" if reads.computes_with_index else ""
    return "\n".join([*reads.lines(), f"return DatasetReads(whole, {'by_row' if reads.by_row else '()'}{options})"])
