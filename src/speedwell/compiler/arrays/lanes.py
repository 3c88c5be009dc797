"""Expressions of the loop counters, as NumPy on all trips at once.

A value has an axis for each loop that it depends on, in the loops' order, and is broadcast along the others.
A condition keeps the trips that pass it, which then make up one axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from speedwell.compiler.arrays.lowering import cannot_spell
from speedwell.compiler.arrays.nests import CannotBatch, Domain, Prover, Range, Recurrence, counters, mentions
from speedwell.compiler.arrays.script import Line, Script
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import Linear, linear, minus, single
from speedwell.compiler.ir.nodes import Const, Dim, Expr, Length, Load, Map, Reduce, Var
from speedwell.compiler.ir.primitives import COMPARISONS, TRANSCENDENTAL
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Scalar
from speedwell.compiler.ir.walk import variables

TOO_LARGE = "an integer needs more than 62 bits"
_SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "and": "&",
    "or": "|", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
}  # fmt: skip
_UFUNCS = {f"math.{name}": ufunc for ufunc, name in TRANSCENDENTAL.items()} | {
    "math.pow": "float_power", "integer_power": "power", "checked_power": "power", "wrap": "remainder",
    "float_floor_divide": "floor_divide", "float_remainder": "remainder", "nan_minimum": "minimum",
    "nan_maximum": "maximum", "absolute": "abs",
    **{f"{kind}_{op}": op for kind in ("checked", "wrapping") for op in ("add", "subtract", "multiply")},
}  # fmt: skip
_NOUNS = {
    "add": "total", "subtract": "difference", "multiply": "product", "divide": "ratio", "floor_divide": "quotient",
    "remainder": "index", "select": "chosen", "cast": "converted", "abs": "magnitude", "sqrt": "root",
    "float_power": "power", "rint": "rounded", "sum": "total",
}  # fmt: skip
_CONSTANTS = {"inf": "np.inf", "-inf": "-np.inf", "nan": "np.nan", repr(np.pi): "np.pi", repr(2.0**63): "2.0**63"}
_CAN_RAISE = ("divide", "floor_divide", "remainder", "left_shift", "right_shift")
"""Between two of Python's own numbers."""


@dataclass(frozen=True)
class Value:
    text: str
    axes: "tuple[Lanes, ...]" = ()
    is_view: bool = False
    """It may share memory with another array."""

    def along(self, axes: "Sequence[Lanes]") -> str:
        """Ready to broadcast with values that have these axes."""
        key = [":" if axis in self.axes else "None" for axis in axes[axes.index(self.axes[0]) :]] if self.axes else []
        while key[-1:] == [":"]:
            key.pop()
        return f"{self.text}[{', '.join(key)}]" if key else self.text


@dataclass
class Context:
    prover: Prover
    name_of: Callable[[Var], str]
    describe: Callable[[Expr], tuple[str, str]]
    """The user's name for a value and a comment with its line, or empty strings."""
    script: Script = field(default_factory=Script)
    grids: list[Domain] = field(default_factory=list)
    """Every set of trips that was spelt out."""
    backed: list[set[Var]] = field(default_factory=list)
    """The sets of counters that sweep some array, and so have no more trips than it has elements."""
    changing: set[Var] = field(default_factory=set)
    """The arrays that are written before all values have been used, so that a view of them will not do."""


def dtype(of: Scalar) -> str:
    return "bool" if of == BOOL else "float" if of == FLOAT else f"np.{of.name}"


