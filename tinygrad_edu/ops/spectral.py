"""Eigenvalues, singular values, and what is built from them."""

from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

import numpy as np

from ..core import Array, Data, Op, Variable, arraylike, is_tracked, register_op, value_of
from .gaps import largest, over_gaps, rounding_error, turning
from .selection import where
from .shapes import concatenate
from .signatures import composite, unary
from .triangular import onto_triangle

T = TypeVar("T")


class EighResult(NamedTuple, Generic[T]):
    eigenvalues: T
    eigenvectors: T


class SVDResult(NamedTuple, Generic[T]):
    U: T
    S: T
    Vh: T


def _finite(a: Array) -> Array:
    if not np.isfinite(a).all():  # LAPACK may never finish, or may answer with finite numbers
        raise np.linalg.LinAlgError("expected finite numbers, but found NaN or infinity")
    return a


def _differences(values: Array) -> Array:
    return values - values.mT


def _diagonal_matrix(row: Array) -> Array:
    return row * np.eye(row.shape[-1], dtype=bool)


# An op has one output, so a decomposition is one array: a row of values, and the vectors under it.


def _eigh_forward(a: Array, UPLO: Any) -> Array:
    values, vectors = np.linalg.eigh(_finite(a), UPLO)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigh_rule(grad: Array, output: Array, a: Array, UPLO: str) -> Array:
    vectors = output[..., 1:, :]
    turns = over_gaps(turning, _differences, grad, output)
    inner = _diagonal_matrix(grad[..., :1, :]) + 0.5 * turns
    return onto_triangle(vectors @ inner @ vectors.mT, lower=UPLO == "L")


_eigh = register_op(
    "eigh",
    _eigh_forward,
    _eigh_rule,
    floats=True,
    ambiguous=True,
    wording=[
        "V @ (diag(the values' gradient) + the vectors' turning / their gaps) @ V.T, from {grad}"
    ],
)
_eigvalsh = Op("eigvalsh", lambda a, UPLO: np.linalg.eigvalsh(_finite(a), UPLO), floats=True)


@overload
def eigh(a: Variable[T], UPLO: str = "L") -> EighResult[T]: ...
@overload
def eigh(a: Data, UPLO: str = "L") -> EighResult[Array]: ...
@composite
def eigh(a: Any, UPLO: str = "L") -> EighResult[Any]:
    """The eigenvalues of a symmetric matrix in rising order, and its eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper one.
    """
    both = _eigh(a, UPLO=UPLO.upper())
    return EighResult(both[..., 0, :], both[..., 1:, :])


@unary
@composite
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    """The eigenvalues of `eigh`. The vectors are found only if a derivative will need them."""
    return _eigh(a, UPLO=UPLO.upper())[..., 0, :] if is_tracked(a) else _eigvalsh(a, UPLO=UPLO)


def _svd_forward(a: Array) -> Array:
    u, s, vh = np.linalg.svd(_finite(a), full_matrices=False)
    return np.concatenate([s[..., None, :], u, vh.mT], -2)


def _factors(both: Array, height: int) -> tuple[Array, Array, Array]:
    """U, S and V, for a matrix with `height` rows."""
    return both[..., 1 : 1 + height, :], both[..., 0, :], both[..., 1 + height :, :]


def _svd_rule(grad: Array, output: Array, a: Array) -> Array:
    height, width = a.shape[-2:]
    left, right = np.s_[..., :height, :], np.s_[..., height:, :]
    longer = left if height > width else right

    def turning_apart(grad: Array, vectors: Array) -> Array:
        return turning(grad[left], vectors[left]) - turning(grad[right], vectors[right])

    def sums(values: Array) -> Array:
        return (values + values.mT) * ~np.eye(values.shape[-1], dtype=bool)

    def leaving_the_span(grad: Array, vectors: Array) -> Array:
        return grad[longer] - vectors[longer] @ (vectors[longer].mT @ grad[longer])

    # The columns of U and V can turn together or apart, and the longer ones have room to tilt.
    u, _, v = _factors(output, height)
    together = over_gaps(turning, _differences, grad, output)
    apart = over_gaps(turning_apart, sums, grad, output)
    square_part = u @ (_diagonal_matrix(grad[..., :1, :]) + 0.5 * (together + apart)) @ v.mT
    if height == width:
        return square_part
    tilt = over_gaps(leaving_the_span, lambda values: values, grad, output)
    return square_part + (tilt @ v.mT if height > width else u @ tilt.mT)


_svd = register_op(
    "svd",
    _svd_forward,
    _svd_rule,
    floats=True,
    ambiguous=True,
    wording=[
        "U @ (diag(the values' gradient) + the vectors' turning / their gaps) @ Vh, from {grad}"
    ],
)
_svdvals = Op("svdvals", lambda a: np.linalg.svdvals(_finite(a)), floats=True)


