"""`check_backward`: grades a forward and a backward pass that are written in plain NumPy."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from ..core import Array, value_of
from ..tensors import Tensor
from ..trees import leaves, leaves_like, map_leaves, rebuilt
from .calls import Call, require_checkable
from .checker import Checker
from .reports import GradientError, Report, with_shape_of
from .sandbox import Sandbox, widened


def check_backward(
    forward: Callable[..., Any], backward: Callable[..., Any], *inputs: Any
) -> Report:
    """Compare `backward(dout, cache)` with finite differences, or raise `GradientError`.

    `forward(*inputs)` returns `(out, cache)`. `backward` is given random values of `dout`, and
    returns a gradient for each float array among the inputs. Both only ever see copies.

    >>> def forward(x, w):
    ...     return x @ w, (x, w)
    >>> def backward(dout, cache):
    ...     x, w = cache
    ...     return dout @ w.T, x.T @ dout
    >>> check_backward(forward, backward, np.ones((2, 3)), np.ones((3, 4)))
    check_backward passed: 18 elements of x, w
    """
    if not callable(forward) or not callable(backward):
        raise TypeError(
            "check_backward expected the forward and the backward function, and then the inputs, "
            f"but found {type(forward).__name__} and {type(backward).__name__}"
        )
    with Sandbox().entered() as sandbox:
        layer = _Layer(forward, backward, inputs)
        values = {variable: value_of(variable) for variable in layer.names}
        call = Call(sandbox, layer.outputs, values, layer.gradients)
        require_checkable(call)
        size = sum(value.size for value in values.values())
        report = Report(1, size, tool="check_backward", inputs=list(layer.names.values()))
        Checker(report, layer.names, incoming="dout").check_whole(call, "the gradient")
        if layer.fixed:
            report.notes.append(f"held fixed: {', '.join(layer.fixed)}")
    return report


class _Layer:
    """The student's two functions, on inputs of which some are variables."""

    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], inputs: Sequence[Any]
    ) -> None:
        self._forward, self._backward = forward, backward
        self._inputs = [map_leaves(_plain, item) for item in inputs]
        self._labels = _argument_names(forward, len(inputs))
        self._variables: dict[int, Any] = {}  # by position: the input, with tensors as its leaves
        outputs, cache = self._run()
        douts = map_leaves(lambda out: np.ones(np.shape(out))[()], outputs)
        self._positions = self._matched(self._listed(backward(*douts, cache)))
        self.names: dict[Tensor, str] = {}
        for position in self._positions:
            if position is not None:
                self._add_variable(position)
        self.fixed = [name for p, name in enumerate(self._labels) if p not in self._variables]

    def _add_variable(self, position: int) -> None:
        given, label = self._inputs[position], self._labels[position]
        self._variables[position] = map_leaves(lambda x: Tensor(x, dtype=np.float64), given)
        parts = leaves(self._variables[position])
        keys = given if isinstance(given, dict) and len(given) == len(parts) else range(len(parts))
        for key, part in zip(keys, parts, strict=True):
            self.names[part] = label if part is self._variables[position] else f"{label}[{key!r}]"

    def outputs(self) -> tuple[Any, ...]:
        return self._run()[0]

    def gradients(self, seeds: list[Array]) -> list[Array]:
        outputs, cache = self._run()  # afresh, because a backward pass may use up its cache
        given = self._listed(self._backward(*rebuilt(outputs, map(copy.copy, seeds)), cache))
        parts = [
            part
            for position, gradient in zip(self._positions, given, strict=True)
            if position is not None
            for part in leaves_like(self._variables[position], gradient)
        ]
        return [
            with_shape_of(variable, part, name)
            for part, (variable, name) in zip(parts, self.names.items(), strict=True)
        ]

    def _run(self) -> tuple[tuple[Any, ...], Any]:
        inputs = copy.deepcopy(self._inputs)
        for position, variable in self._variables.items():
            inputs[position] = map_leaves(lambda x: np.array(value_of(x))[()], variable)
        state = np.random.get_state()  # dropout must draw the same mask each time
        try:
            result = self._forward(*inputs)
        finally:
            np.random.set_state(state)
        if not isinstance(result, tuple) or len(result) < 2 or result[0] is None:
            found = "None for out" if isinstance(result, tuple) else type(result).__name__
            raise GradientError(
                f"forward returned {found}, but expected the pair (out, cache): the cache holds "
                "whatever backward needs, and may be None"
            )
        return result[:-1], result[-1]

    def _listed(self, given: Any) -> list[Any]:
        """What backward returned, as one item for each gradient."""
        if isinstance(given, Mapping):
            by_name = [given.get(name, given.get(f"d{name}")) for name in self._labels]
            if any(gradient is not None for gradient in by_name):
                return by_name
        is_several = isinstance(given, tuple | list) and len(self._inputs) > 1
        is_wrapped = isinstance(given, tuple) and len(given) == 1
        return list(given) if is_several or is_wrapped else [given]

    def _matched(self, gradients: list[Any]) -> list[int | None]:
        """The input to which each gradient belongs, or None where both are rightly absent."""
        inputs = self._inputs
        needed = [p for p, x in enumerate(inputs) if np.ndarray is type(x) and x.dtype.kind == "f"]
        if len(gradients) == len(inputs) and leaves(gradients):
            return [p if p in needed or g is not None else None for p, g in enumerate(gradients)]
        # Labels and settings get no gradient, unless there are gradients to spare for them.
        others = [p for p, x in enumerate(inputs) if p not in needed and _is_numeric(x)]
        spare = len(gradients) - len(needed)
        if not 0 <= spare <= len(others):
            expected = ", ".join(self._labels[p] for p in needed or others) or "no input"
            raise GradientError(
                f"backward returned {len(gradients)} gradient(s), but expected one for each of: "
                f"{expected}",
                hint="to leave out data such as float targets, fix them in a lambda around forward",
            )
        others.sort(key=lambda p: isinstance(inputs[p], int))
        return [*sorted(needed + others[:spare])]


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, list) or hasattr(leaf, "__array__"):
        return widened(np.array(value_of(leaf)))
    return leaf


def _is_numeric(item: Any) -> bool:
    parts = leaves(item)
    return bool(parts) and all(isinstance(part, Number | np.ndarray) for part in parts)


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input {p}" for p in range(len(names), count))][:count]
