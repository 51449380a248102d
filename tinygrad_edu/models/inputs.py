"""From data as people hold it to clean arrays, or to an error that names the cause."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from ..arrays import Array, to_array
from ..tensor import Tensor

T = TypeVar("T")
Columns = list[str] | None


# Settings


def learning_rate(rate: Any) -> float:
    if not isinstance(rate, Real) or not 0 <= float(rate) < math.inf:
        raise (ValueError if isinstance(rate, Real) else TypeError)(
            f"learning_rate must be a finite number that is not negative, but is {rate!r}"
        )
    return float(rate)


def probability(name: str, number: Any) -> float:
    if np.ndim(number) or not 0 <= float(number) <= 1:
        raise ValueError(f"{name} must be one number from 0 to 1, but is {number!r:.60}")
    return float(number)


def choice(name: str, key: Any, choices: Mapping[str, T]) -> T:
    if not isinstance(key, str) or key not in choices:
        raise ValueError(f"{name} must be one of {[*choices]}, but is {key!r}")
    return choices[key]


# Tables of numbers


def table(name: str, data: Any, width: int | None, dtype: Any, columns: Columns = None) -> Array:
    """`data` with one row a sample, in `width` finite columns in the order of `columns`."""
    if type(data) is np.ndarray and data.dtype is dtype:
        array = data
    else:
        array = _numbers(name, data, dtype)
        if columns is not None:
            array = _reordered(name, array, column_names(data, width), columns)
    if array.ndim != 2 or array.shape[1] != width:
        array = _as_rows(name, array, width)
    if not np.vdot(array, array) < math.inf:  # the quickest way to notice a NaN, in each `train`
        _refuse_non_finite(name, array)
    return array


def _numbers(name: str, data: Any, dtype: Any) -> Array:
    if data is None:
        raise TypeError(f"{name} is missing: expected numbers, but found None")
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    if hasattr(data, "isna") and np.asarray(data.isna()).any():  # pandas has several kinds of gap
        data = data.to_numpy(object, na_value=np.nan)
    try:
        return to_array(data.numpy() if isinstance(data, Tensor) else data).astype(
            dtype, copy=False
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"in {name}, {error}") from None


def _as_rows(name: str, array: Array, width: int | None) -> Array:
    if array.ndim < 2 and width in (1, None):
        return array.reshape(-1, 1)
    if array.ndim == 2 and width is None and array.shape[1]:
        return array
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


def _refuse_non_finite(name: str, array: Array) -> None:
    for kind, bad in {"NaN": np.isnan(array), "infinite": np.isinf(array)}.items():
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise ValueError(
                f"found {bad.sum()} {kind} value(s) in {name}, in {bad.any(1).sum()} of "
                f"{len(array)} rows (the first in row {row}, column {column}): drop those rows "
                "or fill the values in"
            )


def column_names(data: Any, width: int | None) -> Columns:
    """The names of a data frame's columns, or of the entries in one of its rows."""
    is_row = hasattr(data, "iloc") and data.shape == (width,) and width != 1
    names = data.index if is_row else getattr(data, "columns", None)
    return None if names is None else [str(name) for name in names]


def _reordered(name: str, array: Array, found: Columns, expected: list[str]) -> Array:
    if found is None or found == expected:
        return array
    place = {column: position for position, column in enumerate(found)}
    if len(place) == len(found) and sorted(found) == sorted(expected):
        return array[..., [place[column] for column in expected]]
    if _are_positions(found) or _are_positions(expected):
        return array
    known = set(expected)
    missing, extra = [c for c in expected if c not in place], [c for c in found if c not in known]
    detail = f"missing {missing[:10]}, unexpected {extra[:10]}"
    raise ValueError(
        f"the {len(found)} columns of {name} are not the {len(expected)} features that the model "
        f"was trained on ({detail if missing or extra else 'a name is repeated'}): rename them, "
        "or pass .to_numpy() to go by position"
    )


def _are_positions(columns: list[str]) -> bool:
    """A frame made from a plain array numbers its columns, and that says nothing."""
    return columns == [str(position) for position in range(len(columns))]


def refuse_unpaired(names: tuple[str, str], x: Array, y: Array) -> None:
    if len(x) != len(y):
        raise ValueError(
            f"{names[0]} and {names[1]} must have the same length, but {names[0]} has {len(x)} "
            f"sample(s) and {names[1]} has {len(y)}: samples go in rows"
        )
    if not len(x):
        raise ValueError(f"{names[0]} is empty: found 0 samples, but expected at least 1")


# Labels


def labels(y: Any) -> Array:
    """One label a sample, of any type, and none missing."""
    array = np.asarray(y)
    if array.dtype.kind == "U" and not isinstance(y, np.ndarray):
        items = np.array(y, object)  # NumPy would turn a NaN or a number among text into text
        array = array if all(isinstance(item, str) for item in items.flat) else items
    if array.ndim > 2 or (array.ndim == 2 and 1 not in array.shape):
        raise ValueError(
            f"y must hold one label a sample, but has shape {array.shape}: "
            "for one-hot rows pass y.argmax(1)"
        )
    array = array.reshape(-1)
    if hasattr(y, "isna"):
        missing = np.asarray(y.isna()).reshape(-1)
    else:
        missing = np.array([*map(_is_gap, array)]) if array.dtype == object else array != array
    if missing.any():
        raise ValueError(
            f"found {missing.sum()} missing label(s) (NaN or None) among the {len(array)} in y, "
            f"the first in row {missing.argmax()}: drop those rows"
        )
    return array


def _is_gap(label: Any) -> bool:
    return label is None or str(label == label) != "True"  # pandas' NA is neither True nor False


def two_classes(labels: Array) -> Array:
    """The two different labels, in sorted order."""
    try:
        classes, _ = np.unique(labels, return_counts=True)  # without counts, it imports numpy.ma
    except TypeError:  # labels of mixed types have no order of their own
        classes = np.array(sorted(set(labels), key=str), object)
    if len(classes) != 2:
        many = "for more, use NeuralNetwork or tinygrad_edu.estimators.Classifier"
        raise ValueError(
            f"LogisticRegression needs exactly 2 classes, but found {len(classes)} among the "
            f"{len(labels)} labels in y ({_listed(classes)}): "
            f"{many if len(classes) > 2 else 'give it samples of both'}"
        )
    return classes


def is_second_class(labels: Array, classes: Array) -> Array:
    first, second = (labels == classes[i : i + 1] for i in range(2))
    if (unknown := ~(first | second)).any():
        raise ValueError(
            f"{unknown.sum()} of the {len(labels)} labels in y, such as "
            f"{_listed(labels[unknown][:1])}, are not the classes that fit saw ({_listed(classes)})"
        )
    return second


def _listed(labels: Array) -> str:
    return ", ".join([*map(repr, labels[:5].tolist()), *["..."] * (len(labels) > 5)])
