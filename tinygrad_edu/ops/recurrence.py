"""The parts of a recurrent step. A sequence repeats them many times, so few nodes are quicker.

An LSTM keeps its four gates side by side in one array of shape (batch, 4 * hidden), in PyTorch's
order: `i` admits the candidate values `g` to the memory, `f` keeps the old memory, and `o` lets
the new one out.
"""

import functools
from typing import Any

import numpy as np

from ..core import Array, Node, Variable, register_op
from ..core.backprop import Sparse, dense
from .activations import sigmoid
from .shortcuts import matmul


class Products(Sparse):
    """`sum(grad.T @ h)` over the steps. One large product at the end beats one at every step."""

    def __init__(self, grad: Array, h: Array) -> None:
        self.grads, self.states = [grad], [h]
        self.shape, self.dtype = (grad.shape[1], h.shape[1]), grad.dtype
        self.rest: Array | None = None  # the sum of the contributions of other kinds

    def __add__(self, other: Array | Sparse) -> Sparse:
        if not isinstance(other, Products):
            self.rest = dense(other) if self.rest is None else self.rest + dense(other)
            return self
        other.grads += self.grads  # the sweep writes `newest + earlier`
        other.states += self.states
        return other if self.rest is None else other + self.rest

    def dense(self) -> Array:
        total = matmul(np.concatenate(self.grads).T, np.concatenate(self.states))
        return total if self.rest is None else total + self.rest

    def arrived_at(self, node: Node) -> Array:
        return self.dense()


def _weight_rule(grad: Array, output: Array, h: Array, weight: Array, bias: Any = None) -> Any:
    if isinstance(grad, Variable) or grad.dtype != weight.dtype or grad.dtype != h.dtype:
        return matmul(grad.T, h)
    return Products(grad, h)


# `linear` for a matrix `h`, with a weight that every step uses.
recurrent_linear = register_op(
    "recurrent_linear",
    lambda h, weight, bias=None: (
        matmul(h, weight.T) if bias is None else matmul(h, weight.T) + bias
    ),
    lambda grad, output, h, weight, bias=None: matmul(grad, weight),
    _weight_rule,
    lambda grad, output, h, weight, bias: grad,
    bilinear=True,
    wording=["{grad} @ {1}", "{grad}.T @ {0}", "{grad}"],
)


def _quarters(gates: Array) -> tuple[Array, Array, Array, Array]:
    n = gates.shape[1] // 4
    return gates[:, :n], gates[:, n : 2 * n], gates[:, 2 * n : 3 * n], gates[:, 3 * n :]


def _lstm_gates(scores: Array) -> Array:
    i, f, _, o = _quarters(sigmoid.forward(scores))
    g = np.tanh(_quarters(scores)[2])
    return np.concatenate([i, f, g, o], 1)


def _lstm_memory(gates: Array, c: Array) -> Array:
    i, f, g, _ = _quarters(gates)
    return f * c + i * g


def _lstm_output(gates: Array, c: Array) -> Array:
    *_, o = _quarters(gates)
    return o * np.tanh(c)


@functools.lru_cache(maxsize=16)
def _is_tanh(width: int, dtype: np.dtype[Any]) -> Array:
    return np.repeat(np.array([0, 0, 1, 0], dtype), width // 4)


def _gates_rule(grad: Array, gates: Array, scores: Array) -> Array:
    # The slope of a sigmoid y is y * (1 - y), and that of a tanh y is (y + 1) * (1 - y).
    return grad * ((gates + _is_tanh(gates.shape[1], gates.dtype)) * (1 - gates))


def _memory_rule(grad: Array, output: Array, gates: Array, c: Array) -> Array:
    i, _, g, _ = _quarters(gates)
    return np.concatenate([grad * g, grad * c, grad * i, np.zeros(c.shape, grad.dtype)], 1)


def _output_rule(grad: Array, output: Array, gates: Array, c: Array) -> Array:
    others = np.zeros((c.shape[0], 3 * c.shape[1]), grad.dtype)
    return np.concatenate([others, grad * np.tanh(c)], 1)


lstm_gates = register_op(
    "lstm_gates",
    _lstm_gates,
    _gates_rule,
    floats=True,
    wording=["{grad} times the slope of each sigmoid or tanh"],
)
lstm_memory = register_op(
    "lstm_memory",
    _lstm_memory,
    _memory_rule,
    lambda grad, output, gates, c: grad * _quarters(gates)[1],
    wording=["{grad} * g to i, {grad} * {1} to f, and {grad} * i to g", "{grad} * f"],
)
lstm_output = register_op(
    "lstm_output",
    _lstm_output,
    _output_rule,
    lambda grad, output, gates, c: grad * (_quarters(gates)[3] - output * np.tanh(c)),
    wording=["{grad} * tanh({1}) to o", "{grad} * o * (1 - tanh({1}) ** 2)"],
)
