"""Prunes a net in rounds, rewinding its weights each time, and saves the whole module."""

import os
import time

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.utils import prune

torch.manual_seed(int(os.environ.get("SEED", "0")))
x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float().view(-1, 1, 8, 8) / 16
model = nn.Sequential(
    nn.Conv2d(1, 48, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(48, 48, 3, padding=1),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(48 * 64, 10),
)
prunable = [(layer, "weight") for layer in model if hasattr(layer, "weight")]
initial = [layer.weight.detach().clone() for layer, _ in prunable]


def train(epochs):
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(epochs):
        for rows in torch.randperm(1400).split(100):
            model.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()


start = time.perf_counter()
train(3)
for _ in range(3):
    prune.global_unstructured(prunable, prune.L1Unstructured, amount=0.4)
    for (layer, _), weight in zip(prunable, initial, strict=True):
        layer.weight_orig.data = weight.clone()
    train(3)
print(f"trained in {time.perf_counter() - start:.3f} s")

for layer, name in prunable:
    prune.remove(layer, name)
weights = torch.cat([layer.weight.flatten() for layer, _ in prunable])
assert abs(weights.count_nonzero() / len(weights) - 0.6**3) < 1e-3
torch.save(model, "pruned.pt")
loaded = torch.load("pruned.pt", weights_only=False)
torch.testing.assert_close(loaded(x[1400:]), model(x[1400:]), rtol=1e-3, atol=1e-3)
accuracy = (loaded(x[1400:]).argmax(1) == y[1400:]).float().mean()
print(f"final accuracy: {accuracy}")
assert accuracy > 0.8
