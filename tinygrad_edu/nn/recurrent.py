"""Recurrent layers: one step that turns a state into the next, and a loop over time.

A state is the tuple `(h,)`, or `(h, c)` in an LSTM, and each part has one row for each sample.
What the input adds to a step does not depend on the state, so a layer computes it for all steps
at once, as `x`, and step `t` reads `x[t]`.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from .. import ops, randomness
from ..core import Array, Data, Shape, value_of
from ..core.operands import user_frame
from ..ops.recurrence import (
    gru_gates,
    gru_output,
    lstm_gates,
    lstm_memory,
    lstm_output,
    recurrent_linear,
)
from ..ops.signatures import composite
from ..tensors import Tensor
from .checking import (
    DType,
    as_floats,
    described,
    float_dtype,
    name_of,
    one_of,
    probability,
    reshaped,
    shape_error,
    unusual,
    whole,
)  # fmt: skip
from .dropouts import dropout
from .module import Module
from .parameter import Parameter

State: TypeAlias = tuple[Array, ...]


class _Weights(NamedTuple):
    """Those of one layer in one direction. `ih` acts on the input, and `hh` on the hidden state."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None  # an LSTM's projection of h


@composite
def rnn_step(
    x: Array, t: int, state: State, weight: Tensor, activation: Callable[..., Array]
) -> State:
    [h] = state
    return (activation(recurrent_linear(h, weight, x, step=t)),)


@composite
def gru_step(x: Array, t: int, state: State, weight: Tensor, *bias: Tensor) -> State:
    [h] = state
    gates = gru_gates(x[t], recurrent_linear(h, weight, *bias))  # r, z, n
    return (gru_output(gates, h),)  # (1 - z) * n + z * h


@composite
def lstm_step(x: Array, t: int, state: State, weight: Tensor, projection: Tensor | None) -> State:
    h, c = state
    gates = lstm_gates.apply(recurrent_linear.apply(h, weight, x, step=t))  # i, f, g, o
    c = lstm_memory.apply(gates, c)  # f * c + i * g
    h = lstm_output.apply(gates, c)  # o * tanh(c)
    return h if projection is None else recurrent_linear(h, projection), c


class _Recurrent(Module):
    """What the cells and the layers share."""

    gates: ClassVar[int]
    proj_size = 0

    def _make_weights(self, inputs: int, suffix: str, dtype: DType) -> None:
        """All start uniform within ±1/sqrt(hidden_size), as in PyTorch."""
        rows, bound = self.gates * self.hidden_size, 1 / math.sqrt(self.hidden_size)
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs)}
        shapes["weight_hh"] = rows, self._widths()[0]
        if self.bias:
            shapes["bias_ih"] = shapes["bias_hh"] = (rows,)
        if self.proj_size:
            shapes["weight_hr"] = self.proj_size, self.hidden_size
        uniform = randomness.generator().uniform
        for name, shape in shapes.items():
            values = uniform(-bound, bound, shape)
            setattr(self, name + suffix, Parameter(values, dtype=float_dtype(dtype)))

    def _set_sizes(self, input_size: int, hidden_size: int, bias: bool) -> None:
        self.input_size = whole(self, "input_size", input_size)
        self.hidden_size = whole(self, "hidden_size", hidden_size)
        self.bias = bool(bias)

    def _weights(self, suffix: str) -> _Weights:
        found: list[Any] = [getattr(self, name + suffix, None) for name in _Weights._fields]
        return _Weights(*found)

    def _widths(self) -> Shape:
        """Of each part of the state."""
        return (self.hidden_size,)

    def _from_input(self, x: Array, w: _Weights) -> Any:
        bias = None if w.bias_ih is None or w.bias_hh is None else w.bias_ih + w.bias_hh
        return ops.linear(x, w.weight_ih, bias)

    def _step(self, x: Array, t: int, state: State, w: _Weights) -> State:
        raise NotImplementedError

    def _input(self, data: Data, w: _Weights, axes: str) -> Array:
        """The input, checked: it has the `axes` and then the features, and may lack the batch."""
        x, ndim = as_floats(data, w.weight_ih), axes.count(",") + 2
        if x.ndim not in (ndim - 1, ndim) or x.shape[-1] != self.input_size:
            fix = "input_size must equal the size of the last axis"
            if self.input_size == 1 and x.ndim < ndim:
                fix = "give it an axis for its one feature, with x[..., None]"
            raise shape_error(name_of(self), f"({axes}, {self.input_size})", x, fix)
        return x

    def _first_state(self, given: Any, leading: Shape, w: _Weights, fix: str) -> State:
        """The first state, checked, or zeros. Each part has the shape (*leading, its width)."""
        shapes = [(*leading, width) for width in self._widths()]
        if given is None:
            return tuple(np.zeros(shape, value_of(w.weight_hh).dtype) for shape in shapes)
        if len(shapes) == 2 and not (isinstance(given, Sequence) and len(given) == 2):
            raise TypeError(f"{described(name_of(self))} expected its state as a pair (h, c)")
        if len(shapes) == 1 and isinstance(given, tuple):
            raise TypeError(f"{described(name_of(self))} has one state, h, but found a tuple")
        parts = [as_floats(part, w.weight_hh) for part in (given if len(shapes) == 2 else [given])]
        for name, part, shape in zip("hc", parts, shapes, strict=False):
            if part.shape != shape:
                raise shape_error(name_of(self), shape, part, fix, f"the state {name}")
        return tuple(parts)


