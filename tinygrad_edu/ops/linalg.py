"""Matrix products and linear systems."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Array, Data, Op, Shape, arraylike, register_op
from .arithmetic import multiply
from .indexing import diagonal
from .reductions import sum
from .shapes import arraylikes, at_least, axes_of, copy, moveaxis, ravel, reshape, stack, transpose
from .shortcuts import matmul as product
from .shortcuts import rows
from .signatures import binary, composite, unary


def _matmul_left_rule(grad: Array, output: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return grad * b if a.ndim == 1 else grad[..., None] * b[None]
    if a.ndim == 1 and b.ndim > 2:
        return product(b, grad[..., None])[..., 0]
    return product(grad, b.mT)


def _matmul_right_rule(grad: Array, output: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return grad * a if b.ndim == 1 else product(a[:, None], grad[..., None, :])
    if b.ndim == 1:
        return product(grad if a.ndim == 2 else grad.reshape(-1), rows(a))
    if b.ndim == 2:  # every row of the batch met the same matrix
        return product(rows(a).T, rows(grad))
    return product(a.mT, grad)


matmul = register_op(
    "matmul", product, _matmul_left_rule, _matmul_right_rule, bilinear=True, sign="@"
)


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    if weight.ndim != 2:
        raise ValueError("expected a weight of shape (outputs, inputs)")
    output = product(x, weight.T)
    return output if bias is None else output + bias


_linear_op = register_op(
    "linear",
    _linear,
    lambda grad, output, x, weight, bias=None: product(grad, weight),
    lambda grad, output, x, weight, bias=None: product(rows(grad).T, rows(x)),
    lambda grad, output, x, weight, bias: grad,
    bilinear=True,
)


@binary
def linear(x: Array, weight: Array, bias: Data | None = None) -> Array:
    """`x @ weight.T + bias` as one node, for a weight of shape (outputs, inputs)."""
    return _linear_op.apply(x, weight) if bias is None else _linear_op.apply(x, weight, bias)


@binary
@composite
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = arraylikes(a, b)
    left, right = axes if isinstance(axes, list | tuple) else (range(-axes, 0), range(axes))
    left, right = axes_of(a, left), axes_of(b, right)
    shared = [a.shape[axis] for axis in left]
    if shared != [b.shape[axis] for axis in right]:
        raise ValueError(f"cannot sum axes {left} of shape {a.shape} with {right} of {b.shape}")
    kept_a = [axis for axis in range(a.ndim) if axis not in left]
    kept_b = [axis for axis in range(b.ndim) if axis not in right]
    shape = tuple([a.shape[axis] for axis in kept_a] + [b.shape[axis] for axis in kept_b])
    return _shaped(matmul(_as_matrix(a, kept_a, left), _as_matrix(b, right, kept_b)), shape)


def _as_matrix(x: Array, down: Sequence[int], across: Sequence[int]) -> Array:
    """`x` with the axes `down` merged into its rows, and `across` into its columns."""
    order, sizes = [*down, *across], x.shape
    moved = x if order == sorted(order) else transpose(x, order)
    height, width = math.prod([sizes[a] for a in down]), math.prod([sizes[a] for a in across])
    return _shaped(moved, (height, width))


def _shaped(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else reshape(x, shape)


def _ndim(x: Array) -> int:
    return int(x.ndim if hasattr(x, "ndim") else np.ndim(x))  # NumPy asks a tensor the long way


@binary
def dot(a: Array, b: Array) -> Array:
    left, right = _ndim(a), _ndim(b)
    if not left or not right:
        return multiply(a, b)
    return matmul(a, b) if left == 1 or right <= 2 else tensordot(a, b, (-1, -2))


@binary
@composite
def vdot(a: Array, b: Array) -> Array:
    return matmul(*map(ravel, arraylikes(a, b)))


@binary
@composite
def inner(a: Array, b: Array) -> Array:
    left, right = _ndim(a), _ndim(b)
    if not left or not right or right == 1:
        return dot(a, b)
    return linear(a, b) if right == 2 else tensordot(a, b, (-1, -1))


@binary
@composite
def outer(a: Array, b: Array) -> Array:
    a, b = arraylikes(a, b)
    return matmul(_shaped(a, (a.size, 1)), _shaped(b, (1, b.size)))


@binary
@composite
def kron(a: Array, b: Array) -> Array:
    """Blocks that are copies of `b`, each times one element of `a`."""
    a, b = arraylikes(a, b)
    a, b = at_least(a, b.ndim), at_least(b, a.ndim)
    blocks = reshape(a, [n for size in a.shape for n in (size, 1)])
    within = reshape(b, [n for size in b.shape for n in (1, size)])
    return reshape(blocks * within, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@binary
@composite
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product. Vectors of length 2 lie in the plane z = 0, and two such give only z."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = arraylikes(a, b)
    a, b = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if not {len(a), len(b)} <= {2, 3}:
        raise ValueError(f"cross expected vectors of length 3, but found {len(a)} and {len(b)}")
    (ax, ay, az), (bx, by, bz) = [(v[0], v[1], v[2] if len(v) == 3 else 0) for v in (a, b)]
    z: Array = ax * by - ay * bx
    return z if len(a) == len(b) == 2 else stack([ay * bz - az * by, az * bx - ax * bz, z], axisc)


@unary
@composite
def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return sum(diagonal(x, offset, axis1, axis2), -1)


_solve: Op = register_op(
    "solve",
    np.linalg.solve,
    lambda grad, output, a, b: -_solve(a.mT, grad) @ output.mT,
    lambda grad, output, a, b: _solve(a.mT, grad),
    floats=True,
)


@binary
@composite
def solve(a: Array, b: Array) -> Array:
    """The x for which `a @ x` equals `b`."""
    return solved(_solve, a, b)


def solved(solver: Callable[[Array, Array], Array], a: Data, b: Data) -> Array:
    """Call a solver that takes a matrix as its right side, also where `b` is a vector."""
    a, b = arraylikes(a, b)
    vector = b.ndim == 1
    if a.ndim < 2 or not b.ndim or not a.shape[-2] == a.shape[-1] == b.shape[0 if vector else -2]:
        raise np.linalg.LinAlgError(
            "solve expected a square matrix and a right side with as many rows, "
            f"but found shapes {a.shape} and {b.shape}"
        )
    return solver(a, b[:, None])[..., 0] if vector else solver(a, b)


@unary
@composite
def inv(a: Array) -> Array:
    a = arraylike(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"inv expected a square matrix, but found shape {a.shape}")
    return solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@unary
@composite
def matrix_power(a: Array, n: int) -> Array:
    """`a @ a @ ...`, with `n` factors. A negative `n` takes powers of the inverse."""
    a = arraylike(a)
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError(f"matrix_power expected a square matrix, but found {a.shape}")
    if operator.index(n) == 0:
        return a * False + np.eye(a.shape[-1], dtype=a.dtype)
    power = factor = inv(a) if n < 0 else copy(a)
    for digit in f"{abs(n):b}"[1:]:
        power = power @ power @ factor if digit == "1" else power @ power
    return power
