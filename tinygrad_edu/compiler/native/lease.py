"""Between two steps of a training loop, usually nobody looks at the weights.

So native code keeps the tensors that it updates, until somebody asks one of them for its node.
While that lease lasts they need no checking and no fetching, which is most of a tiny step's time.
"""

from typing import Any

import numpy as np

from ...core import Array, Node, Variable
from ...guards.sharing import is_only_holder
from ..outer_products import OuterProduct
from ..program import Slot
from .memory import Block, View

_CALLS_BETWEEN_TRIES = 64  # after a lease that ended before it was of any use


class Lease:
    def __init__(self, tensors: dict[str, Variable[Any]], slots: dict[Slot, View]) -> None:
        self.tensors, self.slots = tensors, slots
        self.arrays: tuple[Array, ...] | None = None  # of the slots, while the lease lasts
        self.was_used = True
        self._wait = 0

    def renew(self) -> None:
        """Take the tensors, if nobody else has hold of any part of them."""
        self._wait -= 1
        if not self.was_used and self._wait > 0:
            return
        if any(type(tensor._source) is not Node for tensor in self.tensors.values()):
            return
        self.was_used, self._wait, self.arrays = False, _CALLS_BETWEEN_TRIES, ()
        leased = {holder: _Leased(self, tensor) for holder, tensor in self.tensors.items()}
        found = [leased[slot.holder].own_array(slot.field) for slot in self.slots]
        # From here on, another thread that wants a tensor sets `arrays` to None.
        if all(map(_fits, found, self.slots.values())) and self.arrays is not None:
            self.arrays = tuple(found)


class _Leased:
    """Stands where a tensor has its node, as a view does."""

    __slots__ = ("kept", "lease")
    node = None

    def __init__(self, lease: Lease, tensor: Variable[Any]) -> None:
        self.lease = lease
        self.kept = tensor._source
        tensor._source = self

    def current(self, tensor: Variable[Any]) -> Node:
        self.lease.arrays, tensor._source = None, self.kept
        return self.kept  # type: ignore[no-any-return]

    def own_array(self, field: str) -> Any:
        """The array of a slot, or None if somebody else could see it change."""
        if not (is_only_holder(self, "kept") and is_only_holder(self.kept, "notes")):
            return None
        if field == "_value":
            return self.kept.value if is_only_holder(self.kept, "value") else None
        grad = self.kept.notes.grad if is_only_holder(self.kept.notes, "grad") else None
        if field == "_grad":
            return grad
        return grad.factors[field == "row"] if type(grad) is OuterProduct else None


def _fits(array: Any, view: View) -> bool:
    base: object = array.base if type(array) is np.ndarray else None
    return type(base) is Block and array.dtype == view.dtype and array.shape == view.shape
