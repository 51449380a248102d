"""Where the values of a native program are: buffers, and strided views of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core import Array
from ...core import Shape as Shape

CACHE_LINE = 64


@dataclass(eq=False, slots=True)
class Buffer:
    """An array that is passed in under `name`, or else a stretch of the scratch memory."""

    size: int
    dtype: np.dtype[Any]
    name: str | None = None
    data: Any = None  # of a constant
    start: int = 0  # in bytes, within the scratch memory
    inside: tuple[Buffer, int] | None = None  # another buffer, and how many bytes into it
    is_movable: bool = True  # until it has a name or data, or is inside or around another
    writers: list[int] = field(default_factory=list)  # the stages that write it
    readers: list[tuple[int, View]] = field(default_factory=list)  # and those that load it

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Element `i` is at `offset + sum(i * strides)` of the buffer, counted in elements.

    Indexing by arrays adds `positions[i] * stride` to that, for each pair in `lookups`.
    """

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    lookups: tuple[tuple[View, int], ...] = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def order(self) -> Shape:
        """Its axes, from the outermost in memory to the innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def roughly(self) -> View:
        """Without lookups: as if each index array counted up by one along all of its axes."""
        strides = self.strides
        for positions, step in self.lookups:
            strides = (
                *(a + step * bool(b) for a, b in zip(strides, positions.strides, strict=True)),
            )
        return View(self.buffer, self.offset, self.shape, strides) if self.lookups else self

    def seen_through(self, view_of: Callable[[Array], Array]) -> View:
        """Let NumPy work out a view's strides, on bytes that nobody reads."""
        memory = np.empty(self.buffer.size + 1, np.uint8)
        view = view_of(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        offset = view.ctypes.data - memory.ctypes.data if view.size else 0
        return View(self.buffer, offset, view.shape, view.strides)

    def along(self, shape: Shape, axes: Sequence[int]) -> View:
        """Broadcast to `shape`, and keep only `axes`, in that order."""
        added = len(shape) - len(self.shape)
        strides = [
            0 if axis < added or self.shape[axis - added] == 1 else self.strides[axis - added]
            for axis in axes
        ]
        lookups = [(positions.along(shape, axes), stride) for positions, stride in self.lookups]
        return View(
            self.buffer, self.offset, (*[shape[a] for a in axes],), (*strides,), (*lookups,)
        )

    def reshaped(self, shape: Shape) -> View:
        """As NumPy's `reshape` with `copy=False`: a ValueError where no strides can do it."""
        if shape == self.shape:
            return self
        axes = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        strides, left, stride = [], 1, 0  # `left` elements, `stride` apart, are not yet given out
        for n in reversed(shape):
            while left % n:
                length, step = axes.pop()
                if left > 1 and step != left * stride:
                    raise ValueError("these axes do not follow each other in memory")
                left, stride = left * length, stride if left > 1 else step
            strides.append(stride if n > 1 else 0)
            left, stride = left // n, stride * n
        lookups = [(positions.reshaped(shape), stride) for positions, stride in self.lookups]
        return View(self.buffer, self.offset, shape, (*reversed(strides),), (*lookups,))

    def indexed(self, indices: Sequence[View]) -> View:
        """`array[*indices]`, for indices that are known to be in range."""
        count, outer = len(indices), np.broadcast_shapes(*(index.shape for index in indices))
        shape, ones = outer + self.shape[count:], (1,) * (len(self.shape) - count)
        lookups = [
            (index.reshaped(index.shape + ones), stride)
            for index, stride in zip(indices, self.strides, strict=False)
        ]
        strides = (0,) * len(outer) + self.strides[count:]
        return View(self.buffer, self.offset, shape, strides, (*lookups,))

    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in C order."""
        whole, axes = dense(self.buffer, self.shape), range(len(self.shape))
        is_same = whole.along(self.shape, axes) == self.along(self.shape, axes)
        return is_same and self.buffer.size == math.prod(self.shape)

    def array_in(self, memory: Array, start: int) -> Array:
        """The view as a NumPy array, if its buffer begins `start` bytes into `memory`."""
        width = self.dtype.itemsize
        strides = [stride * width for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, memory, start + self.offset * width, strides)


def dense(buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> View:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return View(buffer, 0, shape, tuple(strides))


def new_view(shape: Shape, dtype: np.dtype[Any], order: Sequence[int] | None = None) -> View:
    return dense(Buffer(math.prod(shape), dtype), shape, order)


def allocate(uses: Sequence[Sequence[Buffer]]) -> int:
    """Give each buffer its `start`, from those that each task uses. Returns the bytes needed.

    A buffer takes the place of the latest one of its size that is finished with, which is the one
    most likely to be in the cache.
    """
    roots = [[b.inside[0] if b.inside else b for b in buffers] for buffers in uses]
    last_use = {buffer: number for number, buffers in enumerate(roots) for buffer in buffers}
    free: dict[int, list[int]] = {}
    placed: dict[Buffer, int] = {}
    end = 0
    for number, buffers in enumerate(roots):
        scratch = dict.fromkeys(buffer for buffer in buffers if buffer.name is None)
        for buffer in scratch:
            if buffer not in placed:
                # An odd number of lines: addresses 4096 bytes apart compete for the cache.
                size = placed[buffer] = (-(-buffer.nbytes // CACHE_LINE) | 1) * CACHE_LINE
                if free.get(size) and buffer.data is None:
                    buffer.start = free[size].pop()
                else:
                    buffer.start, end = end, end + size
        for buffer in scratch:
            if last_use[buffer] == number and buffer.data is None:
                free.setdefault(placed[buffer], []).append(buffer.start)
    for buffer in {buffer for buffers in uses for buffer in buffers}:
        if buffer.inside:
            buffer.start = buffer.inside[0].start + buffer.inside[1]
    return end


class Block(bytearray):
    """Memory behind an array that native code made, and that it may therefore write to again."""


def aligned(shape: Shape, dtype: Any) -> Array:
    """Zeros that start on a cache line, where wide loads and stores are quickest."""
    block = Block(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE)
    return np.ndarray(shape, dtype, block, -np.frombuffer(block, np.uint8).ctypes.data % CACHE_LINE)


def aligned_copy(array: Array) -> Array:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
