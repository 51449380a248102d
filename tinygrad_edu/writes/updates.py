"""New values and new gradients for leaves, as optimizers and layers give them."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import ops
from ..core import Array, Data, Node, Notes, Variable, is_tracked, value_of
from ..core.backprop import FRESH, MIXED, STALE, noted_gradient
from ..core.operands import fitted
from .views import OLD_GRADIENT, mark_as_copy

AnyTensor: TypeAlias = Variable[Any]


def values_of(tensors: Iterable[AnyTensor]) -> list[Array]:
    return [tensor.node.value for tensor in tensors]


def update(tensors: Sequence[AnyTensor], values: Sequence[Array]) -> None:
    """Point each tensor at a new leaf, or none of them. The tensors now own those arrays."""
    olds = [tensor.node for tensor in tensors]
    refuse_mixed_gradients(olds)
    try:
        _point(tensors, olds, values)
    except KeyboardInterrupt:
        _point(tensors, olds, values)
        raise


def _point(tensors: Sequence[AnyTensor], olds: list[Node], values: Sequence[Array]) -> None:
    for position, tensor in enumerate(tensors):
        old, value = olds[position], values[position]
        notes = old.notes
        tensor._source = Node(value, Notes()) if old.op else Node(value, notes, old.requires_grad)
        tensor._memory = None
        mark_updated(notes)


def replace_value(tensor: AnyTensor, value: Array) -> None:
    """`update` for one leaf, by somebody who has made the checks and keeps the gradient's age."""
    old = tensor.node
    tensor._source, tensor._memory = Node(value, old.notes, old.requires_grad), None


def mark_updated(notes: Notes) -> None:
    if notes.grad is not None:
        notes.grad_age = STALE


def refuse_mixed_gradients(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.notes.grad_age == MIXED and node.op is None:
            raise RuntimeError(
                f"the gradient of {node.notes.name or 'a tensor'} (shape {node.value.shape}) adds "
                "up contributions from before and after its last update: call "
                "optimizer.zero_grad(), or set .grad = None, before each backward()"
            )


def set_requires_grad(tensor: AnyTensor, wanted: bool) -> None:
    """A view or a snapshot that starts to require a gradient becomes a leaf in its own right."""
    node = tensor.node
    if node.op is not None and not wanted:
        raise RuntimeError(f"the result of {node.op} is part of a graph: use detach()")
    if wanted != node.requires_grad:
        value = node.value if node.value.dtype.kind == "f" else node.value.astype(np.float64)
        tensor._source = Node(value, node.notes, wanted)
        if tensor._memory:
            tensor._memory.copy = None


def gradient_of(tensor: AnyTensor) -> Array | None:
    """The tensor's gradient as an array, or None."""
    notes = tensor.node.notes
    return None if notes.grad is None else noted_gradient(notes)


def gradients_of(tensors: Iterable[AnyTensor]) -> list[Array | None]:
    return [gradient_of(tensor) for tensor in tensors]


def gradient_tensor(tensor: AnyTensor) -> Any:
    """`tensor.grad`. The tensor around it is made on demand: most gradients are never read."""
    notes, kind = tensor.node.notes, tensor.result_class
    grad = notes.grad
    if grad is None or type(grad) is kind:
        return grad
    notes.grad = (
        kind.of(grad.node) if isinstance(grad, Variable) else kind.constant(noted_gradient(notes))
    )
    notes.grad.node.notes.is_gradient = True
    return notes.grad


def added_to(gradient: AnyTensor, total: Any) -> Any:
    """A `.grad` that somebody kept follows the sum, as in PyTorch, or stays as a snapshot."""
    if gradient.views_follow and not isinstance(total, Variable):
        update([gradient], [total])
        return gradient
    mark_as_copy(gradient, OLD_GRADIENT)
    return total


def set_gradient(tensor: AnyTensor, grad: Data | None) -> None:
    node = tensor.node
    notes, new = node.notes, None
    if grad is not None:
        if grad is notes.grad:
            return  # the second half of `w.grad *= c`
        new = fitted(value_of(grad), node.value, f"the gradient of {notes.name or 'a tensor'}")
    # `w.grad = clip(w.grad)` must not hide a forgotten zero_grad, but zeros start afresh.
    if new is None or notes.grad_age != MIXED or not new.any():
        notes.grad_age = FRESH
    notes.grad = (
        ops.astype(grad, node.value.dtype) if grad is not None and is_tracked(grad) else new
    )


def clear_gradients(tensors: Iterable[AnyTensor]) -> None:
    for tensor in tensors:
        notes = tensor.node.notes
        notes.grad, notes.grad_age = None, FRESH


def zero_gradients(tensors: Iterable[AnyTensor]) -> None:
    for tensor in tensors:
        if (grad := gradient_of(tensor)) is not None:
            set_gradient(tensor, np.zeros(grad.shape, grad.dtype))
