"""Ops that put elements in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Op, register_op
from .indexing import Scattered, index_along, take_along_axis
from .shapes import ravel
from .signatures import unary

_argsort = Op("argsort", lambda x, axis: np.argsort(x, axis, kind="stable"))


@unary
def argsort(x: Array, axis: int | None = -1) -> Array:
    """The positions that would sort `x`. Equal elements keep their order."""
    return _argsort(x, axis=axis)


def _back_to_its_place(grad: Array, output: Array, x: Array, axis: int, **_: Any) -> Scattered:
    """The k-th smallest element of the output is the k-th smallest of `x`."""
    by_size = take_along_axis(grad, np.argsort(output, axis, kind="stable"), axis)
    return Scattered([by_size], [index_along(x, np.argsort(x, axis, kind="stable"), axis)], like=x)


_WORDING = ["{grad}, with each element moved back to its place in {0}"]
_sort = register_op("sort", np.sort, _back_to_its_place, wording=_WORDING)
_partition = register_op("partition", np.partition, _back_to_its_place, wording=_WORDING)


@unary
def sort(
    x: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Array:
    """A sorted copy. The sort is always stable, whatever `kind` and `stable` ask for."""
    return _sort(ravel(x), axis=0) if axis is None else _sort(x, axis=axis)


@unary
def partition(
    x: Array, kth: int | Sequence[int], axis: int | None = -1, kind: str = "introselect"
) -> Array:
    """A copy with its `kth` element in sorted position, and the smaller ones before it."""
    return _partition(ravel(x) if axis is None else x, kth=kth, axis=axis or 0)
