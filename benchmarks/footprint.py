"""What it costs to have the library at all: the time of the import, and the memory of a step."""

import os
import statistics
import subprocess
import sys

from . import steps
from .harness import worker
from .problems import Problem

_TIMED_IMPORT = "from time import perf_counter as now; t = now(); import {}; print(now() - t)"


def import_seconds(rounds):
    times = {"tinygrad_edu": [], "numpy": []}
    caching = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(1 + rounds):  # the first round fills the disk and bytecode caches
        for module in times:
            command = [sys.executable, "-c", _TIMED_IMPORT.format(module)]
            times[module].append(float(subprocess.check_output(command, env=caching)))
    return {"import": {module: statistics.median(found[1:]) for module, found in times.items()}}


def peak_bytes(problems):
    figures = {problem.name: {} for problem in problems}
    for problem in problems:
        for name, contender in {"eager": steps.eager, "pytorch": _one_pytorch}.items():
            with worker() as fresh:
                figures[problem.name][name] = fresh.call(_growth, contender, problem)
    return figures


def _one_pytorch(problem):
    return [steps.torch_job(problem, fused=True)]


def _growth(contender, problem):
    """How far the process's peak rises over the data, the model and a few steps."""
    tiny = Problem((2, 2, 2), problem.activation, problem.loss, 2, problem.optimizer, problem.dtype)
    contender(tiny)[0](1)  # whatever is loaded on first use belongs to the import
    before = _peak()
    contender(problem)[0](3)
    return _peak() - before


def _peak():
    import resource  # not on Windows

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