@unary
@composite
def svdvals(a: Array) -> Array:
    """The singular values of `svd`. The vectors are found only if a derivative will need them."""
    return _svd(a)[..., 0, :] if is_tracked(a) else _svdvals(a)


def is_zero(values: Array) -> Array:
    """Which singular values differ from 0 by no more than rounding."""
    row = value_of(values)[..., None, :]
    return (row <= rounding_error(row))[..., 0, :]


def _complement_rule(grad: Array, output: Array, u: Array, basis: Array) -> Array:
    """Any basis of the space would do, so there is no derivative if the choice of one matters."""
    grad_value, output_value = value_of(grad), value_of(output)
    probe = np.sin(np.arange(1, grad.shape[-1] + 1, dtype=u.dtype))[:, None]
    turn = output_value.mT @ (grad_value @ probe) - grad_value.mT @ (output_value @ probe)
    matters = largest(turn) > np.finfo(u.dtype).eps ** 0.5 * len(probe) * largest(grad)
    return -output @ (grad.mT @ u) * np.where(matters, np.nan, 1).astype(u.dtype)


# The columns that make `u` square: NumPy's `basis`, kept at right angles to `u`.
_complement = register_op(
    "complement",
    lambda u, basis: basis - u @ (u.mT @ basis),
    _complement_rule,
    None,
    ambiguous=True,
    wording=["-{output} @ {grad}.mT @ {0}"],
)


@overload
def svd(
    a: Variable[T],
    full_matrices: bool = ...,
    compute_uv: Literal[True] = ...,
    hermitian: bool = ...,
) -> SVDResult[T]: ...
@overload
def svd(
    a: Data, full_matrices: bool = ..., compute_uv: Literal[True] = ..., hermitian: bool = ...
) -> SVDResult[Array]: ...
@overload
def svd(
    a: Data, full_matrices: bool = ..., compute_uv: bool = ..., hermitian: bool = ...
) -> Any: ...
@composite
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """U, S and Vh, where `a` is `U @ diag(S) @ Vh` and S falls.

    With `full_matrices=False`, U and Vh keep only one vector for each singular value.
    """
    a = _mirrored(a) if hermitian else arraylike(a)
    if not compute_uv:
        return svdvals(a)
    u, s, v = _factors(_svd(a), a.shape[-2])
    if full_matrices and a.shape[-2] != a.shape[-1]:
        full_u, _, full_vh = np.linalg.svd(value_of(a).astype(value_of(s).dtype))
        thin, full = (u, full_u) if a.shape[-2] > a.shape[-1] else (v, full_vh.mT)
        square = concatenate([thin, _complement(thin, full[..., s.shape[-1] :])], -1)
        u, v = (square, v) if thin is u else (u, square)
    return SVDResult(u, s, v.mT)


def _mirrored(a: Data) -> Array:
    """The symmetric matrix with the lower triangle of `a`."""
    a = arraylike(a)
    return where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


def _pinv_rule(grad: Array, output: Array, a: Array, rcond: Array) -> Array:
    """Golub and Pereyra's formula, which holds as long as the rank stays the same."""
    left, right = grad.mT @ (output @ output.mT), output.mT @ (output @ grad.mT)
    beside_the_range = left - a @ (output @ left)
    beside_the_rows = right - right @ (output @ a)
    return beside_the_range + beside_the_rows - output.mT @ (grad @ output.mT)


_pinv: Op = register_op(
    "pinv", lambda a, rcond: np.linalg.pinv(_finite(a), rcond), _pinv_rule, floats=True
)


@unary
@composite
def pinv(
    a: Array, rcond: Data | None = None, hermitian: bool = False, *, rtol: Data | None = 1e-15
) -> Array:
    """The pseudo-inverse. Singular values up to `rcond` or `rtol` times the largest count as 0."""
    a = _mirrored(a) if hermitian else arraylike(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"pinv expected a matrix, but found shape {a.shape}")
    height, width = a.shape[-2:]
    rounding = max(height, width) * np.finfo(a.dtype if a.dtype.kind == "f" else float).eps
    cutoff = np.asarray(next(x for x in (rcond, rtol, rounding) if x is not None))
    if cutoff.max() > max(rounding, 1e-15):
        u, s, vh = svd(a, full_matrices=False)
        is_kept = s > cutoff[..., None] * s[..., :1]
        if not (is_kept | is_zero(s)).all():  # the formula above takes what is cut off for 0
            return (vh.mT * (is_kept / where(is_kept, s, 1))[..., None, :]) @ u.mT
    # The rule makes square matrices as wide as its input, so give it the narrow way round.
    return _pinv(a, rcond=cutoff) if height >= width else _pinv(a.mT, rcond=cutoff).mT
