"""Two replicas that reduce their gradients. The tests run it under `markstep profile`."""

import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.profiler as xp
import torch_xla.distributed.xla_multiprocessing as xmp


def train(ordinal):
    assert (xp.start_server(0) is None) == (ordinal != 0)
    assert xp.start_server(0, only_on_master=False).port > 0
    layer = torch.nn.Linear(8, 8).to(torch_xla.device())
    for _ in range(3):
        with xp.StepTrace("step"):
            layer(layer.bias).sum().backward()
            xm.all_reduce("sum", [layer.weight.grad])  # collective


if __name__ == "__main__":
    xmp.spawn(train, nprocs=2, start_method="fork")
