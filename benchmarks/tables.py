"""Figures as Markdown tables."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .harness import Figures


class Ratio(NamedTuple):
    """The best of the `peers` divided by `ours`, so that above 1 is in our favour."""

    ours: str
    peers: Sequence[str]

    def title(self) -> str:
        peers = self.peers[0] if len(self.peers) == 1 else f"best of {', '.join(self.peers)}"
        return f"{peers} ÷ {self.ours}"

    def of(self, row: Mapping[str, float]) -> float | None:
        peers = [row[peer] for peer in self.peers if peer in row]
        return min(peers) / row[self.ours] if peers and row.get(self.ours) else None


def table(
    title: str,
    figures: Figures,
    ratios: Sequence[Ratio],
    scale: float = 1e6,
    groups: Mapping[str, Sequence[str]] | None = None,
) -> str:
    """A row for each case, then the ratios' geometric means over each group and over all."""
    columns = list(dict.fromkeys(name for row in figures.values() for name in row))
    timed = [
        Ratio(ratio.ours, [peer for peer in ratio.peers if peer in columns])
        for ratio in ratios
        if any(map(ratio.of, figures.values()))
    ]
    ratios = list({ratio.title(): ratio for ratio in timed}.values())
    lines = [["Case", *columns, *(ratio.title() for ratio in ratios)]]
    lines.append(["---"] + ["---:"] * (len(columns) + len(ratios)))
    for case, row in figures.items():
        cells = [_number(row[name] * scale) if name in row else "" for name in columns]
        lines.append([case, *cells, *(_times(ratio.of(row)) for ratio in ratios)])
    for group, cases in {**(groups or {}), "all": list(figures)}.items():
        if ratios and len(cases) > 1 and (group == "all" or len(cases) < len(figures)):
            means = [_mean([ratio.of(figures[case]) for case in cases]) for ratio in ratios]
            lines.append(
                [f"**Geometric mean, {group}**", *[""] * len(columns), *map(_times, means)]
            )
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _mean(ratios: Sequence[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio]
    return statistics.geometric_mean(known) if known else None


def _number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"
