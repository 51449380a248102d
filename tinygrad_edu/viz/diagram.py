"""What one picture shows: blocks, the cards between them, and the edges that join the two.

A block is one op or a folded part of the graph. A card is one tensor, or a bundle of similar ones.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..checks.reading import sent_back
from ..core import Array, Node
from .describing import counted, options_of, size_of, window_options
from .folding import Choice
from .operands import Operand, Operands, Use
from .outline import Outline, Part
from .reading import Namer, title_of

_MOST_CARDS, _MOST_CARDS_AT_A_FOLD = 8, 4  # between the same blocks; any more become one bundle
_FEWEST_IN_A_BUNDLE = 5
_LONGEST_TITLE, _LONGEST_OPERAND = 20, 12  # characters


class Graph:
    """One recorded graph with its names and gradients, of which there can be many pictures."""

    def __init__(
        self, output: Node, outline: Outline, namer: Namer, gradient_of: Callable[[Node], Any]
    ) -> None:
        self.output, self.outline, self.namer = output, outline, namer
        self.gradient_of = gradient_of
        self.operands = Operands(outline, namer)

    def trend(self, loop: Part) -> list[float]:
        """The size of the gradient at each turn, or nothing before `backward`."""
        gradients = [self.gradient_of(node) for node in self.outline.states(loop)]
        return [] if any(grad is None for grad in gradients) else [*map(size_of, gradients)]

    def title(self, part: Part) -> str:
        """What the part is, without saying which one."""
        if part.callee is not None:
            return title_of(part.callee)
        if part.kind == "op":
            return str(self.outline.ops[part.start].op)
        if part.kind == "loop":
            return f"{self.turn_title(part)} × {len(part.children):,}"
        return counted(len(part), "op")

    def turn_title(self, loop: Part) -> str:
        titles = [self.title(part) for part in loop.children[-1].children]
        title = f"({', '.join(titles)})" if titles[1:] else titles[0]
        is_plain = all(part.kind != "section" for part in loop.children[-1].children)
        return title if is_plain and len(title) <= 30 else "loop"

    def full_title(self, part: Part) -> str:
        return self.title(part) if part.callee is None else self.namer.call(part.callee)


@dataclass(eq=False)
class Card:
    id: str
    kind: str  # input, parameter, constant, computed or output
    name: str | None
    members: list[Operand]
    grads: list[Any]
    maker: "Block | None"
    usual_dtype: np.dtype[Any]  # which goes without saying

    @cached_property
    def data(self) -> Array:
        return _together([member.data for member in self.members])

    @property
    def shape(self) -> str:
        """With the count of a bundle, and the dtype of floats if it is unusual."""
        shapes, dtype = {member.data.shape for member in self.members}, self.data.dtype
        shape = str(shapes.pop() or "") if len(shapes) == 1 else "tensor"
        if len(self.members) > 1:
            shape = f"{len(self.members):,} × {shape or 'scalar'}"
        return f"{shape} {dtype if dtype.kind == 'f' and dtype != self.usual_dtype else ''}".strip()

    @cached_property
    def grad(self) -> Array | None:
        return None if any(grad is None for grad in self.grads) else _together(self.grads)


@dataclass(eq=False)
class Edge:
    card: Card
    port: int | None  # which operand it is, where the order matters
    uses: list[tuple[Node, int]]  # the ops that read the card through it, and as which input


@dataclass(eq=False)
class Block:
    part: Part
    boxes: list[Part]  # the open parts around it
    title: str = ""
    details: list[str] = field(default_factory=list)
    loop: Part | None = None  # whose gradient it shows, turn by turn
    id: str = ""
    inputs: list[Edge] = field(default_factory=list)
    outputs: list[Card] = field(default_factory=list)


class Diagram:
    """The picture of `root` in which the chosen parts are open."""

    def __init__(self, graph: Graph, root: Part, choice: Choice) -> None:
        self.graph, self._opened = graph, choice.opened
        self.blocks = [*self._blocks(root, [])] if len(root) else []
        for count, block in enumerate(self.blocks):
            block.id = f"op{count}"
        self.cards: list[Card] = []
        self._connect(choice.with_parameters)
        for block in self.blocks:
            self._describe(block)
        self.edges = [edge for block in self.blocks for edge in block.inputs]
        self.boxes = [*dict.fromkeys(box for block in self.blocks for box in block.boxes)]

    def place_of(self, node: Node) -> Block | Card | None:
        """Where a node is shown, or else the fold that hides it."""
        outline = self.graph.outline
        if node not in outline.index:
            for card in self.cards:
                if any(member.source is node for member in card.members):
                    return card
        users = (at for at, op in enumerate(outline.ops) if any(i is node for i in op.inputs))
        at = outline.index[node] if node in outline.index else next(users, -1)
        return next((b for b in self.blocks if b.part.start <= at < b.part.stop), None)

    def box_title(self, part: Part) -> str:
        if part.kind == "turn":
            loop = self.boxes[[part in box.children for box in self.boxes].index(True)]
            return f"turn {loop.children.index(part) + 1:,}"
        return self.graph.full_title(part)

    def carried(self, card: Card, edges: list[Edge] | None) -> Array | None:
        """The share of the card's gradient that comes back along these edges, or along all."""
        if edges is None or card.grad is None:
            return card.grad
        users = self.graph.outline.users
        uses = [use for edge in edges for use in edge.uses]
        if len(uses) == sum(len(users.get(member.source, ())) for member in card.members):
            return card.grad
        shares: dict[Node, Any] = {}
        for node, group in itertools.groupby(uses, operator.itemgetter(0)):
            if (grad := self.graph.gradient_of(node)) is None:
                return None
            sent = sent_back(node, grad)
            for _, position in group:
                source = node.inputs[position]
                shares[source] = shares.get(source, 0) + sent[position]
        return _together(list(shares.values())) if shares else None

    def gradient_sizes(self) -> list[float]:
        """Of all that the cards hold and the edges carry."""
        arrays = [card.grad for card in self.cards]
        arrays += [self.carried(edge.card, [edge]) for edge in self.edges]
        return [size_of(array) for array in arrays if array is not None]

    def _blocks(self, part: Part, boxes: list[Part]) -> Iterator[Block]:
        if part not in self._opened:
            yield Block(part, boxes, loop=_main_loop(part))
        elif part.kind == "loop" and not self._opened.issuperset(part.children):
            yield from self._turns(part, [*boxes, part])
        else:
            for child in part.children:
                yield from self._blocks(child, boxes if part.callee is None else [*boxes, part])

    def _turns(self, loop: Part, boxes: list[Part]) -> Iterator[Block]:
        """The open turns, and one block for each run of the others."""
        done, trend_of = 0, [loop]
        for is_open, run in itertools.groupby(loop.children, self._opened.__contains__):
            turns = list(run)
            if is_open:
                for turn in turns:
                    yield from self._blocks(turn, [*boxes, turn] if turn.children[1:] else boxes)
            else:
                title = f"turns {done + 1:,} to" if turns[1:] else "turn"
                part = Part("loop", turns[0].start, turns[-1].stop, turns)
                shown = trend_of.pop() if trend_of else None
                yield Block(part, boxes, f"{title} {done + len(turns):,}", loop=shown)
            done += len(turns)

    def _connect(self, with_parameters: bool) -> None:
        operands = self.graph.operands
        given = {b: operands.of(b.part, with_parameters) for b in self.blocks}
        for block in self.blocks:
            if block.title:  # only the folded turns of an open loop have one yet
                _leave_out_shared(block, given)
        makers = {
            operands.result(node): block
            for block in self.blocks
            for node in self.graph.outline.results(block.part)
        }
        readers: dict[Operand, dict[Block, None]] = {operand: {} for operand in makers}
        for block in self.blocks:
            for use in given[block]:
                readers.setdefault(use.operand, {})[block] = None
        if not self.blocks:
            readers[operands.result(self.graph.output)] = {}

        between: defaultdict[Any, list[Operand]] = defaultdict(list)
        for operand, blocks in readers.items():
            between[self._kind(operand), makers.get(operand), *blocks].append(operand)
        card_of: dict[Operand, Card] = {}
        for (kind, maker, *ends), group in between.items():
            is_fold = any(b and b.part.kind in ("loop", "section") for b in (maker, *ends))
            for members in _bundles(group, _MOST_CARDS_AT_A_FOLD if is_fold else _MOST_CARDS):
                card_of |= dict.fromkeys(members, self._card(kind, members, maker))

        for block in self.blocks:
            has_ports = block.part.kind == "op" and 1 < len(given[block]) <= _MOST_CARDS
            edges: dict[tuple[Card, int | None], Edge] = {}
            for position, use in enumerate(given[block]):
                key = card_of[use.operand], position if has_ports else None
                edge = edges.setdefault(key, Edge(*key, []))
                edge.uses += [(use.node, use.position)] if use.node is not None else []
            block.inputs = list(edges.values())

    def _kind(self, operand: Operand) -> str:
        if operand.source is self.graph.output:
            return "output"
        if isinstance(operand.source, Node) and operand.source in self.graph.outline.index:
            return "computed"
        if operand.is_tracked or self.graph.namer.is_in_a_model(operand.source):
            return "parameter"
        return "constant" if operand.is_number else "input"

    def _card(self, kind: str, members: list[Operand], maker: Block | None) -> Card:
        first, last = members[0].name, members[-1].name
        name = first if first == last else first and last and f"{first} … {last}"
        grads = [
            self.graph.gradient_of(member.source) if isinstance(member.source, Node) else None
            for member in members
        ]
        usual = np.dtype(float) if kind == "output" else self.graph.output.value.dtype
        self.cards.append(Card(f"v{len(self.cards)}", kind, name, members, grads, maker, usual))
        if maker:
            maker.outputs.append(self.cards[-1])
        return self.cards[-1]

    def _describe(self, block: Block) -> None:
        graph, part = self.graph, block.part
        block.title = block.title or graph.full_title(part)
        if part.kind == "op":
            node = graph.outline.ops[part.start]
            block.details = _formula(node, block.inputs) + options_of(node.options)
        elif part.kind == "function":
            block.details = options_of(graph.operands.settings(part))
        elif part.kind == "section":
            ends = part.children[0], part.children[-1]
            block.details = [f"from {_first_title(graph, ends[0], 0)}"]
            block.details += [f"to {_first_title(graph, ends[1], -1)}"]
        elif part.kind == "layer":
            name = graph.namer(part.callee) or ""
            if len(block.title) > _LONGEST_TITLE and block.boxes:  # whose title has the rest
                name = name.removeprefix(f"{graph.namer(block.boxes[-1].callee)}.")
                block.title = f"{name}: {graph.title(part)}" if name else block.title
            if len(block.title) > _LONGEST_TITLE and name:
                block.title, block.details = graph.title(part), [name]
            if block.loop:
                block.details.append(graph.title(block.loop))
            if len(part) == 1:
                block.details += window_options(graph.outline.ops[part.start].options)


