"""Writes down the NumPy calls that a function makes on `Symbol`s."""

from collections.abc import Callable
from threading import get_ident
from typing import Any

import numpy as np

from ..core import Array, Shape
from .errors import TraceError, refusal
from .program import Program, Value, constant, guard


class Recorder:
    def __init__(self) -> None:
        self.program = Program()
        self._thread: int | None = get_ident()
        self.operands: list[Array] | None = None  # of the op whose forward is running
        self.run_instead: dict[str, Callable[..., Any]] = {}  # where only the shapes matter
        self.refused: TraceError | None = None
        self.before_guard: Callable[[Value], None] = lambda step: None

    @property
    def open(self) -> bool:
        """To another thread, which may be looking at the weights, a symbol is just its array."""
        return self._thread == get_ident()

    def close(self) -> None:
        self._thread = None

    @property
    def in_op(self) -> bool:
        """A forward can always be called as it is instead, if its operands are as they were."""
        return self.operands is not None

    def record(self, function: Any, args: tuple[Any, ...], result: Any) -> Value:
        """Add a step whose result, this time, was `result`."""
        if all(arg.data is not None for arg in args if type(arg) is Value):
            return constant(result)
        step = Value(function, args, result.shape, result.dtype, _order(result))
        self.program.steps.append(step)
        return step

    def branch(self, condition: Value, taken: bool) -> bool:
        if self.in_op:
            self.refuse("a branch", "")
        self.before_guard(self.record(guard, (condition, taken), np.True_))
        return taken

    def refuse(self, problem: str, fix: str) -> None:
        """The function goes on, so that an error of its own, such as a bad label, comes first."""
        self.refused = self.refused or refusal(problem, fix)
        if self.in_op:
            raise self.refused


def _order(array: Array) -> Shape | None:
    if array.ndim < 2 or array.flags.c_contiguous:
        return None
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
