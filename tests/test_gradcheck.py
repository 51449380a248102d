import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from op_table import CASE_IDS, CASES, OP_TABLE

import tinygrad_edu as tg
from tinygrad_edu import nn, randomness
from tinygrad_edu.core.backprop import dense


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def sine(rule):
    return tg.register_op("my_sin", np.sin, rule)


def slipped(factor=1.001):
    return sine(lambda grad, output, x: grad * np.cos(x) * factor)


def failure(*args, **kwargs):
    with pytest.raises(tg.GradientError) as caught:
        tg.gradcheck(*args, **kwargs)
    return caught.value


@pytest.mark.parametrize("name, case", CASES, ids=CASE_IDS)
def test_every_built_in_rule_passes(name, case):
    assert name in tg.gradcheck(case.function, *case.inputs(np.random.default_rng(0))).ops


RULES = [
    (name, position)
    for name in OP_TABLE
    for position, rule in enumerate(tg.registered_ops()[name].rules)
    if rule
]


@pytest.mark.parametrize("name, position", RULES)
def test_a_slip_planted_in_each_built_in_rule_is_named(name, position, monkeypatch):
    op = tg.registered_ops()[name]
    right = op.rules[position]

    def wrong(grad, *args, **options):
        part = right(grad, *args, **options)
        if op.traits.variadic:
            return [1.001 * piece for piece in part]
        is_flat = name in ("sign", "floor_divide") or name.startswith("round_")
        return 0.001 * grad if is_flat else 1.001 * dense(part)

    monkeypatch.setattr(op, "rules", (*op.rules[:position], wrong, *op.rules[position + 1 :]))
    blamed = set()
    for case in OP_TABLE[name]:
        try:
            tg.gradcheck(case.function, *case.inputs(np.random.default_rng(0)))
        except tg.GradientError as error:
            blamed.add(error.op)
            break
    assert blamed == {name}


@pytest.mark.parametrize("size", [3, 200])
@pytest.mark.parametrize("inner", [1e-30, 1e-9, 1, 1e9])
@pytest.mark.parametrize("outer", [1e-30, 1, 1e30])
def test_scale_changes_nothing(size, inner, outer):
    x, bad = normal(size) * inner, slipped()
    assert not tg.gradcheck(lambda x: outer * np.tanh(np.sin(x / inner)).sum(), x).kinks
    assert failure(lambda x: outer * np.tanh(bad(x / inner)).sum(), x).op == "my_sin"


