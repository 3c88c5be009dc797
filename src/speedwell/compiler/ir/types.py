"""The types of IR values. Whether a number is a Python or a NumPy one is settled by then (see `stage.values`)."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Type:
    @property
    def holds_floats(self) -> bool:
        """Whether it may, in any part."""
        return True


@dataclass(frozen=True)
class Scalar(Type):
    name: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name)

    @property
    def is_integer(self) -> bool:
        return "int" in self.name

    @property
    def is_float(self) -> bool:
        return self.name.startswith("float")

    @property
    def is_complex(self) -> bool:
        return self.name.startswith("complex")

    @property
    def is_inexact(self) -> bool:
        return self.is_float or self.is_complex

    @property
    def holds_floats(self) -> bool:
        return self.is_inexact


@dataclass(frozen=True)
class Array(Type):
    element: Scalar
    rank: int
    contiguous: bool = True
    """Known to be contiguous in C order."""

    @property
    def holds_floats(self) -> bool:
        return self.element.is_inexact


@dataclass(frozen=True)
class List(Type):
    element: Type

    @property
    def holds_floats(self) -> bool:
        return self.element.holds_floats


@dataclass(frozen=True)
class Opaque(Type):
    """An object that is only handed to calls, such as a library's object, or a tuple of results."""

    name: str
    parts: tuple[Type, ...] = ()
    """The types of a tuple's items."""


BOOL = Scalar("bool")
INT = Scalar("int64")
FLOAT = Scalar("float64")
COMPLEX = Scalar("complex128")

SCALAR_NAMES = frozenset(
    {"bool", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
