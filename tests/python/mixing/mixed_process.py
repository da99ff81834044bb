"""Turns mixing on, which cannot be undone, and prints each case's traceback, if any, as JSON."""

import json
import traceback

import mixed_cases
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from markstep._run import mixing
from torch_xla.debug import metrics


def to_device(value):
    return value.to("xla")


def compare(case):
    results = []
    for dev in (lambda value: value, to_device):
        torch.manual_seed(0)
        results.append(tree_leaves(case(dev)))
    for want, got in zip(*results, strict=True):
        if isinstance(want, torch.Tensor):
            tolerances = {"rtol": 1e-4, "atol": 1e-5} if want.dtype == torch.float32 else {}
            torch.testing.assert_close(got.cpu(), want, **tolerances)
            assert got.requires_grad == want.requires_grad
        else:
            assert got == want


def draws(**options):
    ones = torch.ones(64, device="xla")
    parts = [ones.clone().normal_(**options), torch.multinomial(ones, 8, **options)]
    return torch.cat([*parts, torch.rand(3, **options)]).tolist()


def check_host_state_covers_the_device():
    torch.manual_seed(1)
    state, first, second = torch.get_rng_state(), draws(), draws()
    assert first != second
    torch.manual_seed(2)
    assert draws() != first
    torch.set_rng_state(state)
    with torch.random.fork_rng():
        assert draws() == first
    assert [draws(), draws()] == [first, second]


def check_generators_serve_both_sides():
    state = torch.get_rng_state()
    made = [draws(generator=torch.Generator(side).manual_seed(3)) for side in ("cpu", "xla")]
    assert made[0] == made[1]
    assert torch.equal(torch.get_rng_state(), state)


def check_checkpoints_draw_the_same_again():
    for flag in (False, True):
        x = torch.ones(64, requires_grad=True)
        y = checkpoint(lambda x: F.dropout(x * x.new_ones(64).to("xla")), x, use_reentrant=flag)
        y.sum().backward()
        assert torch.equal(x.grad, y)


def check_large_host_operands_are_not_copied():
    table, rows = torch.randn(1 << 14, 64), torch.tensor([5, 1], device="xla")
    w = torch.ones(64, device="xla")
    metrics.clear_all()
    results = [table[rows], F.embedding(rows, table), table @ w, table[:1].expand_as(table) * w]
    assert metrics.metric_data("OutboundData")[1] == w.nbytes
    torch.testing.assert_close(results[1], table[[5, 1]])


def check_custom_ops():
    library = torch.library.Library("mixed", "DEF")
    library.define("product(Tensor x, Tensor y) -> Tensor")
    library.impl("product", torch.mul, "CPU")
    torch.library.register_autograd("mixed::product", lambda _, g: (g, g), lib=library)
    torch.library.register_autocast("mixed::product", "cpu", torch.float16, lib=library)
    x, w = torch.ones(3, requires_grad=True), torch.ones(3, device="xla", requires_grad=True)
    torch.ops.mixed.product(x, w).sum().backward()
    assert (x.grad.is_cpu, w.grad.is_xla) == (True, True)
    with torch.autocast("cpu"):
        assert torch.ops.mixed.product(w, w).dtype == torch.float16


def outcome(function, *arguments):
    try:
        function(*arguments)
    except Exception:
        return traceback.format_exc()
    return None


def main():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2) + torch.ones(2, device="xla")
    with torch.autocast("cpu"):
        mixing.enable()
        assert (torch.ones(2, 2) @ torch.ones(2, device="xla")).dtype == torch.bfloat16
    assert not torch.is_autocast_enabled("xla")
    cases = {name: case for name, case in vars(mixed_cases).items() if name.startswith("case_")}
    checks = {name: check for name, check in globals().items() if name.startswith("check_")}
    outcomes = {name: outcome(compare, case) for name, case in cases.items()}
    print(json.dumps(outcomes | {name: outcome(check) for name, check in checks.items()}))


if __name__ == "__main__":
    main()
