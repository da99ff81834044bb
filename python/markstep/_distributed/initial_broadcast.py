"""Broadcasts the first replica's weights at an optimizer's first step, so that all start alike."""

import hashlib
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from markstep._distributed import module_search, primitives, replicas, store_gather
from markstep._distributed.dtensors import is_distributed
from markstep._runtime.native import engine

_NAME = "first weights"
_STORE_TIMEOUT_SECONDS = 0.25
# Once a collective has ended, every member has posted to the store, and only delivery remains.
_DELIVERY_SECONDS = 60.0
# The progress is an attribute of the optimizer. It holds parameters, which may refer to their
# optimizer, so even a weak dictionary of ours would keep them all alive.
_PROGRESS = "_markstep_broadcast"


@dataclass
class _Progress:
    """Which of an optimizer's parameters have been broadcast."""

    parameters: list[Tensor] = field(default_factory=list)
    # A failed step undoes the broadcast. These two are set until that step's outcome is known.
    is_unconfirmed: bool = False
    outcome: Tensor | None = None  # A result of the sum that followed the broadcast.
    # Tensors on the host, with their new values on the device. Reading those values may raise, so
    # we write them only after recording the step's sum, which the other replicas wait for.
    host_writes: list[tuple[Tensor, Tensor]] = field(default_factory=list)


@torch.no_grad()
def broadcast_once(optimizer: Optimizer, members: Sequence[int]) -> None:
    """Broadcasts the parameters that no successful step has yet, and the rest of their model."""
    progress = vars(optimizer).get(_PROGRESS) or _Progress()
    if progress.outcome is not None:
        if _has_failed(progress.outcome):
            progress.parameters = []
        progress.is_unconfirmed, progress.outcome = False, None
    every = (each for group in optimizer.param_groups for each in group["params"])
    parameters = [each for each in every if not is_lazy(each)]
    if len(parameters) == len(progress.parameters) and all(
        map(operator.is_, parameters, progress.parameters)
    ):
        return
    if any(map(is_distributed, parameters)):  # Each replica's slices are its own.
        return
    done = set(map(id, progress.parameters))
    if new := [each for each in parameters if id(each) not in done]:
        rest = _rest_of_model(parameters, members)
        writes = _broadcast([*new, *rest], members)
        _write([*writes[: len(new)], *(each for each in writes[len(new) :] if not each[0].is_cpu)])
        progress.host_writes = [each for each in writes[len(new) :] if each[0].is_cpu]
        progress.is_unconfirmed = True
    progress.parameters = parameters
    vars(optimizer)[_PROGRESS] = progress


def track_outcome(optimizer: Optimizer, result: Tensor) -> None:
    """Remembers a collective's result, which shows later whether the broadcast's step failed."""
    if (progress := vars(optimizer).get(_PROGRESS)) and progress.is_unconfirmed:
        progress.outcome = result
        writes, progress.host_writes = progress.host_writes, []
        _write(writes)


def _broadcast(tensors: Sequence[Tensor], members: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """Returns what this replica must overwrite, each with its new value on the device."""
    # We write through `data`, since a graph that has saved the weights may still be used.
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
    return torch.device("xla", replica.connection.device_index)


def _without_repeats(tensor: Tensor) -> Tensor:
    """Returns a view without the dimensions' repeats, since an expanded tensor is not writable."""
    for dim, stride in enumerate(tensor.stride()):
        if stride == 0 and tensor.size(dim) > 1:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def _rest_of_model(parameters: Sequence[Tensor], members: Sequence[int]) -> list[Tensor]:
    """Returns the model's buffers and frozen parameters that every member has.

    One member may have wrapped the model in a module of its own, whose tensors are left out.
    """
    device = _own_device()
    own = module_search.other_tensors(parameters, device)
    entries = {label: _entry(label, tensors) for label, tensors in own.items()}
    gather = store_gather.StoreGather("model", members, reuses_keys=False)
    gather.post(" ".join(entries.values()))
    (barrier,) = primitives.reduce(_NAME, "sum", [torch.zeros(1, device=device)], members)
    if not own:
        return []
    lists = [dict(each.split(":") for each in text.split()) for text in _await(gather, barrier)]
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
    """Returns the label's digest, and for several tensors also a digest of their values.

    Those cannot be paired with another replica's tensors, so they can only be checked for equality.
    """
    if len(tensors) == 1:
        return f"{_digest(label.encode())}:"
    flat = [each.detach().cpu().contiguous().view(-1) for each in tensors]
    values = sorted(_digest(each.view(torch.uint8).numpy().tobytes()) for each in flat)
    return f"{_digest(label.encode())}:{''.join(values)}"


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _await(gather: store_gather.StoreGather, barrier: Tensor) -> list[str]:
    """Returns the members' texts. If they are late, it runs the collective `barrier`.

    That finds out whether a member has died, and unblocks a member that waits for our pending work.
    """
    found = gather.read(_STORE_TIMEOUT_SECONDS)
    if found is None:
        found = gather.read(_STORE_TIMEOUT_SECONDS if _has_failed(barrier) else _DELIVERY_SECONDS)
    if found is None:
        barrier.item()  # Raises the cause.
        raise RuntimeError(f"{_NAME} cannot finish: the replicas' store does not answer")
    return found


def _has_failed(result: Tensor) -> bool:
    """Waits for `result`. A collective fails on all its members or on none, so they all agree."""
    if result.device.type != "xla":
        return False
    if torch.ops.markstep._is_pending(result):
        engine.submit(result.get_device())
    return bool(torch.ops.markstep._is_poisoned(result))
