"""Layers over images of shape (batch, channels, height, width), or over one without the batch."""

from typing import Any

from .. import ops
from ..core import Array
from ..ops.convolution import Window, conv2d, max_pool2d
from .checking import as_input, pair, shape_error, whole
from .layers import default_weights
from .module import Module

Sizes = int | tuple[int, int]


class Conv2d(Module):
    """Slide `out_channels` filters over the images. `padding` may also be "same" or "valid".

    >>> import numpy as np
    >>> Conv2d(3, 8, kernel_size=3, stride=2, padding=1)(np.ones((5, 3, 28, 28))).shape
    (5, 8, 14, 14)
    """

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
        *,
        dtype: Any = None,
    ) -> None:
        self.in_channels = whole(self, "in_channels", in_channels)
        self.out_channels = whole(self, "out_channels", out_channels)
        self.kernel_size = pair(self, "kernel_size", kernel_size)
        self.stride = pair(self, "stride", stride)
        self.padding = (
            padding if padding in ("same", "valid") else pair(self, "padding", padding, 0)
        )
        self.dilation = pair(self, "dilation", dilation)
        self.groups = whole(self, "groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv2d cannot split {in_channels} and {out_channels} channels in {groups} groups"
            )
        if padding == "same" and self.stride != (1, 1):
            raise ValueError(f"Conv2d keeps the 'same' size only with stride 1, but found {stride}")
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = default_weights(shape, bias, dtype)

    def forward(self, x: Array) -> Array:
        x, window = as_input(x, self.weight), self._window()
        channels = self.weight.shape[1] * self.groups
        if x.ndim not in (3, 4) or x.shape[-3] != channels:
            expected = f"(batch, {channels}, height, width) for its weight {self.weight.shape}"
            raise shape_error(self, expected, x, _fix_for_channels(x, channels))
        _check_size(self, x, window)
        operands = [x if x.ndim == 4 else x[None], self.weight]
        operands += [] if self.bias is None else [self.bias]
        if self.groups == 1:
            output = conv2d(*operands, window=window)
        else:
            parts = (ops.split(item, self.groups, int(not i)) for i, item in enumerate(operands))
            groups = zip(*parts, strict=True)
            output = ops.concatenate([conv2d(*group, window=window) for group in groups], 1)
        return output if x.ndim == 4 else output[0]

    def _window(self) -> Window:
        size: Any = self.weight.shape[2:]
        before = after = (0, 0) if isinstance(self.padding, str) else self.padding
        if self.padding == "same":
            height, width = (self.dilation[axis] * (size[axis] - 1) for axis in (0, 1))
            before, after = (height // 2, width // 2), (height - height // 2, width - width // 2)
        return Window(size, self.stride, before, after, self.dilation)

    def extra_repr(self) -> str:
        usual = {"padding": (0, 0), "dilation": (1, 1), "groups": 1}
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}{_unusual(self, usual)}{', bias=False' * (self.bias is None)}"
        )


class MaxPool2d(Module):
    """The largest value in each window. Equal ones share the gradient evenly."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size = pair(self, "kernel_size", kernel_size)
        self.stride = self.kernel_size if stride is None else pair(self, "stride", stride)
        self.padding = pair(self, "padding", padding, 0)
        self.dilation = pair(self, "dilation", dilation)
        self.ceil_mode = ceil_mode
        if any(2 * self.padding[axis] > self.kernel_size[axis] for axis in (0, 1)):
            raise ValueError(
                f"MaxPool2d expected padding of at most half of kernel_size={kernel_size}, "
                f"but found {padding}"
            )

    def forward(self, x: Array) -> Array:
        x = as_input(x, None)
        if x.ndim not in (3, 4):
            raise shape_error(self, "(batch, channels, height, width)", x, "reshape it to images")
        x = x if x.dtype.kind == "f" else ops.astype(x, float)
        window = Window(self.kernel_size, self.stride, self.padding, self.padding, self.dilation)
        if self.ceil_mode:
            height, width = (_padding_to_round_up(window, a, x.shape[a - 2]) for a in (0, 1))
            window = window._replace(after=(height, width))
        _check_size(self, x, window)
        if x.ndim == 3:
            return max_pool2d(x[None], window=window)[0]
        return max_pool2d(x, window=window)

    def extra_repr(self) -> str:
        usual = {"padding": (0, 0), "dilation": (1, 1), "ceil_mode": False}
        return f"kernel_size={self.kernel_size}, stride={self.stride}{_unusual(self, usual)}"


def _padding_to_round_up(window: Window, axis: int, length: int) -> int:
    """Make room for a last window that hangs over the edge, if it starts inside the image."""
    padding, stride = window.before[axis], window.stride[axis]
    room = length + 2 * padding - window.span(axis)
    extra = -room % stride
    return padding + extra if room + extra < padding + length else padding


def _check_size(layer: Module, x: Array, window: Window) -> None:
    height, width = (max(1, window.span(a) - window.before[a] - window.after[a]) for a in (0, 1))
    if x.shape[-2] < height or x.shape[-1] < width:
        expected = f"(batch, channels, at least {height}, at least {width})"
        raise shape_error(layer, expected, x, "use a smaller kernel, more padding or less pooling")


def _fix_for_channels(x: Array, channels: int) -> str:
    if x.ndim == 3 and channels == 1:
        return "give a batch of grey images its channel axis, with x[:, None]"
    if x.ndim == 4 and x.shape[-1] == channels:
        return "move the channels forward, with x.transpose(0, 3, 1, 2)"
    return "in_channels must equal the size of axis 1" if x.ndim == 4 else "reshape it to images"


def _unusual(layer: Module, usual: dict[str, Any]) -> str:
    settings = {name: getattr(layer, name) for name in usual}
    return "".join(
        f", {name}={value!r}" for name, value in settings.items() if value != usual[name]
    )
