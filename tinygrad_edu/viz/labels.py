"""How cards, blocks and the legend look in a picture."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from ..core import Array, Shape
from .colors import FILLS, GRADIENT, GREY, INK, LINES, VERMILION, GradientScale
from .describing import (
    counted,
    first_few,
    in_full,
    is_small,
    number,
    summary,
    trend_heights,
    trend_text,
    zero_share,
)
from .diagram import Block, Card
from .markup import LARGE, SMALL, cell, row, table, text
from .outline import Part
from .thumbnails import bars, heat_map, histogram, place_of_map

_MOST_BARS, _WIDTH_OF_BARS = 50, 150


def card_label(card: Card, notes: Sequence[str]) -> str:
    """The name and the shape, and then the value and the gradient."""
    fill = FILLS[card.kind]
    if card.kind == "constant" and not card.data.ndim:
        rows = [row(cell(text(in_full(card.data)), bgcolor=fill))]
    else:
        ink = "white" if card.kind == "output" else INK
        name = card.name or ("" if card.kind == "computed" else card.kind)
        heading = [text(name, ink, bold=True)] * bool(name)
        heading += [text(card.shape, ink)] * bool(card.shape)
        joint = "<br/>" if len(name) + len(card.shape) > 24 else text("  ")
        rows = [row(cell(joint.join(heading), colspan=2, bgcolor=fill))] * bool(heading)
        arrays = [("value", card.data, INK)]
        arrays += [] if card.grad is None else [("grad", card.grad, GRADIENT)]
        if is_small(card.data):
            rows += [_written_out(*array) for array in arrays]
        else:
            place = place_of_map(card.data)
            columns = [_summarised(*array, place) for array in arrays]
            lines = itertools.zip_longest(*columns, fillvalue="")
            gap = cell(width=6)
            grid = table(row(gap.join(map(cell, line))) for line in lines)
            rows.append(row(cell(grid, colspan=2)))
    return f"<{table(rows + _notes(notes), bgcolor='white', cellpadding=2, **_frame(notes, GREY))}>"


def _written_out(caption: str, array: Array, color: str) -> str:
    if array.ndim < 2:
        lines = [row(cell(text(f"{in_full(array)} ", color)))]
    else:
        lines = [
            row(*(cell(text(f"{number(x, 3)}  ", color), align="right") for x in line))
            for line in array
        ]
    return row(cell(_caption(caption, color), align="left"), cell(table(lines), align="left"))


def _summarised(caption: str, array: Array, color: str, place: Shape | None) -> list[str]:
    """A column: the caption, a heat map or a histogram, and a few words."""
    lines, picture = summary(array, magnitude=caption == "grad"), ""
    finite = array[np.isfinite(array)]
    if array.dtype.kind in "iu" and array.ndim < 4 and array.size:
        lines.insert(0, first_few(array))
    elif finite.size and finite.min() < finite.max():
        picture = histogram(array, color) if place is None else heat_map(array[place])
        lines += zero_share(array) if array.dtype.kind == "f" else []
        caption += f" [{place[0]}, {place[1]}]" if place else ""
    words = [text(f" {line.removeprefix('mean ')} ", color, size=SMALL) for line in lines]
    return [_caption(f" {caption} ", color), picture, *words]


def _caption(caption: str, color: str) -> str:
    return text(caption, GREY if color == INK else color, size=SMALL)


def block_label(block: Block, trend: list[float], notes: Sequence[str]) -> str:
    """The title and the details. With several operands, a numbered port for each, in order."""
    lines = [text(block.title, bold=True, size=LARGE)]
    lines += [text(detail, size=SMALL) for detail in block.details]
    if size := _parameters_in(block.part):
        lines.append(text(counted(size, "parameter"), size=SMALL))
    if trend:
        heights = trend_heights(trend, _MOST_BARS)
        lines.append(text("gradient at each turn, log scale", GRADIENT, size=SMALL))
        lines.append(
            bars(heights, [GRADIENT] * len(heights), min(12, _WIDTH_OF_BARS // len(heights)))
        )
        lines.append(text(f" {trend_text(trend)} ", GRADIENT, size=SMALL))
    body = table(row(cell(line)) for line in lines)
    padding = max(5, len(block.title) // 3)  # a browser may set text a little wider than Graphviz
    ports = [edge.port for edge in block.inputs if edge.port is not None]
    rows = [
        row(
            cell(text(f" {port + 1}", GREY, size=9), port=f"p{port}"),
            *[cell(body, rowspan=len(ports), cellpadding=padding)] * (port == 0),
        )
        for port in ports
    ] or [row(cell(body, colspan=2, cellpadding=padding))]
    fill = "#e4e9ee" if block.part.kind in ("op", "function") else "#d5efe6"
    return f"<{table(rows + _notes(notes), style='rounded', bgcolor=fill, **_frame(notes, INK))}>"


def _parameters_in(part: Part) -> int:
    layers = {id(inner.callee): inner.callee for inner in part.walk() if inner.kind == "layer"}
    return sum({id(p): p.size for layer in layers.values() for p in layer.parameters()}.values())


def legend_label(kinds: Iterable[str], scale: GradientScale, remarks: Sequence[str]) -> str:
    cells = []
    for kind in ("input", "parameter", "constant", "output"):
        if kind in kinds:
            word = text(kind, "white" if kind == "output" else INK, size=SMALL)
            cells.append(cell(word, bgcolor=FILLS[kind], border=1, color=GREY))
    cells += [cell(text("   mean size of the gradient:", size=SMALL))] if scale.legend() else []
    for band, meaning in scale.legend():
        cells += [_line_sample(LINES[band]), cell(text(meaning, size=SMALL))]
    rows = [row(cell(table([row(*cells)], cellspacing=3, cellpadding=2), align="left"))]
    rows += [
        row(cell(text(textwrap.fill(remark, 130), size=SMALL), align="left", balign="left"))
        for remark in remarks
    ]
    return f"<{table(rows, cellpadding=2)}>"


def _line_sample(style: dict[str, str]) -> str:
    if "style" in style:
        return cell(text("- - -" if style["style"] == "dashed" else "• • •", style["color"]))
    height = round(float(style["penwidth"])) + 1
    margin = row(cell(height=(16 - height) // 2))
    return cell(table([margin, row(cell(bgcolor=style["color"], width=22, height=height)), margin]))


def _frame(notes: Sequence[str], color: str) -> dict[str, object]:
    return {"border": 3, "color": VERMILION} if notes else {"border": 1, "color": color}


def _notes(notes: Sequence[str]) -> list[str]:
    return [row(cell(text(note, VERMILION, bold=True), colspan=2)) for note in notes]
