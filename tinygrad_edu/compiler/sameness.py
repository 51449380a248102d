"""Whether a Python value is still what a recording saw."""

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
    array = np.asarray(data)
    shape, dtype, content = array.shape, array.dtype, bytearray(array.tobytes())
    labels, mask = getattr(data, "axes", []), np.array(getattr(data, "_mask", False))
    is_bare = type(data) is np.ndarray

    def test(data: Any) -> bool:
        array = np.asarray(data)
        is_flat = array.flags.c_contiguous and dtype.kind in "fiub"
        now: Any = array.data if is_flat else array.tobytes()
        if content != now or array.shape != shape or array.dtype != dtype:
            return False
        return is_bare or (
            all(old.equals(new) for old, new in zip(labels, getattr(data, "axes", []), strict=True))
            and np.array_equal(mask, getattr(data, "_mask", False))
        )

    return test
