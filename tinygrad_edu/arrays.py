"""The border between users' data and the arrays that a graph holds."""

import os
import sys
import warnings
from collections.abc import Sequence
from numbers import Number
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

# A NumPy array, a Tensor or a number. Ops and rules are written once for all three.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | Sequence[int] | None

PYTHON_NUMBERS = frozenset({float, int, bool})

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_REFUSED_KINDS = {"c": "complex", "U": "text", "S": "text", "T": "text", "M": "date", "m": "time"}

# Freeing one large block teaches glibc's malloc to keep smaller ones, where it would hand each
# large temporary back to the system and fault it in again. The block is never touched.
np.empty(31 * 2**20, np.uint8)


class StandIn:
    """Base of the objects that take an array's place while `jit` records a function."""

    __slots__ = ()


class BroadcastWarning(UserWarning):
    """A column met a flat vector of the same length, which is rarely meant."""


def to_array(data: Any) -> Array:
    """Return `data` as an array of real numbers, which may share memory with it."""
    if isinstance(data, StandIn):
        return data
    if isinstance(data, (list, tuple)):
        _refuse_tracked_items(data)
    elif isinstance(data, np.ndarray) and hasattr(data, "mask") and np.any(data.mask):
        raise TypeError("found a masked array with masked entries: fill them with .filled(value)")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"found ragged data: pad the rows to one length ({error})") from None
    if array.dtype.kind == "O":
        array = _from_objects(array)
    if array.dtype.kind not in "fiub":
        kind = _REFUSED_KINDS.get(array.dtype.kind, "structured")
        raise TypeError(f"found {kind} data (dtype {array.dtype}), but expected real numbers")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _from_objects(array: Array) -> Array:
    """Data frames with mixed columns arrive as arrays of Python objects."""
    for item in array.flat:
        if isinstance(item, list | tuple | np.ndarray):
            raise ValueError("found ragged data: pad the rows to one length")
        if isinstance(item, complex) or not isinstance(item, Number | np.bool_):
            kind = "text" if isinstance(item, str | bytes) else type(item).__name__
            raise TypeError(f"found {kind} data ({item!r:.60}), but expected real numbers")
    return array.astype(np.float64)


def _refuse_tracked_items(items: Sequence[Any]) -> None:
    if set(map(type, items)) <= PYTHON_NUMBERS:
        return
    for item in items:
        if isinstance(item, list | tuple):
            _refuse_tracked_items(item)
        elif getattr(item, "requires_grad", False):
            raise TypeError(
                "found a list of tensors that require gradients, and converting it would drop "
                "their graph: join them with tg.stack(...), or detach() them first"
            )


def own_copy(array: Array) -> Array:
    """A copy that nobody else can write to. A 0-d array becomes a NumPy scalar, which is faster."""
    return array.copy() if array.ndim else array[()]


def read_only(value: Array) -> Array:
    """Return a view of `value` that cannot be written to. Numbers are safe as they are."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.setflags(write=False)
    return value


def keep_float32(result: Array, arrays: Sequence[Array]) -> Array:
    """Undo NumPy's promotion to float64 where no float64 array asked for it."""
    dtypes = {array.dtype.char for array in arrays if hasattr(array, "dtype")}
    promoted = result.dtype.char == "d" and "f" in dtypes and "d" not in dtypes
    return result.astype(np.float32) if promoted else result


def warn_if_column_meets_vector(name: str, values: Sequence[Array]) -> None:
    shapes: list[Shape] = [getattr(value, "shape", ()) for value in values]
    for shape in shapes:
        if len(shape) == 1 and (n := shape[0]) > 1 and (n, 1) in shapes and (n, n) not in shapes:
            message = (
                f"{name} broadcast shapes {(n, 1)} and {shape} to {(n, n)}, pairing every row "
                "with every other. To pair them one to one, give both one shape with "
                f".reshape(-1). If all pairs are meant, make the flat one {(1, n)}."
            )
            warnings.warn(message, BroadcastWarning, stacklevel=user_frame()[1])
            return


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside this package, and its `stacklevel` for our caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    return frame, level


def with_shapes(error: Exception, name: str, values: Sequence[Array]) -> Exception:
    """The same kind of error as NumPy raised, saying which op met which shapes."""
    kinds = (np.exceptions.AxisError, np.linalg.LinAlgError, IndexError, ValueError, TypeError)
    kind = next(kind for kind in kinds if isinstance(error, kind))
    shapes = " and ".join(str(getattr(value, "shape", ())) for value in values[:8])
    return kind(f"{name} on shape{'s' * (len(values) > 1)} {shapes}: {str(error).strip()}")
