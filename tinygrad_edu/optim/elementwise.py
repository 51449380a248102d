"""The step of an optimizer that treats every element alike: it updates all parameters, or none."""

import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from operator import is_
from typing import Any

from ..core import Array, using
from ..tensors import Tensor
from ..writes.updates import refuse_mixed_gradients, update
from .buckets import Bucket, buckets_for, moments_in
from .groups import ParamGroup, refuse_untrainable
from .optimizer import Optimizer, Params, Setting
from .state import State, copied


class ElementwiseOptimizer(Optimizer):
    """A subclass names its `moments` and writes its `formula`."""

    weight_decay, maximize = Setting(), Setting()

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self._state = State()
        # Each group with its moments and parameters, as the buckets were made for them.
        self._layout: tuple[tuple[ParamGroup, tuple[str, ...], tuple[Tensor, ...]], ...] = ()
        self._buckets: tuple[Bucket, ...] = ()
        self._empty: tuple[Tensor, ...] = ()  # a lazy layer's parameters get their shapes later
        super().__init__(params, defaults)
        self._arrange()

    def moments(self, group: ParamGroup) -> tuple[str, ...]:
        """The names of the arrays that it keeps for each parameter, in the formula's order."""
        raise NotImplementedError

    def formula(
        self, group: ParamGroup, lr: float, step: float, value: Array, grad: Array, *moments: Array
    ) -> Sequence[Array]:
        """Return a new array to add to `value`, then the moments, which it may change in place."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with using(recording=True):
                loss = closure()
        self._follow_changes()
        if self._overwrites_moments:
            # Large moments change in place, so nothing may stop the step once it has begun.
            refuse_mixed_gradients([param.node for param in self.parameters()])
            _without_interruption(self._update)
        else:
            self._update()
        return loss

    def _update(self) -> None:
        tensors: list[Tensor] = []
        values: list[Array] = []
        for bucket in self._buckets:
            bucket.step(self.formula, tensors, values)
        if not tensors:
            self._warn_of_no_gradients()
        update(tensors, values)

    def _follow_changes(self) -> None:
        """Between two steps, users may change the groups and the state."""
        if not self._has_same_layout():
            self._arrange()
        while self._state.released:
            self._state.move_into(self._state.released[-1])

    def _has_same_layout(self) -> bool:
        if len(self.param_groups) != len(self._layout) or any(map(Tensor.numel, self._empty)):
            return False
        for group, (known, moments, params) in zip(self.param_groups, self._layout):  # noqa: B905
            if group is not known or self.moments(group) != moments:
                return False
            if len(group.params) != len(params) or not all(map(is_, group.params, params)):
                return False
        return True

    def _arrange(self) -> None:
        groups = [
            group if isinstance(group, ParamGroup) else ParamGroup({**self.defaults, **group})
            for group in self.param_groups
        ]
        refuse_untrainable([param for group in groups for param in group.params])
        buckets = [bucket for group in groups for bucket in buckets_for(group, self.moments(group))]
        for bucket in buckets:
            self._state.move_into(bucket)
        self._state.released.clear()
        self.param_groups[:], self._buckets = groups, tuple(buckets)
        self._empty = tuple(param for param in self.parameters() if not param.size)
        self._overwrites_moments = any(bucket.overwrites_moments for bucket in buckets)
        self._layout = tuple((group, self.moments(group), (*group.params,)) for group in groups)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        super().add_param_group(param_group)
        if self._layout:
            self._arrange()

    @property
    def state(self) -> Any:
        return self._state

    @state.setter
    def state(self, state: Mapping[Tensor, Mapping[str, Any]]) -> None:
        if state is not self._state:
            copies = {param: copied(entries) for param, entries in state.items()}
            self._state.clear()
            for param, entries in copies.items():
                self._state[param] = entries

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._follow_changes()  # at once, so that a compiled step needs no new recording

    def _restored(
        self, saved: Mapping[str, Any], group: ParamGroup, param: Tensor, where: str
    ) -> dict[str, Any]:
        self._expect_keys(saved, self.moments(group)[:1], f"the state of {where}")
        moments_in(saved, self.moments(group), param, where)
        step = {"step": float(saved["step"])} if "step" in saved else {}
        return super()._restored(saved, group, param, where) | step


def _without_interruption(function: Callable[[], None]) -> None:
    """Let a Ctrl-C during the call take effect after it."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return function()  # no Ctrl-C can arrive here
    caught: list[Any] = []
    try:
        signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
        function()
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
