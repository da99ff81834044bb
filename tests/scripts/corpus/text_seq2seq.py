"""Learns to sort digits with attention, a loop over time, two optimizers and teacher forcing."""

import os
import random
import time

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn

seed = int(os.environ.get("SEED", "0"))
torch.manual_seed(seed)
random.seed(seed)
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell = nn.Embedding(11, 128), nn.GRUCell(256, 128)
        self.query, self.out = nn.Linear(128, 128), nn.Linear(128, 10)

    def forward(self, token, hidden, memory):
        weights = F.softmax((memory * self.query(hidden)).sum(2), dim=0)
        context = (weights.unsqueeze(2) * memory).sum(0)
        hidden = self.cell(torch.cat((self.embed(token), context), 1), hidden)
        return self.out(hidden), hidden, weights


def translate(length, is_forced):
    source = torch.randint(10, (length, 96), device=device)
    target = source.sort(0).values
    memory, hidden = encoder(source)
    token, hidden = torch.full((96,), 10, device=device), hidden[0]
    outputs = torch.zeros(length, 96, 10, device=device)
    attention = torch.zeros(length, length)
    for t in range(length):
        outputs[t], hidden, weights = decoder(token, hidden, memory)
        attention[t] = weights.data[:, 0]
        token = target[t] if is_forced else outputs[t].argmax(1)
    return F.cross_entropy(outputs.view(-1, 10), target.view(-1)), attention


encoder = nn.Sequential(nn.Embedding(10, 64), nn.GRU(64, 128)).to(device)
decoder = Decoder().to(device)
optimizers = [torch.optim.Adam(part.parameters(), 4e-3) for part in (encoder, decoder)]
start = time.perf_counter()
for _ in range(80):
    loss, _ = translate(random.randint(4, 10), random.random() < 0.5)
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad():
    loss, attention = translate(7, is_forced=True)
torch.testing.assert_close(attention.sum(1), torch.ones(7))
plt.matshow(attention.numpy())
plt.savefig("attention.png")
print(f"final loss: {loss.item()}")
assert loss < 1
