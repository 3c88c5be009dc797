"""Stand-ins for the files, CSV writers and progress bars that replayed code writes to."""

import csv
import io
from collections.abc import Callable
from typing import Any

from speedwell.runtime.guards.outlets import kind_of_outlet

StandIn = tuple[Any, Callable[[], object]]
"""An object of the same class, and a function that tells what it has been given."""


def stand_in_maker(outlet: Any) -> Callable[[], StandIn] | None:
    """None unless it is one of those. The original may be closed by the time that a stand-in is made."""
    match kind_of_outlet(outlet):
        case "file" if type(outlet) is io.StringIO:
            return lambda: (text := io.StringIO(), text.getvalue)
        case "file":
            return _text_file
        case "CSV writer":
            return lambda: (csv.writer(text := io.StringIO(), outlet.dialect), text.getvalue)
        case "progress bar":
            return lambda: _bar(type(outlet))
    return None


def _text_file() -> StandIn:
    data = io.BytesIO()
    return io.TextIOWrapper(data, "utf-8", write_through=True), data.getvalue


def _bar(kind: Any) -> StandIn:
    bar = kind(file=io.StringIO())
    return bar, lambda: (bar.n, bar.desc, bar.postfix)
