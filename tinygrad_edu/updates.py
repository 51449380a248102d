"""The only two things about a tensor that change: its gradient, and which array it holds."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .arrays import Array, own_copy
from .backprop import backpropagate
from .graph import Node, is_tracked, value_of
from .mode import thread, using
from .ops.shapes import copy

# A gradient is FRESH until its tensor is updated, then STALE. Adding to a stale one makes it MIXED.
FRESH, STALE, MIXED = range(3)
_ONE = {char: np.dtype(char).type(1) for char in np.typecodes["Float"]}


def backward(output: Node, gradient: Any, create_graph: bool) -> None:
    """Add the gradient of `output` to `.grad` of every tensor that it was computed from."""
    seed = _seed(output, gradient)
    if not create_graph:
        for node, grad in backpropagate(output, seed).items():
            if node._grad is None:
                node._grad = grad
            else:
                node._grad = _earlier_gradient(node, keep_graph=False) + grad
        return
    with using(recording=True):
        seed = gradient.astype(seed.dtype) if is_tracked(gradient) else output.constant(seed)
        handed_out = {id(gradient)}
        for node, grad in backpropagate(output, seed, create_graph=True).items():
            if node._grad is not None:
                grad = _earlier_gradient(node, keep_graph=True) + grad
            if not isinstance(grad, Node):
                grad = node.constant(grad)
            node._grad = copy(grad) if id(grad) in handed_out else grad
            handed_out.add(id(grad))


def _seed(output: Node, gradient: Any) -> Array:
    value = value_of(output)
    if not output._requires_grad:
        raise RuntimeError(
            f"backward found a constant of shape {value.shape}, with no graph behind it: create "
            "the inputs with requires_grad=True, and compute the output outside no_grad()"
        )
    if gradient is None and value.size == 1:
        return np.ones(value.shape, value.dtype) if value.ndim else _ONE[value.dtype.char]
    origin = f"the result of {output.op}" if output.op else "a tensor"
    if gradient is None:
        raise ValueError(
            f"backward expected a scalar, but found {origin} with shape {value.shape}: reduce it "
            "with .sum() or .mean(), or pass a gradient of that shape"
        )
    return fitted(gradient, output, f"backward on {origin}")


def _earlier_gradient(node: Node, keep_graph: bool) -> Array:
    earlier = gradient_of(node)
    if node._grad_age != FRESH:
        node._grad_age = MIXED if earlier.any() else FRESH
    grad = node._grad
    is_overwritten = is_tracked(grad) and grad.op and grad.saved[0] is not earlier  # by `zero_()`
    return grad if keep_graph and not is_overwritten else earlier


def gradient_of(node: Node) -> Array:
    """The node's gradient as an array, or None."""
    if touch := thread.mode.touch:
        touch(node)
    grad = node._grad
    return value_of(grad) if isinstance(grad, Node) else grad


def values_of(nodes: Sequence[Node]) -> list[Array]:
    """`value_of` for many nodes at once."""
    if touch := thread.mode.touch:
        touch(*nodes)
    return [node._value for node in nodes]


def gradients_of(nodes: Sequence[Node]) -> list[Array]:
    """`gradient_of` for many nodes at once."""
    if touch := thread.mode.touch:
        touch(*nodes)
    return [n._grad if type(n._grad) is ndarray else gradient_of(n) for n in nodes]


def set_gradient(node: Node, grad: Any) -> None:
    gradient_of(node)  # lets `jit` see the old one
    if grad is not None and grad is node._grad:
        return  # the second half of `w.grad *= c`
    if grad is not None:
        value = fitted(grad, node, f"the gradient of {node.name or 'a tensor'}")
        grad = grad.astype(value.dtype) if is_tracked(grad) else value
    # `w.grad = clip(w.grad)` must not hide a forgotten zero_grad, but zeros start afresh.
    if grad is None or node._grad_age != MIXED or not value_of(grad).any():
        node._grad_age = FRESH
    node._grad = grad


def clear_gradients(nodes: Iterable[Node]) -> None:
    touch = thread.mode.touch
    for node in nodes:
        if touch is not None:
            touch(node)
        node._grad = None
        node._grad_age = FRESH


