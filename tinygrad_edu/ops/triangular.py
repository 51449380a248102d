"""The Cholesky factor, and linear systems with a triangular matrix."""

from functools import lru_cache, partial
from typing import Any, TypeVar, overload

import numpy as np

from ..core import Array, Data, Op, Variable, arraylike, register_op
from .linalg import matmul, solved
from .selection import where
from .signatures import binary, composite, unary

T = TypeVar("T")

_SMALL = 48  # rows: over this, halving the system is quicker


@lru_cache(maxsize=16)
def _triangle(size: int, lower: bool) -> Array:
    mask = np.tri(size, dtype=bool)
    return mask if lower else mask.T


def onto_triangle(grad: Array, lower: bool) -> Array:
    """The gradient of one triangle of a symmetric matrix, whose elements stand for two each."""
    size = grad.shape[-1]
    mirrored = where(np.eye(size, dtype=bool), 0, grad.mT)
    return where(_triangle(size, lower), grad + mirrored, 0)


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    """Solve for half of the unknowns, and put those into the other half of the equations."""
    size = a.shape[-1]
    if size <= _SMALL:  # as an upper triangle, it needs no elimination
        order = slice(None, None, -1 if lower else 1)
        upper = np.where(_triangle(size, lower=False), a[..., order, order], 0)
        return np.linalg.solve(upper, b[..., order, :])[..., order, :]
    top, bottom = slice(size // 2), slice(size // 2, None)
    first, second = (top, bottom) if lower else (bottom, top)
    known = _substitute(a[..., first, first], b[..., first, :], lower)
    rest = _substitute(
        a[..., second, second], b[..., second, :] - a[..., second, first] @ known, lower
    )
    return np.concatenate([known, rest] if lower else [rest, known], -2)


_solve_triangular: Op = register_op(
    "solve_triangular",
    _substitute,
    lambda grad, output, a, b, lower: where(
        _triangle(a.shape[-1], lower),
        matmul(-_solve_triangular(a.mT, grad, lower=not lower), output.mT),
        0,
    ),
    lambda grad, output, a, b, lower: _solve_triangular(a.mT, grad, lower=not lower),
    floats=True,
    wording=["the triangle of -solve({0}.mT, {grad}) @ {output}.mT", "solve({0}.mT, {grad})"],
)


@binary
@composite
def solve_triangular(
    a: Array, b: Array, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """`solve` for the upper or `lower` triangle of `a`, or with `trans=1` for its transpose."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular expected trans=0 or trans=1, but found {trans!r}")
    is_transposed = trans not in (0, "N")

    def solve(a: Array, b: Array) -> Array:
        a = where(np.eye(a.shape[-1], dtype=bool), 1, a) if unit_diagonal else a
        return _solve_triangular(a.mT if is_transposed else a, b, lower=lower != is_transposed)

    return solved(solve, a, b)


def _cholesky_forward(a: Array) -> Array:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError as error:
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise
        raise np.linalg.LinAlgError(
            f"{error}. If only rounding spoils it, as with a kernel matrix, add a small number to "
            "its diagonal: a + 1e-6 * np.eye(n)"
        ) from None


def _cholesky_rule(grad: Array, output: Array, a: Array) -> Array:
    """A change dA changes L by L P, where P is the lower half of L^-1 dA L^-T."""
    size, solve = a.shape[-1], partial(_solve_triangular, output.mT, lower=False)
    lower_half = np.tri(size, dtype=a.dtype) - 0.5 * np.eye(size, dtype=a.dtype)
    return onto_triangle(solve(solve((output.mT @ grad) * lower_half).mT), lower=True)


_cholesky = register_op(
    "cholesky",
    _cholesky_forward,
    _cholesky_rule,
    floats=True,
    wording=["inv({output}).mT @ the lower half of ({output}.mT @ {grad}) @ inv({output}), folded"],
)


@unary
def cholesky(a: Array, *, upper: bool = False) -> Array:
    """The lower triangular L with `L @ L.T == a`, found from the lower triangle of `a`.

    With `upper=True` it is the transpose of L, found from the upper triangle.
    """
    return _cholesky(arraylike(a).mT).mT if upper else _cholesky(a)


@overload
def cho_solve(c_and_lower: tuple[Variable[T], bool], b: Data) -> T: ...
@overload
def cho_solve(c_and_lower: tuple[Data, bool], b: Variable[T]) -> T: ...
@overload
def cho_solve(c_and_lower: tuple[Data, bool], b: Data) -> Array: ...
@composite
def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Any:
    """`solve(a, b)`, given the pair `(cholesky(a), True)`, or an upper factor with False."""
    if not isinstance(c_and_lower, tuple):
        raise TypeError("cho_solve expected a factor and whether it is lower: ((L, True), b)")
    factor, is_lower = c_and_lower

    def solve(factor: Array, b: Array) -> Array:
        lower, upper = (factor, factor.mT) if is_lower else (factor.mT, factor)
        return _solve_triangular(upper, _solve_triangular(lower, b, lower=True), lower=False)

    return solved(solve, factor, b)
