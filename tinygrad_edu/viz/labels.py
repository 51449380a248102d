"""How values, blocks and the legend look, as Graphviz's HTML-like labels."""

import string
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from ..core import Array
from ..rendering import literal
from .colors import FILLS, GRADIENT, GREY, INK, VERMILION, GradientScale
from .describing import in_full, is_small, number, summary
from .diagram import Block, Value

_POINTS_A_CHARACTER, _WIDTH_OF_PARAMETERS = 5.6, 140


def value_label(value: Value, notes: Sequence[str]) -> str:
    """A card: name and shape, then the value, then the gradient."""
    fill = FILLS[value.kind]
    rows = []
    if value.kind == "constant" and not np.ndim(value.data):
        rows.append(_row(_cell(_text(in_full(value.data)), bgcolor=fill)))
    else:
        ink = "white" if value.kind == "output" else INK
        name, shape = _heading(value)
        heading = [_text(name, ink, bold=True)] * bool(name) + [_text(shape, ink)] * bool(shape)
        if heading:
            fill = "#eef1f4" if value.kind == "computed" else fill
            rows.append(_row(_cell(_text("  ").join(heading), colspan=2, bgcolor=fill)))
        rows.append(_array_row(value.data, is_gradient=False))
        if value.grad is not None:
            rows.append(_array_row(value.grad, is_gradient=True))
    frame = {"border": 3, "color": VERMILION} if notes else {"border": 1, "color": GREY}
    return f"<{_table(rows + _notes(notes), bgcolor='white', cellpadding=2, **frame)}>"


def block_label(block: Block, notes: Sequence[str]) -> str:
    """The op's name and options. With several operands, a lettered port for each, in order."""
    lines = [_text(block.title, bold=True, size=14)]
    lines += [_text(detail, size=11) for detail in block.details]
    body = "<br/>".join(lines)
    padding = max(5, len(block.title) // 3)  # a browser may set text a little wider than Graphviz
    if not has_ports(block):
        rows = [_row(_cell(body, colspan=2, cellpadding=padding))]
    else:
        rows = [
            _row(
                _cell(_text(f" {_letter(position)}", GREY, size=11), port=f"p{position}"),
                *[_cell(body, rowspan=len(block.inputs), cellpadding=padding)] * (position == 0),
            )
            for position, _ in block.inputs
        ]
    frame = {"border": 3, "color": VERMILION} if notes else {"border": 1, "color": INK}
    fill = {"op": "#e4e9ee", "layer": "#d5efe6", "middle": "white"}[block.kind]
    return f"<{_table(rows + _notes(notes), style='rounded', bgcolor=fill, **frame)}>"


def has_ports(block: Block) -> bool:
    return block.kind == "op" and len(block.inputs) > 1


def holds_parameters(block: Block) -> bool:
    """Whether the block's layer box also holds parameters, in a column before it."""
    return bool(block.calls) and any(value.kind == "parameter" for _, value in block.inputs)


def legend_label(kinds: Iterable[str], scale: GradientScale, remarks: Sequence[str]) -> str:
    cells = []
    for kind in ("input", "parameter", "constant", "output"):
        if kind in kinds:
            word = _text(kind, "white" if kind == "output" else INK, size=11)
            cells.append(_cell(word, bgcolor=FILLS[kind], border=1, color=GREY))
    edges = [_cell(_text("   mean size of the gradient:", size=11))] if scale.legend() else []
    for style, meaning in scale.legend():
        edges += [_line_sample(style), _cell(_text(meaning, size=11))]
    rows = [_row(_cell(_table([_row(*cells, *edges)], cellspacing=3, cellpadding=2)))]
    rows += [
        _row(_cell(_text(textwrap.fill(remark, 110), size=11), align="left", balign="left"))
        for remark in remarks
    ]
    return f"<{_table(rows)}>"


def _line_sample(style: dict[str, str]) -> str:
    if "style" in style:
        return _cell(_text("- - -" if style["style"] == "dashed" else "• • •", style["color"]))
    height = round(float(style["penwidth"])) + 1
    margin = _row(_cell("", height=(16 - height) // 2))
    line = _row(_cell("", bgcolor=style["color"], width=22, height=height))
    return _cell(_table([margin, line, margin], cellpadding=0))


def width_of(block: Block) -> float:
    """Roughly the points that a block, its output and the gaps after them take up."""
    own = [*block.title.split("\n"), *block.details]
    lines = [""]
    for value in block.outputs:
        lines.append("  ".join(_heading(value)))
        for is_gradient, array in enumerate((value.data, value.grad)):
            if array is not None:
                lines += [f"value {' '.join(cells)}" for cells in _grid(array, bool(is_gradient))]
    width = 80 + _POINTS_A_CHARACTER * (max(map(len, own)) + max(map(len, lines)))
    return width + _WIDTH_OF_PARAMETERS * holds_parameters(block)


def _heading(value: Value) -> tuple[str, str]:
    name = value.name or ("" if value.kind == "computed" else value.kind)
    dtype = np.asarray(value.data).dtype
    shape = [str(np.shape(value.data))] * bool(np.ndim(value.data))
    return name, " ".join(shape + [dtype.name] * (dtype.kind == "f" and dtype != np.float64))


def _grid(array: Array, is_gradient: bool) -> list[list[str]]:
    if not is_small(array):
        return [[line] for line in summary(array, magnitude=is_gradient)]
    if np.ndim(array) < 2:
        return [[in_full(array)]]
    return [[number(element, 3) for element in row] for row in array]


def _array_row(array: Array, is_gradient: bool) -> str:
    color = GRADIENT if is_gradient else INK
    align, gap = ("right", "  ") if is_small(array) and np.ndim(array) == 2 else ("left", " ")
    rows = [
        _row(*(_cell(_text(text + gap, color), align=align) for text in row))
        for row in _grid(array, is_gradient)
    ]
    caption = _text("grad", color, size=10) if is_gradient else _text("value", GREY, size=10)
    return _row(_cell(caption, align="left"), _cell(_table(rows, cellpadding=0), align="left"))


def _notes(notes: Sequence[str]) -> list[str]:
    return [_row(_cell(_text(note, VERMILION, bold=True), colspan=2)) for note in notes]


def _letter(position: int) -> str:
    return string.ascii_lowercase[position] if position < 26 else str(position + 1)


def _text(text: str, color: str = INK, bold: bool = False, size: int = 12) -> str:
    """The one door through which text enters a label."""
    inner = f"<b>{literal(text)}</b>" if bold else literal(text)
    return f'<font color="{color}" point-size="{size}">{inner}</font>'


def plain_label(text: str, color: str = INK, size: int = 12) -> str:
    return f"<{_text(text, color, size=size)}>"


def _tag(tag: str, content: str, attributes: dict[str, object]) -> str:
    written = "".join(f' {name}="{setting}"' for name, setting in attributes.items())
    return f"<{tag}{written}>{content}</{tag}>"


def _cell(content: str, **attributes: object) -> str:
    return _tag("td", content, attributes)


def _row(*cells: str) -> str:
    return _tag("tr", "".join(cells), {})


def _table(rows: Sequence[str], **attributes: object) -> str:
    plain = {"border": 0, "cellborder": 0, "cellspacing": 0}
    return _tag("table", "".join(rows), plain | attributes)
