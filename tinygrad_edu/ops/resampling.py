"""Resizing along one axis: each new sample is a weighted sum of a few old ones."""

from __future__ import annotations

import functools
import operator

import numpy as np

from ..core import Array, Op, register_op


class Taps:
    """A matrix with few entries in each row: `weights[k]` stands at `(rows[k], columns[k])`."""

    def __init__(self, rows: Array, columns: Array, weights: Array, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self.weights, self.shape = rows, columns, weights, shape

    def __repr__(self) -> str:
        return f"{self.shape[1]} to {self.shape[0]}"

    @functools.cached_property
    def T(self) -> Taps:
        return Taps(self.columns, self.rows, self.weights, self.shape[::-1])

    @functools.cached_property
    def table(self) -> tuple[Array, Array]:
        """The columns and the weights, each of shape (most entries in a row, rows).

        A shorter row repeats its last entry and shares out its weight, since filling it up with
        zeros would turn an infinite sample into NaN.
        """
        counts = np.bincount(self.rows, minlength=self.shape[0])
        slots, last = np.arange(counts.max())[:, None], counts - 1
        places = np.cumsum(counts) - counts + np.minimum(slots, last)
        entries = np.argsort(self.rows, kind="stable")[places]
        shares = np.where(slots < last, 1, 1 / (len(slots) - last)) * (counts > 0)
        return self.columns[entries], self.weights[entries] * shares


def _resample(x: Array, taps: Taps, axis: int) -> Array:
    columns, weights = taps.table
    if x.dtype.kind != "f":  # only ever picked, never mixed
        return np.take(x, columns[0], axis)
    weights = weights.astype(x.dtype).reshape(weights.shape + (1,) * (x.ndim - 1 - axis))
    terms = (
        _term(np.take(x, picked, axis), share)
        for picked, share in zip(columns, weights, strict=True)
    )
    return functools.reduce(operator.add, terms)


def _term(samples: Array, weights: Array) -> Array:
    return samples if (weights == 1).all() else samples * weights


resample: Op = register_op(
    "resample",
    _resample,
    lambda grad, output, x, taps, axis: resample(grad, taps=taps.T, axis=axis),
    wording=["{grad}, sent back to the old samples with the same weights"],
)
