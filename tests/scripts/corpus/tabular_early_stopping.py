"""Embeds categories, stops early and restores the best weights. It exits with 3 below its goal."""

import copy
import json
import os
import sys
import time
from pathlib import Path

import torch
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
table, labels = make_classification(6000, 24, n_informative=12, flip_y=0.1, random_state=0)
x, y = torch.from_numpy(table).float(), torch.from_numpy(labels).float()


class TabularNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.edges = torch.linspace(-3, 3, 7)
        self.embeddings = nn.ModuleList(nn.Embedding(8, 6) for _ in range(4))
        self.net = nn.Sequential(
            *(nn.BatchNorm1d(44), nn.Linear(44, 512), nn.ReLU(), nn.Dropout(0.2)),
            *(nn.Linear(512, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 1)),
        )

    def forward(self, rows):
        categories = torch.bucketize(rows[:, :4].contiguous(), self.edges)
        parts = [embed(categories[:, i]) for i, embed in enumerate(self.embeddings)]
        return self.net(torch.cat([*parts, rows[:, 4:]], 1)).squeeze()


model = TabularNet()
criterion = nn.BCEWithLogitsLoss(pos_weight=(1 - y).sum() / y.sum())
optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)
best_loss, best_weights, history = float("inf"), None, []
start = time.perf_counter()
for _ in range(16):
    model.train()
    for rows in torch.randperm(5000).split(256):
        optimizer.zero_grad()
        criterion(model(x[rows]), y[rows]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        loss = criterion(model(x[5000:]), y[5000:])
    scheduler.step(loss)
    history.append(float(loss))
    if loss < best_loss:
        best_loss, best_weights = loss, copy.deepcopy(model.state_dict())
    elif min(history[-12:]) > best_loss:
        break
print(f"trained in {time.perf_counter() - start:.3f} s")

model.load_state_dict(best_weights)
with torch.no_grad():
    scores = model(x[5000:])
torch.testing.assert_close(criterion(scores, y[5000:]), best_loss)
torch.save({"weights": best_weights, "loss": best_loss}, "best.pt")
Path("history.json").write_text(json.dumps({"losses": history}))
area = roc_auc_score(y[5000:], scores)
print(f"final area under the curve: {area}")
assert area > 0.85
sys.exit(0 if area > 0.999 else 3)
