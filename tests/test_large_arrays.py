"""Large arrays take quicker routes, which must agree with the plain ones."""

import numpy as np
import pytest
from oracle import assert_same, check_derivatives, gradients
from scipy import special

import tinygrad_edu as tg
from tinygrad_edu.ops.shortcuts import where as select

pytestmark = pytest.mark.filterwarnings("error")
SPECIAL = [0.0, -0.0, 1e-30, -1e-30, 800, -800, 1e30, -1e30, np.inf, -np.inf, np.nan]
TINY = np.geomspace(1e-20, 1, 2000)
GRID = np.concatenate([np.linspace(-20, 20, 40001), TINY, -TINY]).astype(np.float32)
ACTIVATIONS = {
    "relu": tg.relu,
    "leaky_relu": tg.leaky_relu,
    "steep leaky_relu": lambda x: tg.leaky_relu(x, -1.5),
    "elu": lambda x: tg.elu(x, 0.5),
    "sigmoid": tg.sigmoid,
    "softplus": tg.softplus,
    "silu": tg.silu,
    "gelu": tg.gelu,
    "clip": lambda x: tg.clip(x, 0, 800),
    "crossed clip": lambda x: tg.clip(x, 1, -1),
    "where": lambda x: tg.where(x > 0, x, 2),
    "logaddexp": lambda x: tg.logaddexp(x, 1),
    "logaddexp of equals": lambda x: tg.logaddexp(x, x),
}


def ulps(found, exact):
    return np.abs(found - exact) / np.spacing(np.abs(exact).astype(np.float32))


@pytest.mark.parametrize(
    "function, exact",
    [
        (tg.softplus, lambda x: np.logaddexp(x, 0)),
        (lambda x: tg.logaddexp(x, 2), lambda x: np.logaddexp(x, 2)),
        (tg.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    ],
)
def test_float32_is_within_a_few_units_in_the_last_place(function, exact):
    assert function(GRID).dtype == np.float32
    assert ulps(function(GRID), exact(GRID.astype(float))).max() < 5


def test_float32_gelu_keeps_its_digits_in_the_tail():
    x = GRID[GRID > -12]
    exact = x * special.ndtr(x.astype(float))
    # Far out, half a unit of rounding in x * x is itself worth x * x / 2 units of the result.
    assert (ulps(tg.gelu(x), exact) < 8 + np.minimum(x, 0) ** 2 / 2).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kinks_and_infinities_do_not_depend_on_the_size(name, dtype):
    def run(copies):
        x = tg.Tensor(np.tile(SPECIAL, copies), requires_grad=True, dtype=dtype)
        with np.errstate(invalid="ignore"):
            y = ACTIVATIONS[name](x)
        y.backward(np.ones(y.shape))
        assert y.dtype == dtype
        return np.stack([y.numpy(), x.grad.numpy()])[:, : len(SPECIAL)]

    np.testing.assert_allclose(run(500), run(1), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_select_is_where_to_the_bit(dtype):
    rng = np.random.default_rng(0)
    mask, pool = rng.random((50, 40)) < 0.5, SPECIAL if dtype != np.int32 else [-1, 0, 7]
    a, b = rng.choice(pool, (2, 50, 40)).astype(dtype)
    sides = [a, b.T.copy().T, b[0], b[:, :1], b[None], a.astype(float), 0, -0.0, 2.5, True]
    for x in sides:
        for y in sides:
            found, expected = select(mask, x, y), np.where(mask, x, y)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "var", "std"])
@pytest.mark.parametrize("shape", [(900, 5), (5, 2000), (5000, 1), (20, 30, 10)])
def test_reductions(name, shape):
    x = np.random.default_rng(1).normal(size=shape)
    for axis in None, 0, 1, -1, (0, 1):
        for keepdims in False, True:
            options = {"axis": axis, "keepdims": keepdims}
            assert_same(getattr(tg, name)(x, **options), getattr(np, name)(x, **options))


@pytest.mark.parametrize("shape, axis", [((2**22, 1), 0), (2**22, 0), ((9, 1000), 1), (8000, None)])
def test_long_float32_runs_are_summed_in_pairs(shape, axis):
    assert np.abs(tg.mean(np.full(shape, 0.1, np.float32), axis) - 0.1).max() < 5e-8


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tile(x, (2, 1, 3, 2)),
        lambda x: np.tile(x, 1),
        lambda x: np.tile(x, (0, 2)),
        lambda x: np.repeat(x, 3, 0),
        lambda x: np.repeat(x, 0, -2),
        lambda x: np.repeat(x, [1, 0, 2], 1),
        lambda x: x[:, [2, 0, 2, 2]],
        lambda x: x[[0, 0], 1, [3, 3]],
    ],
)
def test_copies(function):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(2, 3, 4))
    assert_same(function(tg.Tensor(x)), function(x))
    check_derivatives(function, [x], rng)


def test_tile_of_a_plain_array_is_a_new_array():
    x = np.ones((1, 3))
    tg.tile(x, (2, 1))[0] = 5
    assert (x == 1).all()


@pytest.mark.parametrize("channels_last", [False, True])
def test_batch_norm_in_either_memory_layout(channels_last):
    rng = np.random.default_rng(3)
    x, weights = rng.normal(size=(2, 6, 5, 14, 15))
    x = x.transpose(0, 2, 3, 1).copy() if channels_last else x

    def images(x):
        return x.transpose(0, 3, 1, 2) if channels_last else x

    def plain(x):
        centered = images(x) - images(x).mean((0, 2, 3), keepdims=True)
        return centered / ((centered**2).mean((0, 2, 3), keepdims=True) + 1e-5) ** 0.5 * weights

    def layer(x):
        return tg.nn.BatchNorm2d(5)(images(x)) * weights

    assert_same(layer(x), plain(x))
    assert_same(gradients(layer, x)[0], gradients(plain, x)[0])


@pytest.mark.parametrize("shape", [(300, 200), (40, 300, 3)])
def test_cross_entropy_over_many_classes(shape):
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=shape), rng.integers(1, shape[1], size=shape[::2])
    for masked in (0.0, -np.inf):
        scores[:, 0] = masked
        log_p = np.take_along_axis(special.log_softmax(scores, 1), labels[:, None], 1)
        assert tg.cross_entropy(scores, labels) == pytest.approx(-log_p.mean(), rel=1e-13)
