"""REINFORCE with a baseline in a corridor, and one update of a Q-network with a target copy."""

import copy

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from shared import same_weights
from torch.distributions import Categorical


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.action, self.value = nn.Linear(2, 8), nn.Linear(8, 2), nn.Linear(8, 1)
        self.saved, self.rewards = [], []

    def forward(self, x):
        x = F.relu(self.hidden(x))
        return F.softmax(self.action(x), dim=1), self.value(x)


policy = same_weights(Policy())
torch.manual_seed(543)
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
results = []
for _ in range(4):
    state = np.zeros(2)
    for _ in range(7):
        probs, value = policy(torch.from_numpy(state).float().unsqueeze(0))
        choice = Categorical(probs)
        action = choice.sample()
        policy.saved.append((choice.log_prob(action), value[0], choice.entropy()))
        state = state + np.array([action.item() - 0.5, 0.1])
        policy.rewards.append(float(state[0]))
    returns = torch.tensor([sum(policy.rewards[t:]) for t in range(7)])
    returns = (returns - returns.mean()) / (returns.std() + np.finfo(np.float32).eps.item())
    losses = []
    for (log_prob, value, entropy), R in zip(policy.saved, returns, strict=True):
        losses.append(-log_prob * (R - value.item()) - 0.01 * entropy)
        losses.append(F.smooth_l1_loss(value, torch.tensor([R])).unsqueeze(0))
    optimizer.zero_grad()
    loss = torch.cat(losses).sum()
    loss.backward()
    optimizer.step()
    results += [loss, list(policy.rewards)]
    del policy.saved[:], policy.rewards[:]

target = copy.deepcopy(policy)
states, actions = torch.randn(5, 2), torch.randint(2, (5, 1))
goes_on = torch.tensor((True, False, True, True, False), dtype=torch.bool)
future = torch.zeros(5)
with torch.no_grad():
    future[goes_on] = target(states[goes_on])[0].max(1).values
loss = nn.SmoothL1Loss()(policy(states)[0].gather(1, actions), (0.9 * future + 1).unsqueeze(1))
optimizer.zero_grad()
loss.backward()
torch.nn.utils.clip_grad_value_(policy.parameters(), 0.01)
optimizer.step()
blended, newest = target.state_dict(), policy.state_dict()
for key in newest:
    blended[key] = 0.1 * newest[key] + 0.9 * blended[key]
target.load_state_dict(blended)
for old, new in zip(target.parameters(), policy.parameters(), strict=True):
    old.data.copy_(0.5 * old.data + 0.5 * new.data)
results += [target.state_dict(), states.max(1)[1].view(-1, 1)]
