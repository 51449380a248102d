"""What each thread does about the ops that it calls."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Mode:
    """By default a thread records a graph, and nobody listens in."""

    __slots__ = ("evaluate", "recording", "scope", "touch", "watch")

    def __init__(self) -> None:
        self.recording = True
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


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Record no graph in this thread: `with no_grad():`, `@no_grad()` or `@no_grad`."""
    return using(recording=False)(function) if function else using(recording=False)
