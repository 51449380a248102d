"""`Module` and `Parameter`, with PyTorch's rules for what belongs to a module."""

import copy
import functools
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from ... import nn
from ...core import Variable
from ..devices import check_device, dtype_asked_for
from ..dtypes import numpy_dtype
from ..tensors import Tensor, expect_floats


class Parameter(Tensor, nn.Parameter):  # type: ignore[misc]
    __slots__ = ()
    constant = Tensor.constant  # what is made from a parameter is no parameter

    def __init__(self, data: Any = None, requires_grad: bool = True) -> None:
        data = Tensor() if data is None else data
        if not isinstance(data, Variable):
            raise TypeError(f"Parameter expected a tensor, but found {type(data).__name__}")
        if requires_grad:
            expect_floats(data.node.value.dtype)
        nn.Parameter.__init__(self, data, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """A copied model starts without gradients."""
        copied = copy.copy(self)
        copied.grad = None
        return copied

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Listing(list[Any]):
    """A list, as the tools expect, which `next` can take from as from PyTorch's iterators."""

    def __next__(self) -> Any:
        if not self:
            raise StopIteration
        return self.pop(0)


class _Children(dict[str, Any]):
    """`module._modules`, which some textbooks write to."""

    owner: "Module"

    def __setitem__(self, name: str, module: Any) -> None:
        self.owner.add_module(name, module)


class Module(nn.Module):
    """Only parameters, buffers and modules that are its attributes belong to it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, Variable) or isinstance(value, nn.Parameter):
            super().__setattr__(name, value)
        elif isinstance(vars(self).get(name), nn.Parameter):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter, so its replacement must be one too: "
                f"wrap it in nn.Parameter, or assign to .{name}.data"
            )
        else:
            object.__setattr__(self, name, value)

    def _members(self) -> list[tuple[str, Any]]:
        held = [*vars(self).items(), *((str(key), item) for key, item in self._entries())]
        buffers = [(name, vars(self).get(name)) for name in self._buffers]
        return [
            *(pair for pair in held if isinstance(pair[1], nn.Parameter)),
            *(pair for pair in buffers if pair[1] is not None),
            *(pair for pair in held if isinstance(pair[1], nn.Module)),
        ]

    @property
    def _modules(self) -> _Children:
        children = _Children(pair for pair in self._members() if isinstance(pair[1], nn.Module))
        children.owner = self
        return children

    @property
    def _parameters(self) -> Mapping[str, Any]:
        return MappingProxyType(dict(self.named_parameters(recurse=False)))

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Listing:
        named = (pair for pair in super().named_parameters() if isinstance(pair[1], nn.Parameter))
        return _listing(named, prefix, recurse)

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Listing:
        named = self._named(lambda item: not isinstance(item, nn.Parameter | nn.Module))
        return _listing(named, prefix, recurse)

    def named_modules(self, *, prefix: str = "") -> Listing:
        return _listing(super().named_modules(), prefix)

    def named_children(self) -> Listing:
        return Listing(super().named_children())

    def parameters(self, recurse: bool = True) -> Listing:
        return Listing(item for _, item in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Listing:
        return Listing(item for _, item in self.named_buffers(recurse=recurse))

    def modules(self) -> Listing:
        return Listing(super().modules())

    def children(self) -> Listing:
        return Listing(super().children())

    def get_submodule(self, target: str) -> Any:
        return functools.reduce(getattr, filter(None, target.split(".")), self)

    get_parameter = get_buffer = get_submodule

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Views of the parameters and buffers. To keep their values, `copy.deepcopy` the result."""
        state = self._state().items()
        return OrderedDict((prefix + key, x if keep_vars else x.detach()) for key, x in state)

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> Any:
        for path, module in self.named_modules():
            if hasattr(type(module), "materialize_for") and hasattr(state_dict, "get"):
                module.materialize_for(state_dict, f"{path}." if path else "")
        return super().load_state_dict(state_dict, strict)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        dtype = dtype_asked_for(*args, **kwargs)
        return self if dtype is None else self.astype(numpy_dtype(dtype))

    def float(self) -> Self:
        return self.astype(np.float32)

    def double(self) -> Self:
        return self.astype(np.float64)

    def cpu(self) -> Self:
        return self

    def cuda(self, device: Any = None) -> None:
        check_device("cuda")


def _listing(named: Iterable[tuple[str, Any]], prefix: str, recurse: bool = True) -> Listing:
    wanted = (pair for pair in named if recurse or "." not in pair[0])
    return Listing((f"{prefix}.{path}".strip("."), item) for path, item in wanted)
