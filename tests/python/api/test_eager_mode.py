"""Eager mode: its variable, its replicas, and its place among PyTorch's other modes."""

import os
import subprocess
import sys

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import torch_xla
from torch_xla import stablehlo
from torch_xla.distributed.data_parallel import DataParallel
from torch_xla.experimental import eager_mode_context

TRAINS_EAGERLY = """
import copy, torch, torch_xla
import torch_xla.debug.metrics as met
from torch_xla.experimental import eager_mode, is_eager_mode

assert is_eager_mode() and not torch_xla._XLAC._xla_runtime_is_initialized()
models = [torch.nn.Linear(3, 2)]
models.append(copy.deepcopy(models[0]).to("xla"))
for model in models:
    model(torch.ones(4, 3, device=model.bias.device)).square().sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
assert met.metric_data("EagerOpExecuteTime") and not met.metric_data("ExecuteTime")
torch.testing.assert_close(models[1].weight.cpu(), models[0].weight)
eager_mode(False)
assert torch.ops.markstep._is_pending(model.bias * 2)
eager_mode(True)  # The process must be able to exit in it.
"""


def is_lazy():
    return torch.ops.markstep._is_pending(torch.ones(2).to("xla") * 2)


def test_the_variable_starts_a_process_in_it():
    environment = os.environ | {"XLA_USE_EAGER_DEBUG_MODE": "1"}
    subprocess.run([sys.executable, "-c", TRAINS_EAGERLY], env=environment, timeout=300, check=True)


def test_replicas_take_the_callers_mode(device):
    replicas = DataParallel(nn.Identity(), [device])
    with eager_mode_context(True):
        assert replicas(lambda *_: is_lazy(), []) == [False]
    assert replicas(lambda *_: is_lazy(), []) == [True]


def test_switching_it_leaves_another_mode_on(device):
    x = torch.ones(2, 2).to(device)
    with eager_mode_context(True):
        with FlopCounterMode(display=False) as counter, torch_xla.step():
            assert torch.ops.markstep._is_pending(x @ x)
        assert not is_lazy()
        x @ x
    assert counter.get_total_flops() == 16
    assert is_lazy()


def test_a_compiled_function_runs_op_by_op(device):
    graphs = []
    compiled = torch.compile(lambda x: x.sin() + 1, backend=lambda g, _: graphs.append(g) or g)
    with eager_mode_context(True):
        result = compiled(torch.zeros(2).to(device))
    assert not torch.ops.markstep._is_pending(result)
    assert (result.tolist(), graphs) == ([1, 1], [])


def test_export_works_in_it():
    program = torch.export.export(nn.Tanh(), (torch.ones(2),))
    with eager_mode_context(True):
        assert "tanh" in stablehlo.exported_program_to_stablehlo(program).get_stablehlo_text()
