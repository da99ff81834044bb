"""Adds up the replicas' gradients, parameter by parameter."""

import functools
import itertools
import operator
import weakref
import zlib
from collections.abc import Sequence
from typing import TypeGuard

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from markstep._distributed import initial_broadcast, primitives, store_gather
from markstep._runtime.native import engine
from markstep._runtime.optimizers import parameters_of

# A replica may be late because it waits for work that we have only recorded, or because it has
# gone. So after this long for its note, we run the step and read the flags.
_PATIENCE_SECONDS = 0.25
_PATIENCE_SECONDS_IN_A_WHOLE_GRAPH = 60.0  # There, reading the flags raises.
# Whether an optimizer has ever had a parameter that no replica used. All replicas know it alike.
_has_had_unused: weakref.WeakKeyDictionary[Optimizer, bool] = weakref.WeakKeyDictionary()


class Gradients(list[Tensor]):
    """An optimizer's existing gradients. accelerate hands this list to `xm.all_reduce`, which must
    know whose they are: another replica may have those of other parameters."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(each.grad for each in parameters_of(optimizer) if each.grad is not None)
        self.optimizer = optimizer


def are_whole(value: object) -> TypeGuard[Gradients]:
    """Whether it is such a list, and still holds just its optimizer's gradients."""
    if not isinstance(value, Gradients):
        return False
    return list(map(id, value)) == list(map(id, Gradients(value.optimizer)))


@torch.no_grad()
def add_up(optimizer: Optimizer, members: Sequence[int], scale: float) -> None:
    """A gradient that a replica lacks counts as zero. One that all lack stays None.

    Flags that say who has which travel with the gradients. Only a replica that lacks some needs
    them, and reading them cuts its step in two. So at the first step, and from the first at which a
    parameter goes unused, the replicas also tell each other in notes, which wait for no device.
    """
    every = parameters_of(optimizer)
    takes_part = [not is_lazy(p) and (p.requires_grad or p.grad is not None) for p in every]
    frozen = [n for n, does in enumerate(takes_part) if not does]
    # In the order in which backward makes them, so that the first bucket can leave early.
    parameters = list(itertools.compress(every, takes_part))[::-1]
    if not parameters:
        return
    name = "all_reduce"
    if frozen:  # Replicas that froze different ones are then found to be out of step.
        name += f" without frozen set {zlib.crc32(repr(frozen).encode()):08x} "
    own = [each.grad for each in parameters]
    lacking = sum(1 << n for n, each in enumerate(own) if each is None)
    notes = store_gather.Round("grad", members, reuses_keys=True)
    if uses_notes := _has_had_unused.get(optimizer, True):
        notes.post(f"{lacking:x}")
    terms = [_zeros_for(p) if g is None else g for p, g in zip(parameters, own, strict=True)]
    last = terms[-1]
    flags = last.new_tensor([g is not None for g in own]) if lacking else last.new_ones(len(own))
    *totals, counts = primitives.reduce(name, "sum", [*terms, flags], members, scale)
    for gradient, total in zip(own, totals, strict=True):
        if gradient is not None:
            gradient.copy_(total)
    initial_broadcast.confirm_by(optimizer, counts)
    unused = _unused(notes if uses_notes else None, counts) if lacking else 0
    _has_had_unused[optimizer] = bool(unused) or _has_had_unused.get(optimizer, False)
    if lacking != unused:
        for n, (parameter, term, total) in enumerate(zip(parameters, terms, totals, strict=True)):
            if parameter.grad is None and not unused >> n & 1:
                parameter.grad = term.copy_(total)


def _unused(notes: store_gather.Round | None, counts: Tensor) -> int:
    """Returns a bit for each parameter, which is set if no replica has a gradient for it."""
    may_cut = engine.is_execution_allowed()
    seconds = _PATIENCE_SECONDS if may_cut else _PATIENCE_SECONDS_IN_A_WHOLE_GRAPH
    if notes and (found := notes.read(seconds)):
        return functools.reduce(operator.and_, (int(each, 16) for each in found))
    return sum(1 << n for n, count in enumerate(counts.tolist()) if not count)


def _zeros_for(parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter, dtype=getattr(parameter, "grad_dtype", None))
