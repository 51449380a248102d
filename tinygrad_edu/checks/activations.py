"""Finds the activation functions in a graph by what they do, whatever they are called.

An activation is a run of elementwise ops on one tensor, so `1 / (1 + np.exp(-z))` is as good as
`sigmoid(z)`. Replaying the run on a grid of inputs shows its shape.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Node
from ..tensors import Tensor, backpropagate
from .probing import Curve
from .reading import constants_of, name_of, sources_of

_GRID = np.sinh(np.linspace(-6.5, 6.5, 1301))  # from -333 to 333, and dense near 0
_LONGEST_RUN = 16
_SCALINGS = ("add", "subtract", "multiply", "negative", "copy", "astype")


@dataclass(frozen=True, eq=False)
class Activation:
    source: Node  # what it is applied to
    end: Node
    steps: list[Node]
    saturates: bool  # flat on both sides, like a sigmoid; otherwise on one, like a ReLU
    slopes: Array  # at each element, as a share of the function's steepest

    @property
    def node(self) -> Node:
        """The step to name in a finding."""
        if len(self.steps) > 1 and not _is_scaling(self.end) and len(self.end.tracked) > 1:
            return self.end
        bends = [step for step in self.steps if not _is_scaling(step)] or self.steps
        return next((s for s in bends if name_of(s) in ("sigmoid", "tanh", "relu")), bends[-1])


class _Run(NamedTuple):
    source: Node
    steps: frozenset[Node]


def find_activations(nodes: list[Node]) -> Iterator[Activation]:
    """The activations, last first, among a graph's ops, which run from the oldest to the output."""
    runs: dict[Node, _Run] = {}
    ends = {nodes[-1]}
    for node in nodes:
        if run := _run_through(node, runs):
            runs[node] = run
        ends.update(s for s in sources_of(node) if not run or s not in run.steps)
    for end in reversed(nodes):
        if end in ends and end in runs and not all(map(_is_scaling, runs[end].steps)):
            steps = sorted(runs[end].steps, key=lambda step: step.serial)
            if activation := _judged(runs[end].source, steps):
                yield activation
            elif len(end.tracked) == 1:  # in relu(z) ** 2 the activation ends a step earlier
                ends.update(sources_of(end))


def _is_scaling(node: Node) -> bool:
    """Whether the op only scales or shifts its one variable input."""
    name = name_of(node)
    linear = name in _SCALINGS or (name == "divide" and node.tracked == [0])
    constants = constants_of(node).values()
    return linear and len(node.tracked) == 1 and not any(map(np.ndim, constants))


def _run_through(node: Node, runs: dict[Node, _Run]) -> _Run | None:
    """The run that `node` continues or starts, or None if the op is not elementwise."""
    inputs = sources_of(node)
    if not node.value.size or any(x.value.shape != node.value.shape for x in inputs):
        return None
    if _is_scaling(node) and inputs[0] not in runs and name_of(node) in ("add", "subtract"):
        return None  # a shift, like a bias, belongs to the layer before
    for source in (runs[inputs[0]].source if inputs[0] in runs else None, *inputs):
        inner = [x for x in inputs if x is not source]
        if source is None or not all(x in runs and runs[x].source is source for x in inner):
            continue
        steps = frozenset().union(*(runs[x].steps for x in inner))
        repeats = len(node.inputs) == 1 and any(step.op is node.op for step in steps)
        if len(steps) < _LONGEST_RUN and not repeats and _is_elementwise(node, source):
            return _Run(source, steps | {node})
    return None


def _is_elementwise(node: Any, source: Node) -> bool:
    if _is_scaling(node):
        return True
    seen = source.value
    if any(_on_grid(constant, seen) is None for constant in constants_of(node).values()):
        return False
    # Such an op gives the same for a few elements alone as for the whole array.
    few = [
        np.ravel(x)[:-4:-1] if np.shape(x) == node.value.shape else x
        for x in (node.value, *node.input_values)
    ]
    try:
        alone = node.op.forward(*few[1:], **node.options)
        single = node.op.forward(*(x[:1] if np.ndim(x) else x for x in few[1:]), **node.options)
        return alone.shape == few[0].shape and np.allclose([*alone, *single], [*few[0], few[0][0]])
    except Exception:  # whatever it raises, it needs its input's shape
        return False


def _on_grid(constant: Array, seen: Array) -> Array:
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


def _judged(source: Node, steps: list[Any]) -> Activation | None:
    end = steps[-1]
    seen, curves = source.value, {source: _GRID}
    try:
        for step in steps:
            operands = {p: _on_grid(value, seen) for p, value in constants_of(step).items()}
            operands |= {p: curves[step.inputs[p]] for p in step.tracked}
            curves[step] = step.op.forward(*map(operands.get, sorted(operands)), **step.options)
    except (ValueError, ArithmeticError):  # not defined for all numbers, so no activation
        return None
    curve = Curve(_GRID, curves[end])
    steepest, values = curve.steepest, curve.values
    near_zero = curve.slopes[np.abs(_GRID[1:]) < 20].max()
    if not 0 < steepest <= 2 * near_zero < np.inf:  # no exp, log or square
        return None
    flat_sides = sum(curve.flat_sides(1e-3 * steepest))
    if not flat_sides or abs(values[-1] - values[0]) < np.ptp(values) / 2:  # no bump
        return None
    ones = np.ones(end.value.shape, end.value.dtype)[()]
    local = np.abs(_slopes_along(source, steps, ones)) / steepest
    # A capped ReLU is off for half of its inputs by design, which is no saturation.
    is_rectifier = flat_sides == 1 or curve.slope_at(-0.1) == 0 < curve.slope_at(0.1)
    return Activation(source, end, steps, not is_rectifier, local)


def _slopes_along(source: Node, steps: list[Any], ones: Array) -> Array:
    """The run's own slopes, from a copy of it that is cut off from the rest of the graph."""
    copies = {source: Tensor(source.value, requires_grad=True)}
    for step in steps:
        operands = [
            copies[x] if p in step.tracked else step.input_values[p]
            for p, x in enumerate(step.inputs)
        ]
        copies[step] = step.op(*operands, **step.options)
    return backpropagate(copies[steps[-1]].node, ones)[copies[source].node]
