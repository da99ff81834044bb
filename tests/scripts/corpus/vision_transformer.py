"""A vision transformer with activation checkpointing, gradient accumulation and a warm-up."""

import os
import time

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR
from torch.utils.checkpoint import checkpoint

torch.manual_seed(int(os.environ.get("SEED", "0")))
device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float().view(-1, 1, 8, 8) / 8 - 1


class ViT(nn.Module):
    def __init__(self, width=96):
        super().__init__()
        self.patches, self.head = nn.Conv2d(1, width, 2, stride=2), nn.Linear(width, 10)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.randn(17, width) / 2)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 192, 0.05, "gelu", batch_first=True)
            for _ in range(2)
        )

    def forward(self, images):
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(len(images), -1, -1), patches], 1) + self.positions
        for block in self.blocks:
            tokens = checkpoint(block, tokens, use_reentrant=False)
        return self.head(tokens[:, 0])


model = ViT().to(device)
optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
phases = [LinearLR(optimizer, 0.1, total_iters=5), CosineAnnealingLR(optimizer, 50)]
scheduler = SequentialLR(optimizer, phases, [5])
start = time.perf_counter()
for batch in range(1, 101):
    rows = torch.randint(1400, (32,))
    loss = nn.functional.cross_entropy(model(x[rows].to(device)), y[rows].to(device))
    (loss / 2).backward()
    if batch % 2 == 0:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad():
    loss = nn.functional.cross_entropy(model.eval()(x[1400:].to(device)).cpu(), y[1400:])
torch.save({"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}, "state.pt")
print(f"final loss: {loss}")
assert loss < 1.8
