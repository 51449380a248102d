"""Activation functions."""

import math

import numpy as np

from ..arrays import Array
from ..graph import arraylike
from ..registry import register_op


def _sigmoid(x: Array) -> Array:
    odds = np.exp(np.minimum(x, 40.0))  # past 40 the result rounds to 1, and exp would overflow
    return odds / (1 + odds)


sigmoid = register_op("sigmoid", _sigmoid, lambda grad, output, x: grad * output * (1 - output))
tanh = register_op("tanh", np.tanh, lambda grad, output, x: grad * (1 - output * output))
relu = register_op("relu", lambda x: np.maximum(x, 0), lambda grad, output, x: grad * (x > 0))

_leaky_relu = register_op(
    "leaky_relu",
    lambda x, alpha: np.maximum(x, alpha * x) if 0 < alpha <= 1 else np.where(x > 0, x, alpha * x),
    lambda grad, output, x, alpha: np.where(x > 0, grad, alpha * grad),
)


def leaky_relu(x: Array, alpha: float = 0.01) -> Array:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return _leaky_relu(x, alpha=alpha)


_elu = register_op(
    "elu",
    lambda x, alpha: np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0.0)),
    lambda grad, output, x, alpha: np.where(x > 0, grad, grad * (output + alpha)),
)


def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(x, alpha=alpha)


softplus = register_op(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-1.0 * np.abs(x))),
    lambda grad, output, x: grad * sigmoid(x),
)


def _share(x: Array, y: Array) -> Array:
    """exp(x) / (exp(x) + exp(y)), which is one half also where both are -inf."""
    both_infinite = (x == y) & (abs(x) == np.inf)
    return sigmoid(np.where(both_infinite, 0, x - y))


logaddexp = register_op(
    "logaddexp",
    np.logaddexp,
    lambda grad, output, x, y: grad * _share(x, y),
    lambda grad, output, x, y: grad * _share(y, x),
)


def silu(x: Array) -> Array:
    """`x * sigmoid(x)`."""
    x = arraylike(x)
    return x * sigmoid(x)


def _normal_cdf(x: Array) -> Array:
    from scipy.special import erfc  # SciPy is slow to import, and only gelu needs it

    return 0.5 * erfc(x * -math.sqrt(0.5))


normal_cdf = register_op(
    "normal_cdf",
    _normal_cdf,
    lambda grad, output, x: grad * np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),
)


def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function, or with `"tanh"` its usual approximation."""
    x = arraylike(x)
    if approximate == "none":
        return x * normal_cdf(x)
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        slope = 2 * math.sqrt(2 / math.pi)
        return x * sigmoid(x * (slope + slope * 0.044715 * x * x))
    raise ValueError(f"gelu expected approximate='none' or 'tanh', but found {approximate!r}")
