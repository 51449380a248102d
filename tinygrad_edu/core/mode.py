"""What each thread does about the ops that it calls, and the one hook for watching them."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, cast, overload

from .arrays import Array

if TYPE_CHECKING:
    from .graph import Node, Op, Variable

F = TypeVar("F", bound=Callable[..., Any])
Scope: TypeAlias = "tuple[Any, Scope] | None"  # (the layer being called, the scope around it)


class Mode:
    __slots__ = ("observer", "recording", "scope")

    def __init__(self) -> None:
        self.recording = True
        self.scope: Scope = None  # each node keeps it, so that pictures can show layers
        self.observer: Observer | None = None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


thread = _PerThread()


class Sent(NamedTuple):
    """What an op sent to one of its inputs in a backward pass."""

    position: int
    from_rule: Array
    gradient: Array  # the same, after broadcasting is summed out


class Observer:
    """Inside `with observer:`, the engine calls these methods. Override the ones that you need.

    As written here, each passes the event on to the observer that was active before.
    """

    outer: Observer | None = None

    def read(self, tensor: Variable[Any]) -> None:
        """A tensor is about to be read or written."""
        if self.outer:
            self.outer.read(tensor)

    def evaluate(self, op: Op, values: list[Any], options: dict[str, Any]) -> Any:
        """Run an op's forward."""
        if self.outer:
            return self.outer.evaluate(op, values, options)
        return op.forward(*values, **options)

    def sent_back(self, node: Node, grad: Array, sent: list[Sent]) -> None:
        """An op has had its turn in a backward pass."""
        if self.outer:
            self.outer.sent_back(node, grad, sent)

    @property
    def watches_backward(self) -> bool:
        overrides = type(self).sent_back is not Observer.sent_back
        return overrides or bool(self.outer and self.outer.watches_backward)

    def __enter__(self) -> Self:
        self.outer, thread.mode.observer = thread.mode.observer, self
        return self

    def __exit__(self, *error: object) -> None:
        thread.mode.observer = self.outer


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Change this thread's `Mode` for the length of a block."""
    mode = thread.mode
    before = {name: getattr(mode, name) for name in settings}
    try:
        for name, setting in settings.items():
            setattr(mode, name, setting)
        yield
    finally:
        for name, setting in before.items():
            setattr(mode, name, setting)


class NoGrad:
    def __init__(self) -> None:
        self.before: list[bool] = []

    def __enter__(self) -> None:
        self.before.append(thread.mode.recording)
        thread.mode.recording = False

    def __exit__(self, *error: object) -> None:
        thread.mode.recording = self.before.pop()

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def unrecorded(*args: Any, **kwargs: Any) -> Any:
            with NoGrad():
                result = function(*args, **kwargs)
            return _unrecorded_steps(result) if inspect.isgenerator(result) else result

        return cast(F, unrecorded)


def _unrecorded_steps(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """A generator's body runs later, in turns with its caller, who may well be recording."""
    reply = None
    while True:
        try:
            with NoGrad():
                item = generator.send(reply)
        except StopIteration as stop:
            return stop.value
        reply = yield item


@overload
def no_grad() -> NoGrad: ...
@overload
def no_grad(function: F) -> F: ...
def no_grad(function: F | None = None) -> NoGrad | F:
    """Record no graph in this thread: `with no_grad():`, `@no_grad()` or `@no_grad`."""
    return NoGrad() if function is None else NoGrad()(function)
