"""What a compiled function returns: tensors that have a value, but no graph behind it."""

import functools
from dataclasses import dataclass
from typing import Any

from ..arrays import Array
from ..graph import Node, Op
from ..tensor import Tensor
from .errors import refusal


def _no_way_back(*args: Any, **options: Any) -> Any:
    raise refusal(
        "a gradient cannot pass into or out of a compiled function, which keeps no graph",
        "Put the whole forward pass and backward() inside the function, or take off @jit.",
    )


BORDER = Op("jit", _no_way_back, _no_way_back, variadic=True)


@dataclass(frozen=True)
class Result:
    """Marks the place of an array among a function's results."""

    position: int
    is_tensor: bool
    is_tracked: bool
    grad_position: int | None


@dataclass(frozen=True)
class Held:
    """Marks the place of a tensor from outside among a function's results."""

    holder: str


def result_tensor(value: Array, sources: tuple[Node, ...]) -> Tensor:
    """A result that depends on `sources`. Its gradient must not vanish without a word."""
    result: Tensor = object.__new__(Tensor)._start(value)
    if sources:
        result._requires_grad = True
        result.op = BORDER
        result.inputs = sources
        result.saved = [value] * (len(sources) + 1)
        result.tracked = _positions(len(sources))
        result.options = {}
        result.scope = None
    return result


def with_gradient(result: Tensor, grad: Array) -> Tensor:
    result._grad = grad
    return result


@functools.cache
def _positions(count: int) -> list[int]:
    return list(range(count))
