"""`plot_gradients`: how large the gradient is in each layer, or in each step of a recurrence."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..checks.network import Network
from ..checks.reading import parameters_by_layer
from ..core import Array, Node
from ..tensors import Tensor
from ..writes.updates import gradients_of
from .axes import as_typed, color, marker, new_axes, spaced, whole_numbers_along_x
from .colors import INK
from .describing import size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS, _MOST_MARKERS, _FEWEST_IN_BLOCKS = 40, 100, 8


def plot_gradients(
    model: Any, ax: Axes | None = None, *, by: Literal["layer", "time"] | None = None
) -> Axes:
    """Plot the mean size of the gradient in each layer, on a log scale.

    `model` is a loss, or a Module or a list of parameters after `backward`. A dict of those by
    name compares them. The loss of a recurrence is plotted against the time step, unless
    `by="layer"`.
    """
    if by not in (None, "layer", "time"):
        raise ValueError(f"plot_gradients expected by='layer' or 'time', but found {by!r}")
    named = model if isinstance(model, Mapping) and not _are_parameters(model) else {None: model}
    if not named:
        raise ValueError("plot_gradients expected a model or a loss, but found an empty dict")
    sources = {
        name: Network(source, "plot_gradients") if _is_loss(source) else source
        for name, source in named.items()
    }
    all_recur = all(isinstance(x, Network) and x.recurrences for x in sources.values())
    if by == "time" and not all_recur:
        raise ValueError(
            "plot_gradients found no recurrence to follow: pass the loss of a model that feeds its "
            "state through the same weights for three steps or more"
        )
    if all_recur and by != "layer":
        ax = _against_time(sources, ax)
    else:
        ax = _against_layers({name: _sizes_by_layer(x) for name, x in sources.items()}, ax)
    ax.set_ylabel("mean size of the gradient")
    ax.grid(alpha=0.3)
    if ax.get_legend_handles_labels()[1]:
        ax.legend()
    return ax


def _is_loss(source: Any) -> bool:
    return isinstance(source, Tensor) and source.op is not None


def _are_parameters(named: Mapping[Any, Any]) -> bool:
    return bool(named) and all(isinstance(x, Tensor) and not _is_loss(x) for x in named.values())


def _pooled_size(gradients: Iterable[Array]) -> float:
    return size_of(np.concatenate([np.ravel(gradient) for gradient in gradients]))


def _line(ax: Axes, steps: Array, sizes: Array, name: object) -> None:
    count, drawable = len(ax.lines), (sizes > 0) & np.isfinite(sizes)
    ax.set_yscale("log")
    ax.plot(
        steps,
        np.where(drawable, sizes, np.nan),
        label=None if name is None else as_typed(name),
        color=color(count),
        marker=marker(count) if len(sizes) <= _MOST_MARKERS else None,
        markersize=6 if len(sizes) <= _MOST_TICKS else 3,
    )
    others = np.flatnonzero(~drawable)  # a log scale has no place for these
    place: Any = {"transform": ax.get_xaxis_transform(), "ha": "center", "color": color(count)}
    for position in others[:: 1 + len(sizes) // _MOST_TICKS * 2]:
        ax.text(
            steps[position], 0.02 + 0.06 * count, f"{sizes[position]:g}", weight="bold", **place
        )


# Against the time step


def _against_time(networks: dict[Any, Network], ax: Axes | None) -> Axes:
    ax = ax or new_axes()
    for name, network in networks.items():
        loops = _loops(network)
        for weights, uses in loops:
            turns = zip(*uses, strict=True)
            sizes = np.array([_pooled_size(map(network.gradient, turn)) for turn in turns])
            label = name if len(loops) == 1 else weights if name is None else f"{name}: {weights}"
            _line(ax, np.arange(1, len(sizes) + 1), sizes, label)
    ax.set_xlabel("time step")
    whole_numbers_along_x(ax)
    return ax


def _loops(network: Network) -> list[tuple[str, list[list[Node]]]]:
    """Each loop's name, and every use of each of its recurrent matrices. An LSTM may have four."""
    loops: list[tuple[str, list[list[Node]]]] = []
    names = network.layer_names
    for notes, turns in network.recurrences.items():
        uses = [turn.node for turn in turns]
        leader = loops[-1][1][0] if loops else []
        if len(leader) == len(uses) and uses[0].serial < leader[1].serial:
            loops[-1][1].append(uses)
        else:
            loops.append((str(notes.name or names[notes]), [uses]))
    return loops


