"""Division into a whole quotient and a remainder: `x // y` and `x % y`."""

import operator

from ..registry import register_op

floor_divide = register_op(
    "floor_divide",
    operator.floordiv,
    lambda grad, output, x, y: grad * False,  # a staircase is flat between its steps
    lambda grad, output, x, y: grad * False,
)
remainder = register_op(
    "remainder",
    operator.mod,
    lambda grad, output, x, y: grad,
    lambda grad, output, x, y: -grad * (x // y),  # x % y is x - y * (x // y)
)
