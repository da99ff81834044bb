"""A training loop with one of each mistake that `markstep profile` finds. The tests run it."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

import torch_xla
import torch_xla.debug.profiler as xp
import torch_xla.distributed.parallel_loader as pl


def slowly(batch):
    time.sleep(0.1)
    return batch


def main(scope_name, logdir):
    device = torch_xla.device()
    layer = nn.Linear(768, 768).to(device)
    batches = [torch.randn(size, 768) for size in (512, 512, 512, 512, 500, 512)]
    # With a worker, which is forked and must not be taken for the trainer.
    loader = DataLoader(batches, batch_size=None, collate_fn=slowly, num_workers=1)
    for batch in pl.MpDeviceLoader(loader, device):  # slow loader
        layer.zero_grad()
        with xp.Trace(scope_name):
            hidden = layer(batch)  # recompile
        loss = hidden.cummax(0).values.square().mean()  # aten
        loss.backward()
        assert loss.item() > 0  # read
    xp.start_trace(logdir)
    for batch in DataLoader(batches[:1], batch_size=None, collate_fn=slowly):  # plain loader
        with xp.StepTrace("own capture"):
            print("arguments:", sys.argv[3:], batch.to(device).shape)
    xp.stop_trace()
    layer.weight.detach().abs().neg().sqrt().sum().item()  # nan
    sys.exit(3)


if __name__ == "__main__":
    main(*sys.argv[1:3])
