"""What one picture shows: blocks, the cards between them, and the edges that join the two.

A block is one op or a folded part of the graph. A card is one tensor, or a bundle of similar ones.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..checks.reading import sent_back
from ..core import Array, Node
from .describing import counted, size_of
from .folding import Choice
from .operands import Operand, Use
from .outline import Part
from .recorded import Graph, main_loop

_MOST_CARDS, _MOST_CARDS_AT_A_FOLD = 8, 4  # between the same blocks; any more become one bundle
_FEWEST_IN_A_BUNDLE = 5
_LONGEST_LIST = 20  # characters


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
    title: str
    details: list[str]
    loop: Part | None  # whose gradient it shows, turn by turn
    is_other_turns: bool = False  # of a loop that has an open turn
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
            title, *details = self.graph.block_lines(part, boxes[-1] if boxes else None)
            yield Block(part, boxes, title, details, main_loop(part))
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
                yield Block(
                    part, boxes, f"{title} {done + len(turns):,}", [], shown, is_other_turns=True
                )
            done += len(turns)

    def _connect(self, with_parameters: bool) -> None:
        operands = self.graph.operands
        given = {b: operands.of(b.part, with_parameters) for b in self.blocks}
        for block in self.blocks:
            if block.is_other_turns:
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


def _leave_out_shared(turns: Block, given: dict[Block, list[Use]]) -> None:
    """What every turn of a loop reads is joined to the open turn alone, and listed on the rest."""
    open_turn = (
        block for block in given if turns.boxes[-1] in block.boxes and not block.is_other_turns
    )
    read = {use.operand for block in open_turn for use in given[block]}
    shared = dict.fromkeys(use.operand for use in given[turns] if use.operand in read)
    given[turns] = [use for use in given[turns] if use.operand not in shared]
    names = ", ".join(operand.name or "" for operand in shared)
    if len(names) > _LONGEST_LIST or not all(operand.name for operand in shared):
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
