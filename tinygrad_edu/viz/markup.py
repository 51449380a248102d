"""Graphviz's HTML-like labels, piece by piece."""

from collections.abc import Iterable

from ..rendering import literal
from .colors import INK

SMALL, LARGE = 11, 14  # points. At 10 or 13, Graphviz leaves less room than a browser needs


def text(words: str, color: str = INK, bold: bool = False, size: int = 12) -> str:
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
