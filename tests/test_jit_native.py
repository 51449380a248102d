"""Native code against eager code: on other machines, with other cores, and with bad indices."""
# ruff: noqa: B023

import contextlib
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim, randomness

pytest.importorskip("llvmlite")

from tinygrad_edu.compiler.native import machine, schedule, table
from tinygrad_edu.compiler.native.ufuncs import REDUCTIONS, UFUNCS

HOST = machine.host()
MACHINES = {
    "host": HOST._replace(threads=2),
    "16 bytes": HOST._replace(vector_bytes=16, registers=32, threads=3),
    "64 bytes": HOST._replace(vector_bytes=64, registers=32, threads=1),
}


@pytest.fixture
def use(monkeypatch):
    """Compile for another machine, and cut even small loops into parts."""
    monkeypatch.setattr(schedule, "_WORTH_THREADS", 0)
    monkeypatch.setattr(schedule, "_WORTH_A_THREAD", 50)
    return lambda target: monkeypatch.setattr(machine, "host", lambda: target)


def agree(function, draw, tolerance=1e-11, all_native=True):
    compiled, rng = tg.jit(function, backend="native"), np.random.default_rng(0)
    for _ in range(4):
        inputs = draw(rng)
        found, expected = (tg.trees.leaves(f(*inputs)) for f in (compiled, function))
        for ours, theirs in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            scale = max(1, np.abs(theirs).max(initial=0))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)
    assert " 0 calls replayed" not in repr(compiled)
    assert not all_native or "NumPy runs" not in compiled.source()
    return compiled


def with_gradients(function):
    def both(*inputs):
        output, pull_back = tg.vjp(function, *inputs)
        seed = np.cos(np.arange(output.size)).reshape(output.shape).astype(output.dtype)
        return output, pull_back(seed)

    return both


