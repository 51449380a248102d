"""What a student waits for besides a warm step: the first calls, a whole run, a busy machine."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

from . import networks
from .harness import worker

_SPIN = "import os, sys\nos.sched_setaffinity(0, [int(sys.argv[1])])\nwhile True: pass"


def _ours(network, backend):
    """`jit` is applied in the first call, so that loading the compiler is counted."""
    import tinygrad_edu as tg

    step, (x, y) = networks.our_step(network), network.data()

    def job(n):
        compiled = tg.jit(step, backend=backend)
        return [compiled(x, y) for _ in range(n)][-1].item()

    return job


def _jax(network):
    return networks.jax_jit(network)[0]


STARTING = {"jit-native": partial(_ours, backend="native"), "jax.jit": _jax}
RUNNING = {"jit": partial(_ours, backend="auto"), "pytorch": networks.torch_job, "jax.jit": _jax}


def first_calls(contender, network):
    job = contender(network)
    start = time.perf_counter()
    job(5)
    return time.perf_counter() - start


def short_run(contender, network):
    """From importing the library to the last step."""
    start = time.perf_counter()
    contender(network)(network.steps)
    return time.perf_counter() - start


def in_new_processes(measure, contenders, cases, rounds):
    def once(contender, case):
        with worker() as fresh:
            return fresh.call(measure, contender, case)

    return {
        case.name: {
            name: statistics.median(once(contender, case) for _ in range(rounds))
            for name, contender in contenders.items()
        }
        for case in cases
    }


@contextmanager
def _busy_cores():
    commands = [[sys.executable, "-c", _SPIN, str(core)] for core in os.sched_getaffinity(0)]
    processes = [*map(subprocess.Popen, commands)]
    try:
        time.sleep(0.2)
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def beside_others(network, seconds=1.5):
    """The mean time of a native step, alone and with another process spinning on each core."""
    [job] = networks.ours(network, "native")
    job(10)

    def mean_time():
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            job(10)
            calls += 10
        return elapsed / calls

    alone = mean_time()
    with _busy_cores():
        return {"alone": alone, "busy": mean_time()}
