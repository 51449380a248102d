"""Comparisons, and the ops that choose between their inputs."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar, overload

import numpy as np

from ..core import Array, Data, Op, Variable, register_op
from ..core.operands import warn_if_column_meets_vector
from . import shortcuts
from .signatures import composite, unary

T = TypeVar("T")

# True and False have no slope, so these need no rules.
equal = Op("equal", operator.eq, sign="==")
not_equal = Op("not_equal", operator.ne, sign="!=")
less = Op("less", operator.lt, sign="<")
less_equal = Op("less_equal", operator.le, sign="<=")
greater = Op("greater", operator.gt, sign=">")
greater_equal = Op("greater_equal", operator.ge, sign=">=")
bitwise_and = Op("bitwise_and", operator.and_, sign="&")
bitwise_or = Op("bitwise_or", operator.or_, sign="|")
bitwise_xor = Op("bitwise_xor", operator.xor, sign="^")
invert = Op("invert", operator.invert, sign="~")

_where = register_op(
    "where",
    shortcuts.where,
    None,
    lambda grad, output, condition, x, y: shortcuts.where(condition, grad, 0),
    lambda grad, output, condition, x, y: shortcuts.where(condition, 0, grad),
)


@overload
def where(condition: Data, x: Variable[T], y: Data) -> T: ...
@overload
def where(condition: Data, x: Data, y: Variable[T]) -> T: ...
@overload
def where(condition: Variable[T], x: Data, y: Data) -> T: ...
@overload
def where(condition: Data, x: Data, y: Data) -> Array: ...
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds and `y` elsewhere. The other branch gets gradient 0."""
    if isinstance(condition, Variable) and condition.node.requires_grad:
        condition = not_equal(condition, 0)
    output = _where(condition, x, y)
    if isinstance(output, Variable):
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
# These two pass over a NaN, and take the other input.
fmax = register_op(
    "fmax",
    np.fmax,
    lambda grad, output, x, y: _if_larger(grad, x, y) + grad * (y != y),
    lambda grad, output, x, y: _if_larger(grad, y, x) + grad * ((x != x) & (y == y)),
)
fmin = register_op(
    "fmin",
    np.fmin,
    lambda grad, output, x, y: _if_larger(grad, y, x) + grad * (y != y),
    lambda grad, output, x, y: _if_larger(grad, x, y) + grad * ((x != x) & (y == y)),
)
_clip = register_op(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda grad, output, x, low, high: grad * ((low <= x) & (x <= high)),
    lambda grad, output, x, low, high: grad * ((x < low) & (low <= high)),
    lambda grad, output, x, low, high: grad * ((high < x) | (high < low)),
)


@unary
def clip(
    x: Array,
    a_min: Data | None = None,
    a_max: Data | None = None,
    *,
    min: Data | None = None,
    max: Data | None = None,
) -> Array:
    """Limit `x` to a range. At a bound the gradient goes to `x`."""
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if (low is None or high is None) and getattr(x, "dtype", np.dtype(float)).kind in "iu":
        x = +x if low is None else maximum(x, low)  # an infinite bound would make them floats
        return x if high is None else minimum(x, high)
    return _clip(x, -np.inf if low is None else low, np.inf if high is None else high)


_nan_to_num = register_op(
    "nan_to_num",
    np.nan_to_num,
    lambda grad, output, x, **replacements: shortcuts.where(np.isfinite(x), grad, 0),
)


@unary
def nan_to_num(
    x: Array,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Array:
    """Put numbers in place of NaN and the infinities. What is replaced gets gradient 0."""
    if not copy:
        raise ValueError("nan_to_num does not work in place: write x[...] = nan_to_num(x)")
    return _nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


@overload
def select(condlist: Sequence[Data], choicelist: Sequence[Variable[T]], default: Data = 0) -> T: ...
@overload
def select(condlist: Sequence[Data], choicelist: Sequence[Data], default: Data = 0) -> Array: ...
@composite
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    """For each element, the choice that goes with the first condition that holds."""
    if not 0 < len(condlist) == len(choicelist):
        raise ValueError(
            f"select expected one choice for each condition, and at least one, but found "
            f"{len(condlist)} conditions and {len(choicelist)} choices"
        )
    chosen = default
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        chosen = where(condition, choice, chosen)
    return chosen
