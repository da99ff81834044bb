"""Makes `torch.compile` and `torch.export` predict the strides and dtypes that the device gives.

They trace with fake tensors, which have no data. For some ops, a fake result's strides, dtype or
shape depend on the device, and an unknown device gets CUDA's or none at all. Ours gives the CPU's.
A graph traced on other strides drops a `contiguous()` that it needs, or views what it must copy.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

_DEVICE_DEPENDENT_OPS = (
    "_batch_norm_no_update",
    "_batch_norm_with_update",
    "_batch_norm_with_update_functional",
    "_convolution",
    "_embedding_bag",
    "_embedding_bag_forward_only",
    "_fft_c2c",
    "_fft_c2r",
    "_fft_r2c",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
    "convolution",
    "convolution_backward",
    "log_sigmoid_forward",
    "max_unpool2d",
    "native_batch_norm",
    "native_group_norm",
    "native_group_norm_backward",
    "native_layer_norm",
    "pixel_shuffle",
)


def install() -> None:
    """Makes fake tensors on `xla` take the CPU's rules for the ops above."""
    for name in _DEVICE_DEPENDENT_OPS:
        packet = getattr(torch.ops.aten, name)
        for overload in (getattr(packet, each) for each in packet.overloads()):
            if not any(result.alias_info for result in overload._schema.returns):
                torch.library.register_torch_dispatch(overload, FakeTensorMode, _trace_as_on_cpu)


def _trace_as_on_cpu(
    mode: FakeTensorMode, op: Callable[..., Any], types: Any, args: Any, kwargs: Any
) -> Any:
    trace: Callable[..., Any] = mode.__torch_dispatch__
    devices = {leaf.device for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)}
    if [device.type for device in devices] != ["xla"] or not _are_own(mode, (args, kwargs)):
        return trace(op, types, args, kwargs)

    def moved(values: Any, device: torch.device) -> Any:
        def like(tensor: torch.Tensor) -> Any:
            options = {"dtype": tensor.dtype, "device": device}
            return trace(
                torch.ops.aten.empty_strided.default, (), (tensor.shape, tensor.stride()), options
            )

        return tree_map_only(torch.Tensor, like, values)

    return moved(trace(op, types, *moved((args, kwargs), torch.device("cpu"))), devices.pop())


def _are_own(mode: FakeTensorMode, values: Any) -> bool:
    """Whether all tensors are the mode's, with no data. A subclass must first unwrap its own."""
    return not mode.propagate_real_tensors and all(
        mode.is_our_fake(leaf) for leaf in tree_leaves(values) if torch.is_tensor(leaf)
    )
