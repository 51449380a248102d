"""The models whose training step is timed, with the data and weights that every contender gets."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

RATES = {"SGD": 0.1, "Adam": 0.001}


@dataclass(frozen=True)
class Problem:
    widths: tuple[int, ...]
    activation: str
    loss: str  # "mse", "bce" (on logits), "cross_entropy", or the network tutorial's "half_sse"
    batch: int
    optimizer: str
    dtype: str
    bias: bool = True

    @property
    def name(self) -> str:
        layers = f"{'-'.join(map(str, self.widths))} {self.activation or 'linear'}"
        return f"{layers}, {self.loss}, batch {self.batch}, {self.optimizer}, {self.dtype}"

    @property
    def tolerance(self) -> float:
        return 1e-9 if self.dtype == "float64" else 2e-4

    @property
    def is_large(self) -> bool:
        return self.batch * sum(a * b for a, b in pairwise(self.widths)) > 10_000_000

    def parameters(self) -> list[np.ndarray]:
        """Each layer's weight, as (outputs, inputs), followed by its bias."""
        rng = np.random.default_rng(0)
        return [
            (rng.uniform(-1, 1, shape) / np.sqrt(inputs)).astype(self.dtype)
            for inputs, outputs in pairwise(self.widths)
            for shape in [(outputs, inputs), (outputs,)][: 1 + self.bias]
        ]

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(1)
        x = rng.normal(size=(self.batch, self.widths[0])).astype(self.dtype)
        if self.loss == "cross_entropy":
            return x, rng.integers(self.widths[-1], size=self.batch)
        y = rng.random((self.batch, self.widths[-1]))
        return x, (y > 0.5 if self.loss == "bce" else y).astype(self.dtype)


STANDARD = [
    Problem((2, 1), "", "bce", 400, "SGD", "float64"),
    Problem((3, 3, 3), "sigmoid", "half_sse", 1, "SGD", "float64", bias=False),
    Problem((784, 100, 10), "sigmoid", "half_sse", 1, "SGD", "float64", bias=False),
    Problem((2, 16, 16, 1), "tanh", "mse", 100, "Adam", "float32"),
    Problem((64, 64, 10), "relu", "cross_entropy", 32, "Adam", "float32"),
    Problem((784, 256, 10), "relu", "cross_entropy", 128, "Adam", "float32"),
    Problem((1024, 1024, 1024, 10), "relu", "cross_entropy", 512, "Adam", "float32"),
]

# Do not tune on these: they show whether the tuning holds elsewhere.
UNSEEN = [
    Problem((30, 1), "", "bce", 569, "Adam", "float64"),
    Problem((4, 3), "", "cross_entropy", 150, "SGD", "float32"),
    Problem((2, 5, 1), "tanh", "bce", 4, "SGD", "float64"),
    Problem((13, 37, 1), "leaky_relu", "mse", 17, "Adam", "float64"),
    Problem((300, 50, 7), "relu", "cross_entropy", 1, "SGD", "float32"),
    Problem((10, 24, 24, 24, 24, 3), "silu", "mse", 48, "Adam", "float32"),
    Problem((20, 96, 5), "gelu", "cross_entropy", 64, "Adam", "float32"),
    Problem((50, 40, 12), "softplus", "bce", 200, "SGD", "float32"),
    Problem((500, 300, 100, 20), "tanh", "cross_entropy", 100, "SGD", "float64"),
    Problem((256, 768, 768, 4), "elu", "mse", 256, "Adam", "float32"),
]
