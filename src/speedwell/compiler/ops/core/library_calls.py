"""Library functions with no rule of their own. Known pure ones are folded, or stay in Python as host statements."""

import inspect
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from speedwell.compiler.analysis.sizes import estimate
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import ITEM, Builtin, Constant, Formula, Items, Library, Method, Operand, Support, X
from speedwell.compiler.ir.interpreter import result_of
from speedwell.compiler.ir.nodes import Call, Const, Dim, Expr, Var
from speedwell.compiler.ir.printer import call_source
from speedwell.compiler.ir.types import SCALAR_NAMES, Array, Opaque, Scalar
from speedwell.compiler.ops.core.arrays import TO_ARRAY
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.pure_functions import FOLD, HOST, listed, loaded
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import lifted
from speedwell.compiler.stage.forms import materialised
from speedwell.compiler.stage.outside import public_path
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.rules import OTHER_FUNCTION, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    Cell,
    Kind,
    NdArray,
    Number,
    Slice,
    Static,
    Tuple,
    Value,
    kind_of,
    number,
    whole,
)  # fmt: skip

_FOLDED = [function for module, _, name in listed(FOLD) for _, function in loaded(module, name)]
_HOSTED = {(module, name) for module, _, name in listed(HOST)}
"""These change nothing, unless a keyword below says otherwise."""
_WRITING_KEYWORDS = {"out", "output", "overwrite_input"}
_SIZED_BY_CONTENT = {"unique", "argwhere", "bincount", "ediff1d", "setdiff1d", "intersect1d", "union1d"}


@dataclass
class LibraryResults:
    """The arrays that are in Python already, so that another library call on them splits no kernel."""

    held: set[Var] = field(default_factory=set)


@rule(OTHER_FUNCTION)
def _fold(s: Builder, function: Static, /, *args: Value) -> Value | None:
    callee = function.value
    of_text = isinstance(getattr(callee, "__self__", None), str)
    if not all(isinstance(arg, Static) for arg in args) or not (of_text or any(callee is each for each in _FOLDED)):
        return None
    try:
        return lifted(s, callee(*(s.static(arg, "an argument") for arg in args)))
    except (ArithmeticError, TypeError, ValueError) as error:
        s.give_up(f"the code raises {type(error).__name__}")


