"""One call of a kernel, from start to end, and the table by which the translator finds the library."""

from typing import Any, NamedTuple

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    TEXT,
    Slots,
    Value,
    Words,
    all_statics,
    assembly,
    call_code,
    code_numbered,
    cold,
    kernel_has,
    move_bytes,
    outlined,
    python,
    stack_pointer,
    tag_of,
    zero_bytes,
)
from .cells import FUNCTION, Cell, ListCell, Py, TupleCell, field_of, is_identical, set_field
from .comparing import check_declines, value_compare, value_is, value_truth
from .cpython import PyErr_Occurred, PyList, PyList_New
from .dicts import merge_into, new_dict
from .giving import (
    GIVING,
    given,
    given_for_variable,
    given_row,
    make_updates,
    update,
    write_down_changes,
    write_down_sets,
)
from .lending import (
    LENDING,
    adopt,
    item_in,
    lend,
    other_attribute,
    other_method,
    pooled,
    python_pack,
    python_type_of,
)
from .lists import builtin_list, builtin_tuple, list_extend
from .making import (
    check_range,
    from_box,
    into_box,
    new_function,
    new_generator,
    new_list,
    new_slice,
    new_tuple,
    pause,
    push,
)
from .memory import ARENA, BLOCK_BYTES, open_arena, release_owners
from .numbers import as_index, as_real, value_inverse, value_negative, value_positive
from .operators import (
    builtin_len,
    call_list,
    call_row,
    rest_of_row,
    set_value_item,
    set_value_slice,
    value_arithmetic,
    value_in,
    value_item,
    value_slice,
)
from .output import PRINTING, end_run, open_output
from .set_objects import exchange_tables
from .state import PROGRESS, check_depth, is_caught, note_failure, note_line, note_tag, spend
from .taking import TAKING, ClassFacts, fill_taken, take_row
from .texts import builtin_repr
from .walking import (
    builtin_enumerate,
    builtin_iter,
    builtin_range,
    builtin_reversed,
    builtin_zip,
    first_position,
    last_position,
    next_item,
    previous_item,
    reversible,
    unpack,
    unpack_around,
    walkable,
)

FAILED, DONE, HALF_DONE = range(3)


class Errand(NamedTuple):
    """What Python hands to a kernel, which reads these by position."""

    values: list[Any]
    """Those of the kernel's `variables`, and then its inputs."""
    places: tuple[tuple[Any, Any, str], ...]
    """For each variable: a function that assigns it, its owner and its name."""
    classes: tuple[ClassFacts, ...]
    identify: tuple[Any, Any]
    poll: Any
    is_trial: bool
    """If so, nothing is handed back."""


class Report(NamedTuple):
    """What a kernel leaves last in its pool. After it come its results, what it printed, and two culprits."""

    outcome: int
    code: int
    line: int
    reason: str
    trip: int
    longest_indexed: int
    bytes_used: int


@assembly("sub i64 $0, $1", "alloca i8, i64 $a, align 16", 'call void asm sideeffect "", "r"(ptr $b) nounwind')
def move_stack(now: int, to: int) -> None:
    """Until the function returns: it reserves all the addresses in between, and never touches them."""


@outlined
def run_on_stack(errand: Py, pool: Py, arena: int, arena_bytes: int, stack_bytes: int, stack_top: int) -> int:
    """Without a `stack_top`, on the thread's own."""
    if stack_top:
        move_stack(stack_pointer(), stack_top)
    return run_kernel(errand, pool, arena, arena_bytes, stack_bytes)


@outlined
def run_kernel(errand: Py, pool: Py, arena: int, arena_bytes: int, stack_bytes: int) -> int:
    statics, count = all_statics()
    zero_bytes(statics, 8 * count)
    open_arena(arena, arena_bytes, stack_pointer())
    PROGRESS.lowest_stack, PROGRESS.poll = stack_pointer() - stack_bytes, item_in(errand, 4)
    LENDING.pool, LENDING.classes, TAKING.identify = pool, item_in(errand, 2), item_in(errand, 3)
    PROGRESS.results, PROGRESS.printed = python(None), python(())
    try:
        take_run_and_give(errand)
        outcome = DONE
    except Fallback:
        outcome = HALF_DONE if GIVING.has_begun else FAILED
    try:
        if not PyErr_Occurred():
            write_report(outcome)
    except Fallback:
        pass
    for at in range(GIVING.taken_count, ListCell(TAKING.known).length if GIVING.updates else 0):
        Cell(ListCell(TAKING.known).items[at]).origin = Py(0)  # a literal's cell lasts beyond the call
    release_owners(True)
    return outcome


