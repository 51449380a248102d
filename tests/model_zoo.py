"""Small models as students and researchers write them. Each gives (parameters, loss function)."""

import itertools

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F

_data = np.random.default_rng(0)
X, IMAGES = _data.normal(size=(48, 8)), _data.normal(size=(16, 2, 8, 8))
SEQUENCES, TOKENS = _data.normal(size=(16, 30, 4)), _data.integers(12, size=(6, 9))
LABELS = X[:, :3].argmax(1)
BITS, HOT = 1.0 * (X[:, :1] > 0), np.eye(3)[LABELS]


def weights(*shape, scale=None):
    scale = shape[0] ** -0.5 if scale is None else scale
    return tg.Tensor(scale * tg.randn(*shape).numpy(), requires_grad=True)


def mlp(*sizes, activation=nn.ReLU):
    pairs = [(nn.Linear(a, b), activation()) for a, b in itertools.pairwise(sizes)]
    return nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])


def classifier(*layers, x=X):
    model = nn.Sequential(*layers)
    return model, lambda: nn.cross_entropy(model(x), LABELS[: len(x)])


def regressor(model, x, y):
    return model, lambda: nn.mse_loss(model(x), y)


def filled(model, value, names=("weight", "bias")):
    for path, parameter in model.named_parameters():
        if path.rpartition(".")[2].startswith(names):
            nn.init.constant_(parameter, value)
    return model


class Residual(nn.Module):
    def __init__(self, *layers, scale=None):
        self.branch = nn.Sequential(*layers)
        self.scale = 1 if scale is None else nn.Parameter(scale)

    def forward(self, x):
        return x + self.scale * self.branch(x)


class LastStep(nn.Module):
    def __init__(self, kind, inputs=4, **options):
        self.loop = kind(inputs, 12, batch_first=True, **options)

    def forward(self, x):
        return self.loop(x)[0][:, -1]


class LowRank(nn.Module):
    def __init__(self):
        self.base = nn.Linear(8, 16).requires_grad_(False)
        self.down, self.up = nn.Linear(8, 2), filled(nn.Linear(2, 16), 0)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


class GPT(nn.Module):
    def __init__(self, depth, **options):
        self.tokens, self.positions = nn.Embedding(12, 16), nn.Embedding(8, 16)
        self.blocks = [
            nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **options) for _ in range(depth)
        ]
        self.head = nn.Linear(16, 12)

    def forward(self, tokens):
        h = self.tokens(tokens) + self.positions(np.arange(8))
        for block in self.blocks:
            h = block(h, np.triu(np.full((8, 8), -np.inf), 1))
        return self.head(h)


def language_model(model):
    return model, lambda: F.cross_entropy(
        model(TOKENS[:, :-1]).reshape(-1, 12), TOKENS[:, 1:].ravel()
    )


def block(width=16, last=None, scale=None):
    out = nn.Linear(2 * width, width)
    layers = nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU()
    return Residual(*layers, out if last is None else filled(out, last), scale=scale)


def convolutions(last_scale=1.0):
    norm = filled(nn.BatchNorm2d(6), last_scale, ("weight",))
    first, second = (nn.Conv2d(6, 6, 3, padding=1, bias=False) for _ in range(2))
    return nn.Sequential(Residual(first, nn.BatchNorm2d(6), nn.ReLU(), second, norm), nn.ReLU())


def cnn(*middle, x=IMAGES):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)
    return classifier(nn.Conv2d(2, 6, 3, padding=1), *middle, *head, x=x)


def rnn_by_hand(scale, gated=False, every_step=False):
    w, u, v = weights(4, 12), weights(12, 12, scale=scale), weights(12, 3)
    gate = weights(16, 12)

    def loss():
        h, losses = np.zeros((16, 12)), []
        for x in SEQUENCES.swapaxes(0, 1):
            new = tg.tanh(x @ w + h @ u)
            keep = tg.sigmoid(tg.concatenate([x, h], 1) @ gate) if gated else 0
            h = keep * h + (1 - keep) * new if gated else new
            losses.append(tg.cross_entropy(h @ v, LABELS[:16]))
        return sum(losses) if every_step else losses[-1]

    return [w, u, v] + [gate] * gated, loss


def by_hand(score, *shapes):
    parameters = [weights(*shape) for shape in shapes]
    return parameters, lambda: score(*parameters)


def frozen(position):
    model, loss = classifier(*mlp(8, 16, 16, 3))
    model[position].requires_grad_(False)
    return model, loss


def attention_by_hand(q, k, v, out, head):
    x = SEQUENCES[:, :3]
    mixed = tg.softmax((x @ q) @ (x @ k).mT / 3) @ (x @ v) @ out
    return tg.cross_entropy(tg.tanh(mixed).mean(1) @ head, LABELS[:16])


def variational(encode, mean, spread, decode, out):
    h = tg.tanh(X @ encode)
    z = h @ mean + tg.exp(h @ spread / 2) * X[:, :2]
    penalty = (tg.exp(h @ spread) + (h @ mean) ** 2 - h @ spread).mean()
    return tg.binary_cross_entropy(tg.sigmoid(tg.relu(z @ decode) @ out), 1.0 * (X > 0)) + penalty


def scaled_blocks(count, width=16):
    return [block(width, scale=np.full(width, 1e-6)) for _ in range(count)]


