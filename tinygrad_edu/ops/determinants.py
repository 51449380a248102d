"""Determinants, with derivatives that hold at singular matrices too."""

from typing import Any, Generic, NamedTuple, TypeVar, overload

import numpy as np

from ..core import Array, Data, Variable, register_op, value_of
from .indexing import diagonal
from .linalg import inv
from .reductions import product_of_others
from .selection import where
from .signatures import composite
from .spectral import svd

T = TypeVar("T")


class SlogdetResult(NamedTuple, Generic[T]):
    sign: T
    logabsdet: T


def _orientation(u: Array, vh: Array) -> Array:
    """1 or -1: what the product of the singular values lacks of being the determinant."""
    return np.sign(np.linalg.det(value_of(u) @ value_of(vh)))[..., None, None]


def _cofactors_forward(a: Array) -> Array:
    determinant = np.linalg.det(a)
    if not (np.abs(determinant) < np.finfo(a.dtype).tiny).any():
        return determinant[..., None, None] * np.linalg.inv(a).mT
    u, s, vh = svd(a)  # no inverse: the cofactors of a diagonal matrix are products of the others
    return _orientation(u, vh) * (u * product_of_others(s, -1)[..., None, :]) @ vh


def _cofactors_rule(grad: Array, output: Array, a: Array) -> Array:
    """In the bases U and V, entry (i, j) meets the product of the singular values but those two."""
    u, s, vh = svd(where(np.isfinite(a), a, 0))  # svd would refuse a NaN, which is passed on below
    is_diagonal = np.eye(a.shape[-1], dtype=bool)
    others = product_of_others(where(is_diagonal, 1, s[..., None, :]), -1) * ~is_diagonal
    turned = u.mT @ grad @ vh.mT
    inner = is_diagonal * (others @ diagonal(turned, 0, -2, -1)[..., None]) - others * turned.mT
    return (_orientation(u, vh) + 0 * output) * (u @ inner @ vh)


_cofactors = register_op(
    "cofactors",
    _cofactors_forward,
    _cofactors_rule,
    wording=["the change in the cofactors as {0} moves along {grad}"],
)
det = register_op(
    "det",
    np.linalg.det,
    lambda grad, output, a: grad[..., None, None] * _cofactors(a),
    floats=True,
    wording=[
        "{grad} * the cofactors of {0}, which are {output} * inv({0}).mT if it has an inverse"
    ],
)


def _slogdet_rule(grad: Array, output: Array, a: Array) -> Array:
    is_singular = (output[0] == 0)[..., None, None]  # log 0 has no finite slope
    inverse = inv(where(is_singular, np.eye(a.shape[-1], dtype=a.dtype), a))
    return grad[1][..., None, None] * where(is_singular, np.nan, inverse.mT)


_slogdet = register_op(
    "slogdet",
    lambda a: np.stack(tuple(np.linalg.slogdet(a))),
    _slogdet_rule,
    floats=True,
    wording=["{grad}[1] * inv({0}).mT"],
)


@overload
def slogdet(a: Variable[T]) -> SlogdetResult[T]: ...
@overload
def slogdet(a: Data) -> SlogdetResult[Array]: ...
@composite
def slogdet(a: Any) -> SlogdetResult[Any]:
    """The determinant's sign, and the logarithm of its size, which does not overflow."""
    both = _slogdet(a)
    return SlogdetResult(both[0], both[1])
