"""Around each forward: plain data becomes arrays, dtypes follow one rule, and errors get shapes."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from numbers import Number
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import PYTHON_NUMBERS, Array, DuckArray, Shape

if TYPE_CHECKING:
    from .graph import Op

_USUAL = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.bool_)))
_IMMUTABLE = PYTHON_NUMBERS | {str, type(None)}
_REFUSED_KINDS = {"c": "complex", "U": "text", "S": "text", "T": "text", "M": "date", "m": "time"}
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class BroadcastWarning(UserWarning):
    """A column met a flat vector of the same length, which is rarely meant."""


# Before the forward


def prepare(
    op: Op, values: list[Any], plain: list[int], options: dict[str, Any], mixed: bool, keep: bool
) -> None:
    """Make arrays of the `plain` values, which may be `mixed` with those of tensors.

    To `keep` data for the backward pass, copy it: its owner may write to it before then.
    """
    if len(values) > op.most_inputs:
        raise TypeError(f"{op} takes {op.most_inputs} input(s), but found {len(values)}")
    if mixed:
        for position in plain:
            values[position] = _beside_tensors(values, position, plain, keep)
    else:  # Python numbers alone must follow NumPy's arithmetic too
        for position in plain or range(len(values)):
            if not isinstance(values[position], np.generic):
                values[position] = as_array(values[position])
    if op.traits.floats:
        for value in values:
            if type(value) not in PYTHON_NUMBERS and value.dtype.kind != "f":
                values[:] = _as_floats(values)
                break
    for name, option in options.items():
        if type(option) not in _IMMUTABLE:
            options[name] = snapshot(option)


def _float_type(values: Sequence[Any]) -> type[np.floating[Any]]:
    """The promotion rule: float32 if there is some, and no float64 array asks for more."""
    chars = {value.dtype.char for value in values if hasattr(value, "dtype")}
    return np.float32 if "f" in chars and "d" not in chars else np.float64


def _as_floats(values: Sequence[Any]) -> list[Any]:
    dtype = _float_type(values)
    return [
        x if type(x) in PYTHON_NUMBERS or x.dtype.kind == "f" else x.astype(dtype) for x in values
    ]


def _beside_tensors(values: list[Any], position: int, plain: list[int], keep: bool) -> Any:
    data = values[position]
    if isinstance(data, int):  # of a subclass, such as `x.size`
        return int(data)
    array = as_array(data)
    if array.dtype.kind == "f" and (not array.ndim or isinstance(data, (list, tuple))):
        # A number or a list never turns a float32 tensor into float64.
        array = array.astype(_float_type([x for p, x in enumerate(values) if p not in plain]))
    elif keep:
        array = array.copy("K")
    return array if array.ndim else array[()]


def as_array(data: Any) -> Array:
    """`data` as an array of real numbers, which may share memory with it."""
    if type(data) is np.ndarray and data.dtype in _USUAL:
        return data
    if isinstance(data, DuckArray):
        return _at_least_float32(data)  # type: ignore[arg-type]
    if isinstance(data, list | tuple):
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
    return _at_least_float32(array)


def _at_least_float32(array: Array) -> Array:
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


def snapshot(option: Any) -> Any:
    """Copy whatever in an option, such as an index array, could change before backward."""
    kind = type(option)
    if kind in _IMMUTABLE:
        return option
    if kind is tuple or kind is list:
        flat = _IMMUTABLE.issuperset(map(type, option))
        return kind(option if flat else map(snapshot, option))
    if kind is slice:
        return slice(*snapshot((option.start, option.stop, option.step)))
    if kind is dict:
        return {key: snapshot(item) for key, item in option.items()}
    if hasattr(kind, "_as_option"):  # a tensor
        return option._as_option()
    is_array = hasattr(kind, "__array__") and not isinstance(option, np.generic | DuckArray)
    return np.array(option) if is_array else option


def fitted(new: Array, old: Array, purpose: str) -> Array:
    """`new` in the dtype of `old`, which it is to replace. The shapes must agree."""
    if new.shape != old.shape:
        raise ValueError(f"{purpose} expected shape {old.shape}, but found shape {new.shape}")
    return converted(new, old.dtype)


def converted(new: Array, dtype: np.dtype[Any]) -> Array:
    """A copy in another dtype, unless that would lose a fraction or wrap around."""
    copy = new.astype(dtype, order="C")
    if dtype.kind != "f" and new.dtype != dtype and (copy != new).any():
        raise TypeError(
            f"a tensor of dtype {dtype} cannot hold the values written to it: "
            "convert it with .astype(float) first"
        )
    return copy if copy.ndim else copy[()]


# After the forward


def checked(op: Op, output: Array, values: list[Any], options: dict[str, Any]) -> Array:
    """The output of an op on tensors, in the dtype that the promotion rule gives it."""
    if output.ndim == 2 == len(values) and len(output) ** 2 == output.size:
        warn_if_column_meets_vector(op.name, () if op.traits.variadic else values)
    dtype = output.dtype
    if dtype.char == "e" or (dtype.char == "d" and "dtype" not in options):
        for value in values:
            if getattr(value, "dtype", None) is dtype:
                return output
        return output.astype(_float_type(values), copy=False)
    return output


def warn_if_column_meets_vector(name: str, values: Sequence[Any]) -> None:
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


def with_shapes(error: Exception, name: str, values: Sequence[Any]) -> Exception:
    """The same kind of error as NumPy raised, saying which op met which shapes."""
    kinds = (np.exceptions.AxisError, np.linalg.LinAlgError, IndexError, ValueError, TypeError)
    kind = next(kind for kind in kinds if isinstance(error, kind))
    shapes = " and ".join(str(getattr(value, "shape", ())) for value in values[:8])
    return kind(f"{name} on shape{'s' * (len(values) > 1)} {shapes}: {str(error).strip()}")
