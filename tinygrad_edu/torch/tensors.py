"""`Tensor`: the library's own, with PyTorch's methods in the place of NumPy's.

The layers and tools take it as it is. So where NumPy and PyTorch use one name for two things, the
attribute serves both: `x.size` is a number that can be called, and `x.dtype` is a NumPy dtype too.
"""

from __future__ import annotations

import math
import operator
import warnings
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import tensors
from ..core import PYTHON_NUMBERS, Node, Notes, Shape, Variable, is_tracked, value_of
from ..core.operands import as_array, user_frame
from ..guards.conversions import check_explicit
from ..guards.habits import Count, Missing
from ..writes import assignment, updates, views
from ..writes.pending import has_graph, latest
from . import dtypes, linalg, sampling, writing  # noqa: F401  (they fill the table of methods)
from .devices import CPU, check_device, dtype_asked_for
from .dtypes import BY_NUMPY, CASTS, DTYPES, cast, dtype_of, numpy_dtype, promoted
from .printing import GradFn, described
from .spelling import METHODS, absence, only, sizes_in

_COMPUTED = views.Copy("detach() of a computed tensor is a snapshot here", "to the original itself")
_LACKING = """
    register_hook stride storage untyped_storage data_ptr as_strided resize_ set_ pin_memory
    share_memory_ to_sparse layout real imag mode kthvalue quantile nanmean nansum cummax cummin
"""
_retained: weakref.WeakSet[Notes] = weakref.WeakSet()


class Size(tuple[int, ...]):
    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def _as_option(self) -> Shape:
        return tuple(self)

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    if not TYPE_CHECKING:

        def __getitem__(self, index):
            item = tuple.__getitem__(self, index)
            return Size(item) if type(item) is tuple else item


class _SizeMethod(Count):
    """The number of elements, for NumPy code. Called, it is PyTorch's `size()`."""

    sizes: Shape

    def __call__(self, dim: int | None = None) -> Any:  # type: ignore[override]
        if dim is not None and not -len(self.sizes) <= dim < len(self.sizes):
            raise IndexError(f"dim={dim} is out of range for shape {self.sizes}")
        return Size(self.sizes) if dim is None else self.sizes[dim]


if TYPE_CHECKING:  # the methods come from tables, and NumPy's signatures would mislead an editor
    Base: Any
else:
    Base = tensors.Tensor


