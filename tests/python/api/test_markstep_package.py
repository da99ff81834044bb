"""The names that `markstep` exports, and the names that pickles hold."""

import pickle

import pytest
import torch

import markstep
import torch_xla.core.functions as xf
import torch_xla.distributed.data_parallel as dp
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_multiprocessing as xmp
from subprocesses import run_python
from torch_xla.utils import serialization

WITHOUT_TORCH_XLA = """
import sys

import markstep

assert "torch" not in sys.modules
import torch


def train(ordinal):
    assert torch.xla.is_available()
    weight = torch.nn.Parameter(torch.ones(2, device="xla"))
    with markstep.compile():
        (weight * (ordinal + 1)).sum().backward()
    torch.distributed.init_process_group("xla", init_method="xla://")
    torch.distributed.all_reduce(weight.grad)
    markstep.sync(wait=True)
    markstep.save(weight.grad, "gradient.pt")
    assert "torch_xla" not in sys.modules


def draw():
    markstep.manual_seed(3)
    return torch.rand(4, device=markstep.device()).tolist()


if __name__ == "__main__":
    assert draw() == draw()
    markstep.launch(train)
    assert "torch_xla" not in sys.modules
"""


def test_a_script_needs_no_torch_xla(tmp_path):
    """Each replica uses the device before it touches `markstep`, so `launch` must start it."""
    (tmp_path / "train.py").write_text(WITHOUT_TORCH_XLA)
    run_python("train.py", cwd=tmp_path, CPU_NUM_DEVICES="2")
    gradient = torch.load(tmp_path / "gradient.pt")
    assert (gradient.device.type, gradient.tolist()) == ("cpu", [3, 3])


def test_only_the_exported_names_are_public():
    assert [name for name in dir(markstep) if name[0] != "_"] == markstep.__all__
    with pytest.raises(AttributeError, match="no attribute 'mark_step'"):
        markstep.mark_step()


@pytest.mark.parametrize(
    ("module", "make"),
    [
        (serialization, lambda: serialization.TensorReference(0)),
        (xf, lambda: xf.SyncBatchNorm(2)),
        (pl, lambda: pl.MpDeviceLoader([], "xla")),
        (dp, lambda: dp.Context(torch.device("xla"))),
        (xmp, lambda: xmp.MpModelWrapper(torch.nn.Identity())),
    ],
)
def test_a_pickle_names_only_the_public_module(module, make):
    stored = pickle.dumps(make())
    assert (module.__name__.encode() in stored, b"markstep" in stored) == (True, False)
    assert type(pickle.loads(stored)) is type(make())
