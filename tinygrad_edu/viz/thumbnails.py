"""Heat maps, histograms and bar charts that fit on a card, as tables of coloured cells."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..core import Array
from .colors import BLUE, GREY, INK, VERMILION
from .markup import cell, row, table

_MAP_SIDE, _MOST_MAP_CELLS = 48, 16  # points; cells along one side
_SHADES = 6  # of each sign
_BINS, _BAR_WIDTH, _BAR_HEIGHT = 15, 4, 22


def place_of_map(array: Array) -> tuple[int, ...] | None:
    """Which matrix of the array to show as a heat map, or None if a histogram says more.

    A batch of images shows the first channel of its first image that is not blank.
    """
    if array.ndim < 3 and max(array.shape) <= _MOST_MAP_CELLS and array.size:
        return ()
    if array.ndim == 4 and array.size and min(array.shape[2:]) > 1:
        return 0, int(np.argmax(np.ptp(_scaled(array[0]), axis=(1, 2)) > 0))
    return None


def heat_map(matrix: Array) -> str:
    """Orange for positive, blue for negative, white for zero, black for NaN or infinity."""
    matrix = np.atleast_2d(matrix)
    rows, columns = (math.ceil(length / _MOST_MAP_CELLS) for length in matrix.shape)
    sample = matrix[::rows, ::columns]  # a mean would hide the zeros
    scaled = _scaled(sample)
    shades = np.sign(scaled) * np.maximum(np.round(np.abs(scaled) * _SHADES), 0.5)
    side = min(9, _MAP_SIDE // max(sample.shape))
    tall = side if len(sample) > 1 else 12
    lines = []
    for line in np.where(np.isfinite(sample), shades, np.inf).tolist():
        runs = ((shade, len([*run])) for shade, run in itertools.groupby(line))
        cells = (_patch(side * length, tall, _color(shade)) for shade, length in runs)
        lines.append(row(cell(table([row(*cells)]))))
    size = {"width": side * sample.shape[1] + 2, "height": tall * len(sample) + 2}
    return table(lines, border=1, color="#c3c9d0", fixedsize="true", **size)


def histogram(array: Array, color: str) -> str:
    """From the smallest element to the largest. A bar that is mostly exact zeros is orange."""
    values = _scaled(array[np.isfinite(array)])
    low, span = values.min(), np.ptp(values)
    bins = np.minimum(((values - low) / (span or 1) * _BINS).astype(int), _BINS - 1)
    counts = np.bincount(bins, minlength=_BINS)
    zeros = np.bincount(bins[values == 0], minlength=_BINS)
    colors = np.where(2 * zeros > counts, VERMILION, color)
    return bars(np.sqrt(counts / counts.max()).tolist(), colors.tolist())  # a spike hides less


def bars(heights: Sequence[float], colors: Sequence[str], width: int = _BAR_WIDTH) -> str:
    """Heights go from 0 to 1."""
    cells = []
    for share, color in zip(heights, colors, strict=True):
        height = math.ceil(share * _BAR_HEIGHT)
        parts = [_patch(width, _BAR_HEIGHT + 1 - height)]
        parts += [_patch(width, height, color)] * (height > 0) + [_patch(width, 1, GREY)]
        cells.append(cell(table(map(row, parts))))
    size = {"width": width * len(cells), "height": _BAR_HEIGHT + 2}
    return table([row(*cells)], fixedsize="true", **size)


def _scaled(array: Array) -> Array:
    """Divided by its largest magnitude, so that nothing overflows, and with 0 for NaN."""
    finite: Array = np.where(np.isfinite(array), array, 0).astype(float)
    return finite / float(np.abs(finite).max() or 1)


def _patch(width: int, height: int, color: str | None = None) -> str:
    fill = {"bgcolor": color} if color else {}
    return cell(width=width, height=height, fixedsize="true", **fill)


def _color(shade: float) -> str | None:
    if not shade or math.isinf(shade):
        return INK if shade else None
    full = bytes.fromhex((VERMILION if shade > 0 else BLUE)[1:])
    return "#" + bytes(round(255 - (255 - part) * abs(shade) / _SHADES) for part in full).hex()