@rule(OTHER_FUNCTION)
def library_call(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    callee = function.value
    if (
        isinstance(callee, str)
        and args
        and isinstance(args[0], NdArray)
        and callee in (".argsort()", ".cumsum()", ".cumprod()")
    ):
        callee = getattr(np, callee[1:-2])
    path = public_path(callee)
    is_ufunc = isinstance(callee, np.ufunc) and len(args) == callee.nin and not keywords
    if not path or not (is_ufunc or path in _HOSTED) or _WRITING_KEYWORDS & set(keywords):
        return None
    if not is_ufunc and _is_given_an_output(callee, args):
        return None
    if s.jitted:
        s.refuse(f"@njit code calls Numba's own `{path[1]}`, which may differ from NumPy's")
    operands: list[NdArray | Number] = []
    library = Library(*path)
    positional = [_argument(s, arg, operands) for arg in args]
    formula = library(*positional, **{name: _argument(s, value, operands) for name, value in keywords.items()})
    arguments = tuple(materialised(s, each) if isinstance(each, NdArray) else each.expr for each in operands)
    trials = [_trial(s, library, formula, operands, first_size) for first_size in (5, 11)]
    if path[1] == "einsum" and len(operands) < 2:
        return None
    return _received(s, library, Call(formula, arguments, "library", of=Opaque("result")), trials)


def _is_given_an_output(callee: Any, args: tuple[Value, ...]) -> bool:
    """By position. Where the signature is hidden, a third array is taken for one."""
    try:
        return bool(_WRITING_KEYWORDS & set(inspect.signature(callee).bind_partial(*args).arguments))
    except (TypeError, ValueError):
        return any(isinstance(arg, NdArray) for arg in args[2:])


def _class_of(kind: Kind) -> Builtin | Library:
    return Builtin(type(kind.convert(0)).__name__) if kind.weak else Library("numpy", kind.scalar.name)


def _argument(s: Builder, value: Value, operands: list[NdArray | Number]) -> Formula:
    """Each array in it, and each number that is not known yet, becomes one more operand."""
    value = value.ready(s)
    if not isinstance(value, Tuple | Cell | NdArray | Number | Static):
        value = attempt(s, TO_ARRAY, value, NONE) or value
    if found := contents(s, value):
        return Items(tuple(_argument(s, item, operands) for item in found.items), found.is_list)
    if isinstance(value, Number) and (not value.kind or value.kind.scalar.name in ("bool",)):
        value = Static(s.static(value, "an argument of a library function"))
    if isinstance(value, NdArray | Number):
        operands.append(value)
        operand = Operand(len(operands) - 1)
        return _class_of(value.kind)(operand) if isinstance(value, Number) and value.kind else operand
    known = s.static(value, "an argument of a library function")
    if kind := kind_of(known):
        return _class_of(kind)(str(known) if kind.scalar.is_inexact else np.asarray(known).item())
    if isinstance(known, type | np.dtype):
        return Constant(np.dtype(known).name)
    if isinstance(value, Slice) or not (known is None or isinstance(known, str)):
        s.refuse(f"{value.describe()} is passed to a library function")
    return Constant(known)


def _trial(
    s: Builder, library: Library, formula: Formula, operands: list[NdArray | Number], first_size: int
) -> tuple[Any, dict[int, Expr]]:
    """The real function's result on small operands, and the extent that each of their sizes stands for."""
    generator = np.random.default_rng(first_size)
    stand_ins: dict[int, int] = {}
    fixed = {
        e.value for each in operands for e in map(s.ranges.normal, getattr(each, "shape", ())) if isinstance(e, Const)
    }

    extents: dict[int, Expr] = {size: make.const(size) for size in fixed}

    def size(extent: Expr) -> int:
        extent = s.ranges.normal(extent)
        if isinstance(extent, Const) or estimate(extent, s.ranges) in fixed:
            return estimate(extent, s.ranges)
        free = next(n for n in range(first_size, 99) if n not in fixed and n not in stand_ins.values())
        extents.setdefault(stand_ins.setdefault(estimate(extent, s.ranges), free), extent)
        return stand_ins[estimate(extent, s.ranges)]

    def stand_in(operand: NdArray | Number) -> Any:
        if isinstance(operand, Number):
            sample = s.ranges.sample(operand.expr)
            return 1 if sample is None else sample
        shape = tuple(map(size, operand.shape))
        values = generator.random(shape) + (np.eye(shape[-1]) * 20 if shape[-2:] == shape[-1:] * 2 else 0)
        return values.astype(operand.scalar.name)

    values = list(map(stand_in, operands))
    try:
        with warnings.catch_warnings(action="ignore"):
            return result_of(formula, values, runtime_namespace()), {} if library.name in _SIZED_BY_CONTENT else extents
    except Exception as error:  # Any library may raise anything on made-up operands.
        s.refuse(f"the type of `{call_source(library)}` cannot be found: {error}")


def _received(s: Builder, library: Library, call: Call, trials: list[tuple[Any, dict[int, Expr]]]) -> Value:
    """A library call's result, with a check that it is of the kind that the trials gave."""
    sample = trials[0][0]

    def typed(checked: Formula, of: Scalar | Array | Opaque) -> Var:
        result = s.bind(Call(checked, call.args, "library", of=of))
        s.notes(LibraryResults).held.add(result)
        return result

    if isinstance(sample, tuple):
        held = typed(call.formula, Opaque("tuple"))
        parts = (Call(ITEM(X, at), (held,), "library", of=held.type) for at in range(len(sample)))
        items = (_received(s, library, part, [(r[at], e) for r, e in trials]) for at, part in enumerate(parts))
        return Tuple(tuple(items))
    if kind := kind_of(sample):
        return number(typed(Support("expect_number")(call.formula, _class_of(kind)), kind.scalar), kind)
    if type(sample) is not np.ndarray or sample.dtype.name not in SCALAR_NAMES or not sample.ndim:
        s.refuse(f"`{call_source(library)}` gives a {type(sample).__name__}, which is not supported")
    order = tuple(sorted(range(sample.ndim), key=lambda axis: -abs(sample.strides[axis])))
    order = tuple(range(sample.ndim)) if sample.flags.c_contiguous else order
    turned = call.formula if order == tuple(sorted(order)) else Method("transpose")(call.formula, *order)
    of = Array(Scalar(sample.dtype.name), sample.ndim)
    base = typed(Support("expect_array")(turned, Library("numpy", sample.dtype.name), sample.ndim), of)
    return whole(base, tuple(_extent(s, Dim(base, at), trials, axis) for at, axis in enumerate(order)), order)


def _extent(s: Builder, actual: Expr, trials: list[tuple[Any, dict[int, Expr]]], axis: int) -> Expr:
    first, second = (known.get(result.shape[axis], actual) for result, known in trials)
    if first != second or first == actual:
        return actual
    s.check(make.equal(actual, first), "a library's result has another shape")
    return first
