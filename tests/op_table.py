"""One table of every registered op, which drives the tests of the engine, `jit` and the checks.

`OP_TABLE[name]` lists cases that record the op `name`. `case.inputs(rng)` draws fresh float64
arrays, all of them differentiable and inside the op's domain, and `case.function(*inputs)` takes
them as Tensors or as plain arrays.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F
from tinygrad_edu.ops import convolution, normalization, recurrence, rounding, special


class Case(NamedTuple):
    function: Callable
    makers: tuple[Callable, ...]

    def inputs(self, rng):
        return [np.asarray(make(rng)) for make in self.makers]


def case(function, *makers):
    return Case(function, makers)


def between(low, high):
    return lambda *shape: lambda rng: rng.uniform(low, high, shape)


real, positive, probability = between(-2, 2), between(0.5, 2), between(0.1, 0.9)
inside_one = between(-0.8, 0.8)


def nonzero(*shape):
    return lambda rng: rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)


def invertible(*shape):
    return lambda rng: rng.uniform(-1, 1, shape) + (shape[-1] + 1) * np.eye(shape[-1])


def _rotation(rng, *shape):
    return np.linalg.qr(rng.normal(size=shape))[0]


def _spectrum(rng, *shape):
    """Values from 1 up and well apart, so that the vectors that go with them are not touchy."""
    return np.arange(1, shape[-1] + 1) + rng.uniform(0, 0.3, (*shape[:-2], 1, shape[-1]))


def positive_definite(*shape):
    def make(rng):
        vectors = _rotation(rng, *shape)
        return (vectors * _spectrum(rng, *shape)) @ vectors.mT

    return make


def full_rank(*shape):
    *batch, height, width = shape
    rank = min(height, width)

    def make(rng):
        u, v = _rotation(rng, *batch, height, rank), _rotation(rng, *batch, width, rank)
        return (u * _spectrum(rng, *batch, rank, rank)) @ v.mT

    return make


def distribution(*shape):
    return lambda rng: rng.dirichlet(np.full(shape[-1], 5.0), shape[:-1])


# Elementwise ops: the function, and the domain of each input. Any shapes that broadcast will do.
ELEMENTWISE = {
    "add": (tg.add, real, real),
    "subtract": (tg.subtract, real, real),
    "multiply": (tg.multiply, real, real),
    "divide": (tg.divide, real, nonzero),
    "power": (tg.power, positive, real),
    "logaddexp": (tg.logaddexp, real, real),
    "maximum": (tg.maximum, real, real),
    "minimum": (tg.minimum, real, real),
    "clip": (tg.clip, real, between(-1, 0.2), between(-0.2, 1)),
    "where": (lambda x, y: tg.where(x > y, x, tg.square(y)), real, real),
    "negative": (tg.negative, real),
    "square": (tg.square, real),
    "sqrt": (tg.sqrt, positive),
    "reciprocal": (tg.reciprocal, nonzero),
    "sign": (tg.sign, nonzero),
    "abs": (tg.abs, nonzero),
    "exp": (tg.exp, real),
    "expm1": (tg.expm1, real),
    "log": (tg.log, positive),
    "log1p": (tg.log1p, between(-0.5, 2)),
    "sin": (tg.sin, real),
    "cos": (tg.cos, real),
    "tan": (tg.tan, between(-1, 1)),
    "arctan": (tg.arctan, real),
    "sigmoid": (tg.sigmoid, real),
    "tanh": (tg.tanh, real),
    "relu": (tg.relu, nonzero),
    "leaky_relu": (tg.leaky_relu, nonzero),
    "elu": (tg.elu, nonzero),
    "softplus": (tg.softplus, real),
    "silu": (tg.silu, real),
    "normal_cdf": (tg.gelu, real),
    "approximate_cdf": (lambda x: tg.gelu(x, "tanh"), real),
    "copy": (tg.copy, real),
    "round_down": (rounding.floor, between(1.1, 1.9)),
    "round_up": (rounding.ceil, between(1.1, 1.9)),
    "round_to_zero": (rounding.trunc, between(-1.9, -1.1)),
    "round_to_nearest": (rounding.rounded, between(0.6, 1.4)),
    "fmod": (rounding.fmod, between(-2.8, -2.3), between(1, 1.1)),
    "exp2": (tg.exp2, real),
    "cbrt": (tg.cbrt, nonzero),
    "logaddexp2": (tg.logaddexp2, real, real),
    "fmax": (tg.fmax, real, real),
    "fmin": (tg.fmin, real, real),
    "nan_to_num": (tg.nan_to_num, real),
    "arcsin": (tg.arcsin, inside_one),
    "arccos": (tg.arccos, inside_one),
    "arctanh": (tg.arctanh, inside_one),
    "sinh": (tg.sinh, real),
    "cosh": (tg.cosh, real),
    "arcsinh": (tg.arcsinh, real),
    "arccosh": (tg.arccosh, between(1.2, 3)),
    "hypot": (tg.hypot, nonzero, real),
    "arctan2": (tg.arctan2, nonzero, real),
    "sinc": (tg.sinc, between(-1, 1)),
    "erf": (tg.erf, real),
    "erfc": (tg.erfc, real),
    "erfinv": (tg.erfinv, inside_one),
    "erfcinv": (tg.erfcinv, between(0.2, 1.8)),
    "ndtri": (tg.ndtri, probability),
    "log_ndtr": (tg.log_ndtr, real),
    "inverse_mills_ratio": (special._inverse_mills_ratio, real),
    "logit": (tg.logit, probability),
    "xlogy": (tg.xlogy, real, positive),
    "polygamma": (lambda x: tg.polygamma(2, x), between(1, 3)),
    "digamma": (tg.digamma, positive),
    "gammaln": (tg.gammaln, positive),
    "gamma": (tg.gamma, positive),
    "betaln": (tg.betaln, positive, positive),
    "beta": (tg.beta, positive, positive),
}

# Ops with the signature (x, axis, keepdims=).
REDUCTIONS = {
    "sum": tg.sum,
    "mean": tg.mean,
    "max": tg.max,
    "min": tg.min,
    "prod": tg.prod,
    "logsumexp": tg.logsumexp,
    "norm": lambda x, axis=None, keepdims=False: tg.norm(x, None, axis, keepdims),
}


def _elementwise(function, *domains):
    layouts = [((2, 3),) * 3, ((),) * 3]
    if len(domains) > 1:
        layouts += [((2, 1, 3), (4, 1), ()), ((), (3,), (2, 3))]
    return [
        case(function, *(domain(*shape) for domain, shape in zip(domains, shapes, strict=False)))
        for shapes in layouts
    ]


def _reduction(function):
    return [
        case(function, real(2, 3)),
        case(function, real()),
        case(lambda x: function(x, 0), real(3, 2)),
        case(lambda x: function(x, -1, keepdims=True), real(2, 3)),
        case(lambda x: function(x, (0, -1)), real(2, 3, 2)),
    ]


def _reductions_of(loss, *makers):
    return [
        case(lambda *inputs, how=how: loss(*inputs, reduction=how), *makers)
        for how in ("mean", "sum", "none")
    ]


def _overwritten(x, row, number):
    """Several writes, some of which undo others, at indices that repeat."""
    written = (
        tg.Tensor(tg.tile(x, (40, 2))) if not isinstance(x, tg.Tensor) else tg.tile(x, (40, 2))
    )
    written = written.copy()
    written[0, :3] = row
    written[:2, 1] = number
    written[[5, 5, 7], 1:4] = tg.outer([1.0, 2.0, 3.0], row)
    written[7, 2] = 0.5
    is_plain = not any(isinstance(operand, tg.Tensor) for operand in (x, row, number))
    return written.numpy()[:8] if is_plain else written[:8]


def _norm_gradient(x):
    """Only a gradient's graph holds `along_direction`."""
    return tg.grad(lambda row: tg.sin(tg.norm(row * x)))(np.linspace(0.5, 1, 3, dtype=x.dtype))