HEALTHY = {
    "mlp": lambda: classifier(*mlp(8, 32, 32, 3)),
    "leaky": lambda: classifier(*mlp(8, 32, 32, 3, activation=nn.LeakyReLU)),
    "sine": lambda: classifier(nn.Linear(8, 16), np.sin, nn.Linear(16, 3)),
    "mask": lambda: classifier(nn.Linear(8, 16), lambda z: z * (z > 0), nn.Linear(16, 3)),
    "leaky mask": lambda: classifier(
        nn.Linear(8, 16), lambda z: z * np.where(z.numpy() > 0, 1, 0.1), nn.Linear(16, 3)
    ),
    "maxout": lambda: classifier(
        nn.Linear(8, 16), lambda z: z.reshape(-1, 8, 2).max(2), nn.Linear(8, 3)
    ),
    "batch norm": lambda: classifier(
        nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3)
    ),
    "normalises raw inputs": lambda: classifier(nn.BatchNorm1d(8), *mlp(8, 16, 3), x=100 * X + 900),
    "normalises raw pixels": lambda: cnn(nn.BatchNorm2d(6), nn.ReLU(), x=60 * IMAGES + 120),
    "log_softmax twice": lambda: classifier(*mlp(8, 16, 3), tg.log_softmax),
    "capped logits": lambda: classifier(*mlp(8, 16, 3), lambda z: 30 * tg.tanh(z / 30)),
    "zero softmax regression": lambda: classifier(filled(nn.Linear(8, 3), 0)),
    "zero head": lambda: classifier(nn.Linear(8, 16), nn.Tanh(), filled(nn.Linear(16, 3), 0)),
    "zero branches": lambda: classifier(
        *(block(8, last=0) for _ in range(4)), filled(nn.Linear(8, 3), 0)
    ),
    "LayerScale": lambda: classifier(nn.Linear(8, 16), *scaled_blocks(6), nn.Linear(16, 3)),
    "LayerScale first": lambda: classifier(*scaled_blocks(4, 8), *mlp(8, 16, 16, 3)),
    "LayerScale last": lambda: regressor(
        nn.Sequential(nn.Linear(8, 8), *scaled_blocks(4, 8)), X, X
    ),
    "ResNet": lambda: cnn(nn.ReLU(), *(convolutions() for _ in range(3))),
    "zero gamma": lambda: cnn(*(convolutions(0.0) for _ in range(2))),
    "separable": lambda: cnn(
        nn.ReLU(), nn.Conv2d(6, 6, 3, groups=6), nn.Conv2d(6, 6, 1), nn.ReLU()
    ),
    "GPT": lambda: language_model(GPT(3, norm_first=True, activation="gelu")),
    "post-norm GPT": lambda: language_model(GPT(2)),
    "bigram": lambda: language_model(nn.Embedding(12, 12)),
    "embedding": lambda: language_model(nn.Sequential(nn.Embedding(12, 24), nn.Linear(24, 12))),
    "one-hot embedding": lambda: by_hand(
        lambda table, w: tg.cross_entropy(HOT @ table @ w, LABELS), (3, 8), (8, 3)
    ),
    "LSTM": lambda: classifier(LastStep(nn.LSTM), nn.Linear(12, 3), x=SEQUENCES),
    "stacked LSTM": lambda: classifier(
        LastStep(nn.LSTM, num_layers=4), nn.Linear(12, 3), x=SEQUENCES[:, :8]
    ),
    "projected GRU": lambda: classifier(
        nn.Linear(4, 8), LastStep(nn.GRU, 8), nn.Linear(12, 3), x=SEQUENCES
    ),
    "gates by hand": lambda: rnn_by_hand(0.1, gated=True),
    "a loss at every step": lambda: rnn_by_hand(0.1, every_step=True),
    "attention by hand": lambda: by_hand(attention_by_hand, *[(4, 16)] * 3, (16, 16), (16, 3)),
    "projected attention": lambda: classifier(
        nn.Linear(4, 16),
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
        lambda h: h.mean(1),
        nn.Linear(16, 3),
        x=SEQUENCES[:, :5],
    ),
    "bottleneck": lambda: regressor(nn.Sequential(*mlp(8, 16, 2), *mlp(2, 16, 8)), X, X),
    "low rank": lambda: regressor(nn.Sequential(nn.Linear(8, 2), nn.Linear(2, 8)), X, X),
    "LoRA": lambda: classifier(LowRank(), nn.ReLU(), nn.Linear(16, 3)),
    "variational": lambda: by_hand(variational, (8, 16), (16, 2), (16, 2), (2, 16), (16, 8)),
    "prices": lambda: regressor(mlp(8, 16, 1), X, 2e5 + 5e4 * X[:, :1]),
    "degrees": lambda: regressor(nn.Linear(1, 1), 50 + 20 * X[:, :1], 122 + 36 * X[:, :1]),
    "centimetres": lambda: classifier(*mlp(8, 16, 3), x=5 + X),
    "frozen first": lambda: frozen(0),
    "frozen middle": lambda: frozen(2),
    "frozen last": lambda: frozen(4),
    "weight decay": lambda: by_hand(
        lambda w, v: tg.cross_entropy(tg.relu(X @ w) @ v, LABELS) + (w**2).sum() / 100,
        *[(8, 16), (16, 3)],
    ),
}
