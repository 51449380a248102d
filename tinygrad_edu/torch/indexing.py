"""Indexing, and the functions that read or write at a tensor of positions."""

import operator
from typing import Any

import numpy as np

from .. import ops, tensors
from ..core import DuckArray, Variable, value_of
from ..ops import indexing
from ..ops.shapes import along
from .dtypes import cast, dtype_of
from .spelling import both, function, method

_BASIC = frozenset({slice, type(None), type(...)})


def located(input: Any, index: Any) -> tuple[Any, Any]:
    """A tensor and a NumPy index into it, which together mean PyTorch's `input[index]`."""
    if type(index) is slice or (type(index) is int and input.ndim > 1):
        return input, index
    if type(index) is list and len(index) < 32 and not all(map(np.isscalar, index)):
        index = tuple(index)  # PyTorch still follows this rule of early NumPy
    parts = [*map(_index_part, index if isinstance(index, tuple) else (index,))]
    kinds = set(map(type, parts))
    if kinds == {int} and len(parts) == input.ndim:
        return input, (*parts, ...)  # so that a single element is a view too, and no copy
    if int in kinds and kinds & _BASIC and kinds - _BASIC - {int}:
        # NumPy treats a number beside an array as an array. PyTorch applies the numbers first.
        numbers: list[Any] = []
        for part in parts:
            is_mask = type(part) not in _BASIC and value_of(part).dtype.kind == "b"
            skipped = 0 if part is None else np.ndim(part) if is_mask else 1
            numbers += [part] if type(part) is int or part is ... else [slice(None)] * skipped
        return input[tuple(numbers)], tuple(part for part in parts if type(part) is not int)
    return input, tuple(parts) if isinstance(index, tuple) else parts[0]


def _index_part(part: Any) -> Any:
    if isinstance(part, Variable):
        value = part.node.value
        if value.dtype == np.uint8:
            return ops.not_equal(part, 0)
        is_number = not value.ndim and value.dtype.kind == "i" and not isinstance(value, DuckArray)
        return int(value) if is_number else part
    if isinstance(part, range):
        return np.arange(part.start, part.stop, part.step)
    return operator.index(part) if isinstance(part, np.integer) else part


@method
def __getitem__(input: Any, index: Any) -> Any:
    return tensors.Tensor.__getitem__(*located(input, index))


def _positions(index: Any) -> Any:
    positions = value_of(index)
    if positions.dtype.kind != "i":
        raise RuntimeError(f"expected an index of integers, but found {index.dtype}: use .long()")
    if np.count_nonzero(positions < 0):
        raise IndexError(f"expected an index from 0 up, but found {positions.min()}")
    return positions


def _each_along(input: Any, dim: int, index: Any) -> tuple[Any, ...]:
    """For each element of `index`: its own position, except along `dim`."""
    if index.ndim != input.ndim and (index.ndim, input.ndim) != (0, 1):
        raise RuntimeError(
            f"expected an index with as many dimensions as {input.shape}, but found {index.shape}: "
            "add one with unsqueeze"
        )
    if not input.ndim:
        return ()
    positions: list[Any] = list(np.indices(index.shape or (1,), sparse=True))
    positions[dim] = _positions(index)
    return tuple(positions)


@both
def gather(input: Any, dim: int, index: Any) -> Any:
    return indexing.getitem(input, index=_each_along(input, dim, index))


def _source(input: Any, index: Any, src: Any) -> Any:
    if isinstance(src, Variable):
        return cast(src, dtype_of(input))[tuple(slice(size) for size in index.shape)]
    return dtype_of(input).type(src).item()


@both
def scatter(input: Any, dim: int, index: Any, src: Any = None, *, value: Any = None) -> Any:
    piece = _source(input, index, value if src is None else src)
    return indexing.setitem(input, piece, indices=(_each_along(input, dim, index),))


@both
def scatter_add(input: Any, dim: int, index: Any, src: Any) -> Any:
    return _added(input, _each_along(input, dim, index), _source(input, index, src))


def _added(input: Any, index: Any, piece: Any) -> Any:
    spread = indexing.scatter_add(piece, indices=(index,), shape=tuple(input.shape))
    return input + cast(spread, dtype_of(input))


def _slices(input: Any, dim: int, index: Any) -> tuple[Any, ...]:
    if index.ndim > 1:
        raise IndexError(f"expected a vector of indices, but found {index.shape}: use x[index]")
    return along(dim, input.ndim, _positions(index).reshape(-1))


@both
def index_select(input: Any, dim: int, index: Any) -> Any:
    return input[_slices(input, dim, index)]


@both
def index_add(input: Any, dim: int, index: Any, source: Any, *, alpha: float = 1) -> Any:
    return _added(input, _slices(input, dim, index), source if alpha == 1 else source * alpha)


@both
def index_fill(input: Any, dim: int, index: Any, value: Any) -> Any:
    chosen = np.zeros(input.shape, bool)
    chosen[along(dim, input.ndim, value_of(index))] = True
    return input.masked_fill(input.constant(chosen), value)


@both
def masked_select(input: Any, mask: Any) -> Any:
    shape = np.broadcast_shapes(input.shape, mask.shape)
    return ops.broadcast_to(input, shape)[ops.broadcast_to(mask != 0, shape)]


@both
def nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    if as_tuple:
        return tuple(map(input.constant, np.nonzero(np.atleast_1d(value_of(input)))))
    return input.constant(np.argwhere(value_of(input)))


@both
def take_along_dim(input: Any, indices: Any, dim: int | None = None) -> Any:
    return ops.take_along_axis(input, value_of(indices.ravel() if dim is None else indices), dim)


both(lambda input: nonzero(input), "argwhere")
both(lambda input, index: ops.take(input, index), "take")
function(
    lambda elements, test_elements: elements.constant(
        np.isin(value_of(elements), value_of(test_elements))
    ),
    "isin",
)
