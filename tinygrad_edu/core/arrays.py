"""The names of the types that everything else is written in, and two ways to protect an array."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Ops and rules are written as NumPy code. A Tensor can take an array's place in all of it.
Array: TypeAlias = NDArray[Any]
Data: TypeAlias = ArrayLike  # what users may pass: a Tensor, an array, a list, a number...
Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | Sequence[int] | None

PYTHON_NUMBERS = frozenset({float, int, bool})

T = TypeVar("T")


class DuckArray:
    """Base of objects that follow NumPy's protocols. Ops take them in place of arrays."""

    __slots__ = ()

    def as_number(self) -> Any:
        """What takes the place of `float(self)`."""
        raise NotImplementedError


def own_copy(array: Array) -> Array:
    """A copy that nobody else can write to. A 0-d array becomes a NumPy scalar, which is faster."""
    return array.copy() if array.ndim else array[()]


def read_only(value: T) -> T:
    """A view of `value` that cannot be written to. Numbers are safe as they are."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.setflags(write=False)
    return value