class _Elman(_Recurrent):
    gates = 1
    nonlinearity: str

    def _step(self, x: Array, t: int, state: State, w: _Weights) -> State:
        return rnn_step(
            x, t, state, w.weight_hh, ops.tanh if self.nonlinearity == "tanh" else ops.relu
        )


class _Gated(_Recurrent):
    gates = 3

    def _from_input(self, x: Array, w: _Weights) -> Any:
        return ops.linear(x, w.weight_ih, w.bias_ih)  # the reset gate acts on the other bias

    def _step(self, x: Array, t: int, state: State, w: _Weights) -> State:
        return gru_step(x, t, state, w.weight_hh, *(() if w.bias_hh is None else (w.bias_hh,)))


class _WithMemory(_Recurrent):
    gates = 4

    def _widths(self) -> Shape:
        return self.proj_size or self.hidden_size, self.hidden_size

    def _step(self, x: Array, t: int, state: State, w: _Weights) -> State:
        return lstm_step(x, t, state, w.weight_hh, w.weight_hr)


class _Cell(_Recurrent):
    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None = None
    bias_hh: Parameter | None = None

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: DType = None
    ) -> None:
        self._set_sizes(input_size, hidden_size, bias)
        self._make_weights(input_size, "", dtype)

    def forward(self, input: Data, hx: Any = None) -> Any:
        w = self._weights("")
        x = self._input(input, w, "batch")
        state = self._first_state(hx, x.shape[:-1], w, "it needs one row for each row of the input")
        batch = math.prod(x.shape[:-1])
        rows = tuple(reshaped(part, (batch, part.shape[-1])) for part in state)
        rows = self._step(self._from_input(x.reshape((1, batch, self.input_size)), w), 0, rows, w)
        state = tuple(reshaped(new, old.shape) for new, old in zip(rows, state, strict=True))
        return state if len(state) == 2 else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{unusual(self, bias=True)}"


