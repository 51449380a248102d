"""`diagnose`: why is the model not learning?"""

from collections import defaultdict
from typing import Any

import numpy as np

from ..arrays import Array
from ..backprop import Sent, backpropagate
from ..mode import using
from ..tensor import Tensor
from .activations import find_activations
from .findings import Finding
from .layers import uneven_gradients
from .nonfinite import born_backward, born_forward
from .reading import history
from .units import stuck_units


def diagnose(output: Tensor) -> list[Finding]:
    """What keeps the graph behind `output`, usually a loss, from learning. Empty if nothing does.

    It runs a backward pass of its own, and leaves `.grad` alone.

    >>> x = Tensor([4.0, 0.0], requires_grad=True)
    >>> [(finding.kind, finding.op, finding.value) for finding in diagnose(x.sqrt().sum())]
    [('non-finite', 'sqrt', 0.0)]
    """
    if not isinstance(output, Tensor):
        raise TypeError(
            f"diagnose expected a Tensor such as the loss, but found {type(output).__name__}: "
            "pass the result of the forward pass, without .item() or .numpy()"
        )
    if not output.requires_grad:
        raise ValueError(
            "diagnose found a constant, with no graph behind it: create the parameters with "
            "requires_grad=True, and compute the output outside no_grad()"
        )
    if output.op is None:
        return []
    with using(recording=True, evaluate=None, watch=None), np.errstate(all="ignore"):
        if findings := born_forward(output):
            return findings  # everything after a NaN is noise
        gradients, spoiled_by = _sweep(output)
        nodes = history([output])
        activations = list(find_activations(nodes))[::-1]
        return [
            *born_backward(output, gradients, spoiled_by),
            *stuck_units(activations, nodes),
            *uneven_gradients(nodes, gradients, {activation.end for activation in activations}),
        ]


def _sweep(output: Tensor) -> tuple[dict[Any, Array], dict[Tensor, list[Tensor]]]:
    """Every node's gradient, and for each node the ops that sent it a NaN or an infinity."""
    spoiled_by = defaultdict(list)

    def watch(node: Tensor, grad: Array, sent: list[Sent]) -> None:
        for position, _, gradient in sent:
            if not np.isfinite(gradient).all():
                spoiled_by[node.inputs[position]].append(node)

    # Uneven weights, because the plain sum of a softmax is constant and has no gradient.
    weights = np.random.default_rng(0).uniform(0.5, 1.5, output.shape) if output.size > 1 else 1.0
    seed = np.where(np.isfinite(output.saved[0]), weights, 0).astype(output.dtype)[()]
    with using(watch=watch):
        return backpropagate(output, seed), spoiled_by
