"""A script that trains two replicas, as threads or as processes, and compares them with eager."""

import copy
import sys

import torch
import torch.nn.functional as F

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.runtime as xr
from torch_xla._internal import pjrt


def train(model, inputs, labels, step):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        step(optimizer)
    return [each.detach().cpu() for each in model.parameters()]


def replica(_index):
    generator = torch.Generator().manual_seed(0)
    model = torch.nn.Linear(6, 3)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, generator=generator)
    inputs, labels = torch.randn(8, 6, generator=generator), torch.arange(8) % 3
    want = train(copy.deepcopy(model), inputs, labels, torch.optim.SGD.step)
    device, rank = torch_xla.device(), xr.global_ordinal()
    shard = [each[rank::2].to(device) for each in (inputs, labels)]
    got = train(model.to(device), *shard, lambda each: xm.optimizer_step(each, barrier=True))
    torch.testing.assert_close(got, want)
    assert xm.all_gather(torch.full((1,), rank, device=device)).tolist() == [0, 1]
    assert met.counter_value("PluginExecute")
    sys.stdout.write(f"replica {rank} agrees\n")


if __name__ == "__main__":
    pjrt.spawn_threads(replica) if sys.argv[1] == "threads" else torch_xla.launch(replica)
