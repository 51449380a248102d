"""Runs an update formula over many parameters at a low cost.

A NumPy call on a small array costs more than its arithmetic, so small parameters are joined into
one array. On a large array each temporary leaves the processor's cache, so it is cut into chunks.
"""

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any, TypeAlias

import numpy as np

from ..core import Array, DuckArray, value_of
from ..tensors import Tensor
from ..writes.updates import update, values_of
from .groups import ParamGroup, as_number

# formula(group, step, value, grad, *moments) returns the change of the value, then the new moments.
Formula: TypeAlias = Callable[..., Sequence[Array]]

SMALL = 8192  # parameters up to this size are joined
CHUNK = 65536
FLUSH_EVERY = 32  # steps


class Bucket:
    """Parameters of one group and dtype, with one array for each of their moments."""

    def __init__(self, group: ParamGroup, params: list[Tensor], moments: Sequence[str]) -> None:
        self.group, self.params = group, params
        self.joined = params[0].size <= SMALL
        self.places: list[tuple[Any, Any]] = []  # of each parameter: an index, and a shape or None
        size = 0
        for param in params:
            index = slice(size, size + param.size) if param.ndim else size
            self.places.append((index, param.shape if param.ndim > 1 else None))
            size += param.size
        shape = size if self.joined else params[0].shape
        # One count for all. It becomes a count each when a step skips only some of them.
        self.steps = Tensor(0.0, name="step")
        self.moments = [self.steps.constant(np.zeros(shape, self.dtype)) for _ in moments]
        for moment, name in zip(self.moments, moments, strict=True):
            moment.name = name
        # The last step's new values, and the views of them that it gave to the parameters.
        self._last: tuple[Array, Sequence[Array]] = (None, [None])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.params[0].dtype

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": (None, [None])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)  # joblib may unpickle arrays as read-only views of a file
        update(self.moments, [np.array(value_of(moment)) for moment in self.moments])

    def join(self, arrays: Sequence[Array]) -> Array:
        """The arrays, which have one dtype, as one array to read from."""
        if not self.joined:
            return arrays[0]
        try:  # three times as quick as np.concatenate, for what lies in memory in order
            return np.frombuffer(b"".join(arrays), arrays[0].dtype)
        except TypeError:
            return np.concatenate([array.reshape(-1) for array in arrays])

    def split(self, array: Array) -> list[Array]:
        if not self.joined:
            return [array]
        return [array[at].reshape(shape) if shape else array[at] for at, shape in self.places]

    def step(self, formula: Formula, grads: list[Array], complete: bool) -> None:
        """Update the parameters. Unless `complete`, some of `grads` are None."""
        tensors = [self.steps, *self.moments, *self.params]
        arrays = values_of(tensors)
        steps, moments, values = arrays[0], arrays[1 : -len(grads)], arrays[-len(grads) :]
        if moments and moments[0].dtype != values[0].dtype:  # after a `model.astype(...)`
            moments = [moment.astype(values[0].dtype) for moment in moments]
        if complete and not steps.ndim:
            value, views = self._last
            if not all(map(is_, values, views)):
                value = self.join(values)
            steps = steps + 1
            value, *moments = _stepped(formula, self.group, steps, value, self.join(grads), moments)
            views = self.split(value)
            update(tensors, [steps, *moments, *views])
            if self.joined and type(value) is np.ndarray:
                self._last = value, views
            return
        steps = steps + np.array([grad is not None for grad in grads], float)
        parts = [[part.copy() for part in self.split(moment)] for moment in moments]
        rows = [list(row) for row in zip(values, *parts, strict=True)]
        for i, (row, grad) in enumerate(zip(rows, grads, strict=True)):
            if grad is not None:
                row[:] = _stepped(formula, self.group, steps[i], row[0], grad, row[1:])
                update([self.params[i]], row[:1])
        moments = [self.join(column).copy() for column in [*zip(*rows, strict=True)][1:]]
        update([self.steps, *self.moments], [steps, *moments])

    def states(self) -> list[tuple[float, list[Array]]]:
        """Each parameter's step count, and copies of its moments."""
        counts = np.broadcast_to(value_of(self.steps), len(self.params)).tolist()
        parts = [self.split(value_of(moment)) for moment in self.moments]
        return [(count, [np.array(part[i]) for part in parts]) for i, count in enumerate(counts)]

    def restore(self, states: Sequence[tuple[float, Sequence[Array]]]) -> None:
        counts = np.array([count for count, _ in states], float)
        columns = zip(*(moments for _, moments in states), strict=True)
        moments = [self.join([x.astype(self.dtype) for x in column]).copy() for column in columns]
        steps = counts[0] if np.all(counts == counts[0]) else counts
        update([self.steps, *self.moments], [steps, *moments])


def buckets_for(group: ParamGroup, moments: Sequence[str]) -> list[Bucket]:
    together: dict[Any, list[Tensor]] = {}
    for param in group.params:
        kind = (param.dtype, param.requires_grad) if param.size <= SMALL else id(param)
        together.setdefault(kind, []).append(param)
    return [Bucket(group, params, moments) for params in together.values()]


def _stepped(
    formula: Formula, group: ParamGroup, step: Array, value: Array, grad: Array, moments: Any
) -> list[Array]:
    """The new value and the new moments."""
    step = as_number(step)
    if value.size > CHUNK and all(type(x) is np.ndarray for x in (value, grad, *moments)):
        moments = [*map(np.ascontiguousarray, moments)]
        new = np.empty(value.shape, value.dtype)
        arrays = [array.reshape(-1) for array in (new, value, grad, *moments)]
        for start in range(0, value.size, CHUNK):
            out, *chunks = (array[start : start + CHUNK] for array in arrays)
            np.add(chunks[0], formula(group, step, *chunks)[0], out=out)
    else:
        new, *moments = formula(group, step, value, grad, *moments)
        new += value
    if isinstance(step, DuckArray) or not step % FLUSH_EVERY:
        moments = [*map(_without_denormals, moments)]
    return [new, *moments]


def _without_denormals(moment: Array) -> Array:
    """The moments of a dead unit decay into denormal numbers, where arithmetic is very slow."""
    limits = np.finfo(moment.dtype)
    ballast = float(limits.tiny / limits.eps) * 2**16  # adding it rounds off the last digits
    moment += ballast
    moment -= ballast
    return moment
