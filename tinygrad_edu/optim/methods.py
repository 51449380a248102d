"""The update formulas. Those in place (`*=`, `+=`) only ever change moments and temporaries."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array
from .elementwise import ElementwiseOptimizer
from .groups import ParamGroup
from .optimizer import Params, Setting


class SGD(ElementwiseOptimizer):
    """Gradient descent, with momentum if asked.

    >>> from tinygrad_edu import Tensor
    >>> w = Tensor([1.0, 2.0], requires_grad=True)
    >>> optimizer = SGD([w], lr=0.25)
    >>> (w * w).sum().backward()
    >>> optimizer.step()
    >>> w.tolist()
    [0.5, 1.0]
    """

    momentum, dampening, nesterov = Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Params,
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

    def moments(self, group: ParamGroup) -> tuple[str, ...]:
        return ("momentum_buffer",) if group.momentum else ()

    def formula(
        self, group: ParamGroup, lr: float, step: float, value: Array, grad: Array, *moments: Array
    ) -> Sequence[Array]:
        grad = _downhill(group, value, grad, group.weight_decay)
        if not group.momentum:
            return [grad * -lr]
        news = grad
        if group.dampening:  # the first step is not dampened
            news = grad * (1 - group.dampening * (step > 1))
        velocity = _average(moments[0], news, group.momentum)
        direction = grad + group.momentum * velocity if group.nesterov else velocity
        return direction * -lr, velocity


class Adagrad(ElementwiseOptimizer):
    """Steps along the gradient, divided by the root of the sum of all its squares so far."""

    lr_decay, eps = Setting(), Setting()

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        start = {"initial_accumulator_value": initial_accumulator_value}
        super().__init__(params, {**settings, **start, "maximize": maximize})

    def moments(self, group: ParamGroup) -> tuple[str, ...]:
        return ("sum",)

    def formula(
        self, group: ParamGroup, lr: float, step: float, value: Array, grad: Array, *moments: Array
    ) -> Sequence[Array]:
        [squares] = moments
        grad = _downhill(group, value, grad, group.weight_decay)
        squares += grad * grad
        change = _over_root(grad, squares, group.eps)
        change *= -lr / (1 + (step - 1) * group.lr_decay)
        return change, squares


class RMSprop(ElementwiseOptimizer):
    """Steps along the gradient, divided by its running root mean square."""

    alpha, eps, momentum, centered = Setting(), Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Params,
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

    def moments(self, group: ParamGroup) -> tuple[str, ...]:
        centered = ("grad_avg",) if group.centered else ()
        return ("square_avg", *centered, *(("momentum_buffer",) if group.momentum else ()))

    def formula(
        self, group: ParamGroup, lr: float, step: float, value: Array, grad: Array, *moments: Array
    ) -> Sequence[Array]:
        grad = _downhill(group, value, grad, group.weight_decay)
        keep, take = _weights(grad.dtype, group.alpha)
        spread = _average(moments[0], _scaled_square(grad, take), keep)
        kept = [spread]
        if group.centered:
            kept.append(mean := _average(moments[1], grad * take, keep))
            spread = np.maximum(spread - mean * mean, 0)  # rounding can take it below 0
        direction = _over_root(grad, spread, group.eps)
        if group.momentum:
            kept.append(direction := _average(moments[-1], direction, group.momentum))
        return direction * -lr, *kept


class Adadelta(ElementwiseOptimizer):
    """RMSprop whose steps are also scaled by the running root mean square of the earlier steps."""

    rho, eps = Setting(), Setting()

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"rho must be from 0 to 1, but is {rho}")
        settings = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "maximize": maximize})

    def moments(self, group: ParamGroup) -> tuple[str, ...]:
        return "square_avg", "acc_delta"

    def formula(
        self, group: ParamGroup, lr: float, step: float, value: Array, grad: Array, *moments: Array
    ) -> Sequence[Array]:
        grad = _downhill(group, value, grad, group.weight_decay)
        keep, take = _weights(grad.dtype, group.rho)
        square = _average(moments[0], _scaled_square(grad, take), keep)
        ratio = moments[1] + group.eps
        ratio /= square + group.eps
        delta = np.sqrt(ratio)
        delta *= grad
        delta_square = _average(moments[1], _scaled_square(delta, take), keep)
        delta *= -lr
        return delta, square, delta_square


class Adam(ElementwiseOptimizer):
    """Steps along the gradient's running mean, divided by its running root mean square."""

    betas, eps, amsgrad = Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        variants = {"amsgrad": amsgrad, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**settings, **variants, "maximize": maximize})

    def moments(self, group: ParamGroup) -> tuple[str, ...]:
        names = "exp_avg", "exp_avg_sq", "max_exp_avg_sq"
        return names if group.amsgrad else names[:2]

    def formula(
        self, group: ParamGroup, lr: float, step: float, value: Array, grad: Array, *moments: Array
    ) -> Sequence[Array]:
        (beta1, beta2), decoupled = group.betas, group.decoupled_weight_decay
        grad = _downhill(group, value, grad, 0 if decoupled else group.weight_decay)
        keep1, take1, keep2, take2 = _weights(grad.dtype, beta1, beta2)
        mean = _average(moments[0], grad * take1, keep1)
        square = _average(moments[1], _scaled_square(grad, take2), keep2)
        peak = [*moments[2:]]
        if group.amsgrad:
            peak[0] += np.maximum(square - peak[0], 0)
        # The averages start at 0, so early on they are too small by these factors.
        mean_bias, root_bias = 1 - beta1**step, (1 - beta2**step) ** 0.5
        change = _over_root(mean, peak[0] if peak else square, group.eps * root_bias)
        change *= -lr * root_bias / mean_bias
        if decoupled and group.weight_decay:
            change -= value * (lr * group.weight_decay)
        return change, mean, square, *peak


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the weights directly, not through the moments."""

    def __init__(
        self,
        params: Params,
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


def _downhill(group: ParamGroup, value: Array, grad: Array, weight_decay: float) -> Array:
    """The gradient of what is really minimised, with the penalty on large weights."""
    grad = -grad if group.maximize else grad
    return grad + weight_decay * value if weight_decay else grad


def _average(moment: Array, news: Array, keep: Array | float) -> Array:
    moment *= keep
    moment += news
    return moment


def _scaled_square(grad: Array, scale: Array | float) -> Array:
    square = grad * scale
    square *= grad
    return square


def _over_root(x: Array, square: Array, eps: float) -> Array:
    root: Array = np.sqrt(square)
    root += eps
    quotient: Array = np.divide(x, root, out=root) if type(root) is np.ndarray else x / root
    return quotient


@functools.lru_cache(64)
def _weights(dtype: np.dtype[Any], *betas: float) -> list[Array]:
    """Each beta and 1 - beta. NumPy multiplies by a 0-d array sooner than by a Python number."""
    return [np.array(weight, dtype) for beta in betas for weight in (beta, 1 - beta)]
