"""A file of events that one process appends to and another reads, which survives a crash of the writer."""

import os
import pickle
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Journal:
    path: str

    def write(self, event: object) -> None:
        # One `write` in append mode, so that the events of several workers do not interleave.
        with open(self.path, "ab", buffering=0) as file:
            file.write(pickle.dumps(event))

    def read(self) -> list[Any]:
        """Every event that has been written whole."""
        events: list[Any] = []
        if not os.path.exists(self.path):
            return events
        with open(self.path, "rb") as file:
            while True:
                try:
                    events.append(pickle.load(file))
                except (EOFError, pickle.UnpicklingError):
                    return events
