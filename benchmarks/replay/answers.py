"""A proposer's answer as text that is the same in every run."""

import re
from pathlib import Path

from speedwell.candidate import Candidate, Refusal

_PASSING = re.compile(r"(sample|recipe_program)_\d+(_\d+)?")


def write_answer(path: Path, heading: str, answer: list[Candidate] | Refusal) -> None:
    if isinstance(answer, Refusal):
        lines = [f"refused at line {answer.line}, statement {answer.statement}: {answer.reason}"]
    else:
        lines = [line for candidate in answer for line in _described(candidate)]
    with path.open("a", encoding="utf-8") as file:
        file.write(_PASSING.sub("sample", "\n".join(["", f"## {heading}", *lines, ""])))


def _described(candidate: Candidate) -> list[str]:
    notes = [f"{candidate.label}, {candidate.grade.value}: {candidate.change}", *candidate.assumptions]
    return [*(f"# {note}" for note in (*notes, *candidate.caveats)), candidate.code]
