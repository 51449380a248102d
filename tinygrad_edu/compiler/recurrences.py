"""A weight that every step of a recurrence uses gets a gradient from each: a sum of products.

Put the steps' factors side by side, and that sum is a single product, which is far quicker than
many small ones. In the same way, a bias's gradient becomes a single sum.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from .program import Program, Value, concatenate, reduce, transpose, without_repeats

_MANY = 4  # terms


def with_joined_sums(program: Program) -> Program:
    uses = Counter([*program.outputs, *(x for step in program.steps for x in step.operands)])
    sums: dict[Value, list[Value]] = {}  # the terms of each longest chain of alike ones
    for step in program.steps:
        if step.function is np.add and all(uses[x] == 1 for x in step.args):
            left, right = (sums.get(x, [x]) for x in step.args)
            if _kind(left[0]) and _kind(left[0]) == _kind(right[0]):
                left += right
                sums[step] = left
                for x in step.args:
                    sums.pop(x, None)
    steps: list[Value] = []
    for step in program.steps:
        if len(sums.get(step, [])) >= _MANY:
            step.function, step.args = _as_one(sums[step], steps)
        steps.append(step)
    if len(steps) == len(program.steps):
        return program
    return without_repeats(replace(program, steps=steps))


def _kind(term: Value) -> Any:
    """Equal for terms that can be joined. None for one that cannot."""
    if term.function is transpose:  # as from `x @ w.T`
        kind = _kind(term.args[0])
        return kind and (transpose, kind)
    is_product = term.function is np.matmul
    is_sum = term.function is reduce and term.args[1:3] == (np.add, (0,))
    if not (is_product or is_sum) or any(len(x.shape) != 2 for x in term.operands):
        return None
    return term.function, term.shape, [x.dtype for x in term.operands]


def _as_one(terms: list[Value], steps: list[Value]) -> tuple[Any, tuple[Any, ...]]:
    """The function and the arguments that give the sum. What they need is added to `steps`."""

    def stacked(parts: list[Value]) -> Value:
        shape = sum(part.shape[0] for part in parts), parts[0].shape[1]
        steps.append(Value(concatenate, (0, *parts), shape, parts[0].dtype))
        return steps[-1]

    def transposed(x: Value) -> Value:
        if x.function is transpose:
            return x.args[0]  # type: ignore[no-any-return]
        steps.append(Value(transpose, (x, (1, 0)), x.shape[::-1], x.dtype))
        return steps[-1]

    if terms[0].function is reduce:
        return reduce, (stacked([term.args[0] for term in terms]), *terms[0].args[1:])
    is_turned = terms[0].function is transpose
    products = [term.args[0] for term in terms] if is_turned else terms
    left = stacked([transposed(product.args[0]) for product in products])
    right = stacked([product.args[1] for product in products])
    return np.matmul, (transposed(right), left) if is_turned else (transposed(left), right)
