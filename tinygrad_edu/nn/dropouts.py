"""Dropout: in training, zero a random share of the values, and scale up the rest to match."""

import numpy as np

from .. import randomness
from ..core import Array, Shape, arraylike, value_of
from ..ops.signatures import composite, unary
from ..tensors import Tensor
from .checking import applied, probability, shape_error
from .module import Module


@unary
@composite
def dropout(input: Array, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """Zero each element with probability `p`."""
    if probability("dropout", "p", p) == 0 or not training:
        return arraylike(input)
    return applied(lambda x: _masked(x, value_of(x).shape, p), input, inplace)


@unary
@composite
def dropout2d(input: Array, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """Zero each channel of each image with probability `p`. The channels lie along axis 1."""
    x = arraylike(input)
    if x.ndim not in (3, 4):
        fix = "to drop single elements, use Dropout"
        raise shape_error("dropout2d", "(batch, channels, height, width)", x, fix)
    if probability("dropout2d", "p", p) == 0 or not training:
        return x
    return applied(lambda x: _masked(x, x.shape[:2] + (1,) * (x.ndim - 2), p), x, inplace)


def _masked(x: Array, shape: Shape, p: float) -> Array:
    # Drawn in float32 whatever the input is, so that one seed gives one mask.
    kept = randomness.uniform(shape, np.float32) >= float(p)
    dtype, scale = value_of(x).dtype, 1 / (1 - float(p)) if p < 1 else 0.0
    mask: Array = kept.astype(dtype if dtype.kind == "f" else float) * scale
    return arraylike(x) * mask


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = probability(self, "p", p), bool(inplace)

    def extra_repr(self) -> str:
        return f"p={self.p}{', inplace=True' * self.inplace}"


class Dropout(_Dropout):
    """In training, zero each element with probability `p`, and scale up the rest to match."""

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`Dropout` of whole channels, since neighbouring pixels could stand in for a single one."""

    def forward(self, x: Tensor) -> Tensor:
        return dropout2d(x, self.p, self.training, self.inplace)
