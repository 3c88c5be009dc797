"""The class that a patch derives each heap kernel from. It checks what the kernel takes for granted, and calls it."""

import atexit
import contextlib
import ctypes
import functools
import linecache
import mmap
import operator
import os
import re
import sys
import time
import types
from collections.abc import Sequence
from typing import Any, ClassVar

from ..guards.concurrency import has_other_threads, has_signal_handlers
from ..guards.dispatch import UNBOUND
from ..guards.failures import Committed, Fallback, require
from ..guards.stamps import warn_once
from ..native.bets import LOST_BET, joined_bets
from ..native.language import FIRST_CLASS
from ..native.linking import Linked, needs_llvm
from .cells import ATOM, DEQUE, FUNCTION, KEYS, OPAQUE, PAIRS, SLICE
from .lending import KNOWN_TYPES, is_atom_type
from .links import (
    description_of,
    functions_within,
    is_closure,
    is_librarys_module,
    member_at,
    owner_and_name,
)
from .memory import SMALL_HEAP_BYTES
from .output import write_out
from .python_layouts import ANY_MEMO, is_memo, parts_of_memo
from .running import DONE, LIBRARY, Errand, Report
from .set_objects import needs_known_sets
from .taking import ClassFacts

SPARE_FRAMES = 40
"""For what Python does at the very end of a chain of calls, which the library does without frames."""
C_RECURSION = 700 if sys.version_info >= (3, 12) else 2**30
"""Since Python 3.12, calls through C have a limit of their own, which no program can raise."""
KEPT_BYTES = 16 << 20
FRAMES_ON_THREADS_STACK = 5000
STACK_FOR_PYTHON = 8 << 20
RECORDING_SECONDS = 0.5
"""After so long in the kernel that records, the other is compiled again. Each time, the wait grows fourfold."""
KNOWN_TAGS = {
    kind: tag for tag, kind in KNOWN_TYPES.items() if tag >= DEQUE and not KEYS <= tag <= PAIRS and tag != SLICE
}


@functools.cache
def arena_memory() -> tuple[mmap.mmap, int]:
    """Only the pages that are used take memory."""
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2 if hasattr(os, "sysconf") else 1 << 30
    while True:
        try:
            memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
            with contextlib.suppress(AttributeError, OSError, ValueError):  # a large heap is read all over the place
                memory.madvise(mmap.MADV_HUGEPAGE, SMALL_HEAP_BYTES, size // 2)
            return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))
        except OSError:
            require(size > KEPT_BYTES, "there is no memory for the kernel")
            size //= 2


@functools.cache
def deep_stack_memory() -> tuple[mmap.mmap, int] | None:
    """Python's own calls need no stack, so a program may go much deeper than a thread's would let a kernel."""
    if sys.platform != "linux":
        return None
    try:
        memory = mmap.mmap(-1, max(len(arena_memory()[0]) >> 23 << 20, 2 * KEPT_BYTES), access=mmap.ACCESS_COPY)
    except OSError:
        return None
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))


@functools.cache
def stack_to_spare() -> int:
    """Half of the main thread's."""
    if sys.platform == "win32":
        return 1 << 19
    import resource

    size = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return (size if 0 < size < 1 << 30 else 1 << 23) // 2


def frames_to_spare() -> int:
    frame: types.FrameType | None = sys._getframe()
    count = SPARE_FRAMES
    while frame:
        frame, count = frame.f_back, count + 2  # a call through C counts twice
    require(count < sys.getrecursionlimit(), "the recursion comes near to its limit")
    return C_RECURSION << 32 | min(sys.getrecursionlimit() - count, 2**30)


def do_nothing() -> None:
    pass


class LostBet(Fallback):
    pass


