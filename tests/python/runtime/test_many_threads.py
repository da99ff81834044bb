"""Steps that are planned for many threads. These tests count tasks and compare values."""

import contextlib
import copy

import pytest
import torch
from torch import nn

import torch_xla
from markstep import _engine
from subprocesses import run_python


@contextlib.contextmanager
def step_on(threads):
    """Makes the body one step, which is large enough to use so many threads."""
    before = torch.get_num_threads()
    torch_xla.sync(wait=True)
    torch.set_num_threads(threads)
    try:
        ballast = torch.ones(3 << 20, device=torch_xla.device())  # noqa: F841
        yield
        torch_xla.sync(wait=True)
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def timed_kernels():
    calls = []
    _engine.set_task_timing(True)
    try:
        yield calls
    finally:
        _engine.set_task_timing(False)
        calls += _engine.take_task_times()


class Branches(nn.Module):
    """Small heads of odd sizes that share only their input."""

    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(3, 5 + n, 1 + 2 * (n % 2), padding=n % 2),
                nn.BatchNorm2d(5 + n),
                nn.Tanh(),
                nn.Flatten(),
                nn.Linear(35 * (5 + n), 17 + n),
                nn.Sigmoid(),
                nn.Linear(17 + n, 3),
            )
            for n in range(6)
        )

    def forward(self, images):
        return torch.stack([head(images) for head in self.heads]).square().mean()


def gradients(model, images):
    model(images).backward()
    return [each.grad for each in model.parameters()]


@pytest.mark.parametrize("threads", [2, 5, 64])
def test_parallel_branches_give_eagers_gradients_and_the_same_bits_each_time(device, threads):
    torch.manual_seed(0)
    model, images = Branches(), torch.randn(9, 3, 5, 7)
    runs = []
    for watcher in (contextlib.nullcontext, contextlib.nullcontext, timed_kernels):
        on_device = copy.deepcopy(model).to(device)
        with watcher(), step_on(threads):
            found = gradients(on_device, images.to(device))
        runs.append([each.cpu() for each in found])
    torch.testing.assert_close(runs[0], gradients(model, images))
    torch.testing.assert_close(runs[1:], runs[:-1], rtol=0, atol=0)


def test_the_layers_of_parallel_chains_run_side_by_side(device):
    torch.manual_seed(0)
    chains = [[torch.randn(64, 64).to(device) for _ in range(4)] for _ in range(8)]
    with timed_kernels() as calls, step_on(16):
        products = [((a @ b) @ c) @ d for a, b, c, d in chains]
    assert len(calls) <= 4  # Three layers, and the ballast.
    assert all(len(runs[0]) >= 8 for *_, runs in calls)
    for product, (a, b, c, d) in zip(products, chains, strict=True):
        expected = a.cpu() @ b.cpu() @ c.cpu() @ d.cpu()
        torch.testing.assert_close(product.cpu(), expected, rtol=1e-4, atol=1e-2)


def test_a_failure_spares_the_kernels_that_run_beside_a_poisoned_one(device):
    weights = [torch.full((32, 32), float(n)).to(device) for n in range(4)]
    rows = torch.full((32,), 10**9).to(device) + 1
    with pytest.raises(IndexError), step_on(8):  # noqa: PT012
        sound = [each @ each for each in weights]
        poisoned = weights[0].index_select(0, rows) @ weights[1]  # noqa: F841
    assert [each[3, 5].item() for each in sound] == [32 * n * n for n in range(4)]


def test_task_timing_gives_each_kernels_tasks_and_shows_atens_work_apart(device):
    x = torch.randn(256, 256).to(device)
    with timed_kernels() as calls, step_on(16):
        results = x @ x, x.double() @ x.double()  # noqa: F841
    own, library = (call for call in calls if call[0].startswith("matmul"))
    _, threads, _, aten_seconds, runs = own
    assert (threads, aten_seconds) == (16, 0)
    assert len(runs[-1]) >= 16
    _, _, _, aten_seconds, runs = library
    assert (aten_seconds > 0, runs) == (True, [])
    assert _engine.take_task_times() == []


def test_binding_openmps_threads_leaves_ours_all_the_processors():
    script = """
import os
allowed = os.sched_getaffinity(0)
import torch, torch_xla
x = torch.ones(1000, 1000, device="xla")
older = set(os.listdir("/proc/self/task"))
(x @ x + 1).sum().item()
ours = set(os.listdir("/proc/self/task")) - older
used = set().union(*(os.sched_getaffinity(int(thread)) for thread in ours))
assert used == allowed, (used, allowed)
"""
    run_python("-c", script, OMP_PROC_BIND="true", OMP_NUM_THREADS="3")
