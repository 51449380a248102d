"""Elementwise functions that NumPy computes one element at a time, rebuilt from ones it vectorises.

Several quick passes over an array beat one slow pass, once the array is long enough to pay for
the extra calls. Short arrays go to the function that each docstring names.
"""

import math

import numpy as np

from ..arrays import PYTHON_NUMBERS, Array

_LONG = 1024
VERY_LONG = 4096


def select(condition: Array, x: Array, y: Array) -> Array:
    """`np.where`, whose branch the processor guesses wrong half the time on a random mask."""
    if type(condition) is not np.ndarray or condition.size < _LONG or condition.dtype != bool:
        return np.where(condition, x, y)
    plain = all(type(side) is np.ndarray or type(side) in PYTHON_NUMBERS for side in (x, y))
    if not plain or (dtype := np.result_type(x, y)).char not in "fd":
        return np.where(condition, x, y)
    # As integers, y + condition * (x - y) is exact, also for infinities and NaN.
    x, y = (np.asarray(side, dtype).view(f"i{dtype.itemsize}") for side in (x, y))
    chosen = condition * x if not y.ndim and not y else y + condition * (x - y)
    return chosen.view(dtype)


def floored(x: Array, low: float) -> Array:
    """`np.maximum(x, low)`, which is vectorised for two arrays but not for a number."""
    if type(x) is np.float64:
        return np.float64(low) if x <= low else x
    return x.clip(low, math.inf) if _clips_quicker(x) else np.maximum(x, low)


def capped(x: Array, high: float) -> Array:
    """`np.minimum(x, high)`."""
    return x.clip(-math.inf, high) if _clips_quicker(x) else np.minimum(x, high)


def clipped(x: Array, low: Array, high: Array) -> Array:
    """`np.clip`, which is slow to start."""
    if _clips_quicker(x):
        return x.clip(low, high)
    return np.minimum(np.maximum(x, low), high)


def _clips_quicker(x: Array) -> bool:
    return type(x) is np.ndarray and x.size > VERY_LONG and x.dtype.kind == "f"


# NumPy vectorises exp, log and tanh in float32 only. What follows is as exact as they are, to
# within a few units in the last place.


def is_long_float32(x: Array) -> bool:
    return getattr(x, "size", 1) >= _LONG and x.dtype.char == "f"


def log1p_of_fraction(x: Array) -> Array:
    """`np.log1p` from 0 to 1."""
    if not is_long_float32(x):
        return np.log1p(x)
    rounded = 1 + x
    return np.log(rounded) + (x - (rounded - 1)) / rounded  # the slope times what rounding lost


def expm1_of_negative(x: Array) -> Array:
    """`np.expm1` up to 0."""
    if not is_long_float32(x):
        return np.expm1(x)
    t = np.tanh(0.5 * x)
    return (t + t) / (1 - t)


# A polynomial in 3 / (3 + x), highest power first and without a constant term, fitted to
# P(Z > x) * exp(x**2 / 2) from 0 to 15. Its relative error is 6e-8.
_NORMAL_TAIL = (
    -0.0221299135, 0.1266029166, -0.2653050515, 0.2123864162, -0.049035554,
    0.1181630869, 0.1128404174, 0.1335198269, 0.1329578834,
)  # fmt: skip


def normal_probability(x: Array) -> Array:
    """`scipy.special.ndtr`: P(Z < x) for a standard normal Z."""
    if not is_long_float32(x):
        from scipy.special import erfc  # SciPy is slow to import, and only gelu needs it

        return 0.5 * erfc(x * -math.sqrt(0.5))
    distance = capped(np.abs(x), 15.0)  # further out, the tail is 0 in float32
    t = 3 / (3 + distance)
    tail = _NORMAL_TAIL[0] * t
    for coefficient in _NORMAL_TAIL[1:]:
        tail += coefficient
        tail *= t
    tail *= np.exp(-0.5 * distance * distance)
    return np.abs((x > 0) - tail)
