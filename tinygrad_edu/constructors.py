"""Functions that make new tensors. Each takes `dtype=` and `requires_grad=`.

A shape is written as `zeros(2, 3)` or as `zeros((2, 3))`.
"""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from . import ops, randomness
from .core import Array, Data, Shape, arraylike, is_tracked, value_of
from .ops import spacing
from .tensors import Tensor

__all__ = [
    "arange", "eye", "full", "full_like", "linspace", "ones", "ones_like", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip

Size: TypeAlias = int | Sequence[int]


def tensor(
    data: Data, dtype: Any = None, *, requires_grad: bool = False, name: str | None = None
) -> Tensor:
    """A new leaf that holds a copy of `data`."""
    return Tensor(data, requires_grad, name, dtype)


def zeros(*shape: Size, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    return Tensor(np.zeros(_shape(shape), dtype), requires_grad, dtype=dtype)


def ones(*shape: Size, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    return Tensor(np.ones(_shape(shape), dtype), requires_grad, dtype=dtype)


def full(
    shape: Size, fill_value: Data, dtype: Any = None, *, requires_grad: bool = False
) -> Tensor:
    """`fill_value` everywhere. If that is a tensor, gradients flow back to it."""
    return _made(ops.broadcast_to(arraylike(fill_value), _shape([shape])), dtype, requires_grad)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to, but without, `stop`. `arange(n)` counts from 0."""
    if any(map(is_tracked, (start, stop, step))):
        raise TypeError("arange has no derivative: use linspace, or start + step * arange(n)")
    bounds = (0, start, step) if stop is None else (start, stop, step)
    numbers = np.arange(*[value_of(bound).item() for bound in bounds])
    return Tensor(numbers, requires_grad, dtype=dtype)


def linspace(
    start: Data,
    stop: Data,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced numbers. If an end is a tensor, gradients flow back to it."""
    numbers = spacing.linspace(start, stop, num, endpoint, axis=axis)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        numbers = np.floor(numbers)  # as NumPy does
    return _made(numbers, dtype, requires_grad)


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, requires_grad: bool = False
) -> Tensor:
    """A matrix of `N` rows and `M` columns, with ones on the `k`-th diagonal."""
    return Tensor(np.eye(N, M, k), requires_grad, dtype=dtype)


# Random numbers follow `manual_seed`, and are fresh in each call of a compiled function too.


def rand(*shape: Size, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Uniform numbers from 0 up to, but without, 1."""
    return Tensor(randomness.uniform(_shape(shape), _float_dtype(dtype)), requires_grad)


def randn(*shape: Size, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Normal numbers with mean 0 and variance 1."""
    return Tensor(randomness.normal(_shape(shape), _float_dtype(dtype)), requires_grad)


def randint(
    low: int,
    high: Size | None = None,
    size: Size = (),
    dtype: Any = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Whole numbers from `low` up to, but without, `high`. `randint(6, (2, 3))` starts at 0."""
    if isinstance(high, Sequence):
        low, high, size = 0, low, high
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    if low >= high:
        raise ValueError(
            f"randint expected low < high, but found {low} and {high}: for {high} numbers "
            f"below {low}, write randint({low}, size={high})"
        )
    drawn_as = dtype if dtype is not None and np.dtype(dtype).kind in "iu" else np.int64
    numbers = randomness.integers(low, high, _shape([size]), drawn_as)
    return Tensor(numbers, requires_grad, dtype=dtype)


# These take their shape from `x`, and their dtype too unless one is given.


def zeros_like(x: Data, dtype: Any = None, *, requires_grad: bool = False) -> Tensor:
    return full_like(x, 0, dtype, requires_grad=requires_grad)


def ones_like(x: Data, dtype: Any = None, *, requires_grad: bool = False) -> Tensor:
    return full_like(x, 1, dtype, requires_grad=requires_grad)


def full_like(
    x: Data, fill_value: Data, dtype: Any = None, *, requires_grad: bool = False
) -> Tensor:
    shape, dtype = _like(x, dtype, needs_floats=requires_grad)
    return full(shape, fill_value, dtype, requires_grad=requires_grad)


def rand_like(x: Data, dtype: Any = None, *, requires_grad: bool = False) -> Tensor:
    shape, dtype = _like(x, dtype, needs_floats=True)
    return rand(shape, dtype=dtype, requires_grad=requires_grad)


def randn_like(x: Data, dtype: Any = None, *, requires_grad: bool = False) -> Tensor:
    shape, dtype = _like(x, dtype, needs_floats=True)
    return randn(shape, dtype=dtype, requires_grad=requires_grad)


def randint_like(
    x: Data, low: int, high: int | None = None, dtype: Any = None, *, requires_grad: bool = False
) -> Tensor:
    shape, dtype = _like(x, dtype, needs_floats=requires_grad)
    return randint(low, high, shape, dtype, requires_grad=requires_grad)


def _like(x: Data, dtype: Any, needs_floats: bool) -> tuple[Shape, Any]:
    x = arraylike(x)
    if dtype is None:
        dtype = np.float64 if needs_floats and x.dtype.kind != "f" else x.dtype
    return x.shape, dtype


def _shape(sizes: Sequence[Any]) -> Shape:
    given = sizes[0] if len(sizes) == 1 and np.iterable(sizes[0]) else sizes
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(
            f"expected a shape of whole numbers, such as (2, 3), but found {given!r:.60}: give a "
            "dtype as dtype=..., and for the shape of x use a _like form, such as zeros_like(x)"
        ) from None
    if min(shape, default=0) < 0:
        raise ValueError(f"expected a shape with sizes of at least 0, but found {shape}")
    return shape


def _float_dtype(dtype: Any) -> np.dtype[Any]:
    found = np.dtype(dtype)
    if found.kind != "f":
        raise TypeError(f"expected a float dtype, but found {found}: for integers, use randint")
    return np.dtype(np.float32 if found.itemsize <= 4 else np.float64)


def _made(values: Array, dtype: Any, requires_grad: bool) -> Tensor:
    """A new leaf, unless the values come from a tensor that needs their gradient."""
    if isinstance(values, Tensor) and is_tracked(values):
        return values.astype(values.dtype if dtype is None else dtype)
    return Tensor(values, requires_grad, dtype=dtype)
