"""Whatever an op is given that is no node: plain data among its inputs, and its options."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import PYTHON_NUMBERS, Array, StandIn, to_array

_USUAL = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.bool_)))
_IMMUTABLE = PYTHON_NUMBERS | {str, type(None)}


def as_array(data: Any) -> Array:
    """`to_array`, without the checks that a usual array has no need of."""
    return data if type(data) is np.ndarray and data.dtype in _USUAL else to_array(data)


def convert_data(values: list[Array], positions: Sequence[int], beside: Array, keep: bool) -> None:
    """Make arrays of the data at `positions`, which meets a tensor's value `beside`, or None."""
    for position in positions:
        data = values[position]
        if beside is not None:
            values[position] = _operand(data, beside, keep)
        elif not isinstance(data, np.generic):
            values[position] = as_array(data)
    if not positions:  # Python numbers alone must follow NumPy's arithmetic too
        values[:] = map(to_array, values)


def _operand(data: Any, beside: Array, keep: bool) -> Array:
    """To `keep` an array for backward, copy it: its owner may write to it before then."""
    array = as_array(data)
    if array.ndim == 0 and not isinstance(array, StandIn):
        return array.item()  # a Python number never turns float32 into float64
    if isinstance(data, (list, tuple)) and array.dtype.kind == beside.dtype.kind == "f":
        return array.astype(beside.dtype)
    return array.copy() if keep else array


def freeze(options: dict[str, Any]) -> None:
    """Swap each option that could change before backward for a snapshot."""
    for name, option in options.items():
        if type(option) not in _IMMUTABLE:
            options[name] = snapshot(option)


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
    is_array = hasattr(kind, "__array__") and not isinstance(option, (np.generic, StandIn))
    return np.array(option) if is_array else option
