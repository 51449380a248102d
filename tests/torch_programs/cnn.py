"""A CNN on images with a flat background, so that pooling meets ties, and a checkpoint of it."""

import tempfile

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from shared import same_weights
from torch.optim.lr_scheduler import StepLR
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler


class Bars(Dataset):
    def __len__(self):
        return 22

    def __getitem__(self, index):
        image = np.zeros((1, 12, 12), np.float32)
        image[0, index % 3 * 4, index % 5 :] = 1
        return torch.from_numpy(image), index % 3


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3, 1), nn.Conv2d(4, 6, 3, padding=1)
        self.norm, self.pool = nn.BatchNorm2d(6), nn.MaxPool2d(2, 2)
        self.out = nn.Linear(24, 3)

    def forward(self, x):
        x = F.relu(F.max_pool2d(self.first(x), 2))
        x = self.pool(F.relu(self.norm(self.second(x)), inplace=True))
        return F.log_softmax(self.out(torch.flatten(x, 1)), dim=1)


device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
model = same_weights(Net()).to(torch.device(device))
torch.manual_seed(1)
loader = DataLoader(Bars(), batch_size=8, sampler=SubsetRandomSampler(range(22)))
optimizer = optim.Adadelta(model.parameters(), lr=1.0)
scheduler = StepLR(optimizer, step_size=1, gamma=0.7)
results = [len(loader), len(loader.dataset)]
for _ in range(2):
    model.train()
    for images, labels in loader:
        optimizer.zero_grad()
        loss = F.nll_loss(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        results.append(loss.item())
    scheduler.step()

with tempfile.TemporaryDirectory() as folder:
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"{folder}/a.pt")
    saved = torch.load(f"{folder}/a.pt", map_location="cpu", weights_only=True)
again = Net()
again.load_state_dict(saved["model"])
optimizer.load_state_dict(saved["optimizer"])
again.eval()
with torch.no_grad():
    for images, labels in DataLoader(Bars(), batch_size=11):
        output = again(images)
        predicted = output.argmax(dim=1, keepdim=True)
        results += [F.nll_loss(output, labels, reduction="sum"), torch.max(output.data, 1)[1]]
        results += [predicted.eq(labels.view_as(predicted)).sum().item()]
        results += [(output.argmax(1) == labels).type(torch.float).sum()]

images.requires_grad = True
again(images)[:, 0].sum().backward()
results += [images.grad.data, torch.clamp(images + 0.1 * images.grad.sign(), 0, 1)]
