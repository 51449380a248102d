"""Runs a function again and again from one state, in float64, and leaves no trace."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core import Array, Node, Op, Variable, using
from ..tensors import Tensor
from ..writes.borrowing import Borrower, leaf_like, point


class Sandbox(Borrower):
    """Borrows each tensor from outside as it is first used: weights, statistics, the random key."""

    @contextmanager
    def entered(self) -> Iterator["Sandbox"]:
        try:
            with using(recording=True, observer=self), np.errstate(all="ignore"):
                yield self
        finally:
            self.give_back()

    def substitute(self, tensor: Variable[Any], node: Node) -> Node:
        return leaf_like(node, widened(node.value), node.requires_grad)

    def evaluate(self, op: Op, values: list[Any], options: dict[str, Any]) -> Any:
        values[:] = map(widened, values)  # in place, because the node keeps this list for its rules
        if np.dtype(options.get("dtype", int)).kind == "f" and op.rules:  # a cast, and not a draw
            options = {**options, "dtype": np.dtype(np.float64)}
        return widened(op.forward(*values, **options))

    def rewind(self, variables: Mapping[Tensor, Node]) -> None:
        """Put every borrowed tensor back as it was found, and give the variables their nodes."""
        for tensor, loan in self.loans.items():
            point(tensor, self.substitute(tensor, loan.node))
        for tensor, node in variables.items():
            point(tensor, node)


def widened(value: Array) -> Array:
    narrow = isinstance(value, np.ndarray | np.generic) and value.dtype.char in "ef"
    return value.astype(np.float64) if narrow else value
