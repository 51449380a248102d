"""Values that move with a variable, but are constants in the graph, as after `detach`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core import Array, Node
from ..core.backprop import dense, run_rules
from .calls import Partial
from .reading import constants_of, history, located


class Cut(NamedTuple):
    node: Node
    position: int
    change: Array  # of that input, when the variable moves a little

    def __str__(self) -> str:
        return f"input {self.position} of {located(self.node)}"


def find_cuts(claim: Partial) -> Iterator[Cut]:
    random = np.random.default_rng(0).uniform(0.5, 1.5, claim.point.shape)
    nudge = np.nan_to_num(1e-6 * random * (np.abs(claim.point) + (claim.point == 0)), posinf=0)
    moved = claim.call.attempt(claim.shaped(claim.point + nudge))
    for before, after in zip(history(claim.call.outputs), history(moved), strict=False):
        if before.op is not after.op or before.tracked != after.tracked:
            return
        for position, old in constants_of(before).items():
            new = after.input_values[position]
            is_alike = np.result_type(old).kind == "f" and np.shape(old) == np.shape(new)
            if is_alike and not np.array_equal(old, new, equal_nan=True):
                yield Cut(
                    before, position, np.nan_to_num(np.subtract(new, old), posinf=0, neginf=0)
                )


def lose_a_term(claim: Partial, cuts: list[Cut]) -> bool:
    """Whether the output depends on what was cut off, even if a larger term rounds that away.

    A harmless cut, such as the maximum that a softmax subtracts, has effects that cancel.
    """
    total = size = largest = 0.0
    for gradients in claim.sweeps(np.random.default_rng(0).uniform(0.5, 1.5, claim.output.shape)):
        largest = max(
            [largest, *(np.abs(dense(g)).max(initial=0) for x, g in gradients.items() if x.op)]
        )
        for node, position, change in cuts:
            try:
                effects = dense(run_rules(node, gradients[node], [position])[position]) * change
            except (KeyError, TypeError, ValueError):  # no gradient gets there, or it has no rule
                continue
            total, size = total + np.sum(effects), size + np.abs(effects).sum()
    noise = 1e-9 * largest * max(np.abs(cut.change).max() for cut in cuts)
    return bool(abs(total) > 1e-4 * size + noise)
