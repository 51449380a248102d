"""Which code ran while a function was recorded."""

import contextlib
import functools
import gc
import random
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from .errors import OURS, Line, package_of

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", OURS}


class Witness:
    """Notes the code that runs inside `watching()`."""

    def __init__(self) -> None:
        self.globals_of: dict[types.CodeType, dict[str, Any]] = {}
        self.clock_or_entropy: Line | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        globals_of = self.globals_of

        def note(frame: types.FrameType, event: str, callee: Any) -> None:
            if event == "call":
                globals_of[frame.f_code] = frame.f_globals
            elif event == "c_call" and (callee.__module__ == "time" or callee is random._urandom):  # type: ignore[attr-defined]
                in_use = package_of(frame) not in _LIBRARIES or callee.__module__ != "time"
                if in_use and callee.__name__ != "sleep":
                    self.clock_or_entropy = _line_under(frame)

        # The garbage collector may run at any moment, and with it other people's code.
        def on_collection(wanted: str, listener: Any, phase: str, info: Any) -> None:
            if phase == wanted and threading.get_ident() == thread:
                sys.setprofile(listener)

        pause = functools.partial(on_collection, "start", None)
        resume = functools.partial(on_collection, "stop", note)
        profiler: Any = sys.getprofile()
        thread = threading.get_ident()
        gc.callbacks.insert(0, pause)
        gc.callbacks.append(resume)
        sys.setprofile(note)
        try:
            yield
        finally:
            thread = 0
            gc.callbacks.remove(pause)
            gc.callbacks.remove(resume)
            profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)


def _line_under(frame: types.FrameType) -> Line:
    while frame.f_back and package_of(frame) in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES or str(module).startswith("namedtuple_")
