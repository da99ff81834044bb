"""Saves each device tensor to a file of its own, so that only one at a time is on the host."""

import os
from dataclasses import dataclass, field
from typing import Any

import torch

from markstep._checkpoint import tensor_folder
from markstep._runtime import nested, step
from torch_xla.core import xla_model

__all__ = ["TensorReference", "load", "save"]


@dataclass(frozen=True)
class TensorReference:
    """Stands for the tensor in `<path>.tensors/tensor_<tid>.pt`."""

    tid: int
    # These tell that file from one that another save to the same path wrote.
    save_id: str = field(default="", compare=False, repr=False)
    digest: str = field(default="", compare=False, repr=False)


def save(
    data: Any, path: str | os.PathLike[str], master_only: bool = True, global_master: bool = False
) -> None:
    """Writes `data` to `path`, and its device tensors to a new folder `<path>.tensors`.

    The two are replaced together or not at all.
    """
    if master_only and not xla_model.is_master_ordinal(local=not global_master):
        return
    step.finish_work_of(nested.find(nested.is_device_tensor, data))
    writer, references = tensor_folder.Writer(path), list[TensorReference]()

    def write(tensor: torch.Tensor) -> TensorReference:
        digest = writer.add(len(references), tensor.detach().cpu())
        references.append(TensorReference(len(references), writer.save_id, digest))
        return references[-1]

    with writer.staging():
        writer.commit(nested.map_selected(nested.is_device_tensor, write, data, keep_tuples=True))


def load(path: str | os.PathLike[str]) -> Any:
    """Returns what `save` wrote, on the CPU. It loads with `weights_only=True`."""
    # We allow it permanently: leaving a `safe_globals` block would break loads on other threads.
    torch.serialization.add_safe_globals([TensorReference])
    while True:
        with open(path, "rb") as file:
            index = torch.load(file, weights_only=True)
            try:
                return _with_tensors(index, path)
            except (OSError, tensor_folder.ReplacedError):
                # We start again if another process has saved meanwhile.
                if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                    raise


def _with_tensors(index: Any, path: str | os.PathLike[str]) -> Any:
    return nested.map_selected(
        lambda value: isinstance(value, TensorReference),
        lambda each: tensor_folder.read_tensor(path, each.tid, each.save_id, each.digest),
        index,
        keep_tuples=True,
    )
