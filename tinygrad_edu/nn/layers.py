"""The layers of a plain network."""

import math
from typing import Any

import numpy as np

from .. import ops, randomness
from ..core import Array, Shape, Variable, arraylike, value_of
from .checking import as_input, described, float_dtype, shape_error, whole
from .module import Module
from .parameter import Parameter


def default_weights(shape: Shape, bias: bool, dtype: Any) -> tuple[Parameter, Any]:
    """A weight and a bias (or None) as PyTorch starts them: uniform within ±1/sqrt(fan_in)."""
    dtype, bound = float_dtype(dtype), 1 / math.sqrt(math.prod(shape[1:]))
    uniform = randomness.generator().uniform
    weight = Parameter(uniform(-bound, bound, shape), dtype=dtype)
    return weight, Parameter(uniform(-bound, bound, shape[0]), dtype=dtype) if bias else None


class Linear(Module):
    """`x @ weight.T + bias`, from shape (..., in_features) to (..., out_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.in_features = whole(self, "in_features", in_features)
        self.out_features = whole(self, "out_features", out_features)
        self.weight, self.bias = default_weights((out_features, in_features), bias, dtype)

    def forward(self, x: Array) -> Array:
        if not isinstance(x, Variable):
            x = as_input(x, self.weight)
        try:
            return ops.linear(x, self.weight, self.bias)
        except ValueError:  # looking at the shape only now costs a good batch nothing
            if x.shape[-1:] == self.weight.shape[-1:]:
                raise
            raise self._misfit(x) from None

    def _misfit(self, x: Array) -> ValueError:
        features = self.weight.shape[-1]
        if x.ndim > 2 and math.prod(x.shape[1:]) == features:
            fix = "put nn.Flatten() before this layer"
        elif x.ndim < 2 and features == 1:
            fix = "make each sample a row, with x.reshape(-1, 1)"
        elif x.ndim == 2 and len(x) == features:
            fix = "samples go in rows, so pass x.T or change in_features"
        else:
            fix = "in_features must equal the size of the last axis"
        return shape_error(self, f"(..., {features}) for its weight {self.weight.shape}", x, fix)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Embedding(Module):
    """A table with one trained row for each index. The row `padding_idx` starts and stays at 0."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings = whole(self, "num_embeddings", num_embeddings)
        self.embedding_dim = whole(self, "embedding_dim", embedding_dim)
        table = randomness.generator().standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ValueError(f"padding_idx={padding_idx} is not one of {num_embeddings} rows")
            padding_idx %= num_embeddings
            table[padding_idx] = 0
        self.padding_idx = padding_idx
        self.weight = Parameter(table, dtype=float_dtype(dtype))

    def forward(self, indices: Array) -> Array:
        indices, count = value_of(indices), len(self.weight)
        valid = (indices >= 0) & (indices < count)  # NumPy would count -1 from the end
        if indices.dtype.kind == "f":
            valid = valid & (indices == np.floor(indices))
        if np.count_nonzero(valid) != indices.size:
            raise IndexError(
                f"{described(self)} found the index {indices[~valid][0]}, but expected whole "
                f"numbers from 0 to {count - 1}: renumber the items, or raise num_embeddings"
            )
        rows = ops.take(self.weight, indices.astype(np.intp), axis=0)
        if self.padding_idx is None:
            return rows
        return ops.where((indices == self.padding_idx)[..., None], rows.detach(), rows)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class Dropout(Module):
    """In training, zero each element with probability `p`, and scale up the rest to match."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout expected a probability p from 0 to 1, but found {p}")
        self.p = float(p)

    def forward(self, x: Array) -> Array:
        x = arraylike(x)
        if not self.training or self.p == 0:
            return x
        # Drawn in float32 whatever the input is, so that one seed gives one mask.
        kept = randomness.uniform(x.shape, np.float32) >= self.p
        scale = 1 / (1 - self.p) if self.p < 1 else 0.0
        return x * (kept.astype(x.dtype if x.dtype.kind == "f" else float) * scale)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`: by default, all but the batch's."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Array) -> Array:
        x = arraylike(x)
        shape = x.shape
        start, end = (d + len(shape) if d < 0 else d for d in (self.start_dim, self.end_dim))
        if not 0 <= start <= end < len(shape):
            raise shape_error(self, "(batch, ...)", x, "it lacks the axes to merge")
        return x.reshape((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class Identity(Module):
    """A layer that does nothing, to stand where one was taken out."""

    def forward(self, x: Array) -> Array:
        return x
