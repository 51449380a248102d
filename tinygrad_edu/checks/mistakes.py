"""Mistakes in how a model is put together and started, which show in its first batch."""

import math
from collections.abc import Iterator

import numpy as np

from ..core import Array, Node, value_of
from ..tensors import Tensor
from .activations import Activation
from .behaviour import product, replayed_gradient
from .findings import Finding
from .logits import Logits, mean_loss
from .network import Layer, Network, rearranges
from .reading import constants_of, located, norm, sources_of

# The root mean square of the largest feature. Raw bytes reach 150, and standardised data 1.
_LARGE, _LARGE_FOR_A_LINE, _TINY = 30, 300, 1e-3
_MOST_NAMES = 6


def disconnected(network: Network, parameters: dict[Tensor, str]) -> Iterator[Finding]:
    """Parameters that the output does not depend on, or only through a staircase."""
    for model in network.models:
        parameters = {tensor: path for path, tensor in model.named_parameters()} | parameters
    reached = {leaf.notes for leaf in (network.output, *network.leaves)}
    lost = [x for x in parameters if x.requires_grad and x.node.notes not in reached]
    if lost:
        names = ", ".join(parameters[tensor] for tensor in lost[:_MOST_NAMES])
        names += f" and {len(lost) - _MOST_NAMES} more" * (len(lost) > _MOST_NAMES)
        fix = (
            "use each layer in the forward pass, and look for a detach(), .data, .numpy(), "
            "Tensor(t), argmax or no_grad on the way. Freeze what should not train"
        )
        message = f"no gradient reaches {names}, because the loss is not computed from it"
        size = sum(value_of(tensor).size for tensor in lost)
        yield Finding("disconnected", lost[0].node, size, message, fix)
    for node in network.nodes:
        if _is_staircase(network, node):
            message = f"{located(node)} is flat between its steps, so no gradient passes it"
            fix = "train on the values before it, and round them only to make predictions"
            yield Finding("disconnected", node, node.value.size, message, fix)
            break


def _is_staircase(network: Network, node: Node) -> bool:
    source = sources_of(node)[0]
    if network.gradient(source).any() or not network.gradient(node).any():
        return False
    if network.is_affine(node, node.tracked[0]) or not network.is_elementwise(node):
        return False
    sample = np.random.default_rng(0).uniform(0.1, 1, source.value.shape)
    ones = np.ones(node.value.shape)
    tries = (scale * sample for scale in (1, -1, 30, -30, 1e6, -1e6))
    is_flat = not any(replayed_gradient(source, x, [node], ones).any() for x in tries)
    return is_flat and len(node.tracked) == 1 and not any(map(np.ndim, constants_of(node).values()))


def unscaled(network: Network, is_linear: bool) -> Iterator[Finding]:
    """Data that enters a layer far from the size that initialisers and learning rates expect."""
    for node in network.nodes:
        data = _data_entering(network, node)
        if data is None:
            continue
        layer = network.layers.get(node)
        axis = layer.unit_axis if layer and data.ndim == node.value.ndim else -1
        features = np.moveaxis(data, axis, 0).reshape(data.shape[axis], -1)
        squares = np.square(features if data.ndim > 1 else data[None], dtype=float)
        size = math.sqrt(squares.mean(1).max())
        is_large = size > (_LARGE_FOR_A_LINE if is_linear else _LARGE)
        if (is_large or 0 < size < _TINY) and not _is_normalised_next(network, node):
            message = (
                f"the inputs of {network.describe(node)} run from {data.min():.4g} to "
                f"{data.max():.4g}, but starting weights and learning rates expect about 1"
            )
            fix = "standardise them, as in (x - x.mean(0)) / x.std(0), or divide pixels by 255"
            yield Finding("unscaled", node, size, message, fix)
            return


def _data_entering(network: Network, node: Node) -> Array | None:
    if layer := network.layers.get(node):
        is_data = layer.source is None or layer.source in network.parameters
        return layer.inputs if layer.parameter and is_data else None
    constants = constants_of(node)
    if len(node.inputs) != 2 or len(constants) != 1 or sources_of(node)[0].op:
        return None
    (data,) = constants.values()  # a layer may also be written as (x * w).sum(1)
    return np.asarray(data) if np.size(data) > 1 and network.is_product(node) else None


def _is_normalised_next(network: Network, node: Node) -> bool:
    """If scaling a tensor changes nothing later on, its gradient is at right angles to it."""
    gradient = network.gradient(node)
    along = abs(float(np.vdot(gradient.astype(float), node.value)))
    return along < 1e-6 * norm(gradient) * norm(node.value)


