"""What keeps a model or the whole process in plain PyTorch. Each answer is a reason, or None."""

import ctypes
import functools
import mmap
import os
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from markstep._run import memory_map
from markstep._run.sides import is_on_device

# The function with which pybind11 takes a tensor argument, as the linker names it.
_TENSOR_ARGUMENT = b"_ZN8pybind116detail11type_casterIN2at6TensorE"
_OWN_FOLDERS = ("torch", "markstep")


def of_process() -> str | None:
    if torch.cuda.is_initialized() or torch.xpu.is_initialized():  # type: ignore[no-untyped-call, unused-ignore]
        return "a GPU is in use"
    return None


def of_extensions() -> str | None:
    """An extension that bypasses PyTorch's dispatcher would read through a tensor's pointer."""
    return _find_extension(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _find_extension(_module_count: int) -> str | None:
    """Looks again only once another module has been imported."""
    for path in memory_map.shared_libraries():
        if _takes_tensors(path):
            return f"the extension {Path(path).name} reads tensors' memory directly"
    return None


@functools.cache
def _takes_tensors(path: str) -> bool:
    folder = Path(path).parent
    if folder.name in _OWN_FOLDERS or folder == Path(torch.__file__).resolve().parent / "lib":
        return False
    try:
        # The lookup covers the library's dependencies, so this finds those that link to PyTorch.
        if not hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD), "THPVariableClass"):
            return False
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            return image.find(_TENSOR_ARGUMENT) >= 0
    except OSError:
        return False


def of_model(module: nn.Module, inputs: list[Tensor]) -> str | None:
    for layer in module.modules():
        if reason := _of_layer(layer):
            return reason
    return next(filter(None, map(_of_input, inputs)), None)


def _of_layer(layer: nn.Module) -> str | None:
    if isinstance(layer, torch.jit.ScriptModule):
        return "it is TorchScript"
    if type(layer).__module__.startswith(("torch.ao.", "torchao.")):
        return "it is quantized"
    if getattr(layer, "sparse", None) is True:
        return "it has sparse gradients"
    for tensor in (*layer._parameters.values(), *layer._buffers.values()):
        if tensor is not None and (reason := _of_state(tensor)):
            return reason
    held = (each for each in vars(layer).values() if isinstance(each, Tensor))
    return next(filter(None, map(_of_input, held)), None)


def _of_state(tensor: Tensor) -> str | None:
    if nn.parameter.is_lazy(tensor):
        return None
    if type(tensor) not in (Tensor, nn.Parameter):
        return f"it holds a {type(tensor).__name__}"
    if tensor.is_leaf and tensor.grad is not None and tensor.grad.layout != torch.strided:
        return "it has sparse gradients"
    if reason := _of_input(tensor):
        return reason
    # Other processes write such memory all the time, so each op would need a new copy.
    is_shared = tensor.requires_grad and tensor.is_cpu and tensor.is_shared()  # type: ignore[no-untyped-call, unused-ignore]
    return "it is in shared memory" if is_shared else None


def _of_input(tensor: Tensor) -> str | None:
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return f"it uses a {type(tensor).__name__}"
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            return "it uses sparse, nested or quantized tensors"
        if not (tensor.is_cpu or is_on_device(tensor)):
            return f"it is on the {tensor.device.type} device"
    return None
