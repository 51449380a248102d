"""The library's random numbers.

Each draw is a pure function of a key, (seed, draws so far), and the key is an ordinary tensor.
So a checkpoint can hold it, and a compiled step draws the same numbers as a plain one.
"""

import os
import threading
from typing import Any

import numpy as np

from .arrays import Array, Shape
from .graph import Op, value_of
from .tensor import Tensor
from .updates import update

key = Tensor([int.from_bytes(os.urandom(7)), 0], name="random key")
_ONE_DRAW = np.array([0, 1])
_lock = threading.Lock()


def manual_seed(seed: int) -> None:
    """Make initial weights, dropout masks and shuffling repeat exactly."""
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"manual_seed expected a whole number, but found {seed!r}")
    update([key], [np.array([int(seed) % 2**63, 0])])


def _next_key() -> Array:
    with _lock:
        current = value_of(key)
        update([key], [current + _ONE_DRAW])
    return current


def _generator_for(key: Array) -> "np.random.Generator":
    return np.random.Generator(np.random.SFC64(key.tolist()))


def generator() -> "np.random.Generator":
    """A NumPy generator for one job, such as a layer's initial weights or an epoch's order."""
    return _generator_for(_next_key())


_uniform = Op("uniform", lambda key, shape, dtype: _generator_for(key).random(shape, dtype))


def uniform(shape: Shape, dtype: Any = np.float64) -> Array:
    """A plain array of numbers from [0, 1), which is fresh in each call of a compiled step too."""
    return _uniform(_next_key(), shape=shape, dtype=np.dtype(dtype))
