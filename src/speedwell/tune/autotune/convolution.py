"""Convolutions, written so that they can be tiled into registers at any size.

Data is channels-last. Weights are packed once, at compile time, into panels one vector wide, so that the innermost
loop reads them in order. A width or channel count that no tile divides is rounded up, and the surplus is cropped.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import te, tirx

# The rules recognise these blocks by name.
CONVOLUTION = "convolution"
PADDING = "padding"


@dataclass(frozen=True)
class Geometry:
    """One convolution. Pairs are (height, width); `pads` is (top, left, bottom, right)."""

    image: tuple[int, int]
    fan_in: int
    fan_out: int
    kernel: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    groups: int = 1
    channels_first: bool = False  # of the input; the output is always channels-last

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.fan_in == self.fan_out

    def output(self, axis: int) -> int:
        padded = self.image[axis] + self.pads[axis] + self.pads[axis + 2]
        return (padded - self.reach(axis, 1)) // self.strides[axis] + 1

    def reach(self, axis: int, outputs: int) -> int:
        """How many input positions a run of `outputs` positions spans."""
        return (outputs - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1


def panel_width(geometry: Geometry, lanes: int) -> int:
    """The output channels that one vector holds."""
    if geometry.depthwise:
        # These wait on memory, so half a vector costs less than copying the input to pad its channels.
        return lanes // 2 if geometry.fan_out % lanes == lanes // 2 else min(lanes, geometry.fan_out)
    if geometry.groups > 1:
        # All lanes of a vector must read the same input channel, so a panel stays within a group.
        return max(size for size in range(1, lanes + 1) if geometry.fan_out // geometry.groups % size == 0)
    return min(lanes, geometry.fan_out)


def pack(weights: NDArray[Any], width: int) -> NDArray[Any]:
    """(out, in, y, x) to (panel, y, x, in, lane), with zeros in the last panel's spare lanes."""
    padded = np.pad(weights, [(0, -len(weights) % width), (0, 0), (0, 0), (0, 0)])
    return np.ascontiguousarray(padded.reshape(-1, width, *weights.shape[1:]).transpose(0, 3, 4, 2, 1))


def tileable(width: int) -> int:
    """The least width from `width` up that splits into runs long enough to keep the multipliers busy."""
    while width > 14 and all(width % run for run in range(4, 15)):
        width += 1
    return width


def padded_input(data: Any, geometry: Geometry, height: int, width: int, channels: int) -> Any:
    """A function of (n, y, x, c) that reads `data` with zeros around it, up to the given extents."""

    def read(n: Any, y: Any, x: Any, c: Any) -> Any:
        return data[n, c, y, x] if geometry.channels_first else data[n, y, x, c]

    margins = [(geometry.pads[0], geometry.image[0], height), (geometry.pads[1], geometry.image[1], width)]
    margins.append((0, geometry.fan_in, channels))
    if all(before == 0 and extent <= size for before, size, extent in margins):
        return read

    def bordered(n: Any, y: Any, x: Any, c: Any) -> Any:
        inside = []
        for index, (before, size, extent) in zip((y, x, c), margins, strict=True):
            inside += [index >= before] if before else []
            inside += [index < before + size] if extent > before + size else []
        value = read(n, y - geometry.pads[0], x - geometry.pads[1], c)
        return tirx.if_then_else(tirx.all(*inside), value, tirx.const(0, data.dtype))

    if geometry.channels_first:
        planes = te.compute((data.shape[0], channels, height, width), lambda n, c, y, x: bordered(n, y, x, c), PADDING)
        return lambda n, y, x, c: planes[n, c, y, x]
    return te.compute((data.shape[0], height, width, channels), bordered, PADDING)


def convolve(data: Any, weights: Any, geometry: Geometry) -> Any:
    """The tensor expression for `data` convolved with weights from `pack`."""
    panels, _, _, depth, lanes = (int(extent) for extent in weights.shape)
    height, width, channels = geometry.output(0), tileable(geometry.output(1)), panels * lanes
    read = padded_input(
        data,
        geometry,
        geometry.reach(0, height),
        geometry.reach(1, width),
        channels if geometry.depthwise else geometry.fan_in,
    )
    ky, kx = te.reduce_axis((0, geometry.kernel[0]), "ky"), te.reduce_axis((0, geometry.kernel[1]), "kx")
    k = te.reduce_axis((0, depth), "k")

    def element(n: Any, y: Any, x: Any, c: Any) -> Any:
        if geometry.depthwise:
            source = c
        elif geometry.groups > 1:
            source = c // (geometry.fan_out // geometry.groups) * depth + k
        else:
            source = k
        row = y * geometry.strides[0] + ky * geometry.dilation[0]
        column = x * geometry.strides[1] + kx * geometry.dilation[1]
        return te.sum(read(n, row, column, source) * weights[c // lanes, ky, kx, k, c % lanes], axis=[ky, kx, k])

    facts = {"lanes": lanes, "depthwise": int(geometry.depthwise), "channels_first": int(geometry.channels_first)}
    return cropped(te.compute((data.shape[0], height, width, channels), element, CONVOLUTION, attrs=facts), geometry)


def cropped(result: Any, geometry: Geometry) -> Any:
    shape = (int(result.shape[0]), geometry.output(0), geometry.output(1), geometry.fan_out)
    if shape == tuple(int(extent) for extent in result.shape):
        return result
    return te.compute(shape, lambda n, y, x, c: result[n, y, x, c], "crop")


def dense(data: Any, weights: Any, geometry: Geometry) -> Any:
    """A product with a constant matrix, of a matrix or a stack of them, as a 1x1 convolution along its rows."""
    rank = len(data.shape)
    image = te.compute((1, *geometry.image, geometry.fan_in), lambda *at: data(*at[-rank:]), "as_image")
    result = convolve(image, weights, geometry)
    shape = (*data.shape[:-1], geometry.fan_out)
    return te.compute(shape, lambda *at: result(*(0,) * (4 - rank), *at), "as_matrix")
