"""Dead and saturated units: activations that sit where they have no slope."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import Array, Node
from .activations import Activation
from .findings import Finding, Kind
from .layers import is_layer, is_weight, underlying
from .probing import DEAD_SLOPE, SATURATED_SLOPE, dead_units, saturated_share
from .reading import constants_of, located, name_of, sources_of

_DEAD_SHARE, _SATURATED_SHARE, _NEARLY_ALL = 0.5, 0.5, 0.9
_ENOUGH_SAMPLES = 16  # with fewer, a unit may be off by chance

_FIXES = {
    "dead": "lower the learning rate, start the biases at 0, centre the inputs, or use leaky_relu",
    "saturated": "standardise the inputs, start with smaller weights, or normalise before it",
}


def stuck_units(activations: list[Activation], nodes: list[Node]) -> Iterator[Finding]:
    if _has_learned(nodes[-1]):
        return
    users = defaultdict(list)
    hidden, scored = set(), set()  # nodes that have weights after them, and that have data
    for node in reversed(nodes):
        inputs = sources_of(node)
        for source in inputs:
            users[source].append(node)
        if node in hidden or is_layer(node):
            hidden.update(inputs)
        if node in scored or _has_data(node):
            scored.update(inputs)
    has_layers = any(map(is_layer, nodes))
    reported = set()  # a loop over the samples meets one layer many times
    for activation in activations:
        end, finding = activation.end, None
        if has_layers and is_weight(activation.source):
            continue  # a constraint on a parameter, not a layer of units
        if end in hidden or not _is_penalty(activation):
            is_prediction = end not in hidden and end in scored
            if is_prediction and (target := _target(end, users)) is not None:
                finding = _stuck_output(activation, target)
            if not activation.saturates:
                finding = finding or _dead(activation, is_alone=len(activations) == 1)
            elif not is_prediction:
                finding = _saturated(activation)
        if finding and (key := (finding.message, _layer_of(activation))) not in reported:
            reported.add(key)
            yield finding


def _layer_of(activation: Activation) -> Any:
    """The weights that feed it, or else the activation's own node."""
    source = activation.source
    weights = [underlying(x) for x in sources_of(source) if is_weight(x)] if source.op else []
    return frozenset(weights) or activation.node


def _has_learned(loss: Node) -> bool:
    """A classifier that is right and sure has driven its units to their flat ends on purpose."""
    is_cross_entropy = name_of(loss) == "nll_loss" or name_of(loss).startswith("binary_cross")
    return is_cross_entropy and bool(np.all(loss.value < 0.05))


def _has_data(node: Node) -> bool:
    """Whether the op brings in targets: an array, an index array, or a loss's second input."""
    index: Any = node.options.get("index")
    picks = any(map(np.ndim, index if isinstance(index, tuple) else [index]))
    is_loss = name_of(node).endswith(("loss", "entropy", "logits"))
    return picks or is_loss or any(map(np.ndim, constants_of(node).values()))


def _is_penalty(activation: Activation) -> bool:
    """A hinge loss, or a loss such as -log(sigmoid(z)), is flat where the model is right."""
    source = activation.source
    while name_of(source) in ("add", "subtract") and source.tracked == [0]:
        source = source.inputs[0]
    inputs = sources_of(source) if source.op else []
    compares = name_of(source) in ("multiply", "subtract", "abs", "norm")
    compares = compares and not any(map(is_weight, inputs))
    is_log = any(name_of(step) in ("log", "log1p", "softplus") for step in activation.steps)
    return not activation.saturates and (is_log or compares)


def _saturated(activation: Activation) -> Finding | None:
    share = saturated_share(activation.slopes)
    if share <= _SATURATED_SHARE:
        return None
    facts = (
        f"{share:.0%} of the values lie where the slope is under {SATURATED_SLOPE:.0%} of its peak"
    )
    return _finding("saturated", activation, share, facts)


def _dead(activation: Activation, is_alone: bool) -> Finding | None:
    slopes = np.moveaxis(np.atleast_1d(activation.slopes), _unit_axis(activation.source), -1)
    slopes = slopes.reshape(-1, slopes.shape[-1])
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


def _unit_axis(source: Node) -> int:
    """Units run along the last axis, except in images and in `weights @ columns`."""
    while name_of(source) in ("add", "subtract"):
        source = max(sources_of(source), key=lambda x: (x.value.size, x.serial))
    if name_of(source) == "matmul" and source.value.ndim == 2:
        left, right = (p in source.tracked and is_weight(source.inputs[p]) for p in (0, 1))
        return 0 if left and not right else -1
    return 1 if source.value.ndim == 4 else -1


def _stuck_output(activation: Activation, target: Array) -> Finding | None:
    """A confident output is healthy, unless it is wrong and the loss sees it past the flat."""
    flat = np.ravel(activation.slopes) < (SATURATED_SLOPE if activation.saturates else DEAD_SLOPE)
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


def _target(node: Node, users: dict[Node, list[Node]]) -> Array:
    """The array that is subtracted from the node or multiplies its log, if there is one."""
    for user in users[node]:
        op, arrays = name_of(user), [c for c in constants_of(user).values() if np.ndim(c)]
        compares = op in ("subtract", "mse_loss") or (op, name_of(node)) == ("multiply", "log")
        if compares and arrays and arrays[0].size == node.value.size:
            return np.ravel(arrays[0]).astype(float)
        passes_on = op in ("reshape", "log", "clip", "add") and len(user.tracked) == 1
        if passes_on and not arrays and (target := _target(user, users)) is not None:
            return target
    return None


def _finding(
    kind: Kind, activation: Activation, share: float, facts: str, fix: str | None = None
) -> Finding:
    node, steps = activation.node, activation.steps
    written = f" (the activation {', '.join(map(name_of, steps))})" if len(steps) > 1 else ""
    return Finding(kind, node, share, f"at {located(node)}{written}, {facts}", fix or _FIXES[kind])
