"""Sums along axes, for the sweep and for the ops. NumPy's own are slow or inexact down columns."""

import functools
import math
from typing import Any

import numpy as np

from .arrays import Array, Axis

_ones: Any = functools.lru_cache(maxsize=64)(np.ones)
_sum: Any = np.add.reduce  # what `np.sum` calls, after some Python of its own
_LONG = 4096  # terms: a longer float32 sum, taken one term at a time, loses digits that matter
# Before 2.3, NumPy adds in pairs only within stretches of 8192 terms, and adds those up singly.
_LONGEST_IN_PAIRS = 16 * 8192 if np.lib.NumpyVersion(np.__version__) < "2.3.0" else math.inf


def total(x: Array, axis: Axis, keepdims: bool = False) -> Array:
    """`x.sum(axis)`. A product with ones is several times quicker."""
    if type(x) is np.ndarray and x.dtype.kind == "f":
        if axis == 0 and x.ndim == 2 and len(x) <= _LONG:
            sums = _ones(len(x), x.dtype).dot(x)
            return sums[None] if keepdims else sums
        if axis in (-1, x.ndim - 1) and x.ndim > 1 and x.shape[-1] <= 1024:
            rows = x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
            sums = rows.dot(_ones(x.shape[-1], x.dtype))
            sums = sums if x.ndim == 2 else sums.reshape(x.shape[:-1])
            return sums[..., None] if keepdims else sums
        if axis is None and x.size <= _LONG and not keepdims:
            return x.ravel().dot(_ones(x.size, x.dtype))
    return exact_total(x, axis, keepdims)


def exact_total(x: Array, axis: Axis, keepdims: bool = False) -> Array:
    """NumPy's `x.sum(axis)` to the last bit, except where that would lose float32's digits."""
    if type(x) is np.ndarray and x.size > _LONG and x.dtype.char == "f" and _is_long(x, axis):
        return _sum(x, axis, np.float64, None, keepdims).astype(np.float32)
    return _sum(x, axis, None, None, keepdims)


def _is_long(x: Array, axis: Axis) -> bool:
    """NumPy adds in pairs along the axis that lies in order in memory, and singly along others."""
    axes = range(x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    if math.prod(x.shape[a] for a in axes) > _LONGEST_IN_PAIRS:
        return True
    if axis is None:
        return not (x.flags.c_contiguous or x.flags.f_contiguous)
    return math.prod(x.shape[a] for a in axes if x.strides[a] != x.itemsize) > _LONG
