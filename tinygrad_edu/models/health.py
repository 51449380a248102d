"""Noticing that training has gone wrong, and saying so."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, user_frame
from ..calculus import grad
from ..nn.module import evaluating
from ..tensor import Tensor

RUNAWAY = 1e30  # a loss that is past saving, yet a step or two short of overflowing
LOOK_EVERY = 512  # calls of `train`
DEAD_SAMPLES = 20  # in a row: a healthy ReLU network is silent on a sample now and then


class DivergenceError(FloatingPointError):
    """The loss or the weights have grown without bound."""


class TrainingWarning(RuntimeWarning):
    """Training runs, but does not learn."""


def _advice(rate: float) -> str:
    return f"try a learning rate below learning_rate={rate:g}, or scale the data to about -1..1"


def _warn(message: str) -> None:
    warnings.warn(message, TrainingWarning, stacklevel=user_frame()[1])


def check_finite(values: Array, what: str, rate: float) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(f"training diverged, and {what} is not finite: {_advice(rate)}")


def check_descent(losses: Sequence[float], parameters: Sequence[Tensor], rate: float) -> None:
    """At a rate that suits the data, a convex loss falls at every step."""
    history = np.array(losses)
    check_finite(history, "the loss", rate)
    for parameter in parameters:
        check_finite(parameter.numpy(), "a weight", rate)
    late = history[len(history) // 2 :]
    if len(history) > 1 and max([late[-1] - history[0], np.diff(late).max(initial=0)]) > 1e-9:
        _warn(
            f"training diverges: the loss began at {history[0]:.3g}, and ends swinging between "
            f"{late.min():.3g} and {late.max():.3g}: {_advice(rate)}"
        )


class Monitor:
    """Follows a network's steps. A close look costs as much as a step, so it is rare."""

    def __init__(self) -> None:
        self.calls = self.dead_samples = 0
        self.next_look = 1

    def check(self, network: Any, loss: float, inputs: Array, targets: Array) -> None:
        if not loss < RUNAWAY and not loss < RUNAWAY * np.square(targets, dtype=float).sum():
            raise DivergenceError(
                f"training diverged, and the loss is {loss:.3g} at step {self.calls + 1}: start "
                f"a new network, and {_advice(network.learning_rate)}"
            )
        self.calls += 1
        if self.calls >= self.next_look:
            self._look(network, *network._examples(inputs, targets))

    def _look(self, network: Any, x: Array, y: Array) -> None:
        was_known = self.dead_samples >= DEAD_SAMPLES
        with evaluating(network.activation_function, network.output_activation):
            cause = _cause_of_death(network, x, y)
        self.dead_samples = self.dead_samples + len(x) if cause else 0
        in_doubt = 0 < self.dead_samples < DEAD_SAMPLES
        self.next_look = self.calls + (1 if in_doubt else min(1 + self.calls // 4, LOOK_EVERY))
        if self.dead_samples >= DEAD_SAMPLES and not was_known:
            _warn(
                f"the network has stopped learning: on the last {self.dead_samples} samples "
                f"{cause}, so no gradient flows. Start a new network, and "
                f"{_advice(network.learning_rate)}"
            )


def _cause_of_death(network: Any, x: Array, y: Array) -> str | None:
    hidden = network.activation_function(network.hidden(x))
    signal = network.output(hidden).detach()
    error = np.abs(network.output_activation(signal).numpy() - y).max()
    if not error > 0.1 * np.abs(y).max() or not x.any():
        return None
    slopes = grad(lambda z: network.loss_function(network.output_activation(z), y))(signal.numpy())
    if np.abs(np.asarray(slopes)).max() < 1e-6 * error:
        return "every output that is wrong was dead (stuck where its activation is flat)"
    return None if hidden.numpy().any() else "every hidden unit was dead (stuck at 0)"
