"""Programs as people write them give the same with `jit` as without, also on a bad day's data."""

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn, optim, torch

pytestmark = [
    pytest.mark.parametrize("backend", ["numpy", "native"]),
    pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning"),
]


def assert_same(program, backend):
    """`program(compiled)` builds all that it needs, and returns what it has seen."""
    tg.manual_seed(0)
    expected = tg.trees.leaves(program(lambda f: f))
    tg.manual_seed(0)
    found = tg.trees.leaves(program(lambda f: tg.jit(f, backend=backend)))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(np.array(ours), np.array(theirs), rtol=1e-9, atol=1e-12)


def batches(odd_value):
    """The fifth of seven holds the odd value."""
    data = np.random.default_rng(0).normal(size=(7, 5, 3))
    data[4, 1, 1] = odd_value
    return data


@pytest.mark.parametrize("odd_value", [np.nan, np.inf])
def test_a_training_step_meets_a_batch_that_is_not_finite(backend, odd_value):
    def program(compiled):
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
        optimizer = optim.SGD(model.parameters(), lr=0.1)

        @compiled
        def step(x):
            optimizer.zero_grad()
            loss = nn.cross_entropy(model(x), [0, 1, 1, 0, 1])
            loss.backward()
            optimizer.step()
            return loss.detach()

        return [step(x) for x in batches(odd_value)], model.state_dict()

    assert_same(program, backend)


@pytest.mark.parametrize("power", [None, 2])
@pytest.mark.parametrize("place", [lambda h: h.argmax(0), lambda h: h > 0], ids=["rows", "mask"])
def test_a_write_at_places_that_the_data_chooses(backend, place, power):
    def gradient(data):
        x = tg.Tensor(data, requires_grad=True)
        h = x * 2
        h[place(h)] = x[0, 0]
        (h**power if power else h).sum().backward()
        return x.grad

    assert_same(lambda compiled: [*map(compiled(gradient), batches(np.nan))], backend)


def _gradient_of_weights(x, w):
    w.grad = None
    (w * x).sum().backward()
    return [w.grad]


@pytest.mark.parametrize(
    "function",
    [
        _gradient_of_weights,
        lambda x, w: [y := tg.exp(tg.Tensor(x)), y],
        lambda x, w: [(y := tg.exp(tg.Tensor(x)))[:2], y],
        lambda x, w: [x[:2]],
    ],
    ids=["gradient", "twice", "view of a result", "view of an array"],
)
def test_a_write_that_would_show_elsewhere_is_not_lost(backend, function):
    compiled, w = tg.jit(function, backend=backend), tg.ones(3, requires_grad=True)
    for _ in range(5):
        result = compiled(np.ones(3), w)[0]
        with pytest.raises((RuntimeError, ValueError), match=r"returns copies|read-only"):
            result += 1
        own = result.copy()
        own += 1
        np.testing.assert_array_equal(own, result + 1)
    stack = compiled.repeat(3, np.ones(3), w)[0]
    stack *= 0
    assert not stack.any()


def test_float16_data_is_computed_in_float32(backend):
    def squares(x):
        return (tg.Tensor(x) * x).sum(), tg.exp(x[0] / 200)

    data = (300 * batches(1.0)).astype(np.float16)  # whose squares are too large for float16
    compiled = tg.jit(squares, backend=backend)
    for x in data:
        for ours, theirs in zip(compiled(x), squares(x), strict=True):
            assert ours.dtype == theirs.dtype == np.float32
            np.testing.assert_allclose(np.array(ours), np.array(theirs), rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 2), (1, 3), (40, 3)])
def test_a_weight_gets_data_of_another_shape(backend, shape):
    def program(compiled):
        w = torch.arange(6.0).reshape(2, 3).requires_grad_()
        sums, rows = compiled(lambda: w.sum(0).detach()), compiled(lambda: torch.ones(len(w)))
        seen = [(sums(), rows()) for _ in range(5)]
        w.data = torch.ones(shape)
        return seen, [(sums(), rows()) for _ in range(5)]

    assert_same(program, backend)


def test_a_captured_view_is_taken_again_after_a_write(backend):
    def program(compiled):
        w, seen = tg.ones(3), []
        double = compiled(lambda: view * 2)
        for _ in range(3):
            w += 1
            view = w[:2]
            seen += [double() for _ in range(4)]
        return seen

    assert_same(program, backend)


def test_a_view_from_outside_cannot_follow_a_write(backend):
    w, other = torch.ones(3), torch.ones(3)

    @tg.jit(backend=backend)
    def doubled(view):
        w.mul_(2)
        return view.sum()

    for _ in range(4):
        assert doubled(other[:2]) == 2
    with pytest.raises(tg.TraceError, match="reads a view of it that was taken outside"):
        doubled(w[:2])
    assert w.tolist() == [16, 16, 16]