AWKWARD = {
    "huge offset": (lambda x: np.sin(x) + 1e15, normal(5)),
    "cancelled offset": (lambda x: (x + 1e14) - 1e14, normal(5)),
    "constant sum": (lambda x: 1e12 * (tg.softmax(x).sum() - 1), normal(5)),
    "saturated": (lambda x: np.tanh(x) + tg.sigmoid(x) + tg.elu(x), [-800, -40, -18, 9, 19, 40.0]),
    "naive softplus": (lambda x: np.log(1 + np.exp(x)), [-40, -36, -30, -20, 0, 30.0]),
    "naive sigmoid": (lambda x: 1 / (1 + np.exp(-x)), [-800, 0, 800.0]),
    "fast wave": (lambda x: np.sin(1e6 * x), normal(5)),
    "far wave": (np.sin, 1e8 + normal(5)),
    "wide range": (lambda x: np.log(x).sum(), np.logspace(-100, 100, 90)),
    "edge of the domain": (lambda x: np.log(1 - x), [1 - 1e-9, 0.5]),
    "root at zero": (lambda x: np.sqrt(x).sum(), [0.0, 4.0]),
    "near a pole": (lambda x: 1 / (x - 1), [1 + 1e-7]),
    "tiny probability": (lambda p: tg.binary_cross_entropy(p, [2e-10, 1e-9]), [3e-10, 7e-10]),
    "near a kink": (lambda x: tg.relu(x - 1).sum(), 1 + np.logspace(-15, -2, 14)),
    "masked": (lambda x: tg.where(x > 0, np.sqrt(x), 0), [-1.0, 0.0, 4.0]),
    "-inf": (tg.log_softmax, [0.3, -np.inf, 1.0]),
    "step": (lambda x: np.sign(x) + np.floor(x) + (x > 0) * x, [0.0, 1.0, 0.5]),
    "ties": (lambda x: x.max() + tg.maximum(x, x).sum(), [1.0, 3.0, 3.0, 3.0]),
    "many kinks": (lambda x: abs(x).sum() + tg.norm(x) + x.std(), np.zeros(100)),
    "harmless detach": (lambda x: (e := np.exp(x - x.max().item())) / e.sum(), normal(6)),
    "float32": (lambda x: np.exp(x.astype(np.float32)), normal(40).astype(np.float32)),
    "several outputs": (lambda x: {"a": x.sum(), "b": (x * x, x.argmax())}, normal(2, 3)),
    "inner grad": (tg.grad(lambda x: np.tanh(x).sum()), normal(3)),
    "integers only": (lambda x: x**3, [1, 2]),
    "a number": (np.exp, 1.5),
    "a dict": (lambda p: p["a"] * p["b"], {"a": 2.0, "b": normal(2)}),
    "ill-conditioned": (tg.inv, 1 / (1 + np.add.outer(np.arange(6), np.arange(6)))),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_no_false_alarm(name):
    assert tg.gradcheck(*AWKWARD[name]).elements > 0


def test_users_ops_with_rounding_inside_pass():
    single = tg.register_op(
        "single", lambda x: np.sin(x.astype(np.float32)), lambda g, y, x: g * np.cos(x)
    )
    naive = tg.register_op(
        "naive", lambda x: np.log(1 + np.exp(x)), lambda g, y, x: g / (1 + np.exp(-x))
    )
    assert tg.gradcheck(single, normal(300)).ops == ["single"]
    assert tg.gradcheck(naive, np.linspace(-45, 45, 15)).ops == ["naive"]
    assert tg.gradcheck(slipped(1 + 1e-7), normal(300)).ops == ["my_sin"]


@pytest.mark.parametrize("size", [1, 1000])
def test_a_kink_is_a_kink_and_hides_no_fault(size):
    report = tg.gradcheck(tg.relu, np.zeros(size))
    assert report.kinks == ["relu"] and "kink" in str(report)
    for rule in (
        lambda g, y, x: g * (x > 0) * 1.001 + g * (x < 0) * 0.001,
        lambda g, y, x: g * (x > 0) + 3 * g * (x == 0),
        lambda g, y, x: g * (y / x),
    ):
        ramp = tg.register_op("ramp", lambda x: np.maximum(x, 0), rule)
        assert failure(ramp, np.zeros(size)).op == "ramp"


def test_kinks_that_cancel_give_a_wrong_gradient():
    error = failure(lambda z: tg.relu(z) - z + np.log1p(np.exp(-abs(z))), 0.0)
    assert (error.op, error.analytic, error.numeric) == (None, -1, pytest.approx(-0.5))
    assert "kinks" in error.hint


@pytest.mark.parametrize(
    "rule, hint",
    [
        (lambda g, y, x: -g * np.cos(x), "sign"),
        (lambda g, y, x: 2 * g * np.cos(x), "constant factor: 2 "),
        (lambda g, y, x: np.cos(x), "incoming gradient"),
        (lambda g, y, x: abs(g) * np.cos(x), "incoming gradient"),
        (lambda g, y, x: g * 0, "zero"),
    ],
)
@pytest.mark.parametrize("shape", [(), (4,), (30, 30)])
def test_hints(rule, hint, shape):
    error = failure(sine(rule), normal(*shape))
    assert error.op == "my_sin" and hint in str(error)


@pytest.mark.parametrize("size", [5, 100_000])
def test_one_wrong_element_behind_a_larger_term(size):
    x, factor = normal(size), np.ones(size)
    factor[3] = 1.001
    bad = slipped(factor)
    error = failure(lambda x: (bad(x) + 1e15 * x).sum(), x)
    assert (error.op, error.index, error.hint) == ("my_sin", (3,), None)
    assert error.numeric == pytest.approx(np.cos(x[3]))
    assert error.analytic == pytest.approx(1.001 * np.cos(x[3]))
    assert pickle.loads(pickle.dumps(error)).op == "my_sin"


def test_one_wrong_input_and_a_wrong_shape():
    times = tg.register_op("times", np.multiply, lambda g, z, x, y: g * y, lambda g, z, x, y: g * y)
    assert failure(times, normal(3), normal(3, seed=1)).input == 1
    assert failure(sine(lambda g, y, x: g[:2]), normal(3)).op == "my_sin"
    flip = tg.register_op("turn", np.transpose, lambda g, y, x: g)
    assert failure(lambda x: flip(x).sum(), normal(9, 9)).op == "turn"


@pytest.mark.parametrize("cut", [tg.Tensor.detach, tg.Tensor.numpy, tg.Tensor])
@pytest.mark.parametrize("size", [3, 500])
def test_a_cut_graph(cut, size):
    error = failure(lambda x: 1e6 * x + x * cut(x), normal(size))
    assert error.op is None and "input 1 of multiply" in error.hint
    assert "detach" in failure(lambda x: np.sin(cut(x)).sum(), normal(size)).hint


def test_higher_orders():
    assert tg.gradcheck(lambda x: tg.softmax(x * np.tanh(x)), normal(3), order=3).order == 3
    assert tg.gradcheck(lambda x: tg.relu(x) ** 2 + x, [0.0, 1.0], order=2).kinks
    assert tg.gradcheck(lambda x: x.sum(), normal(3), order=3).order == 3
    for rule in (
        lambda g, y, x: g * np.cos(np.asarray(x)),
        lambda g, y, x: g * np.i0(x * 0) * np.cos(x),
    ):
        frozen = sine(rule)
        assert tg.gradcheck(frozen, normal(3)).order == 1
        assert failure(lambda x, op=frozen: op(x) + 1e12 * x**3, normal(3), order=2).op == "my_sin"
    cosine = tg.register_op("my_cos", np.cos, lambda g, y, x: g * np.sin(x))
    assert failure(sine(lambda g, y, x: g * cosine(x)), normal(3), order=2).op == "my_cos"


def test_a_large_relu_network():
    tg.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    x, labels, bad = normal(32, 784), np.arange(32) % 10, slipped()
    report = tg.gradcheck(lambda: nn.cross_entropy(model(x), labels), wrt=model.parameters())
    assert report.elements == 101_770 and "linear" in report.ops
    error = failure(lambda: nn.cross_entropy(bad(model(x)), labels), wrt=model.parameters())
    assert error.op == "my_sin"


@pytest.mark.parametrize("calls_until_error", [None, 1, 30])
def test_a_float32_model_is_left_as_found(calls_until_error):
    tg.manual_seed(0)
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 2)
    model, x, calls = nn.Sequential(*layers).astype(np.float32), normal(8, 3).astype("f"), []
    model(x).sum().backward()
    tensors = [*model.parameters(), *model.buffers(), randomness.key]
    before = [(t.numpy().tobytes(), t.dtype, t.grad, t.requires_grad) for t in tensors]

    def loss(x, labels):
        calls.append(model(x))
        if len(calls) == calls_until_error:
            raise ValueError("midway")
        return nn.cross_entropy(calls[-1], labels)

    if calls_until_error:
        with pytest.raises(ValueError, match="midway"):
            tg.gradcheck(loss, x, np.arange(8) % 2, wrt=model)
    else:
        assert "random" in str(tg.gradcheck(loss, x, np.arange(8) % 2, wrt=model, order=2))
    for t, (data, dtype, grad, wanted) in zip(tensors, before, strict=True):
        assert (t.numpy().tobytes(), t.dtype, t.requires_grad) == (data, dtype, wanted)
        assert t.grad is grad


