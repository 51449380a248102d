"""Determinants and decompositions where they are delicate: at ties and at singular matrices."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from oracle import assert_same, check_derivatives, gradients, slope

import tinygrad_edu as tg

pytestmark = pytest.mark.filterwarnings("error", "ignore:numpy.isfortran")  # which SciPy calls


def rotation(size, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))[0]


def with_eigenvalues(*values):
    return (rotation(len(values)) * values) @ rotation(len(values)).T


def with_singular_values(height, width, *values):
    return (rotation(height)[:, : len(values)] * values) @ rotation(width, 1)[: len(values)]


def matrix_function(f):
    def of(a):
        w, v = np.linalg.eigh(a)
        return (v * f(w)[..., None, :]) @ v.mT

    return of


def singular_function(f, full_matrices=False):
    def of(a):
        u, s, vh = np.linalg.svd(a, full_matrices)
        return (u[:, : len(s)] * f(s)) @ vh[: len(s)]

    return of


def check(function, a, order):
    """Forward mode is a first derivative too."""
    rng = np.random.default_rng(0)
    check_derivatives(function, [a], rng, order)
    direction = rng.normal(size=a.shape)
    assert_same(
        tg.jvp(function, [a], [direction])[1], slope(function, [a], [direction]), 1e-6, 1e-7
    )


TIED = {
    "identity": np.eye(3),
    "diagonal": np.diag([2.0, 0.5, 2.0]),
    "rotated": with_eigenvalues(1, 1, 1, 2),
    "two ties": with_eigenvalues(0.5, 0.5, 2, 2),
    **{f"gap {gap}": with_eigenvalues(1, 1 + gap, 2) for gap in (1e-14, 1e-12, 1e-10, 1e-7)},
    "batch": np.stack([np.eye(3), with_eigenvalues(1, 2, 3), with_eigenvalues(1, 2, 2)]),
}
DEFICIENT = {
    "zero": np.zeros((3, 3)),
    "rank 1": with_singular_values(3, 3, 2),
    "rank 2": with_singular_values(3, 3, 1, 1),
    "ones": np.ones((4, 4)),
}
OBLONG = {
    "tall": with_singular_values(5, 3, 1, 1, 2),
    "wide": np.eye(2, 4),
    "tall, rank 1": with_singular_values(4, 3, 2),
    "wide, rank 2": with_singular_values(3, 4, 1, 1),
}


def over(*tables):
    matrices = {name: a for table in tables for name, a in table.items()}
    return pytest.mark.parametrize("a", matrices.values(), ids=matrices)


@over(TIED)
def test_functions_of_tied_eigenvalues_to_second_order(a):
    for values in np.linalg.eigvalsh, lambda a: np.linalg.eigh(a)[0], np.linalg.svdvals:
        check(lambda a, values=values: values(a).sum(-1), a, order=2)
        check(lambda a, values=values: np.log(values(a)).sum(-1), a, order=2)


@over(TIED)
@pytest.mark.parametrize("f", [lambda w: w, np.log, np.sqrt, lambda w: w * w.sum()])
def test_matrix_functions_at_ties(a, f):
    check(matrix_function(f), a, order=1)


def test_the_logarithm_at_the_identity_where_the_eigenvectors_get_no_gradient():
    [found] = gradients(lambda a: matrix_function(np.log)(a)[1, 0], np.eye(2))
    assert_same(found, [[0, 0], [1, 0]])


def test_the_matrix_exponential_of_a_kernel_matrix_against_scipy():
    x, rng = np.linspace(0, 1, 40), np.random.default_rng(0)
    kernel, weights = np.exp(-((x[:, None] - x[None]) ** 2)) / 20, rng.normal(size=(40, 40))
    expected = scipy.linalg.expm_frechet(kernel, weights + weights.T)[1] / 2
    for dtype, tolerance in (np.float64, 1e-6), (np.float32, 0.03):
        a = tg.tensor(kernel, dtype, requires_grad=True)
        (matrix_function(np.exp)((a + a.T) / 2) * weights.astype(dtype)).sum().backward()
        assert_same(a.grad, expected, 0, tolerance)


def test_one_eigenvector_beside_a_tie_and_the_projector_on_a_tie():
    a = with_eigenvalues(1, 1, 1, 3)
    check(lambda a: tg.eigh(a).eigenvectors[:, -1] ** 2, a, order=2)
    check(lambda a: (v := tg.eigh(a).eigenvectors[:, :3]) @ v.T, a, order=1)


def test_two_decompositions_side_by_side_and_a_loss_at_its_minimum():
    root, log = matrix_function(np.sqrt), matrix_function(np.log)
    for a in TIED.values():
        check(lambda a: root(a) @ log(2 * a), a, order=1)
        check(lambda a: a * log(a) * a, a, order=1)
        assert_same(gradients(lambda x, a=a: (root(x) - root(a)) ** 2, a)[0], 0 * a)


@pytest.mark.parametrize("a", [np.eye(3), with_eigenvalues(1, 1, 2)])
def test_what_has_no_derivative_or_is_out_of_reach_is_nan(a):
    root = matrix_function(np.sqrt)
    for function in [
        lambda a: tg.eigh(a).eigenvectors,
        lambda a: tg.eigh(a).eigenvectors[0, 0] ** 2,
        lambda a: tg.svd(a).U[:, -1] ** 3,
        lambda a: root(root(a)) ** 2,
        lambda a: ((v := tg.eigh(a).eigenvectors) * tg.eigvalsh(a)) @ v.T,
        lambda a: tg.eigh(a)[0] * (v := tg.eigh(a)[1]) @ v.T,
        lambda a: ((v := tg.eigh(a)[1]) * tg.diag(v.T @ a @ v)) @ v.T,
        tg.grad(lambda a: root(a).sum()),
        lambda a: tg.jvp(root, [a], [np.ones((3, 3))])[1],
    ]:
        assert np.isnan(gradients(function, a)[0]).any()
    assert np.isnan(tg.jvp(lambda a: tg.eigh(a)[1], [a], [np.ones((3, 3))])[1]).any()


def test_a_small_gap_that_is_real_gives_the_large_derivative():
    [found] = gradients(lambda a: (v := tg.eigh(a)[1])[0, 0] * v[1, 0], np.diag([1, 1 + 2.0**-30]))
    assert_same(found, [[0, 0], [-(2.0**30), 0]])


@over(DEFICIENT, OBLONG, {"identity": np.eye(3)})
def test_singular_values_that_tie_or_vanish(a):
    check(singular_function(lambda s: s), a, order=1)
    check(singular_function(np.tanh, full_matrices=True), a, order=1)
    check(lambda a: (np.linalg.svdvals(a) ** 2).sum(), a, order=2)
    check(lambda a: (np.linalg.svd(a).S ** 2).sum(), a, order=2)
    # At a kink, central differences give the middle slope, as the table of kinks does.
    nuclear, direction = (lambda a: np.linalg.norm(a, "nuc")), np.cos(np.arange(a.size))
    found = np.vdot(gradients(nuclear, a)[0], direction)
    assert_same(found, slope(nuclear, [a], [direction.reshape(a.shape)]), 1e-5, 1e-5)


@over(DEFICIENT, OBLONG)
def test_full_matrices_are_numpys(a):
    for found, expected in zip(np.linalg.svd(tg.tensor(a)), np.linalg.svd(a), strict=True):
        assert_same(found, expected)


def test_vanishing_singular_values_from_a_second_call_give_nan():
    def product(a):
        u, _, vh = tg.svd(a, full_matrices=False)
        return (u * tg.svdvals(a)) @ vh

    assert np.isnan(gradients(product, with_singular_values(3, 2, 1))[0]).any()


def test_the_null_space_has_a_derivative_but_one_of_its_vectors_has_none():
    a = np.random.default_rng(0).normal(size=(5, 2))
    check(lambda a: (null := tg.svd(a).U[:, 2:]) @ null.T, a, order=2)
    assert np.isnan(gradients(lambda a: tg.svd(a).U[:, -1], a)[0]).all()


@over(DEFICIENT, {"identity": np.eye(3), "tiny": np.array([[0.0]])})
def test_det_at_singular_matrices(a):
    check(np.linalg.det, a, order=2)
    check(tg.grad(np.linalg.det), a, order=1)


def test_det_in_a_batch_with_a_singular_matrix():
    a = np.array([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]]])
    assert_same(gradients(tg.det, a)[0], [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]])
    [found] = gradients(lambda a: tg.slogdet(a).logabsdet[1], a)
    assert_same(found, [np.zeros((2, 2)), np.linalg.inv(a[1]).T])
    assert np.isnan(gradients(lambda a: tg.slogdet(a).logabsdet, a[0])[0]).all()


def test_pinv_at_the_identity_at_a_fixed_rank_and_with_a_cutoff():
    rng = np.random.default_rng(0)
    check(np.linalg.pinv, np.eye(3), order=2)
    check(lambda a: np.linalg.pinv(a, 0.2), with_singular_values(4, 3, 2, 2, 0.1), order=1)
    for rcond in None, 1e-8:
        factors = [rotation(4)[:, :2], rotation(3)[:2] * [[1], [2]]]
        check_derivatives(lambda b, c, rcond=rcond: np.linalg.pinv(b @ c, rcond), factors, rng)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("trans", [0, "T"])
def test_large_triangular_systems_against_scipy(lower, trans):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(75, 75)) / 9 + 2 * np.eye(75), rng.normal(size=(2, 75, 3))
    for unit in False, True:
        expected = [scipy.linalg.solve_triangular(a, x, trans, lower, unit) for x in b]
        assert_same(tg.solve_triangular(a, b, trans, lower, unit), expected)
    assert_same(tg.cho_solve((a, lower), b[0]), scipy.linalg.cho_solve((a, lower), b[0]))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_compiled_function_meets_a_tie_after_its_recording(backend):
    gradient = tg.grad(lambda a: tg.sin(matrix_function(np.log)(a)).sum() + tg.det(a - np.eye(3)))
    compiled = tg.jit(gradient, backend=backend)
    apart, tied = with_eigenvalues(2, 3, 4), [np.eye(3), with_eigenvalues(1, 2, 2), 2 * np.eye(3)]
    for a in [apart] * 3 + tied * 3 + [apart]:
        assert_same(compiled(a), gradient(a), 1e-10, 1e-10)


def test_refusals_name_the_cause():
    with pytest.raises(np.linalg.LinAlgError, match=r"positive definite.*diagonal"):
        tg.cholesky(tg.ones(2, 2))
    for function in tg.eigh, tg.eigvalsh, tg.svd, tg.svdvals, tg.pinv:
        with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity"):
            function(tg.full((3, 3), np.inf))


def test_the_gaussian_process_example_agrees_with_scikit_learn(capsys):
    gp = pytest.importorskip("sklearn.gaussian_process")
    path = Path(__file__).parents[1] / "examples" / "gaussian_process.py"
    example = runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.startswith("length")
    kernel = gp.kernels.ConstantKernel() * gp.kernels.RBF() + gp.kernels.WhiteKernel()
    model = gp.GaussianProcessRegressor(kernel).fit(example["x"][:, None], example["y"])
    mean, std = model.predict(example["new_x"][:, None], return_std=True)
    assert_same(example["means"], mean, 0, 1e-3)
    assert_same(np.hypot(example["stds"], example["noise"]), std, 1e-3)


def test_gradcheck_and_diagnose_at_ties():
    assert tg.gradcheck(matrix_function(np.log), np.eye(3))
    assert tg.gradcheck(lambda a: np.log(tg.eigvalsh(a)).sum(), np.eye(2), order=2)
    assert tg.gradcheck(singular_function(np.tanh, full_matrices=True), np.eye(4, 2))
    with pytest.raises(tg.GradientError):
        tg.gradcheck(lambda a: tg.eigh(a).eigenvectors, np.eye(2))
    vectors = tg.eigh(tg.eye(2, requires_grad=True)).eigenvectors
    assert "repeated eigenvalue" in str(tg.diagnose(vectors.sum()))
