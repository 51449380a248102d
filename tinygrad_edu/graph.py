"""Ops, and the graph of nodes that calling them records."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from numpy import float64

from .arrays import PYTHON_NUMBERS, Array, keep_float32, warn_if_column_meets_vector, with_shapes
from .mode import thread
from .operands import as_array, convert_data, freeze

Rule: TypeAlias = Callable[..., Array]  # rule(grad, output, *inputs, **options)

# Nodes are numbered as they are made, so each one is newer than all of its inputs.
next_serial = itertools.count(1).__next__
_new = object.__new__


class Node:
    """A value, and how it was computed. `Tensor` adds the operators and methods."""

    __slots__ = (
        "__weakref__", "_grad", "_grad_age", "_requires_grad", "_value",
        "inputs", "name", "op", "options", "saved", "scope", "serial", "tracked",
    )  # fmt: skip
    result_class: ClassVar[type[Any]]  # what ops on this kind of node return

    # These exist only where `op` is not None.
    inputs: tuple[Any, ...]  # the op's operands: nodes, arrays and numbers
    saved: list[Array]  # the output's value and then the inputs', as the op saw them
    tracked: list[int]  # the positions of the inputs that need a gradient
    options: dict[str, Any]
    scope: tuple[Any, Any] | None

    def _start(self, value: Array) -> Any:
        self._value = value  # never written to once shared: an update swaps in another array
        self._requires_grad = False
        self._grad: Array = None
        self._grad_age = 0
        self.name: str | None = None
        self.op: Op | None = None
        self.serial = next_serial()
        return self

    def constant(self, value: Array) -> Any:
        """A node of this kind around `value`, which nobody else may be able to write to."""
        return _new(self.result_class)._start(value)


class Op:
    """A name, a NumPy forward, and one derivative rule per input."""

    def __init__(
        self, name: str, forward: Callable[..., Array], *rules: Any, variadic: bool = False
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules: tuple[Rule, ...] = rules
        self.variadic = variadic  # any number of inputs, and one rule that lists their gradients
        self.most_inputs = getattr(forward, "nin", sys.maxsize)  # a ufunc writes into one more

    def __repr__(self) -> str:
        return self.name

    def apply(self, *inputs: Array, **options: Any) -> Array:
        """On plain data, run the forward. On nodes, also record the call in the result."""
        mode = thread.mode
        if mode.touch is not None:
            mode.touch(*inputs)
        values: list[Array] = []
        node, tracked, data = None, [], []  # `data` has the positions of arrays, lists and the like
        for operand in inputs:
            if isinstance(operand, Node):
                if operand._requires_grad and mode.recording:
                    tracked.append(len(values))
                    node = operand
                elif node is None:
                    node = operand
                operand = operand._value
            elif type(operand) not in PYTHON_NUMBERS:
                data.append(len(values))
            values.append(operand)
        if len(values) > self.most_inputs:
            raise TypeError(f"{self} takes {self.most_inputs} input(s), but found {len(values)}")
        if data or node is None:
            convert_data(values, data, None if node is None else node._value, keep=bool(tracked))
        if options:
            freeze(options)

        try:
            if mode.evaluate is None:
                output = self.forward(*values, **options)
            else:
                output = mode.evaluate(self, values, options)
        except (ValueError, IndexError, TypeError) as error:
            raise with_shapes(error, self.name, values) from error
        if node is None:
            return output

        if not type(output) is type(node._value) is float64:  # little can go wrong with a number
            if output.dtype is not node._value.dtype:
                output = output if "dtype" in options else keep_float32(output, values)
                tracked = tracked if output.dtype.kind == "f" else []
            if len(values) == 2 == output.ndim and len(output) ** 2 == output.size:
                warn_if_column_meets_vector(self.name, () if self.variadic else values)
        result = _new(node.result_class)._start(output)
        if tracked:
            values.insert(0, output)
            result._requires_grad = True
            result.op = self
            result.inputs = inputs
            result.saved = values
            result.tracked = tracked
            result.options = options
            result.scope = mode.scope
        return result

    __call__ = apply


def value_of(data: Any) -> Array:
    """The array inside a node, or `data` as an array. Callers must not write to it."""
    if not isinstance(data, Node):
        return as_array(data)
    if touch := thread.mode.touch:
        touch(data)
    return data._value


def arraylike(data: Any) -> Array:
    """`data` as something with a shape: a node stays a node, and a list becomes an array."""
    return data if isinstance(data, Node) else value_of(data)


def is_tracked(data: Any) -> bool:
    """Whether an op on `data` would be recorded."""
    return isinstance(data, Node) and data._requires_grad and thread.mode.recording
