"""Each of the library's layers as a PyTorch module: in float32, and with PyTorch's defaults."""

import inspect
import math
from typing import Any, Self

from ... import nn, tensors
from ..creation import full
from ..devices import check_device
from ..dtypes import numpy_dtype
from ..tensors import Tensor
from . import functional
from .module import Module, Parameter

LAYERS: dict[str, Any] = {}
_OURS: dict[type, type] = {tensors.Tensor: Tensor, nn.Parameter: Parameter}


def _respelled(module: Any) -> Any:
    """Give all that a layer of the library has made for itself the classes of this package."""
    for part in (*module.modules(), *module.parameters(), *module.buffers()):
        if type(part) in _OURS:
            part.__class__ = _OURS[type(part)]
    return module


def _layer(original: Any) -> Any:
    signature = inspect.signature(original)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if "dtype" in signature.parameters:
            check_device(kwargs.pop("device", None))
            kwargs["dtype"] = numpy_dtype(kwargs.get("dtype"))
        if "reduction" in signature.parameters:
            kwargs = functional.with_reduction(kwargs)
        original.__init__(self, *args, **kwargs)
        if "dtype" in signature.parameters:
            self._arguments = args, kwargs
            _respelled(self)

    def reset_parameters(self: Any) -> None:
        args, kwargs = self._arguments
        self.load_state_dict(original(*args, **kwargs).state_dict(), strict=False)

    members = {"__init__": __init__, "__module__": __package__}
    if "dtype" in signature.parameters:
        members["reset_parameters"] = reset_parameters
    if original.__name__ in functional.DISTANCES.values():
        distance = functional.promoting(
            lambda input, target, self: original.forward(self, input, target)
        )
        members["forward"] = lambda self, input, target: distance(input, target, self)
    if original in (nn.RNN, nn.GRU, nn.LSTM):
        members["flatten_parameters"] = lambda self: None  # only a GPU needs them side by side
        members["_flat_weights_names"] = property(lambda self: list(self._parameters))
    return type(original.__name__, (original, Module), members)


# Where PyTorch's layer differs from the library's


class CrossEntropyLoss(nn.CrossEntropyLoss):
    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean", **more: Any
    ) -> None:
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction, **more)

    def forward(self, input: Any, target: Any) -> Any:
        return functional.cross_entropy(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )  # fmt: skip


class NLLLoss(nn.NLLLoss):
    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction)

    def forward(self, input: Any, target: Any) -> Any:
        options = {"ignore_index": self.ignore_index, "reduction": self.reduction}
        return functional.nll_loss(input, target, self.weight, **options)


class BCELoss(nn.BCELoss):
    def forward(self, input: Any, target: Any) -> Any:
        return functional.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class Softmax(nn.Softmax):
    def __init__(self, dim: Any = None) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        return functional.softmax(x, self.dim)


class LogSoftmax(nn.LogSoftmax):
    def __init__(self, dim: Any = None) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        return functional.log_softmax(x, self.dim)


class Identity(nn.Identity):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It takes the arguments of whichever layer it replaces."""


class Embedding(nn.Embedding):
    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, padding_idx: Any = None) -> Self:
        layer = cls(len(embeddings), embeddings.shape[1], padding_idx)
        layer.weight = Parameter(embeddings.detach(), not freeze)
        return layer


class Transformer(nn.Transformer):
    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Any:
        return full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)


class Sequential(nn.Sequential):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _respelled(found) if isinstance(index, slice) else found

    def extend(self, layers: Any) -> Self:
        for layer in layers:
            self.append(layer)
        return self


class ModuleList(nn.ModuleList):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _respelled(found) if isinstance(index, slice) else found


for _name in nn.__all__:
    _original = getattr(nn, _name)
    if isinstance(_original, type) and nn.Module in _original.__mro__[1:]:
        LAYERS[_name] = _OURS[_original] = _layer(globals().get(_name, _original))


def _as_parameter(item: Any) -> Any:
    return Parameter(item) if type(item) is Tensor else item


class ParameterList(nn.ModuleList, Module):
    def __init__(self, values: Any = None) -> None:
        super().__init__(map(_as_parameter, values or ()))

    def append(self, value: Any) -> Self:  # type: ignore[override]
        return super().append(_as_parameter(value))

    def extend(self, values: Any) -> Self:  # type: ignore[override]
        return super().extend(map(_as_parameter, values))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, _as_parameter(value))


class ParameterDict(nn.ModuleDict, Module):
    def __init__(self, parameters: Any = None) -> None:
        self.update(parameters or {})

    def update(self, parameters: Any) -> None:  # type: ignore[override]
        is_sorted = type(parameters) is dict  # as in PyTorch
        for key in sorted(parameters) if is_sorted else dict(parameters):
            self[key] = dict(parameters)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, _as_parameter(value))


LAYERS |= {"ParameterList": ParameterList, "ParameterDict": ParameterDict}
