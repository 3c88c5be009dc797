"""Lets Python answer signals while a kernel runs.

A poll runs the handlers of the signals that have arrived. It then calls an empty Python function, on entering which
the interpreter gives a waiting thread its turn, since a time limit may be a thread that sends the signal.
"""

import ctypes
import time
from typing import Any

import numpy as np

from ..guards.batches import TRIP_IN_HAND
from ..guards.concurrency import has_signal_handlers
from ..guards.failures import Fallback
from .compiling import intrinsic
from .numba_on_demand import numba

TRIP_MARK = np.frombuffer(memoryview(TRIP_IN_HAND), np.int64)
"""The same word, as a kernel takes it."""
POLL_WORK = 1 << 22
"""Between two polls, in additions. A few milliseconds, or a tenth of a second if all loads miss the cache."""


def let_python_run() -> None:
    pass


POLL_WORDS = (ctypes.c_int64 * 2)(id(let_python_run), 0)
"""The function to call, and whether Numba's threads should stop. Only Python's own threads can run a handler."""
POLLING = ctypes.addressof(POLL_WORDS)


BRIEF_SECONDS = 0.3
BRIEF_UNTIL = [0.0]


def give_way_to_handlers() -> None:
    if time.monotonic() > BRIEF_UNTIL[0] and has_signal_handlers():
        raise Fallback("a signal handler would not find the progress of a long loop")


BRIEF_POLL_WORDS = (ctypes.c_int64 * 2)(id(give_way_to_handlers), 0)


def brief_polling() -> int:
    """`POLLING` for a kernel that holds back its results. Beside a handler, it gives up if it runs for long."""
    BRIEF_UNTIL[0] = time.monotonic() + BRIEF_SECONDS
    return ctypes.addressof(BRIEF_POLL_WORDS)


def polled(trips: range, work: int) -> range:
    """A loop that polls now and then. `work` is that of one trip, in additions, without what it counts by itself.

    If it can, it runs in strips with a poll after each, so that it still vectorises.
    """
    return trips


def poll(work: int) -> None:
    """Counts so many additions, and polls if `POLL_WORK` have been made since the last time."""


def count_work(work: int) -> None:
    """Counts so many additions towards the next poll."""


def stop_word(builder: Any, polling: Any) -> Any:
    """The second of `POLL_WORDS`, or a word of this call's own."""
    tools = numba.core.cgutils
    shared = builder.inttoptr(builder.add(polling, polling.type(8)), polling.type.as_pointer())
    return builder.select(tools.is_null(builder, polling), tools.alloca_once_value(builder, polling.type(0)), shared)


def poll_function(context: Any, module: Any) -> Any:
    """The LLVM function that polls, and tells whether the kernel has to end."""
    tools, ir = numba.core.cgutils, numba.core.cgutils.ir
    if "poll_python" in module.globals:
        return module.globals["poll_python"]
    function = ir.Function(module, ir.FunctionType(ir.IntType(1), [tools.intp_t]), "poll_python")
    function.linkage = "linkonce_odr"
    for attribute in ("cold", "noinline", "nounwind"):
        function.attributes.add(attribute)
    builder, [polling] = ir.IRBuilder(function.append_basic_block()), function.args

    def python(name: str, result: Any) -> Any:
        return builder.call(tools.get_or_insert_function(module, ir.FunctionType(result, []), name), [])

    with builder.if_then(tools.is_null(builder, python("PyGILState_GetThisThreadState", tools.voidptr_t))):
        builder.ret(tools.is_not_null(builder, builder.load_atomic(stop_word(builder, polling), "monotonic", 8)))
    api = context.get_python_api(builder)
    lock = api.gil_ensure()
    with builder.if_then(tools.is_null(builder, python("PyErr_CheckSignals", tools.int32_t))):
        api.decref(api.call_function_objargs(builder.load(builder.inttoptr(polling, api.pyobj.as_pointer())), []))
    error = api.err_occurred()
    api.gil_release(lock)
    builder.ret(tools.is_not_null(builder, error))
    return function


def leave_with_pythons_error(context: Any, builder: Any) -> None:
    """Marked as Numba marks a `raise`. Otherwise it would keep counting references in the loops around."""
    slot = builder.function.args[1]
    mark = builder.module.add_metadata([numba.core.cgutils.true_bit])
    builder.store(slot.type.pointee(None), slot).set_metadata("numba_exception_output", mark)
    context.call_conv.return_exc(builder)


@intrinsic
def spend_work(typing: Any, budget: Any, work: Any, polling: Any) -> Any:
    """What is left of the budget. If nothing is, it polls and gives a new one."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        left, before = builder.sub(*operands[:2]), builder.block
        with builder.if_then(builder.icmp_signed("<", left, left.type(0)), likely=False):
            with builder.if_then(builder.call(poll_function(context, builder.module), operands[2:]), likely=False):
                leave_with_pythons_error(context, builder)
            polled = builder.block
        result = builder.phi(left.type)
        result.add_incoming(left, before)
        result.add_incoming(left.type(POLL_WORK), polled)
        return result

    return numba.int64(numba.int64, numba.int64, numba.int64), generate
