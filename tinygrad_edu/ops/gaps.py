"""Dividing by the gap between two eigenvalues, which is 0 where an eigenvalue repeats.

An eigenvector turns towards another at a rate of 1 / gap. A function such as V f(w) V^T does not
care how the vectors of a repeated eigenvalue are turned, so its gradient holds a fraction 0 / 0.
L'Hopital's rule gives the limit: move the eigenvalues apart, and divide the rates at which the top
and the bottom grow. That takes a second derivative of everything downstream, which a rule cannot
see. So the rule first answers NaN, and the careful sweep that follows a NaN offers it `downstream`.

A decomposition is one array here, with the values in its first row and the vectors under them.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

import numpy as np

from ..core import Array, Op, value_of


class Downstream(Protocol):
    """What lies between one node and the output of a backward pass."""

    def reach(self) -> Array:
        """NaN at each element of the node that the output uses, and 0 elsewhere."""

    def slope(self, direction: Array) -> Array:
        """How fast the node's gradient changes when its value moves in this direction."""

    def stays_zero(self, function: Callable[[Array], Array]) -> bool:
        """Whether a linear function of the gradient stays 0 as other tensors than the node move."""


downstream: ContextVar[Downstream | None] = ContextVar("downstream", default=None)

# A limit holds at one point only, so a derivative of it must be NaN and not some wrong number.
_zero_without_derivative = Op("limit", lambda x: 0 * x, lambda grad, output, x: grad * np.nan)


def turning(grad: Array, vectors: Array) -> Array:
    """The derivative with respect to the angle by which vector j turns towards vector i."""
    products = vectors.mT @ grad
    return products - products.mT


def largest(x: Array) -> Array:
    """The size of the largest element of each matrix."""
    return np.max(np.abs(value_of(x)), (-2, -1), keepdims=True, initial=0)


def rounding_error(x: Array) -> Array:
    """What is smaller than this, beside the elements of `x`, may as well be 0."""
    return 32 * np.finfo(x.dtype).eps * largest(x)


def over_gaps(
    tops: Callable[[Array, Array], Array],
    gaps: Callable[[Array], Array],
    grad: Array,
    output: Array,
    may_turn: bool = False,
) -> Array:
    """`tops(the vectors' gradient, vectors) / gaps(values)`, or its limit where that is 0 / 0."""
    values, vectors, vectors_grad = output[..., :1, :], output[..., 1:, :], grad[..., 1:, :]
    top, gap = tops(vectors_grad, vectors), gaps(values)
    apart = np.arange(1, values.shape[-1] + 1, dtype=values.dtype)[None]
    rate = gaps(apart)
    is_pair = rate != 0  # on the diagonal the top is 0, and so is the result
    eps = float(np.finfo(values.dtype).eps)
    closeness = max(1e-8, 100 * eps) * largest(values)  # under this, a quotient loses many digits
    is_close = is_pair & (np.abs(value_of(gap)) <= closeness)
    if (graph := downstream.get()) is None or not is_close.any():
        return top / (gap + np.where(is_close, np.nan, ~is_pair).astype(gap.dtype))

    output, vectors, vectors_grad = map(value_of, (output, vectors, vectors_grad))
    is_used = np.isnan(tops(graph.reach()[..., 1:, :], vectors))
    is_tie = np.abs(value_of(gap)) <= rounding_error(values)
    quotient = top / np.where(is_tie | ~is_pair, 1, gap)
    if not (is_close & is_used).any():
        return quotient

    def slope(of_values: Array, of_vectors: Array) -> Array:
        parts = [of_values + 0 * output[..., :1, :], of_vectors + 0 * vectors]
        return graph.slope(np.concatenate(parts, -2))[..., 1:, :]

    growth = slope(apart, 0 * vectors)
    limit = tops(growth, vectors) / (rate + ~is_pair)

    # There is a limit only if the top vanishes with the gap, however the vectors are turned.
    negligible = eps**0.5 * largest(vectors_grad) + closeness * largest(growth)
    excess = np.abs(value_of(top - limit * gap))
    has_limit = is_close & (excess <= np.where(is_tie, negligible, rounding_error(vectors_grad)))
    if may_turn:
        turn = vectors @ (is_close * np.sin(rate))
        change = tops(slope(0 * apart, turn), vectors) + tops(vectors_grad, turn)
        has_limit = has_limit & (np.abs(value_of(change)) <= len(apart.T) * negligible)
    # Nor is this the limit if the top also grows with values from elsewhere, say a second eigh.
    weights = has_limit * np.sin(apart + rate * rate)
    has_limit = has_limit & graph.stays_zero(lambda g: tops(g[..., 1:, :], vectors) * weights)
    undefined = np.where(is_pair & is_tie & is_used, np.nan, 1).astype(gap.dtype)
    limit = limit + _zero_without_derivative(values) * (1 + limit)
    return np.where(has_limit & is_used, limit, quotient * undefined)
