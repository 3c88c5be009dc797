"""Turns the contents of the user's lists, dicts and objects into arrays, and puts changed values back."""

import collections
from bisect import bisect_right
from itertools import accumulate, chain, compress, islice, repeat
from operator import attrgetter, itemgetter, setitem
from typing import Any

import numpy as np

from ..guards.failures import require
from .compiling import njit
from .results import retyped

__all__ = ["collections"]


def items_of_each(sequences: Any) -> list[Any]:
    return list(chain.from_iterable(sequences))


def values_of_each(tables: Any) -> list[Any]:
    return items_of_each(map(dict.values, tables))


def entry_of_each(owners: Any, key: Any) -> list[Any]:
    return list(map(itemgetter(key), owners))


def attribute_of_each(owners: Any, name: str) -> list[Any]:
    return list(map(attrgetter(name), owners))


def distinct_objects(objects: Any) -> list[Any]:
    return list(dict(zip(map(id, objects), objects, strict=True)).values())


def position_among(objects: Any, wanted: Any) -> int:
    return next((position for position, each in enumerate(objects) if each is wanted), -1)


def all_of_class(objects: Any, cls: type) -> bool:
    return set(map(type, objects)) <= {cls}


def count_owning(objects: Any, name: str) -> int:
    return sum(name in getattr(each, "__dict__", ()) for each in objects)


def tuple_fields(cls: Any) -> tuple[str, ...]:
    """Of a named tuple that is read as any tuple is."""
    is_plain = (cls.__iter__, cls.__getitem__, cls.__len__) == (tuple.__iter__, tuple.__getitem__, tuple.__len__)
    return getattr(cls, "_fields", ()) if is_plain else ()


def common_length(sequences: Any) -> int:
    lengths = set(map(len, sequences))
    require(len(lengths) <= 1, "rows differ in length")
    return lengths.pop() if lengths else 0


def start_positions(sequences: Any) -> Any:
    """Where each would start if they were laid end to end, and then where the last ends."""
    return np.cumsum([0, *map(len, sequences)], dtype=np.int64)


def number_column(numbers: Any, classes: set[type], dtype: type) -> Any:
    present = set(map(type, numbers))
    require(present <= classes, "a container holds another kind of number")
    column: Any = np.fromiter(numbers, dtype, len(numbers))
    if column.dtype.kind in "fc" and present & {int, np.int64} and (abs(column) >= 2**53).any():
        whole = (number for number in numbers if type(number) in (int, np.int64))
        require(all(abs(number) < 2**53 for number in whole), "an integer is too large for a float to hold exactly")
    return column


def code_column(values: Any, codes: dict[Any, int]) -> Any:
    """`values` may be any iterable."""
    column = np.array([codes.get(value, -1) for value in values], np.int64)
    require(not (column < 0).any(), "a container holds a value that was not captured")
    return column


def reference_column(objects: Any, home: Any) -> Any:
    return code_column(map(id, objects), {id(each): position for position, each in enumerate(home)})


def array_column(arrays: Any, dtype: type, rank: int, stacked: bool) -> Any:
    """Stacked if they have one shape, and otherwise end to end."""
    require(all_of_class(arrays, np.ndarray), "a container no longer holds only arrays")
    alike = (each.dtype == dtype and each.ndim == rank and (rank == 1 or each.flags.c_contiguous) for each in arrays)
    require(all(alike), "the dtype, rank or layout of an array in a container has changed")
    require(len({each.shape[not stacked :] for each in arrays}) == 1, "arrays in a container differ in shape")
    return np.array(arrays) if stacked else np.concatenate(arrays)


def numbers_of(column: Any, tags: Any) -> list[Any]:
    return list(map(retyped, column.ravel().tolist(), tags.ravel().tolist()))


def store_items(lists: Any, values: Any) -> None:
    rest = iter(values)
    for each in lists:
        each[:] = islice(rest, len(each))


def store_values(tables: Any, values: Any) -> None:
    rest = iter(values)
    for table in tables:
        table.update(zip(list(table), rest, strict=False))


