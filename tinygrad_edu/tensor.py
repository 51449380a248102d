# mypy: disable-error-code="no-any-return"
"""`Tensor`: a node of the graph that behaves like a NumPy array."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any, Self

import numpy as np

from . import ops, updates
from .arrays import Array, Axis, Shape, own_copy, read_only
from .conversions import refuse_hidden_conversion
from .dispatch import call_numpy
from .graph import Node, Op, is_tracked, value_of
from .mode import thread
from .operands import snapshot
from .ops import remainders, selection
from .ops.indexing import getitem


class Tensor(Node):
    """An array that remembers how it was computed.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    Tensor([2., 4.])
    """

    __slots__ = ()
    __pandas_priority__ = 5000  # makes `series * tensor` ours to answer

    def __init__(
        self, data: Any, requires_grad: bool = False, name: str | None = None, dtype: Any = None
    ) -> None:
        value = value_of(data)
        thread.mode.conversions += is_tracked(data)
        if dtype is not None:
            value = ops.astype(value, dtype)
            if requires_grad and value.dtype.kind != "f":
                raise TypeError(f"a gradient needs a float dtype, but found dtype={value.dtype}")
        self._start(own_copy(value))
        self.name = name
        if requires_grad:
            self.requires_grad = True

    # What it holds

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    def numpy(self) -> np.ndarray[Any, Any]:
        """The values, read-only. Later updates of the tensor do not change them."""
        return read_only(np.asarray(value_of(self)))

    def item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"expected a tensor with one element, but found shape {self.shape}")
        return value_of(self).item()

    def numel(self) -> int:
        return self.size

    def tolist(self) -> Any:
        thread.mode.conversions += is_tracked(self)
        return value_of(self).tolist()

    def detach(self) -> Tensor:
        """The same values, without the graph."""
        return self.constant(value_of(self))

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
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if self.op is not None and not wanted:
            raise RuntimeError(f"the result of {self.op} is part of a graph: use detach()")
        if value_of(self).dtype.kind != "f" and wanted:
            self._value = self._value.astype(np.float64)
        self._requires_grad = bool(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        grad = updates.gradient_of(self)
        if grad is not None and not isinstance(self._grad, Node):
            self._grad = self.constant(grad)  # made on demand: most gradients are never read
        return self._grad

    @grad.setter
    def grad(self, grad: Array) -> None:
        updates.set_gradient(self, grad)

    def backward(self, gradient: Array = None, create_graph: bool = False) -> None:
        """Add this tensor's gradient to `.grad` of everything that it was computed from."""
        updates.backward(self, gradient, create_graph)

    # Updates

    @property
    def data(self) -> Tensor:
        """The values without the graph. Writing to them updates this tensor."""
        return _Data(self)

    @data.setter
    def data(self, data: Array) -> None:
        own_data = isinstance(data, _Data) and data.owner is self  # as in `t.data -= x`
        updates.refuse_if_temporary(sys.getrefcount(self) - own_data, self, "t.data = x")
        self._replace(updates.fitted(data, self, "an update of .data"))

    def assign(self, data: Array) -> Self:
        """Replace the values by others of the same shape. Nothing is recorded."""
        updates.refuse_if_temporary(sys.getrefcount(self), self, "assign")
        self._replace(updates.fitted(data, self, "assign"))
        return self

    def zero_(self) -> Self:
        updates.refuse_if_temporary(sys.getrefcount(self), self, "zero_")
        self._replace(own_copy(np.zeros(self.shape, self.dtype)))
        return self

    def __setitem__(self, index: Any, data: Array) -> None:
        updates.refuse_if_temporary(sys.getrefcount(self), self, "t[i] = x")
        updates.refuse_if_recorded(self, data, "t[i] = x")
        self._replace(updates.with_item(self, snapshot(index), data))

    def _replace(self, value: Array) -> None:
        updates.update([self], [value])

    def _in_place(self, op: Op, other: Array) -> Tensor:
        """Update this tensor where nothing is recorded. Elsewhere `t += x` means `t = t + x`."""
        if self.op is None:
            updates.refuse_if_recorded(self, None, f"an in-place {op}")
        result = op(self, other)
        if is_tracked(result):
            return result
        if result.shape != self.shape:
            raise ValueError(
                f"an in-place {op} would change the shape {self.shape} to {result.shape}: "
                "check the other operand's shape, or compute a new tensor"
            )
        keep_dtype = self.dtype.kind == "f"  # integers become floats rather than lose a fraction
        self._replace(result._value.astype(self.dtype, copy=False) if keep_dtype else result._value)
        return self

    def __iadd__(self, other: Array) -> Tensor:
        return self._in_place(ops.add, other)

    def __isub__(self, other: Array) -> Tensor:
        return self._in_place(ops.subtract, other)

    def __imul__(self, other: Array) -> Tensor:
        return self._in_place(ops.multiply, other)

    def __itruediv__(self, other: Array) -> Tensor:
        return self._in_place(ops.divide, other)

    def __ifloordiv__(self, other: Array) -> Tensor:
        return self._in_place(remainders.floor_divide, other)

    def __imod__(self, other: Array) -> Tensor:
        return self._in_place(remainders.remainder, other)

    def __ipow__(self, other: Array) -> Tensor:
        return self._in_place(ops.power, other)

    def __imatmul__(self, other: Array) -> Tensor:
        return self._in_place(ops.matmul, other)

    def __iand__(self, other: Array) -> Tensor:
        return self._in_place(selection.bitwise_and, other)

    def __ior__(self, other: Array) -> Tensor:
        return self._in_place(selection.bitwise_or, other)

    def __ixor__(self, other: Array) -> Tensor:
        return self._in_place(selection.bitwise_xor, other)

    # Operators. `op.apply(x)` is `op(x)`, by a quicker route through Python.

    def __add__(self, other: Array) -> Tensor:
        return ops.add.apply(self, other)

    def __radd__(self, other: Array) -> Tensor:
        return ops.add.apply(other, self)

    def __sub__(self, other: Array) -> Tensor:
        return ops.subtract.apply(self, other)

    def __rsub__(self, other: Array) -> Tensor:
        return ops.subtract.apply(other, self)

    def __mul__(self, other: Array) -> Tensor:
        return ops.multiply.apply(self, other)

    def __rmul__(self, other: Array) -> Tensor:
        return ops.multiply.apply(other, self)

    def __truediv__(self, other: Array) -> Tensor:
        return ops.divide.apply(self, other)

    def __rtruediv__(self, other: Array) -> Tensor:
        return ops.divide.apply(other, self)

    def __floordiv__(self, other: Array) -> Tensor:
        return remainders.floor_divide.apply(self, other)

    def __rfloordiv__(self, other: Array) -> Tensor:
        return remainders.floor_divide.apply(other, self)

    def __mod__(self, other: Array) -> Tensor:
        return remainders.remainder.apply(self, other)

    def __rmod__(self, other: Array) -> Tensor:
        return remainders.remainder.apply(other, self)

    def __pow__(self, other: Array) -> Tensor:
        return ops.power.apply(self, other)

    def __rpow__(self, other: Array) -> Tensor:
        return ops.power.apply(other, self)

    def __matmul__(self, other: Array) -> Tensor:
        return ops.matmul.apply(self, other)

    def __rmatmul__(self, other: Array) -> Tensor:
        return ops.matmul.apply(other, self)

    def __neg__(self) -> Tensor:
        return ops.negative.apply(self)

    def __pos__(self) -> Tensor:
        return ops.copy(self)

    def __abs__(self) -> Tensor:
        return ops.abs(self)

    def __getitem__(self, index: Any) -> Tensor:
        return getitem.apply(self, index=index)

    def __eq__(self, other: Array) -> Tensor:  # type: ignore[override]
        return NotImplemented if _is_no_number(other) else ops.equal(self, other)

    def __ne__(self, other: Array) -> Tensor:  # type: ignore[override]
        return NotImplemented if _is_no_number(other) else ops.not_equal(self, other)

    __hash__ = Node.__hash__  # by identity, so that tensors can be keys

    def __lt__(self, other: Array) -> Tensor:
        return ops.less(self, other)

    def __le__(self, other: Array) -> Tensor:
        return ops.less_equal(self, other)

    def __gt__(self, other: Array) -> Tensor:
        return ops.greater(self, other)

    def __ge__(self, other: Array) -> Tensor:
        return ops.greater_equal(self, other)

    def __and__(self, other: Array) -> Tensor:
        return selection.bitwise_and(self, other)

    def __or__(self, other: Array) -> Tensor:
        return selection.bitwise_or(self, other)

    def __xor__(self, other: Array) -> Tensor:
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

    clone, flatten = copy, ravel

    def leaky_relu(self, alpha: float = 0.01) -> Tensor:
        return ops.leaky_relu(self, alpha)

    def elu(self, alpha: float = 1.0) -> Tensor:
        return ops.elu(self, alpha)

    def gelu(self, approximate: str = "none") -> Tensor:
        return ops.gelu(self, approximate)

    def clip(self, min: Array = None, max: Array = None) -> Tensor:
        return ops.clip(self, min, max)

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.sum(self, axis, keepdims=keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.min(self, axis, keepdims=keepdims)

    def prod(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.prod(self, axis, keepdims=keepdims)

    def logsumexp(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.logsumexp(self, axis, keepdims=keepdims)

    def argmax(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.argmin(self, axis, keepdims=keepdims)

    def any(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return ops.all(self, axis, keepdims=keepdims)

    def var(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return ops.var(self, axis, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return ops.std(self, axis, ddof=ddof, keepdims=keepdims)

    def norm(self, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return ops.norm(self, ord, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        return ops.cumsum(self, axis)

    def softmax(self, axis: Axis = -1) -> Tensor:
        return ops.softmax(self, axis)

    def log_softmax(self, axis: Axis = -1) -> Tensor:
        return ops.log_softmax(self, axis)

    def dot(self, other: Array) -> Tensor:
        return ops.dot(self, other)

    def astype(self, dtype: Any) -> Tensor:
        return ops.astype(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        return ops.transpose(self, axes[0] if len(axes) == 1 and axes != (0,) else axes or None)

    @property
    def T(self) -> Tensor:
        return ops.transpose(self)

    @property
    def mT(self) -> Tensor:
        return ops.swapaxes(self, -1, -2)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return ops.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axis = None) -> Tensor:
        return ops.squeeze(self, axis)

    def expand_dims(self, axis: int | Shape) -> Tensor:
        return ops.expand_dims(self, axis)

    def broadcast_to(self, shape: Shape) -> Tensor:
        return ops.broadcast_to(self, shape)

    def flip(self, axis: Axis = None) -> Tensor:
        return ops.flip(self, axis)

    # Meeting NumPy and Python

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if is_tracked(self):
            refuse_hidden_conversion(sys._getframe(1))
            thread.mode.conversions += 1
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
        return updates.unchanged_rows(map(self.__getitem__, range(len(self))))

    def __contains__(self, number: Array) -> bool:
        return bool(ops.equal(self, number).any())

    def __bool__(self) -> bool:
        return bool(value_of(self))

    def __float__(self) -> float:
        thread.mode.conversions += is_tracked(self)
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
        start = f"{type(self).__name__.replace('_Data', 'Tensor')}("
        details = [np.array2string(self.numpy(), separator=", ", prefix=start)]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            details.append(f"dtype={self.dtype}")
        if self._requires_grad:
            details.append(f"op={self.op}" if self.op else "requires_grad=True")
        if self.name is not None:
            details.append(f"name={self.name!r}")
        return f"{start}{', '.join(details)})"

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
        """A pickled or copied tensor is a new leaf: the graph stays behind."""
        thread.mode.conversions += is_tracked(self)
        kind = Tensor if isinstance(self, _Data) else type(self)
        state = (self._requires_grad, self.name, updates.gradient_of(self), self._grad_age)
        return _rebuilt, (kind, value_of(self), *state)


Tensor.result_class = Tensor


def _rebuilt(kind: type[Tensor], value: Array, *state: Any) -> Tensor:
    value = value.astype(value.dtype.char)  # NumPy's own dtype object, which ops compare quickest
    tensor = object.__new__(kind)._start(value)
    tensor._requires_grad, tensor.name, tensor._grad, tensor._grad_age = state
    return tensor


def _is_no_number(other: Any) -> bool:
    """None, text and the likes of `pytest.approx` get to answer a comparison themselves."""
    return not (isinstance(other, Number | list | tuple | range) or hasattr(other, "shape"))


class _Data(Tensor):
    """What `t.data` returns: a detached tensor whose updates also reach `t`."""

    __slots__ = ("owner",)

    def __init__(self, owner: Tensor) -> None:
        self._start(value_of(owner))
        self.owner = owner

    def _replace(self, value: Array) -> None:
        if value_of(self.owner) is not value_of(self):
            raise RuntimeError("the tensor was updated after this .data was read: read it again")
        self.owner._replace(value)
        self._value = value

    def _in_place(self, op: Op, other: Array) -> Tensor:
        return super()._in_place(op, other.detach() if isinstance(other, Tensor) else other)
