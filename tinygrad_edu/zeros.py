"""A zero gradient stays zero, even where the local derivative is infinite or undefined.

In floating point 0 * inf is NaN, so a branch that `where` did not take would poison the result.
No rule has to know this: a rule that gave NaN runs again, and here its products are told that a
zero which came from the gradient wins.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array, keep_float32
from .graph import Node, Op, is_tracked, value_of
from .mode import using
from .ops.arithmetic import divide, multiply
from .ops.indexing import Scattered

# The ops that multiply elements of two inputs, and at most add up the results.
_PRODUCTS = {"multiply", "matmul", "linear", "einsum", "rescale", "sum_of_products"}
_PRODUCTS |= {"conv2d", "conv2d_input", "conv2d_weight"}


def has_nan(grad: Array) -> bool:
    if type(grad) is np.ndarray:  # argmax makes one quick pass, on one core, and stops at a NaN
        flat = grad.ravel("K")  # no copy, even of a transposed array
        return len(flat) > 0 and math.isnan(flat.item(flat.argmax()))
    if isinstance(grad, Node):
        return has_nan(grad._value)
    squares = np.vdot(grad, grad)  # NaN only if an element is
    return bool(squares != squares)


def keeping_zeros(run_rules: Callable[[Array], Any], grad: Array, node: Node) -> dict[int, Array]:
    """The gradients that `run_rules(grad)` returns, without the NaNs that zeros gave birth to."""
    first = run_rules(grad)
    parts: dict[int, Array] = dict(enumerate(first)) if isinstance(first, list) else first
    if not any(type(part) is not Scattered and has_nan(part) for part in parts.values()):
        return parts

    # As a node, the gradient turns every operator that it meets into an op, which we can watch.
    if isinstance(grad, Node):
        carrier = _cut_off(grad, (grad._value == 0) & ~np.isfinite(node.saved[0]))
    else:
        carrier = node.constant(grad)
    start = value_of(carrier)
    from_gradient = {id(start): start}

    def evaluate(op: Op, values: list[Array], options: dict[str, Any]) -> Array:
        output = op.forward(*values, **options)
        carries = [id(value) in from_gradient for value in values]
        if any(carries):
            if op is divide and carries[0]:
                output = np.where(values[0] == 0, 0, output)
            elif op.name == "solve" and carries[1]:
                output = np.where((values[1] == 0).all(-2, keepdims=True), 0, output)
            elif op.name in _PRODUCTS and len(values) == 2:
                output = _product_with_zeros(op, values, options, carries.index(True), output)
            output = output if "dtype" in options else keep_float32(output, values)
            from_gradient[id(output)] = output
        return output

    with using(evaluate=evaluate):
        again = run_rules(carrier)
    if isinstance(grad, Node):
        return {
            p: _cut_off(again[p], np.isnan(value_of(part)) & (value_of(again[p]) == 0))
            for p, part in parts.items()
        }
    return {p: again[p] if is_tracked(again[p]) else value_of(again[p]) for p in parts}


def _cut_off(grad: Array, rescued: Array) -> Array:
    """Make the rescued zeros constants, or the next derivative would meet the same infinity."""
    return np.where(rescued, 0, grad)


def _product_with_zeros(
    op: Op, values: list[Array], options: dict[str, Any], side: int, output: Array
) -> Array:
    grad, factor = values[side], value_of(values[1 - side])
    if op is multiply and factor.dtype == bool:
        return np.where(factor, output, 0)  # a mask selects: what it leaves out is gone

    def product(grad: Array, factor: Array) -> Array:
        return op.forward(*((factor, grad) if side else (grad, factor)), **options)

    finite = np.isfinite(factor)
    really_met = product(1.0 * (grad != 0), 1.0 * ~finite) > 0
    return np.where(really_met, output, product(grad, np.where(finite, values[1 - side], 0)))
