"""Graphviz's HTML-like labels, piece by piece."""

from collections.abc import Iterable

from ..rendering import literal
from .colors import INK

# Points. These are whole pixels, at which Graphviz measures text as wide as a browser sets it.
SMALL, LARGE = 10.5, 13.5


def text(words: str, color: str = INK, bold: bool = False, size: float = 12) -> str:
    """The one door through which text enters a label."""
    inner = f"<b>{literal(words)}</b>" if bold else literal(words)
    return f'<font color="{color}" point-size="{size}">{inner}</font>'


def cell(content: str = "", **attributes: object) -> str:
    return _tag("td", content, attributes)


def row(*cells: str) -> str:
    return _tag("tr", "".join(cells), {})


def table(rows: Iterable[str], **attributes: object) -> str:
    plain = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0}
    return _tag("table", "".join(rows), plain | attributes)


def _tag(tag: str, content: str, attributes: dict[str, object]) -> str:
    written = "".join(f' {name}="{setting}"' for name, setting in attributes.items())
    return f"<{tag}{written}>{content}</{tag}>"
