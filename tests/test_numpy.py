"""NumPy code gives NumPy's values on Tensors, with a gradient or with an error."""

import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from oracle import assert_same, check_derivatives, gradients, variables

import tinygrad_edu as tg

SHAPES = [(), (1,), (3,), (0,), (2, 3), (3, 3), (3, 1), (0, 3), (2, 0), (2, 3, 3), (2, 1, 3, 2)]
AXES = [None, 0, -1, 1, (), (0, -1), (1, 0), (-1,)]
UNARY = "abs fabs positive negative sqrt square reciprocal exp expm1 log log1p log2 log10 sin cos"
UNARY += " tan arctan tanh sign copy ravel transpose squeeze flip flipud fliplr cumsum diag"
UNARY += " diagonal trace atleast_1d atleast_2d matrix_transpose argmax argmin"
UNARY += " arcsin arccos arctanh sinh cosh arcsinh arccosh exp2 cbrt sinc deg2rad rad2deg radians"
UNARY += " degrees nan_to_num real conj real_if_close sort diff rot90 tril triu atleast_3d cumprod"
BINARY = "add subtract multiply divide power float_power maximum minimum logaddexp less less_equal"
BINARY += " greater greater_equal equal not_equal dot vdot inner outer matmul tensordot"
BINARY += " arctan2 hypot logaddexp2 fmax fmin kron"

NO_SMALL_FLOATS = "sigmoid relu leaky_relu elu softplus silu gelu softmax log_softmax logsumexp"
NO_SMALL_FLOATS += " sum mean var std norm cumsum reciprocal max flip"
NO_SMALL_FLOATS += " sinh arcsinh arccosh exp2 sinc deg2rad erf gammaln digamma log_ndtr sort tril"
NO_SMALL_FLOATS += " svdvals pinv cumprod"


def agrees(function, *shapes):
    """Compare with NumPy: the value, its dtype and its gradient, or else the refusal."""
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.5, 1.2, shape) for shape in shapes]
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = function(*arrays)
        except (ValueError, IndexError, TypeError):
            with pytest.raises((ValueError, IndexError, TypeError)):
                function(*variables(arrays))
            return
        found = function(*variables(arrays))
        assert_same(found, expected, 1e-6 if expected.dtype == np.float32 else 1e-12)
        assert found.dtype == expected.dtype
        if expected.dtype == np.float64 and np.isfinite(expected).all():
            assert found.requires_grad
            check_derivatives(function, arrays, rng, order=1)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name):
    for shape in SHAPES:
        agrees(getattr(np, name), shape)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary(name):
    for first in SHAPES:
        for second in SHAPES:
            agrees(getattr(np, name), first, second)


@pytest.mark.parametrize(
    "function",
    [
        *(np.sum, np.mean, np.max, np.min, np.amax, np.amin, np.prod, np.var, np.std, np.argmax),
        *(np.add.reduce, np.multiply.reduce, np.maximum.reduce, np.minimum.reduce),
        np.linalg.vector_norm,
    ],
)
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(function, keepdims):
    for shape in SHAPES:
        for axis in AXES:
            agrees(lambda x, axis=axis: function(x, axis=axis, keepdims=keepdims), shape)


@pytest.mark.parametrize("ord", [None, 0, 1, -1, 3, 0.5, np.inf, -np.inf, "fro", "nuc", 2, -2])
def test_norms(ord):
    for shape in (3,), (2, 3), (2, 3, 2):
        for axis, keep in (0, True), (-1, False), ((1, 0), False), ((0, -1), True), (None, False):
            agrees(lambda x, axis=axis, keep=keep: np.linalg.norm(x, ord, axis, keep), shape)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_the_softmax_family_against_scipy(name):
    for shape in (3,), (2, 3), (2, 60), (2, 3, 2):
        array = np.random.default_rng(0).normal(size=shape) * 300
        for axis in None, 0, -1, tuple(range(len(shape)))[-2:]:
            expected = getattr(scipy.special, name)(array, axis)
            assert_same(getattr(tg, name)(tg.Tensor(array), axis), expected)


