"""A transformer. With `is_causal=True`, its encoder alone is a language model like GPT."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, cast

from .. import ops
from ..core import Data
from ..tensors import Tensor
from .attention import MultiheadAttention
from .checking import DType, as_floats, one_of, unusual, whole
from .containers import ModuleList
from .dropouts import Dropout
from .init import xavier_uniform_
from .layers import Linear
from .module import Module
from .normalization import LayerNorm


class _Layer(Module):
    """One or two attentions and then a small network. Each part has its norm and its dropout."""

    _parts: ClassVar[int]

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
        def attention() -> MultiheadAttention:
            return MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
            )

        self.self_attn = attention()
        if self._parts == 3:
            self.multihead_attn = attention()
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm_first = bool(norm_first)
        for part in range(1, self._parts + 1):
            setattr(self, f"norm{part}", LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype))
        for part in range(1, self._parts + 1):
            setattr(self, f"dropout{part}", Dropout(dropout))
        if isinstance(activation, str):
            activation = getattr(ops, one_of(self, "activation", activation, ("relu", "gelu")))
        self.activation = cast(Callable[[Tensor], Tensor], activation)

    def _run(self, input: Data, *attentions: Callable[[Data], Tensor]) -> Tensor:
        def feed_forward(x: Data) -> Any:
            return self.linear2(self.dropout(self.activation(self.linear1(x))))

        x: Any = as_floats(input, self.linear1.weight)
        for number, part in enumerate((*attentions, feed_forward), 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(part(norm(x))) if self.norm_first else norm(x + dropout(part(x)))
        return cast(Tensor, x)

    def extra_repr(self) -> str:
        return unusual(self, norm_first=False).removeprefix(", ")


def _attending(
    attention: Module, memory: Data | None, mask: Data | None, padding: Data | None, is_causal: bool
) -> Callable[[Data], Tensor]:
    """Attention to `memory`, or without one to the input itself."""

    def attend(x: Data) -> Any:
        source = x if memory is None else memory
        output, _ = attention(
            x, source, source, attn_mask=mask, key_padding_mask=padding, need_weights=False,
            is_causal=is_causal,
        )  # fmt: skip
        return output

    return attend


class TransformerEncoderLayer(_Layer):
    """Self-attention and then a small network, each added to its own input.

    A `LayerNorm` follows each sum, or with `norm_first` comes before each of the two parts.
    `activation` is "relu", "gelu" or a function. Shapes and masks are `MultiheadAttention`'s.
    """

    _parts = 2

    def forward(
        self,
        src: Data,
        src_mask: Data | None = None,
        src_key_padding_mask: Data | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        return self._run(
            src, _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        )


class TransformerDecoderLayer(_Layer):
    """An encoder's layer with a third part in the middle: attention to the encoder's `memory`."""

    _parts = 3

    def forward(
        self,
        tgt: Data,
        memory: Data,
        tgt_mask: Data | None = None,
        memory_mask: Data | None = None,
        tgt_key_padding_mask: Data | None = None,
        memory_key_padding_mask: Data | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        to_itself = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        to_memory = _attending(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._run(tgt, to_itself, to_memory)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        if not isinstance(layer, Module):
            raise TypeError(f"{type(self).__name__} expected a layer to copy, not {layer!r}")
        self.num_layers = whole(self, "num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.norm = norm

    def _run(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return cast(Tensor, x if self.norm is None else self.norm(x))


class TransformerEncoder(_Stack):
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
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Data,
        mask: Data | None = None,
        src_key_padding_mask: Data | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._run(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer`, which all get the same memory and masks."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Data, memory: Data, *masks: Any, **keywords: Any) -> Tensor:
        return self._run(tgt, memory, *masks, **keywords)


class Transformer(Module):
    """An encoder for `src`, and a decoder for `tgt` that attends to the encoder's output."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        dtype: DType = None,
    ) -> None:
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        encoder_layer, decoder_layer = (
            kind(
                d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first,
                norm_first, bias, dtype=dtype,
            )
            for kind in (TransformerEncoderLayer, TransformerDecoderLayer)
        )  # fmt: skip
        norm = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.encoder = TransformerEncoder(encoder_layer, num_encoder_layers, norm)
        self.decoder = TransformerDecoder(decoder_layer, num_decoder_layers, copy.deepcopy(norm))
        for parameter in self.parameters():
            if parameter.ndim > 1:
                xavier_uniform_(parameter)

    def forward(
        self,
        src: Data,
        tgt: Data,
        src_mask: Data | None = None,
        tgt_mask: Data | None = None,
        memory_mask: Data | None = None,
        src_key_padding_mask: Data | None = None,
        tgt_key_padding_mask: Data | None = None,
        memory_key_padding_mask: Data | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        output = self.decoder(
            tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask,
            bool(tgt_is_causal), memory_is_causal,
        )  # fmt: skip
        return cast(Tensor, output)
