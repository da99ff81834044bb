"""A Wasserstein GAN with a gradient penalty, whose critic is frozen and thawed in turn."""

import os
import time

import numpy as np
import torch
from scipy.stats import wasserstein_distance
from sklearn.datasets import load_digits
from torch import nn
from torch.autograd import Variable

seed = int(os.environ.get("SEED", "0"))
torch.manual_seed(seed)
random = np.random.default_rng(seed)
Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor
data = load_digits().data / 16


def network(inputs, outputs):
    hidden = nn.Linear(inputs, 256), nn.LeakyReLU(0.2), nn.Linear(256, 256), nn.LeakyReLU(0.2)
    return nn.Sequential(*hidden, nn.Linear(256, outputs))


def generate(count):
    return generator(Variable(Tensor(random.normal(size=(count, 16))))).sigmoid()


def gradient_penalty(real, fake):
    share = Tensor(random.random((len(real), 1)))
    between = (share * real + (1 - share) * fake).requires_grad_(True)
    ones = Tensor(len(real), 1).fill_(1.0)
    (gradient,) = torch.autograd.grad(critic(between), between, ones, create_graph=True)
    return ((gradient.norm(2, dim=1) - 1) ** 2).mean()


generator, critic = network(16, 64).type(Tensor), network(64, 1).type(Tensor)
generator_optimizer = torch.optim.Adam(generator.parameters(), 1e-3, betas=(0.0, 0.9))
critic_optimizer = torch.optim.Adam(critic.parameters(), 1e-3, betas=(0.0, 0.9))
start = time.perf_counter()
for step in range(270):
    real, fake = Tensor(random.choice(data, 192)), generate(192).detach()
    critic_optimizer.zero_grad()
    (critic(fake).mean() - critic(real).mean() + 10 * gradient_penalty(real, fake)).backward()
    critic_optimizer.step()
    if step % 3 == 2:
        critic.requires_grad_(False)
        generator_optimizer.zero_grad()
        critic(generate(192)).mean().backward(torch.tensor(-1.0))
        generator_optimizer.step()
        critic.requires_grad_(True)
print(f"trained in {time.perf_counter() - start:.3f} s")

fake = generate(1000).data.cpu().numpy()
distance = np.mean([wasserstein_distance(a, b) for a, b in zip(fake.T, data.T, strict=True)])
torch.save(generator.state_dict(), "generator.pt")
print(f"final distance: {distance}")
assert distance < 0.22