class Lanes:
    """A set of trips. This class is the one trip of code outside any loop."""

    def __init__(self, context: Context, lines: list[Line], parent: "Lanes | None" = None, *step: Range | Expr) -> None:
        self.context, self.prover, self.lines, self.parent = context, context.prover, lines, parent
        self.domain: Domain = (*parent.domain, *step) if parent else ()
        self.axes: tuple[Lanes, ...] = parent.axes if parent else ()
        self.known: dict[Expr, Value] = {}
        self._inner: dict[Range | Expr, Lanes] = {}

    def within(self, domain: Domain) -> "Lanes":
        if not domain:
            return self
        if (step := domain[0]) not in self._inner:
            self._inner[step] = Sweep(self, step) if isinstance(step, Range) else Selection(self, step)
        return self._inner[step].within(domain[1:])

    @property
    def length(self) -> str:
        """Of the axis that these lanes add."""
        raise NotImplementedError

    @property
    def count(self) -> str:
        return f"({' * '.join(axis.length for axis in self.axes) or 1})"

    def let(self, text: str, stem: str, axes: "Sequence[Lanes]" = (), is_cheap: bool = False) -> Value:
        token = self.context.script.token(stem)
        self.lines.append(Line(text, (token,), is_pure=True, is_cheap=is_cheap))
        return Value(token, tuple(axes))

    def require(self, condition: str, reason: str) -> None:
        self.lines.append(Line(f"require({condition}, {reason!r})"))

    def full(self, value: Value, axes: "Sequence[Lanes] | None" = None) -> str:
        """With an element for each trip. It may be a read-only view."""
        axes = self.axes if axes is None else axes
        if value.axes == tuple(axes):
            return value.text
        shape = axes[0].length if len(axes) == 1 else f"({', '.join(axis.length for axis in axes)})"
        return f"np.broadcast_to({value.along(axes)}, {shape})" if value.axes else f"np.full({shape}, {value.text})"

    def flat(self, value: Value) -> str:
        return self.full(value) + ".ravel()" * (len(self.axes) > 1)

    def recall(self, expr: Expr) -> Value | None:
        return self.known.get(expr) or (self.parent.recall(expr) if self.parent else None)

    def value(self, expr: Expr, unsure: bool = False) -> Value:
        """If `unsure`, the original may not compute it in all these trips, so that an index may be out of range."""
        if not (found := self.recall(expr)):
            found = self.known[expr] = self._computed(expr, unsure)
            if self.lines and (line := self.lines[-1]).is_pure and line.targets == (found.text,):
                name, comment = self.context.describe(expr)
                line.comment = line.comment or comment
                if name and not line.is_named:
                    self.context.script.stems[found.text], line.is_named = name, True
        return found

    def _computed(self, expr: Expr, unsure: bool) -> Value:
        if isinstance(expr.type, Scalar) and expr.type.is_complex:
            raise CannotBatch("it computes with complex numbers")
        match expr:
            case Const(value):
                text = _CONSTANTS.get(repr(value), repr(value))
                return Value(f"({text})" if expr.type in (BOOL, INT, FLOAT) else f"{dtype(expr.scalar)}({text})")
            case Var():
                return Value(self.context.name_of(expr))
            case Dim(array, axis) if axis:
                return Value(f"{self.context.name_of(array)}.shape[{axis}]")
            case Dim(array) | Length(array):
                return Value(f"len({self.context.name_of(array)})")
            case Load() if isinstance(expr.type, Scalar):
                return self._load(expr, unsure)
            case Reduce():
                return self._reduction(expr, unsure)
            case Map("recurrence"):
                return self._recurrence(expr, unsure)
            case Map("class", (Const(name),)):
                return Value(name)
            case Map():
                return self._operation(expr, unsure)
        raise cannot_spell(expr)

    def combined(self, values: Sequence[Value]) -> "tuple[list[str], list[Lanes]]":
        axes = [axis for axis in self.axes if any(axis in value.axes for value in values)]
        return [value.along(axes) for value in values], axes

    def _operation(self, expr: Map, unsure: bool) -> Value:
        op, args = _UFUNCS.get(expr.op, expr.op), _plainer(expr)
        is_lazy = op in ("select", "pick", "and", "or")
        values = [self.value(arg, unsure or (is_lazy and at > 0)) for at, arg in enumerate(args)]
        texts, axes = self.combined(values)
        x, y, last = texts[0], texts[-1], args[-1]
        if expr.op.startswith("checked") or op == "exact_float":
            size = f"np.{op}({x}, {y}, dtype=float)" if hasattr(np, op) else f"np.float64({x})"
            limit = y if op == "checked_truncate" else "2**53" if op == "exact_float" else "2**62"
            self.require(f"(np.abs({size}) < {limit}).all()", TOO_LARGE)
        may_raise = (
            not axes and op in _CAN_RAISE and not self.prover.holds(make.below(make.const(0, last.scalar), last))
        )
        if op in ("cast", "exact_float", "checked_truncate"):
            text = f"{x}.astype({dtype(expr.scalar)})" if axes else f"np.{expr.scalar.name}({x})"
        elif op == "select":
            text = ("np.where({}, {}, {})" if axes else _scalar_choice(*args)).format(*texts)
        elif op == "pick":
            text = f"np.choose({x}, [{', '.join(texts[1:])}], mode='clip')[()]"
        elif op in ("not", "negative", "invert"):
            text = f"-{x}" if op == "negative" else f"~{x}" if axes or op == "invert" else f"not {x}"
        elif op == "subtract" and args[0] == make.ZERO and (axes or expr.op == op):
            text = f"-{y}"
        elif op == "square" or (op == "float_power" and last == make.const(2, FLOAT)):
            text = f"{x} ** 2" if axes else f"np.square({x})"
        elif op in ("and", "or") and not axes:
            text = f"{x} {op} {y}"
        elif op in _SYMBOLS and not may_raise and (axes or not expr.op.startswith("wrapping")):
            text = f"{x} {_SYMBOLS[op]} {y}"
        elif op in ("minimum", "maximum") and not axes and expr.type == INT:
            text = f"{op[:3]}({x}, {y})"
        elif isinstance(getattr(np, op, None), np.ufunc):
            text = f"np.{op}({', '.join(texts)})"
        else:
            raise CannotBatch(f"NumPy has no `{op}`")
        is_cheap = not axes and expr.type == INT and len(variables(expr)) < 3 and op in ("add", "subtract")
        return self.let(text, "mask" if expr.type == BOOL else _NOUNS.get(op, op), axes, is_cheap)

    def _slice(self, element: Load, position: int) -> "tuple[Sweep, str] | None":
        """The loop that walks along this axis in even steps, and where."""
        form = self.prover.ranges.form(element.index[position])
        moving = [atom for atom in form.terms if mentions([atom], self.varying)]
        sweep = next((each for each in self.axes if isinstance(each, Sweep) and moving == [each.range.var]), None)
        if sweep is None or (step := form.terms[moving[0]]) < 0:
            return None

        def at(counter: Expr) -> Linear:
            return form + (self.prover.ranges.form(counter) - single(moving[0])) * step

        start, stop = at(sweep.range.start).expr(), (at(sweep.range.stop) + (1 - step)).expr()
        size = self.prover.size(element.array, position)
        short = linear(stop) - linear(size)
        if not short.terms and short.constant <= 0:
            end = str(short.constant or "")
        else:
            end = self.value(self.at_least_zero(stop)).text
        return sweep, f"{'' if start == make.ZERO else self.value(start).text}:{end}{f':{step}' if step > 1 else ''}"

    @property
    def varying(self) -> set[Var]:
        """The variables that are arrays here."""
        return self.parent.varying if self.parent else set()

    def at_least_zero(self, expr: Expr) -> Expr:
        return expr if self.prover.holds(make.at_most(0, expr)) else make.apply("maximum", expr, 0)

    def subscript(self, element: Load, unsure: bool = False) -> "tuple[str, list[Lanes], bool]":
        """`array[...]`, its axes as they come, and whether it is a view."""
        array, index = self.context.name_of(element.array), element.index
        doubts = [unsure and not self.prover.in_range(element, at, self.domain) for at in range(len(index))]
        slices = {at: found for at in range(len(index)) if not doubts[at] and (found := self._slice(element, at))}

        def others() -> list[Value]:
            found = {at: self.value(each, unsure) for at, each in enumerate(index) if at not in slices}
            for at in (at for at in found if doubts[at]):
                last = self.value(minus(self.prover.size(element.array, at), 1)).text
                found[at] = self.let(f"np.clip({found[at].text}, 0, {last})", "clipped", found[at].axes)
            return list(found.values())

        texts, axes = self.combined(others())
        swept = [sweep for sweep, _ in slices.values()]
        if len({*axes, *swept}) < len(axes) + len(swept) or (axes and min(slices, default=len(texts)) < len(texts)):
            slices, swept = {}, []
            texts, axes = self.combined(others())
        key = [slices[at][1] if at in slices else texts.pop(0) for at in range(len(index))]
        while key[-1:] == [":"]:
            key.pop()
        self.context.backed.append({sweep.range.var for sweep in swept})
        return f"{array}[{', '.join(key)}]" if key else array, [*axes, *swept], bool(swept) and not axes

    def _load(self, element: Load, unsure: bool) -> Value:
        text, found, is_view = self.subscript(element, unsure)
        axes = [axis for axis in self.axes if axis in found]
        if found != axes:
            text += ".T" if found == axes[::-1] else f".transpose{tuple(map(found.index, axes))}"
        if is_view and element.array in self.context.changing:
            text, is_view = f"{text}.copy()", False
        stem = "_".join([element.array.stem or "item", *(at.stem for at in element.index if isinstance(at, Var))])
        stem = stem if stem != element.array.stem else f"{stem}_item"
        return Value(self.let(text, stem, axes, is_cheap=is_view and len(text) < 24).text, tuple(axes), is_view)

    def _reduction(self, expr: Reduce, unsure: bool) -> Value:
        op, of = expr.op, expr.body.scalar
        inner = self.within(tuple(Range(axis.var, make.ZERO, axis.extent) for axis in expr.axes))
        body, own = inner.value(expr.body, unsure), inner.axes[len(self.axes) :]
        axes = [axis for axis in self.axes if axis in body.axes]
        text, options = inner.full(body, (*axes, *own)), []
        if axes:
            if len(own) > 1 and op.startswith("arg"):
                raise CannotBatch(f"it takes `{op}` over several axes")
            options.append(f"axis={-1 if len(own) == 1 else tuple(range(-len(own), 0))}")
        if op in ("sum", "prod") and not (of.is_float or of == INT):
            options.append(f"dtype={dtype(of)}")
        return self.let(f"{text}.{op}({', '.join(options)})", _NOUNS.get(op, op), axes)

    def _recurrence(self, result: Map, unsure: bool) -> Value:
        loop, wanted = Recurrence.behind(result)
        axes = self.combined([self.value(var) for var in variables(result) & self.varying])[1]
        inner = Steps(self, loop, axes)
        tokens = [inner.known[var].text for var in loop.variables]

        def spread(lanes: Lanes, exprs: Sequence[Expr]) -> list[str]:
            return [lanes.full(lanes.value(expr, unsure), axes) for expr in exprs]

        firsts, nexts = spread(self, loop.firsts), spread(inner, loop.nexts)
        inner.lines.append(Line(", ".join(nexts), tuple(tokens)))
        header = f"for {inner.counter} in {self.counting('range', loop.range)}"
        self.lines += [Line(text, (token,)) for token, text in zip(tokens, firsts, strict=True)]
        self.lines.append(Line(header, (inner.counter,), inner.lines))
        self.known |= {loop.result(var): inner.known[var] for var in loop.variables}
        return inner.known[loop.variables[wanted]]

    def counting(self, function: str, loop: Range) -> str:
        if mentions((loop.start, loop.stop), self.varying) or loop.var in counters(self.domain):
            raise CannotBatch("the length of a slice changes from trip to trip")
        bounds = [loop.stop] if loop.start == make.ZERO else [loop.start, loop.stop]
        return f"{function}({', '.join(self.value(bound, True).text for bound in bounds)})"


