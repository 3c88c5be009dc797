"""The words of the language in which heap kernels and their library are written. Python never runs such a function.

It is Python's syntax with two kinds of variable. A `Value` is any of the program's objects, and every operation on
one means what it means in Python. The others are the machine's: an `int` has 64 bits and wraps, and `//` and `%` are
for operands that are not negative. A variable has the type of its annotation, or else of what it is first given. In
a `@kernel` function, which is the user's code, everything is a `Value`.

Numba is not used, since it can cache no mutual recursion, and takes longer to import than many such programs run.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Generic, NamedTuple, TypeAlias, TypeVar

Value: TypeAlias = Any
Item = TypeVar("Item")
Native = TypeVar("Native", bound=Callable[..., Any])

# These are narrow only in memory, and in calls of C.
int32: TypeAlias = Annotated[int, "i32", "sext"]
uint32: TypeAlias = Annotated[int, "i32", "zext"]
byte: TypeAlias = Annotated[int, "i8", "zext"]

UNSET_TAG, NONE, BOOL, INT, FLOAT, NOT_IMPLEMENTED = range(6)
TEXT, TUPLE = 10, 11
FIRST_CLASS = 40
"""The tags that the translator itself needs. From the last on, each of the user's classes has one."""

CATCHABLE = (IndexError, KeyError, ValueError, ZeroDivisionError, OverflowError, StopIteration, AssertionError)
"""What a kernel's `except` can catch. The library raises these only where Python would, and else `Fallback`."""


class Tagged(NamedTuple):
    """A `Value` that is known beforehand."""

    tag: int
    bits: int


ABSENT: Value = Tagged(UNSET_TAG, 0)
"""What a variable or a field holds before it is assigned, an argument that is left out, and an iterator's end."""


class Struct:
    """A pointer to the annotated fields, each aligned to its size. `Cls(x)` takes an address or a `Value` for one."""

    def __init__(self, address: Any) -> None: ...


class Items(Generic[Item]):
    """A pointer to a row. As a field, `Annotated[Items[int], 8]` is eight of them in place."""

    def __init__(self, address: Any) -> None: ...
    def __getitem__(self, at: int) -> Item: ...
    def __setitem__(self, at: int, item: Item) -> None: ...
    def __add__(self, count: int) -> "Items[Item]": ...


Slots: TypeAlias = Items[Value]
Words: TypeAlias = Items[int]
Bytes: TypeAlias = Items[byte]
Int32s: TypeAlias = Items[int32]
Uint32s: TypeAlias = Items[uint32]


class Static(NamedTuple):
    of: type


def static(of: type[Item]) -> Item:
    """The one instance of a struct. It is zeroed when a call begins, and what it points to stays alive."""
    return Static(of)  # type: ignore[return-value]


def marked(**facts: object) -> Callable[[Native], Native]:
    def mark(function: Native) -> Native:
        vars(function).update(facts)
        return function

    return mark


native = marked(role="native")
inline = marked(role="inline")
outlined = marked(role="outlined")
cold = marked(role="cold")
kernel = marked(role="kernel")
allocator = marked(role="allocator")
"""It gives fresh zeroes or null, and does not raise. LLVM drops a call whose memory is never seen by anything else."""
c_function = marked(role="c", attributes="nounwind nobuiltin")
pure_c_function = marked(role="c", attributes="nounwind nobuiltin willreturn memory(none)")
special_form = marked(role="special")


def takes_frames(count: int) -> Callable[[Native], Native]:
    """For a function of the library that stands for a call through C, if Python counts that as fewer than two."""
    return marked(frames=count)


def assembly(*lines: str, declares: str = "") -> Callable[[Native], Native]:
    """LLVM's own text. `$0`, `$1`, ... are the arguments' words, and `$a`, `$b`, ... the results of earlier lines.

    The result is the last lines', as many as it has words.
    """
    return marked(role="assembly", lines=lines, declares=declares)


