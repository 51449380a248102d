"""Gradients that vanish or explode on their way from the last layer to the first."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from ..core import Node
from .findings import Finding, Kind
from .network import Network
from .reading import norm, sent_back, sources_of

# The first layer's gradient over the last one's. Ten ReLU layers, freshly initialised, give 3e-4.
_VANISHING, _EXPLODING = 3e-5, 1e3
_FEWEST_LAYERS, _FEWEST_PRODUCTS = 4, 16
_STEEP_FALL = 0.2  # the factor a layer that sigmoids give, which is too small from five layers on
_FIXES = {
    "vanishing": "use ReLU with He initialisation, residual connections or normalisation",
    "exploding": "start with smaller weights (He or Xavier), normalise, or clip the gradients",
}
_FIXES_IN_A_LOOP = {
    "vanishing": "use a recurrence with gates (nn.LSTM or nn.GRU), or shorter sequences",
    "exploding": "clip the gradients (optim.clip_grad_norm_), start the recurrent weights smaller "
    "or orthogonal, or use gates (nn.LSTM or nn.GRU)",
}


def uneven_gradients(network: Network, activations: set[Node]) -> Iterator[Finding]:
    # Without layers, activations can make a deep chain, and so can products, as in h = 3 * h.
    for counts, fewest in (
        (lambda node: node in network.layers or node in network.recurrent, _FEWEST_LAYERS),
        (network.has_weights, _FEWEST_LAYERS),
        (activations.__contains__, _FEWEST_LAYERS),
        (network.is_product, _FEWEST_PRODUCTS),
    ):
        longest = _sizes_by_depth(network, counts, max)
        if len(longest) >= fewest:
            # Growth along any one route is enough, but one short route keeps a gradient alive.
            shortest = _sizes_by_depth(network, counts, min)
            grows = _judged(network, "exploding", longest)
            if finding := grows or _judged(network, "vanishing", shortest):
                yield finding
            return


def _sizes_by_depth(
    network: Network, counts: Callable[[Node], bool], route: Callable[[int, int], int]
) -> list[tuple[Node, float]]:
    """From the last layer to the first: at each depth a recurrent one, or the largest gradient."""
    depths = {network.output: 0}
    found = defaultdict(list)
    for node in reversed(network.nodes):
        if (depth := depths.get(node)) is None:
            continue
        if counts(node):
            depth += 1
            found[depth].append((node, norm(network.gradient(node))))
        for source in _reached(network, node):
            depths[source] = route(depths.get(source, depth), depth)
    looped = network.recurrent
    return [max(found[d], key=lambda pair: (pair[0] in looped, pair[1])) for d in sorted(found)]


def _reached(network: Network, node: Node) -> list[Node]:
    """A stack of all time steps is no route to those that the loss then leaves out."""
    if not (node.op and node.op.traits.variadic):
        return sources_of(node)
    return [node.inputs[p] for p, x in sent_back(node, network.gradient(node)).items() if x.any()]


def _judged(network: Network, kind: Kind, layers: list[tuple[Node, float]]) -> Finding | None:
    # An exact zero comes from dead units, or from weights that start at zero on purpose.
    sizes = {node: size for node, size in layers if 0 < size < math.inf}
    if len(sizes) < _FEWEST_LAYERS:
        return None
    # These faults build up layer by layer. One jump is a scale that was chosen, as in LayerScale.
    steps = np.sort(np.diff(np.log(list(sizes.values()))))
    typical = steps[:-1].mean() if kind == "exploding" else steps[1:].mean()
    overall = np.exp(typical * len(steps))
    if kind == "exploding":
        is_sick = overall > _EXPLODING
    else:
        is_sick = overall < _VANISHING or (
            len(sizes) > _FEWEST_LAYERS and typical < np.log(_STEEP_FALL)
        )
    if not is_sick:
        return None
    looped = network.recurrent
    is_loop = 2 * len(looped.intersection(sizes)) >= len(sizes)
    sizes = {node: size for node, size in sizes.items() if node in looped or not is_loop}
    last, *_, first = sizes
    unit = "step" if is_loop else "layer"
    ratio = sizes[first] / sizes[last]
    message = (
        f"over {len(sizes)} {unit}s the gradient's norm goes from {sizes[last]:.2g} at the last "
        f"to {sizes[first]:.2g} at the first, which is a factor of "
        f"{ratio ** (1 / (len(sizes) - 1)):.3g} in each. It ends at {network.describe(first)}"
    )
    fix = (_FIXES_IN_A_LOOP if is_loop else _FIXES)[kind]
    return Finding(kind, first, ratio, message, fix)