class Sweep(Lanes):
    """The trips of one more loop."""

    def __init__(self, parent: Lanes, loop: Range) -> None:
        super().__init__(parent.context, parent.lines, parent, loop)
        self.range, self.axes = loop, (*parent.axes, self)
        self.known[loop.var] = self.let(parent.counting("np.arange", loop), loop.var.stem or "position", [self])
        self.lines[-1].is_named = bool(loop.var.stem)
        self.context.grids.append(tuple(s for s in self.domain if isinstance(s, Range) and s.var in self.varying))

    @property
    def length(self) -> str:
        assert self.parent
        return self.parent.value(self.at_least_zero(self.range.extent), True).text

    @property
    def varying(self) -> set[Var]:
        return {self.range.var, *super().varying}


class Selection(Lanes):
    """The trips that pass a condition."""

    def __init__(self, parent: Lanes, condition: Expr) -> None:
        super().__init__(parent.context, parent.lines, parent, condition)
        self.outer, self.axes = parent, (self,)
        found = parent.value(condition)
        self.mask = found.text if found.axes == parent.axes else self.let(parent.full(found), "mask").text

    @cached_property
    def length(self) -> str:
        return self.let(f"np.count_nonzero({self.mask})", "count").text

    @cached_property
    def positions(self) -> dict[Lanes, str]:
        stems = ("position",) if len(self.outer.axes) == 1 else ("row", "column")
        pairs = zip(self.outer.axes, stems, strict=True)
        tokens = tuple(
            self.context.script.token(getattr(_counting_from_zero(axis), "stem", "") or stem) for axis, stem in pairs
        )
        self.lines.append(
            Line(f"np.{'nonzero' if len(tokens) > 1 else 'flatnonzero'}({self.mask})", tokens, is_pure=True)
        )
        return dict(zip(self.outer.axes, tokens, strict=True))

    def recall(self, expr: Expr) -> Value | None:
        if expr not in self.known and (found := self.outer.recall(expr)):
            self.known[expr] = self.kept(found, expr) if found.axes else found
        return self.known.get(expr)

    def kept(self, value: Value, expr: Expr) -> Value:
        first = value.axes[0]
        if len(self.outer.axes) < 3 and expr == _counting_from_zero(first):
            return Value(self.positions[first], self.axes)
        if value.axes == self.outer.axes:
            text = f"{value.text}[{self.mask}]"
        elif len(self.outer.axes) < 3:
            text = f"{value.text}[{self.positions[first]}]"
        else:
            text = f"np.broadcast_to({value.along(self.outer.axes)}, {self.mask}.shape)[{self.mask}]"
        kept = self.let(text, self.context.script.stems[value.text], self.axes)
        self.lines[-1].is_named = isinstance(expr, Var) and bool(expr.stem)
        return kept

    def as_view(self, element: Load) -> str | None:
        """The elements of the trips before the condition, if they are a view with the mask's shape."""
        sliced = all(
            self.outer._slice(element, at) or not mentions([index], self.varying)
            for at, index in enumerate(element.index)
        )
        if sliced and self.prover.is_safe(element, self.outer.domain):
            text, axes, is_view = self.outer.subscript(element)
            return text if is_view and tuple(axes) == self.outer.axes else None
        return None

    def subscript(self, element: Load, unsure: bool = False) -> tuple[str, list[Lanes], bool]:
        view = self.as_view(element)
        return (f"{view}[{self.mask}]", [self], False) if view else super().subscript(element, unsure)