class HeapKernel:
    """A subclass has the user's functions in the language of `runtime/native/language.py`, and these tables.

    `main` is the region. The tags of the user's classes count from `FIRST_CLASS`, in the order of `classes`.
    """

    main: ClassVar[Any]
    links: ClassVar[dict[str, str]] = {}
    """By path: the description that it must have."""
    variables: ClassVar[dict[str, str]] = {}
    """The path of each attribute of `outside`."""
    attributes: ClassVar[frozenset[str]] = frozenset()
    classes: ClassVar[tuple[str, ...]] = ()
    fields: ClassVar[dict[int, tuple[str, ...]]] = {}
    methods: ClassVar[dict[str, dict[int, Any]]] = {}
    getters: ClassVar[dict[str, dict[int, Any]]] = {}
    setters: ClassVar[dict[str, dict[int, Any]]] = {}
    callables: ClassVar[dict[str, tuple[Any, bool]]] = {}
    """By description: what runs when such an object is called, and whether that is bound to a first argument."""
    subclasses: ClassVar[dict[int, tuple[int, ...]]] = {}
    named_tuples: ClassVar[tuple[int, ...]] = ()
    unhashable: ClassVar[tuple[int, ...]] = ()
    own_equality: ClassVar[tuple[int, ...]] = ()
    ordered_by_fields: ClassVar[tuple[int, ...]] = ()
    frozen: ClassVar[tuple[int, ...]] = ()
    enumerations: ClassVar[tuple[int, ...]] = ()
    uncopyable: ClassVar[tuple[int, ...]] = ()
    is_on_linux: ClassVar[bool] = sys.platform == "linux"
    has_counters: ClassVar[bool] = False
    has_sets: ClassVar[bool] = False
    """If not, a set can only be passed around."""
    extensions: ClassVar[tuple[dict[Any, Any], ...]] = ()
    """In each, by one of the library's functions: what is called in its place. That may call it in turn."""
    has_memos: ClassVar[bool] = False
    """Whether it takes functions with an `lru_cache` from Python."""
    bets: ClassVar[dict[str, str]] = {}
    bet_tags: ClassVar[tuple[tuple[int, ...], ...]] = ()

    is_running: ClassVar[list[bool]] = []

    def __init__(self) -> None:
        self.versions: dict[bool, Linked] = {}
        self.recorded_for, self.patience = 0.0, RECORDING_SECONDS
        self.numbers = {description: number for number, description in enumerate(self.callables, 1)}
        self.module: dict[str, Any] = {}
        self.checked: list[Any] = []
        self.facts: tuple[ClassFacts, ...] = ()
        self.calls = self.lost_bets = 0
        self.report: Report | None = None

    def __call__(self, module: dict[str, Any], *inputs: Any) -> Any:
        self.bet_again()
        self.calls += 1
        if self.bets and self.lost_bets <= 2 + self.calls // 8:
            try:
                return self.run(module, inputs, is_recording=False)
            except LostBet:
                self.lost_bets += 1
                atexit.unregister(self.bet_again)
                atexit.register(self.bet_again)
        self.linked(True)
        start = time.perf_counter()
        results = self.run(module, inputs, is_recording=True)
        self.recorded_for += time.perf_counter() - start
        return results

    def linked(self, is_recording: bool) -> Linked:
        if is_recording not in self.versions:
            needs_llvm()
            self.versions[is_recording] = Linked(type(self), LIBRARY, is_recording)
        return self.versions[is_recording]

    def bet_again(self) -> None:
        """The wider bets are kept in the cache, so later runs start with them."""
        if self.recorded_for < self.patience or not self.lost_bets:
            return
        wider = joined_bets(self.linked(False).bets, self.linked(True).recorded())
        if wider != self.linked(False).bets:
            self.versions[False] = Linked(type(self), LIBRARY, False, wider)
        self.calls = self.lost_bets = 0
        self.recorded_for, self.patience = 0.0, 4 * self.patience

    def run(self, module: dict[str, Any], inputs: Sequence[Any], is_recording: bool, trial: Any = None) -> Any:
        """A `trial` is the function to poll with. Such a call hands nothing back."""
        self.report = None
        needs_llvm()
        if self.has_sets:
            needs_known_sets()
        require(not has_other_threads(), "another thread could change what the loop updates")
        require(not has_signal_handlers(), "a signal handler could change what the loop updates")
        require(not self.is_running, "a kernel is running already")
        self.check_links(module)
        owners = [owner_and_name(module, path) for path in self.variables.values()]
        places = tuple((operator.setitem if type(owner) is dict else setattr, owner, name) for owner, name in owners)
        values = [*(member_at(*each) for each in owners), *inputs]
        errand = Errand(values, places, self.facts, (self.tag_for, self.code_for), trial or do_nothing, bool(trial))
        pool: list[Any] = []
        linked, (memory, address) = self.linked(is_recording), arena_memory()
        deep = deep_stack_memory() if sys.getrecursionlimit() > FRAMES_ON_THREADS_STACK else None
        stack = (len(deep[0]) - STACK_FOR_PYTHON, deep[1] + len(deep[0])) if deep else (stack_to_spare(), 0)
        self.is_running.append(True)
        try:
            self.enter(linked, frames_to_spare(), errand, pool, address, len(memory), *stack)
        except Exception as error:  # only a change that is handed over can raise one
            raise Committed from error
        finally:
            self.is_running.clear()
            if deep:
                deep[0].madvise(mmap.MADV_DONTNEED, 0, len(deep[0]) - KEPT_BYTES)
        numbers, results, printed, culprits = pool.pop()
        self.report = report = Report(*numbers)
        if report.bytes_used > KEPT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            memory.madvise(mmap.MADV_DONTNEED, 0, report.bytes_used)
        if report.outcome != DONE:
            raise (LostBet if report.code == LOST_BET else Fallback)(self.reason_in(report, culprits))
        if printed and not trial:
            write_out(printed)
        return results

    def enter(self, linked: Linked, *arguments: Any) -> None:
        linked.run(*arguments)

    def trip_in_hand(self) -> int:
        """For a batch that has failed."""
        return self.report.trip - 1 if self.report else -1

    def reason_in(self, report: Report, culprits: Sequence[Any]) -> str:
        """The lines of a kernel end with the place of the user's that they come from."""
        names = [culprit_named(each) for each in culprits]
        if "`{1}`" in report.reason:
            names[1] = culprits[1]
        reason = report.reason.format(*names)
        code = type(self).main.__code__
        place = re.search(r"  # (.+:\d+)$", linecache.getline(code.co_filename, code.co_firstlineno + report.line))
        return f"{place[1]}: {reason}" if place and report.line else reason

    def check_links(self, module: dict[str, Any]) -> None:
        """Describing takes long, so it is done again only if something is another object than last time."""
        found = [member_at(*owner_and_name(module, path)) for path in self.links]
        parts = [module, *found]
        for thing in found:
            is_users_class = isinstance(thing, type) and thing.__flags__ & 1 << 9
            members = [each for base in thing.__mro__[:-1] for each in vars(base).items()] if is_users_class else []
            for name, each in members or [("", thing)]:
                parts += (name, each if hasattr(type(each), "__get__") or name[:2] == "__" else True)
                for function in functions_within(each):
                    parts += (function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).values())
        if len(parts) == len(self.checked) and all(map(operator.is_, parts, self.checked)):
            return
        for thing, (path, expected) in zip(found, self.links.items(), strict=True):
            if (description := description_of(thing, module, self.attributes)) != expected:
                if description.rpartition(":")[0] == expected.rpartition(":")[0] != "" and "(" not in expected:
                    warn_once(
                        f"{path} was edited, so the original code runs. Run `speedwell fix` again to make it fast."
                    )
                raise Fallback(f"`{path}` is not what it was")
        classes = [member_at(*owner_and_name(module, path)) for path in self.classes]
        require(len(set(classes)) == len(classes), "two classes have become one")
        self.facts = tuple(
            self.facts_about(cls, self.fields.get(tag, ())) for tag, cls in enumerate(classes, FIRST_CLASS)
        )
        self.module, self.checked = module, parts

    def facts_about(self, cls: type, fields: tuple[str, ...]) -> ClassFacts:
        slots = tuple(
            at for at, name in enumerate(fields) if type(getattr(cls, name, None)) is types.MemberDescriptorType
        )
        places = dict.fromkeys(self.attributes, -1) | {name: at for at, name in enumerate(fields) if at not in slots}
        return ClassFacts(cls, fields, places if cls.__dictoffset__ else None, slots)

    def tag_for(self, thing: Any) -> int:
        """For an object that the library does not know at a glance."""
        kind = type(thing)
        if kind is dict and (thing is self.module or "__builtins__" in thing):
            return OPAQUE
        if kind in KNOWN_TAGS and (self.has_sets or kind not in (set, frozenset)):
            is_plain = not getattr(thing, "__dict__", {}).keys() - {"gauss_next"}
            return KNOWN_TAGS[kind] if is_plain else OPAQUE
        if isinstance(thing, type) or kind in (types.FunctionType, types.MethodType, types.BuiltinFunctionType):
            return FUNCTION
        return ATOM if is_atom_type(kind) else FUNCTION if callable(thing) and self.code_for(thing)[0] else OPAQUE

    def code_for(self, thing: Any) -> tuple[int, Any, Any]:
        """Its number among the `callables` or 0, its first argument, and its name if it is a method."""
        if is_memo(thing):
            return self.numbers.get(ANY_MEMO, 0), parts_of_memo(thing), None
        owner = getattr(thing, "__self__", None)
        if type(thing) is types.MethodType and not is_librarys_module(type(owner).__module__):
            key = "bound " + description_of(thing.__func__, self.module, ())
            return self.numbers.get(key, 0) * (not is_closure(thing.__func__)), owner, thing.__name__
        number = self.numbers.get(description_of(thing, self.module, self.attributes), 0)
        if isinstance(thing, type) and not is_librarys_module(thing.__module__):
            number *= any(facts.cls is thing for facts in self.facts)
        if type(thing) is types.FunctionType and is_closure(thing):
            defaults = (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
            return number, (*(thing.__closure__ or ()), *defaults), None
        is_bound = number and list(self.callables.values())[number - 1][1]
        if is_bound:
            number *= type(owner) is list or self.tag_for(owner) != OPAQUE
        elif type(owner) in (str, int, float):
            number = 0  # `"ab".upper` is described as `str.upper` is
        return (number, owner, thing.__name__) if is_bound else (number, UNBOUND, None)


def culprit_named(culprit: Any) -> str:
    if type(culprit) is tuple:
        return f"`{getattr(culprit[0], '__name__', 'a function')}`"
    name = "str" if type(culprit) is str else culprit.__name__
    return "None" if name == "NoneType" else f"a{'n' * (name[0] in 'aeiouAEIOU')} {name}"
