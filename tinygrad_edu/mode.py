"""What each thread does about the ops that it calls."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any


class Mode:
    """By default a thread records a graph, and nobody listens in."""

    __slots__ = ("conversions", "evaluate", "recording", "scope", "touch", "watch")

    def __init__(self) -> None:
        self.recording = True
        self.conversions = 0  # how often a tensor with a graph became a plain number or array
        self.scope: tuple[Any, Any] | None = None  # (module being called, the scope around it)
        self.evaluate: Callable[..., Any] | None = None  # (op, values, options): runs each forward
        self.watch: Callable[..., None] | None = None  # is shown each step of a backward sweep
        self.touch: Callable[..., None] | None = None  # tells `jit` which tensors are being used


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


thread = _PerThread()


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Change this thread's `Mode` for the length of a block."""
    mode, before = thread.mode, []
    for name, setting in settings.items():
        before.append((name, getattr(mode, name)))
        setattr(mode, name, setting)
    try:
        yield
    finally:
        for name, setting in before:
            setattr(mode, name, setting)


class _NoGrad:
    def __init__(self) -> None:
        self.before: list[bool] = []

    def __enter__(self) -> None:
        self.before.append(thread.mode.recording)
        thread.mode.recording = False

    def __exit__(self, *error: object) -> None:
        thread.mode.recording = self.before.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def unrecorded(*args: Any, **kwargs: Any) -> Any:
            with _NoGrad():
                result = function(*args, **kwargs)
            return _unrecorded_steps(result) if inspect.isgenerator(result) else result

        return unrecorded


def _unrecorded_steps(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """A generator's body runs later, in turns with its caller, who may well be recording."""
    reply = None
    while True:
        try:
            with _NoGrad():
                item = generator.send(reply)
        except StopIteration as stop:
            return stop.value
        reply = yield item


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Record no graph in this thread: `with no_grad():`, `@no_grad()` or `@no_grad`."""
    return _NoGrad() if function is None else _NoGrad()(function)
