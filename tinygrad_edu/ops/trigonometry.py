"""The inverse and hyperbolic trigonometric functions, and angles."""

import math

import numpy as np

from ..core import Array, Op, register_op
from .arithmetic import multiply
from .reductions import towards
from .signatures import composite, unary

# Near x = 1, (1 - x) * (1 + x) keeps the digits that 1 - x * x loses.
arcsin = register_op("arcsin", np.arcsin, lambda grad, output, x: grad / np.sqrt((1 - x) * (1 + x)))
arccos = register_op(
    "arccos", np.arccos, lambda grad, output, x: -grad / np.sqrt((1 - x) * (1 + x))
)
arctanh = register_op("arctanh", np.arctanh, lambda grad, output, x: grad / ((1 - x) * (1 + x)))

sinh = register_op("sinh", np.sinh, lambda grad, output, x: grad * np.cosh(x))
cosh = register_op("cosh", np.cosh, lambda grad, output, x: grad * np.sinh(x))
arcsinh = register_op("arcsinh", np.arcsinh, lambda grad, output, x: grad / np.cosh(output))
arccosh = register_op("arccosh", np.arccosh, lambda grad, output, x: grad / np.sinh(output))

hypot = register_op(
    "hypot",
    np.hypot,
    lambda grad, output, x, y: towards(grad, x, output),
    lambda grad, output, x, y: towards(grad, y, output),
    wording=["{grad} * {0} / {output}", "{grad} * {1} / {output}"],
)


def _over_squared_length(top: Array, x: Array, y: Array) -> Array:
    """`top / (x**2 + y**2)`, without squares that could overflow or vanish."""
    scale = abs(x) + abs(y)
    return top / scale / scale / (np.square(x / scale) + np.square(y / scale))


arctan2 = register_op(
    "arctan2",
    np.arctan2,
    lambda grad, output, y, x: grad * _over_squared_length(x, x, y),
    lambda grad, output, y, x: -grad * _over_squared_length(y, x, y),
    wording=["{grad} * {1} / ({0}**2 + {1}**2)", "-{grad} * {0} / ({0}**2 + {1}**2)"],
)


@unary
@composite
def deg2rad(x: Array) -> Array:
    return multiply(x, math.pi / 180)


@unary
@composite
def rad2deg(x: Array) -> Array:
    return multiply(x, 180 / math.pi)


radians, degrees = deg2rad, rad2deg


def _sinc_derivative(x: Array, order: int) -> Array:
    """With t = pi x, differentiate t * sinc = sin(t). Near 0 that cancels, so use the series."""
    t = math.pi * x
    is_near = np.abs(t) < 1
    near, far = t * is_near, t + 2 * is_near.astype(t.dtype)
    closed = np.sin(far) / far
    for n in range(1, order + 1):
        closed = ((-1) ** (n // 2) * (np.cos(far) if n % 2 else np.sin(far)) - n * closed) / far
    series = 0 * near
    for power in range(18 + order % 2, -1, -2):
        sign = (-1) ** ((power + order) // 2)
        series = series * near * near + sign / (math.factorial(power) * (power + order + 1))
    return math.pi**order * np.where(is_near, series * near if order % 2 else series, closed)


_sinc: Op = register_op(
    "sinc",
    lambda x, order=0: _sinc_derivative(x, order) if order else np.sinc(x),
    lambda grad, output, x, order=0: grad * _sinc(x, order=order + 1),
    floats=True,
)


@unary
def sinc(x: Array) -> Array:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    return _sinc(x)
