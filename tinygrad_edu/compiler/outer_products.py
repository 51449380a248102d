"""A weight's gradient from one sample is an outer product: a column times a row.

If only the update reads it, the matrix need never exist. The program checks and scales its two
factors instead, and keeps them for whoever asks for `.grad` later.
"""

import numpy as np

from ..core import Array
from ..core.backprop import Deferred
from .program import Program, Slot, Value, base_of, guard, rewritten

_LARGE = 2048  # elements


class OuterProduct(Deferred):
    """A gradient that is kept as its two factors, until somebody reads it."""

    def __init__(self, column: Array, row: Array) -> None:
        self.factors = [column, row]

    def dense(self) -> Array:
        column, row = self.factors
        return column.dot(row)  # type: ignore[no-any-return]


def with_factored_gradients(program: Program) -> Program:
    """Write the slots `column` and `row` in place of each such gradient."""
    for slot, value in [*program.writes.items()]:
        if slot.field == "_grad" and slot not in program.inputs and _is_outer_product(value):
            del program.writes[slot]
            for field, factor in zip(("column", "row"), value.args, strict=True):
                program.writes[Slot(slot.holder, field)] = factor
    if not any(slot.field == "column" for slot in program.writes):
        return program
    return rewritten(rewritten(program, _checked_by_factors), _scaled_by_column)


def _is_outer_product(value: Value) -> bool:
    if type(value) is not Value or value.function is not np.matmul or value.size < _LARGE:
        return False
    column, row = value.args
    return column.shape[1:] == (1,) and len(row.shape) == 2 and column.dtype == row.dtype


def _checked_by_factors(step: Value) -> Value:
    """Backward looks for NaN in a sum of squares. A product of finite factors has none."""
    if step.function is not guard or step.args[1] or step.args[0].function is not np.not_equal:
        return step
    squares, again = step.args[0].args
    if squares is not again or squares.function is not np.vdot:
        return step
    gradient = base_of(squares.args[0])
    if squares.args[0] is not squares.args[1] or not _is_outer_product(gradient):
        return step
    sums = tuple(Value(np.vdot, (x, x), (), x.dtype) for x in gradient.args)
    total = Value(np.add, sums, (), gradient.dtype)
    return step.with_args(Value(np.less, (total, np.inf), (), np.dtype(bool)), True)


def _scaled_by_column(step: Value) -> Value:
    if step.function is not np.multiply or not _is_outer_product(product := step.args[0]):
        return step
    (column, row), scale = product.args, step.args[1]
    if getattr(scale, "shape", ()) or step.dtype != column.dtype:
        return step
    scaled = Value(np.multiply, (column, scale), column.shape, step.dtype)
    return Value(np.matmul, (scaled, row), step.shape, step.dtype)
