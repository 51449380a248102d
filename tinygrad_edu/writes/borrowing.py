"""Running a user's function with other nodes in its tensors, as jit and gradcheck do."""

import weakref
from typing import Any, NamedTuple

from ..core import Array, Node, Notes, Observer, Variable, next_serial, using


class Loan(NamedTuple):
    """A tensor as it was found."""

    node: Node
    source: Any
    memory: Any

    @property
    def is_view(self) -> bool:
        return self.source is not self.node


class Borrower(Observer):
    """Takes over each tensor that is older than itself, when that is first used."""

    def __init__(self) -> None:
        self.first_serial = next_serial()
        self.loans: dict[Variable[Any], Loan] = {}

    def substitute(self, tensor: Variable[Any], node: Node) -> Node:
        """The node that `tensor` is to point at, in place of `node`."""
        raise NotImplementedError

    def read(self, tensor: Variable[Any]) -> None:
        if tensor.serial < self.first_serial and tensor not in self.loans:
            with using(observer=None):
                node = tensor.node
                self.loans[tensor] = Loan(node, tensor._source, tensor._memory)
                point(tensor, self.substitute(tensor, node))

    def give_back(self) -> None:
        for tensor, loan in self.loans.items():
            tensor._source, tensor._memory = loan.source, loan.memory


def leaf_like(node: Node, value: Array, requires_grad: bool) -> Node:
    """A leaf with the node's name, but with no gradient yet."""
    notes = Notes()
    notes.name, notes.is_gradient = node.notes.name, node.notes.is_gradient
    return Node(value, notes, requires_grad)


def point(tensor: Variable[Any], node: Node) -> None:
    """Swap the node of a borrowed tensor. Unlike a write, this leaves its views valid."""
    tensor._source, node.notes.tensor = node, weakref.ref(tensor)
