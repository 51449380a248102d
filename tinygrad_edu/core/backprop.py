"""The backward pass: the chain rule, from the output to the leaves, newest node first."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array, Shape
from .graph import Node, Notes, Variable, value_of
from .mode import thread
from .sums import total

# (node, its gradient, positions of inputs) -> what goes to each of those inputs, by position
Rules: TypeAlias = Callable[[Node, Any, Sequence[int]], Any]


def sweep(output: Node, seed: Array, rules: Rules, oldest: int = 0) -> dict[Node, Array]:
    """The gradient of every node under `output`, as far back as the serial `oldest`."""
    gradients: dict[Node, Any] = {output: seed}
    waiting = [(-output.serial, output)]
    while waiting:
        # Whatever used this node is newer and has had its turn, so its gradient is complete.
        _, node = heappop(waiting)
        grad = gradients[node]
        if isinstance(grad, Sparse):
            grad = gradients[node] = grad.arrived_at(node)
        if node.op is None:
            continue
        positions = node.tracked
        if oldest:
            positions = [p for p in positions if node.inputs[p].serial >= oldest]
        parts = rules(node, grad, positions)
        for position in positions:
            source, part = node.inputs[position], parts[position]
            if part.shape != source.value.shape or part.dtype is not source.value.dtype:
                part = unbroadcast(part, node, position)
            if source in gradients:
                earlier = gradients[source]
                gradients[source] = part + earlier if isinstance(part, Sparse) else earlier + part
            else:
                gradients[source] = part
                heappush(waiting, (-source.serial, source))
    return gradients


def run_rules(
    node: Node, grad: Any, positions: Sequence[int], operands: Sequence[Any] | None = None
) -> Any:
    """Call the rules of the node's op, on the arrays that it saw or on other `operands`."""
    op: Any = node.op
    if isinstance(grad, Sparse):
        return [grad.moved_behind(node)]
    arguments = (grad, *operands) if operands else (grad, node.value, *node.input_values)
    if op.traits.variadic:
        return op.rules[0](*arguments, **node.options)
    parts = {}
    for position in positions:
        try:
            parts[position] = op.rules[position](*arguments, **node.options)
        except Exception as error:
            if position >= len(op.rules) or op.rules[position] is None:
                raise TypeError(
                    f"{op} has no derivative rule for input {position}, which requires a "
                    "gradient: give register_op one rule per input, or detach() that input"
                ) from None
            error.add_note(f"This is the derivative rule of {op} for input {position}.")
            raise
    return parts


def run_rules_on_tensors(
    kind: type[Variable[Any]], node: Node, grad: Any, positions: Sequence[int]
) -> Any:
    """Give the same rules tensors in place of arrays, and the gradient is a graph as well."""
    inputs = [kind.constant(x) if hasattr(x, "shape") else x for x in node.input_values]
    for position in node.tracked:
        inputs[position] = kind.of(node.inputs[position])
    return run_rules(node, grad, positions, [kind.of(node), *inputs])


# Broadcasting


def unbroadcast(part: Array, node: Node, position: int) -> Array:
    """An input that NumPy repeated along an axis was used many times: sum along that axis."""
    value, output = node.input_values[position], node.value
    shape, found = value.shape, part.shape
    if found != shape:
        axes = broadcast_axes(shape, found, output.shape)
        is_too_deep = len(found) > output.ndim and len(found) > max(map(np.ndim, node.input_values))
        if axes is None or is_too_deep:
            raise ValueError(
                f"the rule of {node.op} returned shape {found} for input {position}, which "
                f"has shape {shape} (the output has {output.shape}): a rule returns one "
                "gradient for each element of its input"
            )
        part = total(part, axes)
        part = part if part.shape == shape else part.reshape(shape)
    return part if part.dtype == value.dtype else part.astype(value.dtype)


@functools.lru_cache(maxsize=1024)
def broadcast_axes(small: Shape, large: Shape, output: Shape) -> int | Shape | None:
    """The axes of `large` along which the op repeated an input of shape `small`, else None."""
    added = len(large) - len(small)
    if added < 0:
        return None
    axes = [a for a, size in enumerate(large) if a < added or small[a - added] != size]
    for axis in axes:
        from_end = axis - len(large)
        in_output = output[from_end:][:1] if -from_end <= len(output) else ()
        if axis < added:  # batch axes lead, however many axes the op consumed
            in_output += output[axis : axis + 1]
        elif small[axis - added] != 1:
            return None
        if large[axis] not in in_output:
            return None
    return axes[0] if len(axes) == 1 else tuple(axes)


class Deferred:
    """A gradient that is not written out as an array until somebody needs it."""

    @abstractmethod
    def dense(self) -> Array: ...


class Sparse(Deferred):
    """A gradient that is zero except in some pieces, as the rule of indexing returns it.

    Slicing a tensor n times sends it n gradients. Filling in the zeros around each one would
    take quadratic time, so the pieces wait until all have arrived.
    """

    @abstractmethod
    def __add__(self, other: Array | Sparse) -> Sparse: ...

    @abstractmethod
    def arrived_at(self, node: Node) -> Any:
        """The node's whole gradient: an array, or still pieces that `moved_behind` can pass on."""

    def moved_behind(self, node: Node) -> Sparse:
        raise NotImplementedError  # only needed where `arrived_at` returns pieces


def dense(grad: Array | Deferred) -> Array:
    return grad.dense() if isinstance(grad, Deferred) else grad


# A whole pass, and where it leaves its results


@np.errstate(all="ignore")  # 0 * inf is dealt with below, and `diagnose` explains the rest
def gradients_behind(
    output: Node, seed: Array, sources: Sequence[Node], rules: Rules, careful_rules: Rules
) -> dict[Node, Array]:
    """Sweep. After a NaN, which may be a zero gradient times infinity, sweep again with care."""
    oldest = min(source.serial for source in sources) if sources else 0
    observer = thread.mode.observer
    if not (observer and observer.watches_backward):
        gradients = sweep(output, seed, rules, oldest)
        for node in sources or gradients:
            if (sources or node.op is None) and has_nan(gradients.get(node, 0.0)):
                break
        else:
            return gradients
    return sweep(output, seed, careful_rules, oldest)


def has_nan(grad: Array | float) -> bool:
    if type(grad) is np.ndarray:  # argmax makes one pass, and stops at a NaN
        flat = grad.ravel("K")
        return len(flat) > 0 and math.isnan(flat.item(flat.argmax()))
    if isinstance(grad, Variable):
        return has_nan(grad.node.value)
    squares = np.vdot(grad, grad)  # NaN only if an element is
    return bool(squares != squares)


# A gradient is FRESH until its tensor is updated, then STALE. Adding to a stale one makes it MIXED,
# and updating the tensor after that is an error: somebody forgot zero_grad.
FRESH, STALE, MIXED = range(3)


def accumulate(gradients: dict[Node, Array]) -> None:
    """Add each gradient to its tensor's `.grad`."""
    for node, grad in gradients.items():
        notes = node.notes
        if notes.grad is not None:
            earlier = noted_gradient(notes)
            if notes.grad_age != FRESH:
                notes.grad_age = MIXED if earlier.any() else FRESH
            keeps_graph = isinstance(grad, Variable) and isinstance(notes.grad, Variable)
            grad = (notes.grad if keeps_graph else earlier) + dense(grad)
            if isinstance(notes.grad, Variable):  # which a user may have kept
                grad = notes.grad._added_to(grad)
        notes.grad = grad


def noted_gradient(notes: Notes) -> Array:
    """The gradient as an array, in whichever form it is kept."""
    return value_of(dense(notes.grad))