# Against the layer


def _sizes_by_layer(source: Any) -> dict[str, float]:
    layers: dict[str, list[Array]] = defaultdict(list)
    if isinstance(source, Network):
        for leaf in source.leaves:
            layers[source.layer_names[leaf.notes]].append(source.gradient(leaf))
    else:
        for name, parameters in parameters_by_layer(source, "plot_gradients").items():
            if gradients := [x for x in gradients_of(parameters) if x is not None]:
                layers[name] = gradients
    if not layers:
        raise ValueError(
            "plot_gradients found no parameter with a gradient: call loss.backward() first, "
            "and plot before zero_grad()"
        )
    return {name: _pooled_size(gradients) for name, gradients in layers.items()}


def _against_layers(series: dict[Any, dict[str, float]], ax: Axes | None) -> Axes:
    layers = [*max(series.values(), key=len)]
    if any([*sizes] != layers[: len(sizes)] for sizes in series.values()):
        layers = [str(number + 1) for number in range(len(layers))]
    ax = ax or new_axes((float(np.clip(0.35 * len(layers) + 2, 6, 12)), 4 + (len(layers) > 12)))
    for name, sizes in series.items():
        _line(ax, np.arange(len(sizes)), np.array([*sizes.values()]), name)
    ax.set(xlabel="layer, from input to output", xlim=(-0.5, len(layers) - 0.5))
    ticks = dict(enumerate(layers))
    if len(layers) >= _FEWEST_IN_BLOCKS:
        ticks = _mark_blocks(ax, layers)
    ticks = dict([*ticks.items()][position] for position in spaced(len(ticks), _MOST_TICKS))
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = len(ticks) * max(map(len, ticks.values())) > 50
    ax.set_xticks([*ticks], [*map(as_typed, ticks.values())], **(slant if is_crowded else {}))
    return ax


def _mark_blocks(ax: Axes, layers: list[str]) -> dict[int, str]:
    """Shade each numbered block, such as `blocks.3`. Returns the labels that are left to write."""

    def block_of(position: int) -> str:
        found = re.match(r"(.*?\b\d+)\.", layers[position])
        return found[1] if found else ""

    runs = [(block, [*run]) for block, run in itertools.groupby(range(len(layers)), block_of)]
    blocks = [(block, run) for block, run in runs if block and len(run) > 1]
    ticks, is_roomy = dict(enumerate(layers)), len(layers) <= _MOST_TICKS
    for count, (block, run) in enumerate(blocks):
        ax.axvspan(
            run[0] - 0.5, run[-1] + 0.5, color=INK, alpha=(0.1, 0.04)[count % 2], linewidth=0
        )
        inner = {position: ticks.pop(position).removeprefix(f"{block}.") for position in run}
        ticks |= inner if is_roomy else {run[len(run) // 2]: block}
    for block, run in runs if blocks and not is_roomy else ():
        if not block and len(run) <= 3:  # such as two embeddings, whose labels would collide
            names = [ticks.pop(position) for position in run]
            ticks[run[len(run) // 2]] = ", ".join(names)
    if blocks and is_roomy:
        top = ax.secondary_xaxis("top")
        named = [blocks[position] for position in spaced(len(blocks), 10)]
        top.set_xticks([np.mean(run) for _, run in named], [as_typed(block) for block, _ in named])
        top.tick_params(length=0)
    return dict(sorted(ticks.items()))
