"""Every layer against PyTorch, and against finite differences to second order."""

import itertools

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.ops import convolution_shortcuts


def layer(name, shape, *args, **kwargs):
    return pytest.param(name, shape, args, kwargs, id=f"{name}{args}{kwargs or ''}-{shape}")


LAYERS = [
    layer("Linear", (5, 3), 3, 4),
    layer("Linear", (3,), 3, 1),
    layer("Linear", (2, 5, 3), 3, 4, bias=False),
    *(layer(name, (4, 3)) for name in ("ReLU", "Sigmoid", "Tanh", "SiLU", "GELU", "Identity")),
    *(layer(name, (4, 3)) for name in ("LeakyReLU", "ELU", "Softplus")),
    layer("LeakyReLU", (4, 3), 0.3),
    layer("ELU", (4, 3), 0.5),
    layer("Softplus", (4, 3), 2.0),
    layer("GELU", (4, 3), "tanh"),
    layer("Softmax", (4, 3, 2), 1),
    layer("LogSoftmax", (4, 3), 0),
    layer("Flatten", (2, 3, 4)),
    layer("Flatten", (2, 3, 4, 2), -4, 2),
    layer("LayerNorm", (4, 5), 5),
    layer("LayerNorm", (5, 5), 5),
    layer("LayerNorm", (5,), 5, eps=0.1),
    layer("LayerNorm", (3, 1), 1),
    layer("LayerNorm", (2, 3, 4), (3, 4)),
    layer("LayerNorm", (2, 3, 4), [4], bias=False),
    layer("LayerNorm", (2, 3, 4), 4, elementwise_affine=False),
    layer("BatchNorm1d", (6, 3), 3),
    layer("BatchNorm1d", (4, 4), 4, momentum=None),
    layer("BatchNorm1d", (5, 1), 1, 0.01, 0.5),
    layer("BatchNorm1d", (1, 3, 5), 3),
    layer("BatchNorm1d", (4, 3, 2), 3, affine=False),
    layer("BatchNorm1d", (6, 3), 3, track_running_stats=False),
    layer("BatchNorm2d", (2, 3, 4, 5), 3),
    layer("Conv2d", (2, 1, 7, 9), 1, 3, 3),
    layer("Conv2d", (2, 6, 5, 4), 6, 2, 3, padding=1),
    layer("Conv2d", (2, 3, 8, 7), 3, 4, (2, 3), (3, 2), (1, 2), bias=False),
    layer("Conv2d", (1, 8, 6, 6), 8, 1, 1, 2),
    layer("Conv2d", (2, 2, 8, 7), 2, 3, (2, 4), padding="same", dilation=(3, 1)),
    layer("Conv2d", (2, 2, 3, 3), 2, 3, 3, padding="valid"),
    layer("Conv2d", (2, 4, 5, 5), 4, 6, 3, groups=2),
    layer("Conv2d", (2, 1, 2), 2, 3, 3, padding=3),
    layer("MaxPool2d", (2, 3, 6, 4), 2),
    layer("MaxPool2d", (2, 1, 7, 5), 2),
    layer("MaxPool2d", (2, 3, 7, 6), 3, 2, 1),
    layer("MaxPool2d", (3, 7, 8), (2, 3), (3, 1), dilation=2),
    layer("MaxPool2d", (1, 2, 5, 6), 3, 2, 1, ceil_mode=True),
    layer("MaxPool2d", (1, 2, 5, 3), 2, 2, 1, ceil_mode=True),
    layer("MaxPool2d", (1, 2, 3, 3), 1),
]
each_layer = pytest.mark.parametrize(("name", "shape", "args", "kwargs"), LAYERS)


def make(name, args, kwargs, rng):
    module = getattr(nn, name)(*args, **kwargs)
    for parameter in module.parameters():
        parameter.assign(rng.normal(size=parameter.shape))
    return module


def assert_same(ours, theirs):
    theirs = theirs.detach().numpy()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-9, atol=1e-10)


