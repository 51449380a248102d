"""Initial weights. Each function fills a tensor, records nothing, and returns the tensor.

>>> from tinygrad_edu import nn
>>> layer = nn.Linear(100, 50)
>>> weight = nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
>>> round(float(weight.var()), 2)  # 2 / 100
0.02
"""

import math

import numpy as np

from .. import ops
from ..core import Array
from ..randomness import generator
from ..tensors import Tensor
from ..writes.views import base_of


def constant_(tensor: Tensor, val: float) -> Tensor:
    return _filled(tensor, np.full(tensor.shape, val))


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return _filled(tensor, generator().uniform(a, b, tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return _filled(tensor, generator().normal(mean, std, tensor.shape))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """A normal distribution, of which only the part from `a` to `b` is used."""
    low, high = ops.ndtr((np.array([a, b]) - mean) / std)
    drawn = mean + std * ops.ndtri(generator().uniform(low, high, tensor.shape))
    return _filled(tensor, np.clip(drawn, a, b))


def eye_(tensor: Tensor) -> Tensor:
    rows, columns = tensor.shape
    return _filled(tensor, np.eye(rows, columns))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Orthogonal rows of length `gain`, or columns if there are fewer of those."""
    rows, columns = len(tensor), _fans(tensor)["fan_in"]
    q, r = np.linalg.qr(generator().normal(size=(max(rows, columns), min(rows, columns))))
    q *= gain * np.sign(r.diagonal())  # or QR's own choice of signs would favour some directions
    return _filled(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Variance `gain**2 * 2 / (fan_in + fan_out)`, which suits tanh and sigmoid."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """As `xavier_uniform_`, from a normal distribution."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Variance `2 / fan_in` by default, which suits ReLU. `a` is a leaky ReLU's slope."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """As `kaiming_uniform_`, from a normal distribution."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """How much larger the weights must be, to make up for what the activation takes away."""
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(("linear", "conv1d", "conv2d", "conv_transpose2d", "sigmoid"), 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}
    if nonlinearity not in gains:
        raise ValueError(f"expected a nonlinearity among {list(gains)}, but found {nonlinearity!r}")
    return gains[nonlinearity]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    if mode not in fans:
        raise ValueError(f"expected mode 'fan_in' or 'fan_out', but found {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _fans(weight: Tensor) -> dict[str, int]:
    """How many inputs feed one output, and how many outputs one input feeds."""
    if weight.ndim < 2 or 0 in weight.shape:
        raise ValueError(
            f"expected a weight of shape (outputs, inputs, ...), but found shape {weight.shape}: "
            "for a bias use zeros_ or uniform_"
        )
    outputs, inputs, *kernel = weight.shape
    return {"fan_in": inputs * math.prod(kernel), "fan_out": outputs * math.prod(kernel)}


def _filled(tensor: Tensor, values: Array) -> Tensor:
    op = base_of(tensor).node.op if isinstance(tensor, Tensor) else None
    if op or not isinstance(tensor, Tensor):
        found = f"the result of {op}" if op else type(tensor)
        raise TypeError(f"an initialiser fills a parameter such as layer.weight, but found {found}")
    return tensor.assign(values)
