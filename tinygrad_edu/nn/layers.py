"""The layers of a plain network, each after the function that does its work."""

import math
from collections.abc import Sequence

import numpy as np

from .. import ops, randomness
from ..core import Array, Data, Shape, Variable, arraylike, value_of
from ..ops.signatures import binary, composite, unary
from ..tensors import Tensor
from .checking import DType, as_input, described, float_dtype, shape_error, whole
from .module import Module
from .parameter import Parameter


def default_weights(
    shape: Shape, biases: int | None, dtype: DType
) -> tuple[Parameter, Parameter | None]:
    """A weight and so many biases, as PyTorch starts them: uniform within ±1/sqrt(fan_in)."""
    dtype, bound = float_dtype(dtype), 1 / math.sqrt(math.prod(shape[1:]))
    uniform = randomness.generator().uniform
    weight = Parameter(uniform(-bound, bound, shape), dtype=dtype)
    return weight, Parameter(uniform(-bound, bound, biases), dtype=dtype) if biases else None


@binary
def linear(input: Array, weight: Array, bias: Data | None = None) -> Array:
    """`input @ weight.T + bias`, for a weight of shape (out_features, in_features)."""
    x = input if isinstance(input, Variable) else as_input(input, weight)
    try:
        return ops.linear(x, weight, bias)
    except ValueError:  # looking at the shape only now costs a good batch nothing
        shape = value_of(weight).shape
        if len(shape) != 2 or x.shape[-1:] == shape[-1:]:
            raise
        expected = f"(..., {shape[1]}) for its weight {shape}"
        raise shape_error("linear", expected, x, _fix_for_features(x.shape, shape[1])) from None


def _fix_for_features(shape: Shape, features: int) -> str:
    if len(shape) > 2 and math.prod(shape[1:]) == features:
        return "put nn.Flatten() before this layer"
    if len(shape) < 2 and features == 1:
        return "make each sample a row, with x.reshape(-1, 1)"
    if len(shape) == 2 and shape[0] == features:
        return "samples go in rows, so pass x.T or change in_features"
    return "in_features must equal the size of the last axis"


class Linear(Module):
    """`x @ weight.T + bias`, from shape (..., in_features) to (..., out_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: DType = None
    ) -> None:
        self.in_features = whole(self, "in_features", in_features)
        self.out_features = whole(self, "out_features", out_features)
        shape = (out_features, in_features)
        self.weight, self.bias = default_weights(shape, out_features if bias else None, dtype)

    def forward(self, x: Data) -> Tensor:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


@binary
@composite
def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of `weight` at the indices in `input`. The row `padding_idx` gets no gradient."""
    shape = value_of(weight).shape
    if len(shape) != 2:
        raise shape_error("embedding", "(rows, width)", weight, "the indices go first", "a weight")
    indices = _indices("embedding", input, shape[0], "num_embeddings")
    rows = ops.take(weight, indices, axis=0)
    if padding_idx is None:
        return rows
    is_padding = indices == _row("embedding", padding_idx, shape[0])
    output: Array = ops.where(is_padding[..., None], value_of(rows), rows)
    return output


@unary
def one_hot(tensor: Array, num_classes: int = -1) -> Array:
    """A new last axis, with 1 at each index and 0 elsewhere. By default, just long enough."""
    count = int(value_of(tensor).max()) + 1 if num_classes == -1 else num_classes
    indices = _indices("one_hot", tensor, whole("one_hot", "num_classes", count), "num_classes")
    column = ops.expand_dims(tensor if isinstance(tensor, Variable) else indices, -1)
    hot: Array = column == np.arange(count).reshape((1,) * indices.ndim + (-1,))
    return ops.astype(hot, np.int64)


def _indices(function: str, data: Data, count: int, setting: str) -> Array:
    indices = value_of(data)
    valid = (indices >= 0) & (indices < count)  # NumPy would count -1 from the end
    if indices.dtype.kind == "f":
        valid = valid & (indices == np.floor(indices))
    if np.count_nonzero(valid) != indices.size:
        raise IndexError(
            f"{described(function)} found the index {indices[~valid][0]}, but expected whole "
            f"numbers from 0 to {count - 1}: renumber the items, or raise {setting}"
        )
    return indices.astype(np.intp)


def _row(owner: str, padding_idx: int, count: int) -> int:
    if not -count <= padding_idx < count:
        raise ValueError(f"{owner} found padding_idx={padding_idx}, but has only {count} rows")
    return padding_idx % count


class Embedding(Module):
    """A table with one trained row for each index. The row `padding_idx` starts and stays at 0."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DType = None,
    ) -> None:
        self.num_embeddings = whole(self, "num_embeddings", num_embeddings)
        self.embedding_dim = whole(self, "embedding_dim", embedding_dim)
        table = randomness.generator().standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            padding_idx = _row("Embedding", padding_idx, num_embeddings)
            table[padding_idx] = 0
        self.padding_idx = padding_idx
        self.weight = Parameter(table, dtype=float_dtype(dtype))

    def forward(self, indices: Data) -> Tensor:
        return embedding(indices, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


@unary
def flatten(input: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    """Merge the axes from `start_dim` to `end_dim`."""
    x = arraylike(input)
    shape = x.shape
    start, end = (d + len(shape) if d < 0 else d for d in (start_dim, end_dim))
    if not 0 <= start <= end < len(shape):
        raise shape_error("flatten", "(batch, ...)", x, "it lacks the axes to merge")
    return x.reshape((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`: by default, all but the batch's."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return flatten(x, self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


@unary
def unflatten(input: Array, dim: int, sizes: Sequence[int]) -> Array:
    """Split the axis `dim` into axes of these sizes. One of them may be -1, for what is left."""
    x = arraylike(input)
    if not -x.ndim <= dim < x.ndim:
        raise shape_error("unflatten", "(batch, ...)", x, f"it has no axis {dim}")
    axis, known = dim % x.ndim, math.prod(size for size in sizes if size != -1)
    parts = [x.shape[axis] // max(known, 1) if size == -1 else size for size in sizes]
    if math.prod(parts) != x.shape[axis] or list(sizes).count(-1) > 1 or min(parts) < 0:
        fix = f"the sizes {tuple(sizes)} must multiply to the size of axis {dim}"
        raise shape_error("unflatten", f"(..., {known}, ...)", x, fix)
    return x.reshape((*x.shape[:axis], *parts, *x.shape[axis + 1 :]))


class Unflatten(Module):
    """Split the axis `dim` into several, as from a flat vector back to an image."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        if not isinstance(unflattened_size, Sequence) or not unflattened_size:
            raise TypeError(f"Unflatten expected a tuple of sizes, but found {unflattened_size!r}")
        self.dim = dim
        self.unflattened_size = tuple(whole(self, "each size", n, -1) for n in unflattened_size)

    def forward(self, x: Tensor) -> Tensor:
        return unflatten(x, self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, unflattened_size={self.unflattened_size}"


class Identity(Module):
    """A layer that does nothing, to stand where one was taken out."""

    def forward(self, x: Tensor) -> Tensor:
        return x
