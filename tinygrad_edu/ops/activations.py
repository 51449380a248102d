"""Activation functions."""

import math

import numpy as np

from ..core import Array, arraylike, register_op
from . import shortcuts
from .logits import remember_logits
from .shortcuts import where
from .signatures import composite, unary


def _sigmoid(x: Array) -> Array:
    odds: Array = np.exp(np.minimum(x, 40))  # past 40 the result is 1, and exp would overflow
    return odds / (1 + odds)


sigmoid = register_op(
    "sigmoid",
    _sigmoid,
    lambda grad, output, x: grad * output * (1 - output),
    floats=True,
    after=remember_logits,
)
tanh = register_op(
    "tanh",
    np.tanh,
    lambda grad, output, x: grad * (1 - output * output),
)
relu = register_op(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda grad, output, x: grad * (x > 0),
)
_leaky_relu = register_op(
    "leaky_relu",
    lambda x, alpha: where(x > 0, x, alpha * x),
    lambda grad, output, x, alpha: where(x > 0, grad, alpha * grad),
    floats=True,
)
_elu = register_op(
    "elu",
    lambda x, alpha: np.maximum(x, 0) + alpha * shortcuts.expm1(np.minimum(x, 0)),
    lambda grad, output, x, alpha: where(x > 0, grad, grad * (output + alpha)),
    floats=True,
)
softplus = register_op(
    "softplus",
    lambda x: np.maximum(x, 0) + shortcuts.log1p(np.exp(-np.abs(x))),
    lambda grad, output, x: grad * sigmoid(x),
    floats=True,
)


@unary
def leaky_relu(x: Array, alpha: float = 0.01) -> Array:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return _leaky_relu(x, alpha=alpha)


@unary
def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(x, alpha=alpha)


def _share(x: Array, y: Array) -> Array:
    """exp(x) / (exp(x) + exp(y)), which is one half also where both are -inf."""
    both_infinite = (x == y) & (abs(x) == np.inf)
    return sigmoid(where(both_infinite, 0, x - y))


logaddexp = register_op(
    "logaddexp",
    np.logaddexp,
    lambda grad, output, x, y: grad * _share(x, y),
    lambda grad, output, x, y: grad * _share(y, x),
)
logaddexp2 = register_op(
    "logaddexp2",
    np.logaddexp2,
    lambda grad, output, x, y: grad * _share(x * math.log(2), y * math.log(2)),
    lambda grad, output, x, y: grad * _share(y * math.log(2), x * math.log(2)),
)


def _silu_rule(grad: Array, output: Array, x: Array) -> Array:
    gate = _sigmoid(x)
    return grad * (gate + output * (1 - gate))


silu = register_op("silu", lambda x: x * _sigmoid(x), _silu_rule, floats=True)

normal_cdf = register_op(
    "normal_cdf",
    shortcuts.ndtr,
    lambda grad, output, x: grad * np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),
    floats=True,
)

# The usual approximation is (1 + tanh(u)) / 2 for a cubic u, and that equals sigmoid(2u).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
approximate_cdf = register_op(
    "approximate_cdf",
    lambda x: _sigmoid(x * (_LINEAR + _CUBIC * x * x)),
    lambda grad, output, x: grad * output * (1 - output) * (_LINEAR + 3 * _CUBIC * x * x),
    floats=True,
)


@unary
@composite
def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function, or with `"tanh"` its usual approximation."""
    x = arraylike(x)
    if approximate == "none":
        return x * normal_cdf(x)
    if approximate == "tanh":
        return x * approximate_cdf(x)
    raise ValueError(f"gelu expected approximate='none' or 'tanh', but found {approximate!r}")
