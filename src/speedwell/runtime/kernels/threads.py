"""Sharing a loop among Numba's threads, only where that is safe and pays."""

import functools
import os
import sys
import threading
import time
from typing import Any

from ..guards.failures import Fallback
from .arrays import arguments_do_not_overlap, hidden_one
from .numba_extensions import default_thread_count, start_numbas_pool
from .numba_on_demand import numba
from .parts import part_in_this_module, unpacked_as
from .polls import leave_with_pythons_error, stop_word

__all__ = ["arguments_do_not_overlap", "hidden_one"]

STARTED_IN = os.getpid()


# Threads wait for each other after every loop, so when other programs take their cores one thread is faster.
# Each kernel keeps a balance of the nanoseconds that its threads have saved, and rests them when that is overdrawn.
GREATEST_BALANCE, LEAST_BALANCE = 20_000_000, -1_000_000
REST_PER_LOSS, LONGEST_REST = 30, 1_000_000_000
HAS_THREAD_CLOCK = hasattr(time, "CLOCK_THREAD_CPUTIME_ID")


@functools.cache
def expect_threads() -> None:
    """A kernel links to the pool, however many threads it uses. Numba must not start it in the program's thread."""
    numba.once_imported(start_numbas_pool)


def usable_threads() -> int:
    """Numba's thread pools survive neither a fork nor two callers at once, so those callers get one thread."""
    expect_threads()
    processes = sys.modules.get("multiprocessing.process")
    in_worker = os.getpid() != STARTED_IN or (processes and processes.parent_process())
    if in_worker or threading.current_thread() is not threading.main_thread():
        return 1
    return int(numba.get_num_threads()) if "numba" in sys.modules else default_thread_count()


def among_threads(trips: range, threads: int) -> range:
    """An `independent` loop that so many threads share. Trips that differ in length are dealt out in small shares."""
    return trips


