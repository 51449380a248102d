"""Derivatives by central differences, which share no code with the engine's own."""

import numpy as np

import tinygrad_edu as tg


def variables(arrays, dtype=None):
    return [tg.Tensor(array, requires_grad=True, dtype=dtype) for array in arrays]


def gradients(function, *arrays):
    """The engine's gradients of the summed output."""
    inputs = variables(arrays)
    function(*inputs).sum().backward()
    return [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in inputs]


def slope(function, arrays, directions, step=1e-6):
    """How fast `function` changes when the arrays move along the directions."""

    def at(distance):
        moved = (a + distance * d for a, d in zip(arrays, directions, strict=True))
        return np.asarray(function(*moved))

    return (at(step) - at(-step)) / (2 * step)


def flat(arrays):
    return np.concatenate([np.ravel(np.asarray(array)) for array in arrays])


def assert_same(found, expected, rtol=1e-12, atol=1e-13):
    """Equal in shape too, which `assert_allclose` alone does not ask."""
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol, atol)


def check_derivatives(function, arrays, rng, order=2):
    """Check the gradient, then forward mode and the second derivative, in random directions."""
    weights = rng.normal(size=np.shape(function(*arrays)))
    directions = [rng.normal(size=np.shape(array)) for array in arrays]

    def scalar(*inputs):  # the sine makes the incoming gradient depend on the inputs
        return tg.sum(tg.sin(function(*inputs)) * weights)

    def dot(parts):
        return sum(tg.sum(part * d) for part, d in zip(parts, directions, strict=True))

    first = gradients(scalar, *arrays)
    assert [g.shape for g in first] == [np.shape(array) for array in arrays]
    assert_same(dot(first), slope(scalar, arrays, directions), 1e-6, 1e-7)
    if order == 1:
        return
    tangent = tg.jvp(function, arrays, directions)[1]
    assert_same(tangent, slope(function, arrays, directions), 1e-6, 1e-7)
    gradient = tg.grad(scalar, range(len(arrays)))
    second = gradients(lambda *inputs: dot(gradient(*inputs)) + 0 * scalar(*inputs), *arrays)
    expected = slope(lambda *moved: flat(gradients(scalar, *moved)), arrays, directions)
    assert_same(flat(second), expected, 1e-5, 1e-6)
