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
from typing import Protocol, TypeAlias

import numpy as np

from ..core import Array, Op, value_of

Tops: TypeAlias = Callable[[Array, Array], Array]  # linear in the vectors' gradient
Gaps: TypeAlias = Callable[[Array], Array]  # linear in the row of values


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


def _closeness(values: Array) -> Array:
    """A quotient loses too many digits if its gap is smaller than this."""
    return max(1e-8, 100 * float(np.finfo(values.dtype).eps)) * largest(values)


def _spread_out(values: Array) -> Array:
    """A direction in which all of the values move apart."""
    return np.arange(1, values.shape[-1] + 1, dtype=values.dtype)[None]


def over_gaps(tops: Tops, gaps: Gaps, grad: Array, output: Array) -> Array:
    """`tops(the vectors' gradient, vectors) / gaps(values)`, or its limit where that is 0 / 0."""
    values, vectors = output[..., :1, :], output[..., 1:, :]
    top, gap = tops(grad[..., 1:, :], vectors), gaps(values)
    is_pair = gaps(_spread_out(values)) != 0  # on the diagonal the top is 0, and so is the result
    is_close = is_pair & (np.abs(value_of(gap)) <= _closeness(values))
    if (graph := downstream.get()) is None or not is_close.any():
        return top / (gap + np.where(is_close, np.nan, ~is_pair).astype(gap.dtype))

    is_tie = is_close & (np.abs(value_of(gap)) <= rounding_error(values))
    is_used = is_close & np.isnan(tops(graph.reach()[..., 1:, :], value_of(vectors)))
    quotient = top / np.where(is_tie | ~is_pair, 1, gap)
    if not is_used.any():  # the top is 0 all around this point
        return quotient
    limit, holds = _limit(graph, tops, gaps, value_of(grad), value_of(output), is_used, is_tie)
    limit = limit + _zero_without_derivative(values) * (1 + limit)
    return np.where(
        holds, limit, quotient * np.where(is_tie & is_used, np.nan, 1).astype(gap.dtype)
    )


def _limit(
    graph: Downstream,
    tops: Tops,
    gaps: Gaps,
    grad: Array,
    output: Array,
    wanted: Array,
    is_tie: Array,
) -> tuple[Array, Array]:
    """L'Hopital's limit of each fraction, and which of the `wanted` ones it holds for."""
    values, vectors, vectors_grad = output[..., :1, :], output[..., 1:, :], grad[..., 1:, :]

    def slope(of_values: Array, of_vectors: Array) -> Array:
        return graph.slope(np.concatenate([of_values, of_vectors], -2))[..., 1:, :]

    apart = _spread_out(values)
    growth, rate = slope(apart + 0 * values, 0 * vectors), gaps(apart)
    limit = tops(growth, vectors) / (rate + (rate == 0))

    # The top must vanish with the gap. If the gap is real, the limit must match the quotient.
    eps = float(np.finfo(values.dtype).eps)
    negligible = eps**0.5 * largest(vectors_grad) + _closeness(values) * largest(growth)
    excess = np.abs(tops(vectors_grad, vectors) - value_of(limit) * gaps(values))
    holds = wanted & (excess <= np.where(is_tie, negligible, rounding_error(vectors_grad)))
    # It must do so however the vectors are turned, and not just as LAPACK happened to turn them.
    if tops is turning:
        turn = vectors @ (wanted * np.sin(rate))
        change = tops(value_of(slope(0 * values, turn)), vectors) + tops(vectors_grad, turn)
        holds = holds & (np.abs(change) <= apart.size * negligible)
    # And it must not grow with values from elsewhere, such as those of a second call of eigh.
    weights = holds * np.sin(apart + rate * rate)
    return limit, holds & graph.stays_zero(lambda g: tops(g[..., 1:, :], vectors) * weights)
