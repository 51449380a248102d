import functools

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from model_zoo import GPT, HEALTHY, language_model, mlp, weights
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.models import LogisticRegression, NeuralNetwork

matplotlib.use("Agg")
X = np.array([[-2.0, -1], [-1, 1], [-1, -1], [1, 1], [1, -1], [2, 1]])
Y = np.array([0, 0, 0, 1, 1, 1])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def shaded_as_the_points(ax):
    """Whether each point lies in a region of its own colour."""
    regions = [c for c in ax.collections if getattr(c, "filled", False)]
    return len(regions) > 1 and all(
        region.get_paths()[0].contains_point(point)
        == np.allclose(region.get_facecolor()[0][:3], points.get_facecolor()[0][:3])
        for points in ax.collections
        if not hasattr(points, "filled")
        for point in points.get_offsets()
        for region in regions
    )


def test_the_four_activations():
    axes = tg.plot_activations()
    assert axes.shape == (2, 2)
    assert [ax.get_title() for ax in axes.flat] == ["Sigmoid", "Tanh", "ReLU", "Leaky ReLU"]
    x = axes[0, 0].lines[0].get_xdata()
    slopes = [0.25 / np.cosh(x / 2) ** 2, 1 / np.cosh(x) ** 2, x > 0, np.where(x > 0, 1, 0.01)]
    for ax, slope in zip(axes.flat, slopes, strict=True):
        np.testing.assert_allclose(ax.lines[1].get_ydata(), slope)


def test_any_activation_on_given_axes():
    _, axes = plt.subplots(1, 2)
    leaky = functools.partial(tg.leaky_relu, alpha=0.2)
    assert tg.plot_activations(leaky, {"sine": np.sin}, x=[-1, 0, 1], ax=axes) is axes
    assert [ax.get_title() for ax in axes] == ["leaky_relu(alpha=0.2)", "sine"]
    np.testing.assert_allclose(axes[1].lines[1].get_ydata(), np.cos([-1, 0, 1]))
    with pytest.raises(ValueError, match="4 axes"):
        tg.plot_activations(ax=axes)
    with pytest.raises(ValueError, match="mixes elements"):
        tg.plot_activations(tg.softmax)
    with pytest.raises(TypeError, match="functions"):
        tg.plot_activations("relu")


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x[:, 0],
        lambda x: tg.sigmoid(x[:, :1]),
        lambda x: x @ np.array([[-1, 1], [0, 0]]),
        lambda x: x[:, 0] > 0,
    ],
)
@pytest.mark.parametrize("y", [Y, 2 * Y - 1, Y[:, None], np.eye(2)[Y], np.array(["no", "yes"])[Y]])
def test_boundary_of_a_function(model, y):
    assert shaded_as_the_points(tg.plot_decision_boundary(model, X, y))


@pytest.mark.parametrize("model", [LogisticRegression(), KNeighborsClassifier(1), LinearSVC()])
@pytest.mark.filterwarnings("error")
def test_boundary_of_an_estimator(model):
    frame, y = pd.DataFrame(X, columns=["width", "height"]), np.array(["yes", "no"])[Y]
    _, ax = plt.subplots()
    assert tg.plot_decision_boundary(model.fit(frame, y), frame, y, ax) is ax
    assert shaded_as_the_points(ax)
    assert (ax.get_xlabel(), legend(ax)) == ("width", ["no", "yes"])


def test_boundary_of_the_network():
    tg.manual_seed(0)
    network = NeuralNetwork(2, 4, 1, 0.3, tg.sigmoid)
    for _ in range(200):
        network.train(X, Y[:, None])
    assert shaded_as_the_points(tg.plot_decision_boundary(network, X, Y))


def test_boundary_leaves_the_model_alone():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout().eval(), nn.Linear(2, 3))
    before = model.state_dict()
    tg.plot_decision_boundary(model, X + 5)
    assert [module.training for module in model.modules()] == [True, True, False, True]
    np.testing.assert_array_equal(model[0].running_mean, before["0.running_mean"])


def test_boundary_refuses_bad_data():
    with pytest.raises(ValueError, match=r"\(4, 3\)"):
        tg.plot_decision_boundary(tg.tanh, np.ones((4, 3)))
    with pytest.raises(ValueError, match="6 rows"):
        tg.plot_decision_boundary(tg.tanh, X, Y[:4])
    with pytest.raises(ValueError, match="NaN"):
        tg.plot_decision_boundary(tg.tanh, X * np.nan)
    assert not plt.get_fignums()


