"""Two classic teaching models. Each is a forward pass, a loss and an optimizer step."""

from .bookkeeping import NotFittedError
from .health import DivergenceError, TrainingWarning
from .logistic import LogisticRegression
from .network import NeuralNetwork

__all__ = [
    "DivergenceError",
    "LogisticRegression",
    "NeuralNetwork",
    "NotFittedError",
    "TrainingWarning",
]