def test_the_softmax_family_on_empty_and_0d_arrays():
    assert_same(tg.logsumexp(np.zeros((2, 0)), 1), [-np.inf, -np.inf])
    for shape in (), (0,), (0, 3), (2, 0):
        for function in tg.softmax, tg.log_softmax, tg.logsumexp:
            with np.errstate(divide="ignore"):
                assert gradients(function, np.ones(shape))[0].shape == shape


CALLS = """
np.sum(x, 0, None, None, True)
np.sum(a=x, axis=-1, out=None, where=True)
np.sum(x, dtype=np.float32)
np.mean(x, 0, np.float64)
np.prod(x, 0, None, None, True)
np.max(x, 0, None, True)
np.var(x, 0, None, None, 1)
np.var(x, correction=1)
np.std(x, ddof=1, axis=-1, dtype=float, keepdims=True)
np.cumsum(x, -1, float)
np.exp(x, dtype=np.float32)
np.exp(x, dtype=float, where=True)
np.add(x, 1, dtype=float, casting="unsafe", order="F", subok=False)
np.add.accumulate(np.atleast_1d(x))
np.add.reduce(x)
np.logaddexp.reduce(x * 2, -1) if x.size else x
np.subtract.outer(x, x)
np.multiply.outer([1, 2, 3], x)
np.power.outer(x, 2)
np.clip(x, 0.7, 1.0, None)
np.clip(x, a_min=None, a_max=1.0)
np.clip(x, min=0.7)
np.clip(0.8, x, 1.1)
np.where(x > 0.8, x, 0)
np.where(x - x, 1, x)
np.reshape(x, -1, "C")
np.reshape(x, x.shape[::-1], order="F")
np.reshape(x, np.array([1, x.size]))
np.ravel(x, "F")
np.copy(x, order="F")
np.astype(x, np.float32, copy=False)
np.astype(x * 3, int)
np.transpose(a=x, axes=range(x.ndim))
np.swapaxes(x, 0, -1)
np.moveaxis(x, [0, 1], [-1, 0])
np.squeeze(x, -1)
np.expand_dims(x, (0, -1))
np.expand_dims(x, [1])
np.broadcast_to(x, (2, *x.shape), subok=True)
np.broadcast_to(x, np.array([2, 3]))
np.flip(m=x, axis=(0, -1))
np.concatenate([x, x], None)
np.concatenate((x, np.ones(x.shape)), axis=-1, dtype=float)
np.concatenate(x)
np.stack([x, np.ones(x.shape).tolist()], -1, None)
np.stack(x, axis=-1)
np.hstack([x, x])
np.vstack(tup=[x, x])
np.column_stack([x, x])
np.split(x, 3, -1)[1]
np.split(x, [1, -1, 9])[1]
np.array_split(x, 2, axis=-1)[1]
np.array_split(ary=x, indices_or_sections=np.array([1]))[0]
np.append(x, [1, 2])
np.append(x, x, axis=-1)
np.unstack(x, axis=-1)[1]
np.hsplit(x, [1])[1]
np.vsplit(np.atleast_2d(x), [1])[0]
np.cumulative_sum(x, axis=-1)
np.pad(x, 1)
np.pad(np.atleast_1d(x), (2, 1), constant_values=(3, 4.5))
np.pad(np.atleast_1d(x), [(1, 0), (0, 2)], "edge")
np.pad(x, 4, mode="reflect")
np.pad(x, [[4, 1]], "symmetric")
np.pad(array=x, pad_width=2, mode="wrap")
np.take(x, [[0, -1], [0, 0]])
np.take(x, 0, -1, None, "raise")
np.take(x, [], 0)
np.take(x, [True, False, True], 0)
np.take_along_axis(x, np.argsort(x, -1), -1)
np.take_along_axis(x, np.argsort(x, 0), 0)
np.repeat(x, 2)
np.repeat(x, [1, 0, 2], axis=-1)
np.tile(x, (2, 1, 2))
np.tile(x, 0)
np.diag(x, -1)
np.diag(v=x, k=5)
np.diagonal(x, 1, -1, 0)
np.trace(x, -1, 1, 0, float)
np.linalg.trace(x)
np.linalg.diagonal(x, offset=1)
np.linalg.matrix_transpose(x)
np.linalg.matrix_norm(x, keepdims=True)
np.linalg.norm(x)
np.linalg.norm(x=x, keepdims=True)
np.linalg.vector_norm(x, ord=1)
np.linalg.outer(x.ravel(), x.ravel())
np.linalg.matmul(x, x)
np.linalg.tensordot(x, x, axes=1)
np.tensordot(x, x, ([0], [0]))
np.tensordot(x, x, 0)
np.dot(x, [1, 2, 3], None)
np.dot(2, x)
np.linalg.inv(x + 3 * np.eye(3))
np.linalg.solve(x + 3 * np.eye(3), [1, 2, 3])
np.linalg.solve(3 * np.eye(3) + 1, x)
np.einsum("...", x)
np.einsum("...i->...", x, optimize=False, dtype=float)
np.einsum("ii", x)
np.einsum("...ii->...i", x + np.ones((3, 1)))
np.einsum("ba", x)
np.einsum(",...", 2.0, x)
np.einsum("ij,->ji", x, np.float64(2))
np.einsum("i,i,i", x, x, [1, 2, 3])
np.einsum("ij,kl,jl", x, x, np.ones((3, 3)))
np.einsum("i...,j...->...ij", x, x)
np.einsum("ij, jk -> ik", x, x)
np.einsum(x, [0, 1], x, [1, 2], [2, 0])
np.einsum(x, [30, 1])
np.einsum(x, [..., 0], [...])
np.einsum(x, [0, 0], optimize=False)
np.einsum(x, [..., 0], np.ones(3), np.array([0]))
np.sort(x, 0)
np.sort(x, None, "stable")
np.sort(a=x, axis=-1, stable=True)
np.partition(x, 1)
np.partition(x, [0, -1], axis=0)
np.partition(x, 2, None)
np.roll(x, 1)
np.roll(x, -4, -1)
np.roll(x, (1, 2), (0, -1))
np.roll(a=x, shift=1, axis=(0, 0))
np.roll(x, [1, 1])
np.rollaxis(x, -1)
np.rollaxis(x, 0, x.ndim)
np.rollaxis(x, 0, -1)
np.rot90(x, 2)
np.rot90(x, -1, (-1, 0))
np.rot90(m=x, k=4)
np.tril(x, -1)
np.triu(m=x, k=2)
np.fft.fftshift(x) if x.ndim else x
np.fft.ifftshift(x, axes=-1)
np.fft.fftshift(x, (0, 1))
np.dsplit(x, [1])[1]
np.dstack([x, x])
np.atleast_3d(1.0, x)[1]
np.atleast_1d(x, x)[0]
np.diff(x, 2, 0)
np.diff(x, n=0)
np.diff(x, prepend=0.5, append=x)
np.diff([1.0, 2.0], prepend=x) if x.ndim < 2 else x
np.gradient(x, axis=0)
np.gradient(x, 0.5, axis=-1, edge_order=2)
np.gradient(x, [0, 1, 4], axis=-1)
np.gradient(x, np.array([0, 1, 4], np.uint8), axis=-1, edge_order=2)
np.gradient(x, 2, [0.5, 1, 3])[1]
np.gradient(x, 2.0)[-1] if x.ndim else x
np.gradient([1.0, 4.0, 2.0], np.cumsum(x), edge_order=2) if x.size == 3 else x
np.cross(x, [1, 2, 3]) if x.shape[-1:] != (2,) else x
np.cross(x, x * x, axis=-1) if x.shape[-1:] != (2,) else x
np.cross(x, np.sqrt(x), 1, 1, 0) if x.shape[1:2] == (3,) else x
np.linalg.cross(x, np.arange(3.0) + 0 * x.sum() * x.mean(0)) if x.shape[-1:] == (3,) else x
np.select([x < 0.7, x < 1], [x, x * x], 5)
np.select([x > 1], [2], default=x)
np.select([x > 0.8, x < 0.8], [1, x])
np.linspace(x, 2, 4)
np.linspace(0, x, 3, False, axis=-1)
np.linspace(x, x * x, num=1)
np.linspace(x, 3, 0)
np.linspace(x, 3, 5, True, True)[1]
np.linspace(start=x, stop=[1, 2, 3], num=3, dtype=np.float32)
np.nan_to_num(np.where(x > 0.8, x, np.nan), nan=2.0)
np.nan_to_num(np.where(x > 0.8, x, -np.inf), True, 0, 1, -5)
np.fmax(np.where(x > 0.8, x, np.nan), x * x)
np.fmin(x * x, np.where(x > 0.8, x, np.nan))
np.hypot.outer(x, [1, 2])
np.arccosh(x + 1)
np.arcsin(x - 1) + np.arccos(x - 1) * np.arctanh(x - 1)
np.cumprod(x, -1)
np.linalg.det(x)
np.linalg.slogdet(x).logabsdet
np.linalg.slogdet(x)[0]
np.linalg.cholesky(x + 3 * np.eye(3))
np.linalg.cholesky(x + 3 * np.eye(3), upper=True)
np.linalg.eigh(x).eigenvalues
np.linalg.eigh(x, "U")[1] ** 2
np.linalg.eigvalsh(a=x, UPLO="u")
np.linalg.svd(x, compute_uv=False)
np.linalg.svd(x).S
np.linalg.svd(x, False).U ** 2
np.linalg.svd(x, full_matrices=False).Vh ** 2
np.linalg.svd(x + np.eye(3), hermitian=True).S
np.linalg.svdvals(x)
np.linalg.pinv(x + np.eye(*x.shape[-2:]))
np.linalg.pinv(x, 0.3)
np.linalg.pinv(x, rtol=0.3)
np.linalg.pinv(x + np.eye(3), hermitian=True, rtol=None)
np.linalg.matrix_norm(x, ord="nuc")
np.linalg.matrix_power(x, 0)
np.linalg.matrix_power(x / 2, 5)
np.linalg.matrix_power(x + np.eye(3), -2)
scipy.special.erf(x) + scipy.special.erfc(x) ** 2
scipy.special.erfinv(x / 2) + scipy.special.erfcinv(x)
scipy.special.gamma(x) + scipy.special.gammaln(x) + scipy.special.digamma(x)
scipy.special.beta(x, 2) + scipy.special.betaln([3], x).sum()
scipy.special.logit(x / 2) + scipy.special.xlogy(x, x) + scipy.special.log_expit(x)
scipy.special.log_ndtr(-x) + scipy.special.ndtri(x / 2)
scipy.special.expit(x)
scipy.special.ndtr(x)
x[...]
x[None, ..., ::-2]
x[[0, 0], [1, -1]]
x[np.array([[0], [1]]), :, [0, 2]]
x[x > 0.8]
x[..., [True, False, True]]
x[..., (0, 0)]
x[[]]
x[True]
x[np.int64(0)]
x[np.array(-1)]
x[range(1)]
x[np.array([1, 1], np.uint8)]
x[np.argmax(x, 0)]
x[x.argmax(0)]
x.reshape(1, -1).T.flatten()
x.transpose(1, 0).mT
x.clip(0.7).sum(-1).mean()
2 ** x - 1 / x + (+x) * abs(-x)
"""


