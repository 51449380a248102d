"""The activations, as functions and as layers. With `inplace=True` they write to their input."""

from .. import ops
from ..core import Array, arraylike
from ..ops.signatures import composite, unary
from ..tensors import Tensor
from .checking import applied, one_of
from .module import Module


@unary
def relu(input: Array, inplace: bool = False) -> Array:
    """`max(input, 0)`."""
    return applied(ops.relu.apply, input, inplace)


@unary
def leaky_relu(input: Array, negative_slope: float = 0.01, inplace: bool = False) -> Array:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return applied(lambda x: ops.leaky_relu(x, negative_slope), input, inplace)


@unary
def elu(input: Array, alpha: float = 1.0, inplace: bool = False) -> Array:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return applied(lambda x: ops.elu(x, alpha), input, inplace)


@unary
def silu(input: Array, inplace: bool = False) -> Array:
    """`input * sigmoid(input)`."""
    return applied(ops.silu, input, inplace)


@unary
@composite
def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""
    x = arraylike(input)
    smooth = ops.softplus(x) if beta == 1 else ops.softplus(x * beta) / beta
    # From 20 on, the two differ by 2e-9 at most, and our softplus cannot overflow.
    return smooth if threshold >= 20 else ops.where(x * beta > threshold, x, smooth)


@unary
def softmax(input: Array, dim: int = -1) -> Array:
    """Probabilities in proportion to `exp(input)`, along the axis `dim`."""
    return ops.softmax(input, dim)


@unary
def log_softmax(input: Array, dim: int = -1) -> Array:
    """`log(softmax(input))`, without the rounding to zero in between."""
    return ops.log_softmax(input, dim)


class ReLU(Module):
    def __init__(self, inplace: bool = False) -> None:
        if not isinstance(inplace, bool):
            raise TypeError("nn.ReLU is a layer: write nn.ReLU()(x), or tg.relu(x)")
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return relu(x, self.inplace)

    def extra_repr(self) -> str:
        return "inplace=True" * self.inplace


class Sigmoid(Module):
    def forward(self, x: Tensor) -> Tensor:
        return ops.sigmoid.apply(x)


class Tanh(Module):
    def forward(self, x: Tensor) -> Tensor:
        return ops.tanh.apply(x)


class SiLU(Module):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = bool(inplace)

    def forward(self, x: Tensor) -> Tensor:
        return silu(x, self.inplace)

    def extra_repr(self) -> str:
        return "inplace=True" * self.inplace


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = float(negative_slope), bool(inplace)

    def forward(self, x: Tensor) -> Tensor:
        return leaky_relu(x, self.negative_slope, self.inplace)

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}{', inplace=True' * self.inplace}"


class ELU(Module):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = float(alpha), bool(inplace)

    def forward(self, x: Tensor) -> Tensor:
        return elu(x, self.alpha, self.inplace)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}{', inplace=True' * self.inplace}"


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        self.approximate = one_of(self, "approximate", approximate, ("none", "tanh"))

    def forward(self, x: Tensor) -> Tensor:
        return ops.gelu(x, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(Module):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = float(beta), float(threshold)

    def forward(self, x: Tensor) -> Tensor:
        return softplus(x, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, threshold={self.threshold}"


class Softmax(Module):
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return softmax(x, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class LogSoftmax(Module):
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return log_softmax(x, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"
