"""Layers that learn their input's size from the first batch, and then become the usual ones."""

from collections.abc import Mapping
from typing import Any

from ...core import DuckArray, Variable, value_of
from ..tensors import Tensor
from .layers import LAYERS
from .module import Parameter


class UninitializedParameter(Parameter):
    """It has no values yet, but an optimizer can already hold it."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("a lazy layer's parameter has no values yet: call the model on a batch")

    data = property(lambda self: self.new_zeros(0), _refuse)  # textbooks fill it, to no effect
    numel = copy_ = assign = _refuse

    def __repr__(self) -> str:
        return "<UninitializedParameter>"


def _lazy(name: str, size_name: str, axis: int, weight_axis: int) -> Any:
    usual = LAYERS[name]

    class Lazy(usual):  # type: ignore[misc,valid-type]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(kwargs.get("groups", 1), *args, **kwargs)
            setattr(self, size_name, 0)
            for parameter in self.parameters():
                parameter.data = parameter.new_zeros(0)
                parameter.__class__ = UninitializedParameter

        def materialize(self, size: int) -> None:
            (_, *args), kwargs = self._arguments
            for key, item in vars(usual(size, *args, **kwargs)).items():
                if isinstance(own := vars(self).get(key), Variable):
                    own.__class__ = type(item)
                    Tensor.data.fset(own, item.data.to(own.dtype))  # type: ignore[attr-defined]
                elif key in (size_name, "_arguments"):
                    setattr(self, key, item)
            self.__class__ = usual

        def materialize_for(self, state: Mapping[str, Any], prefix: str) -> None:
            saved = state.get(f"{prefix}weight", state.get(f"{prefix}running_mean"))
            if saved is not None and value_of(saved).size:
                groups = getattr(self, "groups", 1) if weight_axis else 1
                self.materialize(saved.shape[weight_axis] * groups)

        def forward(self, x: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(value_of(x), DuckArray):
                raise RuntimeError(
                    "a lazy layer cannot start inside jit: call the model once first"
                )
            self.materialize(x.shape[axis])
            return usual.forward(self, x, *args, **kwargs)

    Lazy.__name__ = Lazy.__qualname__ = f"Lazy{name}"
    Lazy.__module__ = __package__
    return Lazy


# For each: what the size is called, and where it is in the shapes of the input and of the weight.
_SIZES = {
    "Linear": ("in_features", -1, 1),
    "Conv1d": ("in_channels", -2, 1),
    "Conv2d": ("in_channels", -3, 1),
    "ConvTranspose2d": ("in_channels", -3, 0),
    "BatchNorm1d": ("num_features", 1, 0),
    "BatchNorm2d": ("num_features", 1, 0),
}
LAZY_LAYERS = {f"Lazy{name}": _lazy(name, *where) for name, where in _SIZES.items()}
