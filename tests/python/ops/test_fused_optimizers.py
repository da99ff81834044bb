"""`fused=True` optimizers are our own expressions, with the answers of eager's kernels."""

import pytest
import torch
from torch.optim import SGD, Adagrad, Adam, AdamW

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import channels_last, check_program, check_same_error, samples
from torch_xla.amp import syncfree

SETTINGS = [
    (Adam, {}),
    (Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True, "betas": (0.3, 0.9)}),
    (Adam, {"betas": (0.0, 0.0)}),
    (AdamW, {"weight_decay": 0.3, "betas": (0.9, 0.99999), "eps": 0.01}),
    (SGD, {"weight_decay": 0.1}),
    (SGD, {"momentum": 0.9, "dampening": 0.2, "maximize": True}),
    (SGD, {"momentum": 0.5, "nesterov": True, "weight_decay": 0.1}),
    (Adagrad, {"lr_decay": 0.5, "weight_decay": 0.1, "maximize": True}),
]


def train(device, sync, kind, options, lr=0.1, scales=False, dtype=torch.float32):
    drawn = [torch.randn(5, 37), torch.randn(()), channels_last(torch.randn(2, 3, 4, 5))]
    weights = [each.to(device, dtype).requires_grad_() for each in drawn]
    optimizer, gradients = kind(weights, lr, fused=True, **options), []
    for step in range(5):
        for weight, like in zip(weights, drawn, strict=True):
            weight.grad = torch.randn_like(like).to(device, dtype)
            gradients.append(weight.grad)
        if scales:
            optimizer.grad_scale = torch.tensor([4.0]).to(device)
            optimizer.found_inf = torch.tensor(float(step == 2)).to(device)
        optimizer.step()
        sync()
    return weights, gradients, list(optimizer.state.values())


@pytest.mark.parametrize("scales", [False, True])
@pytest.mark.parametrize(("kind", "options"), SETTINGS)
def test_weights_gradients_and_state_are_eagers(kind, options, scales):
    met.clear_counters()
    check_program(lambda *where: train(*where, kind, options, scales=scales), tolerance=1e-6)
    assert met.executed_fallback_ops() == []


@pytest.mark.parametrize("kind", [Adam, SGD])
def test_the_rate_may_be_a_tensor_on_either_side(kind):
    met.clear_counters()
    check_program(lambda *where: train(*where, kind, {}, torch.tensor(0.1)))
    check_program(lambda *where: train(*where, kind, {}, torch.tensor(0.1).to(where[0])))
    assert met.executed_fallback_ops() == []


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-14), (torch.bfloat16, 2**-7), (torch.float16, 2**-10)],
    ids=str,
)
@pytest.mark.parametrize(("kind", "options"), [SETTINGS[3], SETTINGS[5], SETTINGS[7]])
def test_other_dtypes_are_lowered_too(kind, options, dtype, tolerance):
    met.clear_counters()
    check_program(lambda *where: train(*where, kind, options, dtype=dtype), tolerance)
    assert met.executed_fallback_ops() == []


def test_a_schedule_compiles_nothing_new(device):
    weight = torch.randn(40).to(device).requires_grad_()
    optimizer = AdamW([weight], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12)
    compiles = []
    for _ in range(10):
        weight.grad = torch.randn(40).to(device)
        optimizer.step()
        schedule.step()
        torch_xla.sync(wait=True)
        compiles.append(samples("CompileTime"))
    assert compiles[-1] == compiles[1]


def test_lists_of_unequal_length_raise_as_in_eager():
    def update(device):
        ones = [torch.ones(3).to(device) for _ in range(3)]
        options = {"weight_decay": 0.0, "momentum": 0.0, "lr": 0.1, "dampening": 0.0}
        flags = {"nesterov": False, "maximize": False, "is_first_step": False}
        torch._fused_sgd_(ones[:1], ones[1:], [], **options, **flags)

    check_same_error(update)


def test_any_non_zero_flag_skips_a_syncfree_step(device):
    weight = torch.ones(3).to(device).requires_grad_()
    weight.grad = torch.ones(3).to(device)
    optimizer = syncfree.Adam([weight], 0.1)
    optimizer.step(found_inf=torch.tensor(2.0).to(device))
    assert (weight.tolist(), optimizer.state[weight]["step"].item()) == ([1, 1, 1], 0)


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_adam_counts_a_weight_that_is_listed_twice_as_eager_does():
    def program(device, sync):
        weight = torch.randn(5).to(device).requires_grad_()
        optimizer = torch.optim.Adam([weight, weight], 0.1)
        for _ in range(3):
            weight.grad = torch.randn(5).to(device)
            optimizer.step()
            sync()
        return weight.detach(), optimizer.state[weight]["step"].item()

    check_program(program)