@outlined
def take_run_and_give(errand: Py) -> None:
    values, places = item_in(errand, 0), item_in(errand, 1)
    TAKING.known = new_list(0)
    open_output()
    statics, _ = all_statics()
    variables, taken = Slots(statics), TupleCell(new_tuple(values.size)).items
    take_row(taken, PyList(values).items, values.size)
    move_bytes(variables, taken, 16 * places.size)
    fill_taken()
    results = call_code(code_numbered(0), ABSENT, taken + places.size, values.size - places.size)
    PROGRESS.trip = 0
    end_run()
    GIVING.taken_count = ListCell(TAKING.known).length
    GIVING.updates, GIVING.late_updates = pooled(PyList_New(0)), pooled(PyList_New(0))
    GIVING.last_updates = pooled(PyList_New(0))
    handed = given_row(TupleCell(results).items, TupleCell(results).length, False)
    printed = given(PRINTING.runs)
    for at in range(places.size):
        if not is_identical(variables[at], taken[at]):
            place = item_in(places, at)
            update(
                GIVING.updates,
                item_in(place, 0),
                item_in(place, 1),
                item_in(place, 2),
                given_for_variable(variables[at]),
            )
    write_down_changes()
    if kernel_has("has_sets"):
        write_down_sets()
    if item_in(errand, 5) == python(False):
        make_updates(GIVING.updates)
        if kernel_has("has_sets"):
            exchange_tables()
        make_updates(GIVING.late_updates)
        make_updates(GIVING.last_updates)
    PROGRESS.results, PROGRESS.printed = handed, printed


@cold
def write_report(outcome: int) -> None:
    PROGRESS.lowest_stack = 0
    reason = PROGRESS.reason if outcome != DONE else ""
    report: Value = (
        outcome, PROGRESS.code, PROGRESS.line, reason, PROGRESS.trip, PROGRESS.longest_indexed,
        ARENA.blocks * BLOCK_BYTES,
    )  # fmt: skip
    culprits = python_pack(2, named_culprit(PROGRESS.culprits[0]), named_culprit(PROGRESS.culprits[1]), Py(0), Py(0))
    python_pack(4, lend(report, False), PROGRESS.results, PROGRESS.printed, culprits)


@cold
def named_culprit(value: Value) -> Py:
    if tag_of(value) == FUNCTION and Cell(value).origin:
        return python_pack(1, Cell(value).origin, Py(0), Py(0), Py(0))
    return lend(value, False) if tag_of(value) == TEXT else python_type_of(value)


LIBRARY: dict[Any, Any] = {
    "Py": Py, "TupleCell": TupleCell, "Words": Words, "run": run_on_stack,
    "note_line": note_line, "note_failure": note_failure, "note_tag": note_tag, "is_caught": is_caught,
    "spend": spend, "check_depth": check_depth, "check_range": check_range, "check_declines": check_declines,
    "adopt": adopt, "to_int": as_index, "to_float": as_real, "to_bool": value_truth,
    "new_tuple": new_tuple, "new_list": new_list, "new_dict": new_dict, "new_slice": new_slice,
    "new_function": new_function, "new_generator": new_generator, "pause": pause,
    "append": push, "extend": list_extend, "merge_into": merge_into, "tuple": builtin_tuple,
    "field_of": field_of, "set_field": set_field, "other_attribute": other_attribute, "other_method": other_method,
    "call_row": call_row, "call_list": call_list, "rest_of_row": rest_of_row,
    "arithmetic": value_arithmetic, "compare": value_compare, "Is": value_is, "In": value_in,
    "USub": value_negative, "UAdd": value_positive, "Invert": value_inverse,
    "get_item": value_item, "set_item": set_value_item, "get_slice": value_slice, "set_slice": set_value_slice,
    "walkable": walkable, "first_position": first_position, "next_item": next_item,
    "reversible": reversible, "last_position": last_position, "previous_item": previous_item,
    "from_box": from_box, "into_box": into_box, "unpack": unpack, "unpack_around": unpack_around,
    "generic": (
        value_arithmetic, value_compare, value_item, set_value_item, value_slice, value_in, next_item, value_is,
    ),
    range: builtin_range, zip: builtin_zip, enumerate: builtin_enumerate, len: builtin_len, repr: builtin_repr,
    list: builtin_list, tuple: builtin_tuple, iter: builtin_iter, reversed: builtin_reversed,
}  # fmt: skip
"""By the translator's name for a job. The library's own code can also call these built-in functions."""
