"""Recurrence and attention: what the comparison on generated options does not reach."""

import tracemalloc

import numpy as np
import pytest
from layer_oracle import check_jit_and_float32, check_second_order
from oracle import assert_same, check_derivatives

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F


def real(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_cell_in_a_loop_equals_the_layer(name):
    layer, cell, x = getattr(nn, name)(3, 4), getattr(nn, name + "Cell")(3, 4), real(5, 2, 3)
    cell.load_state_dict({key[:-3]: value for key, value in layer.state_dict().items()})
    state, total = None, cell.weight_hh[0].sum()  # a slice of the weight meets the deferred sum
    for row in x:
        state = cell(row, state)
        total = total + (state[0] if name == "LSTM" else state).sum() + cell.weight_hh[1, 1]
    total.backward()
    weight = layer.weight_hh_l0
    (layer(x)[0].sum() + weight[0].sum() + 5 * weight[1, 1]).backward()
    for found, expected in zip(cell.parameters(), layer.parameters(), strict=True):
        assert_same(found.grad, expected.grad)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_memory_is_linear_up_to_2000_steps(name):
    layer = getattr(nn, name)(4, 64)

    def peak(steps):
        tracemalloc.start()
        try:
            layer(real(steps, 1, 4))[0].sum().backward()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    short, long = peak(200), peak(2000)
    assert long < 11 * short
    assert long < 2000 * layer.weight_hh_l0.numpy().nbytes / 3  # no copy of it for each step


def test_dropout_acts_between_the_layers_and_only_in_training():
    lstm, x = nn.LSTM(3, 4, num_layers=2, dropout=1.0), real(5, 2, 3)
    (first, (h, _)), (second, (other_h, _)) = lstm(x), lstm(2 * x)
    assert first.all() and (first == second).all() and (h[0] != other_h[0]).all()
    assert (lstm.eval()(x)[0] != first).all()
    with pytest.warns(UserWarning, match="has only one"):
        nn.GRU(3, 4, dropout=0.5)


@pytest.mark.parametrize("check", [check_second_order, check_jit_and_float32])
@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.GRU(4, 3, num_layers=2, dropout=0.3),
        lambda nn: nn.TransformerEncoderLayer(4, 2, 5, dropout=0.3),
        lambda nn: nn.Dropout2d(0.3),
    ],
)
def test_layers_with_dropout_have_right_derivatives_and_compile(check, make):
    check(make, {}, (real(3, 2, 4),), {}, np.random.default_rng(0))


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_nan_after_the_last_step_that_counts_does_not_reach_the_weights(name):
    layer, x, results = getattr(nn, name)(3, 4), real(5, 2, 3), []
    for filler in (0.0, np.nan):
        x[3:] = filler
        layer.zero_grad()
        layer(x)[0][:3].sum().backward()
        results.append([parameter.grad for parameter in layer.parameters()])
    for found, expected in zip(*results, strict=True):
        assert_same(found, expected)


