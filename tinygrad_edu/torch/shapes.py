"""Functions that rearrange, join and split tensors."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core import Variable, value_of
from ..ops.shapes import along
from ..writes.views import Copy, mark_as_copy, reshaped_view
from .dtypes import cast, dtype_of, promoted
from .spelling import Dim, Function, both, function, method, sizes_in

_WINDOWS = Copy("unfold() gives a copy here", "to the original itself")


def axis_of(input: Any, dim: int) -> int:
    """`dim`, counted from the front. A 0-d tensor passes for one with one dimension."""
    ndim = input.ndim or 1
    if not -ndim <= dim < ndim:
        raise IndexError(
            f"dim={dim} is out of range for shape {tuple(input.shape)}: "
            f"expected {-ndim} to {ndim - 1}"
        )
    return operator.index(dim) % ndim


@both
def reshape(input: Any, *sizes: Any, shape: Any = None) -> Any:
    return ops.reshape(input, sizes_in(sizes, shape))


@method
def view(input: Any, *sizes: Any, size: Any = None) -> Any:
    return reshaped_view(input, sizes_in(sizes, size))


method(lambda input, other: view(input, other.shape), "view_as")
method(lambda input, other: reshape(input, other.shape), "reshape_as")
both(lambda input: ops.ravel(input), "ravel")
both(lambda input: ops.copy(input), "clone")
both(lambda input: math.prod(input.shape), "numel")
both(lambda input: dtype_of(input).kind == "f", "is_floating_point")
both(
    lambda input, source, destination: ops.moveaxis(input, source, destination), "movedim moveaxis"
)
both(lambda input, *order, dims=None: ops.transpose(input, sizes_in(order, dims)), "permute")
both(lambda input, *axes, dims=None: ops.copy(ops.flip(input, sizes_in(axes, dims))), "flip")
both(lambda input: input.flip(1), "fliplr")
both(lambda input: input.flip(0), "flipud")
both(lambda input, shifts, dims=None: ops.roll(input, shifts, dims), "roll")
both(lambda input, k=1, dims=(0, 1): ops.copy(ops.rot90(input, k, dims)), "rot90")
both(lambda input, *reps, dims=None: ops.tile(input, sizes_in(reps, dims)), "tile")
both(lambda input, diagonal=0: ops.tril(_matrices(input), diagonal), "tril")
both(lambda input, diagonal=0: ops.triu(_matrices(input), diagonal), "triu")
both(lambda input, diagonal=0: ops.copy(ops.diag(input, diagonal)), "diag")
both(lambda input, offset=0, dim1=0, dim2=1: ops.diagonal(input, offset, dim1, dim2), "diagonal")


def _matrices(input: Any) -> Any:
    if input.ndim < 2:
        raise RuntimeError(f"expected a matrix or a batch of them, but found {input.shape}")
    return input


@method
def is_contiguous(input: Any) -> bool:
    value = value_of(input)
    return bool(value.flags.c_contiguous) if type(value) is np.ndarray else not value.ndim


method(lambda input: input if is_contiguous(input) else ops.copy(input), "contiguous")


@both
def flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    shape, start, stop = input.shape, axis_of(input, start_dim), axis_of(input, end_dim) + 1
    if start >= stop:
        raise RuntimeError(f"flatten found start_dim={start_dim} after end_dim={end_dim}")
    return ops.reshape(input, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


@both
def unsqueeze(input: Any, dim: int) -> Any:
    return ops.expand_dims(input, dim) if input.ndim or dim not in (0, -1) else view(input, 1)


@both
def unflatten(input: Any, dim: int, sizes: Sequence[int]) -> Any:
    axis = axis_of(input, dim)
    return ops.reshape(input, (*input.shape[:axis], *sizes, *input.shape[axis + 1 :]))


@both
def squeeze(input: Any, *dims: Any, dim: Dim = None) -> Any:
    """Unlike NumPy's, it leaves a dimension alone if that is longer than 1."""
    if not dims and dim is None:
        return ops.squeeze(input)
    axes = [axis_of(input, d) for d in sizes_in(dims or (dim,))]
    sizes = [size for axis, size in enumerate(input.shape) if size != 1 or axis not in axes]
    return ops.reshape(input, tuple(sizes))


def transpose(input: Any, dim0: Any, dim1: int | None = None) -> Any:
    if dim1 is None:  # the order of all axes, which is how the layers ask
        return ops.transpose(input, dim0)
    return ops.swapaxes(input, dim0, dim1) if input.ndim else ops.transpose(input)


both(transpose, "transpose swapaxes swapdims")


@both
def t(input: Any) -> Any:
    if input.ndim > 2:
        raise RuntimeError(f"t() expected a matrix, but found {input.shape}: use transpose(i, j)")
    return ops.transpose(input)


@method
def expand(input: Any, *sizes: Any, size: Any = None) -> Any:
    wanted = sizes_in(sizes, size)
    present = (-1,) * (len(wanted) - input.ndim) + tuple(input.shape)
    kept = [old if new == -1 else new for old, new in zip(present, wanted, strict=False)]
    return ops.broadcast_to(input, tuple(kept))


both(lambda input, size: expand(input, size), "broadcast_to")
method(lambda input, other: expand(input, other.shape), "expand_as")


@function
def broadcast_tensors(*tensors: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(ops.broadcast_to(x, shape) for x in tensors)


@function
def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Any, ...]:
    vectors: tuple[Any, ...] = sizes_in(tensors)
    grids = np.meshgrid(*(np.empty(x.numel()) for x in vectors), indexing=indexing, sparse=True)  # type: ignore[call-overload]
    return broadcast_tensors(*(view(x, grid.shape) for x, grid in zip(vectors, grids, strict=True)))


