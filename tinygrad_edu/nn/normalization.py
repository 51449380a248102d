"""Layers that bring activations to mean 0 and variance 1, and then learn a scale and a shift.

They differ in which values share a mean and a variance: those of one sample (`layer_norm`), of a
group of its channels (`group_norm`), or of one channel in the whole batch (`batch_norm`).
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from .. import ops
from ..core import Array, Data, Shape, arraylike, value_of
from ..ops.normalization import center, count, mean_square, rescale, spread, sums
from ..ops.signatures import composite, unary
from ..tensors import Tensor
from ..writes import updates
from .checking import (
    DType,
    Sizes,
    as_floats,
    check_shapes,
    float_dtype,
    reshaped,
    shape_error,
    whole,
)  # fmt: skip
from .module import Module
from .parameter import Parameter


def _standardized_rows(x: Array, rows: int, length: int, eps: float) -> Array:
    centered = center(reshaped(x, (rows, length)), per="row")
    return rescale(centered, (mean_square(centered, per="row") + eps) ** -0.5)


def _scaled_and_shifted(x: Array, weight: Data | None, bias: Data | None) -> Array:
    """`x * weight + bias`, with one of each for every channel."""
    learned = [reshaped(arraylike(p), x.shape[1:2]) for p in (weight, bias) if p is not None]
    if weight is None:
        return x + spread(learned[0], x) if learned else x
    return rescale(x, *learned)


def _ones_and_zeros(
    shape: Sizes, weight: bool, bias: bool, dtype: DType
) -> tuple[Parameter | None, Parameter | None]:
    ones = np.ones(shape, float_dtype(dtype))
    return Parameter(ones) if weight else None, Parameter(0 * ones) if weight and bias else None


@unary
@composite
def layer_norm(
    input: Array,
    normalized_shape: Sizes,
    weight: Data | None = None,
    bias: Data | None = None,
    eps: float = 1e-5,
) -> Array:
    """Normalise each sample by itself, over its last axes, which have `normalized_shape`."""
    x, shape = as_floats(input, weight), _as_shape("layer_norm", normalized_shape)
    if x.shape[-len(shape) :] != shape:
        expected = f"(..., {', '.join(map(str, shape))})"
        raise shape_error("layer_norm", expected, x, "normalized_shape must equal the last axes")
    check_shapes("layer_norm", shape, "it must have normalized_shape", weight=weight, bias=bias)
    rows = _standardized_rows(x, math.prod(x.shape[: -len(shape)]), math.prod(shape), eps)
    return reshaped(_scaled_and_shifted(rows, weight, bias), x.shape)


def _as_shape(owner: object, sizes: Sizes) -> Shape:
    listed = sizes if isinstance(sizes, tuple | Sequence) else [sizes]
    return tuple([whole(owner, "normalized_shape", size) for size in listed])


class LayerNorm(Module):
    """Normalise each sample by itself, over its last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DType = None,
    ) -> None:
        self.normalized_shape = shape = _as_shape(self, normalized_shape)
        self.eps, self.elementwise_affine = float(eps), elementwise_affine
        self.weight, self.bias = _ones_and_zeros(shape, elementwise_affine, bias, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


@unary
@composite
def group_norm(
    input: Array,
    num_groups: int,
    weight: Data | None = None,
    bias: Data | None = None,
    eps: float = 1e-5,
) -> Array:
    """Normalise each sample by itself, in `num_groups` groups of neighbouring channels."""
    x, groups = as_floats(input, weight), whole("group_norm", "num_groups", num_groups)
    if x.ndim < 2 or x.shape[1] % groups:
        expected = f"(batch, a multiple of {groups}, ...)"
        raise shape_error("group_norm", expected, x, "num_groups must divide the size of axis 1")
    fix = "num_channels must equal the size of the input's axis 1"
    check_shapes("group_norm", x.shape[1:2], fix, weight=weight, bias=bias)
    rows = _standardized_rows(x, x.shape[0] * groups, math.prod(x.shape[1:]) // groups, eps)
    return _scaled_and_shifted(reshaped(rows, x.shape), weight, bias)


class GroupNorm(Module):
    """Normalise each sample in groups of channels. Unlike `BatchNorm2d`, it suits small batches."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DType = None,
        bias: bool = True,
    ) -> None:
        self.num_groups = whole(self, "num_groups", num_groups)
        self.num_channels = whole(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(
                f"GroupNorm cannot split {num_channels} channels in {num_groups} groups"
            )
        self.eps, self.affine = float(eps), affine
        self.weight, self.bias = _ones_and_zeros(num_channels, affine, bias, dtype)

    def forward(self, x: Tensor) -> Tensor:
        if value_of(x).shape[1:2] != (self.num_channels,):
            fix = "num_channels must equal the size of axis 1"
            raise shape_error("group_norm", f"(batch, {self.num_channels}, ...)", x, fix)
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}"


@unary
@composite
def batch_norm(
    input: Array,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Data | None = None,
    bias: Data | None = None,
    training: bool = False,
    momentum: float | Array = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Normalise each channel by the running statistics, or in training by the batch's own.

    Training also moves the running statistics towards the batch's, by the share `momentum`.
    """
    x = as_floats(input, running_mean if weight is None else weight)
    if x.ndim < 2:
        raise shape_error("batch_norm", "(batch, channels, ...)", x, "make each sample a row")
    check_shapes(
        "batch_norm", x.shape[1:2], "it needs one value for each channel along the input's axis 1",
        running_mean=running_mean, running_var=running_var, weight=weight, bias=bias,
    )  # fmt: skip
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("batch_norm needs running_mean and running_var, or in training neither")
    if training:
        if count(x, per="channel") < 2:
            fix = "one sample has no variance, so call model.eval(), or batch with drop_last=True"
            raise shape_error("batch_norm", f"(at least 2, {x.shape[1]}, ...)", x, fix)
        centered = center(x, per="channel")
        variance = mean_square(centered, per="channel")
        if running_mean is not None and running_var is not None:
            _track([running_mean, running_var], value_of(x), value_of(variance), momentum)
    else:
        centered, variance = x - spread(arraylike(running_mean), x), arraylike(running_var)
    factor = (variance + eps) ** -0.5
    return _scaled_and_shifted(
        centered, factor if weight is None else factor * arraylike(weight), bias
    )


def _track(running: list[Tensor], x: Array, variance: Array, rate: float | Array) -> None:
    if not all(isinstance(statistic, Tensor) for statistic in running):
        raise TypeError("batch_norm updates running_mean and running_var, so they must be Tensors")
    n = count(x, per="channel")
    current = [sums(x, per="channel") / n, variance * (n / (n - 1))]
    moved = [
        ((1 - rate) * old + rate * new).astype(old.dtype)
        for old, new in zip(map(value_of, running), current, strict=True)
    ]
    updates.update(running, moved)


class _BatchNorm(Module):
    _layouts: ClassVar[dict[int, str]]  # by number of axes
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DType = None,
    ) -> None:
        self.num_features = whole(self, "num_features", num_features)
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"{type(self).__name__} expected momentum from 0 to 1: {momentum}")
        self.eps, self.momentum = float(eps), momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight, self.bias = _ones_and_zeros(num_features, affine, True, dtype)
        ones = np.ones(num_features, float_dtype(dtype))
        starts = {"running_mean": 0 * ones, "running_var": ones, "num_batches_tracked": np.int64(0)}
        for name, start in starts.items():
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, x: Tensor) -> Tensor:
        shape = value_of(x).shape
        if len(shape) not in self._layouts or shape[1] != self.num_features:
            expected = " or ".join(self._layouts.values()).replace("C", str(self.num_features))
            raise shape_error("batch_norm", expected, x, "num_features must equal axis 1's size")
        mean, var, counter = self.running_mean, self.running_var, self.num_batches_tracked
        if not self.training and mean is not None:
            return batch_norm(x, mean, var, self.weight, self.bias, eps=self.eps)
        if not self.training or not self.track_running_stats or counter is None:
            return batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        batches = value_of(counter) + 1
        rate = 1 / batches if self.momentum is None else self.momentum
        output = batch_norm(x, mean, var, self.weight, self.bias, True, rate, self.eps)
        updates.update([counter], [batches])
        return output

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


@unary
@composite
def normalize(input: Array, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Array:
    """Scale the vectors along the axis `dim` to length 1 in the `p`-norm."""
    x = arraylike(input)
    return x / ops.clip(ops.norm(x, p, dim, keepdims=True), eps)
