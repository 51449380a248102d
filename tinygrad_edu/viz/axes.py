"""What the plots share. Matplotlib is imported when the first one is made."""

from typing import Any

from ..extras import import_extra
from .colors import BLUE, GREEN, INK, ORANGE, PURPLE, SKY, VERMILION

_COLORS = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, INK)
_MARKERS = "os^Dv"


def new_axes(rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4)) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1]


def color(series: int) -> str:
    return _COLORS[series % len(_COLORS)]


def marker(series: int) -> str:
    return _MARKERS[series % len(_MARKERS)]


def as_typed(text: object) -> str:
    """Matplotlib would read `$x$` as a formula, and leave `_x` out of a legend."""
    return " " * str(text).startswith("_") + str(text).replace("$", r"\$")
