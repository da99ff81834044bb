"""Momentum contrast: a key encoder that trails, a queue in a buffer, and a scikit-learn probe."""

import copy
import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
pixels, labels = load_digits(return_X_y=True)
x = torch.as_tensor(pixels / 16, dtype=torch.float32)


class MomentumContrast(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Sequential(
            nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 64)
        )
        self.key = copy.deepcopy(self.query).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(64, 1024), dim=0))
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))

    def forward(self, first, second):
        queries = F.normalize(self.query(first))
        with torch.no_grad():
            for key, query in zip(self.key.parameters(), self.query.parameters(), strict=True):
                key.data = 0.95 * key.data + 0.05 * query.data
            keys = F.normalize(self.key(second))
        positive = torch.einsum("nc,nc->n", queries, keys).unsqueeze(1)
        logits = torch.cat([positive, queries @ self.queue.clone()], dim=1) / 0.2
        position = int(self.position)
        self.queue[:, position : position + len(keys)] = keys.T
        self.position[0] = (position + len(keys)) % 1024
        return F.cross_entropy(logits, torch.zeros(len(keys), dtype=torch.long))


def augment(batch):
    return F.dropout(batch, 0.2) + 0.1 * torch.randn(batch.shape)


model = MomentumContrast()
optimizer = torch.optim.AdamW(filter(lambda p: p.requires_grad, model.parameters()), 1e-3)
total = torch.zeros(1)
start = time.perf_counter()
for step in range(180):
    batch = x[torch.randint(len(x), (256,))]
    loss = model(augment(batch), augment(batch))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step >= 160:
        total += loss.detach()
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad():
    embeddings = model.query(x)
probe = KNeighborsClassifier().fit(embeddings[:1400], labels[:1400])
assert probe.score(embeddings[1400:], labels[1400:]) > 0.8
np.savez("embeddings.npz", embeddings=embeddings, queue=model.queue)
print(f"final loss: {total.item() / 20}")
assert total / 20 < 5.5
