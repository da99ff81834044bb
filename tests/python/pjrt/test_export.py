"""`torch_xla.stablehlo` and `xm.get_stablehlo`."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
from markstep._models.decoder import Decoder
from torch_xla import stablehlo

needs_plugin = pytest.mark.skipif(
    importlib.util.find_spec("xla_plugins") is None, reason="needs xla-cpu-pjrt"
)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def convert(model, *args, **kwargs):
    return stablehlo.exported_program_to_stablehlo(torch.export.export(model, args, kwargs))


def image_net():
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Dropout(), nn.Linear(36, 5))
    model(torch.randn(9, 1, 8, 8))
    return model.eval(), lambda: torch.randn(2, 1, 8, 8)


def decoder():
    return Decoder(50, 8, width=16, head_count=2, depth=1).eval(), lambda: torch.randint(50, (2, 8))


@needs_plugin
@pytest.mark.parametrize("make", [image_net, decoder])
def test_a_saved_model_gives_eagers_results_for_other_inputs(tmp_path, make):
    model, sample = make()
    stablehlo.save_torch_model_as_stablehlo(model, (sample(),), tmp_path)
    assert {each.name for each in (tmp_path / "data").iterdir()} >= set(model.state_dict())
    inputs = sample()
    torch.testing.assert_close(stablehlo.StableHLOGraphModule.load(tmp_path)(inputs), model(inputs))


@needs_plugin
def test_structures_numbers_booleans_and_writes():
    def function(x, *, mask, times):
        x.mul_(times)
        return {"kept": torch.where(mask, x, torch.tensor([1.0, 2, 3])), "big": x > 1, "none": None}

    mask = torch.tensor([True, False, True])
    module = convert(Function(function), torch.ones(3), mask=~mask, times=2)
    x = torch.tensor([0.25, 5, 7])
    torch.testing.assert_close(module(x, times=2, mask=mask), function(x, mask=mask, times=2))
    with pytest.raises(ValueError, match="exported as 2, but is 3"):
        module(x, mask=mask, times=3)
    with pytest.raises(ValueError, match=r"exported as float32\[3\], but is float32\[4\]"):
        module(torch.ones(4), mask=mask, times=2)
    with pytest.raises(TypeError, match="differ from those that were exported"):
        module(x)


@needs_plugin
def test_an_op_with_no_lowering_goes_by_its_decomposition():
    def function(x):
        return F.softshrink(x).tril()

    x = torch.randn(3, 4)
    torch.testing.assert_close(convert(Function(function), torch.zeros(3, 4))(x), function(x))


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda x: x.sort().values, "aten.sort"), (lambda x: x * x[0].item(), "_local_scalar_dense")],
)
def test_an_op_that_needs_the_host_is_refused_and_not_baked_in(function, name):
    for _ in range(2):
        with pytest.raises(NotImplementedError, match=name):
            convert(Function(function), torch.randn(4))


def test_a_damaged_folder_is_named(tmp_path):
    convert(nn.Linear(2, 3), torch.ones(2)).save(tmp_path)
    with (tmp_path / "data" / "bias").open("wb") as file:
        np.save(file, np.ones(4, np.float32))
    with pytest.raises(ValueError, match=r"bias holds float32\[4\]"):
        stablehlo.StableHLOGraphModule.load(tmp_path)
    meta = tmp_path / "functions" / "forward.meta"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"format_version": 2}))
    with pytest.raises(ValueError, match="its format is 2"):
        stablehlo.StableHLOGraphModule.load(tmp_path)


def test_pending_work_is_written_and_stays_pending(device):
    x = torch.ones(2, 3).to(device)
    torch_xla.sync()
    y, z = x.tanh(), x.exp()
    text = xm.get_stablehlo([y[0]])
    assert "@main(%0: tensor<2x3xf32>) -> (tensor<3xf32>)" in text
    assert ("stablehlo.tanh" in text, "stablehlo.exponential" in text) == (True, False)
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(2, device=device)  # As torch.compile leaves behind.
    assert "stablehlo.exponential" in xm.get_stablehlo()
    del fake
    torch.testing.assert_close((y + z).cpu(), x.cpu().tanh() + x.cpu().exp())
    with pytest.raises(RuntimeError, match="one is on cpu"):
        xm.get_stablehlo([y, torch.ones(1)])


@pytest.mark.full
@pytest.mark.parametrize("make", [image_net, decoder])
def test_jax_gets_our_numbers(tmp_path, make):
    python = os.environ.get("JAX_PYTHON")
    if not python:
        pytest.skip("needs JAX_PYTHON, a Python that has JAX; `make test-pjrt` sets it")
    model, sample = make()
    stablehlo.save_torch_model_as_stablehlo(model, (sample(),), tmp_path)
    inputs = sample()
    np.save(tmp_path / "input.npy", inputs.numpy())
    consumer = Path(__file__).with_name("jax_consumer.py")
    subprocess.run([python, consumer, tmp_path], check=True, timeout=300)
    ours = model.to("xla")(inputs.to("xla")).detach().cpu()
    for form in ("text", "bytecode"):
        torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / f"{form}.npy")), ours)


def test_bytecode_names_the_package_that_it_needs(monkeypatch, device):
    monkeypatch.setitem(sys.modules, "jaxlib.mlir.dialects.stablehlo", None)
    with pytest.raises(ModuleNotFoundError, match="pip install jaxlib"):
        xm.get_stablehlo_bytecode([torch.ones(1, device=device)])
