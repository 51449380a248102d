"""What a compiled function returns: tensors that have a value, but no graph behind it."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Array, Node, Notes, Op, Variable, read_only
from ..writes.views import Copy, mark_as_copy
from .errors import refusal


def _no_way_back(*args: Any, **options: Any) -> Any:
    raise refusal(
        "a gradient cannot pass into or out of a compiled function, which keeps no graph",
        "Put the whole forward pass and backward() inside the function, or take off @jit.",
    )


BORDER = Op("jit", _no_way_back, _no_way_back, variadic=True)

# Stands for all that a result depends on. It counts as newer than any node, so no sweep skips it.
_INSIDE = Node(np.float64(0), Notes(), True)  # type: ignore[arg-type]
_INSIDE.serial = sys.maxsize
_INPUTS, _VALUES = (_INSIDE,), (_INSIDE.value,)


@dataclass(frozen=True)
class Result:
    """Marks the place of an array among a function's results."""

    position: int
    kind: type[Variable[Any]] | None = None  # of a tensor
    is_tracked: bool = False
    grad: Any = None  # the position of its gradient, or a NumPy scalar that is the gradient
    is_shared: bool = False  # whether, without `jit`, a write to it would show somewhere else
    base: str | None = None  # the holder of the outside tensor that it was a view of


@dataclass(frozen=True)
class Held:
    """Marks the place of a tensor from outside among a function's results."""

    holder: str


def behind_border(value: Array) -> Node:
    """A value whose graph is out of reach. Its gradient must not vanish without a word."""
    return Node(value, Notes(), True, BORDER, _INPUTS, _VALUES, (0,))


def result_tensor(
    kind: type[Variable[Any]], value: Array, is_tracked: bool = False, grad: Array | None = None
) -> Any:
    """This runs in every call, so it spells out `behind_border` and `kind.of`."""
    notes, tensor = Notes(), object.__new__(kind)
    notes.grad = grad
    node = (
        Node(value, notes, True, BORDER, _INPUTS, _VALUES, (0,))
        if is_tracked
        else Node(value, notes)
    )
    tensor._source, tensor._memory, tensor.serial = node, None, node.serial
    return tensor


def copy_of_view(result: Any, base: Variable[Any] | None) -> Any:
    """Without `jit`, a write to this result would show elsewhere, so it must not go unnoticed."""
    if not isinstance(result, Variable):
        return read_only(result)
    mark_as_copy(result, Copy("a compiled function returns copies", "to it directly"), base)
    return result
