"""A function of tensors as a `Claim`: its gradient comes from backward, or from the user."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Array, Node
from ..tensors import Tensor, backpropagate
from ..trees import leaves
from ..writes.borrowing import leaf_like
from .comparison import Claim
from .nonfinite import born_forward
from .reports import GradientError
from .sandbox import Sandbox
from .slopes import EPSILON


class Call:
    """A function without arguments, run with given values in the tensors that it reads.

    `by_hand` replaces backward: it takes a gradient for each output, and gives one for each tensor.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        function: Callable[[], Any],
        values: dict[Tensor, Array],
        by_hand: Callable[[list[Array]], list[Array]] | None = None,
    ) -> None:
        self.sandbox, self.function, self.values, self.by_hand = sandbox, function, values, by_hand
        self.variables = self._leaves({})  # the nodes that `outputs` were computed from
        self.outputs = self._outputs(self.variables)

    def run(self, changes: dict[Tensor, Array]) -> list[Node]:
        return self._outputs(self._leaves(changes))

    def _outputs(self, variables: dict[Tensor, Node]) -> list[Node]:
        self.sandbox.rewind(variables)
        result = self.function()
        if result is None:
            raise TypeError(
                "the function returned None, but expected a tensor: is a return missing?"
            )
        return [
            (leaf if isinstance(leaf, Tensor) else Tensor(leaf)).node for leaf in leaves(result)
        ]

    def attempt(self, changes: dict[Tensor, Array]) -> list[Node]:
        """No outputs if the function refuses these values, as it does a label of 2.0001."""
        try:
            return self.run(changes)
        except (ValueError, ArithmeticError):
            self.run({})  # the values are only to blame if this works, and they fail again
            try:
                self.run(changes)
            except (ValueError, ArithmeticError):
                return []
            raise

    def moved(self, changes: dict[Tensor, Array]) -> "Call":
        return Call(self.sandbox, self.function, self.values | changes, self.by_hand)

    def _leaves(self, changes: dict[Tensor, Array]) -> dict[Tensor, Node]:
        values = self.values | changes
        return {x: leaf_like(x.node, value, requires_grad=True) for x, value in values.items()}


class Partial(Claim):
    """A call as a function of one of its variables."""

    def __init__(self, call: Call, variable: Tensor, is_one_op: bool = False) -> None:
        self.call, self.variable, self.is_one_op = call, variable, is_one_op
        self.source = call.variables[variable]
        self.shape = call.values[variable].shape
        self.point = call.values[variable].ravel()
        self._shapes = [output.value.shape for output in call.outputs]
        self._values = [output.value for output in call.outputs]
        self.output = _joined(self._values)
        if call.by_hand and self._by_hand(call.by_hand, np.ones(self.output.shape)).dtype == "f4":
            self.precision = float(np.finfo(np.float32).eps)
        if is_one_op and self._shapes == [self.shape]:
            # Rolling the input rolls the output if the op treats all elements alike, and singly.
            rolled = self.value(np.roll(self.point, 1))
            self.is_elementwise = np.array_equal(rolled, np.roll(self.output, 1), equal_nan=True)

    def shaped(self, point: Array) -> dict[Tensor, Array]:
        return {self.variable: point.reshape(self.shape)[()]}

    def value(self, point: Array) -> Array:
        outputs = self.call.attempt(self.shaped(point))
        if [output.value.shape for output in outputs] != self._shapes:
            return np.full(self.output.shape, np.nan)
        return _joined([output.value for output in outputs])

    def gradient(self, weights: Array) -> Array:
        if self.call.by_hand:
            return self._by_hand(self.call.by_hand, weights).astype(float).ravel()
        total = np.zeros(self.point.shape)
        for gradients in self.sweeps(weights):
            total += np.ravel(gradients.get(self.source, 0.0))
        return total

    def noise(self, weights: Array) -> float:
        if self.call.by_hand:
            return 0.0
        effects = (
            np.nan_to_num(np.abs(grad * node.value), posinf=0).max(initial=0)
            for gradients in self.sweeps(weights)
            for node, grad in gradients.items()
            if node.op
        )
        return EPSILON * float(sum(effects))

    def output_index(self, row: int) -> tuple[int, int]:
        """Which output holds the element `row` of the joined outputs, and where."""
        starts = np.cumsum([0, *(value.size for value in self._values)])
        which = int(np.searchsorted(starts, row, side="right")) - 1
        return which, row - int(starts[which])

    def _seeds(self, weights: Array) -> list[Array]:
        parts = np.split(weights, np.cumsum([value.size for value in self._values], dtype=int))[:-1]
        return [part.reshape(shape)[()] for part, shape in zip(parts, self._shapes, strict=True)]

    def sweeps(self, weights: Array) -> list[dict[Node, Array]]:
        pairs = zip(self.call.outputs, self._seeds(weights), strict=True)
        return [
            backpropagate(y, seed, sources=[self.source]) for y, seed in pairs if y.requires_grad
        ]

    def _by_hand(self, by_hand: Callable[[list[Array]], list[Array]], weights: Array) -> Array:
        self.call.sandbox.rewind(self.call.variables)
        return dict(zip(self.call.values, by_hand(self._seeds(weights)), strict=True))[
            self.variable
        ]


def _joined(values: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(value.ravel() for value in values)])


def require_checkable(call: Call) -> None:
    first, second = ([y.value for y in ys] for ys in (call.outputs, call.run({})))
    for output, value in zip(call.outputs, first, strict=True):
        if np.isnan(value).any() or (value.size and np.isinf(value).all()):
            causes = born_forward(output) if output.op else []
            cause = f" ({causes[0].message})" if causes else ""
            raise GradientError(
                f"the function is not finite at these inputs{cause}: check it at another point",
                causes[0].op if causes else None,
            )
    if not any(value.size for value in first):
        raise ValueError("the function returned no values, so there is nothing to check")
    runs = [second, *([y.value for y in call.run({})] for _ in range(2))]
    if not all(len(run) == len(first) and all(map(np.array_equal, first, run)) for run in runs):
        raise GradientError(
            "the function is random, or keeps state: two calls on the same inputs gave different "
            "results. Draw the random numbers outside it, or seed the generator inside it"
        )
