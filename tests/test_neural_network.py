import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split

import tinygrad_edu as tg
from tinygrad_edu.models import DivergenceError, NeuralNetwork, TrainingWarning

pytestmark = pytest.mark.filterwarnings("error")

pixels, digits = load_digits(return_X_y=True)
images, test_images, digits, test_digits = train_test_split(
    0.01 + 0.99 * pixels / 16, digits, test_size=0.2, random_state=42
)
wanted = 0.01 + 0.98 * np.eye(10)[digits]
X, Y = np.random.default_rng(0).random((5, 3)), np.random.default_rng(1).random((5, 2))


def small(activation=tg.sigmoid, **options):
    tg.manual_seed(0)
    return NeuralNetwork(3, 4, 2, 0.3, activation, **options)


def digits_accuracy(rate, activation, epochs=5, seed=0, **options):
    tg.manual_seed(seed)
    network = NeuralNetwork(64, 100, 10, rate, activation, **options)
    for _ in range(epochs):
        for image, target in zip(images, wanted, strict=True):
            network.train(image, target)
    return np.mean(network.query(test_images).argmax(0) == test_digits)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("rate", "activation", "options", "least"),
    [
        (0.1, tg.relu, {}, 0.95),
        (0.3, tg.sigmoid, {}, 0.94),
        (0.3, tg.sigmoid, {"loss": "cross_entropy"}, 0.965),
        (0.3, tg.tanh, {"output_activation": tg.sigmoid}, 0.94),
        (0.3, tg.relu, {"output_activation": tg.sigmoid}, 0.94),
        (0.3, tg.leaky_relu, {"output_activation": tg.sigmoid}, 0.94),
    ],
)
def test_accuracy_on_digits(rate, activation, options, least, seed):
    assert digits_accuracy(rate, activation, seed=seed, **options) >= least


def test_mazurs_step():
    network = NeuralNetwork(2, 2, 2, 0.5, tg.sigmoid, bias=True)
    network.wi_h, network.wh_o = [[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]
    network.hidden.bias.assign([0.35, 0.35])
    network.output.bias.assign([0.60, 0.60])
    assert network.train([0.05, 0.10], [0.01, 0.99]) == pytest.approx(0.298371109, abs=1e-8)
    hidden = [[0.149780716, 0.19956143], [0.24975114, 0.29950229]]
    output = [[0.35891648, 0.408666186], [0.511301270, 0.561370121]]
    np.testing.assert_allclose([network.wi_h, network.wh_o], [hidden, output], rtol=0, atol=1e-8)


def test_query_has_a_column_a_sample_and_the_loss_is_summed():
    network = small(tg.tanh)
    outputs = np.tanh(network.wh_o @ np.tanh(network.wi_h @ X.T))
    np.testing.assert_allclose(network.query(X), outputs)
    for sample in (X[0], X[0].tolist(), X[:1], X[:1].T):
        np.testing.assert_allclose(network.query(sample), outputs[:, :1])
    assert network.train(X, Y) == pytest.approx(0.5 * np.sum((outputs.T - Y) ** 2))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tg.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (tg.tanh, np.tanh),
        (tg.relu, lambda x: np.maximum(0, x)),
        (tg.relu, tg.nn.ReLU()),
        (tg.leaky_relu, lambda x: np.where(x > 0, x, 0.01 * x)),
    ],
)
def test_an_activation_may_be_written_in_numpy(ours, theirs):
    networks = small(ours), small(theirs)
    losses = [[network.train(X, Y) for _ in range(3)] for network in networks]
    np.testing.assert_allclose(*losses)