@method
def repeat(input: Any, *repeats: Any) -> Any:
    """Copies of the whole tensor, as NumPy's `tile` makes them."""
    if len(counts := sizes_in(repeats)) < input.ndim:
        raise RuntimeError(f"repeat expected a count for each dimension of {input.shape}: {counts}")
    return ops.tile(input, counts)


@both
def repeat_interleave(input: Any, repeats: Any, dim: int | None = None) -> Any:
    return ops.repeat(input, value_of(repeats) if isinstance(repeats, Variable) else repeats, dim)


# Joining


def _alike(tensors: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(tensors, list | tuple) or not all(isinstance(x, Variable) for x in tensors):
        raise TypeError(f"expected a list or a tuple of tensors, but found {tensors!r:.60}")
    dtypes = {dtype_of(x) for x in tensors}
    if len(dtypes) < 2:
        return tensors
    common = np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))
    return [cast(x, common) for x in tensors]


def cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    """`torch.tensor([])` joins anything, so that a loop can start from it."""
    tensors = _alike(tensors)
    return ops.concatenate([x for x in tensors if x.shape != (0,)] or tensors, dim)


function(cat, "cat concat concatenate")
function(lambda tensors, dim=0: ops.stack(_alike(tensors), dim), "stack")
function(lambda tensors: ops.hstack(_alike(tensors)), "hstack")
function(lambda tensors: ops.vstack(_alike(tensors)), "vstack row_stack")
function(lambda tensors: ops.column_stack(_alike(tensors)), "column_stack")


# Splitting


@both
def narrow(input: Any, dim: int, start: int, length: int) -> Any:
    size = input.shape[dim]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise IndexError(f"narrow cannot take {length} from {start} on, of {size} elements")
    return input[along(dim, input.ndim, slice(first, first + length))]


@both
def select(input: Any, dim: int, index: int) -> Any:
    return input[along(dim, input.ndim, index)]


@method
def unfold(input: Any, dimension: int, size: int, step: int) -> Any:
    """Sliding windows, each along a new last dimension."""
    axis, length = axis_of(input, dimension), input.shape[dimension]
    if not (0 <= size <= length and step > 0):
        raise RuntimeError(f"unfold cannot take windows of {size} from {length} in steps of {step}")
    places = np.arange(0, length - size + 1, step)[:, None] + np.arange(size)
    windows = ops.copy(ops.moveaxis(ops.take(input, places, axis), axis + 1, -1))
    mark_as_copy(windows, _WINDOWS, input)
    return windows


@both
def unbind(input: Any, dim: int = 0) -> tuple[Any, ...]:
    return tuple(select(input, dim, index) for index in range(input.shape[dim]))


@function
def split(tensor: Any, split_size_or_sections: Any, dim: int = 0) -> tuple[Any, ...]:
    """Pieces of one size, or of each of several sizes. NumPy's `split` takes their number."""
    length, sizes = tensor.shape[dim], split_size_or_sections
    if not isinstance(sizes, list | tuple):
        if sizes < 1 <= length:
            raise RuntimeError(f"split expected a size of at least 1, but found {sizes}")
        cuts = list(range(sizes, length, sizes or 1))
    elif sum(sizes) == length:
        cuts = list(itertools.accumulate(sizes[:-1]))
    else:
        raise RuntimeError(f"split expected sizes that add up to {length}, but found {sizes}")
    return tuple(ops.array_split(tensor, cuts, dim))


method(lambda input, split_size, dim=0: split(input, split_size, dim), "split")


@both
def chunk(input: Any, chunks: int, dim: int = 0) -> tuple[Any, ...]:
    if chunks < 1:
        raise RuntimeError(f"chunk expected at least one chunk, but found {chunks}")
    return split(input, math.ceil(input.shape[dim] / chunks) or [0] * chunks, dim)


@both
def tensor_split(input: Any, indices_or_sections: Any, dim: int = 0) -> tuple[Any, ...]:
    return tuple(ops.array_split(input, indices_or_sections, dim))


# Products


def _product(op: Function, name: str, *ndims: int) -> Function:
    def product(input: Any, other: Any) -> Any:
        if ndims and (input.ndim, other.ndim) != ndims:
            raise RuntimeError(
                f"{name} expected tensors of {ndims[0]} and {ndims[1]} dimensions, but found "
                f"{input.shape} and {other.shape}: matmul takes any"
            )
        return op(input, other)

    return product


both(_product(ops.matmul, "matmul"), "matmul")
both(_product(ops.matmul, "dot", 1, 1), "dot")
both(_product(ops.matmul, "mv", 2, 1), "mv")
both(_product(ops.matmul, "mm", 2, 2), "mm")
both(_product(ops.matmul, "bmm", 3, 3), "bmm")
both(_product(lambda x, y: ops.outer(*promoted(x, y)), "outer", 1, 1), "outer")
both(_product(ops.inner, "inner"), "inner")
both(_product(lambda x, y: ops.kron(*promoted(x, y)), "kron"), "kron")
both(lambda input: _matrices(input).diagonal().sum(), "trace")
function(lambda a, b, dims=2: ops.tensordot(a, b, dims), "tensordot")
function(lambda equation, *operands: ops.einsum(equation, *sizes_in(operands)), "einsum")


@both
def addmm(input: Any, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return beta * input + alpha * mat1.mm(mat2)


@function
def cdist(x1: Any, x2: Any, p: float = 2.0) -> Any:
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)
