import inspect
import itertools

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.core import thread

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def leaf(data):
    return tg.Tensor(data, requires_grad=True)


def found(output):
    return [(finding.kind, finding.op) for finding in tg.diagnose(output)]


def mlp(sizes, activation, seed=0):
    tg.manual_seed(seed)
    pairs = [(nn.Linear(a, b), activation()) for a, b in itertools.pairwise(sizes)]
    return nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])


X = normal(64, 8)
LABELS = (X[:, 0] * X[:, 1] > 0).astype(int)
MASK = np.array([0, -np.inf, 0])

BIRTHS = {
    "log": (lambda x: np.log(x) ** 2, [2.0, -1.0], "log", -1),
    "zero times log": (lambda x: (np.log(x) * np.array([1.0, 0])).sum(), [2.0, 0], "log", 0),
    "overflow": (lambda x: np.exp(x) / np.exp(x).sum(), [1.0, 800], "exp", 800),
    "division": (lambda x: (3 / x).mean(), [1.0, 0], "divide", 0),
    "backward": (lambda x: np.sqrt(x * 2).sum(), [1.0, 0], "sqrt", 0),
    "beside a masked one": (lambda x: tg.where(x > 0, x**0.5, np.log(x)), [4.0, -1], "log", -1),
    "through a layer": (lambda x: tg.relu(np.sqrt(x) @ np.eye(2)).max(), [1.0, -4], "sqrt", -4),
    "data": (lambda x: (x * np.array([1, np.nan])).sum(), [1.0, 2], "multiply", np.nan),
    "all masked": (lambda x: tg.softmax(x + np.full(2, -np.inf)), [1.0, 2], "softmax", -np.inf),
}


@pytest.mark.parametrize("name", BIRTHS)
def test_a_non_finite_value_is_traced_to_its_birth(name):
    function, x, op, cause = BIRTHS[name]
    findings = tg.diagnose(function(leaf(x)))
    assert {(finding.kind, finding.op) for finding in findings} == {("non-finite", op)}
    assert findings[0].value == pytest.approx(cause, nan_ok=True)
    assert findings[0].node.op.name == op and findings[0].fix in str(findings[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tg.where(x > 0, np.sqrt(x), 0).sum(),
        lambda x: np.log(x)[2],
        lambda x: np.sqrt(tg.relu(x - 1)).sum(),
        lambda x: (tg.softmax(x + MASK) * x).sum(),
        lambda x: tg.log_softmax(tg.where(MASK == 0, x, -np.inf)),
        lambda x: tg.cross_entropy((x + MASK)[None], [0]),
    ],
)
def test_harmless_nans_and_masks_are_not_reported(function):
    assert found(function(leaf([-1.0, 0.0, 4.0]))) == []


def test_a_users_rule_that_gives_nan():
    size = tg.register_op("size", np.abs, lambda grad, output, x: grad * (x / output))
    assert found(size(leaf([0.0, 1.0]) * 2).sum()) == [("non-finite", "size")]


def test_gradients_are_left_alone_before_and_after_backward():
    x = leaf([1.0, 0.0])
    y = np.sqrt(x).sum()
    before = found(y)
    assert x.grad is None
    y.backward()
    grad = x.grad
    assert found(y) == before != [] and x.grad is grad


RECTIFIERS = {
    "relu": tg.relu,
    "maximum": lambda z: np.maximum(0, z),
    "where": lambda z: np.where(z > 0, z, 0),
    "multiply": lambda z: z * (z > 0),
    "ramp": lambda z: tg.register_op("ramp", lambda x: x.clip(0), lambda g, y, x: g * (x > 0))(z),
}
SQUASHERS = {
    "sigmoid": tg.sigmoid,
    "tanh": np.tanh,
    "divide": lambda z: 1.0 / (1.0 + np.exp(-z)),
    "soft": lambda z: tg.register_op("soft", np.tanh, lambda g, y, x: g * (1 - y * y))(z),
}


def two_layers(activation, scale=0.3, bias=0.0, columns=False):
    w, v, bias = leaf(scale * normal(20, 8)), leaf(normal(20)), bias + np.zeros(20)
    if columns:
        return ((v @ activation(w @ X.T + bias[:, None]) - LABELS) ** 2).mean()
    return ((activation(X @ w.T + bias) @ v - LABELS) ** 2).mean()


@pytest.mark.parametrize("columns", [False, True])
@pytest.mark.parametrize("op", RECTIFIERS)
def test_dead_units_however_written(op, columns):
    assert found(two_layers(RECTIFIERS[op], columns=columns)) == []
    for dead in (12, 20):
        bias = -30.0 * (np.arange(20) < dead)
        (finding,) = tg.diagnose(two_layers(RECTIFIERS[op], bias=bias, columns=columns))
        assert (finding.kind, finding.op, finding.value) == ("dead", op, dead / 20)


