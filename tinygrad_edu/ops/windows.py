"""A window that slides over images of shape (batch, channels, height, width)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core import Array, Shape


class Window(NamedTuple):
    """How a window slides. Each field has one entry for the height and one for the width."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # padding
    after: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)

    def span(self, axis: int) -> int:
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def padded(self, shape: Shape) -> Shape:
        (top, left), (bottom, right) = self.before, self.after
        return shape[0], shape[1], top + shape[2] + bottom, left + shape[3] + right

    def positions(self, shape: Shape) -> Shape:
        """The height and width of the result, for images of this shape."""
        padded = self.padded(shape)
        return tuple((padded[2 + a] - self.span(a)) // self.stride[a] + 1 for a in (0, 1))

    def inside(self, padded: Array) -> Array:
        (top, left), (bottom, right) = self.before, self.after
        return padded[:, :, top : padded.shape[2] - bottom, left : padded.shape[3] - right]

    def pad(self, x: Array, fill: float = 0) -> Array:
        if not any(self.before + self.after):
            return x
        widths = (0, 0), (0, 0), *zip(self.before, self.after, strict=True)
        return np.pad(x, widths, constant_values=fill)

    def over(self, padded: Array) -> Array:
        """What the window sees, uncopied, with shape (*size, batch, channels, *positions)."""
        seen = sliding_window_view(padded, (self.span(0), self.span(1)), (2, 3))
        steps = (slice(None, None, step) for step in self.stride + self.dilation)
        return seen[:, :, *steps].transpose(4, 5, 0, 1, 2, 3)


def add_into_view(x: Array, view: Callable[[Array], Array], shape: Shape) -> Array:
    """Zeros of `shape`, with `x` added to `view(zeros)`, where elements may come several times."""
    if not isinstance(x, np.ndarray):  # as for NumPy's own functions, other arrays have their say
        return x.__array_function__(add_into_view, (), (x, view, shape), {})
    total = np.zeros(shape, x.dtype)
    np.add.at(total.reshape(-1), view(np.arange(total.size).reshape(shape)).ravel(), x.ravel())
    return total