def test_a_changed_rate_takes_effect():
    slow, fast = small(), small()
    before = slow.wi_h
    fast.learning_rate = 0.6
    slow.train(X, Y)
    fast.train(X, Y)
    np.testing.assert_allclose(fast.wi_h - before, 2 * (slow.wi_h - before))
    assert (fast.lrate, fast.inodes, fast.hnodes, fast.onodes) == (0.6, 3, 4, 2)


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        ([1, 2], Y[0], "expects 3 features a sample, but found 2"),
        (X, Y.T, r"pass targets\.T"),
        (X[0], 1, r"np\.eye\(2\)"),
        (X, Y[:4], "inputs has 5 sample.* targets has 4"),
        (X, Y[0], "inputs has 5 sample.* targets has 1"),
        ([1, np.nan, 2], Y[0], "1 NaN value.* in inputs"),
        (X[0], [np.inf, 0], "1 infinite value.* in targets"),
        (X[0], None, "targets is missing"),
    ],
)
def test_bad_data_is_refused_before_the_step(inputs, targets, message):
    network = small()
    with pytest.raises((ValueError, TypeError), match=message):
        network.train(inputs, targets)
    np.testing.assert_array_equal(network.query(X), small().query(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "relu"}, "function of a Tensor"),
        ({"activation": lambda x: x > 0}, "without a gradient"),
        ({"activation": tg.sum}, "keep its input's shape"),
        ({"loss": "hinge"}, "cross_entropy"),
        ({"loss": "cross_entropy", "output_activation": tg.relu}, "from 0 to 1"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small(**options)


def test_divergence_and_death_name_the_rate():
    with pytest.raises(DivergenceError, match="learning_rate=50"):
        digits_accuracy(50, lambda x: x, epochs=1)
    for activation in (tg.relu, tg.sigmoid):
        with pytest.raises(TrainingWarning, match=r"dead.*learning_rate=50"):
            digits_accuracy(50, activation, epochs=1)


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize(
    ("activation", "options"),
    [(tg.sigmoid, {}), (tg.tanh, {}), (tg.relu, {}), (tg.sigmoid, {"loss": "cross_entropy"})],
)
def test_inputs_that_need_scaling_get_a_warning(activation, options, rows):
    raw, labels = load_breast_cancer(return_X_y=True)

    def train(inputs):
        tg.manual_seed(1)
        network = NeuralNetwork(30, 16, 1, 0.02 / rows, activation, **options)
        for batch in np.random.default_rng(0).integers(len(raw), size=(200, rows)):
            network.train(inputs[batch], labels[batch])

    train((raw - raw.mean(0)) / raw.std(0))
    with pytest.raises(TrainingWarning, match=r"inputs reach \d+ and need scaling"):
        train(raw)


def test_small_relu_networks_start_alive():
    for seed in range(20):
        tg.manual_seed(seed)
        assert NeuralNetwork(3, 3, 3, 0.3, tg.relu).query(X - 0.5).all()


def test_saving_keeps_weights_and_column_names(tmp_path):
    inputs, targets = pd.DataFrame(X, columns=[*"abc"]), pd.DataFrame(Y, columns=[*"pq"])
    network, loaded = small(), NeuralNetwork(3, 4, 2, 0.3, tg.sigmoid)
    assert [*network.state_dict()] == ["hidden.weight", "output.weight"]
    network.train(inputs, targets)
    tg.save(network.state_dict(), tmp_path / "network.safetensors")
    loaded.load_state_dict(tg.load(tmp_path / "network.safetensors"))
    for _ in range(2):
        loss = loaded.train(inputs[[*"cab"]], targets[[*"qp"]])
        assert loss == pytest.approx(network.train(X, Y), rel=1e-12)


def test_copies_train_alone_and_modes_switch():
    network = small()
    network.train(X, Y)
    clones = [copy.deepcopy(network), pickle.loads(pickle.dumps(network)), network]
    first, *others = [[clone.train(X, Y) for _ in range(3)] for clone in clones]
    np.testing.assert_allclose(others, [first, first], rtol=1e-12)
    assert not network.eval().hidden.training
    assert network.train().hidden.training


def test_a_replaced_layer_is_trained():
    network = NeuralNetwork(3, 4, 2, 0.3, tg.sigmoid)
    for _ in range(2):
        network.output = tg.nn.Linear(4, 2)
        before = network.wh_o
        for _ in range(4):
            network.train([1.0, 0.5, -1.5], [0.01, 0.99])
        assert (network.wh_o != before).all()


def test_only_training_steps_move_an_activations_statistics():
    norm = tg.nn.BatchNorm1d(4)
    network = NeuralNetwork(3, 4, 3, 0.1, norm, output_activation=tg.sigmoid)
    for _ in range(5):
        network.train(np.eye(3), np.eye(3))
    assert norm.num_batches_tracked.item() == 5


def test_a_layer_that_the_users_optimizer_leaves_out_stays_as_it_is():
    original = small()
    original.optimizer = tg.optim.SGD(original.output.parameters(), 0.3)
    for network in (copy.deepcopy(original), original):
        before = network.wi_h
        for _ in range(4):
            network.train([1.0, 0.5, -1.5], [0.01, 0.99])
        assert (network.wi_h == before).all()
