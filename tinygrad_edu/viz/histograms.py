"""`plot_histograms`: the values in each layer of a network, and their gradients."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..checks.activations import Activation, activations_by_layer, slopes_by_unit
from ..checks.network import Network
from ..checks.probing import dead_units, saturated_share
from ..checks.reading import name_of
from ..core import Array, Node, using
from ..ops.signatures import FunctionCall
from ..tensors import Tensor
from .axes import as_typed, given_panels, new_panels
from .colors import BLUE, GRADIENT, INK, VERMILION
from .describing import number, size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _BINS, _HEIGHT = 12, 60, 0.8
_MOST_DECADES = 14  # on the gradients' axis, unless whole layers lie further apart


class _Row(NamedTuple):
    label: str
    values: Array
    gradients: Array
    note: str
    is_alarming: bool = False


def plot_histograms(loss: Tensor, ax: Any = None) -> Any:
    """Plot a histogram of each layer's activations, and one of their gradients. Returns both axes.

    Beside each layer stands its share of saturated values or of dead units. The function runs a
    backward pass of its own, and leaves `.grad` alone.
    """
    with using(recording=True, observer=None), np.errstate(all="ignore"):
        network = Network(loss, "plot_histograms")
        layers: list[Any] = activations_by_layer(network)
        describe = _activation_row if layers else _layer_row
        layers = layers or _layers(network)
        if not layers:
            raise ValueError(
                "plot_histograms found no layer and no activation behind this tensor: pass the loss "
                "of a network, or use tg.draw for a small graph"
            )
        shown = np.unique(np.linspace(0, len(layers) - 1, _MOST_ROWS).round().astype(int))
        rows = [describe(network, layers[position]) for position in shown]
    if ax is None:
        ax = new_panels(1, 2, (10, 1.7 + 0.5 * max(len(rows), 3)))
    left, right = given_panels(ax, 2, "plot_histograms")
    _plot_values(left, rows)
    _plot_gradients(right, rows)
    some = f" ({len(rows)} of {len(layers)} layers)" * (len(rows) < len(layers))
    left.set_title(f"Activations{some}")
    left.set_yticks(-np.arange(len(rows)) + _HEIGHT / 3, [as_typed(row.label) for row in rows])
    right.set_yticks([])
    return ax


def _activation_row(network: Network, turns: list[Activation]) -> _Row:
    activation, slopes = turns[0], slopes_by_unit(turns)
    before = network.layer_before.get(activation.source)
    label = activation.end.notes.name or _function_name(activation)
    if before and before.parameter:
        label = f"{_layer_name(network, before.parameter)} → {label}"
    is_squashing = activation.saturates
    share = saturated_share(slopes) if is_squashing else float(dead_units(slopes).mean())
    note = f"{share:.0%} {'saturated' if is_squashing else 'dead'}"
    return _row(network, label, [turn.end for turn in turns], note)._replace(
        is_alarming=share > 0.5
    )


def _layer_name(network: Network, weights: Node) -> str:
    name = network.layer_names[weights.notes]
    return f"layer {name}" if name.isdigit() else name


def _function_name(activation: Activation) -> str:
    """As the user called it: `gelu`, and not the product that it ends with."""
    call = activation.node.scope and activation.node.scope[0]
    if isinstance(call, FunctionCall) and any(x is activation.source for x in call.arguments):
        return call.name
    return name_of(activation.node)


def _layers(network: Network) -> list[list[Node]]:
    layers = defaultdict(list)
    for node, layer in network.layers.items():
        if layer.parameter:
            layers[layer.parameter.notes].append(node)
    return list(layers.values())


def _layer_row(network: Network, uses: list[Node]) -> _Row:
    weights = network.layers[uses[0]].parameter
    return _row(network, _layer_name(network, weights) if weights else "", uses, "")


def _row(network: Network, label: str, nodes: list[Node], note: str) -> _Row:
    values = np.concatenate([node.value.ravel() for node in nodes], dtype=float)
    gradients = np.concatenate([network.gradient(node).ravel() for node in nodes], dtype=float)
    if not np.isfinite(values).all():
        note = f"{np.mean(~np.isfinite(values)):.0%} nan or inf"
    return _Row(label, values[np.isfinite(values)], gradients, note)


def _plot_values(ax: Axes, rows: list[_Row]) -> None:
    ends = [np.quantile(row.values, [0.001, 0.999]) for row in rows if row.values.size]
    low, high = (np.min(ends), np.max(ends)) if ends else (0, 0)
    edges = np.linspace(*((low, high) if low < high else (low - 1, high + 1)), _BINS + 1)
    notes = [
        "\n".join(
            filter(None, [row.note, row.values.size and f"std {number(row.values.std(), 2)}"])
        )
        for row in rows
    ]
    _ridges(ax, [row.values for row in rows], edges, BLUE, notes)
    for text, row in zip(ax.texts[-len(rows) :], rows, strict=True):
        if row.is_alarming:
            text.set(color=VERMILION, weight="bold")
    ax.set_xlabel("value")


def _plot_gradients(ax: Axes, rows: list[_Row]) -> None:
    """On a log scale, because the sizes differ by factors from layer to layer."""
    sizes = [
        np.abs(row.gradients[np.isfinite(row.gradients) & (row.gradients != 0)]) for row in rows
    ]
    marks = np.log10([np.quantile(x, [0.01, 0.75, 1]) for x in sizes if x.size] or [[0.1, 1, 1]])
    high = marks[:, 2].max() + 0.1
    low = max(marks[:, 0].min(), min(marks[:, 1].min() - 2, high - _MOST_DECADES)) - 0.1
    notes = [f"mean {number(size_of(row.gradients), 2)}" for row in rows]
    ax.set_xscale("log")
    _ridges(ax, sizes, np.logspace(low, high, _BINS + 1), GRADIENT, notes)
    ax.set(title="Their gradients", xlabel="size of the gradient")


def _ridges(ax: Axes, samples: list[Array], edges: Array, color: str, notes: list[str]) -> None:
    """One histogram under another, each with a note on its right."""
    for row, (sample, note) in enumerate(zip(samples, notes, strict=True)):
        counts = np.histogram(sample, edges)[0]
        # A ReLU's zeros would flatten all the rest, so such a bar is cut off.
        second, tallest = np.sort(counts)[-2:]
        top = min(tallest, 2 * second) or tallest or 1
        heights = _HEIGHT * np.minimum(counts / top, 1) - row
        ax.stairs(heights, edges, baseline=-row, fill=True, color=color, alpha=0.8)
        ax.axhline(-row, color=INK, linewidth=0.5)
        ax.text(1.02, _HEIGHT / 2.5 - row, note, transform=ax.get_yaxis_transform(), va="center")
    ax.set(xlim=(edges[0], edges[-1]), ylim=(1 - len(samples), 1))
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", alpha=0.3)
