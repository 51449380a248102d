"""Broadcasting, and the one place where a gradient is summed back to its input's shape."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..graph import Node
from ..registry import register_op
from .shapes import astype
from .shortcuts import total


def _broadcast_to(x: Array, shape: Shape) -> Array:
    if isinstance(x, np.ndarray | np.generic) and x.ndim <= len(shape) and math.prod(shape) < 8192:
        output = np.empty(shape, x.dtype)  # a small copy is quicker than NumPy's view
        output[...] = x
        return output
    return np.broadcast_to(x, shape)


stretch = register_op("broadcast_to", _broadcast_to, lambda grad, output, x, shape: grad)


def broadcast_to(x: Array, shape: int | Sequence[int]) -> Array:
    return stretch(x, shape=shape if type(shape) is tuple else np.broadcast_shapes(shape))


def _summed(x: Array, axis: Any, shape: Shape) -> Array:
    sums = total(x, axis)
    return sums if sums.shape == shape else sums.reshape(shape)


_sum_to = register_op(
    "sum_to",
    _summed,
    lambda grad, output, x, axis, shape: stretch(grad, shape=x.shape),
)


def unbroadcast(part: Array, node: Node, position: int) -> Array:
    """Give what a rule returned the shape and dtype of the input at `position`."""
    output, value = node.saved[0], node.saved[position + 1]
    if part.shape != value.shape:
        axis = broadcast_axes(value.shape, part.shape, output.shape)
        if axis is None or (part.ndim > output.ndim and part.ndim > max(map(np.ndim, node.saved))):
            raise ValueError(
                f"the rule of {node.op} returned shape {part.shape} for input {position}, which "
                f"has shape {value.shape} (the output has {output.shape}): a rule returns one "
                "gradient for each element of its input"
            )
        if isinstance(part, Node):
            part = _sum_to(part, axis=axis, shape=value.shape)
        else:
            part = _summed(part, axis, value.shape)
    return part if part.dtype == value.dtype else astype(part, value.dtype)


@functools.lru_cache(maxsize=1024)
def broadcast_axes(small: Shape, large: Shape, output: Shape) -> Any:
    """The axes of `large` along which the op repeated an input of shape `small`, else None."""
    added = len(large) - len(small)
    if added < 0:
        return None
    axes = [a for a, size in enumerate(large) if a < added or small[a - added] != size]
    for axis in axes:
        from_end = axis - len(large)
        in_output = output[from_end:][:1] if -from_end <= len(output) else ()
        if axis < added:  # batch axes lead, however many axes the op consumed
            in_output += output[axis : axis + 1]
        elif small[axis - added] != 1:
            return None
        if large[axis] not in in_output:
            return None
    return axes[0] if len(axes) == 1 else tuple(axes)