def compare(torch, ours, theirs, x, rng):
    ours.zero_grad()
    theirs.zero_grad()
    our_x, their_x = tg.Tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    our_y, their_y = ours(our_x), theirs(their_x)
    seed = rng.normal(size=our_y.shape)
    assert_same(our_y, their_y)
    our_y.backward(seed)
    their_y.backward(torch.tensor(seed))
    pairs = zip([our_x, *ours.parameters()], [their_x, *theirs.parameters()], strict=True)
    for our_tensor, their_tensor in pairs:
        assert_same(our_tensor.grad, their_tensor.grad)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, value in ours.state_dict().items():
        assert_same(value, theirs.state_dict()[key])


def copy_to(torch, ours, theirs):
    state = {key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()}
    theirs.double().load_state_dict(state)
    return theirs


@each_layer
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_values_gradients_and_state_match_pytorch(name, shape, args, kwargs):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    ours = make(name, args, kwargs, rng)
    theirs = copy_to(torch, ours, getattr(torch.nn, name)(*args, **kwargs))
    for training in (True, True, False):
        compare(torch, ours.train(training), theirs.train(training), rng.normal(size=shape), rng)


@each_layer
def test_first_and_second_derivatives_match_finite_differences(name, shape, args, kwargs):
    rng = np.random.default_rng(1)
    module, x = make(name, args, kwargs, rng), tg.Tensor(rng.normal(size=shape), True)
    leaves = [x, *module.parameters()]
    start, direction = [t.numpy() for t in leaves], [rng.normal(size=t.shape) for t in leaves]
    mix = rng.normal(size=module(x).shape)

    def at(distance):
        for leaf, value, move in zip(leaves, start, direction, strict=True):
            leaf.grad = None
            leaf.assign(value + distance * move)
        loss = (module(x) * mix).sin().sum()
        loss.backward(create_graph=True)
        return loss.item(), [leaf.grad for leaf in leaves]

    (above, grads_above), (below, grads_below), (_, grads) = at(1e-6), at(-1e-6), at(0)
    slope = sum((grad * move).sum() for grad, move in zip(grads, direction, strict=True))
    assert slope.item() == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-7)
    for leaf in leaves:
        leaf.grad = None
    slope.backward()
    for leaf, high, low in zip(leaves, grads_above, grads_below, strict=True):
        np.testing.assert_allclose(leaf.grad, (high - low).numpy() / 2e-6, rtol=1e-5, atol=1e-6)


@each_layer
def test_float32_stays_float32(name, shape, args, kwargs):
    rng = np.random.default_rng(2)
    module = make(name, args, kwargs, rng).astype("float32")
    x = tg.Tensor(rng.normal(size=shape), requires_grad=True, dtype="float32")
    for training in (True, False):
        assert module.train(training)(x).dtype == np.float32
        if module.parameters():
            assert module(x.tolist()).dtype == module(x.numpy().astype(float)).dtype == np.float32
    assert all(b.dtype in (np.float32, np.int64) for b in module.buffers())


def test_a_whole_cnn_matches_pytorch_across_chunks_and_memory_layouts(monkeypatch):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(3)
    monkeypatch.setattr(convolution_shortcuts, "_CHUNK", 3000)
    ours, theirs = (
        lib.Sequential(
            lib.Conv2d(1, 6, 3, padding=1), lib.BatchNorm2d(6), lib.ReLU(), lib.MaxPool2d(2),
            lib.Conv2d(6, 4, 3, padding=1), lib.Conv2d(4, 8, 2), lib.MaxPool2d(3, 2, 1),
            lib.Flatten(), lib.Linear(72, 5), lib.LayerNorm(5),
        )
        for lib in (nn, torch.nn)
    )  # fmt: skip
    compare(torch, ours, copy_to(torch, ours, theirs), rng.normal(size=(7, 1, 12, 13)), rng)


