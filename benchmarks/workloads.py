"""Other uses of `tg.jit`, none of which should be slower than the plain function."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from . import steps
from .harness import repeated
from .problems import STANDARD


@dataclass(frozen=True)
class Workload:
    name: str
    tolerance: float = 1e-3


def _scan(tg, backend):
    _, step, x, y = steps.our_step(STANDARD[4])
    orders = [np.random.default_rng(seed).permutation(len(x)) for seed in range(20)]
    xs, ys = (np.stack([array.numpy()[order] for order in orders]) for array in (x, y))
    if backend is None:
        return repeated(lambda: [step(x, y) for x, y in zip(xs, ys, strict=True)][-1])
    return repeated(tg.jit(step, backend=backend).scan, xs, ys, summary=lambda out: float(out[-1]))


def _inference(problem, tg, backend):
    model, _, x, _ = steps.our_step(problem)
    predict = _compiled(tg, tg.no_grad(lambda x: model(x)), backend)
    return repeated(predict, x, summary=lambda scores: float(np.abs(np.asarray(scores)).sum()))


def _compiled(tg, function, backend):
    return tg.jit(function, backend=backend) if backend else function


_JOBS = {
    "scan over 20 batches, 64-64-10": _scan,
    "inference, 64-64-10": partial(_inference, STANDARD[4]),
    "inference, 784-256-10": partial(_inference, STANDARD[5]),
}


def _contender(backend, workload):
    import tinygrad_edu as tg

    tg.manual_seed(0)
    return [_JOBS[workload.name](tg, backend)]


CASES = [Workload(name) for name in _JOBS]
CONTENDERS = {
    "eager": partial(_contender, None),
    "jit-numpy": partial(_contender, "numpy"),
    "jit-native": partial(_contender, "native"),
}
