"""The built-in ops, by family. On plain arrays they are NumPy; on Tensors they are recorded."""

# ruff: noqa: I001
from ..core.registry import seal_built_ins
from . import convolution, normalization  # noqa: F401  (the ops behind nn's layers)
from .activations import elu, gelu, leaky_relu, logaddexp, relu, sigmoid, silu, softplus, tanh
from .arithmetic import (
    abs, add, arctan, cos, divide, exp, expm1, floor_divide, log, log1p, log2, log10, multiply,
    negative, power, reciprocal, remainder, sign, sin, sqrt, square, subtract, tan,
)  # fmt: skip
from .contraction import einsum
from .indexing import (
    array_split, diag, diagonal, flip, pad, repeat, split, take, take_along_axis, tile,
)  # fmt: skip
from .linalg import dot, inner, inv, linear, matmul, outer, solve, tensordot, trace, vdot
from .losses import binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .reductions import (
    all, any, argmax, argmin, cumsum, log_softmax, logsumexp, max, mean, min, norm, prod, softmax,
    std, sum, var,
)  # fmt: skip
from .selection import (
    clip, equal, greater, greater_equal, less, less_equal, maximum, minimum, not_equal, where,
)  # fmt: skip
from .shapes import (
    astype, broadcast_to, column_stack, concatenate, copy, expand_dims, hstack, moveaxis, ravel,
    reshape, squeeze, stack, swapaxes, transpose, vstack,
)  # fmt: skip

__all__ = [
    "abs", "add", "all", "any", "arctan", "argmax", "argmin", "array_split", "astype",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "broadcast_to", "clip",
    "column_stack", "concatenate", "copy", "cos", "cross_entropy", "cumsum", "diag", "diagonal",
    "divide", "dot", "einsum", "elu", "equal", "exp", "expand_dims", "expm1", "flip",
    "floor_divide", "gelu", "greater", "greater_equal", "hstack", "inner", "inv", "leaky_relu",
    "less", "less_equal", "linear", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp",
    "logsumexp", "matmul", "max", "maximum", "mean", "min", "minimum", "moveaxis", "mse_loss",
    "multiply", "negative", "norm", "not_equal", "outer", "pad", "power", "prod", "ravel",
    "reciprocal", "relu", "remainder", "repeat", "reshape", "sigmoid", "sign", "silu", "sin",
    "softmax", "softplus", "solve", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile",
    "trace", "transpose", "var", "vdot", "vstack", "where",
]  # fmt: skip

seal_built_ins(__all__)
