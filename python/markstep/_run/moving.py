"""Moves tensors between the host and the device in place, so that each object stays the same.

All the tensors on a storage move together, and so still share it afterwards.
"""

import functools
import gc
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn
from torch.utils.weak import WeakTensorKeyDictionary

from markstep._run import memory_map, mixed_gradients
from markstep._run.sides import is_on_device
from markstep._runtime import host_memory
from markstep._runtime.storages import flat_tensor, has_own_storage, view_like

_PLAIN_TYPES = (Tensor, nn.Parameter)
_pinned = WeakTensorKeyDictionary()


class Group(NamedTuple):
    """A storage, and the tensors on it that we know."""

    storage: UntypedStorage
    tensors: list[Tensor]

    def is_complete(self) -> bool:
        """Whether no other tensor or array uses the storage. Its Python object counts as a use."""
        return bool(torch._C._storage_Use_Count(self.storage._cdata) == len(self.tensors) + 1)

    def rebind(self, storage: UntypedStorage) -> None:
        for tensor in self.tensors:
            # A tensor becomes of the same kind as its new data.
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = view_like(tensor, storage)

    def copy_to(self, device: str) -> UntypedStorage:
        first = self.tensors[0]
        # A copy in the tensor's own shape spares each program a reshape.
        is_whole = first.is_contiguous() and first.nbytes == self.storage.nbytes()
        is_whole = is_whole and not (first.is_conj() or first.is_neg())
        whole = first.detach() if is_whole else flat_tensor(self.storage, first.dtype)
        return whole.to(device).untyped_storage()


def _is_plain_leaf(tensor: Tensor) -> bool:
    return type(tensor) in _PLAIN_TYPES and tensor.is_leaf and has_own_storage(tensor)


def _group_by_storage(tensors: Iterable[Tensor]) -> list[Group]:
    """Groups the plain leaves among the tensors, with the tensors that they are views of."""
    groups: dict[int, Group] = {}
    with_bases = (each for tensor in tensors for each in (tensor, tensor._base) if each is not None)
    for tensor in {id(each): each for each in with_bases if _is_plain_leaf(each)}.values():
        storage = tensor.untyped_storage()
        groups.setdefault(storage._cdata, Group(storage, [])).tensors.append(tensor)
    return list(groups.values())


