"""Evenly spaced numbers, and the differences between neighbours."""

import numpy as np

from ..core import Array, Data, Variable
from .selection import where
from .shapes import arraylikes, astype, moveaxis


def evenly_spaced(
    start: Data, stop: Data, num: int = 50, endpoint: bool = True, *, axis: int = 0
) -> Array:
    """NumPy's `linspace`."""
    if not isinstance(start, Variable) and not isinstance(stop, Variable):
        return np.linspace(start, stop, num, endpoint, axis=axis)  # type: ignore[arg-type]
    start, stop = arraylikes(start, stop)
    span = 1.0 * stop - start
    steps = max(num - endpoint, 1)
    counts = astype(np.arange(num), span.dtype).reshape((num,) + (1,) * span.ndim)
    numbers = where(counts == steps, stop, start + counts * (span / steps))  # it ends on `stop`
    return moveaxis(numbers, 0, axis)
