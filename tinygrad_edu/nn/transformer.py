"""The encoder of a transformer. With `is_causal=True` it is also a language model's decoder."""

import copy
from collections.abc import Callable
from typing import Any, cast

from .. import ops
from ..core import Data
from ..tensors import Tensor
from .attention import MultiheadAttention
from .checking import DType, as_floats, one_of, unusual, whole
from .containers import ModuleList
from .dropouts import Dropout
from .layers import Linear
from .module import Module
from .normalization import LayerNorm


class TransformerEncoderLayer(Module):
    """Self-attention and then a small network, each added to its own input.

    A `LayerNorm` follows each sum, or with `norm_first` comes before each of the two parts.
    `activation` is "relu", "gelu" or a function. Shapes and masks are `MultiheadAttention`'s.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DType = None,
    ) -> None:
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm_first = bool(norm_first)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        if isinstance(activation, str):
            activation = getattr(ops, one_of(self, "activation", activation, ("relu", "gelu")))
        self.activation = cast(Callable[[Tensor], Tensor], activation)

    def forward(
        self,
        src: Data,
        src_mask: Data | None = None,
        src_key_padding_mask: Data | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Data) -> Any:
            output, _ = self.self_attn(
                x, x, x, attn_mask=src_mask, key_padding_mask=src_key_padding_mask,
                need_weights=False, is_causal=is_causal,
            )  # fmt: skip
            return self.dropout1(output)

        def feed_forward(x: Data) -> Any:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x: Any = as_floats(src, self.linear1.weight)
        if self.norm_first:
            x = x + attend(self.norm1(x))
            x = x + feed_forward(self.norm2(x))
        else:
            x = self.norm1(x + attend(x))
            x = self.norm2(x + feed_forward(x))
        return cast(Tensor, x)

    def extra_repr(self) -> str:
        return unusual(self, norm_first=False).removeprefix(", ")


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer`, one after another, and then `norm` if there is one.

    As in PyTorch, the copies start with equal weights. `enable_nested_tensor` allows PyTorch to
    skip padded positions. Here they are always computed, which is what False asks for.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = False,
    ) -> None:
        if not isinstance(encoder_layer, Module):
            raise TypeError(f"TransformerEncoder expected a layer to copy, not {encoder_layer!r}")
        self.num_layers = whole(self, "num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.norm = norm

    def forward(
        self,
        src: Data,
        mask: Data | None = None,
        src_key_padding_mask: Data | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        x: Any = src
        for layer in self.layers:
            x = layer(
                x, src_mask=mask, src_key_padding_mask=src_key_padding_mask,
                is_causal=bool(is_causal),
            )  # fmt: skip
        return cast(Tensor, x if self.norm is None else self.norm(x))
