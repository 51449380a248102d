"""Quicker routes to NumPy's own results, for the calls that every training step makes.

Each takes its shortcut on plain arrays only, and is ordinary NumPy code on anything else.
"""

import functools
import math
from typing import Any

import numpy as np

from ..arrays import Array, Axis

sum_along: Any = np.add.reduce  # what `np.sum` calls, after some Python of its own
_SHORT_ROW = 48  # NumPy reduces row by row, and under this length the rows' overhead dominates


def product(a: Array, b: Array) -> Array:
    """`a @ b`. `dot` starts sooner, and is far quicker where a dimension is 1."""
    if type(a) is np.ndarray is type(b) and 0 < b.ndim < 3:
        if 0 < a.ndim < 3:
            return a.dot(b)
        if a.ndim > 2:  # one large product beats a stack of small ones
            return rows(a).dot(b).reshape(a.shape[:-1] + b.shape[1:])
    return a @ b


def rows(x: Array) -> Array:
    """`x` as a matrix, with all of its leading axes merged."""
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def total(x: Array, axis: Axis, keepdims: bool = False) -> Array:
    """`x.sum(axis)`. A product with ones is several times quicker on a matrix."""
    if type(x) is np.ndarray and x.ndim > 1 and x.dtype.kind == "f":
        if axis == 0 and x.ndim == 2:
            sums = _ones(len(x), x.dtype).dot(x)
            return sums[None] if keepdims else sums
        if (axis == -1 or axis == x.ndim - 1) and x.shape[-1] <= 1024:
            sums = product(x, _ones(x.shape[-1], x.dtype))
            return sums[..., None] if keepdims else sums
    return sum_along(x, axis, keepdims=keepdims)


def largest(x: Array, axis: Axis) -> Array:
    """`x.max(axis, keepdims=True)`, and -inf where there is nothing to compare."""
    if x.dtype.kind != "f":
        x = 1.0 * x  # callers subtract the result, and small integers would wrap around
    if type(x) is np.ndarray and x.ndim == 2 and axis in (1, -1) and 0 < x.shape[1] < _SHORT_ROW:
        return np.maximum.reduce(x.T.copy())[:, None]
    if not x.size:
        return np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    return np.maximum.reduce(x, axis, keepdims=True)


@functools.lru_cache(maxsize=32)
def _cached_ones(length: int, dtype: np.dtype[np.floating]) -> Array:
    return np.ones(length, dtype)


def _ones(length: int, dtype: np.dtype[np.floating]) -> Array:
    return _cached_ones(length, dtype) if length < 2**16 else np.ones(length, dtype)
