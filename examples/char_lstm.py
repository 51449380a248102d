"""Teach an LSTM to count in words, one character at a time, and let it go on by itself.

python examples/char_lstm.py [--steps N] [--prompt TEXT]
"""

import argparse

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import data, nn, optim

ONES = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
# To go on after "forty-nine, ", a model has to remember what it read a dozen characters ago.
TEXT = "".join(f"{ten}, " + "".join(f"{ten}-{one}, " for one in ONES) for ten in TENS)
ALPHABET = sorted(set(TEXT))
LENGTH, BATCH = 32, 32


class CharLSTM(nn.Module):
    def __init__(self, width=64):
        self.embedding = nn.Embedding(len(ALPHABET), 16)
        self.lstm = nn.LSTM(16, width, batch_first=True)
        self.output = nn.Linear(width, len(ALPHABET))

    def forward(self, codes, state=None):
        """Scores for the character after each one, and the state in which the LSTM ends."""
        hidden, state = self.lstm(self.embedding(codes), state)
        return self.output(hidden), state


def encode(text):
    return np.array([ALPHABET.index(character) for character in text])


@tg.no_grad()
def continued(model, text, count):
    scores, state = model(encode(text))
    for _ in range(count):
        text += ALPHABET[scores[-1].argmax().item()]
        scores, state = model(encode(text[-1]), state)  # the state remembers the rest
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--prompt", default="forty-six, forty-seven, ")
    args = parser.parse_args()
    if not args.prompt or not set(args.prompt) <= set(ALPHABET):
        parser.error(f"the prompt must be written with the characters {''.join(ALPHABET)!r}")

    tg.manual_seed(0)
    rng, codes = np.random.default_rng(0), encode(TEXT)
    model = CharLSTM().astype(np.float32)
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    for step in data.progress(range(1, args.steps + 1)):
        pieces = codes[rng.integers(len(codes) - LENGTH, size=(BATCH, 1)) + np.arange(LENGTH + 1)]
        scores, _ = model(pieces[:, :-1])
        loss = nn.cross_entropy(scores.reshape(-1, len(ALPHABET)), pieces[:, 1:].reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % 100 == 0 or step == args.steps:
            print(f"step {step}, loss {loss.item():.2f}: {continued(model, args.prompt, 50)}")


if __name__ == "__main__":
    main()
