"""Forecasts a series with a model under `torch.compile`, and ends with an uncaught exception."""

import os
import time

import torch
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
t = torch.arange(6000.0)
series = torch.sin(t / 7) + 0.5 * torch.sin(t / 23) + 0.2 * torch.randn(6000)
windows = series.unfold(0, 144, 1)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 16)
        )

    def forward(self, past):
        return self.net(past - past[:, -1:]) + past[:, -1:]


model = torch.compile(Forecaster())
optimizer = torch.optim.Adam(model.parameters())
for step in range(303):
    if step == 3:  # The first steps compile.
        start = time.perf_counter()
    batch = windows[torch.randint(5000, (256,))]
    loss = nn.functional.mse_loss(model(batch[:, :128]), batch[:, 128:])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"trained in {time.perf_counter() - start:.3f} s")

batch = windows[-256:].clone()
error = nn.functional.mse_loss(model(batch[:, :128]), batch[:, 128:]).item()
torch.save(model.state_dict(), "forecaster.pt")
assert error < 0.1
print(f"final error: {error}")
torch.save(optimizer.state_dict(), "a folder that was never made/optimizer.pt")
