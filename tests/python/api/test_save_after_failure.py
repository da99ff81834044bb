"""A step that fails in the background does not cost the last checkpoint."""

import pytest
import torch
import torch.nn.functional as F

import torch_xla.core.xla_model as xm
from torch_xla.utils import serialization


@pytest.mark.parametrize(
    ("save", "load"), [(xm.save, torch.load), (serialization.save, serialization.load)]
)
def test_the_old_file_survives(tmp_path, device, save, load):
    path, weight = tmp_path / "run.pt", torch.ones(1, 2).to(device)
    save({"weight": weight}, path)
    weight += F.cross_entropy(weight, torch.tensor([5]).to(device) * 1)
    with pytest.raises(IndexError):
        save({"weight": weight}, path)
    assert load(path)["weight"].tolist() == [[1, 1]]
