"""DistributedDataParallel over Gloo, for torchrun, with a sampler and a reduced metric."""

import os
import time

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(int(os.environ.get("SEED", "0")) * world_size + rank)
x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float().view(-1, 1, 8, 8) / 16
train = TensorDataset(x[:1400], y[:1400])
sampler = DistributedSampler(train)
model = DistributedDataParallel(
    nn.Sequential(
        *(nn.Conv2d(1, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(4096, 10)),
    )
)
optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
start = time.perf_counter()
for epoch in range(8):
    sampler.set_epoch(epoch)
    for images, labels in DataLoader(train, 70, sampler=sampler):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
seconds = time.perf_counter() - start

weight = model.module[0].weight.detach()
copies = [torch.empty(weight.shape) for _ in range(world_size)]
dist.all_gather(copies, weight)
assert all(torch.equal(each, weight) for each in copies)
mine = slice(1400 + rank, None, world_size)
with torch.no_grad():
    loss = nn.functional.cross_entropy(model.eval()(x[mine]), y[mine]) / world_size
dist.all_reduce(loss)
if rank == 0:
    torch.save(model.module.state_dict(), "model.pt")
    print(f"trained in {seconds:.3f} s")
    print(f"final loss: {loss.item()}")
dist.destroy_process_group()
assert loss < 0.5
