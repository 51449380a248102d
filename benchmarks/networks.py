"""Four kinds of model that a student waits for, in float32 with Adam, each peer at its best.

tinygrad_edu and PyTorch share the models below. JAX's are in `networks_in_jax`.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from .harness import repeated
from .steps import item, torch_thread_counts, training_step, with_torch_threads

RATE = 1e-3


@dataclass(frozen=True)
class Network:
    name: str
    kind: str
    batch: int
    sizes: tuple[int, ...]  # the arguments of the model of this kind
    steps: int = 500  # of a short run
    by_hand: bool = False  # whether our recurrence is a loop of plain ops, in place of nn.LSTM
    tolerance: float = 2e-3

    def data(self):
        rng, (first, second, *_, classes) = np.random.default_rng(1), self.sizes
        if self.kind == "cnn":
            x = rng.standard_normal((self.batch, first, second, second), np.float32)
        elif self.kind == "lstm":
            x = rng.standard_normal((self.batch, first, second), np.float32)
        else:
            x = rng.integers(classes, size=(self.batch, first))
        return x, rng.integers(classes, size=x.size if self.kind == "transformer" else self.batch)


def initial_weights(shapes):
    """The same for every library. Vectors are near 0.5, which suits both scales and biases."""
    rng = np.random.default_rng(0)
    for shape in map(tuple, shapes):
        spread = 0.1 if len(shape) == 1 else np.prod(shape[1:]) ** -0.5
        yield rng.normal(0.5 * (len(shape) == 1), spread, shape).astype(np.float32)


STANDARD = [
    Network("CNN, 28x28, 16-32 channels, batch 64", "cnn", 64, (1, 28, 16, 32, 3, 128, 10)),
    Network("transformer, 2 blocks of 64, 16x48", "transformer", 16, (48, 64, 4, 2, 65)),
    Network("LSTM of 64, 40 steps, batch 32", "lstm", 32, (40, 16, 64, 10)),
    Network("embedding MLP, 30-200-27, batch 32", "mlp", 32, (3, 10, 200, 27), steps=5000),
]
UNSEEN = [
    Network("CNN, 3x32x32, 12-24 channels, 5x5, batch 50", "cnn", 50, (3, 32, 12, 24, 5, 84, 10)),
    Network("transformer, 3 blocks of 96, 10x35", "transformer", 10, (35, 96, 6, 3, 80)),
    Network("LSTM of 100, 25 steps, batch 20", "lstm", 20, (25, 28, 100, 7)),
    Network("embedding MLP, 120-150-50, batch 100", "mlp", 100, (5, 24, 150, 50), steps=5000),
    Network("LSTM by hand, of 48, 30 steps, batch 64", "lstm", 64, (30, 8, 48, 5), by_hand=True),
]


def _model(network, nn, attend, recurrent):
    """`attend` and `recurrent` are all that the two libraries spell differently."""

    def cnn(channels, side, first, second, size, hidden, classes):
        return nn.Sequential(
            nn.Conv2d(channels, first, size, padding=size // 2), nn.MaxPool2d(2), nn.ReLU(),
            nn.Conv2d(first, second, size, padding=size // 2), nn.MaxPool2d(2), nn.ReLU(),
            nn.Flatten(), nn.Linear(second * (side // 4) ** 2, hidden), nn.ReLU(),
            nn.Linear(hidden, classes),
        )  # fmt: skip

    def mlp(context, width, hidden, classes):
        return nn.Sequential(
            nn.Embedding(classes, width), nn.Flatten(),
            nn.Linear(context * width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.Tanh(),
            nn.Linear(hidden, classes),
        )  # fmt: skip

    class Recurrent(nn.Module):
        def __init__(self, length, inputs, hidden, classes):
            super().__init__()
            self.lstm, self.head = recurrent(inputs, hidden), nn.Linear(hidden, classes)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    class Block(nn.Module):
        def __init__(self, width, heads):
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.merge, self.heads = nn.Linear(width, width), heads
            self.feed_forward = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(),
                nn.Linear(4 * width, width),
            )  # fmt: skip

        def forward(self, x):
            projected = self.project(x).reshape(*x.shape[:2], 3, self.heads, -1)
            x = x + self.merge(attend(projected).swapaxes(1, 2).reshape(x.shape))
            return x + self.feed_forward(x)

    class Transformer(nn.Module):
        def __init__(self, length, width, heads, depth, classes):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(classes, width), nn.Embedding(length, width)
            self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
            self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

        def forward(self, x):
            scores = self.head(self.blocks(self.tokens(x) + self.positions.weight))
            return scores.reshape(-1, scores.shape[-1])

    kinds = {"cnn": cnn, "transformer": Transformer, "lstm": Recurrent, "mlp": mlp}
    return kinds[network.kind](*network.sizes)


def our_model(network):
    import tinygrad_edu as tg

    def attend(projected):
        query, key, value = projected.transpose(2, 0, 3, 1, 4)
        length, size = query.shape[-2:]
        future = np.triu(np.full((length, length), -np.inf, np.float32), 1)
        return tg.softmax(query * size**-0.5 @ key.mT + future) @ value

    class LoopedLSTM(tg.nn.Module):
        """As a student writes it, with `for`."""

        def __init__(self, inputs, hidden):
            shapes = (4 * hidden, inputs), (4 * hidden, hidden), 4 * hidden, 4 * hidden
            self.w, self.u, self.b, self.c = (tg.nn.Parameter(np.zeros(s)) for s in shapes)

        def forward(self, x):
            h = c = np.zeros((len(x), self.u.shape[1]), np.float32)
            states, bias = [], self.b + self.c
            for t in range(x.shape[1]):
                i, f, g, o = tg.split(x[:, t] @ self.w.T + h @ self.u.T + bias, 4, 1)
                c = tg.sigmoid(f) * c + tg.sigmoid(i) * tg.tanh(g)
                h = tg.sigmoid(o) * tg.tanh(c)
                states.append(h)
            return tg.stack(states, 1), (h, c)

    recurrent = LoopedLSTM if network.by_hand else partial(tg.nn.LSTM, batch_first=True)
    model = _model(network, tg.nn, attend, recurrent).astype(np.float32)
    parameters = [*model.parameters()]
    with tg.no_grad():
        for p, weights in zip(
            parameters, initial_weights(p.shape for p in parameters), strict=True
        ):
            p.assign(weights)
    return model


def our_step(network):
    import tinygrad_edu as tg

    model = our_model(network)
    return training_step(model, tg.nn.cross_entropy, tg.optim.Adam(model.parameters(), RATE))


def ours(network, backend):
    import tinygrad_edu as tg

    step = our_step(network)
    return [repeated(tg.jit(step, backend=backend) if backend else step, *network.data())]


def torch_job(network, channels_last=True):
    """With the fused Adam, attention and LSTM."""
    import torch

    def attend(projected):
        heads = projected.permute(2, 0, 3, 1, 4)
        return torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True)

    model = _model(network, torch.nn, attend, partial(torch.nn.LSTM, batch_first=True))
    parameters = [*model.parameters()]
    for p, weights in zip(parameters, initial_weights(p.shape for p in parameters), strict=True):
        p.data = torch.from_numpy(weights)
    x, y = map(torch.from_numpy, network.data())
    if network.kind == "cnn" and channels_last:
        model, x = (thing.to(memory_format=torch.channels_last) for thing in (model, x))
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    step = training_step(model, torch.nn.functional.cross_entropy, optimizer)
    return repeated(step, x, y, summary=item)


def pytorch(network):
    layouts = [True, False] if network.kind == "cnn" else [True]
    return [
        with_torch_threads(threads, torch_job(network, channels_last))
        for channels_last, threads in product(layouts, torch_thread_counts())
    ]


def jax_jit(network):
    from .networks_in_jax import job

    return [job(network)]


CONTENDERS = {
    "eager": partial(ours, backend=None),
    "jit-numpy": partial(ours, backend="numpy"),
    "jit-native": partial(ours, backend="native"),
    "pytorch": pytorch,
    "jax.jit": jax_jit,
}