class Steps(Lanes):
    """The body of a loop that Python runs, on all trips of the loops around it."""

    def __init__(self, parent: Lanes, loop: Recurrence, axes: Sequence[Lanes]) -> None:
        super().__init__(parent.context, [], parent, loop.range)
        self.outer, self.own = parent, {loop.range.var, *loop.variables}
        self.arrays = set(loop.variables if axes else ())
        self.counter = self.context.script.token(loop.range.var.stem or "step")
        self.known[loop.range.var] = Value(self.counter)
        self.known |= {
            var: Value(self.context.script.token(var.stem or "total"), tuple(axes), True) for var in loop.variables
        }

    @property
    def varying(self) -> set[Var]:
        return self.arrays | self.outer.varying

    def value(self, expr: Expr, unsure: bool = False) -> Value:
        return super().value(expr, unsure) if variables(expr) & self.own else self.outer.value(expr, True)


def _scalar_choice(condition: Expr, then: Expr, otherwise: Expr) -> str:
    """Python's `max` and `min` keep their first argument unless the second beats it."""
    if isinstance(condition, Map) and condition.op in ("less", "greater") and condition.args == (then, otherwise):
        return "min({2}, {1})" if condition.op == "less" else "max({2}, {1})"
    return "{1} if {0} else {2}"


def _counting_from_zero(axis: Lanes) -> Var | None:
    """The counter whose values are the positions along this axis."""
    return axis.range.var if isinstance(axis, Sweep) and axis.range.start == make.ZERO else None


def _plainer(expr: Map) -> list[Expr]:
    """The operands, less the conversions that NumPy makes by itself."""
    args = list(expr.args)
    if expr.op in _SYMBOLS and len(args) == 2:
        for at in (0, 1):
            match args[at], args[1 - at]:
                case Map("cast", (whole,)), other if whole.type == INT and other.type == expr.type == FLOAT:
                    args[at] = whole
                case Map("cast", (whole,)) as wide, Const() if wide.type == INT and expr.op in COMPARISONS:
                    args[at] = whole if whole.scalar.is_integer and whole.scalar.name != "uint64" else wide
    return args
