import numpy as np
import pytest
from model_zoo import (
    BITS,
    HEALTHY,
    HOT,
    IMAGES,
    LABELS,
    SEQUENCES,
    LastStep,
    Residual,
    X,
    classifier,
    cnn,
    filled,
    mlp,
    rnn_by_hand,
    weights,
)  # fmt: skip

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F

ROWS = np.arange(len(X))


@pytest.fixture(autouse=True)
def seeded():
    tg.manual_seed(0)


def kinds(loss, *parameters):
    return [finding.kind for finding in tg.diagnose(loss, *parameters)]


def kinds_of(model_and_loss):
    return kinds(model_and_loss[1]())


def softmax(z):
    powers = np.exp(z - z.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_fresh_and_trained(name):
    model, loss = HEALTHY[name]()
    assert tg.diagnose(loss(), model) == []
    optimizer = tg.optim.Adam(model if isinstance(model, list) else model.parameters(), lr=0.01)
    for _ in range(15):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    assert tg.diagnose(loss(), optimizer) == []


fused = tg.register_op(
    "fused_loss",
    lambda z: -(tg.log_softmax(z) * HOT).sum(),
    lambda grad, output, z: grad * (tg.softmax(z) - HOT),
)
CROSS_ENTROPIES = {
    "built in": lambda z: F.cross_entropy(z, LABELS),
    "smoothed": lambda z: F.cross_entropy(z, LABELS, weight=[1, 2, 3], label_smoothing=0.1),
    "each": lambda z: F.cross_entropy(z, HOT, reduction="none"),
    "float32": lambda z: F.cross_entropy(z.astype("float32"), LABELS),
    "nll": lambda z: F.nll_loss(F.log_softmax(z, 1), LABELS),
    "logsumexp": lambda z: (tg.logsumexp(z, 1) - z[ROWS, LABELS]).mean(),
    "picked": lambda z: -np.log(softmax(z)[ROWS, LABELS]).sum(),
    "one-hot": lambda z: -(HOT * np.log(softmax(z) + 1e-9)).sum(1).mean(),
    "columns": lambda z: -(HOT.T * tg.log_softmax(z.T, 0)).mean(),
    "row by row": lambda z: sum(F.cross_entropy(z[i], LABELS[i]) for i in range(12)),
    "own op": fused,
}


@pytest.mark.parametrize("name", CROSS_ENTROPIES)
def test_a_cross_entropy_however_written(name):
    loss, z = CROSS_ENTROPIES[name], mlp(8, 16, 3)(X)
    assert kinds(loss(z)) == []
    for squash in (softmax, nn.Softmax(1), lambda z: tg.softmax(z, 0), tg.sigmoid):
        assert kinds(loss(squash(z))) == ["double-softmax"]
    (finding,) = tg.diagnose(loss(tg.tanh(X @ weights(8, 16)) @ weights(16, 3, scale=6)))
    assert finding.kind == "overconfident" and "log(3) = 1.1" in finding.message


@pytest.mark.parametrize(
    "loss",
    [
        lambda z: F.binary_cross_entropy_with_logits(z, BITS),
        lambda z: F.binary_cross_entropy(tg.sigmoid(z).reshape(-1), BITS.ravel()),
        lambda z: -(BITS * np.log(sigmoid(z)) + (1 - BITS) * np.log(sigmoid(-z))).mean(),
    ],
)
def test_two_classes(loss):
    z = mlp(8, 16, 1)(X)
    assert kinds(loss(z)) == []
    assert kinds(loss(sigmoid(z))) == kinds(loss(tg.sigmoid(z))) == ["double-softmax"]
    wrong = X @ tg.Tensor(-10 * np.eye(8, 1), True)
    (finding,) = tg.diagnose(loss(wrong))
    expected = F.binary_cross_entropy_with_logits(wrong, BITS).item()
    assert (finding.kind, finding.value) == ("overconfident", pytest.approx(expected))


@pytest.mark.parametrize("value", [0, 0.1])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.Sigmoid])
def test_equal_weights(value, activation):
    for names in (("weight", "bias"), ("weight",)):
        first, *rest = filled(mlp(8, 16, 16, 3, activation=activation), value, names)
        assert kinds_of(classifier(first, nn.Dropout(), *rest))[0] == "symmetric"


def test_equal_weights_elsewhere():
    def full(*shape):
        return tg.full(shape, 0.1, requires_grad=True)

    assert kinds(((full(1, 6) @ sigmoid(full(6, 8) @ X.T + full(6, 1)) - 1) ** 2).sum()) == [
        "symmetric"
    ]
    repeated = tg.Tensor(np.tile(X[:1].T, 6) / 3, True)
    assert kinds(F.cross_entropy(tg.tanh(X @ repeated) @ full(6, 3), LABELS)) == ["symmetric"]
    assert kinds((tg.tanh(full(6, 8) @ X[0]) @ full(6)) ** 2) == ["symmetric"]
    for model, loss in (
        cnn(nn.ReLU()),
        classifier(LastStep(nn.LSTM), nn.Linear(12, 3), x=SEQUENCES),
    ):
        filled(model, 0.05)
        assert "symmetric" in kinds(loss())


