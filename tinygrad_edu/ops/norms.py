"""The norms of vectors and of matrices."""

import math
from typing import Any

import numpy as np

from ..core import Array, Axis, Shape, arraylike, value_of
from . import arithmetic
from .reductions import length, max, min, sum
from .selection import where
from .shapes import astype, axes_of, expand_dims, moveaxis, reshape
from .signatures import composite, unary
from .spectral import is_zero, svdvals


@unary
@composite
def norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """NumPy's `linalg.norm`: a vector norm over one axis, or a matrix norm over two."""
    x = arraylike(x)
    x = x if x.dtype.kind == "f" else astype(x, float)
    axes = axes_of(x, axis)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2), ("f", 2)):
        return length(x, axis, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _of_vectors(x, ord, axes[0], keepdims)
    if len(axes) == 2 and ord in (1, -1, 2, -2, np.inf, -np.inf, "nuc"):
        return _of_matrices(x, ord, axes, keepdims)
    raise ValueError(
        f"norm has no ord={ord!r} over {len(axes)} axes of shape {x.shape}: a vector norm takes "
        "one axis and a number, and a matrix norm two axes and 'fro', 'nuc', ±1, ±2 or ±inf"
    )


def _extreme(sizes: Array, ord: float, axis: Axis, keepdims: bool) -> Array:
    reduce = min if ord < 0 else max if sizes.size else sum  # the largest of no sizes is 0
    return reduce(sizes, axis, keepdims=keepdims)


def _of_vectors(x: Array, ord: float, axis: int, keepdims: bool) -> Array:
    size = arithmetic.abs(x)
    if abs(ord) == np.inf:
        return _extreme(size, ord, axis, keepdims)
    if ord in (0, 1):
        return sum(size if ord else arithmetic.sign(size), axis, keepdims=keepdims)
    powers = sum(size**ord, axis, keepdims=keepdims)
    return (powers + (powers == 0)) ** (1 / ord) * (powers != 0)  # slope 0 at 0


def _of_matrices(x: Array, ord: Any, axes: Shape, keepdims: bool) -> Array:
    if ord not in (2, -2, "nuc"):  # the sums of the columns, or for infinity of the rows
        sums = sum(arithmetic.abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return _extreme(sums, ord, axes, keepdims)
    values = svdvals(x if axes == (x.ndim - 2, x.ndim - 1) else moveaxis(x, axes, (-2, -1)))
    values = where(is_zero(values), value_of(values), values)  # slope 0 at 0, as for abs
    norms = sum(values, -1) if ord == "nuc" else _extreme(values, ord, -1, keepdims=False)
    return expand_dims(norms, axes) if keepdims else norms


@unary
def vector_norm(x: Array, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The norm of the elements along any number of axes, taken as one vector."""
    x = arraylike(x)
    axes = axes_of(x, axis)
    moved, count = moveaxis(x, axes, range(len(axes))), math.prod(x.shape[a] for a in axes)
    norms = norm(reshape(moved, (count, *moved.shape[len(axes) :])), ord, 0)
    return expand_dims(norms, axes) if keepdims else norms


@unary
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of each matrix in the last two axes."""
    return norm(x, ord, (-2, -1), keepdims)