@pytest.mark.parametrize("op", SQUASHERS)
def test_saturated_units_however_written(op):
    assert found(two_layers(SQUASHERS[op])) == []
    for scale in (10, 1000):
        assert found(two_layers(SQUASHERS[op], scale)) == [("saturated", op)]


def test_small_graphs_and_outputs():
    w = leaf(normal(8, 4))
    assert found(tg.relu(leaf([-1.0, -2.0])).sum()) == [("dead", "relu")]
    assert found(tg.relu(X @ w - 100)) == [("dead", "relu")]
    assert found((tg.relu(X @ w - 100) ** 2).mean()) == [("dead", "relu")]
    assert found(tg.mse_loss(tg.relu(X @ w - 100), normal(64, 4))) == [("dead", "relu")]
    assert found(tg.sigmoid(X @ w * 100).sum()) == [("saturated", "sigmoid")]
    assert found(tg.leaky_relu(X @ w - 100)) == []


def test_a_sure_output_is_only_sick_where_it_is_wrong():
    w, y = leaf(300.0 * np.eye(8)[0]), 1.0 * (X[:, 0] > 0)
    p = tg.sigmoid(X @ w)
    safe = tg.clip(p, 1e-9, 1 - 1e-9)
    assert found(tg.mse_loss(p, y)) == []
    assert found(-(y * np.log(safe) + (1 - y) * np.log(1 - safe)).mean()) == []
    assert found(tg.relu(1 - (2 * y - 1) * (X @ w * 100)).mean()) == []
    assert found(tg.mse_loss(p, 1 - y)) == [("saturated", "sigmoid")]


def test_vanishing_and_exploding():
    (finding,) = tg.diagnose(nn.cross_entropy(mlp([8, *[16] * 9, 2], nn.Sigmoid)(X), LABELS))
    assert finding.kind == "vanishing" and finding.value < 1e-6 and "layer 0 " in finding.message
    h = X
    for layer in range(10):
        h = tg.relu(h @ leaf(normal(h.shape[1], 64, seed=layer)))
    assert ("exploding", "matmul") in found(h.mean())
    h = leaf(X)
    for _ in range(12):
        h = 1 / (1 + np.exp(-h))
    assert [kind for kind, _ in found(h.sum())] == ["vanishing"]


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.ELU])
@pytest.mark.parametrize("seed", range(3))
def test_healthy_networks_fresh_and_trained(activation, seed):
    model = mlp([8, 32, 32, 2], activation, seed)
    optimizer = tg.optim.Adam(model.parameters(), lr=0.02)
    for step in range(151):
        loss = nn.cross_entropy(model(X), LABELS)
        if step % 50 == 0:
            assert found(loss) == found(model(X[:1])) == found(tg.softmax(model(X))) == []
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def test_healthy_deep_convolutional_and_attention_models():
    for seed in range(5):
        assert found(nn.cross_entropy(mlp([8, *[32] * 9, 2], nn.ReLU, seed)(X), LABELS)) == []
    cnn = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3)),
        *(nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(64, 2)),
    )
    assert found(nn.cross_entropy(cnn(normal(4, 1, 10, 10)), LABELS[:4])) == []
    seeds = itertools.count()

    def dense(h, size=16):
        return h @ leaf(0.02 * normal(h.shape[-1], size, seed=next(seeds)))

    h = leaf(0.02 * normal(10, 16))[np.arange(12).reshape(2, 6) % 10]
    for _ in range(4):
        n = nn.LayerNorm(16)(h)
        scores = tg.where(np.tri(6, dtype=bool), dense(n) @ dense(n).mT / 4, -np.inf)
        h = h + dense(tg.softmax(scores) @ dense(n))
        h = h + dense(tg.gelu(dense(nn.LayerNorm(16)(h), 64)))
        assert found(nn.cross_entropy(dense(h).reshape(12, 16), np.arange(12))) == []


def test_a_long_chain():
    y = leaf(1.0)
    for _ in range(3000):
        y = y * 1.0001 + 1
    assert found(y) == []


def test_diagnose_needs_a_graph():
    with pytest.raises(TypeError, match="float"):
        tg.diagnose(1.0)
    with pytest.raises(ValueError, match="requires_grad"):
        tg.diagnose(tg.Tensor(1.0) * 2)


