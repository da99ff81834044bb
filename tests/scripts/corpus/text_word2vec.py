"""Skip-gram word vectors with negative sampling, sparse gradients and SparseAdam."""

import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
WORDS, TOPICS = 2000, 20


class SkipGram(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres = nn.Embedding(WORDS, 96, sparse=True)
        self.contexts = nn.Embedding(WORDS, 96, sparse=True)
        self.centres.weight.data.uniform_(-0.05, 0.05)
        self.contexts.weight.data.zero_()

    def forward(self, centre, context):
        negative = torch.multinomial(torch.ones(WORDS), 5 * len(centre), True).view(-1, 5)
        vectors = self.centres(centre)
        near = (vectors * self.contexts(context)).sum(1)
        far = torch.bmm(self.contexts(negative), vectors.unsqueeze(2)).squeeze(2)
        return -(F.logsigmoid(near) + F.logsigmoid(-far).sum(1)).mean()


model = SkipGram()
optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.01)
losses = np.zeros(250)
start = time.perf_counter()
for step in range(len(losses)):
    # Two words share a context when they share a topic.
    pairs = torch.randint(WORDS // TOPICS, (2, 512)) * TOPICS + torch.randint(TOPICS, (512,))
    optimizer.zero_grad()
    loss = model(*pairs)
    loss.backward()
    assert model.centres.weight.grad.is_sparse
    optimizer.step()
    losses[step] = loss.detach()
print(f"trained in {time.perf_counter() - start:.3f} s")

vectors = model.centres.weight.detach().numpy()
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
torch.testing.assert_close(model.centres(torch.arange(9)).norm(dim=1), torch.ones(9))
np.save("vectors.npy", vectors)
print(f"final loss: {losses[-20:].mean()}")
assert losses[-20:].mean() < 1.5
