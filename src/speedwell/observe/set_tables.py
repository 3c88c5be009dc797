"""Saves a set with each member in its place. Filling it again would change its order, and what `pop` gives."""

import ctypes
from collections.abc import Callable
from typing import Any

from speedwell.runtime.heap.python_layouts import SetFields, is_set_layout_known, table_of_set

_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_Malloc", ctypes.pythonapi))


class Members(list[Any]):
    """Those of a set, in its order."""


def set_restorer(live: set[Any], members: Members) -> Callable[[], None]:
    if not is_set_layout_known():

        def refill() -> None:
            if list(live) != members:
                live.clear()
                live.update(members)

        return refill
    fields, table = SetFields.from_address(id(live)), bytes(table_of_set(live))
    touched, mask, next_to_pop = fields.touched, fields.mask, fields.next_to_pop

    def restore() -> None:
        if bytes(table_of_set(live)) != table:
            set.clear(live)
            address = _allocate(len(table)) if mask > fields.mask else fields.table
            if not address:
                raise MemoryError
            references = list(members)
            # The list forgets its items, and so its references become the set's.
            ctypes.c_ssize_t.from_address(id(references) + object.__basicsize__).value = 0
            ctypes.memmove(address, table, len(table))
            fields.table, fields.mask, fields.touched, fields.length = address, mask, touched, len(members)
        fields.next_to_pop = next_to_pop

    return restore
