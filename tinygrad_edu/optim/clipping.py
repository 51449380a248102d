"""Limits on the size of gradients. Call them between `backward()` and `step()`."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core import Array, DuckArray
from ..tensors import Tensor
from ..writes.updates import gradient_of, set_gradient
from .groups import listed


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale all gradients by one factor, to a joint norm of at most `max_norm`.

    Returns the norm that they had.
    """
    if not max_norm >= 0 or not float(norm_type) > 0:
        raise ValueError(f"expected max_norm >= 0 and norm_type > 0: {max_norm=}, {norm_type=}")
    grads = _gradients(parameters)
    if not grads:
        return Tensor(0.0)
    norm = _joint_norm([*grads.values()], float(norm_type))
    if error_if_nonfinite and not np.isfinite(norm):
        raise RuntimeError(
            f"the gradients' norm is {norm}, so they cannot be clipped: "
            "tg.diagnose(loss) finds the op where that began"
        )
    factor = np.minimum(max_norm / (norm + 1e-6), 1)
    if isinstance(factor, DuckArray) or factor != 1:  # most steps need no clipping
        for param, grad in grads.items():
            set_gradient(param, grad * factor.astype(grad.dtype))
    return Tensor(norm.astype(np.result_type(*(grad.dtype for grad in grads.values()))))


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of each gradient to the range from `-clip_value` to `clip_value`."""
    if not clip_value >= 0:
        raise ValueError(f"clip_value must be at least 0, but is {clip_value}")
    for param, grad in _gradients(parameters).items():
        set_gradient(param, np.minimum(np.maximum(grad, -clip_value), clip_value))


def _gradients(parameters: Tensor | Iterable[Tensor]) -> dict[Tensor, Array]:
    grads = {param: gradient_of(param) for param in listed(parameters)}
    return {param: grad for param, grad in grads.items() if grad is not None and grad.size}


def _joint_norm(grads: list[Array], order: float) -> Any:
    """A NumPy number, or what stands for one while `jit` records."""
    if order == math.inf:
        return functools.reduce(np.maximum, (np.abs(grad).max() for grad in grads))
    if order == 2 and not any(isinstance(grad, DuckArray) for grad in grads):
        squares = sum(float(np.vdot(grad, grad)) for grad in grads)
        if squares < math.inf:
            return np.sqrt(squares)
    # In float64, because the square of an exploding float32 gradient overflows.
    flats = (grad.reshape(-1).astype(np.float64, copy=False) for grad in grads)
    powers = (flat.dot(flat) if order == 2 else (np.abs(flat) ** order).sum() for flat in flats)
    return sum(powers) ** (1 / order)
