"""What one call of a kernel keeps track of: why it failed, how deep it may go, and when to let Python run."""

from typing import Annotated

from ..guards.failures import Fallback
from ..native.bets import LAST_TAG_IN_A_BET
from ..native.language import (
    ABSENT,
    Slots,
    Struct,
    Value,
    Words,
    cold,
    inline,
    likely,
    stack_pointer,
    static,
    tag_of,
)
from .cells import Py
from .cpython import Py_DecRef, PyObject_CallNoArgs

WORK_BETWEEN_POLLS = 8192
DEPTH_SIGNS = 0x8000_0000_8000_0000


class Progress(Struct):
    work_left: int
    lowest_stack: int
    trip: int
    """How many trips of a batch have begun."""
    longest_indexed: int
    """Of the lists that were searched so often that they got an index."""
    poll: Py
    results: Py
    printed: Py
    code: int
    """0 for `Fallback`, `LOST_BET`, or one more than a place in `CATCHABLE`."""
    line: int
    reason: Value
    culprits: Annotated[Slots, 2]
    """Their classes go in the reason's braces."""


PROGRESS = static(Progress)


@cold
def note_failure(code: int, reason: Value, first: Value = ABSENT, second: Value = ABSENT) -> None:
    PROGRESS.code, PROGRESS.line, PROGRESS.reason = code, 0, reason
    PROGRESS.culprits[0], PROGRESS.culprits[1] = first, second


@cold
def note_line(line: int) -> None:
    PROGRESS.line = PROGRESS.line or line


@inline
def is_caught(codes: int) -> bool:
    return PROGRESS.code > 0 and codes >> PROGRESS.code & 1 != 0


@inline
def note_tag(seen: Words, site: int, value: Value) -> None:
    seen[site] |= 1 << (tag_of(value) if tag_of(value) < LAST_TAG_IN_A_BET else LAST_TAG_IN_A_BET)


@inline
def check_depth(depth: int) -> None:
    if not likely(depth & DEPTH_SIGNS == 0 and stack_pointer() > PROGRESS.lowest_stack):
        raise Fallback("the recursion comes near to its limit")


@inline
def check_stack() -> None:
    """For recursion that Python has no counterpart of."""
    check_depth(0)


@inline
def spend(work: int) -> None:
    PROGRESS.work_left -= work
    if not likely(PROGRESS.work_left >= 0):
        let_python_in()


@cold
def let_python_in() -> None:
    """On entering a function, Python runs its signal handlers and gives other threads their turn."""
    PROGRESS.work_left = WORK_BETWEEN_POLLS
    answer = PyObject_CallNoArgs(PROGRESS.poll)
    if not answer:
        raise Fallback("it was interrupted")
    Py_DecRef(answer)


@inline
def next_trip() -> None:
    PROGRESS.trip += 1
