"""Follows a NaN or an infinity back to the op that gave birth to it.

The trail starts at the symptom and goes element by element, so a value that `where` threw away,
or that 1 / (1 + inf) absorbed, is never blamed.
"""

from typing import Any

import numpy as np

from ..core import Array, Node
from .findings import Finding
from .reading import at_element, history, index_of, located, name_of, sent_back

_OVERFLOW = "scale the inputs, lower the learning rate or clip the gradients"
_POSITIVE = "keep the input above 0, for example with tg.clip(x, 1e-12, None)"
_DIVISOR = "keep the divisor away from 0, for example by adding 1e-12"
_MIXING = {"matmul", "linear", "conv2d", "einsum", "solve", "cumsum", "center"}
_MIXING |= {"softmax", "log_softmax", "transpose", "getitem"}
_FIXES = {
    "log": f"{_POSITIVE}; for probabilities use log_softmax or a loss that takes logits",
    "log1p": "keep the input above -1",
    "sqrt": _POSITIVE,
    "power": "keep the base above 0 if the exponent is negative or a fraction",
    "divide": _DIVISOR,
    "reciprocal": _DIVISOR,
    "exp": "subtract the largest input first, or use softmax, logsumexp, softplus or sigmoid",
}


def born_forward(output: Node, suspect: Array = True) -> list[Finding]:
    """Where the non-finite elements of `output` come from."""
    findings = []
    # For each node: the elements on the trail, and the op that later made a NaN of an infinity.
    trail: dict[Node, tuple[Array, Finding | None]] = {
        output: (suspect & ~np.isfinite(output.value), None)
    }
    for node in reversed(history([output])):
        bad, turned = trail.pop(node, (np.False_, None))
        if not bad.any():
            continue
        carriers, own = _inherited(node, bad)
        if own.any():
            findings.append(_birth(node, own))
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


def _inherited(node: Any, bad: Array) -> tuple[dict[int, Array], Array]:
    """Which non-finite input elements explain the `bad` outputs, and which outputs none does."""
    inputs = node.input_values
    carriers = {p: mask for p, x in enumerate(inputs) if (mask := ~np.isfinite(x)).any()}
    if not carriers:
        return {}, bad
    if all(_broadcasts(np.shape(x), bad.shape) for x in inputs) and name_of(node) == "where":
        taken = {1: np.asarray(inputs[0], bool), 2: ~np.asarray(inputs[0], bool)}
        reached = {p: _folded(bad & taken.get(p, False), np.shape(inputs[p])) for p in carriers}
        return _overlap(carriers, reached), np.False_
    sent = sent_back(node, bad.astype(node.value.dtype))
    reached = {p: sent[p] != 0 if p in sent else True for p in carriers}
    if not (found := _overlap(carriers, reached)):
        # A slope of 0 passes no gradient back, yet 0 * inf is NaN.
        aligned = {p: np.shape(inputs[p]) for p in carriers}
        reached = {
            p: _folded(bad, s) if _broadcasts(s, bad.shape) else True for p, s in aligned.items()
        }
        found = _overlap(carriers, reached)
    return found, np.False_ if found else bad


def _overlap(first: dict[int, Array], second: dict[int, Array]) -> dict[int, Array]:
    return {p: both for p in first if (both := first[p] & second[p]).any()}


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)


def _folded(mask: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting: an element is marked if any of its copies is."""
    mask = mask.any(axis=tuple(range(mask.ndim - len(shape))))
    return mask.any(axis=tuple(a for a, size in enumerate(shape) if size == 1), keepdims=True)


def born_backward(
    output: Node, gradients: dict[Any, Array], spoiled_by: dict[Node, list[Node]]
) -> list[Finding]:
    """Where the non-finite gradients of the leaves come from.

    `spoiled_by` lists, for each node, the ops that sent it something non-finite.
    """
    findings: list[Finding] = []
    trail = {node for leaf, nodes in spoiled_by.items() if leaf.op is None for node in nodes}
    for node in history([output]):
        if node not in trail:
            continue
        grad = gradients[node]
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
    index = index_of(np.argmax(bad), bad.shape)
    cause = float(np.asarray(node.input_values[position])[index])
    message = (
        f"in the backward pass, {located(node)} gave the gradient {part[index]:g} to input "
        f"{position}{at_element(index)}, where that input is {cause:g}{_count(bad)}"
    )
    return Finding("non-finite", node, cause, message, fix_for(name_of(node), [cause]))


def _birth(node: Node, bad: Array) -> Finding:
    message, causes = describe_birth(located(node), node.value, node.input_values, bad)
    op = name_of(node)
    cause = (
        causes[-1] if op == "divide" else max(causes, key=abs) if op not in _FIXES else causes[0]
    )
    return Finding("non-finite", node, cause, message, fix_for(op, causes))


def describe_birth(
    op: str, output: Array, inputs: list[Array], bad: Array
) -> tuple[str, list[float]]:
    """A sentence on the first `bad` output, and the value from each input that caused it."""
    index = index_of(np.argmax(bad), bad.shape)
    causes = []
    for value in map(np.asarray, inputs):
        if _broadcasts(value.shape, bad.shape) and op.split()[0] not in _MIXING:
            causes.append(float(np.broadcast_to(value, bad.shape)[index]))
        elif value.size:  # the op mixes elements, so name the most extreme one
            causes.append(float(value.flat[np.argmax(np.abs(value))]))
    listed = " and ".join(f"{cause:g}" for cause in causes[:4])
    source = f"the input{'s' * (len(causes) > 1)} {listed}" if causes else "an empty input"
    message = f"{op} gave {output[index]:g}{at_element(index)}, from {source}{_count(bad)}"
    return message, causes or [float("nan")]


def _given(node: Node, position: int, bad: Array) -> Finding:
    index = index_of(np.argmax(bad), np.shape(bad))
    value = float(np.asarray(node.input_values[position])[index])
    name = node.inputs[position].notes.name if type(node.inputs[position]) is Node else None
    label = f"input {position}" + (f" ({name})" if isinstance(name, str) else "")
    message = f"{label} of {located(node)} already holds {value:g}{at_element(index)}{_count(bad)}"
    fix = (
        "an earlier update may have ruined this tensor: start again with a lower learning rate"
        if position in node.tracked
        else "drop or fill in such values in the data; tg.detect_anomaly() finds a computed one"
    )
    return Finding("non-finite", node, value, message, fix)


def fix_for(op: str, causes: list[float]) -> str:
    if op in ("softmax", "log_softmax", "logsumexp") and causes[0] == -np.inf:
        return "leave at least one entry of each row unmasked"
    if np.isnan(causes).any():
        return "the NaN was there before this op: look for it in the data and the parameters"
    if np.isinf(causes).any():
        return "0 * inf and inf - inf are undefined: apply a mask with tg.where"
    overflowed = max(map(abs, causes)) > 1e9
    if overflowed and op != "exp":
        return _OVERFLOW
    return _FIXES.get(
        op, "keep the input where this op and its rule are defined and do not overflow"
    )


def _count(bad: Array) -> str:
    count = np.count_nonzero(bad)
    return f" ({count:,} of {np.size(bad):,} elements)" if count > 1 else ""
