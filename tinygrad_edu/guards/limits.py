"""Lets a rule that met 0 / 0 look at the graph downstream of its node. ops/gaps.py says why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core import Array, Node, Variable, is_tracked, using, value_of
from ..core.backprop import Rules, dense, run_rules, run_rules_on_tensors, sweep
from ..ops import gaps
from .zero_gradients import keeping_zeros


def rules_with_limits(
    kind: type[Variable[Any]],
    rules: Rules,
    output: Node,
    seed: Any,
    node: Node,
    grad: Any,
    positions: Sequence[int],
) -> Any:
    """`rules`, for the backward pass that began at `output` with the gradient `seed`."""
    if not (node.op and node.op.traits.ambiguous):
        return rules(node, grad, positions)
    keeps_graph = rules is not run_rules or is_tracked(seed)
    token = gaps.downstream.set(_Downstream(kind, output, seed, node, keeps_graph))
    try:
        return rules(node, grad, positions)
    finally:
        gaps.downstream.reset(token)


@dataclass
class _Downstream:
    kind: type[Variable[Any]]
    output: Node
    seed: Any
    node: Node
    keeps_graph: bool

    def reach(self) -> Array:
        return self._at_node(self._sweep(self.output, np.nan * self.output.value, run_rules))

    def slope(self, direction: Array) -> Array:
        """Second derivatives are symmetric, so one more sweep multiplies them by a direction."""
        if not self._gradient.node.requires_grad:
            return np.zeros_like(direction)
        rules = self._rules(on_tensors=self.keeps_graph)
        slope = self._at_node(self._sweep(self._gradient.node, direction, rules))
        return slope if self.keeps_graph else value_of(slope)

    def stays_zero(self, function: Callable[[Array], Array]) -> bool:
        """Its slopes must be tiny beside those of the gradient in an arbitrary direction."""
        with using(recording=True):
            result: Any = function(self._gradient)
        value = self.node.value
        arbitrary = value * np.cos(np.arange(value.size, dtype=value.dtype)).reshape(value.shape)
        slopes = self._sent_elsewhere(result.node, np.ones(result.shape, result.dtype))
        usual = self._sent_elsewhere(self._gradient.node, arbitrary)
        tiny = np.finfo(value.dtype).eps ** (1 / 3)
        return all(slopes[other] <= tiny * usual.get(other, 0) for other in slopes)

    def _sent_elsewhere(self, start: Node, seed: Array) -> dict[Node, Any]:
        """How large a gradient reaches each tensor that joins the path from the node to `start`."""
        path, rules = _computed_from(self.node, start), self._rules(on_tensors=False)
        others = {node.inputs[p] for node in path for p in node.tracked} - path - {self.node}
        if not others:
            return {}

        def along_the_path(node: Node, grad: Any, positions: Sequence[int]) -> Any:
            if node in path:
                return rules(node, grad, positions)
            return {p: np.zeros_like(node.input_values[p]) for p in positions}

        gradients = self._sweep(start, seed, along_the_path, *others)
        return {node: np.max(np.abs(dense(gradients[node])), initial=0) for node in others}

    @cached_property
    def _gradient(self) -> Any:
        """The node's gradient as a tensor, with the graph that computed it."""
        with using(recording=True):
            found = self._at_node(self._sweep(self.output, self.seed, self._rules(on_tensors=True)))
        return found if isinstance(found, Variable) else self.kind.constant(found)

    def _rules(self, on_tensors: bool) -> Rules:
        rules = partial(run_rules_on_tensors, self.kind) if on_tensors else run_rules
        return partial(keeping_zeros, self.kind, rules)

    def _sweep(self, start: Node, seed: Any, rules: Rules, *ends: Node) -> dict[Node, Array]:
        token = gaps.downstream.set(None)  # a limit inside a limit stays NaN
        try:
            return sweep(start, seed, rules, min(node.serial for node in (self.node, *ends)))
        finally:
            gaps.downstream.reset(token)

    def _at_node(self, gradients: dict[Node, Array]) -> Array:
        return gradients.get(self.node, np.zeros_like(self.node.value))


def _computed_from(source: Node, end: Node) -> set[Node]:
    """The nodes on the paths from `source`, which is left out, to `end`."""
    newer, waiting = set(), [end]
    while waiting:
        node = waiting.pop()
        if node.serial > source.serial and node not in newer:
            newer.add(node)
            waiting += [node.inputs[p] for p in node.tracked]
    reached = {source}
    for node in sorted(newer, key=lambda node: node.serial):
        if any(node.inputs[p] in reached for p in node.tracked):
            reached.add(node)
    return reached - {source}
