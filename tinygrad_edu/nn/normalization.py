"""Layers that bring activations to mean 0 and variance 1, and then learn a scale and a shift."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .. import ops
from ..core import Array, value_of
from ..ops.normalization import center, count, mean_square, rescale, spread, sums
from ..writes import updates
from .checking import as_input, float_dtype, shape_error, whole
from .module import Module
from .parameter import Parameter


class LayerNorm(Module):
    """Normalise each sample by itself, over its last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.normalized_shape = shape = tuple(whole(self, "normalized_shape", n) for n in sizes)
        self.eps, self.elementwise_affine = float(eps), elementwise_affine
        dtype = float_dtype(dtype)
        self.weight: Any = Parameter(np.ones(shape, dtype)) if elementwise_affine else None
        self.bias: Any = Parameter(np.zeros(shape, dtype)) if elementwise_affine and bias else None

    def forward(self, x: Array) -> Array:
        x, shape = _as_floats(x, self.weight), self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            expected = f"(..., {', '.join(map(str, shape))})"
            raise shape_error(self, expected, x, "normalized_shape must equal the last axes")
        size = math.prod(shape)
        centered = center(_reshaped(x, (x.size // size, size)), per="row")
        output = rescale(centered, (mean_square(centered, per="row") + self.eps) ** -0.5)
        if self.weight is not None:
            learned = [_reshaped(p, (size,)) for p in (self.weight, self.bias) if p is not None]
            output = rescale(output, *learned)
        return _reshaped(output, x.shape)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


class _BatchNorm(Module):
    _layouts: ClassVar[dict[int, str]]  # by number of axes
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_features = whole(self, "num_features", num_features)
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"{type(self).__name__} expected momentum from 0 to 1: {momentum}")
        self.eps, self.momentum = float(eps), momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        ones = np.ones(num_features, float_dtype(dtype))
        self.weight: Any = Parameter(ones) if affine else None
        self.bias: Any = Parameter(0 * ones) if affine else None
        starts = {"running_mean": 0 * ones, "running_var": ones, "num_batches_tracked": np.int64(0)}
        for name, start in starts.items():
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, x: Array) -> Array:
        x = _as_floats(x, self.running_mean if self.weight is None else self.weight)
        if x.ndim not in self._layouts or x.shape[1] != self.num_features:
            expected = " or ".join(self._layouts.values()).replace("C", str(self.num_features))
            raise shape_error(self, expected, x, "num_features must equal the size of axis 1")
        if x.size <= self.num_features and (self.training or self.running_mean is None):
            fix = "one sample has no variance, so call model.eval(), or batch with drop_last=True"
            raise shape_error(self, f"(at least 2, {self.num_features}, ...)", x, fix)
        if self.training or self.running_mean is None:
            centered = center(x, per="channel")
            variance = mean_square(centered, per="channel")
            if self.running_mean is not None and self.track_running_stats:
                self._track(value_of(x), value_of(variance))
        else:
            centered, variance = x - spread(self.running_mean, x), self.running_var
        factor = (variance + self.eps) ** -0.5
        if self.weight is None:
            return rescale(centered, factor)
        return rescale(centered, factor * self.weight, self.bias)

    def _track(self, x: Array, variance: Array) -> None:
        n, batches = count(x, per="channel"), value_of(self.num_batches_tracked) + 1
        rate = 1 / batches if self.momentum is None else self.momentum
        running = [self.running_mean, self.running_var]
        current = [sums(x, per="channel") / n, variance * (n / (n - 1))]
        moved = [
            ((1 - rate) * value_of(old) + rate * new).astype(old.dtype)
            for old, new in zip(running, current, strict=True)
        ]
        updates.update([*running, self.num_batches_tracked], [*moved, batches])

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={self.affine}, track_running_stats={self.track_running_stats}"
        )


class BatchNorm1d(_BatchNorm):
    """Normalise each feature over the batch, and after `eval()` by the running statistics.

    With `momentum=None` those are plain averages over all batches so far.
    """

    _layouts: ClassVar = {2: "(batch, C)", 3: "(batch, C, length)"}


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for the channels of images."""

    _layouts: ClassVar = {4: "(batch, C, height, width)"}


def _as_floats(x: Array, like: Any) -> Array:
    x = as_input(x, like)
    return x if x.dtype.kind == "f" else ops.astype(x, float if like is None else like.dtype)


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else x.reshape(shape)
