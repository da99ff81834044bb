"""Gives the replicas one start: the first member's weights, at an optimizer's first step."""

import hashlib
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from markstep._distributed import module_search, primitives, replicas, store_gather
from markstep._runtime.native import engine

_NAME = "first weights"
_PATIENCE_SECONDS = 0.25
# Once a collective has ended, the notes that were posted before it are at least on their way.
_DELIVERY_SECONDS = 60.0
# The record is on the optimizer, which a parameter may refer to. In a table of ours, even a weak
# one, it would keep both alive.
_RECORD = "_markstep_start"


@dataclass
class _Start:
    """How far the replicas have got in taking over their first member's weights."""

    parameters: list[Tensor] = field(default_factory=list)
    # A failed step undoes the broadcast. These two hold until it is known how that step went.
    is_unconfirmed: bool = False
    witness: Tensor | None = None  # A result of the sum that followed the broadcast.
    # Tensors on the host, with their new values. Reading those raises this replica's failure, so it
    # comes after the step's sum is recorded, or the others would be a collective ahead of us.
    host_writes: list[tuple[Tensor, Tensor]] = field(default_factory=list)


@torch.no_grad()
def agree(optimizer: Optimizer, members: Sequence[int]) -> None:
    """Broadcasts the parameters that no successful step has, and the rest of their model."""
    start = vars(optimizer).get(_RECORD) or _Start()
    if start.witness is not None:
        if _has_failed(start.witness):
            start.parameters = []
        start.is_unconfirmed, start.witness = False, None
    every = (each for group in optimizer.param_groups for each in group["params"])
    parameters = [each for each in every if not is_lazy(each)]
    if len(parameters) == len(start.parameters) and all(
        map(operator.is_, parameters, start.parameters)
    ):
        return
    done = set(map(id, start.parameters))
    if new := [each for each in parameters if id(each) not in done]:
        rest = _rest_of_model(parameters, members)
        writes = _broadcast([*new, *rest], members)
        _write([*writes[: len(new)], *(each for each in writes[len(new) :] if not each[0].is_cpu)])
        start.host_writes = [each for each in writes[len(new) :] if each[0].is_cpu]
        start.is_unconfirmed = True
    start.parameters = parameters
    vars(optimizer)[_RECORD] = start


def confirm_by(optimizer: Optimizer, result: Tensor) -> None:
    """`result` is that of a collective, and fails if the step does."""
    if (start := vars(optimizer).get(_RECORD)) and start.is_unconfirmed:
        start.witness = result
        writes, start.host_writes = start.host_writes, []
        _write(writes)


def _broadcast(tensors: Sequence[Tensor], members: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """Returns what this replica must overwrite, each with its new value on the device."""
    # Through `data`, since a graph that has saved the weights may still be used.
    weights = [_without_repeats(each.data) for each in tensors]
    device = _own_device()
    values = primitives.broadcast(_NAME, [each.to(device) for each in weights], members, members[0])
    return [] if replicas.ordinal() == members[0] else list(zip(weights, values, strict=True))


def _write(writes: Sequence[tuple[Tensor, Tensor]]) -> None:
    for weight, value in writes:
        with torch.inference_mode(weight.is_inference()):
            weight.copy_(value)


def _own_device() -> torch.device:
    replica = replicas.current()
    assert replica is not None
    return torch.device("xla", replica.membership.device_index)


def _without_repeats(tensor: Tensor) -> Tensor:
    """An expanded tensor cannot be written whole."""
    for dim, stride in enumerate(tensor.stride()):
        if stride == 0 and tensor.size(dim) > 1:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def _rest_of_model(parameters: Sequence[Tensor], members: Sequence[int]) -> list[Tensor]:
    """Returns what all members have. One may have a module of its own around the model."""
    device = _own_device()
    own = module_search.other_tensors(parameters, device)
    entries = {label: _entry(label, tensors) for label, tensors in own.items()}
    notes = store_gather.Round("model", members, reuses_keys=False)
    notes.post(" ".join(entries.values()))
    (arrival,) = primitives.reduce(_NAME, "sum", [torch.zeros(1, device=device)], members)
    if not own:
        return []
    lists = [dict(each.split(":") for each in note.split()) for note in _await(notes, arrival)]
    shared, unpaired = {}, []
    for label in sorted(own):
        key = entries[label].partition(":")[0]
        contents = {each.get(key) for each in lists}
        if contents == {""}:
            shared[id(own[label][0])] = own[label][0]
        elif None not in contents and len(contents) > 1:
            unpaired.append(label)
    for label in unpaired:
        if any(isinstance(t, torch.nn.Parameter) and id(t) not in shared for t in own[label]):
            raise RuntimeError(
                f"the replicas differ in {label.split()[0]}, and several modules of that class "
                "hold this optimizer's parameters, so it is unclear which matches which. Put them "
                "in one ModuleList, or call xm.broadcast_master_param on each before training."
            )
    return list(shared.values())


def _entry(label: str, tensors: Sequence[Tensor]) -> str:
    """Several tensors under one label cannot be paired with another replica's, only compared."""
    if len(tensors) == 1:
        return f"{_digest(label.encode())}:"
    flat = [each.detach().cpu().contiguous().view(-1) for each in tensors]
    values = sorted(_digest(each.view(torch.uint8).numpy().tobytes()) for each in flat)
    return f"{_digest(label.encode())}:{''.join(values)}"


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _await(notes: store_gather.Round, arrival: Tensor) -> list[str]:
    """Only a collective finds out that a member has gone, or frees one that waits for our work."""
    found = notes.read(_PATIENCE_SECONDS)
    if found is None:
        found = notes.read(_PATIENCE_SECONDS if _has_failed(arrival) else _DELIVERY_SECONDS)
    if found is None:
        arrival.item()  # Raises the cause.
        raise RuntimeError(f"{_NAME} cannot finish: the replicas' store does not answer")
    return found


def _has_failed(result: Tensor) -> bool:
    """Waits for it. A collective fails on all its members or on none, so all get one answer."""
    if result.device.type != "xla":
        return False
    if torch.ops.markstep._is_pending(result):
        engine.submit(result.get_device())
    return bool(torch.ops.markstep._is_spoiled(result))
