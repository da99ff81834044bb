"""Classifies a graph's nodes, with a sparse adjacency matrix and boolean masks."""

import os
import time

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
NODES, CLASSES = 2100, 7
labels = torch.arange(NODES) % CLASSES
sources = torch.randint(NODES, (12_000,))
strays = torch.randint(CLASSES, sources.shape) * (torch.rand(sources.shape) < 0.4)
targets = (sources + CLASSES * torch.randint(NODES, sources.shape) + strays) % NODES
edges = torch.stack([torch.cat([sources, targets]), torch.cat([targets, sources])])
weights = 1 / torch.bincount(edges[0], minlength=NODES)[edges[0]]
adjacency = torch.sparse_coo_tensor(edges, weights, (NODES, NODES), check_invariants=True)
features = torch.randn(NODES, 200) + 0.15 * torch.randn(CLASSES, 200)[labels]
is_known = torch.rand(NODES) < 0.3


class GCN(nn.Module):
    def __init__(self, adjacency):
        super().__init__()
        self.register_buffer("adjacency", adjacency.coalesce())
        self.first, self.second = nn.Linear(200, 128), nn.Linear(128, CLASSES)

    def forward(self, x):
        x = F.dropout(torch.sparse.mm(self.adjacency, self.first(x)).relu(), 0.5, self.training)
        return self.adjacency @ self.second(x)


model = GCN(adjacency)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
start = time.perf_counter()
for _ in range(120):
    optimizer.zero_grad()
    F.cross_entropy(model(features)[is_known], labels[is_known]).backward()
    optimizer.step()
print(f"trained in {time.perf_counter() - start:.3f} s")

accuracy = (model.eval()(features).argmax(1) == labels)[~is_known].double().mean()
torch.save(model.state_dict(), "gcn.pt")
print(f"final accuracy: {accuracy:.5f}")
assert accuracy > 0.7
