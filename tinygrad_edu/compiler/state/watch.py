"""Watches one call of a function: which Python state it could read, and what it did besides."""

import contextlib
import dis
import functools
import random
import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ..errors import Line, TraceError, refusal, user_line
from .float_errors import RAISES, raises_float_errors
from .kinds import is_immutable, is_library_scope
from .reach import TOO_LARGE, Reach, state_of
from .snapshot import Path
from .tripwires import CLOCKS, ENTROPY, INPUT_AND_OUTPUT, REFLECTION, Tripwires


class Watch:
    """`lazy` lasts from call to call. It has the classes that led to something hard to watch."""

    def __init__(self, lazy: set[type]) -> None:
        self.lazy = lazy
        self.obstacle: str | None = None  # why this function has to run in Python, and what helps
        self.side_effect: TraceError | None = None  # which is allowed in a first call only
        self._chance: Line | None = None
        self._tripwires = Tripwires()

    @contextlib.contextmanager
    def watching(self, roots: list[tuple[Any, str]]) -> Iterator[None]:
        try:
            self._walk(roots)
            while follow_lazily(self._troubles(), self.lazy):
                self._walk(roots)
            for entry in (*CLOCKS, *ENTROPY, *INPUT_AND_OUTPUT, *REFLECTION):
                self._tripwires.on_call(entry, functools.partial(self._note_call, entry))
            for entry in ("numpy:errstate.__exit__", "numpy:seterr"):
                self._tripwires.on_call(entry, self._note_float_settings)
            shared = _shared_random_states()
            yield
        finally:
            self.stop()
        self._judge(drew_from_shared=shared != _shared_random_states()[: len(shared)])

    def _walk(self, roots: list[tuple[Any, str]]) -> None:
        self.stop()
        self._tripwires = Tripwires()
        self._tripwires.pause_garbage_collector()
        self.lazy_count, self.reach = len(self.lazy), Reach(self.lazy, self._tripwires)
        for thing, name in roots:
            self.reach.add(thing, Path(None, name))
        self.reach.walk()

    def stop(self) -> None:
        self._tripwires.remove()

    def _troubles(self) -> list[Path]:
        return [*self.reach.iterators, *(path for path, _ in self.reach.unwatchable)]

    def _note_call(self, entry: str, caller: FrameType) -> None:
        frame = caller
        while frame.f_back and is_library_scope(frame.f_globals):
            if frame.f_globals["__name__"].startswith(("importlib", "_frozen", "linecache")):
                return  # an import, or the text of an error
            frame = frame.f_back
        if frame.f_code not in self.reach.codes:
            return  # a debugger, or a signal handler
        line = frame.f_code.co_filename, frame.f_lineno
        if entry in ENTROPY or (entry in CLOCKS and frame is caller):
            self._chance = self._chance or line
        elif entry in REFLECTION:
            if frame is caller:
                self.obstacle = f"it calls {entry.replace(':', '.')}, which may lead anywhere"
        else:
            self.obstacle = self.obstacle or (
                f"it prints, logs, opens a file or starts a thread at {line[0]}, line {line[1]}, "
                "which a replay would not do. Do that outside the function"
            )

    def _note_float_settings(self, caller: FrameType) -> None:
        if caller.f_code in self.reach.codes and raises_float_errors():
            self.obstacle = RAISES

    def _judge(self, drew_from_shared: bool) -> None:
        reach = self.reach
        changes = [] if reach.is_cut_short else reach.snapshot.changes()
        drawn = [path for path, thing, state in reach.generators if state_of(thing) != state]
        used_up = [p for p in reach.iterators if p.step.isidentifier() or p.through in self.lazy]
        if self._chance or drawn:
            self.side_effect = refusal(
                "the function draws random numbers or reads the clock, which a replay would freeze",
                "Draw them outside and pass them in as an argument. nn.Dropout is safe as it is.",
                self._chance or self._line_naming(drawn[0]),
            )
        elif self.obstacle:
            pass
        elif reach.unwatchable:
            self.cannot_watch(*reach.unwatchable[0])
        elif changes or used_up:
            path = [*changes, *used_up][0]
            self.side_effect = refusal(
                f"the function changes `{path}`, and a replay would not change it again",
                "Do that outside the function, or keep it in a Tensor and update it in place "
                "(t += 1, or t.assign(x)).",
                self._line_naming(path),
            )
        elif reach.iterators:
            self.cannot_watch(reach.iterators[0], "an iterator, whose position cannot be seen")
        elif drew_from_shared and reach.codes:
            self.obstacle = "NumPy's or Python's shared random numbers were drawn while it ran"
        follow_lazily([*changes, *drawn, *self._troubles()], self.lazy)
        if changes:
            reach.snapshot.retake()

    def cannot_watch(self, path: Path, what: str) -> None:
        fix = "Keep data in a Tensor, or pass" if what == TOO_LARGE else "Pass"
        self.obstacle = f"it can reach `{path}`, which is {what}. {fix} in only what it needs"
        follow_lazily([path], self.lazy)

    def _line_naming(self, path: Path) -> Line:
        """The line that most likely did it: one that has the last name, best of all to store it."""
        for word in reversed(re.findall(r"\w+", str(path))):
            mentions = [
                (not step.opname.startswith("STORE"), code.co_filename, step.positions.lineno)
                for code in self.reach.codes
                for step in dis.get_instructions(code)
                if step.argval == word and step.positions and step.positions.lineno
            ]
            if mentions:
                return min(mentions, key=lambda mention: mention[0])[1:]
        return user_line()


def follow_lazily(paths: Iterable[Path], lazy: set[type]) -> bool:
    """Make the classes along these paths lazy (see `Reach`). Returns whether any was not yet."""
    classes = {step.through for path in paths for step in path}
    new = {kind for kind in classes if kind and not is_immutable(kind)} - lazy
    lazy |= new
    return bool(new)


def _shared_random_states() -> list[Any]:
    numpy = sys.modules.get("numpy.random")  # which NumPy imports on first use
    return [random.getstate(), *([state_of(numpy.get_bit_generator())] if numpy else [])]
