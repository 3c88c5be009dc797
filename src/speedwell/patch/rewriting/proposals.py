"""From a proposer's plain candidates to rewrites, or to the reason why there is none."""

from collections.abc import Collection, Sequence

from speedwell.candidate import Candidate, Refusal
from speedwell.patch.rewriting.loaders import without_workers
from speedwell.patch.rewriting.premises import NoRewrite, Premises
from speedwell.patch.rewriting.statements import as_rewrite


def rewrites_of(
    candidates: Sequence[Candidate], premises: Premises, global_names: Collection[str]
) -> list[Candidate] | Refusal:
    rewrites, refusals = [], []
    for candidate in candidates:
        region = candidate.region
        try:
            is_loader = region.kind == "expression"
            rewrites.append(
                without_workers(candidate, premises) if is_loader else as_rewrite(candidate, premises, global_names)
            )
        except NoRewrite as reason:
            refusals.append(Refusal(region.path, region.first_line, f"it has no plain rewrite: {reason}"))
    return refusals[0] if refusals and not rewrites else rewrites
