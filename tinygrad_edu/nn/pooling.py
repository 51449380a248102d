"""Pooling: one value for each position of a sliding window. The batch axis may be left out."""

import functools
import math
from typing import ClassVar, cast

import numpy as np

from .. import ops
from ..core import Array, Shape, Variable, value_of
from ..ops import convolution
from ..ops.convolution import Window
from ..ops.signatures import composite, unary
from ..tensors import Tensor
from .checking import Sizes, as_floats, name_of, per_axis, unusual, whole
from .module import Module
from .windows import as_images, check_fit, laid_out_like, window_of


@unary
@composite
def max_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The largest value in each window along a signal. Equal ones share the gradient evenly."""
    window = _window("max_pool1d", 1, kernel_size, stride, padding, dilation)
    return _max_pooled("max_pool1d", 1, as_floats(input), window, ceil_mode, return_indices)


@unary
@composite
def max_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The largest value in each window of an image. Equal ones share the gradient evenly.

    With `return_indices` the result is a pair: the values, and their positions in the flattened
    image. Then the first of equal values is chosen, and gets all of the gradient.
    """
    window = _window("max_pool2d", 2, kernel_size, stride, padding, dilation)
    return _max_pooled("max_pool2d", 2, as_floats(input), window, ceil_mode, return_indices)


def _max_pooled(
    function: str, axes: int, x: Array, window: Window, ceil_mode: bool, with_indices: bool
) -> Array:
    images = as_images(function, x, axes)
    window = _rounded_up(window, images.shape) if ceil_mode else window
    check_fit(function, x, window, axes)
    if with_indices:
        return cast(
            Array, tuple(laid_out_like(x, it, axes) for it in _first_maxima(images, window))
        )
    shares_ties = getattr(x, "shares_ties", True)
    pool = convolution.max_pool2d if shares_ties else convolution.first_max_pool2d
    return laid_out_like(x, pool(images, window=window), axes)


def _first_maxima(images: Array, window: Window) -> tuple[Array, Array]:
    batch, channels, height, width = images.shape
    padded, positions = window.pad(value_of(images), -np.inf), window.positions(images.shape)
    seen = window.over(padded).reshape(
        (math.prod(window.size), batch, channels, math.prod(positions))
    )
    # The same window over the pixels' numbers tells which pixel each of its cells is on.
    numbers = np.arange(height * width).reshape(1, 1, height, width)
    widths = (0, 0), (0, 0), *zip(window.before, window.after, strict=True)
    pixels = window.over(np.pad(numbers, widths, "edge")).reshape(seen.shape[0], -1)
    indices = ops.take(pixels, seen.argmax(0) * pixels.shape[1] + np.arange(pixels.shape[1]))
    values = ops.take_along_axis(images.reshape((batch, channels, height * width)), indices)
    shape = (batch, channels, *positions)
    if isinstance(images, Variable):
        indices = cast(Array, images.result_class.constant(indices))
    return values.reshape(shape), indices.reshape(shape)


@unary
@composite
def avg_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of an image. By default, the padding's zeros count as values."""
    name, x = "avg_pool2d", as_floats(input)
    images, window = as_images(name, x, 2), _window(name, 2, kernel_size, stride, padding, 1)
    window = _rounded_up(window, images.shape) if ceil_mode else window
    check_fit(name, x, window, 2)
    sums = ops.sum(convolution.unfold(images, window=window), (0, 1))
    if divisor_override is not None:
        return laid_out_like(x, sums / whole(name, "divisor_override", divisor_override), 2)
    counts = _counts(window, images.shape, count_include_pad)
    return laid_out_like(x, sums / counts.astype(value_of(x).dtype), 2)


@functools.lru_cache(maxsize=64)
def _counts(window: Window, shape: Shape, with_padding: bool) -> Array:
    """How many values each position of the window covers."""

    def along(axis: int) -> Array:
        margin = window.before[axis] if with_padding else 0
        starts = (
            np.arange(window.positions(shape)[axis]) * window.stride[axis] - window.before[axis]
        )
        stops = np.minimum(starts + window.size[axis], shape[2 + axis] + margin)
        covered: Array = stops - np.maximum(starts, -margin)
        return covered[:1] if covered.min() == covered.max() else covered

    return np.outer(along(0), along(1))


def _window(
    owner: object, axes: int, size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes
) -> Window:
    size = per_axis(owner, "kernel_size", size, axes)
    stride = size if stride is None else per_axis(owner, "stride", stride, axes)
    padding = per_axis(owner, "padding", padding, axes, 0)
    if 2 * padding[0] > size[0] or 2 * padding[-1] > size[-1]:
        raise ValueError(
            f"{name_of(owner)} expected padding of at most half of kernel_size={size}, "
            f"but found {padding}"
        )
    return window_of(size, stride, padding, padding, per_axis(owner, "dilation", dilation, axes))


def _rounded_up(window: Window, shape: Shape) -> Window:
    """Make room for a last window that hangs over the edge, if it starts inside the image."""

    def after(axis: int) -> int:
        length, padding = shape[2 + axis], window.before[axis]
        room = length + 2 * padding - window.span(axis)
        extra = -room % window.stride[axis]
        return padding + extra if room + extra < padding + length else padding

    return window._replace(after=(after(0), after(1)))


class _MaxPool(Module):
    axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        window = _window(self, self.axes, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride = window.size[-self.axes :], window.stride[-self.axes :]
        self.padding, self.dilation = window.before[-self.axes :], window.dilation[-self.axes :]
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        pool = max_pool1d if self.axes == 1 else max_pool2d
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return pool(x, *window, self.ceil_mode, self.return_indices)

    def extra_repr(self) -> str:
        others = unusual(self, padding=(0,) * self.axes, dilation=(1,) * self.axes, ceil_mode=False)
        return f"kernel_size={self.kernel_size}, stride={self.stride}{others}"


class MaxPool1d(_MaxPool):
    """The largest value in each window along a signal. Equal ones share the gradient evenly."""

    axes = 1


class MaxPool2d(_MaxPool):
    """The largest value in each window of an image. Equal ones share the gradient evenly."""

    axes = 2


class AvgPool2d(Module):
    """The mean of each window of an image."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        window = _window(self, 2, kernel_size, stride, padding, 1)
        self.kernel_size, self.stride, self.padding = window.size, window.stride, window.before
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override

    def forward(self, x: Tensor) -> Tensor:
        return avg_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad,
            self.divisor_override,
        )  # fmt: skip

    def extra_repr(self) -> str:
        others = unusual(
            self, padding=(0, 0), ceil_mode=False, count_include_pad=True, divisor_override=None
        )
        return f"kernel_size={self.kernel_size}, stride={self.stride}{others}"
