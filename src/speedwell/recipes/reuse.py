"""Remembers the result of pure set-up that is repeated on the same inputs.

Nothing moves out of its loop, so a loop of no trips does no set-up, and an error is raised where it always was.
"""

import ast
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from speedwell.candidate import Candidate, DetailedEntry, Entry, Grade, Refusal, Region
from speedwell.observe.glimpses import Glimpse
from speedwell.observe.liveness import Liveness
from speedwell.recipes.calls import HANDLE
from speedwell.recipes.expressions import Activation
from speedwell.recipes.purity import Analysis
from speedwell.recipes.reads import Impure, Outside, Reads, spoken, tuple_text
from speedwell.runtime.guards.dispatch import UNBOUND
from speedwell.runtime.guards.stamps import names_bound
from speedwell.runtime.recipes import purity

MOST_MISSES = 0.5
_GENERATED_NAMES = frozenset(
    {"module", "whole", "require", "run_in", "library_object", "not_replaced", "type", "len", "list", "format"}
)


@dataclass(frozen=True)
class RepeatedEntry(DetailedEntry):
    """An arrival at a region, with glimpses of the first arrivals there and the count of them all."""

    glimpses: Sequence[Glimpse]
    arrivals: int


@dataclass(frozen=True)
class Setup:
    """Pure code, and the share of its arrivals that bring inputs not seen before."""

    reads: Reads
    parameters: tuple[str, ...]
    makes_handle: bool
    misses: float


def analyse(region: Region, entries: Sequence[RepeatedEntry]) -> Setup:
    """Raises `Impure`."""
    entry = entries[0]
    values, assigned = entry.restore(), frozenset(names_bound(region.body))
    if region.kind == "tail" or _GENERATED_NAMES & set(region.inputs):
        raise Impure("its shape or its names do not suit a cache")
    analysis = Analysis(entry.globals, assigned & (region.shared_names | (assigned - region.local_names)))
    frame = Activation(region.path, entry.globals, "module", {}, region.local_names)
    # A global that the statements assign is a local of their copy, so its earlier value must be passed in.
    earlier = sorted(Liveness(region.body, frozenset(region.outputs)).at_start & (assigned - region.local_names))
    if any(value is UNBOUND for value in values.values()):
        raise Impure("one of its variables may have no value")
    frame.names = {name: analysis.reached(value, name, (name,)) for name, value in values.items()}
    frame.names |= {name: analysis.name(name, frame) for name in earlier}
    analysis.block(region.body, frame)
    results = frame.returned if region.kind == "expression" else [analysis.name(name, frame) for name in region.outputs]
    if not results or any(isinstance(each, Outside) and purity.family_of(each.value) != "atom" for each in results):
        raise Impure("it makes nothing of its own")
    makes_handle = HANDLE in [analysis.data(result) for result in results]
    return Setup(analysis.reads, (*region.inputs, *earlier), makes_handle, _misses(analysis.reads, entries))


def share_of_new(keys: Sequence[object], arrivals: int) -> float:
    """Of all arrivals, supposing that new keys go on turning up as often as in the second half of those seen."""
    half = len(keys) // 2
    distinct, early = len(set(keys)), len(set(keys[:half]))
    return (distinct + (distinct - early) / (len(keys) - half) * max(0, arrivals - len(keys))) / max(
        arrivals, len(keys)
    )


def _misses(reads: Reads, entries: Sequence[RepeatedEntry]) -> float:
    glimpses = entries[0].glimpses
    trails = [outside.trail for outside in reads.whole.values() if outside.trail in glimpses[0]]
    misses = share_of_new([tuple(map(glimpse.get, trails)) for glimpse in glimpses], entries[0].arrivals)
    # What lies deeper than a glimpse reaches can only be compared between the captured arrivals.
    deep = tuple_text([path for path, outside in reads.whole.items() if outside.trail not in glimpses[0]])
    if misses > MOST_MISSES or deep == "()":
        return misses
    try:
        first, *others = (
            purity.Fingerprint(eval(deep, vars(purity) | {"module": entry.globals} | entry.restore()))
            for entry in entries
        )
    except Exception:  # the arrivals are of different kinds
        return 1.0
    return misses if all(map(first.matches, others)) else 1.0


def propose(region: Region, entries: Sequence[Entry], name: str) -> list[Candidate] | Refusal:
    if not (repeated := [entry for entry in entries if isinstance(entry, RepeatedEntry)]):
        return []
    try:
        setup = analyse(region, repeated)
    except Impure as reason:
        return Refusal(reason.path or region.path, reason.line or region.first_line, f"it is not pure: {reason}")
    if setup.misses > MOST_MISSES:
        return Refusal(region.path, region.first_line, "its inputs do not repeat")

    reads = setup.reads
    if region.kind == "expression":
        body = f"return ({ast.unparse(region.body[0]).removeprefix('return ')},)"
    else:
        body = "\n".join([*map(ast.unparse, region.body), f"return {tuple_text(list(region.outputs))}"])
    read = {node.id for part in region.body for node in ast.walk(part) if isinstance(node, ast.Name)}
    globals_read = (
        read.intersection(*(each.globals for each in repeated)) - region.local_names - names_bound(region.body)
    )
    parameters = list(dict.fromkeys([*setup.parameters, *sorted(globals_read)]))
    passed = [each if each in region.inputs else f"module[{each!r}]" for each in parameters]
    compute = f"lambda: run_in({', '.join(['module', f'{name}_original', *passed])})"
    entry = "\n".join([*reads.lines(), f"return {name}_memo.get(whole, {compute})"])
    code = (
        f"{name}_memo = CallMemo()\n\n\n"
        f"def {name}_original({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}\n\n\n"
        f"def {name}({', '.join(['module', *region.inputs])}):\n{textwrap.indent(entry, '    ')}\n"
    )
    inputs = [f"`{spoken(path)}`" for path in reads.whole]
    if any(type(outside.value) is not bytes for outside in reads.files.values()):
        inputs.append("the files that it loads")
    change = f"It is computed once for each value of {', '.join(inputs)}" if inputs else "It is computed once"
    flags = ", ".join(f"`{flag}`" for flag in reads.flags)
    assumptions = [f"{flags}; otherwise the original runs."] if flags else []
    if setup.makes_handle:
        assumptions.append("the program leaves no state in the prepared model, nor changes the runtime's settings.")
    return [
        Candidate(
            region,
            name,
            code,
            "remembered",
            f"{change}, and then taken from a bounded cache.",
            Grade.IDENTICAL,
            tuple(assumptions),
            inlined=tuple(reads.followed),
            misses=setup.misses,
        )
    ]
