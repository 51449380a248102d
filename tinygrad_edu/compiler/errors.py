"""Refusing a function, at the user's own line."""

import linecache
import sys
from types import FrameType
from typing import TypeAlias

Line: TypeAlias = tuple[str, int]

_NOT_THE_USER = {__name__.partition(".")[0], "numpy", "scipy", "contextlib"}


class TraceError(RuntimeError):
    """A function does something that a recording of it could not repeat."""


def refusal(problem: str, fix: str, line: Line | None = None) -> TraceError:
    path, number = line or user_line()
    text = linecache.getline(path, number).strip()
    return TraceError(f"{problem}\n  at {path}, line {number}: {text}\n{fix}")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def user_line() -> Line:
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame) in _NOT_THE_USER:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
