"""A network of three layers: input, hidden and output."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import nn, ops, optim
from ..arrays import Array
from ..compiler import JittedIfPossible
from ..graph import value_of
from ..nn.module import evaluating
from ..tensor import Tensor
from . import health, inputs, start
from .bookkeeping import NetworkBase

Activation = Callable[[Tensor], Tensor]


def squared_error(outputs: Array, targets: Array) -> Array:
    return 0.5 * nn.mse_loss(outputs, targets, reduction="sum")


def cross_entropy(outputs: Array, targets: Array) -> Array:
    return nn.binary_cross_entropy(outputs, targets, reduction="sum")


LOSSES = {"squared_error": squared_error, "cross_entropy": cross_entropy}


class NeuralNetwork(NetworkBase):
    """One hidden layer, trained by gradient descent. An activation is any function of a Tensor.

    The output layer has `activation_function` too, or a sigmoid with `loss="cross_entropy"`,
    unless `output_activation` says otherwise.

    >>> network = NeuralNetwork(3, 4, 2, 0.3, ops.sigmoid)
    >>> losses = [network.train([1.0, 0.5, -1.5], [0.01, 0.99]) for _ in range(100)]
    >>> int(network.query([1.0, 0.5, -1.5]).argmax())
    1
    """

    def __init__(
        self,
        input_nodes: int,
        hidden_nodes: int,
        output_nodes: int,
        learning_rate: float,
        activation_function: Activation,
        *,
        output_activation: Activation | None = None,
        bias: bool = False,
        loss: str = "squared_error",
    ) -> None:
        self._check_sizes(input_nodes, hidden_nodes, output_nodes)
        if output_activation is None:
            output_activation = ops.sigmoid if loss == "cross_entropy" else activation_function
        self.hidden = nn.Linear(input_nodes, hidden_nodes, bias)
        self.output = nn.Linear(hidden_nodes, output_nodes, bias)
        self.activation_function = activation_function
        self.output_activation = output_activation
        self.loss_function = inputs.choice("loss", loss, LOSSES)
        with evaluating(self):
            start.suit_weights_to_activations(self, needs_probabilities=loss == "cross_entropy")
        self.optimizer = optim.SGD(self.parameters(), inputs.learning_rate(learning_rate))
        self._note_layers()
        self._monitor = health.Monitor()

    def forward(self, x: Array) -> Array:
        """From one row a sample to one row a sample."""
        return self.output_activation(self.output(self.activation_function(self.hidden(x))))

    def _loss(self, x: Array, y: Array) -> Tensor:
        loss: Tensor = self.loss_function(self(x), y)
        return loss

    @JittedIfPossible
    def _step(self, inputs: Array, targets: Array) -> Array:
        loss = self._loss(*self._examples(inputs, targets))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return value_of(loss)

    def train(self, inputs: Any = True, targets: Any = None) -> Any:
        """Take one step on a sample, or on a batch of rows. Returns the loss before the step."""
        if type(inputs) is not np.ndarray or type(targets) is not np.ndarray:
            if targets is None and isinstance(inputs, bool):
                return super().train(inputs)  # every Module's train(True) and train(False)
            inputs, targets = self._as_arrays(inputs, targets)
        self._train_replaced_layers()
        loss = float(self._step(inputs, targets))
        self._monitor.check(self, loss, inputs, targets)
        return loss

    def loss(self, inputs: Any, targets: Any) -> Tensor:
        """The loss, summed over the samples, with its graph: to draw, explain or check."""
        x, y = self._examples(inputs, targets)
        return self._loss(Tensor(x, name="inputs"), Tensor(y, name="targets"))

    def query(self, inputs: Any) -> np.ndarray[Any, Any]:
        """The outputs for a sample or a batch of rows, with one *column* a sample."""
        outputs = np.array(self(self._inputs(inputs))).T
        health.check_finite(outputs, "an output", self.learning_rate)
        return outputs