def test_layers_without_an_activation():
    def forgets_the_result(z):
        tg.relu(z)
        return z

    for between in (nn.Dropout(), nn.BatchNorm1d(16), forgets_the_result, lambda z: 2 * z.T.T):
        assert kinds_of(classifier(nn.Linear(8, 16), between, nn.Linear(16, 3))) == ["linear"]
    assert kinds_of(classifier(nn.Linear(8, 4), *mlp(4, 4, 3))) == ["linear"]
    branch = Residual(nn.LayerNorm(8), nn.Linear(8, 32), nn.Linear(32, 8))
    assert kinds_of(classifier(branch, nn.Linear(8, 3))) == ["linear"]
    assert kinds_of(cnn(nn.Conv2d(6, 6, 3), nn.ReLU())) == kinds_of(cnn()) == ["linear"]
    dense = tg.register_op(
        "dense", np.matmul, lambda g, y, x, w: g @ w.T, lambda g, y, x, w: x.T @ g
    )
    w, b, v = weights(8, 16), weights(16), weights(16, 3)
    for z in (
        (X @ w + b) @ v,
        (v.T @ (w.T @ X.T + b[:, None])).T,
        np.einsum("nh,hc->nc", np.dot(X, w), v),
        dense(dense(X, w), v),
    ):
        assert kinds(F.mse_loss(z, HOT)) == ["linear"]


class Net(nn.Module):
    def __init__(self, between, skip=False):
        self.first, self.second, self.last = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.between, self.skip = between, skip

    def forward(self, x):
        h = self.between(tg.tanh(self.first(x)))
        return self.last(h if self.skip else tg.tanh(self.second(h)))


def test_a_parameter_that_the_loss_does_not_reach():
    for cut in (lambda h: h.detach(), lambda h: h.numpy(), lambda h: h.data):
        model = Net(cut)
        (finding,) = tg.diagnose(F.cross_entropy(model(X), LABELS))
        assert finding.kind == "disconnected" and finding.node is model.first.weight
        assert "first.weight, first.bias," in finding.message
    model = Net(lambda h: h, skip=True)
    assert "second.weight" in str(tg.diagnose(F.cross_entropy(model(X), LABELS)))
    model.second.requires_grad_(False)
    assert kinds(F.cross_entropy(model(X), LABELS)) == []
    assert kinds(F.cross_entropy(Net(np.sign)(X), LABELS)) == ["disconnected"]
    w, b = weights(8, 3), weights(3)
    assert "reaches b," in str(tg.diagnose(F.cross_entropy(X @ w, LABELS), {"w": w, "b": b}))
    with pytest.raises(TypeError, match="Tensors"):
        tg.diagnose((X @ w).sum(), [X])


def test_unscaled_inputs():
    pixels = (60 * IMAGES + 120).clip(0, 255).astype(np.uint8)
    one_large = X * [1, 1, 1, 1, 1, 1, 1, 500]
    assert kinds_of(cnn(nn.ReLU(), x=pixels))[0] == "unscaled"
    for x in (one_large, X + 2000, X / 1e5, tg.Tensor(one_large), tg.Tensor(one_large, True)):
        assert kinds_of(classifier(*mlp(8, 16, 3), x=x))[0] == "unscaled"
    w = tg.zeros(8, requires_grad=True)
    for z in (one_large @ w, w @ one_large.T, (one_large * w).sum(1)):
        assert kinds(F.binary_cross_entropy(tg.sigmoid(z), BITS.ravel())) == ["unscaled"]


def test_a_recurrence_is_advised_gates_or_clipping():
    for _, loss in (rnn_by_hand(0.1), classifier(LastStep(nn.RNN), nn.Linear(12, 3), x=SEQUENCES)):
        (finding,) = tg.diagnose(loss())
        assert finding.kind == "vanishing" and "LSTM" in finding.fix and "steps" in finding.message
    cell, h = nn.RNNCell(4, 12), None
    for x in SEQUENCES.swapaxes(0, 1):
        h = cell(x, h)
    assert "LSTM" in tg.diagnose(h.sum())[0].fix
    h, u = X, weights(8, 8, scale=1)
    for _ in range(30):
        h = h @ u
    (finding,) = tg.diagnose(h.sum())
    assert finding.kind == "exploding" and "clip" in finding.fix


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "x", "advice"),
    [
        (np.log, 0, "above 0, for example with tg.clip(x, 1e-12, None); for probabilities"),
        (np.log1p, -2, "above -1"),
        (np.arcsin, 2, "between -1 and 1"),
        (np.sqrt, 0, "above 0"),
        (lambda x: x**0.5, -4, "input 0 above 0"),
        (lambda x: np.ones(2) / x, 0, "input 1 away from 0"),
        (np.exp, 800, "subtract the largest"),
        (lambda x: x * x, 1e200, "lower the learning rate"),
        (tg.register_op("root", lambda x: np.sqrt(x - 1), lambda g, y, x: g / y / 2), 0, "above 1"),
    ],
)
def test_the_advice_on_a_nan_comes_from_where_the_op_is_defined(function, x, advice):
    (finding,) = tg.diagnose(function(tg.Tensor([x, x], True)).sum())
    assert finding.value == x and advice in finding.fix


def test_a_network_of_scalars_is_judged_layer_by_layer():
    def loss(scale):
        w, v = ([weights(scale=scale) for _ in range(8)] for _ in range(2))
        return sum(sum(b * tg.tanh(a * x + b) for a, b in zip(w, v, strict=True)) for x in X[:9, 0])

    assert kinds(loss(1)) == [] and kinds(loss(30)) == ["saturated"]


def test_a_loss_that_refuses_other_values_is_no_cross_entropy():
    w = weights(8, 3)
    assert kinds(np.linalg.cholesky((X @ w).T @ (X @ w)).sum()) == []
