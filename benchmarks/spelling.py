"""What PyTorch's spelling adds to a small step: `python -m benchmarks.spelling`.

Each step is written once, and runs on the same float32 numbers in both spellings. The two take
turns, and the best time of each counts.
"""

import timeit

import numpy as np

import tinygrad_edu as tg
import tinygrad_edu.torch as torch

rng = np.random.default_rng(0)
X, LABELS = rng.normal(size=(32, 16)).astype(np.float32), rng.integers(4, size=32)


def layers(library):
    nn = library.nn
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)).astype("float32")
    optimizer, criterion = library.optim.Adam(model.parameters()), nn.CrossEntropyLoss()
    x, labels = library.tensor(X), library.tensor(LABELS)

    def step():
        loss = criterion(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return step


def by_hand(library):
    shapes = (4, 8), (16, 32), (32,), (32, 4)
    params = [library.randn(shape, dtype="float32", requires_grad=True) for shape in shapes]
    ids, labels = library.tensor(LABELS[:, None].repeat(2, 1)), library.tensor(LABELS)
    rows = library.arange(32)

    def step():
        table, first, bias, second = params
        h = table[ids].reshape(-1, 16) @ first + bias
        h = library.tanh((h - h.mean(0, keepdims=True)) * 0.1)
        counts = (h @ second).exp()
        loss = -(counts / counts.sum(1, keepdims=True))[rows, labels].log().mean()
        loss.backward()
        for p in params:
            p.data -= 0.01 * p.grad
            p.grad = None
        return loss

    return step


def scalars(library):
    w, b = (library.ones((), dtype="float32", requires_grad=True) for _ in range(2))

    def step():
        loss = sum(((w * x + b).tanh() - 0.5) ** 2 for x in (0.1, 0.2, 0.3, 0.4))
        w.grad = b.grad = None
        loss.backward()
        return loss

    return step


def compare(name, steps):
    times = np.min([[timeit.timeit(step, number=50) for step in steps] for _ in range(40)], 0) / 50
    print(
        f"{name:14} {times[0] * 1e6:6.1f} µs {times[1] * 1e6:6.1f} µs {times[1] / times[0]:5.2f}x"
    )


if __name__ == "__main__":
    print(f"{'':14} {'tg':>9} {'torch':>9}")
    for make in (layers, by_hand, scalars):
        compare(make.__name__, [make(library) for library in (tg, torch)])
        compiled = [tg.jit(make(library), backend="native") for library in (tg, torch)]
        compare(f"{make.__name__}, jit", compiled)
