"""Follows a NaN or an infinity back to the op that gave birth to it.

The trail starts at the symptom and goes element by element, so a value that `where` threw away,
or that 1 / (1 + inf) absorbed, is never blamed.
"""

from collections import defaultdict

import numpy as np

from ..core import Array, Node, Observer, Shape
from ..core.backprop import dense
from ..core.mode import Sent
from ..tensors import backpropagate
from .behaviour import Use
from .domains import Birth, birth_in_rule, birth_of
from .findings import Finding
from .reading import at_element, counted, history, index_of, located, sent_back


def born_forward(output: Node) -> list[Finding]:
    """Where the non-finite elements of `output` come from."""
    findings = []
    # For each node: the elements on the trail, and the op that later made a NaN of an infinity.
    trail: dict[Node, tuple[Array, Finding | None]] = {output: (~np.isfinite(output.value), None)}
    for node in reversed(history([output])):
        bad, turned = trail.pop(node, (np.array(False), None))
        if not bad.any():
            continue
        if not (carriers := _inherited(node, bad)):
            findings.append(_birth(node, bad))
        values = {p: np.asarray(node.input_values[p])[mask] for p, mask in carriers.items()}
        made_nan = bad & np.isnan(node.value)
        if made_nan.any() and not any(np.isnan(value).any() for value in values.values()):
            turned = _birth(node, made_nan)
        for position, mask in carriers.items():
            source = node.inputs[position]
            if position in node.tracked and source.op:
                earlier, other = trail.get(source, (False, None))
                trail[source] = (earlier | mask, turned or other)
            elif not (values[position] == -np.inf).all() or position in node.tracked:
                findings.append(_given(node, position, mask))
            elif turned or output.value.size == 1:  # -inf is a mask, unless it does harm
                findings.append(turned or _given(node, position, mask))
    by_node = {finding.origin: finding for finding in findings}
    return sorted(by_node.values(), key=lambda finding: finding.origin.serial)


def _inherited(node: Node, bad: Array) -> dict[int, Array]:
    """The non-finite elements of each input that explain the `bad` outputs."""
    use, inputs = Use.at(node), node.input_values
    carriers = {p: mask for p, x in enumerate(inputs) if (mask := ~np.isfinite(x)).any()}
    if not carriers:
        return {}
    if use.is_elementwise():
        # An input carries the fault if that is still there when the other inputs are harmless.
        harmless = {p: np.where(mask, 1.0, inputs[p]) for p, mask in carriers.items()}
        alone = {p: bad & ~np.isfinite(use.result(harmless | {p: inputs[p]})) for p in carriers}
        reached = {p: _folded(mask, np.shape(inputs[p])) for p, mask in alone.items()}
        return _overlap(carriers, reached)
    sent = sent_back(node, bad.astype(node.value.dtype))
    reached = {p: sent[p] != 0 if p in sent else mask for p, mask in carriers.items()}
    return _overlap(carriers, reached) or carriers  # no gradient passes a 0, yet 0 * inf is NaN


def _overlap(first: dict[int, Array], second: dict[int, Array]) -> dict[int, Array]:
    return {p: both for p in first if (both := first[p] & second[p]).any()}


def _folded(mask: Array, shape: Shape) -> Array:
    """Undo broadcasting: an element is marked if any of its copies is."""
    copies = np.asarray(np.any(mask, axis=tuple(range(mask.ndim - len(shape)))))
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return np.asarray(copies.any(axes, keepdims=True))


class _Spoiling(Observer):
    """Lists, for each node, the ops that sent it a NaN or an infinity."""

    def __init__(self) -> None:
        self.spoiled_by: dict[Node, list[Node]] = defaultdict(list)

    def sent_back(self, node: Node, grad: Array, sent: list[Sent]) -> None:
        for position, _, gradient in sent:
            if not np.isfinite(gradient).all():
                self.spoiled_by[node.inputs[position]].append(node)


def born_backward(output: Node, seed: Array) -> list[Finding]:
    """Where the non-finite gradients of the leaves come from."""
    with _Spoiling() as observer:
        gradients, spoiled_by = backpropagate(output, seed), observer.spoiled_by
    findings: list[Finding] = []
    trail = {node for leaf, nodes in spoiled_by.items() if leaf.op is None for node in nodes}
    for node in history([output]):
        if node not in trail:
            continue
        grad = dense(gradients[node])
        sent = sent_back(node, np.where(np.isfinite(grad), grad, 0).astype(grad.dtype))
        spoiled = [p for p, part in sent.items() if not np.isfinite(part).all()]
        if not spoiled:
            trail.update(spoiled_by.get(node, ()))
            if node in spoiled_by:
                continue
        position = spoiled[0] if spoiled else node.tracked[0]
        causes = [
            finding
            for source in (node.inputs[p] for p in node.tracked)
            if source.op and not np.isfinite(source.value).all()
            for finding in born_forward(source)
        ]
        bad = ~np.isfinite(sent[position] if spoiled else node.input_values[position] * np.nan)
        findings += causes or [backward_birth(node, position, bad, sent[position])]
    return list({finding.origin: finding for finding in findings}.values())


def backward_birth(node: Node, position: int, bad: Array, part: Array) -> Finding:
    return _finding(node, birth_in_rule(Use.at(node), located(node), position, part, bad))


def _birth(node: Node, bad: Array) -> Finding:
    return _finding(node, birth_of(Use.at(node), located(node), node.value, bad))


def _finding(node: Node, birth: Birth) -> Finding:
    return Finding("non-finite", node, birth.cause, birth.message, birth.fix)


def _given(node: Node, position: int, bad: Array) -> Finding:
    index = index_of(np.argmax(bad), np.shape(bad))
    value = float(np.asarray(node.input_values[position])[index])
    name = node.inputs[position].notes.name if type(node.inputs[position]) is Node else None
    label = f"input {position}" + (f" ({name})" if isinstance(name, str) else "")
    message = f"{label} of {located(node)} already holds {value:g}{at_element(index)}{counted(bad)}"
    fix = (
        "an earlier update may have ruined this tensor: start again with a lower learning rate"
        if position in node.tracked
        else "drop or fill in such values in the data; tg.detect_anomaly() finds a computed one"
    )
    return Finding("non-finite", node, value, message, fix)
