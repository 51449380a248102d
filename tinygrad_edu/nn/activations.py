"""The activation functions as layers. `inplace` is accepted, as in PyTorch, and changes nothing."""

from .. import ops
from ..core import Array
from .module import Module


class ReLU(Module):
    def __init__(self, inplace: bool = False) -> None:
        if not isinstance(inplace, bool):
            raise TypeError("nn.ReLU is a layer: write nn.ReLU()(x), or tg.relu(x)")

    def forward(self, x: Array) -> Array:
        return ops.relu.apply(x)


class Sigmoid(Module):
    def forward(self, x: Array) -> Array:
        return ops.sigmoid.apply(x)


class Tanh(Module):
    def forward(self, x: Array) -> Array:
        return ops.tanh.apply(x)


class SiLU(Module):
    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Array) -> Array:
        return ops.silu(x)


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = float(negative_slope)

    def forward(self, x: Array) -> Array:
        return ops.leaky_relu(x, self.negative_slope)

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}"


class ELU(Module):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = float(alpha)

    def forward(self, x: Array) -> Array:
        return ops.elu(x, self.alpha)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Array) -> Array:
        return ops.gelu(x, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(Module):
    """Exact for any input, so PyTorch's `threshold` for large ones has no effect."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta = float(beta)

    def forward(self, x: Array) -> Array:
        if self.beta == 1:
            return ops.softplus(x)
        return ops.softplus(ops.multiply(x, self.beta)) / self.beta

    def extra_repr(self) -> str:
        return f"beta={self.beta}"


class Softmax(Module):
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Array) -> Array:
        return ops.softmax(x, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class LogSoftmax(Module):
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Array) -> Array:
        return ops.log_softmax(x, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"
