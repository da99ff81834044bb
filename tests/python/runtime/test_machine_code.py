"""Fused loops run as machine code in every dtype and layout, unless that is turned off."""

import pytest
import torch

import torch_xla
import torch_xla.debug.metrics as met
from markstep import _engine
from subprocesses import run_python


def loops_of_every_kind(x, indices):
    return [
        (x.abs().log() + x.abs().pow(x)).sum(0),
        x[:, :3] * x[:, 3:4],
        x[:, :20].T + x[:, ::2],
        torch.where(indices % 3 == 0, indices * indices >> 1, -indices),
        (x.bfloat16().sigmoid() * x.half().float()).double().expm1(),
        torch.complex(x, -x).square().exp().real,
    ]


@pytest.mark.skipif(_engine.instruction_set() == "baseline", reason="it has no emitter")
def test_no_loop_is_interpreted(device):
    x, indices = torch.rand(20, 40) - 0.5, torch.randint(-99, 99, (77,))
    met.clear_counters()
    results = loops_of_every_kind(x.to(device), indices.to(device))
    torch_xla.sync(wait=True)
    assert met.counter_value("InterpretedLoops") is None
    assert met.executed_fallback_ops() == []
    for got, want in zip(results, loops_of_every_kind(x, indices), strict=True):
        torch.testing.assert_close(got.cpu(), want)


def test_interpreted_loops_are_counted():
    script = """
import torch, torch_xla, torch_xla.debug.metrics as met
print((torch.ones(9).to('xla') * 2).cpu().sum().item(), met.counter_value('InterpretedLoops'))
"""
    assert run_python("-c", script, MARKSTEP_MACHINE_CODE="0").stdout.split() == ["18.0", "1"]
