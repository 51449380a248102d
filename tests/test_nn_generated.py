"""Layers and losses on generated shapes and options."""

import numpy as np
import pytest
from layer_oracle import check_against_pytorch, check_jit_and_float32, check_second_order


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def size(self, low=1, high=4):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low=1, high=3):
        return tuple(self.size(low, high) for _ in range(count))

    def among(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flags(self, *names):
        return {name: self.among(False, True) for name in names}

    def real(self, *shape):
        return self.rng.normal(size=shape)

    def batch(self):
        return self.among((), (1,), (2,), (3,))

    def mask(self, *shape, hidden_by=True, kind=None):
        """Every query sees the first key."""
        hidden = (self.rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)
        if (kind or self.among(bool, float)) is bool:
            return hidden == hidden_by
        return np.where(hidden, -np.inf, self.real(*shape))


def _recurrent_settings(d, name):
    settings = {"input_size": d.size(), "hidden_size": d.size(2), **d.flags("bias")}
    return settings | ({"nonlinearity": d.among("tanh", "relu")} if "RNN" in name else {})


def recurrent(d, name):
    settings = _recurrent_settings(d, name) | d.flags("batch_first", "bidirectional")
    settings["num_layers"] = d.size(1, 3)
    if name == "LSTM":
        settings["proj_size"] = d.among(0, 0, settings["hidden_size"] - 1)
    batch, steps, hidden = d.batch(), d.size(), settings["hidden_size"]
    x = d.real(
        *((*batch, steps) if settings["batch_first"] else (steps, *batch)), settings["input_size"]
    )
    leading = settings["num_layers"] * (1 + settings["bidirectional"]), *batch
    h, c = d.real(*leading, settings.get("proj_size") or hidden), d.real(*leading, hidden)
    return name, settings, d.among((x,), (x, (h, c) if name == "LSTM" else h)), {}


def cell(d, name):
    settings, batch = _recurrent_settings(d, name), d.batch()
    x, (h, c) = d.real(*batch, settings["input_size"]), d.real(2, *batch, settings["hidden_size"])
    return name, settings, d.among((x,), (x, (h, c) if name == "LSTMCell" else h)), {}


def _sequence(d, batch, length, size, settings):
    return d.real(*((*batch, length) if settings["batch_first"] else (length, *batch)), size)


def attention(d, name):
    heads, batch, (queries, keys), kind = d.size(1, 3), d.batch(), d.sizes(2), d.among(bool, float)
    size = heads * d.size(1, 3)
    settings = {"embed_dim": size, "num_heads": heads, "kdim": d.among(size, size, 5)}
    settings |= {"vdim": d.among(size, size, 2)}
    settings |= d.flags("bias", "add_bias_kv", "add_zero_attn", "batch_first")
    shapes = (queries, size), (keys, settings["kdim"]), (keys, settings["vdim"])
    keywords = d.flags("need_weights", "average_attn_weights")
    keywords["key_padding_mask"] = d.among(None, d.mask(*batch, keys, kind=kind))
    leading = d.among((), (heads * (batch or [1])[0],))
    keywords["attn_mask"] = d.among(None, d.mask(*leading, queries, keys, kind=kind))
    return (
        name,
        settings,
        tuple(_sequence(d, batch, *shape, settings) for shape in shapes),
        keywords,
    )


def encoder(d, name):
    heads, batch, length, layers = d.size(1, 2), d.batch(), d.size(), d.size(1, 2)
    size, has_norm = heads * d.size(3, 4), d.among(False, True)
    settings = {"d_model": size, "nhead": heads, "dim_feedforward": d.size(), "dropout": 0.0}
    settings |= {"activation": d.among("relu", "gelu"), "layer_norm_eps": d.among(1e-5, 0.1)}
    settings |= d.flags("batch_first", "norm_first", "bias")
    causal = d.among(False, True)
    mask = (
        ~np.tri(length, dtype=bool) if causal else d.among(None, d.mask(length, length, kind=bool))
    )
    keywords = {"mask" if name == "TransformerEncoder" else "src_mask": mask, "is_causal": causal}
    keywords["src_key_padding_mask"] = d.among(None, d.mask(*batch, length, kind=bool))

    def make(nn):
        layer, norm = (
            nn.TransformerEncoderLayer(**settings),
            nn.LayerNorm(size) if has_norm else None,
        )
        return nn.TransformerEncoder(layer, layers, norm, False) if "mask" in keywords else layer

    return make, {}, (_sequence(d, batch, length, size, settings),), keywords


def convolution(d, name):
    axes, groups = 1 if name == "Conv1d" else 2, d.size(1, 2)
    settings = {"in_channels": groups * d.size(1, 6), "out_channels": groups * d.size(1, 6)}
    settings |= {key: d.sizes(axes) for key in ("kernel_size", "stride", "dilation")}
    settings |= {"groups": groups, "padding": d.sizes(axes, 0, 2), **d.flags("bias")}
    if name == "ConvTranspose2d":
        most = map(max, settings["stride"], settings["dilation"])
        settings["output_padding"] = tuple(d.size(0, limit - 1) for limit in most)
    else:
        settings["padding_mode"] = d.among("zeros", "zeros", "reflect", "replicate", "circular")
        settings |= d.among({}, {}, {"padding": "same", "stride": 1}, {"padding": "valid"})
    return name, settings, (d.real(*d.batch(), settings["in_channels"], *d.sizes(axes, 7, 9)),), {}


def pooling(d, name):
    axes = 1 if name == "MaxPool1d" else 2
    size = d.sizes(axes)
    settings = {"kernel_size": size, "stride": d.among(None, d.sizes(axes)), **d.flags("ceil_mode")}
    settings["padding"] = tuple(d.size(0, cells // 2) for cells in size)
    if name == "AvgPool2d":
        settings |= {"divisor_override": d.among(None, None, 5), **d.flags("count_include_pad")}
    else:
        settings |= {"dilation": d.sizes(axes, 1, 2), **d.flags("return_indices")}
    return name, settings, (d.real(*d.batch(), d.size(), *d.sizes(axes, 5, 8)),), {}


def adaptive(d, name):
    size = d.among(1, d.size(1, 8), d.sizes(2, 1, 8), (None, d.size()))
    return name, {"output_size": size}, (d.real(*d.batch(), d.size(), *d.sizes(2, 1, 9)),), {}


def upsample(d, name):
    smooth = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
    mode = d.among("nearest", "nearest-exact", "area", *smooth)
    axes = smooth.get(mode, d.size(1, 3))
    # Where 1.1 or 2.3 round to 1 or 2, PyTorch's gradient does not fit its output in these modes.
    odd = () if mode == "bicubic" or (mode == "nearest" and axes != 2) else (1.1, 2.3)
    factors = tuple(d.among(0.5, 0.75, 1.0, 1.7, 2.0, 3.0, *odd) for _ in range(axes))
    scaled = {"scale_factor": d.among(2, factors), **d.flags("recompute_scale_factor")}
    settings = {"mode": mode, **d.among({"size": d.sizes(axes, 1, 9)}, scaled)}
    settings |= d.flags("align_corners") if mode in smooth else {}
    return name, settings, (d.real(*d.sizes(2, 1, 2), *d.sizes(axes, 2, 7)),), {}


def group_norm(d, name):
    groups = d.size(1, 3)
    settings = {"num_groups": groups, "num_channels": groups * d.size(3, 4), **d.flags("affine")}
    return name, settings, (d.real(d.size(), settings["num_channels"], *d.sizes(d.size(0, 2))),), {}


def unflatten(d, name):
    rows, columns = d.sizes(2)
    settings = {"dim": d.among(1, -2), "unflattened_size": (d.among(rows, -1), columns)}
    return name, settings, (d.real(2, rows * columns, 3),), {}


def distance(d, name):
    shape, settings = d.sizes(d.size(1, 3)), {"reduction": d.among("mean", "sum", "none")}
    extra = {
        "SmoothL1Loss": {"beta": d.among(0.0, 0.5, 1.0)},
        "HuberLoss": {"delta": d.among(0.5, 2.0)},
    }
    return name, settings | extra.get(name, {}), (d.real(*shape), d.real(*shape)), {}


def divergence(d, name):
    settings = {"reduction": d.among("mean", "batchmean", "sum", "none"), **d.flags("log_target")}
    log_q, log_p = np.log(d.rng.dirichlet([5.0] * d.size(2), (2, *d.batch())))
    return name, settings, (log_q, log_p if settings["log_target"] else np.exp(log_p)), {}


def likelihood(d, name):
    classes, batch, more = d.size(3), d.size(2), d.sizes(d.size(0, 2))
    labels = d.rng.integers(classes, size=(batch, *more))
    labels.flat[0] = 0
    settings = {"reduction": d.among("mean", "sum", "none"), **d.among({}, {"ignore_index": 1})}
    return name, settings, (d.real(batch, classes, *more), labels), {}


FAMILIES = {
    recurrent: "RNN GRU LSTM",
    cell: "RNNCell GRUCell LSTMCell",
    attention: "MultiheadAttention",
    encoder: "TransformerEncoderLayer TransformerEncoder",
    convolution: "Conv1d Conv2d ConvTranspose2d",
    pooling: "MaxPool1d MaxPool2d AvgPool2d",
    adaptive: "AdaptiveAvgPool2d",
    upsample: "Upsample",
    group_norm: "GroupNorm",
    unflatten: "Unflatten",
    distance: "L1Loss SmoothL1Loss HuberLoss",
    divergence: "KLDivLoss",
    likelihood: "NLLLoss",
}
MAKERS = {name: make for make, names in FAMILIES.items() for name in names.split()}
each_layer = pytest.mark.parametrize("name", MAKERS)


def run(check, name, count):
    for seed in range(count):
        d = Draw(seed)
        case = MAKERS[name](d, name)
        try:
            check(*case, d.rng)
        except Exception as error:
            error.add_note(f"seed {seed}: {case[1]}, input of shape {case[2][0].shape}")
            raise


@each_layer
@pytest.mark.filterwarnings("ignore::UserWarning:torch")
def test_pytorchs_weights_give_its_outputs_and_gradients(name):
    run(check_against_pytorch, name, 150 if name == "Upsample" else 30)


@each_layer
def test_second_derivatives_match_finite_differences(name):
    run(check_second_order, name, 4)


@each_layer
def test_float32_and_jit_give_the_same_results(name):
    run(check_jit_and_float32, name, 3)
