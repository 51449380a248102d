"""A diagram as DOT: rows, boxes and edges. How each of them looks is up to a `Look`."""

import itertools
from typing import Protocol, TypeAlias

from ..rendering import Digraph
from .diagram import Block, Card, Diagram, Edge
from .outline import Part, is_made_of_layers
from .rows import into_rows

Attributes: TypeAlias = dict[str, str]

_KEPT_IN_BOXES = ("parameter", "constant")


class Look(Protocol):
    """The Graphviz attributes of each element, and about how wide it will be, in points."""

    has_ports: bool

    def graph(self) -> Digraph: ...
    def card(self, card: Card) -> Attributes: ...
    def block(self, block: Block) -> Attributes: ...
    def box(self, parts: list[Part], level: int) -> Attributes: ...
    def tag(self, number: int, card: Card) -> Attributes: ...
    def line(self, card: Card, edges: list[Edge] | None) -> Attributes: ...
    def width(self, item: Card | Block) -> float: ...


class Layout:
    """`graph` holds the diagram, in rows of at most `row_width` that numbered tags join."""

    def __init__(self, diagram: Diagram, look: Look, row_width: float) -> None:
        self.graph, self._look = look.graph(), look
        self.graph.attr(nslimit="10")  # or a tangled graph could take minutes to straighten
        self._unboxed = _whole_model(diagram)
        self._drawn: set[str] = set()
        self._home: dict[Card, int] = {}  # the row in which each card is drawn
        self._onward: dict[Card, list[Edge]] = {}  # the edges that leave it in later rows
        self._readers: dict[tuple[Card, int], set[Block]] = {}  # in each row

        rows = into_rows(diagram, look.width, row_width)
        for row, blocks in enumerate(rows):
            for block in blocks:
                self._home |= dict.fromkeys(block.outputs, row)
                for edge in block.inputs:
                    self._readers.setdefault((edge.card, row), set()).add(block)
                    if self._home.setdefault(edge.card, row) != row:
                        self._onward.setdefault(edge.card, []).append(edge)
        self._tags = {card: number for number, card in enumerate(self._onward, start=1)}

        if not diagram.blocks:
            self._card(self.graph, diagram.cards[0])
        elif len(rows) == 1:
            self._row(self.graph, 0, rows[0])
        else:  # lay out each row alone, in an invisible box, and stack them from the bottom
            self.graph.attr(pack="8", packmode="array_ict1")
            for row, blocks in reversed([*enumerate(rows)]):
                box = Digraph(f"cluster_row{row}", graph_attr={"style": "invis", "margin": "2"})
                self._row(box, row, blocks)
                self.graph.subgraph(box)

    def _row(self, graph: Digraph, row: int, blocks: list[Block]) -> None:
        self._boxes(graph, row, blocks, level=0)
        for block in blocks:
            for count, edge in enumerate(block.inputs):
                tail, head = self._source(graph, row, edge.card), block.id
                if self._look.has_ports and edge.port is not None:
                    head = f"{block.id}:p{edge.port}:w"
                if self._needs_gate(block, edge.card, row):
                    gate = f"{block.id}_gate{count}"
                    self._line(tail, gate, edge.card, [edge], arrowhead="none", headclip="false")
                    self._line(gate, head, edge.card, [edge], tailclip="false")
                else:
                    self._line(tail, head, edge.card, [edge])
            for card in block.outputs:
                self._line(block.id, card.id, card, None)
        for card, edges in self._onward.items():
            if self._home[card] == row:
                self._line(card.id, self._tag(graph, f"{card.id}_onward", card), card, edges)

    def _boxes(self, graph: Digraph, row: int, blocks: list[Block], level: int) -> None:
        """Draw the blocks of one box, and the boxes inside it."""
        for part, group in itertools.groupby(blocks, lambda b: [*b.boxes[level:], None][0]):
            members = list(group)
            if part is None:
                for block in members:
                    self._block(graph, row, block)
            elif part is self._unboxed:
                self._boxes(graph, row, members, level + 1)
            else:  # boxes with the same contents are drawn as one
                parts = _shared_boxes(members)[level:]
                box = Digraph(f"cluster_{members[0].id}_{level}")
                box.attr(labeljust="l", margin="6", **self._look.box(parts, level))
                self._boxes(box, row, members, level + len(parts))
                graph.subgraph(box)

        # A parameter or a tag goes into the innermost box that holds all who read it in this row.
        in_loop = any(box.kind == "loop" for box in blocks[0].boxes[:level])
        for card in dict.fromkeys(edge.card for block in blocks for edge in block.inputs):
            is_kept = in_loop or card.kind in _KEPT_IN_BOXES or self._home[card] != row
            is_made_here = card.maker is not None and self._home[card] == row
            if is_kept and not is_made_here and self._readers[card, row] <= {*blocks}:
                self._source(graph, row, card)

    def _block(self, graph: Digraph, row: int, block: Block) -> None:
        graph.node(block.id, id=block.id, **self._look.block(block))
        for count, edge in enumerate(block.inputs):
            if self._needs_gate(block, edge.card, row):
                style = self._look.line(edge.card, [edge]) | {"style": "filled"}
                graph.node(f"{block.id}_gate{count}", "", shape="point", width="0.015", **style)
        for card in block.outputs:
            self._card(graph, card)
            if card in self._onward:
                self._tag(graph, f"{card.id}_onward", card)

    def _needs_gate(self, block: Block, card: Card, row: int) -> bool:
        """Graphviz steers an edge around a box. A point on the edge, inside the box, lets it in."""
        boxes = [box for box in block.boxes if box is not self._unboxed]
        if not boxes or boxes[-1].kind != "layer":
            return False
        if card.kind in _KEPT_IN_BOXES or self._home[card] != row:
            return False
        made_inside = card.maker is not None and boxes[-1] in card.maker.boxes
        return not made_inside and any(edge.card.kind == "parameter" for edge in block.inputs)

    def _source(self, graph: Digraph, row: int, card: Card) -> str:
        """The node from which a row takes a card. The first to ask decides which box it is in."""
        if self._home[card] == row:
            return self._card(graph, card)
        return self._tag(graph, f"{card.id}_row{row}", card)

    def _card(self, graph: Digraph, card: Card) -> str:
        if card.id not in self._drawn:
            self._drawn.add(card.id)
            graph.node(card.id, id=card.id, **self._look.card(card))
        return card.id

    def _tag(self, graph: Digraph, name: str, card: Card) -> str:
        if name not in self._drawn:
            self._drawn.add(name)
            shape = {"shape": "cds", "width": "0.45", "height": "0.4", "margin": "0.1,0"}
            graph.node(name, **shape | self._look.tag(self._tags[card], card))
        return name

    def _line(
        self, tail: str, head: str, card: Card, edges: list[Edge] | None, **attributes: str
    ) -> None:
        if card.kind in ("computed", "output"):
            attributes["weight"] = "4"  # keeps the main path straight
        self.graph.edge(tail, head, **attributes | self._look.line(card, edges))


def _shared_boxes(blocks: list[Block]) -> list[Part]:
    """The blocks are in order, so a box around the first and the last is around all."""
    return [box for box in blocks[0].boxes if box in blocks[-1].boxes]


def _whole_model(diagram: Diagram) -> Part | None:
    """A box around everything would say nothing, so a lone model with layers gets none."""
    outermost = {block.boxes[0] for block in diagram.blocks if block.boxes}
    model = outermost.pop() if len(outermost) == 1 else None
    return model if model and is_made_of_layers(model) else None
