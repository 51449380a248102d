"""Count pairs of letters, sample names, and learn the same table by gradient descent."""

import torch
import torch.nn.functional as F
from shared import WORDS

letters = [".", *sorted(set("".join(WORDS)))]
number = {letter: i for i, letter in enumerate(letters)}
V = len(letters)
pairs = [(number[a], number[b]) for w in WORDS for a, b in zip("." + w, w + ".", strict=True)]

N = torch.zeros((V, V), dtype=torch.int32)
for i, j in pairs:
    N[i, j] += 1
P = (N + 1).float()
P /= P.sum(1, keepdims=True)

g = torch.Generator().manual_seed(7)
names = []
for _ in range(4):
    name, at = "", 0
    while at := torch.multinomial(P[at], num_samples=1, replacement=True, generator=g).item():
        name += letters[at]
    names.append(name)

log_likelihood = 0.0
for i, j in pairs:
    log_likelihood += torch.log(P[i, j])

xs, ys = torch.tensor(pairs).T
W = torch.randn((V, V), generator=g, requires_grad=True)
for _ in range(10):
    counts = (F.one_hot(xs, num_classes=V).float() @ W).exp()
    probs = counts / counts.sum(1, keepdim=True)
    loss = -probs[torch.arange(xs.nelement()), ys].log().mean() + 0.01 * (W**2).mean()
    W.grad = None
    loss.backward()
    W.data += -20 * W.grad

results = [N, P, names, log_likelihood, f"{-log_likelihood / len(pairs):.3f}", N[0, 1].item(), W]
