"""Layers with no activation between them, which can do no more than one layer."""

from collections.abc import Iterator

import numpy as np

from ..core import Node
from .activations import Activation
from .findings import Finding
from .network import Layer, Network, rearranges


def linear_layers(network: Network, activations: list[Activation]) -> Iterator[Finding]:
    bends = {step for activation in activations for step in activation.steps}
    pairs: dict[object, tuple[Layer, Layer]] = {}
    for second in network.layers.values():
        first = _layer_straight_before(network, second, bends)
        if not (first and first.parameter and second.parameter) or _is_factorised(first, second):
            continue
        if first.node not in network.recurrent and not _is_inner(network, second):
            pairs.setdefault((first.parameter.notes, second.parameter.notes), (first, second))
    if pairs:
        first, second = next(iter(pairs.values()))
        names = [network.describe(layer.node) for layer in (first, second)]
        message = (
            f"there is no activation between {names[0]} and {names[1]}, so together they can do "
            "no more than one linear layer"
        )
        message += f". The same holds for {len(pairs) - 1} more pair(s)" * (len(pairs) > 1)
        fix = "put an activation such as ReLU between them, and pass its result on"
        yield Finding("linear", second.node, len(pairs), message, fix)


def _layer_straight_before(network: Network, layer: Layer, bends: set[Node]) -> Layer | None:
    """The layer whose output goes nowhere else, and is only moved, scaled or shifted on the way."""
    user, node = layer.node, layer.source
    while node is not None and node.op:
        # Smaller tensors beside the way are statistics, as in batch normalisation.
        others = [other for other in network.users[node] if other is not user]
        if any(other in network.layers or other.value.size >= node.value.size for other in others):
            return None
        if node in network.layers:
            return network.layers[node]
        user, node = node, None if node in bends else _main_source(network, node)
    return None


def _main_source(network: Network, node: Node) -> Node | None:
    """The input that the op passes on whole and unbent, if any others are only its statistics."""
    sources = sorted(network.computed_sources(node), key=lambda source: -source.value.size)
    if not sources:
        return None
    main, *others = sources
    before = network.layer_before.get(main)
    if any(
        x.value.size == main.value.size or network.layer_before.get(x) is not before for x in others
    ):
        return None
    picks = rearranges(node) and node.value.size < main.value.size
    position = next(p for p in node.tracked if node.inputs[p] is main)
    return main if not picks and network.is_affine(node, position) else None


def _is_factorised(first: Layer, second: Layer) -> bool:
    """Whether the two are one large layer in small pieces, on purpose."""
    inputs = first.inputs
    width = inputs.shape[first.unit_axis if inputs.ndim == first.node.value.ndim else -1]
    if first.units < min(width, second.units):
        return True  # a bottleneck, or a layer of low rank
    kernels = first.weights.shape[2:], second.weights.shape[2:]
    if all(kernels) and kernels[0] != kernels[1] and 1 in kernels[0] + kernels[1]:
        return True  # a separable convolution
    is_one_hot = np.count_nonzero(inputs) == np.count_nonzero(inputs == 1) == inputs.size / width
    return bool(width > 1 and is_one_hot)  # an embedding


def _is_inner(network: Network, layer: Layer) -> bool:
    """Whether it is the way into attention or a recurrence, which bring their own first layers."""

    def is_straight(node: Node) -> bool:
        return node not in network.layers and network.is_affine(node)

    for node in (layer.node, *network.after(layer.node, is_straight)):
        sources = network.computed_sources(node)
        before = [network.layer_before[x].node for x in sources if x in network.layer_before]
        if node in network.recurrent:
            return True
        if len(sources) > 1 and node not in network.layers:
            attends = network.is_product(node) and not network.is_elementwise(node)
            if attends or not network.recurrent.isdisjoint(before):
                return True
    return False
