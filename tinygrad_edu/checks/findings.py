"""What `diagnose` reports."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..core import Node
from ..tensors import Tensor, tensor_at

Kind: TypeAlias = Literal[
    "non-finite", "disconnected", "unscaled", "symmetric", "linear", "double-softmax",
    "overconfident", "dead", "saturated", "vanishing", "exploding",
]  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """One thing that keeps a model from learning.

    `value` is the number that the message is about, such as the input that gave birth to a NaN or
    the share of dead units. docs/checking.md lists it for each kind.
    """

    kind: Kind
    origin: Node
    value: float
    message: str
    fix: str

    @property
    def node(self) -> Tensor:
        """The tensor at which the trouble begins."""
        return tensor_at(self.origin)  # type: ignore[no-any-return]

    @property
    def op(self) -> str:
        """The name of the op that made `node`."""
        return self.origin.op.name if self.origin.op else "input"

    def __repr__(self) -> str:
        return f"{self.kind}: {self.message}. Fix: {self.fix}."
