"""Work that reads a result at every step: a cache that grows, pieces of a pass, and cheap reads."""

import pytest
import torch
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from eager_check import assert_same, samples


def count(name):
    return met.counter_value(name) or 0


def grow(cache, steps, axis, after_step=lambda cache: None):
    """`cache` is a list of one tensor, so that no caller keeps the old value alive."""
    shape = [1 if index == axis else size for index, size in enumerate(cache[0].shape)]
    for _ in range(steps):
        cache[0] = torch.cat([cache[0], torch.randn(shape).to(cache[0])], axis)
        torch_xla.sync()
        after_step(cache[0])
    return cache[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 200, 33), 2), ((9000, 5), 0), ((3, 900, 17), 1)]
)
def test_a_cache_grows_in_place(device, shape, axis, dtype):
    def program(place):
        torch.manual_seed(0)
        return grow([torch.randn(shape).to(place, dtype)], 70, axis)

    met.clear_counters()
    assert_same(program(device), program("cpu"), tolerance=0)
    assert count("ExtendedBuffers") >= 66


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[0], torch.Tensor.numpy])
def test_an_older_cache_that_is_still_held_keeps_its_values(device, keep):
    def program(place):
        torch.manual_seed(0)
        cache, kept = [torch.randn(2, 300, 40).to(place)], []
        for _ in range(3):
            kept.append(keep(grow(cache, 3, 1)))
            grow(cache, 1, 1).add_(1)
        return [torch.as_tensor(each).to(place) for each in (*kept, cache[0])]

    assert_same(program(device), program("cpu"), tolerance=0, strides=False)


def test_two_continuations_of_one_cache_stay_apart(device):
    def program(place):
        torch.manual_seed(0)
        cache = [torch.randn(500, 40).to(place)]
        grow(cache, 3, 0)
        branches = [torch.cat([cache[0], torch.randn(1, 40).to(place)]) for _ in range(2)]
        cache.clear()
        torch_xla.sync()
        branches[0].mul_(2)
        return branches

    assert_same(program(device), program("cpu"), tolerance=0)


class Recurrent(nn.Module):
    """It has 60 MiB of weights."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(1024, 1024) for _ in range(15))

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x).tanh() / 4
        return x


def jobs_of_last_pass(model, x, feeds_back=True):
    for _ in range(5):
        torch_xla.sync(wait=True)
        met.clear_all()
        y = model(x)
        y.sum().item()
        x = y.detach() if feeds_back else x
    return samples("ExecuteTime"), y


def test_decoding_runs_in_pieces_while_it_is_recorded(device):
    model, x = Recurrent(), torch.randn(2, 1024)
    with torch.no_grad():
        _, want = jobs_of_last_pass(model, x)
        jobs, got = jobs_of_last_pass(model.to(device), x.to(device))
    assert jobs == 4
    assert_same(got, want)


@pytest.mark.parametrize(
    ("rows", "feeds_back", "trains"), [(64, True, False), (2, False, False), (2, True, True)]
)
def test_other_passes_stay_whole(device, rows, feeds_back, trains):
    model, x = Recurrent().to(device), torch.randn(rows, 1024).to(device)
    with torch.set_grad_enabled(trains):
        assert jobs_of_last_pass(model, x, feeds_back)[0] == 1


def test_a_pass_after_decoding_is_exported_whole(device):
    model = Recurrent().to(device)
    with torch.no_grad():
        jobs_of_last_pass(model, torch.randn(2, 1024).to(device))
        text = xm.get_stablehlo([model(torch.randn(2, 1024).to(device))])
    assert text.count("stablehlo.tanh") == 15


def test_reading_a_copy_of_a_ready_value_runs_nothing(device):
    x = torch.arange(6.0).view(2, 3).to(device) * 2
    torch_xla.sync(wait=True)
    met.clear_all()
    twin = x.clone()
    x.add_(1)
    assert twin.cpu().tolist() == [[0, 2, 4], [6, 8, 10]]
    assert samples("ExecuteTime") == 0
    assert (x + twin).cpu().tolist() == [[1, 5, 9], [13, 17, 21]]


def test_a_small_read_leaves_the_callers_threads_as_they_were(device):
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        counts = torch.__config__.parallel_info()
        assert torch.ones(3).to(device).cumsum(0).sum().item() == 6
        assert torch.__config__.parallel_info() == counts
    finally:
        torch.set_num_threads(before)
