"""Activation functions."""

import math

import numpy as np

from ..arrays import Array
from ..graph import arraylike
from ..registry import register_op
from .vectorized import (
    capped,
    clipped,
    expm1_of_negative,
    floored,
    is_long_float32,
    log1p_of_fraction,
    normal_probability,
    select,
)

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _sigmoid(x: Array) -> Array:
    odds = np.exp(capped(x, 40.0))  # past 40 the result rounds to 1, and exp would overflow
    return odds / (1 + odds)


sigmoid = register_op("sigmoid", _sigmoid, lambda grad, output, x: grad * output * (1 - output))
tanh = register_op("tanh", np.tanh, lambda grad, output, x: grad * (1 - output * output))
relu = register_op("relu", lambda x: floored(x, 0), lambda grad, output, x: grad * (x > 0))

_leaky_relu = register_op(
    "leaky_relu",
    lambda x, alpha: np.maximum(x, alpha * x) if 0 < alpha <= 1 else select(x > 0, x, alpha * x),
    lambda grad, output, x, alpha: select(x > 0, grad, alpha * grad),
)


def leaky_relu(x: Array, alpha: float = 0.01) -> Array:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return _leaky_relu(x, alpha=alpha)


_elu = register_op(
    "elu",
    lambda x, alpha: floored(x, 0) + alpha * expm1_of_negative(capped(x, 0.0)),
    lambda grad, output, x, alpha: select(x > 0, grad, grad * (output + alpha)),
)


def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(x, alpha=alpha)


softplus = register_op(
    "softplus",
    lambda x: floored(x, 0) + log1p_of_fraction(np.exp(-1.0 * np.abs(x))),
    lambda grad, output, x: grad * sigmoid(x),
)


def _logaddexp(x: Array, y: Array) -> Array:
    larger = np.maximum(x, y)
    if not is_long_float32(larger):
        return np.logaddexp(x, y)
    finite = clipped(larger, -_FLOAT32_MAX, _FLOAT32_MAX)  # inf - inf would be NaN
    return larger + log1p_of_fraction(np.exp(capped(np.minimum(x, y) - finite, 0.0)))


def _share(x: Array, y: Array) -> Array:
    """exp(x) / (exp(x) + exp(y)), which is one half also where both are -inf."""
    both_infinite = (x == y) & (abs(x) == np.inf)
    return sigmoid(select(both_infinite, 0, x - y))


logaddexp = register_op(
    "logaddexp",
    _logaddexp,
    lambda grad, output, x, y: grad * _share(x, y),
    lambda grad, output, x, y: grad * _share(y, x),
)


def silu(x: Array) -> Array:
    """`x * sigmoid(x)`."""
    x = arraylike(x)
    return x * sigmoid(x)


normal_cdf = register_op(
    "normal_cdf",
    normal_probability,
    lambda grad, output, x: grad * np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),
)

# The usual approximation is (1 + tanh(u)) / 2 for a cubic u, and that equals sigmoid(2u).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
approximate_cdf = register_op(
    "approximate_cdf",
    lambda x: _sigmoid(x * (_LINEAR + _CUBIC * x * x)),
    lambda grad, output, x: grad * output * (1 - output) * (_LINEAR + 3 * _CUBIC * x * x),
)


def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function, or with `"tanh"` its usual approximation."""
    x = arraylike(x)
    if approximate == "none":
        return x * normal_cdf(x)
    if approximate == "tanh":
        return x * approximate_cdf(x)
    raise ValueError(f"gelu expected approximate='none' or 'tanh', but found {approximate!r}")
