"""The steps of a backward pass as one web page: all that `page.js` shows is worked out here.

A view is one picture: the whole graph, or the inside of a block that another view shows folded.
"""

import json
from collections.abc import Hashable
from importlib import resources
from string import Template
from typing import Any

from .colors import GradientScale
from .describing import one_line, size_of, summary, trend_heights, trend_text
from .diagram import Block, Diagram
from .folding import Choice, Folding
from .outline import Part
from .page_tensors import PageTensors
from .sketches import Sketch, form_of
from .steps import Narrator

_MOST_BLOCKS, _MOST_BARS = 30, 100


def web_page(narrator: Narrator, folding: Folding, width: int) -> str:
    """The pictures are laid out for a window of this width, in pixels."""

    def file(name: str) -> str:
        return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")

    data = json.dumps(_Page(narrator, folding, width).data(), separators=(",", ":"))
    return Template(file("page.html")).substitute(
        style=file("page.css"),
        script=file("page.js"),
        data=data.replace("<", "\\u003c"),  # so that no name can end the script
    )


class _Page:
    def __init__(self, narrator: Narrator, folding: Folding, width: int) -> None:
        self._narrator, self._folding, self._graph = narrator, folding, narrator.graph
        self._tensors, self._width = PageTensors(narrator), width
        self._views: list[dict[str, Any]] = []
        self._fits: dict[Hashable, bool] = {}
        self._sketches: dict[Hashable, Sketch] = {}
        self._sketched: dict[Sketch, list[tuple[dict[str, Any], Diagram]]] = {}

    def data(self) -> dict[str, Any]:
        self._add_view(self._graph.outline.root, "Whole graph")
        layouts = []  # only now is it known how much room each shape needs, and where rows break
        for sketch, views in self._sketched.items():
            layouts.append(sketch.pictures())
            for view, diagram in views:
                view["layout"] = len(layouts) - 1
                view["edges"] = [self._edge(diagram, *line) for line in sketch.lines]

        edges = [edge for view in self._views for edge in view["edges"] if edge]
        scale = GradientScale(edge["band"] for edge in edges)
        for edge in edges:
            edge["band"] = scale.band(edge["band"])
        tensors = self._tensors.entries()
        kinds = {tensor["kind"] for tensor in tensors} & {"input", "parameter"}
        legend = [("current", "this step"), ("waiting", "waiting")]
        legend += [(kind, kind) for kind in sorted(kinds)]
        legend += [("", "mean |grad| on an edge:")] * bool(edges)
        legend += [(f"line {band}", meaning) for band, meaning in scale.legend()]
        parts = {"steps": self._steps(), "tensors": tensors, "views": self._views}
        return parts | {"layouts": layouts, "legend": legend}

    def _steps(self) -> list[dict[str, Any]]:
        return [
            {
                "title": step.title,
                "lines": step.lines,
                "tensor": self._tensors.find(node),
                "targets": [self._tensors.find(node.inputs[position]) for position in node.tracked],
            }
            for step, node in zip(self._narrator.steps, self._graph.outline.ops[::-1], strict=True)
        ]

    def _add_view(self, root: Part, title: str) -> int:
        number, diagram = len(self._views), self._diagram(root)
        view = {"title": title, **self._span(root)}
        self._views.append(view)
        view["cards"] = [self._tensors.number_of(card) for card in diagram.cards]
        view["blocks"] = [self._block(block) for block in diagram.blocks]
        view["boxes"] = [self._graph.full_title(box) for box in diagram.boxes]
        form = form_of(diagram)
        sketch = self._sketches[form] = self._sketches.get(form) or Sketch(diagram, self._width)
        sketch.make_room(diagram, self._tensors.fullest_lines)
        self._sketched.setdefault(sketch, []).append((view, diagram))
        return number

    def _diagram(self, root: Part) -> Diagram:
        """As open as the window has room for. Of parts that are alike, the first decides."""

        def fits(choice: Choice) -> bool:
            places = frozenset((p.kind, p.start - root.start, len(p)) for p in choice.opened)
            form = root.exact_pattern, choice.with_parameters, places
            if root.kind == "section" or form not in self._fits:
                diagram = Diagram(self._graph, root, choice)
                sketch = Sketch(diagram, self._width)
                sketch.make_room(diagram, self._tensors.fullest_lines)
                self._fits[form] = sketch.fits()
            return self._fits[form]

        choice = self._folding.fullest(root, _MOST_BLOCKS, fits, unroll=True)
        return Diagram(self._graph, root, choice)

    def _span(self, part: Part) -> dict[str, Any]:
        number = self._narrator.number
        return {"first": number(part.stop - 1), "last": number(part.start)}

    def _block(self, block: Block) -> dict[str, Any]:
        part, graph = block.part, self._graph
        entry = {"kind": graph.title(part), "views": [], **self._span(part)}
        entry["lines"] = [block.title, *block.details]
        entry["opens"] = self._folding.allows(part)  # by itself, when the steps come to it
        if part.kind == "loop":
            body, count = graph.turn_title(part), len(part.children)
            entry["views"] = [
                self._add_view(turn, f"{body}, turn {number:,} of {count:,}")
                for number, turn in enumerate(part.children, start=1)
            ]
            sizes = graph.trend(part)
            entry["trend"] = {"bars": trend_heights(sizes, _MOST_BARS), "text": trend_text(sizes)}
        elif part.kind != "op" and self._hides_something(block):
            entry["views"] = [self._add_view(part, graph.full_title(part))]
        return entry

    def _hides_something(self, block: Block) -> bool:
        """A ReLU layer, for one, looks the same inside as outside."""
        shown = {member for edge in block.inputs for member in edge.card.members}
        inside = self._graph.operands.of(self._graph.outline.leaves[block.part.start])
        return len(block.part) > 1 or any(use.operand not in shown for use in inside)

    def _edge(self, diagram: Diagram, at: int, places: tuple[int, ...] | None) -> dict[str, Any]:
        """What an edge carries, and from which step on. Its size later gives way to its band."""
        card, index = diagram.cards[at], self._graph.outline.index
        edges = None if places is None else [diagram.edges[place] for place in places]
        if (carried := diagram.carried(card, edges)) is None:
            return {}
        if edges is None:  # to the block that made the card
            sender = max(index[member.source] for member in card.members)
        else:
            sender = min(index[node] for edge in edges for node, _ in edge.uses)
        text = one_line(carried) if carried.size == 1 else ", ".join(summary(carried, True))
        entry = {"ready": self._narrator.number(sender), "band": size_of(carried), "text": text}
        if edges and not carried.ndim:  # a number is written over its edge, or under a second one
            twins = next(block.inputs for block in diagram.blocks if edges[0] in block.inputs)
            entry["side"] = -1 if next(e for e in twins if e.card is card) is edges[0] else 1
        return entry
