"""Backward is linear in the graph. These count work and memory, because times are noisy."""

import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from oracle import assert_same

import tinygrad_edu as tg
from tinygrad_edu.core import Observer


def chain(length):
    x = y = tg.Tensor(0.0, requires_grad=True)
    for _ in range(length):
        y = y + 1
    return x, y


def ladder(length):
    x = y = tg.Tensor(1.0, requires_grad=True)
    for _ in range(length):
        y = (y + y) * 0.5
    return x, y


def recurrent(length):
    x, state = tg.Tensor(np.ones((length, 4)), requires_grad=True), 0
    for t in range(length):
        state = tg.tanh(state + x[t])
    return x, state.sum()


def restacked(length):
    x = tg.Tensor(np.ones((4, length)), requires_grad=True)
    return x, tg.stack([x[:, t] ** 2 for t in range(length)]).sum()


def work(output, create_graph):
    """The calls that backward makes, and the bytes that it allocates between them."""
    calls = allocated = before = 0

    def count(frame, event, argument):
        nonlocal calls, allocated, before
        now, peak = tracemalloc.get_traced_memory()
        calls, allocated, before = calls + 1, allocated + peak - before, now
        tracemalloc.reset_peak()

    tracemalloc.start()
    sys.setprofile(count)
    try:
        output.backward(create_graph=create_graph)
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return np.array([calls, allocated])


@pytest.mark.parametrize("build", [chain, ladder, recurrent, restacked])
@pytest.mark.parametrize("create_graph", [False, True])
def test_eight_times_the_graph_is_eight_times_the_work(build, create_graph):
    small, large = (work(build(length)[1], create_graph) for length in (100, 800))
    assert (large < 10 * small).all()


def test_a_long_chain_meets_no_recursion_limit():
    x, y = chain(100_000)
    y.backward()
    assert x.grad.item() == 1
    assert repr(y) == "Tensor(100000., op=add)"
    leaf = weakref.ref(x)
    del x, y
    assert leaf() is None


def test_slices_are_scattered_once_also_in_a_second_derivative():
    scatters = []

    class Counter(Observer):
        def evaluate(self, op, values, options):
            scatters.extend([len(values)] if op.name == "scatter_add" else [])
            return super().evaluate(op, values, options)

    with Counter():
        second = tg.grad(lambda x: sum(tg.grad(lambda x: sum(row**3 for row in x))(x)))(np.ones(50))
    assert_same(second, np.full(50, 6))
    assert scatters == [50, 50, 50]


def test_filling_a_tensor_in_a_loop_does_not_copy_it():
    t = tg.Tensor(np.zeros(100_000))
    tracemalloc.start()
    for i in range(10):
        t[i] = i
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert t.sum().item() == 45 and peak < 80_000
