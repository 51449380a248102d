"""Whether a Python value is still what a recording saw."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

PLAIN = frozenset({int, float, complex, bool, str, bytes, type(None)})


def same(first: Any, second: Any) -> bool:
    """Equal, and alike in every use: 1 is not 1.0, and 0.0 is not -0.0."""
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, slice):
        return same(first.__reduce__()[1], second.__reduce__()[1])
    is_plain = type(first) in PLAIN or isinstance(first, np.generic)
    return first is second or (is_plain and repr(first) == repr(second))


def unchanged(data: Any) -> Callable[[Any], bool]:
    """A test for whether an array or a data frame still holds what `data` holds now."""
    if hasattr(data, "equals"):  # a data frame, whose labels count too
        kept = copy.deepcopy(data)
        return lambda data: bool(kept.equals(data))
    array, mask = np.asarray(data), np.array(getattr(data, "_mask", False))
    shape, dtype = array.shape, array.dtype
    content, is_bare = bytearray(array.tobytes()), type(data) is np.ndarray

    def test(data: Any) -> bool:
        array = np.asarray(data)
        is_flat = array.flags.c_contiguous and array.dtype.kind in "fiub"
        now: Any = array.data if is_flat else array.tobytes()
        is_equal = content == now and (array.shape, array.dtype) == (shape, dtype)
        return is_equal and (is_bare or np.array_equal(mask, getattr(data, "_mask", False)))

    return test
