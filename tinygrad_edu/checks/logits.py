"""Finds the scores that a cross-entropy is taken of, however the loss is written.

The gradient gives them away. At scores z it is `weight * (softmax(z) - target)`, with a sigmoid in
place of the softmax for two classes. Replaying the loss at a few other z shows whether that holds,
and what the targets are.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .. import ops
from ..core import Array, Node
from .behaviour import replayed_gradient
from .network import Network

_MOST_CANDIDATES = 100  # a loop may have a loss in each turn, and the last few stand for all


@dataclass(frozen=True, eq=False)
class Logits:
    node: Node
    axis: int | None  # of the classes, or None if each score is a choice between two
    targets: Array
    weights: Array  # of each sample in the loss: 0 for one that is ignored

    @property
    def classes(self) -> int:
        return 2 if self.axis is None else int(self.node.value.shape[self.axis])

    @functools.cached_property
    def losses(self) -> Array:
        """The cross-entropy of each sample that counts."""
        z, targets = self.node.value.astype(float), self.targets
        if self.axis is None:
            each = targets * ops.softplus(-z) + (1 - targets) * ops.softplus(z)
        else:
            terms = np.where(targets > 1e-6, -targets * ops.log_softmax(z, self.axis), 0)
            each = terms.sum(self.axis, keepdims=True)
        return np.asarray(each)[self.weights > 0]


def mean_loss(found: list[Logits]) -> float:
    return float(np.concatenate([logits.losses for logits in found]).mean()) if found else math.nan


def find_logits(network: Network) -> Iterator[Logits]:
    """Where several nodes hold the same scores, as before and after a reshape, the oldest."""
    trained = {node for node, layer in network.layers.items() if layer.parameter}
    hidden = network.behind(trained.__contains__)
    head = [node for node in network.nodes[:-1] if node not in hidden and node.value.size]
    head = [node for node in head if node in network.layer_before or not trained]
    explained: set[Node] = set()
    for node in head[-_MOST_CANDIDATES:]:
        if node in explained:
            continue
        gradient, steps = network.gradient(node), network.after(node)
        limit = 1e-3 * np.abs(gradient).max() + 1e-7
        axes = [axis for axis in reversed(range(gradient.ndim)) if gradient.shape[axis] > 1]
        # Adding one number to all scores changes no softmax, so its gradient adds up to 0.
        axes = [axis for axis in axes if (np.abs(gradient.sum(axis)) <= limit).all()]
        fits = (_fitted(node, axis, steps, network.seed) for axis in (*axes, None))
        try:
            logits = next(filter(None, fits), None)
        except Exception:  # whatever it raises, a cross-entropy would take any scores
            continue
        if logits:
            explained.update(steps)
            yield logits


def _fitted(node: Node, axis: int | None, steps: list[Node], seed: Array) -> Logits | None:
    random, shape = np.random.default_rng(0), node.value.shape
    # Stay near the largest score, which a hand-written softmax may subtract as a constant.
    center = 0 if axis is None else node.value.max(axis, keepdims=True)

    def total(terms: Array) -> Array:
        return np.asarray(terms if axis is None else terms.sum(axis, keepdims=True))

    def tried(offset: float) -> tuple[Array, Array]:
        z = np.asarray(center + offset + random.random(shape) * (1 if axis is None else 3))
        chances = ops.sigmoid(z) if axis is None else ops.softmax(z, axis)
        return chances, replayed_gradient(node, z, steps, seed)

    chances, gradient = tried(-2)
    weights = None
    for offset in (-0.5, 1):
        other_chances, other_gradient = tried(offset)
        cause, effect = other_chances - chances, other_gradient - gradient
        weights = total(cause * effect) / total(cause * cause) if weights is None else weights
        if not np.abs(effect - weights * cause).max() < 1e-3 * np.abs(effect).max():
            return None
    assert weights is not None
    if weights.min() < -1e-6 * weights.max() or weights.max() < 1e-9 * np.abs(gradient).max():
        return None
    weights = np.where(weights > 1e-6 * weights.max(), weights, 0)
    targets = np.where(weights > 0, chances - gradient / weights, 0)
    is_valid = targets.min() > -0.01 and targets.max() < 1.01
    return Logits(node, axis, targets.clip(0, 1), weights) if is_valid else None
