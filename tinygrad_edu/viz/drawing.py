"""`draw`: the graph as a picture."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

from ..checks.findings import Finding
from ..rendering import Digraph, FilePath
from ..tensors import Tensor
from .colors import GREY, LINES, GradientScale
from .describing import counted, size_of
from .diagram import Block, Card, Diagram, Edge
from .folding import Choice, Folding
from .labels import block_label, card_label, legend_label
from .layout import Attributes, Layout
from .markup import text
from .outline import Part
from .reading import Names, ops_under, stored_gradient
from .recorded import Graph

Notes: TypeAlias = defaultdict[Block | Card, list[str]]  # the kinds of finding at each place

PAGE_WIDTH, PAGE_HEIGHT = 1500, 1100  # points
_MOST_BLOCKS, _MOST_BLOCKS_ON_A_PAGE = 150, 60
_ROW_WIDTH, _GAP, _MARGIN = 1440, 24, 12  # points
_MOST_REMARKS = 5
_FONT = "Arial,Liberation Sans,Helvetica,sans-serif"


def draw(
    output: Tensor,
    path: FilePath | None = None,
    *,
    names: Names = None,
    depth: int | None = None,
    unfold: Any = (),
    findings: Iterable[Finding] | Finding = (),
    max_ops: int | None = None,
    wrap: bool = True,
) -> Digraph:
    """Draw the graph under `output`, with each value and, after `backward`, each gradient.

    The result is a `graphviz.Digraph`, which a notebook shows inline. By default it fits a page:
    a built-in layer or function is one block, a loop is drawn once with its count, and your own
    modules are open as far as there is room.

    - `path`: also save the picture, as .svg, .png or .pdf.
    - `names`: names for tensors, arrays and models; usually `locals()`.
    - `depth`: how many levels of modules to open. At 0 a model is one block, at 1 each layer is.
    - `unfold`: what to open in any case: a layer, its path, its class, a built-in function, a
      list of these, or True for everything.
    - `findings`: what `diagnose` returned, to be marked.
    - `max_ops`: draw up to this many blocks, whether or not they fit a page.
    - `wrap`: break a long graph into rows.

    >>> import tinygrad_edu as tg
    >>> x = tg.Tensor(3.0, requires_grad=True)
    >>> b"multiply" in draw(x * x, names={"x": x}).pipe(format="svg")
    True
    """
    ops = ops_under(output, "draw")
    if max_ops is not None and max_ops < 2:
        raise ValueError(f"draw expected max_ops to be at least 2, but found {max_ops}")
    graph = Graph(output.node, ops, names, stored_gradient)
    root, folding = graph.outline.root, Folding(graph.outline, graph.namer, depth, unfold)
    marked = [findings] if isinstance(findings, Finding) else list(findings)
    labels = _Labels()

    @functools.cache
    def picture(choice: Choice) -> Digraph:
        diagram = Diagram(graph, root, choice)
        look = _Print(diagram, marked, labels)
        picture = Layout(diagram, look, _ROW_WIDTH if wrap else math.inf).graph
        picture.attr(label=look.legend(), labeljust="l")  # last, or each box would inherit it
        return picture

    @functools.cache
    def fits(choice: Choice) -> bool:
        width, height = picture(choice).measure()[0] if wrap else (0, 0)
        return width + 2 * _MARGIN <= PAGE_WIDTH and height + 2 * _MARGIN <= PAGE_HEIGHT

    if depth is not None or max_ops is not None or unfold is True:
        result = picture(folding.unrolled(root, max_ops or _MOST_BLOCKS))
    else:
        result = picture(folding.fullest(root, _MOST_BLOCKS_ON_A_PAGE, fits))
        if wrap and not folding.demanded:  # even the barest picture of a tangle can be too large
            result.attr(size=f"{PAGE_WIDTH / 72:.2f},{PAGE_HEIGHT / 72 - 0.01:.2f}")
    if path is not None:
        result.write(path)
    return result


class _Labels:
    """Makes and measures each label once, however many of the pictures that are tried have it."""

    def __init__(self) -> None:
        self._of_cards: dict[tuple[object, ...], str] = {}
        self.widths: dict[str, float] = {}

    def of(self, diagram: Diagram, notes: Notes) -> dict[Card | Block, str]:
        labels: dict[Card | Block, str] = {}
        for card in diagram.cards:
            key = *card.members, *notes[card]
            labels[card] = self._of_cards[key] = self._of_cards.get(key) or card_label(
                card, notes[card]
            )
        for block in diagram.blocks:
            trend = diagram.graph.trend(block.loop) if block.loop else []
            labels[block] = block_label(block, trend, notes[block])

        # Only Graphviz knows how wide its fonts are.
        unknown, ruler = [*{*labels.values()} - self.widths.keys()], _empty_graph()
        for count, label in enumerate(unknown):
            ruler.node(str(count), label)
        self.widths |= zip(unknown, (width for width, _ in ruler.measure()[1:]), strict=True)
        return labels


class _Print:
    """The look of a picture that stands alone."""

    has_ports = True

    def __init__(self, diagram: Diagram, findings: list[Finding], labels: _Labels) -> None:
        self._diagram, self._findings, self._widths = diagram, findings, labels.widths
        self._scale = GradientScale(diagram.gradient_sizes())
        self._labels = labels.of(diagram, _notes(diagram, findings))

    def graph(self) -> Digraph:
        return _empty_graph()

    def legend(self) -> str:
        remarks = [f"{found.kind}: {found.message}" for found in self._findings[:_MOST_REMARKS]]
        if (others := len(self._findings) - _MOST_REMARKS) > 0:
            remarks.append(f"and {counted(others, 'more finding')}")
        if not self._diagram.blocks:
            remarks.append("No op was recorded: that takes an input with requires_grad=True.")
        return legend_label({card.kind for card in self._diagram.cards}, self._scale, remarks)

    def card(self, card: Card) -> Attributes:
        return {"label": self._labels[card], "tooltip": card.kind}

    def block(self, block: Block) -> Attributes:
        return {"label": self._labels[block], "tooltip": " "}

    def box(self, parts: list[Part], level: int) -> Attributes:
        named = [part for part in parts if part.callee is None or part is parts[-1]]
        titles = [text(self._diagram.box_title(p), bold=p.kind == "loop") for p in named]
        label = text("  ›  ").join(titles)
        if parts[-1].kind in ("loop", "turn"):
            return {"label": f"<{label}>", "style": "rounded,dashed", "color": GREY}
        shade = "#f3faf7" if level % 2 else "#fbfdfc"
        return {
            "label": f"<{label}>",
            "style": "rounded,filled",
            "color": "#8fbfae",
            "fillcolor": shade,
        }

    def tag(self, number: int, card: Card) -> Attributes:
        words = f"{number}: {card.name}  " if card.name and len(card.name) < 8 else str(number)
        return {"label": f"<{text(words)}>", "tooltip": "joins two rows", "color": GREY}

    def line(self, card: Card, edges: list[Edge] | None) -> Attributes:
        carried = self._diagram.carried(card, edges)
        return {"color": GREY} if carried is None else LINES[self._scale.band(size_of(carried))]

    def width(self, item: Card | Block) -> float:
        return self._widths[self._labels[item]] + _GAP


def _empty_graph() -> Digraph:
    return Digraph(
        "backpropagation",
        graph_attr={"rankdir": "LR", "ranksep": "0.3", "nodesep": "0.14", "pad": "0.15"}
        | {"fontname": _FONT, "tooltip": " "},
        node_attr={"shape": "plain", "fontname": _FONT},
        edge_attr={"arrowsize": "0.6"},
    )


def _notes(diagram: Diagram, findings: list[Finding]) -> Notes:
    """Each finding, on its op or on the fold that hides its op."""
    marks: Counter[tuple[Block | Card, str]] = Counter()
    for finding in findings:
        place = diagram.place_of(finding.origin)
        if place is None and finding.origin.op is None:
            continue  # a parameter that the output does not reach is only listed
        if place is None:
            raise ValueError(
                f"the finding at {finding.op} belongs to another graph: "
                "give draw and diagnose the same output"
            )
        marks[place, finding.kind] += 1
    notes: Notes = defaultdict(list)
    for (place, kind), count in marks.items():
        notes[place].append(kind if count == 1 else f"{kind} × {count}")
    return notes
