"""A write does what it does in NumPy, or it is an error."""

import gc
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import random_writes
from oracle import assert_same, gradients

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn
from tinygrad_edu.writes import pending
from tinygrad_edu.writes.views import view_in


def finite_differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + step) - f(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize("waiting", [False, True])
def test_random_programs_are_right_or_refused(waiting, monkeypatch):
    if waiting:  # only in large tensors would writes wait for the next read
        monkeypatch.setattr(pending, "_COST_OF_A_WRITE", -64)
    seeds, ran = range(300 * waiting, 300 * waiting + 300), 0
    for seed in seeds:
        x, lines, results = random_writes.program(seed)

        def f(x, lines=lines, results=results):
            return random_writes.outcome(x, lines, results)

        leaf = Tensor(x, requires_grad=True)
        try:
            recorded = f(leaf)
        except RuntimeError as error:
            assert "view" in str(error) or "lost" in str(error), lines
            with tg.no_grad(), pytest.raises(RuntimeError):
                f(leaf)
            continue
        with tg.no_grad():
            unrecorded = f(leaf)
        recorded.backward()
        assert recorded.item() == unrecorded.item() == pytest.approx(f(x), rel=1e-12), lines
        np.testing.assert_allclose(leaf.grad, finite_differences(f, x), 1e-5, 1e-5, True, lines)
        assert_same(leaf, x)
        ran += 1
    assert ran >= 0.9 * len(seeds)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_to_second_order_and_under_jit(seed):
    x, lines, results = random_writes.program(1000 + seed, length=6, stale=0)

    def f(x):
        return random_writes.outcome(x, lines, results)

    assert_same(tg.hessian(f)(x).sum(tuple(range(x.ndim))), finite_differences(
        lambda x: tg.grad(f)(x).sum(), x), 1e-5, 1e-4)  # fmt: skip
    compiled = tg.jit(tg.grad(f), backend="numpy")
    for scale in 1, 1.1, 0.9, 1.2:
        assert_same(compiled(Tensor(x * scale)), tg.grad(f)(x * scale), 1e-10, 1e-10)


@pytest.mark.parametrize("first, second", [(False, False), (True, True), (False, True)])
def test_everyone_who_holds_a_tensor_sees_the_write(first, second):
    w = Tensor(1.0, requires_grad=True)
    h = k = tg.no_grad(lambda: w * 1)() if first else w * 1
    write = tg.no_grad(h.__iadd__) if second else h.__iadd__
    write(1)
    assert (h + k).item() == 4 and h.requires_grad != first


@pytest.mark.parametrize(
    "code, expected",
    [
        ("h = x * 1; head = h[:2]; head *= 5", [5, 5, 1]),
        ("h = x * 1\nwith tg.no_grad(): h[:2] *= 5", [5, 5, 1]),
        ("h = x * 1\nwith tg.no_grad(): head = h[:2]\nhead *= 5", [5, 5, 1]),
        ("hs = [x * 1, x * 2]\nfor h in hs: h *= 10\nh = hs[0] + hs[1]", [30, 30, 30]),
        ("h = x**3; h[1] = 0", [12, 0, 48]),
        ("h = x**3\nwith tg.no_grad(): h[1] = 0", [12, 0, 48]),
        ("h = x**3; h.data[1] = 0", [12, 0, 48]),
        ("h = x**3; h.zero_()", [0, 0, 0]),
        ("h = Tensor(np.zeros((2, 3))); h[0] = x; h[:, 1] = x[2]", [1, 0, 3]),
        ("h = Tensor(np.zeros(2)); h[[0, 0, 1]] = x", [0, 1, 1]),
        ("h = x * 1; h[h > 2.5] = x[0]", [3, 0, 0]),
        ("h = x * 1; square = h * h; h += 1; h = square", [4, 6, 8]),
        ("h = x * 1; total = h[0]; total += 5", [1, 1, 1]),
    ],
)
def test_gradients_through_writes(code, expected):
    def f(x):
        exec(code, names := {**globals(), "x": x})
        return names["h"]

    assert_same(gradients(f, [2.0, 3.0, 4.0])[0], expected)


def test_under_no_grad_a_tensor_is_not_written_into_a_graph():
    h = Tensor([2.0, 3.0], requires_grad=True) ** 3
    with tg.no_grad(), pytest.raises(RuntimeError, match=r"outside no_grad.*detach"):
        h[1] *= 5
    assert h.tolist() == [8, 27]


def test_views_of_a_parameter():
    w = nn.Parameter(np.ones((2, 2)))
    with tg.no_grad():
        column = w[:, 0]
        column *= 4
    nn.init.zeros_(w[0].data)
    nn.init.constant_(w[1, 1:], 7)
    assert w.tolist() == [[0, 0], [4, 7]] and w.op is None


def test_a_view_goes_stale_only_if_its_own_elements_change():
    t = Tensor(np.arange(4.0))
    head, tail = t[:2], t[2:]
    inner = tail[1:]
    inner += 10
    assert (head.tolist(), tail.tolist()) == ([0, 1], [2, 13])
    t[0] = 5
    for use in head.sum, head.zero_, head.detach, lambda: head.data, lambda: head[0]:
        with pytest.raises(RuntimeError, match=r"take the view again.*\.copy\(\)"):
            use()
    assert "changed since" in repr(head)
    assert head.shape == (2,) and tail.tolist() == [2, 13]


def test_snapshots_are_for_reading():
    layer = nn.Linear(2, 2)
    state, detached, before = layer.state_dict(), layer.weight.detach(), layer.weight.tolist()
    layer.weight.data += 1
    for kept in state["weight"], detached, state["weight"][0]:
        with pytest.raises(RuntimeError, match=r"lost.*\.data.*\.copy\(\)"):
            kept += 1
    assert state["weight"].tolist() == detached.tolist() == before
    own = detached.requires_grad_()
    own.data += 1
    assert own.tolist() == layer.weight.tolist()


def test_a_kept_gradient_is_a_snapshot_once_the_gradient_has_grown():
    x = Tensor([1.0], requires_grad=True)
    (x * 3).backward()
    first = x.grad
    (x * 3).backward()
    with pytest.raises(RuntimeError, match=r"lost.*t\.grad"):
        first *= 0
    assert (first.item(), x.grad.item()) == (3, 6)


def test_a_parameter_is_not_quietly_untied():
    weight = nn.Linear(2, 3).weight
    for tied in weight, weight.T, weight[:2]:
        with pytest.raises(ValueError, match=r"b.weight = a.weight.*detach"):
            nn.Parameter(tied)
    assert nn.Parameter(weight.T.detach()).shape == (2, 3)


def test_a_reshape_that_copies_may_be_written_once_nobody_holds_the_original():
    flat = (Tensor(np.eye(2)) * [1, 2]).T.reshape(-1)
    flat += 1
    assert flat.tolist() == [2, 1, 1, 3]


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("write", ["t[size] = 1", "t[:2] = [1, 2, 3]", "t[0] = 'a'", "t[0.5] = 1"])
def test_a_bad_write_fails_at_once_and_changes_nothing(size, write):
    t = Tensor(np.zeros(size))
    t[1] = 1
    with pytest.raises((IndexError, ValueError, TypeError)):
        exec(write, {"t": t, "size": size})
    assert t.sum().item() == 1


def test_a_long_chain_of_views_stays_right_and_short():
    def f(x):
        base = view = x * 1
        for _ in range(40):
            view = view[1:].reshape(1, -1).T[::-1, 0]
            view *= 1.01
        assert not isinstance(view, Tensor) or len(view_in(view).chain()) < 24
        return (base * base).sum()

    x = np.linspace(1, 2, 50)
    assert_same(f(Tensor(x)), f(x))
    assert_same(tg.grad(f)(x), finite_differences(f, x), 1e-6)


def test_a_debugger_changes_nothing():
    def look(frame, event, argument):
        kept.append(dict(frame.f_locals))
        return look

    t, kept, before = Tensor(np.zeros((2, 2))), [], sys.gettrace()
    sys.settrace(look)
    try:
        t[0][1] = 5
    finally:
        sys.settrace(before)
    assert t.tolist() == [[0, 5], [0, 0]]


def test_a_tensor_that_is_written_to_makes_no_cycle():
    gc.disable()
    try:
        h = Tensor(np.ones(4), requires_grad=True) * 2
        h += tg.silu(h)
        h[:2] *= h[2:]
        alive = weakref.ref(h.node.notes)
        del h
        assert alive() is None
    finally:
        gc.enable()


def test_inputs_are_the_tensors_themselves_until_those_move_on():
    x = Tensor(2.0, requires_grad=True)
    h = 3 * x
    y = h * h
    assert y.inputs[0] is h and h.inputs[1] is x and h.inputs[0] == 3
    h += 1
    assert y.inputs[0].item() == 6


LOOPS = {
    "fill": "for i in range(n): t[i] = x",
    "recurrence": "for i in range(1, len(t)): t[i] = np.tanh(t[i - 1] + x)",
    "element of a row": "for i in range(1, n): t[i] = t[i - 1, 0] + x",
    "list index": "for i in range(n): t[[i]] += x",
    "add": "for i in range(n): t[i] += x",
    "rows": "for row in t: row += x",
    "data": "for i in range(n): w.data[i] = x",
    "nested": "for i in range(n): w.data[i][0] -= 1",
    "transposed": "t = sum((w.T.T[i] * x).sum() for i in range(n))",
    "sliced": "t = sum((w[None][0][i] * x).sum() for i in range(n))",
}


@pytest.mark.parametrize("recording", [True, False])
@pytest.mark.parametrize("loop", LOOPS)
def test_loops_over_rows_touch_a_linear_amount_of_memory(loop, recording):
    def run(n):
        x, w = Tensor(np.ones(200), True), Tensor(np.ones((n, 200)), True)
        names = {"np": np, "n": n, "x": x, "w": w, "t": Tensor(np.zeros((n, 200)))}
        allocated = 0

        def count(frame, event, argument):  # each peak above the level is a temporary array
            nonlocal allocated
            level, peak = tracemalloc.get_traced_memory()
            allocated += (peak - level) * (peak - level > 100_000)
            tracemalloc.reset_peak()

        def work():
            exec(LOOPS[loop], names)
            if (total := names["t"].sum()).requires_grad:
                total.backward()

        tracemalloc.start()
        sys.setprofile(count)
        (work if recording else tg.no_grad(work))()
        sys.setprofile(None)
        level = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return allocated + level

    assert run(200) < 25 * 200 * 200 * 8  # one copy for each row would be 200 of them


@pytest.mark.parametrize("seed", range(20))
def test_reading_parts_of_waiting_writes(seed):
    rng = np.random.default_rng(seed)
    places = [0, (0, 1), np.s_[:, 1], np.s_[:2, 1:3], [0, 1, 0], (np.int64(1), 2), np.array(1)]
    steps = rng.integers(len(places), size=(8, 2))

    def f(x, zeros):
        t, total = zeros((300, 200)) + x[2], 0
        for step, (written, read) in enumerate(steps):
            place = places[written]
            t[place] = [0.5, x[0], np.sin(t[place] * x[1] + noise_like(t[place]))][step % 3]
            total = total + (t[places[read]] * noise_like(t[places[read]])).sum()
        return total + np.sin(t[:3]).sum()

    def noise_like(t):
        return np.random.default_rng(0).normal(size=t.shape)

    x = rng.normal(size=3)
    value, gradient = tg.value_and_grad(f)(x, tg.zeros)
    assert value == pytest.approx(f(x, np.zeros))
    assert gradient == pytest.approx(finite_differences(lambda x: f(x, np.zeros), x), abs=1e-5)


def test_writing_everything_through_a_reshape():
    x = Tensor(np.ones((2, 3)), True)
    h = x * 1
    h.reshape(-1)[...] = np.arange(6)
    assert h.tolist() == [[0, 1, 2], [3, 4, 5]]
    h = x.T * 1
    view = h.reshape(3, 1, 2)
    view *= 5
    h.sum().backward()
    assert h.tolist() == x.grad.T.tolist() == [[5, 5]] * 3


def test_a_snapshot_of_a_snapshot_is_for_reading():
    with pytest.raises(RuntimeError, match="lost"):
        nn.Linear(2, 2).state_dict()["weight"].detach().zero_()


@pytest.mark.parametrize("write", ["t[i, j] = 1", "t[i, j] += 1", "t[i][j] = 1"])
def test_threads_fill_their_own_rows(write):
    t, loop = tg.zeros(4, 400), f"for j in range(400): {write}"
    threads = [threading.Thread(target=exec, args=(loop, {"t": t, "i": i})) for i in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    sys.setswitchinterval(interval)
    assert t.sum().item() == 1600


def test_jit_reads_a_tensor_whose_writes_are_waiting():
    t, seen = tg.zeros(3000), []
    first = tg.jit(lambda: t[0] + 0)
    for value in range(6):
        t[0] = value
        seen.append(first().item())
    assert seen == [0, 1, 2, 3, 4, 5]


def test_jit_differentiates_a_number_written_through_a_mask():
    def f(x):
        h = x * 2
        h[h < 0] = 0
        return h.sum()

    gradient = tg.jit(tg.grad(f))
    for x in np.random.default_rng(0).normal(size=(5, 4)):
        assert gradient(x).tolist() == (2.0 * (x > 0)).tolist()
