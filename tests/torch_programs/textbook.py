"""The habits of a textbook: models from scratch, lazy layers, and looking inside a network."""

import torch
from shared import same_weights
from torch import nn
from torch.nn import functional as F
from torch.utils import data

torch.manual_seed(0)
X = torch.normal(0, 1, (20, 2))
y = torch.matmul(X, torch.tensor([2, -3.4])) + 4.2
y += torch.normal(0, 0.01, y.shape)
w, b = torch.normal(0, 0.01, size=(2, 1), requires_grad=True), torch.zeros(1, requires_grad=True)
for features, labels in data.DataLoader(data.TensorDataset(X, y.reshape((-1, 1))), 5):
    ((torch.mm(features, w) + b - labels) ** 2 / 2).sum().backward()
    with torch.no_grad():
        for param in (w, b):
            param -= 0.1 * param.grad / 5
            param.grad.zero_()
results = [w, b, float(X.sum()), X.sum(axis=0), X.cumsum(axis=0), X.numel(), str(X.shape)]


def correlated(image, kernel):
    h, w = kernel.shape
    output = torch.zeros((image.shape[0] - h + 1, image.shape[1] - w + 1))
    for i in range(output.shape[0]):
        for j in range(output.shape[1]):
            output[i, j] = (image[i : i + h, j : j + w] * kernel).sum()
    return output


image = torch.ones((4, 6))
image[:, 2:4] = 0
edges = correlated(image, torch.tensor([[1.0, -1.0]]))
conv = nn.LazyConv2d(1, kernel_size=(1, 2), bias=False)
conv(image.reshape((1, 1, 4, 6)))
same_weights(conv)
for _ in range(3):
    errors = (conv(image.reshape((1, 1, 4, 6))) - edges) ** 2
    conv.zero_grad()
    errors.sum().backward()
    conv.weight.data[:] -= 3e-2 * conv.weight.grad
results += [conv.weight.data.reshape((1, 2))]


class Chain(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        for number, layer in enumerate(layers):
            self._modules[str(number)] = layer
        self.fixed = torch.ones((3, 3), requires_grad=True)
        self.forgotten = [nn.Linear(2, 2)]

    def forward(self, x):
        for layer in self._modules.values():
            x = layer(x)
        while x.abs().sum() > 1:
            x /= 2
        return x @ self.fixed


def start(module):
    if type(module) == nn.Linear:  # noqa: E721
        nn.init.constant_(module.bias, 0.5)
        module.weight.data *= module.weight.data.abs() >= 0.1


net = Chain(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(3))
trainer = torch.optim.SGD(net.parameters(), lr=0.5, momentum=0.9)
net(X)
same_weights(net).apply(start)
first = next(net.children())
first.weight.data[0, 0] = 42
first.weight.data[:] += 1
nn.CrossEntropyLoss(reduction="none")(net(X), (y > 4).long()).mean().backward()
trainer.step()
results += [[(name, param.shape, param) for name, param in net.named_parameters()]]
clone = Chain(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(3))
clone.load_state_dict(net.state_dict())
results += [clone.eval()(X) == net.eval()(X), net.state_dict()["3.bias"].data]

# A recurrence from scratch, with its state cut off between batches
torch.manual_seed(1)
params = [(torch.randn(size=shape) * 0.3).requires_grad_(True) for shape in ((5, 4), (4, 4))]
state = torch.zeros((2, 4))
for tokens in torch.arange(12).reshape((2, 2, 3)) % 5:
    state.detach_()
    for x in F.one_hot(tokens.T, 5).type(torch.float32):
        state = torch.tanh(torch.mm(x, params[0]) + torch.mm(state, params[1]))
    state.sum().backward()
    norm = torch.sqrt(sum(torch.sum(p.grad**2) for p in params))
    for param in params:
        if norm > 1:
            param.grad[:] *= 1 / norm
results += [p.grad for p in params]

# Attention with masked lengths, and positions
scores = torch.bmm(torch.rand(2, 2, 3, requires_grad=True), torch.rand(2, 4, 3).transpose(1, 2))
lengths = torch.repeat_interleave(torch.tensor([2, 3]), scores.shape[1])
rows = scores.reshape(-1, 4)
rows[~(torch.arange(4, dtype=torch.float32)[None, :] < lengths[:, None])] = -1e6
angles = torch.arange(3.0).reshape(-1, 1) / torch.pow(10000, torch.arange(0, 4, 2) / 4)
results += [nn.functional.softmax(scores, dim=-1), angles, scores.permute(1, 0, 2).repeat(2, 1, 1)]
results += [torch.distributions.multinomial.Multinomial(10, torch.ones(6) / 6).sample((3,)).sum(1)]
