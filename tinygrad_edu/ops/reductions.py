"""Ops that combine the elements along some axes."""

import builtins
import math
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from ..core import Array, Axis, Data, Op, Variable, arraylike, register_op
from ..core.sums import total
from .indexing import flip
from .shapes import astype, at_least, axes_of, concatenate, copy, inverse_order, moveaxis, ravel
from .shortcuts import largest, reduced, spread, summed
from .signatures import composite, unary

T = TypeVar("T")


def aligned(result: Array, x: Array, axis: Axis) -> Array:
    """Put the reduced axes back with size 1, so that `result` broadcasts against `x`."""
    if axis is None or result.ndim == x.ndim:
        return result
    shape = list(x.shape)
    for a in axes_of(x, axis):
        shape[a] = 1
    return result.reshape(tuple(shape))


def count(x: Array, axis: Axis) -> int:
    """How many elements of `x` go into each result."""
    if type(axis) is int and -x.ndim <= axis < x.ndim:
        return int(x.shape[axis])
    return int(x.size) if axis is None else math.prod([x.shape[a] for a in axes_of(x, axis)])


def _no_list(axis: Axis) -> Axis:
    return tuple(axis) if type(axis) is list else axis


class _Reduce(Protocol):
    @overload
    def __call__(self, x: Variable[T], axis: Axis = None, *, keepdims: bool = False) -> T: ...
    @overload
    def __call__(self, x: Data, axis: Axis = None, *, keepdims: bool = False) -> Array: ...