@pytest.mark.parametrize("holder", [list, np.array, pd.Series, tg.Tensor, iter])
def test_one_loss_curve(holder):
    ax = tg.plot_losses(holder([3.0, 2.0, 1.0]))
    assert (ax.lines[0].get_ydata().tolist(), ax.get_yscale()) == ([3, 2, 1], "linear")


def test_named_loss_curves():
    ax = tg.plot_losses({"$a_$": [tg.Tensor(1.0, True), 1e-3], "_b": [1, 5, np.nan]})
    assert ax.get_yscale() == "log"
    assert legend(ax) == [r"\$a_\$", " _b", "nan at step 2"]
    ax.figure.canvas.draw()
    with pytest.raises(ValueError, match="empty"):
        tg.plot_losses([])


def test_gradients_by_layer():
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Tanh(), nn.Linear(3, 1, bias=False))
    loss = (model(X) ** 2).sum()
    with pytest.raises(ValueError, match="backward"):
        tg.plot_gradients(model)
    loss.backward()
    ax = tg.plot_gradients({"model": model, "loss": loss})
    sizes = [np.abs(p.grad.numpy()).mean() for p in model.parameters()]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [sizes, sizes])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "2"]


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")  # within an older Matplotlib
def test_a_zero_gradient_is_written_out():
    model = nn.Linear(2, 1)
    (0 * model(X)).sum().backward()
    ax = tg.plot_gradients(model)
    ax.figure.canvas.draw()
    assert {text.get_text() for text in ax.texts} == {"0"}


@pytest.mark.parametrize("labels", [[0.0, 1.0, 2.0], ["a", "b", "c"]])
def test_a_function_may_return_the_labels_themselves(labels):
    def predict(points):
        return np.array(labels)[np.digitize(points.numpy()[:, 0], [0.5, 1.5])]

    ax = tg.plot_decision_boundary(predict, [[0, 0], [1, 1], [2, 0]], labels)
    assert sum(getattr(part, "filled", False) for part in ax.collections) == 3


def texts(items):
    return [item.get_text() for item in items]


@pytest.mark.parametrize("depth", [2, 12])
def test_the_labels_of_a_gpt_do_not_overlap(depth):
    _, loss = language_model(GPT(depth))
    ax = tg.plot_gradients(loss())
    labels = texts(ax.get_xticklabels())
    assert labels[0].startswith("tokens") and labels[-1] == "head"
    assert ("linear1" if depth == 2 else "blocks.11") in labels
    ax.figure.canvas.draw()
    places = ax.transData.transform([(tick, 1) for tick in ax.get_xticks()])[:, 0]
    assert np.diff(places).min() > 1.2 * ax.get_xticklabels()[0].get_size() * ax.figure.dpi / 72


def test_gradients_against_time():
    u, h = tg.Tensor(0.5 * np.eye(2), True), X
    for _ in range(10):
        h = h @ u
    ax = tg.plot_gradients(h.sum())
    assert ax.get_xlabel() == "time step" and u.grad is None
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 0.5 ** np.arange(9, -1, -1))
    assert len(tg.plot_gradients(h.sum(), by="layer").lines[0].get_ydata()) == 1
    for name in ("LSTM", "projected GRU", "gates by hand"):
        (line,) = tg.plot_gradients(HEALTHY[name]()[1]()).lines
        assert len(line.get_ydata()) == 30
    with pytest.raises(ValueError, match="no recurrence"):
        tg.plot_gradients((X @ u).sum(), by="time")


