"""Faults that people have reported against other autograd libraries, and their relatives."""

import math
import warnings

import numpy as np
import pytest
from oracle import assert_same, gradients

import tinygrad_edu as tg
from tinygrad_edu import Tensor

pytestmark = pytest.mark.filterwarnings("error")
inf, nan = np.inf, np.nan


def reused(x):
    h = 3 * x
    return h * h + h


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (reused, 2, 39),
        (lambda x: x[[2, 0, 2, 2]], [1, 2, 3], [1, 0, 3]),
        (lambda x: x[np.array([-1, 2, -3])], [1, 2, 3], [1, 0, 2]),
        (lambda x: x[[0, 0], [1, 1]], [[1, 2]], [[0, 2]]),
        (lambda x: x[Tensor([1, 1])], [1, 2], [0, 2]),
        (lambda x: x * [[1, 2, 3]], [[1], [2]], [[6], [6]]),
        (lambda x: tg.broadcast_to(x, (2, 3)), [1, 2, 3], [2, 2, 2]),
        (lambda x: tg.broadcast_to(x, (5000, 3)), [1, 2, 3], [5000] * 3),
        (lambda x: tg.where([True, False, True], x, np.zeros(3)), [5], [2]),
        (tg.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: x.min(1), [[1, 1, 1, 1], [2, 0, 3, 4]], [[0.25] * 4, [0, 1, 0, 0]]),
        (tg.max, [-inf, -inf], [0.5, 0.5]),
        (lambda x: tg.maximum(x, x), 2, 1),
        (lambda x: tg.minimum(x, 2), [1, 2, 3], [1, 0.5, 0]),
        (tg.relu, [-1, 0, 1], [0, 0, 1]),
        (lambda x: tg.leaky_relu(x, 0.2), [-1, 0, 1], [0.2, 0.2, 1]),
        (abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: x**0 + x**1 + x**2, 0, 1),
        (lambda x: x ** np.arange(3), 0, 1),
        (lambda x: x ** Tensor([0.0, 1.0, 2.0], requires_grad=True), 0, 1),
        (lambda y: 0**y, [0, 2], [0, 0]),
        (lambda x: x**3, -2, 12),
        (tg.prod, [5, 0, 2], [0, 10, 0]),
        (tg.prod, [0, 0, 2], [0, 0, 0]),
        (lambda x: tg.norm(x) ** 2, [0, 0], [0, 0]),
        (lambda x: tg.norm(x, 3), [0, 0], [0, 0]),
        (lambda x: tg.norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        (tg.std, [1, 1, 1], [0, 0, 0]),
        (tg.std, [0.1] * 7, [0] * 7),
        (tg.var, [1e9, 1e9 + 2], [-1, 1]),
        (tg.sigmoid, [-800, 800], [0, 0]),
        (tg.tanh, [-800, 800], [0, 0]),
        (tg.softplus, [-1000, 0, 1000], [0, 0.5, 1]),
        (tg.silu, [-1000, 1000], [0, 1]),
        (tg.elu, [-1000, 0, 1000], [0, 1, 1]),
        (tg.gelu, [-1000, 0, 1000], [0, 0.5, 1]),
        (lambda x: tg.gelu(x, "tanh"), [-1000, 0, 1000], [0, 0.5, 1]),
        (tg.logsumexp, [1e16, 1e16], [0.5, 0.5]),
        (tg.logsumexp, [0, -inf, 0], [0.5, 0, 0.5]),
        (lambda x: tg.logaddexp(x, 1e16), [1e16, -inf], [0.5, 0]),
        (lambda x: tg.softmax(x)[0], [1000, -inf, 1000], [0.25, 0, -0.25]),
        (lambda x: tg.log_softmax(x)[0], [1000, -inf, 1000], [0.5, 0, -0.5]),
        (lambda z: tg.cross_entropy(z, 0), [0, -inf, 0], [-0.5, 0, 0.5]),
        (lambda z: tg.cross_entropy(z, [1.0, 0, 0]), [0, -inf, 0], [-0.5, 0, 0.5]),
        (lambda z: tg.binary_cross_entropy_with_logits(z, 1), 0, -0.5),
        (lambda z: tg.binary_cross_entropy_with_logits(z, [1, 0]), [-900, 900], [-0.5, 0.5]),
        (lambda z: tg.binary_cross_entropy(tg.sigmoid(z), 0), 40, 1),
        (lambda z: tg.binary_cross_entropy(tg.sigmoid(z).T[0], [1]), [[-800]], [[-1]]),
        (lambda w: np.array([[1, 2], [3, 4]]) @ w, [1, 1], [4, 6]),
        (lambda w: np.float64(2) * w, [1, 1], [2, 2]),
        (lambda w: [1, 2] - w, [1, 1], [-1, -1]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("create_graph", [False, True])
def test_gradient(function, x, expected, dtype, create_graph):
    if dtype is np.float32 and function is tg.var:
        x = [1e6, 1e6 + 2]
    x = Tensor(x, requires_grad=True, dtype=dtype)
    output = function(x)
    output.sum().backward(create_graph=create_graph)
    assert not np.isnan(output).any()
    assert_same(x.grad, expected, 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "function, x, first, second",
    [
        (lambda x: 1 / (1 + np.exp(-x)), [-800, 0, 800], [0, 0.25, 0], [0, 0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25], [0, 0, -1 / 32]),
        (lambda x: np.where(x > 0, x**0.5, x * x), [-1, 0, 4], [-2, 0, 0.25], [2, 2, -1 / 32]),
        (lambda x: np.where(x > 0, x * np.log(x), 0), [-1, 0, 1], [0, 0, 1], [0, 0, 1]),
        (lambda x: np.where(x != 0, 1 / x, 0), [0, 2], [0, -0.25], [0, 0.25]),
        (lambda x: np.where(x > 30, x, np.log1p(np.exp(x))), [0, 800], [0.5, 1], [0.25, 0]),
        (lambda x: np.log(x)[1:], [0, 2], [0, 0.5], [0, -0.25]),
        (lambda x: np.maximum(np.log(x), 0), [0, 2], [0, 0.5], [0, -0.25]),
        (lambda x: np.sqrt(tg.relu(x)), [-1, 4], [0, 0.25], [0, -1 / 32]),
        (lambda x: np.sqrt(np.maximum(x, 0)), [-1, 4], [0, 0.25], [0, -1 / 32]),
        (lambda x: np.sqrt(x.clip(0)), [-1, 4], [0, 0.25], [0, -1 / 32]),
        (lambda x: (np.array([[nan, inf], [1, 2]]) @ x)[1] ** 2, [1, 1], [6, 12], [6, 12]),
        (lambda x: ((np.array([[nan, inf], [1, 2]]) @ x) ** 2)[1], [1, 1], [6, 12], [6, 12]),
        (lambda x: (np.exp(x) - 1) ** 2, [0], [0], [2]),
        (lambda x: np.where(x < 1, (np.exp(x) - 1) ** 2, 0), [0, 800], [0, 0], [2, 0]),
        (lambda x: np.where(x > 0, (np.sqrt(x) - 1) ** 2, 0), [-1, 1], [0, 0], [0, 0.5]),
        (lambda x: np.prod(x), [0, 0, 2], [0, 0, 0], [2, 2, 0]),
    ],
)
@np.errstate(all="ignore")  # the forward passes are NumPy's, with its warnings
def test_a_zero_gradient_stays_zero_to_second_order(function, x, first, second):
    x = np.array(x, float)

    def total(x):
        return function(x).sum()

    assert_same(gradients(function, x)[0], first)
    assert_same(tg.jvp(total, (x,), (np.ones_like(x),))[1], sum(first))
    assert_same(tg.hessian(total)(x).sum(0), second)
    assert_same(tg.jvp(tg.grad(total), (x,), (np.ones_like(x),))[1], second)


@np.errstate(all="ignore")
def test_a_real_infinity_or_nan_is_not_hidden():
    assert_same(gradients(np.sqrt, [0.0, -1.0])[0], [inf, nan])
    assert_same(gradients(lambda x: x * [nan, 1], [1.0, 1.0])[0], [nan, 1])
    assert_same(gradients(lambda x: np.array([[nan, 1]]) @ x, [1.0, 1.0])[0], [nan, 1])


def test_the_third_derivative_of_a_square_at_zero():
    assert tg.grad(tg.grad(tg.grad(lambda x: x**2)))(0.0) == 0
    assert tg.grad(tg.grad(tg.grad(tg.grad(lambda x: x**2.0))))(0.0) == 0


def test_extreme_values():
    assert_same(tg.relu(Tensor([nan, -inf, inf])), [nan, 0, inf])
    assert_same(tg.sigmoid(Tensor([-800, 800, -inf, inf, nan])), [0, 1, 0, 1, nan])
    assert_same(tg.softplus(Tensor([-1000, 1000])), [0, 1000])
    assert_same(tg.sigmoid(-100.0), math.exp(-100), atol=0)
    assert_same(tg.gelu(-10.0), -10 * 0.5 * math.erfc(10 / math.sqrt(2)), atol=0)
    assert tg.binary_cross_entropy(tg.sigmoid(Tensor(40.0, True)), 0).item() == 40


def test_doubling_a_hundred_times():
    x = y = Tensor(1.0, requires_grad=True)
    for _ in range(100):
        y = y + y
    y.backward()
    assert x.grad.item() == 2**100


def test_a_second_backward_adds_exactly_one_more_gradient():
    x = Tensor(1.0, requires_grad=True)
    h = x * 2
    y = h * 3
    y.backward()
    y.backward()
    assert (x.grad.item(), h.grad.item(), y.grad.item()) == (12, 6, 2)


def test_a_column_against_a_flat_vector_warns_where_it_was_written():
    column, flat = Tensor(np.ones((4, 1)), requires_grad=True), np.ones(4)
    for slip in lambda: column - flat, lambda: flat * column, lambda: column == Tensor(flat):
        with pytest.warns(tg.BroadcastWarning, match=r"\(4, 1\) and \(4,\)") as caught:
            slip()
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert (column - flat[None]).shape == (4, 4)
        assert (np.ones((4, 4)) * column + flat).shape == np.outer(column, flat).shape


@pytest.mark.parametrize("other", [2, 2.0, np.sqrt(2), np.array(2.0), np.int64(2), [2.0], [2]])
def test_float32_stays_float32_against_scalars_and_lists(other):
    x = Tensor(np.ones(3, np.float32), requires_grad=True)
    for y in x / other, other / x, x**other, other - x, np.maximum(other, x), x.sum() * other:
        y.sum().backward()
        assert y.dtype == x.grad.dtype == np.float32


def test_mazurs_step_by_step_example():
    hidden = Tensor([[0.15, 0.20], [0.25, 0.30]], requires_grad=True)
    output = Tensor([[0.40, 0.45], [0.50, 0.55]], requires_grad=True)
    prediction = tg.sigmoid(output @ tg.sigmoid(hidden @ [0.05, 0.10] + 0.35) + 0.60)
    loss = 0.5 * ((prediction - [0.01, 0.99]) ** 2).sum()
    loss.backward()
    assert_same(loss, 0.298371109, 0, 1e-8)
    assert_same(output.grad[0, 0], 0.082167041, 0, 1e-8)
    with tg.no_grad():
        for weights in hidden, output:
            weights -= 0.5 * weights.grad
    assert_same(hidden, [[0.149780716, 0.19956143], [0.24975114, 0.29950229]], 0, 1e-8)
    assert_same(output, [[0.35891648, 0.408666186], [0.511301270, 0.561370121]], 0, 1e-8)


def test_the_cs231n_sigmoid_circuit():
    w, x = Tensor([2, -3, -3], requires_grad=True), Tensor([-1, -2], requires_grad=True)
    output = tg.sigmoid(w[0] * x[0] + w[1] * x[1] + w[2])
    output.backward()
    assert round(output.item(), 2) == 0.73
    assert np.round(w.grad, 2).tolist() == [-0.20, -0.39, 0.20]
    assert np.round(x.grad, 2).tolist() == [0.39, -0.59]
