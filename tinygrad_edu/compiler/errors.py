"""Refusing a function, at the user's own line."""

import linecache
import sys
from types import FrameType
from typing import TypeAlias

from .state.kinds import OURS, is_library_scope

Line: TypeAlias = tuple[str, int]


class TraceError(RuntimeError):
    """A function does something that a recording of it could not repeat."""


class JitWarning(RuntimeWarning):
    """A compiled function gives the right results, but runs in Python and so gains no speed."""


def refusal(problem: str, fix: str, line: Line | None = None) -> TraceError:
    path, number = line or user_line()
    text = linecache.getline(path, number).strip()
    return TraceError(f"{problem}\n  at {path}, line {number}: {text}\n{fix}")


def is_our_own(frame: FrameType) -> bool:
    """Whether the `isinstance` test in progress in `frame` is one that this library makes."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return is_our_own(frame.f_back) if package == "abc" and frame.f_back else package == OURS


def user_line() -> Line:
    frame = sys._getframe(1)
    while frame.f_back and is_library_scope(frame.f_globals):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
