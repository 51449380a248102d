"""Quicker routes to NumPy's own results, for the calls that every training step makes.

Each takes its shortcut on plain arrays only, and is ordinary NumPy code on anything else.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray  # quicker to look up than np.ndarray

from ..arrays import Array, Axis

sum_along: Any = np.add.reduce  # what `np.sum` calls, after some Python of its own
_SHORT = 8192  # up to this size, starting a NumPy call costs about as much as its arithmetic
_SHORT_ROW = 48  # NumPy reduces row by row, and under this length the rows' overhead dominates
_ones: Any = functools.lru_cache(maxsize=64)(np.ones)
_identity: Any = functools.lru_cache(maxsize=16)(np.identity)


def product(a: Array, b: Array) -> Array:
    """`a @ b`. `dot` starts sooner, and is far quicker where a dimension is 1."""
    if type(a) is ndarray is type(b) and b.ndim in (2, 1):
        if a.ndim in (2, 1):
            return a.dot(b) if len(b) != 1 else _outer(a, b)
        if a.ndim > 2:  # one large product beats a stack of small ones
            return rows(a).dot(b).reshape(a.shape[:-1] + b.shape[1:])
    return a @ b


def _outer(column: Array, row: Array) -> Array:
    """A product over an axis of length 1, such as a weight's gradient from a single sample."""
    if row.size == 1 or column.size == 1:  # `dot` would take NaN times a single 0 for 0
        return column * row if column.shape[1:] == (1,) and row.ndim == 2 else column @ row
    if row.nbytes < 4096 or len(column) < 32 or column.shape[1:] != (1,):
        return column.dot(row)
    with np.errstate():  # on leaving, it restores the buffer size too
        np.setbufsize(16)  # long rows are quicker as they are than copied through a buffer
        return column * row


def plus_row(fresh: Array, row: Array) -> Array:
    """`fresh + row`, written into `fresh`, which nobody else may hold."""
    plain = type(fresh) is ndarray is type(row) and fresh.dtype is row.dtype
    if not plain or fresh.shape[1:] != row.shape:
        return fresh + row
    # On a short array, setting up the broadcast takes longer than repeating the row.
    fresh += row[None].repeat(len(fresh), 0) if fresh.size <= _SHORT else row
    return fresh


def rows(x: Array) -> Array:
    """`x` as a matrix, with all of its leading axes merged."""
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def total(x: Array, axis: Axis, keepdims: bool = False) -> Array:
    """`x.sum(axis)`. A product with ones is several times quicker."""
    if type(x) is ndarray and x.dtype.kind == "f":
        if axis == 0 and x.ndim == 2:
            sums = (_ones if len(x) < 2**16 else np.ones)(len(x), x.dtype).dot(x)
            return sums[None] if keepdims else sums
        if axis in (-1, x.ndim - 1) and x.ndim > 1 and x.shape[-1] <= 1024:
            sums = product(x, _ones(x.shape[-1], x.dtype))
            return sums[..., None] if keepdims else sums
        if axis is None and x.size <= _SHORT and not keepdims:
            return x.ravel().dot(_ones(x.size, x.dtype))
    return sum_along(x, axis, None, None, keepdims)


def sum_of_terms(a: Array, b: Array) -> Array:
    """`(a * b).sum()` for plain arrays. A long sum goes row by row, to keep its digits."""
    if a.size <= _SHORT:
        return np.vdot(a, b)
    return sum_along(np.einsum("...i,...i", a, b), None)


def is_short(x: Array) -> bool:
    """Whether `x` is a plain array so small that the number of calls on it decides the time."""
    return type(x) is ndarray and 0 < x.size <= _SHORT


def is_within(x: Array, low: float, high: float) -> bool:
    """A quick yes, if `x` is short and in range. `argmin` starts far sooner than `min`."""
    return is_short(x) and low <= x.item(x.argmin()) and x.item(x.argmax()) <= high


@functools.lru_cache(maxsize=16)
def _row_starts(count: int, length: int) -> Array:
    return np.arange(count) * length


def one_hot_rows(labels: Array, classes: int, dtype: Any) -> Array:
    """`np.identity(classes)[labels]`, for plain labels that are in range."""
    if classes <= 128:
        return _identity(classes, dtype).take(labels, 0)
    hot = np.zeros((len(labels), classes), dtype)
    hot.put(labels + _row_starts(*hot.shape), 1)
    return hot


def largest(x: Array, axis: Axis) -> Array:
    """`x.max(axis, keepdims=True)`, and -inf where there is nothing to compare."""
    if x.dtype.kind != "f":
        x = 1.0 * x  # callers subtract the result, and small integers would wrap around
    if type(x) is ndarray and x.ndim == 2 and axis in (1, -1) and 0 < x.shape[1] < _SHORT_ROW:
        if len(x) <= 256:  # `argmax` starts sooner than any reduction, and also stops at a NaN
            return x.take(x.argmax(1) + _row_starts(*x.shape))[:, None]
        return np.maximum.reduce(x.T.copy())[:, None]
    if not x.size:
        return np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    return np.maximum.reduce(x, axis, keepdims=True)
