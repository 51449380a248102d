"""Evenly spaced numbers, and the differences between neighbours."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Array, Axis, Data, Variable, arraylike
from .selection import where
from .shapes import along, arraylikes, astype, axes_of, broadcast_to, concatenate, moveaxis
from .signatures import composite, unary


@composite
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    *,
    retstep: bool = False,
    axis: int = 0,
) -> Any:
    """NumPy's `linspace`, whose ends may be tensors."""
    fractions = np.linspace(0, 1, num, endpoint)
    if not isinstance(start, Variable) and not isinstance(stop, Variable):
        return np.linspace(start, stop, num, endpoint, axis=axis)
    start, stop = arraylikes(start, stop)
    span = 1.0 * stop - start
    fractions = fractions.astype(span.dtype).reshape((num,) + (1,) * span.ndim)
    numbers = moveaxis(where(fractions == 1, stop, start + fractions * span), 0, axis)
    return (numbers, span / (num - endpoint if num > endpoint else np.nan)) if retstep else numbers


@unary
@composite
def diff(
    x: Array, n: int = 1, axis: int = -1, prepend: Data | None = None, append: Data | None = None
) -> Array:
    """Each element less the one before it, `n` times over."""
    x = arraylike(x)
    if n < 0:
        raise ValueError(f"diff expected n to be at least 0, but found {n}")
    if n == 0:
        return x
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        parts = arraylikes(*[part for part in (prepend, x, append) if part is not None])
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = x[along(axis, x.ndim, np.s_[1:])], x[along(axis, x.ndim, np.s_[:-1])]
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


@composite
def gradient(f: Data, *spacings: Data, axis: Axis = None, edge_order: int = 1) -> Any:
    """NumPy's estimate of slopes from sampled values, one array for each axis. See also `grad`.

    A spacing is the distance between samples, or a vector of their positions.
    """
    f = arraylike(f)
    axes = axes_of(f, axis)
    if not spacings or (len(spacings) == 1 and not np.ndim(spacings[0])):
        spacings = (spacings or (1,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient found {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2) or any(f.shape[a] <= edge_order for a in axes):
        raise ValueError(
            "gradient expected edge_order 1 or 2, and more samples than that along each axis, but "
            f"found edge_order={edge_order} and shape {f.shape}"
        )
    f = f if f.dtype.kind == "f" else astype(f, float)
    slopes = [_slopes(f, h, a, edge_order) for h, a in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Array, spacing: Data, axis: int, edge_order: int) -> Array:
    """The slopes of the parabolas through each three samples in a row."""
    spacing, count = arraylike(spacing), f.shape[axis]
    if spacing.shape not in ((), (count,)):
        raise ValueError(f"gradient expected {count} positions, but found shape {spacing.shape}")
    steps = diff(astype(spacing, float)) if spacing.ndim else broadcast_to(spacing, count - 1)
    steps = astype(steps, f.dtype).reshape((count - 1,) + (1,) * (f.ndim - 1))
    chords = diff(moveaxis(f, axis, 0), axis=0) / steps
    bends = diff(chords, axis=0) / (steps[:-1] + steps[1:])
    first, last = chords[:1], chords[-1:]
    if edge_order == 2:
        first, last = first - steps[0] * bends[:1], last + steps[-1] * bends[-1:]
    return moveaxis(concatenate([first, chords[:-1] + steps[:-1] * bends, last]), 0, axis)
