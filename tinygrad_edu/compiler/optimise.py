"""Makes a program shorter without changing what it computes."""

from typing import Any

import numpy as np

from . import program as primitives
from .outer_products import with_factored_gradients
from .program import Program, Value, base_of, constant, without_repeats
from .recurrences import with_joined_sums

_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


def optimised(program: Program) -> Program:
    program = without_repeats(program, simplified)
    return with_own_outputs(with_factored_gradients(with_joined_sums(program)))


def simplified(step: Value) -> Value:
    """A cheaper value that equals this one exactly, also at infinities and NaN."""
    function, args = step.function, step.args

    def is_like_step(value: Any) -> bool:
        return type(value) is Value and value.shape == step.shape and value.dtype == step.dtype

    if function in (np.add, np.subtract, np.multiply, np.divide) and any(
        is_like_step(x) and x.data is None for x in args
    ):
        args = step.args = (*map(_shrunk, args),)
    if function in (primitives.copy, primitives.cast, primitives.reshape, np.broadcast_to):
        if is_like_step(args[0]):
            return args[0]  # type: ignore[no-any-return]
        if function is primitives.reshape and args[0].function is function:
            return simplified(step.with_args(args[0].args[0], step.shape))
    elif function is primitives.transpose:
        x, axes = args
        if x.function is function:
            x, axes = x.args[0], tuple(x.args[1][axis] for axis in axes)
        return x if axes == tuple(range(len(axes))) else step.with_args(x, axes)
    elif function is np.vdot and not args[0].shape + args[1].shape:
        step.function = np.multiply
    elif function in (np.multiply, np.divide, np.power):
        for x, other in (args, args[::-1])[: 2 if function is np.multiply else 1]:
            if is_like_step(x) and only_number(other) == 1:
                return x  # type: ignore[no-any-return]
        is_float = step.dtype.kind == "f" and is_like_step(args[0])
        if function is np.power and is_float and only_number(args[1]) in _POWERS:
            step.function, step.args = _POWERS[only_number(args[1])], args[:1]
    return step


def _shrunk(operand: Any) -> Any:
    """One number in place of an array that is full of it, such as the gradient of a mean."""
    is_uniform = (
        type(operand) is Value and operand.shape and only_number(operand)
    )  # 0 has two signs
    return constant(operand.data.flat[0]) if is_uniform else operand


def only_number(operand: Any) -> Any:
    """The one number that a constant operand holds everywhere, or None."""
    if type(operand) is not Value:
        return operand
    data = operand.data
    if data is None or not data.size or data.min() != data.max():
        return None
    return data.min().item()


def with_own_outputs(program: Program) -> Program:
    """Give every output memory of its own, so that changing one later cannot change another."""
    whole = set(program.outputs)
    taken: set[Value] = set()

    def own(value: Value, may_be_view: bool) -> Value:
        base = base_of(value)
        is_shared = value is not base and (base in whole or not may_be_view)
        if base.function is None or value in taken or is_shared:
            value = Value(primitives.copy, (value,), value.shape, value.dtype)
            program.steps.append(value)
        taken.add(value)
        return value

    program.writes = {slot: own(value, True) for slot, value in program.writes.items()}
    program.results = [own(value, False) for value in program.results]
    return program
