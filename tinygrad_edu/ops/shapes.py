"""Ops that rearrange values without changing them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Array, Axis, Data, Op, Shape, Variable, arraylike, register_op
from .logits import keep_logits
from .signatures import composite, joining, unary


def rearranging(
    name: str, forward: Callable[..., Array], rule: Callable[..., Any], **traits: Any
) -> Op:
    """Register an op that only picks or moves elements. Its result may be a view."""
    return register_op(name, forward, rule, rearranges=True, after=_tell_the_operand, **traits)


def _tell_the_operand(result: Variable[Any], op: Op, x: Variable[Any], options: Any) -> None:
    x._rearranged(result, op, options)


@functools.lru_cache(maxsize=4)
def numbered(shape: Shape) -> Array:
    """Each element's position. Rearranging this array shows where each element came from."""
    return np.arange(math.prod(shape)).reshape(shape)


copy = register_op("copy", lambda x: x.copy(), lambda grad, output, x: grad, after=keep_logits)

_astype = register_op(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda grad, output, x, dtype: grad,  # the engine gives each gradient its tensor's dtype
    after=keep_logits,
)


@unary
def astype(x: Array, dtype: Any) -> Array:
    """Convert the elements. Integers and booleans carry no gradient."""
    if np.dtype(dtype).kind not in "fiub":
        raise TypeError(f"astype expected a dtype of real numbers, but found {np.dtype(dtype)}")
    return _astype(x, dtype=np.dtype(np.float32 if np.dtype(dtype) == np.float16 else dtype))


reshape_op = rearranging(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda grad, output, x, shape: grad.reshape(x.shape),
)


@unary
def reshape(x: Array, shape: int | Sequence[int]) -> Array:
    return reshape_op(x, shape=shape)


@unary
def ravel(x: Array) -> Array:
    return reshape(x, -1)


def axes_of(x: Array, axis: Axis) -> Shape:
    """`axis` as a tuple of non-negative axes. None means all of them."""
    if type(axis) is int:
        return (normalize_axis_index(axis, x.ndim),)
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


@unary
def squeeze(x: Array, axis: Axis = None) -> Array:
    x = arraylike(x)
    if axis is None:
        return reshape(x, tuple([n for n in x.shape if n != 1]))
    axes = () if not x.ndim and axis in (0, -1) else axes_of(x, axis)
    if any(x.shape[a] != 1 for a in axes):
        raise ValueError(f"squeeze expected size 1 along axis {axis}, but found shape {x.shape}")
    return reshape(x, tuple([n for a, n in enumerate(x.shape) if a not in axes]))


@unary
def expand_dims(x: Array, axis: int | Sequence[int]) -> Array:
    x = arraylike(x)
    if type(axis) is int:
        cut = normalize_axis_index(axis, x.ndim + 1)
        return reshape(x, (*x.shape[:cut], 1, *x.shape[cut:]))
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    new_axes, sizes = normalize_axis_tuple(axis, ndim), iter(x.shape)
    return reshape(x, tuple(1 if a in new_axes else next(sizes) for a in range(ndim)))


def inverse_order(axes: Sequence[int]) -> Shape:
    """The transposition that undoes `axes`."""
    return tuple(sorted(range(len(axes)), key=lambda position: axes[position] % len(axes)))


_transpose = rearranging(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda grad, output, x, axes: grad.transpose(axes and inverse_order(axes)),
)


@unary
def transpose(x: Array, axes: Sequence[int] | None = None) -> Array:
    return _transpose(x, axes=None if axes is None else tuple(axes))


@unary
def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    x = arraylike(x)
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes = list(range(x.ndim))
    axes[first], axes[second] = second, first
    return transpose(x, axes)


@unary
def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    x = arraylike(x)
    moved = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
    others = (a for a in range(x.ndim) if a not in moved.values())
    return transpose(x, [moved[a] if a in moved else next(others) for a in range(x.ndim)])


_broadcast_to = rearranging(
    "broadcast_to",
    lambda x, shape: np.broadcast_to(x, shape),
    lambda grad, output, x, shape: grad,  # the engine sums out broadcasting
)


@unary
def broadcast_to(x: Array, shape: int | Sequence[int]) -> Array:
    return _broadcast_to(x, shape=shape if type(shape) is tuple else np.broadcast_shapes(shape))


def along(axis: int, ndim: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return (slice(None),) * normalize_axis_index(axis, ndim) + (index,)


def _concatenate_rule(grad: Array, output: Array, *parts: Array, axis: int) -> list[Array]:
    bounds = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [grad[along(axis, grad.ndim, slice(*pair))] for pair in itertools.pairwise(bounds)]


_concatenate = register_op(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    _concatenate_rule,
    variadic=True,
)
_stack = register_op(
    "stack",
    lambda *parts, axis: np.stack(parts, axis),
    lambda grad, output, *parts, axis: [grad[along(axis, grad.ndim, i)] for i in range(len(parts))],
    variadic=True,
)


def arraylikes(*operands: Data) -> list[Array]:
    """Each with a shape. Beside a float32 tensor, numbers and lists become float32, as in an op."""
    arrays = [*map(arraylike, operands)]
    if not any(isinstance(x, Variable) and x.node.value.dtype == np.float32 for x in operands):
        return arrays
    return [
        array.astype(np.float32) if isinstance(x, float | list | tuple) else array
        for x, array in zip(operands, arrays, strict=True)
    ]


@joining
def concatenate(arrays: Iterable[Array], axis: int | None = 0) -> Array:
    if axis is None:
        return _concatenate(*map(ravel, arraylikes(*arrays)), axis=0)
    return _concatenate(*arrays, axis=axis)


@joining
def stack(arrays: Iterable[Array], axis: int = 0) -> Array:
    return _stack(*arrays, axis=axis)


def at_least(x: Data, ndim: int) -> Array:
    """`x` with leading axes of size 1 added, up to `ndim` axes."""
    x = arraylike(x)
    return x if x.ndim >= ndim else reshape(x, (1,) * (ndim - x.ndim) + x.shape)


@joining
@composite
def hstack(arrays: Iterable[Array]) -> Array:
    parts = [at_least(part, 1) for part in arraylikes(*arrays)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@joining
@composite
def vstack(arrays: Iterable[Array]) -> Array:
    return concatenate([at_least(part, 2) for part in arraylikes(*arrays)])


@joining
@composite
def column_stack(arrays: Iterable[Array]) -> Array:
    parts = arraylikes(*arrays)
    return concatenate([p if p.ndim > 1 else reshape(p, (math.prod(p.shape), 1)) for p in parts], 1)
