"""Finds out what an op does by trying it, so that a user's op is understood like a built-in one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..core import Array, Node, Op
from ..tensors import Tensor, backpropagate
from .reading import broadcasts

T = TypeVar("T")


class Use(NamedTuple):
    """An op with the arguments that it was given."""

    op: Op
    values: Sequence[Any]
    options: dict[str, Any]

    @classmethod
    def at(cls, node: Node) -> "Use":
        assert node.op is not None
        return cls(node.op, node.input_values, node.options)

    def result(self, changes: dict[int, Any]) -> Array:
        """The output with other values at some positions, or NaN if the op refuses them."""
        values = [changes.get(position, value) for position, value in enumerate(self.values)]
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self.op.forward(*values, **self.options))
        except Exception:  # whatever it raises, it has no result here
            return np.array(np.nan)

    def at_element(self, shape: tuple[int, ...], flat: Any) -> "Use":
        """An elementwise op, on just those elements of its inputs that lead to some outputs."""
        picked = [np.broadcast_to(x, shape).flat[flat] if np.ndim(x) else x for x in self.values]
        return self._replace(values=picked)

    def is_elementwise(self) -> bool:
        """Such an op gives the same for a few elements alone as for the whole array."""
        random = np.random.default_rng(0)  # ordinary numbers, since one NaN looks like any other
        values = [
            random.uniform(0.3, 0.9, np.shape(x))[()] if np.result_type(x).kind == "f" else x
            for x in self.values
        ]
        tame = self._replace(values=values)
        output = tame.result({})
        if not output.size or not all(broadcasts(np.shape(x), output.shape) for x in values):
            return False
        for few in ([0], np.arange(output.size)[-3:]):
            alone = tame.at_element(output.shape, few).result({})
            expected = output.flat[few] if output.shape else output
            if alone.shape != expected.shape or not np.allclose(alone, expected, equal_nan=True):
                return False
        return not self.op.traits.rearranges


def _once_for_each_kind(question: Callable[..., T]) -> Callable[..., T]:
    """A loop uses one op on the same shapes again and again, and the answer stays the same."""

    @functools.wraps(question)
    def remembered(self: "Behaviour", node: Node, *arguments: Any) -> T:
        inputs = [
            np.shape(x) if np.ndim(x) or position in node.tracked else float(x)
            for position, x in enumerate(node.input_values)
        ]
        key = (question, node.op, node.value.shape, (*node.tracked,), (*inputs,), *arguments)
        if key not in self.answers:
            self.answers[key] = question(self, node, *arguments)
        answer: T = self.answers[key]
        return answer

    return remembered


class Behaviour:
    """Questions about the op that made a node."""

    def __init__(self) -> None:
        self.answers: dict[Any, Any] = {}
        self._random = np.random.default_rng(0)

    @_once_for_each_kind
    def is_elementwise(self, node: Node) -> bool:
        return Use.at(node).is_elementwise()

    def is_affine(self, node: Node, *positions: int) -> bool:
        """Whether it only scales, shifts, moves and adds these inputs, or else its variables."""
        traits, varied = Use.at(node).op.traits, positions or (*node.tracked,)
        if traits.rearranges or traits.bilinear:
            return not (0 in varied and 1 in varied)
        return self._keeps_lines_straight(node, varied)

    @_once_for_each_kind
    def _keeps_lines_straight(self, node: Node, positions: Sequence[int]) -> bool:
        # The ends of the line lie far out on either side of 0, past any bend.
        start = {p: 1e3 * self._scattered(node.input_values[p]) for p in positions}
        end = {p: -start[p] * np.abs(self._scattered(start[p])) for p in positions}
        between = {p: 0.3 * start[p] + 0.7 * end[p] for p in positions}
        first, last, middle = map(Use.at(node).result, (start, end, between))
        return _agree(middle, 0.3 * first + 0.7 * last)

    @_once_for_each_kind
    def is_product(self, node: Node) -> bool:
        """Whether it multiplies its first two inputs, as `*`, `@` and a convolution do."""
        use = Use.at(node)
        if use.op.traits.bilinear or len(use.values) < 2 or use.op.traits.variadic:
            return use.op.traits.bilinear
        a, b = map(self._scattered, use.values[:2])
        plain, *scaled = (product(node, a * s, b * t) for s, t in ((1, 1), (-2, 3), (2, -3)))
        return bool(plain.any()) and all(_agree(result, -6 * plain) for result in scaled)

    @_once_for_each_kind
    def unit_axes(self, node: Node, position: int) -> tuple[int, ...]:
        """The axes of a product's output along which each entry has weights of its own."""
        factors = [np.ones(np.shape(x), node.value.dtype) for x in node.input_values[:2]]
        factors[position].flat[1:] = 0
        reached = product(node, *factors) != 0
        if reached.shape != node.value.shape or not reached.any():
            return ()
        long_axes = [axis for axis, size in enumerate(reached.shape) if size > 1]
        return tuple(axis for axis in long_axes if not np.moveaxis(reached, axis, 0)[1:].any())

    def _scattered(self, like: Array) -> Array:
        """Random numbers of either sign, none of them small."""
        numbers = self._random.random(np.shape(like)) - 0.5
        return np.asarray(numbers + np.copysign(0.5, numbers))


def product(node: Node, a: Array, b: Array) -> Array:
    """What a product would give for other factors, without its bias."""
    rest = {p: np.zeros_like(x) for p, x in enumerate(node.input_values)}
    return Use.at(node).result(rest | {0: a, 1: b})


def _agree(found: Array, expected: Array) -> bool:
    """Whether both are the same up to rounding. An infinite mask may hide some of the elements."""
    finite = np.isfinite(expected)
    if found.shape != expected.shape or np.isnan(expected).any() or not finite.any():
        return False
    gap = np.abs(found[finite] - expected[finite]).max()
    return math.isfinite(gap) and bool(gap <= 1e-4 * np.abs(expected[finite]).max())


def replayed_gradient(source: Node, value: Array, steps: Sequence[Node], seed: Array) -> Array:
    """The gradient that `source` would get through `steps` alone, if it had another value."""
    copies = {source: Tensor(value, requires_grad=True)}
    for step in steps:
        op, operands, options = Use.at(step)
        changed = {p: copies[step.inputs[p]] for p in step.tracked if step.inputs[p] in copies}
        copies[step] = op(*(changed.get(p, x) for p, x in enumerate(operands)), **options)
    end = copies[steps[-1]].node
    gradients = backpropagate(end, seed.astype(end.value.dtype)[()])
    return np.asarray(gradients[copies[source].node])
