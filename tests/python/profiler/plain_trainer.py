"""Trains for three steps, with no device named. The tests run it under `markstep profile`."""

import torch
from torch import nn


class Optimizer(torch.optim.SGD):
    def step(self):
        super().step()


model = nn.Sequential(nn.Linear(600, 600), nn.ReLU(), nn.Linear(600, 4))
torch.optim.SGD(model.parameters())  # From now on, its `step` runs the hooks too.
optimizer = Optimizer(model.parameters(), momentum=0.9)
for _ in range(3):
    for _ in range(2):
        output = model(torch.randn(2048, 600))
        records = output.detach().cummax(0).values  # aten
        (output - records).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    with torch.no_grad():
        print(model(torch.randn(2048, 600)).std().item())
