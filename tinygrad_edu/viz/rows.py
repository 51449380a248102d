"""Breaking a long diagram into rows, like lines of text, so that it fits a page."""

import itertools
import math
from collections.abc import Callable

from .diagram import Block, Diagram, Value

ROW_WIDTH = 1250  # points. Shrunk to a page, the text of such a row is still legible.
_LONGEST_SINGLE_ROW = 1.1 * ROW_WIDTH
_COST_OF_A_CUT_EDGE, _COST_OF_A_CUT_BOX = 0.15, 0.1  # against 1 for a row that is left empty


def into_rows(diagram: Diagram, width_of: Callable[[Block], float]) -> list[list[Block]]:
    """Rows of about equal width, broken where few edges and boxes cross."""
    maker = {value: block for block in diagram.blocks for value in block.outputs}
    distance = dict.fromkeys(diagram.blocks, 0)  # from the output, along the longest path
    for block in reversed(diagram.blocks):
        for _, value in block.inputs:
            if value in maker:
                distance[maker[value]] = max(distance[maker[value]], distance[block] + 1)
    count = max(distance.values(), default=0) + 1
    column = {block: count - 1 - distance[block] for block in diagram.blocks}
    widths = [0.0] * count
    for block, at in column.items():
        widths[at] = max(widths[at], width_of(block))
    if sum(widths) <= _LONGEST_SINGLE_ROW:
        return [diagram.blocks]

    starts = _cheapest_breaks(widths, _break_costs(column, count))
    bounds = itertools.pairwise([*starts, count])
    return [[b for b in diagram.blocks if start <= column[b] < stop] for start, stop in bounds]


def _break_costs(column: dict[Block, int], count: int) -> list[float]:
    """What it costs to start a new row at each column."""
    spans: dict[object, list[int]] = {}  # the columns of each value and each box
    for block, at in column.items():
        for key in (*block.outputs, *(v for _, v in block.inputs), *map(id, block.calls)):
            spans.setdefault(key, []).append(at)
    costs = [0.0] * count
    for key, columns in spans.items():
        for at in range(min(columns) + 1, max(columns) + 1):
            costs[at] += _COST_OF_A_CUT_EDGE if isinstance(key, Value) else _COST_OF_A_CUT_BOX
    return costs


def _cheapest_breaks(widths: list[float], costs: list[float]) -> list[int]:
    """The columns at which rows start, by dynamic programming as for a paragraph."""
    best: list[tuple[float, list[int]]] = [(0.0, [])]
    for stop in range(1, len(widths) + 1):
        choices, width = [(math.inf, [0])], 0.0
        for start in reversed(range(stop)):
            width += widths[start]
            if width > ROW_WIDTH and start < stop - 1:
                break
            cost, starts = best[start]
            choices.append((cost + costs[start] + (1 - width / ROW_WIDTH) ** 2, [*starts, start]))
        best.append(min(choices))
    return best[-1][1]
