"""Ops, and the graph of nodes that calling them records."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .arrays import (
    PYTHON_NUMBERS,
    Array,
    StandIn,
    keep_float32,
    to_array,
    to_operand,
    warn_if_column_meets_vector,
    with_shapes,
)
from .mode import thread

Rule: TypeAlias = Callable[..., Array]  # rule(grad, output, *inputs, **options)

# Nodes are numbered as they are made, so each one is newer than all of its inputs.
next_serial = itertools.count(1).__next__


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

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *inputs: Array, **options: Any) -> Array:
        """On plain data, run the forward. On nodes, also record the call in the result."""
        mode = thread.mode
        if mode.touch is not None:
            mode.touch(*inputs)
        values: list[Array] = []
        node, tracked, has_data = None, [], False
        for operand in inputs:
            if isinstance(operand, Node):
                if operand._requires_grad and mode.recording:
                    tracked.append(len(values))
                    node = operand
                elif node is None:
                    node = operand
                values.append(operand._value)
            else:
                has_data = has_data or type(operand) not in PYTHON_NUMBERS
                values.append(operand)
        if node is None:
            values = [*map(_plain, values)] if has_data else [*map(to_array, values)]
        elif has_data:
            for position, operand in enumerate(inputs):
                if not isinstance(operand, Node) and type(operand) not in PYTHON_NUMBERS:
                    values[position] = to_operand(operand, node._value, keep=bool(tracked))
        if options and not _IMMUTABLE.issuperset(map(type, options.values())):
            options = {name: snapshot(option) for name, option in options.items()}

        try:
            if mode.evaluate is None:
                output = self.forward(*values, **options)
            else:
                output = mode.evaluate(self, values, options)
        except (ValueError, IndexError, TypeError) as error:
            raise with_shapes(error, self.name, values) from error
        if node is None:
            return output

        if output.dtype is not node._value.dtype:
            output = output if "dtype" in options else keep_float32(output, values)
            tracked = tracked if output.dtype.kind == "f" else []
        if (
            output.ndim == 2 == len(values)
            and len(output) ** 2 == output.size
            and not self.variadic
        ):
            warn_if_column_meets_vector(self.name, values)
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


def value_of(data: Any) -> Array:
    """The array inside a node, or `data` as an array. Callers must not write to it."""
    if not isinstance(data, Node):
        return data if type(data) is np.ndarray and data.dtype in _USUAL else to_array(data)
    if touch := thread.mode.touch:
        touch(data)
    return data._value


def arraylike(data: Any) -> Array:
    """`data` as something with a shape: a node stays a node, and a list becomes an array."""
    return data if isinstance(data, Node) else value_of(data)


def is_tracked(data: Any) -> bool:
    """Whether an op on `data` would be recorded."""
    return isinstance(data, Node) and data._requires_grad and thread.mode.recording


_new = object.__new__
_USUAL = frozenset(map(np.dtype, (np.float64, np.float32, np.int64)))
_IMMUTABLE = PYTHON_NUMBERS | {str, type(None)}


def _plain(data: Any) -> Array:
    return data if type(data) in PYTHON_NUMBERS or isinstance(data, np.generic) else value_of(data)


def snapshot(option: Any) -> Any:
    """Copy whatever in an option, such as an index array, could change before backward."""
    kind = type(option)
    if kind in _IMMUTABLE:
        return option
    if kind is tuple or kind is list:
        flat = _IMMUTABLE.issuperset(map(type, option))
        return kind(option if flat else map(snapshot, option))
    if kind is slice:
        return slice(*snapshot((option.start, option.stop, option.step)))
    if kind is dict:
        return {key: snapshot(item) for key, item in option.items()}
    if is_tracked(option):
        raise TypeError(
            "found a tensor that requires a gradient in an option or an index, where it would "
            "get none: pass it as a positional input, or detach() it"
        )
    if isinstance(option, Node | StandIn):
        return value_of(option)
    is_array = hasattr(kind, "__array__") and not isinstance(option, np.generic)
    return np.array(option) if is_array else option
