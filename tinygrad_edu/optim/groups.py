"""Parameters that share their settings."""

import math
from collections.abc import Iterator, Mapping, MutableMapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import PYTHON_NUMBERS, Array, DuckArray, value_of
from ..tensors import Tensor
from ..writes.updates import replace_value

_AMOUNTS = {
    "alpha", "dampening", "eps", "eta_min", "gamma", "initial_accumulator_value", "lr", "lr_decay",
    "momentum", "rho", "weight_decay",
}  # fmt: skip


class ParamGroup(MutableMapping[str, Any]):
    """Some parameters and their settings: `group["lr"]` and `group.lr` are the same thing."""

    params: list[Tensor]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # each optimizer has settings of its own

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.update(settings)

    @property
    def lr(self) -> float:
        return as_number(vars(self)["lr"].node.value)

    @lr.setter
    def lr(self, lr: float) -> None:
        if "lr" not in vars(self):  # kept in a tensor, so that one compiled step serves every rate
            vars(self)["lr"] = Tensor(0.0, name="learning rate")
        set_number(vars(self)["lr"], lr)

    def __getitem__(self, name: str) -> Any:
        return self.lr if name == "lr" else vars(self)[name]

    def __setitem__(self, name: str, setting: Any) -> None:
        if name == "lr":
            self.lr = checked(name, setting)
        else:
            vars(self)[name] = checked(name, setting)

    def __delitem__(self, name: str) -> None:
        del vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))


def as_number(value: Array) -> float:
    """A Python number, which is quick and never turns float32 into float64."""
    return value.as_number() if isinstance(value, DuckArray) else float(value)


def set_number(tensor: Tensor, number: Any) -> None:
    is_plain = type(number) in PYTHON_NUMBERS
    value: Any = np.float64(number) if is_plain else value_of(number).astype(np.float64)[()]
    replace_value(tensor, value)


def checked(name: str, setting: Any) -> Any:
    """A setting in plain Python values, or an error that says what is wrong with it."""
    if name == "params":
        return listed(setting)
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


def refuse_untrainable(params: list[Tensor]) -> None:
    """`params` are those of all of an optimizer's groups."""
    if len(listed(params)) < len(params):
        raise ValueError("a parameter is in two groups, or twice in one: keep it in one place")
    for param in params:
        if param.op is not None:
            raise ValueError(
                f"cannot optimize the result of {param.op} (shape {param.shape}), only a leaf: "
                "compute the starting values first, then Tensor(values, requires_grad=True)"
            )
