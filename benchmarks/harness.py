"""Fair timing: one process a contender, interleaved rounds, medians, and one agreed result."""

import math
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import getpid
from typing import Any

import numpy as np
import psutil

# Does the work n times, and returns a number from the last time that all contenders must agree on.
Job = Callable[[int], float]
# Prepares a case. It offers one job for each of its settings, and the fastest one is timed.
Contender = Callable[[Any], Sequence[Job]]
Figures = dict[str, dict[str, float]]  # by case, then by contender


@dataclass(frozen=True)
class Effort:
    rounds: int = 11
    seconds: float = 0.06  # of one contender's turn in one round
    checked_calls: int = 5


def repeated(function: Callable[..., Any], *args: Any, summary: Callable[..., Any] = float) -> Job:
    def job(n: int) -> float:
        for _ in range(n):
            result = function(*args)
        return summary(result)

    return job


class Worker:
    """A contender's own process. It is suspended between turns, or its threads would spin."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.process = psutil.Process(self.pool.submit(getpid).result())
        self.process.suspend()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        self.process.resume()
        result = self.pool.submit(function, *args).result()
        self.process.suspend()
        return result


@contextmanager
def worker() -> Iterator[Worker]:
    started = Worker()
    try:
        yield started
    finally:
        if started.process.is_running():
            started.process.resume()
        started.pool.shutdown()


def race(cases: Sequence[Any], contenders: Mapping[str, Contender], effort: Effort) -> Figures:
    """The median seconds a call. A case has a `name` and a relative `tolerance`."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(worker()) for name in contenders}
        return {case.name: _heat(case, contenders, workers, effort) for case in cases}


def _heat(
    case: Any, contenders: Mapping[str, Contender], workers: dict[str, Worker], effort: Effort
) -> dict[str, float]:
    print(f"timing {case.name}", file=sys.stderr, flush=True)
    results = {
        name: workers[name].call(_prepare, contenders[name], case, effort) for name in workers
    }
    check_agreement(case, {name: found for name, found in results.items() if found})
    times: dict[str, list[float]] = {name: [] for name in workers if results[name]}
    order = list(times)
    for _ in range(effort.rounds):
        for name in order:
            times[name].append(workers[name].call(_take_turn))
        order = order[1:] + order[:1]
    return {name: statistics.median(turns) for name, turns in times.items()}


def check_agreement(case: Any, results: Mapping[str, Sequence[float]]) -> None:
    found = [result for settings in results.values() for result in settings]
    if not all(math.isclose(result, found[0], rel_tol=case.tolerance) for result in found):
        raise RuntimeError(f"the contenders compute different results for {case.name}: {results}")


# The rest runs inside a worker.

_entry: dict[str, Any] = {}


def _prepare(contender: Contender, case: Any, effort: Effort) -> list[float]:
    _entry.clear()
    # Freeing a large block teaches glibc to keep memory. We do it on import, so every peer gets it.
    np.empty(31 * 2**20, np.uint8)
    jobs = contender(case)
    results = [job(effort.checked_calls) for job in jobs]
    if jobs:
        trials = [(*_calibrate(job, effort), job) for job in jobs]
        _, _entry["calls"], _entry["job"] = min(trials, key=lambda trial: trial[0])
    return results


def _calibrate(job: Job, effort: Effort) -> tuple[float, int]:
    """The seconds a call, and how many calls fill a turn."""
    calls = effort.checked_calls
    while (seconds := _seconds_a_call(job, calls)) * calls < effort.seconds / 2:
        calls = math.ceil(effort.seconds / seconds)
        job(calls)  # a loop of a new length may have to be compiled
    return seconds, calls


def _seconds_a_call(job: Job, calls: int) -> float:
    start = time.perf_counter()
    job(calls)
    return (time.perf_counter() - start) / calls


def _take_turn() -> float:
    return _seconds_a_call(_entry["job"], _entry["calls"])
