"""Finds the rest of the model that an optimizer trains: its other parameters, and its buffers.

A parameter does not know its module, nor a module its parent, so we ask the garbage collector.
"""

import collections
import gc
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

# `gc.get_objects` omits frozen objects. More than this many means the program called `gc.freeze`.
_FROZEN_BY_PYTHON = 10_000


def other_tensors(parameters: Sequence[Tensor], device: torch.device) -> dict[str, list[Tensor]]:
    """Returns the other tensors of every module that holds one of these, at any depth.

    Each is under a label that is the same on all replicas. Only modules that are built alike around
    the same parameter put several tensors under one label.
    """
    if not any(isinstance(each, Parameter) for each in parameters):
        return {}
    if not _search(parameters, device, skips_trained=False):
        return {}
    gc.collect()  # A module or an optimizer that the program has dropped must not count.
    return _search(parameters, device, skips_trained=True)


def _search(
    parameters: Sequence[Tensor], device: torch.device, skips_trained: bool
) -> dict[str, list[Tensor]]:
    positions = {id(each): position for position, each in enumerate(parameters)}
    found = _instances(Module, Optimizer)
    skipped = set(positions)
    if skips_trained:  # Another optimizer's parameters are left to that optimizer's first step.
        skipped.update(id(each) for each in _trained(found) if each.requires_grad)
    ancestors = _ancestors([each for each in found if isinstance(each, Module)], positions)
    for module in ancestors:
        ignored = vars(module).get("_ddp_params_and_buffers_to_ignore", ())
        skipped.update(id(each) for name, each in _named_tensors(module) if name in ignored)
    labelled: dict[str, dict[int, Tensor]] = collections.defaultdict(dict)
    for module in ancestors:
        named = _named_tensors(module)
        if any(each.device.type == "xla" and each.device != device for _, each in named):
            continue  # It holds the models of replicas on other threads, too.
        anchor = next(((n, positions[id(each)]) for n, each in named if id(each) in positions), "")
        for name, each in named:
            if id(each) not in skipped and _can_be_overwritten(each):
                # A buffer may be a cache, whose size follows the replica's own batches.
                form = "" if isinstance(each, Parameter) else (each.dtype, each.shape)
                labelled[f"{type(module).__name__}.{name} {anchor} {form}"][id(each)] = each
    return {label: list(tensors.values()) for label, tensors in labelled.items()}


def _instances(*kinds: type) -> list[Any]:
    is_frozen = gc.get_freeze_count() > _FROZEN_BY_PYTHON
    if is_frozen:
        gc.unfreeze()
    # This runs as one call into C, so that no other thread runs meanwhile. CPython cannot resize a
    # tuple that another thread is building while we hold a reference to it.
    objects, again = itertools.tee(itertools.chain.from_iterable(map(gc.get_objects, [None])))
    found = list(
        itertools.compress(objects, map(issubclass, map(type, again), itertools.repeat(kinds)))
    )
    if is_frozen:
        gc.freeze()
    return found


def _trained(found: Sequence[object]) -> Iterator[Tensor]:
    for each in found:
        if isinstance(each, Optimizer):
            for group in vars(each).get("param_groups", ()):
                yield from group["params"]


def _ancestors(modules: Sequence[Module], positions: dict[int, int]) -> list[Module]:
    """Returns the modules that contain one of the parameters, at any depth."""
    parents = collections.defaultdict(list)
    for module in modules:
        for table in ("_parameters", "_modules"):  # Another thread may still be building it.
            for part in list(vars(module).get(table, {}).values()):
                parents[id(part)].append(module)
    ancestors, unvisited = {}, list(positions)
    while unvisited:
        for module in parents.pop(unvisited.pop(), ()):
            ancestors[id(module)] = module
            unvisited.append(id(module))
    return list(ancestors.values())


def _named_tensors(module: Module) -> list[tuple[str, Tensor]]:
    return [*Module.named_parameters(module), *Module.named_buffers(module)]


def _can_be_overwritten(tensor: Tensor) -> bool:
    if is_lazy(tensor) or tensor.layout != torch.strided or tensor.is_quantized:
        return False
    return tensor.device.type in ("xla", "cpu") and type(tensor.data) is Tensor
