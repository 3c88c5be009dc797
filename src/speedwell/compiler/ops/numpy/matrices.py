"""`np.matrix`: an array that always has two axes, and whose `*` and `**` are those of linear algebra.

Only the operations here take one. Any other is refused, since NumPy decides case by case whether the class survives.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ops.core.arrays import with_axis
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.core.ufuncs import IN_PLACE, OPERATOR_UFUNCS, UFUNCS
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import OBJECTS_MADE, Same, TupleForm, loosened
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.outside import ADOPTERS, adopt, outside
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import NONE, Form, NdArray, Slice, Static, Tuple, Value, as_number


@dataclass(frozen=True)
class Matrix(Value):
    array: NdArray

    @property
    def items(self) -> tuple[Value, ...]:
        """What a `MatrixForm` takes apart."""
        return (self.array,)

    def form(self) -> Form:
        return MatrixForm((Same(self.array),))

    def describe(self) -> str:
        return "a matrix"


@dataclass(frozen=True)
class MatrixForm(TupleForm):
    def value(self, leaves: Iterator[Expr]) -> Value:
        array = self.items[0].value(leaves)
        assert isinstance(array, NdArray)
        return Matrix(array)

    def source(self, leaves: Iterator[str]) -> str | None:
        array = self.items[0].source(leaves)
        return array and f"each_matrix_once({array}, {OBJECTS_MADE})"

    def union(self, s: Builder, other: Form) -> Form | None:
        if not isinstance(other, MatrixForm):
            return None
        mine, theirs = (loosened(s, form.items[0]) for form in (self, other))
        return self.merged(s, other) if mine.union(s, theirs) else None


def _adopt_matrix(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if type(sample) is not np.matrix:
        return None
    original = outside(s, name, label)
    matrix = _wrapped(s, adopt(s, f"np.asarray({name})", f"{label}_array"))
    s.adopted.originals[matrix] = original
    s.finishers.append(lambda results: results.lines.insert(0, f"each_matrix_once({name}, {OBJECTS_MADE})"))
    return matrix


ADOPTERS.append(_adopt_matrix)


def _plain(s: Builder, value: Value) -> Value:
    """With arrays for the matrices in it."""
    if (found := contents(s, value)) and any(isinstance(item, Matrix) for item in found.items):
        return replace(found, items=tuple(_plain(s, item) for item in found.items))
    return value.array if isinstance(value, Matrix) else value


def _wrapped(s: Builder, value: Value) -> Value:
    """A vector becomes a row, and a number stays what it is."""
    value = value.ready(s)
    if as_number(value):
        return value
    if not isinstance(value, NdArray) or value.rank > 2:
        s.refuse(f"{value.describe()} is made into a matrix")
    return Matrix(value if value.rank == 2 else with_axis(value, 0))


def _on_arrays(key: Any, s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
    if "out" in keywords or (isinstance(key, np.ufunc) and len(args) > key.nin):
        return None
    return apply(s, key, *(_plain(s, arg) for arg in args), **keywords)


def _keeping_class(key: Any, s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
    found = _on_arrays(key, s, *args, **keywords)
    return found and _wrapped(s, found)


def _updated(key: Any, s: Builder, target: Value, value: Value) -> Value | None:
    if not isinstance(target, Matrix | NdArray):
        return None if as_number(target) else s.refuse(f"a matrix is combined in place with {target.describe()}")
    if isinstance(target, Matrix) and key in (operator.imul, operator.ipow):
        apply(s, operator.setitem, target, Slice(NONE, NONE, NONE), apply(s, IN_PLACE[key], target, value))
        return target
    _on_arrays(key, s, target, value)
    return target


def _made(convert: Any, s: Builder, data: Value, dtype: Value = NONE) -> Value:
    array = apply(s, convert, Tuple((data,)) if as_number(data) else _plain(s, data), dtype)
    if isinstance(data, Matrix) and array == data.array:
        return data
    is_copied_in_c_order = convert is np.array and isinstance(data, NdArray) and dtype == NONE
    if dtype != NONE and isinstance(data, NdArray) and data.order == (1, 0):
        s.refuse("a transposed array is made into a matrix with a dtype")
    return _wrapped(s, apply(s, ".copy()", array) if is_copied_in_c_order else array)


rule(np.matrix)(partial(_made, np.array))
rule(np.asmatrix)(partial(_made, np.asarray))
rule(type, on=Matrix)(lambda s, matrix: Static(np.matrix))


def _product(s: Builder, left: Value, right: Value) -> Value | None:
    if isinstance(left, Matrix) and not as_number(right):
        right = apply(s, np.asmatrix, right)
    return _keeping_class(np.dot, s, left, right)


rule(operator.pow, on=Matrix)(
    lambda s, matrix, n: _wrapped(s, call(s, Static(np.linalg.matrix_power), matrix.array, n))
)


def _before_arrays(key: Any, stage: Callable[..., Value | None]) -> None:
    """A matrix has its way on either side of an array, whose own rules would otherwise come first."""
    rule(key, among=Matrix)(stage)
    rule(key, among=Matrix, raw=True)(lambda s, *args: stage(s, *(arg.ready(s) for arg in args)))


_before_arrays(operator.mul, _product)
_ELEMENTWISE = [key for key in OPERATOR_UFUNCS if key not in (operator.mul, operator.pow, pow)]
for _key in (*UFUNCS, *_ELEMENTWISE, operator.matmul, np.matmul, np.dot):
    _before_arrays(_key, partial(_keeping_class, _key))
for _key in IN_PLACE:
    _before_arrays(_key, partial(_updated, _key))
for _key in (
    ".T", ".real", ".imag", ".transpose()", ".copy()", ".conj()", ".conjugate()", ".astype()", ".dot()", ".reshape()",
    ".flatten()", ".ravel()", np.transpose, np.real, np.imag, np.reshape, np.zeros_like, np.ones_like, np.linalg.inv,
    np.linalg.pinv, np.linalg.cholesky, np.linalg.matrix_power,
):  # fmt: skip
    rule(_key, on=Matrix)(partial(_keeping_class, _key))
for _key in (
    ".shape", ".size", ".ndim", ".dtype", ".item()", ".tolist()", len, bool, np.array, np.asarray, np.copy, np.ravel,
    np.shape, np.size, np.ndim, np.trace, np.diag, np.linalg.det,
):  # fmt: skip
    rule(_key, on=Matrix)(partial(_on_arrays, _key))
rule(np.linalg.norm, on=Matrix)(lambda s, x, ord=NONE: _on_arrays(np.linalg.norm, s, x, ord))
rule(".A", ".getA()", on=Matrix)(lambda s, matrix: matrix.array)
rule(".A1", ".getA1()", on=Matrix)(partial(_on_arrays, np.ravel))
rule(".getT()", on=Matrix)(partial(_keeping_class, ".T"))
rule(".H", ".getH()", on=Matrix)(lambda s, matrix: apply(s, ".conj()", apply(s, ".T", matrix)))


@rule(".I", ".getI()", on=Matrix)
def _inverse(s: Builder, matrix: Matrix) -> Value:
    s.require(make.equal(*matrix.array.shape), "a matrix that is inverted is not square")
    return apply(s, np.linalg.inv, matrix)


@rule(np.linalg.solve, among=Matrix)
def _solve(s: Builder, a: Value, b: Value) -> Value | None:
    return (_keeping_class if isinstance(b, Matrix) else _on_arrays)(np.linalg.solve, s, a, b)


def _reduced(name: str, s: Builder, matrix: Matrix, axis: Value = NONE) -> Value:
    return _wrapped(s, apply(s, f".{name}()", matrix.array, axis, keepdims=Static(axis != NONE)))


for _name in ("sum", "prod", "mean", "min", "max", "any", "all"):
    rule(f".{_name}()", getattr(np, _name), on=Matrix)(partial(_reduced, _name))


def _joined(key: Any, s: Builder, arrays: Value, /, *args: Value, **keywords: Value) -> Value | None:
    if _plain(s, arrays) is arrays:
        return None
    if NONE in (*args, *keywords.values()):
        s.refuse("a matrix is joined along no axis")
    return _keeping_class(key, s, arrays, *args, **keywords)


for _key in (np.vstack, np.hstack, np.concatenate):
    rule(_key, on=(Tuple,))(partial(_joined, _key))


def _parts_of(key: Value) -> tuple[Value, ...]:
    return key.items if isinstance(key, Tuple) and not key.is_list else (key,)


@rule(operator.getitem, on=Matrix)
def _item(s: Builder, matrix: Matrix, key: Value) -> Value | None:
    parts = _parts_of(key)
    if any(kind.zero_dimensional for part in parts for kind in getattr(part, "kinds", ())):
        return None
    found = apply(s, operator.getitem, matrix.array, _plain(s, key)).ready(s)
    is_column = isinstance(found, NdArray) and found.rank == 1 and len(parts) > 1 and as_number(parts[1])
    return Matrix(with_axis(found, 1)) if isinstance(found, NdArray) and is_column else _wrapped(s, found)


def _assign(s: Builder, target: Value, key: Value, value: Value) -> Value | None:
    """What goes into a slice of a matrix has to fit the slice as a matrix."""
    parts = _parts_of(key)
    is_slice = all(isinstance(part, Slice) or as_number(part) for part in parts)
    if isinstance(target, Matrix) and is_slice and (len(parts) < 2 or not all(map(as_number, parts))):
        target, key = apply(s, operator.getitem, target, key), Static(...)
    elif isinstance(target, Matrix) and any(part in (NONE, Static(...)) for part in parts):
        return None
    return _on_arrays(operator.setitem, s, target, key, value) if isinstance(target, Matrix | NdArray) else None


_before_arrays(operator.setitem, _assign)
