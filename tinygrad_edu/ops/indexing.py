"""Reading and writing elements by index, and what is built from that."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import (
    Array,
    Axis,
    Data,
    Node,
    Op,
    Shape,
    Variable,
    arraylike,
    register_op,
    thread,
    value_of,
)
from ..core.backprop import Sparse, dense
from .shapes import (
    along,
    at_least,
    axes_of,
    broadcast_to,
    copy,
    moveaxis,
    numbered,
    ravel,
    rearranging,
    reshape,
)
from .shortcuts import where
from .signatures import composite, splitting, unary

_MOST_SECTIONS = 10_000  # if there are more sections than elements, so that some are empty


class Scattered(Sparse):
    """Zeros of some shape, with each piece added at its index."""

    def __init__(self, pieces: list[Array], indices: list[Any], like: Array) -> None:
        self.pieces, self.indices = pieces, indices
        self.shape, self.dtype = like.shape, like.dtype
        self.rest: Array | None = None  # the sum of the contributions that were whole arrays

    def __add__(self, other: Array | Sparse) -> Sparse:
        if isinstance(other, Scattered):
            small, large = sorted((self, other), key=lambda grad: len(grad.pieces))
            large.pieces += small.pieces
            large.indices += small.indices
            return large if small.rest is None else large + small.rest
        self.rest = dense(other) if self.rest is None else self.rest + dense(other)
        return self

    def dense(self) -> Array:
        whole = scatter_add(*self.pieces, indices=tuple(self.indices), shape=self.shape)
        return whole if self.rest is None else whole + self.rest

    def arrived_at(self, node: Node) -> Any:
        """A few pieces pass through a view as they are, so that `x.T[t]` in a loop is linear."""
        is_plain = not (isinstance(self.pieces[0], Variable) or thread.mode.observer)
        can_pass = is_plain and node.op and node.op.traits.rearranges and self.rest is None
        is_worth_it = can_pass and 32 * sum(p.size for p in self.pieces) + 2048 < node.value.size
        return self if is_worth_it else self.dense()

    def moved_behind(self, node: Node) -> Sparse:
        assert node.op is not None
        [x] = node.input_values
        positions = node.op.forward(numbered(x.shape), **node.options)
        indices = [np.unravel_index(positions[index], x.shape) for index in self.indices]
        return Scattered(list(self.pieces), indices, like=x)


getitem = rearranging(
    "getitem",
    lambda x, index: x[index],
    lambda grad, output, x, index: Scattered([grad], [index], like=x),
    wording=["zeros, with {grad} added at {index}"],
)


def _setitem(x: Array, *pieces: Array, indices: Sequence[Any]) -> Array:
    output = np.array(x)
    for piece, index in zip(pieces, indices, strict=True):
        output[index] = piece
    return output if output.ndim else output[()]


def _setitem_rule(grad: Array, output: Array, x: Array, *pieces: Array, indices: Any) -> list[Any]:
    """Each element of the output passes its gradient to whatever was written there last."""
    numbers: list[Any] = []  # a different one for each element that was written
    count = 0
    for piece in pieces:
        size = getattr(piece, "size", 1)
        numbers.append(count + np.arange(size).reshape(getattr(piece, "shape", ())))
        count += size
    last = setitem(np.full(x.shape, -1), *numbers, indices=indices)
    parts = [
        where(last[index] == own, getitem(grad, index=index), 0)
        if hasattr(piece, "shape")
        else None
        for piece, index, own in zip(pieces, indices, numbers, strict=True)
    ]
    return [where(last < 0, grad, 0), *parts]


setitem: Op = register_op(
    "setitem",
    _setitem,
    _setitem_rule,
    variadic=True,
    wording=[
        "{grad}, with 0 wherever something was written",
        "{grad} at the places that it was written to",
    ],
)


def is_basic(index: Any) -> bool:
    """Whether the index holds only whole numbers, slices, None and `...`, and no array."""
    if type(index) is tuple:
        return all(map(is_basic, index))
    if type(index) is slice:
        return is_basic((index.start, index.stop, index.step))
    return index is None or index is ... or type(index) is int or isinstance(index, np.integer)


def _scatter_add(*pieces: Array, indices: Sequence[Any], shape: Shape) -> Array:
    output = np.zeros(shape, pieces[0].dtype)
    for piece, index in zip(pieces, indices, strict=True):
        if any(map(_can_repeat, index if type(index) is tuple else (index,))):
            _add_at(output, index, piece)
        elif len(pieces) == 1:
            output[index] = piece
        else:
            output[index] += piece
    return output


def _add_at(output: Array, index: Any, piece: Array) -> None:
    """`np.add.at`, which is several times quicker on flat arrays."""
    if type(index) is np.ndarray:  # whole rows
        width = math.prod(output.shape[1:])
        positions = index.reshape(-1, 1).astype(np.intp) * width + np.arange(width)
    elif 8 * piece.size > output.size:  # numbering every element is worth it
        positions = np.arange(output.size).reshape(output.shape)[index]
    else:
        return np.add.at(output, index, piece)
    np.add.at(output.reshape(-1), positions.reshape(-1), piece.reshape(-1))


def _can_repeat(index: Any) -> bool:
    if isinstance(index, np.ndarray):
        return bool(index.dtype.kind != "b")
    return not (index is None or index is ... or isinstance(index, slice | int | np.generic))


scatter_add = register_op(
    "scatter_add",
    _scatter_add,
    lambda grad, output, *pieces, indices, shape: [grad[index] for index in indices],
    variadic=True,
)


@unary
def flip(x: Array, axis: Axis = None) -> Array:
    x = arraylike(x)
    axes = axes_of(x, axis)
    return x[tuple(slice(None, None, -1 if a in axes else None) for a in range(x.ndim))]


@splitting
def array_split(x: Array, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    x = arraylike(x)
    length = x.shape[normalize_axis_index(axis, x.ndim)]
    cuts = np.asarray(indices_or_sections).tolist()
    if not isinstance(cuts, list):
        if cuts < 1:
            raise ValueError(f"split expected at least one section, but found {cuts}")
        if cuts > max(length, _MOST_SECTIONS):
            raise ValueError(f"split cannot cut {length} elements into {cuts:,} sections")
        size, longer = divmod(length, cuts)
        cuts = [i * size + min(i, longer) for i in range(1, cuts)]
    bounds = itertools.pairwise([0, *cuts, length])
    return [x[along(axis, x.ndim, slice(*pair))] for pair in bounds]


@splitting
def split(x: Array, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    parts = array_split(x, indices_or_sections, axis)
    if parts[0].shape != parts[-1].shape and np.ndim(indices_or_sections) == 0:
        raise ValueError(
            f"split cannot divide shape {np.shape(x)} into {indices_or_sections} equal sections "
            f"along axis {axis}: use array_split for unequal ones"
        )
    return parts


@unary
def take(x: Array, indices: Data, axis: int | None = None) -> Array:
    x, indices = at_least(x, 1), value_of(indices)
    x = ravel(x) if axis is None and x.ndim > 1 else x
    if indices.dtype.kind == "b" or not indices.size:  # these too are positions, not a mask
        indices = indices.astype(np.intp)
    return getitem(x, index=along(axis, x.ndim, indices) if axis else indices)


@unary
def take_along_axis(x: Array, indices: Data, axis: int | None = -1) -> Array:
    x = ravel(x) if axis is None else arraylike(x)
    return getitem(x, index=index_along(x, indices, axis or 0))


def index_along(x: Array, indices: Data, axis: int) -> tuple[Any, ...]:
    """The index that picks from each row along `axis` by that row's own `indices`."""
    index: list[Any] = list(np.indices(x.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _copies(x: Array, counts: Sequence[int], before: Sequence[int], shape: Shape) -> Array:
    """Broadcast `x` along a new axis `before` some of its own, and merge the axes into `shape`."""
    if min(counts, default=0) < 0:
        raise ValueError(f"expected to make 0 or more copies, but found {min(counts)}")
    spaced, stretched = list(x.shape), list(x.shape)
    for axis, count in zip(reversed(before), reversed(counts), strict=True):
        spaced.insert(axis, 1)
        stretched.insert(axis, count)
    return reshape(copy(broadcast_to(reshape(x, tuple(spaced)), tuple(stretched))), shape)


@unary
@composite
def repeat(x: Array, repeats: Data, axis: int | None = None) -> Array:
    x = ravel(x) if axis is None else at_least(x, 1)
    axis = normalize_axis_index(axis or 0, x.ndim)
    if type(repeats) is not int or axis == x.ndim - 1:  # broadcasting is slow along short runs
        return take(x, np.repeat(np.arange(x.shape[axis]), np.asarray(repeats)), axis)
    shape = (*x.shape[:axis], x.shape[axis] * repeats, *x.shape[axis + 1 :])
    return _copies(x, [repeats], [axis + 1], shape)


@unary
@composite
def tile(x: Array, reps: int | Sequence[int]) -> Array:
    counts = np.asarray(reps).reshape(-1).tolist()
    x = at_least(x, len(counts))
    counts = [1] * (x.ndim - len(counts)) + counts
    return _copies(x, counts, range(x.ndim), tuple(map(operator.mul, counts, x.shape)))


def _diagonal_index(x: Array, offset: int) -> tuple[Any, ...]:
    rows = np.arange(max(0, -offset), min(x.shape[-2], x.shape[-1] - offset))
    return ..., rows, rows + offset


_diagonal = rearranging(
    "diagonal",
    lambda x, offset: x.diagonal(offset, -2, -1),
    lambda grad, output, x, offset: Scattered([grad], [_diagonal_index(x, offset)], like=x),
    wording=["zeros, with {grad} on the diagonal"],
)


@unary
def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x = arraylike(x)
    if (x.ndim, axis1, axis2) != (2, 0, 1):
        x = moveaxis(x, (axis1, axis2), (-2, -1))
    return _diagonal(x, offset=offset)


@unary
def diag(x: Array, k: int = 0) -> Array:
    x = arraylike(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag expected a vector or a matrix, but found shape {x.shape}")
    rows, size = np.arange(len(x)) + max(0, -k), len(x) + abs(k)
    return scatter_add(x, indices=((rows, rows + k),), shape=(size, size))


@unary
@composite
def pad(x: Array, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Array:
    """NumPy's `pad`, in the modes constant, edge, reflect, symmetric and wrap."""
    x = arraylike(x)
    if not x.ndim:
        return copy(x)
    widths = _pad_widths(pad_width, x.ndim)
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, width in enumerate(widths):
            x = take(x, np.pad(np.arange(x.shape[axis]), width, mode), axis)  # type: ignore[call-overload]
        return x
    if mode != "constant":
        raise TypeError(f"pad has no derivative in mode {mode!r}")
    axes = list(zip(widths, x.shape, strict=True))
    inside = tuple([slice(before, before + n) for (before, _), n in axes])
    shape = tuple([before + n + after for (before, after), n in axes])
    padded = scatter_add(x, indices=(inside,), shape=shape)
    if type(constant_values) is int and constant_values == 0:
        return padded
    if getattr(constant_values, "requires_grad", False):
        raise TypeError("pad has no derivative for constant_values: use concatenate")
    return padded + np.pad(np.zeros(x.shape, x.dtype), widths, constant_values=constant_values)


def _pad_widths(pad_width: Any, ndim: int) -> list[list[int]]:
    """How much goes before and after, for each axis."""
    given = np.asarray(pad_width)
    if given.dtype.kind not in "iu" or min(given.flat, default=0) < 0:
        raise ValueError(f"pad expected whole widths of at least 0, but found {pad_width}")
    widths = np.empty((ndim, 2), int)
    widths[...] = given
    return list(widths.tolist())
