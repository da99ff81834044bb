"""Collectives on tensors. They are recorded as any op is, and wait for nothing.

Every replica must make the same calls in the same order. `pin_layout`, `channel_id` and
`use_global_device_ids` have no effect.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard

import torch
from torch import Tensor

from markstep._distributed import gradient_reduction, initial_broadcast, primitives, replicas
from markstep._runtime import step

REDUCE_SUM = "sum"
REDUCE_MUL = "mul"
REDUCE_AND = "and"
REDUCE_OR = "or"
REDUCE_MIN = "min"
REDUCE_MAX = "max"

Groups: TypeAlias = Sequence[Sequence[int]] | None
Tensors: TypeAlias = Tensor | Sequence[Tensor]


def own_group(groups: Groups) -> list[int]:
    """Returns the ordinals that the calling replica combines its tensors with."""
    replica = replicas.for_collective()
    everyone = list(range(replica.connection.size if replica else 1))
    if not groups:
        return everyone
    if sorted(member for group in groups for member in group) != everyone:
        raise ValueError(f"groups must hold each of the ordinals {everyone} once, but got {groups}")
    own = next(group for group in groups if replicas.ordinal() in group)
    return primitives.Group(own, [group for group in groups if replicas.ordinal() not in group])


@torch.no_grad()
def all_reduce(
    reduce_type: str,
    inputs: Tensors,
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """Combines the replicas' values, times `scale`. A list is reduced in place; a tensor is not."""
    members = own_group(groups)
    if (
        len(members) > 1
        and reduce_type == REDUCE_SUM
        and gradient_reduction.is_optimizers_gradients(inputs)
    ):
        initial_broadcast.broadcast_once(inputs.optimizer, members)
        gradient_reduction.all_reduce_gradients(inputs.optimizer, members, scale)
        inputs[:] = gradient_reduction.Gradients(inputs.optimizer)
        return inputs
    totals = primitives.reduce("all_reduce", reduce_type, _listed(inputs), members, scale)
    if isinstance(inputs, Tensor):
        return totals[0]
    overwrite(inputs, totals)
    return inputs