def test_an_anomaly_is_raised_at_the_users_line():
    with pytest.raises(tg.AnomalyError, match="from the input -1") as caught, tg.detect_anomaly():
        line = inspect.currentframe().f_lineno + 1
        np.log(leaf([1.0, -1.0])) ** 2
    assert (caught.value.op, caught.value.filename, caught.value.lineno) == ("log", __file__, line)
    assert thread.mode.observer is None


def test_a_backward_anomaly_quotes_the_forward_line():
    x = leaf([0.0, 1.0])
    with pytest.raises(tg.AnomalyError, match=r"root = np.sqrt\(x\)"), tg.detect_anomaly():
        root = np.sqrt(x)
        root.sum().backward()
    assert x.grad is None


def test_detect_anomaly_lets_masks_and_zero_gradients_through():
    x = leaf([0.0, 1.0, 4.0])
    with tg.detect_anomaly():
        (tg.softmax(x + MASK).sum() + tg.where(x > 0, x**0.5, 0).sum()).backward()
    assert x.grad.numpy() == pytest.approx([0, 0.5, 0.25])


def test_a_capped_relu_is_a_rectifier():
    for seed in range(5):
        model = mlp([8, 32, 32, 32, 2], lambda: lambda z: tg.clip(z, 0, 6), seed)
        assert found(nn.cross_entropy(model(X), LABELS)) == []
    model[0].bias.assign(model[0].bias - 50)
    assert found(nn.cross_entropy(model(X), LABELS)) == [("dead", "clip")]


@pytest.mark.parametrize("samples", [1, 8])
def test_nearly_all_dead_on_a_small_batch(samples):
    for seed in range(20):
        model = mlp([8, 20, 100, 2], nn.ReLU, seed)
        assert found(nn.cross_entropy(model(X[:samples]), LABELS[:samples])) == []
    model[2].bias.assign([-50] * 95 + [50] * 5)
    (finding,) = tg.diagnose(model(X[:samples]).sum())
    assert (finding.kind, finding.value) == ("dead", 0.95)


def test_a_cross_entropy_by_hand_is_stuck_only_where_it_is_wrong():
    def loss(z):
        p = tg.clip(tg.sigmoid(z), 1e-12, 1 - 1e-12).reshape(-1)
        return -(LABELS * np.log(p) + (1 - LABELS) * np.log(1 - p)).mean()

    margins = 100.0 * (2 * LABELS[:, None] - 1)
    assert found(loss(margins @ leaf([[1.0]]))) == []
    wrong = found(loss(margins / 100 @ leaf([[-100.0]])))
    assert wrong == [("overconfident", "matmul"), ("saturated", "sigmoid")]


@pytest.mark.parametrize(
    ("factor", "kinds"), [(0.5, ["vanishing"]), (1.01, []), (2, ["exploding"])]
)
def test_a_long_product(factor, kinds):
    h = leaf(1.0)
    for _ in range(40):
        h = factor * h
    assert [kind for kind, _ in found(h)] == kinds


def test_anomalies_name_a_nan_in_an_image_and_see_past_a_mask():
    images = normal(2, 1, 4, 4)
    images[1, 0, 2, 2] = np.nan
    with pytest.raises(tg.AnomalyError, match="was there before"), tg.detect_anomaly():
        nn.Conv2d(1, 1, 3, padding=1)(images)
    with pytest.raises(tg.AnomalyError, match="log gave -inf"), tg.detect_anomaly():
        tg.log(leaf([np.inf, 0.0]))


def test_a_lone_neuron_and_a_narrow_layer():
    assert found(tg.relu(leaf(2.0) * 3 - 10)) == [("dead", "relu")]
    assert found(tg.relu(leaf(2.0) * 3 - 1)) == []
    model = mlp([8, 4, 2], nn.ReLU)
    model[0].bias.assign([-50, -50, -50, 0])
    assert found(nn.cross_entropy(model(X), LABELS)) == [("dead", "relu")]


def test_a_layer_in_a_loop_over_samples_is_reported_once():
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
    nn.init.constant_(model[0].bias, -9)
    loss = sum(nn.cross_entropy(model(row), 0) for row in np.eye(4))
    assert [finding.kind for finding in tg.diagnose(loss)] == ["dead"]


def test_two_dead_layers_without_names_are_both_reported():
    X, V = np.random.default_rng(0).normal(size=(32, 4)), tg.Tensor(np.ones((8, 1)), True)
    branches = [tg.relu(X @ leaf(normal(4, 8)) - 50) @ V for _ in range(2)]
    findings = tg.diagnose(((sum(branches) - 1) ** 2).mean())
    assert [finding.kind for finding in findings] == ["dead", "dead"]
