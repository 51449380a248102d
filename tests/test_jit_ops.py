"""Every op and random graphs through both back ends, on data that the recording never saw."""

import numpy as np
import pytest
from op_table import OP_TABLE
from random_graphs import random_graph

import tinygrad_edu as tg

BACKENDS = ["numpy", "native"]
NAMES = sorted(OP_TABLE)
GROUPS = [NAMES[start : start + 4] for start in range(0, len(NAMES), 4)]  # fewer compilations


def with_gradients(function):
    def both(*inputs):
        output, pull_back = tg.vjp(function, *inputs)
        return output, pull_back(np.cos(np.arange(output.size)).reshape(output.shape))

    return both


def check(functions, draw, backend, dtype=np.float64):
    def everything(inputs):
        return [with_gradients(f)(*arrays) for f, arrays in zip(functions, inputs, strict=True)]

    compiled, rng = tg.jit(everything, backend=backend), np.random.default_rng(0)
    for _ in range(5):
        inputs = [tuple(array.astype(dtype) for array in arrays) for arrays in draw(rng)]
        found, expected = tg.trees.leaves(compiled(inputs)), tg.trees.leaves(everything(inputs))
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            tolerance = 200 * np.finfo(dtype).eps * max(1, np.abs(theirs).max(initial=0))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    assert "3 calls replayed" in repr(compiled)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("names", GROUPS, ids="-".join)
def test_every_op(names, backend):
    cases = [case for name in names for case in OP_TABLE[name]]
    check([case.function for case in cases], lambda rng: [c.inputs(rng) for c in cases], backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("names", GROUPS, ids="-".join)
def test_every_op_in_float32(names, backend):
    cases = [OP_TABLE[name][0] for name in names]
    functions = [case.function for case in cases]
    check(functions, lambda rng: [case.inputs(rng) for case in cases], backend, np.float32)


@pytest.mark.parametrize(
    ("backend", "seed"), [("numpy", s) for s in range(60)] + [("native", s) for s in range(10)]
)
def test_random_graphs(backend, seed):
    graph = random_graph(seed)
    check([graph], lambda rng: [graph.inputs(rng)], backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_every_layout(backend, dtype):
    functions = [
        lambda a, b: a[0] @ b[0],
        lambda a, b: a @ b[0],
        lambda a, b: b.mT @ a.mT,
        lambda a, b: a[:, None, ::-1] @ b[:, :, ::2],
        lambda a, b: a[0, 2:, 1:] @ b[1, 1:, 3],
        lambda a, b: a[0, :, :0] @ b[0, :0],
    ]
    shapes = [(2, 9, 12), (2, 12, 17)]
    check(functions, lambda rng: [[rng.normal(size=s) for s in shapes]] * 6, backend, dtype)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(100, 10), (4, 40), (1, 700), (1500, 1400)])
def test_products_with_a_vector(backend, shape):
    functions = [lambda m, u, v: (u @ m)[3], lambda m, u, v: tg.softmax(m @ v / len(v), 0)]
    shapes = [shape, shape[:1], shape[1:]]
    check(functions, lambda rng: [[rng.uniform(-1, 1, s) for s in shapes]] * 2, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_activations_on_long_arrays(backend):
    functions = [tg.relu, tg.elu, tg.gelu, tg.sigmoid, tg.softplus, tg.leaky_relu]
    check(functions, lambda rng: [[rng.normal(size=(70, 70))]] * 6, backend, np.float32)


def test_an_op_that_updates_its_own_temporaries_in_place_still_fuses():
    compiled = tg.jit(tg.gelu, backend="native")
    compiled(np.ones(5000, np.float32))
    assert "NumPy runs" not in compiled.source()


def test_a_users_op_fuses_into_the_loop():
    bump = tg.register_op(
        "bump", lambda x: np.exp(-x * x), lambda grad, output, x: -2 * grad * x * output
    )
    check([lambda x: bump(x + 1)], lambda rng: [[rng.normal(size=40)]], "native")
    compiled = tg.jit(lambda x: bump(x + 1) * 2, backend="native")
    compiled(np.ones(40))
    assert compiled.source().count("def kernel") == 1
    assert "NumPy runs" not in compiled.source()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_users_op_that_cannot_be_traced_is_called_as_it_is(backend):
    def forward(x):
        return np.array([item**2 if item > 0 else item for item in x.tolist()])

    odd = tg.register_op("odd", forward, lambda grad, output, x: grad * np.where(x > 0, 2 * x, 1))
    check([lambda x: odd(x * 2).exp()], lambda rng: [[rng.uniform(-1, 1, 7)]], backend)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_native_exp_and_its_relatives_are_within_four_ulp(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = [np.log(info.max), np.log(info.tiny), np.log(info.smallest_subnormal), -1, 1, 20, 40]
    powers = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, 20_000)
    x = np.concatenate(
        [
            [0.0, -0.0, -1, 1, np.inf, -np.inf, np.nan, info.max, -info.max, info.tiny],
            *(edge + rng.normal(size=2000) for edge in edges),
            rng.uniform(-800, 800, 20_000),
            rng.normal(size=20_000),
            np.pi / 2 * rng.integers(-600_000, 600_000, 5000),
            powers,
            -powers,
        ]
    ).astype(dtype)
    functions = [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos, np.tan]
    compiled = tg.jit(lambda x: [function(x) for function in functions], backend="native")
    with np.errstate(all="ignore"):
        compiled.repeat(2, x)
        for function, found in zip(functions, compiled(x), strict=True):
            expected = function(x.astype(np.longdouble)).astype(dtype)
            finite = np.isfinite(expected)
            np.testing.assert_array_equal(found[~finite], expected[~finite])
            np.testing.assert_array_max_ulp(found[finite], expected[finite], 4)
    assert "1 calls replayed" in repr(compiled)
    assert "NumPy runs" not in compiled.source()


@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_infinity_integers_and_booleans(backend):
    def function(x, n):
        compared = (x > n) & ~(x == 1)
        extremes = tg.max(x, 1), tg.min(x), tg.relu(x), tg.minimum(x, 0), tg.sign(x)
        return *extremes, compared, compared.sum(0), compared.any(1), n * n - 1, n / 2, n.sum()

    compiled, n = tg.jit(function, backend=backend), np.array([1, -2, 70_000], np.int32)
    compiled.repeat(2, np.ones((2, 3)), n)
    x = np.array([[np.nan, 1, -np.inf], [np.inf, -0.0, 3]])
    for found, expected in zip(compiled(x, n), function(x, n), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert "1 calls replayed" in repr(compiled)


def test_a_long_float32_sum_keeps_its_accuracy():
    x = np.full(3_000_000, 0.1, np.float32)
    total = tg.jit(lambda x: x.sum(), backend="native").repeat(3, x)
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), rtol=1e-6)
