"""Costs that must grow no faster than the work that was asked for. These count work, not time."""

import random

import pytest
import torch
import torch.nn.functional as F

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import samples


def count(name):
    return met.counter_value(name) or 0


def moved_bytes():
    return count("ConvertedBytes") + count("PluginDownloadedBytes")


@pytest.fixture
def images(device):
    """A large result that the CPU holds channels-last, and an accelerator in its own memory."""
    made = F.conv2d(torch.randn(200, 8, 15, 16).to(device), torch.randn(8, 8, 3, 3).to(device))
    torch_xla.sync(wait=True)
    return made, made.cpu()


READS = {
    "row": lambda x: x[7],
    "element": lambda x: x[199, 7, 12, 13],
    "column": lambda x: x[:, 3, 2],
    "across-rows": lambda x: x.flatten()[1000:4000:3],
    "expanded": lambda x: x[5, :, :1].expand(-1, 4, -1).transpose(0, 2),
    "windows": lambda x: x[9].unfold(2, 4, 2),
    "bytes": lambda x: x.view(torch.uint8)[3, :, :, 1::3],
    "wider": lambda x: x.view(torch.int64)[4],
    "empty": lambda x: x[3:3],
}


@pytest.mark.parametrize("view", READS.values(), ids=READS)
def test_reading_a_part_moves_only_that_part(images, view):
    ours, whole = images
    met.clear_all()
    part = view(ours).cpu()
    assert moved_bytes() <= part.nbytes
    assert torch.equal(part, view(whole))


def test_an_op_that_runs_at_once_moves_only_what_it_sees(images):
    ours, whole = images
    met.clear_all()
    assert ours[9, 1, 2, 3].item() == whole[9, 1, 2, 3].item()
    assert (torch.equal(ours[4], ours[4]), torch.equal(ours[4], ours[5])) == (True, False)
    assert moved_bytes() <= 4 + 4 * whole[4].nbytes


def test_reading_each_row_moves_the_tensor_once_and_compiles_at_most_once(images):
    ours, whole = images
    met.clear_all()
    assert torch.equal(torch.stack([row.cpu() for row in ours]), whole)
    assert moved_bytes() == whole.nbytes
    assert samples("CompileTime") <= 1


def test_any_strides_read_the_right_elements(images):
    ours, whole = images
    draw = random.Random(0)
    for _ in range(8 if count("PluginExecute") else 300):  # A plugin compiles for each.
        sizes = [draw.randint(1, 9) for _ in range(draw.randint(1, 3))]
        strides = [draw.choice([0, 1, 2, 14, 15, 28, 182, 183, 1456, 2912]) for _ in sizes]
        view = sizes, strides, draw.randrange(200_000)
        assert torch.equal(ours.as_strided(*view).cpu(), whole.as_strided(*view)), view


@pytest.mark.parametrize("look_up", [F.embedding, lambda rows, table: table[rows]])
def test_many_failures_visit_each_value_once(device, look_up):
    table, rows = torch.ones(3, 2).to(device), torch.zeros(40, 2, dtype=torch.long).to(device)
    look_up((rows + 0)[1], table), look_up((rows + 0)[0], table), look_up((rows + 0)[-1], table)
    torch_xla.sync(wait=True)
    met.clear_all()
    total = sum(look_up(each, table).sum() for each in rows + 5)
    with pytest.raises(IndexError, match="index 5"):
        total.item()
    assert 40 <= count("PoisonedValueVisits") <= met.metric_data("TensorsGraphSize")[1]


def test_a_step_larger_than_the_cache_stops_compiling(device):
    x = torch.zeros(2).to(device)
    compiles = []
    for _ in range(3):
        met.clear_all()
        for piece in range(4):
            tensors = [x + piece] * 100
            for _ in range(200 + piece):
                tensors = torch._foreach_add(tensors, 1)
            tensors = tensors[:1]
            torch_xla.sync()
        assert met.metric_data("TensorsGraphSize")[1] > 160_000
        compiles.append(samples("CompileTime"))
    assert compiles[-1] == 0, compiles