@torch.no_grad()
def all_gather(
    value: Tensors,
    dim: int = 0,
    groups: Groups = None,
    output: Tensors | None = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    """Joins the replicas' values along `dim`, in ordinal order. Takes a tensor or a list.

    An `output` of the same form gets the result, and is resized to fit it.
    """
    _require_alike("value", value, output)
    tensors = [torch.atleast_1d(tensor) for tensor in _listed(value)]  # type: ignore[no-untyped-call, unused-ignore]
    stacks = primitives.gather("all_gather", tensors, own_group(groups))
    joined = [torch.cat(stack.unbind(), dim) for stack in stacks]
    return _deliver(joined, value, output)


@torch.no_grad()
def reduce_scatter(
    reduce_type: str,
    input: Tensors,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Tensors | None = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    """Reduces as `all_reduce` does; the i-th replica keeps the i-th slice along `scatter_dim`.

    `input` is a tensor or a list. An `output` of the same form gets the result, and is resized to
    fit it.
    """
    _require_alike("input", input, output)
    members = own_group(groups)
    stacks = [_sliced(each, scatter_dim, shard_count, members) for each in _listed(input)]
    slices = primitives.reduce_scatter("reduce_scatter", reduce_type, stacks, members, scale)
    return _deliver(slices, input, output)


def all_gather_bucketized(
    input_list: Sequence[Tensor],
    dim: int = 0,
    groups: Groups = None,
    output: Sequence[Tensor] | None = None,
    pin_layout: bool = False,
    bucket_cap_mb: float = 160,
) -> Any:
    """`all_gather` of a list. Each tensor travels alone, so the cap has no effect."""
    return all_gather(input_list, dim, groups, output)


def reduce_scatter_bucketized(
    reduce_type: str,
    input_list: Sequence[Tensor],
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Sequence[Tensor] | None = None,
    pin_layout: bool = False,
    bucket_cap_mb: float = 160,
) -> Any:
    """`reduce_scatter` of a list. Each tensor travels alone, so the cap has no effect."""
    return reduce_scatter(reduce_type, input_list, scale, scatter_dim, shard_count, groups, output)


@torch.no_grad()
def all_to_all(
    value: Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Tensor:
    """Sends the j-th slice to the j-th replica, which joins what it gets in the senders' order."""
    members = own_group(groups)
    stack = _sliced(value, split_dimension, split_count, members)
    (received,) = primitives.all_to_all("all_to_all", [stack], members)
    return torch.cat(received.unbind(), concat_dimension)


@torch.no_grad()
def collective_permute(value: Tensor, pairs: Sequence[Sequence[int]]) -> Tensor:
    """Sends `value` along each `[source, target]` pair. A replica that gets nothing gets zeros."""
    source_of = {target: source for source, target in pairs}
    everyone = set(own_group(None))
    if len(source_of) < len(pairs) or not {*source_of, *source_of.values()} <= everyone:
        raise ValueError(
            f"pairs must be of ordinals below {len(everyone)}, with no target twice, "
            f"but got {pairs}"
        )
    return primitives.permute("collective_permute", value, own_group(None), source_of)


@torch.no_grad()
def collective_broadcast(
    tensors: Sequence[Tensor], root_ordinal: int = 0, groups: Groups = None, pin_layout: bool = True
) -> None:
    """Overwrites `tensors` with those of the replica `root_ordinal`."""
    members = own_group(groups)
    if root_ordinal not in members:
        raise ValueError(f"root_ordinal {root_ordinal} is not in this replica's group, {members}")
    values = primitives.broadcast("collective_broadcast", tensors, members, root_ordinal)
    if replicas.ordinal() != root_ordinal:
        overwrite(tensors, values)


def broadcast_master_param(model: torch.nn.Module) -> None:
    """Gives every replica the master's parameters and buffers, and ends the step."""
    collective_broadcast([*model.parameters(), *model.buffers()])
    step.sync()


def _sliced(tensor: Tensor, dim: int, count: int, members: Sequence[int]) -> Tensor:
    """Returns a stack of equal slices along `dim`."""
    if count != len(members):
        raise ValueError(f"cannot deal {count} slices to {len(members)} replicas")
    length, rest = divmod(tensor.size(dim), count)
    if rest:
        raise ValueError(
            f"cannot cut dimension {dim} of shape {list(tensor.shape)} into {count} equal slices"
        )
    return tensor.unflatten(dim, (count, length)).movedim(dim % tensor.dim(), 0)  # type: ignore[no-untyped-call, no-any-return, unused-ignore]


def _require_alike(name: str, inputs: object, output: object) -> None:
    """Checks the arguments before anything is recorded, so that the replicas stay in step."""

    def is_list(value: object) -> TypeGuard[Sequence[Tensor]]:
        return isinstance(value, Sequence) and all(isinstance(each, Tensor) for each in value)

    if isinstance(inputs, Tensor):
        if not isinstance(output, Tensor | None):
            raise TypeError(f"`output` must be a tensor, as `{name}` is, not {type(output)}")
    elif not is_list(inputs):
        raise TypeError(f"`{name}` must be a tensor or a list of tensors, not {type(inputs)}")
    elif output is not None:
        if not is_list(output):
            raise TypeError(f"`output` must be a list of tensors, as `{name}` is")
        if len(output) != len(inputs):
            raise ValueError(f"`output` has {len(output)} tensors, but `{name}` has {len(inputs)}")


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


@torch.no_grad()
def overwrite(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        if target.shape != value.shape:
            raise ValueError(
                f"output must have shape {list(value.shape)}, but has {list(target.shape)}"
            )
        target.copy_(value)


def _deliver(results: Sequence[Tensor], inputs: Tensors, output: Tensors | None) -> Tensors:
    """Returns the results in `output`, or else in the form of `inputs`."""
    if output is not None:
        for target, result in zip(_listed(output), results, strict=True):
            if target.shape != result.shape:
                # A new storage, since growing a view would write over its neighbours.
                target.data = target.new_empty(result.shape)
            target.copy_(result)
        return output
    return results[0] if isinstance(inputs, Tensor) else list(results)
