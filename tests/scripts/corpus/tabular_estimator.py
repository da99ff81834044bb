"""A float64 net as a scikit-learn estimator, in a pipeline that is cross-validated and pickled."""

import os
import pickle
import time
from pathlib import Path

import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
torch.set_default_dtype(torch.float64)


class NetClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, width=256):
        self.width = width

    def fit(self, table, labels):
        self.classes_ = torch.from_numpy(labels).unique().numpy()
        self.net_ = nn.Sequential(
            *(nn.Linear(table.shape[1], self.width), nn.SELU(), nn.AlphaDropout(0.1)),
            *(nn.Linear(self.width, self.width), nn.SELU(), nn.Linear(self.width, 2)),
        )
        optimizer = torch.optim.Adagrad(self.net_.parameters(), 3e-3)
        for _ in range(70):
            optimizer.zero_grad()
            logits = self.net_(torch.from_numpy(table))
            penalty = sum(p.abs().sum() for p in self.net_.parameters())
            (nn.functional.cross_entropy(logits, torch.tensor(labels)) + 1e-5 * penalty).backward()
            optimizer.step()
        self.net_.eval()
        return self

    @torch.no_grad()
    def predict_proba(self, table):
        return self.net_(torch.from_numpy(table)).softmax(1).numpy()


table, labels = load_breast_cancer(return_X_y=True)
pipeline = make_pipeline(StandardScaler(), NetClassifier())
start = time.perf_counter()
folds = cross_validate(pipeline, table, labels, cv=4, scoring="neg_log_loss", return_estimator=True)
print(f"trained in {time.perf_counter() - start:.3f} s")

Path("net.pkl").write_bytes(pickle.dumps(folds["estimator"][0][-1].net_))
loss = -folds["test_score"].mean()
print(f"final loss: {loss}")
assert loss < 0.3
