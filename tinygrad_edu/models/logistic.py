"""Logistic regression, trained by gradient descent on the whole data set."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .. import nn, ops, optim
from ..compiler import JittedIfPossible
from ..core import Array
from ..data import progress
from ..fitting import undone_on_error
from ..nn.checking import whole
from ..nn.state import KeyReport
from ..tensors import Tensor
from . import health, inputs, schema


class NotFittedError(ValueError, RuntimeError):
    """A model was asked for an answer before `fit`."""


class LogisticRegression(nn.Module):
    """Tells two classes apart with `sigmoid(X @ weights + bias)`.

    >>> model = LogisticRegression().fit([[0], [1], [3], [4]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5], [3.5]]).tolist()
    ['no', 'yes']
    """

    def __init__(self, learning_rate: float = 0.1, n_iterations: int = 1000) -> None:
        self.learning_rate = inputs.learning_rate(learning_rate)
        self.n_iterations = whole(self, "n_iterations", n_iterations, least=0)
        self.weights: Any = None  # `fit` makes these three
        self.bias: Any = None
        self.classes: Any = None
        self.columns: inputs.Columns = None  # if `fit` is given a data frame
        self.loss_history: list[float] = []

    def _make_weights(self, n_features: int) -> None:
        self.weights = nn.Parameter(np.zeros(n_features))
        self.bias = nn.Parameter(0.0)

    def forward(self, X: Tensor) -> Tensor:
        """For each row, the log-odds of the second class. A sigmoid makes them probabilities."""
        log_odds: Tensor = X @ self.weights + self.bias
        return log_odds

    def loss(self, X: Any, y: Any) -> Tensor:
        """The mean cross-entropy, with its graph: to draw, explain or check."""
        features, targets = self._examples(X, y)
        probabilities = ops.sigmoid(self.forward(features))  # not self(...), which is drawn folded
        return nn.binary_cross_entropy(probabilities, targets)

    @undone_on_error
    def fit(self, X: Any, y: Any) -> Self:
        """Train afresh, from zero weights. After an error, the model is as it was."""
        self.columns = inputs.column_names(X)
        X, y = inputs.table("X", X), inputs.labels(y)
        inputs.refuse_unpaired(X=X, y=y)
        self.classes = inputs.two_classes(y)
        self._make_weights(X.shape[1])
        X, y = self._examples(X, y)
        optimizer = optim.SGD([self.weights, self.bias], inputs.learning_rate(self.learning_rate))

        @JittedIfPossible
        def step(X: Tensor, y: Tensor) -> Tensor:
            # This is `self.loss`, with the sigmoid and the cross-entropy as one quicker op.
            loss: Tensor = nn.binary_cross_entropy_with_logits(self(X), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()  # weights -= learning_rate * weights.grad, and the bias likewise
            return loss

        # `repeat` calls the step in a compiled loop, here for about a second at a time.
        total = whole(self, "n_iterations", self.n_iterations, least=0)
        at_once = 1 + 200_000_000 // (X.size + 500)
        self.loss_history = []
        for done in progress(range(0, total, at_once), "fit"):
            with np.errstate(all="ignore"):  # an overflow is reported below
                self.loss_history += step.repeat(min(at_once, total - done), X, y).tolist()

        health.check_descent(self.loss_history, self.parameters(), self.learning_rate)
        return self

    def predict_proba(self, X: Any) -> Array:
        """For each row, the probability of `classes[1]`."""
        return np.array(ops.sigmoid(self(self._features(X)).numpy()))

    def predict(self, X: Any, threshold: float = 0.5) -> Array:
        """For each row, one of the two labels that `fit` saw."""
        if np.ndim(threshold) or not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be one number from 0 to 1, but is {threshold!r:.60}")
        is_second = self.predict_proba(X) >= threshold
        return np.asarray(self.classes[is_second.astype(int)])

    def score(self, X: Any, y: Any) -> float:
        """The share of rows that `predict` gets right."""
        X, y = self._examples(X, y)
        return float(np.mean((self.predict_proba(X) >= 0.5) == y.numpy()))

    # That is the whole model. The rest reads data, saves and prints.

    def _require_fit(self) -> None:
        if self.classes is None:
            raise NotFittedError("this LogisticRegression is not fitted yet: call fit(X, y) first")

    def _features(self, X: Any) -> Array:
        self._require_fit()
        return inputs.table("X", X, self.weights.size, self.weights.dtype, self.columns)

    def _examples(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        """The features, and the labels as 0 and 1."""
        X, y = self._features(X), inputs.labels(y)
        inputs.refuse_unpaired(X=X, y=y)
        return Tensor(X, name="X"), Tensor(inputs.is_second(y, self.classes), False, "y", X.dtype)

    def state_dict(self) -> dict[str, Tensor]:
        self._require_fit()
        facts = {"columns": self.columns, "classes": self.classes, "dtype": self.classes.dtype.str}
        return super().state_dict() | schema.packed(facts)

    @undone_on_error
    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> KeyReport:
        facts, state = schema.unpacked(state_dict)
        if "weights" not in state or "bias" not in state:
            raise ValueError(f"expected the keys 'weights' and 'bias', but found {[*state]}")
        if self.weights is None:
            self._make_weights(np.asarray(state["weights"]).size)
        if "classes" in facts or self.classes is None:
            self.classes = np.array(facts.get("classes", [0, 1]), facts.get("dtype"))
        self.columns, self.loss_history = facts.get("columns"), []
        return super().load_state_dict(state, strict)

    lr = property(
        lambda self: self.learning_rate, lambda self, rate: setattr(self, "learning_rate", rate)
    )

    def extra_repr(self) -> str:
        return f"learning_rate={self.learning_rate}, n_iterations={self.n_iterations}"
