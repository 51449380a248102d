"""What layers do about their settings and their input, and what they say when one is wrong."""

from numbers import Integral
from typing import Any

import numpy as np

from ..core import Array, Variable, thread, value_of
from .paths import place_of


def float_dtype(dtype: Any) -> np.dtype[Any]:
    """`dtype`, where None means float64."""
    found: np.dtype[Any] = np.dtype(dtype)
    if found not in (np.float32, np.float64):
        raise TypeError(f"layers compute in float32 or float64, but found dtype={found}")
    return found


def whole(layer: object, name: str, number: Any, least: int = 1) -> int:
    """A size among the layer's settings."""
    if not isinstance(number, Integral) or int(number) < least:
        raise (ValueError if isinstance(number, Integral) else TypeError)(
            f"{type(layer).__name__} expected {name} to be a whole number of at least {least}, "
            f"but found {number!r}"
        )
    return int(number)


def pair(layer: object, name: str, sizes: Any, least: int = 1) -> tuple[int, int]:
    """A setting for height and width, given once for both or once for each."""
    is_pair = isinstance(sizes, tuple | list) and len(sizes) == 2
    height, width = sizes if is_pair else (sizes, sizes)
    return whole(layer, name, height, least), whole(layer, name, width, least)


def as_input(x: Array, like: Any) -> Array:
    """Plain data takes the dtype of the layer's weights, so that float32 stays float32."""
    if isinstance(x, Variable):
        return x
    x = value_of(x)
    if like is None:
        return x
    if type(x) is np.ndarray:  # a data frame lies column by column, which would round differently
        return np.asarray(x, like.dtype, order="C")
    return x if x.dtype == like.dtype else x.astype(like.dtype)


def described(layer: Any) -> str:
    """The layer with its settings, and its place in the model that is being called."""
    outermost, path = place_of(layer, thread.mode.scope)
    place = f" at {path!r} in {type(outermost).__name__}" if path else ""
    return f"{type(layer).__name__}({layer.extra_repr()}){place}"


def shape_error(layer: Any, expected: str, x: Array, fix: str) -> ValueError:
    return ValueError(
        f"{described(layer)} expected input of shape {expected}, but found shape {x.shape}: {fix}"
    )
