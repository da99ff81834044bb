"""Records collectives among some of the replicas. `xm` and the process group are built on these.

Each returns new tensors, on its inputs' devices. `members` are ordinals, the caller's among them.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from markstep._distributed import replicas

REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "mul": torch.mul,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "min": torch.minimum,
    "max": torch.maximum,
}
_NOBODY = -1
# Smaller buckets leave sooner, but each costs three round trips.
_BUCKET_BYTES = 16 << 20


class Group(list[int]):
    """The members of the caller's group, with the other groups that make the same call."""

    def __init__(self, members: Sequence[int], others: Sequence[Sequence[int]]) -> None:
        super().__init__(members)
        self.others = [list(group) for group in others]


def reduce(
    name: str, reduction: str, tensors: Sequence[Tensor], members: Sequence[int], scale: float = 1.0
) -> list[Tensor]:
    """Combines in the members' order, so that all get the same bits."""
    _require_reducible(reduction, tensors)
    if len(members) == 1:
        return [_combine(reduction, [tensor], scale).clone() for tensor in tensors]
    name = f"{name}({reduction})"
    return _record("all_reduce", name, tensors, members, reduction=reduction, scale=scale)


def broadcast(
    name: str, tensors: Sequence[Tensor], members: Sequence[int], root: int
) -> list[Tensor]:
    values = _record("broadcast", f"{name}(from {root})", tensors, members, root=root)
    if replicas.ordinal() == root:
        _take_own_broadcast(tensors, values)
    return values


def _take_own_broadcast(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """Gives the root's tensors the memory layout in which the other replicas receive them.

    A sum follows its operand's layout. With two layouts, the replicas would round a norm of their
    weights differently, and drift apart.
    """
    for tensor, value in zip(tensors, values, strict=True):
        if tensor.device == value.device and 0 not in tensor.stride():
            with torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(value)


def gather(name: str, tensors: Sequence[Tensor], members: Sequence[int]) -> list[Tensor]:
    """Stacks the members' tensors along a new first dimension."""
    if len(members) == 1:
        return [tensor.detach().unsqueeze(0).clone() for tensor in tensors]
    return _record("all_gather", name, tensors, members)


def all_to_all(name: str, stacks: Sequence[Tensor], members: Sequence[int]) -> list[Tensor]:
    """Part j of each stack goes to member j."""
    return _record("all_to_all", name, stacks, members)


def reduce_scatter(
    name: str, reduction: str, stacks: Sequence[Tensor], members: Sequence[int], scale: float = 1.0
) -> list[Tensor]:
    """Member j gets the members' parts j, combined."""
    _require_reducible(reduction, stacks)
    if len(members) == 1:
        return [_combine(reduction, stack.detach().unbind(), scale).clone() for stack in stacks]
    name = f"{name}({reduction})"
    return _record("reduce_scatter", name, stacks, members, reduction=reduction, scale=scale)


def all_to_all_uneven(
    parts: Sequence[Tensor], expected: Sequence[Tensor], members: Sequence[int]
) -> list[Tensor]:
    """Part j goes to member j, and what comes from it has the type of `expected[j]`.

    No member knows the others' sizes, so each part is a message.
    """
    own, tag = replicas.ordinal(), f"all_to_all among {list(members)}"
    for part, member in zip(parts, members, strict=True):
        if member != own:
            message(part, own, member, tag)
    return [
        part.detach().clone() if member == own else message(like, member, own, tag)
        for part, like, member in zip(parts, expected, members, strict=True)
    ]


def permute(name: str, tensor: Tensor, members: Sequence[int], sources: dict[int, int]) -> Tensor:
    """Each key of `sources` gets its source's tensor, and any other member zeros."""
    if len(members) == 1 and replicas.ordinal() not in sources:
        return torch.zeros_like(tensor)
    pairs = sorted((source, target) for target, source in sources.items())
    return _record("permute", f"{name}({pairs})", [tensor], members, pairs=pairs)[0]


def message(tensor: Tensor, source: int, target: int, tag: int | str) -> Tensor:
    """Sends a tensor from `source` to `target`. Both call it. The target's gives only the type."""
    if source == target:
        raise ValueError(f"rank {source} cannot send to itself")
    name = f"send(from {source} to {target}, tag {tag})"
    return _record("message", name, [tensor], [source, target], pairs=[(source, target)])[0]


def _require_reducible(reduction: str, tensors: Sequence[Tensor]) -> None:
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduce_type must be one of {list(REDUCTIONS)}, but got {reduction!r}")
    terms = min(2, replicas.world_size())
    for dtype in {tensor.dtype for tensor in tensors}:  # Raises eager's error, at the call.
        _combine(reduction, [torch.zeros(1, dtype=dtype, device="cpu")] * terms, 1)


def _combine(reduction: str, values: Sequence[Tensor], scale: float) -> Tensor:
    dtype = values[0].dtype
    if dtype in (torch.bfloat16, torch.float16):
        values = [value.float() for value in values]
    total = functools.reduce(REDUCTIONS[reduction], values)
    return _scaled(total, scale).to(dtype)


def _scaled(total: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return total
    if total.is_floating_point() or total.is_complex():
        return total * scale
    # Times a float, integers would pass through float32.
    is_whole = abs(scale) < 2**63 and scale == int(scale)
    return total * int(scale) if is_whole else total.double() * scale


@torch.no_grad()
def _record(
    kind: str,
    name: str,
    tensors: Sequence[Tensor],
    members: Sequence[int],
    *,
    reduction: str = "",
    scale: float = 1.0,
    root: int = _NOBODY,
    pairs: Sequence[tuple[int, int]] = (),
) -> list[Tensor]:
    replica = replicas.current()
    if replica is None or len(members) == 1 or not tensors:
        return [tensor.clone() for tensor in tensors]
    replica.connection.group(name, members)
    device = torch.device("xla", replica.connection.device_index)
    buckets = list(_buckets(tensors, _BUCKET_BYTES if kind in ("all_reduce", "broadcast") else -1))
    order = [position for bucket in buckets for position in bucket]
    inputs = [tensors[position].to(device).resolve_conj().resolve_neg() for position in order]
    lengths = [len(bucket) for bucket in buckets]
    groups = [list(members), *(members.others if isinstance(members, Group) else ())]
    received = torch.ops.markstep._collective(
        inputs, lengths, kind, name, groups, reduction, scale, root, [list(pair) for pair in pairs]
    )
    by_position = dict(zip(order, received, strict=True))
    return [by_position[position].to(like.device) for position, like in enumerate(tensors)]


def _buckets(tensors: Sequence[Tensor], most_bytes: int) -> Iterator[list[int]]:
    """Groups the tensors' positions into buckets of one dtype. Equal types give equal buckets."""
    filling: dict[torch.dtype, tuple[list[int], int]] = {}
    for position, tensor in enumerate(tensors):
        bucket, size = filling.pop(tensor.dtype, ([], 0))
        bucket.append(position)
        size += tensor.nbytes
        if size > most_bytes:
            yield bucket
        else:
            filling[tensor.dtype] = bucket, size
    yield from (bucket for bucket, _ in filling.values())
