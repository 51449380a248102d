"""The equations of a recurrent step, each beside its derivative.

Plain operators could do all of this. But a sequence repeats the step many times, and four nodes
are several times quicker than twenty. `x` is what the input adds to the step, and `h` is the hidden
state, each with one row for each sample. The gates of a step are stacked in one array of shape
(gates, batch, hidden), in PyTorch's order.
"""

import functools
from typing import Any

import numpy as np

from ..core import Array, Node, Variable, register_op
from ..core.backprop import Sparse, dense
from .activations import sigmoid
from .indexing import Scattered
from .shortcuts import matmul

# The LSTM. The input gate admits a candidate to the memory `c`, the forget gate says how much of
# the old memory stays, and the output gate lets the new one out.

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)


def _lstm_gates(scores: Array) -> Array:
    scores = _stacked(scores, 4)
    shares = sigmoid.forward(scores)
    return _stack(shares[INPUT], shares[FORGET], np.tanh(scores[CANDIDATE]), shares[OUTPUT])


def _lstm_memory(gates: Array, c: Array) -> Any:
    return gates[FORGET] * c + gates[INPUT] * gates[CANDIDATE]


def _lstm_output(gates: Array, c: Array) -> Any:
    return gates[OUTPUT] * np.tanh(c)


def _lstm_gates_rule(grad: Array, gates: Array, scores: Array) -> Array:
    # The slope of a sigmoid y is y * (1 - y), and that of a tanh y is (y + 1) * (1 - y).
    slopes = (gates + _one_at_candidate(gates.dtype)) * (1 - gates)
    return _side_by_side(grad * slopes)


def _lstm_memory_rule(grad: Array, output: Array, gates: Array, c: Array) -> Array:
    zeros = np.zeros(grad.shape, grad.dtype)
    return _stack(grad * gates[CANDIDATE], grad * c, grad * gates[INPUT], zeros)


def _lstm_output_rule(grad: Array, output: Array, gates: Array, c: Array) -> Array:
    zeros = np.zeros(grad.shape, grad.dtype)
    return _stack(zeros, zeros, zeros, grad * np.tanh(c))


lstm_gates = register_op(
    "lstm_gates",
    _lstm_gates,
    _lstm_gates_rule,
    wording=["{grad} times the slope of each sigmoid or tanh"],
)
lstm_memory = register_op(
    "lstm_memory",
    _lstm_memory,
    _lstm_memory_rule,
    lambda grad, output, gates, c: grad * gates[FORGET],
    wording=["{grad} times what each gate was multiplied by", "{grad} * the forget gate"],
)
lstm_output = register_op(
    "lstm_output",
    _lstm_output,
    _lstm_output_rule,
    lambda grad, output, gates, c: grad * (gates[OUTPUT] - output * np.tanh(c)),
    wording=[
        "{grad} * tanh({1}), to the output gate",
        "{grad} * the output gate * (1 - tanh({1}) ** 2)",
    ],
)

# The GRU. The reset gate says how much of `h` goes into the new values, and the update gate how
# much of `h` stays in their place.

RESET, UPDATE, NEW = range(3)


def _gru_gates(x: Array, from_h: Array) -> Array:
    x, from_h = _stacked(x, 3), _stacked(from_h, 3)
    shares = sigmoid.forward(x[:NEW] + from_h[:NEW])
    return _stack(shares[RESET], shares[UPDATE], np.tanh(x[NEW] + shares[RESET] * from_h[NEW]))


def _gru_output(gates: Array, h: Array) -> Any:
    return gates[NEW] + gates[UPDATE] * (h - gates[NEW])


def _gru_gates_rule(grad: Array, gates: Array, x: Array, from_h: Array) -> list[Array]:
    reset, update, new = gates[RESET], gates[UPDATE], gates[NEW]
    to_new = grad[NEW] * (1 - new * new)
    to_reset = (grad[RESET] + to_new * from_h[:, NEW * new.shape[1] :]) * (reset * (1 - reset))
    to_update = grad[UPDATE] * (update * (1 - update))
    return [np.concatenate([to_reset, to_update, last], 1) for last in (to_new, to_new * reset)]


def _gru_output_rule(grad: Array, output: Array, gates: Array, h: Array) -> Array:
    zeros = np.zeros(grad.shape, grad.dtype)
    return _stack(zeros, grad * (h - gates[NEW]), grad * (1 - gates[UPDATE]))


gru_gates = register_op(
    "gru_gates",
    _gru_gates,
    _gru_gates_rule,
    variadic=True,
    wording=["{grad} times the slope of each sigmoid or tanh, and on through the reset gate"],
)
gru_output = register_op(
    "gru_output",
    _gru_output,
    _gru_output_rule,
    lambda grad, output, gates, h: grad * gates[UPDATE],
    wording=["{grad} times what each gate was multiplied by", "{grad} * the update gate"],
)

# A weight that every step uses


def _linear(h: Array, weight: Array, added: Array | None = None, step: int | None = None) -> Any:
    """`h @ weight.T + added`, or `+ added[step]`, which saves the step a node of its own."""
    product = matmul(h, weight.T)
    return product if added is None else product + (added if step is None else added[step])


recurrent_linear = register_op(
    "recurrent_linear",
    _linear,
    lambda grad, output, h, weight, added=None, step=None: matmul(grad, weight),
    lambda grad, output, h, weight, added=None, step=None: _to_weight(grad, h, weight),
    lambda grad, output, h, weight, added, step=None: _to_added(grad, added, step),
    bilinear=True,
    wording=["{grad} @ {1}", "{grad}.T @ {0}", "{grad}, to what was added"],
)


def _to_added(grad: Array, added: Array, step: int | None) -> Array | Sparse:
    if step is None:
        return grad
    return Scattered(
        [grad if grad.dtype == added.dtype else grad.astype(added.dtype)], [step], added
    )


def _to_weight(grad: Array, h: Array, weight: Array) -> Array | Sparse:
    """`grad.T @ h`, which can wait unless it is to be recorded or converted."""
    can_wait = not isinstance(grad, Variable) and grad.dtype == h.dtype == weight.dtype
    return Products(grad, h) if can_wait else matmul(grad.T, h)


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


# A matrix product gives the gates side by side, but NumPy is quicker when each lies in one piece.


def _stacked(scores: Array, count: int) -> Array:
    batch, width = scores.shape
    return scores.reshape(batch, count, width // count).swapaxes(0, 1).copy()


def _side_by_side(gates: Array) -> Array:
    count, batch, hidden = gates.shape
    return gates.swapaxes(0, 1).reshape(batch, count * hidden)


def _stack(*gates: Array) -> Array:
    """`np.stack`, which takes several times as long to start."""
    return np.concatenate(gates).reshape((len(gates), *gates[0].shape))


@functools.cache
def _one_at_candidate(dtype: np.dtype[Any]) -> Array:
    return (np.arange(4) == CANDIDATE).astype(dtype).reshape(4, 1, 1)
