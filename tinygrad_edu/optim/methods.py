"""The update formulas. Those in place (`*=`, `+=`) only ever change moments and temporaries."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import Array
from ..writes.updates import gradients_of, update, values_of
from .groups import ParamGroup
from .optimizer import Optimizer, Setting


class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    >>> from tinygrad_edu import Tensor
    >>> w = Tensor([1.0, 2.0], requires_grad=True)
    >>> optimizer = SGD([w], lr=0.25)
    >>> (w * w).sum().backward()
    >>> optimizer.step()
    >>> w.tolist()
    [0.5, 1.0]
    """

    moments = ("momentum_buffer",)
    momentum, dampening, nesterov = Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise ValueError(
                f"nesterov=True needs a momentum and no dampening, but found {momentum=} and "
                f"{dampening=}: try momentum=0.9"
            )
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, {**settings, "weight_decay": weight_decay, "maximize": maximize})

    def formula(
        self, group: ParamGroup, step: Array, value: Array, grad: Array, *moments: Array
    ) -> Any:
        [velocity] = moments
        grad = _downhill(group, value, grad, group.weight_decay)
        news = grad
        if group.dampening:  # the first step is not dampened
            news = grad * _cast(1 - group.dampening * (step > 1), grad.dtype)
        velocity = _average(velocity, news, group.momentum)
        direction = grad + group.momentum * velocity if group.nesterov else velocity
        return direction * _cast(-group.lr, grad.dtype), velocity

    def _update(self, wanted: Any = None) -> None:
        """Without momentum there is no state, and joining small parameters would not pay."""
        params, values, with_momentum = [], [], False
        for group in self.param_groups:
            if group.momentum:
                with_momentum = True
                continue
            rate, olds = None, values_of(group.params)
            for position, grad in enumerate(gradients_of(group.params)):
                if grad is not None:
                    value = olds[position]
                    if rate is None or rate.dtype is not value.dtype:
                        rate = _constant(-group.lr, value.dtype)
                    new = _downhill(group, value, grad, group.weight_decay) * rate
                    new += value
                    params.append(group.params[position])
                    values.append(new)
        if with_momentum:
            super()._update(lambda group: group.momentum)
        update(params, values)


class Adam(Optimizer):
    """Steps along the gradient's running mean, divided by its running root mean square."""

    moments: tuple[str, ...] = ("exp_avg", "exp_avg_sq")
    betas, eps = Setting(), Setting()

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        self.moments += ("max_exp_avg_sq",) * bool(amsgrad)
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        variants = {"amsgrad": amsgrad, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**settings, **variants, "maximize": maximize})

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if param_group.get("amsgrad") and not self.defaults["amsgrad"]:
            raise ValueError(
                "a group asks for amsgrad, but the optimizer keeps no maxima: pass amsgrad=True "
                "to the optimizer, and set it to False in the other groups"
            )
        super().add_param_group(param_group)

    def formula(
        self, group: ParamGroup, step: Array, value: Array, grad: Array, *moments: Array
    ) -> Any:
        (beta1, beta2), lr, decoupled = group.betas, group.lr, group.decoupled_weight_decay
        grad = _downhill(group, value, grad, 0 if decoupled else group.weight_decay)
        keep1, take1, keep2, take2 = _weights(grad.dtype, beta1, beta2)
        mean = _average(moments[0], grad * take1, keep1)
        square = _average(moments[1], _scaled_square(grad, take2), keep2)
        peak = [*moments[2:]]
        if group.amsgrad:
            peak[0] += np.maximum(square - peak[0], 0)
        # The averages start at 0, so early on they are too small by these factors.
        mean_bias, root_bias = 1 - beta1**step, (1 - beta2**step) ** 0.5
        root = np.sqrt(peak[0] if group.amsgrad else square)
        root += _cast(group.eps * root_bias, root.dtype)
        change = mean / root
        change *= _cast(-lr * root_bias / mean_bias, root.dtype)
        if decoupled and group.weight_decay:
            change -= value * _cast(lr * group.weight_decay, value.dtype)
        return change, mean, square, *peak


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the weights directly, not through the moments."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"maximize": maximize, "decoupled_weight_decay": True}
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **options)


class RMSprop(Optimizer):
    """Steps along the gradient, divided by its running root mean square."""

    moments = ("square_avg", "grad_avg", "momentum_buffer")
    alpha, eps, momentum, centered = Setting(), Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        variants = {"momentum": momentum, "centered": centered, "maximize": maximize}
        super().__init__(params, {**settings, **variants})

    def formula(
        self, group: ParamGroup, step: Array, value: Array, grad: Array, *moments: Array
    ) -> Any:
        square, mean, velocity = moments
        grad = _downhill(group, value, grad, group.weight_decay)
        spread = square = _average(square, _scaled_square(grad, 1 - group.alpha), group.alpha)
        if group.centered:
            mean = _average(mean, grad * (1 - group.alpha), group.alpha)
            spread = np.maximum(square - mean * mean, 0)  # rounding can take it below 0
        root = np.sqrt(spread)
        root += group.eps
        direction = grad / root
        if group.momentum:
            direction = velocity = _average(velocity, direction, group.momentum)
        return direction * _cast(-group.lr, grad.dtype), square, mean, velocity


def _downhill(group: ParamGroup, value: Array, grad: Array, weight_decay: float) -> Array:
    """The gradient of what is really minimised, with the penalty on large weights."""
    grad = -grad if group.maximize else grad
    return grad + weight_decay * value if weight_decay else grad


def _average(moment: Array, news: Array, keep: Array) -> Array:
    moment *= keep
    moment += news
    return moment


def _scaled_square(grad: Array, scale: Array) -> Array:
    square = grad * scale
    square *= grad
    return square


@functools.lru_cache(64)
def _weights(dtype: Any, *betas: float) -> list[Array]:
    return [_constant(weight, dtype) for beta in betas for weight in (beta, 1 - beta)]


def _constant(number: Array, dtype: Any) -> Array:
    """For a number that is used again: NumPy takes a 0-d array sooner than a Python number."""
    return np.array(number, dtype) if isinstance(number, float) else number.astype(dtype)


def _cast(number: Array, dtype: Any) -> Array:
    """In a traced step, numbers made from the rate or the step count are float64 arrays."""
    return number if isinstance(number, float) else number.astype(dtype)
