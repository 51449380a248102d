"""`diagnose`: why is the model not learning?"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import using
from ..tensors import Tensor
from . import mistakes
from .activations import activations_by_layer
from .collapsing import linear_layers
from .depth import uneven_gradients
from .findings import Finding
from .logits import Logits, find_logits, mean_loss
from .network import Network
from .nonfinite import born_backward, born_forward
from .reading import named_tensors
from .units import stuck_units, target_of

_SURE_AND_RIGHT = 0.05  # a classifier this good has driven its units flat on purpose


def diagnose(output: Tensor, parameters: Any = ()) -> list[Finding]:
    """What keeps the graph behind `output`, usually a loss, from learning. Empty if nothing does.

    It runs a backward pass of its own, and leaves `.grad` alone. It knows the parameters of the
    modules that were called. Pass any others, as a list, a dict or an optimizer, to hear of those
    that the loss does not reach.

    >>> x = Tensor([4.0, 0.0], requires_grad=True)
    >>> [(finding.kind, finding.op, finding.value) for finding in diagnose(x.sqrt().sum())]
    [('non-finite', 'sqrt', 0.0)]
    """
    with using(recording=True, observer=None), np.errstate(all="ignore"):
        network, named = Network(output, "diagnose"), named_tensors(parameters, "diagnose")
        # Everything after a NaN is noise.
        return born_forward(network.output) or [*_findings(network, named)]


def _findings(network: Network, parameters: dict[Tensor, str]) -> Iterator[Finding]:
    """Causes come before their symptoms."""
    if not np.isfinite([np.abs(network.gradient(x)).max(initial=0) for x in network.leaves]).all():
        yield from born_backward(network.output, network.seed)
    layers = activations_by_layer(network)
    activations = [activation for turns in layers for activation in turns]
    logits = [*find_logits(network)]
    yield from mistakes.disconnected(network, parameters)
    if not _fits(network, logits):
        yield from mistakes.unscaled(network, is_linear=not activations and not logits)
    yield from mistakes.symmetric(network)
    yield from linear_layers(network, activations)
    yield from mistakes.double_softmax(network, logits, activations)
    yield from mistakes.overconfident(network, logits)
    if not mean_loss(logits) < _SURE_AND_RIGHT:
        yield from stuck_units(network, layers, logits)
    yield from uneven_gradients(network, {activation.end for activation in activations})


def _fits(network: Network, logits: list[Logits]) -> bool:
    """Whether the model does far better than a guess, so that it has coped with its inputs."""
    if logits:
        return mean_loss(logits) < math.log(logits[0].classes) / 2
    for node in network.nodes[:-9:-1]:
        if (target := target_of(network, node)) is not None:
            return bool(np.mean(np.square(node.value.ravel() - target)) < target.var() / 2)
    return False
