"""A denoising diffusion model, with its schedule in global tensors and PyTorch's own EMA."""

import os
import time

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torchvision.utils import save_image

torch.manual_seed(int(os.environ.get("SEED", "0")))
images = torch.Tensor(load_digits().images).unsqueeze(1) / 8 - 1
betas = torch.linspace(1e-3, 0.2, 40)
kept = torch.cumprod(1 - betas, 0)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequencies = torch.logspace(0, -2, 32)  # A plain attribute, and not a buffer.
        self.first, self.last = nn.Conv2d(1, 64, 3, padding=1), nn.Conv2d(64, 1, 3, padding=1)
        self.middle = nn.ModuleList(nn.Conv2d(64, 64, 3, padding=1) for _ in range(2))

    def forward(self, x, t):
        angles = t[:, None] * self.frequencies
        x = self.first(x) + torch.cat([angles.sin(), angles.cos()], 1)[:, :, None, None]
        for layer in self.middle:
            x = x + layer(F.silu(x))
        return self.last(F.silu(x))


def loss_of(net, clean):
    t, noise = torch.randint(len(betas), (len(clean),)), torch.randn_like(clean)
    level = kept[t].view(-1, 1, 1, 1)
    return F.mse_loss(net(level.sqrt() * clean + (1 - level).sqrt() * noise, t), noise)


model = Denoiser()
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
optimizer = torch.optim.Adam(model.parameters(), 2e-3)
start = time.perf_counter()
for _ in range(100):
    optimizer.zero_grad()
    loss_of(model, images[torch.randint(1500, (64,))]).backward()
    optimizer.step()
    average.update_parameters(model)
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad():
    x = torch.randn(16, 1, 8, 8)
    for t in reversed(range(len(betas))):
        x -= betas[t] / (1 - kept[t]).sqrt() * average(x, torch.full((16,), t))
        x = x / (1 - betas[t]).sqrt() + (t > 0) * betas[t].sqrt() * torch.randn_like(x)
    loss = loss_of(average, images[1500:])
save_image(x, "samples.png", normalize=True)
torch.save(x, "samples.pt")
print(f"final loss: {loss}")
assert loss < 0.4
