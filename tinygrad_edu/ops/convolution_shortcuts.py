"""Quicker routes, on plain arrays, to the results that convolution.py defines.

Copy what each position of the window sees into a row, and a convolution is one matrix product.
Results lie in memory with the channels last, which is how that product delivers them and how the
next layer wants them.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core import Array, Shape
from .shortcuts import rows
from .windows import Window

_CHUNK = 2**18  # elements in the rows of a few images: a whole batch of them would leave the cache
_FEW_CHANNELS = 5  # NumPy copies run by run, and a run of fewer channels is not worth starting


def with_shortcut(shortcut: Callable[..., Array]) -> Callable[[Any], Callable[..., Array]]:
    """Run `shortcut` in place of a forward. A compiler reads the forward's `definition`."""

    def decorate(definition: Callable[..., Array]) -> Callable[..., Array]:
        @functools.wraps(definition)
        def forward(*arrays: Array, **options: Any) -> Array:
            for array in arrays:  # as for NumPy's own functions, other arrays have their say
                if not isinstance(array, np.ndarray):
                    return array.__array_function__(forward, (), arrays, options)
            return shortcut(*arrays, **options)

        vars(forward)["definition"] = definition
        return forward

    return decorate


@functools.lru_cache(maxsize=256)
def _places(window: Window, shape: Shape) -> dict[tuple[int, int], tuple[Any, ...]]:
    """For each cell of the window, the slice of the padded images that it passes over."""
    counts = window.positions(shape)

    def passed(axis: int, cell: int) -> slice:
        start, stride = cell * window.dilation[axis], window.stride[axis]
        return slice(start, start + counts[axis] * stride, stride)

    cells = itertools.product(range(window.size[0]), range(window.size[1]))
    return {(i, j): (..., passed(0, i), passed(1, j)) for i, j in cells}


def _empty(shape: Shape, dtype: Any, channels_last: bool) -> Array:
    if not channels_last:
        return np.empty(shape, dtype)
    *leading, channels, height, width = shape
    return np.empty((*leading, height, width, channels), dtype).swapaxes(-1, -2).swapaxes(-2, -3)


def _has_channels_last(images: Array) -> bool:
    return bool(images.shape[-3] > 1 and images.strides[-3] < images.strides[-1])


def _padded(x: Array, window: Window, fill: float, channels_last: bool) -> Array:
    shape = window.padded(x.shape)
    if shape == x.shape and channels_last == _has_channels_last(x):
        return x
    padded = _empty(shape, x.dtype, channels_last)
    padded.fill(fill)
    window.inside(padded)[...] = x
    return padded


def unfold(x: Array, window: Window) -> Array:
    return window.over(_padded(x, window, 0, _has_channels_last(x))).copy()


def fold(patches: Array, window: Window, shape: Shape) -> Array:
    """Add each patch to the place that `unfold` would take it from."""
    padded = _empty(window.padded(shape), patches.dtype, _has_channels_last(patches))
    padded.fill(0)
    overlapping = window.span(0) > window.stride[0] or window.span(1) > window.stride[1]
    for cell, place in _places(window, shape).items():
        if overlapping:
            np.add(part := padded[place], patches[cell], out=part)
        else:
            padded[place] = patches[cell]
    return window.inside(padded)


def max_pool(x: Array, window: Window) -> Array:
    padded = _padded(x, window, -np.inf, _has_channels_last(x))
    first, *others = _places(window, x.shape).values()
    output = padded[first].copy(order="K")
    for place in others:
        np.maximum(output, padded[place], out=output)
    return output


def find_winners(x: Array, largest: Array, window: Window) -> Array:
    """`unfold(x) == largest`, without the copy."""
    padded = _padded(x, window, np.nan, _has_channels_last(x))
    winners = _empty(window.size + largest.shape, bool, _has_channels_last(x))
    for cell, place in _places(window, x.shape).items():
        np.equal(padded[place], largest, out=winners[cell])
    return winners


def count_winners(winners: Array, dtype: Any) -> Array:
    narrow = np.min_scalar_type(winners.shape[0] * winners.shape[1])  # bytes add up far quicker
    return np.add.reduce(winners.view(np.uint8), (0, 1), narrow).astype(dtype)


def _chunks(shape: Shape, window: Window) -> Iterator[slice]:
    per_image = shape[1] * math.prod(window.size + window.positions(shape))
    step = max(1, _CHUNK // max(1, per_image))
    return (slice(start, start + step) for start in range(0, shape[0], step))


def _patch_rows(x: Array, window: Window) -> Iterator[tuple[slice, Array]]:
    """For a few images at a time, a matrix with a row (height, width, channel) per position."""
    positions = window.positions(x.shape)
    channels_last = x.shape[1] * window.size[1] >= positions[1]  # whichever gives longer runs
    view = window.over(_padded(x, window, 0, channels_last))
    length = x.shape[1] * math.prod(window.size)
    for chunk in _chunks(x.shape, window):
        if channels_last:
            yield chunk, view[:, :, chunk].transpose(2, 4, 5, 0, 1, 3).reshape(-1, length)
        else:  # the same matrix, filled column by column
            yield chunk, view[:, :, chunk].transpose(0, 1, 3, 2, 4, 5).reshape(length, -1).T


def _pixel_rows(images: Array) -> Array:
    return rows(images.transpose(0, 2, 3, 1))


def conv(x: Array, weight: Array, bias: Array | None = None, *, window: Window) -> Array:
    (height, width), filters = window.positions(x.shape), len(weight)
    dtype = np.result_type(x, weight, weight if bias is None else bias)
    kernel = weight.transpose(2, 3, 1, 0).reshape(-1, filters)
    biases = None if bias is None else np.tile(bias, width)  # one long run instead of many short
    output = np.empty((len(x), height, width, filters), dtype)
    for chunk, patches in _patch_rows(x, window):
        np.matmul(patches, kernel, out=output[chunk].reshape(-1, filters))
        if biases is not None:
            np.add(lines := output[chunk].reshape(-1, biases.size), biases, out=lines)
    return output.transpose(0, 3, 1, 2)


def conv_to_weight(x: Array, result: Array, window: Window) -> Array:
    channels, filters = x.shape[1], result.shape[1]
    kernel = np.zeros((math.prod(window.size) * channels, filters), np.result_type(x, result))
    for chunk, patches in _patch_rows(x, window):
        kernel += patches.T @ _pixel_rows(result[chunk])
    return kernel.reshape(*window.size, channels, filters).transpose(3, 2, 0, 1).copy()


def conv_to_input(result: Array, weight: Array, window: Window, shape: Shape) -> Array:
    channels, positions = shape[1], result.shape[2:]
    channels_last = channels >= _FEW_CHANNELS
    kernel = weight.transpose(2, 3, 0, 1).copy() if channels_last else weight.transpose(2, 3, 1, 0)
    images = _empty(shape, np.result_type(result, weight), channels_last)
    for chunk in _chunks(shape, window):
        pixels = _pixel_rows(result[chunk])
        if channels_last:
            patches = (pixels @ kernel).reshape(*window.size, -1, *positions, channels)
            patches = patches.transpose(0, 1, 2, 5, 3, 4)
        else:
            patches = (rows(kernel) @ pixels.T).reshape(*window.size, channels, -1, *positions)
            patches = patches.swapaxes(2, 3)
        images[chunk] = fold(patches, window, images[chunk].shape)
    return images
