"""Elementwise arithmetic. Each op stands beside its derivative, one rule per input."""

import math
import operator

import numpy as np

from ..core import PYTHON_NUMBERS, Array, register_op
from . import shortcuts
from .signatures import composite, unary

add = register_op(
    "add",
    operator.add,
    lambda grad, output, x, y: grad,
    lambda grad, output, x, y: grad,
    sign="+",
)
subtract = register_op(
    "subtract",
    operator.sub,
    lambda grad, output, x, y: grad,
    lambda grad, output, x, y: -grad,
    sign="-",
)
multiply = register_op(
    "multiply",
    operator.mul,
    lambda grad, output, x, y: grad * y,
    lambda grad, output, x, y: grad * x,
    bilinear=True,
    sign="*",
)
divide = register_op(
    "divide",
    operator.truediv,
    lambda grad, output, x, y: grad / y,
    lambda grad, output, x, y: -grad * output / y,
    sign="/",
)
floor_divide = register_op(
    "floor_divide",
    operator.floordiv,
    lambda grad, output, x, y: grad * False,  # a staircase is flat between its steps
    lambda grad, output, x, y: grad * False,
    sign="//",
)
remainder = register_op(
    "remainder",
    operator.mod,
    lambda grad, output, x, y: grad,
    lambda grad, output, x, y: -grad * (x // y),  # x % y is x - y * (x // y)
    sign="%",
)
negative = register_op("negative", operator.neg, lambda grad, output, x: -grad, sign="-")


def _power_base_rule(grad: Array, output: Array, x: Array, y: Array) -> Array:
    if type(y) in PYTHON_NUMBERS:
        return grad * y * (x if y == 2 else shortcuts.power(x, y - 1)) if y != 0 else grad * 0
    # x**0 is constant, so at x = 0 its slope is 0 * 1, not 0 * (1 / 0).
    return grad * y * (x + ((x == 0) & (y == 0))) ** (y - 1.0)


power = register_op(
    "power",
    shortcuts.power,
    _power_base_rule,
    lambda grad, output, x, y: grad * output * np.log(1.0 * x + (x == 0)),  # 0**y is flat in y
    sign="**",
)
square = register_op("square", np.square, lambda grad, output, x: grad * 2 * x)
sqrt = register_op("sqrt", np.sqrt, lambda grad, output, x: grad / (2 * output))
cbrt = register_op("cbrt", np.cbrt, lambda grad, output, x: grad / (3 * output * output))
reciprocal = register_op(
    "reciprocal", lambda x: 1 / x, lambda grad, output, x: -grad * output * output
)
sign = register_op("sign", np.sign, lambda grad, output, x: grad * False)
abs = register_op("abs", np.abs, lambda grad, output, x: grad * np.sign(x))

exp = register_op("exp", np.exp, lambda grad, output, x: grad * output)
exp2 = register_op("exp2", np.exp2, lambda grad, output, x: grad * output * math.log(2))
expm1 = register_op("expm1", np.expm1, lambda grad, output, x: grad * np.exp(x))
log = register_op("log", np.log, lambda grad, output, x: grad / x)
log1p = register_op("log1p", np.log1p, lambda grad, output, x: grad / (1 + x))

sin = register_op("sin", np.sin, lambda grad, output, x: grad * np.cos(x))
cos = register_op("cos", np.cos, lambda grad, output, x: -grad * np.sin(x))
tan = register_op("tan", np.tan, lambda grad, output, x: grad * (1 + output * output))
arctan = register_op("arctan", np.arctan, lambda grad, output, x: grad / (1 + x * x))


@unary
@composite
def log2(x: Array) -> Array:
    return log(x) / math.log(2)


@unary
@composite
def log10(x: Array) -> Array:
    return log(x) / math.log(10)
