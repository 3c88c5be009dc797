"""From a region to a heap kernel: gather what it can reach, try it on the captured calls, and bet on the tags seen."""

import ast
import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from speedwell.candidate import AHEAD, Candidate, Entry, Grade, Lines, Refusal, Region
from speedwell.compiler.heap.classes import Tables
from speedwell.compiler.heap.draft import Draft, Exit, Unsupported
from speedwell.compiler.heap.functions import region_function
from speedwell.compiler.heap.library import loaded
from speedwell.compiler.heap.survey import NotForTheHeap, survey
from speedwell.compiler.heap.writing import entry_text, kernel_text
from speedwell.compiler.stage.wording import span_of
from speedwell.compiler.variants import inputs_of
from speedwell.runtime.guards.stamps import names_bound
from speedwell.runtime.native.bets import joined_bets, spelled_bets
from speedwell.runtime.native.linking import needs_llvm

_MOST_ENTRIES = 4
_TRIAL_SECONDS, _BATCH_SECONDS = 6.0, 0.6
_LEAST_TRIPS = 2
_LONG_SEARCH = 200


@dataclass
class Gathered:
    draft: Draft
    tables: Tables
    main: ast.FunctionDef
    parts: list[list[ast.stmt]]

    def code(self, entry: str, region: Region, bets: dict[str, object]) -> str:
        kernel = kernel_text(f"{entry}_kernel", self.draft, self.tables, self.main, bets)
        return f"{kernel}\n\n{entry_text(entry, f'{entry}_kernel', region, self.draft)}"