def test_histograms_give_the_dead_and_saturated_shares():
    w, v = tg.Tensor(np.eye(2, 4), True, name="w"), weights(4, 4, scale=0.01)
    hidden = tg.relu(X @ w + [9, 9, 9, -9])
    out = 1 / (1 + np.exp(-(hidden @ v + [0, 50, 50, 50])))
    left, right = tg.plot_histograms(out.sum())
    assert texts(left.get_yticklabels()) == ["w → relu", "#2 (4×4) → divide"]
    assert [text.split("\n")[0] for text in texts(left.texts)] == ["25% dead", "75% saturated"]
    assert texts(right.texts)[1] == "mean 1" and w.grad is None
    left.figure.canvas.draw()


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("GPT", [f"blocks.{block}.linear1 → gelu" for block in range(3)]),
        ("LSTM", ["0.loop → state"]),
        ("low rank", ["layer 0", "layer 1"]),
        ("zero head", ["layer 0 → tanh"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_histograms_name_the_layers(name, labels):
    _, axes = plt.subplots(2)
    assert tg.plot_histograms(HEALTHY[name]()[1](), axes) is axes
    assert texts(axes[0].get_yticklabels()) == labels


@pytest.mark.parametrize("compiled", [False, True])
def test_a_monitor_measures_each_step(compiled):
    model = mlp(2, 4, 2)
    optimizer, monitor = tg.optim.SGD(model.parameters(), lr=0.1), tg.Monitor(model)

    def step():
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(X), Y)
        loss.backward()
        optimizer.step()
        return loss

    step, gradients, ratios = tg.jit(step) if compiled else step, [], []
    for _ in range(300):
        before = np.hstack([p.numpy().ravel() for p in model[0].parameters()])
        loss = monitor.record(step())
        gradient = np.hstack([p.grad.numpy().ravel() for p in model[0].parameters()])
        gradients.append(np.abs(gradient).mean())
        ratios.append(0.1 * np.linalg.norm(gradient) / np.linalg.norm(before))
    assert monitor.steps == [*range(0, 300, 4)] and monitor.losses[299] == loss.item()
    np.testing.assert_allclose(monitor.gradients["0"], gradients[::4])
    np.testing.assert_allclose(monitor.ratios["0"], ratios[::4])
    if compiled:
        monitor.record(step.repeat(7))
        assert len(monitor.losses) == 307
    assert legend(monitor.plot()[2]) == ["0", "2"]


def test_a_monitor_of_raw_tensors_says_what_is_missing():
    w = tg.Tensor([3.0, 4.0], True)
    monitor = tg.Monitor({"w": w}, every=1)
    with pytest.raises(ValueError, match="record"):
        monitor.plot()
    w.data -= [0.0, 1.0]
    monitor.record(0.5)
    assert monitor.ratios == {"w": [0.2]} and "zero_grad" in monitor.plot()[1].texts[0].get_text()
    with pytest.raises(ValueError, match=r"\(6, 2\)"):
        monitor.record(X)


@pytest.mark.parametrize(
    ("shape", "options", "count", "tile"),
    [
        ((5, 6), {}, 1, (5, 6)),
        ((3, 5, 6), {}, 3, (5, 6)),
        ((3, 5, 6), {"rgb": True}, 1, (5, 6, 3)),
        ((8, 1, 3, 3), {}, 8, (3, 3)),
        ((8, 3, 3, 3), {}, 8, (3, 3, 3)),
        ((2, 3, 5, 6), {"rgb": False}, 6, (5, 6)),
        ((2, 8, 8, 3), {}, 2, (8, 8, 3)),
        ((500, 4, 4), {}, 64, (4, 4)),
        ((10, 30), {"shape": (5, 6)}, 10, (5, 6)),
        ((30, 10), {"shape": (5, 6)}, 10, (5, 6)),
    ],
)
def test_images_of_each_layout(shape, options, count, tile):
    ax = tg.plot_images(tg.randn(*shape, requires_grad=True), **options)
    assert [image.get_array().shape for image in ax.images] == [tile] * count


def test_images_keep_their_values_on_one_scale():
    conv = nn.Conv2d(2, 4, 3)
    ax = tg.plot_images(conv)
    np.testing.assert_array_equal(ax.images[3].get_array(), conv.weight.numpy()[1, 1])
    largest = np.abs(conv.weight.numpy()).max()
    assert {image.get_clim() for image in ax.images} == {(-largest, largest)}
    ax = tg.plot_images(tg.softmax(tg.randn(1, 3, 2, 2)), labels=["$a", "b"], titles=[7, 8, 9])
    assert texts(ax.get_yticklabels()) == [r"\$a", "b"] and texts(ax.texts) == ["7", "8", "9"]
    ax.figure.canvas.draw()
    for wrong, words in ((np.ones(9), "shape="), (np.ones((2,) * 5), r"t\[0\]")):
        with pytest.raises(ValueError, match=words):
            tg.plot_images(wrong)


def test_layers_of_the_same_name_stay_apart():
    first, second = mlp(2, 3), mlp(3, 1)
    loss = second(first(X)).sum()
    loss.backward()
    for source in (loss, first.parameters() + second.parameters()):
        assert len(tg.plot_gradients(source).lines[0].get_ydata()) == 2
