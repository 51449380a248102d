"""The steps of normalising `per="row"` of a matrix, or `per="channel"` (axis 1) of a batch.

A statistic per row is a column, and one per channel is a flat vector. Plain operators could do
each step, but would make several more passes over the data.
"""

import math

import numpy as np

from ..core import Array, Op, Shape, register_op
from ..core.sums import exact_total, total


def count(x: Array, per: str) -> int:
    """How many elements go into one statistic."""
    return int(x.shape[1] if per == "row" else x.shape[0] * math.prod(x.shape[2:]))


def sums(x: Array, per: str) -> Array:
    if per == "row":
        return total(x, 1, keepdims=True)
    return total_by_sample(x, (0, *range(2, x.ndim)))


def total_by_sample(x: Array, axes: Shape) -> Array:
    """The sum over axis 0 and some later ones. Adding up whole samples first is far quicker."""
    if len(axes) == 1 or type(x) is not np.ndarray:
        return total(x, axes[0] if len(axes) == 1 else axes)
    return total(exact_total(x, 0), tuple(axis - 1 for axis in axes[1:]))


def _sum_of_products(a: Array, b: Array, per: str) -> Array:
    """`sums(a * b)`, without storing the products."""
    if per == "row":
        return np.vecdot(a, b)[:, None]
    # einsum adds one term at a time, which over a long batch would lose float32's digits.
    if len(a) > 4096 or not type(a) is type(b) is np.ndarray:
        return sums(a * b, per)
    sample = np.einsum("i...,i...->...", a, b)
    return sample if a.ndim == 2 else total(sample, tuple(range(1, sample.ndim)))


def spread(statistic: Array, x: Array) -> Array:
    """The statistic in a shape that broadcasts against `x`."""
    if x.ndim == 2:
        return statistic
    statistic = statistic.reshape((-1,) + (1,) * (x.ndim - 2))
    if type(x) is np.ndarray is type(statistic) and len(x) > 1 and x.size > 4096:
        # A whole sample, laid out like `x`, lets NumPy work in long runs wherever the channels lie.
        sample = np.empty_like(x[0], statistic.dtype)
        sample[...] = statistic
        return sample
    return statistic


def _rescale(x: Array, factor: Array, shift: Array | None = None) -> Array:
    """`x * factor + shift`, with a factor per row or per channel, and a shift per channel."""
    output = x * spread(factor, x)
    if shift is None:
        return output
    return np.add(output, spread(shift, x), out=output if output.dtype == shift.dtype else None)


center: Op = register_op(
    "center",
    lambda x, per: x - spread(sums(x, per) / count(x, per), x),
    lambda grad, output, x, per: center(grad, per=per),
    wording=["{grad} - the mean of {grad} in each {per}"],
)
mean_square = register_op(
    "mean_square",
    lambda x, per: _sum_of_products(x, x, per) / count(x, per),
    lambda grad, output, x, per: rescale(x, grad * (2 / count(x, per))),
    wording=["{grad} * 2 * {0} / the number of elements in a {per}"],
)
sum_of_products: Op = register_op(
    "sum_of_products",
    _sum_of_products,
    lambda grad, output, a, b, per: rescale(b, grad),
    lambda grad, output, a, b, per: rescale(a, grad),
    bilinear=True,
)
rescale: Op = register_op(
    "rescale",
    _rescale,
    lambda grad, output, x, factor, shift=None: rescale(grad, factor),
    lambda grad, output, x, factor, shift=None: sum_of_products(
        grad, x, per="row" if factor.ndim == 2 else "channel"
    ),
    lambda grad, output, x, factor, shift: sums(grad, per="channel"),
    bilinear=True,
    wording=[
        "{grad} * {1}",
        "{grad} * {0}, summed over each row or channel",
        "{grad} summed over each channel",
    ],
)