class Tensor(Base):  # type: ignore[misc]
    """`Tensor(data)` and `Tensor(2, 3)` have the default dtype. `torch.tensor` finds the data's."""

    __slots__ = ()
    views_follow, shares_ties = True, False
    device, is_cuda, is_cpu, is_sparse = CPU, False, True, False

    def __init__(self, *args: Any, device: Any = None) -> None:
        check_device(device)
        super().__init__(legacy_values(args, dtypes.default_float()))

    # What it holds

    @property
    def shape(self) -> Size:
        return Size(latest(self).value.shape)

    @property
    def size(self) -> _SizeMethod:
        value = latest(self).value
        size = _SizeMethod(value.size)
        size.sizes = value.shape
        return size

    @property
    def dtype(self) -> dtypes.dtype:
        return BY_NUMPY[latest(self).value.dtype]

    def dim(self) -> int:
        return latest(self).value.ndim

    def element_size(self) -> int:
        return dtype_of(self).itemsize

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __index__(self) -> int:
        return operator.index(value_of(self).reshape(()))

    def __eq__(self, other: object) -> Any:
        is_number = isinstance(other, Variable | int | float | np.generic)
        return self.eq(other) if is_number else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        is_number = isinstance(other, Variable | int | float | np.generic)
        return self.ne(other) if is_number else super().__ne__(other)

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        """In `np.sqrt(2) * x`, NumPy's number counts as one of Python's."""
        if method == "__call__" and len(args) == 2 and isinstance(args[0], np.generic):
            args = tuple(promoted(*args, floats=ufunc is np.divide))
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __repr__(self) -> str:
        return described(self.node)

    def __format__(self, spec: str) -> str:
        return format(str(self) if self.ndim and not spec else self.item(), spec)

    # Dtypes and devices

    def to(self, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
        converted = cast(self, dtype_asked_for(*args, **kwargs))
        return self.clone() if copy and converted is self else converted

    def type(self, dtype: Any = None, non_blocking: bool = False) -> Any:
        names = {f"torch.{name.title()}Tensor": DTYPES[key] for key, name in CASTS.items()}
        if dtype is None:
            return next(name for name, found in names.items() if found is self.dtype)
        return cast(
            self, names[dtype] if isinstance(dtype, str) else getattr(dtype, "dtype", dtype)
        )

    def type_as(self, other: Any) -> Any:
        return cast(self, other.dtype)

    def cpu(self) -> Self:
        return self

    def cuda(self, *args: Any, **kwargs: Any) -> None:
        check_device("cuda")

    def new(self, *args: Any) -> Any:
        return self.constant(legacy_values(args, dtype_of(self)))

    def new_tensor(self, data: Any, *, dtype: Any = None, **options: Any) -> Any:
        return leaf(values_in(data), dtype or self.dtype, **options)

    def new_full(self, size: Any, fill_value: Any, *, dtype: Any = None, **options: Any) -> Any:
        return leaf(np.full(size, value_of(fill_value)), dtype or self.dtype, **options)

    def new_zeros(self, *sizes: Any, size: Any = None, **options: Any) -> Any:
        return self.new_full(sizes_in(sizes, size), 0, **options)

    def new_ones(self, *sizes: Any, size: Any = None, **options: Any) -> Any:
        return self.new_full(sizes_in(sizes, size), 1, **options)

    new_empty, ndimension = new_zeros, dim

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return bool(self.node.requires_grad)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted:
            expect_floats(dtype_of(self))
        updates.set_requires_grad(self, bool(wanted))

    @property
    def is_leaf(self) -> bool:
        return self.node.op is None

    @property
    def grad_fn(self) -> GradFn | None:
        return None if self.is_leaf else GradFn(self.node)

    @property
    def grad(self) -> Any:
        node = self.node
        if node.op is None or node.notes in _retained:
            return updates.gradient_tensor(self)
        message = "the .grad of a computed tensor is None, unless you call its retain_grad() first"
        return warnings.warn(message, stacklevel=user_frame()[1])

    @grad.setter
    def grad(self, grad: Any) -> None:
        updates.set_gradient(self, grad)

    def retain_grad(self) -> None:
        if not self.requires_grad:
            raise RuntimeError("retain_grad() expected a tensor that requires a gradient")
        notes = self.node.notes
        if not self.is_leaf and notes not in _retained:
            notes.grad = None  # only later passes count
            _retained.add(notes)

    def backward(
        self,
        gradient: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """The graph is always retained, which `retain_graph=False` allows."""
        super().backward(gradient, create_graph)

    def detach(self) -> Any:
        """A view without the graph. Of a computed tensor a snapshot, so that the graph can go."""
        node = self.node
        detached = self.constant(node.value)
        if has_graph(views.base_of(self)):
            views.mark_as_copy(detached, _COMPUTED, self)
        else:
            detached._source = views.View(self, None, {}, detached._source)
        return detached

    def detach_(self) -> Self:
        if not self.is_leaf:
            views.rebind(self, Node(value_of(self), Notes()))
        return self.requires_grad_(False)  # type: ignore[no-any-return]

    @property
    def data(self) -> Any:
        return views.data_of(self)

    @data.setter
    def data(self, data: Any) -> None:
        if assignment.is_data_of(self, data):
            return  # the second half of `x.data -= y`
        if not isinstance(data, Variable):
            raise TypeError(f".data expected a tensor, but found {type(data).__name__}")
        node, value = self.node, value_of(data)
        if node.op is not None:
            writing.refuse_unrecorded(self.data)
        if node.requires_grad:
            expect_floats(value.dtype)
        updates.refuse_mixed_gradients([node])
        if (value.shape, value.dtype) != (node.value.shape, node.value.dtype):
            updates.clear_gradients([self])
        views.rebind(self, Node(value, node.notes, node.requires_grad))
        updates.mark_updated(node.notes)


Tensor.result_class = Tensor
METHODS["nelement"] = METHODS["numel"]
for _key, _name in CASTS.items():
    METHODS[_name] = lambda input, *, _dtype=DTYPES[_key]: cast(input, _dtype)
for _name, _method in METHODS.items():
    setattr(Tensor, _name, _method)
# A `__getattr__` would say this of every name, but would slow down all the others.
for _name in _LACKING.split():
    setattr(Tensor, _name, Missing(absence(f"{__package__}.Tensor", _name)))


def leaf(
    values: Any,
    dtype: Any = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Any:
    """A new tensor with a copy of an array. The keywords are those of every constructor."""
    check_device(device)
    only("constructors", pin_memory=(pin_memory, False))
    values = values.astype(numpy_dtype(dtype, values.dtype), order="C")
    if requires_grad:
        expect_floats(values.dtype)
    node = Node(values if values.ndim else values[()], Notes(), bool(requires_grad))
    return tensors.tensor_at(node, Tensor)


def items_in(data: Any) -> list[Any]:
    """The numbers, arrays and tensors in nested lists and tuples."""
    items = [data]
    while any(issubclass(kind, list | tuple) for kind in set(map(type, items))):
        items = [inner for x in items for inner in (x if isinstance(x, list | tuple) else [x])]
    return items


def values_in(data: Any) -> Any:
    """An array. Python's floats are float64 in it, so that no digit is lost before a cast."""
    if isinstance(data, list | tuple) and not set(map(type, items_in(data))) <= PYTHON_NUMBERS:
        data = [values_in(item) for item in data]
        return np.stack(data) if len({item.shape for item in data}) == 1 else as_array(data)
    if type(data) is np.ndarray and data.dtype == np.float16:
        raise TypeError("there are no float16 tensors here: convert with .astype(np.float32)")
    check_explicit(data)
    return value_of(data)


def legacy_values(args: tuple[Any, ...], dtype: Any) -> Any:
    """The arguments of `Tensor(...)` and `LongTensor(...)`: sizes, or else the data."""
    if len(args) == 1 and not isinstance(args[0], int | np.integer | Size):
        if isinstance(args[0], float):
            raise TypeError(f"expected sizes or a list, but found {args[0]}: use torch.tensor(x)")
        if is_tracked(args[0]):
            raise TypeError("this would drop the tensor's graph: use it as it is, or x.float()")
        return values_in(args[0]).astype(dtype)
    return np.zeros(sizes_in(args) if args else 0, dtype)


def expect_floats(dtype: np.dtype[Any]) -> None:
    if dtype.kind != "f":
        raise RuntimeError(
            f"only floats can require a gradient, but found {dtype}: write 1.0 for 1, or .float()"
        )
