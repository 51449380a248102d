"""What the models do besides learning: reading data, saving, and the tutorials' short names."""

import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import is_not
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import nn, optim
from ..arrays import Array
from ..compiler import Jitted
from ..data import progress
from ..nn.checking import whole
from ..nn.state import KeyReport
from ..tensor import Tensor
from . import inputs


class NotFittedError(ValueError, RuntimeError):
    """A model was asked for an answer before `fit`."""


@contextmanager
def restored_on_error(model: nn.Module) -> Iterator[None]:
    before = dict(vars(model))
    try:
        yield
    except BaseException:
        vars(model).clear()
        vars(model).update(before)
        raise


def losses_of(step: Jitted, count: int, X: Tensor, y: Tensor) -> list[float]:
    """Repeat a compiled step, in stretches that are short enough for a progress bar."""
    stretch = 1 + 200_000_000 // (X.size + 500)
    stretches = (min(stretch, count - done) for done in range(0, count, stretch))
    losses = itertools.chain.from_iterable(step.repeat(n, X, y).tolist() for n in stretches)
    return list(progress(losses, "fit", count))


class Model(nn.Module):
    """Saves what it knows about its data beside its weights, as JSON in a tensor of bytes."""

    optimizer: optim.Optimizer
    columns: inputs.Columns = None  # of the data frame that it was trained on

    def _schema(self) -> dict[str, Any]:
        return {"columns": self.columns}

    def _adopt(self, schema: dict[str, Any], state: Mapping[str, Any]) -> None:
        self.columns = schema.get("columns")

    def state_dict(self) -> dict[str, Tensor]:
        schema = {key: item for key, item in self._schema().items() if item is not None}
        text = np.array(bytearray(json.dumps(schema, default=_plain).encode()))
        return {**super().state_dict(), **({"schema": Tensor(text)} if schema else {})}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> KeyReport:
        with restored_on_error(self):
            if isinstance(state_dict, Mapping):
                state_dict = dict(state_dict)
                text = np.asarray(state_dict.pop("schema", [*b"{}"]), np.uint8)
                self._adopt(json.loads(text.tobytes()), state_dict)
            return super().load_state_dict(state_dict, strict)


def _plain(label: Any) -> Any:
    if not isinstance(label, np.number | np.bool_):
        raise TypeError(f"cannot save the label {label!r}: fit on numbers, booleans or text")
    return label.item()


