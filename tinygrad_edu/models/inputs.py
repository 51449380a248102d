"""From data as people hold it to clean arrays, or to an error that names the cause."""

import math
from numbers import Real
from typing import Any

import numpy as np

from ..core import Array
from ..core.operands import as_array
from ..fitting import refuse_missing
from ..tensors import Tensor

Columns = list[str] | None


def learning_rate(rate: Any) -> float:
    if not isinstance(rate, Real) or not 0 <= float(rate) < math.inf:
        raise (ValueError if isinstance(rate, Real) else TypeError)(
            f"learning_rate must be a finite number that is not negative, but is {rate!r}"
        )
    return float(rate)


def table(
    name: str, data: Any, width: int | None = None, dtype: Any = float, columns: Columns = None
) -> Array:
    """`data` with one row a sample, in `width` finite columns in the order of `columns`."""
    array = _as_rows(name, _numbers(name, data).astype(dtype, copy=False), width)
    if columns and (found := column_names(data, width, columns)) and found != columns:
        array = array[:, _positions(name, found, columns)]
    if not np.vdot(array, array) < math.inf:  # the quickest way to notice a NaN, in each `train`
        for kind, bad in {"NaN": np.isnan(array), "infinite": np.isinf(array)}.items():
            if bad.any():
                row, column = np.argwhere(bad)[0]
                raise ValueError(
                    f"found {bad.sum()} {kind} value(s) in {name}, in {bad.any(1).sum()} of "
                    f"{len(array)} rows (the first in row {row}, column {column}): drop those "
                    "rows or fill the values in"
                )
    return array


def _numbers(name: str, data: Any) -> Array:
    if data is None:
        raise TypeError(f"{name} is missing: expected numbers, but found None")
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    if hasattr(data, "isna") and np.asarray(data.isna()).any():  # pandas has several kinds of gap
        data = data.to_numpy(object, na_value=np.nan)
    try:
        return as_array(data.numpy() if isinstance(data, Tensor) else data)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in {name}, {error}") from None


def _as_rows(name: str, array: Array, width: int | None) -> Array:
    if array.ndim == 2 and array.shape[1] and width in (array.shape[1], None):
        return array
    if array.ndim < 2 and width in (1, None):
        return array.reshape(-1, 1)  # one feature
    if array.shape in ((width,), (width, 1)):
        return array.reshape(1, -1)  # one sample
    if array.ndim > 2 or width is None:
        raise ValueError(
            f"{name} must have one row a sample and one or more columns, but has shape "
            f"{array.shape}: flatten each sample, as in {name}.reshape(len({name}), -1)"
        )
    found = array.shape[-1] if array.ndim else 1
    fix = f"pass {name}.T" if array.shape[:1] == (width,) else "check for lost or extra columns"
    if name == "targets" and found == 1:
        fix = f"turn class numbers into rows with np.eye({width})[labels]"
    raise ValueError(
        f"the model expects {width} {'outputs' if name == 'targets' else 'features'} a sample, "
        f"but found {found} in {name} of shape {array.shape}: samples go in rows, so {fix}"
    )


def column_names(data: Any, width: int | None = None, expected: Columns = None) -> Columns:
    """The names in a data frame, in one of its columns or in one of its rows."""
    names = getattr(data, "columns", None)
    if hasattr(data, "iloc") and data.ndim == 1:
        if width not in (1, None):
            names = data.index if len(data) == width else None
        elif isinstance(data.name, str) and [*data.index[:2]] != expected:
            names = [data.name]
        elif len(data) == 1 and isinstance(data.index[0], str):
            names = data.index
    return None if names is None else [str(name) for name in names]


def _positions(name: str, found: list[str], expected: list[str]) -> list[int]:
    """Where each of the expected columns is."""
    place = {column: position for position, column in enumerate(found)}
    if len(place) == len(found) and sorted(found) == sorted(expected):
        return [place[column] for column in expected]
    if [*map(str, range(len(found)))] in (found, expected):  # a frame made from a plain array
        return [*range(len(found))]
    missing, extra = sorted({*expected} - {*found}), sorted({*found} - {*expected})
    detail = f"missing {missing[:10]}, unexpected {extra[:10]}"
    raise ValueError(
        f"the columns of {name} are not those that the model was trained on "
        f"({detail if missing or extra else 'a name is repeated'}): rename them, "
        "or pass .to_numpy() to go by position"
    )


def refuse_unpaired(**arrays: Array) -> None:
    (first, x), (second, y) = arrays.items()
    if not 0 < len(x) == len(y):
        raise ValueError(
            f"{first} and {second} need one row for each of one or more samples, but {first} has "
            f"{len(x)} samples and {second} has {len(y)}"
        )


def labels(y: Any) -> Array:
    """One label a sample, of any type, and none missing."""
    refuse_missing("y", y, "label")
    array = np.asarray(y)
    if array.dtype.kind == "U" and not isinstance(y, np.ndarray):
        items = np.array(y, object)  # NumPy would turn a number among text into text
        array = array if all(isinstance(item, str) for item in items.flat) else items
    if array.ndim > 2 or (array.ndim == 2 and 1 not in array.shape):
        raise ValueError(
            f"y must hold one label a sample, but has shape {array.shape}: "
            "for one-hot rows pass y.argmax(1)"
        )
    return array.reshape(-1)


def two_classes(labels: Array) -> Array:
    """The two different labels, in sorted order."""
    try:
        classes, _ = np.unique(labels, return_counts=True)  # without counts, it imports numpy.ma
    except TypeError:  # labels of mixed types have no order of their own
        classes = np.array(sorted(set(labels), key=str), object)
    if len(classes) != 2:
        many = "for more, use NeuralNetwork or tinygrad_edu.estimators.Classifier"
        raise ValueError(
            f"LogisticRegression needs exactly 2 classes, but found {len(classes)} in y, starting "
            f"with {classes[:5].tolist()}: {many if len(classes) > 2 else 'give samples of both'}"
        )
    return classes


def is_second(labels: Array, classes: Array) -> Array:
    first, second = labels == classes[:1], labels == classes[1:]
    if (unknown := ~(first | second)).any():
        raise ValueError(
            f"{unknown.sum()} of the {len(labels)} labels in y, such as "
            f"{labels[unknown].tolist()[0]!r}, are not the classes that fit saw, {classes.tolist()}"
        )
    return np.asarray(second)
