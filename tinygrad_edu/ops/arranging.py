"""NumPy's further ways to turn, shift, cut and mask an array, built from the basic ones."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Array, Axis, arraylike
from .indexing import flip, split
from .selection import where
from .shapes import (
    along,
    arraylikes,
    at_least,
    axes_of,
    concatenate,
    copy,
    moveaxis,
    ravel,
    reshape,
    swapaxes,
)  # fmt: skip
from .signatures import composite, joining, splitting, unary


@unary
@composite
def roll(x: Array, shift: int | Sequence[int], axis: Axis = None) -> Array:
    """Shift the elements along. Those that fall off the end come back in at the start."""
    x = arraylike(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for places, a in np.broadcast(shift, axes):
        cut = -int(places) % max(x.shape[a], 1)
        end, start = along(a, x.ndim, slice(cut, None)), along(a, x.ndim, slice(cut))
        x = concatenate([x[end], x[start]], int(a))
    return x if axes else copy(x)


@unary
@composite
def fftshift(x: Array, axes: Axis = None) -> Array:
    """Roll by half the length, which puts a spectrum's zero frequency in the middle."""
    x = arraylike(x)
    return roll(x, [x.shape[a] // 2 for a in axes_of(x, axes)], axes_of(x, axes))


@unary
@composite
def ifftshift(x: Array, axes: Axis = None) -> Array:
    """Undo `fftshift`."""
    x = arraylike(x)
    return roll(x, [-(x.shape[a] // 2) for a in axes_of(x, axes)], axes_of(x, axes))


@unary
def rollaxis(x: Array, axis: int, start: int = 0) -> Array:
    """Move `axis` so that it lies before the axis `start`."""
    x = arraylike(x)
    axis = normalize_axis_index(axis, x.ndim)
    start = start if start == x.ndim else normalize_axis_index(start, x.ndim)
    return moveaxis(x, axis, start - (axis < start))


@unary
@composite
def rot90(x: Array, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """Turn `k` times by a right angle, from the first of `axes` towards the second."""
    x = arraylike(x)
    first, second = axes_of(x, axes)
    flipped = flip(x, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


def _up_to_diagonal(x: Array, k: int) -> Array:
    if not x.ndim:
        raise ValueError("expected a matrix to take a triangle of, but found a single number")
    return np.tri(x.shape[-2:][0], x.shape[-1], k, bool)


@unary
@composite
def tril(x: Array, k: int = 0) -> Array:
    """Each matrix with zeros above its `k`-th diagonal."""
    x = arraylike(x)
    return where(_up_to_diagonal(x, k), x, False)


@unary
@composite
def triu(x: Array, k: int = 0) -> Array:
    """Each matrix with zeros below its `k`-th diagonal."""
    x = arraylike(x)
    return where(_up_to_diagonal(x, k - 1), False, x)


@unary
def atleast_1d(x: Array) -> Array:
    return at_least(x, 1)


@unary
def atleast_2d(x: Array) -> Array:
    return at_least(x, 2)


@unary
def atleast_3d(x: Array) -> Array:
    x = at_least(x, 2)
    return x if x.ndim > 2 else reshape(x, (*x.shape, 1))


@joining
@composite
def dstack(arrays: Iterable[Array]) -> Array:
    return concatenate([atleast_3d(part) for part in arraylikes(*arrays)], 2)


@splitting
def hsplit(x: Array, indices_or_sections: int | Sequence[int]) -> list[Array]:
    return split(x, indices_or_sections, 1 if np.ndim(x) > 1 else 0)


@splitting
def vsplit(x: Array, indices_or_sections: int | Sequence[int]) -> list[Array]:
    return split(x, indices_or_sections, 0)


@splitting
def dsplit(x: Array, indices_or_sections: int | Sequence[int]) -> list[Array]:
    return split(x, indices_or_sections, 2)
