"""Counts a model's work, to tell whether the device would gain on it. Nothing here is timed.

The device saves passes over memory, and pays for each layer that it records. Both are counted in
one unit: what it saves on one element of a layer's output in training, about 3 ns. The constants
come from the steps in `docs/performance.md`.
"""

import math
import weakref
from collections import UserDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, float64, nn
from torch._C import DisableTorchFunction
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.pooling import _MaxPoolNd
from torch.optim import SGD, Optimizer

# What a call must save for its model to move. A step has costs of its own that this outweighs.
_LEAST_SAVING = 400_000
_LAYER_COST = 5_000
# A call with no backward pass saves this much less.
_EVALUATION_SHARE = 1 / 3
# What an element costs that goes through PyTorch's own kernels, with copies around them.
_SLOW = -4
# The units for an element of a layer's output, where that is not 1. The first match counts.
_LAYER_WEIGHTS: dict[Any, float] = {
    nn.Conv3d | nn.ConvTranspose3d: _SLOW,
    nn.RNNBase: 8,  # It computes many values for each that it returns, as attention does.
    nn.MultiheadAttention: 6,
    _ConvNd | _MaxPoolNd | nn.Dropout: 2,
    nn.Linear: 0.25,  # A matmul is near the machine's peak either way.
}
# The units for a parameter's element under SGD with momentum. Adam makes four times as many passes.
_MOMENTUM_WEIGHT = 0.25
# A larger dict is a vocabulary or the like, and no batch.
_MOST_KEYS = 256

optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()


def tensors_in(values: Iterable[Any], depth: int = 2) -> list[Tensor]:
    """Returns the tensors among the values, and in their tuples, lists and dicts."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif depth and isinstance(value, tuple | list):
            # A list of numbers may be long.
            if value and not isinstance(value[0], int | float | str):
                found += tensors_in(value, depth - 1)
        elif depth and isinstance(value, dict | UserDict) and len(value) <= _MOST_KEYS:
            found += tensors_in(value.values(), depth - 1)
    return found


def size_of(tensors: Iterable[Tensor]) -> int:
    """Returns the number of elements, and at least 1. A tensor subclass does not see the call."""
    size = 1
    for tensor in tensors:
        if type(tensor) is Tensor:
            size += tensor.numel()
        else:
            with DisableTorchFunction():
                size += tensor.numel()
    return size


def size_in(output: object) -> int:
    return size_of(tensors_in([output]))


@dataclass
class Work:
    """What one call of a model did, on inputs with `size` elements."""

    size: int
    # The units that the device saves on an update, and on the layers.
    update: float
    activations: float = 0
    layers: int = 0
    output_elements: int = 0
    # The parameters' elements that stay on the host, and that each call copies.
    copied: int = 0

    @classmethod
    def begin(cls, module: nn.Module, size: int, expects_optimizer: bool = False) -> "Work":
        weights = {
            id(parameter): _update_weight(optimizer, group)
            for optimizer in list(optimizers)
            for group in getattr(optimizer, "param_groups", ())
            for parameter in group["params"]
        }
        update = 0.0
        for each in module.parameters():
            if each.requires_grad and not nn.parameter.is_lazy(each):
                weight = _SLOW if each.is_complex() else weights.get(id(each), expects_optimizer)
                update += weight * each.numel()
        return cls(size, update)

    def add_layer(self, module: nn.Module, output_size: int) -> None:
        """Counts a call of one of the model's modules. A mere container has no work of its own."""
        if module._modules and not module._parameters:
            return
        weight = next((n for kind, n in _LAYER_WEIGHTS.items() if isinstance(module, kind)), 1)
        if any(each is not None and each.dtype == float64 for each in module._parameters.values()):
            weight = _SLOW
        self.activations += weight * output_size
        self.output_elements += output_size
        self.layers += 1

    def saving(self, size: int, is_training: bool, updates: bool) -> float:
        """What the device saves on such a call with other inputs, and on an update after it."""
        saved = self.activations * size / self.size - _LAYER_COST * self.layers
        if not is_training:
            return saved * _EVALUATION_SHARE - self.copied
        return saved - self.copied + (self.update if updates and not self.copied else 0)

    def pays(self, size: int, is_training: bool) -> bool:
        return self.saving(size, is_training, updates=True) >= _LEAST_SAVING

    def least_paying_size(self) -> float:
        missing = _LEAST_SAVING - self.saving(0, is_training=True, updates=True)
        if self.activations <= 0:
            return 0 if self.pays(self.size, is_training=True) else math.inf
        return missing * self.size / self.activations


def _update_weight(optimizer: Optimizer, group: dict[str, Any]) -> float:
    """The device makes one pass over a parameter, so it saves the others that PyTorch would."""
    if group.get("fused"):
        return 0
    if isinstance(optimizer, SGD):
        return _MOMENTUM_WEIGHT if group.get("momentum") else 0
    return 1
