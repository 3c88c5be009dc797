"""3x3 convolutions by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Each 6x6 patch of the input is transformed, multiplied point by point with transformed weights while summing over the
channels, and transformed back into 4x4 outputs. The matrices are those of Lavin and Gray, "Fast Algorithms for
Convolutional Neural Networks". All arithmetic is float32; only the rounding differs from a direct sum.
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import te, tirx

from speedwell.tune.autotune.convolution import CONVOLUTION, Geometry, cropped, pack, padded_input, tileable

TILE, PATCH = 4, 6
INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])

# The rule recognises these blocks by name.
PATCHES, INPUT_ROWS, INPUT_TILES, OUTPUT_ROWS, OUTPUT_TILES = (
    f"winograd_{stage}" for stage in ("patches", "input_rows", "input_tiles", "output_rows", "output_tiles")
)


def pays(geometry: Geometry, lanes: int) -> bool:
    """The transforms need enough channels to spread over, and the weights, four times as large, enough tiles."""
    return (
        (geometry.kernel, geometry.strides, geometry.dilation, geometry.groups) == ((3, 3), (1, 1), (1, 1), 1)
        and geometry.fan_in % lanes == 0
        and min(geometry.fan_in, geometry.fan_out) >= 32
        and min(geometry.output(0), geometry.output(1)) >= 6 * TILE
    )


def pack_transformed(weights: NDArray[Any], lanes: int) -> NDArray[Any]:
    return pack((WEIGHTS @ weights.astype(np.float64) @ WEIGHTS.T).astype(np.float32), lanes)


def apply(matrix: NDArray[Any], row: Any, value: Callable[[int], Any]) -> Any:
    """One row of `matrix` times a vector. The rule unrolls `row`, so no selection is left at run time."""
    sums = [
        reduce(
            add, (value(column) * tirx.const(float(factor), "float32") for column, factor in enumerate(line) if factor)
        )
        for line in matrix
    ]
    result = sums.pop()
    for index, total in enumerate(sums):
        result = tirx.Select(row == index, total, result)
    return result


def convolve(data: Any, weights: Any, geometry: Geometry) -> Any:
    """The tensor expression for `data` convolved with weights from `pack_transformed`."""
    panels, _, _, depth, lanes = (int(extent) for extent in weights.shape)
    batch, channels = data.shape[0], panels * lanes
    down, across = -(-geometry.output(0) // TILE), tileable(-(-geometry.output(1) // TILE))
    read = padded_input(data, geometry, down * TILE + 2, across * TILE + 2, depth)

    shape = (batch, down, across, PATCH, PATCH, depth)
    patches = te.compute(shape, lambda n, y, x, i, j, c: read(n, y * TILE + i, x * TILE + j, c), PATCHES)
    rows = te.compute(shape, lambda n, y, x, i, j, c: apply(INPUT, i, lambda r: patches[n, y, x, r, j, c]), INPUT_ROWS)
    tiles = te.compute(
        (batch, down, PATCH, PATCH, across, depth),
        lambda n, y, i, j, x, c: apply(INPUT, j, lambda r: rows[n, y, x, i, r, c]),
        INPUT_TILES,
    )
    k = te.reduce_axis((0, depth), "k")
    products = te.compute(
        (batch, down, PATCH, PATCH, across, channels),
        lambda n, y, i, j, x, c: te.sum(tiles[n, y, i, j, x, k] * weights[c // lanes, i, j, k, c % lanes], axis=k),
        CONVOLUTION,
    )
    halfway = te.compute(
        (batch, down, across, TILE, PATCH, channels),
        lambda n, y, x, i, j, c: apply(OUTPUT, i, lambda r: products[n, y, r, j, x, c]),
        OUTPUT_ROWS,
    )
    result = te.compute(
        (batch, down * TILE, across * TILE, channels),
        lambda n, y, x, c: apply(OUTPUT, x % TILE, lambda r: halfway[n, y // TILE, x // TILE, y % TILE, r, c]),
        OUTPUT_TILES,
    )
    return cropped(result, geometry)