def symmetric(network: Network) -> Iterator[Finding]:
    """Hidden layers whose units are copies of each other."""
    equal = {node for node, layer in network.layers.items() if _has_equal_units(layer)}
    origins: dict[Node, Node] = {}  # for a node whose units are still copies, where that began
    hidden: dict[object, Layer] = {}
    for node in network.nodes if equal else ():
        layer, sources = network.layers.get(node), network.computed_sources(node)
        if layer and layer.source in origins:
            origin = network.layers[origins[layer.source]]
            hidden.setdefault(origin.parameter and origin.parameter.notes, origin)
        if node in equal:
            origins[node] = node
        elif layer or not sources or not all(x in origins for x in sources):
            continue
        elif not _adds_data(network, node):  # a residual branch may well start at zero
            origins[node] = origins[sources[0]]
    if hidden:
        first, *others = hidden.values()
        value = first.weights.flat[0] + 0.0
        same = f"all {value:g}" if (first.weights == value).all() else "the same"
        message = (
            f"the {first.units} units of {network.describe(first.node)} have weights that are "
            f"{same}, so they all compute one feature"
        )
        message += f", and so do those of {len(others)} later layer(s)" * bool(others)
        fix = "start with small random weights (He or Xavier). Only the biases may start equal"
        yield Finding("symmetric", first.node, first.units, message, fix)


def _has_equal_units(layer: Layer) -> bool:
    if layer.units < 2 or not layer.parameter or layer.weights.size == 0:
        return False
    # Equal rows repeat their numbers, which random weights do not: that saves the trial.
    if np.count_nonzero(layer.weights == layer.weights.flat[0]) < layer.units:
        return False
    trial = np.random.default_rng(0).random(layer.inputs.shape)
    factors = (trial, layer.weights) if layer.position else (layer.weights, trial)
    outputs = product(layer.node, *factors)
    return bool(np.ptp(outputs, axis=layer.unit_axis).max() <= 1e-6 * np.abs(outputs).max())


def _adds_data(network: Network, node: Node) -> bool:
    """Whether a whole array of other numbers comes in, as opposed to a bias or a dropout mask."""
    computed = network.computed_sources(node)
    others = [x for x, source in zip(node.input_values, node.inputs, strict=True)
              if type(source) is not Node or source not in computed]  # fmt: skip
    whole = [x for x in others if np.shape(x) == node.value.shape and np.ndim(x) > 1]
    return any(len(np.unique(x)) > 2 for x in whole)


def double_softmax(
    network: Network, found: list[Logits], activations: list[Activation]
) -> Iterator[Finding]:
    """A loss that takes logits is given probabilities."""
    for logits in found:
        node = logits.node
        while rearranges(node) and node.inputs[0].op:
            node = node.inputs[0]
        if any(x.has_squashed(node) for x in activations) or _adds_up_to_one(network, node):
            function = "sigmoid" if logits.axis is None else "softmax"
            message = (
                f"the cross-entropy takes raw scores and applies a {function} itself, but "
                f"{located(node)} has already squashed them, so the loss cannot get near 0"
            )
            fix = "give the loss the last layer's output as it is, and squash it only to predict"
            yield Finding("double-softmax", node, mean_loss([logits]), message, fix)
            return


def _adds_up_to_one(network: Network, node: Node) -> bool:
    value = node.value
    if value.min() < 0 or node in network.layers or network.is_affine(node):
        return False
    axes = [axis for axis, size in enumerate(value.shape) if size > 1]
    return any(np.allclose(value.sum(axis), 1, atol=1e-4) for axis in axes)


def overconfident(network: Network, found: list[Logits]) -> Iterator[Finding]:
    """A cross-entropy far above that of a model which only guesses."""
    for classes in dict.fromkeys(logits.classes for logits in found):
        alike = [logits for logits in found if logits.classes == classes]
        loss, guessing = mean_loss(alike), math.log(classes)
        samples = sum(logits.losses.size for logits in alike)
        # A healthy model is sure and wrong now and then, so a few samples prove less.
        if loss > (guessing + min(max(guessing, 1.5), 3)) * (1 + 3 / samples):
            node = alike[0].node
            message = (
                f"the cross-entropy is {loss:.3g}, where guessing among {classes:,} classes gives "
                f"log({classes}) = {guessing:.3g}: the scores from {network.describe(node)} reach "
                f"{np.abs(node.value[np.isfinite(node.value)]).max():.3g}, and are sure but wrong"
            )
            fix = (
                "start the last layer with smaller weights and zero biases, and scale the inputs. "
                "If the loss rose this high in training, lower the learning rate"
            )
            yield Finding("overconfident", node, loss, message, fix)
