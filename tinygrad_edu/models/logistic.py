"""Logistic regression, by gradient descent on the whole data set."""

from typing import Any, Self

import numpy as np

from .. import nn, ops
from ..arrays import Array
from ..compiler import JittedIfPossible
from ..tensor import Tensor
from . import health, inputs
from .bookkeeping import LogisticBase, losses_of, restored_on_error


class LogisticRegression(LogisticBase):
    """Tells two classes apart with `sigmoid(X @ weights + bias)`.

    >>> model = LogisticRegression().fit([[0], [1], [3], [4]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5], [3.5]]).tolist()
    ['no', 'yes']
    """

    def __init__(self, learning_rate: float = 0.1, n_iterations: int = 1000) -> None:
        self.learning_rate = learning_rate
        self.n_iterations = n_iterations
        self._check_settings()

    def forward(self, X: Array) -> Array:
        """The log-odds of the second class."""
        return X @ self.weights + self.bias

    def _loss(self, X: Array, targets: Array) -> Tensor:
        loss: Tensor = nn.binary_cross_entropy_with_logits(self(X), targets)
        return loss

    @JittedIfPossible
    def _step(self, X: Array, targets: Array) -> Tensor:
        self.optimizer.zero_grad()
        loss = self._loss(X, targets)
        loss.backward()
        self.optimizer.step()
        return loss

    def fit(self, X: Any, y: Any) -> Self:
        """Train afresh, from zero weights. After an error, the model is as it was."""
        self._check_settings()
        with restored_on_error(self), np.errstate(all="ignore"):
            self._start(X, y)
            X, targets = self._examples(X, y)
            self.loss_history = losses_of(self._step, self.n_iterations, X, targets)
            health.check_descent(self.loss_history, self.parameters(), self.learning_rate)
        return self

    def loss(self, X: Any, y: Any) -> Tensor:
        """The mean cross-entropy, with its graph: to draw, explain or check."""
        return self._loss(*self._examples(X, y))

    def predict_proba(self, X: Any) -> np.ndarray[Any, Any]:
        """For each row, the probability of the second of `classes`."""
        return np.array(ops.sigmoid(self(self._features(X))))

    def predict(self, X: Any, threshold: float = 0.5) -> np.ndarray[Any, Any]:
        """For each row, one of the two labels that `fit` saw."""
        is_second = self.predict_proba(X) >= inputs.probability("threshold", threshold)
        return np.asarray(self.classes[is_second.astype(int)])

    def score(self, X: Any, y: Any) -> float:
        """The share of rows that `predict` gets right."""
        X, targets = self._examples(X, y)
        return float(np.mean((self.predict_proba(X) >= 0.5) == targets))
