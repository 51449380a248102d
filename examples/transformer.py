"""Train a small character-level transformer on a text file, and print what it writes.

python examples/transformer.py FILE [--steps N] [--prompt TEXT]
"""

import argparse
import codecs
from pathlib import Path

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import data, nn, optim

CONTEXT, WIDTH, HEADS, DEPTH, BATCH = 48, 64, 4, 2, 16


class Attention(nn.Module):
    """Each position takes a weighted mean of itself and the positions before it."""

    def __init__(self):
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        batch, length, _ = x.shape
        projected = self.project(x).reshape(batch, length, 3, HEADS, -1)
        query, key, value = projected.transpose(2, 0, 3, 1, 4)  # each (batch, head, length, size)
        future = np.triu(np.full((length, length), -np.inf, x.dtype), 1)
        weights = tg.softmax(query / np.sqrt(WIDTH / HEADS) @ key.mT + future)
        return self.merge((weights @ value).swapaxes(1, 2).reshape(x.shape))


class Block(nn.Module):
    def __init__(self):
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), Attention())
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """From characters (batch, length) to scores for each next one (batch, length, alphabet)."""

    def __init__(self, alphabet_size):
        self.characters = nn.Embedding(alphabet_size, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, alphabet_size))
        for table in (self.characters, self.positions):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, codes):
        x = self.characters(codes) + self.positions(np.arange(codes.shape[1]))
        return self.head(self.blocks(x))


@tg.no_grad()
def sample(model, start, length, rng, temperature=0.8):
    codes = list(start)
    for _ in range(length):
        scores = model(np.array([codes[-CONTEXT:]]))[0, -1].astype(float)
        codes.append(rng.choice(len(scores), p=tg.softmax(scores / temperature).numpy()))
    return codes


def read_text(path):
    raw = path.read_bytes()
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return path.read_text("utf-16" if is_utf16 else "utf-8-sig")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="plain text, in UTF-8")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--prompt", help="how the samples start (default: as the file does)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        text = read_text(args.file)
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.file} as UTF-8 text: {error}")
    alphabet, prompt = sorted(set(text)), args.prompt or text[:1]
    if len(text) <= CONTEXT:
        parser.error(f"{args.file} has {len(text)} characters, and training needs {CONTEXT + 1}")
    if unknown := sorted(set(prompt) - set(alphabet)):
        parser.error(f"the prompt has characters that {args.file} lacks: {unknown}")
    if args.steps < 1:
        parser.error(f"--steps must be at least 1, but is {args.steps}")
    code_of = {character: code for code, character in enumerate(alphabet)}
    codes = np.fromiter(map(code_of.get, text), np.int32)

    tg.manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    model = Transformer(len(alphabet)).astype(np.float32)
    optimizer = optim.AdamW(model.parameters(), lr=5e-3)
    schedule = optim.CosineAnnealingLR(optimizer, T_max=args.steps)

    @tg.jit  # without this line it trains the same, only more slowly
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x).reshape(-1, len(alphabet)), y.reshape(-1))
        loss.backward()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        return loss

    losses = []
    for done in data.progress(range(1, args.steps + 1)):
        pieces = codes[rng.integers(len(codes) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)]
        losses.append(step(pieces[:, :-1], pieces[:, 1:]).item())
        if done % 500 == 0 or done == args.steps:
            written = sample(model, [code_of[character] for character in prompt], 200, rng)
            print(f"\n--- step {done}: training loss {np.mean(losses[-50:]):.3f} ---")
            print("".join(alphabet[code] for code in written), flush=True)


if __name__ == "__main__":
    main()
