"""Schedules that change an optimizer's learning rate. Call `step()` after the optimizer's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import Array, value_of
from ..tensors import Tensor
from ..writes.updates import update
from .groups import as_number, checked
from .optimizer import Optimizer


class LRScheduler:
    """A subclass writes `next_lr` without branches on its arguments, so that `jit` can trace it."""

    settings: tuple[str, ...] = ()  # the attributes that a checkpoint holds

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"expected an optimizer, but found a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self.base_lrs = self.get_last_lr()
        self._epoch = Tensor(0.0, name="schedule step")

    def next_lr(self, epoch: Array, lr: Array, base_lr: float) -> Array:
        """The rate after `epoch` calls of `step()`, given the one before and the first one."""
        raise NotImplementedError(f"{type(self).__name__} needs a next_lr()")

    def step(self) -> None:
        groups = self.optimizer.param_groups
        self.base_lrs += [group.lr for group in groups[len(self.base_lrs) :]]
        epoch = value_of(self._epoch) + 1
        for group, base_lr in zip(groups, self.base_lrs, strict=True):
            group.lr = self.next_lr(as_number(epoch), group.lr, base_lr)
        update([self._epoch], [epoch])

    @property
    def last_epoch(self) -> int:
        return int(self._epoch.item())

    def get_last_lr(self) -> list[float]:
        return [group.lr for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self.settings}
        rates = {"base_lrs": [*self.base_lrs], "_last_lr": self.get_last_lr()}
        return {**settings, **rates, "last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`. After an error, nothing has changed."""
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ValueError(
                f"{type(self).__name__} expected {missing} in the state dict, but found "
                f"{[*state_dict]}: pass the state_dict() of the same kind of schedule"
            )
        groups, rates = self.optimizer.param_groups, state_dict["_last_lr"]
        if len(rates) != len(groups):
            raise ValueError(f"found rates for {len(rates)} groups, but expected {len(groups)}")
        rates = [checked("lr", lr) for lr in rates]
        base_lrs = [checked("lr", lr) for lr in state_dict["base_lrs"]]
        update([self._epoch], [np.float64(state_dict["last_epoch"])])
        vars(self).update({name: state_dict[name] for name in self.settings}, base_lrs=base_lrs)
        for group, lr in zip(groups, rates, strict=True):
            group.lr = lr


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` after every `step_size` steps."""

    settings = ("step_size", "gamma")

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer)
        self.step_size, self.gamma = _count("step_size", step_size), checked("gamma", gamma)

    def next_lr(self, epoch: Array, lr: Array, base_lr: float) -> Array:
        return np.where(epoch % self.step_size == 0, lr * self.gamma, lr)


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps, and then back up."""

    settings = ("T_max", "eta_min")

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        super().__init__(optimizer)
        self.T_max, self.eta_min = _count("T_max", T_max), checked("eta_min", eta_min)

    def next_lr(self, epoch: Array, lr: Array, base_lr: float) -> Array:
        # Scaling the current rate keeps a change by hand or by another schedule. At the bottom of
        # the wave nothing is left to scale, so the rise starts from the first rate.
        rising = (epoch - 1) % (2 * self.T_max) == self.T_max
        height = np.where(rising, base_lr, lr) - self.eta_min
        before = np.where(rising, 1.0, self._wave(epoch - 1))
        return self.eta_min + height * self._wave(epoch) / before

    def _wave(self, epoch: Array) -> Array:
        """(1 + cos x) / 2, in a form that stays accurate near its zero."""
        return np.square(np.sin((self.T_max - epoch) * (np.pi / 2 / self.T_max)))


def _count(name: str, count: Any) -> int:
    if not count >= 1 or count % 1:
        raise ValueError(f"{name} must be a whole number of steps, at least 1, but is {count!r}")
    return int(count)