@pytest.mark.parametrize("call", CALLS.strip().splitlines())
def test_calls_as_people_write_them(call):
    for shape in SHAPES:
        agrees(lambda x: eval(call, globals(), {"x": x}), shape)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, list])
@pytest.mark.parametrize(
    "name",
    NO_SMALL_FLOATS.split(),
)
def test_integers_and_lists_give_what_floats_give(name, dtype):
    numbers, function = [[3, 1, 100], [7, 120, 2]], getattr(tg, name)
    data = numbers if dtype is list else np.array(numbers, dtype)
    expected = function(np.array(numbers, float))
    assert not isinstance(function(data), tg.Tensor)
    assert_same(function(data), expected)
    assert_same(function(tg.Tensor(data)), expected)


def test_a_small_integer_base_has_an_exact_logarithm():
    base = np.array([3, 200], np.uint8)
    assert_same(gradients(lambda y: base**y, np.ones(2))[0], [3 * np.log(3), 200 * np.log(200)])


@pytest.mark.parametrize(
    "written, built_in",
    [
        (lambda x: 1 / (1 + np.exp(-x)), tg.sigmoid),
        (lambda x: 1.0 / (1.0 + np.exp(-x)), tg.sigmoid),
        (lambda x: np.tanh(x), tg.tanh),
        (lambda x: np.maximum(0, x), tg.relu),
        (lambda x, alpha=0.01: np.where(x > 0, x, alpha * x), tg.leaky_relu),
    ],
)
def test_the_tutorials_activations(written, built_in):
    x = np.linspace(-5, 5, 100)
    assert_same(written(tg.Tensor(x)), built_in(x))
    assert_same(gradients(written, x), gradients(built_in, x))
    assert written(tg.Tensor(x, dtype=np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    "call, name",
    [
        ("np.i0(x)", "numpy.i0"),
        ("np.unique(x)", "numpy.unique"),
        ("np.linalg.qr(x)[0]", "numpy.linalg.qr"),
        ("np.linalg.eig(x)[0]", "numpy.linalg.eig.*tg.eigh"),
        ("np.full(3, x[0, 0])", "tg.full"),
        ("scipy.linalg.det(x)", "tg.det"),
        ("scipy.linalg.cholesky(x @ x.T)", "tg.cholesky.a, upper=True"),
        ("scipy.linalg.cho_factor(x @ x.T)[0]", "tg.cholesky"),
        ("scipy.linalg.cho_solve((x, True), [1, 2])", "tg.cho_solve"),
        ("scipy.linalg.solve_triangular(x, [1, 2])", "tg.solve_triangular"),
        ("scipy.linalg.eigh(x)[0]", "tg.eigh"),
        ("scipy.linalg.expm(x)", "scipy's expm"),
        ("scipy.special.polygamma(1, x)", "tg.polygamma"),
        ("scipy.stats.norm.cdf(x)", "tg.ndtr"),
        ("scipy.stats.norm(1, 2).logcdf(x)", "tg.log_ndtr"),
        ("scipy.stats.norm.logpdf(x)", r"z\*\*2"),
        ("scipy.stats.expon.cdf(x)", "^((?!ndtr).)*$"),
        ("np.fft.fft(x)", "numpy.fft.fft"),
        ("np.emath.sqrt(-x)", "math.*sqrt"),
        ("np.emath.log(-x)", "math.*log"),
        ("np.multiply.accumulate(x)", "numpy.multiply.accumulate"),
        ("np.frompyfunc(abs, 1, 1)(x)", "abs"),
        ("scipy.special.j0(x)", "j0"),
        ("np.sum(x, where=x > 1)", "where"),
        ("np.maximum(x, 0, where=np.eye(2) > 0, out=None)", "where"),
        ("np.max(x, initial=5)", "initial"),
        ("np.take(x, [9], mode='wrap')", "mode"),
        ("np.ravel(x.T, 'K')", "order"),
        ("np.pad(x, 1, 'mean')", "mean"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", "reflect_type"),
        ("np.pad(x, 1, constant_values=x[0, 0])", "constant_values"),
        ("np.full_like(x, x[0, 0])", "numpy.full_like"),
        ("np.sum([x, x])", "tg.stack"),
        ("np.mean([x.sum(), x.max()])", "tg.stack"),
        ("np.linalg.norm([x.sum(), x.max()])", "tg.stack"),
        ("scipy.special.softmax(x)", "tg.softmax"),
        ("scipy.special.logsumexp(x)", "tg.logsumexp"),
        ("np.ma.dot(x, x)", "tg.dot"),
    ],
)
@pytest.mark.filterwarnings("ignore:'where' used without 'out'")
def test_a_call_without_a_derivative_is_refused_by_name(call, name):
    x = tg.Tensor([[1.0, 2.0], [3.0, 5.0]], requires_grad=True)
    with pytest.raises(TypeError, match=name):
        eval(call)
    x = x.detach()
    assert np.size(eval(call))


def test_results_without_a_gradient_are_plain():
    x = tg.Tensor([1.5, -2.0], requires_grad=True)
    assert np.argmax(x) == 0 and np.allclose(x, [1.5, -2]) and np.isfinite(x).all()
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 0)) == ((2,), 1, 2, 2)
    assert np.where(x > 0)[0].tolist() == [0] and np.argsort(x).tolist() == [1, 0]
    assert np.floor(x).tolist() == [1, -2] and np.full_like(x, 3).tolist() == [3, 3]
    assert np.asarray(x).tolist() == [1.5, -2]
    with tg.no_grad():
        assert_same(np.i0(x), np.i0([1.5, -2]))


