"""`t[i] = x` and `t += x`: each does what it does in NumPy, or is an error."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core import (
    Array,
    Data,
    DuckArray,
    Node,
    Notes,
    Op,
    Shape,
    Variable,
    is_tracked,
    thread,
    using,
    value_of,
)  # fmt: skip
from ..core.operands import converted, fitted, snapshot
from ..ops.indexing import getitem
from .pending import Pending, has_graph, is_same_index, latest, point_at
from .updates import mark_updated, refuse_mixed_gradients, update
from .views import View, base_of, memory_of, one_at_a_time, view_in


def set_item(tensor: Variable[Any], index: Any, data: Data) -> None:
    """`tensor[index] = data`."""
    index = snapshot(index)
    view = _view_of(tensor, data)
    if view and view.op is getitem and is_same_index(view.options["index"], index):
        return  # the second half of `t[i] += x`, whose first half has written through
    Write(tensor, "[]=").store(index, data)


def assign(tensor: Variable[Any], data: Data, purpose: str) -> None:
    """Replace all values by others of the same shape, without recording where they came from."""
    if is_data_of(tensor, data):
        return  # the second half of `t.data -= x`
    if leaf := _updatable(tensor):
        return _update(tensor, fitted(value_of(data), leaf.value, purpose))
    write = Write(tensor, "assign")
    write.refuse_unrecorded(data)
    write.store(..., fitted(value_of(data), latest(tensor).value, purpose))


def in_place(tensor: Variable[Any], op: Callable[[Any, Any], Any], other: Any) -> None:
    """`tensor op= other`."""
    is_update = type(op) is Op and (type(tensor._source) is View or not thread.mode.recording)
    if is_update and (leaf := _updatable(tensor)):
        value = op(leaf.value, other.node.value if isinstance(other, Variable) else other)
        if value.shape == leaf.value.shape and value.dtype == leaf.value.dtype:
            return _update(tensor, value)
    write = Write(tensor, "op=")
    if not write.is_recorded and isinstance(other, Variable):
        other = other.constant(other.node.value)
    # What is written stays a function of the old values, even under no_grad.
    old = write.view.taken_again() if write.view and write.has_graph else tensor
    mode = thread.mode
    recording, mode.recording = mode.recording, write.has_graph or write.is_recorded
    try:
        new = op(old, other)
        before = latest(old).value
        if new.shape != before.shape:
            raise ValueError(
                f"an in-place {op} would change the shape {before.shape} to {new.shape}: "
                "check the other operand's shape, or compute a new tensor"
            )
        if new.dtype != before.dtype and before.dtype.kind == new.dtype.kind:
            new = new.astype(before.dtype)
        write.is_recorded = True
        write.replace(new)
    finally:
        mode.recording = recording


def is_data_of(tensor: Variable[Any], data: object) -> bool:
    view = _view_of(tensor, data)
    return view is not None and view.op is None


def _view_of(tensor: Variable[Any], data: object) -> View | None:
    """How `data` was taken from `tensor`, if it is a view of it and up to date."""
    view = view_in(data) if isinstance(data, Variable) else None
    if view is None or view.is_stale():
        return None
    return view if view.base is base_of(tensor) and view.outer is view_in(tensor) else None


def _updatable(tensor: Variable[Any]) -> Node | None:
    """The node of a leaf, or of the leaf whose `.data` this is, if it only needs new values.

    That is the case in every step of a hand-written optimizer, which then needs no `Write`.
    """
    source = tensor._source
    if type(source) is View and not (source.op or source.outer or source.is_stale()):
        tensor, source = source.base, source.base._source
    if type(source) is not Node or source.op or thread.mode.observer:
        return None
    is_copy = tensor._memory and tensor._memory.copy
    is_in_order = type(source.value) is not np.ndarray or source.value.flags.c_contiguous
    return source if is_in_order and not is_copy else None


def _update(tensor: Variable[Any], value: Array) -> None:
    view = view_in(tensor)
    update([view.base if view else tensor], [value])
    if view:
        view.catch_up()


class Write:
    """One write to a tensor, which may be a view. Making it checks that it is allowed."""

    def __init__(self, tensor: Variable[Any], how: str) -> None:
        if observer := thread.mode.observer:
            observer.read(tensor)
            observer.read(base_of(tensor))
        self.view = view_in(tensor)
        if self.view:
            self.view.refuse_if_stale()
            self.view.shorten_chain(latest(self.view.base).value.shape)
        self.base = base_of(tensor)
        self.views = self.view.chain() if self.view else []
        self.steps = [view for view in self.views if view.op]
        how = ".data" if self.view and self.view.is_data() else how
        self.is_recorded = thread.mode.recording and how in ("op=", "[]=")

        node, self.has_graph = self.node, has_graph(self.base)
        self.shape, self.dtype = node.value.shape, node.value.dtype
        memory = self.base._memory
        copy = memory and memory.copy
        if copy and how not in copy.allows and memory.original() is not None:
            raise RuntimeError(
                f"this write would be lost, because {copy.what}. To change the original, write "
                f"{copy.to_write_through}. To change only the copy, call .copy() on it first, or "
                "write a = a + b for a += b."
            )
        if self.is_recorded and node.requires_grad and not self.has_graph:
            name = node.notes.name or "a tensor"
            raise RuntimeError(
                f"this write would change {name}, which requires a gradient, while the graph is "
                "recording. To update it, write inside `with tg.no_grad():` or to its .data. To "
                "compute with changed values, write to a .copy() of it."
            )
        refuse_mixed_gradients([node])

    @property
    def node(self) -> Node:
        """Not kept, because reading the data to be written may carry out earlier writes."""
        return latest(self.base)

    def refuse_unrecorded(self, data: object) -> None:
        """Whether a gradient should pass through values that no graph explains, only users know."""
        if self.has_graph and not self.is_recorded and isinstance(data, Variable):
            raise RuntimeError(
                "this would write a tensor into a computed one without recording it. To record "
                "it, write t[i] = x outside no_grad and without .data. To let the gradient pass "
                "as if nothing had changed, compute t + (x - t).detach(). If no gradient is "
                "needed, detach() t first."
            )

    def replace(self, new: Any) -> None:
        """Put a tensor that was computed for the purpose in the place of all the values."""
        old, node = self.node.value, new.node
        # Whether a later reshape is a view depends on the order in memory, which NumPy keeps.
        is_moved = type(old) is type(node.value) is np.ndarray and old.strides != node.value.strides
        if self.steps or (is_moved and not old.flags.c_contiguous):
            self.store(..., new)
        else:
            self._replace(node)

    @one_at_a_time
    def store(self, index: Any, data: Data) -> None:
        self.refuse_unrecorded(data)
        index, shape = self._in_base(index, needs_shape=not np.isscalar(data))
        piece = self._piece(data, shape)
        if isinstance(piece, Node) and index is ...:
            with using(recording=piece.requires_grad):  # it may come through a reshaped view
                piece = ops.reshape(self.base.result_class.of(piece), self.shape).node
            if self._can_take_over(piece):
                return self._replace(piece)
        fresh = [view for view in self.views if not view.is_stale()]
        memory = memory_of(self.base)
        if type(self.base._source) is not Pending:
            self.base._source = Pending(self.node, memory.writes)
        pending, varies = self.base._source, _varies(index)
        pending.add(index, piece)
        if varies:  # so nobody can tell which views it touches
            self.base._memory = None
        else:
            memory.note_write(index, self.shape)
        mark_updated(self.node.notes)
        for view in fresh:
            view.catch_up()
        if varies or pending.room < 0:
            pending.current(self.base)

    def _replace(self, node: Node) -> None:
        if node.requires_grad:
            point_at(self.base, node, self.node.notes)
            self.base._memory = None
        else:
            update([self.base], [node.value])
        for view in self.views:
            view.catch_up()

    def _can_take_over(self, piece: Node) -> bool:
        """Whether a piece for all the elements can simply become the base's node."""
        if self.has_graph and not piece.requires_grad:
            return False
        old, new = self.node.value, piece.value
        return all(type(x) is not np.ndarray or x.flags.c_contiguous for x in (old, new))

    def _in_base(self, index: Any, needs_shape: bool) -> tuple[Any, Shape]:
        """The same elements as an index into the base, and their shape. A bad index fails here."""
        if self.view and self.steps:
            if index is ... and len(self.steps) == 1 and self.steps[0].op is getitem:
                index = self.steps[0].options["index"]
            else:
                positions = self.view.positions(self.shape)
                if not positions.flags.writeable:
                    raise ValueError("a broadcast or a diagonal is read-only: write to a .copy()")
                is_whole = positions.size == self.node.value.size and positions.flags.c_contiguous
                if index is ... and is_whole:
                    return ..., positions.shape
                positions = getitem(positions, index=index)
                return np.unravel_index(positions, self.shape), positions.shape
        if index is ... or (not needs_shape and _varies(index)):
            return index, self.shape
        return index, getitem(self.node.value, index=index).shape

    def _piece(self, data: Any, shape: Shape) -> Node | float:
        """What is written, in the base's dtype and in the shape of its place."""
        if self.is_recorded and is_tracked(data):
            if self.dtype.kind != "f":
                raise TypeError(
                    f"a tensor of dtype {self.dtype} cannot hold values that require a gradient: "
                    "convert it with .astype(float) first"
                )
            piece: Any = self.base.result_class.of(data.node)
            piece = ops.astype(piece, self.dtype) if data.dtype != self.dtype else piece
        else:
            piece = converted(value_of(data), self.dtype)
            if isinstance(piece, np.generic) and shape != ():
                return piece.item()  # type: ignore[no-any-return]
        while piece.ndim > len(shape) and piece.shape[0] == 1:
            piece = getitem(piece, index=0)
        piece = piece if piece.shape == shape else ops.broadcast_to(piece, shape)
        return piece.node if isinstance(piece, Variable) else Node(piece, Notes())


def _varies(index: Any) -> bool:
    """Whether the index is made of objects that only stand for arrays."""
    return any(isinstance(part, DuckArray) for part in (index if type(index) is tuple else [index]))
