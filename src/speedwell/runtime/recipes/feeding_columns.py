"""Works out all items of a pure dataset in one run through its `__getitem__`, with a column of values as the index.

Only steps that give every bit of the original's are known here: indexing, conversions, reshaping, and the four
operations of arithmetic. At any other, `Fallback` is raised, and the dataset is asked for its items one by one.
"""

import ast
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..guards.failures import Fallback, require
from ..guards.stamps import definition_of
from .feeding_frames import QuickTable, RowLabels, is_position, rows_of_frame, selection_key
from .purity import family_of

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_ON_CELLS = {**_ARITHMETIC, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}
_CONVERTING = frozenset({"astype", "bool", "clone", "copy", "double", "float", "long", "numpy", "to", "type"})
_RESHAPING = frozenset({"flatten", "ravel", "reshape", "squeeze", "unsqueeze", "view"})
_NO_COLUMN_FORM = "a step has no form for all rows"


class Column:
    """A value for each row: a list of them, or an array or a tensor with the rows in front.

    With `labels`, each row of the array stands for a pandas Series.
    """

    def __init__(self, values: Any, labels: RowLabels | None = None) -> None:
        self.values: Any = list(values) if type(values) is np.ndarray and values.ndim == 1 else values
        self.labels, self.is_stacked = labels, type(self.values) is not list


def _varies(value: Any) -> bool:
    if type(value) is slice:
        return _varies([value.start, value.stop, value.step])
    if type(value) is dict:
        return _varies(list(value.values()))
    return (
        Column in map(type, value) or any(map(_varies, value))
        if type(value) in (list, tuple)
        else type(value) is Column
    )


def _is_stacked(value: Any) -> bool:
    return type(value) is Column and value.is_stacked


def _cell_by_cell(function: Callable[..., Any], *operands: Any) -> Column:
    """For a function that changes nothing."""
    columns = [each for each in operands if type(each) is Column]
    require(columns and not any(map(_is_stacked, columns)), _NO_COLUMN_FORM)
    return Column(list(map(function, *(x.values if type(x) is Column else itertools.repeat(x) for x in operands))))


def _positions(index: Any) -> np.ndarray:
    require(type(index) is Column and not index.is_stacked, _NO_COLUMN_FORM)
    require(set(map(type, index.values)) <= {int, np.int64}, _NO_COLUMN_FORM)
    return np.array(index.values, np.int64)


def _within_rows(values: Any, key: tuple[Any, ...]) -> Column:
    is_basic = all(type(part) in (int, slice, type(None), type(...)) for part in key)
    require(is_basic and not _varies(key), _NO_COLUMN_FORM)
    return Column(values[(slice(None), *key)])


def _selected(rows: Column, key: object, choose: Callable[[Any], Any]) -> Column:
    assert rows.labels
    where, labels = rows.labels.select(key, choose)
    return Column(rows.values[:, where], labels)


def _subscripted(owner: Any, key: Any) -> Column:
    first, *rest = parts = key if type(key) is tuple else (key,)
    if _is_stacked(owner):
        require(not _varies(key), _NO_COLUMN_FORM)
        if owner.labels:
            return _selected(owner, selection_key(key), operator.itemgetter(key))
        return _within_rows(owner.values, parts)
    if type(owner) not in (np.ndarray, torch.Tensor):
        require(type(key) is Column or not _varies(key), _NO_COLUMN_FORM)
        require(type(owner) in (Column, dict, list, tuple) or family_of(owner) == "table", _NO_COLUMN_FORM)
        found = _cell_by_cell(operator.getitem, owner, key)
        require(Column not in map(type, found.values), _NO_COLUMN_FORM)
        return found
    if type(first) is not slice:
        return _within_rows(owner[_positions(first)], tuple(rest))
    starts, stops = _positions(first.start), _positions(first.stop)
    [width] = np.unique(stops - starts)
    require(first.step is None and starts.min() >= 0 and width > 0, _NO_COLUMN_FORM)
    require(len(starts) * width * owner[0].nbytes < 2**28, _NO_COLUMN_FORM)
    return _within_rows(owner[starts[:, None] + np.arange(width)], (slice(None), *rest))


def _located(owner: Any, way: str, key: Any) -> Column:
    """`owner.iloc[key]` or `owner.loc[key]`."""
    if _is_stacked(owner) and owner.labels and not _varies(key):
        return _selected(owner, (way, selection_key(key)), lambda row: getattr(row, way)[key])
    first, *rest = key if type(key) is tuple else (key,)
    require(family_of(owner) == "table" and len(rest) < 2 and not _varies(rest), _NO_COLUMN_FORM)
    if way == "iloc" and owner.ndim == 2 and not any(map(is_position, rest)):
        cells, labels = rows_of_frame(owner)
        require(cells is not None, _NO_COLUMN_FORM)
        rows = Column(cells[_positions(first)], labels)  # type: ignore[index]
        return _located(rows, way, rest[0]) if rest else rows
    indexer = getattr(QuickTable(owner), way)
    found = _cell_by_cell(lambda index: indexer[(index, *rest) if rest else index], first)
    require(all(family_of(cell) == "atom" for cell in found.values), _NO_COLUMN_FORM)
    return found