@pytest.mark.parametrize(
    "write",
    [
        "np.add(array, x, out=array)",
        "np.exp(x, out=array)",
        "np.cumsum(x, 0, None, array)",
        "np.add.at(array, [0, 1], x)",
        "np.copyto(array, x)",
        "np.putmask(array, [True, True], x)",
        "np.add.at(constant, [0], 1)",
        "np.exp(array, out=constant)",
        "np.copyto(constant, 1)",
    ],
)
def test_numpy_writes_neither_into_a_tensor_nor_a_graph_into_an_array(write):
    names = {"array": np.zeros(2), "constant": tg.Tensor([0.0, 0.0])}
    with pytest.raises(TypeError, match="cannot write"):
        eval(write, globals(), {"x": tg.Tensor([1.0, 2.0], requires_grad=True), **names})
    assert not any(target.any() for target in names.values())


def test_a_constant_may_be_written_into_an_array():
    array = np.zeros(2)
    np.exp(tg.Tensor([0.0, 0.0]), out=array)
    array += tg.Tensor([1.0, 2.0])
    assert array.tolist() == [2, 3]


def test_pandas_on_either_side():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1, 3], "b": [2.0, 4.0]})
    assert_same(gradients(lambda w: frame["a"] * w + w * frame["b"], np.ones(2))[0], [3, 7])
    assert_same(gradients(lambda w: tg.matmul(frame, w), np.ones(2))[0], [4, 6])
    assert_same(gradients(lambda w: w @ frame, np.ones(2))[0], [3, 7])


NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    "function, inputs, expected",
    [
        (np.fmax, [[1, NAN, 2, NAN], [1, 0, NAN, NAN]], [[0.5, 0, 1, 1], [0.5, 1, 0, 0]]),
        (np.hypot, [[0, 3e200], [0, 4e200]], [[0, 0.6], [0, 0.8]]),
        (np.arctan2, [[1e-200, 0], [0, 0]], [[0, NAN], [-1e200, NAN]]),
        (np.arcsinh, [[1e200]], [[1e-200]]),
        (np.arcsin, [[1.0]], [[INF]]),
        (np.logaddexp2, [[-INF, 2000], [-INF, 0]], [[0.5, 1], [0.5, 0]]),
        (np.sinc, [[0, 1e-9, 1]], [[0, -1e-9 * np.pi**2 / 3, -1]]),
        (tg.grad(np.sinc), [0.0], [-(np.pi**2) / 3]),
        (lambda x: np.nan_to_num(x, posinf=1), [[NAN, INF, 2]], [[0, 0, 1]]),
        (lambda x: np.sort(x) * [1, 2, 3], [[5, 5, 4]], [[2, 3, 1]]),
        (np.tril, [[[1, NAN], [1, 1]]], [[[1, 0], [1, 1]]]),
        (np.cross, [[1, 2], [3, 4]], [[4, -3], [-2, 1]]),
        (np.cumprod, [[2, 0, 3]], [[1, 8, 0]]),
        (scipy.special.xlogy, [[0, 0], [0, 1]], [[-INF, 0], [0, 0]]),
        (scipy.special.log_ndtr, [[-1e9, 50]], [[1e9, 0]]),
    ],
)
def test_kinks_and_far_tails(function, inputs, expected):
    assert_same(gradients(function, *inputs), expected, 1e-12, 0)


def test_nan_to_num_does_not_pretend_to_work_in_place():
    with pytest.raises(ValueError, match="in place"):
        np.nan_to_num(tg.tensor([NAN]), copy=False)
