"""Where the values of a native program are: buffers, and strided views of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core import Array, Shape


@dataclass(eq=False)
class Buffer:
    """An array that is passed in under `name`, or else a stretch of the scratch memory."""

    size: int
    dtype: np.dtype[Any]
    name: str | None = None
    data: Array = None  # of a constant
    start: int = 0  # within the scratch memory of its dtype
    writers: list[int] = field(default_factory=list)  # the stages that write it
    readers: list[tuple[int, View]] = field(default_factory=list)  # and those that load it


class View(NamedTuple):
    """Element `index` is at `offset + sum(index * strides)` of the buffer, counted in elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    def seen_through(self, view_of: Callable[[Array], Array]) -> View:
        """Let NumPy work out a view's strides, on bytes that nobody reads."""
        memory = np.empty(self.buffer.size + 1, np.uint8)
        view = view_of(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        offset = view.ctypes.data - memory.ctypes.data if view.size else 0
        return View(self.buffer, offset, view.shape, view.strides)

    def spread_over(self, shape: Shape) -> View:
        """Broadcast to `shape`, and drop the axes of size 1, which need no loop."""
        strides = [
            0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)
        ]
        strides = [0] * (len(shape) - len(strides)) + strides
        kept = [axis for axis, n in enumerate(shape) if n != 1]
        return View(
            self.buffer, self.offset, (*(shape[a] for a in kept),), (*(strides[a] for a in kept),)
        )

    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in C order."""
        whole = dense(self.buffer, self.shape).spread_over(self.shape)
        return self.buffer.size == math.prod(self.shape) and whole == self.spread_over(self.shape)

    def array_in(self, memory: Array) -> Array:
        """The view as a NumPy array, given the array that holds its buffer."""
        width = self.dtype.itemsize
        start, strides = (
            (self.buffer.start + self.offset) * width,
            [s * width for s in self.strides],
        )
        array = np.ndarray(self.shape, self.dtype, memory, start, strides)
        array.flags.writeable = False
        return array if self.shape else array[()]


def dense(buffer: Buffer, shape: Shape, order: Shape | None = None) -> View:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return View(buffer, 0, shape, tuple(strides))


def new_view(shape: Shape, dtype: Any, order: Shape | None = None, name: str | None = None) -> View:
    return dense(Buffer(math.prod(shape), dtype, name), shape, order)


class Block(bytearray):
    """Memory behind an array that native code made, and that it may therefore write to again."""


def aligned(shape: Shape, dtype: Any) -> Array:
    """Zeros that start on a cache line, where wide loads and stores are quickest."""
    block = Block(math.prod(shape) * np.dtype(dtype).itemsize + 64)
    return np.ndarray(shape, dtype, block, -np.frombuffer(block, np.uint8).ctypes.data % 64)


def aligned_copy(array: Array) -> Array:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
