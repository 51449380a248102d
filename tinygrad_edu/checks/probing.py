"""What shape an activation has, and which of its units sit where it is flat."""

from collections.abc import Callable

import numpy as np

from ..calculus import grad
from ..core import Array, using
from ..tensors import Tensor

DEAD_SLOPE, SATURATED_SLOPE = 1e-4, 0.01  # as shares of the steepest slope
_PROBES = np.array([-20, -10, -0.1, 0.1, 10, 20])


class Curve:
    """An activation's `values` at rising `points`, which reach far to both sides of 0."""

    def __init__(self, points: Array, values: Array) -> None:
        self.points, self.values = points, values
        self.slopes = np.abs(np.diff(values) / np.diff(points))
        self.steepest = float(self.slopes.max())

    def slope_at(self, x: float) -> float:
        return float(self.slopes[np.searchsorted(self.points, x) - 1])

    def flat_sides(self, slope: float) -> tuple[bool, bool]:
        """Whether it is flatter than `slope` far below 0, and far above."""
        return bool(self.slopes[0] < slope), bool(self.slopes[-1] < slope)


def probe(name: str, activation: Callable[[Tensor], Tensor], units: int) -> Curve:
    """The curve of a layer of `units`, or an error if `activation` could not be trained through."""
    if not callable(activation) or isinstance(activation, type):
        raise TypeError(
            f"{name} must be a function of a Tensor, such as tg.sigmoid or nn.ReLU(), "
            f"but is {activation!r}"
        )
    x = Tensor(np.repeat(_PROBES[:, None], units, axis=1), requires_grad=True)
    with using(recording=True), np.errstate(all="ignore"):
        y = activation(x * 1)  # a computed tensor, which the activation may write to
        if not isinstance(y, Tensor) or not y.requires_grad:
            raise TypeError(
                f"{name} returned a result without a gradient, so the network could not learn: "
                "build it from operators and tg or NumPy functions, without leaving the Tensor"
            )
        if y.shape != x.shape:
            raise ValueError(f"{name} must keep its input's shape {x.shape}, but gave {y.shape}")
        return Curve(_PROBES, y.numpy().mean(1))


def slopes_at(function: Callable[[Tensor], Tensor], x: Array) -> Array:
    """How steep an elementwise function is at each element of `x`."""
    return abs(np.asarray(grad(lambda z: function(z * 1).sum())(x)))


def dead_units(shares: Array) -> Array:
    """Which columns have no slope in any row. The slopes are shares of the steepest one."""
    return np.asarray((shares < DEAD_SLOPE).all(axis=0))


def saturated_share(shares: Array) -> float:
    """How many of the slopes are nearly 0, from 0 to 1."""
    return float(np.mean(shares < SATURATED_SLOPE))
