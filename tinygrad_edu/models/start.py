"""The network's first weights, chosen from the shape of its activations.

`nn.Linear` starts within ±1/sqrt(fan_in). docs/models.md has the figures behind each change.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..mode import using
from ..tensor import Tensor

_PROBES = np.array([-20, -10, -0.1, 0.1, 10, 20])


class Profile(NamedTuple):
    slope: float  # at 0
    flat_below: bool
    flat_above: bool
    gives_probabilities: bool

    @property
    def is_like_sigmoid(self) -> bool:
        return self.flat_below and self.flat_above and self.slope > 0.1

    @property
    def is_like_relu(self) -> bool:
        return self.flat_below and not self.flat_above


def suit_weights_to_activations(network: Any, needs_probabilities: bool) -> None:
    first, second = network.hidden, network.output
    hidden = _profile("activation_function", network.activation_function, first.out_features)
    output = _profile("output_activation", network.output_activation, second.out_features)
    if needs_probabilities and not output.gives_probabilities:
        raise ValueError(
            "loss='cross_entropy' needs outputs from 0 to 1, but output_activation leaves that "
            "range: use tg.sigmoid"
        )
    weight = np.array(first.weight)
    if hidden.is_like_sigmoid:
        # Small weights would keep every unit on the straight middle of its curve.
        weight *= min(3.5, 0.5 * math.sqrt(first.in_features)) / hidden.slope
        if first.in_features > 32:  # many inputs of one sign would add up and saturate a unit
            weight -= weight.mean(1, keepdims=True)
    elif hidden.is_like_relu:
        # Units in opposite pairs: whatever the input, one of each pair is alive.
        pairs = len(weight) // 2
        weight[pairs : 2 * pairs] = -weight[:pairs]
        weight *= 1.5
    first.weight.assign(weight)
    if output.is_like_relu:
        # Each output starts alive, and too small for the first steps to push it far below 0.
        for parameter in second.parameters():
            parameter.assign(0.1 * np.abs(parameter.numpy()))


def _profile(name: str, activation: Any, width: int) -> Profile:
    if not callable(activation) or isinstance(activation, type):
        raise TypeError(
            f"{name} must be a function of a Tensor, such as tg.sigmoid or nn.ReLU(), "
            f"but is {activation!r}"
        )
    x = Tensor(np.repeat(_PROBES[:, None], width, axis=1), requires_grad=True)
    with using(recording=True), np.errstate(all="ignore"):
        y = activation(x)
        if not isinstance(y, Tensor) or not y.requires_grad:
            raise TypeError(
                f"{name} returned a result without a gradient, so the network could not learn: "
                "build it from operators and tg or NumPy functions, without leaving the Tensor"
            )
        if y.shape != x.shape:
            raise ValueError(f"{name} must keep its input's shape {x.shape}, but gave {y.shape}")
        values = y.numpy()
        below, _, slope, _, above = np.abs(np.diff(values.mean(1)) / np.diff(_PROBES))
    in_range = bool(np.all((values >= 0) & (values <= 1)))
    return Profile(slope, below < 0.1 * slope, above < 0.1 * slope, in_range)
