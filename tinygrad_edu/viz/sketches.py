"""The pictures of the step-through page: empty shapes, which the page fills in at each step.

Since they hold no text, diagrams of one form, such as the turns of a loop, share a picture.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable

from ..rendering import Digraph
from .diagram import Block, Card, Diagram, Edge
from .layout import Attributes, Layout
from .markup import cell, row, table
from .outline import Part

_CHARACTER_WIDTH, _LINE_HEIGHT = 8.45, 17  # pixels, for the 14-pixel monospace text of page.css
_SMALLEST_SCALE, _MARGIN = 12 / 14, 36
_HEIGHT = 412  # at the smallest scale, this fills the picture's place in a window 720 pixels high
_GAP, _GAP_FOR_A_NUMBER, _MOST_BLOCKS_WITH_ROOM = 18, 60, 6
_NOT_SHAPES = re.compile(r"<!--.*?-->|<title>.*?</title>|\n", re.S)


def form_of(diagram: Diagram) -> Hashable:
    return tuple(
        (
            tuple(map(diagram.boxes.index, block.boxes)),
            tuple((edge.card.id, edge.card.kind) for edge in block.inputs),
            tuple(card.id for card in block.outputs),
        )
        for block in diagram.blocks
    )


class Sketch:
    """The look of all diagrams of one form. The SVG's ids and classes number its parts."""

    has_ports = False

    def __init__(self, diagram: Diagram, window_width: int) -> None:
        self._diagram, self._row_width = diagram, window_width / _SMALLEST_SCALE - _MARGIN
        self._room: defaultdict[str, tuple[float, float]] = defaultdict(lambda: (0, 0))
        has_numbers = any(not card.data.ndim and card.kind != "output" for card in diagram.cards)
        has_room = len(diagram.blocks) <= _MOST_BLOCKS_WITH_ROOM
        self._gap = _GAP_FOR_A_NUMBER if has_numbers and has_room else _GAP
        self._direction = "LR"
        # For each class edge0, edge1...: its card and its edges, by their places in the diagram.
        self.lines: dict[tuple[int, tuple[int, ...] | None], int] = {}

    def make_room(self, diagram: Diagram, lines_of: Callable[[Card], list[str]]) -> None:
        """Grow the shapes until they can hold this diagram's text too."""
        texts = {card.id: lines_of(card) for card in diagram.cards}
        texts |= {block.id: [block.title, *block.details] for block in diagram.blocks}
        texts |= {f"box{at}": [diagram.box_title(box)] for at, box in enumerate(diagram.boxes)}
        for name, lines in texts.items():
            width, height = self._room[name]
            widest = _CHARACTER_WIDTH * max(map(_columns, lines))
            self._room[name] = max(width, widest + 12), max(height, _LINE_HEIGHT * len(lines) + 6)

    def fits(self) -> bool:
        width, height = Layout(self._diagram, self, self._row_width).graph.measure()[0]
        return width <= self._row_width + 10 and height <= _HEIGHT

    def pictures(self) -> list[str]:
        """In rows for a wide screen, and from top to bottom for a phone."""
        pictures = []
        for direction, row_width in (("LR", self._row_width), ("TB", math.inf)):
            self._direction = direction
            svg = Layout(self._diagram, self, row_width).graph.pipe(format="svg", encoding="utf-8")
            pictures.append(_NOT_SHAPES.sub(" ", svg[svg.index("<svg") :]))
        return pictures

    def graph(self) -> Digraph:
        gap = self._gap if self._direction == "LR" else _GAP + 12
        return Digraph(
            graph_attr={"rankdir": self._direction, "ranksep": _inches(gap), "nodesep": "0.12"}
            | {"pad": "0.14", "bgcolor": "transparent"},
            node_attr={"shape": "box", "label": "", "fixedsize": "true"},
            edge_attr={"arrowsize": "0.6"},
        )

    def card(self, card: Card) -> Attributes:
        width, height = self._room[card.id]
        return {"width": _inches(width), "height": _inches(height)}

    def block(self, block: Block) -> Attributes:
        width, height = self._room[block.id]
        return {"width": _inches(width + 4), "height": _inches(height + 10), "style": "rounded"}

    def box(self, parts: list[Part], level: int) -> Attributes:
        name = f"box{self._diagram.boxes.index(parts[-1])}"
        blank = cell(width=round(self._room[name][0]) - 12, height=10, fixedsize="true")
        return {"label": f"<{table([row(blank)])}>", "style": "rounded", "class": name}

    def tag(self, number: int, card: Card) -> Attributes:
        return {"label": str(number)}

    def line(self, card: Card, edges: list[Edge] | None) -> Attributes:
        places = None if edges is None else tuple(map(self._diagram.edges.index, edges))
        number = self.lines.setdefault((self._diagram.cards.index(card), places), len(self.lines))
        return {"class": f"line edge{number}"}

    def width(self, item: Card | Block) -> float:
        return self._room[item.id][0] + self._gap


def _columns(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def _inches(pixels: float) -> str:
    return f"{pixels / 72:.2f}"