def replaces(*origins: str) -> Callable[[Native], Native]:
    """Kernels call it in the place of these library functions: `math.sqrt`, `builtins.len`."""
    return marked(replaces=origins)


def method_of(*tags: int, name: str) -> Callable[[Native], Native]:
    return marked(method_of=(name, tags))


def getter_of(*tags: int, name: str) -> Callable[[Native], Native]:
    return marked(getter_of=(name, tags))


@special_form
def python(expression: Any) -> Any:
    """The address of a Python object. The expression is evaluated once, when the kernel is loaded."""


@assembly("add i64 %depth, 0")
def depth_left() -> int:
    """For `check_depth`, in a function of the library that may call itself."""


@special_form
def size_of(struct: type) -> int: ...


@special_form
def fields_in(tag: int) -> int: ...


@special_form
def has_method(owner: Value, name: str) -> bool:
    """Whether it is of one of the user's classes that defines this."""


@special_form
def is_among(value: Value, group: str) -> bool:
    """Whether its tag is in this attribute of the kernel, such as `named_tuples`."""


@special_form
def kernel_has(group: str) -> bool:
    """Whether this attribute of the kernel is true. Under an `if`, what is not needed is not even translated."""


@special_form
def attribute_if_any(owner: Value, name: str) -> Value: ...


@special_form
def as_it_is(variable: Value) -> Value:
    """Reads a kernel's variable even if it is `ABSENT`."""


@special_form
def code_of(function: Any, is_bound: bool) -> int:
    """The address of a version that takes a first argument, which counts if it `is_bound`, and the rest as a row."""


@special_form
def code_numbered(number: int) -> int:
    """The same, for one of the kernel's `callables`."""


@special_form
def call_code(code: int, first: Value, rest: Slots, count: int) -> Value: ...


@special_form
def fold(step: Callable[[Item, Value], Item], start: Item, items: Iterable[Value], finish: Any = None) -> Value:
    """For a generator expression, whose loops run in place. `finish` makes a `Value` of the last state."""


@special_form
def first_of(items: Iterable[Value]) -> Value:
    """For a generator expression: its first item, or `ABSENT`."""


@special_form
def all_statics() -> tuple[Words, int]:
    """The words of every `static`. The kernel's `variables` come first, as slots."""


@assembly()
def tagged(tag: int, bits: int) -> Value: ...


@assembly("add i64 $0, 0")
def tag_of(value: Value) -> int: ...


@assembly("add i64 $1, 0")
def bits_of(value: Value) -> int: ...


@assembly("bitcast i64 $1 to double")
def float_in(value: Value) -> float: ...


@assembly("bitcast double $0 to i64")
def bits_of_float(number: float) -> int: ...


@assembly("ptrtoint ptr $0 to i64")
def address_of(pointer: Struct | Items[Any]) -> int: ...


@assembly("lshr i64 $0, $1")
def shifted_in_zeros(word: int, count: int) -> int: ...


@assembly("icmp ult i64 $0, $1")
def is_within(index: int, length: int) -> bool: ...


@assembly("call i64 @llvm.fshl.i64(i64 $0, i64 $0, i64 $1)")
def rotated_left(word: int, count: int) -> int: ...


@assembly("call i64 @llvm.ctlz.i64(i64 $0, i1 false)", "sub i64 64, $a")
def bits_needed(word: int) -> int: ...


@assembly("call i1 @llvm.expect.i1(i1 $0, i1 true)")
def likely(condition: bool) -> bool: ...


@assembly("call ptr @llvm.stacksave.p0()", "ptrtoint ptr $a to i64")
def stack_pointer() -> int: ...


@assembly("call void @llvm.memmove.p0.p0.i64(ptr $0, ptr $1, i64 $2, i1 false)")
def move_bytes(target: Struct | Items[Any], source: Struct | Items[Any], count: int) -> None: ...


@assembly("call void @llvm.memset.p0.i64(ptr $0, i8 0, i64 $1, i1 false)")
def zero_bytes(target: Struct | Items[Any], count: int) -> None: ...
