"""Values that NumPy's own dtypes, or a formula taken literally, would get wrong."""

import numpy as np
import pytest
from op_table import ELEMENTWISE, REDUCTIONS
from oracle import assert_same, gradients

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn

ON_INTEGERS = {name: entry[0] for name, entry in ELEMENTWISE.items() if len(entry) == 2}
ON_INTEGERS |= REDUCTIONS | {name: getattr(tg, name) for name in ("softmax", "var", "std")}


@pytest.mark.parametrize("name", ON_INTEGERS)
@pytest.mark.parametrize("values", [np.uint8([1, 200]), np.int8([-128, 127]), np.int16([3, 999])])
@np.errstate(all="ignore")
def test_a_float_result_of_small_integers_is_that_of_floats(name, values):
    for data in values, Tensor(values):
        result = ON_INTEGERS[name](data)
        if result.dtype.kind == "f":
            assert result.dtype == np.float64
            assert_same(result, ON_INTEGERS[name](values.astype(float)))


def test_no_result_is_float16():
    pixels = Tensor(np.full(78_400, 200, np.uint8))
    assert tg.log1p(pixels).mean().item() == pytest.approx(np.log(201))
    halves = tg.register_op("halves", lambda x: x.astype(np.float16), None)
    assert pixels.astype("float16").dtype == np.float32 and halves(pixels).dtype != np.float16


@pytest.mark.parametrize(
    "values, scalar, expected",
    [
        (np.uint8([200]), np.int64(2), np.int64([400])),
        (np.float32([3]), np.float64(2), np.float32([6])),
        (np.float32([3]), np.int64(2), np.float32([6])),
        (np.float32([3]), np.array(2.0), np.float32([6])),
        (np.int64([3]), np.float32(2), np.float64([6])),
    ],
)
def test_eager_code_and_jit_promote_alike(values, scalar, expected):
    compiled = tg.jit(lambda x, scalar: x * scalar)
    for product in Tensor(values) * scalar, *(compiled(Tensor(values), scalar) for _ in range(4)):
        assert (product.dtype, product.tolist()) == (expected.dtype, expected.tolist())


def test_long_float32_sums_keep_their_digits():
    values = np.random.default_rng(0).uniform(100, 101, (10**6, 2)).astype(np.float32)
    exact = values.astype(float)
    for x, axis in (Tensor(values), 0), (Tensor(values).T, 1), (Tensor(values[:, None]), (0, 1)):
        assert_same(x.mean(axis), exact.mean(0), 1e-6)
        assert_same(x.var(axis), exact.var(0), 1e-4)
    bias = Tensor([0, 0], requires_grad=True, dtype=np.float32)
    ((values + bias) * values).sum().backward()
    assert_same(bias.grad, exact.sum(0), 1e-6)
    assert abs(nn.BatchNorm1d(2, dtype=np.float32)(values).numpy().std(0, float) - 1).max() < 1e-3


@pytest.mark.parametrize("length", [tg.norm, tg.std])
@pytest.mark.parametrize("smooth", [lambda n: n**2, lambda n: n * n, np.cos])
def test_a_second_derivative_through_the_kink_of_a_length_is_not_quietly_zero(length, smooth):
    def f(x):
        return smooth(length(x))

    assert not tg.grad(f)(np.zeros(3)).any()
    assert np.isnan(tg.hessian(f)(np.zeros(3))).any()


def test_the_kink_of_a_length_spoils_nothing_that_is_defined():
    zeros = np.zeros(3)
    assert tg.jvp(tg.norm, (zeros,), (np.ones(3),))[1] == 0
    assert not tg.hessian(lambda x: tg.where(False, tg.norm(x), 0) ** 2)(zeros).any()

    def closeness(x, squared):
        return np.exp(-squared(x[:, None] - x[None])).sum()

    points = np.random.default_rng(0).normal(size=(3, 2))
    found = tg.hessian(closeness)(points, lambda d: tg.norm(d, axis=-1) ** 2)
    assert_same(found, tg.hessian(closeness)(points, lambda d: (d * d).sum(-1)))


@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("logit", [-2000, -95, -40, -12, 0.5, 12, 30, 40, 2000])
def test_cross_entropy_of_a_sigmoid_is_exact_and_keeps_the_sigmoid(size, dtype, logit):
    z = Tensor(np.full((size, 1), logit, dtype), requires_grad=True)
    target = np.full(size, logit < 0, dtype)
    p = tg.sigmoid(z)
    loss = tg.binary_cross_entropy(p[:, 0], target, reduction="sum")
    loss.backward()
    with tg.no_grad():
        unrecorded = tg.binary_cross_entropy(tg.sigmoid(z).flatten(), target, reduction="sum")
    tolerance = 10 * np.finfo(dtype).eps
    for found in loss, unrecorded:
        assert_same(found, size * np.logaddexp(0, abs(logit)), tolerance)
    assert_same(z.grad, np.full((size, 1), tg.sigmoid(logit) - (logit < 0)), tolerance)
    assert np.isfinite(p.grad.numpy()).all() and (p.grad * logit > 0).all()


def test_a_sigmoid_that_was_written_to_has_forgotten_its_logits():
    with tg.no_grad():
        p = tg.sigmoid(Tensor([40.0]))
        p[0] = 0.5
        assert tg.binary_cross_entropy(p, [0.0]).item() == pytest.approx(np.log(2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cross_entropy_of_tiny_probabilities_is_finite_and_monotonic(dtype):
    scores = Tensor([[-gap, 0] for gap in (10, 60, 85, 95, 103, 138, 800)], True, dtype=dtype)
    losses = tg.binary_cross_entropy(tg.softmax(scores)[:, 0], np.ones(7), reduction="none")
    losses.sum().backward()
    assert (np.diff(losses.numpy()) >= 0).all() and losses[-1] == 100
    assert np.isfinite(scores.grad.numpy()).all()


@pytest.mark.parametrize("through", ["operator", "itself", "quotient"])
@np.errstate(all="ignore")
def test_a_zero_gradient_stays_zero_in_a_users_op(through):
    over = tg.register_op("over", np.divide, None, None)
    rule = {
        "operator": lambda grad, output, x, y: grad * y,
        "itself": lambda grad, output, x, y: times(grad, y),
        "quotient": lambda grad, output, x, y: over(grad, 1 / y),
    }[through]
    times = tg.register_op("times", np.multiply, rule, None)
    [grad] = gradients(lambda x: tg.where([True, False], times(x, [3, np.inf]), 0), [1.0, 1.0])
    assert grad.tolist() == [3, 0]


def test_pytorchs_habits_that_would_mean_something_else_are_errors():
    square = Tensor(np.eye(2))
    for axes in (0, 1), (-2, -1):
        with pytest.raises(ValueError, match=r"swapaxes.*\.T"):
            square.transpose(*axes)
    assert square.transpose(1, 0).shape == square.transpose((0, 1)).shape == (2, 2)
    for shape in (2, 3), (2, 1), (2, 3, 4):
        with pytest.raises(TypeError, match=r"tg\.zeros"):
            Tensor(*shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tg.jacobian(tg.sin)(np.ones(100_000)),
        lambda: tg.gradcheck(tg.sin, 1.0, order=50),
        lambda: tg.array_split(Tensor([1.0]), 10**10),
    ],
)
def test_a_job_past_a_limit_is_refused(call):
    with pytest.raises(ValueError, match=r"limit|up to order|sections"):
        call()