def random_program(seed):
    """A chain of views, broadcasts, reductions, products and lookups, on awkward sizes."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 7, 8, 12, 17, 33, 48], rng.integers(2, 5)).tolist())
    shape = shape if np.prod(shape) < 60_000 else (*shape[:2], 5)

    def program(x, w):
        rng, earlier = np.random.default_rng(seed), [x]
        for _ in range(7):
            x = x.reshape(1, -1) if x.ndim < 2 else x
            axis, keep = int(rng.integers(x.ndim)), bool(rng.integers(2))
            n, before = x.shape[axis], (slice(None),) * axis
            axes = tuple({axis, int(rng.integers(x.ndim))})
            twin = [y for y in earlier if y.shape == x.shape][:1] or [x]
            weight = w[: x.shape[-1], : rng.integers(1, 40)] if x.shape[-1] <= len(w) else None
            moves = [
                lambda: x.transpose(rng.permutation(x.ndim).tolist()),
                lambda: x.reshape(-1, x.shape[-1]),
                lambda: x.reshape(x.shape[0], -1),
                lambda: x[*before, :: rng.choice([-1, 2]).item()],
                lambda: x[*before, rng.integers(-n, n, (2, 3))].sum(axis),
                lambda: tg.tanh(x) * twin[0] + 1,
                lambda: x - x.mean(axes, keepdims=True),
                lambda: x.sum(axes, keepdims=keep) / 9,
                lambda: x * x.max(axes, keepdims=True) / 4,
                lambda: tg.softmax(x, axis) + x,
                lambda: tg.concatenate([x, tg.relu(x), x[*before, :1]], axis),
                lambda: tg.pad(x, 1),
                lambda: x if weight is None else tg.sigmoid(x @ weight + weight[0]),
                lambda: x if weight is None else x @ w.T[: x.shape[-1], :19] / 5,
                lambda: x.mT @ x / 9 if x.size * x.shape[-1] < 10**6 else x,
                lambda: tg.where(x > 0.1, x, twin[0] * 2),
            ]
            earlier.append(x := moves[rng.integers(len(moves))]())
        return x + 0 * w.sum()

    return program, lambda rng: [rng.normal(size=shape), rng.normal(size=(60, 60))]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_PROGRAMS", 24))))
def test_random_programs_on_each_machine(seed, use):
    use([*MACHINES.values()][seed % 3])
    program, draw = random_program(seed)
    agree(with_gradients(program), draw, 1e-9, all_native=False)


WINDOWS = {
    "padded": lambda: nn.Conv2d(3, 10, 3, padding=1),
    "strided": lambda: nn.Conv2d(3, 20, (4, 3), stride=(2, 3), padding=(1, 2), bias=False),
    "dilated": lambda: nn.Conv2d(3, 6, 3, dilation=2, groups=3, padding="same"),
    "wide border": lambda: nn.Conv2d(3, 1, 1, padding=2),
    "pool": lambda: nn.MaxPool2d(2),
    "overlapping pool": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "batch norm": lambda: nn.BatchNorm2d(3),
    "layer norm": lambda: nn.LayerNorm(13),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_image_layers_stay_native(name, use):
    use([*MACHINES.values()][len(name) % 3])
    layer = WINDOWS[name]()

    def function(x):
        layer.zero_grad()
        x = Tensor(x, requires_grad=True)
        (output := layer(x)).tanh().sum().backward()
        return output.detach(), x.grad, [p.grad for p in layer.parameters()]

    agree(function, lambda rng: [rng.normal(size=(6, 3, 11, 13)).round(1)])  # with ties


INDEXING = [
    lambda x, i, j: x[i],
    lambda x, i, j: x[:, i],
    lambda x, i, j: x[..., i[0], None],
    lambda x, i, j: x[i, j],
    lambda x, i, j: x[1, 2, i] * np.take(i * 1.0, j * (j < 4), -1),
    lambda x, i, j: x[i, :, j],
    lambda x, i, j: x[1:, i, j],
    lambda x, i, j: x[:, i, ..., j],
    lambda x, i, j: x[2, ::-1, j],
    lambda x, i, j: x.T[None, j[0]],
    lambda x, i, j: x[[0, 0, -1]] + x[j[:3]],
]


def test_indexing_stays_native(use):
    use(MACHINES["host"])
    agree(
        lambda x, i, j: [with_gradients(lambda x, f=f: f(x, i, j))(x) for f in INDEXING],
        lambda rng: [
            rng.normal(size=(5, 6, 19)),
            rng.integers(-4, 4, (3, 4)),
            rng.integers(5, size=4).astype(np.uint8),
        ],
    )


@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**63)])
def test_a_bad_index_is_an_error_and_changes_nothing(bad):
    weights, count = Tensor(np.arange(15.0).reshape(5, 3)), Tensor(0.0)

    @tg.jit(backend="native")
    def look_up(index):
        count.assign(count + 1)
        weights[index]  # an error even if nothing uses the result
        return count + 0

    look_up.repeat(3, np.array([0, -5, 4]))
    with pytest.raises(IndexError):
        look_up.scan(np.array([[1, 2, 3], [0, bad, 0]]))
    assert look_up(np.array([0, 0, 0])).item() == 6  # the plain function had counted the bad call


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_numbers_are_numpys_to_the_last_bit(dtype):
    def draw():
        return [randomness.uniform(shape, dtype) for shape in [(1,), (7, 3), (64,)]]

    compiled = tg.jit(draw, backend="native")
    compiled.repeat(3)
    for key in [(0, 0), (7, 2**32 - 1), (2**32, 5), (2**63 - 1, 2**45)]:
        results = []
        for function in (compiled, draw):
            randomness.set_rng_state(np.array(key))
            results.append([*function(), randomness.get_rng_state()])
        for ours, theirs in zip(*results, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    assert "NumPy runs" not in compiled.source()


def training(backend="native"):
    tg.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(9, 20), nn.Linear(20, 33), nn.LayerNorm(33), nn.GELU(), nn.Flatten(),
        nn.Linear(6 * 33, 4),
    ).astype(np.float32)  # fmt: skip
    optimizer, rng = optim.Adam(model.parameters(), 0.01), np.random.default_rng(0)
    x, y = rng.integers(9, size=(200, 6)), rng.integers(4, size=200)

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step = tg.jit(step, backend=backend)
    return step, lambda: step.repeat(12, x, y).detach().numpy()


def test_a_run_repeats_exactly_on_any_number_of_cores(use):
    losses = []
    for threads in (1, 2, 2, 5):
        use(HOST._replace(threads=threads))
        losses.append(training()[1]())
    for found in losses[1:]:
        np.testing.assert_array_equal(found, losses[0])
    np.testing.assert_allclose(losses[0], training("numpy")[1](), rtol=1e-4)


def test_threads_share_the_helpers(use):
    use(MACHINES["host"])
    runs, results = [training()[1] for _ in range(4)], []
    expected = runs.pop()()
    threads = [threading.Thread(target=lambda run=run: results.append(run())) for run in runs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(results, [expected] * 3)


def run_python(program):
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60, env=environment)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_and_compiles():
    run_python(
        "import os, numpy as np, tinygrad_edu as tg\n"
        "x, f = np.ones((1000, 1000)), tg.jit(lambda x: np.exp(x).sum(), backend='native')\n"
        "before = f.repeat(5, x)[-1]\n"
        "if not (child := os.fork()):\n"
        "    g = tg.jit(lambda x: np.tanh(x).sum(), backend='native')\n"
        "    os._exit(int(f(x) != before or abs(g.repeat(5, x)[-1] - np.tanh(x).sum()) > 1e-6))\n"
        "assert os.waitpid(child, 0)[1] == 0 and f(x) == before"
    )


@pytest.mark.parametrize("fault", ["ModuleNotFoundError", "OSError"])
def test_auto_goes_on_without_a_working_llvmlite(fault, tmp_path):
    (tmp_path / "llvmlite.py").write_text(f"raise {fault}('no LLVM here')")
    run_python(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
        "import numpy as np, tinygrad_edu as tg\n"
        "f = tg.jit(lambda x: np.exp(x).sum())\n"
        "assert (f.repeat(1500, np.zeros(300_000, 'f')) == 300_000).all()\n"
        "assert 'def replay' in f.source() and f._variants[0].calls_until_native > 1e99"
    )


@pytest.mark.parametrize(
    "target",
    [
        machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16, 32, 4),
        machine.Machine("arm64-apple-darwin", "apple-m1", "+neon", 16, 32, 8),
        machine.Machine("x86_64-pc-windows-msvc", "x86-64", "", 16, 16, 2),
        machine.Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32, 2),
    ],
    ids=lambda target: target.cpu,
)
def test_a_step_compiles_for_other_processors(target, monkeypatch):
    machine.llvm.initialize_all_targets()
    machine.llvm.initialize_all_asmprinters()
    step, run = training()
    run()
    tasks = schedule.Schedule(step._variants[0].engine.plan.stages, target).tasks
    kernels = {task.kernel for task in tasks} | {schedule.Generator(np.dtype("f"))}
    source = table.llvm_source({f"k{i}": kernel for i, kernel in enumerate(kernels)})
    code = machine.object_code(source + table.runtime.source(), target)
    assert all(f"k{i}".encode() in code for i in range(len(kernels)))


def test_a_users_recurrence_stays_a_loop():
    def source(length):
        def function(x, w, bias):
            h = x[0]
            for row in x:
                h = tg.tanh(row + h @ w.T + bias)
            return h

        shapes = (length, 5, 12), (12, 12), 12
        draw = lambda rng: [rng.normal(size=shape) / 3 for shape in shapes]  # noqa: E731
        return agree(with_gradients(function), draw).source()

    short, long = source(10), source(50)
    assert long.count("def kernel") <= short.count("def kernel") + 1
    assert "for turn in range(4" in long


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("axis", [0, 1])
def test_long_float32_sums_keep_their_digits(backend, axis):
    x = np.random.default_rng(0).uniform(100, 101, (10**6, 2)).astype(np.float32)
    x = x.T.copy() if axis else x
    compiled = tg.jit(lambda x: (x.mean(axis), x.var(axis), x.sum(axis)), backend=backend)
    expected = x.mean(axis, float), x.var(axis, float), x.sum(axis, float)
    for found, exact in zip(compiled.repeat(3, x), expected, strict=True):
        np.testing.assert_allclose(found[-1], exact, rtol=1e-5)


@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(3, 9001, 20), (40, 700, 33), (300, 70, 256), (660, 650, 640)]
)
def test_products_that_are_cut_packed_or_left_to_blas(rows, inner, columns):
    agree(
        with_gradients(lambda x, w: tg.tanh(x @ w.T / 99)),
        lambda rng: [rng.normal(size=(n, inner)).astype(np.float32) for n in (rows, columns)],
        tolerance=2e-5,
        all_native=rows < 600,
    )


UPDATES = [
    lambda a, b, v: (b + 0, a + 0, v),
    lambda a, b, v: (a.T + 0, b + a, v + 1),
    lambda a, b, v: (a[::-1] * 0.5 + b, a.T * b[:, ::-1] / 9, v[::-1] + a[0]),
    lambda a, b, v: (a - a.mean(0), b - b.mean(1, keepdims=True), (a * v).sum(1) / 9),
    lambda a, b, v: (tg.tanh(a @ b), tg.tanh(b @ b.T + a), v + tg.tanh(v @ a)),
    lambda a, b, v: (a + v, b * 0.9 + v[:, None], tg.tanh((a + v).sum(0) + v)),
    lambda a, b, v: (tg.concatenate([a[1:], b[:1]]), a[np.arange(70) // 2], b.max(0)),
    lambda a, b, v: (tg.broadcast_to(v, a.shape), a / (1 + a.sum() ** 2), b[3] * v[5]),
]


@pytest.mark.parametrize("update", UPDATES)
def test_state_is_read_before_it_is_overwritten(update, use):
    use(MACHINES["16 bytes"])

    def run(wrap):
        rng = np.random.default_rng(0)
        state = [Tensor(rng.normal(size=shape)) for shape in [(70, 70), (70, 70), 70]]

        def step():
            for tensor, new in zip(state, [x.copy() for x in update(*state)], strict=True):
                tensor.assign(new)

        step = wrap(step)
        for _ in range(6):
            step()
        return state

    for ours, theirs in zip(run(tg.jit(backend="native")), run(lambda f: f), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


def test_arrays_that_the_user_kept_are_never_overwritten():
    w, kept = Tensor(np.zeros((3, 2)), requires_grad=True), []

    @tg.jit(backend="native")
    def step():
        w.grad = None
        (w * w / 2 - w).sum().backward()
        with tg.no_grad():
            w.assign(w - w.grad / 2)

    ways = [w.numpy, w.detach, lambda: np.asarray(w.detach())[1], lambda: w.grad, lambda: w * w]
    for way in [*ways, lambda: w.grad.numpy()[0]] * 2:
        step.repeat(3)
        kept.append((thing := way(), np.array(thing.tolist())))
    step()
    for thing, values in kept:
        assert thing.tolist() == values.tolist()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "float32"])
def test_each_ufunc_and_reduction_on_each_dtype(dtype):
    ufuncs = [getattr(np, name) for name in UFUNCS if isinstance(getattr(np, name, 0), np.ufunc)]
    extremes = [0, 1] if dtype == "bool" else [0, 1, 2, 100, -1, -128]
    extremes += [-0.0, 0.5, -2.5, np.inf, -np.inf, np.nan] if dtype == "float32" else []
    a, b = np.meshgrid(*[np.array(extremes).astype(dtype)] * 2)

    def result_type(ufunc):
        with contextlib.suppress(TypeError, ValueError):
            return ufunc(*(a, b)[: ufunc.nin]).dtype

    def function(a, b):
        results = [ufunc(*(a, b)[: ufunc.nin]) for ufunc in usable]
        results += [getattr(np, name).reduce(a, axis) for name in REDUCTIONS for axis in (0, 1)]
        return [
            *results,
            a.astype(np.int16 if dtype != "float32" else bool),
            a * 0.5,
            a**-0.5,
            a**3,
        ]

    with np.errstate(all="ignore"):
        usable = [ufunc for ufunc in ufuncs if str(result_type(ufunc)) not in ("None", "float16")]
        compiled = tg.jit(function, backend="native")
        compiled.repeat(3, a, b)
        for i, (ours, theirs) in enumerate(zip(compiled(a, b), function(a, b), strict=True)):
            np.testing.assert_allclose(ours, theirs, 1e-6, err_msg=str(usable[i:][:1]), strict=True)
    assert "def kernel" in compiled.source()
