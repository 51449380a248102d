"""Comparisons, and the ops that choose between their inputs."""

import operator

import numpy as np

from ..arrays import Array, warn_if_column_meets_vector
from ..graph import Node, Op
from ..registry import register_op
from .vectorized import clipped, select

# True and False have no slope, so these need no rules.
equal = Op("equal", operator.eq)
not_equal = Op("not_equal", operator.ne)
less = Op("less", operator.lt)
less_equal = Op("less_equal", operator.le)
greater = Op("greater", operator.gt)
greater_equal = Op("greater_equal", operator.ge)
bitwise_and = Op("bitwise_and", operator.and_)
bitwise_or = Op("bitwise_or", operator.or_)
bitwise_xor = Op("bitwise_xor", operator.xor)
invert = Op("invert", operator.invert)

_where = register_op(
    "where",
    select,
    None,
    lambda grad, output, condition, x, y: select(condition, grad, 0),
    lambda grad, output, condition, x, y: select(condition, 0, grad),
)


def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where the condition holds and `y` elsewhere. The other branch gets gradient 0."""
    if isinstance(condition, Node) and condition._requires_grad:
        condition = not_equal(condition, 0)
    output = _where(condition, x, y)
    if isinstance(output, Node):
        warn_if_column_meets_vector("where", (condition, x, y))
    return output


def _if_larger(grad: Array, x: Array, y: Array) -> Array:
    """All of the gradient where x wins, and half of it in a tie."""
    return 0.5 * (grad * (x > y) + grad * (x >= y))


maximum = register_op(
    "maximum",
    np.maximum,
    lambda grad, output, x, y: _if_larger(grad, x, y),
    lambda grad, output, x, y: _if_larger(grad, y, x),
)
minimum = register_op(
    "minimum",
    np.minimum,
    lambda grad, output, x, y: _if_larger(grad, y, x),
    lambda grad, output, x, y: _if_larger(grad, x, y),
)
_clip = register_op(
    "clip",
    clipped,
    lambda grad, output, x, low, high: grad * ((low <= x) & (x <= high)),
    lambda grad, output, x, low, high: grad * ((x < low) & (low <= high)),
    lambda grad, output, x, low, high: grad * ((high < x) | (high < low)),
)


def clip(
    x: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    """Limit `x` to a range. At a bound the gradient goes to `x`."""
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if (low is None or high is None) and getattr(x, "dtype", np.dtype(float)).kind in "iu":
        x = x if low is None else maximum(x, low)  # an infinite bound would make them floats
        return x if high is None else minimum(x, high)
    return _clip(x, -np.inf if low is None else low, np.inf if high is None else high)
