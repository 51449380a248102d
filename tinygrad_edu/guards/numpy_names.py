"""Which op stands for which NumPy function.

The keys are the functions themselves, because a name is not enough: `np.linalg.trace` and
`np.trace` sum along different axes, and `np.emath.sqrt` is not `np.sqrt`.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core import Array
from ..ops import selection, shapes, spacing

# NumPy's own argmax, any and so on give plain answers, which carry no gradient anyway.
_NAMES = frozenset(ops.__all__) - {"argmax", "argmin", "argsort", "any", "all"}

# These return floats that do not change when the input changes a little.
FLAT: set[Any] = {np.zeros_like, np.ones_like, np.empty_like}
FLAT |= {np.floor, np.ceil, np.rint, np.round, np.around, np.trunc, np.imag, np.angle}

# These write into their first argument.
WRITERS = {np.copyto, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal}


def _reshape(x: Array, shape: Any = -1, order: str = "C") -> Array:
    if order == "F":
        return ops.reshape(x.T, np.atleast_1d(shape).tolist()[::-1]).T
    if order != "C":
        raise TypeError(f"a tensor has no memory order for order={order!r} to follow")
    return ops.reshape(x, shape)


def _all_pairs(op: Callable[..., Array], x: Array, y: Array) -> Array:
    x, y = shapes.arraylikes(x, y)
    return op(ops.reshape(x, x.shape + (1,) * y.ndim), shapes.at_least(y, x.ndim + y.ndim))


def _each(op: Callable[[Array], Array], *arrays: Array) -> Array | tuple[Array, ...]:
    return op(arrays[0]) if len(arrays) == 1 else tuple(map(op, arrays))


_OPS: dict[Any, Callable[..., Any]] = {
    **{vars(np)[name]: getattr(ops, name) for name in _NAMES & vars(np).keys()},
    np.bitwise_and: selection.bitwise_and,
    np.bitwise_or: selection.bitwise_or,
    np.bitwise_xor: selection.bitwise_xor,
    np.invert: selection.invert,
    np.fabs: ops.abs,
    np.positive: ops.copy,
    np.float_power: lambda x, y: ops.power(ops.astype(x, float), y),
    np.amax: ops.max,
    np.amin: ops.min,
    np.reshape: _reshape,
    np.ravel: lambda x, order="C": _reshape(x, -1, order),
    np.append: lambda x, values, axis=None: ops.concatenate([x, values], axis),
    np.unstack: lambda x, axis=0: tuple(ops.moveaxis(x, axis, 0)),
    np.cumulative_sum: ops.cumsum,
    np.flipud: lambda x: ops.flip(x, 0),
    np.fliplr: lambda x: ops.flip(x, 1),
    np.atleast_1d: functools.partial(_each, ops.atleast_1d),
    np.atleast_2d: functools.partial(_each, ops.atleast_2d),
    np.atleast_3d: functools.partial(_each, ops.atleast_3d),
    np.real: lambda x: x,  # a tensor's numbers are all real
    np.real_if_close: lambda x, tol=100: x,
    np.conjugate: ops.copy,
    np.matrix_transpose: lambda x: x.mT,
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: x.size,
    np.linspace: spacing.linspace,
    np.cumulative_prod: ops.cumprod,
    # Those that differ from their namesakes in `np` are set right below.
    **{vars(np.linalg)[name]: getattr(ops, name) for name in _NAMES & vars(np.linalg).keys()},
    np.linalg.matrix_transpose: lambda x: x.mT,
    np.linalg.diagonal: lambda x, offset=0: ops.diagonal(x, offset, -2, -1),
    np.linalg.trace: lambda x, offset=0: ops.trace(x, offset, -2, -1),
    np.add.accumulate: functools.partial(ops.cumsum, axis=0),
    np.add.reduce: functools.partial(ops.sum, axis=0),
    np.multiply.reduce: functools.partial(ops.prod, axis=0),
    np.maximum.reduce: functools.partial(ops.max, axis=0),
    np.minimum.reduce: functools.partial(ops.min, axis=0),
    np.logaddexp.reduce: functools.partial(ops.logsumexp, axis=0),
}
_OPS |= {
    ufunc.outer: functools.partial(_all_pairs, op)
    for ufunc, op in _OPS.items()
    if isinstance(ufunc, np.ufunc) and ufunc.nin == 2 and ufunc.signature is None
}

# These modules are slow to import, so their functions are listed by name.
_SPECIAL = """beta betaln erf erfc erfcinv erfinv expm1 gamma gammaln log1p log_ndtr logit ndtr
ndtri xlogy"""
_BY_MODULE: dict[str, dict[str, Callable[..., Any]]] = {
    "numpy.fft": {"fftshift": ops.fftshift, "ifftshift": ops.ifftshift},
    "scipy.special": {
        **{name: getattr(ops, name) for name in _SPECIAL.split()},
        "psi": ops.digamma,
        "expit": ops.sigmoid,
        "log_expit": lambda x: -ops.softplus(-x),
        "exp2": ops.exp2,
        "cbrt": ops.cbrt,
    },
}


def op_for(function: Any) -> Callable[..., Any] | None:
    if function in _OPS:
        return _OPS[function]
    name = function.__name__
    for module, table in _BY_MODULE.items():  # whoever holds the function has imported its module
        if name in table and getattr(sys.modules.get(module), name, None) is function:
            return table[name]
    return None
