"""Stages a region with the rules for tensors, and writes it in the few ways that are worth a race."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial

import torch

from speedwell.candidate import AS_CAPTURED, Candidate, Entry, Grade, Refusal, Region
from speedwell.compiler.ir.nodes import Call, Expr, For, While
from speedwell.compiler.ir.walk import expressions, statements
from speedwell.compiler.ops.core.sum_order import ANY_ORDER
from speedwell.compiler.passes.caveats import possible_flips_in
from speedwell.compiler.stage.builder import Unsupported
from speedwell.compiler.stage.control import PEEL_OPTIONAL
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.region import Staged, stage
from speedwell.compiler.stage.values import Demand
from speedwell.compiler.tensors.emit.control import SMALL_CHUNK_ELEMENTS
from speedwell.compiler.tensors.emit.entry import Emitted, emit_batched
from speedwell.compiler.tensors.emit.lanes import Options
from speedwell.compiler.tensors.nodes import Family, Op
from speedwell.compiler.tensors.ops.values import staging_tensors
from speedwell.compiler.tensors.passes.dependence import CannotBatch, operations
from speedwell.compiler.tensors.passes.prints import is_logging
from speedwell.compiler.variants import emit_variants, exits_in, inlined_in, inputs_of, refusal_for, turned_away
from speedwell.runtime.guards.failures import Fallback

_RETRIES = 3
_MATRIX_PRODUCTS = re.compile(r"summed_products\(|einsum\(|nearest_rows\(|nearest=|any_order=")
"""They keep to the cache by themselves, and do best on large chunks."""


@dataclass(frozen=True)
class _Variant:
    staged: Staged
    options: Options
    emitted: Emitted


def candidates(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    variants: list[_Variant] = []
    refusal = None
    for arrival in turned_away(entries, variants, lambda known, each: not _failure(known, region, each), _elements):
        try:
            if not (variant := _best_variant(region, arrival, Options())):
                return []
            if not any(known.staged.program == variant.staged.program for known in variants):
                variants.append(variant)
        except (Unsupported, CannotBatch) as problem:
            refusal = refusal or refusal_for(region, problem)
    if not variants:
        return refusal or []
    return [_candidate(region, entry, label, chosen) for label, chosen in _schedules(variants)]


def plain_candidate(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    """One variant, which has to serve every captured entry."""
    variants: list[_Variant] = []
    for arrival in turned_away(entries, variants, lambda known, each: not _failure(known, region, each), _elements):
        if variants:
            reason = f"one plain form does not serve all its calls: {_failure(variants[0], region, arrival)}"
            return Refusal(region.path, region.first_line, reason)
        try:
            if not (variant := _best_variant(region, arrival, Options(plain=True))):
                return []
        except (Unsupported, CannotBatch) as problem:
            return refusal_for(region, problem)
        variants.append(variant)
    return [_candidate(region, entry, "plain PyTorch", variants)] if variants else []


def _staged(region: Region, arrival: Entry, *demands: Demand) -> Staged:
    with staging_tensors():
        return stage(region, arrival.globals, inputs_of(region, arrival), (*demands, ANY_ORDER))


def _best_variant(region: Region, arrival: Entry, options: Options) -> _Variant | None:
    """None if it has nothing to do with tensors. A sum that starts as `None` needs its first trip taken out."""
    staged = _staged(region, arrival)
    if not any(operations(staged.program.body)):
        return None
    found, problem = [], None
    try:
        found.append(_variant(staged, region, arrival, options))
    except CannotBatch as error:
        problem = error
    if not found or found[0].emitted.kept:
        with suppress(Unsupported, CannotBatch):
            if (peeled := _staged(region, arrival, PEEL_OPTIONAL)).program != staged.program:
                found.append(_variant(peeled, region, arrival, options))
    if problem and not found:
        raise staged.first_print or problem
    return min(found, key=lambda variant: len(variant.emitted.kept))


def _elements(value: object) -> int:
    return value.numel() if isinstance(value, torch.Tensor) else 0


def _failure(variant: _Variant, region: Region, arrival: Entry) -> str:
    """Why the code declines a captured entry, if it does. The entry is restored before anyone else uses it."""
    namespace = dict(runtime_namespace())
    exec(variant.emitted.function("entry", variant.staged.parameters), namespace)
    inputs = inputs_of(region, arrival)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            namespace["entry"](arrival.globals, *inputs.values())
    except Exception as error:
        return str(error).partition("\n")[0] if isinstance(error, Fallback | RuntimeError) else repr(error)
    finally:
        arrival.restore()
    return ""


def _variant(staged: Staged, region: Region, arrival: Entry, options: Options) -> _Variant:
    """With as many loops batched as works on the captured entry."""
    if not any(isinstance(stmt, For | While) for stmt in statements(staged.program.body)):
        raise CannotBatch("it has no loop over tensors: its time is spent in PyTorch, or in being called")
    if any(type(e) is Call and e.kind == "effect" and not is_logging(e) for e in expressions(staged.program.body)):
        raise CannotBatch("it draws random numbers, or changes a container in a way that has no batched form")
    first_failure = ""
    for _ in range(_RETRIES):
        emitted = emit_batched(staged, options)
        if not emitted.batched and not emitted.joins_once:
            break
        variant = _Variant(staged, replace(options, kept=options.kept | frozenset(emitted.kept)), emitted)
        if not (failure := _failure(variant, region, arrival)):
            return variant
        if failure in staged.side_exits:
            raise staged.side_exits[failure]
        first_failure = first_failure or f"its trips cannot run at once: {failure}"
        options = replace(options, kept=options.kept | set(emitted.batched[-1:]))
    raise CannotBatch(
        first_failure or next(filter(None, reversed(emitted.kept.values())), "its loops cannot be batched")
    )


def _schedules(variants: list[_Variant]) -> Iterator[tuple[str, list[_Variant]]]:
    def rewritten(variant: _Variant, options: Options) -> _Variant:
        return _Variant(variant.staged, options, emit_batched(variant.staged, options))

    yield "batched", variants
    if variants[0].emitted.used_kernel:
        yield "gathered", [rewritten(each, replace(each.options, kernels=False)) for each in variants]
    has_products = any(_MATRIX_PRODUCTS.search(line) for line in variants[0].emitted.lines)
    if variants[0].emitted.most_elements >= 4 * SMALL_CHUNK_ELEMENTS and not has_products:
        yield "small chunks", [rewritten(each, replace(each.options, small_chunks=True)) for each in variants]
    if variants[0].emitted.was_split:
        whole = [rewritten(each, Options(split=False)) for each in variants]
        if whole[0].emitted.batched or whole[0].emitted.joins_once:
            yield "unsplit", whole
    elif variants[0].emitted.joins_once and variants[0].emitted.batched:
        kept = [replace(each.options, kept=each.options.kept | set(each.emitted.batched)) for each in variants]
        yield "joined once", list(map(rewritten, variants, kept))


def _adds_up(expr: Expr) -> str | None:
    adds = isinstance(expr, Op) and expr.family in (Family.ALONG, Family.ROWS, Family.CONTRACT, Family.OTHER)
    picks = isinstance(expr, Op) and expr.name in ("max", "min", "amax", "amin", "sort", "topk")
    return "PyTorch may add up a batch in another order" if adds and not picks else None


def _candidate(region: Region, entry: str, label: str, variants: list[_Variant]) -> Candidate:
    writers = [partial(each.emitted.function, parameters=each.staged.parameters) for each in variants]
    main = variants[0].emitted
    count = len(main.batched)
    changes = [f"ran the trips of {count} loop{'s' * (count != 1)} over tensors at once"] * bool(count)
    changes += ["worked out all pairs of rows with one of PyTorch's kernels"] * main.used_kernel
    changes += ["joined the growing tensor once, at the end"] * main.joins_once
    return Candidate(
        region,
        entry,
        emit_variants(entry, variants[0].staged.parameters, writers),
        label,
        ", ".join(changes),
        Grade.ROUNDING,
        assumptions=(AS_CAPTURED, "sums are taken in another order"),
        caveats=(*variants[0].staged.caveats, *possible_flips_in((v.staged.program for v in variants), _adds_up)),
        inlined=inlined_in(each.staged for each in variants),
        exits=exits_in(each.staged for each in variants),
    )
