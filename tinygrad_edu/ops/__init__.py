"""The built-in ops, by family. On plain arrays they are NumPy; on Tensors they are recorded."""

# ruff: noqa: I001
from ..core.registry import seal_built_ins
from . import convolution, normalization, recurrence, resampling  # noqa: F401  (for nn's layers)
from . import rounding  # noqa: F401  (for PyTorch's spelling)
from .activations import (
    elu, gelu, leaky_relu, logaddexp, logaddexp2, relu, sigmoid, silu, softplus, tanh,
)  # fmt: skip
from .arithmetic import (
    abs, add, arctan, cbrt, cos, divide, exp, exp2, expm1, floor_divide, log, log1p, log2, log10,
    multiply, negative, power, reciprocal, remainder, sign, sin, sqrt, square, subtract, tan,
)  # fmt: skip
from .arranging import (
    atleast_1d, atleast_2d, atleast_3d, dsplit, dstack, fftshift, hsplit, ifftshift, roll, rollaxis,
    rot90, tril, triu, vsplit,
)  # fmt: skip
from .contraction import einsum
from .determinants import det, slogdet
from .indexing import (
    array_split, diag, diagonal, flip, pad, repeat, split, take, take_along_axis, tile,
)  # fmt: skip
from .linalg import (
    cross, dot, inner, inv, kron, linear, matmul, matrix_power, outer, solve, tensordot, trace,
    vdot,
)  # fmt: skip
from .losses import binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .norms import matrix_norm, norm, vector_norm
from .reductions import (
    all, any, argmax, argmin, cumprod, cumsum, log_softmax, logsumexp, max, mean, min, prod,
    softmax, std, sum, var,
)  # fmt: skip
from .selection import (
    clip, equal, fmax, fmin, greater, greater_equal, less, less_equal, maximum, minimum, nan_to_num,
    not_equal, select, where,
)  # fmt: skip
from .shapes import (
    astype, broadcast_to, column_stack, concatenate, copy, expand_dims, hstack, moveaxis, ravel,
    reshape, squeeze, stack, swapaxes, transpose, vstack,
)  # fmt: skip
from .sorting import argsort, partition, sort
from .spacing import diff, gradient
from .special import (
    beta, betaln, digamma, erf, erfc, erfcinv, erfinv, gamma, gammaln, log_ndtr, logit, ndtr, ndtri,
    polygamma, xlogy,
)  # fmt: skip
from .spectral import eigh, eigvalsh, pinv, svd, svdvals
from .triangular import cho_solve, cholesky, solve_triangular
from .trigonometry import (
    arccos, arccosh, arcsin, arcsinh, arctan2, arctanh, cosh, deg2rad, degrees, hypot, rad2deg,
    radians, sinc, sinh,
)  # fmt: skip

__all__ = [
    "abs", "add", "all", "any", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "argsort", "array_split", "astype", "atleast_1d", "atleast_2d",
    "atleast_3d", "beta", "betaln", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "broadcast_to", "cbrt", "cho_solve", "cholesky", "clip", "column_stack", "concatenate", "copy",
    "cos", "cosh", "cross", "cross_entropy", "cumprod", "cumsum", "deg2rad", "degrees", "det",
    "diag", "diagonal", "diff", "digamma", "divide", "dot", "dsplit", "dstack", "eigh", "eigvalsh",
    "einsum", "elu", "equal", "erf", "erfc", "erfcinv", "erfinv", "exp", "exp2", "expand_dims",
    "expm1", "fftshift", "flip", "floor_divide", "fmax", "fmin", "gamma", "gammaln", "gelu",
    "gradient", "greater", "greater_equal", "hsplit", "hstack", "hypot", "ifftshift", "inner",
    "inv", "kron", "leaky_relu", "less", "less_equal", "linear", "log", "log1p", "log2", "log10",
    "log_ndtr", "log_softmax", "logaddexp", "logaddexp2", "logit", "logsumexp", "matmul",
    "matrix_norm", "matrix_power", "max", "maximum", "mean", "min", "minimum", "moveaxis",
    "mse_loss", "multiply", "nan_to_num", "ndtr", "ndtri", "negative", "norm", "not_equal", "outer",
    "pad", "partition", "pinv", "polygamma", "power", "prod", "rad2deg", "radians", "ravel",
    "reciprocal", "relu", "remainder", "repeat", "reshape", "roll", "rollaxis", "rot90", "select",
    "sigmoid", "sign", "silu", "sin", "sinc", "sinh", "slogdet", "softmax", "softplus", "solve",
    "solve_triangular", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract",
    "sum", "svd", "svdvals", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot",
    "tile", "trace", "transpose", "tril", "triu", "var", "vdot", "vector_norm", "vsplit", "vstack",
    "where", "xlogy",
]  # fmt: skip

# Nearly every picture and message uses these names, so they keep one meaning.
seal_built_ins(
    ["add", "subtract", "multiply", "divide", "negative", "power", "matmul", "sum", "exp", "log",
     "sigmoid", "tanh", "relu", "leaky_relu"]
)  # fmt: skip
