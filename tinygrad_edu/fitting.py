"""What the models and the scikit-learn estimators both need around a fit."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


class DivergenceError(FloatingPointError, ValueError):
    """The loss or the weights have grown without bound."""


def undone_on_error(method: Callable[P, T]) -> Callable[P, T]:
    """If the method fails or is interrupted, its object gets its old attributes back."""

    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        before = dict(vars(args[0]))
        try:
            return method(*args, **kwargs)
        except BaseException:
            args[0].__dict__ = before
            raise

    return guarded


def refuse_missing(name: str, data: Any, noun: str = "value") -> None:
    """Look before converting: NumPy drops a mask, and turns a NaN among text into "nan"."""
    if hasattr(data, "isna"):
        missing = np.asarray(data.isna())
    else:
        array = np.array(data, object) if isinstance(data, list | tuple) else np.asarray(data)
        is_gap = np.vectorize(_is_gap, otypes=[bool])
        missing = is_gap(array) if array.dtype == object else array != array
        missing |= getattr(data, "mask", False)
    if missing.any():
        raise ValueError(
            f"found {missing.sum()} missing {noun}(s) (NaN, None or masked) in {name}, the first "
            f"in row {np.atleast_1d(missing).nonzero()[0][0]}: drop those rows or fill them in"
        )


def _is_gap(item: Any) -> bool:
    try:
        return item is None or not item == item  # noqa: SIM201 (a masked entry is neither)
    except TypeError:  # pandas' NA
        return True
