"""Chains of scalar ops, forward and backward, beside micrograd."""

import sys
from dataclasses import dataclass

from .harness import repeated

LINKS = {  # three ops each
    "with constants": lambda y, x: (y * 0.99 + 0.01) * 1.01,
    "with a reused leaf": lambda y, x: (y * x + x) * x,
    "power and relu": lambda y, x: ((y + x) ** 0.5).relu(),
}
OPS = 900


@dataclass(frozen=True)
class Chain:
    name: str
    tolerance: float = 1e-9


def _gradient(chain, x):
    link, y = LINKS[chain.name], x
    for _ in range(OPS // 3):
        y = link(y, x)
    y.backward()
    return x.grad


def eager(chain):
    import tinygrad_edu as tg

    return [repeated(lambda: _gradient(chain, tg.Tensor(0.5, requires_grad=True)))]


def micrograd(chain):
    from micrograd.engine import Value

    sys.setrecursionlimit(10 * OPS)  # it sorts the graph by recursion
    return [repeated(lambda: _gradient(chain, Value(0.5)))]


CASES = [Chain(name) for name in LINKS]
CONTENDERS = {"eager": eager, "micrograd": micrograd}
