"""The files, CSV writers and progress bars whose writes a fast path may put off."""

import gc
import io
from typing import Any

OUTLET_METHODS = {
    "file": ("write", "flush"),
    "CSV writer": ("writerow",),
    "progress bar": ("update", "refresh", "set_description", "set_postfix", "set_postfix_str"),
}


def files_under(writer: Any) -> list[Any]:
    return [each.__self__ for each in gc.get_referents(writer) if getattr(each, "__name__", "") == "write"]


def kind_of_outlet(value: Any) -> str:
    """A key of `OUTLET_METHODS`, if those methods of this object run none of the user's code."""
    cls = type(value)
    if cls in (io.TextIOWrapper, io.StringIO):
        is_own = cls is io.StringIO or type(value.buffer) in (io.BufferedWriter, io.BufferedRandom, io.BytesIO)
        kind = "file" if is_own and not value.closed and value.writable() else ""
    elif (cls.__module__, cls.__name__) == ("_csv", "writer"):
        return "CSV writer" if list(map(kind_of_outlet, files_under(value))) == ["file"] else ""
    else:
        kind = "progress bar" if cls.__module__ in ("tqdm.std", "tqdm.asyncio", "tqdm.auto") else ""
    return kind if kind and vars(value).keys().isdisjoint(OUTLET_METHODS[kind]) else ""
