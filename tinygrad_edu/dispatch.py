"""NumPy functions on Tensors: run the op of the same name, or refuse to drop the graph."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import ops
from .arrays import StandIn, read_only
from .graph import Node, is_tracked, value_of
from .ops import activations, selection

_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name) for name in {*ops.__all__} - {"argmax", "argmin", "any", "all"}},
    **{name: getattr(selection, name) for name in ("bitwise_and", "bitwise_or", "invert")},
    "absolute": ops.abs,
    "fabs": ops.abs,
    "positive": ops.copy,
    "float_power": ops.power,
    "amax": ops.max,
    "amin": ops.min,
    "matrix_transpose": lambda x: ops.swapaxes(x, -1, -2),
    "atleast_1d": lambda x: ops.shapes.at_least(x, 1),
    "atleast_2d": lambda x: ops.shapes.at_least(x, 2),
    "expit": ops.sigmoid,  # SciPy's
    "ndtr": activations.normal_cdf,
    "add.reduce": lambda x, axis=0, dtype=None, out=None, keepdims=False: _reduce(
        ops.sum, x, axis, dtype, keepdims
    ),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x, axis=None: x.size if axis is None else x.shape[axis],
}

# These return floats that do not change when the input changes a little.
_FLAT = {"zeros_like", "ones_like", "empty_like", "floor", "ceil", "rint", "round", "trunc"}


def _reduce(op: Callable[..., Any], x: Node, axis: Any, dtype: Any, keepdims: bool) -> Any:
    return op(x if dtype is None else ops.astype(x, dtype), axis, keepdims=keepdims)


def call_numpy(function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `function`, a NumPy function called `name`, means for arguments that hold nodes."""
    mismatch = None
    if name in _OPS and kwargs.get("out") is None:
        try:
            return _OPS[name](*args, **{k: v for k, v in kwargs.items() if k != "out"})
        except TypeError as error:  # perhaps an argument that only NumPy's version takes
            mismatch = error

    nodes: list[Node] = []
    unwrap = functools.partial(_unwrapped, found=nodes)
    plain_args, plain_kwargs = unwrap(args), {key: unwrap(item) for key, item in kwargs.items()}
    carriers = nodes[1:] if name == "full_like" and args[0] is nodes[0] else nodes
    tracked = name not in _FLAT and any(map(is_tracked, carriers))
    writes = kwargs.get("out") is not None or name.endswith(".at") or name in ("copyto", "put")
    if not (tracked and writes):
        result = function(*plain_args, **plain_kwargs)
        if not (tracked and _holds_floats(result)):
            return result
    if writes:
        problem = "cannot write a tensor's graph into a plain array (write a = a + t, not a += t)"
    else:
        problem = (
            f"has no derivative with these arguments ({mismatch})" if mismatch else "has no op"
        )
    raise TypeError(
        f"numpy.{name} {problem}, and running it would drop the graph. Build it from other ops, "
        "add it with tg.register_op, or call it on t.detach() if no gradient should pass."
    )


def _unwrapped(item: Any, found: list[Node]) -> Any:
    if type(item) in (list, tuple):
        return type(item)(_unwrapped(part, found) for part in item)
    if not isinstance(item, Node):
        return item
    found.append(item)
    return read_only(value_of(item))


def _holds_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_holds_floats, result))
    if isinstance(result, np.ndarray | np.generic | StandIn):
        return result.dtype.kind in "fc"  # type: ignore[union-attr]
    return isinstance(result, float | complex)
