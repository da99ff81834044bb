import pytest
import torch
import torch.nn.functional as F

import torch_xla.debug.metrics as met
from eager_check import check_program


@pytest.mark.parametrize("width", [64, 5])
def test_casts_round_as_eagers_do(width):
    high = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    low = torch.tensor([0, 1, 0x7FFF, 0x8000, 0x8001], dtype=torch.int32)
    x = (high[:, None] + low).view(torch.float32).view(-1, width)

    def program(device, sync):
        narrow = (x.to(device) * torch.ones(width).to(device)).bfloat16()
        sync()
        return narrow, narrow.float(), torch.arange(-900, 900).to(device).bfloat16()

    check_program(program, tolerance=0)


def test_common_elementwise_ops_are_ours_and_round_once():
    x, y, wide = torch.randn(9, 40).bfloat16(), torch.randn(40).bfloat16(), torch.randn(9, 40)

    def program(device, _sync):
        a, b, c = x.to(device, copy=True), y.to(device), wide.to(device, copy=True)
        found = [a + b, a - b, a * 0.1, a / b, c + a, a * c, F.relu(a), a.clone().mul_(c)]
        return [*found, c.add_(a), a.div_(0.9).relu_()]

    met.clear_counters()
    check_program(program, tolerance=0)
    assert met.executed_fallback_ops() == []


def test_attention_is_as_near_to_float64_as_eagers():
    torch.manual_seed(0)
    given = torch.randn(3, 2, 4, 40, 16).bfloat16()

    def results(stack):
        output = torch.nn.functional.scaled_dot_product_attention(
            *stack.requires_grad_(), is_causal=True
        )
        return torch.cat([output[None], torch.autograd.grad(output.sum(), stack)[0]]).cpu()

    exact, eager, ours = results(given.double()), results(given.clone()), results(given.to("xla"))
    assert ours.dtype == torch.bfloat16
    assert (ours - exact).norm() <= 1.1 * (eager - exact).norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.RMSprop, torch.optim.SGD])
def test_optimizers_are_lowered(kind, dtype):
    def program(device, sync):
        weight = torch.randn(4, 64).to(dtype).to(device).requires_grad_()
        optimizer = kind([weight], lr=0.1, weight_decay=0.1)
        for _ in range(3):
            weight.grad = torch.randn(4, 64).to(dtype).to(device)
            optimizer.step()
            sync()
        return weight

    met.clear_counters()
    check_program(program, tolerance=4 * torch.finfo(dtype).eps)
    assert met.executed_fallback_ops() == []
