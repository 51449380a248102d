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
    "computed": "#ffffff",
    "output": INK,
}

# Steps of viridis. They darken and widen as they go, so they also survive a grey print.
_STEPS = (("#b5cf2a", 1.3), ("#4ac16d", 2.0), ("#21918c", 2.7), ("#365c8d", 3.4), ("#440154", 4.2))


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
        self._decades_a_band = max(1, math.ceil(span / len(_STEPS)))
        bands = math.ceil(span / self._decades_a_band)
        self._steps = [_STEPS[round(4 - 4 * i / max(bands - 1, 2))] for i in range(bands)][::-1]

    def style(self, size: float | None) -> dict[str, str]:
        """The attributes of an edge."""
        if size is None:
            return {"color": GREY}
        if size == 0:
            return {"color": GREY, "style": "dashed"}
        if not math.isfinite(size):
            return {"color": VERMILION, "style": "dotted", "penwidth": "3"}
        color, width = self._steps[max(0, _decade(size) - self._lowest) // self._decades_a_band]
        return {"color": color, "penwidth": str(width)}

    def legend(self) -> list[tuple[dict[str, str], str]]:
        """The style and the meaning of each kind of edge."""
        entries = [(self.style(0), "zero")] * (0 in self._sizes)
        for band, (color, width) in enumerate(self._steps):
            low = self._lowest + band * self._decades_a_band
            start = "up" if self._has_outliers and not band else _power(low)
            meaning = f"{start} to {_power(low + self._decades_a_band)}"
            entries.append(({"color": color, "penwidth": str(width)}, meaning))
        if not all(map(math.isfinite, self._sizes)):
            entries.append((self.style(math.nan), "nan or inf"))
        return entries


def _decade(size: float) -> int:
    return math.floor(math.log10(size))


def _power(decade: int) -> str:
    return number(10.0**decade) if -3 <= decade <= 3 else f"1e{decade}"
