import functools
import linecache
import re

import numpy as np
import pytest
from op_table import CASE_IDS, CASES

import tinygrad_edu as tg
from tinygrad_edu import nn


def leaf(value, name=None):
    return tg.Tensor(value, requires_grad=True, name=name)


def said(step, caption):
    return [text for found, text in step.lines if found.strip() == caption]


def rules(op, *inputs, **options):
    output = op(*map(leaf, inputs, "pq"), **options)
    return said(tg.explain(output, names={"r": output})[0], "rule")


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
    assert rules(op, 2.0, 3.0) == ["grad * q", "p * grad"]


def test_a_lambda_made_by_a_lambda():
    scaled = lambda k: lambda grad, output, x: k * grad  # noqa: E731
    step = tg.explain(tg.register_op("five", lambda x: 5 * x, scaled(5))(leaf(1.0)))[0]
    assert (said(step, "rule"), said(step, "where")) == (["5 * grad"], [])


def power_rule(k, grad, output, x):
    """Not shown."""
    slope = k * x ** (k - 1)
    return grad * slope


class Doubling:
    def __call__(self, grad, output, x):
        return 2 * grad


def test_functions_partials_and_objects():
    cube = tg.register_op("cube", lambda x: x**3, functools.partial(power_rule, 3))
    step = tg.explain(cube(leaf(2.0, "h")))[0]
    assert said(step, "rule") == ["slope = 3 * h ** (3 - 1)\nreturn grad * slope"]
    assert said(step, "where") == ["h = 2"]
    for rule in Doubling(), Doubling().__call__:
        assert rules(tg.register_op("double", lambda x: 2 * x, rule), 1.0) == ["2 * grad"]


def test_a_rule_with_no_source_is_traced():
    rule = eval("lambda grad, output, x: grad * (1 - output) * np.cos(x)")
    assert rules(tg.register_op("typed", np.sin, rule), 1.0) == ["grad * (1 - r) * cos(p)"]
    rule = eval("lambda grad, output, x: np.asarray(grad) * 2")
    assert "not available" in rules(tg.register_op("opaque", np.sin, rule), 1.0)[0]


@pytest.mark.parametrize(
    ("stored", "shown"),
    [("grad*np.cos(x)", "grad * np.cos(p)"), ("grad*np.tan(x)", "grad * cos(p)")],
)
def test_a_notebook_cell_and_an_edited_file(stored, shown, monkeypatch):
    name, start = f"<cell {stored}>", "lambda grad, output, x: "
    monkeypatch.setitem(linecache.cache, name, (0, None, [start + stored], name))
    rule = eval(compile(start + "grad*np.cos(x)", name, "eval"))
    assert rules(tg.register_op("sine", np.sin, rule), 1.0) == [shown]


@pytest.mark.parametrize(("name", "case"), CASES, ids=CASE_IDS)
def test_built_in_rules_are_in_public_ops_and_the_users_names(name, case):
    inputs = [leaf(x, f"in{n}") for n, x in enumerate(case.inputs(np.random.default_rng(0)))]
    for step in tg.explain(case.function(*inputs)):
        for rule in said(step, "rule"):
            called = set(re.findall(r"(\w+)\(", rule))
            public = {*dir(tg), *dir(np), *dir(np.linalg), "fold", "unfold", "conv2d"}
            # Some ops occur only in the graph of a gradient, and undo one another.
            helpers = set() if step.op in public or name == "max_pool2d" else {*tg.registered_ops()}
            assert called <= public | helpers, step
            assert "\n" not in rule and not re.search(r"\b(x|y|b)\b(?![=,'-])", rule), step
        for line in "\n".join(said(step, "where")).splitlines():
            label = line.split(" = ")[0]
            assert label in step.title and label in " ".join(said(step, "rule")), step


def test_a_rule_is_in_the_students_names():
    x = leaf(2.0)
    h = 3 * x
    step = tg.explain(h * h + h, names=locals())[-1]
    assert (said(step, "rule"), said(step, "where")) == (["grad * 3"], [])
    y, x = leaf(2.0, "y"), leaf(5.0, "x")  # the other way round in the rule's own source
    step = tg.explain(y * x)[0]
    assert (said(step, "rule"), said(step, "where")) == (
        ["grad * x", "grad * y"],
        ["x = 5", "y = 2"],
    )
    assert rules(lambda p: (-2) ** tg.floor_divide(p, 1) * -3, 2.0) == ["grad * -3"]


def overwriting_rule(grad, output, x):
    x = np.asarray(x) + 0
    slope = 2 * x
    return grad * slope * np.ones(output.shape)


def test_a_rules_own_variables_give_way_to_the_students():
    op = tg.register_op("twice", np.square, overwriting_rule)
    slope, x, grad = leaf(3.0), leaf(1.0), leaf(1.0)
    step = tg.explain(op(slope) + x + grad, names=locals())[-1]
    assert said(step, "rule")[0].split("\n") == [
        "x_ = slope",
        "x_ = np.asarray(x_) + 0",
        "slope_ = 2 * x_",
        "return incoming_grad * slope_ * np.ones(t1.shape)",
    ]
    assert said(step, "where") == ["slope = 3"]


def test_each_operand_has_a_name_of_its_own():
    steps = tg.explain(leaf(1.0, "w") * leaf(2.0, "w") * np.array([3.0, 4.0]))
    assert [step.title.split(": ")[1] for step in steps] == [
        "t2 = multiply(t1, data1)",
        "t1 = multiply(w, w#2)",
    ]
    assert said(steps[0], "where") == ["data1 = [3, 4]"]


def test_reshape_and_max_pooling_show_only_what_they_use():
    x = leaf(np.arange(4.0).reshape(1, 1, 2, 2), "x")
    reshape, pool = tg.explain(nn.MaxPool2d(2)(x).reshape(-1))
    assert (said(reshape, "rule"), said(reshape, "where")) == (
        ["reshape(grad, shape=(1, 1, 1, 1))"],
        [],
    )
    assert said(pool, "rule") == [
        "grad at the largest element of each window of x, and 0 elsewhere"
    ]
    assert said(pool, "inside") == ["MaxPool2d, max_pool2d"]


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
    assert len(tg.explain(x)) == 0 and "svg" in tg.explain(x).html()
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
    assert rules(tg.matmul, matrix, matrix) == ["grad @ q.T", "p.T @ grad"]
    assert rules(tg.matmul, [1.0, 2.0], [3.0, 4.0]) == ["grad * q", "grad * p"]
    assert rules(tg.mean, matrix) == ["broadcast_to(grad / 4, shape=(2, 2))"]
