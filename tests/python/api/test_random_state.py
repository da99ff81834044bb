"""Seeding the device's random numbers, and saving and restoring their state."""

import pytest
import torch
from torch import manual_seed
from torch.random import fork_rng
from torch.utils.checkpoint import checkpoint

import torch_xla
import torch_xla.core.xla_model as xm


def draw():
    return torch.rand(8, device="xla").tolist()


@pytest.mark.parametrize(
    "seed_with", [manual_seed, torch_xla.manual_seed, xm.set_rng_state, torch.xla.manual_seed]
)
@pytest.mark.parametrize("seed", [0, 7, -1, 2**64 - 1])
def test_seed_repeats_the_stream(seed_with, seed):
    seed_with(seed)
    assert xm.get_rng_state() == seed % 2**63
    first = draw()
    assert draw() != first
    seed_with(seed)
    assert draw() == first


def test_torch_seed_reaches_the_device():
    assert torch.seed() % 2**63 == xm.get_rng_state()


@pytest.mark.parametrize("module", [xm, torch.xla], ids=["int", "tensor"])
def test_state_resumes_the_stream(module):
    xm.set_rng_state(2**62 + 5)
    draw()
    state = module.get_rng_state()
    expected = draw()
    module.set_rng_state(state)
    assert draw() == expected


def test_state_of_another_generator_is_refused():
    with pytest.raises(ValueError, match="xla random state"):
        torch.xla.set_rng_state(torch.get_rng_state())


@pytest.mark.parametrize(
    ("fork", "restores"),
    [
        pytest.param(xm.fork_rng, True, id="xm"),
        pytest.param(lambda: xm.fork_rng(enabled=False), False, id="disabled"),
        pytest.param(lambda: torch.random.fork_rng(device_type="xla"), True, id="torch"),
        pytest.param(fork_rng, True, id="default"),
        pytest.param(lambda: fork_rng(devices=[]), True, id="host"),
        pytest.param(lambda: fork_rng([0]), True, id="by-number"),
        pytest.param(lambda: fork_rng([], False), False, id="torch-disabled"),
    ],
)
def test_fork_rng(fork, restores):
    with fork():
        inside = draw()
    assert (draw() == inside) == restores


def test_a_state_that_checkpointings_helpers_save_is_replayed_with_no_device_type(device):
    saved = torch.utils.checkpoint.get_device_states(torch.ones(1, device=device))
    first = draw()
    torch.utils.checkpoint.set_device_states(*saved)
    assert draw() == first


def test_fork_rng_undoes_a_seed_also_after_an_exception():
    @fork_rng()
    def validate():
        torch.manual_seed(7)
        raise ZeroDivisionError

    state = (xm.get_rng_state(), torch.get_rng_state().tolist())
    with pytest.raises(ZeroDivisionError):
        validate()
    assert (xm.get_rng_state(), torch.get_rng_state().tolist()) == state


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_recomputes_with_the_same_draws(reentrant):
    ones = torch.ones(64).to("xla").requires_grad_()
    noise = checkpoint(lambda x: x * torch.rand_like(x), ones, use_reentrant=reentrant)
    noise.sum().backward()
    assert ones.grad.tolist() == noise.tolist()
