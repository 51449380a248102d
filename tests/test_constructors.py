"""The functions that make new tensors."""

import numpy as np
import pytest

import tinygrad_edu as tg

X = np.ones((2, 3), np.float32)
MAKERS = {
    "tensor": lambda **kw: tg.tensor([[1, 2, 3], [4, 5, 6]], **kw),
    "zeros": lambda **kw: tg.zeros(2, 3, **kw),
    "ones": lambda **kw: tg.ones((2, 3), **kw),
    "full": lambda **kw: tg.full([2, 3], 7, **kw),
    "linspace": lambda **kw: tg.linspace([0, 1, 2], 5, 2, **kw),
    "eye": lambda **kw: tg.eye(2, 3, **kw),
    "rand": lambda **kw: tg.rand(2, 3, **kw),
    "randn": lambda **kw: tg.randn(np.array([2, 3]), **kw),
    "randint": lambda **kw: tg.randint(5, (2, 3), **kw),
    "zeros_like": lambda **kw: tg.zeros_like(X, **kw),
    "ones_like": lambda **kw: tg.ones_like([[1, 2, 3]] * 2, **kw),
    "full_like": lambda **kw: tg.full_like(tg.tensor(X), 2, **kw),
    "rand_like": lambda **kw: tg.rand_like(X > 0, **kw),
    "randn_like": lambda **kw: tg.randn_like(tg.tensor(X, requires_grad=True), **kw),
    "randint_like": lambda **kw: tg.randint_like(X, 3, 9, **kw),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_each_makes_a_leaf_of_its_own(make):
    plain = make()
    assert (type(plain), plain.shape, plain.requires_grad) == (tg.Tensor, (2, 3), False)
    plain[0, 0] = 0
    assert make(dtype=np.float32).dtype == make(dtype="float16").dtype == np.float32
    leaf = make(requires_grad=True)
    (3 * leaf).sum().backward()
    assert leaf.op is None and (leaf.grad == 3).all()
    with pytest.raises(TypeError, match="float"):
        make(dtype=int, requires_grad=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.zeros(3),
        lambda m: m.zeros(()),
        lambda m: m.ones((2, 0), dtype=bool),
        lambda m: m.full((2, 2), 7),
        lambda m: m.full(3, [1.5, 2, 3]),
        lambda m: m.arange(4),
        lambda m: m.arange(1, 2, 0.25),
        lambda m: m.arange(5, 0, -2, dtype=np.float32),
        lambda m: m.linspace(0, 1),
        lambda m: m.linspace(-3, 3, 5, dtype=int),
        lambda m: m.linspace([0, 1], 4, 3, endpoint=False, axis=1),
        lambda m: m.eye(3, k=-1),
        lambda m: m.full_like([1, 2], 3),
        lambda m: m.ones_like(X),
    ],
)
def test_values_are_numpys(call):
    np.testing.assert_array_equal(call(tg).numpy(), call(np), strict=True)


def test_gradients_reach_a_fill_value_and_the_ends_of_a_linspace():
    x = tg.tensor(2.0, requires_grad=True)
    (tg.full((2, 3), x).sum() + tg.linspace(x, 5 * x, 3).sum()).backward()
    assert x.grad == 6 + 9
    with pytest.raises(TypeError, match="linspace"):
        tg.arange(x)


def test_random_numbers_have_their_distributions():
    tg.manual_seed(0)
    uniform, normal, dice = tg.rand(20_000), tg.randn(20_000), tg.randint(1, 7, 1000)
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.01
    assert abs(normal.mean()) < 0.03 and abs(normal.std() - 1) < 0.03
    assert set(dice.tolist()) == {1, 2, 3, 4, 5, 6}


@pytest.mark.parametrize("shape", [(), (4,)])
def test_jit_draws_the_fresh_numbers_that_eager_code_draws(shape):
    def noisy(x):
        noise = tg.randn_like(x) + tg.rand(shape, dtype=np.float32) + tg.randint(100, shape)
        return x * tg.ones(shape) + noise + tg.full(shape, x.sum())

    def draws(function):
        tg.manual_seed(3)
        return [function(tg.full(shape, float(i))).numpy() for i in range(5)]

    eager = draws(noisy)
    assert len({float(draw.sum()) for draw in eager}) == 5
    np.testing.assert_allclose(draws(tg.jit(noisy)), eager, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.zeros(2.5), "whole numbers"),
        (lambda: tg.zeros((2, 3), float), "dtype="),
        (lambda: tg.ones(X), "zeros_like"),
        (lambda: tg.randn(2, -1), "at least 0"),
        (lambda: tg.rand(2, dtype=int), "randint"),
        (lambda: tg.randint(10, 3), "size=3"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
