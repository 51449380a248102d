"""The wide table's recurrent, attention and image layers and further losses, in float32."""

from functools import partial

import numpy as np

from .harness import repeated
from .wide_ops import as_it_is, library, magnitude


def _recurrent(name, **options):
    return (
        (name, (8, 16), options, [(20, 8, 8)]),
        (name, (64, 128), options, [(50, 32, 64)]),
    )


def _cell(name):
    return (name, (8, 16), {}, [(8, 8)]), (name, (128, 256), {}, [(64, 128)])


def _on_images(name, *arguments, **options):
    return tuple((name, arguments, options, [shape]) for shape in [(4, 8, 8, 8), (32, 32, 32, 32)])


def _loss(name, **options):
    return tuple((name, (), options, [(n, n)] * 2) for n in (8, 384))


# A small case and a large one: the layer, its arguments and options, and the shapes of its inputs.
LAYERS = {
    **{name: _recurrent(name) for name in ("RNN", "GRU", "LSTM")},
    "LSTM, two layers in both directions": _recurrent("LSTM", num_layers=2, bidirectional=True),
    **{name: _cell(name) for name in ("RNNCell", "GRUCell", "LSTMCell")},
    "MultiheadAttention": (
        ("MultiheadAttention", (16, 2), {}, [(8, 4, 16)] * 3),
        ("MultiheadAttention", (128, 4), {}, [(64, 16, 128)] * 3),
    ),
    "TransformerEncoderLayer": (
        ("TransformerEncoderLayer", (16, 2, 32, 0.0), {}, [(8, 4, 16)]),
        ("TransformerEncoderLayer", (128, 4, 512, 0.0), {}, [(64, 16, 128)]),
    ),
    "Conv1d": (
        ("Conv1d", (4, 8, 3), {}, [(4, 4, 32)]),
        ("Conv1d", (32, 64, 5), {}, [(32, 32, 256)]),
    ),
    "ConvTranspose2d": (
        ("ConvTranspose2d", (8, 4, 4, 2, 1), {}, [(4, 8, 4, 4)]),
        ("ConvTranspose2d", (64, 32, 4, 2, 1), {}, [(32, 64, 14, 14)]),
    ),
    "MaxPool1d": tuple(("MaxPool1d", (2,), {}, [shape]) for shape in [(4, 4, 32), (32, 32, 512)]),
    "AvgPool2d": _on_images("AvgPool2d", 2),
    "AdaptiveAvgPool2d, to 1": _on_images("AdaptiveAvgPool2d", 1),
    "AdaptiveAvgPool2d, to 7": _on_images("AdaptiveAvgPool2d", 7),
    "Upsample, nearest": _on_images("Upsample", scale_factor=2),
    "Upsample, bilinear": _on_images("Upsample", scale_factor=2, mode="bilinear"),
    "Unflatten": _on_images("Unflatten", 1, (2, -1)),
    "Dropout2d": _on_images("Dropout2d"),
    "GroupNorm": (
        ("GroupNorm", (2, 8), {}, [(4, 8, 8, 8)]),
        ("GroupNorm", (8, 32), {}, [(32, 32, 32, 32)]),
    ),
    **{name: _loss(name) for name in ("L1Loss", "SmoothL1Loss", "HuberLoss", "NLLLoss")},
    "KLDivLoss": _loss("KLDivLoss", reduction="batchmean"),
}


def _forward_and_backward(entry, is_peer, is_large, wrap=as_it_is):
    (m, tensor), (name, arguments, options, shapes) = library(is_peer), LAYERS[entry][is_large]
    rng = np.random.default_rng(0)

    def drawn(shape, low=-1.0, high=1.0):
        return rng.uniform(low, high, tuple(shape)).astype(np.float32)

    layer = getattr(m.nn, name)(*arguments, **options)
    layer = layer if is_peer else layer.astype(np.float32)
    layer.load_state_dict({key: tensor(drawn(p.shape) / 10) for key, p in layer.named_parameters()})
    inputs = [tensor(drawn(shape), requires_grad=True) for shape in shapes]
    if name == "NLLLoss":
        inputs[1] = tensor(rng.integers(shapes[1][1], size=shapes[1][0]))
    elif "Loss" in name:
        inputs[1] = tensor(drawn(shapes[1], 0.1, 0.9))

    def forward():
        output = layer(*inputs)
        return output[0] if isinstance(output, tuple) else output

    seed, leaves = tensor(drawn(forward().shape)), [inputs[0], *layer.parameters()]

    def both():
        for leaf in [*inputs, *leaves]:
            leaf.grad = None
        (output := forward()).backward(seed)
        return output

    if name == "Dropout2d":  # the masks differ between the libraries, so only the sizes can agree
        return repeated(wrap(both), summary=lambda output: float(np.prod(output.shape)))
    return repeated(wrap(both), summary=lambda _: magnitude(*(leaf.grad for leaf in leaves)))


ENTRIES = {f"{name}, forward and backward": partial(_forward_and_backward, name) for name in LAYERS}
