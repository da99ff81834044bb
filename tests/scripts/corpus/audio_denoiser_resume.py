"""Denoises tones. It resumes from a checkpoint with the random state, and must end the same."""

import os
import time

import torch
import torch.nn.functional as F
from scipy.io import wavfile
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

torch.manual_seed(int(os.environ.get("SEED", "0")))


def build():
    layers = [nn.Conv1d(1, 48, 9, padding="same")]
    for dilation in (2, 4, 8):
        convolution = weight_norm(nn.Conv1d(48, 48, 3, padding="same", dilation=dilation))
        layers += [nn.PReLU(), nn.Dropout(0.05), convolution]
    model = nn.Sequential(*layers, nn.Conv1d(48, 1, 1))
    return model, torch.optim.Adam(model.parameters(), 3e-3)


def tones(count):
    clean = torch.sin((0.05 + 0.2 * torch.rand(count, 1, 1)) * torch.arange(512))
    return clean + 0.5 * torch.randn_like(clean), clean


def train(model, optimizer, steps):
    for _ in range(steps):
        noisy, clean = tones(12)
        denoised = model(noisy)
        spectral = (torch.fft.rfft(denoised).abs() - torch.fft.rfft(clean).abs()).abs().mean()
        optimizer.zero_grad()
        (F.l1_loss(denoised, clean) + 0.01 * spectral).backward()
        optimizer.step()


start = time.perf_counter()
model, optimizer = build()
train(model, optimizer, 40)
state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
torch.save(state | {"random": torch.get_rng_state()}, "checkpoint.pt")
train(model, optimizer, 15)

resumed, optimizer = build()
state = torch.load("checkpoint.pt", map_location="cpu")
resumed.load_state_dict(state["model"])
optimizer.load_state_dict(state["optimizer"])
torch.set_rng_state(state["random"])
train(resumed, optimizer, 15)
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad(), torch.random.fork_rng():
    noisy, clean = tones(64)
    denoised = model.eval()(noisy)
    torch.testing.assert_close(resumed.eval()(noisy), denoised, rtol=0, atol=2e-3)
wavfile.write("denoised.wav", 8000, denoised.flatten().numpy())
error = F.mse_loss(denoised, clean)
print(f"final error: {error}")
assert error < 0.1
