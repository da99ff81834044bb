"""What is refused in another way than by a call of a listed name."""

import runpy

import pytest

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr


@pytest.mark.parametrize("call", [torch_xla.device, xm.xla_device, xr.is_spmd])
def test_the_spmd_variable_is_refused(monkeypatch, call):
    monkeypatch.setenv("XLA_USE_SPMD", "0")
    call()
    monkeypatch.setenv("XLA_USE_SPMD", "1")
    with pytest.raises(NotImplementedError, match="XLA_USE_SPMD: a tensor lives on one device"):
        call()


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_pod_launcher_names_its_replacement_when_run():
    with pytest.raises(NotImplementedError, match=r"xla_dist.*torchrun"):
        runpy.run_module("torch_xla.distributed.xla_dist", run_name="__main__")


def test_a_lowering_context_is_refused():
    with pytest.raises(NotImplementedError, match=r"_XLAC\.lowering"):
        torch_xla._XLAC.lowering.LoweringContext()
