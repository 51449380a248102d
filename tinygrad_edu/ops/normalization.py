"""The steps of normalising the rows or the columns of a matrix.

Plain operators could do each of them, but would make several more passes over the matrix.
"""

import numpy as np

from ..arrays import Array
from ..graph import Op
from ..registry import register_op
from .shortcuts import total

center: Op = register_op(
    "center",
    lambda x, axis: x - total(x, axis, keepdims=True) / x.shape[axis],
    lambda grad, output, x, axis: center(grad, axis=axis),
)


def _sum_of_products(a: Array, b: Array, axis: int) -> Array:
    """`(a * b).sum(axis)`, shaped to broadcast against them: a column, or a flat row."""
    return np.vecdot(a, b)[:, None] if axis else np.einsum("ij,ij->j", a, b)


sum_of_products = register_op(
    "sum_of_products",
    _sum_of_products,
    lambda grad, output, a, b, axis: grad * b,
    lambda grad, output, a, b, axis: grad * a,
)
mean_square = register_op(
    "mean_square",
    lambda x, axis: _sum_of_products(x, x, axis) / x.shape[axis],
    lambda grad, output, x, axis: grad * (2 / x.shape[axis]) * x,
)


def _rescale(x: Array, factor: Array, shift: Array = None) -> Array:
    """`x * factor + shift`, where `factor` is a column or a flat row."""
    output = x * factor
    if shift is None:
        return output
    return np.add(output, shift, out=output if output.dtype == shift.dtype else None)


rescale = register_op(
    "rescale",
    _rescale,
    lambda grad, output, x, factor, shift=None: grad * factor,
    lambda grad, output, x, factor, shift=None: sum_of_products(grad, x, axis=factor.ndim - 1),
    lambda grad, output, x, factor, shift: grad,
)
