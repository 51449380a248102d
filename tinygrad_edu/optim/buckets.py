"""Runs an update formula over many parameters at a low cost.

A NumPy call on a small array costs more than its arithmetic, so small parameters are joined into
one array. On a large array each temporary leaves the processor's cache, so it is cut into chunks.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from ..core import Array, DuckArray, Node, value_of
from ..core.backprop import noted_gradient
from ..guards.sharing import is_only_holder
from ..tensors import Tensor
from ..writes.updates import update
from .groups import ParamGroup, as_number

Formula: TypeAlias = Callable[..., Sequence[Array]]  # see ElementwiseOptimizer.formula

SMALL = 8192  # parameters up to this size are joined
CHUNK = 65536
FLUSH_EVERY = 32  # steps

_dtype_of = attrgetter("dtype")


class Bucket:
    """Parameters of one group and dtype, with one flat array for each of their moments."""

    def __init__(self, group: ParamGroup, params: list[Tensor], names: tuple[str, ...]) -> None:
        self.group, self.params, self.names = group, params, names
        self.keys = ("step", *names) if names else ()
        self.places: list[tuple[Any, Any]] = []  # of each parameter: an index, and a shape or None
        size = 0
        for param in params:
            index = slice(size, size + param.size) if param.ndim else size
            self.places.append((index, param.shape if param.ndim > 1 else None))
            size += param.size
        self.is_joined = params[0].size <= SMALL
        self.overwrites_moments = bool(names) and size > CHUNK
        # One count for all. It becomes a count each when a step skips only some of them.
        self.steps = Tensor(0.0, name="step")
        self.moments: list[Any] = [params[0].result_class.constant(np.zeros(0)) for _ in names]
        for moment, name in zip(self.moments, names, strict=True):
            moment.name = name

    def join(self, arrays: Sequence[Array]) -> Array:
        """The arrays, which have one dtype, as one array to read from."""
        if not self.is_joined:
            return arrays[0]
        try:  # three times as quick as np.concatenate, for what lies in memory in order
            return np.frombuffer(b"".join(arrays), arrays[0].dtype)  # type: ignore[arg-type]
        except TypeError:
            return np.concatenate([array.reshape(-1) for array in arrays])

    def split(self, array: Array) -> list[Array]:
        if not self.is_joined:
            return [array]
        return [array[at].reshape(shape) if shape else array[at] for at, shape in self.places]

    def step(self, formula: Formula, tensors: list[Tensor], news: list[Array]) -> None:
        """Add the tensors that are to change to `tensors`, and their next values to `news`."""
        group, lr = self.group, self.group.lr
        moving, values, grads = [], [], []
        for param in self.params:
            node = param.node
            if (grad := node.notes.grad) is not None:
                moving.append(param)
                values.append(node.value)
                grads.append(grad if type(grad) is np.ndarray else noted_gradient(node.notes))
        tensors += moving
        if not self.moments:  # such a formula is so short that joining would not pay
            for position, value in enumerate(values):
                [new] = formula(group, lr, 0, value, grads[position])
                new += value
                news.append(new)
        elif moving:
            steps, moments = self.steps.node.value, [self._writable(m.node) for m in self.moments]
            dtypes = {*map(_dtype_of, values), moments[0].dtype}
            if len(moving) == len(self.params) and len(dtypes) == 1 and not steps.ndim:
                steps, value, grad = steps + 1, self.join(values), self.join(grads)
                new, *moments = _stepped(formula, group, lr, steps, value, grad, moments)
                news += self.split(new)
            else:
                jobs = dict(zip(moving, zip(values, grads, strict=True), strict=True))
                steps, moments = self._step_each(formula, jobs, steps, moments, news)
            tensors += self.steps, *self.moments
            news += steps, *moments

    def _step_each(
        self,
        formula: Formula,
        jobs: dict[Tensor, tuple[Array, Array]],
        steps: Array,
        moments: list[Array],
        news: list[Array],
    ) -> tuple[Array, list[Array]]:
        """One by one, where they differ: some have had no gradient, or have a new dtype."""
        steps = steps + np.array([param in jobs for param in self.params], float)
        if len(jobs) == len(self.params) and not self.steps.ndim:
            steps = steps[0]  # the counts still agree
        rows, lr = [*zip(*map(self.split, moments), strict=True)], self.group.lr
        for i, param in enumerate(self.params):
            if param in jobs:
                own = [moment.astype(param.dtype) for moment in rows[i]]
                count = steps[i] if steps.ndim else steps
                new, *own = _stepped(formula, self.group, lr, count, *jobs[param], own)
                rows[i] = tuple(own)
                news.append(new)
        return steps, self._joined_moments(rows)

    def _joined_moments(self, rows: Sequence[Sequence[Array]]) -> list[Array]:
        """From the moments of each parameter to one array for each moment."""
        dtype = np.result_type(*{param.dtype for param in self.params})
        columns = zip(*rows, strict=True)
        return [self.join([x.astype(dtype, copy=False) for x in xs]).copy() for xs in columns]

    def _writable(self, moment: Node) -> Array:
        """A copy, so that a step that fails changes nothing, unless copying would be slow."""
        if type(moment.value) is not np.ndarray:  # while `jit` records, no write is in place
            return moment.value
        is_unseen = self.overwrites_moments and is_only_holder(moment, "value")
        if is_unseen and moment.value.flags.owndata and moment.value.flags.writeable:
            return moment.value
        return moment.value.copy()

    # Each parameter's part of the state

    def state_of(self, position: int) -> dict[str, Any]:
        steps = self.steps.node.value
        count = steps[position] if steps.ndim else steps
        if not count > 0:
            return {}
        shape, at = self.params[position].shape, self.places[position][0]
        at = ... if not self.is_joined else at if shape else slice(at, at + 1)
        views = [moment[at].reshape(shape) for moment in self.moments]
        return {"step": count, **dict(zip(self.names, views, strict=True))}

    def fill(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Take each parameter's step count and moments. What is missing starts anew."""
        if self.names:
            start = self.group.get("initial_accumulator_value", 0)
            rows = [
                moments_in(state, self.names, param, param.name or "a parameter", start)
                for state, param in zip(states, self.params, strict=True)
            ]
            # PyTorch's SGD does not count its steps.
            counts = np.stack([value_of(s.get("step", self.names[0] in s)) for s in states]) * 1.0
            steps = counts[0] if (counts == counts[0]).all() else counts
            moments = self._joined_moments(rows)
            update([self.steps, *self.moments], [steps.astype(np.float64), *moments])


