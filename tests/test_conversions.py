"""A graph is never dropped in silence."""

import collections
import math
import statistics
import types

import numpy as np
import pytest
from scipy import stats

import tinygrad_edu as tg
from tinygrad_edu import Tensor


def run(code, in_function):
    t, v = Tensor(0.5, requires_grad=True), Tensor([2.0, 3.0], requires_grad=True) * 1
    names = {"t": t, "v": v, "both": [v, v], "holder": types.SimpleNamespace(v=v, both=[v, v])}
    if in_function:
        exec(f"def f(t, v, both, holder):\n    {code}", scope := dict(globals()))
        return scope["f"](**names)
    exec(code, {**globals(), **names})


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    "code, caller",
    [
        ("t * math.exp(t)", "math.exp"),
        ("math.hypot(float(t), t)", "math.hypot"),
        ("float(math.sin(t))", "math.sin"),
        ("float = math.exp; float(t)", "float"),
        ("[math.exp(x) for x in v]", "math.exp"),
        ("list(map(math.exp, v))", "list"),
        ("math.fsum(v)", "math.fsum"),
        ("np.float64(t)", "np.float64"),
        ("np.array([[v[0], 0], [0, v[1]]])", "np.array"),
        ("np.array([t, t], dtype=float)", "np.array"),
        ("np.array(both)", "np.array"),
        ("np.array(both[:2])", "np.array"),
        ("np.asarray(both)", "np.asarray"),
        ("np.asarray(both[:2])", "np.asarray"),
        ("np.asarray(both + both)", "np.asarray"),
        ("np.asarray(holder.both)", "np.asarray"),
        ("np.asarray((v, v))", "np.asarray"),
        ("np.asarray([v for _ in 'ab'])", "np.asarray"),
        ("np.asarray([2 * x for x in both])", "np.asarray"),
        ("np.asarray(list(both))", "np.asarray"),
        ("np.asarray((lambda: [v, 2 * v])())", "np.asarray"),
        ("np.asarray({0: both}[0])", "np.asarray"),
        ("np.exp([t, t])", "np.exp"),
        ("np.ones(2) * [t, t]", "this line"),
        ("np.zeros(2)[0] = t", "plain array"),
        ("np.zeros((2, 2))[0] = v", "plain array"),
        ("np.zeros(2).fill(t)", "fill"),
        ("t - stats.norm.logpdf(t)", "scipy.*logpdf"),
        ("statistics.fmean(v)", "fmean"),
        ("tg.exp(collections.deque(both))", "np.asarray"),
    ],
)
def test_a_conversion_that_nobody_asked_for_is_refused(code, caller, in_function):
    with pytest.raises((TypeError, ValueError)) as caught:
        run(code, in_function)
    error = caught.value if caught.type is not ValueError else caught.value.__cause__  # NumPy's
    assert isinstance(error, TypeError)
    with pytest.raises(TypeError, match=f"{caller}.* would drop the graph.*detach"):
        raise error
    with tg.no_grad():
        run(code, in_function)


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "assert float(t) == t.item() == t.numpy() == t.tolist() == 0.5",
        "assert float(t if v[0] > 0 else v[0]) + float(v.sum() * 2) == 10.5",
        "assert math.exp(float(t)) > 1",
        "assert [float(x) for x in v] == list(map(float, v)) == [2, 3]",
        "convert = float; assert [convert(x) for x in v] == [2, 3]",
        "assert np.asarray(v).sum() == np.array(v).sum() == np.array(v, dtype='f').sum() == 5",
        "assert np.asarray(holder.v).sum() == np.asarray(both[0], float).sum() == 5",
        "assert np.asarray(tg.stack([t, t])).sum() == np.asarray(v * [0.5, 0]).sum() == 1",
        "assert np.asarray(v[:1]) == np.array(v, copy=None)[0] == 2",
        "assert sum(np.asarray(x).sum() for x in both) == 10",
        "assert np.int64(v[0]) == int(v[0]) == np.asarray(v, int)[0] == 2",
        "assert f'{t:.1f}' == '%.1f' % t == '0.5' and not math.isnan(t)",
        "np.testing.assert_allclose([v, v], [[2, 3]] * 2)",
        "loss = v.sum(); loss.backward(); assert np.mean([loss, loss]) == math.fabs(loss) == 5",
    ],
)
def test_what_is_asked_for_is_given(code, in_function):
    run(code, in_function)


def test_a_leaf_stays_guarded_after_backward():
    x = Tensor(1.0, requires_grad=True)
    (x * x).backward()
    with pytest.raises(TypeError, match=r"math\.exp"):
        math.exp(x)


def test_an_integer_may_be_taken_inside_grad():
    assert tg.grad(lambda x: x * np.int64(x) * int(x))(3.5) == 9


def test_matplotlib_may_look():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    x = Tensor([1.0, 2.0], requires_grad=True)
    axes.imshow(tg.outer(x, x))
    axes.scatter(x, [x[0], x[1]])
    assert np.asarray(axes.plot(x, x * x)[0].get_xydata()).tolist() == [[1, 1], [2, 4]]


__all__ = ["collections", "statistics", "stats"]  # used by the code in the strings


def test_printing_and_testing_a_value_inside_grad():
    def f(x):
        assert not math.isnan(x) and "%.1f" % x == "3.0"  # noqa: UP031
        return x * x

    assert tg.grad(f)(3.0) == 6
