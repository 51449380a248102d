"""Breaking a long diagram into rows, like lines of text, so that it fits a page."""

import itertools
from collections.abc import Callable

from .diagram import Block, Card, Diagram
from .outline import Part

# Against 1 for a row that is left empty.
_COST_OF_CUTTING = {"edge": 0.15, "layer": 0.05, "function": 0.05, "loop": 0.05, "turn": 0.3}
_TAG_WIDTH = 54  # points


def into_rows(
    diagram: Diagram, width_of: Callable[[Card | Block], float], row_width: float
) -> list[list[Block]]:
    """Rows of about equal width, broken where few edges and boxes cross."""
    distance = dict.fromkeys(diagram.blocks, 0)  # from the output, along the longest path
    for block in reversed(diagram.blocks):
        for maker in filter(None, (edge.card.maker for edge in block.inputs)):
            distance[maker] = max(distance[maker], distance[block] + 1)
    count = max(distance.values(), default=0) + 1
    column = {block: count - 1 - distance[block] for block in diagram.blocks}

    # Each column of blocks has a column of cards before it, and another after it.
    given, own, made = [0.0] * (count + 1), [0.0] * count, [0.0] * count
    for block, at in column.items():
        leaves = max([0, *(width_of(edge.card) for edge in block.inputs if not edge.card.maker)])
        given[at] = max(given[at], leaves)
        # The parameters of a box's first block cannot share the column before the box.
        makers = filter(None, (edge.card.maker for edge in block.inputs))
        is_first = any(block.boxes[-1] not in maker.boxes for maker in makers if block.boxes)
        own[at] = max(own[at], width_of(block) + leaves * is_first)
        made[at] = max([made[at], *map(width_of, block.outputs)])
    ends = [0, *itertools.accumulate(own[at] + max(made[at], given[at + 1]) for at in range(count))]

    def width(start: int, stop: int) -> float:
        first = max(given[start], _TAG_WIDTH * (start > 0))
        return first + ends[stop] - ends[start] + _TAG_WIDTH * (stop < count)

    if width(0, count) <= row_width:
        return [diagram.blocks]
    starts = _cheapest_breaks(lambda *span: width(*span) / row_width, _break_costs(column, count))
    bounds = itertools.pairwise([*starts, count])
    return [[b for b in diagram.blocks if start <= column[b] < stop] for start, stop in bounds]


def _break_costs(column: dict[Block, int], count: int) -> list[float]:
    """What it costs to start a new row at each column."""
    spans: dict[Card | Part, list[int]] = {}  # the columns of each card and each box
    for block, at in column.items():
        keys: list[Card | Part] = [*block.outputs, *(e.card for e in block.inputs), *block.boxes]
        for key in keys:
            spans.setdefault(key, []).append(at)
    costs = [0.0] * count
    for key, columns in spans.items():
        for at in range(min(columns) + 1, max(columns) + 1):
            costs[at] += _COST_OF_CUTTING["edge" if isinstance(key, Card) else key.kind]
    return costs


def _cheapest_breaks(fullness: Callable[[int, int], float], costs: list[float]) -> list[int]:
    """The columns at which rows start, by dynamic programming as for a paragraph."""
    best: list[tuple[float, list[int]]] = [(0.0, [])]
    for stop in range(1, len(costs) + 1):
        choices: list[tuple[float, list[int]]] = []
        for start in reversed(range(stop)):
            if fullness(start, stop) > 1 and choices:
                break
            cost, starts = best[start]
            cost += costs[start] + (1 - fullness(start, stop)) ** 2
            choices.append((cost, [*starts, start]))
        best.append(min(choices))
    return best[-1][1]
