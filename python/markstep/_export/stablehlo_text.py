"""Writes the pending work of device tensors as StableHLO."""

import gc
import importlib
from collections.abc import Iterable, Sequence

import torch
from torch._subclasses.fake_tensor import is_fake

from markstep._runtime import devices

# The text uses nothing that is newer.
STABLEHLO_VERSION = "1.0.0"


def get_stablehlo(tensors: Iterable[torch.Tensor] | None = None) -> str:
    """Returns the pending work of `tensors` (default: all on this device) as a StableHLO module.

    Its parameters are the computed tensors that the work reads, in the order of their first use.
    """
    chosen = _pending_tensors() if tensors is None else list(tensors)
    if not chosen:
        raise ValueError("there is no pending work to write as StableHLO")
    return pending_text(chosen, [])[0]


def get_stablehlo_bytecode(tensors: Iterable[torch.Tensor] | None = None) -> bytes:
    """The same as `get_stablehlo`, as a portable artifact. It needs the package jaxlib."""
    return to_bytecode(get_stablehlo(tensors))


def to_bytecode(text: str) -> bytes:
    try:
        stablehlo = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
    except ImportError as error:
        raise ModuleNotFoundError(
            "StableHLO bytecode is written by MLIR's own library: run `pip install jaxlib`, "
            "or use the text form"
        ) from error
    return bytes(stablehlo.serialize_portable_artifact_str(text, STABLEHLO_VERSION))


def pending_text(
    results: Sequence[torch.Tensor], arguments: Sequence[torch.Tensor]
) -> tuple[str, str, list[torch.Tensor]]:
    """Returns the module, its checked form or "", and the tensors that it takes after `arguments`.

    The checked form has one more result: the first bad index, and its limit or else -1.
    """
    text, checked_text, others = torch.ops.markstep._stablehlo(
        [each.detach() for each in results], [each.detach() for each in arguments]
    )
    return text, checked_text, others


def _pending_tensors() -> list[torch.Tensor]:
    device = devices.device()
    # By type, since `isinstance` would wake every lazy proxy in the process.
    tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
    return [each for each in tensors if each.device == device and _is_pending(each)]


def _is_pending(tensor: torch.Tensor) -> bool:
    # The compiler's fake tensors name this device too.
    is_real = torch._C._has_storage(tensor) and not is_fake(tensor)
    return is_real and bool(torch.ops.markstep._is_pending(tensor.detach()))
