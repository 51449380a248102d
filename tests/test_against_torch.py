"""Values and derivatives against PyTorch, where it is installed."""

import itertools

import numpy as np
import pytest
from oracle import assert_same, variables
from random_graphs import STEPS, random_graph

import tinygrad_edu as tg

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::tinygrad_edu.BroadcastWarning")
SEEDS = range(300)
REDUCTIONS = ["mean", "sum", "none"]


def compare(ours, theirs, *arrays):
    """The value, the gradient, and the gradient of the gradient's squared length."""
    xs, ts = variables(arrays), [torch.tensor(a, requires_grad=True) for a in arrays]
    found, expected = ours(*xs), theirs(*ts)
    assert_same(found, expected.detach().numpy(), 1e-10, 1e-11)
    found.sin().sum().backward()
    first = torch.autograd.grad(expected.sin().sum(), ts, create_graph=True)
    for x, g in zip(xs, first, strict=True):
        assert_same(x.grad, g.detach().numpy(), 1e-9, 1e-10)
        x.grad = None
    gradient = tg.grad(lambda *xs: ours(*xs).sin().sum(), range(len(xs)))
    sum(g.square().sum() for g in gradient(*xs)).backward()
    second = torch.autograd.grad(sum(g.square().sum() for g in first), ts)
    for x, g in zip(xs, second, strict=True):
        assert_same(x.grad, g.numpy(), 1e-8, 1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs(seed):
    graph = random_graph(seed, size=4 + seed % 20)
    compare(graph, lambda *ts: graph(*ts, lib=torch), *graph.inputs(np.random.default_rng(seed)))


def test_the_random_graphs_use_every_kind_of_step():
    used = {step[0] for seed in SEEDS for step in random_graph(seed, 4 + seed % 20).steps}
    assert used == set(STEPS)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "elu", "softplus", "silu", "gelu"])
def test_activations(name):
    compare(getattr(tg, name), getattr(F, name), np.linspace(-8, 8, 30))


def test_the_tanh_form_of_gelu():
    x = np.linspace(-8, 8, 30)
    compare(lambda x: tg.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh"), x)


@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 4, 3), (2, 4, 1, 3)])
@pytest.mark.parametrize("kind", ["indices", "ignoring", "probabilities"])
def test_cross_entropy(shape, kind):
    rng, axis = np.random.default_rng(0), min(1, len(shape) - 1)
    logits = rng.normal(size=shape) * 3
    target = np.array(rng.integers(1, 4, size=shape[:axis] + shape[axis + 1 :]))
    extra = {"ignore_index": -1} if kind == "ignoring" else {}
    if kind == "ignoring" and target.ndim:
        target.flat[0] = -1
    if kind == "probabilities":
        target = tg.softmax(rng.normal(size=shape), axis)
    for reduction, weight, smoothing in itertools.product(
        REDUCTIONS, [None, rng.uniform(0.5, 2, 4)], [0.0, 0.2]
    ):
        options = {"reduction": reduction, "label_smoothing": smoothing, **extra}
        theirs = [torch.tensor(target), weight if weight is None else torch.tensor(weight)]
        compare(
            lambda x: tg.cross_entropy(x, target, weight, **options),  # noqa: B023
            lambda x: F.cross_entropy(x, *theirs, **options),  # noqa: B023
            logits,
        )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    "name, options",
    [
        ("mse_loss", []),
        ("binary_cross_entropy", []),
        ("binary_cross_entropy", ["weight"]),
        ("binary_cross_entropy_with_logits", []),
        ("binary_cross_entropy_with_logits", ["weight"]),
        ("binary_cross_entropy_with_logits", ["weight", "pos_weight"]),
    ],
)
@pytest.mark.parametrize("through_sigmoid", [False, True])
def test_elementwise_losses(name, options, reduction, through_sigmoid):
    rng = np.random.default_rng(1)
    target, weights = rng.random((4, 3)), {option: rng.uniform(0.5, 2, 3) for option in options}

    def loss(lib, convert):
        extra = {option: convert(weight) for option, weight in weights.items()}
        return lambda x: getattr(lib, name)(
            x.sigmoid() if through_sigmoid else x, convert(target), reduction=reduction, **extra
        )

    compare(loss(tg, np.array), loss(F, torch.tensor), rng.uniform(0.1, 0.9, (4, 3)))
