"""What layers do about their settings and their input, and what they say when one is wrong."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import ops
from ..core import Array, Data, DuckArray, Shape, Variable, arraylike, thread, value_of
from ..writes import assignment
from .paths import modules_in, place_of

Sizes: TypeAlias = int | Sequence[int]  # one number for all axes, or one for each
DType: TypeAlias = DTypeLike | None

# Settings. Their `owner` is a layer, or the name of a function.


def float_dtype(dtype: DType) -> np.dtype[Any]:
    """`dtype`, where None means float64."""
    found = np.dtype(dtype)
    if found not in (np.float32, np.float64):
        raise TypeError(f"layers compute in float32 or float64, but found dtype={found}")
    return found


def name_of(owner: object) -> str:
    return owner if isinstance(owner, str) else type(owner).__name__


def whole(owner: object, name: str, number: object, least: int = 1) -> int:
    """A size among the settings."""
    if not isinstance(number, int | Integral) or int(number) < least:
        raise (ValueError if isinstance(number, Integral) else TypeError)(
            f"{name_of(owner)} expected {name} to be a whole number of at least {least}, "
            f"but found {number!r}"
        )
    return int(number)


def per_axis(owner: object, name: str, sizes: object, axes: int, least: int = 1) -> Shape:
    """A size for each of so many axes, given once for all or once for each."""
    if isinstance(sizes, tuple | list) and len(sizes) == axes:
        return tuple([whole(owner, name, size, least) for size in sizes])
    return (whole(owner, name, sizes, least),) * axes


def probability(owner: object, name: str, p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(
            f"{name_of(owner)} expected {name} to be a probability from 0 to 1, but found {p}"
        )
    return float(p)


def one_of(owner: object, name: str, choice: str, choices: Sequence[str]) -> str:
    if choice not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name_of(owner)} expected {name} among {listed}, but found {choice!r}")
    return choice


def unusual(layer: object, **usual: object) -> str:
    """For `extra_repr`: those of the layer's settings that differ from the usual ones."""
    settings = {name: getattr(layer, name) for name in usual}
    return "".join(f", {name}={it!r}" for name, it in settings.items() if it != usual[name])


# Input


def as_input(x: Data, like: Data | None = None) -> Array:
    """Plain data takes the dtype of the layer's weights, so that float32 stays float32."""
    if isinstance(x, Variable) or like is None or (dtype := value_of(like).dtype).kind != "f":
        return arraylike(x)
    x = value_of(x)
    if type(x) is np.ndarray:  # a data frame lies column by column, which would round differently
        return np.asarray(x, dtype, order="C")
    return x if x.dtype == dtype else x.astype(dtype)


def as_floats(x: Data, like: Data | None = None) -> Array:
    """`as_input`, and a tensor of whole numbers is converted too."""
    x = as_input(x, like)
    if value_of(x).dtype.kind == "f":
        return x
    return ops.astype(x, np.result_type(1.0 if like is None else value_of(like).dtype, 1.0))


def reshaped(x: Array, shape: Shape) -> Array:
    """`x.reshape(shape)`, without a node that would change nothing."""
    return x if x.shape == shape else x.reshape(shape)


def applied(function: Callable[[Array], Array], x: Array, inplace: bool) -> Array:
    """`function(x)`. With `inplace`, the result is written to `x` as `+=` would write it."""
    if not inplace:
        return function(x)
    if isinstance(x, Variable):
        assignment.in_place(x, lambda old, _: function(old), None)
    elif isinstance(x, np.ndarray | DuckArray):
        np.copyto(x, function(x))
    else:
        raise TypeError(f"inplace=True cannot write to a {type(x).__name__}: leave the option out")
    return x


# Errors


def described(function: str) -> str:
    """The function, or the layer that called it, with its settings and its place in the model."""
    modules = modules_in(thread.mode.scope)
    if not modules:
        return function
    layer, name = modules[-1], type(modules[-1]).__name__
    outermost, path = place_of(layer, thread.mode.scope)
    place = f" at {path!r} in {type(outermost).__name__}" if path else ""
    is_its_layer = name.lower().startswith(function.lower().replace("_", ""))
    return f"{'' if is_its_layer else f'{function} in '}{name}({layer.extra_repr()}){place}"


def shape_error(
    function: str, expected: object, x: Data, fix: str, what: str = "input"
) -> ValueError:
    return ValueError(
        f"{described(function)} expected {what} of shape {expected}, but found shape "
        f"{value_of(x).shape}: {fix}"
    )


def check_shapes(function: str, shape: Shape, fix: str, **operands: Data | None) -> None:
    """Each operand is None or has this very shape, for broadcasting would hide a mistake."""
    for name, operand in operands.items():
        if operand is not None and value_of(operand).shape != shape:
            raise shape_error(function, shape, operand, fix, name)
