"""Runs the IR with NumPy. It defines what the IR means, and the passes are tested against it."""

import builtins
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from math import inf, prod
from typing import Any

import numpy as np

from speedwell.compiler.ir.callbacks import POINT, VALUE, Callback, callback_of
from speedwell.compiler.ir.formulas import (
    Applied,
    Attribute,
    Builtin,
    Callee,
    Constant,
    Formula,
    Items,
    Library,
    Method,
    Operand,
    Operator,
    Support,
)
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Axis,
    Block,
    Break,
    Build,
    Call,
    Check,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Length,
    Load,
    Map,
    Pairwise,
    Part,
    Reduce,
    Reshape,
    Return,
    Stmt,
    Store,
    Stride,
    Var,
    View,
    While,
)  # fmt: skip
from speedwell.compiler.ir.primitives import PRIMITIVES, REDUCERS
from speedwell.compiler.ir.types import List, Scalar


class CheckFailed(Exception):
    """The fast path would give up here. The argument is the reason."""


class OutOfSteps(Exception):
    pass


def _in_numpy_order(points: Any, taken: Any, walked: int, folded: int) -> Any:
    """Sums over the first `folded` axes. Where NumPy would cut a long run to fit its buffer, this does not."""
    shape = points.shape
    totals = np.zeros(shape[folded:], points.dtype)
    if taken is not True and not np.all(taken):
        for at in np.ndindex(totals.shape):
            totals[at] = points[(..., *at)][np.broadcast_to(taken, shape)[(..., *at)]].sum()
        return totals
    for runs in points.reshape(prod(shape[:walked]), prod(shape[walked:folded]), *totals.shape):
        totals += np.ascontiguousarray(np.moveaxis(runs, 0, -1)).sum(axis=-1)
    return totals


def read_only(operand: Any) -> Any:
    """As a library call gets it."""
    if type(operand) is np.ndarray:
        operand = operand.view()
        operand.flags.writeable = False
    return operand


def result_of(formula: Formula, operands: Sequence[Any], namespace: Mapping[str, Any]) -> Any:
    """Runs a call's formula on real values. `namespace` has the support functions."""

    def value(part: Formula | Callee) -> Any:
        match part:
            case Operand(position):
                return operands[position]
            case Constant(constant):
                return constant
            case Items(items, is_list):
                return (list if is_list else tuple)(map(value, items))
            case Support(name):
                return namespace[name]
            case Builtin(name):
                return getattr(builtins, name)
            case Library(module, name):
                return getattr(import_module(module), name)
            case Method(name):
                return lambda owner, /, *args, **keywords: getattr(owner, name)(*args, **keywords)
            case Attribute(name):
                return operator.attrgetter(name)
            case Operator("getitem"):
                return lambda owner, *key: owner[key if key[1:] else key[0]]
            case Operator(name):
                return getattr(operator, f"__{name}__")
            case Applied(callee, arguments, keywords):
                function, positional = value(callee), [value(each) for each in arguments]
                return function(*positional, **{name: value(each) for name, each in keywords})
        raise AssertionError(f"cannot evaluate {part}")

    return value(formula)