def test_labels_are_passed_on():
    for labels in ([0, 2], np.array([0.0, 2.0])):
        assert "log_softmax" in tg.gradcheck(tg.cross_entropy, normal(2, 3), labels).ops
    assert tg.gradcheck(tg.binary_cross_entropy_with_logits, normal(2), [0.0, 1.0]).elements == 4


def test_random_and_undefined_functions_are_called_so():
    rng = np.random.default_rng(0)
    assert "random" in str(failure(lambda x: x * rng.random(3), normal(3)))
    assert failure(lambda x: np.log(x) ** 2, [-1.0]).op == "log"


@pytest.mark.parametrize("size", [4, 3000])
def test_a_hand_written_gradient(size):
    x = normal(size)
    x[0] = 0

    def f(x):
        return float(np.sum(np.abs(x) + np.sinh(x)))

    assert tg.gradcheck(f, x, gradient=lambda x: np.sign(x) + np.cosh(x)).kinks
    slip = 1 + 0.001 * (np.arange(size) == 2)
    error = failure(f, x, gradient=lambda x: (np.sign(x) + np.cosh(x)) * slip)
    assert (error.op, error.index) == (None, (2,))
    assert "shape" in str(failure(f, x, gradient=lambda x: x[:, None]))
    assert "sign" in failure(lambda x: x @ x, x, gradient=-2 * x).hint


