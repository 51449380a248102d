"""An LSTM and a transformer language model, trained in pieces of text with a hand-made SGD."""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F
from shared import TEXT, same_weights

letters = sorted(set(TEXT))
V = len(letters)
ids = torch.tensor([letters.index(letter) for letter in TEXT]).type(torch.int64)
data = ids.narrow(0, 0, len(ids) // 4 * 4).view(4, -1).t().contiguous()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Embedding(V, 8), nn.Linear(8, V)
        self.rnn = getattr(nn, "LSTM")(8, 8, 2, dropout=0.0)  # noqa: B009
        self.decoder.weight = self.encoder.weight
        nn.init.uniform_(self.encoder.weight, -0.1, 0.1)
        self.decoder.bias.data.zero_()

    def forward(self, x, hidden):
        self.rnn.flatten_parameters()
        output, hidden = self.rnn(self.encoder(x), hidden)
        return F.log_softmax(self.decoder(output).view(-1, V), dim=1), hidden

    def start(self, batch):
        weight = next(self.parameters())
        return weight.new_zeros(2, batch, 8), weight.new_zeros(2, batch, 8)


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        places = torch.zeros(10, 8)
        angles = torch.arange(0, 10, dtype=torch.float).unsqueeze(1) * torch.exp(
            torch.arange(0, 8, 2).float() * (-math.log(10000.0) / 8)
        )
        places[:, 0::2], places[:, 1::2] = torch.sin(angles), torch.cos(angles)
        self.register_buffer("places", places.unsqueeze(0).transpose(0, 1))
        self.encoder, self.decoder = nn.Embedding(V, 8), nn.Linear(8, V)
        self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0), 2)

    def forward(self, x):
        mask = torch.log(torch.tril(torch.ones(len(x), len(x))))
        return self.decoder(self.body(self.encoder(x) + self.places[: x.size(0)], mask))


def repackaged(h):
    return h.detach() if isinstance(h, torch.Tensor) else tuple(map(repackaged, h))


recurrent, attentive = same_weights(Recurrent()), same_weights(Attentive())
torch.manual_seed(1111)
hidden, results = recurrent.start(4), []
for i in range(0, 30, 10):
    x, targets = data[i : i + 10], data[i + 1 : i + 11].view(-1)
    output, hidden = recurrent(x, repackaged(hidden))
    losses = nn.NLLLoss()(output, targets), nn.CrossEntropyLoss()(attentive(x).view(-1, V), targets)
    for model, loss in zip((recurrent, attentive), losses, strict=True):
        model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-2.0)
    results += losses

last, hidden, written = torch.randint(V, (1, 1), dtype=torch.long), recurrent.start(1), ""
with torch.no_grad():
    for _ in range(10):
        output, hidden = recurrent(last, hidden)
        chosen = torch.multinomial(output.squeeze().div(0.7).exp().cpu(), 1)[0]
        last.fill_(chosen)
        written += letters[chosen]
results += [written, recurrent.state_dict(), attentive.state_dict()]
results += [sum(isinstance(m, nn.Linear) for m in attentive.modules())]