def shared_among_threads(part: Any) -> Any:
    """What a kernel calls in place of `part`, with three more arguments in front.

    They are the number of threads, whether the trips differ in length, and `POLLING`, or 0 if the part never polls.
    """

    def typed(typing: Any, *types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            compiled = part_in_this_module(context, part, types[5:])
            wanted = numba.int64, numba.boolean, numba.int64, *compiled.signature.args
            threads, uneven, polling, *values = unpacked_as(context, builder, operands[0], types, wanted)
            tools, account = numba.core.cgutils, ThreadAccount(builder)
            with builder.if_else(account.allows(threads)) as (together, alone):
                with together:
                    stop, trips = stop_word(builder, polling), builder.sub(values[1], values[0])
                    shares = builder.select(uneven, small_shares(builder, trips, threads), threads)
                    frame = tools.make_anonymous_struct(builder, [account.worked, stop, threads, shares, *values])
                    run_in_pool(context, builder, pool_task(context, builder.module, compiled, frame), frame, threads)
                    account.settle()
                    raise_if_stopped(context, builder, stop)
                with alone:
                    context.call_internal(builder, compiled.fndesc, compiled.signature, values)
            return context.get_dummy_value()

        return numba.none(numba.types.StarArgTuple.from_types(types)), generate

    return numba.extending.intrinsic(typed)


def nanoseconds(builder: Any, clock: str) -> Any:
    tools, ir = numba.core.cgutils, numba.core.cgutils.ir
    word = tools.intp_t
    if not HAS_THREAD_CLOCK:
        return word(0)
    reading = tools.alloca_once(builder, word, 2)
    shape = ir.FunctionType(tools.int32_t, [tools.int32_t, reading.type])
    read = tools.get_or_insert_function(builder.module, shape, "clock_gettime")
    builder.call(read, [tools.int32_t(getattr(time, clock)), reading])
    return builder.add(builder.mul(builder.load(reading), word(10**9)), builder.load(tools.gep(builder, reading, 1)))


class ThreadAccount:
    """Emits the book-keeping for one loop. Threads save the time that they work, less the time that passes."""

    def __init__(self, builder: Any) -> None:
        self.builder, self.word = builder, numba.core.cgutils.intp_t
        self.balance, self.rest_until = map(self.lasting_word, ("threads_balance", "threads_rest_until"))
        self.worked, self.start = (numba.core.cgutils.alloca_once_value(builder, self.word(0)) for _ in range(2))

    def lasting_word(self, name: str) -> Any:
        if name not in (module := self.builder.module).globals:
            made = numba.core.cgutils.add_global_variable(module, self.word, name)
            made.linkage, made.initializer = "internal", self.word(0)
        return module.globals[name]

    def allows(self, threads: Any) -> Any:
        builder = self.builder
        with builder.if_then(are_several := builder.icmp_signed(">", threads, self.word(1))):
            builder.store(nanoseconds(builder, "CLOCK_MONOTONIC"), self.start)
        return builder.and_(are_several, builder.icmp_signed(">=", *map(builder.load, (self.start, self.rest_until))))

    def settle(self) -> None:
        builder, now = self.builder, nanoseconds(self.builder, "CLOCK_MONOTONIC")
        saved = builder.sub(builder.load(self.worked), builder.sub(now, builder.load(self.start)))
        balance = self.at_most(builder.add(builder.load(self.balance), saved), GREATEST_BALANCE)
        builder.store(balance, self.balance)
        with builder.if_then(builder.icmp_signed("<", balance, self.word(LEAST_BALANCE)), likely=False):
            rest = self.at_most(builder.mul(balance, self.word(-REST_PER_LOSS)), LONGEST_REST)
            builder.store(builder.add(now, rest), self.rest_until)
            builder.store(self.word(0), self.balance)

    def at_most(self, value: Any, limit: int) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", value, self.word(limit)), value, self.word(limit))


def small_shares(builder: Any, trips: Any, threads: Any) -> Any:
    """How many. Few trips are dealt out one by one, or the same thread could get all the larger shares."""
    are_few = builder.icmp_signed("<", trips, builder.mul(threads, threads.type(128)))
    return builder.select(are_few, trips, builder.mul(threads, threads.type(16)))


def pool_task(context: Any, module: Any, compiled: Any, frame: Any) -> Any:
    """The function that the pool calls, like a ufunc's loop, with a first thread's number and a count of threads.

    An exception cannot leave a thread. A share that fails sets the stop word, and no more are then started.
    """
    tools, ir, word = numba.core.cgutils, numba.core.cgutils.ir, numba.core.cgutils.intp_t
    shape = ir.FunctionType(ir.VoidType(), [word.as_pointer()] * 3 + [frame.type.as_pointer()])
    task = ir.Function(module, shape, module.get_unique_name("pool_task"))
    task.linkage = "internal"
    builder = ir.IRBuilder(task.append_basic_block())
    number, count = map(builder.load, task.args[:2])
    worked, stop, threads, shares, first, end, *shared = tools.unpack_tuple(builder, builder.load(task.args[3]))
    before = nanoseconds(builder, "CLOCK_THREAD_CPUTIME_ID")

    def start_of(share: Any) -> Any:
        """Rounded up, so that the thread which answers signals is not the first to run out of trips."""
        later = builder.mul(builder.sub(end, first), builder.sub(shares, share))
        return builder.sub(end, builder.sdiv(later, shares))

    with (
        tools.for_range_slice(builder, number, builder.add(number, count), word(1)) as (thread, _),
        tools.for_range_slice(builder, thread, shares, threads) as (share, _),
        builder.if_then(tools.is_null(builder, builder.load_atomic(stop, "monotonic", 8))),
    ):
        values = [start_of(share), start_of(builder.add(share, word(1))), *shared]
        status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)
        with builder.if_then(status.is_error, likely=False):
            builder.store_atomic(word(1), stop, "monotonic", 8)
    builder.atomic_rmw("add", worked, builder.sub(nanoseconds(builder, "CLOCK_THREAD_CPUTIME_ID"), before), "monotonic")
    builder.ret_void()
    return task


def run_in_pool(context: Any, builder: Any, task: Any, frame: Any, threads: Any) -> None:
    """Calls the pool as a `prange` would, which takes seconds longer to compile."""
    start_numbas_pool()
    tools, ir, word = numba.core.cgutils, numba.core.cgutils.ir, numba.core.cgutils.intp_t
    shape = ir.FunctionType(ir.VoidType(), [tools.voidptr_t] * 5 + [word] * 3)
    # To the pool, the threads' numbers are the addresses of the bytes of one array, which starts at 0.
    cells = [tools.alloca_once_value(builder, value) for value in (word(0), threads, word(1), frame)]
    pointers = [builder.bitcast(each, tools.voidptr_t) for each in (task, *cells)]
    api = context.get_python_api(builder)
    lock, state = api.gil_ensure(), api.save_thread()
    pool = tools.get_or_insert_function(builder.module, shape, "numba_parallel_for")
    builder.call(pool, [*pointers, word(0), word(1), threads])
    api.restore_thread(state)
    api.gil_release(lock)


def raise_if_stopped(context: Any, builder: Any, stop: Any) -> None:
    """Lets the next threaded loop run, and raises what a handler has raised in this thread, or else gives up."""
    tools = numba.core.cgutils
    with builder.if_then(tools.is_not_null(builder, builder.load(stop)), likely=False):
        builder.store(tools.intp_t(0), stop)
        with builder.if_then(tools.is_not_null(builder, context.get_python_api(builder).err_occurred())):
            leave_with_pythons_error(context, builder)
        context.call_conv.return_user_exc(builder, Fallback, ("a check failed in a thread",))
