"""What the user could change about code that stays slow."""

import re
from typing import Literal

from speedwell.candidate import Refusal

Side = Literal["itself", "called back", "around"]
"""Where most of the time is, as seen from the construct that was refused."""

NOTHING_TO_GAIN = (
    "There is nothing to gain from compiling it. Only less work helps: fewer calls, smaller arrays or float32."
)
CALL_IT_LESS = "Call it less often, or on less data. Compiling the code around it would not shorten this time."
MAKE_IT_A_FUNCTION = "Move the hot loop into a plain function of its own, which takes and returns numbers and arrays."

_BY_REASON = {
    "speedwell failed|rewrite was dropped|the compiler crashed": (
        "Nothing is wrong with your code. This is a fault in speedwell: please report it with these lines."
    ),
    "capture limit": "Raise --capture-limit, or run `fix` on a smaller input.",
    "too long to verify|can reach more than": "Run `fix` on a smaller input. The patch serves other sizes too.",
    "--exact": "Leave out --exact if the last bits of the results may differ.",
    "is to be skipped": "Take that function out of --skip, or call it outside the hot loop.",
    "did not help the whole program": "If real runs are longer, give it more to do or use --ignore-startup.",
    "changed the output": "The note below says how. If rounding is the cause, try --exact.",
    "it repeats, but": "If the result is the same each time, compute it once, before the loop.",
    "that the solver calls": "Let the function only compute its result. A `callback=` can keep a history.",
    "the solver's own": (
        "Give the solver fewer steps to take: a looser tolerance, a Jacobian, a better start. `odeint` spends far less "
        "on each than `solve_ivp`."
    ),
    "comes near to its limit": "Raise `sys.setrecursionlimit` to three times the depth, or write it as a loop.",
    "is recursive": "Write it as a loop, with a list as the stack of work that is still to do.",
    "from the one before|earlier trips|another has stored": (
        "Trips that need each other's results cannot run at once. Give each trip more to do: a larger batch, say."
    ),
    "does not exist for every item": "Give all the items the same keys or attributes, or each kind its own list.",
    "64 bits": "If the numbers need not be exact, use floats. Otherwise keep them within 64 bits.",
    "different (types|kinds)|types .*settle|type varies|no one type|not alike": (
        "Give it one type and one rank throughout: start it as what it later holds, and keep unlike things apart."
    ),
    "unroll|spell|depends on the data|length has to be known": (
        "Keep shapes, axes and keys the same on every trip, and hold long runs of data in NumPy arrays."
    ),
    "hand back|kept afterwards|outlives the call": (
        "Let it end with plain results: numbers, arrays, or lists and dicts of those."
    ),
    "nests too deeply": "Split the long expression into statements, or turn the `elif` chain into a table.",
    "turned away|declined the real inputs": "Give it the same types, dtypes and ranks on every call.",
}
_TOO_SMALL = (
    "One pass through it is too short to pay for entering compiled code. Move the loop that repeats it into a plain "
    "function, so that the loop can be compiled whole."
)
_LITTLE_OVERHEAD = "Little of its time is Python's overhead, so there is nothing to gain from compiling it."
_BY_SIDE: dict[Side, str] = {
    "itself": (
        "Most of the time is in this operation itself. Do it less often or once for a whole array, or write it out "
        "with numbers and arrays."
    ),
    "called back": (
        "Most of the time is in your own code that it calls. Write a plain loop in its place, or give each of those "
        "calls more to do."
    ),
    "around": (
        "Most of the time is in the code around it. Move it out of the hot code, or write it with plain numbers, "
        "arrays and lists, and run `fix` again."
    ),
}


def is_no_gain(refusal: Refusal) -> bool:
    """Whether the code can be compiled, to no purpose."""
    return not refusal.span and bool(re.search("no faster|has no loop|too little of the time", refusal.reason))


def remedy_for(refusal: Refusal, side: Side, is_small: bool) -> str:
    """A small region takes little time on each arrival."""
    for pattern, remedy in _BY_REASON.items():
        if re.search(pattern, re.sub("`[^`]*`", "", refusal.reason)):
            return remedy
    if refusal.span:
        return _BY_SIDE[side]
    if is_no_gain(refusal):
        return _TOO_SMALL if is_small else _LITTLE_OVERHEAD
    return MAKE_IT_A_FUNCTION
