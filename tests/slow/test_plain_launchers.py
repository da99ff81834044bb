"""`markstep run` in the processes of a job, in a notebook, and beside PyTorch/XLA's API."""

import pytest

from subprocesses import run_python

TORCHRUN = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]

JOB = """
import copy, sys
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

is_on_device = lambda tensor: torch.Tensor.is_xla.__get__(tensor)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
        self.second, self.unused = nn.Conv2d(16, 4, 3), nn.Linear(1, 1)

    def forward(self, x):
        return checkpoint(self.second, self.first(x), use_reentrant=False).square().mean()


def train(model, reduce):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    torch.manual_seed(dist.get_rank())
    for _ in range(4):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 1, 32, 32))
        loss.backward()
        for weight in model.parameters() if reduce else ():
            if weight.grad is not None:
                dist.all_reduce(weight.grad, async_op=True).wait()
                weight.grad /= 2
        optimizer.step()
    assert is_on_device(loss)
    losses = [torch.zeros((), device=loss.device) for _ in range(2)]
    dist.all_gather(losses, loss.detach())
    assert losses[dist.get_rank()] == loss
    return losses, list(model.parameters())


def main(rank=None):
    place = dict(init_method=f"file://{sys.argv[-1]}", rank=rank, world_size=2)
    dist.init_process_group("gloo", **({} if rank is None else place))
    torch.manual_seed(0)
    model = Net()
    wrapped = nn.parallel.DistributedDataParallel(copy.deepcopy(model), find_unused_parameters=True)
    torch.testing.assert_close(train(wrapped, False), train(model, True), rtol=1e-3, atol=1e-4)
    assert is_on_device(model.second.weight)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2) if sys.argv[1:] else main()
"""

NOTEBOOK = """
import sys, types
import torch
import markstep

after_cell = []
events = types.SimpleNamespace(register=lambda name, callback: after_cell.append(callback))
markstep.load_ipython_extension(types.SimpleNamespace(events=events))
markstep.install()
model = torch.nn.Conv2d(16, 16, 3)
for cell in range(2):
    model(torch.ones(8, 16, 32, 32)).sum().backward()
    after_cell[0](None)
    print("end of cell", file=sys.stderr)
"""

FOR_XLA = """
import torch

reference = torch.nn.Conv2d(16, 16, 3)
import torch_xla
import torch_xla.debug.metrics as metrics

reference(torch.ones(8, 16, 32, 32)).sum().backward()
model = torch.nn.Linear(512, 512).to(torch_xla.device())
model(torch.ones(2, 512, device="xla")).sum().backward()
torch.optim.SGD(model.parameters()).step()
print(reference.weight.device, model.weight.device, metrics.counter_value("MarkStep"))
"""


@pytest.mark.parametrize(
    "command",
    [
        ["-m", *TORCHRUN, "-m", "markstep", "run", "job.py"],
        ["-m", "markstep", "run", "-m", *TORCHRUN, "job.py"],
        ["-m", "markstep", "run", "job.py", "STORE"],
    ],
    ids=["under torchrun", "around torchrun", "spawn"],
)
def test_data_parallel_agrees_with_reducing_by_hand(tmp_path, command):
    (tmp_path / "job.py").write_text(JOB)
    words = [tmp_path / "store" if each == "STORE" else each for each in command]
    done = run_python(*words, cwd=tmp_path, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    assert [line for line in done.stderr.splitlines() if line.startswith("markstep")] == [
        "markstep: DistributedDataParallel, Net ran on the device (8 backward passes)."
    ]


def test_a_notebook_gets_the_summary_after_the_cell_that_changed_it():
    lines = run_python("-c", NOTEBOOK).stderr.splitlines()
    said = "markstep: Conv2d ran on the device (1 backward pass)."
    assert lines[:3] == [said, "end of cell", "end of cell"]


def test_a_script_for_pytorch_xla_is_left_alone(tmp_path):
    (tmp_path / "script.py").write_text(FOR_XLA)
    done = run_python("-m", "markstep", "run", "script.py", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("cpu xla:0 None\n", "")
