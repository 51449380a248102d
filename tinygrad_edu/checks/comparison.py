"""Finds an entry of a Jacobian on which a claimed gradient and finite differences disagree.

A random direction tests all elements at once. If it looks wrong, halving it leads to one element,
and only that element, measured twice on its own, can convict.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core import Array, Shape
from .reading import norm
from .slopes import EPSILON, TINY, Slopes, measure

TOLERANCE = 1e-5  # relative; lets a constant such as 0.797885 pass


class Claim(ABC):
    """A function from one flat array to another, and what its gradient is said to be."""

    point: Array
    shape: Shape  # of the input, before it was flattened
    output: Array  # the function's value at `point`
    precision = EPSILON  # of the claimed gradient
    is_one_op = False
    is_elementwise = False

    @abstractmethod
    def value(self, point: Array) -> Array:
        """The function, which is NaN outside its domain."""

    @abstractmethod
    def gradient(self, weights: Array) -> Array:
        """The claimed gradient of `weights @ value(point)`."""

    def noise(self, weights: Array) -> float:
        """A bound on the rounding inside `weights @ value(point)`, where one is known."""
        return 0.0


class Mismatch(NamedTuple):
    element: int
    output_element: int
    analytic: float
    numeric: float
    weight: float  # the output element's gradient in the trial, which both were divided by

    @property
    def size(self) -> float:
        return float(np.nan_to_num(abs(self.analytic - self.numeric), nan=np.inf))


class Comparison:
    def __init__(self, claim: Claim, tolerance: float = TOLERANCE) -> None:
        self.claim, self.tolerance = claim, tolerance
        self.kinked = np.zeros(claim.output.shape, bool)  # by output element
        self.measured = False  # whether any slope could be measured at all
        self._random = np.random.default_rng(0)
        self._weights = self._scattered(claim.output.size)
        self._movable = np.flatnonzero(np.isfinite(claim.point))
        sizes = np.abs(np.nan_to_num(claim.point, posinf=0, neginf=0))
        self._typical = float(np.median(sizes[sizes > TINY])) if (sizes > TINY).any() else 1.0
        self._sizes = np.where(sizes > TINY, sizes, self._typical)
        self._reach = 0.1 * max(1.0, sizes.max(initial=0))
        self._overall = claim.gradient(self._weights * np.isfinite(claim.output))
        # A rule such as 1 - sigmoid(x) is only good to the rounding of its largest slopes.
        steepest = np.abs(self._overall[np.isfinite(self._overall)]).max(initial=0)
        self._floor = 16 * claim.precision * min(1.0, steepest) + TINY

    def mismatches(self, one_by_one: int) -> list[Mismatch]:
        """The wrong entries found, worst first. Up to `one_by_one` elements are tested singly."""
        elements = self._movable
        if len(elements) > one_by_one:
            elements = np.array([*self._suspects()], int)
        found = [self._judged(int(element)) for element in np.unique(elements)]
        return sorted(filter(None, found), key=lambda mismatch: -mismatch.size)

    def nearby(self) -> Array:
        """A point close enough to stand for this one, but off its kinks."""
        return self.claim.point + 0.01 * self._sizes * self._scattered(len(self._sizes))

    def _suspects(self) -> Iterator[int]:
        finite = np.isfinite(self._overall[self._movable])
        elements, undefined = self._movable[finite], self._movable[~finite]
        yield from _spread(undefined)
        # Steps in proportion to each element suit log(x), and even steps suit x + 1.
        for sizes, sign in [(self._sizes, 1), (self._typical, -1)] if len(elements) else []:
            direction = sizes * self._scattered(len(self._sizes))
            if self._excess(direction, elements, sign):
                yield _narrowed(elements, partial(self._excess, direction, sign=sign))
                yield from _spread(elements)  # more evidence for the hint
                yield elements[np.argmax(np.abs(self._overall[elements]))]
                break
        if self.claim.is_elementwise:
            yield from _spread(np.flatnonzero(self.kinked))

    def _excess(self, direction: Array, elements: Array, sign: int) -> float:
        """By how much the slope along part of `direction` is off, or 0 if that may be noise."""
        part = np.zeros(direction.shape)
        part[elements] = direction[elements]
        slopes = self._slopes(part)
        slack = slopes.error + 1e-11 * np.abs(slopes.slope) + self._floor * np.abs(part).max()
        weights = sign * self._evened(np.where(slopes.jump == 0, slack, np.inf))
        terms = self.claim.gradient(weights)[elements] * part[elements]
        gap = abs(terms.sum() - weights @ slopes.slope)
        allowed = norm((weights * slack)[weights != 0])
        if gap <= allowed + 16 * EPSILON * np.abs(terms).sum():
            return 0.0
        return float(np.nan_to_num(gap / np.abs(weights).max(), nan=np.inf))

    def _judged(self, element: int) -> Mismatch | None:
        """Compare one column of the Jacobian, and return an entry that is wrong beyond doubt."""
        slope, slack, _ = self._column(element, self._sizes[element])
        evened = self._evened(slack)

        def excess(rows: Array, sign: int) -> float:
            weights = np.zeros(evened.shape)
            weights[rows] = sign * evened[rows]
            gap = abs(self.claim.gradient(weights)[element] - weights @ slope)
            allowed = norm(evened[rows] * slack[rows])
            return 0.0 if gap <= allowed else float(np.nan_to_num(gap / allowed, nan=np.inf))

        # The few outputs that move go first, so that the slack of all the others cannot cover them.
        # A rule may be right for one sign of the incoming gradient only.
        for group, sign in itertools.product((slope != 0, slope == 0), (1, -1)):
            rows = np.flatnonzero(group & (evened != 0))
            if len(rows) and excess(rows, sign):
                row = _narrowed(rows, partial(excess, sign=sign))
                weight = 2 * sign * np.sign(evened[row])
                if mismatch := self._confirmed(element, row, weight, slope, slack):
                    return mismatch
        return None

    def _confirmed(
        self, element: int, row: int, weight: float, slope: Array, slack: Array
    ) -> Mismatch | None:
        weights = np.zeros(slope.shape)
        weights[row] = weight
        analytic = self.claim.gradient(weights)[element] / weight
        again, more_slack, step = self._column(element, 0.37 * self._sizes[element])
        allowed = max(slack[row], more_slack[row]) + abs(again[row] - slope[row])
        # Rounding inside the function can hide a change altogether, as in (x + 1e16) - 1e16.
        allowed += 4 * self.claim.noise(weights / weight) / step[row]
        if abs(analytic - slope[row]) <= allowed or allowed == np.inf:
            return None
        if self._sizes[element] < 1e-3:  # steps in proportion to a tiny p are lost in 1 - p
            wide, wide_slack, _ = self._column(element, 1.0)
            if abs(analytic - wide[row]) <= wide_slack[row] < abs(analytic - slope[row]) / 10:
                return None
        return Mismatch(element, row, float(analytic), float(slope[row]), float(weight))

    def _column(self, element: int, size: float) -> tuple[Array, Array, Array]:
        """The slopes of all outputs in one element, how far a claim may be off, and the steps."""
        direction = np.zeros(self._sizes.shape)
        direction[element] = size
        slopes = self._slopes(direction)
        slack = slopes.error
        if self.claim.is_elementwise:  # at a kink, anything between the two sides is fair
            slack = np.where(slopes.jump == 0, slack, 0.51 * np.abs(slopes.jump))
        else:  # many kinks may meet here, and then any number will do
            anything = 1e6 * np.abs(slopes.jump) if self.claim.is_one_op else np.inf
            slack = np.where(slopes.jump == 0, slack, anything)
        slope = slopes.slope / size
        return (
            slope,
            slack / size + self.tolerance * np.abs(slope) + self._floor,
            slopes.step * size,
        )

    def _slopes(self, direction: Array) -> Slopes:
        claim = self.claim
        reach = min(self._reach / np.abs(direction).max(), 1e300)
        wanted = np.isfinite(claim.output) & (direction != 0 if claim.is_elementwise else True)
        slopes = measure(
            lambda t: claim.value(claim.point + t * direction), claim.output, reach, wanted
        )
        self.kinked |= slopes.jump != 0
        self.measured |= bool(np.isfinite(slopes.error).any())
        return slopes

    def _evened(self, slack: Array) -> Array:
        """Random weights under which no output's uncertainty can drown another output."""
        usable = np.isfinite(slack)
        shares = np.maximum(slack[usable].min(initial=np.inf) / slack, 1e-100)
        return np.where(usable, shares * self._weights, 0)

    def _scattered(self, count: int) -> Array:
        """Random numbers of either sign, none of them small."""
        numbers = self._random.uniform(-0.5, 0.5, count)
        return numbers + np.copysign(0.5, numbers)


def _narrowed(candidates: Array, badness: Callable[[Array], float]) -> int:
    while len(candidates) > 1:
        candidates = max(np.array_split(candidates, 2), key=badness)
    return int(candidates[0])


def _spread(elements: Array, count: int = 6) -> list[int]:
    return list(elements[:: max(1, len(elements) // count)][:count])
