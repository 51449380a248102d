"""`Parameter`: a tensor that a module trains."""

from typing import Any

from ..tensors import Tensor
from ..writes.views import base_of, view_in


class Parameter(Tensor):
    """A tensor that `Module.parameters` lists, and that stays listed while it is frozen."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, name: str | None = None, dtype: Any = None
    ) -> None:
        if isinstance(data, Tensor) and _looks_tied(data):
            raise ValueError(
                "this Parameter would be a copy of another one, and not tied to it. To tie them, "
                "keep the same parameter in both layers (b.weight = a.weight), and transpose or "
                "slice it in forward. To start from a copy, write nn.Parameter(values.detach())."
            )
        super().__init__(data, requires_grad, name, dtype)


def _looks_tied(data: Tensor) -> bool:
    base, view = base_of(data), view_in(data)
    return (
        isinstance(data, Parameter) if view is None else is_parameter(base) and not view.is_data()
    )


def is_parameter(item: Any) -> bool:
    """A plain leaf that requires a gradient counts too, or it would silently go untrained."""
    return isinstance(item, Parameter) or (
        isinstance(item, Tensor) and item.requires_grad and item.op is None
    )


class _Path(str):
    """A name that a module gave, as opposed to one that the user chose."""


def adopt(tensor: Tensor, path: str) -> None:
    """Call a parameter by its place in the largest module that has listed it."""
    if type(tensor) is Tensor:
        tensor.__class__ = Parameter  # or freezing it would take it out of the model
    name = tensor.name
    if name is None or (isinstance(name, _Path) and not name.endswith(f".{path}")):
        tensor.name = _Path(path)
