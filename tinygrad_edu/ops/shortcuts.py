"""Quicker routes to NumPy's own results, kept apart so that the ops can be read without them.

Each docstring says which plain NumPy code the function stands for. A shortcut belongs here only
if it saves about 5% of some training step.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray  # quicker to look up than np.ndarray

from ..core import PYTHON_NUMBERS, Array, Axis
from ..core.sums import exact_total, total

_SHORT = 8192  # up to this size, starting a NumPy call costs about as much as its arithmetic
_SHORT_ROW = 48  # NumPy reduces row by row, and under this length the rows' overhead dominates
_LONG = 1024  # from this size, several quick passes over an array beat one slow pass
_identity: Any = functools.lru_cache(maxsize=16)(np.identity)

# Freeing one large block teaches glibc's malloc to keep smaller ones, where it would hand each
# large temporary back to the system and fault it in again. The block is never touched.
np.empty(31 * 2**20, np.uint8)


def matmul(a: Array, b: Array) -> Array:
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


def rows(x: Array) -> Array:
    """`x` as a matrix, with all of its leading axes merged."""
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def terms(log_p: Array, weights: Array) -> Array:
    """`log_p * weights`, where a weight of 0 wins over log 0."""
    if weights.dtype.kind == "b":
        return np.where(weights, log_p, 0)
    return np.where(weights == 0, 0, log_p) * weights


def sum_of_terms(log_p: Array, weights: Array) -> Any:
    """`terms(log_p, weights).sum()`. A long sum goes row by row, to keep its digits."""
    if type(log_p) is ndarray is type(weights):
        is_short = log_p.size <= _SHORT
        quick = (
            np.vdot(log_p, weights) if is_short else np.einsum("...i,...i", log_p, weights).sum()
        )
        if math.isfinite(quick):
            return quick
    return np.add.reduce(terms(log_p, weights), None)


def _is_short(x: Array) -> bool:
    """Whether `x` is a plain array so small that the number of calls on it decides the time."""
    return type(x) is ndarray and 0 < x.size <= _SHORT


def is_within(x: Array, low: float, high: float) -> bool:
    """A quick yes, if `x` is short and in range. `argmin` starts far sooner than `min`."""
    return _is_short(x) and low <= x.item(x.argmin()) and x.item(x.argmax()) <= high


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
    has_rows = type(x) is ndarray and x.ndim == 2 and axis in (1, -1)
    if has_rows and 0 < x.shape[1] < _SHORT_ROW and len(x) <= 256:
        # `argmax` starts sooner than any reduction, and also stops at a NaN
        return x.take(x.argmax(1) + _row_starts(*x.shape))[:, None]
    if not x.size:
        return np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    return reduced(np.maximum, x, axis, keepdims=True)


def spread(x: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to(x, shape)`. A small copy is quicker than NumPy's view."""
    if not isinstance(x, ndarray | np.generic) or math.prod(shape) > _SHORT:
        return np.broadcast_to(x, shape)
    output = np.empty(shape, x.dtype)
    output[...] = x
    return output


def power(x: Array, y: Array | float) -> Array:
    """`x ** y`. NumPy's general power is many times slower than two products."""
    if type(y) is int and y in (3, 4):
        return x * x * (x if y == 3 else x * x)
    return x**y


def reduced(ufunc: Any, x: Array, axis: Axis, keepdims: bool) -> Array:
    """`ufunc.reduce(x, axis)`. NumPy starts afresh on each row, so short rows become columns."""
    if type(x) is ndarray and x.ndim == 2 and axis in (1, -1) and x.shape[1] < _SHORT_ROW < len(x):
        return ufunc.reduce(x.T.copy(), 0, None, None, keepdims).T
    return ufunc.reduce(x, axis, None, None, keepdims)


def summed(x: Array, axis: Axis, keepdims: bool) -> Array:
    """`x.sum(axis)`: NumPy's own to the last bit, unless `x` is large."""
    # Along a long contiguous run NumPy adds in pairs, which is more exact than `total` would be.
    is_large = type(x) is ndarray and x.size > 4096 and x.ndim > 1 and x.flags.c_contiguous
    if is_large and axis is not None and x.shape[-1] > 1 and (axis == 0 or x.shape[-1] <= 128):
        return total(x, axis, keepdims)
    return exact_total(x, axis, keepdims)


def where(condition: Array, x: Any, y: Any) -> Array:
    """`np.where`, whose branch the processor guesses wrong half the time on a random mask."""
    if type(condition) is not np.ndarray or condition.size < _SHORT or condition.dtype != bool:
        return np.where(condition, x, y)
    plain = all(type(side) is np.ndarray or type(side) in PYTHON_NUMBERS for side in (x, y))
    if not plain or (dtype := np.result_type(x, y)).char not in "fd":
        return np.where(condition, x, y)
    # As integers, y + condition * (x - y) is exact, also for infinities and NaN.
    x, y = (np.asarray(side, dtype).view(f"i{dtype.itemsize}") for side in (x, y))
    chosen = condition * x if not y.ndim and not y else y + condition * (x - y)
    return chosen.view(dtype)


# NumPy vectorises exp, log and tanh in float32 only. What follows is as exact as they are, to
# within a few units in the last place.


def _is_long_float32(x: Array) -> bool:
    return getattr(x, "size", 1) >= _LONG and x.dtype.char == "f"


def log1p(x: Array) -> Array:
    """`np.log1p` from 0 to 1."""
    if not _is_long_float32(x):
        return np.log1p(x)
    rounded = 1 + x
    return np.log(rounded) + (x - (rounded - 1)) / rounded  # the slope times what rounding lost


def expm1(x: Array) -> Array:
    """`np.expm1` up to 0."""
    if not _is_long_float32(x):
        return np.expm1(x)
    t = np.tanh(0.5 * x)
    return (t + t) / (1 - t)


# A polynomial in 3 / (3 + x), highest power first and without a constant term, fitted to
# P(Z > x) * exp(x**2 / 2) from 0 to 15. Its relative error is 6e-8.
_NORMAL_TAIL = (
    -0.0221299135, 0.1266029166, -0.2653050515, 0.2123864162, -0.049035554,
    0.1181630869, 0.1128404174, 0.1335198269, 0.1329578834,
)  # fmt: skip


def ndtr(x: Array) -> Array:
    """`scipy.special.ndtr`: P(Z < x) for a standard normal Z."""
    if not _is_long_float32(x):
        from scipy.special import erfc  # SciPy is slow to import, and only gelu needs it

        return 0.5 * erfc(x * -math.sqrt(0.5))
    distance = np.minimum(np.abs(x), 15.0)  # further out, the tail is 0 in float32
    t = 3 / (3 + distance)
    tail = _NORMAL_TAIL[0] * t
    for coefficient in _NORMAL_TAIL[1:]:
        tail += coefficient
        tail *= t
    tail *= np.exp(-0.5 * distance * distance)
    return np.abs((x > 0) - tail)
