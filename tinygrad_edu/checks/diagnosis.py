"""`diagnose`: why is the model not learning?"""

from collections import defaultdict

import numpy as np

from ..core import Array, Node, Observer, using
from ..core.mode import Sent
from ..tensors import Tensor, backpropagate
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
    end = output.node
    with using(recording=True, observer=None), np.errstate(all="ignore"):
        if findings := born_forward(end):
            return findings  # everything after a NaN is noise
        gradients, spoiled_by = _sweep(end)
        nodes = history([end])
        activations = list(find_activations(nodes))[::-1]
        return [
            *born_backward(end, gradients, spoiled_by),
            *stuck_units(activations, nodes),
            *uneven_gradients(nodes, gradients, {activation.end for activation in activations}),
        ]


class _Spoiling(Observer):
    """Lists, for each node, the ops that sent it a NaN or an infinity."""

    def __init__(self) -> None:
        self.spoiled_by: dict[Node, list[Node]] = defaultdict(list)

    def sent_back(self, node: Node, grad: Array, sent: list[Sent]) -> None:
        for position, _, gradient in sent:
            if not np.isfinite(gradient).all():
                self.spoiled_by[node.inputs[position]].append(node)


def _sweep(output: Node) -> tuple[dict[Node, Array], dict[Node, list[Node]]]:
    """Every node's gradient, and for each node the ops that spoiled it."""
    value = output.value
    # Uneven weights, because the plain sum of a softmax is constant and has no gradient.
    weights = np.random.default_rng(0).uniform(0.5, 1.5, value.shape) if value.size > 1 else 1.0
    seed = np.where(np.isfinite(value), weights, 0).astype(value.dtype)[()]
    with _Spoiling() as observer:
        return backpropagate(output, seed), observer.spoiled_by
