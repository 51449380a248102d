"""The library's `nn.functional`, with PyTorch's defaults where they differ."""

import functools
import inspect
import math
from typing import Any

from ... import ops
from ...core import value_of
from ...nn import functional as ours
from .. import tensors  # noqa: F401  (which fills the table of functions)
from ..dtypes import promoted
from ..spelling import FUNCTIONS, METHODS, Function, lacking

__getattr__ = lacking(__name__)


def with_reduction(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Older programs say `size_average=` and `reduce=` for `reduction=`."""
    averages, reduces = kwargs.pop("size_average", None), kwargs.pop("reduce", None)
    if averages is not None or reduces is not None:
        kwargs["reduction"] = "none" if reduces is False else "sum" if averages is False else "mean"
    return kwargs


def _loss(loss: Function) -> Function:
    @functools.wraps(loss)
    def with_older_keywords(*args: Any, **kwargs: Any) -> Any:
        return loss(*args, **with_reduction(kwargs)) if kwargs else loss(*args)

    return with_older_keywords


def promoting(distance: Function) -> Function:
    """The library gives a target the input's dtype, and PyTorch takes the wider of the two."""

    @functools.wraps(distance)
    def in_common_dtype(input: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if input.dtype != getattr(target, "dtype", input.dtype):
            input, target = promoted(input, target)
        return distance(input, target, *args, **kwargs)

    return in_common_dtype


DISTANCES = {
    "mse_loss": "MSELoss", "l1_loss": "L1Loss", "smooth_l1_loss": "SmoothL1Loss",
    "huber_loss": "HuberLoss",
}  # fmt: skip
for _name in ours.__all__:
    _function = promoting(getattr(ours, _name)) if _name in DISTANCES else getattr(ours, _name)
    _is_loss = "reduction" in inspect.signature(_function).parameters
    globals()[_name] = _loss(_function) if _is_loss else _function


def _over_classes(loss: Function) -> Function:
    @functools.wraps(loss)
    def over_classes(
        input: Any, target: Any, weight: Any = None, *, ignore_index: Any = -100, **options: Any
    ) -> Any:
        if ignore_index == -100:
            try:  # it is rarely there, and a loss that need not look for it is quicker
                return loss(input, target, weight, **options)
            except ValueError:
                pass
        result = loss(input, target, weight, ignore_index=ignore_index, **options)
        is_mean = options.get("reduction", "mean") == "mean"
        return result + math.nan if is_mean and (value_of(target) == ignore_index).all() else result

    return _loss(over_classes)


cross_entropy, nll_loss = _over_classes(ours.cross_entropy), _over_classes(ours.nll_loss)


@_loss
def binary_cross_entropy(input: Any, target: Any, weight: Any = None, **options: Any) -> Any:
    input.node.notes.logits = None  # the library would use them, where PyTorch's loss stops at 100
    return ours.binary_cross_entropy(input, target, weight, **options)


def _normalizing(name: str) -> Function:
    def normalizing(input: Any, dim: int | None = None, *, dtype: Any = None) -> Any:
        return METHODS[name](input, int(input.ndim not in (0, 1, 3)) if dim is None else dim, dtype)

    return normalizing


softmax, log_softmax = _normalizing("softmax"), _normalizing("log_softmax")
sigmoid, tanh, relu_ = FUNCTIONS["sigmoid"], FUNCTIONS["tanh"], METHODS["relu_"]


def logsigmoid(input: Any) -> Any:
    return -ops.softplus(-input)


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    first, second = (ours.normalize(x, 2, dim, eps) for x in FUNCTIONS["broadcast_tensors"](x1, x2))
    return ops.sum(first * second, dim)
