"""A network of three layers: input, hidden and output."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import nn, ops, optim
from ..compiler import JittedIfPossible
from ..core import Array, Data, value_of
from ..nn.checking import whole
from ..nn.state import KeyReport
from ..tensors import Tensor
from . import health, initialization, schema
from .inputs import Columns, column_names, refuse_unpaired, table
from .inputs import learning_rate as checked_rate

Activation = Callable[[Tensor], Tensor]


def squared_error(outputs: Tensor, targets: Data) -> Tensor:
    return 0.5 * nn.mse_loss(outputs, targets, reduction="sum")


def cross_entropy(outputs: Tensor, targets: Data) -> Tensor:
    return nn.binary_cross_entropy(outputs, targets, reduction="sum")


LOSSES = {"squared_error": squared_error, "cross_entropy": cross_entropy}


class NeuralNetwork(nn.Module):
    """One hidden layer, trained by gradient descent. An activation is any function of a Tensor.

    The output layer has `activation_function` too, or a sigmoid with `loss="cross_entropy"`,
    unless `output_activation` says otherwise.

    >>> network = NeuralNetwork(3, 4, 2, 0.3, ops.sigmoid)
    >>> for _ in range(100):
    ...     loss = network.train([1.0, 0.5, -1.5], [0.01, 0.99])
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
        whole(self, "input_nodes", input_nodes)
        whole(self, "hidden_nodes", hidden_nodes)
        whole(self, "output_nodes", output_nodes)
        if loss not in [*LOSSES]:
            raise ValueError(f"loss must be one of {[*LOSSES]}, but is {loss!r}")
        if output_activation is None:
            output_activation = ops.sigmoid if loss == "cross_entropy" else activation_function

        self.hidden = nn.Linear(input_nodes, hidden_nodes, bias)
        self.output = nn.Linear(hidden_nodes, output_nodes, bias)
        self.activation_function = activation_function
        self.output_activation = output_activation
        self.loss_function = LOSSES[loss]
        initialization.suit_weights_to_activations(self, loss == "cross_entropy")
        self.optimizer: optim.Optimizer = optim.SGD(self.parameters(), checked_rate(learning_rate))

        self.columns: Columns = None  # of the first data frames that it is trained on
        self.target_columns: Columns = None
        self._checkup = health.Checkup()
        self._seen = SimpleNamespace(tensors={None, *self.parameters()})

    def forward(self, inputs: Tensor) -> Tensor:
        """The inputs and the outputs have one row a sample."""
        hidden_outputs = self.activation_function(self.hidden(inputs))
        return self.output_activation(self.output(hidden_outputs))

    def loss(self, inputs: Any, targets: Any) -> Tensor:
        """The loss, summed over the samples, with its graph: to draw, explain or check."""
        x, y = self._examples(inputs, targets)
        return self.loss_function(self(Tensor(x, name="inputs")), Tensor(y, name="targets"))

    @JittedIfPossible
    def _step(self, inputs: Array, targets: Array) -> Array:
        x, y = self._examples(inputs, targets)
        loss = self.loss_function(self(x), y)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()  # weight -= learning_rate * weight.grad, in both layers
        return value_of(loss)

    def train(self, inputs: Any = True, targets: Any = None) -> Any:
        """Take one step on a sample, or on a batch of rows. Returns the loss before the step."""
        if type(inputs) is not np.ndarray or type(targets) is not np.ndarray:
            if targets is None and isinstance(inputs, bool):
                return super().train(inputs)  # every Module's train(True) and train(False)
            inputs, targets = self._remember_columns(inputs, targets)
        self._follow_replaced_layers()
        loss = float(self._step(inputs, targets))
        self._checkup.after_step(self, loss, inputs, targets)
        return loss

    def query(self, inputs: Any) -> Array:
        """The outputs for a sample or a batch of rows, with one *column* a sample."""
        outputs = np.array(self(self._features(inputs)).numpy()).T
        health.check_finite(outputs, "an output", self.learning_rate)
        return outputs

    # That is the whole model. The rest reads data, saves, and gives the tutorials' names.

    def _features(self, inputs: Any) -> Array:
        layer = self.hidden
        return table("inputs", inputs, layer.in_features, layer.weight.dtype, self.columns)

    def _examples(self, inputs: Any, targets: Any) -> tuple[Array, Array]:
        x = self._features(inputs)
        y = table("targets", targets, self.output.out_features, x.dtype, self.target_columns)
        refuse_unpaired(inputs=x, targets=y)
        return x, y

    def _remember_columns(self, inputs: Any, targets: Any) -> tuple[Array, Array]:
        examples = self._examples(inputs, targets)
        if not self.columns and (names := column_names(inputs, self.input_nodes)):
            self.columns = names
        if not self.target_columns and (names := column_names(targets, self.output_nodes)):
            self.target_columns = names
        return examples

    def _follow_replaced_layers(self) -> None:
        """After `network.output = nn.Linear(...)`, the optimizer still has the old weights."""
        tensors = self.hidden.weight, self.hidden.bias, self.output.weight, self.output.bias
        if not self._seen.tensors.issuperset(tensors):
            known = self._seen.tensors.union(self.optimizer.parameters())
            if new := [tensor for tensor in tensors if tensor not in known]:
                self.optimizer.add_param_group({"params": new, "lr": self.learning_rate})
            self._seen.tensors.update(tensors)

    def state_dict(self) -> dict[str, Tensor]:
        facts = {"columns": self.columns, "target_columns": self.target_columns}
        return super().state_dict() | schema.packed(facts)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> KeyReport:
        facts, state = schema.unpacked(state_dict)
        report = super().load_state_dict(state, strict)
        self.columns, self.target_columns = facts.get("columns"), facts.get("target_columns")
        return report

    @property
    def learning_rate(self) -> float:
        return float(self.optimizer.lr)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimizer.lr = checked_rate(rate)

    lrate = lr = learning_rate
    inodes = input_nodes = property(lambda self: self.hidden.in_features)
    hnodes = hidden_nodes = property(lambda self: self.hidden.out_features)
    onodes = output_nodes = property(lambda self: self.output.out_features)
    wi_h = property(
        lambda self: self.hidden.weight.numpy(), lambda self, new: self.hidden.weight.assign(new)
    )
    wh_o = property(
        lambda self: self.output.weight.numpy(), lambda self, new: self.output.weight.assign(new)
    )

    def extra_repr(self) -> str:
        return f"learning_rate={self.learning_rate}"