class RNNCell(_Elman, _Cell):
    """One step of an `RNN`: `h = cell(x, h)`, for `x` of shape (batch, input_size)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: DType = None,
    ) -> None:
        self.nonlinearity = one_of(self, "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, bias, dtype=dtype)

    def extra_repr(self) -> str:
        return super().extra_repr() + unusual(self, nonlinearity="tanh")


class GRUCell(_Gated, _Cell):
    """One step of a `GRU`: `h = cell(x, h)`, for `x` of shape (batch, input_size)."""


class LSTMCell(_WithMemory, _Cell):
    """One step of an `LSTM`: `h, c = cell(x, (h, c))`, for `x` of shape (batch, input_size)."""


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DType = None,
    ) -> None:
        self._set_sizes(input_size, hidden_size, bias)
        self.num_layers = whole(self, "num_layers", num_layers)
        self.batch_first, self.bidirectional = bool(batch_first), bool(bidirectional)
        self.dropout = probability(self, "dropout", dropout)
        if dropout and num_layers == 1:
            message = f"{name_of(self)} applies dropout between its layers, and has only one"
            warnings.warn(f"{message}: put nn.Dropout after it", stacklevel=user_frame()[1])
        for layer in range(num_layers):
            inputs = self._widths()[0] * (1 + self.bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._make_weights(inputs, suffix, dtype)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Data, hx: Any = None) -> tuple[Tensor, Any]:
        first = self._weights("_l0")
        x = self._input(input, first, "batch, time" if self.batch_first else "time, batch")
        is_batch, is_turned = x.ndim == 3, x.ndim == 3 and self.batch_first
        x = ops.swapaxes(x, 0, 1) if is_turned else x
        if not x.shape[0]:
            raise ValueError(f"{described(name_of(self))} found a sequence of no steps")
        leading = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])
        fix = "it is (layers * directions, batch, size), with or without batch_first"
        state = self._first_state(hx, leading, first, fix)
        if not is_batch:
            x, state = x[:, None], tuple(part[:, None] for part in state)
        output, state = self._run_layers(x, state)
        if not is_batch:
            output, state = output[:, 0], tuple(part[:, 0] for part in state)
        output = ops.swapaxes(output, 0, 1) if is_turned else output
        return output, state if len(state) == 2 else state[0]

    def _run_layers(self, x: Array, starts: State) -> tuple[Any, State]:
        ends: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for backwards, suffix in enumerate(self._suffixes(layer)):
                start = tuple(part[len(ends)] for part in starts)
                output, end = self._run(x, start, self._weights(suffix), bool(backwards))
                outputs.append(output)
                ends.append(end)
            x = ops.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        return x, tuple(ops.stack(parts) for parts in zip(*ends, strict=True))

    def _run(self, x: Array, state: State, w: _Weights, backwards: bool) -> tuple[Array, State]:
        """The loop over time: `h` at every step, and the last state."""
        from_input, order, outputs = self._from_input(x, w), -1 if backwards else 1, []
        for t in range(x.shape[0])[::order]:
            state = self._step(from_input, t, state, w)
            outputs.append(state[0])
        return ops.stack(outputs[::order]), state

    def extra_repr(self) -> str:
        others = unusual(
            self, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False,
            proj_size=0,
        )  # fmt: skip
        return f"{self.input_size}, {self.hidden_size}{others}"


class RNN(_Elman, _Layers):
    """`h = tanh(W_ih x + b_ih + W_hh h + b_hh)` at each step. Call it as `output, h = rnn(x, h)`.

    `x` has the shape (time, batch, input_size), or with `batch_first` (batch, time, input_size).
    `output` holds the last layer's `h` at every step. The state that goes in and comes out has the
    shape (layers * directions, batch, hidden_size), and starts as zeros if it is left out.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DType = None,
    ) -> None:
        self.nonlinearity = one_of(self, "nonlinearity", nonlinearity, ("tanh", "relu"))
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, dtype=dtype)

    def extra_repr(self) -> str:
        return super().extra_repr() + unusual(self, nonlinearity="tanh")


class GRU(_Gated, _Layers):
    """An `RNN` with gates that decide how much of `h` to keep: `output, h = gru(x, h)`."""


class LSTM(_WithMemory, _Layers):
    """An `RNN` with a gated memory `c` beside `h`: `output, (h, c) = lstm(x, (h, c))`.

    With `proj_size`, one more weight brings `h` down to that size at each step.

    >>> output, (h, c) = LSTM(3, 8, num_layers=2, batch_first=True)(np.ones((5, 20, 3)))
    >>> output.shape, h.shape, c.shape
    ((5, 20, 8), (2, 5, 8), (2, 5, 8))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: DType = None,
    ) -> None:
        self.proj_size = whole(self, "proj_size", proj_size, 0)
        if proj_size and proj_size >= hidden_size:
            raise ValueError(f"LSTM expected proj_size below {hidden_size}, but found {proj_size}")
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, dtype=dtype)
