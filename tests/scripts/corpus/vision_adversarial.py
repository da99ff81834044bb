"""Adversarial training with gradients of the input, then a Grad-CAM map from hooks."""

import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
pixels, labels = load_digits(return_X_y=True)
x = F.interpolate(torch.FloatTensor(pixels).view(-1, 1, 8, 8) / 16, scale_factor=2)
y = torch.LongTensor(labels)
model = nn.Sequential(
    *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
    *(nn.Conv2d(32, 64, 3, stride=2), nn.BatchNorm2d(64), nn.ReLU()),
    *(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(576, 10)),
).cpu()


def attack(images, targets, epsilon=0.1):
    delta = torch.zeros_like(images).uniform_(-epsilon, epsilon).requires_grad_()
    for _ in range(2):
        F.cross_entropy(model(images + delta), targets).backward()
        delta.data = (delta + epsilon * delta.grad.sign()).clamp(-epsilon, epsilon)
        delta.grad.zero_()
    return (images + delta).detach()


optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
start = time.perf_counter()
for _ in range(50):
    rows = torch.randint(1400, (64,))
    loss = F.cross_entropy(model(attack(x[rows], y[rows])), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"trained in {time.perf_counter() - start:.3f} s")

model.eval()
accuracy = model(attack(x[1400:], y[1400:])).max(1)[1].eq(y[1400:]).sum().item() / len(y[1400:])
seen = {}
model[5].register_forward_hook(lambda _, inputs, output: seen.update(maps=output))
model[5].register_full_backward_hook(lambda _, inputs, outputs: seen.update(gradient=outputs[0]))
model(x[:1])[0, y[0]].backward()
heat = (seen["gradient"].mean((2, 3), keepdim=True) * seen["maps"]).sum(1)[0].data.numpy()
heat -= heat.min()
heat /= heat.max()
np.save("heat.npy", heat)
print(f"final robust accuracy: {accuracy}")
assert accuracy > 0.4
