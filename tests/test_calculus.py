"""`grad` and its relatives: to any order, on nested arguments, and inside SciPy's optimizers."""

import collections
import math
import runpy
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
from oracle import assert_same

import tinygrad_edu as tg
from tinygrad_edu import Tensor, grad, hessian, jacobian, jvp, value_and_grad, vjp


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def forward(f):
    return lambda x: jvp(f, (x,), (1.0,))[1]


def reverse(f):
    return lambda x: vjp(f, x)[1](1.0)[0]


MODES = [grad, jacobian, forward, reverse]


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_nesting_does_not_confuse_the_variables(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(2.0))(3.0) == 6
    assert outer(lambda x: inner(lambda y: x * y**2)(x))(3.0) == 12
    assert outer(lambda x: inner(lambda y: x * x)(x))(3.0) == 0
    assert_same(outer(inner(outer(np.sin)))(0.5), -math.cos(0.5))


def test_the_sixth_derivative():
    derivative = lambda x: 1 / x  # noqa: E731
    for order in range(1, 7):
        derivative = grad(derivative)
        assert_same(derivative(2.0), (-1) ** order * math.factorial(order) / 2 ** (order + 1))


def test_create_graph_makes_the_gradient_a_graph():
    x = Tensor([1.0, 2.0], requires_grad=True)
    (x**3).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    (first**2).sum().backward()
    assert_same(x.grad, [36, 288])


def test_a_gradient_penalty_reaches_the_weights_and_grad_is_left_alone():
    w, x = Tensor([1.0, 2.0], requires_grad=True), Tensor([3.0, 4.0], requires_grad=True)
    slope = grad(lambda x: (w * x * x).sum())(x)
    assert w.grad is None and x.grad is None
    slope.sum().backward()
    assert (w.grad.tolist(), x.grad.tolist()) == ([6, 8], [2, 4])


def test_tangents_and_cotangents_can_be_differentiated():
    x = np.array([1.0, 2.0])
    assert_same(grad(lambda v: jvp(np.square, (x,), (v,))[1].sum())(x), 2 * x)
    assert_same(grad(lambda v: vjp(np.square, x)[1](v)[0].sum())(x), 2 * x)


def test_what_comes_back_follows_what_went_in():
    assert isinstance(grad(np.sin)(1), np.float64)
    assert grad(np.sum)([[1, 2]]).flags.writeable
    assert grad(np.sum)(np.ones(2, np.float32)).dtype == np.float32
    assert hessian(rosenbrock)(np.ones(2, np.float32)).dtype == np.float32
    assert isinstance(grad(np.sum)(Tensor([1.0])), Tensor)
    with tg.no_grad():
        assert grad(grad(lambda x: x**3))(2.0) == 12


def test_functions_that_ignore_or_return_their_argument():
    assert_same(grad(lambda x: 3.0)(np.ones(2)), [0, 0])
    assert_same(jacobian(lambda x: x)(np.ones(2)), np.eye(2))
    assert_same(hessian(np.sum)(np.ones(2)), np.zeros((2, 2)))
    assert_same(jvp(lambda x: x > 0, (np.ones(2),), (np.ones(2),))[1], [0, 0])
    assert_same(jacobian(lambda x: x * 2)(np.ones(0)), np.zeros((0, 0)))
    assert_same(jacobian(lambda x: np.ones(9))(1.0), np.zeros(9))


def test_argnums_aux_and_nested_arguments():
    Layer = namedtuple("Layer", "w b")

    def loss(scale, layers, shift=0):
        total = sum((layer.w * layer.b).sum() for layer in layers["all"])
        return scale * total + shift, {"total": total, "note": "text"}

    layers = {"all": [Layer(np.ones(2), 3.0)], "unused": None}
    (value, aux), (by_scale, by_layers) = value_and_grad(loss, (0, -1), True)(2, layers, shift=1)
    assert (value, aux, by_scale) == (13, {"total": 6, "note": "text"}, 6)
    assert by_layers["all"][0].w.tolist() == [6, 6] and by_layers["all"][0].b == 4
    assert grad(lambda x, y: x * y, (0, 1))(same := Tensor(3.0, True), same) == (3, 3)
    blocks = hessian(lambda p: p["x"] ** 2 * p["y"])({"x": 2.0, "y": 3.0})
    assert blocks == {"x": {"x": 6, "y": 4}, "y": {"x": 4, "y": 0}}


@pytest.mark.parametrize("outputs", [1, 40])  # by rows and by columns
def test_a_jacobian_has_the_outputs_axes_first(outputs):
    matrix = np.random.default_rng(0).normal(size=(outputs, 2, 3, 2))
    x = np.ones((3, 2))
    assert_same(jacobian(lambda x: np.tensordot(matrix, x**2))(x), 2 * matrix)
    twice = grad(lambda x: jacobian(lambda x: np.tensordot(matrix, x**2))(x).sum())(x)
    assert_same(twice, 2 * matrix.sum((0, 1)))


