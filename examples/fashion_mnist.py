"""Tell ten kinds of clothing apart: logistic regression, one hidden layer, and a small CNN.

    python examples/fashion_mnist.py [FOLDER] [--model linear|mlp|cnn] [--epochs N]

The data is Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf. FOLDER holds its four
files, gzipped or not. The default is where `apt install dataset-fashion-mnist` puts them.
"""

import argparse
import gzip
import time
import zlib
from pathlib import Path

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import data, nn, optim

EPOCHS = {"linear": 20, "mlp": 20, "cnn": 6}


def make_model(name):
    if name == "linear":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 10))
    # Pooling before ReLU gives the same result as after it, for a quarter of the ReLUs.
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip


def read_idx(folder, name):
    """An IDX file holds 0, 0, 8, the number of axes, their sizes, and then one byte a value."""
    paths = sorted(path for path in folder.rglob(f"{name}[-.]idx*") if path.is_file())
    if not paths:
        raise SystemExit(
            f"found no file {name}-idx* in {folder}: name the folder that holds Fashion-MNIST, "
            "or run `apt install dataset-fashion-mnist`"
        )
    try:
        raw = paths[0].read_bytes()
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        if not raw.startswith(b"\0\0\x08"):
            raise ValueError(f"it starts with {raw[:8]}")
        shape = np.frombuffer(raw, ">u4", raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise SystemExit(f"{paths[0]} is not a whole IDX file ({error}): fetch it again") from None


def load(folder, part):
    images, labels = read_idx(folder, f"{part}-images"), read_idx(folder, f"{part}-labels")
    if images.shape != (*labels.shape, 28, 28):
        raise SystemExit(f"expected a 28x28 image a label, found {images.shape} and {labels.shape}")
    return images[:, None], labels


def scaled(pixels):
    """Bytes as floats of about mean 0 and variance 1, by the training set's statistics."""
    return (pixels.astype(np.float32) - 73) / 90


def train(model, images, labels, epochs):
    batches = data.batches(images, labels, batch_size=128)
    optimizer = optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.05)
    schedule = optim.CosineAnnealingLR(optimizer, T_max=epochs * len(batches))

    @tg.jit  # without this line it trains the same, only more slowly
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    model.train()
    for epoch in range(1, epochs + 1):
        losses = [step(scaled(x), y).item() for x, y in data.progress(batches, f"epoch {epoch}")]
        print(f"  epoch {epoch}: training loss {np.mean(losses):.3f}", flush=True)


@tg.no_grad()
def accuracy(model, images, labels):
    model.eval()
    batches = data.batches(images, labels, batch_size=250, shuffle=False)
    return sum((model(scaled(x)).argmax(1) == y).sum().item() for x, y in batches) / len(labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--model", choices=EPOCHS, help="train only this one")
    parser.add_argument("--epochs", type=int, help=f"default: {EPOCHS}")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs is not None and args.epochs < 1:
        parser.error(f"--epochs must be at least 1, but is {args.epochs}")

    training, test = load(args.folder, "train"), load(args.folder, "t10k")
    for name in [args.model] if args.model else EPOCHS:
        tg.manual_seed(args.seed)
        model, start = make_model(name).astype(np.float32), time.perf_counter()
        print(model)
        train(model, *training, args.epochs or EPOCHS[name])
        score = accuracy(model, *test)
        print(f"{name}: test accuracy {score:.4f} in {time.perf_counter() - start:.0f} s\n")


if __name__ == "__main__":
    main()