def _is_float(values: Any) -> bool:
    return bool(values.dtype.kind == "f" if type(values) is np.ndarray else values.is_floating_point())


def _converted(before: Any, after: Any) -> Any:
    """A float that does not fit a short integer becomes one number in a vector register, and another outside."""
    is_plain = type(after) is torch.Tensor or after.dtype.kind in "biuf"
    is_defined = _is_float(after) or after.itemsize == 8 or not _is_float(before)
    require(is_plain and is_defined and after.shape == before.shape, _NO_COLUMN_FORM)
    return after


def _computed(kind: type[ast.operator], left: Any, right: Any) -> Column:
    stacked = [each for each in (left, right) if _is_stacked(each)]
    if not stacked:
        require(not any(_varies(each) for each in (left, right) if type(each) is not Column), _NO_COLUMN_FORM)
        return _cell_by_cell(_ON_CELLS[kind], left, right)
    like = stacked[0].values
    for each in (left, right):
        if type(each) is Column:
            fits = not each.labels and type(each.values) is type(like) and each.values.ndim == like.ndim
        else:
            fits = family_of(each) == "atom" or (type(each) is type(like) and each.ndim < like.ndim > 1)
        require(fits and (like.ndim > 1 or type(each) in (Column, int, float)), _NO_COLUMN_FORM)
    found = _ARITHMETIC[kind](*(each.values if type(each) is Column else each for each in (left, right)))
    require(_is_float(found) and found.itemsize >= 4, _NO_COLUMN_FORM)
    return Column(found)


def _method_result(owner: Column, name: str, arguments: list[Any], options: dict[str, Any]) -> Column:
    values = owner.values
    require(owner.is_stacked and not _varies([arguments, options]), _NO_COLUMN_FORM)
    if owner.labels and name == "drop" and not options:
        return _selected(owner, (name, selection_key(arguments)), lambda row: row.drop(*arguments))
    if owner.labels:
        require(name in ("astype", "to_numpy") and options.keys() <= {"dtype"}, _NO_COLUMN_FORM)
        [dtype] = [*arguments, *options.values()] or [None]
        require(np.dtype(dtype).kind == "f", _NO_COLUMN_FORM)
        return Column(np.array(values, dtype), owner.labels if name == "astype" else None)
    if name in _CONVERTING:
        return Column(_converted(values, getattr(values, name)(*arguments, **options)))
    if name == "permute":
        axes = (axis % (values.ndim - 1) + 1 for axis in np.ravel(arguments).tolist())
        return Column(values.permute(0, *axes))
    require(name in _RESHAPING and not options and np.ravel(arguments).dtype.kind in "if", _NO_COLUMN_FORM)
    shape = getattr(values[0], name)(*arguments).shape
    require(shape or type(values) is torch.Tensor, _NO_COLUMN_FORM)
    return Column(values.reshape(len(values), *shape))


def _call_result(function: Any, arguments: list[Any], options: dict[str, Any]) -> Column:
    [given] = arguments
    require(options.keys() <= {"dtype"} and not _varies(options), _NO_COLUMN_FORM)
    if function in (bool, float, int, len, np.float32, np.float64, np.int64) and not _is_stacked(given):
        return _cell_by_cell(function, given)
    typed = (torch.FloatTensor, torch.LongTensor)
    makers = (torch.tensor, torch.as_tensor, torch.from_numpy, np.array, np.asarray, *typed)
    require(function in makers, _NO_COLUMN_FORM)
    if _is_stacked(given):
        require(not given.labels, _NO_COLUMN_FORM)
        found = _converted(given.values, function(given.values, **options))
        require(found.ndim > 1 or function in makers[:2], _NO_COLUMN_FORM)
        return Column(found)
    cells = (_cell_by_cell(lambda *parts: list(parts), *given) if type(given) is list else given).values
    # The dtype follows from the types of all cells together, so each row has to have the same ones.
    [kinds] = {tuple(map(type, cell)) if type(cell) is list else type(cell) for cell in cells}
    numbers: Any = kinds if type(kinds) is tuple else (kinds,)
    require(all(issubclass(kind, int | float | np.number | np.bool_) for kind in numbers), _NO_COLUMN_FORM)
    require(function in makers[:2] or (function in typed and type(kinds) is tuple), _NO_COLUMN_FORM)
    return Column(function(cells, **options))


