"""Finding stretches of a sequence that say the same thing several times over."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_LONGEST_PERIOD = 500


class Repeat(NamedTuple):
    """From `start` to `stop`, each item equals the one `period` places before it."""

    start: int
    stop: int
    period: int

    @property
    def turns(self) -> int:
        return (self.stop - self.start) // self.period


def find_repeats(items: Sequence[int], matters: Callable[[Repeat], bool]) -> list[Repeat]:
    """Repeats that do not overlap, in order. Where two compete, the longer one wins."""
    found = _all_repeats(np.array(items))
    found.sort(key=lambda repeat: (-repeat.turns * repeat.period, repeat.period))
    free, chosen = np.ones(len(items), bool), []
    for candidate in found:
        for start, stop in _runs(free[candidate.start : candidate.stop]):
            repeat = Repeat(candidate.start + start, candidate.start + stop, candidate.period)
            if repeat.turns > 1 and matters(repeat):
                free[repeat.start : repeat.stop] = False
                chosen.append(repeat)
    return sorted(chosen)


def _all_repeats(items: np.ndarray) -> list[Repeat]:
    found: dict[tuple[int, int], Repeat] = {}  # a stretch keeps its shortest period
    for period in range(1, min(len(items) // 2, _LONGEST_PERIOD) + 1):
        for start, stop in _runs(items[period:] == items[:-period], shortest=period):
            found.setdefault((start, stop + period), Repeat(start, stop + period, period))
    return list(found.values())


def _runs(mask: np.ndarray, shortest: int = 1) -> list[list[int]]:
    """The start and the stop of each run of True."""
    bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    runs: list[list[int]] = bounds[bounds[:, 1] - bounds[:, 0] >= shortest].tolist()
    return runs