def _main_loop(part: Part) -> Part | None:
    """The loop that a folded block charts: itself, or the longest in a layer such as an LSTM."""
    if part.kind != "layer":
        return part if part.kind == "loop" else None
    loops = [inner for inner in part.walk() if inner.kind == "loop"]
    return max(reversed(loops), key=lambda loop: len(loop.children), default=None)


def _leave_out_shared(turns: Block, given: dict[Block, list[Use]]) -> None:
    """What every turn of a loop reads is joined to the open turn alone, and listed on the rest."""
    open_turn = (block for block in given if turns.boxes[-1] in block.boxes and not block.title)
    read = {use.operand for block in open_turn for use in given[block]}
    shared = dict.fromkeys(use.operand for use in given[turns] if use.operand in read)
    given[turns] = [use for use in given[turns] if use.operand not in shared]
    names = ", ".join(operand.name or "" for operand in shared)
    if len(names) > _LONGEST_TITLE or not all(operand.name for operand in shared):
        names = counted(len(shared), "tensor")
    turns.details += [f"with the same {names}"] * bool(shared)


def _bundles(operands: list[Operand], most: int) -> list[list[Operand]]:
    """One card each, except for many of a shape, such as the inputs of a loop's turns."""
    if len(operands) <= most:
        return [[operand] for operand in operands]
    by_shape = defaultdict(list)
    for operand in operands:
        by_shape[operand.data.shape, operand.name is None].append(operand)
    bundles = []
    for alike in by_shape.values():
        bundles += [alike] if len(alike) >= _FEWEST_IN_A_BUNDLE else [[one] for one in alike]
    return bundles if len(bundles) <= most else [operands]


def _together(arrays: list[Any]) -> Array:
    if len(arrays) == 1:
        return np.asarray(arrays[0])
    if len({np.shape(array) for array in arrays}) == 1:
        return np.stack(arrays)
    return np.concatenate([np.ravel(array) for array in arrays])


def _formula(node: Any, edges: list[Edge]) -> list[str]:
    """An operator between its operands' names, with dots for one that has no short name."""
    names = (edge.card.members[0].label for edge in edges)
    labels = [name if name and len(name) <= _LONGEST_OPERAND else "…" for name in names]
    if not node.op.traits.sign or len(labels) != 2 or labels == ["…", "…"]:
        return []
    return [f" {node.op.traits.sign} ".join(labels)]


def _first_title(graph: Graph, part: Part, end: int) -> str:
    while part.kind == "section":
        part = part.children[end]
    return graph.full_title(part)
