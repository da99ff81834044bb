"""Keeps data sets, workers, other processes and sparse tables on the host, once a model moves."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.multiprocessing import reductions
from torch.utils.data import DataLoader, Dataset, get_worker_info
from torch.utils.data._utils import collate

from markstep._run import moving, stand_ins
from markstep._run.sides import is_on_device
from markstep._run.wrapping import transparent, wrap

_SEARCH_DEPTH = 5
# The items of a longer list are taken to be like its first.
_SHORT_LIST = 16


def install() -> None:
    wrap(DataLoader, "__iter__", _begin_epoch)
    stack = collate.default_collate_fn_map[Tensor]
    collate.default_collate_fn_map[Tensor] = functools.partial(_collate, stack)
    for kind in (Tensor, nn.Parameter):
        ForkingPickler.register(kind, _send)
    for name in ("embedding", "embedding_bag"):
        _input, _weight, *options = inspect.signature(getattr(F, name)).parameters
        wrap(F, name, functools.partial(_look_up_rows, options.index("sparse")))


@transparent
def _begin_epoch(original: Callable[..., Any], loader: DataLoader[Any]) -> Any:
    """Moves what a model has put into the data set to the host, where a sample is cheap to take."""
    moving.bring_home(_device_tensors(loader.dataset, _SEARCH_DEPTH))
    return original(loader)


def _device_tensors(value: object, depth: int) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if type(value) is Tensor and is_on_device(value):
            yield value
    elif depth and isinstance(value, Dataset) and hasattr(value, "__dict__"):
        for item in vars(value).values():
            yield from _device_tensors(item, depth - 1)
    elif (
        depth
        and isinstance(value, list | tuple)
        and (len(value) <= _SHORT_LIST or list(_device_tensors(value[0], depth - 1)))
    ):
        for item in value:
            yield from _device_tensors(item, depth - 1)


def _collate(stack: Callable[..., Any], batch: Sequence[Any], **options: Any) -> Any:
    """A worker stacks its batch in shared memory, which is the host's."""
    if get_worker_info() is not None:
        batch = [x.cpu() if isinstance(x, Tensor) and is_on_device(x) else x for x in batch]
    return stack(batch, **options)


def _send(tensor: Tensor) -> Any:
    """Sending a tensor to another process moves it into shared memory, on the CPU as well."""
    if is_on_device(tensor):
        moving.bring_home([tensor])
    return reductions.reduce_tensor(tensor)  # type: ignore[no-untyped-call, unused-ignore]


@transparent
def _look_up_rows(
    position: int,
    original: Callable[..., Any],
    /,
    input: Tensor,
    weight: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A table with a sparse gradient must be on the host, and only this call may show that."""
    is_sparse = args[position] if len(args) > position else kwargs.get("sparse")
    if (
        is_sparse
        and is_on_device(weight)
        and (table := stand_ins.parameter_behind(weight)) is not None
    ):
        moving.pin_to_host(weight := table)
    return original(input, weight, *args, **kwargs)
