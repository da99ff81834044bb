"""Whole training loops: eager's results, and no more compiles than needed."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from eager_check import check_program, samples

PASSES = ["simplify", "layout", "fuse", "schedule", "memory"]
OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.05, momentum=0.9, weight_decay=1e-3),
    "nesterov": lambda weights: torch.optim.SGD(weights, 0.05, momentum=0.9, nesterov=True),
    "adamw": lambda weights: torch.optim.AdamW(weights, 1e-3, eps=1e-4),
    "adam-one-by-one": lambda weights: torch.optim.Adam(weights, 1e-3, eps=1e-4, foreach=False),
    "rmsprop": lambda weights: torch.optim.RMSprop(weights, 1e-3, eps=1e-4, momentum=0.5),
}


def small_net():
    return nn.Sequential(
        *(nn.Conv2d(3, 10, 3, padding=1, bias=False), nn.BatchNorm2d(10), nn.SiLU()),
        *(nn.Conv2d(10, 10, 3, groups=10), nn.AvgPool2d(2), nn.Conv2d(10, 12, 2), nn.Tanh()),
        *(nn.Flatten(), nn.Linear(48, 16), nn.LayerNorm(16), nn.Linear(16, 4)),
    )


def train_step(model, optimizer, device):
    optimizer.zero_grad()
    images, labels = torch.randn(6, 3, 8, 8), torch.randint(4, (6,))
    loss = F.cross_entropy(model(images.to(device)), labels.to(device))
    loss.backward()
    optimizer.step()
    return loss.detach()


def training(optimizer_name):
    def program(device, sync):
        model = small_net().to(device)
        optimizer = OPTIMIZERS[optimizer_name](model.parameters())
        losses = []
        for _ in range(4):
            losses.append(train_step(model, optimizer, device))
            sync()
        return losses, model.state_dict(), model.eval()(torch.randn(2, 3, 8, 8).to(device))

    return program


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_follows_eager(optimizer):
    check_program(training(optimizer), tolerance=1e-4)


@pytest.mark.parametrize("skipped", [*PASSES, "all"])
def test_results_hold_with_a_pass_switched_off(monkeypatch, skipped):
    monkeypatch.setenv("MARKSTEP_SKIP", skipped)
    compiles = samples("CompileTime")
    check_program(training("sgd"), tolerance=1e-4)
    assert samples("CompileTime") > compiles


def test_an_unknown_pass_is_refused_by_name(monkeypatch, device):
    monkeypatch.setenv("MARKSTEP_SKIP", "fusion")
    with pytest.raises(ValueError, match="MARKSTEP_SKIP names 'fusion'"):
        (torch.ones(2, device=device) + 1).cpu()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_nothing_compiles_after_the_third_step_under_a_schedule(device, name):
    model = small_net().to(device)
    optimizer = OPTIMIZERS[name](model.parameters())
    for step, rate in enumerate([0.1, 0.2, 0.3, 0.0, 1.0, 0.9, 0.5, 1e-4]):
        if step == 3:
            xm.wait_device_ops()
            met.clear_all()
        optimizer.param_groups[0]["lr"] = rate
        train_step(model, optimizer, device)
        torch_xla.sync()
    xm.wait_device_ops()
    assert (samples("CompileTime"), samples("ExecuteTime")) == (0, 5)
    assert met.counter_value("CachedCompile") == 5
    assert met.executed_fallback_ops() == []


def test_a_moving_slice_and_an_aten_op_stay_in_one_cached_graph(device):
    data = torch.randn(40, 3)
    moved = data.to(device)
    totals = []
    for start in range(0, 40, 4):
        if start == 12:
            xm.wait_device_ops()
            met.clear_all()
        totals.append((moved[start : start + 4] * 2).logcumsumexp(0) + moved[start + 1].atan())
        torch_xla.sync()
    xm.wait_device_ops()
    assert (samples("CompileTime"), samples("ExecuteTime")) == (0, 7)
    assert met.counter_value("aten::_logcumsumexp") == 7
    torch.testing.assert_close(totals[5].cpu(), (data[20:24] * 2).logcumsumexp(0) + data[21].atan())


def test_moving_a_model_keeps_its_parameters_and_their_ties(device):
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7))
    model[1].weight = model[0].weight
    before = list(model.parameters())
    for place in (device, torch.device("cpu")):
        model.to(place)
        assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
        assert model[1].weight is model[0].weight
        assert model[1].weight.device == place


def test_one_seed_gives_the_same_bits(device):
    def run():
        torch.manual_seed(3)
        model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.Dropout()).to(device)
        model(torch.randn(16, 8, 20, 20, device=device)).square().sum().backward()
        return [parameter.grad.cpu() for parameter in model.parameters()]

    torch.testing.assert_close(run(), run(), rtol=0, atol=0)


@pytest.mark.parametrize("chance", [0.0, 0.1, 0.5, 1.0])
def test_bernoulli_draws_independent_elements_at_the_given_rate(device, chance):
    first, second = (torch.empty(400_000, device=device).bernoulli_(chance).cpu() for _ in range(2))
    assert first.mean().item() == pytest.approx(chance, abs=0.004)
    for other in (second, first.roll(1), first.roll(64), first.roll(256)):
        assert (first * other).mean().item() == pytest.approx(chance**2, abs=0.004)
