"""Names for the values that the user's code does not name: `i_before`, `sqrt_history`, `FEED_plus_KILL`."""

import re
from collections.abc import Mapping

from speedwell.compiler.analysis.effects import is_memory
from speedwell.compiler.ir.formulas import Applied, Library, Support
from speedwell.compiler.ir.linear import linear
from speedwell.compiler.ir.nodes import Alloc, Call, Const, Dim, Expr, Length, Load, Map, Reshape, Var, View
from speedwell.compiler.ir.primitives import TRANSCENDENTAL
from speedwell.compiler.ir.types import BOOL, INT, Array
from speedwell.compiler.ir.walk import children, variables

_RESULTS = {"plus_runs": "sum", "plus_pieces": "sum", "plus_gathered": "sum", "cross_to_python": "from_python"}
_LONGEST = 22
_JOINED_BY = {"add": "plus", "subtract": "minus", "multiply": "times", "divide": "over"}
_NUMBERS = {0.5: "half", 1: "one", 2: "two", 3: "three", 4: "four"}
_NOUNS = {
    "add": "sum", "subtract": "difference", "multiply": "product", "divide": "ratio", "floor_divide": "quotient",
    "square": "squared", "pow": "power", "select": "choice", "pick": "choice", "truncate": "rounded", "cast": "value",
    "minimum": "low", "maximum": "high",
}  # fmt: skip
_BEFORE_THE_OPERAND = {"sqrt": "sqrt", "absolute": "abs", "negative": "minus"} | TRANSCENDENTAL
_KINDS = re.compile(
    r"^(math|vector|numpy)\.|^(checked|wrapping|unordered|running|nan|numpy|python|float|complex|integer)_"
)


def described(var: Var, values: list[Expr], names: Mapping[Var, Var]) -> str:
    """`values` are assigned to the variable, or stored in it."""
    telling = [value for value in values if variables(value) and not isinstance(value, Alloc)]
    stored = [value for value in telling if not is_memory(value)]
    if is_memory(var):
        return _collection(var, stored, telling, names)
    return _description(telling[-1], names) if telling else "flag" if var.type == BOOL else "choice"


def _collection(var: Var, stored: list[Expr], values: list[Expr], names: Mapping[Var, Var]) -> str:
    if isinstance(var.type, Array) and var.scalar == BOOL:
        return "mask"
    if stored and all(isinstance(value, Var) and _subject(value, names).startswith("n_") for value in stored):
        return "sizes"
    match stored[-1:] or values[-1:]:
        case [View(array) | Reshape(array)]:
            return _fitted(_subject(array, names), "view")
        case [Call(Applied(Library("numpy", "array")), items)]:
            return "sizes" if all(_subject(item, names).startswith("n_") for item in items) else "items"
        case [Call(Applied(Support("true_positions")))]:
            return "positions"
        case [Call() as call] if not stored:
            return _description(call, names)
        case [value] if _description(value, names) == "draw":
            return "draws"
        case [value]:
            return _fitted(_subject(value, names), "values")
    return "values"


def _description(value: Expr, names: Mapping[Var, Var]) -> str:
    subject = _subject(value, names)
    match value:
        case Load(_, index) if isinstance(index[-1], Const):
            return f"{subject or 'element'}_{''.join(str(at.value) for at in index if isinstance(at, Const))}"
        case Load():
            return _fitted(subject, "value")
        case Length() | Dim():
            return f"n_{subject or 'items'}"
        case Map("wrap" | "remainder", (index, _)) if value.type == INT:
            offset, subject = linear(index).constant, _description(index, names) if isinstance(index, Load) else subject
            return _fitted(subject, "before" if offset < 0 else "after" if offset else "index")
        case Call(_, args, kind):
            callee = value.callee.name if value.callee else "call"
            is_draw = kind == "effect" and callee.startswith(("random", "legacy", "numpy", "polar"))
            return "draw" if is_draw else _fitted(subject, _RESULTS.get(callee, callee.rpartition("_")[2]))
        case Map() if value.type == BOOL:
            return _fitted(subject, "test")
        case Map(op, args):
            op, words = _KINDS.sub("", op), [_word(arg, names) for arg in args]
            if op in _BEFORE_THE_OPERAND:
                return _fitted(_BEFORE_THE_OPERAND[op], words[-1] or "term")
            if op in _JOINED_BY and all(words) and len(spelled := f"_{_JOINED_BY[op]}_".join(words)) <= _LONGEST:
                return spelled
            return _fitted(subject, _NOUNS.get(op, op))
    return _fitted(subject, "value")


def _word(expr: Expr, names: Mapping[Var, Var]) -> str:
    """For what one word can say."""
    match expr:
        case Const(value=number):
            return _NUMBERS.get(number, "")
        case Map("cast" | "negative", (inner,)):
            return _word(inner, names)
    return _subject(expr, names) if isinstance(expr, Var | Load) else ""


def _subject(expr: Expr, names: Mapping[Var, Var]) -> str:
    """The first thing in it that has a name, and if possible is no constant. An index does not count."""
    if isinstance(expr, Var):
        return names[expr].name if expr in names else ""
    parts = children(expr)[:1] if isinstance(expr, Load) else children(expr)
    found = filter(None, (_subject(part, names) for part in parts))
    return min(found, key=str.isupper, default="")


def _fitted(first: str, last: str) -> str:
    return f"{first}_{last}" if first and len(first) + len(last) < _LONGEST else last if last != "sum" else "total"
