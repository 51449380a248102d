"""The forward pass: calling an op on tensors computes a value and records a node."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from .arrays import PYTHON_NUMBERS, Array, Data
from .mode import Scope, thread
from .operands import as_array, checked, prepare, with_shapes
from .traits import Traits

T = TypeVar("T", covariant=True)

# Nodes are numbered as they are made, so each one is newer than all of its inputs.
next_serial = itertools.count(1).__next__


class Notes:
    """What is written beside a node. A parameter keeps its notes through all of its updates."""

    name: str | None = None
    grad: Any = None
    grad_age = 0  # catches a forgotten zero_grad: see backprop.py
    is_gradient = False  # whether the node is itself some tensor's `.grad`
    rebound = 0  # views that are older than this serial were taken of other values
    logits: Any = None  # of a sigmoid's output: see ops/logits.py
    tensor: Callable[[], Any] | None = None  # a weak reference to the tensor that names the node


class Node:
    """A value, and how it was computed. A node never changes."""

    __slots__ = (
        "input_values", "inputs", "notes", "op", "options", "requires_grad", "scope", "serial",
        "tracked", "value",
    )  # fmt: skip

    def __init__(
        self,
        value: Array,
        notes: Notes,
        requires_grad: bool = False,
        op: Op | None = None,  # None for a leaf, which needs none of what follows
        inputs: Sequence[Any] = (),  # a node for each tensor, and plain data as it was given
        input_values: Sequence[Any] = (),
        tracked: Sequence[int] = (),  # the positions of the inputs that need a gradient
        options: dict[str, Any] = {},  # noqa: B006
        scope: Scope = None,
    ) -> None:
        self.value = value
        self.notes = notes
        self.requires_grad = requires_grad
        self.op = op
        self.inputs = inputs
        self.input_values = input_values
        self.tracked = tracked
        self.options = options
        self.scope = scope
        self.serial = next_serial()


class Variable(Generic[T]):
    """A name for a node: a write points it at a new one. `Tensor` adds operators and methods."""

    __slots__ = ("__weakref__", "_memory", "_source", "serial")
    result_class: ClassVar[type[Variable[Any]]]  # what ops on this kind of tensor return
    views_follow: ClassVar[bool] = False  # whether its views show later writes, or refuse
    shares_ties: ClassVar[bool] = True  # whether pooling splits a gradient among equal maxima

    _source: Any  # the node itself or, as for a view, something that can find it: see writes/
    _memory: Any
    serial: int  # of its first node

    @classmethod
    def of(cls, node: Node) -> Self:
        """A new tensor that points at `node`."""
        tensor = object.__new__(cls)
        tensor._source, tensor._memory, tensor.serial = node, None, node.serial
        return tensor

    @classmethod
    def constant(cls, value: Array) -> Self:
        """A new tensor around `value`, which nobody else may write to."""
        return cls.of(Node(value, Notes()))

    @property
    def node(self) -> Node:
        """The node that the tensor points at now."""
        if observer := thread.mode.observer:
            observer.read(self)
        source = self._source
        return source if type(source) is Node else source.current(self)

    def _rearranged(self, result: Variable[Any], op: Op, options: dict[str, Any]) -> None:
        """`op` has picked or moved this tensor's elements, so `result` may be a view of it."""

    def _added_to(self, total: Any) -> Any:
        """This tensor was a `.grad`, which has now grown to `total`. Returns the new `.grad`."""


class Op:
    """A name, a NumPy forward, and a `rule(grad, output, *inputs, **options)` for each input."""

    def __init__(self, name: str, forward: Callable[..., Any], *rules: Any, **traits: Any) -> None:
        self.name, self.forward = name, forward
        self.rules: Sequence[Callable[..., Any]] = rules
        self.traits = Traits(**traits)
        self.most_inputs = getattr(forward, "nin", sys.maxsize)  # a ufunc writes into one more

    def __repr__(self) -> str:
        return self.name

    @overload
    def apply(self, x: Variable[T], /, *others: Data, **options: Any) -> T: ...
    @overload
    def apply(self, x: Data, y: Variable[T], /, *others: Data, **options: Any) -> T: ...
    @overload
    def apply(self, x: Data, y: Data, z: Variable[T], /, **options: Any) -> T: ...
    @overload
    def apply(self, /, *operands: Data, **options: Any) -> Array: ...
    def apply(self, /, *operands: Any, **options: Any) -> Any:
        """On plain data, run the forward. On tensors, also record the call in a new node."""
        mode, kind = thread.mode, None  # `kind` becomes the result's class, if it is a tensor
        inputs, values, tracked, plain = [*operands], [], [], []  # the last two hold positions
        for position, operand in enumerate(operands):
            if isinstance(operand, Variable):
                node = inputs[position] = operand.node
                if node.requires_grad and mode.recording:
                    tracked.append(position)
                if kind is None or issubclass(operand.result_class, kind):
                    kind = operand.result_class
                operand = node.value
            elif type(operand) not in PYTHON_NUMBERS:
                plain.append(position)
            values.append(operand)
        if plain or options or not kind or len(values) > self.most_inputs or self.traits.floats:
            prepare(self, values, plain, options, kind is not None, tracked != [])
        try:
            if mode.observer:
                value = mode.observer.evaluate(self, values, options)
            else:
                value = self.forward(*values, **options)
        except (ValueError, IndexError, TypeError) as error:
            raise with_shapes(error, self.name, values) from error
        if kind is None:
            return value
        if value.dtype is not node.value.dtype or value.ndim == 2 == len(values):
            value = checked(self, value, values, options)
            tracked = tracked if value.dtype.kind == "f" else []  # integers have no gradient
        if tracked:
            node = Node(value, Notes(), True, self, inputs, values, tracked, options, mode.scope)
        else:
            node = Node(value, Notes())
        result: Variable[Any] = kind.of(node)
        node.notes.tensor = weakref.ref(result)
        if self.traits.after:
            self.traits.after(result, self, operands[0], options)
        return result

    __call__ = apply


def value_of(data: object) -> Array:
    """The array inside a tensor, or `data` as an array. Callers must not write to it."""
    return data.node.value if isinstance(data, Variable) else as_array(data)


def arraylike(data: object) -> Array:
    """`data` as something with a shape: a tensor stays a tensor, and a list becomes an array."""
    return data if isinstance(data, Variable) else as_array(data)  # type: ignore[return-value]


def is_tracked(data: object) -> bool:
    """Whether an op on `data` would be recorded."""
    return isinstance(data, Variable) and thread.mode.recording and data.node.requires_grad
