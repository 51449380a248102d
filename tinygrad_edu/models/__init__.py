"""Two classic teaching models. Each is its weights, a forward pass, a loss and a training step."""

from ..fitting import DivergenceError
from .health import TrainingWarning
from .logistic import LogisticRegression, NotFittedError
from .network import NeuralNetwork

__all__ = [
    "DivergenceError",
    "LogisticRegression",
    "NeuralNetwork",
    "NotFittedError",
    "TrainingWarning",
]
