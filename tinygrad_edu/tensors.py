"""`Tensor`: a name for a node of the graph, which behaves like a NumPy array."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Number
from typing import Any, Never, Self

import numpy as np

from . import ops
from .core import (
    Array,
    Axis,
    Data,
    Node,
    Notes,
    Op,
    Shape,
    Variable,
    is_tracked,
    own_copy,
    read_only,
    using,
    value_of,
)  # fmt: skip
from .core.backprop import accumulate, gradients_behind, run_rules, run_rules_on_tensors
from .core.operands import fitted
from .guards.conversions import check_explicit, check_implicit
from .guards.dispatch import call_numpy
from .guards.habits import Habits, count, refuse
from .guards.limits import rules_with_limits
from .guards.zero_gradients import careful_rules
from .ops import selection
from .ops.indexing import getitem
from .writes import assignment, updates, views
from .writes.pending import Pending, latest


class Tensor(Variable["Tensor"], Habits):
    """An array that remembers how it was computed.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    Tensor([2., 4.])
    """

    __slots__ = ()
    __pandas_priority__ = 5000  # makes `series * tensor` ours to answer

    def __init__(
        self, data: Data, requires_grad: bool = False, name: str | None = None, dtype: Any = None
    ) -> None:
        if not isinstance(requires_grad, bool | np.bool_):
            raise TypeError(
                f"Tensor takes the values, and then requires_grad=True or False, but found "
                f"{requires_grad!r:.40}: for a tensor of some shape, write tg.zeros(2, 3)"
            )
        check_explicit(data)
        value = value_of(data) if dtype is None else ops.astype(value_of(data), dtype)
        if requires_grad and value.dtype.kind != "f":
            if dtype is not None:
                raise TypeError(f"a gradient needs a float dtype, but found dtype={value.dtype}")
            value = value.astype(np.float64)
        node = Node(own_copy(value), Notes(), bool(requires_grad))
        node.notes.name, node.notes.tensor = name, weakref.ref(self)
        self._source, self._memory, self.serial = node, None, node.serial

    # What it holds

    @property
    def shape(self) -> Shape:
        return latest(self).value.shape

    @property
    def ndim(self) -> int:
        return latest(self).value.ndim

    @property
    def size(self) -> int:
        return count(latest(self).value.size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return latest(self).value.dtype

    @property
    def name(self) -> str | None:
        return latest(self).notes.name

    @name.setter
    def name(self, name: str | None) -> None:
        latest(self).notes.name = name

    @property
    def op(self) -> Op | None:
        """The op that computed it, or None for a leaf."""
        return self.node.op

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The operands of that op, as they were then."""
        kind = self.result_class
        return tuple(tensor_at(x, kind) if type(x) is Node else x for x in self.node.inputs)

    def numpy(self) -> Array:
        """The values, read-only. Later updates of the tensor do not change them."""
        return read_only(np.asarray(value_of(self)))

    def item(self) -> Any:
        if (value := value_of(self)).size != 1:
            raise ValueError(f"expected a tensor with one element, but found shape {self.shape}")
        return value.item()

    def numel(self) -> int:
        return latest(self).value.size

    def tolist(self) -> Any:
        check_explicit(self)
        return value_of(self).tolist()

    def detach(self) -> Tensor:
        """A snapshot of the values, without the graph."""
        return views.detached(self)  # type: ignore[no-any-return]

    def _as_option(self) -> Array:
        if is_tracked(self):
            raise TypeError(
                "found a tensor that requires a gradient in an option or an index, where it would "
                "get none: pass it as a positional input, or detach() it"
            )
        return value_of(self)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self.node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        updates.set_requires_grad(self, bool(wanted))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        return updates.gradient_tensor(self)  # type: ignore[no-any-return]

    @grad.setter
    def grad(self, grad: Data | None) -> None:
        updates.set_gradient(self, grad)

    def backward(self, gradient: Data | None = None, create_graph: bool = False) -> None:
        """Add this tensor's gradient to `.grad` of everything that it was computed from."""
        node = self.node
        if not create_graph:
            return accumulate(backpropagate(node, _seed(node, gradient)))
        with using(recording=True):
            gradients = backpropagate(node, seed_for(node, gradient, True), create_graph=True)
            accumulate({source: _new_name(grad) for source, grad in gradients.items()})

    # Writes

    @property
    def data(self) -> Tensor:
        """A view of the values without the graph. Writing to it changes this tensor."""
        return views.data_of(self)  # type: ignore[no-any-return]

    @data.setter
    def data(self, data: Data) -> None:
        assignment.assign(self, data, "an update of .data")

    def assign(self, data: Data) -> Self:
        """Replace the values by others of the same shape. Nothing is recorded."""
        assignment.assign(self, data, "assign")
        return self

    def zero_(self) -> Self:
        return self.assign(np.zeros(self.shape, self.dtype))

    def __setitem__(self, index: Any, data: Data) -> None:
        assignment.set_item(self, index, data)

    def _in_place(self, op: Op, other: Data) -> Self:
        assignment.in_place(self, op, other)
        return self

    _rearranged = views.link
    _added_to = updates.added_to

    def __iadd__(self, other: Data) -> Self:
        return self._in_place(ops.add, other)

    def __isub__(self, other: Data) -> Self:
        return self._in_place(ops.subtract, other)

    def __imul__(self, other: Data) -> Self:
        return self._in_place(ops.multiply, other)

    def __itruediv__(self, other: Data) -> Self:
        return self._in_place(ops.divide, other)

    def __ifloordiv__(self, other: Data) -> Self:
        return self._in_place(ops.floor_divide, other)

    def __imod__(self, other: Data) -> Self:
        return self._in_place(ops.remainder, other)

    def __ipow__(self, other: Data) -> Self:
        return self._in_place(ops.power, other)

    def __imatmul__(self, other: Data) -> Self:
        return self._in_place(ops.matmul, other)

    def __iand__(self, other: Data) -> Self:
        return self._in_place(selection.bitwise_and, other)

    def __ior__(self, other: Data) -> Self:
        return self._in_place(selection.bitwise_or, other)

    def __ixor__(self, other: Data) -> Self:
        return self._in_place(selection.bitwise_xor, other)

    # Operators. `op.apply(x)` is `op(x)`, by a quicker route through Python.

    def __add__(self, other: Data) -> Tensor:
        return ops.add.apply(self, other)

    def __radd__(self, other: Data) -> Tensor:
        return ops.add.apply(other, self)

    def __sub__(self, other: Data) -> Tensor:
        return ops.subtract.apply(self, other)

    def __rsub__(self, other: Data) -> Tensor:
        return ops.subtract.apply(other, self)

    def __mul__(self, other: Data) -> Tensor:
        return ops.multiply.apply(self, other)

    def __rmul__(self, other: Data) -> Tensor:
        return ops.multiply.apply(other, self)

    def __truediv__(self, other: Data) -> Tensor:
        return ops.divide.apply(self, other)

    def __rtruediv__(self, other: Data) -> Tensor:
        return ops.divide.apply(other, self)

    def __floordiv__(self, other: Data) -> Tensor:
        return ops.floor_divide.apply(self, other)

    def __rfloordiv__(self, other: Data) -> Tensor:
        return ops.floor_divide.apply(other, self)

    def __mod__(self, other: Data) -> Tensor:
        return ops.remainder.apply(self, other)

    def __rmod__(self, other: Data) -> Tensor:
        return ops.remainder.apply(other, self)

    def __pow__(self, other: Data) -> Tensor:
        return ops.power.apply(self, other)

    def __rpow__(self, other: Data) -> Tensor:
        return ops.power.apply(other, self)

    def __matmul__(self, other: Data) -> Tensor:
        return ops.matmul.apply(self, other)

    def __rmatmul__(self, other: Data) -> Tensor:
        return ops.matmul.apply(other, self)

    def __neg__(self) -> Tensor:
        return ops.negative.apply(self)

    def __pos__(self) -> Tensor:
        return ops.copy(self)

    def __abs__(self) -> Tensor:
        return ops.abs(self)

    def __getitem__(self, index: Any) -> Tensor:
        item = self._source.item(self, index) if type(self._source) is Pending else None
        return getitem.apply(self, index=index) if item is None else item

    def __eq__(self, other: Data) -> Tensor:  # type: ignore[override]
        return NotImplemented if _is_no_number(other) else ops.equal(self, other)

    def __ne__(self, other: Data) -> Tensor:  # type: ignore[override]
        return NotImplemented if _is_no_number(other) else ops.not_equal(self, other)

    __hash__ = object.__hash__  # by identity, so that tensors can be keys

    def __lt__(self, other: Data) -> Tensor:
        return ops.less(self, other)

    def __le__(self, other: Data) -> Tensor:
        return ops.less_equal(self, other)

    def __gt__(self, other: Data) -> Tensor:
        return ops.greater(self, other)

    def __ge__(self, other: Data) -> Tensor:
        return ops.greater_equal(self, other)

    def __and__(self, other: Data) -> Tensor:
        return selection.bitwise_and(self, other)

    def __or__(self, other: Data) -> Tensor:
        return selection.bitwise_or(self, other)

    def __xor__(self, other: Data) -> Tensor:
        return selection.bitwise_xor(self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Tensor:
        return selection.invert(self)

    # Ops as methods

    def abs(self) -> Tensor:
        return ops.abs(self)

    def sqrt(self) -> Tensor:
        return ops.sqrt(self)

    def square(self) -> Tensor:
        return ops.square(self)

    def reciprocal(self) -> Tensor:
        return ops.reciprocal(self)

    def exp(self) -> Tensor:
        return ops.exp(self)

    def expm1(self) -> Tensor:
        return ops.expm1(self)

    def log(self) -> Tensor:
        return ops.log(self)

    def log1p(self) -> Tensor:
        return ops.log1p(self)

    def sin(self) -> Tensor:
        return ops.sin(self)

    def cos(self) -> Tensor:
        return ops.cos(self)

    def tan(self) -> Tensor:
        return ops.tan(self)

    def arctan(self) -> Tensor:
        return ops.arctan(self)

    def sigmoid(self) -> Tensor:
        return ops.sigmoid(self)

    def tanh(self) -> Tensor:
        return ops.tanh(self)

    def relu(self) -> Tensor:
        return ops.relu(self)

    def softplus(self) -> Tensor:
        return ops.softplus(self)

    def silu(self) -> Tensor:
        return ops.silu(self)

    def copy(self) -> Tensor:
        return ops.copy(self)

    def ravel(self) -> Tensor:
        return ops.ravel(self)

    def flatten(self) -> Tensor:
        return ops.copy(self).ravel()

    clone = copy

    def leaky_relu(self, alpha: float = 0.01) -> Tensor:
        return ops.leaky_relu(self, alpha)

    def elu(self, alpha: float = 1.0) -> Tensor:
        return ops.elu(self, alpha)

    def gelu(self, approximate: str = "none") -> Tensor:
        return ops.gelu(self, approximate)

    def clip(self, min: Data | None = None, max: Data | None = None) -> Tensor:
        return ops.clip(self, min, max)

    def sum(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.sum(self, axis, keepdims=keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.min(self, axis, keepdims=keepdims)

    def prod(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.prod(self, axis, keepdims=keepdims)

    def logsumexp(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.logsumexp(self, axis, keepdims=keepdims)

    def argmax(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.argmin(self, axis, keepdims=keepdims)

    def any(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axis = None, *, keepdims: bool = False, **other: Never) -> Tensor:
        return refuse(other) if other else ops.all(self, axis, keepdims=keepdims)

    def var(
        self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False, **other: Never
    ) -> Tensor:
        return refuse(other) if other else ops.var(self, axis, ddof=ddof, keepdims=keepdims)

    def std(
        self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False, **other: Never
    ) -> Tensor:
        return refuse(other) if other else ops.std(self, axis, ddof=ddof, keepdims=keepdims)

    def norm(
        self, ord: Any = None, axis: Axis = None, keepdims: bool = False, **other: Never
    ) -> Tensor:
        return refuse(other) if other else ops.norm(self, ord, axis, keepdims)

    def cumsum(self, axis: int | None = None, **other: Never) -> Tensor:
        return refuse(other) if other else ops.cumsum(self, axis)

    def cumprod(self, axis: int | None = None, **other: Never) -> Tensor:
        return refuse(other) if other else ops.cumprod(self, axis)

    def argsort(self, axis: int | None = -1, **other: Never) -> Tensor:
        return refuse(other) if other else ops.argsort(self, axis)

    def take(self, indices: Data, axis: int | None = None) -> Tensor:
        return ops.take(self, indices, axis)

    def repeat(self, repeats: Data, axis: int | None = None) -> Tensor:
        return ops.repeat(self, repeats, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return ops.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return ops.trace(self, offset, axis1, axis2)

    def softmax(self, axis: Axis = -1, **other: Never) -> Tensor:
        return refuse(other) if other else ops.softmax(self, axis)

    def log_softmax(self, axis: Axis = -1, **other: Never) -> Tensor:
        return refuse(other) if other else ops.log_softmax(self, axis)

    def dot(self, other: Data) -> Tensor:
        return ops.dot(self, other)

    def astype(self, dtype: Any) -> Tensor:
        return ops.astype(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        if len(axes) == 2 and (self.ndim != 2 or axes[0] % 2 == 0):
            raise ValueError(
                f"transpose{axes} on shape {self.shape} does not swap two axes: as in NumPy, it "
                f"takes the new order of all axes. Write swapaxes{axes}, or .T for a matrix."
            )
        return ops.transpose(self, axes[0] if len(axes) == 1 and axes != (0,) else axes or None)

    @property
    def T(self) -> Tensor:
        return ops.transpose(self)

    @property
    def mT(self) -> Tensor:
        return ops.swapaxes(self, -1, -2)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return ops.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axis = None, **other: Never) -> Tensor:
        return refuse(other) if other else ops.squeeze(self, axis)

    def expand_dims(self, axis: int | Shape, **other: Never) -> Tensor:
        return refuse(other) if other else ops.expand_dims(self, axis)

    def broadcast_to(self, shape: Shape) -> Tensor:
        return ops.broadcast_to(self, shape)

    def flip(self, axis: Axis = None, **other: Never) -> Tensor:
        return refuse(other) if other else ops.flip(self, axis)

    # Meeting NumPy and Python

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if dtype is None or np.dtype(dtype).kind not in "iub":  # an integer has no gradient
            check_implicit(self, sys._getframe(1), to_array=True, copy=bool(copy))
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_numpy(function, args, kwargs)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no length: read it with item()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(partial(views.row_in_loop, self), range(len(self)))

    def __contains__(self, number: Data) -> bool:
        return bool(ops.equal(self, number).any())

    def __bool__(self) -> bool:
        return bool(value_of(self))

    def __float__(self) -> float:
        check_implicit(self, sys._getframe(1), to_array=False, copy=False)
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        return operator.index(value_of(self))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        start = f"{type(self).__name__}("
        if (view := views.view_in(self)) and view.is_stale() and not self.views_follow:
            return f"{start}<a view of shape {self.shape}, whose base has been changed since>)"
        details = [np.array2string(self.numpy(), separator=", ", prefix=start)]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            details.append(f"dtype={self.dtype}")
        if self.requires_grad:
            details.append(f"op={self.op}" if self.op else "requires_grad=True")
        if self.name is not None:
            details.append(f"name={self.name!r}")
        return f"{start}{', '.join(details)})"

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
        """A pickled or copied tensor is a new leaf: the graph stays behind."""
        check_explicit(self)
        state = (self.requires_grad, self.name, updates.gradient_of(self), self.node.notes.grad_age)
        return _rebuilt, (type(self), value_of(self), *state)


Tensor.result_class = Tensor
_ON_TENSORS = partial(run_rules_on_tensors, Tensor)


def backpropagate(
    output: Node, seed: Any, create_graph: bool = False, sources: Sequence[Node] = ()
) -> dict[Node, Array]:
    """The gradient of every node under `output`, or as far back as `sources`. Stores nothing."""
    rules = _ON_TENSORS if create_graph else run_rules
    with_limits = partial(rules_with_limits, Tensor, rules, output, seed)
    return gradients_behind(
        output, seed, sources, rules, partial(careful_rules, Tensor, with_limits)
    )


def tensor_at(node: Node, kind: type[Variable[Any]] = Tensor) -> Any:
    """The tensor that names `node`. If that is gone or has moved on, a new one."""
    tensor = node.notes.tensor and node.notes.tensor()
    if tensor is not None and latest(tensor) is node and type(tensor._source) is not Pending:
        return tensor
    fresh = kind.of(node)
    if tensor is None:
        node.notes.tensor = weakref.ref(fresh)
    return fresh


def seed_for(output: Node, gradient: Any, create_graph: bool) -> Any:
    """Where a backward pass starts. For a higher derivative, `gradient` keeps its graph."""
    seed = _seed(output, gradient)
    if not create_graph:
        return seed
    return _new_name(ops.astype(gradient, seed.dtype) if is_tracked(gradient) else seed)


def _seed(output: Node, gradient: Data | None) -> Array:
    value = output.value
    if not output.requires_grad:
        raise RuntimeError(
            f"backward found a constant of shape {value.shape}, with no graph behind it: create "
            "the inputs with requires_grad=True, and compute the output outside no_grad()"
        )
    if gradient is None and value.size == 1:
        return np.ones(value.shape, value.dtype) if value.ndim else value.dtype.type(1)
    origin = f"the result of {output.op}" if output.op else "a tensor"
    if gradient is None:
        raise ValueError(
            f"backward expected a scalar, but found {origin} with shape {value.shape}: reduce it "
            "with .sum() or .mean(), or pass a gradient of that shape"
        )
    return fitted(value_of(gradient), value, f"backward on {origin}")


def _new_name(grad: Any) -> Any:
    """A tensor of its own for a gradient, so that a write to it reaches no other."""
    return Tensor.of(grad.node) if isinstance(grad, Variable) else Tensor.constant(grad)


def _rebuilt(kind: type[Tensor], value: Array, requires_grad: bool, *noted: Any) -> Tensor:
    value = value.astype(value.dtype.char)  # NumPy's own dtype object, which ops compare quickest
    notes = Notes()
    tensor = kind.of(Node(value, notes, requires_grad))
    (notes.name, notes.grad, notes.grad_age), notes.tensor = noted, weakref.ref(tensor)
    return tensor


def _is_no_number(other: Any) -> bool:
    """None, text and the likes of `pytest.approx` get to answer a comparison themselves."""
    return not (isinstance(other, Number | list | tuple | range) or hasattr(other, "shape"))
