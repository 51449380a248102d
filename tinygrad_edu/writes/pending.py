"""Writes to parts of a tensor, which wait for the next read and then make one node together.

Each `t[i] = x` would otherwise copy all of `t`, so filling it row by row would be quadratic.
"""

import weakref
from typing import Any

import numpy as np

from .. import ops
from ..core import Array, Node, Notes, Variable, thread, using
from ..guards.sharing import is_only_holder
from ..ops.indexing import getitem, is_basic, setitem
from .views import ELEMENT, View, mark_as_copy

_COST_OF_A_WRITE = 64  # what keeping one costs, in elements


class Pending:
    def __init__(self, start: Node, stamp: int) -> None:
        self.start, self.stamp = start, stamp  # the node and the count of writes before these
        self.pieces: list[Node | float] = []
        self.indices: list[Any] = []
        self.has_graph = start.op is not None
        self.room = start.value.size

    def add(self, index: Any, piece: Node | float) -> None:
        self.pieces.append(piece)
        self.indices.append(index)
        self.room -= _COST_OF_A_WRITE
        if isinstance(piece, Node):
            self.room -= piece.value.size
            self.has_graph |= piece.requires_grad

    def current(self, tensor: Variable[Any]) -> Node:
        """Carry out the writes."""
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

    def item(self, tensor: Variable[Any], index: Any) -> Any:
        """`tensor[index]` if that is as it was, or is one of the pieces. Otherwise None."""
        is_leaf_in_use = self.start.requires_grad and not self.has_graph and thread.mode.recording
        if is_leaf_in_use or not is_basic(index):
            return None
        stamps, kind = tensor._memory.stamps()[index], tensor.result_class
        last = stamps.max(initial=0) - self.stamp - 1
        item: Any
        if last < 0:
            item = getitem(kind.of(self.start), index=index)
        elif is_same_index(self.indices[last], index) and isinstance(self.pieces[last], Node):
            item = ops.copy(kind.of(self.pieces[last]))
        else:
            return None
        item._source, item._memory = item.node, None
        if isinstance(stamps, np.ndarray):
            item._source = View(tensor, getitem, {"index": index}, item._source)
        else:
            mark_as_copy(item, ELEMENT, tensor)
        return item


def is_same_index(first: Any, second: Any) -> bool:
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
