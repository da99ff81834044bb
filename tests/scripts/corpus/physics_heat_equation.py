"""Solves the heat equation from second derivatives, and learns its constant beside the net."""

import math
import os
import time

import matplotlib.pyplot as plt
import torch
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
net = nn.Sequential(nn.Linear(2, 96), nn.Tanh(), nn.Linear(96, 96), nn.Tanh(), nn.Linear(96, 1))
diffusivity = torch.tensor(0.3, requires_grad=True)
x, t = (torch.rand(1500, 1, requires_grad=True) for _ in range(2))
measured = (torch.sin(math.pi * x) * torch.exp(-0.1 * math.pi**2 * t)).detach()


def derivative(of, by):
    return torch.autograd.grad(of, by, torch.ones_like(of), create_graph=True)[0]


def closure():
    optimizer.zero_grad()
    u = net(4 * torch.hstack([x, t]) - 2)
    residual = derivative(u, t) - diffusivity * derivative(derivative(u, x), x)
    loss = (u - measured).pow(2).mean() + 0.1 * residual.pow(2).mean()
    loss.backward()
    return loss


unknowns = [*net.parameters(), diffusivity]
start = time.perf_counter()
optimizer = torch.optim.Adam(unknowns, 5e-3)
for _ in range(120):
    optimizer.step(closure)
optimizer = torch.optim.LBFGS(unknowns, max_iter=50, line_search_fn="strong_wolfe")
optimizer.step(closure)
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad():
    plt.scatter(x, t, c=net(4 * torch.hstack([x, t]) - 2))
plt.savefig("solution.png")
torch.save({"diffusivity": diffusivity, "net": net.state_dict()}, "solution.pt")
print(f"final diffusivity: {diffusivity.item()}")
assert abs(diffusivity - 0.1) < 0.03