def test_random_windows_match_pytorch():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(4)
    for _ in range(60):
        size, stride, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
        padding = tuple(int(rng.integers(k // 2 + 1)) for k in size)
        channels, filters, batch = rng.integers(1, 8, 3).tolist()
        x = rng.normal(size=(batch, channels, *rng.integers(7, 12, 2)))
        settings, ceil_mode = (size, stride, padding, dilation), bool(rng.integers(2))
        ours, theirs = (lib.Conv2d(channels, filters, *settings) for lib in (nn, torch.nn))
        compare(torch, ours, copy_to(torch, ours, theirs), x, rng)
        pools = (lib.MaxPool2d(*settings, ceil_mode=ceil_mode) for lib in (nn, torch.nn))
        compare(torch, *pools, x, rng)


def test_convolution_equals_its_definition_in_any_memory_layout():
    conv, x = nn.Conv2d(2, 3, 2), np.random.default_rng(5).normal(size=(2, 2, 4, 5))
    expected = np.empty((2, 3, 3, 4))
    for n, f, i, j in itertools.product(*map(range, expected.shape)):
        window = x[n, :, i : i + 2, j : j + 2]
        expected[n, f, i, j] = float((window * conv.weight[f]).sum() + conv.bias[f])
    with tg.no_grad():
        for layout in (x, np.asfortranarray(x), x[..., ::-1].copy()[..., ::-1], x.tolist()):
            np.testing.assert_allclose(conv(layout), expected)


def test_tied_maxima_share_the_gradient():
    x = tg.Tensor([[[[3.0, 3, 1, 0], [3, 3, 0, 1]]]], requires_grad=True)
    nn.MaxPool2d(2)(x).sum().backward()
    assert x.grad.tolist() == [[[[0.25, 0.25, 0.5, 0], [0.25, 0.25, 0, 0.5]]]]
    x = tg.Tensor(np.ones((1, 16, 16)), requires_grad=True)  # more ties than a byte counts
    nn.MaxPool2d(16)(x).sum().backward()
    assert (x.grad == 1 / 256).all()


def test_pooling_never_picks_its_padding_and_passes_nan_on():
    assert nn.MaxPool2d(2, padding=1)([[[-5, -6], [-7, -8]]]).tolist() == [[[-5, -6], [-7, -8]]]
    assert np.isnan(nn.MaxPool2d(2)([[[1, np.nan], [2, 3]]])).all()


def test_an_empty_batch_goes_through():
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3), nn.LayerNorm(3)
    )
    output = model(tg.Tensor(np.zeros((0, 1, 6, 6)), requires_grad=True))
    output.sum().backward()
    assert output.shape == (0, 3)
    assert not any(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize("module", [nn.LayerNorm(50), nn.BatchNorm1d(50)])
def test_a_large_mean_does_not_swamp_the_variance(module):
    x = np.random.default_rng(6).normal(size=(40, 50))
    np.testing.assert_allclose(module(x + 1e8).numpy(), module(x).numpy(), atol=1e-6)


@pytest.mark.parametrize("padding_idx", [None, 0, -1])
def test_embedding_matches_pytorch(padding_idx):
    torch, indices = pytest.importorskip("torch"), [[0, 4, 0], [2, 4, 4]]
    ours = nn.Embedding(5, 3, padding_idx)
    theirs = copy_to(torch, ours, torch.nn.Embedding(5, 3, padding_idx))
    our_y, their_y = ours(indices), theirs(torch.tensor(indices))
    our_y.exp().sum().backward()
    their_y.exp().sum().backward()
    assert_same(our_y, their_y)
    assert_same(ours.weight.grad, theirs.weight.grad)
    assert padding_idx is None or not ours.weight[padding_idx].any()


def test_embedding_takes_indices_however_they_are_held():
    table = nn.Embedding(300, 2)
    for indices in ([1.0, 0.0], np.uint8([1, 0]), tg.Tensor([1, 0]), [True, False]):
        np.testing.assert_array_equal(table(indices), table.weight.numpy()[[1, 0]])
    assert (table(3).shape, table([]).shape) == ((2,), (0, 2))


@pytest.mark.parametrize("index", [-1, 5, 1.5, np.nan])
def test_embedding_names_a_bad_index(index):
    with pytest.raises(IndexError, match=rf"Embedding\(5, 3\) found the index {index}.*0 to 4"):
        nn.Embedding(5, 3)([0, index])


def test_dropout_keeps_the_mean_and_repeats_with_the_seed():
    dropout, x = nn.Dropout(0.25), tg.Tensor(np.ones(20_000), requires_grad=True, dtype="float32")
    tg.manual_seed(0)
    first, second = dropout(x), dropout(x)
    first.sum().backward()
    assert first.dtype == np.float32
    np.testing.assert_allclose(np.unique(first.numpy()), [0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=0.02)
    assert (x.grad == first).all() and (first != second).any()
    tg.manual_seed(0)
    assert (dropout(x) == first).all()
    assert dropout.eval()(x) is x
    assert not nn.Dropout(1)(x).any()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MSELoss", {}),
        ("BCELoss", {"weight": [1.0, 2, 3]}),
        ("BCEWithLogitsLoss", {"weight": [1.0, 2, 3], "pos_weight": [3.0, 1, 2]}),
        ("CrossEntropyLoss", {"weight": [1.0, 2, 3], "ignore_index": 1, "label_smoothing": 0.1}),
    ],
)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_loss_modules_match_pytorch(name, settings, reduction):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(7)
    x, y = rng.random((4, 3)), np.array([0, 2, 1, 2]) if "Cross" in name else rng.random((4, 3))
    converted = {k: torch.tensor(v).double() if "weight" in k else v for k, v in settings.items()}
    ours = getattr(nn, name)(**settings, reduction=reduction)
    theirs = getattr(torch.nn, name)(**converted, reduction=reduction)
    assert_same(ours(tg.Tensor(x), y), theirs(torch.tensor(x), torch.tensor(y)))
    assert list(ours.state_dict()) == list(theirs.state_dict())


@pytest.mark.parametrize(
    ("module", "shape", "expected"),
    [
        (nn.Linear(3, 4), (5, 2), r"\(\.\.\., 3\).*\(4, 3\)"),
        (nn.Linear(3, 4), (), r"\(\.\.\., 3\)"),
        (nn.Linear(3, 4), (3, 5), r"x\.T"),
        (nn.Linear(1, 4), (5,), r"reshape\(-1, 1\)"),
        (nn.Linear(6, 4), (5, 2, 3), "Flatten"),
        (nn.LayerNorm(3), (5, 1), r"\(\.\.\., 3\)"),
        (nn.LayerNorm((2, 3)), (3,), r"\(\.\.\., 2, 3\)"),
        (nn.BatchNorm1d(3), (5, 1), r"\(batch, 3\)"),
        (nn.BatchNorm1d(3), (1, 3), "eval"),
        (nn.BatchNorm2d(3), (2, 3, 4), r"\(batch, 3, height, width\)"),
        (nn.Conv2d(1, 2, 3), (5, 8, 8), r"x\[:, None\]"),
        (nn.Conv2d(3, 2, 3), (5, 8, 8, 3), "transpose"),
        (nn.Conv2d(1, 2, 3), (5, 1, 2, 8), "at least 3"),
        (nn.MaxPool2d(2), (5, 1, 1, 1), "at least 2"),
        (nn.MaxPool2d(2), (5, 4), "height"),
        (nn.Flatten(), (5,), "batch"),
    ],
)
def test_a_wrong_shape_names_the_layer_its_place_and_both_shapes(module, shape, expected):
    with pytest.raises(ValueError, match=expected) as caught:
        nn.Sequential(nn.Identity(), nn.Sequential(module))(np.ones(shape))
    for part in (type(module).__name__, "'1.0'", f"found shape {shape}"):
        assert part in str(caught.value)
    assert getattr(module, "num_batches_tracked", 0) == 0


@pytest.mark.parametrize(
    ("make_layer", "cause"),
    [
        (lambda: nn.Linear(0, 3), "in_features"),
        (lambda: nn.Linear(3, 2.5), "out_features"),
        (lambda: nn.Linear(3, 2, dtype=int), "int64"),
        (lambda: nn.Dropout(50), "probability"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), "padding_idx"),
        (lambda: nn.Conv2d(1, 2, 3, stride=0), "stride"),
        (lambda: nn.Conv2d(1, 2, (3, 3, 3)), "kernel_size"),
        (lambda: nn.Conv2d(1, 2, 3, padding=-1), "padding"),
        (lambda: nn.Conv2d(1, 2, 3, 2, "same"), "stride 1"),
        (lambda: nn.Conv2d(3, 2, 3, groups=2), "groups"),
        (lambda: nn.MaxPool2d(2, padding=2), "half"),
        (lambda: nn.BatchNorm1d(2, momentum=2), "momentum"),
        (lambda: nn.ReLU(np.ones(3)), "tg.relu"),
        (lambda: nn.Sigmoid(np.ones(3)), "Sigmoid"),
        (lambda: nn.Sequential(nn.ReLU), r"add \(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), r"\*layers"),
    ],
)
def test_bad_settings_are_refused_by_name(make_layer, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make_layer()


@pytest.mark.parametrize("name", ["xavier", "kaiming"])
@pytest.mark.parametrize("shape", [(300, 200), (80, 40, 3, 5)])
@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_initialisers_have_the_published_variance(name, shape, kind):
    tg.manual_seed(0)
    weight = nn.Parameter(np.zeros(shape, np.float32))
    fan_in, fan_out = weight.size / shape[0], weight.size / shape[1]
    fill = getattr(nn.init, f"{name}_{kind}_")
    if name == "xavier":
        cases = [({}, 2 / (fan_in + fan_out)), ({"gain": 3}, 18 / (fan_in + fan_out))]
    else:
        cases = [({}, 2 / fan_in), ({"mode": "fan_out", "a": 1}, 1 / fan_out)]
        cases += [({"nonlinearity": "tanh"}, 25 / 9 / fan_in)]
    for settings, variance in cases:
        assert fill(weight, **settings) is weight and weight.dtype == np.float32
        assert weight.numpy().var() == pytest.approx(variance, rel=0.03)
        assert (abs(weight).max() < 2 * variance**0.5) == (kind == "uniform")


def test_initialisers_refuse_what_they_cannot_fill():
    linear = nn.Linear(3, 2)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        nn.init.xavier_normal_(linear.bias)
    with pytest.raises(TypeError, match="multiply"):
        nn.init.zeros_(linear.weight * 2)
    with pytest.raises(RuntimeError, match="would be lost"):
        nn.init.zeros_(linear.weight.detach())
    nn.init.ones_(linear.weight.data)
    assert (linear.weight == 1).all()


@pytest.mark.parametrize(
    ("name", "args"), [("Linear", (50, 900)), ("Conv2d", (4, 900, 3)), ("Embedding", (300, 100))]
)
def test_first_weights_are_distributed_as_in_pytorch(name, args):
    torch = pytest.importorskip("torch")
    tg.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (getattr(lib, name)(*args).state_dict() for lib in (nn, torch.nn))
    for key, value in theirs.items():
        quantiles = [np.quantile(v.numpy(), [0.02, 0.25, 0.75, 0.98]) for v in (ours[key], value)]
        np.testing.assert_allclose(*quantiles, atol=0.2 * value.std().item())


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
@pytest.mark.parametrize(
    "module", [nn.Conv2d(2, 3, 2, padding=1), nn.BatchNorm2d(2), nn.LayerNorm(4)]
)
def test_a_tensor_of_whole_numbers_counts_as_floats(module, dtype):
    x, results = np.random.default_rng(8).integers(2, size=(3, 2, 4, 4)), []
    for kind in (dtype, np.float32):
        module.astype("float32").zero_grad()
        output = module(tg.Tensor(x, dtype=kind))
        output.sin().sum().backward()
        results.append([output, module.weight.grad])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-4, 1e-5, strict=True)
