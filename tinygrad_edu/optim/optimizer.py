"""What all optimizers share: parameter groups, a state for each parameter, and saving both."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np

from ..core import Array, value_of
from ..core.operands import user_frame
from ..tensors import Tensor
from ..writes.updates import clear_gradients, zero_gradients
from .groups import ParamGroup, checked, refuse_untrainable

# Tensors, or groups of them such as `{"params": tensors, "lr": 0.1}`.
Params = Tensor | Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]


class NoGradientWarning(UserWarning):
    """`step()` found nothing to do."""


class Setting:
    """An attribute, such as `optimizer.lr`, that reads the first group's and sets every group's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: "Optimizer | None", owner: type | None = None) -> Any:
        if optimizer is None:
            return self
        holders = [group for group in optimizer.param_groups if self.name in vars(group)]
        return (holders[0] if holders else vars(optimizer))[self.name]

    def __set__(self, optimizer: "Optimizer", setting: Any) -> None:
        groups = getattr(optimizer, "param_groups", [])
        for holder in groups or [vars(optimizer)]:  # a subclass may set it before it has groups
            holder[self.name] = setting


class Optimizer:
    """A subclass writes `step`, and keeps what it remembers of a parameter in `state[param]`.

    >>> from tinygrad_edu import Tensor
    >>> class SignDescent(Optimizer):
    ...     def step(self):
    ...         for group in self.param_groups:
    ...             for param in group["params"]:
    ...                 param.data -= group["lr"] * np.sign(param.grad)
    >>> w = Tensor([1.0, -2.0], requires_grad=True)
    >>> (w * w).sum().backward()
    >>> SignDescent([w], {"lr": 0.5}).step()
    >>> w.tolist()
    [0.5, -1.5]
    """

    lr = Setting()
    schedule_steps: Tensor | None = None  # how far the newest schedule on it has come

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self.defaults = {name: checked(name, setting) for name, setting in defaults.items()}
        self.param_groups: list[ParamGroup] = []
        self.state: MutableMapping[Tensor, MutableMapping[str, Any]] = defaultdict(dict)
        for group in _as_groups(params):
            self.add_param_group(group)
        if not (tensors := self.parameters()):
            raise ValueError(
                f"{type(self).__name__} found no parameters: the model has none, or an iterator "
                "over them was already used up"
            )
        if not any(p.requires_grad or type(p) is not p.result_class for p in tensors):
            raise ValueError(  # a frozen nn.Parameter may be thawed later, so it passes
                "none of the tensors requires a gradient, so none would be trained: create them "
                "with requires_grad=True, or pass model.parameters() instead of its state_dict()"
            )

    def parameters(self) -> list[Tensor]:
        """The parameters of all groups."""
        return [param for group in self.param_groups for param in group["params"]]

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, with settings of their own: `{"params": ..., "lr": 0.1}`."""
        if "params" not in param_group:
            raise ValueError(f"a parameter group needs 'params', but has only {[*param_group]}")
        group = ParamGroup({**self.defaults, **param_group})
        refuse_untrainable([*group.params, *set(group.params).intersection(self.parameters())])
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            (clear_gradients if set_to_none else zero_gradients)(group["params"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` first computes the loss."""
        raise NotImplementedError(f"{type(self).__name__} has no step(self): write one")

    def _warn_of_no_gradients(self) -> None:
        message = (
            f"{type(self).__name__}.step() changed nothing, because none of its parameters has a "
            "gradient: call loss.backward() between zero_grad() and step(), and after replacing "
            "a layer or the model, make a new optimizer"
        )
        warnings.warn(message, NoGradientWarning, stacklevel=user_frame()[1])

    # Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the state, with arrays for tensors, laid out as PyTorch's."""
        number = {param: position for position, param in enumerate(self.parameters())}
        states = {position: self.state.get(param) for param, position in number.items()}
        groups = [{**g, "params": [number[p] for p in g["params"]]} for g in self.param_groups]
        return {
            "state": {key: map_arrays(np.array, state) for key, state in states.items() if state},
            "param_groups": groups,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`, or PyTorch's. After an error, nothing has changed."""
        self._expect_keys(state_dict, ("state", "param_groups"), "the state dict")
        saved_groups = state_dict["param_groups"]
        found = [len(group["params"]) for group in saved_groups]
        if found != (expected := [len(group["params"]) for group in self.param_groups]):
            raise ValueError(
                f"the saved optimizer has groups of {found} parameters, but this one has "
                f"{expected}: build it over the same model"
            )
        loaded, states = [], {}
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            self._expect_keys(saved, self.defaults, "a saved parameter group")
            loaded.append(ParamGroup({**saved, "params": group["params"]}))
            for number, param in zip(saved["params"], group["params"], strict=True):
                if state := state_dict["state"].get(number):
                    states[param] = self._restored(state, loaded[-1], param, f"parameter {number}")
        for group, settings in zip(self.param_groups, loaded, strict=True):
            group.update({name: item for name, item in settings.items() if name != "params"})
        self.state.clear()
        self.state.update(states)

    def _restored(
        self, saved: Mapping[str, Any], group: ParamGroup, param: Tensor, where: str
    ) -> dict[str, Any]:
        """One parameter's saved state as `step` expects it, or an error if it does not fit."""

        def tensor(array: Array) -> Any:
            dtype = param.dtype if array.dtype.kind == "f" else array.dtype
            return param.result_class.constant(array.astype(dtype)[()])

        return dict(map_arrays(tensor, saved))

    def _expect_keys(self, saved: Mapping[str, Any], keys: Iterable[str], where: str) -> None:
        if missing := [key for key in keys if key not in saved]:
            raise ValueError(
                f"{type(self).__name__} expected {missing} in {where}, but found {[*saved]}: "
                "pass the state_dict() of the same kind of optimizer"
            )

    def __repr__(self) -> str:
        settings = "".join(f", {name}={self.param_groups[0][name]}" for name in self.defaults)
        return f"{type(self).__name__}({len(self.parameters())} tensors{settings})"


def map_arrays(function: Callable[[Array], Any], item: Any) -> Any:
    """A copy of nested dicts and lists, with `function` applied to each array or tensor inside."""
    if isinstance(item, Mapping):
        return {key: map_arrays(function, part) for key, part in item.items()}
    if type(item) in (list, tuple):
        return type(item)(map_arrays(function, part) for part in item)
    if isinstance(item, np.generic):
        return item.item()
    return function(value_of(item)) if hasattr(item, "__array__") else item


def _as_groups(params: Any) -> list[Any]:
    if isinstance(params, Tensor | set) or callable(params):
        return [{"params": params}]
    items = list(params.values() if isinstance(params, Mapping) else params)
    return items if items and isinstance(items[0], Mapping) else [{"params": items}]