class LogisticBase(Model):
    learning_rate: float
    n_iterations: int
    # Until `fit`:
    weights: Any = None
    bias: Any = None
    classes: Any = None
    loss_history: list[float] = []  # noqa: RUF012 (replaced, never changed)

    @property
    def lr(self) -> float:
        return self.learning_rate

    @lr.setter
    def lr(self, rate: float) -> None:
        self.learning_rate = rate

    def _check_settings(self) -> None:
        inputs.learning_rate(self.learning_rate)
        whole(self, "n_iterations", self.n_iterations, least=0)

    def _start(self, X: Any, y: Any) -> None:
        features, labels = inputs.table("X", X, None, np.dtype(float)), inputs.labels(y)
        inputs.refuse_unpaired(("X", "y"), features, labels)
        self.classes, self.columns = inputs.two_classes(labels), inputs.column_names(X, None)
        self._zero_weights(features.shape[1])

    def _zero_weights(self, count: int) -> None:
        self.weights, self.bias = nn.Parameter(np.zeros(count)), nn.Parameter(0.0)
        self.optimizer = optim.SGD([self.weights, self.bias], self.learning_rate)

    def _require_fit(self) -> None:
        if self.classes is None:
            raise NotFittedError("this LogisticRegression is not fitted yet: call fit(X, y) first")

    def _features(self, X: Any) -> Array:
        self._require_fit()
        return inputs.table("X", X, self.weights.size, self.weights.dtype, self.columns)

    def _examples(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        features, labels = self._features(X), inputs.labels(y)
        inputs.refuse_unpaired(("X", "y"), features, labels)
        targets = inputs.is_second_class(labels, self.classes)
        return Tensor(features, name="X"), Tensor(targets, name="y", dtype=features.dtype)

    def _schema(self) -> dict[str, Any]:
        self._require_fit()
        classes = self.classes if self.classes.dtype.kind in "biufO" else self.classes.astype(str)
        return {**super()._schema(), "classes": classes.tolist(), "dtype": self.classes.dtype.str}

    def _adopt(self, schema: dict[str, Any], state: Mapping[str, Any]) -> None:
        super()._adopt(schema, state)
        if "classes" in schema or self.classes is None:
            self.classes = np.array(schema.get("classes", [0, 1]), schema.get("dtype"))
        if "weights" not in state or "bias" not in state:
            raise ValueError(f"expected the keys 'weights' and 'bias', but found {[*state]}")
        if self.weights is None:
            self._zero_weights(np.asarray(state["weights"]).size)
        self.loss_history = []

    def extra_repr(self) -> str:
        return f"learning_rate={self.learning_rate}, n_iterations={self.n_iterations}"


class NetworkBase(Model):
    hidden: nn.Linear
    output: nn.Linear
    target_columns: inputs.Columns = None
    _known: SimpleNamespace  # in a tuple of its own, a replaced tensor would still be a parameter

    @property
    def learning_rate(self) -> float:
        return float(self.optimizer.lr)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimizer.lr = inputs.learning_rate(rate)

    lrate = lr = learning_rate
    input_nodes = inodes = property(lambda self: self.hidden.in_features)
    hidden_nodes = hnodes = property(lambda self: self.hidden.out_features)
    output_nodes = onodes = property(lambda self: self.output.out_features)
    wi_h = property(
        lambda self: self.hidden.weight.numpy(), lambda self, new: self.hidden.weight.assign(new)
    )
    wh_o = property(
        lambda self: self.output.weight.numpy(), lambda self, new: self.output.weight.assign(new)
    )

    def _check_sizes(self, *sizes: int) -> None:
        for name, size in zip(("input_nodes", "hidden_nodes", "output_nodes"), sizes, strict=True):
            whole(self, name, size)

    def _inputs(self, data: Any) -> Array:
        layer = self.hidden
        return inputs.table("inputs", data, layer.in_features, layer.weight.dtype, self.columns)

    def _examples(self, data: Any, targets: Any) -> tuple[Array, Array]:
        x = self._inputs(data)
        y = inputs.table("targets", targets, self.output.out_features, x.dtype, self.target_columns)
        if not 0 < len(x) == len(y):
            inputs.refuse_unpaired(("inputs", "targets"), x, y)
        return x, y

    def _note_layers(self) -> None:
        self._known = SimpleNamespace(tensors=self._layer_tensors())

    def _layer_tensors(self) -> tuple[Any, ...]:
        return self.hidden.weight, self.hidden.bias, self.output.weight, self.output.bias

    def _train_replaced_layers(self) -> None:
        """After `network.output = nn.Linear(...)`, the optimizer still has the old weights."""
        current = self._layer_tensors()
        if any(map(is_not, current, self._known.tensors)):
            known = {None, *self._known.tensors, *self.optimizer.params}
            if new := [tensor for tensor in current if tensor not in known]:
                self.optimizer.add_param_group({"params": new, "lr": self.optimizer.lr})
            self._note_layers()

    def _as_arrays(self, data: Any, targets: Any) -> tuple[Array, Array]:
        """`_examples`, which also remembers the column names of the first data frames."""
        examples = self._examples(data, targets)
        if self.columns is None and (names := inputs.column_names(data, self.hidden.in_features)):
            self.columns = names
        if self.target_columns is None and (
            names := inputs.column_names(targets, self.output.out_features)
        ):
            self.target_columns = names
        return examples

    def _schema(self) -> dict[str, Any]:
        return {**super()._schema(), "target_columns": self.target_columns}

    def _adopt(self, schema: dict[str, Any], state: Mapping[str, Any]) -> None:
        super()._adopt(schema, state)
        self.target_columns = schema.get("target_columns")

    def extra_repr(self) -> str:
        return f"learning_rate={self.learning_rate}"
