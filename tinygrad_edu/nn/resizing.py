"""Layers that give signals and images another size, one axis after the other."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .. import ops
from ..core import Array, Shape, arraylike
from ..ops.resampling import Taps, resample
from ..ops.signatures import composite, unary
from ..tensors import Tensor
from .checking import Sizes, as_floats, name_of, one_of, per_axis, shape_error, unusual, whole
from .module import Module

Factors: TypeAlias = float | Sequence[float]
OptionalSizes: TypeAlias = int | Sequence[int | None]

_SMOOTH_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # the axes of each
_MODES = ("nearest", "nearest-exact", "area", *_SMOOTH_MODES)


@unary
@composite
def interpolate(
    input: Array,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Array:
    """Resize the axes after (batch, channels), either to `size` or by `scale_factor`.

    With `align_corners` the first and last samples stay where they are. Without it, the outer
    edges of the image do. `recompute_scale_factor` takes the scale from the rounded size.
    """
    _check_settings("interpolate", size, scale_factor, mode, align_corners)
    x = arraylike(input) if mode.startswith("nearest") else as_floats(input)
    axes = _SMOOTH_MODES.get(mode, max(x.ndim - 2, 1))
    if x.ndim != axes + 2 or 0 in x.shape[2:]:
        fix = f"the mode {mode!r} resizes {axes} after the batch's axis and the channels'"
        raise shape_error("interpolate", f"(batch, channels{', size' * axes})", x, fix)
    old = x.shape[2:]
    if scale_factor is not None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * axes
        size = [math.floor(n * factor) for n, factor in zip(old, factors, strict=False)]
        if len(factors) != axes or min(size) < 1:
            raise ValueError(f"interpolate cannot scale the size {old} by {scale_factor}")
    for axis, new in reversed([*enumerate(per_axis("interpolate", "size", size, axes))]):
        # In these cases PyTorch takes the scale from the sizes, whatever was asked for.
        doubles = mode == "nearest" and axes == 2 and new in (old[axis], 2 * old[axis])
        stays = mode.endswith("linear") and new == old[axis]
        is_rounded = scale_factor is None or recompute_scale_factor or doubles or stays
        step = old[axis] / new if is_rounded else 1 / factors[axis]
        taps = _taps(mode, old[axis], new, step, bool(align_corners))
        x = resample(x, taps=taps, axis=2 + axis)
    return x


@functools.lru_cache(maxsize=64)
def _taps(mode: str, old: int, new: int, step: float, align_corners: bool) -> Taps:
    """What each new sample is made of. Neighbouring ones lie `step` old samples apart."""
    rows = np.arange(new)
    if mode == "area":
        starts, stops = rows * old // new, -(-(rows + 1) * old // new)
        columns = starts + np.arange((stops - starts).max())[:, None]
        weights = (columns < stops) / (stops - starts)
    elif mode.startswith("nearest"):  # PyTorch finds these places in float32
        places = (rows + 0.5 * (mode == "nearest-exact")).astype(np.float32) * np.float32(step)
        columns, weights = places.astype(int)[None], np.ones((1, new))
    else:
        places = rows * (old - 1) / max(new - 1, 1) if align_corners else (rows + 0.5) * step - 0.5
        reach = 2 if mode == "bicubic" else 1
        columns = np.floor(places).astype(int) + np.arange(1 - reach, 1 + reach)[:, None]
        distances = np.abs(columns - places)
        weights = _cubic(distances) if mode == "bicubic" else 1 - distances
    used = weights != 0
    rows, columns = np.broadcast_to(rows, used.shape), columns.clip(0, old - 1)
    return Taps(rows[used], columns[used], weights[used], (new, old))


def _cubic(d: Array, a: float = -0.75) -> Array:
    """The weight of a sample at the distance `d`, in Keys's cubic convolution."""
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a)


def _check_settings(
    owner: object, size: Sizes | None, factor: Factors | None, mode: str, align: bool | None
) -> None:
    if (size is None) == (factor is None):
        raise ValueError(f"{name_of(owner)} expected either size or scale_factor, and not both")
    if one_of(owner, "mode", mode, _MODES) not in _SMOOTH_MODES and align is not None:
        raise ValueError(f"{name_of(owner)} has no align_corners in the mode {mode!r}")


class Upsample(Module):
    """Resize signals or images, as `functional.interpolate` does. A number alone is a `size`.

    >>> Upsample(scale_factor=2)([[[1.0, 2.0]]])
    array([[[1., 1., 2., 2.]]])
    """

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        _check_settings(self, size, scale_factor, mode, align_corners)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, x: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(x, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        amount = f"scale_factor={self.scale_factor}" if self.size is None else f"size={self.size}"
        return f"{amount}, mode={self.mode!r}{unusual(self, align_corners=None)}"


@unary
@composite
def adaptive_avg_pool2d(input: Array, output_size: OptionalSizes) -> Array:
    """Average over windows that are chosen to give `output_size`. None keeps an axis as it is."""
    name, x = "adaptive_avg_pool2d", as_floats(input)
    if x.ndim not in (3, 4) or 0 in x.shape[-2:]:
        raise shape_error(name, "(batch, channels, height, width)", x, "reshape it to that")
    old = x.shape[-2:]
    new = _output_size(name, output_size, old)
    if new == (1, 1):
        return ops.mean(x, (-2, -1), keepdims=True)
    for axis in (0, 1):
        taps = _taps("area", old[axis], new[axis], old[axis] / new[axis], False)
        x = resample(x, taps=taps, axis=x.ndim - 2 + axis)
    return x


def _output_size(owner: object, sizes: OptionalSizes, old: Shape) -> Shape:
    both = sizes if isinstance(sizes, Sequence) and len(sizes) == 2 else (sizes, sizes)
    return tuple(
        whole(owner, "output_size", old[a] if n is None else n) for a, n in enumerate(both)
    )


class AdaptiveAvgPool2d(Module):
    """Average images of any size down to `output_size`. With 1, that is each channel's mean."""

    def __init__(self, output_size: OptionalSizes) -> None:
        _output_size(self, output_size, (1, 1))
        self.output_size = output_size

    def forward(self, x: Tensor) -> Tensor:
        return adaptive_avg_pool2d(x, self.output_size)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"