@pytest.mark.parametrize(
    "args, kwargs, message",
    [
        ((tg.Tensor(1.0),), {}, "expected a function"),
        ((np.sin,), {}, "no numbers"),
        ((np.sin, 1.0), {"wrt": iter([])}, "no numbers"),
        ((np.sin, 1.0), {"order": 0}, "order"),
        ((np.sin, 1.0), {"wrt": [np.ones(2)]}, "Tensors"),
        ((lambda x: None, 1.0), {}, "return"),
        ((np.multiply, 1.0, 2.0), {"gradient": lambda x, y: y}, "one for each"),
        ((lambda: tg.Tensor(1.0),), {"wrt": [tg.Tensor(1.0, True)]}, "never uses"),
    ],
)
def test_bad_arguments(args, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.gradcheck(*args, **kwargs)


def test_the_tutorials_hidden_layer_update_is_caught(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "check_tutorial_gradient.py"))
    tutorial, corrected = capsys.readouterr().out.split("\n\n")
    assert "gradient for input 0 is wrong" in tutorial and "passed" in corrected


@pytest.mark.parametrize("inputs", [(2.0, 3), (2, 3), ([1, 2], [3, 4]), ((2.0, 3.0),)])
def test_integers_and_tuples_hide_no_fault(inputs):
    wrong = tg.register_op("wrong", np.square, lambda grad, output, x: grad * x)
    assert tg.gradcheck(lambda a, b: a * b**2, *inputs).elements
    with pytest.raises(tg.GradientError) as caught:
        tg.gradcheck(lambda a, b: a * wrong(b), *inputs)
    assert caught.value.op == "wrong"


def test_integers_as_indices_counts_exponents_and_labels():
    scored = tg.register_op(
        "scored", np.multiply, lambda g, out, x, label: g * label, lambda g, out, x, label: 0 * g
    )
    for f in (lambda x, n: x[n], lambda x, n: sum(x for _ in range(n)), tg.power, scored):
        assert tg.gradcheck(f, [-1.0, 0.0, 2.0], 2).elements == 3


@pytest.mark.parametrize("x", [0.2, 0.5, 0.7, 1.0, 2.0, 3.0])
def test_a_forward_that_rounds_to_float32(x):
    def rounded(factor):
        rule = lambda grad, output, x: factor * grad * np.cos(x)  # noqa: E731
        return tg.register_op("rounded", lambda x: np.sin(x).astype(np.float32), rule)

    assert tg.gradcheck(rounded(1), x).ops == ["rounded"]
    with pytest.raises(tg.GradientError):
        tg.gradcheck(rounded(1.01), x)


def test_faults_that_only_show_with_the_real_gradient_are_named():
    clipped = tg.register_op("clipped", lambda x: x * 1, lambda g, output, x: np.clip(g, -5, 5))
    functions = {
        "clipped": lambda x: (100 * clipped(x)).sum(),
        "sqrt": lambda x: np.sqrt(((x[:, None] - x[None]) ** 2).sum(-1)).sum(),
    }
    for op, function in functions.items():
        with pytest.raises(tg.GradientError) as caught:
            tg.gradcheck(function, np.random.default_rng(0).normal(size=(3, 2)))
        assert caught.value.op == op


def test_a_cut_is_found_below_the_rounding_of_the_output():
    for cut in (lambda x: x.detach() ** 2, lambda x: x * x.sum().item()):
        assert "detach()" in failure(lambda x, cut=cut: 1e20 * x + cut(x), normal(3)).hint

    def logsumexp(x):
        largest = x.max(1, keepdims=True).detach()
        return largest + np.log(np.exp(x - largest).sum(1, keepdims=True))

    for scale in (1, 30, 1000):
        tg.gradcheck(logsumexp, scale * normal(3, 4))
        tg.gradcheck(lambda x: tg.softmax(x - x.max().item()), scale * normal(3, 4))
