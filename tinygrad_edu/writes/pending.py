"""Writes to parts of a tensor, which wait for the next read and then make one node together.

Each `t[i] = x` would otherwise copy all of `t`, so filling it row by row would be quadratic.
"""

import weakref
from typing import Any

import numpy as np

from .. import ops
from ..core import Array, Node, Notes, Variable, thread, using
from ..core.operands import snapshot
from ..guards.sharing import is_only_holder
from ..ops.indexing import getitem, is_basic, setitem
from .views import ELEMENT, SELECTION, View, mark_as_copy, one_at_a_time

_COST_OF_A_WRITE = 64  # what keeping one costs, in elements
_COST_OF_A_PATCH = 8192  # and what reading from one costs


class Pending:
    def __init__(self, start: Node, stamp: int) -> None:
        self.start, self.stamp = start, stamp  # the node and the count of writes before these
        self.pieces: list[Node | float] = []
        self.indices: list[Any] = []
        self.has_graph = start.op is not None
        self.room = start.value.size
        self.places: Array | None = None  # where in its piece each written element lies
        self.placed = 0  # the number of pieces that `places` knows of

    def add(self, index: Any, piece: Node | float) -> None:
        self.pieces.append(piece)
        self.indices.append(index)
        self.room -= _COST_OF_A_WRITE
        if isinstance(piece, Node):
            self.room -= piece.value.size
            self.has_graph |= piece.requires_grad

    @one_at_a_time
    def current(self, tensor: Variable[Any]) -> Node:
        """Carry out the writes, unless another thread just has."""
        if tensor._source is not self:
            return tensor.node
        if self.has_graph:
            kind = tensor.result_class
            pieces: list[Any] = [kind.of(p) if isinstance(p, Node) else p for p in self.pieces]
            with using(recording=True):
                result = setitem(kind.of(self.start), *pieces, indices=tuple(self.indices))
            return point_at(tensor, result.node, self.start.notes)
        node = Node(self._values(), self.start.notes, self.start.requires_grad)
        tensor._source = node
        return node

    def _values(self) -> Array:
        pieces = [piece.value if isinstance(piece, Node) else piece for piece in self.pieces]
        is_unseen = is_only_holder(self, "start") and is_only_holder(self.start, "value")
        array = self.start.value
        is_own = type(array) is np.ndarray and array.flags.owndata and array.flags.writeable
        if not (is_unseen and is_own) or thread.mode.observer:
            return setitem(array, *pieces, indices=tuple(self.indices))
        for index, piece in zip(self.indices, pieces, strict=True):
            array[index] = piece
        return array

    @one_at_a_time
    def item(self, tensor: Variable[Any], index: Any) -> Any:
        """`tensor[index]` without carrying out the writes, or None if that would not pay."""
        if observer := thread.mode.observer:
            observer.read(tensor)  # which may borrow it, and so carry out the writes
        index = snapshot(index)
        is_leaf_in_use = self.start.requires_grad and not self.has_graph and thread.mode.recording
        may_vary = observer and not is_basic(index)
        if is_leaf_in_use or may_vary or tensor._source is not self:
            return None
        stamps, kind = tensor._memory.stamps()[index], tensor.result_class
        last = stamps.max(initial=0) - self.stamp - 1
        item: Any
        if last < 0:
            item = getitem(kind.of(self.start), index=index)
        elif is_same_index(self.indices[last], index) and isinstance(self.pieces[last], Node):
            item = ops.copy(kind.of(self.pieces[last]))
        else:
            writers = stamps - self.stamp - 1  # the piece that holds each element, if any
            numbers = np.unique(writers[writers >= 0])
            if len(numbers) * (stamps.size + _COST_OF_A_PATCH) > self.start.value.size:
                return None
            item = self._patched(kind, index, {n: writers == n for n in numbers})
        item._source, item._memory = item.node, None
        if is_basic(index) and isinstance(stamps, np.ndarray):
            item._source = View(tensor, getitem, {"index": index}, item._source)
        else:
            mark_as_copy(item, SELECTION if stamps.ndim else ELEMENT, tensor)
        return item

    def _patched(self, kind: type[Variable[Any]], index: Any, masks: dict[int, Array]) -> Any:
        """The old values at `index`, with each piece's new ones where its mask is true."""
        if self.places is None:
            self.places = np.zeros(self.start.value.shape, np.intp)
        for number in range(self.placed, len(self.pieces)):
            piece = self.pieces[number]
            if isinstance(piece, Node):
                value = piece.value
                self.places[self.indices[number]] = np.arange(value.size).reshape(value.shape)
        self.placed = len(self.pieces)

        places, patches = self.places[index], []
        for number, mask in masks.items():
            patch: Any = self.pieces[number]
            if isinstance(patch, Node):
                patch = ops.atleast_1d(kind.of(patch))
                patch = getitem(patch, index=np.unravel_index(places[mask], patch.shape))
            patches.append(patch)
        old = getitem(kind.of(self.start), index=index)
        return setitem(old, *patches, indices=tuple(masks.values()))


def is_same_index(first: Any, second: Any) -> bool:
    first, second = (index if type(index) is tuple else (index,) for index in (first, second))
    return is_basic(first) and is_basic(second) and first == second


def point_at(tensor: Variable[Any], node: Node, earlier: Notes) -> Node:
    """Make `tensor` the name of a node that was computed for it just now."""
    node.notes.name, node.notes.tensor = earlier.name, weakref.ref(tensor)
    node.notes.is_gradient = earlier.is_gradient
    tensor._source = node
    return node


def has_graph(base: Variable[Any]) -> bool:
    source = base._source
    return source.has_graph if type(source) is Pending else latest(base).op is not None


def latest(tensor: Variable[Any]) -> Node:
    """A node with the tensor's shape and dtype, found without carrying out any write."""
    source = tensor._source
    if type(source) is Node:
        return source
    return source.start if type(source) is Pending else source.node or tensor.node
