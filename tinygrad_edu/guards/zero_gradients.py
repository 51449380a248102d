"""A zero gradient stays zero, even where the local derivative is infinite or undefined.

In floating point 0 * inf is NaN, so a branch that `where` did not take would poison the result.
No rule has to know this: a rule that gave NaN runs again, and here its ops are told that a zero
which came from the gradient wins.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Node, Observer, Op, Variable, is_tracked, thread, value_of
from ..core.backprop import Rules, dense, has_nan, unbroadcast
from ..core.mode import Sent
from ..ops.indexing import Scattered


def careful_rules(
    kind: type[Variable[Any]], rules: Rules, node: Node, grad: Any, positions: Sequence[int]
) -> dict[int, Array]:
    """What `rules` send back, without the NaNs that zeros gave birth to. Observers see this."""
    parts = keeping_zeros(kind, rules, node, dense(grad), positions)
    if (observer := thread.mode.observer) and observer.watches_backward:
        arrays = {position: dense(part) for position, part in parts.items()}
        sent = [Sent(p, part, unbroadcast(part, node, p)) for p, part in arrays.items()]
        observer.sent_back(node, grad, sent)
    return parts


def keeping_zeros(
    kind: type[Variable[Any]], rules: Rules, node: Node, grad: Any, positions: Sequence[int]
) -> dict[int, Array]:
    first = rules(node, grad, positions)
    parts = {position: first[position] for position in positions}
    positions = [p for p in positions if type(parts[p]) is not Scattered]  # those only move values
    if not any(has_nan(dense(parts[p])) for p in positions):
        return parts
    if node.op and node.op.traits.ambiguous:  # there, even a zero gradient may have a limit
        return parts

    # As a tensor, the gradient turns every operator that it meets into an op, which we can observe.
    is_graph = isinstance(grad, Variable)
    carrier = kind.constant(grad) if not is_graph else _cut_off(grad, _meets_infinity(grad, node))
    with _ZerosWin(value_of(carrier)):
        again = rules(node, carrier, positions)
    if is_graph:
        return parts | {
            p: _cut_off(again[p], np.isnan(value_of(parts[p])) & (value_of(again[p]) == 0))
            for p in positions
        }
    return parts | {p: again[p] if is_tracked(again[p]) else value_of(again[p]) for p in positions}


def _meets_infinity(grad: Variable[Any], node: Node) -> Array:
    meets: Array = (value_of(grad) == 0) & ~np.isfinite(node.value)
    return meets


def _cut_off(grad: Array, rescued: Array) -> Array:
    """Make the rescued zeros constants, or the next derivative would meet the same infinity."""
    return np.where(rescued, 0, grad)


class _ZerosWin(Observer):
    """Follows the gradient through a rule. A rule is linear in it, and so is each op on the way."""

    def __init__(self, gradient: Array) -> None:
        self.carriers = {id(gradient): gradient}  # the arrays that were computed from it

    def evaluate(self, op: Op, values: list[Any], options: dict[str, Any]) -> Any:
        sides = [position for position, value in enumerate(values) if id(value) in self.carriers]
        if not sides:
            return super().evaluate(op, values, options)
        output = op.forward(*values, **options)
        if output.dtype.kind != "f":
            return output
        if len(sides) == 1 and len(values) > 1 and has_nan(output):
            mend = _mended_product if op.traits.bilinear and len(values) == 2 else _mended
            output = mend(op, values, options, sides[0], output).astype(output.dtype)
        if "dtype" not in options:
            output = output.astype(np.result_type(*(values[side] for side in sides)), copy=False)
        self.carriers[id(output)] = output
        return output


def _mended(op: Op, values: list[Any], options: dict[str, Any], side: int, output: Array) -> Array:
    """Set to 0 each result that only zeros of the gradient lead to. A NaN finds the others."""
    probe = [_harmless(value) for value in values]
    probe[side] = np.where(values[side] == 0, 0.0, np.nan)
    return np.where(np.isnan(op.forward(*probe, **options)), output, 0)


def _harmless(value: Any) -> Any:
    """Finite numbers other than 0, and all different, so that a matrix of them is regular."""
    if np.result_type(value).kind != "f":
        return value
    others = 2 + np.sin(np.arange(np.size(value)) ** 2.0).reshape(np.shape(value))
    return np.where(np.isfinite(value) & (value != 0), value, others)


def _mended_product(
    op: Op, values: list[Any], options: dict[str, Any], side: int, output: Array
) -> Array:
    """In a sum of products, leave out the terms where a zero of the gradient meets infinity."""
    grad, factor = values[side], value_of(values[1 - side])

    def product(grad: Array, factor: Array) -> Any:
        return op.forward(*((factor, grad) if side else (grad, factor)), **options)

    if factor.dtype == bool:  # a mask selects: what it leaves out is gone, even if it is infinite
        return np.where(product(np.ones_like(grad), factor) > 0, output, 0)
    finite = np.isfinite(factor)
    really_met = product(1.0 * (grad != 0), 1.0 * ~finite) > 0
    return np.where(really_met, output, product(grad, np.where(finite, factor, 0)))
