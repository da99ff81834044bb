"""Two processes train one recommender in shared memory, without locks."""

import os
import time

import torch
import torch.multiprocessing as mp
from torch import nn

SEED = int(os.environ.get("SEED", "0"))
tastes = torch.randn(2, 100, 3, generator=torch.Generator().manual_seed(0))


def ratings(count):
    users, items = torch.randint(100, (2, count))
    return torch.stack([users, 100 + items], 1), (tastes[0, users] * tastes[1, items]).sum(1, True)


def train(rank, model):
    torch.manual_seed(2 * SEED + rank)
    torch.set_num_threads(1)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(250):
        pairs, stars = ratings(256)
        optimizer.zero_grad()
        nn.functional.smooth_l1_loss(model(pairs), stars).backward()
        optimizer.step()


if __name__ == "__main__":
    torch.manual_seed(SEED)
    model = nn.Sequential(
        *(nn.Embedding(200, 32), nn.Flatten(), nn.Linear(64, 384), nn.ReLU()),
        *(nn.Linear(384, 256), nn.ReLU(), nn.Linear(256, 1)),
    )
    model.share_memory()
    pairs, stars = ratings(2000)
    before = nn.functional.mse_loss(model(pairs), stars).item()
    start = time.perf_counter()
    mp.start_processes(train, (model,), nprocs=2, start_method="fork")
    print(f"trained in {time.perf_counter() - start:.3f} s")

    error = nn.functional.mse_loss(model(pairs), stars).item()
    torch.save(model.state_dict(), "recommender.pt")
    print(f"final error: {error}")
    assert error < before / 3
