"""Runs a function again and again from one state, in float64, and leaves no trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..arrays import Array
from ..graph import Node, Op, next_serial
from ..mode import using

_STATE = ("_value", "_requires_grad", "_grad", "_grad_age", "op")


class Sandbox:
    """Borrows each tensor from outside as it is first used: weights, statistics, the random key."""

    def __init__(self) -> None:
        self._first_serial = next_serial()
        self._originals: dict[Node, list[Any]] = {}
        self._starts: dict[Node, Array] = {}

    @contextmanager
    def entered(self) -> Iterator["Sandbox"]:
        hooks = {"touch": self.borrow, "evaluate": _in_float64, "watch": None}
        try:
            with using(recording=True, **hooks), np.errstate(all="ignore"):
                yield self
        finally:
            for node, state in self._originals.items():
                for name, setting in zip(_STATE, state, strict=True):
                    setattr(node, name, setting)

    def borrow(self, *operands: Any) -> None:
        for node in operands:
            if (
                isinstance(node, Node)
                and node.serial < self._first_serial
                and node not in self._originals
            ):
                self._originals[node] = [getattr(node, name) for name in _STATE]
                node._value = self._starts[node] = widened(node._value)
                node._grad, node._grad_age, node.op = None, 0, None

    def has_used(self, node: Node) -> bool:
        return node in self._originals

    def rewind(self) -> None:
        for node, value in self._starts.items():
            node._value, node._grad, node._grad_age = value, None, 0


def widened(value: Array) -> Array:
    narrow = isinstance(value, np.ndarray | np.generic) and value.dtype.char in "ef"
    return value.astype(np.float64) if narrow else value


def _in_float64(op: Op, values: list[Array], options: dict[str, Any]) -> Array:
    values[:] = map(widened, values)  # in place, because the node saves this list for its rules
    if op.name == "astype" and options["dtype"].kind == "f":
        options = {"dtype": np.dtype(np.float64)}
    return widened(op.forward(*values, **options))
