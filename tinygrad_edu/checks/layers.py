"""Gradients that vanish or explode on their way from the last layer to the first."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core import Array, Node
from .findings import Finding, Kind
from .reading import located, name_of, norm, sources_of

# The first layer's gradient over the last one's. Ten ReLU layers, freshly initialised, give 3e-4.
_VANISHING, _EXPLODING = 3e-5, 1e3
_FEWEST_LAYERS, _FEWEST_PRODUCTS = 4, 16
_STEEP_FALL = 0.2  # the factor a layer that sigmoids give, which is too small from five layers on
_FIXES = {
    "vanishing": "use ReLU with He initialisation, residual connections or normalisation",
    "exploding": "start with smaller weights (He or Xavier), normalise, or clip the gradients",
}


def underlying(node: Node) -> Node:
    while name_of(node) in ("reshape", "transpose", "astype"):
        node = node.inputs[0]
    return node


def is_weight(node: Node) -> bool:
    return underlying(node).op is None


def is_layer(node: Node) -> bool:
    """Whether the op multiplies by weights, trainable or frozen."""
    if name_of(node) in ("matmul", "linear", "conv2d", "einsum"):
        return True
    joins = name_of(node) in ("add", "subtract", "concatenate", "stack", "where")
    inputs = set(sources_of(node))
    return not joins and len(inputs) > 1 and any(map(is_weight, inputs))


def uneven_gradients(
    nodes: list[Node], gradients: dict[Any, Array], activations: set[Node]
) -> Iterator[Finding]:
    chain = _deepest_chain(nodes, gradients, is_layer)
    if len(chain) < _FEWEST_LAYERS:  # activations alone can make a deep chain
        chain = _deepest_chain(nodes, gradients, activations.__contains__)
    if len(chain) < _FEWEST_LAYERS:  # and so can one product after another, as in h = 3 * h
        products = _deepest_chain(nodes, gradients, lambda node: name_of(node) == "multiply")
        chain = products if len(products) >= _FEWEST_PRODUCTS else []
    # An exact zero comes from dead units, or from weights that start at zero on purpose.
    sizes = {node: size for node in chain if 0 < (size := norm(gradients[node])) < np.inf}
    if len(sizes) < _FEWEST_LAYERS:
        return
    first, *_, last = sizes
    ratio = sizes[first] / sizes[last]
    each = np.exp((np.log(sizes[first]) - np.log(sizes[last])) / (len(sizes) - 1))
    falls_steeply = len(sizes) > _FEWEST_LAYERS and each < _STEEP_FALL
    if _VANISHING <= ratio <= _EXPLODING and not falls_steeply:
        return
    kind: Kind = "vanishing" if ratio < 1 else "exploding"
    message = (
        f"over {len(sizes)} layers the gradient's norm goes from {sizes[last]:.2g} at the last "
        f"to {sizes[first]:.2g} at the first, {located(first)}: a factor of {each:.3g} a layer"
    )
    yield Finding(kind, first, ratio, message, _FIXES[kind])


def _deepest_chain(
    nodes: list[Node], gradients: dict[Any, Array], counts: Callable[[Node], bool]
) -> list[Node]:
    """The longest path of layers. Among equals it takes the one with the largest gradients."""
    best: dict[Node, tuple[int, float, Any]] = {}  # layers, the last one's gradient, linked list
    for node in nodes:
        behind = (best[source] for source in sources_of(node) if source.op)
        depth, size, path = max(behind, key=lambda entry: entry[:2], default=(0, 0.0, None))
        if counts(node):
            depth, size, path = depth + 1, norm(gradients[node]), (node, path)
        best[node] = depth, size, path
    chain, path = [], best[nodes[-1]][2]
    while path:
        layer, path = path
        chain.append(layer)
    return chain[::-1]
