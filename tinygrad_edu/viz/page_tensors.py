"""What the step-through page knows of each tensor: its card at each step, and its numbers."""

import base64
import math
from typing import Any

import numpy as np

from ..core import Array, Node, Shape
from .describing import card_lines, counted, summary, zero_share
from .diagram import Card
from .steps import Narrator

_NUMBERS_IN_A_PAGE = 400_000
_FEWEST_NUMBERS, _MOST_NUMBERS, _LONGEST_SIDE = 16, 8192, 64  # of one array
_MOST_JUMPS = 4


class PageTensors:
    """One entry for each tensor or bundle, however many views have a card for it."""

    def __init__(self, narrator: Narrator) -> None:
        self._narrator, self._outline = narrator, narrator.graph.outline
        self._cards: list[Card] = []
        self._entries: list[dict[str, Any]] = []
        self._numbers: dict[tuple[Any, ...], int] = {}

    def number_of(self, card: Card) -> int:
        number = self._numbers.setdefault(tuple(card.members), len(self._cards))
        if number == len(self._cards):
            self._cards.append(card)
            self._entries.append(self._entry(card))
        return number

    def find(self, node: Node) -> int | None:
        return self._numbers.get((self._narrator.graph.operands.result(node),))

    def fullest_lines(self, card: Card) -> list[str]:
        """The card's text at the step at which it needs most room."""
        entry = self._entries[self.number_of(card)]
        gradients = (lines for _, lines in entry["totals"])
        widest: list[str] = max(gradients, key=lambda lines: max(map(len, lines)), default=[])
        return [*filter(None, [entry["label"]]), *entry["value"], *widest]

    def entries(self) -> list[dict[str, Any]]:
        """The tensors share the page's room for numbers equally."""
        share = _NUMBERS_IN_A_PAGE // (2 * len(self._cards))
        most = min(max(share, _FEWEST_NUMBERS), _MOST_NUMBERS)
        pairs = zip(self._cards, self._entries, strict=True)
        return [entry | _contents(card, most) for card, entry in pairs]

    def _entry(self, card: Card) -> dict[str, Any]:
        label = " ".join(filter(None, [card.name, card.shape]))
        return {
            "kind": card.kind,
            "label": label,
            "value": card_lines(card.data, "value" if label else ""),
            "totals": [] if card.grad is None else self._totals(card, card.grad),
            "jumps": [] if card.grad is None else self._jumps(card.members[-1].source),
        }

    def _totals(self, card: Card, grad: Array) -> list[tuple[int, list[str]]]:
        """The card's gradient after each step that changes it. The output's is there at once."""
        arrivals = [self._narrator.totals.get(member.source) or {1: []} for member in card.members]
        partial = [*arrivals[0].items()][:-1] if len(arrivals) == 1 else []
        totals = [(step, [*lines[:-1], f"{lines[-1]} so far"]) for step, lines in partial]
        return [*totals, (max(map(max, arrivals)), card_lines(grad, "grad"))]

    def _jumps(self, node: Node) -> list[tuple[int, str]]:
        ops, number = self._outline.ops, self._narrator.number
        users = self._outline.users.get(node, [])
        ends = dict.fromkeys([*users[:-_MOST_JUMPS:-1], *users[:1]])
        jumps = [(at, "sends it a gradient") for at in ends]
        if node in self._outline.index:
            jumps.append((self._outline.index[node], "passes its gradient on"))
        return [(number(at), f"Step {number(at)} ({ops[at].op}) {does}") for at, does in jumps]


def _contents(card: Card, most: int) -> dict[str, Any]:
    """What an open tensor shows: all of its numbers, or as large a corner as the page can hold."""
    kept = _corner(card.data.shape, most)
    arrays = [("value", card.data)] + ([] if card.grad is None else [("final gradient", card.grad)])
    corner = ", ".join(f":{length}" for length in kept)
    note = f"Of its {counted(card.data.size, 'element')}, the page holds those at [{corner}]."
    return {
        "kept": kept,
        "note": "" if kept == card.data.shape else note,
        "arrays": [(caption, _about(array), _packed(array, kept)) for caption, array in arrays],
    }


def _about(array: Array) -> str:
    return ", ".join(summary(array) + zero_share(array)) if array.size > 1 else ""


def _corner(shape: Shape, most: int) -> Shape:
    """Cuts the first axes first, so that an image stays whole."""
    kept = list(shape)
    if len(kept) > 1 and math.prod(kept[-2:]) > most:
        kept[-2:] = [min(length, _LONGEST_SIDE) for length in kept[-2:]]
    for axis in range(len(kept) - 2):
        kept[axis] = min(kept[axis], max(1, most // max(1, math.prod(kept[axis + 1 :]))))
    while math.prod(kept) > most:
        kept[kept.index(max(kept))] //= 2
    return tuple(kept)


def _packed(array: Array, kept: Shape) -> str:
    corner = array[tuple(map(slice, kept))]
    return base64.b64encode(np.asarray(corner, "<f8").tobytes()).decode()
