"""Ops that combine the elements along some axes."""

import math
from typing import Any

import numpy as np

from ..arrays import Array, Axis
from ..graph import Op, arraylike
from ..registry import register_op
from . import arithmetic
from .broadcasting import stretch
from .indexing import flip
from .shapes import astype, axes_of, concatenate, inverse_order, ravel
from .shortcuts import largest, sum_along, total


def _aligned(reduced: Array, x: Array, axis: Axis) -> Array:
    """Put the reduced axes back with size 1, so that `reduced` broadcasts against `x`."""
    if axis is None or reduced.ndim == x.ndim:
        return reduced
    axes = axes_of(x, axis)
    return reduced.reshape(tuple(1 if a in axes else n for a, n in enumerate(x.shape)))


def _count(x: Array, axis: Axis) -> int:
    return int(x.size) if axis is None else math.prod(x.shape[a] for a in axes_of(x, axis))


def _reduction(op: Op) -> Any:
    """The op under NumPy's signature, where `axis` may come by position."""

    def reduce(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
        return op(x, axis=tuple(axis) if type(axis) is list else axis, keepdims=keepdims)

    reduce.__name__ = reduce.__qualname__ = op.name
    reduce.__doc__ = f"The {op.name} over `axis`: one axis, a tuple of axes, or None for all."
    return reduce


def _with(ufunc: Any) -> Any:
    return lambda x, axis, keepdims: ufunc.reduce(x, axis, None, None, keepdims)


def _sum_rule(grad: Array, output: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return stretch(_aligned(grad, x, axis), shape=x.shape)


def _mean(x: Array, axis: Axis, keepdims: bool) -> Array:
    return sum_along(x, axis, keepdims=keepdims) / _count(x, axis)


def _mean_rule(grad: Array, output: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return _sum_rule(grad / _count(x, axis), output, x, axis, keepdims)


def _extreme_rule(grad: Array, output: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    winners = x == _aligned(output, x, axis)
    ties = sum(astype(winners, x.dtype), axis, keepdims=True)
    return _aligned(grad, x, axis) / ties * winners


def _prod_rule(grad: Array, output: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    if not x.ndim:
        return grad
    axes = axes_of(x, axis)
    order = (*(a for a in range(x.ndim) if a not in axes), *axes)
    moved = x.transpose(order)
    flat = moved.reshape((*moved.shape[: x.ndim - len(axes)], _count(x, axis)))
    others = _product_of_others(flat).reshape(moved.shape).transpose(inverse_order(order))
    return _aligned(grad, x, axis) * others


def _product_of_others(x: Array) -> Array:
    """Along the last axis. Dividing the whole product by `x` would fail at a zero."""
    length, half = x.shape[-1], (x.shape[-1] + 1) // 2
    if length <= 1:
        return np.ones(x.shape, x.dtype)
    if length % 2:
        x = concatenate([x, np.ones((*x.shape[:-1], 1), x.dtype)], -1)
    left, right = x[..., :half], x[..., half:]
    other_pairs = _product_of_others(left * right)
    return concatenate([other_pairs * right, other_pairs * left], -1)[..., :length]


sum = _reduction(register_op("sum", _with(np.add), _sum_rule))
mean = _reduction(register_op("mean", _mean, _mean_rule))
max = _reduction(register_op("max", _with(np.maximum), _extreme_rule))
min = _reduction(register_op("min", _with(np.minimum), _extreme_rule))
prod = _reduction(register_op("prod", _with(np.multiply), _prod_rule))

# Positions and truth values have no slope, so these need no rules.
argmax = _reduction(Op("argmax", np.argmax))
argmin = _reduction(Op("argmin", np.argmin))
any = _reduction(Op("any", _with(np.logical_or)))
all = _reduction(Op("all", _with(np.logical_and)))

_cumsum = register_op(
    "cumsum", np.cumsum, lambda grad, output, x, axis: flip(cumsum(flip(grad, axis), axis), axis)
)


def cumsum(x: Array, axis: int | None = None) -> Array:
    x = arraylike(x)
    return _cumsum(ravel(x) if axis is None or not x.ndim else x, axis=axis or 0)


def _length_rule(grad: Array, output: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    length = _aligned(output, x, axis)
    return _aligned(grad, x, axis) * (length != 0) * (x / (length + (length == 0)))


_length = _reduction(
    register_op(
        "norm", lambda x, axis, keepdims: np.sqrt(sum(x * x, axis, keepdims=keepdims)), _length_rule
    )
)


def norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """NumPy's `linalg.norm`, except for the matrix norms that need singular values."""
    x = arraylike(x)
    x = x if x.dtype.kind == "f" else astype(x, float)
    axes = axes_of(x, axis)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return _length(x, axis, keepdims=keepdims)
    size = arithmetic.abs(x)
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = sum(size, axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return (max if ord > 0 else min)(sums, axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise TypeError(f"norm has no derivative for ord={ord!r} over {len(axes)} axes")
    if abs(ord) == np.inf:
        return (max if ord > 0 else min)(size, axis, keepdims=keepdims)
    if ord in (0, 1):
        return sum(size if ord else arithmetic.sign(size), axis, keepdims=keepdims)
    powers = sum(size**ord, axis, keepdims=keepdims)
    return (powers + (powers == 0)) ** (1 / ord) * (powers != 0)  # slope 0 at 0


def _deviations(x: Array, axis: Axis, ddof: float) -> tuple[Array, float]:
    x = arraylike(x)
    freedom = _count(x, axis) - ddof
    return x - mean(x, axis, keepdims=True), freedom if freedom > 0 else 0


def var(x: Array, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    deviations, freedom = _deviations(x, axis, ddof)
    return sum(arithmetic.square(deviations), axis, keepdims=keepdims) / freedom


def std(x: Array, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    deviations, freedom = _deviations(x, axis, ddof)
    # The mean of equal numbers can be off by a rounding error, which is no direction to follow.
    deviations = deviations - mean(deviations, axis, keepdims=True)
    return _length(deviations, axis, keepdims=keepdims) / math.sqrt(freedom)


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
        lambda grad, output, x, axis, keepdims: _aligned(grad, x, axis) * softmax(x, axis),
    )
)
_softmax_op = register_op("softmax", _softmax, _softmax_rule)
_log_softmax_op = register_op(
    "log_softmax",
    _log_softmax,
    lambda grad, output, x, axis: grad - total(grad, axis, keepdims=True) * np.exp(output),
)


def softmax(x: Array, axis: Axis = -1) -> Array:
    """Probabilities in proportion to `exp(x)`."""
    return _softmax_op(x, axis=axis)


def log_softmax(x: Array, axis: Axis = -1) -> Array:
    """`log(softmax(x))`, without the rounding to zero in between."""
    return _log_softmax_op(x, axis=axis)