def propose(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    entries = entries[:_MOST_ENTRIES]
    if needs_llvm.problem():  # type: ignore[attr-defined]
        return []
    try:
        gathered = gather(region, entries)
    except NotForTheHeap:
        return []
    except Unsupported as problem:
        return Refusal(region.path, region.first_line, problem.reason)
    draft = gathered.draft
    if refusal := _certain_refusal(region, gathered):
        return refusal
    trial = Trial(gathered.code(entry, region, {}), entry, region)
    failures = [failure for each in entries if (failure := trial.run(each))]
    if len(failures) == len(entries):
        return _refusal_for(region, draft, failures[0])
    caveats = []
    if trial.longest_search >= _LONG_SEARCH:
        caveats.append(
            f"a list of {trial.longest_search:,} items is searched very often, so the kernel keeps an index of it. "
            "A set or a dict in its place would make your own code faster too"
        )
    if (prints := "builtin_print" in draft.uses or "write" in draft.attributes) and region.kind != "trips":
        caveats.append("what one call prints appears, in the same order, only when that call has finished")
    functions = len(draft.inlined)
    change = "compiled it" + f" and {functions} function{'s' * (functions != 1)} that it calls" * bool(functions)
    return [
        Candidate(
            region,
            entry,
            gathered.code(entry, region, trial.bets()),
            "compiled",
            f"{change} to machine code, over a copy of the objects that it can reach",
            Grade.IDENTICAL,
            assumptions=("the functions and classes that it names are the ones in `links`",),
            needs=("llvmlite",),
            caveats=tuple(caveats),
            inlined=tuple(draft.inlined),
            copies_inputs=True,
            exits=tuple(
                Lines(each.path, each.statement.lineno, each.statement.end_lineno or 0) for each in draft.exits.values()
            ),
            declines_effects=True,
            prints=prints,
        )
    ]


def gather(region: Region, entries: Sequence[Entry]) -> Gathered:
    """Starts over for as long as it learns something that it should have known earlier."""
    learned: set[Any] = set()
    while True:
        entries[0].restore()
        known, draft = len(learned), Draft(entries[0].globals, learned)
        draft.functions["main"] = None
        tables, (main, parts) = Tables(draft), region_function(draft, region)
        for entry in reversed(entries):
            inputs = inputs_of(region, entry).values()
            size = None
            while size != (
                size := (len(draft.functions), len(draft.attributes), len(draft.variables), len(draft.classes))
            ):
                survey(draft, tables, inputs)
                while tables.catch_up() or draft.pending:  # type: ignore[func-returns-value]
                    while draft.pending:
                        draft.pending.pop(0)()
        if len(learned) == known:
            tables.check_inheritance()
            return Gathered(draft, tables, main, parts)


def _certain_refusal(region: Region, gathered: Gathered) -> Refusal | None:
    draft = gathered.draft
    for at, (node, part) in enumerate(zip(region.body, gathered.parts, strict=True)):
        if found := next(_certain_exits(draft, part, set()), None):
            return _refusal_at(found, at)
        assigned = names_bound([node])
        for name in sorted(
            {getattr(each, "id", "") for each in ast.walk(node)} & region.local_names & draft.closed_over.keys()
        ):
            if name in assigned or draft.closed_over[name]:
                return Refusal(
                    region.path, node.lineno, f"`{name}` is shared with a function that was defined earlier", at
                )
    return None


def _certain_exits(draft: Draft, body: Sequence[ast.stmt], visited: set[str]) -> Iterator[Exit]:
    """Those that every call reaches, if its loops have trips."""
    for node in body:
        if node in draft.exits:
            yield draft.exits[node]
        if isinstance(node, ast.For | ast.While | ast.Try):
            yield from _certain_exits(draft, node.body, visited)
        value = getattr(node, "value", None)
        name = getattr(value.func, "id", "") if isinstance(value, ast.Call) else ""
        if name not in visited and (function := draft.functions.get(name)):
            yield from _certain_exits(draft, function.body, visited | {name})
        if isinstance(node, ast.If) and any(isinstance(part, ast.Return | ast.Continue) for part in ast.walk(node)):
            return


def _refusal_at(found: Exit, statement: int | None) -> Refusal:
    node: Any = found.problem.node
    return Refusal(found.path, node.lineno, found.problem.reason, statement, span_of(node))


def _refusal_for(region: Region, draft: Draft, failure: str) -> Refusal:
    if not (named := re.fullmatch(r"(.+?):(\d+): (.+)", failure)):
        return Refusal(region.path, region.first_line, failure)
    paths = [region.path, *(each.path for each in draft.inlined)]
    path, line = next((path for path in paths if os.path.basename(path) == named[1]), region.path), int(named[2])
    is_here = path == region.path and region.kind != "trips"
    inside = (at for at, node in enumerate(region.body) if is_here and node.lineno <= line <= (node.end_lineno or 0))
    statement = next(inside, None)
    for found in draft.exits.values():
        if (refusal := _refusal_at(found, statement)) and (refusal.path, refusal.line) == (path, line):
            return refusal
    return Refusal(path, line, named[3], statement, (line, 0, line, sys.maxsize))


class _LongEnough(BaseException):
    pass


class Trial:
    """Runs the kernel that records tags. It hands nothing back, so it changes nothing."""

    def __init__(self, code: str, entry: str, region: Region) -> None:
        self.region, self.longest_search, self.seconds_left = region, 0, _TRIAL_SECONDS
        self.kernel = getattr(loaded(code), f"{entry}_call")

    def run(self, entry: Entry) -> str:
        """Why it failed, if it did."""
        inputs = inputs_of(self.region, entry)
        self.kernel.linked(True)
        start = time.perf_counter()
        deadline = start + max(self.seconds_left * (AHEAD not in inputs), _BATCH_SECONDS)

        def poll() -> None:
            if time.perf_counter() > deadline:
                raise _LongEnough

        try:
            with contextlib.suppress(_LongEnough):
                self.kernel.run(entry.globals, list(inputs.values()), True, poll)
        except Exception as error:
            if type(error).__name__ != "Fallback":
                raise
            if AHEAD not in inputs or self.kernel.trip_in_hand() < _LEAST_TRIPS:
                return str(error)
        self.seconds_left -= time.perf_counter() - start
        self.longest_search = max(self.longest_search, getattr(self.kernel.report, "longest_indexed", 0))
        return ""

    def bets(self) -> dict[str, object]:
        texts, groups = spelled_bets(joined_bets(self.kernel.linked(True).recorded(), {}))
        return {"bet_tags": groups, **texts}
