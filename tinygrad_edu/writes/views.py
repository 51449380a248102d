"""A view remembers its base and how it was taken, and a write to it is a write to the base."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from ..core import Array, Node, Notes, Op, Shape, Variable, next_serial, thread, using
from ..ops.indexing import getitem, is_basic
from ..ops.logits import pass_on_logits
from ..ops.shapes import numbered, reshape_op

P = ParamSpec("P")
T = TypeVar("T")
_lock = threading.RLock()


def one_at_a_time(function: Callable[P, T]) -> Callable[P, T]:
    """Threads that fill different parts of a tensor must not lose each other's writes."""

    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with _lock:
            return function(*args, **kwargs)

    return locked


class Copy(NamedTuple):
    """A way to get a tensor that looks like a view, but is none. Writing to it would be lost."""

    what: str
    to_write_through: str
    allows: tuple[str, ...] = ()  # the writes that NumPy's users mean for the copy alone


ELEMENT = Copy("a single element, or a selection from .data, is a copy", "t[i] = x", ("op=",))
SELECTION = Copy("indexing by an array or a mask makes a copy", "t[i] = x", ("op=", "[]="))
LOOP = Copy("a loop over a vector gives copies of its elements", "t[i] -= x")
RESHAPED = Copy("NumPy had to copy for this reshape", "to it before the reshape")
DETACHED = Copy("detach() gives a snapshot", "to t.data, or to t under no_grad")
OLD_GRADIENT = Copy("a later backward() has replaced this .grad", "to t.grad as it is now")
STATE = Copy("state_dict() holds snapshots", "to the parameter's .data, or use load_state_dict")


class Memory:
    """What a base shares with its views. Replacing all of its values gives it a new one."""

    writes = 0  # to a part of it
    unstamped: Sequence[Any] = ()  # the indices of the latest of those
    _stamps: Array | None = None
    former: Node | None = None  # the base's last node, if it has been rebound since
    copy: Copy | None = None
    original: Callable[[], object]  # gives what it is a copy of, or None once that is gone

    def note_write(self, index: Any, shape: Shape) -> None:
        self.writes, self.shape = self.writes + 1, shape
        self.unstamped = [*self.unstamped, index]
        if len(self.unstamped) > 64:
            self.stamps()

    @one_at_a_time
    def stamps(self) -> Array:
        """For each element, the number of the last write to it."""
        if self._stamps is None:
            self._stamps = np.zeros(self.shape, np.int64)
        for number, index in enumerate(self.unstamped, self.writes - len(self.unstamped) + 1):
            self._stamps[index] = number
        self.unstamped = ()
        return self._stamps


def memory_of(base: Variable[Any]) -> Memory:
    memory: Memory = base._memory or Memory()
    base._memory = memory
    return memory


def mark_as_copy(tensor: Variable[Any], copy: Copy, original: Variable[Any] | None = None) -> None:
    """Refuse writes to `tensor`: always, or for as long as anybody could look at `original`."""
    memory = memory_of(tensor)
    memory.copy = copy
    memory.original = object if original is None else weakref.ref(base_of(original))


class View:
    """`op(parent, **options)`, or `parent.data` if there is no op."""

    __slots__ = ("_is_data", "base", "memory", "node", "op", "options", "outer", "seen", "serial")

    def __init__(
        self, parent: Variable[Any], op: Op | None, options: dict[str, Any], node: Node | None
    ) -> None:
        self.outer: View | None = parent._source if type(parent._source) is View else None
        self.base: Variable[Any] = self.outer.base if self.outer else parent
        self.op, self.options, self.serial = op, options, next_serial()
        self._is_data: bool = op is None or bool(self.outer and self.outer._is_data)
        self.catch_up(node)

    def catch_up(self, node: Node | None = None) -> None:
        """Accept all writes so far. Without a node, the view is taken anew at the next read."""
        self.node, self.memory = node, memory_of(self.base)
        self.seen = self.memory.writes

    def refuse_if_stale(self) -> None:
        if self.is_stale() and not self._follows_base():
            raise RuntimeError(
                "this tensor is a view (a slice, a reshape, a transpose or .data) of another one, "
                "whose elements have been changed since. For the new values, take the view again. "
                "For the old ones, take a .copy() of it before the change."
            )

    def _follows_base(self) -> bool:
        """Take the view again, if its kind of tensor leaves no doubt that this is meant."""
        if self.memory.former:
            self.base = self.base.result_class.of(self.memory.former)
        elif not self.base.views_follow or self.serial < self.base.node.notes.rebound:
            return False
        self.catch_up()
        return True

    def current(self, tensor: Variable[Any]) -> Node:
        if self.memory is not self.base._memory or self.seen < self.memory.writes:
            self.refuse_if_stale()
        if self.node is None:
            node = self.taken_again().node
            self.node = Node(node.value, Notes()) if self.is_data() else node
            self.node.notes.tensor = weakref.ref(tensor)
        return self.node

    def is_stale(self) -> bool:
        memory = self.memory
        if memory is not self.base._memory:
            return True
        if self.seen < memory.writes:
            if self.of(memory.stamps()).max(initial=0) > self.seen:
                return True
            self.seen = memory.writes
        return False

    def chain(self) -> list[View]:
        """The views from the base down to this one."""
        views = [self]
        while outer := views[-1].outer:
            views.append(outer)
        return views[::-1]

    def shorten_chain(self, shape: Shape) -> None:
        """A loop such as `x = x[1:]; x += 1` lengthens the chain for ever: join the early steps."""
        views = self.chain()
        if len(views) > 16 and (positions := views[-4].positions(shape)).flags.writeable:
            views[-4].outer, views[-4].op = None, getitem
            views[-4].options = {"index": np.unravel_index(positions, shape)}

    def is_data(self) -> bool:
        """Whether it was taken through `.data`, at any step."""
        return self._is_data

    def of(self, array: Array) -> Array:
        """The same view of another array of the base's shape."""
        for view in self.chain():
            array = view.op.forward(array, **view.options) if view.op else array
        return array

    def positions(self, shape: Shape) -> Array:
        """Where each element lies in the flattened base. So no view needs an inverse."""
        return self.of(numbered(shape))

    def taken_again(self) -> Any:
        """The view of the base as that is now, with the base's graph."""
        tensor: Any = self.base
        with using(recording=True):
            for view in self.chain():
                if view.op is getitem:  # which need not wait for pending writes
                    tensor = tensor[view.options["index"]]
                elif view.op:
                    tensor = view.op(tensor, **view.options)
        return tensor


