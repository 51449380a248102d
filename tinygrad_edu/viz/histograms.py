"""`plot_histograms`: the values in each layer of a network, and their gradients."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..checks.activations import Activation, activations_by_layer, slopes_by_unit
from ..checks.network import Network
from ..checks.probing import dead_units, saturated_share
from ..checks.reading import name_of
from ..core import Array, Node, Notes, using
from ..ops.signatures import FunctionCall
from ..tensors import Tensor
from .axes import as_typed, given_panels, new_panels
from .colors import BLUE, GRADIENT, INK, VERMILION
from .describing import number, size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _BINS, _HEIGHT = 12, 60, 0.8
_MOST_DECADES = 14  # on the gradients' axis, unless whole layers lie further apart


class _Layer(NamedTuple):
    label: str
    nodes: list[Node]  # one for each time that the layer was used
    turns: list[Activation]


class _Row(NamedTuple):
    label: str
    values: Array
    gradients: Array
    note: str
    is_alarming: bool


def plot_histograms(loss: Tensor, ax: Any = None) -> Any:
    """Plot a histogram of each layer's activations, and one of their gradients. Returns both axes.

    Beside each layer stands its share of saturated values or of dead units. The function runs a
    backward pass of its own, and leaves `.grad` alone.
    """
    with using(recording=True, observer=None), np.errstate(all="ignore"):
        network = Network(loss, "plot_histograms")
        layers = _layers(network)
        if not layers:
            raise ValueError(
                "plot_histograms found no layer and no activation behind this tensor: pass the "
                "loss of a network, or use tg.draw for a small graph"
            )
        shown = np.unique(np.linspace(0, len(layers) - 1, _MOST_ROWS).round().astype(int))
        rows = [_row(network, layers[position]) for position in shown]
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


def _layers(network: Network) -> list[_Layer]:
    """The activations, the states of fused recurrences, and failing those the layers' outputs."""
    layers = []
    for turns in activations_by_layer(network):
        label = turns[0].end.notes.name or _function_name(turns[0])
        if (before := network.layer_before.get(turns[0].source)) and before.parameter:
            label = f"{_layer_name(network, before.parameter.notes)} → {label}"
        layers.append(_Layer(label, [turn.end for turn in turns], turns))
    made = np.array([node.serial for layer in layers for node in layer.nodes])
    by_state = {uses[-1].state: notes for notes, uses in network.recurrences.items()}
    for notes in by_state.values():
        uses = network.recurrences[notes]
        if not ((uses[0].node.serial < made) & (made < uses[1].node.serial)).any():
            states = [turn.state for turn in uses if turn.state]
            layers.append(_Layer(f"{_layer_name(network, notes)} → state", states, []))
    if layers:
        return sorted(layers, key=lambda layer: layer.nodes[0].serial)
    outputs = defaultdict(list)
    for node, layer in network.layers.items():
        if layer.parameter:
            outputs[layer.parameter.notes].append(node)
    return [_Layer(_layer_name(network, notes), nodes, []) for notes, nodes in outputs.items()]


def _layer_name(network: Network, weights: Notes) -> str:
    name = network.layer_names[weights]
    return f"layer {name}" if name.isdigit() else name


def _function_name(activation: Activation) -> str:
    """As the user called it: `gelu`, and not the product that it ends with."""
    call = activation.node.scope and activation.node.scope[0]
    if isinstance(call, FunctionCall) and any(x is activation.source for x in call.arguments):
        return call.name
    return name_of(activation.node)


def _row(network: Network, layer: _Layer) -> _Row:
    values = np.concatenate([node.value.ravel() for node in layer.nodes], dtype=float)
    gradients = np.concatenate([network.gradient(x).ravel() for x in layer.nodes], dtype=float)
    finite = values[np.isfinite(values)]
    shares = {}
    if finite.size < values.size:
        shares["nan or inf"] = 1 - finite.size / values.size
    elif layer.turns and layer.turns[0].saturates:
        shares["saturated"] = saturated_share(slopes_by_unit(layer.turns))
    elif layer.turns:
        shares["dead"] = float(dead_units(slopes_by_unit(layer.turns)).mean())
    notes = [f"{share:.0%} {state}" for state, share in shares.items()]
    notes += [f"std {number(finite.std(), 2)}"] if finite.size else []
    is_alarming = finite.size < values.size or max(shares.values(), default=0) > 0.5
    return _Row(layer.label, finite, gradients, "\n".join(notes), is_alarming)


def _plot_values(ax: Axes, rows: list[_Row]) -> None:
    ends = [np.quantile(row.values, [0.001, 0.999]) for row in rows if row.values.size]
    low, high = (np.min(ends), np.max(ends)) if ends else (0, 0)
    edges = np.linspace(*((low, high) if low < high else (low - 1, high + 1)), _BINS + 1)
    _ridges(ax, [row.values for row in rows], edges, BLUE, [row.note for row in rows])
    for text, row in zip(ax.texts[-len(rows) :], rows, strict=True):
        if row.is_alarming:
            text.set(color=VERMILION, weight="bold")
    ax.set_xlabel("value")


def _plot_gradients(ax: Axes, rows: list[_Row]) -> None:
    """On a log scale, because the sizes differ by factors from layer to layer."""
    sizes = [
        np.abs(row.gradients[np.isfinite(row.gradients) & (row.gradients != 0)]) for row in rows
    ]
    marks = np.log10([np.quantile(x, [0.01, 0.75, 1]) for x in sizes if x.size] or [np.ones(3)])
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
