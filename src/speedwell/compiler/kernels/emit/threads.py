"""The function that shares a loop's trips among threads."""

from speedwell.compiler.analysis.effects import may_fail
from speedwell.compiler.ir.nodes import Break, For, Var, While
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ir.walk import statements, variables
from speedwell.compiler.kernels.emit.polls import POLLING

FIRST_TRIP, END_TRIP = Var("first_trip", of=INT), Var("end_trip", of=INT)

THREAD_NAMES = frozenset({
    FIRST_TRIP.name, END_TRIP.name, "thread_count", "thread_share", "thread_number", "trip_share", "share_start",
    "share_stop", "failure_count",
})  # fmt: skip

_DRIVER = """\
@njit(cache=True, parallel=True)
def {part}_threads(thread_share, first_trip, end_trip{shared}):
    for thread_number in prange(thread_share):
        for trip_share in range(np.int64(thread_number), {shares}, thread_share):
            share_start, share_stop = share_of(first_trip, end_trip, trip_share, {shares})
            {part}(share_start, share_stop{shared})"""

# An exception cannot leave a thread, and would be lost without a trace.
_DRIVER_THAT_MAY_FAIL = """\
@njit(cache=True)
def {part}_fails(first_trip, end_trip{shared}):
    return fails_among_threads({part}, (first_trip, end_trip{shared}), {polling})


@njit(cache=True, parallel=True)
def {part}_threads(thread_share, first_trip, end_trip{shared}):
    failure_count = 0
    for thread_number in prange(thread_share):
        for trip_share in range(np.int64(thread_number), {shares}, thread_share):
            share_start, share_stop = share_of(first_trip, end_trip, trip_share, {shares})
            failure_count += {part}_fails(share_start, share_stop{shared})
    if failure_count:
        after_failed_threads({polling})
        raise Fallback("a check failed in a thread")"""


def threaded_driver(part: str, loop: For, shared: list[str]) -> list[str]:
    """The lines that define `<part>_threads`. Trips that differ in length are dealt out in many small shares."""
    inside = list(statements(loop.body))
    uneven = any(isinstance(s, While | Break) or (isinstance(s, For) and loop.var in variables(s)) for s in inside)
    template = _DRIVER_THAT_MAY_FAIL if any(map(may_fail, inside)) else _DRIVER
    shares = "small_shares(end_trip - first_trip, thread_share)" if uneven else "thread_share"
    listed, polling = "".join(f", {name}" for name in shared), POLLING.name if POLLING.name in shared else 0
    return template.format(part=part, shared=listed, shares=shares, polling=polling).split("\n")
