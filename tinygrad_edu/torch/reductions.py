"""Functions along a dimension: sums, extremes, norms, orders and counts."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..core import Variable, value_of
from ..ops.signatures import composite
from .dtypes import INT64, cast, dtype_of, floated, promoted
from .indexing import gather
from .shapes import axis_of
from .spelling import Dim, Function, both, function


class ValuesAndIndices(NamedTuple):
    values: Any
    indices: Any


class Histogram(NamedTuple):
    hist: Any
    bin_edges: Any


def _axes(input: Any, dim: Dim) -> Any:
    """No dimensions mean all of them, and a 0-d tensor passes for one with one dimension."""
    if type(dim) is int and input.ndim:
        return dim
    dims = () if dim is None else dim if isinstance(dim, tuple | list) else (dim,)
    axes = tuple(axis_of(input, d) for d in dims)
    return axes if axes and input.ndim else None


def _widened(input: Any, dtype: Any) -> Any:
    """Integers and booleans are added up as int64, unless a dtype is given."""
    return input if dtype is None and dtype_of(input).kind == "f" else cast(input, dtype or INT64)


def _floats(input: Any, name: str) -> Any:
    if dtype_of(input).kind != "f":
        raise RuntimeError(f"{name} expected floats, but found {input.dtype}: call .float() first")
    return input


@both
def sum(input: Any, dim: Dim = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return cast(ops.sum(_widened(input, dtype), _axes(input, dim), keepdims=keepdim), dtype)


@both
def prod(input: Any, dim: Dim = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return cast(ops.prod(_widened(input, dtype), _axes(input, dim), keepdims=keepdim), dtype)


@both
def mean(input: Any, dim: Dim = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return ops.mean(_floats(cast(input, dtype), "mean"), _axes(input, dim), keepdims=keepdim)


def _reduction(op: Function) -> Function:
    return lambda input, dim=None, keepdim=False: op(input, _axes(input, dim), keepdims=keepdim)


def _truth(op: Function) -> Function:
    """Bytes stay bytes, since PyTorch once used them as booleans."""
    return lambda x, *a, **k: cast(op(x, *a, **k), np.uint8 if dtype_of(x) == np.uint8 else None)


both(_reduction(ops.max), "amax")
both(_reduction(ops.min), "amin")
both(_reduction(ops.argmax), "argmax")
both(_reduction(ops.argmin), "argmin")
both(_reduction(_truth(ops.any)), "any")
both(_reduction(_truth(ops.all)), "all")
both(
    _reduction(lambda x, axis, keepdims: ops.logsumexp(floated(x), axis, keepdims=keepdims)),
    "logsumexp",
)
both(lambda input, dim=None: sum(input != 0, dim), "count_nonzero")


def _spread(op: Function) -> Function:
    def spread(
        input: Any,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        if dim is True or dim is False:  # x.var(False)
            dim, unbiased = None, dim
        ddof = int(unbiased) if correction is None else correction
        return op(_floats(input, op.__name__), _axes(input, dim), ddof=ddof, keepdims=keepdim)

    return spread


both(_spread(ops.var), "var")
both(_spread(ops.std), "std")


def _with_mean(spread: Function) -> Function:
    def with_mean(input: Any, dim: Dim = None, *, keepdim: bool = False, **how: Any) -> Any:
        return spread(input, dim, keepdim=keepdim, **how), mean(input, dim, keepdim)

    return with_mean


function(_with_mean(_spread(ops.var)), "var_mean", needs_tensor=True)
function(_with_mean(_spread(ops.std)), "std_mean", needs_tensor=True)


def _along(op: Function, prepared: Function) -> Function:
    def along(input: Any, dim: int, dtype: Any = None) -> Any:
        if not input.ndim:
            return ops.reshape(along(ops.ravel(input), dim, dtype), ())
        return cast(op(prepared(input, dtype), dim), dtype)

    return along


both(_along(ops.cumsum, _widened), "cumsum")
both(_along(ops.cumprod, _widened), "cumprod")
both(_along(ops.softmax, lambda x, dtype: _floats(cast(x, dtype), "softmax")), "softmax")
both(_along(ops.log_softmax, lambda x, to: _floats(cast(x, to), "log_softmax")), "log_softmax")
both(lambda input, n=1, dim=-1: ops.diff(input, n, dim), "diff")


@both
def norm(
    input: Any, p: Any = "fro", dim: Dim = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    """The p-norm of the elements along `dim`. Unlike NumPy's, it sees a matrix as a long vector."""
    input, axes = _floats(cast(input, dtype), "norm"), _axes(input, dim)
    if p in ("fro", 2, None):
        return ops.norm(input, None, axes, keepdim)
    if p == "nuc":
        return ops.norm(input, p, axes, keepdim)
    return np.linalg.vector_norm(input, axis=axes, keepdims=keepdim, ord=p)


