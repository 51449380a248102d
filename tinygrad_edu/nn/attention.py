"""Attention: each query takes a weighted mean of the values, by how well it matches their keys."""

import math
from typing import Any, cast

import numpy as np

from .. import ops
from ..core import Array, Data, Shape, arraylike, value_of
from ..ops.signatures import composite, unary
from ..tensors import Tensor
from . import init
from .checking import (
    DType,
    as_floats,
    described,
    float_dtype,
    probability,
    shape_error,
    unusual,
    whole,
)  # fmt: skip
from .dropouts import dropout
from .layers import Linear
from .module import Module
from .parameter import Parameter

_NAME = "MultiheadAttention"


@unary
@composite
def scaled_dot_product_attention(
    query: Array,
    key: Data,
    value: Data,
    attn_mask: Data | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, each of shape (..., length, size).

    `scale` is 1/sqrt(size) by default. A boolean mask is True where a query may look. With
    `is_causal`, query `i` sees only the keys up to `i`. With `enable_gqa`, groups of the query's
    heads (axis -3) share one head of the keys and values. A query that may see nothing gives zeros.
    """
    name, q = "scaled_dot_product_attention", as_floats(query)
    k, v = as_floats(key, q), as_floats(value, q)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"{described(name)} expected shapes (..., queries, size), (..., keys, size) and "
            f"(..., keys, value size), but found {q.shape}, {k.shape} and {v.shape}"
        )
    if enable_gqa:
        k, v = (ops.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    masks = [] if attn_mask is None else [_additive(name, attn_mask, q, hidden_by=False)]
    masks += [_causal_mask(q, k)] if is_causal else []
    return ops.matmul(_attention_weights(name, q, k, masks, dropout_p, scale), v)


def _attention_weights(
    function: str, q: Array, k: Array, masks: list[Array], p: float, scale: float | None = None
) -> Array:
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    scores = ops.matmul(q * scale, ops.swapaxes(k, -1, -2))
    if not masks:
        return dropout(ops.softmax(scores), p)
    mask = sum(masks[1:], masks[0])
    sizes = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
    if mask.ndim > scores.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise shape_error(function, scores.shape, mask, "it must broadcast to that", "a mask")
    is_blind = (value_of(mask) == -np.inf).all(-1, keepdims=True)
    if np.count_nonzero(is_blind):  # the softmax of such a row would be 0 / 0
        weights: Array = ops.softmax(scores + ops.where(is_blind, 0, mask)) * ~is_blind
        return dropout(weights, p)
    return dropout(ops.softmax(scores + mask), p)


def _additive(function: str, mask: Data, like: Array, hidden_by: bool) -> Array:
    """The mask as numbers to add to the scores, where -inf hides a key."""
    values, dtype = value_of(mask), value_of(like).dtype
    if values.dtype.kind == "b":
        return np.where(values == hidden_by, -np.inf, 0).astype(dtype)
    if values.dtype.kind != "f":
        raise TypeError(
            f"{described(function)} found a mask of dtype {values.dtype}, but expected floats to "
            f"add to the scores, or booleans with {hidden_by} where a key is hidden: for ones and "
            "zeros, pass mask == 1 or mask == 0"
        )
    return arraylike(mask) if values.dtype == dtype else ops.astype(arraylike(mask), dtype)


def _causal_mask(q: Array, k: Array) -> Array:
    return np.triu(np.full((q.shape[-2], k.shape[-2]), -np.inf, value_of(q).dtype), 1)


class MultiheadAttention(Module):
    """Project the queries, keys and values, attend in `num_heads` parts, and project the result.

    >>> x = np.ones((5, 10, 16))
    >>> output, weights = MultiheadAttention(16, num_heads=4, batch_first=True)(x, x, x)
    >>> output.shape, weights.shape
    ((5, 10, 16), (5, 10, 10))

    `kdim` and `vdim` are the sizes of the keys and values, if they differ from `embed_dim`.
    `add_bias_kv` appends a trained key and value to each sequence, and `add_zero_attn` zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        dtype: DType = None,
    ) -> None:
        self.embed_dim = size = whole(self, "embed_dim", embed_dim)
        self.num_heads = whole(self, "num_heads", num_heads)
        if size % num_heads:
            raise ValueError(f"{_NAME} cannot split embed_dim={size} in {num_heads} equal heads")
        self.head_dim = size // self.num_heads
        self.kdim = size if kdim is None else whole(self, "kdim", kdim)
        self.vdim = size if vdim is None else whole(self, "vdim", vdim)
        self.dropout = probability(self, "dropout", dropout)
        self.add_zero_attn, self.batch_first = bool(add_zero_attn), bool(batch_first)

        def zeros(*shape: int) -> Parameter:
            return Parameter(np.zeros(shape, float_dtype(dtype)))

        is_packed = self.kdim == self.vdim == size  # then one matrix holds all three projections
        self.in_proj_weight = init.xavier_uniform_(zeros(3 * size, size)) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else init.xavier_uniform_(zeros(size, inputs))
            for inputs in (size, self.kdim, self.vdim)
        )
        self.in_proj_bias = zeros(3 * size) if bias else None
        self.bias_k = init.xavier_normal_(zeros(1, 1, size)) if add_bias_kv else None
        self.bias_v = init.xavier_normal_(zeros(1, 1, size)) if add_bias_kv else None
        self.out_proj = Linear(size, size, bias, dtype=dtype)
        self.out_proj.bias = zeros(size) if bias else None

    def forward(
        self,
        query: Data,
        key: Data,
        value: Data,
        key_padding_mask: Data | None = None,
        need_weights: bool = True,
        attn_mask: Data | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights as (batch, queries, keys), or with an axis for the heads.

        Inputs have the shape (length, batch, size), or with `batch_first` (batch, length, size).
        Here a boolean mask is True where a query may NOT look. `key_padding_mask` has the shape
        (batch, keys), and `attn_mask` (queries, keys) or (batch * num_heads, queries, keys).
        """
        inputs = [as_floats(x, self.out_proj.weight) for x in (query, key, value)]
        self._check(*inputs)
        is_batch = inputs[0].ndim == 3
        q, k, v = (self._heads(self._projected(x, part)) for part, x in enumerate(inputs))
        masks = self._masks(key_padding_mask, attn_mask, q, k, is_batch)
        masks += [_causal_mask(q, k)] if is_causal else []
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if extra := (self.bias_k is not None) + self.add_zero_attn:  # no mask hides those
            masks = [ops.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, extra)]) for mask in masks]

        weights = _attention_weights(_NAME, q, k, masks, self.dropout if self.training else 0.0)
        mixed = ops.transpose(weights @ v, (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        output = self.out_proj(mixed.reshape(inputs[0].shape))
        if not need_weights:
            return output, None
        weights = ops.mean(weights, 1) if average_attn_weights else weights
        return output, cast(Tensor, weights if is_batch else weights[0])

    def _projected(self, x: Array, part: int) -> Any:
        """The queries (part 0), keys (1) or values (2)."""
        rows = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        own: Any = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)[part]
        weight = own if self.in_proj_weight is None else self.in_proj_weight[rows]
        return ops.linear(x, weight, None if self.in_proj_bias is None else self.in_proj_bias[rows])

    def _heads(self, x: Array) -> Array:
        """`x` in the shape (batch, heads, length, head_dim)."""
        if x.ndim == 2:
            return ops.swapaxes(x.reshape((1, x.shape[0], self.num_heads, self.head_dim)), 1, 2)
        x = x.reshape((*x.shape[:2], self.num_heads, self.head_dim))
        return ops.transpose(x, (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _extended(self, x: Array, bias: Tensor | None) -> Array:
        """Keys or values, with those after them that `add_bias_kv` and `add_zero_attn` ask for."""
        parts: list[Data] = [x]
        shape = (x.shape[0], self.num_heads, 1, self.head_dim)
        if bias is not None:
            parts.append(ops.broadcast_to(bias.reshape(shape[1:]), shape))
        if self.add_zero_attn:
            parts.append(np.zeros(shape, value_of(x).dtype))
        return ops.concatenate(parts, 2) if len(parts) > 1 else x

    def _masks(
        self, padding: Data | None, pairs: Data | None, q: Array, k: Array, is_batch: bool
    ) -> list[Array]:
        """The given masks as numbers, in shapes that broadcast to (batch, heads, queries, keys)."""
        (batch, heads, queries, _), keys, masks = q.shape, k.shape[2], []
        if padding is not None:
            mask, shape = (
                _additive(_NAME, padding, q, hidden_by=True),
                (batch, keys)[not is_batch :],
            )
            if mask.shape != shape:
                fix = "it has one row for each sequence, with or without batch_first"
                raise shape_error(_NAME, shape, mask, fix, "key_padding_mask")
            masks.append(mask.reshape((batch, 1, 1, keys)))
        if pairs is not None:
            mask = _additive(_NAME, pairs, q, hidden_by=True)
            shapes: list[Shape] = [(queries, keys), (batch * heads, queries, keys)]
            if mask.shape not in shapes:
                fix = f"check the lengths, and that batch_first={self.batch_first} is meant"
                raise shape_error(_NAME, " or ".join(map(str, shapes)), mask, fix, "attn_mask")
            masks.append(mask if mask.ndim == 2 else mask.reshape((batch, heads, queries, keys)))
        return masks

    def _check(self, q: Array, k: Array, v: Array) -> None:
        layout, axis = ("batch, length", 0) if self.batch_first else ("length, batch", 1)
        sizes = {"query": self.embed_dim, "key": self.kdim, "value": self.vdim}
        for (name, size), x in zip(sizes.items(), (q, k, v), strict=True):
            if x.ndim not in (2, 3) or x.ndim != q.ndim or x.shape[-1] != size:
                fix = "the last axis holds the features, and all three inputs have a batch or none"
                raise shape_error(_NAME, f"({layout}, {size})", x, fix, f"a {name}")
        if k.shape[:-1] != v.shape[:-1] or (q.ndim == 3 and q.shape[axis] != k.shape[axis]):
            raise ValueError(
                f"{described(_NAME)} expected inputs of shape ({layout}, size), with one batch "
                f"size and a value for each key, but found {q.shape}, {k.shape} and {v.shape}"
            )

    def extra_repr(self) -> str:
        size = self.embed_dim
        others = unusual(
            self, dropout=0, add_zero_attn=False, kdim=size, vdim=size, batch_first=False
        )
        return f"{size}, num_heads={self.num_heads}{others}"
