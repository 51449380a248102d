"""Convolutions of signals (batch, channels, length) and images (batch, channels, height, width).

The batch axis may be left out.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

from .. import ops
from ..core import Array, Data, Shape, arraylike, value_of
from ..ops import convolution
from ..ops.normalization import spread
from ..ops.signatures import binary, composite, unary
from ..tensors import Tensor
from .checking import (
    DType,
    Sizes,
    as_input,
    check_shapes,
    described,
    name_of,
    one_of,
    per_axis,
    reshaped,
    shape_error,
    unusual,
    whole,
)  # fmt: skip
from .layers import default_weights
from .module import Module
from .windows import AXES, as_images, check_fit, laid_out_like, window_of

_NUMPY_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@binary
@composite
def conv1d(
    input: Array,
    weight: Array,
    bias: Data | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slide filters of shape (out_channels, in_channels / groups, length) along signals."""
    return _convolved(1, input, weight, bias, stride, padding, dilation, groups)


@binary
@composite
def conv2d(
    input: Array,
    weight: Array,
    bias: Data | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slide filters of shape (out_channels, in_channels / groups, height, width) over images."""
    return _convolved(2, input, weight, bias, stride, padding, dilation, groups)


def _convolved(
    axes: int,
    input: Data,
    weight: Data,
    bias: Data | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Array:
    name, x = f"conv{axes}d", as_input(input, weight)
    weight = _checked_weight(name, weight, groups, axes)
    _check_channels(name, x, weight.shape[1] * groups, weight.shape)
    check_shapes(name, weight.shape[:1], "each filter has one bias", bias=bias)
    size = weight.shape[2:]
    stride, dilation = (
        per_axis(name, "stride", stride, axes),
        per_axis(name, "dilation", dilation, axes),
    )
    window = window_of(size, stride, *_margins(name, padding, size, stride, dilation), dilation)
    check_fit(name, x, window, axes)
    operands = [as_images(name, x, axes), reshaped(weight, weight.shape[:2] + window.size)]
    operands += [] if bias is None else [arraylike(bias)]
    output = _in_groups(lambda *group: convolution.conv2d(*group, window=window), operands, groups)
    return laid_out_like(x, output, axes)


@binary
@composite
def conv_transpose2d(
    input: Array,
    weight: Array,
    bias: Data | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """What `conv2d` with these settings does to a gradient: each pixel stamps its filter.

    The weight has the shape (in_channels, out_channels / groups, height, width). With a stride,
    `conv2d` takes several sizes to the same one, and `output_padding` chooses among them.
    """
    name, x = "conv_transpose2d", as_input(input, weight)
    weight = _checked_weight(name, weight, groups, 2)
    _check_channels(name, x, weight.shape[0], weight.shape)
    check_shapes(name, (weight.shape[1] * groups,), "each output channel has one bias", bias=bias)
    stride, dilation = per_axis(name, "stride", stride, 2), per_axis(name, "dilation", dilation, 2)
    padding = per_axis(name, "padding", padding, 2, 0)
    extra = _checked_output_padding(name, output_padding, stride, dilation)
    window = window_of(weight.shape[2:], stride, (0, 0), (0, 0), dilation)
    height, width = ((x.shape[a] - 1) * stride[a] + window.span(a) for a in (-2, -1))
    # Padding takes a border away from what the stamps cover, and output padding adds one.
    after = [padding[a] - extra[a] for a in (0, 1)]
    window = window_of(window.size, stride, padding, tuple(max(n, 0) for n in after), dilation)
    height, width = (n - padding[a] - window.after[a] for a, n in enumerate((height, width)))
    if min(height, width, *x.shape[-2:]) < 1:
        raise shape_error(name, "(batch, channels, height, width)", x, "the padding leaves nothing")

    def stamped(images: Array, filters: Array) -> Array:
        shape = (images.shape[0], filters.shape[1], height, width)
        return convolution.conv2d_input(images, filters, window=window, shape=shape)

    output = _in_groups(stamped, [as_images(name, x, 2), weight], groups)
    if min(after) < 0:
        output = pad(output, (0, max(-after[1], 0), 0, max(-after[0], 0)))
    if bias is not None:
        output = output + spread(arraylike(bias), output)
    return laid_out_like(x, output, 2)


def _in_groups(convolve: Callable[..., Array], operands: list[Array], groups: int) -> Array:
    """Each group of the images' channels meets its own share of the weights."""
    if groups == 1:
        return convolve(*operands)
    images, *weights = operands
    parts = [ops.split(images, groups, 1), *(ops.split(weight, groups) for weight in weights)]
    return ops.concatenate([convolve(*group) for group in zip(*parts, strict=True)], 1)


@unary
def pad(
    input: Array, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Array:
    """Add borders: `pad` is (left, right) for the last axis, then (top, bottom), and so on.

    The modes are "constant", "reflect", "replicate" and "circular". A negative width cuts.
    """
    x, mode = arraylike(input), one_of("pad", "mode", mode, list(_NUMPY_MODES))
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(f"pad expected two widths an axis for shape {x.shape}, but found {pad}")
    if value and mode != "constant":
        raise ValueError(f"pad fills in a value only in the mode 'constant', but found {mode!r}")
    widths = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * (x.ndim - len(pad) // 2)][::-1]
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    padded = ops.pad(x, added, _NUMPY_MODES[mode], value or 0)
    if added == widths:
        return padded
    return padded[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)]


def _margins(
    owner: object, padding: Sizes | str, size: Shape, stride: Shape, dilation: Shape
) -> tuple[Shape, Shape]:
    """The padding before and after, for each axis."""
    if not isinstance(padding, str):
        return (both := per_axis(owner, "padding", padding, len(size), 0)), both
    if one_of(owner, "padding", padding, ("same", "valid")) == "valid":
        return (0,) * len(size), (0,) * len(size)
    if max(stride) > 1:
        raise ValueError(f"{name_of(owner)} keeps the 'same' size only with stride 1, not {stride}")
    lost = [gap * (cells - 1) for cells, gap in zip(size, dilation, strict=True)]
    return tuple(n // 2 for n in lost), tuple(n - n // 2 for n in lost)


def _checked_output_padding(owner: object, given: Sizes, stride: Shape, dilation: Shape) -> Shape:
    extra = per_axis(owner, "output_padding", given, 2, 0)
    if any(extra[axis] >= max(stride[axis], dilation[axis]) for axis in (0, 1)):
        raise ValueError(
            f"{name_of(owner)} expected output_padding below the stride {stride} or the dilation "
            f"{dilation}, but found {given}"
        )
    return extra


def _checked_weight(function: str, weight: Data, groups: int, axes: int) -> Array:
    weight = arraylike(weight)
    if weight.ndim != axes + 2 or weight.shape[0] % whole(function, "groups", groups):
        fix = f"it needs {axes + 2} axes, and groups={groups} must divide the first"
        raise shape_error(function, f"(channels, channels, {AXES[axes]})", weight, fix, "a weight")
    return weight


def _check_channels(function: str, x: Array, channels: int, weight: Shape) -> None:
    axes = len(weight) - 2
    is_batch = x.ndim == axes + 2
    if (is_batch or x.ndim == axes + 1) and x.shape[-axes - 1] == channels:
        return
    if x.ndim == axes + 1 and channels == 1:
        fix = "give a batch with one channel its channel axis, with x[:, None]"
    elif is_batch and x.shape[-1] == channels:
        fix = f"move the channels forward, with x.transpose{(0, axes + 1, *range(1, axes + 1))}"
    else:
        fix = "in_channels must equal the size of axis 1" if is_batch else "reshape it to that"
    raise shape_error(
        function, f"(batch, {channels}, {AXES[axes]}) for its weight {weight}", x, fix
    )


class _Filters(Module):
    """The settings that all convolutions have."""

    axes: ClassVar[int]
    bias: Tensor | None

    def __init__(
        self, inputs: int, outputs: int, size: Sizes, stride: Sizes, dilation: Sizes, groups: int
    ) -> None:
        self.in_channels = whole(self, "in_channels", inputs)
        self.out_channels = whole(self, "out_channels", outputs)
        self.kernel_size = per_axis(self, "kernel_size", size, self.axes)
        self.stride = per_axis(self, "stride", stride, self.axes)
        self.dilation = per_axis(self, "dilation", dilation, self.axes)
        self.groups = whole(self, "groups", groups)
        if inputs % groups or outputs % groups:
            raise ValueError(
                f"{name_of(self)} cannot split {inputs} and {outputs} channels in {groups} groups"
            )

    def _settings(self, **usual: object) -> str:
        others = unusual(
            self, padding=(0,) * self.axes, dilation=(1,) * self.axes, groups=1, **usual
        )
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}{others}{', bias=False' * (self.bias is None)}"
        )


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: DType = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        before, _ = _margins(self, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else before
        modes = ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = one_of(self, "padding_mode", padding_mode, modes)
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = default_weights(shape, out_channels if bias else None, dtype)

    def forward(self, x: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            margins = _margins(self, padding, self.kernel_size, self.stride, self.dilation)
            widths = [side[axis] for axis in reversed(range(self.axes)) for side in margins]
            x, padding = pad(x, widths, self.padding_mode), (0,) * self.axes
        convolve = conv1d if self.axes == 1 else conv2d
        return convolve(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        return self._settings(padding_mode="zeros")


class Conv1d(_Conv):
    """Slide `out_channels` filters along signals of shape (batch, in_channels, length)."""

    axes = 1


class Conv2d(_Conv):
    """Slide `out_channels` filters over the images. `padding` may also be "same" or "valid".

    >>> import numpy as np
    >>> Conv2d(3, 8, kernel_size=3, stride=2, padding=1)(np.ones((5, 3, 28, 28))).shape
    (5, 8, 14, 14)
    """

    axes = 2


class ConvTranspose2d(_Filters):
    """Undo the change of shape that a `Conv2d` with the same settings makes, as a decoder does.

    >>> import numpy as np
    >>> ConvTranspose2d(8, 3, kernel_size=4, stride=2, padding=1)(np.ones((5, 8, 14, 14))).shape
    (5, 3, 28, 28)
    """

    axes = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        *,
        dtype: DType = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = per_axis(self, "padding", padding, 2, 0)
        self.output_padding = _checked_output_padding(
            self, output_padding, self.stride, self.dilation
        )
        self.padding_mode = one_of(self, "padding_mode", padding_mode, ["zeros"])
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        self.weight, self.bias = default_weights(shape, out_channels if bias else None, dtype)

    def forward(self, x: Data, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._to_reach(output_size, x)
        return conv_transpose2d(
            x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )

    def _to_reach(self, size: Sequence[int], x: Data) -> Shape:
        """The output padding that gives this height and width."""
        shape, window = (
            value_of(x).shape,
            window_of(self.kernel_size, (1,), (0,), (0,), self.dilation),
        )
        least = [
            (shape[a] - 1) * self.stride[a] + window.span(a) - 2 * self.padding[a] for a in (-2, -1)
        ]
        extra = tuple(size[a] - least[a] for a in (-2, -1))
        if not all(0 <= extra[a] < self.stride[a] for a in (0, 1)):
            raise ValueError(
                f"{described('conv_transpose2d')} cannot take shape {shape} to output_size={size}: "
                f"expected {tuple(least)}, or more by less than the stride"
            )
        return extra

    def extra_repr(self) -> str:
        return self._settings(output_padding=(0, 0))
