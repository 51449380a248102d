"""Finds the activation functions in a graph by what they do, whatever they are called.

An activation is a run of elementwise ops on one tensor, so `1 / (1 + np.exp(-z))` is as good as
`sigmoid(z)`. Replaying the run on a grid of inputs shows its shape.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Node
from .behaviour import Use, replayed_gradient
from .network import Network
from .probing import Curve
from .reading import constants_of, sources_of

_GRID = np.sinh(np.linspace(-6.5, 6.5, 1301))  # from -333 to 333, and dense near 0
_LONGEST_RUN = 16


@dataclass(frozen=True, eq=False)
class Activation:
    source: Node  # what it is applied to
    steps: list[Node]
    node: Node  # the step to name in a finding
    curve: Curve
    unit_axis: int

    @property
    def end(self) -> Node:
        return self.steps[-1]

    @property
    def flat_sides(self) -> int:
        return sum(self.curve.flat_sides(1e-3 * self.curve.steepest))

    @property
    def has_corner(self) -> bool:
        return self.curve.slope_at(-0.1) == 0 or self.curve.slope_at(0.1) == 0

    @property
    def saturates(self) -> bool:
        """Like a sigmoid. A capped ReLU is off for half of its inputs by design, so not that."""
        return self.flat_sides == 2 and not self.curve.slope_at(-0.1) == 0 < self.curve.slope_at(
            0.1
        )

    def has_squashed(self, node: Node) -> bool:
        """Whether its steps up to `node` keep all values in a range no wider than a tanh's."""
        curve = node in self.steps and _curve(self.source, self.steps[: self.steps.index(node) + 1])
        return bool(curve and np.ptp(curve.values) < 2.1)

    @functools.cached_property
    def slopes(self) -> Array:
        """At each element, as a share of the function's steepest."""
        ones = np.ones(self.end.value.shape)
        slopes = replayed_gradient(self.source, self.source.value, self.steps, ones)
        shares: Array = np.abs(slopes) / self.curve.steepest
        return shares


def activations_by_layer(network: Network) -> list[list[Activation]]:
    """Oldest first. A layer that a loop meets many times has an activation for each turn."""
    found = {activation.end: activation for activation in _Finder(network).activations()}
    depths: dict[Node, int] = defaultdict(int)
    layers = defaultdict(list)
    for node in network.nodes:
        depths[node] = max(depths[source] for source in sources_of(node)) + (node in found)
        if activation := found.get(node):
            before, shape = network.layer_before.get(activation.source), node.value.shape
            # Without matrices, as in a network built from scalars, equal depth makes a layer.
            place = (
                (before.parameter.notes if before.parameter else node) if before else depths[node]
            )
            layers[place, activation.node.op, shape[1:], activation.unit_axis].append(activation)
    return list(layers.values())


def slopes_by_unit(turns: list[Activation]) -> Array:
    """A row for each sample, in all turns, and a column for each unit."""
    moved = [np.moveaxis(np.atleast_1d(turn.slopes), turn.unit_axis, -1) for turn in turns]
    units = moved[0].shape[-1]
    return np.concatenate([x.reshape(-1, units) for x in moved if x.shape[-1] == units])


class _Run(NamedTuple):
    source: Node
    steps: frozenset[Node]


