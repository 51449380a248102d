"""What convolution and pooling share: a window that slides along one axis or two.

The ops know only batches of images. A signal is an image of height 1, and an input without a
batch axis is a batch of one.
"""

from ..core import Array, Shape
from ..ops.convolution import Window
from .checking import reshaped, shape_error

AXES = {1: "length", 2: "height, width"}


def window_of(size: Shape, stride: Shape, before: Shape, after: Shape, dilation: Shape) -> Window:
    """From settings with one entry each for signals, or two for images."""

    def pair(sizes: Shape, height: int) -> tuple[int, int]:
        return (sizes[0] if len(sizes) == 2 else height), sizes[-1]

    return Window(
        pair(size, 1), pair(stride, 1), pair(before, 0), pair(after, 0), pair(dilation, 1)
    )


def as_images(function: str, x: Array, axes: int) -> Array:
    """`x` in the shape (batch, channels, height, width)."""
    if x.ndim not in (axes + 1, axes + 2):
        raise shape_error(function, f"(batch, channels, {AXES[axes]})", x, "reshape it to that")
    batch = x.shape[0] if x.ndim == axes + 2 else 1
    return reshaped(x, (batch, x.shape[-axes - 1], *(1, *x.shape[-axes:])[-2:]))


def laid_out_like(x: Array, images: Array, axes: int) -> Array:
    """Take from `images` the axes that `as_images` added to `x`."""
    return reshaped(images, (*x.shape[: -axes - 1], images.shape[1], *images.shape[-axes:]))


def check_fit(function: str, x: Array, window: Window, axes: int) -> None:
    least = [max(1, window.span(a) - window.before[a] - window.after[a]) for a in range(-axes, 0)]
    if x.shape[-1] < least[-1] or x.shape[-axes] < least[0]:
        expected = f"(batch, channels, {', '.join(f'at least {size}' for size in least)})"
        raise shape_error(
            function, expected, x, "use a smaller kernel, more padding or less pooling"
        )
