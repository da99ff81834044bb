"""Compares what a function does on the device with what it does in eager PyTorch."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.utils._pytree import tree_leaves

import torch_xla
import torch_xla.debug.metrics as met
from tolerance import Reference, assert_close


@dataclass
class Case:
    name: str
    function: Callable
    # A shape gives a random float32 tensor that requires a gradient. A tensor is taken as it is.
    inputs: list
    values: tuple[float, float] = (-3, 3)
    native: bool = True
    tolerance: float = 1e-5

    def __str__(self):
        return self.name


def reversed_axes(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def with_gaps(tensor):
    if tensor.dim() == 0:
        return torch.stack([tensor, tensor])[1]
    return torch.stack([tensor, tensor], dim=-1)[..., 1]


# How each input lies in memory, by its position.
LAYOUTS = {
    "contiguous": lambda tensor, position: tensor,
    "channels-last": lambda tensor, position: channels_last(tensor),
    "first-reversed": lambda tensor, position: tensor if position else reversed_axes(tensor),
    "rest-reversed": lambda tensor, position: reversed_axes(tensor) if position else tensor,
    "gaps": lambda tensor, position: with_gaps(tensor),
}


def assert_same(got, want, tolerance=1e-5, strides=True):
    """`want` is a nest of tensors and numbers, or a `Reference`, which allows for cancellation."""
    got, wanted = (
        tree_leaves(got),
        want.results if isinstance(want, Reference) else tree_leaves(want),
    )
    assert len(got) == len(wanted)
    for index, (ours, eager) in enumerate(zip(got, wanted, strict=True)):
        if not isinstance(eager, torch.Tensor):
            assert ours == pytest.approx(eager, rel=tolerance, abs=0)
            continue
        assert ours.device.type == "xla"
        if isinstance(want, Reference):
            want.assert_close(index, ours, tolerance)
        else:
            assert_close(ours, eager, tolerance, f"result {index}")
        if strides:
            assert (ours.stride(), ours.storage_offset()) == (
                eager.stride(),
                eager.storage_offset(),
            )


def run_case(case, device, layout):
    generator = torch.Generator().manual_seed(0)
    least, most = case.values
    leaves, inputs = [], []
    for position, given in enumerate(case.inputs):
        is_shape = not isinstance(given, torch.Tensor)
        tensor = (
            torch.empty(given).uniform_(least, most, generator=generator) if is_shape else given
        )
        tensor = LAYOUTS[layout](tensor.to(device, copy=True), position)
        if is_shape:
            leaves.append(tensor.requires_grad_())
        inputs.append(tensor)
    met.clear_counters()
    results = tree_leaves(case.function(*inputs))
    roots = [result for result in results if result.requires_grad]
    weights = [
        torch.randn(root.shape, generator=generator).to(device, root.dtype) for root in roots
    ]
    gradients = torch.autograd.grad(roots, leaves, weights, allow_unused=True) if roots else ()
    return results, [gradient for gradient in gradients if gradient is not None]


def check_against_eager(case, layout):
    want = Reference(lambda: run_case(case, "cpu", layout))
    got = run_case(case, torch_xla.device(), layout)
    if case.native and layout == "contiguous":
        assert met.executed_fallback_ops() == []
    assert_same(got, want, case.tolerance)


def check_program(program, tolerance=1e-5, strides=True):
    """`program(device, sync)` returns any nest of tensors and numbers."""

    def on_eager():
        torch.manual_seed(0)
        return program(torch.device("cpu"), lambda: None)

    want = Reference(on_eager)
    for _ in range(2):
        torch.manual_seed(0)
        assert_same(program(torch_xla.device(), torch_xla.sync), want, tolerance, strides)


def check_same_error(action):
    """`action(device)` raises at the call, with eager's type and message."""
    with pytest.raises(Exception) as eager:  # noqa: PT011  Its type is what we are finding out.
        action(torch.device("cpu"))
    with pytest.raises(eager.type, match=re.escape(str(eager.value).splitlines()[0])):
        action(torch_xla.device())


def samples(metric):
    data = met.metric_data(metric)
    return data[0] if data else 0
