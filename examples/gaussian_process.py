"""Gaussian process regression, with the kernel fitted by the marginal likelihood.

Run it with `python examples/gaussian_process.py`.
"""

import numpy as np
from scipy.optimize import minimize

import tinygrad_edu as tg


def kernel(a, b, length, amplitude):
    """The covariance of the function's values at two sets of points: near ones are alike."""
    return amplitude**2 * np.exp(-0.5 * ((a[:, None] - b[None, :]) / length) ** 2)


def covariance_factor(x, length, amplitude, noise):
    """The Cholesky factor of the observations' covariance. The 1e-8 guards against rounding."""
    return np.linalg.cholesky(kernel(x, x, length, amplitude) + (noise**2 + 1e-8) * np.eye(len(x)))


def negative_log_likelihood(log_parameters, x, y):
    """-log p(y | x). The three parameters must be positive, so we fit their logarithms."""
    factor = covariance_factor(x, *np.exp(log_parameters))
    whitened = tg.solve_triangular(factor, y, lower=True)
    misfit, complexity = 0.5 * whitened @ whitened, np.log(np.diag(factor)).sum()
    return misfit + complexity + 0.5 * len(y) * np.log(2 * np.pi)


def fit(x, y):
    """The length, amplitude and noise that make the observations most likely."""
    objective = tg.value_and_grad(negative_log_likelihood)
    return np.exp(minimize(objective, np.zeros(3), args=(x, y), jac=True).x)


def predict(new_x, x, y, length, amplitude, noise):
    """The mean and the standard deviation of the function at new points."""
    factor = covariance_factor(x, length, amplitude, noise)
    weights = tg.solve_triangular(factor, kernel(x, new_x, length, amplitude), lower=True)
    mean = weights.T @ tg.solve_triangular(factor, y, lower=True)
    return mean, np.sqrt(amplitude**2 - (weights**2).sum(0))


def noisy_sine(count=60, noise=0.2):
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, count)
    return x, np.sin(x) + noise * rng.normal(size=count)


if __name__ == "__main__":
    x, y = noisy_sine()
    length, amplitude, noise = fit(x, y)
    print(f"length {length:.2f}, amplitude {amplitude:.2f}, noise {noise:.2f} (really 0.20)")
    new_x = np.arange(-2.0, 9.0, 2.0)  # the observations end at 4
    means, stds = predict(new_x, x, y, length, amplitude, noise)
    for point, mean, std in zip(new_x, means, stds, strict=True):
        print(f"at {point:4.1f}: {mean:5.2f} +- {2 * std:.2f} (the sine is {np.sin(point):5.2f})")
