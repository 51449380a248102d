"""How far to go along a direction: Nocedal and Wright's search for the strong Wolfe conditions.

A step is good if the loss has fallen enough for its length, and the slope has flattened enough.
The constants are PyTorch's, so that L-BFGS takes the same steps there and here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core import Array

ENOUGH_FALL, FLAT_ENOUGH = 1e-4, 0.9  # as shares of the slope at the start


class Point(NamedTuple):
    distance: float  # from the start, in units of the direction
    loss: float
    slope: float  # along the direction
    gradient: Array


def strong_wolfe(
    visit: Callable[[float], Point], start: Point, guess: float, precision: float, tries: int
) -> Point:
    """The best point found in `tries` visits after the one to `guess`."""

    def is_too_high(point: Point) -> bool:  # a NaN is, too
        return not point.loss <= start.loss + ENOUGH_FALL * point.distance * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -FLAT_ENOUGH * start.slope

    # Go further and further, until a good step lies between the last two points.
    near, far = start, visit(guess)
    for done in range(tries):
        if is_too_high(far) or (done > 1 and far.loss >= near.loss):
            break
        if is_flat(far):
            return far
        if far.slope >= 0:
            break
        least = far.distance + 0.01 * (far.distance - near.distance)
        near, far = far, visit(_cubic_minimum(near, far, least, 10 * far.distance))
    else:
        return _ordered(start, far)[0]

    # Then close in on it from both sides.
    low, high = _ordered(near, far)
    was_at_edge = False
    for _ in range(done, tries):
        left, right = sorted([low.distance, high.distance])
        if right - left < precision:
            break
        distance, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_at_edge = min(right - distance, distance - left) < margin
        if is_at_edge and (was_at_edge or distance in (left, right)):  # that would gain too little
            distance = right - margin if right - distance < distance - left else left + margin
            is_at_edge = False
        point, was_at_edge = visit(distance), is_at_edge
        if is_too_high(point) or point.loss >= low.loss:
            low, high = _ordered(low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.distance - low.distance) >= 0 else high
    return low


def _ordered(a: Point, b: Point) -> tuple[Point, Point]:
    return (b, a) if b.loss < a.loss else (a, b)


@np.errstate(all="ignore")
def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """The lowest point of the cubic that has both points' losses and slopes, within bounds."""
    a, b = (a, b) if a.distance <= b.distance else (b, a)
    width = np.float64(b.distance - a.distance)
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
    root = np.sqrt(bend * bend - a.slope * b.slope)
    lowest = b.distance - width * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root))
    return (least + most) / 2 if np.isnan(lowest) else float(min(max(lowest, least), most))