def moments_in(
    state: Mapping[str, Any], names: Sequence[str], param: Tensor, where: str, start: float = 0
) -> list[Array]:
    moments = []
    for name in names:
        moment = value_of(state[name]) if name in state else np.broadcast_to(start, param.shape)
        if moment.shape != param.shape:
            raise ValueError(
                f"{name} of {where} expected shape {param.shape}, but found shape {moment.shape}: "
                "build the optimizer over the same model"
            )
        moments.append(moment.astype(param.dtype))
    return moments


def buckets_for(group: ParamGroup, names: tuple[str, ...]) -> list[Bucket]:
    together: dict[Any, list[Tensor]] = {}
    for param in group.params:
        is_alone = names and param.size > SMALL
        kind = id(param) if is_alone else (param.dtype, param.requires_grad)
        together.setdefault(kind, []).append(param)
    return [Bucket(group, params, names) for params in together.values()]


def _stepped(
    formula: Formula,
    group: ParamGroup,
    lr: float,
    count: Array,
    value: Array,
    grad: Array,
    moments: Sequence[Array],
) -> list[Array]:
    """The new value and the new moments."""
    step = as_number(count)
    if value.size > 2 * CHUNK and all(type(x) is np.ndarray for x in (value, grad, *moments)):
        moments = [*map(np.ascontiguousarray, moments)]
        new = np.empty(value.shape, value.dtype)
        arrays = [array.reshape(-1) for array in (new, value, grad, *moments)]
        for start in range(0, value.size, CHUNK):
            out, *chunks = (array[start : start + CHUNK] for array in arrays)
            np.add(chunks[0], formula(group, lr, step, *chunks)[0], out=out)
    else:
        new, *moments = formula(group, lr, step, value, grad, *moments)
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
