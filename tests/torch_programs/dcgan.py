"""A DCGAN, and then a Wasserstein critic with clipped weights and with a gradient penalty."""

import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.optim as optim
from shared import same_weights

cudnn.benchmark = True
G = nn.Sequential(
    nn.ConvTranspose2d(5, 8, 4, 1, 0, bias=False), nn.BatchNorm2d(8), nn.ReLU(True),
    nn.ConvTranspose2d(8, 1, 4, 2, 1, bias=False), nn.Tanh(),
)  # fmt: skip
D = nn.Sequential(
    nn.Conv2d(1, 6, 4, 2, 1, bias=False), nn.BatchNorm2d(6), nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(6, 1, 4, 1, 0, bias=False), nn.Sigmoid(),
)  # fmt: skip


def start(module):
    if module.__class__.__name__.find("BatchNorm") != -1:
        nn.init.normal_(module.weight.data, 1.0, 0.02)
        module.bias.data.fill_(0)


same_weights(G.apply(start))
same_weights(D.apply(start))
torch.manual_seed(999)
criterion = nn.BCELoss()
optimizer_G, optimizer_D = (optim.Adam(m.parameters(), 2e-3, (0.5, 0.999)) for m in (G, D))
results = []
for _ in range(4):
    D.zero_grad()
    real = torch.rand(6, 1, 8, 8)
    label = torch.full((real.size(0),), 1.0, dtype=real.dtype)
    error_real = criterion(D(real).view(-1, 1).squeeze(1), label)
    error_real.backward()
    fake = G(torch.randn(6, 5, 1, 1))
    label.fill_(0)
    error_fake = criterion(D(fake.detach()).view(-1), label)
    error_fake.backward()
    optimizer_D.step()

    G.zero_grad()
    label.fill_(1)
    output = D(fake).view(-1)
    error_G = criterion(output, label)
    error_G.backward()
    optimizer_G.step()
    results += [error_real + error_fake, error_G.item(), output.mean().item()]

critic, optimizer_D = D[:-1], optim.RMSprop(D.parameters(), lr=1e-3)
for _ in range(2):
    for p in critic.parameters():
        p.data.clamp_(-0.3, 0.3)
    critic.zero_grad()
    share = torch.rand(6, 1, 1, 1)
    between = (share * real + (1 - share) * fake.detach()).requires_grad_(True)
    scores = critic(between)
    slopes = torch.autograd.grad(scores, between, torch.ones_like(scores), create_graph=True)[0]
    penalty = ((slopes.view(6, -1).norm(2, dim=1) - 1) ** 2).mean()
    (critic(fake.detach()).mean() - critic(real).mean() + penalty).backward()
    optimizer_D.step()
    results.append(penalty)
results += [G.state_dict(), D.state_dict()]
