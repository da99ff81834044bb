"""A buffer is overwritten when nothing else can see it, and only then."""

import pytest
import torch
import torch.nn.functional as F

import torch_xla
import torch_xla.debug.metrics as met
from markstep import _engine


def donations():
    return (met.counter_value("DonatedBuffers") or 0) + (
        met.counter_value("PluginDonatedBuffers") or 0
    )


def held_bytes():
    return _engine.memory_use()[0] + _engine.cached_memory()


def look_up(table):
    return F.embedding(torch.tensor([1]).to(table.device) + 0, table).sum()


def write_and_read_a_row(bank):
    bank[3] += 1
    bank[3].cpu()


def write_and_read_beside_pending_work(bank):
    unneeded = torch.ones(64, 64, device=bank.device).exp()
    bank[3] += 1
    bank[3].sum().item()
    return unneeded


def write_between_checks(bank):
    table = torch.ones(3, 2).to(bank.device)
    for _ in range(2):
        bank[3] += look_up(table) / 4


def scatter_many_times(bank):
    for _ in range(4):
        rows = torch.tensor([3]).to(bank.device) + 0
        bank[rows] = bank[rows] + 0.25


def write_before_a_check_of_the_result(bank):
    bank[3] += 1
    look_up(bank)


def write_around_pytorchs_kernel(bank):
    bank[3] += 0.5
    inverse = torch.linalg.inv(torch.eye(3).to(bank.device))
    bank[3] += 0.5
    return inverse


def write_after_copying_a_row(bank):
    row = bank[3].clone()
    bank[3] += 1
    return row


@pytest.mark.parametrize(
    "write",
    [
        write_and_read_a_row,
        write_and_read_beside_pending_work,
        write_between_checks,
        scatter_many_times,
        write_before_a_check_of_the_result,
        write_around_pytorchs_kernel,
        write_after_copying_a_row,
    ],
)
def test_writing_a_row_does_not_copy_the_buffer(device, write):
    bank = torch.zeros(4096, 64).to(device)
    for step in range(4):
        met.clear_all()
        torch.xla.empty_cache()
        before = held_bytes()
        _kept = write(bank)
        torch_xla.sync(wait=True)
        if step >= 2:
            assert donations() == 1
            assert held_bytes() - before < bank.nbytes / 2, "a copy passed through the arena"
    assert bank.sum().item() == 4 * 64


HOLDERS = {
    "clone": torch.clone,
    "snapshot": torch.ops.markstep._snapshot,
    "host": lambda tensor: tensor.cpu(),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("fails", [False, True])
def test_another_holder_keeps_the_old_value(device, hold, fails):
    weight = torch.zeros(1 << 15).to(device) + 1
    torch_xla.sync()
    held = hold(weight)
    torch_xla.sync()
    if fails:  # Undoing the write gives the storage its old memory again.
        F.embedding(torch.tensor([5]).to(device) + 0, torch.ones(3, 2).to(device))
        weight += 1
        with pytest.raises(IndexError):
            torch_xla.sync(wait=True)
    for _ in range(3):
        weight += 1
        torch_xla.sync()
    assert (weight[-1].item(), held[-1].item()) == (4, 1)
    held += 1
    assert (held[-1].item(), weight[-1].item()) == (2, 4)