class _Finder:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.is_scaling = functools.cache(self._is_scaling)

    def activations(self) -> Iterator[Activation]:
        """The last one comes first."""
        runs: dict[Node, _Run] = {}
        ends = {self.network.output}
        for node in self.network.nodes:
            if run := self._run_through(node, runs):
                runs[node] = run
            ends.update(s for s in sources_of(node) if not run or s not in run.steps)
        for end in reversed(self.network.nodes):
            if end in ends and end in runs and not all(map(self.is_scaling, runs[end].steps)):
                source, steps = runs[end].source, sorted(runs[end].steps, key=lambda s: s.serial)
                if curve := _curve(source, steps):
                    yield Activation(source, steps, self._chief(steps), curve, self._axis(source))
                elif len(end.tracked) == 1:  # in relu(z) ** 2 the activation ends a step earlier
                    ends.update(sources_of(end))

    def _is_scaling(self, node: Node) -> bool:
        """Whether the op only scales or shifts its one variable input."""
        if len(node.tracked) != 1 or any(map(np.ndim, constants_of(node).values())):
            return False
        return self.network.is_affine(node) and self.network.is_elementwise(node)

    def _is_shift(self, node: Node) -> bool:
        return self.is_scaling(node) and bool(Use.at(node).result({node.tracked[0]: np.zeros(1)}))

    def _run_through(self, node: Node, runs: dict[Node, _Run]) -> _Run | None:
        """The run that `node` continues or starts, or None if the op is not elementwise."""
        inputs = sources_of(node)
        if not node.value.size or any(x.value.shape != node.value.shape for x in inputs):
            return None
        if inputs[0] not in runs and self._is_shift(node):
            return None  # like a bias, it belongs to the layer before
        for source in (runs[inputs[0]].source if inputs[0] in runs else None, *inputs):
            inner = [x for x in inputs if x is not source]
            if source is None or not all(x in runs and runs[x].source is source for x in inner):
                continue
            steps = frozenset().union(*(runs[x].steps for x in inner))
            repeats = len(node.inputs) == 1 and any(step.op is node.op for step in steps)
            if len(steps) < _LONGEST_RUN and not repeats and self._follows(node, source):
                return _Run(source, steps | {node})
        return None

    def _follows(self, node: Node, source: Node) -> bool:
        """Whether each element of the node depends on that element of `source` alone."""
        on_grid = (_on_grid(constant, source.value) for constant in constants_of(node).values())
        return all(x is not None for x in on_grid) and self.network.is_elementwise(node)

    def _chief(self, steps: list[Node]) -> Node:
        """The step that joins two branches, or is an activation on its own, or bends last."""
        if len(steps) == 1 or len(steps[-1].tracked) > 1:
            return steps[-1]
        bends = [step for step in steps if not self.is_scaling(step)]
        whole = (s for s in bends if len(s.tracked) == 1 and _curve(sources_of(s)[0], [s]))
        return next(whole, bends[-1])

    def _axis(self, source: Node) -> int:
        """The axis along which the units lie: that of the layer before, if it is still there."""
        shape = source.value.shape
        if layer := self.network.layer_before.get(source):
            for axis in (layer.unit_axis - layer.node.value.ndim, layer.unit_axis):
                if -len(shape) <= axis < len(shape) and shape[axis] == layer.units:
                    return axis
        return 1 if len(shape) == 4 else -1


def _on_grid(constant: Array, seen: Array) -> Any:
    """What a constant would be on the grid, if it is one number or a mask such as `z > 0`."""
    if np.size(constant) == 1:
        return np.ravel(constant)[0]
    if np.shape(constant) != seen.shape:
        return None
    below, above = constant.flat[seen.argmin()], constant.flat[seen.argmax()]
    if (constant == above).all():
        if constant.dtype != bool:
            return above
        side = np.sign(seen.flat[0]) or -1  # a mask of one value was most likely cut at 0
        return (side * _GRID > 0) == above
    upper = constant == above
    if below == above or not (upper | (constant == below)).all():
        return None
    low, high = seen[~upper].max(), seen[upper].min()
    return np.where(np.clip(0, low, high) < _GRID, above, below) if low < high else None


def _curve(source: Node, steps: list[Node]) -> Curve | None:
    """The function that the steps compute, if it has the shape of an activation."""
    curves = {source: _GRID}
    for step in steps:
        operands = {p: _on_grid(value, source.value) for p, value in constants_of(step).items()}
        curves[step] = Use.at(step).result(
            operands | {p: curves[step.inputs[p]] for p in step.tracked}
        )
        if curves[step].shape != _GRID.shape:
            return None
    curve = Curve(_GRID, curves[steps[-1]].astype(float))
    near_zero = curve.slopes[np.abs(_GRID[1:]) < 20].max()
    if not 0 < curve.steepest <= 2 * near_zero < np.inf:  # no exp, log or square
        return None
    rise = abs(curve.values[-1] - curve.values[0])
    is_straight = curve.slopes.min() > 0.99 * curve.steepest
    jumps = np.abs(np.diff(curve.values)).max() > 0.45 * rise
    return None if is_straight or jumps or rise < np.ptp(curve.values) / 2 else curve  # and no bump
