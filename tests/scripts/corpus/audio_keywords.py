"""Tells chirps apart, with a spectrogram and its masking inside the model."""

import math
import os
import time

import torch
from sklearn.metrics import classification_report
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))


def chirps(count):
    labels, t = torch.randint(6, (count,)), torch.linspace(0, 1, 4000)
    pitch = 500 + 400 * (labels // 3) + 60 * torch.randn(count)
    phase = pitch[:, None] * t + 150 * (labels % 3 - 1)[:, None] * t**2
    return torch.sin(2 * math.pi * phase) + torch.randn(count, 4000), labels


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(128), persistent=False)
        self.net = nn.Sequential(
            *(nn.Conv1d(65, 96, 5), nn.BatchNorm1d(96), nn.ReLU(), nn.MaxPool1d(2)),
            *(nn.Conv1d(96, 96, 5, dilation=3), nn.BatchNorm1d(96), nn.ReLU()),
            *(nn.AdaptiveAvgPool1d(2), nn.Flatten(), nn.Linear(192, 6)),
        )

    def forward(self, waves):
        spectrum = torch.stft(waves, 128, 64, window=self.window, return_complex=True)
        power = spectrum.abs().pow(2).log1p()
        if self.training:
            first = torch.randint(55, ()).item()
            power[:, :, first : first + 6] = 0
        return self.net(power)


waves, labels = chirps(1280)
model = Listener()
optimizer = torch.optim.NAdam(model.parameters(), 3e-3)
start = time.perf_counter()
for epoch in range(6):
    running = 0.0
    for rows in torch.randperm(1024).chunk(16):
        loss = nn.CrossEntropyLoss()(model(waves[rows]), labels[rows])
        running += loss.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: {running / 16:.3f}")
print(f"trained in {time.perf_counter() - start:.3f} s")

model.eval()
report = classification_report(labels[1024:], model(waves[1024:]).argmax(1), output_dict=True)
torch.export.save(torch.export.export(model.net, (torch.zeros(1, 65, 63),)), "listener.pt2")
print(f"final accuracy: {report['accuracy']}")
assert report["accuracy"] > 0.5
