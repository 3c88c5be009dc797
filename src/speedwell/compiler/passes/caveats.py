"""What a result says about rounding that could change more than last bits."""

from collections.abc import Iterable

from speedwell.compiler.analysis.decisions import Reason, inexact_operation, possible_flips
from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.passes.simplify import simplify

_MOST_NAMED = 3


def possible_flips_in(staged: Iterable[Program], reason_of: Reason = inexact_operation) -> list[str]:
    found = (flip for program in staged for flip in possible_flips(simplify(program), reason_of))
    flips = list({flip.place: flip for flip in found}.values())
    notes = [
        f"{flip.place} could decide the other way on a value within rounding of its threshold. "
        f"The rounding comes from {'that line' if flip.source == flip.place else flip.source}: {flip.reason}."
        for flip in flips[:_MOST_NAMED]
    ]
    others = ", ".join(str(flip.place) for flip in flips[_MOST_NAMED:])
    return [*notes, f"The same holds for {others}."] if others else notes


def reordered_sums(optimised: Iterable[Program]) -> list[str]:
    places = ", ".join(map(str, sorted({place for program in optimised for place in program.reordered})))
    note = f"`sum` adds in another order at {places}. Nothing in the rewritten code decides on it, but later code may."
    return [note] if places else []
