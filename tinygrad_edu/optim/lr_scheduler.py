"""Schedules that change an optimizer's learning rate. Call `step()` after the optimizer's.

Most are written without an `if` on the step count, so that `jit` needs one program for all steps.
"""

import copy
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Data, DuckArray, value_of
from ..tensors import Tensor
from .groups import checked, set_number
from .optimizer import Optimizer


class LRScheduler:
    """A subclass stores its settings, then calls `super().__init__`, and writes `get_lr`."""

    _is_starting = False  # during the step that sets the first rate

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer, last_epoch)
        groups, earlier = optimizer.param_groups, optimizer.schedule_steps
        if last_epoch != -1 and not all("initial_lr" in group for group in groups):
            raise ValueError(
                f"{last_epoch=} resumes a schedule, but the optimizer has had none: load its state "
                "dict first, or leave last_epoch out and call the schedule's load_state_dict"
            )
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        # A rate that an earlier schedule has brought to the bottom would stay there for ever. One
        # that has not been stepped yet is a warm-up, which starts there on purpose.
        is_spent = all(group["lr"] <= getattr(self, "eta_min", 0) for group in groups)
        if last_epoch == -1 and is_spent and (earlier is None or earlier.item() > 0):
            self._set_rates(self.base_lrs)
        optimizer.schedule_steps = self._epoch
        self._is_starting = True
        self.step()
        del self._is_starting

    def _attach(self, optimizer: Optimizer, last_epoch: int) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"expected an optimizer, but found a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._epoch = Tensor(float(last_epoch), name="schedule step")

    def get_lr(self) -> Sequence[Any]:
        """The rate of each group after `last_epoch` calls of `step()`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr(self): write one")

    def step(self) -> None:
        for group in self.optimizer.param_groups[len(self.base_lrs) :]:  # added since
            self.base_lrs.append(group.setdefault("initial_lr", group["lr"]))
        epoch, rates = self.last_epoch, self.get_last_lr()
        try:
            self.last_epoch = epoch + 1
            self._set_rates(self.get_lr())
        except BaseException:
            self.last_epoch = epoch
            self._set_rates(rates)
            raise

    def _set_rates(self, rates: Sequence[Any]) -> None:
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            group.lr = lr

    def get_last_lr(self) -> list[float]:
        """The rate of each group, as it is now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    @property
    def last_epoch(self) -> Any:
        """How many steps the schedule has taken."""
        epoch = self._epoch.node.value
        return epoch.as_number() if isinstance(epoch, DuckArray) else int(epoch)

    @last_epoch.setter
    def last_epoch(self, epoch: Any) -> None:
        set_number(self._epoch, epoch)

    def _settings(self) -> dict[str, Any]:
        return {
            k: v for k, v in vars(self).items() if k not in ("optimizer", "_epoch", "lr_lambdas")
        }

    def state_dict(self) -> dict[str, Any]:
        progress = {"last_epoch": self.last_epoch, "_last_lr": self.get_last_lr()}
        return copy.deepcopy(self._settings()) | progress

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`, or PyTorch's. After an error, nothing has changed."""
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ValueError(
                f"{type(self).__name__} expected {missing} in the state dict, but found "
                f"{[*state_dict]}: pass the state_dict() of the same kind of schedule"
            )
        rates = _for_each_group("_last_lr", [*map(float, state_dict["_last_lr"])], self.optimizer)
        self.last_epoch = state_dict["last_epoch"]
        vars(self).update({name: copy.deepcopy(state_dict[name]) for name in self._settings()})
        self._set_rates(rates)


class LambdaLR(LRScheduler):
    """Sets the rate to the first one times `lr_lambda(step)`. A list gives each group its own."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer, last_epoch)
        self.lr_lambdas = _for_each_group("lr_lambda", lr_lambda, optimizer)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"lr_lambda must be a function of the step, but is {lr_lambda!r:.60}")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        factors = _for_each_group("lr_lambdas", self.lr_lambdas, self.optimizer)
        return [
            lr * factor(self.last_epoch) for lr, factor in zip(self.base_lrs, factors, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        """A function cannot be saved, but the attributes of a callable object can."""
        kept = [
            None if inspect.isroutine(f) else dict(getattr(f, "__dict__", {}))
            for f in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": kept}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes:
                vars(function).update(attributes)


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` after every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = _count("step_size", step_size), checked("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        epoch = self.last_epoch
        is_due = (epoch > 0) & (epoch % self.step_size == 0)
        return [lr * self.gamma ** (1 * is_due) for lr in self.get_last_lr()]


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = Counter(_count("a milestone", step, least=0) for step in milestones)
        self.gamma = checked("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        epoch = self.last_epoch
        times = sum((epoch == step) * count for step, count in self.milestones.items())
        return [lr * self.gamma**times for lr in self.get_last_lr()]


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = checked("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        return [lr if self._is_starting else lr * self.gamma for lr in self.get_last_lr()]


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps, and then back up."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), checked("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        epoch, rates = self.last_epoch, self.get_last_lr()
        if self._is_starting:
            return rates
        # Scaling the current rate keeps a change by hand or by another schedule. At the bottom of
        # the wave nothing is left to scale, so the rise starts from the first rate.
        rising = (epoch - 1) % (2 * self.T_max) == self.T_max
        now, before = self._wave(epoch), np.where(rising, 1.0, self._wave(epoch - 1))
        return [
            self.eta_min + (np.where(rising, base_lr, lr) - self.eta_min) * now / before
            for lr, base_lr in zip(rates, self.base_lrs, strict=True)
        ]

    def _wave(self, epoch: float) -> Any:
        """(1 + cos x) / 2, in a form that stays accurate near its zero."""
        return np.square(np.sin((self.T_max - epoch) * (np.pi / 2 / self.T_max)))


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                "mode must be 'min' or 'max', and threshold_mode 'rel' or 'abs', but found "
                f"{mode=} and {threshold_mode=}"
            )
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be from 0 to below 1, but is {factor}")
        self._attach(optimizer, 0)
        self.mode, self.factor, self.patience = mode, factor, _count("patience", patience, least=0)
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.eps = _count("cooldown", cooldown, least=0), checked("eps", eps)
        self.min_lrs = _for_each_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: Data | None = None) -> None:
        """`metrics` is one number, such as the validation loss."""
        if metrics is None:
            raise TypeError("ReduceLROnPlateau follows a number: call step(validation_loss)")
        metric = float(value_of(metrics).item())
        if len(self.min_lrs) != len(self.optimizer.param_groups):
            floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = _for_each_group("min_lrs", floors, self.optimizer)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._is_better(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for group, least in zip(self.optimizer.param_groups, self.min_lrs, strict=True):
                if group.lr - (lower := max(group.lr * self.factor, least)) > self.eps:
                    group.lr = lower

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar


def _count(name: str, count: Any, least: int = 1) -> int:
    if not count >= least or count % 1:
        raise ValueError(f"{name} must be a whole number, at least {least}, but is {count!r}")
    return int(count)


def _for_each_group(name: str, setting: Any, optimizer: Optimizer) -> list[Any]:
    groups = len(optimizer.param_groups)
    settings = [*setting] if isinstance(setting, list | tuple) else [setting] * groups
    if len(settings) != groups:
        raise ValueError(f"{name} has {len(settings)} entries, but the optimizer {groups} group(s)")
    return settings
