"""Spends a memory budget on the activations that `torch.utils.checkpoint` would drop.

The checkpointed function still runs twice, so its hooks and other side effects are eager's. But the
backward pass gets the first run's tensors. Nothing reads the second run's, so none is computed.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint
from torch import Tensor

from markstep._runtime.native import engine
from markstep._torch.patching import wrap

# The bytes of each storage that is kept, and their sum. Autograd's saved tensors include weights,
# and cheap values that the compiler never stores. If these fit the budget, the step mostly does.
_sizes: weakref.WeakValueDictionary[int, "_Size"] = weakref.WeakValueDictionary()
_kept_bytes = 0


class _Size:
    """Counts a storage for as long as one of its tensors is kept."""

    def __init__(self, byte_count: int) -> None:
        _count(byte_count)
        weakref.finalize(self, _count, -byte_count)


class _Kept(NamedTuple):
    holder: object  # PyTorch's own stand-in for the tensor.
    tensor: Tensor
    version: int
    size: _Size


def install() -> None:
    wrap(torch.utils.checkpoint._checkpoint_hook, "__init__", _add_keeping)


def _count(byte_count: int) -> None:
    global _kept_bytes  # noqa: PLW0603
    _kept_bytes += byte_count


def _add_keeping(original: Callable[..., None], hooks: Any, *args: Any, **kwargs: Any) -> None:
    original(hooks, *args, **kwargs)
    budget = engine.memory_budget()
    if budget is None or _kept_bytes >= budget:
        return
    pack, unpack = hooks.pack_hook, hooks.unpack_hook

    def keep(tensor: Tensor) -> object:
        holder = pack(tensor)
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.device.type != "xla":
            return holder
        storage = tensor.untyped_storage()
        size = _sizes.get(storage._cdata) or _Size(storage.nbytes())
        _sizes[storage._cdata] = size
        return _Kept(holder, tensor.detach(), tensor._version, size)

    def take(packed: object) -> object:
        if not isinstance(packed, _Kept):
            return unpack(packed)
        second = unpack(packed.holder)
        return packed.tensor if packed.tensor._version == packed.version else second

    vars(keep).update(vars(pack))
    hooks.pack_hook, hooks.unpack_hook = keep, take
