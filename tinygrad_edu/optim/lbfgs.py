"""L-BFGS: Newton's method, with the curvature estimated from how the gradient has changed."""

import itertools
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from ..core import Array, using, value_of
from ..tensors import Tensor
from ..writes.updates import clear_gradients, gradients_of, update, values_of
from .groups import ParamGroup, refuse_untrainable
from .line_search import Point, strong_wolfe
from .optimizer import Optimizer, Params, map_arrays


class LBFGS(Optimizer):
    """For a smooth loss on the whole data set. One `step` takes up to `max_iter` iterations.

    >>> w = Tensor([3.0, -1.0], requires_grad=True)
    >>> optimizer = LBFGS([w], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (w[0] - 1) ** 2 + 100 * (w[1] - 2) ** 2
    ...     loss.backward()
    ...     return loss
    >>> first_loss = optimizer.step(closure)
    >>> w.numpy().round(4).tolist()
    [1.0, 2.0]
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        limits = {"max_iter": max_iter, "max_eval": max_eval, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        settings = {"lr": lr, **limits, **tolerances, "line_search_fn": line_search_fn}
        super().__init__(params, settings)
        self._only_group()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """`closure` clears the gradients, computes the loss, calls `backward` and returns the loss.

        Returns the loss before the step. After an error or Ctrl-C, nothing has changed.
        """
        if closure is None:
            raise TypeError(
                "LBFGS computes the loss many times in a step, so it needs step(closure): a "
                "function that calls zero_grad() and loss.backward(), and returns the loss"
            )
        group = self._only_group()
        params, values, before = group.params, values_of(group.params), self.state[group.params[0]]
        state = {"func_evals": 0, "n_iter": 0, **before}
        try:
            with using(recording=True):
                loss = self._iterate(closure, group, state)
            self.state[params[0]] = state
        except BaseException:
            clear_gradients(params)
            update(params, values)
            self.state[params[0]] = before
            raise
        return loss

    def _iterate(self, closure: Callable[[], Any], group: ParamGroup, state: dict[str, Any]) -> Any:
        params, calls_before = group.params, state["func_evals"]

        def measure(loss: Any) -> tuple[float, Array]:
            if loss is None:
                raise TypeError("the closure of LBFGS returned None: end it with `return loss`")
            state["func_evals"] += 1
            pairs = zip(gradients_of(params), params, strict=True)
            grads = [np.zeros(p.shape, p.dtype) if grad is None else grad for grad, p in pairs]
            return float(value_of(loss).item()), _flat(grads)

        def visit(distance: float) -> Point:
            _move(params, origin + distance * direction)
            loss, gradient = measure(closure())
            return Point(distance, loss, float(gradient @ direction), gradient)

        def calls_left() -> int:
            return int(group.max_eval - (state["func_evals"] - calls_before))

        loss, gradient = measure(first_loss := closure())
        if all(grad is None for grad in gradients_of(params)):
            self._warn_of_no_gradients()
        if gradient.size != len(state.get("d", gradient)):  # parameters were added or removed
            state["n_iter"] = 0
        for iteration in range(group.max_iter):
            if np.abs(gradient).max() <= group.tolerance_grad:
                break
            state["n_iter"] += 1
            direction, distance = _direction(state, gradient, group.history_size), group.lr
            if state["n_iter"] == 1:  # nothing is known of the curvature yet, so go carefully
                distance *= min(1, 1 / float(np.abs(gradient).sum()))
            state.update(d=direction, t=distance, prev_flat_grad=gradient, prev_loss=loss)
            here = Point(0, loss, float(gradient @ direction), gradient)
            if here.slope > -group.tolerance_change:
                break
            origin, longest = _flat(values_of(params)), float(np.abs(direction).max())
            if group.line_search_fn:
                there = strong_wolfe(visit, here, distance, 1e-9 / longest, calls_left())
                _move(params, origin + there.distance * direction)
            elif iteration + 1 < group.max_iter:
                there = visit(distance)
            else:  # the next `step` begins by measuring the loss there
                _move(params, origin + distance * direction)
                break
            state["t"], loss, gradient = there.distance, there.loss, there.gradient
            moved, gained = there.distance * longest, abs(loss - here.loss)
            if (
                calls_left() <= 0
                or moved <= group.tolerance_change
                or gained < group.tolerance_change
            ):
                break
        return first_loss

    def _only_group(self) -> ParamGroup:
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS treats all parameters as one vector: put them in one group")
        group = self.param_groups[0]
        refuse_untrainable(group.params)
        if group.line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(
                f"line_search_fn is None or 'strong_wolfe', not {group.line_search_fn!r}"
            )
        for name in ("max_iter", "history_size"):
            if not isinstance(group[name], Integral) or group[name] < 1:
                raise ValueError(
                    f"{name} must be a whole number, at least 1, but is {group[name]!r}"
                )
        return group

    def _restored(
        self, saved: Mapping[str, Any], group: ParamGroup, param: Tensor, where: str
    ) -> dict[str, Any]:
        dtype = np.result_type(*(p.dtype for p in group.params))
        state = dict(map_arrays(lambda x: x.astype(dtype) if x.ndim else x.item(), saved))
        state.pop("al", None)  # PyTorch's scratch space
        if "d" in state and len(state["d"]) != (size := sum(p.size for p in group.params)):
            raise ValueError(
                f"the saved LBFGS trained {len(state['d'])} numbers, but this one has {size}: "
                "build it over the same model"
            )
        return state


def _direction(state: dict[str, Any], gradient: Array, history_size: int) -> Array:
    """Minus the gradient, times an estimate of the inverse Hessian that is never built.

    Under PyTorch's names, the state has the last moves `s` (old_stps), the changes `y` that they
    made to the gradient (old_dirs), and each 1 / (y @ s) (ro).
    """
    if state["n_iter"] == 1:
        state.update(old_stps=[], old_dirs=[], ro=[], H_diag=1.0)
        return -gradient
    s, y = state["t"] * state["d"], gradient - state["prev_flat_grad"]
    if (curvature := float(y @ s)) > 1e-10:  # where the loss curves down, a move teaches nothing
        for name, item in {"old_stps": s, "old_dirs": y, "ro": 1 / curvature}.items():
            state[name] = [*state[name], item][-history_size:]
        state["H_diag"] = curvature / float(y @ y)
    history = [*zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True)]
    direction, weights = -gradient, []
    for s, y, ro in reversed(history):
        weights.append(ro * float(s.dot(direction)))
        direction -= weights[-1] * y
    direction *= state["H_diag"]
    for s, y, ro in history:
        direction += (weights.pop() - ro * float(y.dot(direction))) * s
    return direction


def _flat(arrays: list[Array]) -> Array:
    return np.concatenate([array.reshape(-1) for array in arrays])


def _move(params: list[Tensor], flat: Array) -> None:
    olds = values_of(params)
    ends = itertools.accumulate(old.size for old in olds)
    parts = [(flat[end - old.size : end], old) for old, end in zip(olds, ends, strict=True)]
    update(params, [x.astype(old.dtype, copy=False).reshape(old.shape)[()] for x, old in parts])
