"""Parameters that share their settings."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import Array, DuckArray, own_copy, value_of
from ..tensors import Tensor
from ..writes.updates import update

_AMOUNTS = ("lr", "momentum", "dampening", "weight_decay", "eps", "alpha", "gamma", "eta_min")


class ParamGroup(Mapping[str, Any]):
    """Some parameters and their settings: `group["lr"]` and `group.lr` are the same thing."""

    params: list[Tensor]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # each optimizer has settings of its own

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._rate = Tensor(0.0, name="learning rate")  # a tensor, so that `jit` sees it change
        self.update(settings)

    @property
    def lr(self) -> Array:
        return as_number(value_of(self._rate))

    @lr.setter
    def lr(self, lr: Array) -> None:
        update([self._rate], [own_copy(value_of(lr).astype(np.float64))])

    def __setitem__(self, name: str, setting: Any) -> None:
        setattr(self, name, checked(name, setting))

    def update(self, *args: Any, **settings: Any) -> None:
        for name, setting in dict(*args, **settings).items():
            self[name] = setting

    def __getitem__(self, name: str) -> Any:
        return self.lr if name == "lr" else vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return ("lr" if name == "_rate" else name for name in vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return repr(dict(self))


def as_number(value: Array) -> Array:
    """A Python number, which is quick and never turns float32 into float64."""
    return value.as_number() if isinstance(value, DuckArray) else float(value)


def checked(name: str, setting: Any) -> Any:
    """A setting in plain Python numbers, or an error that says what is wrong with it."""
    if name == "betas":
        if np.shape(setting) != (2,) or not all(0 <= beta < 1 for beta in setting):
            raise ValueError(f"betas must be two numbers from 0 to below 1, but is {setting!r}")
        return tuple(map(float, setting))
    if name not in _AMOUNTS:
        return setting
    if isinstance(setting, Tensor | np.ndarray) and not setting.ndim:
        setting = value_of(setting)[()]
    if isinstance(setting, DuckArray):
        return setting
    if not isinstance(setting, Real):
        raise TypeError(f"{name} must be a number, but is {setting!r:.60}")
    if not 0 <= float(setting) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, but is {setting}")
    return float(setting)


def listed(params: Any) -> list[Tensor]:
    """Each tensor once, from one tensor, an iterable of them, or `named_parameters()`."""
    if hasattr(params, "parameters") or callable(params):
        raise TypeError(
            f"expected tensors, but found a {type(params).__name__}: pass model.parameters()"
        )
    if isinstance(params, set | frozenset):
        raise TypeError("found a set of parameters, whose order changes between runs: use a list")
    items = [params] if isinstance(params, Tensor) else params
    tensors = [item[-1] if type(item) is tuple else item for item in items]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"expected tensors, but found a {type(tensor).__name__}: pass model.parameters(), "
                "or a list of Tensor(data, requires_grad=True)"
            )
    return list(dict.fromkeys(tensors))