def zero_gradients(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if gradient_of(node) is not None:
            set_gradient(node, np.zeros(node._value.shape, node._value.dtype))


def fitted(data: Any, node: Node, purpose: str) -> Array:
    """A private copy of `data` in the node's dtype. The shapes must agree."""
    new, old = value_of(data), value_of(node)
    if new.shape != old.shape:
        raise ValueError(f"{purpose} expected shape {old.shape}, but found shape {new.shape}")
    return own_copy(_converted(new, old.dtype))


def _converted(new: Array, dtype: np.dtype[Any]) -> Array:
    converted = new.astype(dtype, copy=False)
    if dtype.kind != "f" and new.dtype != dtype and (converted != new).any():
        raise TypeError(
            f"a tensor of dtype {dtype} cannot hold the values written to it: "
            "convert it with .astype(float) first"
        )
    return converted


def update(nodes: Sequence[Node], values: Iterable[Array]) -> None:
    """Swap new arrays into all of the nodes, or into none. The nodes now own those arrays."""
    if touch := thread.mode.touch:
        touch(*nodes)
    refuse_mixed_gradients(nodes)
    for node, value in zip(nodes, values, strict=True):
        node._value = value
        if node._grad is not None:
            node._grad_age = STALE


def refuse_mixed_gradients(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if node._grad_age == MIXED:
            raise RuntimeError(
                f"the gradient of {node.name or 'a tensor'} (shape {node._value.shape}) adds up "
                "contributions from before and after its last update: call optimizer.zero_grad(), "
                "or set .grad = None, before each backward()"
            )


def refuse_if_recorded(node: Node, data: Any, write: str) -> None:
    """A write that the graph cannot see would make the gradient wrong."""
    if is_tracked(node):
        raise RuntimeError(
            f"{write} would change {node.name or 'a tensor'}, which requires a gradient, while "
            "the graph is recording: put the update inside `with tg.no_grad():`, or compute a "
            "new tensor"
        )
    if is_tracked(data):
        raise RuntimeError(
            f"{write} would drop the graph of the value written: build the result with "
            "tg.stack, tg.concatenate or tg.where, or detach() the value"
        )


def with_item(node: Node, index: Any, data: Any) -> Array:
    """The node's array with `data` written at `index`: a copy, unless nobody else can see it."""
    alone = sys.getrefcount(value_of(node)) <= _REFERENCES.to_unshared_array
    old = value_of(node)
    new = _converted(value_of(data), old.dtype)
    in_place = alone and type(old) is ndarray and old.base is None and node._grad_age != MIXED
    array = old if in_place else np.array(old) if isinstance(old, np.generic) else old.copy()
    array[index] = new
    return array if array.ndim else array[()]


def refuse_if_temporary(references: int, node: Node, write: str) -> None:
    """`w[0][1] = 5` would write to a new tensor that is dropped at once."""
    limit = _REFERENCES.in_setitem if "=" in write else _REFERENCES.in_method
    if references > limit or _passes_writes_on(node):
        return
    if not any(local is node for local in sys._getframe(2).f_locals.values()):
        raise RuntimeError(
            f"{write} on a temporary tensor would be lost, because indexing, reshaping and "
            "detach() make new tensors: write to the original in one step, as in w[0, 1] = 5"
        )


def unchanged_rows(rows: Iterable[Any]) -> Iterator[Any]:
    """`for row in w: row -= 1` would change new tensors, where NumPy changes `w`."""
    for row in rows:
        value = row._value
        yield row
        if row._value is not value:
            raise RuntimeError(
                "a loop changed a tensor's row in place, but rows are new tensors, so the write "
                "would be lost: write w[i] -= x to change the original, or row = row - x not to"
            )


def _passes_writes_on(node: Any) -> bool:
    """`w.data` does, but for `w[0].data` nobody is left to see them."""
    return hasattr(node, "owner") and sys.getrefcount(node.owner) > 2


class _References:
    """How many references this interpreter counts to an object that nobody else holds."""

    def __init__(self) -> None:
        self.in_setitem = self.in_method = self.to_unshared_array = 0

    def __setitem__(self, index: int, counts: "_References") -> None:
        counts.in_setitem = sys.getrefcount(self)

    def method(self, counts: "_References") -> None:
        counts.in_method = sys.getrefcount(self)
        node = Node()._start(np.zeros(1))
        counts.to_unshared_array = sys.getrefcount(value_of(node))


_REFERENCES = _References()
_References()[0] = _REFERENCES
_References().method(_REFERENCES)
