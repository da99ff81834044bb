"""Counts a model's work, to tell whether the device would gain on it. Nothing here is timed.

The device saves passes over memory, and pays for each layer that it records. Both are counted in
one unit: what it saves on one element of a layer's output in training, about 3 ns. The constants
come from the steps in `docs/performance.md`.
"""

import math
from collections import UserDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch._C import DisableTorchFunction

# What a call must save for its model to move. A step has costs of its own that this outweighs.
_LEAST_SAVING = 250_000
_LAYER_COST = 5_000
# A call with no backward pass saves this much less.
_EVALUATION_SHARE = 1 / 3
# These layers compute many values for each that they return.
_HIDDEN_VALUES = {nn.RNNBase: 8, nn.MultiheadAttention: 6}
# These run on PyTorch's own kernels, with copies around them. An element costs this many units.
_SLOW_LAYERS = (nn.Conv3d, nn.ConvTranspose3d, nn.LazyConv3d, nn.LazyConvTranspose3d)
_SLOW_COST = 4
# A larger dict is a vocabulary or the like, and no batch.
_MOST_KEYS = 256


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


def size_of(tensors: list[Tensor]) -> int:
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
    parameters: int
    activations: int = 0
    layers: int = 0
    # The parameters' elements that stay on the host, and that each call copies.
    copied: int = 0

    @classmethod
    def begin(cls, module: nn.Module, size: int) -> "Work":
        trained = [
            x for x in module.parameters() if x.requires_grad and not nn.parameter.is_lazy(x)
        ]
        costs = (-_SLOW_COST if each.is_complex() else 1 for each in trained)
        return cls(
            size, sum(cost * each.numel() for cost, each in zip(costs, trained, strict=True))
        )

    def add_layer(self, module: nn.Module, output_size: int) -> None:
        """Counts a call of one of the model's modules. A mere container has no work of its own."""
        if module._modules and not module._parameters:
            return
        weight = next((n for kind, n in _HIDDEN_VALUES.items() if isinstance(module, kind)), 1)
        weight = -_SLOW_COST if isinstance(module, _SLOW_LAYERS) else weight
        self.activations += weight * output_size
        self.layers += 1

    def saving(self, size: int, is_training: bool, updates: bool) -> float:
        """What the device saves on such a call with other inputs, and on an update after it."""
        saved = self.activations * size / self.size - _LAYER_COST * self.layers
        if not is_training:
            return saved * _EVALUATION_SHARE - self.copied
        return saved - self.copied + (self.parameters - self.copied if updates else 0)

    def pays(self, size: int, is_training: bool) -> bool:
        return self.saving(size, is_training, updates=True) >= _LEAST_SAVING

    def least_paying_size(self) -> float:
        missing = _LEAST_SAVING - self.saving(0, is_training=True, updates=True)
        if self.activations <= 0:
            return 0 if self.pays(self.size, is_training=True) else math.inf
        return missing * self.size / self.activations
