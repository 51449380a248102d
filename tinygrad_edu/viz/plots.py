"""Plots of activation functions and of losses. Each takes Matplotlib axes, and returns them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import ops
from ..calculus import vjp
from ..core import Array, Data, value_of
from ..tensors import Tensor
from .axes import as_typed, color, given_panels, new_axes, new_panels, whole_numbers_along_x
from .colors import BLUE, INK, ORANGE, VERMILION
from .describing import option_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL: dict[str, Callable[..., Array]] = {
    "Sigmoid": ops.sigmoid,
    "Tanh": ops.tanh,
    "ReLU": ops.relu,
    "Leaky ReLU": ops.leaky_relu,
}


def plot_activations(*functions: Any, x: Data | None = None, ax: Any = None) -> Any:
    """Plot each activation with its derivative, which autograd computes. One axes for each.

    Give functions of a Tensor, a list of them, or a dict from titles to functions. The default
    is sigmoid, tanh, ReLU and leaky ReLU, two by two.
    """
    usual = not functions and x is None
    titled = _titled(functions) if functions else list(_USUAL.items())
    xs = np.linspace(-5, 5, 401) if x is None else np.sort(value_of(x).astype(float), axis=None)
    kind = x.result_class if isinstance(x, Tensor) else Tensor
    curves = [
        (title, *_with_slope(title, function, kind.constant(xs))) for title, function in titled
    ]
    if ax is None:
        columns = math.ceil(math.sqrt(len(curves))) if len(curves) > 3 else len(curves)
        rows = math.ceil(len(curves) / columns)
        ax = new_panels(rows, columns, (4.5 * columns, 3.2 * rows))
        for spare in np.ravel(ax)[len(curves) :]:
            spare.set_visible(False)
    panels = given_panels(ax, len(curves), "plot_activations")
    for panel, (title, y, slope) in zip(panels, curves, strict=True):
        panel.plot(xs, y, color=BLUE, linewidth=2, label="function")
        panel.plot(xs, slope, "--", color=ORANGE, linewidth=2, label="derivative")
        panel.axhline(0, color=INK, linewidth=0.5, zorder=1)
        panel.axvline(0, color=INK, linewidth=0.5, zorder=1)
        panel.set(title=as_typed(title), xlabel="x", xlim=(xs[0], xs[-1]))
        if usual:
            panel.set_ylim(-2, 2)
        panel.grid(alpha=0.3)
        panel.legend()
    return ax


def _titled(functions: Iterable[Any]) -> list[tuple[str, Callable[..., Array]]]:
    titled: list[tuple[str, Callable[..., Array]]] = []
    for item in functions:
        if isinstance(item, Mapping):
            titled += item.items()
        elif isinstance(item, list | tuple):
            titled += _titled(item)
        else:
            titled.append((_title(item), item))
    if not titled or not all(callable(function) for _, function in titled):
        raise TypeError(f"plot_activations expected functions such as tg.relu, found {functions!r}")
    return titled


def _title(function: Any) -> str:
    if isinstance(function, functools.partial):
        options = ", ".join(f"{k}={option_text(v)}" for k, v in function.keywords.items())
        return f"{_title(function.func)}({options})"
    return str(getattr(function, "__name__", function)).replace("<lambda>", "f")


def _with_slope(title: str, function: Callable[..., Any], x: Any) -> tuple[Array, Array]:
    """Where each output depends on its own input alone, the sum's gradient is the derivative."""

    def on_a_copy(z: Tensor) -> Any:  # which the function may write to
        return function(z * 1)

    with np.errstate(all="ignore"):
        y, pull_back = vjp(on_a_copy, x)
        y, fewer = value_of(y), value_of(vjp(on_a_copy, x[1::2])[0])
    if y.shape != x.shape or not np.allclose(y[1::2], fewer, equal_nan=True):
        raise ValueError(
            f"plot_activations expected a function of each element on its own, but {title} "
            "mixes elements or is random, so it has no one curve"
        )
    return y, value_of(pull_back(np.ones_like(y))[0])


def plot_losses(losses: Any, ax: Axes | None = None, *, log: bool | None = None) -> Axes:
    """Plot a list of losses, or a dict of such lists by name.

    The scale is logarithmic if the losses are positive and span a factor of 100, or if `log`.
    """
    named = losses.items() if hasattr(losses, "keys") and np.ndim(losses) != 1 else [(None, losses)]
    curves = {name: _curve(curve) for name, curve in named}
    ax = new_axes() if ax is None else ax
    for name, curve in curves.items():
        label = None if name is None else as_typed(name)
        style: Any = {"color": color(len(ax.lines)), "marker": "o" if len(curve) < 20 else None}
        ax.plot(curve, label=label, **style)
    for curve in curves.values():
        for step in np.flatnonzero(~np.isfinite(curve))[:1]:
            ax.axvline(step, color=VERMILION, linestyle=":", label=f"{curve[step]} at step {step}")
    if log is None:
        finite = np.concatenate([[], *(curve[np.isfinite(curve)] for curve in curves.values())])
        log = bool(finite.size and 0 < finite.min() < finite.max() / 100)
    ax.set(xlabel="step", ylabel="loss", **({"yscale": "log"} if log else {}))
    whole_numbers_along_x(ax)
    ax.grid(alpha=0.3)
    if any(name is not None or not np.isfinite(curve).all() for name, curve in curves.items()):
        ax.legend()
    return ax


def _curve(losses: Any) -> Array:
    expected = "plot_losses expected one number for each step, or a dict of such lists"
    if not np.iterable(losses):
        raise TypeError(f"{expected}, but found {type(losses).__name__}")
    points = [value_of(loss) for loss in losses]
    if not points or any(point.size != 1 for point in points):
        raise ValueError(f"{expected}, but found {'arrays' if points else 'an empty list'}")
    return np.array([point.item() for point in points], float)
