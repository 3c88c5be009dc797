"""PyTorch's own datasets, and a loader that gives their items one at a time and in order."""

import operator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import read
from speedwell.compiler.stage.evaluate import NEW_LIST, single_use
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.outside import adopt
from speedwell.compiler.stage.results import Results, count_up
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import PY_FLOAT, Indexed, NdArray, Outside, Static, Tuple, Value, as_number
from speedwell.compiler.tensors.ops.values import Tensor, tensor_rule


def _rows(tensors: Any, index: Any) -> Any:
    return tuple([tensor[index] for tensor in tensors])


def _part(s: Builder, dataset: Outside, name: str) -> Value:
    return adopt(s, f"{dataset.name}.{name}", name)


@tensor_rule(len, on=Outside)
def _size(s: Builder, dataset: Outside) -> Value | None:
    if dataset.cls is TensorDataset:
        return apply(s, len, apply(s, operator.getitem, _part(s, dataset, "tensors"), Static(0)))
    if dataset.is_a(DataLoader) and (inner := _dataset_of(s, dataset)):
        return apply(s, len, inner)
    return apply(s, len, _part(s, dataset, "indices")) if dataset.cls is Subset else None


@tensor_rule(operator.getitem, on=Outside)
def _item(s: Builder, dataset: Outside, key: Value) -> Value | None:
    if dataset.cls is TensorDataset:
        return inline_prelude(s, _rows, _part(s, dataset, "tensors"), key)
    if dataset.cls is Subset and as_number(key):
        position = apply(s, operator.getitem, _part(s, dataset, "indices"), key)
        return apply(s, operator.getitem, _part(s, dataset, "dataset"), position)
    return None


def _dataset_of(s: Builder, loader: Outside) -> Value | None:
    if not s.prologue.ask(f"gives_single_items({loader.name})", f"`{loader.name}` now loads in another way"):
        return None
    return adopt(s, f"{loader.name}.dataset", "dataset")


def _collated(s: Builder, item: Value) -> Value:
    """A batch of one, as `default_collate` makes it."""
    if type(item := item.ready(s)) is Tuple:
        return apply(s, NEW_LIST, Tuple(tuple(_collated(s, part) for part in item.items)))
    if isinstance(item, Tensor | NdArray):
        return apply(s, torch.stack, Tuple((apply(s, torch.as_tensor, item),)))
    if not (found := as_number(item)) or not found.kind:
        s.refuse(f"a loader collates {item.describe()}")
    return apply(s, torch.tensor, Tuple((item,)), Static(torch.float64 if found.kind == PY_FLOAT else None))


def _draw_seeds(s: Builder, loader: Outside, results: Results) -> None:
    passes = results.source(read(s, (loader.name, "passes")), "passes")
    results.commits.append(f"draw_loader_seeds({loader.name}, {passes})")


@tensor_rule(iter, on=Outside)
def _items(s: Builder, source: Outside) -> Value | None:
    if source.cls in (TensorDataset, Subset):
        return Indexed(index_of(s, apply(s, len, source)), lambda at: apply(s, operator.getitem, source, integer(at)))
    if not source.is_a(DataLoader) or not (dataset := _dataset_of(s, source)):
        return None
    if (source.name, "passes") not in s.externals:
        s.finishers.append(partial(_draw_seeds, s, source))
    count_up(s, (source.name, "passes"))

    def batch(at: Expr) -> Value:
        return _collated(s, apply(s, operator.getitem, dataset, integer(at)))

    return Indexed(index_of(s, apply(s, len, dataset)), batch, start=single_use(s))
