"""What all optimizers share: parameter groups, the step, and saving their state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core import Array, using, value_of
from ..tensors import Tensor
from ..writes.updates import clear_gradients, gradients_of, refuse_mixed_gradients, zero_gradients
from .buckets import Bucket, buckets_for
from .groups import ParamGroup, checked, listed


class Setting:
    """An attribute, such as `optimizer.lr`, that reads the first group's and sets every group's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: "Optimizer | None", owner: type | None = None) -> Any:
        return self if optimizer is None else optimizer.param_groups[0][self.name]

    def __set__(self, optimizer: "Optimizer", setting: Any) -> None:
        for group in optimizer.param_groups:
            group[self.name] = setting


class Optimizer:
    """A subclass names its `moments` and writes its `formula`."""

    moments: tuple[str, ...] = ()
    lr, weight_decay, maximize = Setting(), Setting(), Setting()

    def __init__(self, params: Any, defaults: Mapping[str, Any]) -> None:
        self.defaults = {name: checked(name, setting) for name, setting in defaults.items()}
        self.param_groups: list[ParamGroup] = []
        self.params: list[Tensor] = []
        self._buckets: list[Bucket] = []
        for group in _as_groups(params):
            self.add_param_group(group)
        if not self.params:
            raise ValueError(
                f"{type(self).__name__} found no parameters: the model has none, or an iterator "
                "over them was already used up"
            )
        if not any(param.requires_grad or type(param) is not Tensor for param in self.params):
            raise ValueError(  # a frozen nn.Parameter may be thawed later, so it passes
                "none of the tensors requires a gradient, so none would be trained: create them "
                "with requires_grad=True, or pass model.parameters() instead of its state_dict()"
            )

    def formula(self, group: Any, step: Array, value: Array, grad: Array, *moments: Array) -> Any:
        """Return a new array to add to `value`, then the moments, updated in place."""
        raise NotImplementedError(f"{type(self).__name__} needs a formula() or its own step()")

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, with settings of their own: `{"params": ..., "lr": 0.1}`."""
        if "params" not in param_group:
            raise ValueError(f"a parameter group needs 'params', but has only {[*param_group]}")
        params, known = listed(param_group["params"]), set(self.params)
        for param in params:
            if param.op is not None:
                raise ValueError(
                    f"cannot optimize the result of {param.op} (shape {param.shape}), only a leaf: "
                    "compute the starting values first, then Tensor(values, requires_grad=True)"
                )
            if param in known:
                raise ValueError(f"a parameter of shape {param.shape} is in two groups: keep one")
        group = ParamGroup({**self.defaults, **param_group, "params": params})
        self.param_groups.append(group)
        self.params += params
        self._buckets += buckets_for(group, self.moments)

    def zero_grad(self, set_to_none: bool = True) -> None:
        (clear_gradients if set_to_none else zero_gradients)(self.params)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` first computes the loss."""
        loss = None
        if closure is not None:
            with using(recording=True):
                loss = closure()
        self._update()
        return loss

    def _update(self, wanted: Callable[[ParamGroup], Any] | None = None) -> None:
        work = []
        for bucket in self._buckets:
            if wanted and not wanted(bucket.group):
                continue
            grads, dtype, missing = gradients_of(bucket.params), bucket.dtype, 0
            for grad in grads:
                if grad is None:
                    missing += 1
                elif grad.dtype != dtype:
                    self._regroup()
                    return self._update(wanted)
            if missing < len(grads):
                work.append((bucket, grads, not missing))
        # Moments change in place, so a forgotten zero_grad has to be found before any of them does.
        refuse_mixed_gradients([param.node for param in self.params])
        for bucket, grads, complete in work:
            bucket.step(self.formula, grads, complete)

    def _regroup(self) -> None:
        """Follow an `astype` that converted only some of a bucket's parameters."""
        state = self.state_dict()
        self._buckets = [b for group in self.param_groups for b in buckets_for(group, self.moments)]
        self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings, step counts and moments, laid out as PyTorch's."""
        number = {param: position for position, param in enumerate(self.params)}
        state = {
            number[param]: {"step": steps, **dict(zip(self.moments, moments, strict=True))}
            for bucket in self._buckets
            for param, (steps, moments) in zip(bucket.params, bucket.states(), strict=True)
            if steps
        }
        groups = [{**g, "params": [number[param] for param in g.params]} for g in self.param_groups]
        return {"state": dict(sorted(state.items())), "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`. After an error, nothing has changed."""
        self._expect_keys(state_dict, ("state", "param_groups"), "the state dict")
        saved_groups = state_dict["param_groups"]
        found = [len(group["params"]) for group in saved_groups]
        if found != (expected := [len(group.params) for group in self.param_groups]):
            raise ValueError(
                f"the saved optimizer has groups of {found} parameters, but this one has "
                f"{expected}: build it over the same model"
            )
        settings = []
        for saved in saved_groups:
            self._expect_keys(saved, self.defaults, "a saved parameter group")
            settings.append({k: checked(k, item) for k, item in saved.items() if k != "params"})
        numbers = [number for group in saved_groups for number in group["params"]]
        states = {
            param: self._read_state(state_dict["state"].get(number), number, param)
            for number, param in zip(numbers, self.params, strict=True)
        }
        for group, saved in zip(self.param_groups, settings, strict=True):
            group.update(saved)
        for bucket in self._buckets:
            bucket.restore([states[param] for param in bucket.params])

    def _read_state(self, saved: Any, number: int, param: Tensor) -> tuple[float, list[Array]]:
        zeros = np.zeros(param.shape, param.dtype)
        if not saved:
            return 0, [zeros for _ in self.moments]
        if set(saved) - {"step", *self.moments} or set(self.moments[:1]) - set(saved):
            raise ValueError(
                f"{type(self).__name__} keeps {self.moments}, but found {[*saved]} for parameter "
                f"{number}: build the same kind of optimizer, with the same options"
            )
        # PyTorch leaves out the moments that its options do not use.
        moments = [value_of(saved.get(name, zeros)) for name in self.moments]
        for name, moment in zip(self.moments, moments, strict=True):
            if moment.shape != param.shape:
                raise ValueError(
                    f"{name} of parameter {number} expected shape {param.shape}, but found shape "
                    f"{moment.shape}: build the optimizer over the same model"
                )
        return float(saved.get("step", 1)), moments

    def _expect_keys(self, saved: Mapping[str, Any], keys: Any, where: str) -> None:
        if missing := [key for key in keys if key not in saved]:
            raise ValueError(
                f"{type(self).__name__} expected {missing} in {where}, but found {[*saved]}: "
                "pass the state_dict() of the same kind of optimizer"
            )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={self.param_groups[0][name]}" for name in self.defaults)
        return f"{type(self).__name__}({len(self.params)} tensors, {settings})"


def _as_groups(params: Any) -> list[Any]:
    if isinstance(params, Tensor | set) or callable(params):
        return [{"params": params}]
    items = list(params.values() if isinstance(params, Mapping) else params)
    return items if items and isinstance(items[0], Mapping) else [{"params": items}]