@dataclass
class Interpreter:
    values: dict[str, Any]
    namespace: Mapping[str, Any] = field(default_factory=dict)
    """Where a `Call` finds its support functions."""
    steps: float = inf
    """How much more it may do: a statement counts 1, and so do 500 array elements."""
    _shape: tuple[int, ...] = ()
    """The extents of the axes bound around the expression in hand, which is evaluated at all their points at once."""

    def run(self, block: Block) -> tuple[Any, ...]:
        """Runs a program's body, and gives what it returns."""
        *body, last = block
        assert isinstance(last, Return)
        with np.errstate(all="ignore"):
            self._block(tuple(body))
            return tuple(map(self.evaluate, last.values))

    def _spend(self, steps: float) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfSteps

    def _block(self, block: Block) -> bool:
        """Tells whether the block ended in a break."""
        return any(map(self._statement, block))

    def _statement(self, stmt: Stmt) -> bool:
        self._spend(1)
        match stmt:
            case Assign(target, value):
                self.values[target.name] = self.evaluate(value)
            case Store(array, index, value):
                at = self._index(array, index)
                self.evaluate(array)[at[0] if isinstance(array.type, List) else at] = self.evaluate(value)
            case Fill():
                shape = self._bind(stmt.axes)
                if prod(shape):
                    live = np.broadcast_to(self.evaluate(stmt.where), shape)
                    at = tuple(np.broadcast_to(part, shape)[live] for part in self._index(stmt.array, stmt.index))
                    self.evaluate(stmt.array)[at] = np.broadcast_to(self.evaluate(stmt.value), shape)[live]
                self._shape = ()
            case Append(target, value):
                self.evaluate(target).append(self.evaluate(value))
            case For(var, start, stop, step, body):
                for position in range(self.evaluate(start), self.evaluate(stop), step):
                    self.values[var.name] = np.int64(position)
                    if self._block(body):
                        break
            case While() if callback := callback_of(stmt):
                self._called_back(callback)
            case While(body):
                while not self._block(body):
                    self._spend(1)
            case If(condition, then, otherwise):
                return self._block(then if self.evaluate(condition) else otherwise)
            case Check(condition, reason) if not self.evaluate(condition):
                raise CheckFailed(reason)
        return isinstance(stmt, Break)

    def _called_back(self, callback: Callback) -> None:
        work = self.evaluate(callback.work)

        def trip(point: float) -> float:
            work[POINT] = point
            self._block(callback.body)
            return float(work[VALUE])

        self.namespace[f"{callback.caller}_in_python"](trip, *map(self.evaluate, callback.arguments))

    def _bind(self, axes: tuple[Axis, ...]) -> tuple[int, ...]:
        """New axes go in front of those bound already, so that broadcasting lines them up."""
        extents = tuple(int(self.evaluate(axis.extent)) for axis in axes)
        self._shape = extents + self._shape
        self._spend(prod(self._shape) / 500)
        for position, (axis, extent) in enumerate(zip(axes, extents, strict=True)):
            self.values[axis.var.name] = np.arange(extent).reshape(-1, *[1] * (len(self._shape) - position - 1))
        return extents

    def _index(self, array: Var, index: tuple[Expr, ...]) -> tuple[Any, ...]:
        at = tuple(map(self.evaluate, index))
        assert self._shape or min(at) >= 0, f"a negative index into {array.name}"
        return at

    def _load(self, load: Load) -> Any:
        array, at = self.evaluate(load.array), self._index(load.array, load.index)
        if not self._shape:
            return array[at[0] if isinstance(array, list) else at]
        # Both arms of a select are evaluated here, and the one not chosen may be out of range.
        array = np.asarray(array)
        if not array.size:
            return load.scalar.dtype.type(0)
        return array[tuple(np.clip(part, 0, extent - 1) for part, extent in zip(at, array.shape, strict=True))]

    def _over(self, expr: Build | Reduce) -> Any:
        outer = self._shape
        extents = self._bind(expr.axes)
        points = np.empty(self._shape, expr.body.scalar.name)
        if points.size:
            points[...] = self.evaluate(expr.body)
        order = expr.order if isinstance(expr, Reduce) else "any"
        taken = self.evaluate(order.where) if isinstance(order, Pairwise) and points.size else True
        self._shape = outer
        if isinstance(expr, Build):
            return points
        terms = points.reshape(prod(extents), *outer)
        if isinstance(order, Pairwise):
            folded = _in_numpy_order(points, taken, len(extents) - order.axes, len(extents))
        elif order != "any" and terms.size:
            folded = (np.cumsum if expr.op == "sum" else np.cumprod)(terms, axis=0)[-1]
        else:
            folded = REDUCERS[expr.op](terms, axis=0)
        return np.asarray(folded).astype(expr.scalar.name)[()]

    def _view(self, view: View) -> Any:
        base, shape = self.evaluate(view.array), [int(self.evaluate(extent)) for extent in view.shape]
        strides, corner = [0] * len(shape), []
        for pick, stride in zip(view.picks, base.strides, strict=True):
            corner.append(slice(self.evaluate(pick.start if isinstance(pick, Stride) else pick), None))
            if isinstance(pick, Stride):
                strides[pick.axis] = stride * pick.step
        return np.lib.stride_tricks.as_strided(base[tuple(corner)], shape, strides)

    def _library(self, call: Call, operands: list[Any]) -> Any:
        try:
            return result_of(call.formula, list(map(read_only, operands)), self.namespace)
        except Exception as error:
            raise CheckFailed(f"a library call fails: {error}") from None

    def evaluate(self, expr: Expr) -> Any:
        match expr:
            case Const(value):
                return expr.scalar.dtype.type(value)
            case Var(name):
                value = self.values[name]
                return expr.scalar.dtype.type(value) if isinstance(expr.type, Scalar) and not np.ndim(value) else value
            case Map("select", (condition, then, otherwise)) if not self._shape:
                return self.evaluate(then if self.evaluate(condition) else otherwise)
            case Map("and" | "or" as op, (left, right)) if not self._shape:
                return self.evaluate(right) if self.evaluate(left) == (op == "and") else np.bool_(op == "or")
            case Map(op, args):
                operands = list(map(self.evaluate, args))
                try:
                    return np.asarray(PRIMITIVES[op].meaning(*operands)).astype(expr.scalar.name, copy=False)[()]
                except OverflowError:
                    raise CheckFailed("an integer needs more than 64 bits") from None
            case Load():
                return self._load(expr)
            case Dim(array, axis):
                return np.int64(self.evaluate(array).shape[axis])
            case Length(items):
                return np.int64(len(self.evaluate(items)))
            case Build() | Reduce():
                return self._over(expr)
            case Alloc() if isinstance(expr.type, List):
                return []
            case Alloc(shape):
                return np.zeros([self.evaluate(extent) for extent in shape], expr.scalar.name)
            case View():
                return self._view(expr)
            case Part(array, _, name):
                return getattr(self.evaluate(array), name)
            case Reshape(array, shape):
                return self.evaluate(array).reshape([self.evaluate(extent) for extent in shape])
            case Call(formula, args, kind):
                operands = list(map(self.evaluate, args))
                self._spend(sum(operand.size for operand in operands if isinstance(operand, np.ndarray)) / 500)
                if kind == "library":
                    return self._library(expr, operands)
                return result_of(formula, operands, self.namespace)
        raise AssertionError(f"cannot evaluate {expr}")