class _ColumnRun:
    def __init__(self, function: Any, dataset: Any, rows: list[int]) -> None:
        code = function.__code__
        require(code.co_argcount == 2 and not code.co_kwonlyargcount and not code.co_freevars, _NO_COLUMN_FORM)
        self.globals, self.names = (
            function.__globals__,
            dict(zip(code.co_varnames, (dataset, Column(rows)), strict=False)),
        )

    def returned(self, block: list[ast.stmt]) -> Any:
        for at, stmt in enumerate(block):
            match stmt:
                case ast.Return(ast.expr() as value):
                    return self.value(value)
                case ast.Assign([ast.Name(name)], value):
                    self.names[name] = self.value(value)
                case ast.Assign([ast.Tuple(targets)], value) if type(parts := self.value(value)) is tuple:
                    self.names.update(zip((target.id for target in targets), parts, strict=True))  # type: ignore[attr-defined]
                case ast.If(test, then, otherwise):
                    return self.returned([*(then if self.shared(test) else otherwise), *block[at + 1 :]])
                case ast.Expr(ast.Constant()):
                    pass
                case _:
                    break
        raise Fallback(_NO_COLUMN_FORM)

    def shared(self, node: ast.expr) -> Any:
        """A value that is the same for all rows."""
        require(not _varies(value := self.value(node)), _NO_COLUMN_FORM)
        return value

    def value(self, node: ast.expr | None) -> Any:
        if node is None:
            return None
        read = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} & self.names.keys()
        if not any(_varies(self.names[name]) for name in read):
            return eval(compile(ast.Expression(node), "<item>", "eval"), self.globals | self.names)
        match node:
            case ast.Name(name):
                return self.names[name]
            case ast.Tuple(parts) | ast.List(parts):
                return (tuple if isinstance(node, ast.Tuple) else list)(map(self.value, parts))
            case ast.Dict(keys, values) if all(keys):
                return dict(zip(map(self.shared, filter(None, keys)), map(self.value, values), strict=True))
            case ast.Slice(lower, upper, step):
                return slice(self.value(lower), self.value(upper), self.value(step))
            case ast.Subscript(ast.Attribute(owner, "iloc" | "loc" as way), key):
                return _located(self.value(owner), way, self.value(key))
            case ast.Subscript(owner, key):
                return _subscripted(self.value(owner), self.value(key))
            case ast.BinOp(left, op, right) if type(op) in _ON_CELLS:
                return _computed(type(op), self.value(left), self.value(right))
            case ast.Attribute(owner, name) if _is_stacked(rows := self.value(owner)) and rows.labels:
                require(name == "values" or not hasattr(type(rows.labels.positions), name), _NO_COLUMN_FORM)
                return Column(rows.values) if name == "values" else _subscripted(rows, name)
            case ast.Call(callee, arguments, keywords):
                given = list(map(self.value, arguments))
                options: Any = {keyword.arg: self.value(keyword.value) for keyword in keywords}
                if isinstance(callee, ast.Attribute) and type(owner := self.value(callee.value)) is Column:
                    return _method_result(owner, callee.attr, given, options)
                if (function := self.shared(callee)) is torch.is_tensor and type(given[0]) is Column:
                    [answer] = set(map(torch.is_tensor, given[0].values))
                    return answer
                return _call_result(function, given, options)
        raise Fallback(_NO_COLUMN_FORM)


def _collated_columns(item: Any, count: int, holder: type = list) -> Any:
    """`holder` is what `default_collate` puts text in at this place."""
    if type(item) in (tuple, list):
        return [_collated_columns(part, count, tuple) for part in item]
    if type(item) is dict:
        return {key: _collated_columns(part, count) for key, part in item.items()}
    if _is_stacked(item):
        require(not item.labels, _NO_COLUMN_FORM)
        values = item.values
        return values.contiguous() if type(values) is torch.Tensor else torch.from_numpy(values.copy())
    cells = item.values if type(item) is Column else [item] * count
    require(len(set(map(type, cells))) == 1 and family_of(cells[0]) == "atom", _NO_COLUMN_FORM)
    if isinstance(cells[0], np.generic):
        return torch.from_numpy(np.array(cells))
    return default_collate(holder(cells))


def collated_at_once(dataset: Any, rows: list[int]) -> Any:
    """`default_collate([dataset[row] for row in rows])`. It raises where it cannot tell."""
    function = type(dataset).__getitem__
    definition = definition_of(function.__code__)
    if not isinstance(definition, ast.FunctionDef):
        raise Fallback(_NO_COLUMN_FORM)
    return _collated_columns(_ColumnRun(function, dataset, rows).returned(definition.body), len(rows))
