"""A function of tensors as a `Claim`: its gradient comes from backward, or from the user."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..backprop import backpropagate
from ..graph import value_of
from ..tensor import Tensor
from ..trees import leaves
from .comparison import Claim
from .sandbox import Sandbox, widened
from .slopes import EPSILON


class Call:
    """A function without arguments, run with given values in the tensors that it reads."""

    def __init__(
        self,
        sandbox: Sandbox,
        function: Callable[[], Any],
        values: dict[Tensor, Array],
        by_hand: Callable[[], list[Array]] | None = None,
    ) -> None:
        self.sandbox, self.function, self.values, self.by_hand = sandbox, function, values, by_hand
        self.outputs = self.run({})
        self.hand_gradients = None
        if by_hand is not None:
            self._load({})
            self.hand_gradients = dict(zip(values, by_hand(), strict=True))

    def run(self, changes: dict[Tensor, Array]) -> list[Tensor]:
        self._load(changes)
        result = self.function()
        if result is None:
            raise TypeError(
                "the function returned None, but expected a tensor: is a return missing?"
            )
        return [leaf if isinstance(leaf, Tensor) else Tensor(leaf) for leaf in leaves(result)]

    def attempt(self, changes: dict[Tensor, Array]) -> list[Tensor]:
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

    def _load(self, changes: dict[Tensor, Array]) -> None:
        self.sandbox.rewind()
        for variable, value in self.values.items():
            variable._value = changes.get(variable, value)


class Partial(Claim):
    """A call as a function of one of its variables."""

    def __init__(self, call: Call, variable: Tensor, is_one_op: bool = False) -> None:
        self.call, self.variable, self.is_one_op = call, variable, is_one_op
        self.shape = call.values[variable].shape
        self.point = call.values[variable].ravel()
        self._shapes = [output.shape for output in call.outputs]
        self._values = [value_of(output) for output in call.outputs]
        self.output = self._joined(self._values)
        if call.hand_gradients and call.hand_gradients[variable].dtype == np.float32:
            self.precision = float(np.finfo(np.float32).eps)
        if is_one_op and self._shapes == [self.shape]:
            # Rolling the input rolls the output if the op treats all elements alike, and singly.
            rolled = self.value(np.roll(self.point, 1))
            self.is_elementwise = np.array_equal(rolled, np.roll(self.output, 1), equal_nan=True)

    def shaped(self, point: Array) -> dict[Tensor, Array]:
        return {self.variable: point.reshape(self.shape)[()]}

    def value(self, point: Array) -> Array:
        outputs = self.call.attempt(self.shaped(point))
        if [output.shape for output in outputs] != self._shapes:
            return np.full(self.output.shape, np.nan)
        return self._joined([output._value for output in outputs])

    def gradient(self, weights: Array) -> Array:
        if self.call.hand_gradients is not None:
            return weights[0] * widened(self.call.hand_gradients[self.variable]).ravel()
        total = np.zeros(self.point.shape)
        for gradients in self._sweeps(weights):
            total += np.ravel(gradients.get(self.variable, 0.0))
        return total

    def noise(self, weights: Array) -> float:
        if self.call.hand_gradients is not None:
            return 0.0
        effects = (
            np.nan_to_num(np.abs(grad * node.saved[0]), posinf=0).max(initial=0)
            for gradients in self._sweeps(weights)
            for node, grad in gradients.items()
            if node.op
        )
        return EPSILON * float(sum(effects))

    def output_index(self, row: int) -> tuple[int, int]:
        """Which output holds the element `row` of the joined outputs, and where."""
        starts = np.cumsum([0, *(value.size for value in self._values)])
        which = int(np.searchsorted(starts, row, side="right")) - 1
        return which, row - int(starts[which])

    def _sweeps(self, weights: Array) -> list[dict[Any, Array]]:
        sweeps, start = [], 0
        for output, value in zip(self.call.outputs, self._values, strict=True):
            seed = weights[start : start + value.size].reshape(value.shape)[()]
            start += value.size
            if output.requires_grad:
                sweeps.append(backpropagate(output, seed, sources=[self.variable]))
        return sweeps

    def _joined(self, values: Sequence[Array]) -> Array:
        joined = np.concatenate([[], *(value.ravel() for value in values)])
        return joined if self.call.by_hand is None else joined.sum(keepdims=True)
