"""What the examination and the patched program's run write in their journals."""

from dataclasses import dataclass

from speedwell.candidate import Candidate, Refusal, Region
from speedwell.fixing.heat import Cover

ORIGINAL = "the original code"
PERTURBED = "the original code on varied inputs"
PROPOSING = "the compiler"
NO_REWRITE = "no rewrite applies"
TOO_SMALL = "it takes too little of the time to pay for the lines that its rewrite would add"


@dataclass(frozen=True)
class Step:
    """Written before anything that could take the process down. If it is the last event, it did."""

    region: Region
    actor: str
    """A candidate's label, or one of the constants above."""


@dataclass(frozen=True)
class Verified:
    """A candidate that passed."""

    candidate: Candidate
    speedup: float
    compile_seconds: float
    captured: int
    perturbed: int
    """How many inputs of each kind it took, rather than falling back, and got right."""
    precision: int
    handed_over: float = 0.0
    """For a batch of trips: the share of them that need Python."""
    entering: float = 0.0
    """For the same: the share of its time that a batch takes before its first trip and after its last."""


@dataclass(frozen=True)
class Examined:
    """The last word on a region: the candidates that passed and gained, best first, or else why there are none."""

    region: Region
    cover: Cover
    depth: int
    """Of its block, in its function."""
    arrivals: int
    passed: tuple[Verified, ...] = ()
    refusal: Refusal | None = None
    rejected: tuple[str, ...] = ()
    """Why each candidate that was wrong, crashed or hung was dropped."""
    advice: str = ""
    """An edit that would pay, but that only the user can know to be right."""
    proposers: tuple[str, ...] = ()
    """Who was asked. One region can be offered to a recipe, and later to the compiler."""
    was_no_faster: bool = False
    """Whether it was rewritten correctly, and lost the race."""
    copies_inputs: bool = False
    """As of a candidate. It is a cost that a region further out would pay less often."""


@dataclass(frozen=True)
class Usage:
    """How the calls of one fast path fared in a whole run of the patched program."""

    entry: str
    hits: int
    fallbacks: int
    reason: str
    """For the first fallback."""


@dataclass(frozen=True)
class Finished:
    program_failed: bool = False
