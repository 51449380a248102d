"""Decorators for the public functions that are built from ops.

Each function is written once, as NumPy code. `unary`, `binary`, `joining` and `splitting` do
nothing when the program runs: they tell editors that a Tensor comes out where one goes in.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np

from ..core import Array, Data, Variable, thread

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


@dataclass(slots=True, eq=False)
class FunctionCall:
    """A call in a node's `scope`. Among its arguments, nodes stand for the tensors."""

    name: str
    arguments: list[Any]
    keywords: dict[str, Any]
    function: Callable[..., Any]


def composite(function: Callable[P, R]) -> Callable[P, R]:
    """For a function of several ops: note the call in their nodes, so that it is drawn as one."""
    name = function.__name__

    @functools.wraps(function)
    def noted(*args: P.args, **kwargs: P.kwargs) -> R:
        mode = thread.mode
        outer = mode.scope
        if mode.recording:
            keywords = {key: _as_seen(kwargs[key]) for key in kwargs} if kwargs else kwargs
            mode.scope = FunctionCall(name, [*map(_as_seen, args)], keywords, function), outer
        try:
            return function(*args, **kwargs)
        finally:
            mode.scope = outer

    return noted


def _as_seen(argument: Any) -> Any:
    if isinstance(argument, Variable):
        return argument.node
    if type(argument) is np.ndarray:
        return argument.copy() if argument.dtype.kind != "f" else argument  # labels, say
    holds_tensors = type(argument) in (list, tuple) and argument and hasattr(argument[0], "shape")
    if holds_tensors:
        return [_as_seen(item) for item in argument]
    return argument.copy() if type(argument) is list else argument


class Unary(Protocol[P]):
    @overload
    def __call__(self, x: Variable[T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, x: Data, /, *args: P.args, **kwargs: P.kwargs) -> Array: ...


class Binary(Protocol[P]):
    @overload
    def __call__(self, x: Variable[T], y: Data, /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, x: Data, y: Variable[T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, x: Data, y: Data, /, *args: P.args, **kwargs: P.kwargs) -> Array: ...


class Joining(Protocol[P]):
    @overload
    def __call__(self, xs: Iterable[Variable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, xs: Iterable[Data], /, *args: P.args, **kwargs: P.kwargs) -> Array: ...


class Splitting(Protocol[P]):
    @overload
    def __call__(self, x: Variable[T], /, *args: P.args, **kwargs: P.kwargs) -> list[T]: ...
    @overload
    def __call__(self, x: Data, /, *args: P.args, **kwargs: P.kwargs) -> list[Array]: ...


def unary(function: Callable[Concatenate[Array, P], Array]) -> Unary[P]:
    return cast(Unary[P], function)


def binary(function: Callable[Concatenate[Array, Array, P], Array]) -> Binary[P]:
    return cast(Binary[P], function)


def joining(function: Callable[Concatenate[Iterable[Array], P], Array]) -> Joining[P]:
    return cast(Joining[P], function)


def splitting(function: Callable[Concatenate[Array, P], list[Array]]) -> Splitting[P]:
    return cast(Splitting[P], function)
