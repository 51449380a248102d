"""`Monitor`: follows the loss, the gradients and the updates through a training run."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..checks.reading import parameters_by_layer
from ..core import Array, value_of
from ..writes.updates import gradients_of, values_of
from .axes import as_typed, depth_colors, given_panels, new_panels, spaced, whole_numbers_along_x
from .colors import INK
from .plots import plot_losses

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Loss = TypeVar("Loss")

_MOST_MEASUREMENTS, _MOST_NAMES = 128, 11
_USUAL_RATIO = 1e-3


class Monitor:
    """Call `record(loss)` after each step of training, and `plot()` whenever you like.

    `model` is a Module, an optimizer, or a list or dict of parameters. Every loss is kept. The
    layers are measured every `every` steps, by default more and more rarely as the run grows.

    >>> from tinygrad_edu import nn, optim
    >>> model = nn.Linear(2, 1)
    >>> optimizer, monitor = optim.SGD(model.parameters(), lr=0.1), Monitor(model)
    >>> for _ in range(3):
    ...     optimizer.zero_grad()
    ...     loss = nn.mse_loss(model([[1.0, 2.0]]), [[3.0]])
    ...     loss.backward()
    ...     optimizer.step()
    ...     _ = monitor.record(loss)
    >>> monitor
    <Monitor of 2 layers: 3 steps>
    """

    def __init__(self, model: Any, every: int | None = None) -> None:
        if every is not None and (not isinstance(every, int | np.integer) or every < 1):
            raise ValueError(f"Monitor expected every= to be 1 or more steps, but found {every!r}")
        self._layers = parameters_by_layer(model, "Monitor")
        if not self._layers:
            raise ValueError("Monitor found no parameters to follow: pass the model that you train")
        self._every, self._thins = every or 1, every is None
        self._due = 0  # the next step to measure
        self._before = self._values()
        self.losses: list[float] = []
        self.steps: list[int] = []  # those that were measured, counted from 0
        self.gradients: dict[str, list[float]] = {name: [] for name in self._layers}
        self.ratios: dict[str, list[float]] = {name: [] for name in self._layers}

    def record(self, loss: Loss) -> Loss:
        """Note one step, or as many as `step.repeat` or `step.scan` gave losses. Returns `loss`."""
        losses = value_of(loss)
        if losses.size == 1:
            self.losses.append(float(losses.item()))
        elif losses.ndim == 1 and losses.size:
            self.losses += losses.astype(float).tolist()
        else:
            raise ValueError(f"record expected a step's loss, but found shape {losses.shape}")
        if len(self.losses) > self._due:
            self._measure(losses.size)
        # Runs of steps can pass the next one that is due, so their weights are always kept.
        if len(self.losses) == self._due or losses.size > 1:
            self._before = self._values()
        elif self._before:
            self._before = {}
        return loss

    def _values(self) -> dict[str, list[Array]]:
        # Copies, so that a compiled step can go on updating the weights where they are.
        return {name: [*map(np.array, values_of(layer))] for name, layer in self._layers.items()}

    @np.errstate(all="ignore")
    def _measure(self, steps: int) -> None:
        for name, layer in self._layers.items():
            gradients = [x for x in gradients_of(layer) if x is not None]
            total, count = sum(np.abs(x).sum() for x in gradients), sum(x.size for x in gradients)
            self.gradients[name].append(float(total / count) if count else math.nan)
            pairs = list(zip(values_of(layer), self._before.get(name, ()), strict=False))
            size = _norm([old for _, old in pairs])
            change = _norm([new - old for new, old in pairs]) / steps
            self.ratios[name].append(change / size if size else math.nan)
        self.steps.append(len(self.losses) - 1)
        if self._thins and len(self.steps) > _MOST_MEASUREMENTS:
            self._every = 2 * max(self._every, steps)
            del self.steps[1::2]
            for series in (*self.gradients.values(), *self.ratios.values()):
                del series[1::2]
        self._due = self.steps[-1] + self._every

    def plot(self, ax: Any = None) -> Any:
        """Plot the loss, the gradients and the updates over time. Returns the three axes."""
        if not self.losses:
            raise ValueError("the Monitor is empty: call monitor.record(loss) after each step")
        ax = new_panels(1, 3, (11.5, 3.8)) if ax is None else ax
        loss, gradients, ratios = given_panels(ax, 3, "Monitor.plot")
        plot_losses(self.losses, loss).set_title("Loss")
        self._plot_layers(gradients, self.gradients, "No gradients: record before zero_grad()")
        gradients.set(title="Gradients", ylabel="mean size of the gradient")
        self._plot_layers(ratios, self.ratios, "No weight has changed")
        ratios.set(title="Updates", ylabel="size of the update / size of the weights")
        ratios.axhline(_USUAL_RATIO, color=INK, linestyle="--", linewidth=1)
        beside_line = ratios.get_yaxis_transform()
        ratios.text(0.02, _USUAL_RATIO, "rule of thumb", transform=beside_line, va="bottom")
        lines = ratios.lines[-1 - len(self._layers) : -1]
        named = [lines[position] for position in spaced(len(lines) - 1, _MOST_NAMES)] + lines[-1:]
        title = "layer" if len(named) == len(lines) else f"{len(named)} of {len(lines)} layers"
        ratios.legend(
            handles=named, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        return ax

    def _plot_layers(self, ax: Axes, series: dict[str, list[float]], if_empty: str) -> None:
        sizes = np.array([*series.values()])
        drawable = (sizes > 0) & np.isfinite(sizes)
        ax.set(xlabel="step", yscale="log")
        style: Any = {"marker": "o" if len(self.steps) < 20 else None, "linewidth": 1.5}
        for name, line, color in zip(
            series, np.where(drawable, sizes, np.nan), depth_colors(len(series)), strict=True
        ):
            ax.plot(self.steps, line, color=color, label=as_typed(name), **style)
        if not drawable.any():
            ax.text(0.5, 0.7, if_empty, transform=ax.transAxes, ha="center")
        whole_numbers_along_x(ax)
        ax.grid(alpha=0.3)

    def __repr__(self) -> str:
        return f"<Monitor of {len(self._layers)} layers: {len(self.losses):,} steps>"


def _norm(arrays: list[Array]) -> float:
    return math.sqrt(sum(float(np.vdot(array, array)) for array in arrays))
