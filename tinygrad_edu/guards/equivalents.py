"""What to write in place of a library's function that cannot keep a tensor's graph."""

from .. import ops

_STANDARDISED = ", where z = (x - loc) / scale"

# Any other function is matched with the op of its own name.
_EQUIVALENTS = {
    "full": "tg.full",
    "eig": "tg.eigh, if the matrix is symmetric",
    "eigvals": "tg.eigvalsh, if the matrix is symmetric",
    "lstsq": "tg.pinv(a) @ b",
    "pinvh": "tg.pinv(a, hermitian=True)",
    "cholesky": "tg.cholesky(a, upper=True), or tg.cholesky(a) for lower=True",
    "cho_factor": "(tg.cholesky(a), True)",
    "norm_gen.cdf": "tg.ndtr(z)" + _STANDARDISED,
    "norm_gen.sf": "tg.ndtr(-z)" + _STANDARDISED,
    "norm_gen.logcdf": "tg.log_ndtr(z)" + _STANDARDISED,
    "norm_gen.logsf": "tg.log_ndtr(-z)" + _STANDARDISED,
    "norm_gen.pdf": "tg.exp(-z**2 / 2) / (scale * np.sqrt(2 * np.pi))" + _STANDARDISED,
    "norm_gen.logpdf": "-z**2 / 2 - tg.log(scale * np.sqrt(2 * np.pi))" + _STANDARDISED,
    "norm_gen.ppf": "loc + scale * tg.ndtri(q)",
}


def advice_for(name: str, owner: object = None) -> str:
    """Our equivalent in brackets, or nothing. `owner` is the object whose method it is."""
    ours = _EQUIVALENTS.get(f"{type(owner).__name__}.{name}") or _EQUIVALENTS.get(name)
    ours = ours or (f"tg.{name}" if name in ops.__all__ else None)
    return f" (use {ours})" if ours else ""
