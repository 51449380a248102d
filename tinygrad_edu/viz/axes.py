"""What the plots share. Matplotlib is imported when the first one is made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..extras import import_extra
from .colors import BLUE, GREEN, INK, ORANGE, PURPLE, SKY, VERMILION

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLORS = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, INK)
_MARKERS = "os^Dv"


def new_panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """What `pyplot.subplots` gives: one axes, or an array of them."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]


def new_axes(size: tuple[float, float] = (6, 4)) -> Axes:
    axes: Axes = new_panels(1, 1, size)
    return axes


def given_panels(ax: Any, count: int, caller: str) -> list[Axes]:
    if np.size(ax) < count:
        raise ValueError(
            f"{caller} expected {count} axes, one for each of its plots, but found {np.size(ax)}: "
            f"make them with plt.subplots(1, {count}), or leave out ax"
        )
    return list(np.ravel(ax)[:count])


def color(series: int) -> str:
    return _COLORS[series % len(_COLORS)]


def depth_colors(count: int) -> list[Any]:
    """One for each layer, from dark at the input to light at the output."""
    viridis = import_extra("matplotlib", "plot").colormaps["viridis"]
    return [viridis(share) for share in np.linspace(0, 0.85, count)]


def marker(series: int) -> str:
    return _MARKERS[series % len(_MARKERS)]


def spaced(count: int, most: int) -> Sequence[int]:
    """At most so many of the positions, at equal distances."""
    return range(0, count, max(1, math.ceil(count / most)))


def whole_numbers_along_x(ax: Axes) -> None:
    ax.xaxis.set_major_locator(
        import_extra("matplotlib.ticker", "plot").MaxNLocator(
            "auto", steps=[1, 2, 5, 10], integer=True
        )
    )


def as_typed(text: object) -> str:
    """Matplotlib would read `$x$` as a formula, and leave `_x` out of a legend."""
    return " " * str(text).startswith("_") + str(text).replace("$", r"\$")
