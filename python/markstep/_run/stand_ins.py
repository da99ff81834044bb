"""Runs a model on the device although its parameters have to stay on the host.

DistributedDataParallel's reducer holds its parameters, and an earlier `state_dict()` shares their
memory. For one call, each attribute then gives a device tensor that shares writes with its
parameter, and passes its gradient on. `parameters()` still gives the real ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from markstep._runtime.native import engine


class _OnDevice(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parameter: Tensor) -> Any:
        context.set_materialize_grads(False)
        return torch.ops.markstep._share_with_device(parameter.detach(), engine.default_device())

    @staticmethod
    def backward(_context: Any, gradient: Tensor | None) -> Tensor | None:
        # These nodes are the model's oldest, so they run last. One program gives all gradients.
        engine.submit(engine.default_device())
        return None if gradient is None else gradient.to("cpu")


@contextmanager
def lent_to_device(module: nn.Module) -> Iterator[None]:
    # By the parameter's id: the parameter, its stand-in, and the stand-in's first storage.
    stand_ins: dict[int, tuple[Tensor, Tensor, int]] = {}
    places = []
    try:
        for layer in module.modules():
            for name, parameter in layer._parameters.items():
                if parameter is None or not parameter.is_cpu or name in vars(layer):
                    continue
                if id(parameter) not in stand_ins:
                    stand_in = _OnDevice.apply(parameter)  # type: ignore[no-untyped-call, unused-ignore]
                    stand_ins[id(parameter)] = parameter, stand_in, _storage_id(stand_in)
                # Python looks here before it asks the module for a parameter.
                vars(layer)[name] = stand_ins[id(parameter)][1]
                places.append((layer, name))
        yield
    finally:
        for layer, name in places:
            if name in layer._parameters:
                vars(layer).pop(name, None)
        for parameter, stand_in, storage_id in stand_ins.values():
            if _storage_id(stand_in) != storage_id:  # The model has assigned to its `data`.
                parameter.data = stand_in.detach().to("cpu")


def _storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())
