"""Noticing that training has gone wrong, and saying so."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..checks.probing import dead_units, saturated_share, slopes_at
from ..core import Array
from ..core.operands import user_frame
from ..fitting import DivergenceError
from ..nn.module import evaluating
from ..tensors import Tensor

RUNAWAY = 1e30  # a loss that is past saving, yet a step or two short of overflowing
SAMPLES = 20  # judged together, since a healthy ReLU network is silent on a sample now and then
LONGEST_PAUSE = 1000  # steps between two checkups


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
    check_finite(np.hstack([history, *(p.numpy() for p in parameters)]), "the loss", rate)
    late = history[len(history) // 2 :]
    if len(history) > 1 and max(late[-1] - history[0], np.diff(late).max(initial=0)) > 1e-9:
        _warn(
            f"training diverges: the loss began at {history[0]:.3g}, and ends swinging between "
            f"{late.min():.3g} and {late.max():.3g}: {_advice(rate)}"
        )


class Checkup:
    """Follows a network's steps. A close look costs more than a step, so it is rare."""

    def __init__(self) -> None:
        self.steps = self.next_look = 0
        self.examples: list[Array] = []  # each row is a sample's inputs, then its targets
        self.has_warned = False

    def after_step(self, network: Any, loss: float, inputs: Array, targets: Array) -> None:
        self.steps += 1
        if not loss < RUNAWAY and not loss < RUNAWAY * np.square(targets, dtype=float).sum():
            raise DivergenceError(
                f"training diverged, and the loss is {loss:.3g} at step {self.steps}: start "
                f"a new network, and {_advice(network.learning_rate)}"
            )
        if self.steps < self.next_look:
            return
        self.examples.append(np.concatenate(network._examples(inputs, targets), axis=1))
        self.examples = [e for e in self.examples if e.shape[1] == self.examples[-1].shape[1]]
        if sum(map(len, self.examples)) >= SAMPLES:
            x, y = np.hsplit(np.concatenate(self.examples), [network.input_nodes])
            self.examples, self.next_look = [], self.steps + min(self.steps, LONGEST_PAUSE)
            with evaluating(network.activation_function, network.output_activation):
                cause = _why_stuck(network, x, y)
            had_warned, self.has_warned = self.has_warned, bool(cause)
            if cause and not had_warned:
                _warn(f"the network is not learning: on the last {len(x)} samples {cause}")


def _why_stuck(network: Any, x: Array, y: Array) -> str | None:
    signal = network.hidden(x).numpy()
    scores = network.output(network.activation_function(Tensor(signal))).numpy()
    errors = np.abs(network.output_activation(Tensor(scores)).numpy() - y).max(axis=1)
    if np.mean(errors > 0.1 * np.abs(y).max()) < 0.25 or not x.any():
        return None  # mostly right, or with nothing to learn from
    hidden = slopes_at(network.activation_function, signal)
    output = slopes_at(lambda z: network.loss_function(network.output_activation(z), y), scores)
    fix = f"Start a new network, and {_advice(network.learning_rate)}"
    if is_unscaled := np.abs(x).max() > 10:
        fix = (
            f"The inputs reach {np.abs(x).max():.4g} and need scaling: start a new network on "
            f"(X - X.mean(0)) / X.std(0), and mind learning_rate={network.learning_rate:g}"
        )
    if dead_units(output / errors.max()).all():
        return f"every wrong output was dead (stuck where its activation is flat). {fix}"
    if dead_units(hidden).all():
        return f"every hidden unit was dead (stuck where its activation is flat). {fix}"
    if is_unscaled and (share := saturated_share(hidden)) > 0.8:
        return f"{share:.0%} of the hidden values lay where their activation is flat. {fix}"
    return None
