"""The library's random numbers.

Each draw is a pure function of a key, (seed, draws so far), and the key is an ordinary tensor.
So a checkpoint can hold it, and a compiled step draws the same numbers as a plain one.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from .core import Array, Op, Shape, value_of
from .tensors import Tensor
from .writes.updates import update

key = Tensor([int.from_bytes(os.urandom(7)), 0], name="random key")
_key_in_use = ContextVar("key", default=key)  # all threads share `key`, outside `private_stream`
_ONE_DRAW = np.array([0, 1])
lock = threading.RLock()


def current_key() -> Tensor:
    return _key_in_use.get()


def manual_seed(seed: int) -> None:
    """Make initial weights, dropout masks and shuffling repeat exactly."""
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"manual_seed expected a whole number, but found {seed!r}")
    set_rng_state(np.array([int(seed) % 2**63, 0]))


def get_rng_state() -> Array:
    """The seed and the number of draws since, as an array that a checkpoint can hold."""
    return value_of(current_key()).copy()


def set_rng_state(state: Array) -> None:
    """Continue the random numbers from where `get_rng_state` was called."""
    state = value_of(state)
    if state.shape != (2,) or state.dtype.kind != "i" or state.min() < 0:
        raise ValueError(
            "set_rng_state expected the two whole numbers from get_rng_state(), but found "
            f"{state!r:.60}: to start from a seed, use manual_seed"
        )
    with lock:
        update([current_key()], [state.astype(np.int64)])


@contextmanager
def drawing_from(key: Tensor) -> Iterator[None]:
    """For a block, this thread's random numbers come from another key."""
    token = _key_in_use.set(key)
    try:
        yield
    finally:
        _key_in_use.reset(token)


@contextmanager
def private_stream(seed: int) -> Iterator[None]:
    """For a block, give this thread random numbers of its own, and leave the shared ones alone."""
    with drawing_from(Tensor([0, 0], name="random key")):
        manual_seed(seed)
        yield


def _next_key() -> Array:
    tensor = current_key()
    with lock:
        current = value_of(tensor)
        update([tensor], [current + _ONE_DRAW])
    return current


def _generator_for(key: Array) -> "np.random.Generator":
    return np.random.Generator(np.random.SFC64(key.tolist()))


def generator() -> "np.random.Generator":
    """A NumPy generator for one job, such as a layer's initial weights or an epoch's order."""
    return _generator_for(_next_key())


def uniform_for(key: Array, shape: Shape, dtype: Any) -> Array:
    return _generator_for(key).random(shape, dtype)


# As ops, these draws are fresh in each call of a compiled step too. They return plain arrays.
_uniform = Op("uniform", uniform_for)
_normal = Op("normal", lambda key, shape, dtype: _generator_for(key).standard_normal(shape, dtype))
_integers = Op("integers", lambda key, **options: _generator_for(key).integers(**options))


def uniform(shape: Shape, dtype: Any = np.float64) -> Array:
    """Numbers from [0, 1)."""
    return _uniform(_next_key(), shape=shape, dtype=np.dtype(dtype))


def normal(shape: Shape, dtype: Any = np.float64) -> Array:
    """Numbers with mean 0 and variance 1."""
    return _normal(_next_key(), shape=shape, dtype=np.dtype(dtype))


def integers(low: int, high: int, shape: Shape, dtype: Any = np.int64) -> Array:
    """Whole numbers from [low, high)."""
    return _integers(_next_key(), low=low, high=high, size=shape, dtype=np.dtype(dtype))
