"""The network's first weights: those of `nn.Linear`, adjusted to the shape of each activation."""

import math
from typing import Any

import numpy as np

from ..checks.probing import probe
from ..nn.module import evaluating


def suit_weights_to_activations(network: Any, needs_probabilities: bool) -> None:
    with evaluating(network):
        hidden = probe("activation_function", network.activation_function, network.hidden_nodes)
        output = probe("output_activation", network.output_activation, network.output_nodes)
    if needs_probabilities and not np.all((output.values >= 0) & (output.values <= 1)):
        raise ValueError(
            "loss='cross_entropy' needs outputs from 0 to 1, but output_activation leaves that "
            "range: use tg.sigmoid"
        )
    weight, slope = np.array(network.wi_h), hidden.slope_at(0)
    flat_below, flat_above = hidden.flat_sides(0.1 * slope)
    if flat_below and flat_above and slope > 0.1:
        # Like a sigmoid. Small weights would keep every unit on the straight middle of its curve.
        weight *= min(3.5, 0.5 * math.sqrt(network.input_nodes)) / slope
        if network.input_nodes > 32:  # many inputs of one sign would add up and saturate a unit
            weight -= weight.mean(1, keepdims=True)
    elif flat_below and not flat_above:
        # Like a ReLU. Units come in opposite pairs, so whatever the input, one of each is alive.
        pairs = len(weight) // 2
        weight[pairs : 2 * pairs] = -weight[:pairs]
        weight *= 1.5
    network.wi_h = weight
    if output.flat_sides(0.1 * output.slope_at(0)) == (True, False):
        # A ReLU output starts alive, and too small for the first steps to push it far below 0.
        for parameter in network.output.parameters():
            parameter.assign(0.1 * np.abs(parameter.numpy()))
