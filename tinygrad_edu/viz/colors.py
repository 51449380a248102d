"""Colours that colour-blind readers can tell apart, and the scale of gradient sizes."""

import math
from collections.abc import Iterable

from .describing import number

# Okabe and Ito's palette
BLUE, ORANGE, GREEN, VERMILION = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY = "#cc79a7", "#56b4e9"
INK, GREY, GRADIENT = "#1f2933", "#6b7480", "#7a3b8f"

FILLS = {
    "input": "#cfe8f8",
    "parameter": "#fde2a7",
    "constant": "#f0f0f0",
    "computed": "#eef1f4",
    "output": INK,
}

# Steps of viridis. They darken and widen as they go, so they also survive a grey print.
LINES = {
    "band0": {"color": "#b5cf2a", "penwidth": "1.3"},
    "band1": {"color": "#4ac16d", "penwidth": "2.0"},
    "band2": {"color": "#21918c", "penwidth": "2.7"},
    "band3": {"color": "#365c8d", "penwidth": "3.4"},
    "band4": {"color": "#440154", "penwidth": "4.2"},
    "zero": {"color": GREY, "style": "dashed"},
    "nonfinite": {"color": VERMILION, "style": "dotted", "penwidth": "3"},
}


class GradientScale:
    """Up to five bands of whole decades, which cover the sizes in one picture."""

    def __init__(self, sizes: Iterable[float]) -> None:
        self._sizes = set(sizes)
        decades = sorted(_decade(size) for size in self._sizes if 0 < size < math.inf)
        # Rounding noise lies far below the rest, and must not squeeze that into one band.
        gaps = [i for i in range(1, len(decades) // 3 + 1) if decades[i] - decades[i - 1] > 8]
        self._has_outliers = bool(gaps)
        self._lowest = decades[gaps[-1]] if gaps else min(decades, default=0)
        span = max(decades, default=-1) - self._lowest + 1
        self._decades_a_band = max(1, math.ceil(span / 5))
        bands = math.ceil(span / self._decades_a_band)
        self._bands = [f"band{round(4 - 4 * i / max(bands - 1, 2))}" for i in range(bands)][::-1]

    def band(self, size: float) -> str:
        """The name of the style for an edge that carries a gradient of this size."""
        if size == 0 or not math.isfinite(size):
            return "nonfinite" if size else "zero"
        band = max(0, _decade(size) - self._lowest) // self._decades_a_band
        return self._bands[min(band, len(self._bands) - 1)]

    def legend(self) -> list[tuple[str, str]]:
        """The name and the meaning of each band."""
        entries = [("zero", "zero")] * (0 in self._sizes)
        for count, band in enumerate(self._bands):
            low = self._lowest + count * self._decades_a_band
            start = "up" if self._has_outliers and not count else _power(low)
            entries.append((band, f"{start} to {_power(low + self._decades_a_band)}"))
        if not all(map(math.isfinite, self._sizes)):
            entries.append(("nonfinite", "nan or inf"))
        return entries


def _decade(size: float) -> int:
    return math.floor(math.log10(size))


def _power(decade: int) -> str:
    return number(10.0**decade) if -3 <= decade <= 3 else f"1e{decade}"