both(lambda input, other, p=2: norm(input - other, p), "dist")


def _picked(input: Any, dim: int, indices: Any, keepdim: bool = True) -> ValuesAndIndices:
    """The elements at an array of `indices`, which alone get the gradient, even in a tie."""
    indices = input.constant(indices if input.ndim else indices.reshape(()))
    values = gather(input, dim, indices)
    if keepdim or not input.ndim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(ops.squeeze(values, dim), ops.squeeze(indices, dim))


def _values(input: Any) -> Any:
    return value_of(input) if input.ndim else value_of(input).reshape(1)


def _extreme(of_all: Function, position: Function, of_two: Function) -> Function:
    def along(input: Any, dim: int, keepdim: bool) -> ValuesAndIndices:
        return _picked(input, dim, position(_values(input), dim, keepdims=True), keepdim)

    along.__name__ = of_all.__name__
    as_one_block = composite(along)

    def extreme(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if isinstance(dim, Variable) or other is not None:
            return of_two(*promoted(input, dim if other is None else other))
        if dim is None:
            return of_all(input, keepdims=keepdim)
        return as_one_block(input, dim, keepdim)

    return extreme


both(_extreme(ops.max, ops.argmax, ops.maximum), "max")
both(_extreme(ops.min, ops.argmin, ops.minimum), "min")


def _order(input: Any, dim: int, descending: bool = False) -> Any:
    """Equal elements keep their order, whichever way the rest is sorted."""
    values = _values(input)
    if not descending:
        return np.argsort(values, dim, stable=True)
    backwards = np.argsort(np.flip(values, dim), dim, stable=True)
    return values.shape[dim] - 1 - np.flip(backwards, dim)


@both
@composite
def sort(input: Any, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    """It is always stable, which `stable=False` allows."""
    return _picked(input, dim, _order(input, dim, descending))


@both
def argsort(input: Any, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    return input.constant(_order(input, dim, descending).reshape(input.shape))


@both
@composite
def topk(input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The result is always sorted, which `sorted=False` allows."""
    order = _order(input, dim, largest)
    if not 0 <= k <= order.shape[dim]:
        raise RuntimeError(f"topk cannot take k={k} of the {order.shape[dim]} along dim {dim}")
    return _picked(input, dim, ops.take(order, np.arange(k), dim))


@both
@composite
def median(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """Of two middle elements, the lower one. It is NaN if any element is."""
    if dim is None:
        middle = median(ops.ravel(input), 0).values
        # Equal elements share the gradient, as they do in a maximum.
        is_float = dtype_of(input).kind == "f"
        return ops.max(ops.where(input > middle, -math.inf, input)) if is_float else middle
    order, values = _order(input, dim), _values(input)
    middle, is_nan = ops.take(order, [(order.shape[dim] - 1) // 2], dim), values != values
    first_nan = ops.argmax(is_nan, dim, keepdims=True)
    indices = np.where(ops.any(is_nan, dim, keepdims=True), first_nan, middle)
    return _picked(input, dim, indices, keepdim)


@both
def unique(
    input: Any,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    found = np.unique(value_of(input), False, return_inverse, return_counts, dim, equal_nan=False)  # type: ignore[call-overload]
    if not (return_inverse or return_counts):
        return input.constant(found)
    values, *others = found
    if return_inverse:
        others[0] = others[0].reshape(input.shape if dim is None else -1)
    return tuple(map(input.constant, (values, *others)))


@both
def bincount(input: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(value_of(input), None if weights is None else value_of(weights), minlength)
    is_single = weights is not None and dtype_of(weights) == np.float32
    return input.constant(counts.astype(np.float32) if is_single else counts)


@both
def histogram(
    input: Any, bins: Any = 100, *, range: Any = None, weight: Any = None, density: bool = False
) -> Histogram:
    bins = value_of(bins) if isinstance(bins, Variable) else bins
    weights = None if weight is None else value_of(weight)
    parts = np.histogram(value_of(_floats(input, "histogram")), bins, range, density, weights)
    return Histogram(*(input.constant(part.astype(dtype_of(input))) for part in parts))


@both
def histc(input: Any, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    values = value_of(input)
    low, high = (values.min(), values.max()) if min == max else (min, max)
    return histogram(input, bins, range=(low - 1, high + 1) if low == high else (low, high)).hist
