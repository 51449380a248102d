"""The special functions of probability and statistics. SciPy computes their values."""

import importlib
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from ..core import Array, Data, Op, Variable, register_op
from .activations import normal_cdf

T = TypeVar("T")

_ROOT_PI = math.sqrt(math.pi)


def _scipy(name: str) -> Callable[..., Any]:
    """One of `scipy.special`'s functions. SciPy is slow to import, so it waits for a call."""

    def forward(*inputs: Any) -> Any:
        function = getattr(importlib.import_module("scipy.special"), name)
        if len(inputs) > getattr(function, "nin", len(inputs)):  # it would write into the last
            raise TypeError(f"expected {function.nin} input(s), but found {len(inputs)}")
        return function(*inputs)

    return forward


def _special(name: str, *rules: Callable[..., Any], **traits: Any) -> Op:
    return register_op(name, _scipy(name), *rules, floats=True, **traits)


erf = _special("erf", lambda grad, output, x: grad * (2 / _ROOT_PI) * np.exp(-x * x))
erfc = _special("erfc", lambda grad, output, x: grad * (-2 / _ROOT_PI) * np.exp(-x * x))
erfinv = _special("erfinv", lambda grad, output, x: grad * (_ROOT_PI / 2) * np.exp(output * output))
erfcinv = _special(
    "erfcinv", lambda grad, output, x: grad * (-_ROOT_PI / 2) * np.exp(output * output)
)

ndtr = normal_cdf
ndtri = _special(
    "ndtri", lambda grad, output, p: grad * math.sqrt(2 * math.pi) * np.exp(0.5 * output * output)
)
# The normal density over the distribution function. In the left tail both are 0 as floats.
_inverse_mills_ratio = register_op(
    "inverse_mills_ratio",
    lambda x: math.sqrt(2 / math.pi) / _scipy("erfcx")(x * -math.sqrt(0.5)),
    lambda grad, output, x: -grad * output * (x + output),
)
log_ndtr = _special(
    "log_ndtr",
    lambda grad, output, x: grad * _inverse_mills_ratio(x),
    wording=["{grad} * the normal density at {0} / ndtr({0})"],
)

logit = _special("logit", lambda grad, output, p: grad / (p * (1 - p)))
xlogy = _special(
    "xlogy",
    lambda grad, output, x, y: grad * np.log(y),
    lambda grad, output, x, y: grad * x / (y + ((x == 0) & (y == 0))),  # at x = 0 it is flat in y
)

_polygamma: Op = register_op(
    "polygamma",
    lambda x, n: (-1.0) ** (n + 1) * math.factorial(n) * _scipy("zeta")(n + 1.0, x),
    lambda grad, output, x, n: grad * _polygamma(x, n=n + 1),
    floats=True,
)
digamma = _special("digamma", lambda grad, output, x: grad * _polygamma(x, n=1))
gammaln = _special("gammaln", lambda grad, output, x: grad * digamma(x))
gamma = _special("gamma", lambda grad, output, x: grad * output * digamma(x))
betaln = _special(
    "betaln",
    lambda grad, output, a, b: grad * (digamma(a) - digamma(a + b)),
    lambda grad, output, a, b: grad * (digamma(b) - digamma(a + b)),
)
beta = _special(
    "beta",
    lambda grad, output, a, b: grad * output * (digamma(a) - digamma(a + b)),
    lambda grad, output, a, b: grad * output * (digamma(b) - digamma(a + b)),
)


@overload
def polygamma(n: int, x: Variable[T]) -> T: ...
@overload
def polygamma(n: int, x: Data) -> Array: ...
def polygamma(n: int, x: Any) -> Any:
    """The `n`-th derivative of `digamma`."""
    if operator.index(n) < 0:
        raise ValueError(f"polygamma expected an order of at least 0, but found {n}")
    return _polygamma(x, n=int(n)) if n else digamma(x)
