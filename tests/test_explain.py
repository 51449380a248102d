import functools
import linecache

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn


def leaf(value, name=None):
    return tg.Tensor(value, requires_grad=True, name=name)


def said(step, caption):
    return [text for found, text in step.lines if found.strip() == caption]


def rules(op, *inputs, **options):
    return said(tg.explain(op(*map(leaf, inputs), **options))[0], "rule")


def test_a_reused_value_waits_and_adds_up():
    x = leaf(2.0)
    h = 3 * x
    steps = tg.explain(h * h + h, names=locals())
    assert [step.op for step in steps] == ["add", "multiply", "multiply"]
    assert [step.grad for step in steps] == [1, 1, 13]
    assert said(steps[0], "waiting") == [
        "h is waiting for step 2 (multiply), so its multiply cannot take its turn yet"
    ]
    assert "1 + 6 = 7 so far" in said(steps[1], "total")[0]
    assert "7 + 6 = 13, now complete" in said(steps[1], "total")[1]
    assert said(steps[1], "waiting") == []
    assert said(steps[2], "total") == ["gradient of x = 39"]
    assert all(str(step) in str(steps) for step in steps)


def test_broadcasting_is_shown():
    step = tg.explain(leaf([[1.0], [2.0]], "x") * np.array([[1, 2, 3]]))[0]
    assert said(step, "gives") == ["[[1, 2, 3], [1, 2, 3]]"]
    assert "axis 1" in said(step, "summed")[0]
    assert said(step, "total") == ["gradient of x = [[6], [6]]"]


def test_grad_is_left_alone_and_agrees_with_backward():
    tg.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    loss = nn.cross_entropy(model(np.linspace(0, 1, 72).reshape(2, 1, 6, 6)), [0, 2])
    steps = tg.explain(loss)
    assert loss.grad is None and all(p.grad is None for p in model.parameters())
    loss.backward()
    for step in steps:
        np.testing.assert_array_equal(step.grad, step.node.grad)
    before = model[0].weight.grad.numpy()
    tg.explain(loss)
    np.testing.assert_array_equal(model[0].weight.grad, before)


def test_a_zero_gradient_stays_zero():
    x = leaf([0.0, 4.0], "x")
    assert said(tg.explain(tg.where(x > 0, tg.sqrt(x), 0))[-1], "total") == [
        "gradient of x = [0, 0.25]"
    ]


def test_lambdas_that_share_a_line():
    op = tg.register_op("p", np.dot, lambda g,o,a,b: g*b, lambda g,o,a,b: a  * g)  # fmt: skip
    assert rules(op, 2.0, 3.0) == ["g*b", "a  * g"]
    assert "b (input 2) = 3" in str(tg.explain(op(leaf(2.0), 3)))


def test_a_lambda_made_by_a_lambda():
    scaled = lambda k: lambda grad, output, x: k * grad  # noqa: E731
    step = tg.explain(tg.register_op("five", lambda x: 5 * x, scaled(5))(leaf(1.0)))[0]
    assert (said(step, "rule"), said(step, "where")) == (["k * grad"], ["k = 5"])


def power_rule(k, grad, output, x):
    """Not shown."""
    slope = k * x ** (k - 1)
    return grad * slope


class Doubling:
    def __call__(self, grad, output, x):
        return 2 * grad


def test_functions_partials_and_objects():
    cube = tg.register_op("cube", lambda x: x**3, functools.partial(power_rule, 3))
    step = tg.explain(cube(leaf(2.0)))[0]
    assert said(step, "rule") == ["slope = k * x ** (k - 1)\nreturn grad * slope"]
    assert said(step, "where") == ["k = 3\nx (input 1) = 2"]
    for rule in Doubling(), Doubling().__call__:
        assert rules(tg.register_op("double", lambda x: 2 * x, rule), 1.0) == ["2 * grad"]


def test_a_rule_with_no_source_is_traced():
    rule = eval("lambda grad, output, x: grad * (1 - output) * np.cos(x)")
    assert rules(tg.register_op("typed", np.sin, rule), 1.0) == ["grad * (1 - output) * cos(x)"]
    rule = eval("lambda grad, output, x: np.asarray(grad) * 2")
    assert "not available" in rules(tg.register_op("opaque", np.sin, rule), 1.0)[0]


@pytest.mark.parametrize(
    ("stored", "shown"), [("grad*np.cos(x)", "grad*np.cos(x)"), ("grad*np.tan(x)", "grad * cos(x)")]
)
def test_a_notebook_cell_and_an_edited_file(stored, shown, monkeypatch):
    name, start = f"<cell {stored}>", "lambda grad, output, x: "
    monkeypatch.setitem(linecache.cache, name, (0, None, [start + stored], name))
    rule = eval(compile(start + "grad*np.cos(x)", name, "eval"))
    assert rules(tg.register_op("sine", np.sin, rule), 1.0) == [shown]


def test_every_built_in_rule_has_a_source():
    from tinygrad_edu.viz.rule_text import _source

    for op in tg.registered_ops().values():
        for rule in filter(None, op.rules):
            code = getattr(rule, "func", rule).__code__
            assert _source(code, code.co_filename), op


@pytest.mark.parametrize("shape", ["chain", "reuse", "stack"])
def test_text_grows_in_proportion(shape):
    def length(n):
        w = y = leaf(1.0)
        if shape == "stack":
            return len(str(tg.explain(tg.stack([w * i for i in range(n)]))))
        for _ in range(n):
            y = y * (w if shape == "reuse" else 1)
        return len(str(tg.explain(y)))

    assert length(2000) < 12 * length(200)


def test_outputs_of_other_kinds():
    x = leaf([1.0, 2.0], "x")
    assert "x = [2, 20]" in str(tg.explain(x * 2, gradient=[1, 10]))
    assert len(tg.explain(x)) == 0 and "<svg" in tg.explain(x).html()
    with pytest.raises(RuntimeError, match="requires_grad"):
        tg.explain(tg.Tensor(1.0) * 2)
    with pytest.raises(ValueError, match="shape"):
        tg.explain(x * 2, gradient=[1, 2, 3])


def test_made_up_names_avoid_the_users():
    assert "t2 = exp(t1)" in str(tg.explain(leaf(1.0, "t1").exp()))


def test_save_refuses_another_format(tmp_path):
    with pytest.raises(ValueError, match=r"\.html"):
        tg.explain(leaf(1.0) * 2).save(tmp_path / "steps.png")
    assert not list(tmp_path.iterdir())


def test_a_built_in_rule_shows_the_case_that_applies():
    matrix = np.ones((2, 2))
    assert rules(tg.matmul, matrix, matrix) == ["grad @ b.T", "a.T @ grad"]
    assert rules(tg.matmul, [1.0, 2.0], [3.0, 4.0]) == ["grad * b", "grad * a"]
    assert rules(tg.mean, matrix) == ["broadcast_to(grad / 4, shape=(2, 2))"]
