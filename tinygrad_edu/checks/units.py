"""Dead and saturated units: activations that sit where they have no slope."""

import math
from collections.abc import Iterator

import numpy as np

from ..core import PYTHON_NUMBERS, Array, Node
from .activations import Activation, slopes_by_unit
from .findings import Finding, Kind
from .logits import Logits
from .network import Network, looks_up, rearranges
from .probing import DEAD_SLOPE, SATURATED_SLOPE, dead_units, saturated_share
from .reading import constants_of, located, name_of

_DEAD_SHARE, _SATURATED_SHARE, _NEARLY_ALL = 0.5, 0.5, 0.9
_ENOUGH_SAMPLES = 16  # with fewer, a unit may be off by chance

_FIXES = {
    "dead": "lower the learning rate, start the biases at 0, centre the inputs, or use leaky_relu",
    "saturated": "standardise the inputs, start with smaller weights, or normalise before it",
}


def stuck_units(
    network: Network, layers: list[list[Activation]], found: list[Logits]
) -> Iterator[Finding]:
    hidden = network.behind(network.has_weights)
    scored = network.behind(lambda node: _has_data(network, node))
    said = set()
    for turns in layers:
        activation = turns[0]
        end, finding = activation.end, None
        if not activation.flat_sides or (hidden and activation.source in network.parameters):
            continue  # it is never flat, or is a constraint on a parameter
        if end in hidden or not _is_penalty(network, activation):
            is_prediction = end not in hidden and end in scored
            if is_prediction:
                finding = _stuck_output(network, activation, found)
            if not activation.saturates:
                finding = finding or _dead(turns, is_alone=len(layers) == 1)
            elif not is_prediction:
                finding = _saturated(turns, _is_gated(network, end))
        has_matrix = activation.source in network.layer_before
        if finding and (has_matrix or finding.message not in said):  # as in each turn of a loop
            said.add(finding.message)
            yield finding


def _has_data(network: Network, node: Node) -> bool:
    """Whether the op brings in targets: an array, an array of indices, or a loss's one target."""
    constants = [x for x in constants_of(node).values() if type(x) not in PYTHON_NUMBERS]
    if looks_up(node) or any(map(np.ndim, constants)):
        return True
    return bool(constants) and not network.is_affine(node)


def _is_penalty(network: Network, activation: Activation) -> bool:
    """A hinge loss, or a loss such as -log(sigmoid(z)), is flat where the model is right."""
    if activation.saturates or not activation.has_corner:
        return not activation.saturates
    node = activation.source
    while node not in network.parameters and not network.has_weights(node):
        sources = network.computed_sources(node)
        arrays = [x for x in constants_of(node).values() if np.shape(x) == node.value.shape != ()]
        if not sources:
            break
        if len(sources) > 1 or arrays or not network.is_affine(node):
            return True  # something was compared since the last layer
        node = sources[0]
    return False


def _is_gated(network: Network, node: Node) -> bool:
    return any(
        len(network.computed_sources(user)) == 2 and network.is_product(user)
        for user in network.users[node]
    )


def _saturated(turns: list[Activation], is_gated: bool) -> Finding | None:
    share = saturated_share(slopes_by_unit(turns))
    if share <= (_NEARLY_ALL if is_gated else _SATURATED_SHARE):  # gates learn to open and shut
        return None
    facts = (
        f"{share:.0%} of the values lie where the slope is under {SATURATED_SLOPE:.0%} of its peak"
    )
    return _finding("saturated", turns[0], share, facts)


def _dead(turns: list[Activation], is_alone: bool) -> Finding | None:
    activation, slopes = turns[0], slopes_by_unit(turns)
    samples, units = slopes.shape
    dead, always_on = int(dead_units(slopes).sum()), int((slopes >= DEAD_SLOPE).all(axis=0).sum())
    if dead == units:
        # In a network built from scalars, each unit is an activation, and half of them are off.
        is_sick = slopes.size >= 6 or is_alone or activation.source.op is None
    else:
        # Where the samples are much alike, as deep in a fresh network, chance leaves as many units
        # always on as always off.
        beyond_chance = dead - always_on > 3 * math.sqrt(dead + always_on) or not always_on
        is_sick = samples >= _ENOUGH_SAMPLES and dead >= _DEAD_SHARE * units and beyond_chance
        is_sick = is_sick and dead >= min(6, 0.75 * units)
        # Chance switches off half of the units for one sample, but hardly nine in ten.
        is_sick |= dead >= _NEARLY_ALL * units and 2 * dead - units > 4 * math.sqrt(units)
    facts = f"{dead} of {units} units pass no gradient"
    facts += f" for any of the {samples:,} samples" * (samples > 1)
    return _finding("dead", activation, dead / units, facts) if is_sick else None


def _stuck_output(network: Network, activation: Activation, found: list[Logits]) -> Finding | None:
    """A confident output is healthy, unless it is wrong and the loss sees it past the flat."""
    flat = np.ravel(activation.slopes) < (SATURATED_SLOPE if activation.saturates else DEAD_SLOPE)
    if logits := next((x for x in found if x.node in (activation.source, *activation.steps)), None):
        target = logits.targets.ravel()  # a cross-entropy undoes the flatness, unless it clips
        flat &= np.ravel(np.abs(network.gradient(logits.node)) < SATURATED_SLOPE * logits.weights)
    elif (compared := target_of(network, activation.end)) is not None:
        target = compared
    else:
        return None
    span = np.ptp(target) or np.abs(target).max() or 1.0
    errors = np.abs(np.ravel(activation.end.value) - target)
    stuck = int(np.sum(flat & (errors > span / 4)))
    # Of one-hot targets, only the ones count: an output that is always 0 matches all the others.
    telling = np.sum(target >= target.max() - span / 2)
    if stuck < max(min(4, flat.size), telling / 4):
        return None
    kind: Kind = "saturated" if activation.saturates else "dead"
    facts = f"{stuck:,} of {flat.size:,} outputs are far from their targets, yet have no slope"
    fix = f"drop the output's activation and use a loss that takes logits, or {_FIXES[kind]}"
    return _finding(kind, activation, float(flat.mean()), facts, fix)


def target_of(network: Network, node: Node) -> Array | None:
    """The array of the same size that the node is next compared with, if there is one."""
    for user in network.users[node]:
        arrays = [x for x in constants_of(user).values() if np.size(x) == node.value.size]
        arrays = [x for x in arrays if type(x) not in PYTHON_NUMBERS]
        if arrays and not network.is_product(user):
            return np.ravel(arrays[0]).astype(float)
        passes_on = rearranges(user) and user.value.size == node.value.size
        if passes_on and (target := target_of(network, user)) is not None:
            return target
    return None


def _finding(
    kind: Kind, activation: Activation, share: float, facts: str, fix: str | None = None
) -> Finding:
    node, steps = activation.node, activation.steps
    written = f" (the activation {', '.join(map(name_of, steps))})" if len(steps) > 1 else ""
    return Finding(kind, node, share, f"at {located(node)}{written}, {facts}", fix or _FIXES[kind])
