"""Long runs hold a bounded amount of memory. Each has a process of its own, to read its size."""

import sys
import textwrap

import pytest

from subprocesses import run_python

PRELUDE = """
import resource, sys, torch, torch_xla
device = torch.device(sys.argv[1])
sync = torch_xla.sync if device.type == "xla" else lambda: None
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.to(device).parameters(), 1e-3, momentum=0.9)

def train(batch):
    optimizer.zero_grad()
    loss = model(batch.to(device)).cumsum(0).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()

def resident_mib():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize() / 2**20

def report_growth(step, warm_up, count):
    for index in range(warm_up + count):
        if index == warm_up:
            start = resident_mib()
        step(index)
    print(resident_mib() - start)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def growth_mib(source, device="xla"):
    return float(run_python("-c", PRELUDE + textwrap.dedent(source), device, timeout=300).stdout)


def test_a_loop_that_never_syncs_stays_flat():
    # It moves 2.5 GiB. Up to three cuts' worth, of 128 MiB each, can be on their way.
    source = """
        batch = torch.randn(4096, 64)
        report_growth(lambda index: train(batch), 500, 2000)
    """
    assert growth_mib(source) < 400


def test_a_new_shape_at_every_step_stays_flat():
    source = """
        def step(index):
            train(torch.randn(index // 70 + 1, index % 70 + 1, 64))
            sync()
        report_growth(step, 2000, 2500)
    """
    assert growth_mib(source) < 50


def test_kept_losses_cost_about_what_they_do_in_eager():
    source = """
        weight, kept = torch.ones(1000, device=device), []
        def step(index):
            kept.append((weight * index).sum())
            sync()
        report_growth(step, 1000, 100_000)
    """
    assert growth_mib(source) < 2 * growth_mib(source, "cpu")