def view_in(tensor: Variable[Any]) -> View | None:
    return tensor._source if type(tensor._source) is View else None


def base_of(tensor: Variable[Any]) -> Variable[Any]:
    """The tensor that a write to this one would change."""
    return tensor._source.base if type(tensor._source) is View else tensor


def reshaped_view(parent: Variable[Any], shape: Sequence[int]) -> Any:
    """A reshape that is a view even where NumPy has to copy."""
    result: Any = reshape_op(parent, shape=shape)
    if view_in(result) is None:
        view = View(parent, reshape_op, {"shape": shape}, result.node)
        result._source, result._memory = view, None
    return result


def rebind(tensor: Variable[Any], node: Node) -> None:
    """Make `tensor` a name for other values. Unlike a write, this leaves its views as they are."""
    before = tensor.node
    if tensor._memory and not view_in(tensor):
        tensor._memory.former = Node(before.value, Notes()) if before.op is None else before
    tensor._source, tensor._memory = node, None
    node.notes.name, node.notes.tensor = before.notes.name, weakref.ref(tensor)
    node.notes.rebound = next_serial()


def is_plain_leaf(tensor: Variable[Any]) -> bool:
    """Whether it may simply be given new values: it has no graph, and is no view or snapshot."""
    is_copy = tensor._memory and tensor._memory.copy
    return tensor.node.op is None and view_in(tensor) is None and not is_copy


def data_of(tensor: Variable[Any]) -> Any:
    """`tensor.data`: a view of all of it, without the graph."""
    if observer := thread.mode.observer:
        observer.read(tensor)
    is_ready = type(tensor._source) in (Node, View)  # pending writes can wait until it is read
    data = tensor.result_class.constant(tensor.node.value if is_ready else np.empty(0))
    data._source = View(tensor, None, {}, data._source if is_ready else None)
    return data


def detached(tensor: Variable[Any]) -> Any:
    """`tensor.detach()`. PyTorch's users would expect a write to it to update a parameter."""
    snapshot, base = tensor.result_class.constant(tensor.node.value), base_of(tensor)
    node, is_parameter = base.node, type(base) is not base.result_class
    if node.notes.is_gradient or (node.op is None and (node.requires_grad or is_parameter)):
        mark_as_copy(snapshot, DETACHED)
    elif base._memory and base._memory.copy in (DETACHED, STATE):
        mark_as_copy(snapshot, base._memory.copy)
    return snapshot


def row_in_loop(tensor: Any, index: int) -> Any:
    row = tensor[index]
    if not row.ndim:
        mark_as_copy(row, LOOP, tensor)
    return row


def link(parent: Variable[Any], result: Variable[Any], op: Op, options: dict[str, Any]) -> None:
    """`op` has rearranged `parent`. The result is a view exactly where NumPy's is."""
    node, before = result._source, parent.node
    if before.notes.logits:
        pass_on_logits(node, op, before, options)
    # A slice is a view even if another thread has given the parent a new array meanwhile.
    if before.value.ndim and (
        np.may_share_memory(node.value, before.value)
        or (node.value.ndim and "index" in options and is_basic(options["index"]))
    ):
        result._source = View(parent, op, options, node)
    elif node.value.size:
        is_data = (view := view_in(parent)) and view.is_data()  # so a write is meant for the base
        by_index = SELECTION if node.value.ndim and not is_data else ELEMENT
        mark_as_copy(result, by_index if "index" in options else RESHAPED, parent)
