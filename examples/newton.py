"""Second-order optimization with derivatives that nobody wrote down.

Run it with `python examples/newton.py`.
"""

import numpy as np
from scipy.optimize import minimize

import tinygrad_edu as tg


def rosenbrock(x):
    """Plain NumPy code. Its minimum is at (1, 1, ...)."""
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def two_clouds(samples=400):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=samples)
    return rng.normal(size=(samples, 2)) + np.outer(labels, [1.0, 2.0]), labels


def logistic_loss(parameters, features, labels):
    """The cross-entropy, and a penalty that keeps the weights finite on separable data."""
    weights, bias = parameters[:-1], parameters[-1]
    loss = tg.binary_cross_entropy_with_logits(features @ weights + bias, labels, reduction="sum")
    return loss + 0.5 * weights @ weights


def fit_by_newton(features, labels):
    """Jump to the minimum of the parabola that fits the loss here, and repeat."""
    parameters = np.zeros(features.shape[1] + 1)
    for step in range(50):
        loss, gradient = tg.value_and_grad(logistic_loss)(parameters, features, labels)
        print(f"  step {step}: loss {loss:10.6f}, gradient length {np.linalg.norm(gradient):.1e}")
        if np.linalg.norm(gradient) < 1e-10:
            break
        hessian = tg.hessian(logistic_loss)(parameters, features, labels)
        parameters -= np.linalg.solve(hessian, gradient)
    return parameters


def fit_by_scipy(features, labels):
    return minimize(
        logistic_loss,
        np.zeros(features.shape[1] + 1),
        args=(features, labels),
        method="trust-exact",
        jac=tg.grad(logistic_loss),
        hess=tg.hessian(logistic_loss),
        tol=1e-8,
    ).x


def main():
    result = minimize(
        rosenbrock,
        [-1.2, 1.0, 0.5],
        method="trust-exact",
        jac=tg.grad(rosenbrock),
        hess=tg.hessian(rosenbrock),
    )
    print(f"Rosenbrock's function: minimum at {result.x.round(5)} after {result.nit} steps")

    print("Logistic regression by Newton's method, which squares the error once it is close:")
    features, labels = two_clouds()
    print("weights and bias:", fit_by_newton(features, labels).round(6))
    print("the same by SciPy:", fit_by_scipy(features, labels).round(6))


if __name__ == "__main__":
    main()
