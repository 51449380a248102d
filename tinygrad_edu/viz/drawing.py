"""`draw`: the graph as a picture."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable

from ..checks.findings import Finding
from ..core import Node
from ..rendering import Digraph, FilePath
from ..writes.updates import gradient_of
from .colors import GREY, INK, GradientScale
from .describing import counted, size_of
from .diagram import MAX_OPS, Block, Diagram, Value
from .labels import (
    block_label,
    has_ports,
    holds_parameters,
    legend_label,
    plain_label,
    value_label,
    width_of,
)
from .reading import Call, Namer, Names, ops_under
from .rows import into_rows

_MOST_REMARKS = 5
_KEPT_IN_BOXES = ("parameter", "constant")
_FONT = "Arial,Liberation Sans,Helvetica,sans-serif"


def draw(
    output: Node,
    path: FilePath | None = None,
    *,
    names: Names = None,
    depth: int | None = None,
    findings: Iterable[Finding] | Finding = (),
    max_ops: int = MAX_OPS,
    wrap: bool = True,
) -> Digraph:
    """Draw the graph under `output`, with each value and, after `backward`, each gradient.

    The result is a `graphviz.Digraph`, which a notebook shows inline.

    - `path`: also save the picture, as .svg, .png or .pdf.
    - `names`: names for tensors, arrays and models; usually `locals()`.
    - `depth`: how many levels of modules to open. At 0 a model is one block, at 1 each layer is.
    - `findings`: what `diagnose` returned, to be marked.
    - `max_ops`: with more ops than this, the middle of the graph is folded.
    - `wrap`: break a long graph into rows that fit a page.

    >>> import tinygrad_edu as tg
    >>> x = tg.Tensor(3.0, requires_grad=True)
    >>> b"multiply" in draw(x * x, names={"x": x}).pipe(format="svg")
    True
    """
    ops = ops_under(output, "draw")
    if depth is not None and operator.index(depth) < 0:
        raise ValueError(f"draw expected a depth of 0 or more, or None, but found {depth}")
    if max_ops < 2:
        raise ValueError(f"draw expected max_ops to be at least 2, but found {max_ops}")
    diagram = Diagram(output, ops, Namer(ops, names), gradient_of, depth, max_ops)
    graph = Drawing(diagram, [findings] if isinstance(findings, Finding) else findings, wrap).graph
    if path is not None:
        graph.write(path)
    return graph


class Drawing:
    """Writes a diagram as DOT. Ids and classes in the SVG let a web page find its parts."""

    def __init__(
        self, diagram: Diagram, findings: Iterable[Finding] = (), wrap: bool = True
    ) -> None:
        self.diagram = diagram
        self.sizes = {v: size_of(v.grad) for v in diagram.values if v.grad is not None}
        self.scale = GradientScale(self.sizes.values())
        findings = list(findings)
        self.notes = _notes(diagram, findings)
        self.home: dict[Value, int] = {}  # the row in which each value is drawn
        self.links: dict[Value, int] = {}  # the numbers of the values that other rows use
        self.hidden_call = _whole_model(diagram)
        self.graph = Digraph(
            "backpropagation",
            graph_attr={"rankdir": "LR", "ranksep": "0.3", "nodesep": "0.18", "pad": "0.15"},
            node_attr={"shape": "plain", "fontname": _FONT},
            edge_attr={"arrowsize": "0.6"},
        )
        self.graph.attr(fontname=_FONT, tooltip=" ")
        self.graph.attr(nslimit="10")  # or a tangled graph could take minutes to straighten

        rows = into_rows(diagram, width_of) if wrap else [diagram.blocks]
        for row, blocks in enumerate(rows):
            for block in blocks:
                for value in (*(value for _, value in block.inputs), *block.outputs):
                    if self.home.setdefault(value, row) != row:
                        self.links.setdefault(value, len(self.links) + 1)
        self.maker = {value: block for block in diagram.blocks for value in block.outputs}
        self.drawn: set[str] = set()
        if len(rows) == 1:
            self._row(self.graph, 0, rows[0])
        else:  # lay out each row alone, in an invisible box, and stack them from the bottom
            self.graph.attr(pack="10", packmode="array_ict1")
            for row, blocks in reversed([*enumerate(rows)]):
                box = Digraph(f"cluster_row{row}", graph_attr={"style": "invis", "margin": "2"})
                self._row(box, row, blocks)
                self.graph.subgraph(box)

        remarks = [f"{found.kind}: {found.message}" for found in findings[:_MOST_REMARKS]]
        if len(findings) > _MOST_REMARKS:
            remarks.append(f"and {counted(len(findings) - _MOST_REMARKS, 'more finding')}")
        if not diagram.blocks:
            self._value(self.graph, diagram.output)
            remarks.append("No op was recorded: that takes an input with requires_grad=True.")
        kinds = {value.kind for value in diagram.values}
        self.graph.attr(label=legend_label(kinds, self.scale, remarks), labeljust="l")

    def _row(self, graph: Digraph, row: int, blocks: list[Block]) -> None:
        self._boxes(graph, row, blocks, level=0)
        for block in blocks:
            for position, value in block.inputs:
                tail, role = self._source(graph, row, value), f"into-{block.id}"
                head = f"{block.id}:p{position}:w" if has_ports(block) else block.id
                if self._needs_gate(block, value, row):
                    gate = f"{block.id}_gate{position}"
                    self._edge(tail, gate, value, role, arrowhead="none", headclip="false")
                    self._edge(gate, head, value, role, tailclip="false")
                else:
                    self._edge(tail, head, value, role)
            for value in block.outputs:
                self._edge(block.id, value.id, value, f"from-{block.id}")
        for value in self.links:
            if self.home[value] == row:
                self._link(graph, f"{value.id}_onward", value)
                self._edge(value.id, f"{value.id}_onward", value, f"onward-{value.id}")

    def _boxes(self, graph: Digraph, row: int, blocks: list[Block], level: int) -> None:
        """Draw the blocks of one layer, and a box for each layer inside it."""
        inner: defaultdict[int, list[Block]] = defaultdict(list)
        for block in blocks:
            if len(block.calls) > level:
                inner[id(block.calls[level])].append(block)
                continue
            graph.node(block.id, block_label(block, self.notes[block]), id=block.id, tooltip=" ")
            for position, value in block.inputs:
                if self._needs_gate(block, value, row):
                    self._gate(graph, f"{block.id}_gate{position}", value, f"into-{block.id}")
                elif value.kind in _KEPT_IN_BOXES or self.home[value] != row:
                    self._source(graph, row, value)
            for value in block.outputs:
                self._value(graph, value)
                if value in self.links:
                    self._link(graph, f"{value.id}_onward", value)
        for members in inner.values():
            call = members[0].calls[level]
            if call is self.hidden_call:
                self._boxes(graph, row, members, level + 1)
                continue
            box = Digraph(f"cluster_{members[0].id}_{level}")
            title = plain_label(self.diagram.namer.layer(call[0]), INK)
            shade = "#f3faf7" if level % 2 else "#fbfdfc"
            box.attr(label=title, labeljust="l", style="rounded,filled", margin="7")
            box.attr(color="#8fbfae", fillcolor=shade)
            self._boxes(box, row, members, level + 1)
            graph.subgraph(box)

    def _source(self, graph: Digraph, row: int, value: Value) -> str:
        """The node from which a row takes a value. The first to ask decides which box it is in."""
        if self.home[value] == row:
            return self._value(graph, value)
        return self._link(graph, f"{value.id}_row{row}", value)

    def _value(self, graph: Digraph, value: Value) -> str:
        if value.id not in self.drawn:
            self.drawn.add(value.id)
            label = value_label(value, self.notes[value])
            graph.node(value.id, label, id=value.id, tooltip=value.kind)
        return value.id

    def _needs_gate(self, block: Block, value: Value, row: int) -> bool:
        if not holds_parameters(block) or value.kind in _KEPT_IN_BOXES or self.home[value] != row:
            return False
        made_in = self.maker[value].calls if value in self.maker else []
        return not any(call is block.calls[-1] for call in made_in)

    def _gate(self, graph: Digraph, name: str, value: Value, role: str) -> None:
        """Graphviz steers an edge around a box. A point on the edge, inside the box, lets it in."""
        style = {"penwidth": "1", "class": role} | self.scale.style(self.sizes.get(value))
        graph.node(name, "", shape="point", width="0.015", **style | {"style": "filled"})

    def _link(self, graph: Digraph, name: str, value: Value) -> str:
        """A numbered tag that carries a value from one row to another."""
        if name not in self.drawn:
            self.drawn.add(name)
            text = f"{self.links[value]}" + (f": {value.name}  " if value.name else "")
            shape = {"shape": "cds", "width": "0.4", "height": "0.4", "margin": "0.1,0"}
            graph.node(name, plain_label(text), tooltip="joins two rows", color=GREY, **shape)
        return name

    def _edge(self, tail: str, head: str, value: Value, role: str, **attributes: str) -> None:
        attributes |= self.scale.style(self.sizes.get(value)) | {"class": role}
        if value.kind in ("computed", "output"):
            attributes["weight"] = "4"  # keeps the main path straight
        self.graph.edge(tail, head, **attributes)


def _whole_model(diagram: Diagram) -> Call | None:
    """A box around everything would say nothing, so a lone model with layers gets none."""
    outermost = {id(block.calls[0]): block.calls[0] for block in diagram.blocks if block.calls}
    nested = any(len(b.calls) + (b.kind == "layer") > 1 for b in diagram.blocks)
    return next(iter(outermost.values())) if len(outermost) == 1 and nested else None


def _notes(diagram: Diagram, findings: Iterable[Finding]) -> defaultdict[Block | Value, list[str]]:
    """Each finding, on its op or on the fold that hides its op."""
    marks: Counter[tuple[Block | Value, str]] = Counter()
    for finding in findings:
        place = diagram.place_of(finding.node)
        if place is None:
            raise ValueError(
                f"the finding at {finding.op} belongs to another graph: "
                "give draw and diagnose the same output"
            )
        marks[place, finding.kind] += 1
    notes: defaultdict[Block | Value, list[str]] = defaultdict(list)
    for (place, kind), count in marks.items():
        notes[place].append(kind if count == 1 else f"{kind} × {count}")
    return notes