def _reduction(op: Op) -> _Reduce:
    """The op under NumPy's signature, where `axis` may come by position."""

    def reduce(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
        return op(x, axis=_no_list(axis), keepdims=keepdims)

    reduce.__name__ = reduce.__qualname__ = op.name
    reduce.__doc__ = f"The {op.name} over `axis`: one axis, a tuple of axes, or None for all."
    return reduce


def _mean(x: Array, axis: Axis, keepdims: bool) -> Array:
    return summed(x, axis, keepdims) / count(x, axis)


def _extreme_rule(grad: Array, output: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    winners = x == aligned(output, x, axis)
    ties = sum(astype(winners, x.dtype), axis, keepdims=True)
    return aligned(grad, x, axis) / ties * winners


def product_of_others(x: Array, axis: Axis) -> Array:
    """For each element, the product of the rest. `prod(x) / x` would fail at a zero."""
    if not x.ndim:
        return np.ones((), x.dtype)
    axes = axes_of(x, axis)
    order = (*(a for a in range(x.ndim) if a not in axes), *axes)
    moved = x.transpose(order)
    flat = moved.reshape((*moved.shape[: x.ndim - len(axes)], count(x, axis)))
    return _others_in_row(flat).reshape(moved.shape).transpose(inverse_order(order))


def _others_in_row(x: Array) -> Array:
    """Pair the elements up: each needs its partner, times the product of the other pairs."""
    length, half = x.shape[-1], (x.shape[-1] + 1) // 2
    if length <= 1:
        return np.ones(x.shape, x.dtype)
    if length % 2:
        x = concatenate([x, np.ones((*x.shape[:-1], 1), x.dtype)], -1)
    left, right = x[..., :half], x[..., half:]
    other_pairs = _others_in_row(left * right)
    return concatenate([other_pairs * right, other_pairs * left], -1)[..., :length]


sum = _reduction(
    register_op(
        "sum",
        summed,
        lambda grad, output, x, axis, keepdims: spread(aligned(grad, x, axis), x.shape),
    )
)
mean = _reduction(
    register_op(
        "mean",
        _mean,
        lambda grad, output, x, axis, keepdims: spread(
            aligned(grad, x, axis) / count(x, axis), x.shape
        ),
        floats=True,
    )
)
max = _reduction(register_op("max", partial(reduced, np.maximum), _extreme_rule))
min = _reduction(register_op("min", partial(reduced, np.minimum), _extreme_rule))
prod = _reduction(
    register_op(
        "prod",
        partial(reduced, np.multiply),
        lambda grad, output, x, axis, keepdims: aligned(grad, x, axis) * product_of_others(x, axis),
        wording=["{grad} * the product of the other elements of {0}"],
    )
)

# Positions and truth values have no slope, so these need no rules.
argmax = _reduction(Op("argmax", np.argmax))
argmin = _reduction(Op("argmin", np.argmin))
any = _reduction(Op("any", partial(reduced, np.logical_or)))
all = _reduction(Op("all", partial(reduced, np.logical_and)))

_cumsum: Op = register_op(
    "cumsum",
    lambda x, axis: x.cumsum(axis),
    lambda grad, output, x, axis: flip(_cumsum(flip(grad, axis), axis=axis), axis),
)


@unary
def cumsum(x: Array, axis: int | None = None) -> Array:
    x = arraylike(x)
    return _cumsum(ravel(x) if axis is None or not x.ndim else x, axis=axis or 0)


@unary
@composite
def cumprod(x: Array, axis: int | None = None) -> Array:
    """Running products. Each round doubles the runs, and no derivative divides by an element."""
    x = ravel(x) if axis is None else at_least(x, 1)
    x, run = copy(moveaxis(x, axis or 0, 0)), 1
    x = x if x.dtype.kind == "f" else astype(x, int)
    while run < len(x):
        x, run = concatenate([x[:run], x[run:] * x[:-run]]), 2 * run
    return moveaxis(x, 0, axis or 0)


# At x = 0, a length has no direction. By convention its gradient is 0 there. A second derivative
# that needs the direction is NaN, because 0 would be wrong: norm(x) ** 2 has the Hessian 2I.
_along_direction = register_op(
    "along_direction",
    lambda grad, direction, at_zero: grad * direction,
    lambda grad, output, _, direction, at_zero: grad * np.where(at_zero, np.nan, direction),
    lambda grad, output, scale, direction, at_zero: np.where(at_zero, 0, grad * scale),
    None,
)
# Forward mode differentiates the rules, but for first derivatives, where the convention holds.
in_forward_mode = ContextVar("in_forward_mode", default=False)


def towards(grad: Array, x: Array, length: Array) -> Array:
    """The rule of a length: `grad * x / length`."""
    at_zero = length == 0
    direction = x / (length + at_zero)
    if in_forward_mode.get():
        return np.where(at_zero, 0, grad) * direction
    return _along_direction(np.where(at_zero & (abs(grad) == np.inf), 0, grad), direction, at_zero)


length = _reduction(
    register_op(
        "norm",
        lambda x, axis, keepdims: np.sqrt(summed(x * x, axis, keepdims)),
        lambda grad, output, x, axis, keepdims: towards(
            aligned(grad, x, axis), x, aligned(output, x, axis)
        ),
        floats=True,
        wording=["{grad} * {0} / {output}"],
    )
)


def freedom(x: Array, axis: Axis, ddof: float) -> float:
    """The degrees of freedom, by which a variance is divided."""
    return builtins.max(count(x, axis) - float(ddof), 0.0)


def centered(x: Array, axis: Axis) -> Array:
    """`x` less its mean. Equal numbers give exactly 0, and no rounding error to follow."""
    roughly = x - mean(x, axis, keepdims=True)
    return roughly - mean(roughly, axis, keepdims=True)


def _var(x: Array, axis: Axis, ddof: float, keepdims: bool) -> Array:
    deviations = x - _mean(x, axis, keepdims=True)
    return summed(deviations * deviations, axis, keepdims) / freedom(x, axis, ddof)


def _std(x: Array, axis: Axis, ddof: float, keepdims: bool) -> Array:
    return np.sqrt(_var(x - _mean(x, axis, keepdims=True), axis, ddof, keepdims))  # as `centered`


def _std_rule(
    grad: Array, output: Array, x: Array, axis: Axis, ddof: float, keepdims: bool
) -> Array:
    if count(x, axis) == 1:  # one number has no spread, and so no kink either
        return aligned(grad, x, axis) * np.zeros(x.shape, bool)
    deviations = centered(x, axis)
    scaled = aligned(grad, x, axis) / math.sqrt(freedom(x, axis, ddof))
    return towards(scaled, deviations, length(deviations, axis, keepdims=True))


_var_op = register_op(
    "var",
    _var,
    lambda grad, output, x, axis, ddof, keepdims: (
        aligned(grad, x, axis) * 2 / freedom(x, axis, ddof) * centered(x, axis)
    ),
    floats=True,
)
_std_op = register_op(
    "std",
    _std,
    _std_rule,
    floats=True,
    wording=["{grad} * the deviations of {0} from its mean / ({output} * (their count - {ddof}))"],
)


@unary
def var(x: Array, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    return _var_op(x, axis=_no_list(axis), ddof=ddof, keepdims=keepdims)


@unary
def std(x: Array, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    return _std_op(x, axis=_no_list(axis), ddof=ddof, keepdims=keepdims)


def _logsumexp(x: Array, axis: Axis, keepdims: bool) -> Array:
    top = largest(x, axis)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore"):  # the sum of no probabilities is log 0
        logs = np.log(total(np.exp(x - top), axis, keepdims))
    return logs + top.reshape(logs.shape)


def _softmax(x: Array, axis: Axis) -> Array:
    weights = np.exp(x - largest(x, axis))  # the shift changes nothing, and stops overflow
    return weights / total(weights, axis, keepdims=True)


def _softmax_rule(grad: Array, output: Array, x: Array, axis: Axis) -> Array:
    weighted = grad * output
    return weighted - total(weighted, axis, keepdims=True) * output


def _log_softmax(x: Array, axis: Axis) -> Array:
    shifted = x - largest(x, axis)
    return shifted - np.log(total(np.exp(shifted), axis, keepdims=True))


logsumexp = _reduction(
    register_op(
        "logsumexp",
        _logsumexp,
        lambda grad, output, x, axis, keepdims: aligned(grad, x, axis) * _softmax_op(x, axis=axis),
        floats=True,
    )
)
_softmax_op: Op = register_op("softmax", _softmax, _softmax_rule, floats=True)
_log_softmax_op = register_op(
    "log_softmax",
    _log_softmax,
    lambda grad, output, x, axis: grad - total(grad, axis, keepdims=True) * np.exp(output),
    floats=True,
)


@unary
def softmax(x: Array, axis: Axis = -1) -> Array:
    """Probabilities in proportion to `exp(x)`."""
    return _softmax_op(x, axis=axis)


@unary
def log_softmax(x: Array, axis: Axis = -1) -> Array:
    """`log(softmax(x))`, without the rounding to zero in between."""
    return _log_softmax_op(x, axis=axis)
