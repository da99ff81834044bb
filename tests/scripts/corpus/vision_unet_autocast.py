"""Segments noisy discs with a U-Net, under the CPU's autocast, and plots a prediction."""

import os
import time

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
device = torch.device("cpu")


def discs(count):
    y, x = torch.meshgrid(torch.arange(32), torch.arange(32), indexing="ij")
    cy, cx, radius = 6 + 16 * torch.rand(3, count, 1, 1, 1)
    masks = ((y - cy) ** 2 + (x - cx) ** 2 < (radius / 2) ** 2).float()
    return masks + torch.randn_like(masks), masks


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU(inplace=True)
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle = block(1, 32), nn.Sequential(block(32, 64), block(64, 64))
        self.up = nn.ConvTranspose2d(64, 32, 2, stride=2)
        self.head = nn.Sequential(block(64, 32), nn.Conv2d(32, 1, 1))

    def forward(self, x):
        skip = self.down(x)
        return self.head(torch.cat([skip, self.up(self.middle(F.max_pool2d(skip, 2)))], dim=1))


model = UNet().to(device)
optimizer = torch.optim.RMSprop(model.parameters(), 1e-3, momentum=0.5)
scaler = torch.amp.GradScaler(device.type)
start = time.perf_counter()
for _ in range(70):
    images, masks = discs(16)
    with torch.autocast(device.type, dtype=torch.bfloat16):
        logits = model(images)
        loss = F.binary_cross_entropy_with_logits(logits, masks)
    assert (logits.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    chances = logits.float().sigmoid()
    loss += 1 - 2 * (chances * masks).sum() / (chances.sum() + masks.sum())
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
print(f"trained in {time.perf_counter() - start:.3f} s")

confusion = torch.zeros(2, 2, dtype=torch.long)
with torch.inference_mode():
    images, masks = discs(64)
    predicted = model(images) > 0
    confusion += torch.bincount((2 * masks.long() + predicted).flatten(), minlength=4).view(2, 2)
plt.imshow(predicted[0, 0])
plt.savefig("mask.png")
torch.save({"weights": model.state_dict(), "scaler": scaler.state_dict()}, "unet.pt")
overlap = confusion[1, 1] / (confusion.sum() - confusion[0, 0])
print(f"final intersection over union: {overlap}")
assert overlap > 0.6
