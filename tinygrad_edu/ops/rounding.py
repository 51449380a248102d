"""Rounding. A staircase is flat between its steps, so its slope is 0."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Op, register_op


def _staircase(name: str, rounded: Callable[..., Any]) -> Op:
    def forward(x: Array, **options: Any) -> Any:
        return rounded(x, **options) if x.dtype.kind == "f" or options else x.copy()

    return register_op(name, forward, lambda grad, output, x, **options: grad * False)


floor = _staircase("round_down", np.floor)
ceil = _staircase("round_up", np.ceil)
trunc = _staircase("round_to_zero", np.trunc)
rounded = _staircase("round_to_nearest", np.round)

# The remainder of a division that rounds towards 0.
fmod = register_op(
    "fmod",
    np.fmod,
    lambda grad, output, x, y: grad,
    lambda grad, output, x, y: -grad * trunc(x / y),
    wording=["{grad}", "-{grad} * trunc({0} / {1})"],
)
