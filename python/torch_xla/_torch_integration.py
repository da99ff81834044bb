"""What the import changes in PyTorch's Python code, much of which knows a fixed set of devices."""

import functools
import importlib
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _foreach_utils

from torch_xla import _device_module, _optimizer_recovery, _optimizer_state
from torch_xla._devices import index_of

# Two deserializers with one priority break PyTorch's registry. Its own have 10 and 20 to 26.
_DESERIALIZER_PRIORITY = 87

# The module that defines the foreach and fused device lists, and those that import them by name.
_DEVICE_LIST_HOLDERS = (
    "torch.utils._foreach_utils",
    "torch.optim.optimizer",
    "torch.optim.swa_utils",
)


def install() -> None:
    """Makes the changes, once per process."""
    if getattr(torch, "xla", None) is _device_module:
        return
    torch._register_device_module("xla", _device_module)
    torch.serialization.register_package(_DESERIALIZER_PRIORITY, _tag_storage, _restore_storage)
    _seed_devices_with_torch()
    # A foreach optimizer records one call for all parameters, in place of one for each.
    _add_to_device_list("_get_foreach_kernels_supported_devices")
    _add_to_device_list("_get_fused_kernels_supported_devices")
    register_optimizer_step_pre_hook(_optimizer_recovery.before_step)
    register_optimizer_step_pre_hook(_optimizer_state.before_step)
    # Backward only records, so a thread of its own gains nothing, and Ctrl-C could not reach it.
    torch.autograd.set_multithreading_enabled(False)


def _seed_devices_with_torch() -> None:
    """Wraps the helper that `torch.manual_seed` and `torch.seed` both look up at each call.

    Replacing those two instead would miss every `from torch import manual_seed` done earlier.
    """
    seed_custom_device = torch.random._seed_custom_device

    @functools.wraps(seed_custom_device)
    def seed_xla_too(seed: int) -> None:
        seed_custom_device(seed)
        _device_module.manual_seed_all(seed)

    torch.random._seed_custom_device = seed_xla_too


def _add_to_device_list(function_name: str) -> None:
    other_devices = getattr(_foreach_utils, function_name)

    @functools.wraps(other_devices)
    def with_xla() -> list[str]:
        return [*other_devices(), "xla"]

    for holder in map(importlib.import_module, _DEVICE_LIST_HOLDERS):
        if hasattr(holder, function_name):
            setattr(holder, function_name, with_xla)


def _tag_storage(storage: Any) -> str | None:
    return str(storage.device) if storage.device.type == "xla" else None


def _restore_storage(storage: Any, location: str) -> torch.UntypedStorage | None:
    if location.partition(":")[0] != "xla":
        return None
    # PyTorch cannot make a bare storage on `xla`, so the bytes travel inside a tensor.
    on_host = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return on_host.to(torch.device("xla", index_of(location))).untyped_storage()
