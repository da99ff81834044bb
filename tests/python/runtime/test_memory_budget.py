"""Checkpointing: the script's own, and that which a budget or a full process brings about."""

import json

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_xla
from subprocesses import run_python

# It prints the peak of the device's memory in MiB, the checkpointed programs, and the losses.
TRAIN = """
import json, resource, sys, torch, torch_xla, torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
layers = nn.ModuleList(nn.TransformerEncoderLayer(64, 2, 256, batch_first=True) for _ in range(16))
layers.to("xla")
optimizer, losses = torch.optim.SGD(layers.parameters(), 0.1), []
for step in range(3):
    if step == 1 and "limit" in sys.argv:
        torch.xla.empty_cache()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (260 << 20),) * 2)
    x = torch.randn(2 if step == 0 else 256, 32, 64).to("xla")
    for layer in layers:
        x = checkpoint(layer, x, use_reentrant=False) if "checkpoint" in sys.argv else layer(x)
    loss = x[..., 0].square().mean()
    del x
    if "read" in sys.argv:
        loss.item()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch_xla.sync()
    losses.append(loss.item())
peak = xm.get_memory_info()["peak_bytes_used"] >> 20
print(json.dumps([peak, met.counter_value("CheckpointedPrograms"), losses]))
"""


def train(*words, budget=""):
    done = run_python("-c", TRAIN, *words, MARKSTEP_MEMORY_BUDGET=budget, OMP_NUM_THREADS="2")
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def plain():
    peak, checkpointed, losses = train()
    assert peak > 350
    assert not checkpointed
    return pytest.approx(losses, rel=1e-4)


@pytest.mark.parametrize("words", [[], ["read"], ["checkpoint"]], ids=str)
def test_a_step_keeps_within_the_budget(plain, words):
    peak, checkpointed, losses = train(*words, budget="160MiB")
    assert losses == plain
    assert peak <= 160
    assert checkpointed or words == ["checkpoint"]


def test_a_step_that_the_process_has_no_room_for_trains_anyway(plain):
    _, checkpointed, losses = train("limit")
    assert checkpointed
    assert losses == plain


def test_the_scripts_own_checkpoints_save_their_memory(plain):
    peak, checkpointed, losses = train("checkpoint")
    assert (losses, checkpointed) == (plain, None)
    assert peak < 130


def test_a_budget_spares_the_second_forward_pass_but_not_its_effects(monkeypatch, capfd, device):
    def run(budget):
        monkeypatch.setenv("MARKSTEP_MEMORY_BUDGET", budget)
        torch.manual_seed(0)
        block = nn.Sequential(
            nn.Linear(24, 40), nn.Tanh(), nn.Dropout(), nn.Linear(40, 24), nn.Tanh()
        )
        calls, block = [], block.to(device)
        block[0].register_forward_hook(lambda *_: calls.append(None))
        loss = checkpoint(block, torch.randn(7, 24).to(device), use_reentrant=False).sum()
        loss.backward()
        torch_xla.sync()
        return len(calls), capfd.readouterr().err.count("matmul"), block[0].weight.grad.cpu()

    monkeypatch.setenv("MARKSTEP_DUMP", "simplify")
    *counts, gradient = run("")
    *counts_with_budget, gradient_with_budget = run("64GiB")
    assert (counts, counts_with_budget) == ([2, 7], [2, 5])
    torch.testing.assert_close(gradient_with_budget, gradient)


@pytest.mark.parametrize("budget", ["lots", "1.5", "-2GiB", "2 gigs", "nan"])
def test_a_bad_budget_is_named(monkeypatch, device, budget):
    x = torch.ones(3).to(device)
    torch_xla.sync()
    monkeypatch.setenv("MARKSTEP_MEMORY_BUDGET", budget)
    with pytest.raises(ValueError, match=f"MARKSTEP_MEMORY_BUDGET must be .* not '{budget}'"):
        (x * 2).sum().item()
    monkeypatch.undo()
    assert x.sum().item() == 3
