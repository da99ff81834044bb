"""Saves each device tensor to a file of its own, so that only one at a time is on the host."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torch_xla import _nested, _step
from torch_xla.core import xla_model

__all__ = ["TensorReference", "load", "save"]


@dataclass(frozen=True)
class TensorReference:
    """Stands for the tensor in `<path>.tensors/tensor_<tid>.pt`."""

    tid: int


def save(
    data: Any, path: str | os.PathLike[str], master_only: bool = True, global_master: bool = False
) -> None:
    """Writes `data` to `path`, and its device tensors to a new folder `<path>.tensors`."""
    if master_only and not xla_model.is_master_ordinal(local=not global_master):
        return
    tensors: list[torch.Tensor] = []

    def refer_to(tensor: torch.Tensor) -> TensorReference:
        tensors.append(tensor)
        return TensorReference(len(tensors) - 1)

    outline = _nested.map_selected(_nested.is_device_tensor, refer_to, data, keep_tuples=True)
    _step.submit_work_of(tensors, wait=True)  # A failed step raises before the old files are gone.
    folder = _tensor_file(path, 0).parent
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    for tid, tensor in enumerate(tensors):
        torch.save(tensor.detach().cpu(), _tensor_file(path, tid))
    torch.save(outline, path)


def load(path: str | os.PathLike[str]) -> Any:
    """Returns what `save` wrote, on the CPU. It loads with `weights_only=True`."""
    with torch.serialization.safe_globals([TensorReference]):
        outline = torch.load(path, weights_only=True)
    return _nested.map_selected(
        lambda value: isinstance(value, TensorReference),
        lambda reference: torch.load(_tensor_file(path, reference.tid), weights_only=True),
        outline,
        keep_tuples=True,
    )


def _tensor_file(path: str | os.PathLike[str], tid: int) -> Path:
    return Path(f"{os.fspath(path)}.tensors", f"tensor_{tid:d}.pt")
