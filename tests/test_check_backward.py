import re

import numpy as np
import pytest

import tinygrad_edu as tg


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def failure(*arguments):
    with pytest.raises(tg.GradientError) as caught:
        tg.check_backward(*arguments)
    return caught.value


def affine(x, w, b):
    return x @ w + b, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    return dout @ w.T, x.T @ dout, dout.sum(0)


def softmax(x):
    out = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    return out, out


def batch_norm(x, gamma, beta, settings):
    settings["running_mean"] += x.mean(0)
    spread = np.sqrt(x.var(0) + settings["eps"])
    unit = (x - x.mean(0)) / spread
    return gamma * unit + beta, (unit, gamma / spread)


def batch_norm_backward(dout, cache):
    unit, factor = cache
    dx = factor * (dout - dout.mean(0) - unit * (dout * unit).mean(0))
    return dx, (dout * unit).sum(0), dout.sum(0)


SQUARE = normal(4, 4), normal(4, 4, seed=1), normal(4)
SLIPS = {
    "ignores dout": (lambda d, x, w: affine_backward(np.ones_like(d), (x, w)), "x", "`dout`"),
    "bias not summed": (lambda d, x, w: (d @ w.T, x.T @ d, d), "b", "sum its gradient"),
    "bias averaged": (lambda d, x, w: (d @ w.T, x.T @ d, d.mean(0)), "b", "0.25 times"),
    "keepdims": (lambda d, x, w: (d @ w.T, x.T @ d, d.sum(0)[None]), "b", "keepdims"),
    "wrong axis": (lambda d, x, w: (d @ w.T, x.T @ d, d.sum(1)), "b", ""),
    "transposed": (lambda d, x, w: (d @ w.T, d.T @ x, d.sum(0)), "w", "transposed"),
    "sign": (lambda d, x, w: (-d @ w.T, x.T @ d, d.sum(0)), "x", "sign"),
    "left as None": (lambda d, x, w: (d @ w.T, x.T @ d, None), "b", "is None"),
    "all None": (lambda d, x, w: (None, None, None), "x", "is None"),
    "one missing": (lambda d, x, w: (d @ w.T, x.T @ d), None, "x, w, b"),
}


@pytest.mark.parametrize("name", SLIPS)
def test_each_slip_fails_with_its_hint(name):
    backward, input, words = SLIPS[name]
    error = failure(affine, lambda dout, cache: backward(dout, *cache), *SQUARE)
    assert error.input == input and words in str(error)


@pytest.mark.parametrize("holder", [np.array, np.float32, np.ndarray.tolist, tg.Tensor])
def test_a_right_backward_passes(holder):
    inputs = normal(20, 30), normal(30, 7), normal(7)
    report = tg.check_backward(affine, affine_backward, *map(holder, inputs))
    assert repr(report) == "check_backward passed: 817 elements of x, w, b"


def test_one_wrong_element_among_many():
    def backward(dout, cache):
        dx, dw, db = affine_backward(dout, cache)
        dw[17, 3] *= 1.001
        return dx, dw, db

    error = failure(affine, backward, normal(20, 30), normal(30, 7), normal(7))
    assert (error.input, error.index) == ("w", (17, 3))


def test_what_a_sum_would_hide():
    x = normal(3, 4)
    tg.check_backward(softmax, lambda d, p: p * (d - (d * p).sum(-1, keepdims=True)), x)
    assert "zero" in failure(softmax, lambda d, p: 0 * d, x).hint
    settings = {"eps": 1e-5, "mode": "train", "running_mean": np.zeros(4)}
    inputs = x, normal(4), normal(4, seed=1), settings
    assert tg.check_backward(batch_norm, batch_norm_backward, *inputs).notes == [
        "held fixed: settings"
    ]
    assert not settings["running_mean"].any()
    failure(batch_norm, lambda d, cache: (0 * d, *batch_norm_backward(d, cache)[1:]), *inputs)


def test_gradcheck_does_not_pass_what_it_cannot_see():
    x, settings = normal(3, 4), {"eps": 1e-5, "running_mean": 0}
    for f in (
        lambda x: softmax(x)[0],
        lambda x: softmax(x)[0].sum(),
        lambda x: batch_norm(x, 2.0, 1.0, settings)[0],
        lambda x: x - x.mean(),
    ):
        with pytest.raises(tg.GradientError, match=r"(?s)cannot see.*input 0.*check_backward"):
            tg.gradcheck(f, x, gradient=np.zeros_like)
    with pytest.raises(tg.GradientError, match="kink"):
        tg.gradcheck(np.abs, np.zeros(3), gradient=np.full(3, 7.0))
    assert tg.gradcheck(np.square, np.zeros(3), gradient=lambda x: 2 * x).elements == 3


def test_code_that_writes_in_place_or_draws_a_mask():
    def forward(x, rate):
        mask = (np.random.rand(*x.shape) > rate) * (x > 0)
        x *= mask
        return x, [mask]

    def backward(dout, cache):
        dout *= cache.pop()
        return dout

    x = normal(5, 6)
    assert tg.check_backward(forward, backward, x, 0.5).inputs == ["x"]
    np.testing.assert_array_equal(x, normal(5, 6))
    failure(forward, lambda dout, cache: dout, x, 0.5)


def test_labels_scalars_dicts_and_several_outputs():
    def picked(scores, y):
        return scores[np.arange(len(y)), y].sum(), (np.eye(scores.shape[1])[y])

    for backward in (lambda d, hot: d * hot, lambda d, hot: (d * hot, None)):
        assert tg.check_backward(picked, backward, normal(3, 4), [0, 3, 1]).inputs == ["scores"]
    assert "`dout`" in failure(picked, lambda d, hot: hot, normal(3, 4), [0, 3, 1]).hint

    def both(a, b):
        return a * b, a + b, (a, b)

    def both_backward(dproduct, dsum, cache):
        return {"da": dproduct * cache[1] + dsum, "db": dproduct * cache[0] + dsum}

    assert tg.check_backward(both, both_backward, 2.0, 3).inputs == ["a", "b"]

    def backward(dout, cache):
        dx, dw, db = affine_backward(dout, cache)
        return dx, {"b": db, "w": dw}

    x, w, b = SQUARE
    report = tg.check_backward(lambda x, p: affine(x, **p), backward, x, {"w": w, "b": b})
    assert report.inputs == ["x", "p['w']", "p['b']"]


def test_a_kink_is_checked_nearby():
    x = np.array([-1.0, 0.0, 2.0])
    assert tg.check_backward(lambda x: (x.clip(0), x), lambda d, x: d * (x > 0), x).kinks == ["x"]
    failure(lambda x: (x.clip(0), x), lambda d, x: d, np.zeros(8))


def test_a_forward_without_a_cache():
    assert "(out, cache)" in str(failure(lambda x: np.tanh(x), lambda d, c: d, normal(2, 3)))
    with pytest.raises(TypeError, match="backward function"):
        tg.check_backward(affine, *SQUARE)


def test_the_message_shows_the_dout_that_gives_its_numbers():
    error = failure(lambda x: (x * x, x), lambda dout, x: 2 * x, 3.0)
    assert re.search(r"dout is 2\n.* 6\n.* 12\n", str(error))
    error = failure(lambda x: (np.cumsum(x), None), lambda dout, _: dout, np.ones(2))
    assert "element [0], where the input is 1, and dout is 1 at element [1] and 0" in str(error)
