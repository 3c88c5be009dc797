"""The lists that a batched loop fills."""

from typing import Any

import torch


class BlockList:
    """A list that also takes many items at once, as the rows of one tensor, and takes them apart only if it must.

    `depth` is how many levels of lists are inside it.
    """

    def __init__(self, dtype: torch.dtype, device: torch.device, of_numbers: bool, depth: int = 0) -> None:
        self.dtype, self.device, self.of_numbers, self.depth = dtype, device, of_numbers, depth
        self.blocks: list[Any] = []
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, position: int) -> Any:
        return self.items()[position]

    def __setitem__(self, position: int, item: Any) -> None:
        self.items()[position] = item

    def append(self, item: Any) -> None:
        if not self.blocks or type(self.blocks[-1]) is not list:
            self.blocks.append([])
        self.blocks[-1].append(item)
        self.length += 1

    def extend(self, rows: torch.Tensor | None, lengths: dict[int, torch.Tensor] | None = None) -> None:
        """`lengths` has each row's own extent along the axes that are padded, which count from the end."""
        if rows is None:
            return
        ragged = {axis: each.tolist() for axis, each in (lengths or {}).items() if (each != rows.shape[axis]).any()}
        if not ragged:
            self.blocks.append(rows)
            self.length += len(rows)
        for at, row in enumerate(rows if ragged else ()):
            for axis, extents in ragged.items():
                row = row.narrow(axis, 0, extents[at])
            self.append(self._item(row))

    def _item(self, row: torch.Tensor) -> Any:
        if not self.depth:
            return row.clone()
        inner = BlockList(self.dtype, self.device, self.of_numbers, self.depth - 1)
        inner.extend(row)
        return inner

    def items(self) -> list[Any]:
        if len(self.blocks) != 1 or type(self.blocks[0]) is not list:
            self.blocks = [[item for block in self.blocks for item in self._items(block)]]
        items: list[Any] = self.blocks[0]
        return items

    def _items(self, block: Any) -> Any:
        if type(block) is list:
            return block
        return block.tolist() if self.of_numbers and not self.depth else map(self._item, block)

    def tolist(self, as_arrays: bool = False) -> list[Any]:
        if self.depth:
            return [row.tolist(as_arrays) for row in self.items()]
        return [item.numpy() for item in self.items()] if as_arrays else self.items()

    def _stacked(self, items: list[Any]) -> torch.Tensor:
        if self.depth:
            return torch.stack([row.stack() for row in items])
        if self.of_numbers:
            return torch.tensor(items, dtype=self.dtype, device=self.device)
        made = [x if isinstance(x, torch.Tensor) else torch.tensor(x, dtype=self.dtype).to(self.device) for x in items]
        return torch.stack(made)

    def stack(self) -> torch.Tensor:
        if self.of_numbers and not self.depth and not self.length:
            return self._stacked([])
        return torch.cat([self._stacked(block) if type(block) is list else block for block in self.blocks])

    def cat(self, axis: int) -> torch.Tensor:
        """`axis` counts from the end."""
        parts: list[torch.Tensor] = []
        for block in self.blocks:
            parts += block if type(block) is list else [block.movedim(0, axis - 1).flatten(axis - 1, axis)]
        return torch.cat(parts, axis)