def store_entry(tables: Any, values: Any, key: Any) -> None:
    for table, value in zip(tables, values, strict=True):
        table[key] = value


def store_attribute(owners: Any, values: Any, name: str) -> None:
    for owner, value in zip(owners, values, strict=True):
        setattr(owner, name, value)


def places_of(owners: Any, step: str, key: Any) -> Any:
    """For each object of a population: the function that replaces it, its owner and its key."""
    if step in ("attribute", "entry"):
        return zip(repeat(setattr if step == "attribute" else setitem), owners, repeat(key))
    [owner] = owners
    return zip(repeat(setitem), repeat(owner), range(len(owner)) if step == "items" else list(owner))


def store_changed(places: Any, values: Any, *columns: Any) -> None:
    """Each column comes with a copy from before the kernels. Other threads may have written the other places."""
    changed = np.zeros(len(values), bool)
    for now, before in columns:
        if values:
            changed |= (now.ravel().view(np.uint8) != before.ravel().view(np.uint8)).reshape(len(values), -1).any(1)
    for (put, owner, key), value in compress(zip(places, values, strict=False), changed.tolist()):
        put(owner, key, value)


def store_arrays(arrays: Any, column: Any) -> None:
    flat, start = column.ravel(), 0
    for array in arrays:
        array[...] = flat[start : start + array.size].reshape(array.shape)
        start += array.size


def users_arrays(found: Any, copy: Any, originals: Any) -> Any:
    """An array, or lists of them. `copy` stood for `originals`, so what lies in it becomes that part of an original."""
    starts, address = [0, *accumulate(each.size for each in originals)], copy.ctypes.data

    def mapped(array: Any) -> Any:
        if type(array) is list:
            return list(map(mapped, array))
        offset, is_imaginary = divmod(array.ctypes.data - address, copy.itemsize)
        if not array.size or not 0 <= offset < copy.size:
            return array
        position = bisect_right(starts, offset) - 1
        original, offset = originals[position], offset - starts[position]
        if array.dtype != copy.dtype:
            original = original.imag if is_imaginary else original.real
        if array.shape == original.shape and array.flags.c_contiguous and not offset:
            return original
        flat = original.reshape(-1)
        strides = [stride // copy.itemsize * flat.strides[0] for stride in array.strides]
        return np.lib.stride_tricks.as_strided(flat[offset:], array.shape, strides)

    return mapped(found)


def append_to_each(lists: Any, additions: Any) -> None:
    for position, item in additions:
        lists[position].append(item)


def shared_keys(tables: Any, limit: int) -> list[Any] | None:
    """If the dicts all have the same few strings or integers as keys, in the same order."""
    keys = list(tables[0]) if tables else []
    plain = set(map(type, chain.from_iterable(tables))) in ({str}, {int})
    return keys if plain and len(keys) <= limit and all(list(table) == keys for table in tables) else None


def key_index(keys: Any, width: int) -> Any:
    """A row for each key, sorted: its parts, and then its position. A `width` of 0 is for plain integers."""
    parts = items_of_each(keys) if width else keys
    require(not width or (all_of_class(keys, tuple) and common_length(keys) == width), "a dict has other keys")
    if 0 < len(keys) <= 16 and set(map(type, parts)) == {int} and max(map(abs, parts)) < 2**63:
        return np.array(sorted((*key, at) if width else (key, at) for at, key in enumerate(keys)), np.int64)
    rows = number_column(parts, {int, np.int64}, np.int64).reshape(len(keys), width or 1)
    order = np.lexsort(rows.T[::-1])
    return np.ascontiguousarray(np.column_stack([rows[order], order]))


@njit(_nrt=False)
def key_position(index: Any, key: Any) -> Any:
    """-1 if it is not there."""
    low, high = 0, len(index)
    while low < high:
        middle, part = (low + high) // 2, 0
        while part < len(key) and index[middle, part] == key[part]:
            part += 1
        if part == len(key):
            return index[middle, part]
        low, high = (middle + 1, high) if index[middle, part] < key[part] else (low, middle)
    return -1
