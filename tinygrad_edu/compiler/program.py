"""A recorded program: a list of array operations, with no tensors and no calculus left in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Shape


@dataclass(eq=False, slots=True)
class Value:
    """One array: an input, a constant, or the result of `function(*args)`.

    `function` is a ufunc, one of the primitives below, or a `Call`.
    """

    function: Any
    args: tuple[Any, ...]  # other values, and plain Python data
    shape: Shape
    dtype: np.dtype[Any]
    order: Shape | None = None  # its axes from outermost to innermost in memory, unless C order
    data: Any = None  # of a constant

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def operands(self) -> list[Value]:
        return [arg for arg in self.args if type(arg) is Value]

    def with_args(self, *args: Any) -> Value:
        return Value(self.function, args, self.shape, self.dtype, self.order)

    def with_operands(self, new: dict[Value, Value]) -> Value:
        return self.with_args(*[new.get(x, x) if type(x) is Value else x for x in self.args])


def constant(data: Array) -> Value:
    return Value(None, (), data.shape, data.dtype, data=data)


# The primitives besides ufuncs, `np.where`, `np.broadcast_to`, `np.vdot` and `np.count_nonzero`.


def cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype)


def copy(x: Array) -> Array:
    return x.copy()


def reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


def transpose(x: Array, axes: Shape) -> Array:
    return x.transpose(axes)


def sliced(x: Array, index: tuple[Any, ...]) -> Any:
    return x[index]


def reduce(x: Array, ufunc: Any, axes: Shape, keepdims: bool) -> Any:
    return ufunc.reduce(x, axes, keepdims=keepdims)


def concatenate(axis: int, *parts: Array) -> Array:
    return np.concatenate(parts, axis)


def guard(condition: Array, expected: bool) -> np.bool_:
    """Where the function took a branch. A replay that would take the other one gives up here."""
    return np.bool_(bool(condition) == expected)


def viewed(x: Array, view_of: Callable[[Array], Array]) -> Array:
    return view_of(x)


def in_range(index: Array, length: int) -> Array:
    """An index as a count from the start. One that is out of range is an error."""
    return np.arange(length)[index]


VIEWS = frozenset({reshape, transpose, sliced, viewed, np.broadcast_to})
CHECKS = frozenset({guard, in_range})


class Operand(NamedTuple):
    """Marks the place of an array among a `Call`'s arguments."""

    position: int


class ShapeChanged(Exception):
    """A result's shape depends on the data, as with a boolean mask."""


class Call:
    """Any other function of arrays. The compiler does not look inside, and calls it as it is."""

    def __init__(
        self, name: str, function: Callable[..., Any], template: Any, like: Array, part: int | None
    ) -> None:
        self.__name__, self.function, self.template = name, function, template
        self.shape, self.dtype = like.shape, like.dtype
        self.part = part  # which of several results

    def arguments(self, arrays: Sequence[Any]) -> Any:
        """The function's `args` and `kwargs`, around these arrays."""
        return substituted(self.template, Operand, lambda mark: arrays[mark.position])

    def __call__(self, *arrays: Array) -> Array:
        args, kwargs = self.arguments(arrays)
        result = self.function(*args, **kwargs)
        result = np.asarray(result if self.part is None else result[self.part])
        if result.shape != self.shape or result.dtype != self.dtype:
            raise ShapeChanged
        if not result.ndim:
            return result[()]
        # The operands' memory will be used again, so the result must not be a view of it.
        shares = any(np.may_share_memory(result, array) for array in arrays)
        return result.copy("K") if shares else result


def substituted(data: Any, kind: Any, replace: Callable[[Any], Any]) -> Any:
    """Nested arguments, with every item of `kind` replaced."""
    if isinstance(data, kind):
        return replace(data)
    if type(data) is tuple or type(data) is list:
        return type(data)([substituted(item, kind, replace) for item in data])
    if type(data) is dict:
        return {key: substituted(item, kind, replace) for key, item in data.items()}
    return data


class Slot(NamedTuple):
    """Where an array lives between calls: `holder` itself, or its value or its gradient."""

    holder: str
    field: str = ""

    def __str__(self) -> str:
        return f"{self.holder}.{self.field}" if self.field else self.holder


