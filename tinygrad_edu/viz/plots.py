"""Plots. Each takes Matplotlib axes, or makes its own, and returns them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import ops
from ..arrays import Array
from ..calculus import vjp
from ..extras import import_extra
from ..graph import value_of
from .colors import BLUE, GREY, ORANGE


def plot_activations(
    *functions: Callable[..., Array] | Mapping[str, Callable[..., Array]],
    x: Array = None,
    axes: Any = None,
) -> Any:
    """Plot each activation beside its derivative, which autograd computes."""
    named = {"Sigmoid": ops.sigmoid, "Tanh": ops.tanh, "ReLU": ops.relu}
    named["Leaky ReLU"] = ops.leaky_relu
    x = np.linspace(-5, 5, 401)
    axes = import_extra("matplotlib.pyplot", "plot").subplots(2, 2, layout="constrained")[1]
    for ax, (name, function) in zip(axes.flat, named.items(), strict=True):
        y, pull_back = vjp(function, x)
        ax.plot(x, value_of(y), color=BLUE, label="f(x)")
        ax.plot(x, value_of(pull_back(np.ones_like(x))[0]), "--", color=ORANGE, label="f′(x)")
        ax.set_title(name)
        ax.grid(color=GREY, alpha=0.2)
        ax.legend()
    return axes
