"""An MLP with hand-written batch norm, whose gradients are also worked out by hand."""

import torch
import torch.nn.functional as F
from shared import TEXT

letters = sorted(set(TEXT))
ids = [letters.index(letter) for letter in TEXT]
X = torch.tensor([ids[i : i + 3] for i in range(len(ids) - 3)])
Y = torch.tensor(ids[3:])
V, n = len(letters), 16

g = torch.Generator().manual_seed(1)
C = torch.randn((V, 4), generator=g)
W1 = torch.randn((12, 20), generator=g) * (5 / 3) / 12**0.5
gain, shift = torch.ones((1, 20)), torch.zeros((1, 20))
W2, b2 = torch.randn((20, V), generator=g) * 0.1, torch.zeros(V)
parameters = [C, W1, gain, shift, W2, b2]
for p in parameters:
    p.requires_grad = True
running_mean, running_std = torch.zeros((1, 20)), torch.ones((1, 20))
rates = 10 ** torch.linspace(-1, -2, 5)

results = [sum(p.nelement() for p in parameters)]
for step in range(5):
    rows = torch.randint(0, X.shape[0], (n,), generator=g)
    Xb, Yb = X[rows], Y[rows]
    embedded = C[Xb]
    flat = embedded.view(embedded.shape[0], -1)
    before = flat @ W1
    centered = before - 1 / n * before.sum(0, keepdim=True)
    inverse_std = ((centered**2).sum(0, keepdim=True) / (n - 1) + 1e-5) ** -0.5
    raw = centered * inverse_std
    h = torch.tanh(gain * raw + shift)
    logits = h @ W2 + b2
    largest = logits.max(1, keepdim=True).values
    shifted = logits - largest
    counts = shifted.exp()
    log_probs = (counts * counts.sum(1, keepdims=True) ** -1).log()
    loss = -log_probs[range(n), Yb].mean()
    for p in parameters:
        p.grad = None
    for t in (log_probs, shifted, largest, logits, h, before, embedded):
        t.retain_grad()
    loss.backward()

    d_log_probs = torch.zeros_like(log_probs)
    d_log_probs[range(n), Yb] = -1.0 / n
    d_shifted = F.softmax(logits, 1)
    d_shifted[range(n), Yb] -= 1
    d_shifted /= n
    d_largest = (-d_shifted).sum(1, keepdim=True)
    d_logits = d_shifted.clone()
    d_logits += F.one_hot(logits.max(1).indices, num_classes=V) * d_largest
    d_h = d_logits @ W2.T
    d_act = (1.0 - h**2) * d_h
    spread = n * d_act - d_act.sum(0) - n / (n - 1) * raw * (d_act * raw).sum(0)
    d_before = gain * inverse_std / n * spread
    d_embedded = (d_before @ W1.T).view(embedded.shape)
    d_C = torch.zeros_like(C)
    for k in range(Xb.shape[0]):
        for j in range(Xb.shape[1]):
            d_C[Xb[k, j]] += d_embedded[k, j]
    by_hand = [(d_log_probs, log_probs), (d_logits, logits), (d_before, before), (d_C, C)]
    for mine, t in by_hand:
        assert torch.allclose(mine, t.grad, atol=1e-6)
        results += [mine, t.grad]

    with torch.no_grad():
        running_mean = 0.9 * running_mean + 0.1 * before.mean(0, keepdim=True)
        running_std = 0.9 * running_std + 0.1 * before.std(0, keepdim=True)
        results.append(
            [(rates[step] * p.grad.std() / (p.data.std() + 1)).log10() for p in parameters]
        )
    for p in parameters:
        p.data += -rates[step] * p.grad

heights, edges = torch.histogram(h, density=True)
results += [F.cross_entropy(logits, Yb), running_mean, running_std, *parameters, edges.detach()]
results += [(h.abs() > 0.97).float().mean() * 100, "%+.2f" % h.mean(), heights.shape]  # noqa: UP031