@dataclass
class Program:
    inputs: dict[Slot, Value] = field(default_factory=dict)
    steps: list[Value] = field(default_factory=list)
    writes: dict[Slot, Value] = field(default_factory=dict)  # all made at the end, or none
    results: list[Value] = field(default_factory=list)
    # For each gradient, the guards that come before the function throws the old one away.
    kept_until: dict[Slot, list[Value]] = field(default_factory=dict)

    @property
    def outputs(self) -> list[Value]:
        return [*self.writes.values(), *self.results]

    @property
    def guards(self) -> list[Value]:
        return [step for step in self.steps if step.function is guard]


def ancestors(ends: Iterable[Value]) -> set[Value]:
    """These values, and all that they are computed from."""
    found = set(ends)
    stack = list(found)
    while stack:
        for operand in stack.pop().operands:
            if operand not in found:
                found.add(operand)
                stack.append(operand)
    return found


def rewritten(program: Program, rewrite: Callable[[Value], Value]) -> Program:
    """Put `rewrite(step)` in each step's place, and drop whatever is then not needed."""
    new: dict[Value, Value] = {}
    steps: dict[Value, None] = {}  # in order

    def add(value: Value) -> None:
        if value.function is not None and value not in steps:
            for operand in value.operands:  # which a rewrite may have made
                add(operand)
            steps[value] = None

    for step in program.steps:
        new[step] = rewrite(step.with_operands(new))
        assert (new[step].shape, new[step].dtype) == (step.shape, step.dtype)  # kernels trust these
        add(new[step])
    writes = {slot: new.get(value, value) for slot, value in program.writes.items()}
    results = [new.get(value, value) for value in program.results]
    # A guard, or a call that may raise an error, matters even if nothing uses its result.
    checks = [step for step in steps if step.function in CHECKS or type(step.function) is Call]
    needed = ancestors([*writes.values(), *results, *checks])
    shared = {id(guards): guards for guards in program.kept_until.values()}
    new_guards = {key: [new[step] for step in guards] for key, guards in shared.items()}
    return Program(
        {slot: value for slot, value in program.inputs.items() if value in needed},
        [step for step in steps if step in needed],
        writes,
        results,
        {slot: new_guards[id(guards)] for slot, guards in program.kept_until.items()},
    )


def without_repeats(program: Program, rewrite: Callable[[Value], Value] = lambda x: x) -> Program:
    """As `rewritten`, and each thing is then computed only once."""
    first: dict[Any, Value] = {}

    def earliest(step: Value) -> Value:
        key = [x if type(x) is Value and x.data is None else fingerprint(x, id) for x in step.args]
        function = fingerprint(step.function, id) if type(step.function) is Call else step.function
        return first.setdefault((function, *key), step) if step.function else step

    return rewritten(program, lambda step: earliest(rewrite(step)))


def base_of(value: Value) -> Value:
    """The value whose memory this one may be a view of."""
    while value.function in VIEWS:
        value = value.args[0]
    return value


def fingerprint(data: Any, name_of: Callable[[Value], Any]) -> Any:
    """A key that is equal only for arguments with the same effect: 1, 1.0 and True all differ."""
    kind = type(data)
    if kind is Value:
        return fingerprint(data.data, name_of) if data.data is not None else name_of(data)
    if kind is int:  # by far the most common
        return data
    if isinstance(data, tuple | list):
        return kind, *[fingerprint(item, name_of) for item in data]
    if kind is dict:
        return kind, fingerprint([*data.items()], name_of)
    if kind is Call:
        return data.__name__, data.part, fingerprint(data.template, name_of), data.function
    if isinstance(data, np.ndarray | np.generic):
        return data.dtype, data.shape, data.tobytes()
    if kind is slice or kind is float or data.__hash__ is None:
        return repr(data)
    return kind, data


def listing(program: Program) -> Iterator[Any]:
    """Everything that a program does, in a form in which two programs can be compared."""
    names: dict[Value, Any] = {value: slot for slot, value in program.inputs.items()}
    for number, step in enumerate(program.steps):
        names[step] = number
        # An op's forward may be wrapped anew in each call, so a Call goes by its name here.
        function = step.function
        function = (function.__name__, function.template) if type(function) is Call else function
        yield fingerprint((function, step.args), names.get)
    for place, value in [*program.writes.items(), *enumerate(program.results)]:
        yield place, fingerprint(value, names.get)
