"""`torch.linalg`: norms, solving and decompositions."""

from typing import Any, NamedTuple

import numpy as np

from .. import ops
from .dtypes import cast
from .spelling import Dim, both, lacking, only

__getattr__ = lacking(__name__)


class Eigh(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class Svd(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class Slogdet(NamedTuple):
    sign: Any
    logabsdet: Any


def norm(
    A: Any, ord: Any = None, dim: Dim = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    return ops.norm(cast(A, dtype), ord, dim, keepdim)


def vector_norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return x.norm(ord, dim, keepdim)


def matrix_norm(A: Any, ord: Any = "fro", dim: Dim = (-2, -1), keepdim: bool = False) -> Any:
    return ops.norm(A, ord, dim, keepdim)


def _symmetric(A: Any) -> Any:
    """The same values, but with a gradient that both triangles share, as in PyTorch."""
    return A.detach() + ((A - A.detach()) + (A - A.detach()).mT) / 2


def cholesky(A: Any, *, upper: bool = False) -> Any:
    return ops.cholesky(_symmetric(A.mT)).mT if upper else ops.cholesky(_symmetric(A))


def eigh(A: Any, UPLO: Any = "L") -> Eigh:
    return Eigh(*np.linalg.eigh(_symmetric(A), UPLO))


def eigvalsh(A: Any, UPLO: Any = "L") -> Any:
    return np.linalg.eigvalsh(_symmetric(A), UPLO)


def svd(A: Any, full_matrices: bool = True) -> Svd:
    return Svd(*ops.svd(A, full_matrices))


def slogdet(A: Any) -> Slogdet:
    return Slogdet(*ops.slogdet(A))


def solve(A: Any, B: Any, *, left: bool = True) -> Any:
    only("solve", left=(left, True))
    are_vectors = B.shape == A.shape[:-1]
    return ops.solve(A, B[..., None])[..., 0] if are_vectors else ops.solve(A, B)


def cross(input: Any, other: Any, *, dim: int = -1) -> Any:
    return ops.cross(input, other, axis=dim)


inv = both(lambda A: ops.inv(A), "inverse")
det = both(lambda A: ops.det(A), "det")
pinv = both(lambda A: ops.pinv(A), "pinverse")
matrix_power = both(lambda A, n: ops.matrix_power(A, n), "matrix_power")
svdvals = lambda A: ops.svdvals(A)  # noqa: E731
both(slogdet)
