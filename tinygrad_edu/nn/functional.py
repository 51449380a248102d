"""The layers and losses as functions, with PyTorch's names and order of arguments.

Each function is written beside the layer that calls it.
"""

# ruff: noqa: I001
from ..ops import gelu, sigmoid, tanh
from ..ops.losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, huber_loss, kl_div,
    l1_loss, mse_loss, nll_loss, smooth_l1_loss,
)  # fmt: skip
from .activations import elu, leaky_relu, log_softmax, relu, silu, softmax, softplus
from .attention import scaled_dot_product_attention
from .convolution import conv1d, conv2d, conv_transpose2d, pad
from .dropouts import dropout, dropout2d
from .layers import embedding, flatten, linear, one_hot, unflatten
from .normalization import batch_norm, group_norm, layer_norm, normalize
from .pooling import avg_pool2d, max_pool1d, max_pool2d
from .resizing import adaptive_avg_pool2d, interpolate

__all__ = [
    "adaptive_avg_pool2d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv_transpose2d", "cross_entropy",
    "dropout", "dropout2d", "elu", "embedding", "flatten", "gelu", "group_norm", "huber_loss",
    "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax",
    "max_pool1d", "max_pool2d", "mse_loss", "nll_loss", "normalize", "one_hot", "pad", "relu",
    "scaled_dot_product_attention", "sigmoid", "silu", "smooth_l1_loss", "softmax", "softplus",
    "tanh", "unflatten",
]  # fmt: skip