def _gradients_of(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [each.grad for each in tensors if _is_plain_leaf(each) and each.grad is not None]


class Upload:
    """Which of some host tensors can move to the device without the script noticing."""

    def __init__(self, tensors: list[Tensor], has_open_graph: bool) -> None:
        self._private_files = functools.cache(_private_file_addresses)
        on_host = [each for each in tensors if type(each) in _PLAIN_TYPES and each.is_cpu]
        wanted = set(map(id, on_host))
        self._groups = [
            group
            for group in _group_by_storage(on_host)
            if all(id(x) not in wanted or _is_idle(x, has_open_graph) for x in group.tensors)
            and not any(each in _pinned for each in group.tensors)
            and self._is_private(group)
        ]
        self.moves = {id(each) for group in self._groups for each in group.tensors}

    def run(self) -> int:
        """Moves them, with their gradients. Returns the number of bytes."""
        gradients = _gradients_of(each for group in self._groups for each in group.tensors)
        on_host = _group_by_storage(each for each in gradients if each.is_cpu)
        self._groups += filter(self._is_private, on_host)
        byte_count = 0
        while self._groups:  # Each host storage is freed before the next one is copied.
            group = self._groups.pop()
            byte_count += group.storage.nbytes()
            group.rebind(group.copy_to("xla"))
            for tensor in group.tensors:
                mixed_gradients.adopt_hooks(tensor)
        return byte_count

    def _is_private(self, group: Group) -> bool:
        """Whether nothing but the group's tensors can see a write to their memory."""
        storage = group.storage
        if not group.is_complete() or storage.is_shared():
            return False
        if storage.resizable() or _is_from_allocator(group.tensors[0]):
            return True
        # safetensors and `torch.load(mmap=True)` map a file. Other memory is some library's.
        return any(storage.data_ptr() in each for each in self._private_files())


def _private_file_addresses() -> list[range]:
    return [each.addresses for each in memory_map.mapped_files() if each.is_private]


def _is_from_allocator(tensor: Tensor) -> bool:
    """Whether PyTorch allocated the memory. Only then will it make a copy-on-write clone."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def _is_idle(tensor: Tensor, has_open_graph: bool) -> bool:
    """Whether no graph, reducer or TorchScript module counts on the tensor's device."""
    if tensor._use_count() == 1:
        return True
    if has_open_graph or not tensor.requires_grad:
        return False
    # A graph that has run its backward pass holds only the node that accumulates the gradient.
    with torch.inference_mode(False):
        accumulator = torch.autograd.graph.get_gradient_edge(tensor)
    is_only_holder = tensor._use_count() == 2
    del accumulator
    return is_only_holder and not _has_watched_accumulator(tensor)


def _has_watched_accumulator(tensor: Tensor) -> bool:
    """Whether Python code holds that node for its hooks, which a move would cut off."""
    if not tensor.requires_grad or tensor._use_count() == 1:
        return False
    with torch.inference_mode(False):
        unwatched = torch.empty(0, device="cpu", requires_grad=True)
        return _accumulator_references(tensor) > _accumulator_references(unwatched)


def _accumulator_references(tensor: Tensor) -> int:
    # Some versions count a graph's hold as a reference, so the count is always taken within one.
    graph: Any = tensor.view_as(tensor).grad_fn
    return sys.getrefcount(graph.next_functions[0][0])


def bring_home(tensors: Iterable[Tensor]) -> None:
    """Moves the leaves among these to the host. What else shares their memory goes on sharing."""
    tensors = list(tensors)
    with torch._C.DisableTorchFunction():
        on_device = [each for each in (*tensors, *_gradients_of(tensors)) if is_on_device(each)]
        groups = _group_by_storage(on_device)
    while groups:
        group = groups.pop()
        first = group.tensors[0]
        # A poisoned tensor has no value, and raises its step's failure if the script uses it.
        is_poisoned = torch.ops.markstep._is_poisoned(first)
        if is_poisoned or any(map(_has_watched_accumulator, group.tensors)):
            continue
        if group.is_complete() and not host_memory.is_shared_with_host(first):
            group.rebind(group.copy_to("cpu"))
        else:
            whole = flat_tensor(group.storage, first.dtype)
            group.rebind(host_memory.alias_on_host(whole, fixes_size=False).untyped_storage())


def pin_to_host(tensor: Tensor) -> None:
    _pinned[tensor] = None
    bring_home([tensor])


def bring_everything_home() -> None:
    """Also finds what no model holds, such as an optimizer's state or an earlier `state_dict()`."""
    # An object refers to its type. This is three times as fast as a walk over all objects.
    bring_home(each for each in gc.get_referrers(*_PLAIN_TYPES) if type(each) in _PLAIN_TYPES)


def take_results(tensors: Iterable[Tensor], submit: Callable[[], None] = lambda: None) -> None:
    """Moves new results that nothing else uses to the host, where small ops on them are cheaper.

    State, such as a buffer, is not pending between steps, and so stays where it is.
    """
    results = [
        each
        for each in tensors
        if type(each) is Tensor
        and is_on_device(each)
        and not each.requires_grad
        and each._use_count() == 1
        and _is_pending(each)
    ]
    groups = list(filter(Group.is_complete, _group_by_storage(results)))
    submit()
    for group in groups:
        if not any(each.requires_grad for each in group.tensors):
            group.rebind(group.copy_to("cpu"))


def _is_pending(tensor: Tensor) -> bool:
    return has_own_storage(tensor) and torch.ops.markstep._is_pending.default(tensor)