def _joined(parts):
    """Squared, because a vector's sign is LAPACK's choice."""
    return tg.concatenate([tg.square(tg.ravel(part)) for part in parts]) / 4


def _det_gradient(x):
    """Only a gradient's graph holds `cofactors`."""
    return tg.grad(lambda ones: tg.det(ones * x).sum())(np.ones(x.shape, x.dtype))


def _windowed(op, *makers, **options):
    return case(lambda *inputs: op(*inputs, window=_WINDOW, **options), *makers)


def _per_row_and_channel(op, inputs):
    layouts = [("row", (2, 3)), ("channel", (2, 3)), ("channel", (2, 3, 1, 2))]
    return [
        case(lambda *xs, per=per: op(*xs, per=per), *[real(*shape)] * inputs)
        for per, shape in layouts
    ]


_WINDOW = convolution.Window((2, 3), stride=(1, 2), before=(1, 0), after=(1, 1))
_IMAGES, _KERNELS = (2, 2, 3, 4), (3, 2, 2, 3)
_RESULTS = (2, 3, *_WINDOW.positions(_IMAGES))
_MASK = np.array([[True, False, True], [False, False, True]])
_LABELS = np.array([2, 0, 2, 1])

OP_TABLE = {
    **{name: _elementwise(*entry) for name, entry in ELEMENTWISE.items()},
    **{name: _reduction(function) for name, function in REDUCTIONS.items()},
    **{
        f.__name__: [*_reduction(f), case(lambda x, f=f: f(x, 1, ddof=1), real(2, 3))]
        for f in (tg.var, tg.std)
    },
    "astype": [case(lambda x: tg.astype(x, x.dtype), real(2, 3))],
    "reshape": [
        case(lambda x: tg.reshape(x, (3, -1)), real(2, 3)),
        case(lambda x: tg.squeeze(x), real(1, 1)),
        case(lambda x: tg.expand_dims(x, (0, -1)), real(3)),
    ],
    "transpose": [
        case(tg.transpose, real(2, 3)),
        case(lambda x: tg.transpose(x, (1, -1, 0)), real(2, 3, 2)),
        case(lambda x: tg.swapaxes(x, 0, -1), real(2, 1, 3)),
    ],
    "broadcast_to": [
        case(lambda x: tg.broadcast_to(x, (2, 2, 3)), real(2, 1)),
        case(lambda x: tg.broadcast_to(x, 3), real()),
    ],
    "along_direction": [case(_norm_gradient, real(3))],
    "setitem": [case(_overwritten, real(2, 3), real(3), real())],
    "concatenate": [
        case(lambda x, y: tg.concatenate([x, y, x]), real(2, 3), real(1, 3)),
        case(lambda x, y: tg.concatenate([x, y], -1), real(2, 3), real(2, 1)),
    ],
    "stack": [
        case(lambda x, y: tg.stack([x, y, x]), real(), real()),
        case(lambda x, y: tg.stack([x, y], -1), real(2, 3), real(2, 3)),
    ],
    "getitem": [
        case(lambda x: x[1], real(3)),
        case(lambda x: x[::-1, None, 1:], real(2, 3)),
        case(lambda x: x[np.array([2, 0, 2, -1])], real(3, 2)),
        case(lambda x: x[[0, 1, 1], ..., [2, 0, 0]], real(2, 2, 3)),
        case(lambda x: x[_MASK], real(2, 3)),
        case(lambda x: x[0] * x[1] + x[0] + x, real(2, 3)),
    ],
    "diagonal": [
        case(tg.diagonal, real(2, 3)),
        case(lambda x: tg.diagonal(x, -1, 2, 0), real(2, 2, 3)),
    ],
    "scatter_add": [
        case(lambda x: tg.pad(x, ((1, 0), (2, 1))), real(2, 3)),
        case(lambda x: tg.diag(x, 1), real(3)),
    ],
    "sort": [
        case(tg.sort, real(2, 4)),
        case(lambda x: tg.sort(x, 0), real(3, 2)),
        case(lambda x: tg.sort(x, None), real(2, 2)),
    ],
    "partition": [
        case(lambda x: tg.partition(x, 2), real(2, 5)),
        case(lambda x: tg.partition(x, [0, -1], 0), real(4, 2)),
    ],
    "cumsum": [case(tg.cumsum, real(2, 3)), case(lambda x: tg.cumsum(x, -2), real(3, 2))],
    "softmax": [
        case(tg.softmax, real(2, 3)),
        case(tg.softmax, real(3)),
        case(lambda x: tg.softmax(x, 0), real(2, 3)),
        case(lambda x: tg.softmax(x, (0, 2)), real(2, 2, 3)),
    ],
    "log_softmax": [
        case(tg.log_softmax, real(2, 3)),
        case(lambda x: tg.log_softmax(x, 0), real(2, 3)),
        case(lambda x: tg.log_softmax(x, None), real(2, 3)),
    ],
    "matmul": [
        case(tg.matmul, real(*a), real(*b))
        for a, b in [
            ((3,), (3,)),
            ((2, 3), (3,)),
            ((3,), (3, 2)),
            ((2, 3), (3, 4)),
            ((2, 4, 3), (3,)),
            ((3,), (2, 3, 4)),
            ((2, 4, 3), (3, 2)),
            ((4, 3), (2, 3, 2)),
            ((2, 1, 2, 3), (3, 3, 1)),
        ]
    ],
    "linear": [
        case(tg.linear, real(4, 3), real(2, 3), real(2)),
        case(tg.linear, real(3), real(2, 3), real(2)),
        case(tg.linear, real(2, 4, 3), real(2, 3), real(2)),
        case(tg.linear, real(4, 3), real(2, 3)),
    ],
    "einsum": [
        case(lambda a, b: tg.einsum("ij,jk->ki", a, b), real(2, 3), real(3, 4)),
        case(lambda a, b: tg.einsum("...ij,...j", a, b), real(2, 2, 3), real(1, 3)),
        case(lambda a, b: tg.einsum("ii,j->j", a, b), real(3, 3), real(2)),
        case(lambda *xs: tg.einsum("i,ij,j->", *xs), real(2), real(2, 3), real(3)),
    ],
    "solve": [
        case(tg.solve, invertible(3, 3), real(3)),
        case(tg.solve, invertible(3, 3), real(2, 3, 2)),
        case(tg.solve, invertible(2, 3, 3), real(3)),
        case(tg.inv, invertible(2, 2)),
    ],
    "solve_triangular": [
        case(tg.solve_triangular, invertible(3, 3), real(3)),
        case(lambda a, b: tg.solve_triangular(a, b, 1, True), invertible(2, 3, 3), real(3, 2)),
        case(lambda a, b: tg.cho_solve((a, True), b), invertible(3, 3), real(2, 3, 1)),
    ],
    "cholesky": [
        case(tg.cholesky, positive_definite(3, 3)),
        case(lambda a: tg.cholesky(a, upper=True), positive_definite(2, 2, 2)),
    ],
    "det": [case(tg.det, inside_one(3, 3)), case(tg.det, real(2, 2, 2)), case(tg.det, real(1, 1))],
    "cofactors": [
        case(_det_gradient, inside_one(3, 3)),
        case(_det_gradient, inside_one(2, 2, 2)),
    ],
    "slogdet": [
        case(lambda a: tg.multiply(*tg.slogdet(a)), full_rank(3, 3)),
        case(lambda a: tg.slogdet(a).logabsdet, full_rank(2, 2, 2)),
    ],
    "eigh": [
        case(lambda a: _joined(tg.eigh(a)), positive_definite(3, 3)),
        case(lambda a: _joined(tg.eigh(a, "U")), positive_definite(2, 2, 2)),
        case(tg.eigvalsh, positive_definite(3, 3)),
        case(lambda a: tg.eigvalsh(a, "U"), positive_definite(2, 2, 2)),
    ],
    "svd": [
        case(function, full_rank(*shape))
        for function in (lambda a: _joined(tg.svd(a, full_matrices=False)), tg.svdvals)
        for shape in [(3, 3), (4, 2), (2, 2, 3)]
    ],
    "complement": [
        case(lambda a: _joined(tg.svd(a)), full_rank(2, 3)),
        case(lambda a: _joined(tg.svd(a)), full_rank(2, 3, 2)),
    ],
    "pinv": [case(tg.pinv, full_rank(*shape)) for shape in [(3, 2), (2, 2, 3), (2, 2)]],
    "conv2d": [
        _windowed(convolution.conv2d, real(*_IMAGES), real(*_KERNELS)),
        _windowed(convolution.conv2d, real(1, 8, 2, 3), real(2, 8, 2, 3), real(2)),
    ],
    "conv2d_input": [
        _windowed(convolution.conv2d_input, real(*_RESULTS), real(*_KERNELS), shape=_IMAGES)
    ],
    "conv2d_weight": [_windowed(convolution.conv2d_weight, real(*_IMAGES), real(*_RESULTS))],
    "max_pool2d": [_windowed(convolution.max_pool2d, real(*_IMAGES))],
    "first_max_pool2d": [_windowed(convolution.first_max_pool2d, real(*_IMAGES))],
    "unfold": [_windowed(convolution.unfold, real(*_IMAGES))],
    "fold": [_windowed(convolution.fold, real(2, 3, 2, 2, *_RESULTS[2:]), shape=_IMAGES)],
    "resample": [
        case(lambda x: F.interpolate(x, 5, mode="linear"), real(2, 1, 3)),
        case(lambda x: F.adaptive_avg_pool2d(x, (2, 3)), real(2, 5, 4)),
    ],
    "recurrent_linear": [
        case(recurrence.recurrent_linear, real(2, 3), real(4, 3), real(4)),
        case(
            lambda h, w, x: recurrence.recurrent_linear(h, w, x, step=1),
            real(2, 3),
            real(4, 3),
            real(3, 2, 4),
        ),
        case(
            lambda h, w: recurrence.recurrent_linear(recurrence.recurrent_linear(h * w[0], w), w),
            real(2, 3),
            real(3, 3),
        ),
    ],
    "lstm_gates": [case(recurrence.lstm_gates, real(3, 8))],
    "gru_gates": [case(recurrence.gru_gates, real(4, 6), real(4, 6))],
    "gru_output": [case(recurrence.gru_output, real(3, 4, 2), real(4, 2))],
    "lstm_memory": [case(recurrence.lstm_memory, real(4, 3, 2), real(3, 2))],
    "lstm_output": [case(recurrence.lstm_output, real(4, 3, 2), real(3, 2))],
    "huber_loss": _reductions_of(F.huber_loss, real(2, 3), real(2, 3)),
    "center": _per_row_and_channel(normalization.center, 1),
    "mean_square": _per_row_and_channel(normalization.mean_square, 1),
    "sum_of_products": _per_row_and_channel(normalization.sum_of_products, 2),
    "rescale": [
        case(normalization.rescale, real(2, 3), real(2, 1)),
        case(normalization.rescale, real(2, 3), real(3), real(3)),
        case(normalization.rescale, real(2, 3, 2), real(3), real(3)),
    ],
    "mse_loss": _reductions_of(tg.mse_loss, real(2, 3), real(2, 3)),
    "binary_cross_entropy": _reductions_of(
        tg.binary_cross_entropy, probability(2, 3), probability(2, 3)
    ),
    "binary_cross_entropy_with_logits": _reductions_of(
        tg.binary_cross_entropy_with_logits, real(2, 3), probability(2, 3)
    ),
    "nll_loss": [
        *_reductions_of(tg.cross_entropy, real(4, 3), distribution(4, 3)),
        *_reductions_of(lambda x, **how: tg.cross_entropy(x, _LABELS, **how), real(4, 3)),
        case(lambda x: tg.cross_entropy(x, _LABELS, [1, 2, 3], label_smoothing=0.1), real(4, 3)),
    ],
}
OP_TABLE["power"] += [
    case(lambda x: x**2 + x**3 + x**-1 + x**0, nonzero(3)),
    case(lambda x: x**0.5 + 2**x, positive(3)),
]
# Both jump where x / y is whole, so these quotients stay between 2 and 3 in size.
for _op in (tg.floor_divide, tg.remainder):
    OP_TABLE[_op.name] = [
        *_elementwise(_op, between(2.4, 2.8), between(1, 1.1)),
        case(_op, between(-2.8, -2.4)(3), between(1, 1.1)(3)),
    ]
OP_TABLE["leaky_relu"] += [case(lambda x: tg.leaky_relu(x, 1.5), nonzero(2, 3))]
OP_TABLE["gammaln"] += [case(tg.gammaln, between(-1.7, -1.3)(3))]
OP_TABLE["elu"] += [case(lambda x: tg.elu(x, 0.5), nonzero(2, 3))]

# These refuse some matrices, such as singular or infinite ones.
OF_MATRICES = {"solve", "solve_triangular", "cholesky", "eigh", "svd", "complement", "pinv"}

# For `pytest.mark.parametrize("name, case", CASES, ids=CASE_IDS)`.
CASES = [(name, case) for name, cases in OP_TABLE.items() for case in cases]
CASE_IDS = [f"{name}-{i}" for name, cases in OP_TABLE.items() for i in range(len(cases))]
