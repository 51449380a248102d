"""Rewrites a program in the few operations that native loops can do."""

from typing import Any

import numpy as np

from ...core import Shape
from .. import program as primitives
from ..program import Program, Value, constant, rewritten

_TINY_PRODUCT = 256  # multiplications, under which calling BLAS costs more than a plain loop
_HUGE_MATRIX = 2**21  # elements, past which BLAS's threads beat our loop at a product with a vector
_BOOL = np.dtype(bool)


def expanded(program: Program) -> Program:
    return rewritten(program, _as_loops)


def _as_loops(step: Value) -> Value:
    function, args = step.function, step.args
    if function is np.count_nonzero:
        [x] = args
        return _sum(x if x.dtype == _BOOL else Value(np.not_equal, (x, 0), x.shape, _BOOL), step)
    if function is np.vdot and step.dtype.kind == "f":
        a, b = args[0], _reshaped(args[1], args[0].shape)
        return _sum(Value(np.multiply, (a, b), a.shape, step.dtype, a.order), step)
    if function is np.matmul and step.dtype.kind == "f":
        return _product(step)
    if function is primitives.reduce and args[1:3] == (np.add, (0,)) and _has_short_rows(args[0]):
        ones = constant(np.ones((1, args[0].shape[0]), step.dtype))
        sums = Value(np.matmul, (ones, args[0]), (1, args[0].shape[1]), step.dtype)
        return _reshaped(sums, step.shape)
    return step


def _has_short_rows(x: Value) -> bool:
    """LLVM unrolls a loop along such a row, where it should use vectors. A product does."""
    is_matrix = len(x.shape) == 2 and x.order is None and x.dtype.kind == "f"
    return is_matrix and 4 <= x.shape[1] <= 32 and _TINY_PRODUCT < x.size < 2**16


def _sum(x: Value, like: Value) -> Value:
    everything = tuple(range(len(x.shape)))
    return Value(primitives.reduce, (x, np.add, everything, False), (), like.dtype)


def _product(step: Value) -> Value:
    """A product with a vector, or a tiny one, is a multiplication and a sum, which can fuse."""
    a, b = (x if x.dtype == step.dtype else _cast(x, step.dtype) for x in step.args)
    a = _reshaped(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = _reshaped(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, rows, columns)
    is_large = min(rows, inner, columns) > 1 and rows * inner * columns > _TINY_PRODUCT
    if is_large or (inner > 1 and (max(a.size, b.size) > _HUGE_MATRIX or _has_short_rows(b))):
        return _reshaped(Value(np.matmul, (a, b), shape, step.dtype), step.shape)
    if inner == 1:
        return _reshaped(Value(np.multiply, (a, b), shape, step.dtype), step.shape)
    a, b = _reshaped(a, (*a.shape, 1)), _reshaped(b, (*b.shape[:-2], 1, inner, columns))
    terms = Value(np.multiply, (a, b), (*batch, rows, inner, columns), step.dtype)
    sums = Value(primitives.reduce, (terms, np.add, (len(batch) + 1,), False), shape, step.dtype)
    return _reshaped(sums, step.shape)


def _reshaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else Value(primitives.reshape, (x, shape), shape, x.dtype)


def _cast(x: Value, dtype: Any) -> Value:
    return Value(primitives.cast, (x, dtype), x.shape, dtype, x.order)
