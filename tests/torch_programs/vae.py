"""A variational autoencoder, with the KL term once by hand and once from the distributions."""

import torch
import torch.utils.data
from shared import same_weights
from torch import nn, optim
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.nn import functional as F


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 4))
        self.decoder = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 16))

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=-1)
        std = torch.exp(0.5 * log_variance)
        return torch.sigmoid(self.decoder(mean + torch.randn_like(std) * std)), mean, log_variance


model = same_weights(VAE())
torch.manual_seed(1)
images = torch.bernoulli(torch.rand(24, 1, 4, 4))
dataset = torch.utils.data.TensorDataset(images, torch.zeros(24))
train, test = torch.utils.data.random_split(dataset, [0.75, 0.25])
optimizer = optim.Adam(model.parameters(), lr=1e-2)
results = []
for _ in range(2):
    for x, _ in torch.utils.data.DataLoader(train, batch_size=8):
        optimizer.zero_grad()
        rebuilt, mean, log_variance = model(x)
        kl = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
        loss = F.binary_cross_entropy(rebuilt, x.view(-1, 16), reduction="sum") + kl
        loss.backward()
        optimizer.step()
        results.append(loss.item() / len(x))

x, _ = test[:]
mean, log_variance = model.encoder(x).split(2, 1)
posterior = Normal(mean, log_variance.mul(0.5).exp_())
z = posterior.rsample()
pixels = Bernoulli(logits=model.decoder(z))
bound = pixels.log_prob(x.flatten(1)).sum() - kl_divergence(posterior, Normal(0, 1)).sum()
results += [bound, posterior.log_prob(z), posterior.entropy(), pixels.entropy()]
results += torch.autograd.grad(bound, model.parameters())
