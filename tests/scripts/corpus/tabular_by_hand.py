"""Federated averaging with no optimizer: updates by hand, and weights as flat vectors."""

import os
import time

import torch
from sklearn.datasets import make_friedman1
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

torch.manual_seed(int(os.environ.get("SEED", "0")))
x, y = (torch.tensor(each, dtype=torch.float) for each in make_friedman1(5000, random_state=0))
x, y = (x - x.mean(0)) / x.std(0), ((y - y.mean()) / y.std()).unsqueeze(1)
model = nn.Sequential(
    nn.Linear(10, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 1)
)


def train_locally(inputs, targets):
    velocities = [torch.zeros(p.shape) for p in model.parameters()]
    for _ in range(25):
        rows = torch.randint(len(inputs), (256,))
        model.zero_grad()
        ((model(inputs[rows]) - targets[rows]) ** 2).mean().backward()
        for p, velocity in zip(model.parameters(), velocities, strict=True):
            velocity.mul_(0.9).add_(p.grad.data)
            p.data -= 0.01 * velocity


shared = parameters_to_vector(model.parameters()).detach()
start = time.perf_counter()
for _ in range(5):
    results = torch.empty(4, len(shared))
    for client in range(4):
        vector_to_parameters(shared.clone(), model.parameters())
        train_locally(x[client:4000:4], y[client:4000:4])
        results[client] = parameters_to_vector(model.parameters()).detach()
    shared = results.mean(0)
print(f"trained in {time.perf_counter() - start:.3f} s")

vector_to_parameters(shared, model.parameters())
error = (model(x[4000:]) - y[4000:]).square().mean().item()
torch.save(shared, "weights.pt")
# The parameters are views of the vector, so clearing it clears them.
shared.zero_()
assert not model(x[:5]).any()
print(f"final error: {error}")
assert error < 0.2
