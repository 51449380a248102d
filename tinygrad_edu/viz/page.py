"""The steps of a backward pass as one web page: all that `page.js` shows is worked out here.

A view is one picture: the whole graph, or the inside of a block that another view shows folded.
"""

import base64
import json
import math
from collections.abc import Hashable
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from ..core import Array
from .colors import GradientScale
from .describing import card_lines, counted, size_of, summary, trend_heights, trend_text, zero_share
from .diagram import Block, Card, Diagram
from .folding import Folding
from .outline import Part
from .sketches import Sketch, form_of
from .steps import Narrator

_MOST_BLOCKS, _MOST_BLOCKS_WITH_PARAMETERS = 22, 8  # in a view
_NUMBERS_IN_A_PAGE, _FEWEST_NUMBERS, _MOST_NUMBERS = 400_000, 16, 8192  # the last two an array
_LONGEST_SIDE, _MOST_BARS, _MOST_JUMPS = 64, 100, 4


def web_page(narrator: Narrator, folding: Folding) -> str:
    def file(name: str) -> str:
        return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")

    data = json.dumps(_Page(narrator, folding).data, separators=(",", ":"))
    return Template(file("page.html")).substitute(
        style=file("page.css"),
        script=file("page.js"),
        data=data.replace("<", "\\u003c"),  # so that no name can end the script
    )