def test_a_float64_tensor_goes_through_a_float32_lstm():
    lstm, x = nn.LSTM(3, 4, dtype="float32"), real(5, 2, 3)
    output, _ = lstm(tg.Tensor(x))
    output.sum().backward()
    assert (output.dtype, lstm.weight_hh_l0.grad.dtype) == (np.float64, np.float32)
    assert_same(lstm(x.tolist())[0].numpy(), output.numpy(), 1e-4, 1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_scaled_dot_product_attention_matches_pytorch(seed):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(seed)
    (queries, keys), grouped = rng.integers(1, 5, 2), bool(seed % 3 == 0)
    shapes = (2, 4, queries, 3), (2, 4 - 2 * grouped, keys, 3), (2, 4 - 2 * grouped, keys, 2)
    arrays = [rng.normal(size=shape) for shape in shapes]
    masks = [[rng.random((queries, keys)) < 0.5], [rng.normal(size=(2, 1, queries, keys))], [], []]
    arrays += masks[seed % 4]  # the boolean one leaves some queries with nothing to see
    options = {
        "is_causal": seed % 4 == 2,
        "scale": [None, 0.3][seed % 5 > 2],
        "enable_gqa": grouped,
    }
    ours = [tg.Tensor(a, a.dtype == float) for a in arrays]
    theirs = [torch.tensor(a, requires_grad=a.dtype == float) for a in arrays]
    found = F.scaled_dot_product_attention(*ours, **options)
    expected = torch.nn.functional.scaled_dot_product_attention(*theirs, **options)
    assert_same(found.numpy(), expected.detach().numpy())
    found.sin().sum().backward()
    expected.sin().sum().backward()
    for x, y in zip(ours, theirs, strict=True):
        if y.requires_grad:
            assert_same(x.grad.numpy(), y.grad.numpy())


def test_a_trained_mask_has_derivatives_too():
    arrays = [real(2, 3, seed=1), real(4, 3, seed=2), real(4, 2, seed=3), real(2, 4, seed=4)]
    check_derivatives(F.scaled_dot_product_attention, arrays, np.random.default_rng(0))


def test_a_sequence_of_nothing_but_padding_gives_no_nan():
    attention, x = nn.MultiheadAttention(4, 2, batch_first=True), real(2, 3, 4)
    output, weights = attention(x, x, x, key_padding_mask=[[False, False, True], [True] * 3])
    output.sum().backward()
    assert_same(weights.sum(-1).numpy(), [[1.0] * 3, [0.0] * 3])
    assert all(np.isfinite(p.grad.numpy()).all() for p in attention.parameters())


def test_is_causal_needs_no_mask():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2).eval()
    x = real(5, 2, 4)
    assert_same(
        encoder(x, is_causal=True)[:3].numpy(), encoder(x[:3], ~np.tri(3, dtype=bool)).numpy()
    )
    assert len(encoder.parameters()) == 2 * len(encoder.layers[0].parameters())


X = np.ones((5, 2, 4))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nn.LSTM(3, 4)(X), r"LSTM\(3, 4\) expected input of shape \(time, batch, 3\)"),
        (lambda: nn.LSTM(1, 4)(X[..., 0]), r"x\[\.\.\., None\]"),
        (lambda: nn.LSTM(4, 3)(X[:0]), "no steps"),
        (lambda: nn.LSTM(4, 3)(X, np.ones((2, 1, 2, 3))), r"pair \(h, c\)"),
        (lambda: nn.GRU(4, 3)(X, (np.ones((1, 2, 3)),) * 2), "one state"),
        (lambda: nn.GRU(4, 3, batch_first=True)(X, np.ones((5, 1, 3))), r"h of shape \(1, 5, 3\)"),
        (lambda: nn.RNNCell(4, 3)(X[0], np.ones((1, 3))), r"h of shape \(2, 3\)"),
        (lambda: nn.GRUCell(4, 3)(X), r"\(batch, 4\)"),
        (lambda: nn.RNN(4, 3, nonlinearity="gelu"), "nonlinearity"),
        (lambda: nn.GRU(4, 3, proj_size=2), "proj_size"),
        (lambda: nn.MultiheadAttention(5, 2), "equal heads"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X[:, :1], X[:, :1]), "one batch size"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, np.ones((5, 2), bool)), r"\(2, 5\)"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, attn_mask=np.eye(2)), "batch_first"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, np.ones((2, 5), int)), "mask == 1"),
        (lambda: F.scaled_dot_product_attention(X, X, X, np.ones((3, 1, 2, 2))), "broadcast"),
        (lambda: F.scaled_dot_product_attention(X, X[..., :3], X), r"\(5, 2, 3\)"),
        (lambda: nn.TransformerEncoderLayer(4, 2, activation="swish"), "activation"),
    ],
)
def test_mistakes_are_refused_with_their_cause(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_the_gradient_can_be_plotted_against_the_time_step(name):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    output, _ = getattr(nn, name)(2, 3)(real(9, 4, 2))
    axes = tg.plot_gradients(output[-1].sum(), ax=figure.subplots())
    assert axes.get_xlabel() == "time step" and len(axes.lines[0].get_xdata()) == 9
