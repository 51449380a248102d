"""`detect_anomaly`: stop at the line where a NaN or an infinity is born."""

import functools
import linecache
import sys
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core import Array, Node, Observer, Op, next_serial, using, value_of
from ..core.backprop import sweep
from ..core.mode import Sent
from ..core.operands import user_frame
from .behaviour import Use
from .domains import birth_of
from .nonfinite import backward_birth


class AnomalyError(FloatingPointError):
    """The op named `op`, called at `filename` and `lineno`, gave a NaN or an infinity."""

    def __init__(self, message: str, op: str = "", filename: str = "", lineno: int = 0) -> None:
        if filename:
            source = linecache.getline(filename, lineno).strip()
            message += f'\n  {op} was called in "{filename}", line {lineno}\n    {source}'.rstrip()
        super().__init__(message)
        self.op, self.filename, self.lineno = op, filename, lineno


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise `AnomalyError` as soon as an op gives a NaN or a new infinity, forward or backward.

    An error from the backward pass quotes the line of the forward call. Unlike `diagnose`, this
    cannot know that a value will be masked later, but infinities that you pass in are let through.
    """
    with _Guard():
        yield


class _Guard(Observer):
    def __init__(self) -> None:
        self._calls: deque[tuple[int, str, int]] = deque(maxlen=1_000_000)  # serial, file, line

    def evaluate(self, op: Op, values: list[Array], options: dict[str, Any]) -> Any:
        with using(observer=self.outer), np.errstate(all="ignore"):  # inner ops are its business
            output = super().evaluate(op, values, options)
        frame = user_frame()[0]
        line = frame.f_code.co_filename, frame.f_lineno
        if not self._calls or self._calls[-1][1:] != line:
            self._calls.append((next_serial(), *line))
        if not isinstance(output, np.ndarray | np.generic) or np.isfinite(output).all():
            return output
        with using(observer=None):
            use, result = Use(op, values, options), np.asarray(output)
            was_given: Any = any(np.isinf(value).any() for value in values)
            if was_given and use.is_elementwise():  # then a mask excuses its own place only
                was_given = functools.reduce(np.logical_or, map(np.isinf, values))
            bad = np.where(was_given, np.isnan(result), ~np.isfinite(result))
            if bad.any() and not _in_backward():
                birth = birth_of(use, op.name, result, bad)
                raise AnomalyError(f"{birth.message}. Fix: {birth.fix}.", op.name, *line)
        return output

    def sent_back(self, node: Node, grad: Array, sent: list[Sent]) -> None:
        super().sent_back(node, grad, sent)
        for position, _, gradient in sent:
            part = value_of(gradient)
            if isinstance(part, np.ndarray | np.generic) and not np.isfinite(part).all():
                with using(observer=None):
                    finding = backward_birth(node, position, ~np.isfinite(part), part)
                earlier = (call[1:] for call in reversed(self._calls) if call[0] < node.serial)
                message = f"{finding.message}. Fix: {finding.fix}."
                raise AnomalyError(message, finding.op, *next(earlier, ("", 0)))


def _in_backward() -> bool:
    """Inside a rule, an infinity may yet meet a zero gradient: `sent_back` judges the outcome."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is sweep.__code__ for frame, _ in frames)