def test_against_scipys_own_derivatives():
    x, v = np.array([1.3, 0.7, 0.8, 1.9]), np.array([1.0, -2.0, 0.5, 3.0])
    assert_same(grad(rosenbrock)(x), scipy.optimize.rosen_der(x))
    assert_same(hessian(rosenbrock)(x), scipy.optimize.rosen_hess(x))
    assert_same(jvp(grad(rosenbrock), (x,), (v,))[1], scipy.optimize.rosen_hess_prod(x, v))


@pytest.mark.parametrize("method", ["Newton-CG", "trust-exact", "trust-ncg", "L-BFGS-B"])
def test_scipy_minimize_takes_them_directly(method):
    derivatives = {"jac": True} if method == "L-BFGS-B" else {"jac": grad(rosenbrock)}
    if method == "L-BFGS-B":
        objective = value_and_grad(rosenbrock)
    else:
        objective, derivatives["hess"] = rosenbrock, hessian(rosenbrock)
    result = scipy.optimize.minimize(objective, [1.3, 0.7, 0.8], method=method, **derivatives)
    assert_same(result.x, np.ones(3), 1e-3)


def test_the_newton_example_agrees_with_scikit_learn():
    linear_model = pytest.importorskip("sklearn.linear_model")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "newton.py"))
    features, labels = example["two_clouds"]()
    model = linear_model.LogisticRegression(tol=1e-12, solver="newton-cg").fit(features, labels)
    for fit in example["fit_by_newton"], example["fit_by_scipy"]:
        assert_same(fit(features, labels), [*model.coef_[0], *model.intercept_], 1e-6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: grad(np.sin)(np.ones(3)), r"scalar.*\(3,\).*jacobian"),
        (lambda: grad(np.sin, 1)(1.0), "argnums is 1.*1 positional"),
        (lambda: grad(lambda x: None)(1.0), "return"),
        (lambda: grad(np.sin, has_aux=True)(1.0), "has_aux"),
        (lambda: jvp(np.sin, 1.0, 1.0), "tuple"),
        (lambda: jvp(np.sin, (np.ones(2),), (np.ones(3),)), r"\(2,\).*\(3,\)"),
        (lambda: vjp(np.sin, np.ones(2))[1](1.0), r"\(2,\).*\(\)"),
        (lambda: grad(lambda x: math.sin(x))(1.0), "plain"),
        (lambda: jacobian(lambda x: np.array([x[0] * x[1], x[0]]))(np.ones(2)), "tg.stack"),
        (lambda: grad(lambda x: np.sum(np.asarray(x) ** 2))(np.ones(2)), "plain"),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def _filled(x):
    residuals = np.zeros(2)
    residuals[0] = x
    return residuals.sum() + x


@pytest.mark.parametrize(
    "f", [lambda x: math.sin(x) * x, lambda x: np.array([x**2, x]).sum() + x, _filled]
)
def test_a_conversion_that_loses_part_of_the_derivative_is_refused(f):
    with pytest.raises(TypeError, match="plain numbers"):
        tg.grad(f)(1.0)


def test_item_and_formatting_are_no_hidden_conversions():
    assert tg.grad(lambda x: x * x.item() * len(f"{x:.1f}"))(2.0) == 6


def test_a_result_that_hides_its_tensors_is_refused():
    with pytest.raises(TypeError, match="plain numbers"):
        tg.jacobian(lambda x: collections.deque([x * 2, x * 3]))(np.ones(1))


def test_a_function_that_updates_its_argument_is_refused():
    def f(x):
        x.data[0] = 0
        return (x * x).sum()

    with pytest.raises(RuntimeError, match=r"changed its argument.*x.copy\(\)"):
        grad(f)(np.ones(2))
    assert grad(lambda x: f(x.copy()))(np.ones(2)).tolist() == [0, 2]


def test_equal_gradients_are_separate_tensors():
    x = Tensor([1.0], True)
    first, second = grad(lambda a, b: (a + b).sum() ** 2, (0, 1))(x, x)
    first += 1
    assert (first.item(), second.item()) == (5, 4)


@pytest.mark.parametrize("wrap", [lambda f: f, tg.jit], ids=["eager", "jit"])
def test_a_gradient_keeps_its_graph_to_a_weight_that_was_just_written(wrap):
    w, x = Tensor(np.ones(3000), True), Tensor([2.0])

    @wrap
    def penalty_gradient():
        slope = grad(lambda x: (w[:1] * x).sum())(x)
        w.grad = None
        ((slope**2).sum() + w.sum()).backward()
        return w.grad[0]

    for value in range(5):
        w.data[0] = value
        assert penalty_gradient().item() == 2 * value + 1