class _Page:
    def __init__(self, narrator: Narrator, folding: Folding) -> None:
        self._narrator, self._folding, self._graph = narrator, folding, narrator.graph
        self._outline = self._graph.outline
        self._sketches: dict[Hashable, Sketch] = {}
        self._sketched: dict[Sketch, list[tuple[dict[str, Any], Diagram]]] = {}
        self._views: list[dict[str, Any]] = []
        self._cards: list[Card] = []
        self._tensors: list[dict[str, Any]] = []
        self._tensor_ids: dict[tuple[int, ...], int] = {}

        self._add_view(self._outline.root, "Whole graph")
        layouts = self._layouts()
        edges = [edge for view in self._views for edge in view["edges"] if edge[1] is not None]
        scale = GradientScale(edge[1] for edge in edges)
        for edge in edges:
            edge[1] = scale.band(edge[1])
        most = min(
            max(_NUMBERS_IN_A_PAGE // (2 * len(self._cards)), _FEWEST_NUMBERS), _MOST_NUMBERS
        )
        for card, tensor in zip(self._cards, self._tensors, strict=True):
            tensor |= _contents(card, most)

        kinds = {card.kind for card in self._cards} & {"input", "parameter"}
        legend = [
            ("current", "this step"),
            ("waiting", "waiting"),
            *((k, k) for k in sorted(kinds)),
        ]
        legend += [("", "mean |grad| on an edge:")] * bool(edges)
        self.data = {
            "steps": self._steps(),
            "tensors": self._tensors,
            "views": self._views,
            "layouts": layouts,
            "legend": legend + [(f"line {band}", meaning) for band, meaning in scale.legend()],
        }

    def _steps(self) -> list[dict[str, Any]]:
        def tensor(node: Any) -> int | None:
            return self._tensor_ids.get((id(self._graph.operands.result(node)),))

        return [
            {
                "title": step.title,
                "summary": step.title.split(": ", 1)[1],
                "lines": step.lines,
                "tensor": tensor(node),
                "targets": [tensor(node.inputs[position]) for position in node.tracked],
            }
            for step, node in zip(self._narrator.steps, reversed(self._outline.ops), strict=True)
        ]

    def _add_view(self, root: Part, title: str) -> int:
        view: dict[str, Any] = {"title": title, **self._span(root)}
        number = len(self._views)
        self._views.append(view)
        opened = self._folding.inside(root, _MOST_BLOCKS)
        diagram = Diagram(self._graph, root, opened, with_parameters=True)
        if len(diagram.blocks) > _MOST_BLOCKS_WITH_PARAMETERS:
            diagram = Diagram(self._graph, root, opened)

        view["cards"] = [self._tensor(card) for card in diagram.cards]
        view["blocks"] = [self._block(block) for block in diagram.blocks]
        view["boxes"] = [self._graph.full_title(box) for box in diagram.boxes]

        form = form_of(diagram)
        sketch = self._sketches[form] = self._sketches.get(form) or Sketch(diagram)
        for card, at in zip(diagram.cards, view["cards"], strict=True):
            sketch.make_room(card.id, _fullest_lines(self._tensors[at]))
        for block, entry in zip(diagram.blocks, view["blocks"], strict=True):
            sketch.make_room(block.id, entry["lines"])
        for at, title in enumerate(view["boxes"]):
            sketch.make_room(f"box{at}", [title])
        self._sketched.setdefault(sketch, []).append((view, diagram))
        return number

    def _layouts(self) -> list[list[str]]:
        """Only now is it known how much room each shape needs, and where the rows break."""
        layouts: list[list[str]] = []
        for sketch, views in self._sketched.items():
            layouts.append(sketch.pictures())
            for view, diagram in views:
                view["layout"] = len(layouts) - 1
                view["edges"] = [self._edge(diagram, *line) for line in sketch.lines]
        return layouts

    def _span(self, part: Part) -> dict[str, int]:
        return {
            "first": self._narrator.number(part.stop - 1),
            "last": self._narrator.number(part.start),
        }

    def _block(self, block: Block) -> dict[str, Any]:
        part, graph = block.part, self._graph
        entry: dict[str, Any] = {"kind": graph.title(part), "views": [], **self._span(part)}
        entry["lines"] = [block.title, *(d for d in block.details if not d.endswith("parameters"))]
        entry["opens"] = self._folding.allows(part)  # by itself, when the steps come to it
        if part.kind == "loop":
            count = len(part.children)
            entry["views"] = [
                self._add_view(turn, f"{block.title}, turn {number:,} of {count:,}")
                for number, turn in enumerate(part.children, start=1)
            ]
            sizes = graph.trend(part)
            text = f"|grad| {trend_text(sizes)}"
            entry["trend"] = {"bars": trend_heights(sizes, _MOST_BARS), "text": text}
        elif part.kind != "op":
            entry["views"] = [self._add_view(part, graph.full_title(part))]
        return entry

    def _edge(self, diagram: Diagram, at: int, places: tuple[int, ...] | None) -> list[Any]:
        """The step from which it carries a gradient, the size and the text of that, and a flag."""
        card = diagram.cards[at]
        edges = None if places is None else [diagram.edges[place] for place in places]
        carried = diagram.carried(card, edges)
        if carried is None:
            return [None, None, "", False]
        if edges is None:  # to the op that made the card, which has its turn once the card is full
            ready = self._narrator.number(max(self._outline.index[m.source] for m in card.members))
        else:
            index = self._outline.index
            ready = self._narrator.number(min(index[n] for edge in edges for n, _ in edge.uses))
        text = card_lines(carried)[0] if carried.size == 1 else ", ".join(summary(carried, True))
        return [ready, size_of(carried), text, edges is not None and not carried.ndim]

    def _tensor(self, card: Card) -> int:
        key = tuple(map(id, card.members))
        if key not in self._tensor_ids:
            self._tensor_ids[key] = len(self._cards)
            self._cards.append(card)
            totals = self._totals(card)
            label = " ".join(filter(None, [card.name, card.shape]))
            self._tensors.append(
                {
                    "kind": card.kind,
                    "label": label,
                    "heading": label or card.kind,
                    "value": card_lines(card.data),
                    "totals": totals,
                    "blank": len(totals[-1][1]) if totals else 0,
                    "jumps": self._jumps(card),
                }
            )
        return self._tensor_ids[key]

    def _totals(self, card: Card) -> list[tuple[int, list[str]]]:
        """The card's gradient after each step that changes it."""
        if card.grad is None:
            return []
        arrivals = [self._narrator.totals.get(member.source) or {1: []} for member in card.members]
        complete = max(map(max, arrivals)), card_lines(card.grad, is_gradient=True)
        partial = [*arrivals[0].items()][:-1] if len(arrivals) == 1 else []
        return [(n, [*lines[:-1], f"{lines[-1]} so far"]) for n, lines in partial] + [complete]

    def _jumps(self, card: Card) -> list[tuple[int, str]]:
        source, ops, number = card.members[-1].source, self._outline.ops, self._narrator.number
        if card.grad is None:
            return []
        users = [*dict.fromkeys(reversed(self._outline.users.get(source, [])))]
        users[_MOST_JUMPS - 1 : -1] = []
        jumps = [(at, "sends it a gradient") for at in users]
        if source in self._outline.index:
            jumps.append((self._outline.index[source], "passes its gradient on"))
        return [(number(at), f"Step {number(at)} ({ops[at].op}) {does}") for at, does in jumps]


def _fullest_lines(tensor: dict[str, Any]) -> list[str]:
    gradients = (lines for _, lines in tensor["totals"])
    widest: list[str] = max(gradients, key=lambda lines: max(map(len, lines)), default=[])
    return [tensor["label"]] * bool(tensor["label"]) + tensor["value"] + widest


def _contents(card: Card, most: int) -> dict[str, Any]:
    """What an open tensor shows: all of its numbers, or as large a corner as the page can hold."""
    kept = _corner(card.data.shape, most)
    arrays = [("value", card.data)] + ([] if card.grad is None else [("final gradient", card.grad)])
    corner = ", ".join(f":{length}" for length in kept)
    note = f"The page holds the corner [{corner}] of {counted(card.data.size, 'element')}."
    return {
        "kept": kept,
        "note": "" if kept == card.data.shape else note,
        "arrays": [
            {"caption": caption, "summary": _about(array), "bytes": _packed(array, kept)}
            for caption, array in arrays
        ],
    }


def _about(array: Array) -> str:
    return ", ".join(summary(array) + zero_share(array)) if array.size > 1 else ""


def _corner(shape: tuple[int, ...], most: int) -> tuple[int, ...]:
    """Cuts the first axes first, so that an image stays whole."""
    kept = list(shape)
    if len(kept) > 1:
        kept[-2:] = [min(length, _LONGEST_SIDE) for length in kept[-2:]]
    for axis in range(len(kept) - 2):
        kept[axis] = min(kept[axis], max(1, most // max(1, math.prod(kept[axis + 1 :]))))
    while math.prod(kept) > most:
        kept[kept.index(max(kept))] //= 2
    return tuple(kept)


def _packed(array: Array, kept: tuple[int, ...]) -> str:
    corner = array[tuple(map(slice, kept))]
    return base64.b64encode(np.asarray(corner, "<f8").tobytes()).decode()
