"""`plot_images`: pictures, filters, feature maps and attention, tile by tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import Array, value_of
from ..extras import import_extra
from ..nn import Module, Parameter
from .axes import as_typed, new_axes, spaced

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_COLUMNS, _MOST_TILES, _MOST_LABELS = 8, 16, 64, 24
_WIDEST, _TALLEST, _LARGEST_TILE = 8, 4.5, 3  # in inches


def plot_images(
    t: Any,
    ax: Axes | None = None,
    *,
    shape: tuple[int, ...] | None = None,
    titles: Sequence[Any] | None = None,
    labels: Sequence[Any] | None = None,
    rgb: bool | None = None,
    cmap: str | None = None,
) -> Axes:
    """Show the last two axes of a tensor, or of a layer's weight, as images on one colour scale.

    With three axes there is a tile for each entry of the first. With four, the first gives the rows
    and the second the columns, but three channels are shown in colour unless `rgb=False`. `shape`
    unfolds flat rows into images, `titles` names the tiles, and `labels` the tokens of attention.
    """
    t = t.weight if isinstance(t, Module) and hasattr(t, "weight") else t
    images = _as_images(t, shape)
    is_attention = bool(images.min() >= 0) and np.allclose(images.sum(-1), 1, atol=1e-3)
    tiles = _as_tiles(images, False if is_attention and rgb is None else rgb)
    count = math.prod(tiles.shape[:-3])
    if titles is not None and len(titles) != count:
        raise ValueError(f"plot_images found {len(titles)} titles, but there are {count} images")
    if labels is not None and len(labels) not in tiles.shape[-3:-1]:
        raise ValueError(
            f"plot_images found {len(labels)} labels for images of {tiles.shape[-3:-1]}"
        )

    mosaic = _Mosaic(tiles, has_titles=titles is not None)
    ax = ax or new_axes(mosaic.figure_size())
    mosaic.draw(ax, cmap or ("viridis" if is_attention else None), from_zero=is_attention)
    mosaic.label(ax, labels)
    for number, (top, left) in mosaic.corners.items() if titles is not None else ():
        title = np.asarray(titles)[number]
        ax.text(left + mosaic.width / 2, top, as_typed(title), ha="center", va="bottom")
    if len(mosaic.corners) < count:
        ax.set_title(f"the first {len(mosaic.corners)} of {count:,} images", pad=18)
    if is_attention and (labels is not None or not mosaic.is_table):
        ax.set(xlabel="key", ylabel="query")
    elif mosaic.is_table:
        rows = "filter" if isinstance(t, Parameter) else "sample"
        ax.set(xlabel="head" if is_attention else "channel", ylabel=rows)
    return ax


def _as_images(data: Any, shape: tuple[int, ...] | None) -> Array:
    images = value_of(data)
    if shape is not None:
        size = math.prod(shape)
        if images.ndim == 2 and images.shape[1] != size == images.shape[0]:
            images = images.T  # the weights of x @ w hold an image in each column
        if images.shape[-1:] != (size,):
            raise ValueError(f"plot_images cannot unfold rows of shape {images.shape} into {shape}")
        images = images.reshape(-1, *shape)
    if images.ndim < 2 or not images.size:
        raise ValueError(
            f"plot_images expected two axes or more, with values in them, but found shape "
            f"{images.shape}: for flat images pass shape=(height, width)"
        )
    return images


def _as_tiles(images: Array, rgb: bool | None) -> Array:
    """One or two axes of tiles, and then the height, the width and one or three channels."""
    is_first = images.ndim > (2 if rgb else 3) and images.shape[-3] == 3
    is_last = images.ndim > 2 and images.shape[-1] in (1, 3) and min(images.shape[-3:-1]) > 4
    if rgb is not False and (is_last or (rgb and not is_first and images.shape[-1] == 3)):
        tiles = images
    elif rgb is not False and is_first and images.shape[-2:] != (1, 1):
        tiles = np.moveaxis(images, -3, -1)
    elif rgb:
        raise ValueError(f"rgb=True needs an axis of 3 channels, but found shape {images.shape}")
    else:
        tiles = images[..., None]
    counts = [count for count in tiles.shape[:-3] if count > 1] or [1]
    if len(counts) > 2:
        raise ValueError(
            f"plot_images has room for rows and columns of images, but found shape {images.shape}: "
            "pick one sample, as in t[0]"
        )
    return tiles.reshape(*counts, *tiles.shape[-3:])


class _Mosaic:
    """Where each tile goes. The unit is one pixel of a tile."""

    def __init__(self, tiles: Array, has_titles: bool) -> None:
        self.height, self.width = tiles.shape[-3:-1]
        self.is_table = tiles.ndim == 5
        gap = max(0.08 * max(self.height, self.width), 0.6)
        if self.is_table:
            self.rows = min(tiles.shape[0], _MOST_ROWS)
            self.columns = min(tiles.shape[1], _MOST_COLUMNS)
            numbers = [r * tiles.shape[1] + c for r, c in np.ndindex(self.rows, self.columns)]
        else:
            numbers = [*range(min(len(tiles), _MOST_TILES))]
            self.rows = max(1, int(math.sqrt(len(numbers) * self.width / self.height / 2)))
            self.columns = math.ceil(len(numbers) / self.rows)
            self.rows = math.ceil(len(numbers) / self.columns)
        self.down = self.height + gap + has_titles * 0.06 * self.rows * self.height
        self.across = self.width + gap
        self.corners = {
            number: (place // self.columns * self.down, place % self.columns * self.across)
            for place, number in enumerate(numbers)
        }
        self.tiles = tiles.reshape(-1, *tiles.shape[-3:])[numbers].astype(float)
        self.extent = self.columns * self.across - gap, (self.rows - 1) * self.down + self.height

    def figure_size(self) -> tuple[float, float]:
        across, down = self.extent
        scale = min(_WIDEST / across, _TALLEST / down, _LARGEST_TILE / min(self.height, self.width))
        return max(across * scale, 2) + 1.8, max(down * scale, 1.2) + 1.2

    def draw(self, ax: Axes, cmap: str | None, from_zero: bool) -> None:
        finite = self.tiles[np.isfinite(self.tiles)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
        low = 0 if from_zero else low
        if low < 0 < high:  # zero belongs in the middle
            low, high = min(low, -high), max(-low, high)
        low, high = (low, high) if low < high else (low - (low != 0), high + 1)
        if self.tiles.shape[-1] == 3:
            tiles, style = np.nan_to_num((self.tiles - low) / (high - low)).clip(0, 1), {}
        else:
            colormaps = import_extra("matplotlib", "plot").colormaps
            colors = colormaps[cmap or ("RdBu_r" if low < 0 < high else "gray")]
            tiles = self.tiles[..., 0]
            style = {"cmap": colors.with_extremes(bad="#cc79a7"), "vmin": low, "vmax": high}
        for tile, (top, left) in zip(tiles, self.corners.values(), strict=True):
            extent = left, left + self.width, top + self.height, top
            image = ax.imshow(tile, extent=extent, interpolation="nearest", **style)
            ax.fill(
                extent[:2] + extent[1::-1],
                np.repeat(extent[2:], 2),
                fill=False,
                lw=0.5,
                clip_on=False,
            )
        across, down = self.extent
        is_strip = not 1 / 8 < across / down < 8 and len(tiles) == 1
        ax.set(xlim=(0, across), ylim=(down, 0), aspect="auto" if is_strip else "equal")
        ax.spines[:].set_visible(False)
        if style:
            ax.figure.colorbar(
                image, cax=ax.inset_axes((1.02, 0, 0.03 * min(1, 2 * down / across) + 0.005, 1))
            )

    def label(self, ax: Axes, labels: Sequence[Any] | None) -> None:
        """Along each side: the tokens, or else the numbers of a table's rows and columns."""
        sides = (
            (ax.xaxis, self.columns, self.across, self.width),
            (ax.yaxis, self.rows, self.down, self.height),
        )
        for axis, count, pitch, length in sides:
            if labels is not None and len(labels) == length:
                each = spaced(length, min(_MOST_LABELS, 3 * _MOST_LABELS // count) or 1)
                names = np.asarray(labels)
                ticks = {tile * pitch + i + 0.5: names[i] for tile in range(count) for i in each}
            elif self.is_table:
                ticks = {tile * pitch + length / 2: tile for tile in range(count)}
            elif len(self.tiles) == 1:
                ticks = {i + 0.5: i for i in spaced(length, 8)}
            else:
                ticks = {}
            axis.set_ticks([*ticks], [*map(as_typed, ticks.values())])
        is_wordy = labels is not None and max(len(str(name)) for name in np.asarray(labels)) > 1
        ax.tick_params(length=0)
        ax.tick_params(axis="x", labelrotation=90 * is_wordy)
