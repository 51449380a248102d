"""Convolution and pooling over images of shape (batch, channels, height, width).

In the subscripts, `b` is the batch, `c` a channel and `f` a filter. The window is at position
`(y, x)`, and `(i, j)` is a cell in it.
"""

from typing import Any

import numpy as np

from ..core import Array, Op, Shape, register_op
from . import convolution_shortcuts as quick
from .convolution_shortcuts import with_shortcut
from .normalization import sums
from .windows import Window as Window
from .windows import add_into_view

# Unfolding and folding are each other's derivative.


@with_shortcut(quick.unfold)
def _unfold(x: Array, window: Window) -> Array:
    """What the window sees, with shape (*size, batch, channels, *positions)."""
    return window.over(window.pad(x))


@with_shortcut(quick.fold)
def _fold(patches: Array, window: Window, shape: Shape) -> Array:
    """Add each patch to the place that `unfold` would take it from."""
    batch, channels, *size = window.padded(shape)
    padded = add_into_view(
        patches, lambda zeros: window.over(zeros.transpose(0, 3, 1, 2)), (batch, *size, channels)
    )
    return window.inside(padded.transpose(0, 3, 1, 2))


unfold: Op = register_op(
    "unfold", _unfold, lambda grad, output, x, window: fold(grad, window=window, shape=x.shape)
)
fold: Op = register_op(
    "fold", _fold, lambda grad, output, patches, window, shape: unfold(grad, window=window)
)


@with_shortcut(quick.max_pool)
def _max_pool(x: Array, window: Window) -> Array:
    return window.over(window.pad(x, -np.inf)).max((0, 1))


@with_shortcut(quick.find_winners)
def _find_winners(x: Array, largest: Array, window: Window) -> Array:
    return window.over(window.pad(x, np.nan)) == largest


@with_shortcut(quick.count_winners)
def _count_winners(winners: Array, dtype: Any) -> Array:
    return winners.astype(dtype).sum((0, 1))


# Truth values and counts have no slope, so these need no rules.
_winners, _ties = Op("pool_winners", _find_winners), Op("pool_ties", _count_winners)


def _max_pool_rule(grad: Array, output: Array, x: Array, window: Window) -> Array:
    winners = _winners(x, output, window=window)
    return fold(grad / _ties(winners, dtype=grad.dtype) * winners, window=window, shape=x.shape)


max_pool2d = register_op(
    "max_pool2d",
    _max_pool,
    _max_pool_rule,
    wording=["{grad} at the largest element of each window of {0}, and 0 elsewhere"],
)


def _first_max_pool_rule(grad: Array, output: Array, x: Array, window: Window) -> Array:
    cells = window.size[0] * window.size[1]
    ranks = np.arange(cells, 0, -1, dtype=np.min_scalar_type(cells)).reshape(
        *window.size, 1, 1, 1, 1
    )
    ranked = _winners(x, output, window=window) * ranks
    return fold(grad * (ranked == np.max(ranked, (0, 1))), window=window, shape=x.shape)


# The same, but of equal values the first gets all of the gradient, as in PyTorch.
first_max_pool2d = register_op(
    "first_max_pool2d",
    _max_pool,
    _first_max_pool_rule,
    wording=["{grad} at the first largest element of each window of {0}, and 0 elsewhere"],
)


# A convolution ties together images, weights and results. Each of the next three ops computes one
# of them from the other two, so the derivatives of each are the other two ops.


@with_shortcut(quick.conv)
def _conv(x: Array, weight: Array, bias: Array | None = None, *, window: Window) -> Array:
    output = np.einsum("ijbcyx,fcij->byxf", window.over(window.pad(x)), weight)
    return (output if bias is None else output + bias).transpose(0, 3, 1, 2)


@with_shortcut(quick.conv_to_weight)
def _conv_to_weight(x: Array, result: Array, window: Window) -> Array:
    seen = window.over(window.pad(x))
    return np.einsum("ijbcyx,bfyx->ijcf", seen, result).transpose(3, 2, 0, 1)


@with_shortcut(quick.conv_to_input)
def _conv_to_input(result: Array, weight: Array, window: Window, shape: Shape) -> Array:
    before, after = (
        (window.span(0) - 1 - side[0], window.span(1) - 1 - side[1])
        for side in (window.before, window.after)
    )
    if window.stride == (1, 1) and min(before + after) >= 0:  # a convolution itself, turned round
        turned = weight.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1]
        return _conv(result, turned, window=window._replace(before=before, after=after))
    patches = np.einsum("bfyx,fcij->byxijc", result, weight)
    return _fold(patches.transpose(3, 4, 0, 5, 1, 2), window=window, shape=shape)


conv2d: Op = register_op(
    "conv2d",
    _conv,
    lambda grad, output, x, weight, bias=None, *, window: conv2d_input(
        grad, weight, window=window, shape=x.shape
    ),
    lambda grad, output, x, weight, bias=None, *, window: conv2d_weight(x, grad, window=window),
    lambda grad, output, x, weight, bias, window: sums(grad, per="channel"),
    bilinear=True,
    wording=[
        "{grad} spread back over each window, weighted by {1}",
        "the sum over the windows of {0} of window * {grad}",
        "{grad} summed over samples and positions",
    ],
)
conv2d_input: Op = register_op(
    "conv2d_input",
    _conv_to_input,
    lambda grad, output, result, weight, window, shape: conv2d(grad, weight, window=window),
    lambda grad, output, result, weight, window, shape: conv2d_weight(grad, result, window=window),
    bilinear=True,
)
conv2d_weight: Op = register_op(
    "conv2d_weight",
    _conv_to_weight,
    lambda grad, output, x, result, window: conv2d_input(
        result, grad, window=window, shape=x.shape
    ),
    lambda grad, output, x, result, window: conv2d(x, grad, window=window),
    bilinear=True,
)
